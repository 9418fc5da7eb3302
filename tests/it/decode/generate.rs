//! Every column type, with random values for it that lean towards the edges.

use fastrand::Rng;
use sandbox::Version;

/// How to compare what `decode` prints with what the server returns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    Integer,
    Float,
    Double,
    Text,
    Binary,
    Json,
    Vector,
}

pub struct Column {
    pub declared: String,
    pub reading: Reading,
    /// Makes a SQL literal.
    pub literal: Box<dyn Fn(&mut Rng) -> String>,
}

fn column(
    declared: impl ToString,
    reading: Reading,
    literal: impl Fn(&mut Rng) -> String + 'static,
) -> Column {
    Column {
        declared: declared.to_string(),
        reading,
        literal: Box::new(literal),
    }
}

fn edgy(rng: &mut Rng, low: i128, high: i128) -> i128 {
    match rng.u8(..8) {
        0 => low,
        1 => high,
        2 => 0.clamp(low, high),
        3 => rng.i128(-300..300).clamp(low, high),
        _ => rng.i128(low..=high),
    }
}

fn digits(rng: &mut Rng, count: usize) -> String {
    let alphabet = *rng
        .choice(&["0123456789", "0123456789", "000001", "0", "9"])
        .unwrap();
    (0..count)
        .map(|_| char::from(rng.choice(alphabet.bytes()).unwrap()))
        .collect()
}

fn double(rng: &mut Rng) -> f64 {
    let number = match rng.u8(..3) {
        0 => f64::from_bits(rng.u64(..)),
        1 => f64::from(rng.i16(..)) * 10f64.powi(rng.i32(-22..22)),
        _ => rng.f64() * 10f64.powi(rng.i32(-18..18)),
    };
    if number.is_normal() { number } else { 0.0 }
}

pub fn numbers(rng: &mut Rng) -> Vec<Column> {
    // YEAR and BIT come first: miscounting them would shift the logged signedness of the rest.
    let mut columns = vec![column("YEAR", Reading::Integer, |rng| {
        match edgy(rng, 1900, 2155) {
            1900 => "0".into(),
            year => year.to_string(),
        }
    })];
    for bits in [1, 7, 8, 9, 33, 63, 64] {
        columns.push(column(
            format!("BIT({bits})"),
            Reading::Integer,
            move |rng| edgy(rng, 0, (1 << bits) - 1).to_string(),
        ));
    }
    columns.push(column("FLOAT", Reading::Float, |rng| {
        let float = Some(f32::from_bits(rng.u32(..))).filter(|float| float.is_normal());
        format!("{:e}", f64::from(float.unwrap_or(16_777_215.0)))
    }));
    columns.push(column("DOUBLE", Reading::Double, |rng| {
        format!("{:e}", double(rng))
    }));
    let mut shapes = vec![
        (1, 0),
        (1, 1),
        (9, 0),
        (9, 9),
        (10, 2),
        (18, 9),
        (30, 30),
        (65, 0),
        (65, 30),
    ];
    shapes.extend(
        (0..12)
            .map(|_| (rng.usize(1..=35), rng.usize(..=30)))
            .map(|(whole, scale)| (whole + scale, scale)),
    );
    for (precision, scale) in shapes {
        columns.push(column(
            format!("DECIMAL({precision},{scale})"),
            Reading::Text,
            move |rng| {
                let (sign, whole) = (
                    if rng.bool() { "-" } else { "" },
                    rng.usize(..=precision - scale),
                );
                format!("'{sign}0{}.{}'", digits(rng, whole), digits(rng, scale))
            },
        ));
    }
    for (name, bits) in [
        ("TINYINT", 8),
        ("SMALLINT", 16),
        ("MEDIUMINT", 24),
        ("INT", 32),
        ("BIGINT", 64),
    ] {
        let half = 1 << (bits - 1);
        columns.push(column(name, Reading::Integer, move |rng| {
            edgy(rng, -half, half - 1).to_string()
        }));
        columns.push(column(
            format!("{name} UNSIGNED"),
            Reading::Integer,
            move |rng| edgy(rng, 0, 2 * half - 1).to_string(),
        ));
    }
    columns
}

fn date(rng: &mut Rng, lowest: i128) -> String {
    format!(
        "{:04}-{:02}-{:02}",
        edgy(rng, lowest, 9999),
        edgy(rng, lowest, 12),
        edgy(rng, lowest, 31 - 3 * lowest)
    )
}

fn clock(rng: &mut Rng, most_hours: i128, places: usize) -> String {
    let (hours, minutes, seconds) = (edgy(rng, 0, most_hours), edgy(rng, 0, 59), edgy(rng, 0, 59));
    format!(
        "{hours:02}:{minutes:02}:{seconds:02}.{}0",
        digits(rng, places)
    )
    .chars()
    .take(16)
    .collect()
}

fn time(rng: &mut Rng, places: usize) -> String {
    match rng.u8(..6) {
        0 => "-838:59:59".into(),
        1 => format!("-00:00:00.{}", digits(rng, places)),
        2 | 3 => format!("-{}", clock(rng, 837, places)),
        _ => clock(rng, 837, places),
    }
}

pub fn temporals() -> Vec<Column> {
    let mut columns = vec![column("DATE", Reading::Text, |rng| {
        format!("'{}'", date(rng, 0))
    })];
    for places in 0..=6 {
        columns.push(column(
            format!("TIME({places})"),
            Reading::Text,
            move |rng| format!("'{}'", time(rng, places)),
        ));
        columns.push(column(
            format!("DATETIME({places})"),
            Reading::Text,
            move |rng| match rng.u8(..8) {
                0 => "0".into(),
                _ => format!("'{} {}'", date(rng, 0), clock(rng, 23, places)),
            },
        ));
        columns.push(column(
            format!("TIMESTAMP({places})"),
            Reading::Text,
            move |rng| match edgy(rng, 0, i32::MAX.into()) {
                0 => "0".into(),
                seconds => format!("FROM_UNIXTIME({seconds}.{})", digits(rng, places)),
            },
        ));
    }
    columns
}

fn text(rng: &mut Rng, alphabet: &str, most: usize) -> String {
    let alphabet: Vec<char> = alphabet.chars().collect();
    let length = edgy(rng, 0, most as i128);
    let text: String = (0..length)
        .map(|_| rng.choice(&alphabet).unwrap())
        .collect();
    format!("_utf8mb4 x'{}'", hex::encode(text))
}

fn bytes(rng: &mut Rng, most: usize) -> String {
    let length = edgy(rng, 0, most as i128);
    let bytes: Vec<u8> = (0..length)
        .map(|_| if rng.bool() { 0 } else { rng.u8(..) })
        .collect();
    format!("x'{}'", hex::encode(bytes))
}

const UNICODE: &str = "ab '\"\\\n\0\x1b\u{9b}é表😀\u{202e}";

pub fn strings(version: Version) -> Vec<Column> {
    // Geometry comes first: the flavours disagree on whether it has a logged character set.
    let mut columns = vec![column("GEOMETRY", Reading::Binary, |rng| {
        format!(
            "ST_GeomFromText('LINESTRING({} {}, 1 2)')",
            rng.i16(..),
            rng.f32()
        )
    })];
    let labels = |count: usize| {
        (0..count)
            .map(|at| format!("'é{at}'"))
            .collect::<Vec<_>>()
            .join(",")
    };
    for (count, charset) in [(3, "latin1"), (300, "utf8mb4")] {
        columns.push(column(
            format!("ENUM({}) CHARSET {charset}", labels(count)),
            Reading::Text,
            move |rng| edgy(rng, 1, count as i128).to_string(),
        ));
    }
    for count in [2, 9, 24, 33, 64] {
        columns.push(column(
            format!("SET({})", labels(count)),
            Reading::Text,
            move |rng| edgy(rng, 0, (1 << count) - 1).to_string(),
        ));
    }
    let mut textual = vec![
        ("CHAR(0)", UNICODE, 0),
        ("CHAR(63)", UNICODE, 63),
        ("CHAR(64)", UNICODE, 64),
        ("CHAR(255)", UNICODE, 255),
        ("VARCHAR(255) CHARSET latin1", "aé€ÿ ", 255),
        ("VARCHAR(256) CHARSET latin1", "aé€ÿ ", 256),
        ("VARCHAR(9) CHARSET gbk", "a中文", 9),
        ("VARCHAR(9) CHARSET cp1251", "aЖя", 9),
        ("VARCHAR(9) CHARSET utf16", UNICODE, 9),
        ("CHAR(9) CHARSET ucs2", "a é表†", 9),
        ("TINYTEXT", UNICODE, 60),
        ("TEXT", UNICODE, 400),
        ("LONGTEXT", UNICODE, 400),
    ];
    let mut binary = vec![
        ("BINARY(5)", 5),
        ("VARBINARY(300)", 300),
        ("TINYBLOB", 255),
        ("MEDIUMBLOB", 600),
    ];
    if version.is_mariadb() {
        textual.extend([
            ("VARCHAR(255) COMPRESSED CHARSET latin1", "aé", 255),
            ("TEXT COMPRESSED", UNICODE, 900),
        ]);
        binary.extend([
            ("VARBINARY(254) COMPRESSED", 254),
            ("LONGBLOB COMPRESSED", 900),
        ]);
        if version != Version::MariaDb10_5 {
            columns.push(column("UUID", Reading::Text, |rng| {
                format!(
                    "'{:08x}-{:04x}-{}abc-9def-{:010x}00'",
                    rng.u32(..),
                    rng.u16(..),
                    rng.u8(1..8),
                    rng.u32(..)
                )
            }));
            columns.push(column("INET4", Reading::Text, |rng| {
                format!("'{}.{}.0.0'", rng.u8(..), rng.u8(..2))
            }));
        }
        columns.push(column("INET6", Reading::Text, |rng| {
            format!("'2001:{:x}::{:x}'", rng.u16(1..), rng.u16(..2))
        }));
    }
    if matches!(version, Version::MariaDb11_8 | Version::MySql9_6) {
        columns.push(column("VECTOR(2)", Reading::Vector, |rng| {
            format!(
                "x'{}'",
                hex::encode([rng.f32(), -rng.f32()].map(f32::to_le_bytes).as_flattened())
            )
        }));
    }
    for (declared, alphabet, most) in textual {
        columns.push(column(declared, Reading::Text, move |rng| {
            text(rng, alphabet, most)
        }));
    }
    for (declared, most) in binary {
        columns.push(column(declared, Reading::Binary, move |rng| {
            bytes(rng, most)
        }));
    }
    columns
}

fn json_value(rng: &mut Rng, depth: u8) -> String {
    let string = |rng: &mut Rng, most| text(rng, "ab/\"\\\n\t\x08\x0c\r\x01é😀", most);
    match rng.u8(if depth > 0 { 0..18 } else { 6..18 }) {
        0..3 => {
            let elements: Vec<_> = (0..rng.u8(..5))
                .map(|_| json_value(rng, depth - 1))
                .collect();
            format!("JSON_ARRAY({})", elements.join(","))
        }
        3..6 => {
            let members: Vec<_> = (0..rng.u8(..5))
                .map(|_| format!("{}, {}", string(rng, 4), json_value(rng, depth - 1)))
                .collect();
            format!("JSON_OBJECT({})", members.join(","))
        }
        6 => (*rng.choice(&["NULL", "TRUE", "FALSE"]).unwrap()).into(),
        7 => (rng.i64(..) >> rng.u8(..64)).to_string(),
        8 => format!("CAST({} AS UNSIGNED)", rng.u64(..) >> rng.u8(..64)),
        9..12 => format!("{:e}", double(rng)),
        12 => format!("-1{}.{}", digits(rng, 11), digits(rng, 12)),
        13 => format!("CAST('{}' AS TIME(6))", time(rng, 6)),
        14 if rng.bool() => format!("DATE'{}'", date(rng, 1)),
        14 => format!("TIMESTAMP'{} {}'", date(rng, 1), clock(rng, 23, 6)),
        15 => bytes(rng, 130),
        // This makes its containers the large kind.
        16 if rng.u8(..6) == 0 => "REPEAT('y', 66000)".into(),
        _ => string(rng, 200),
    }
}

pub fn json() -> Vec<Column> {
    let document = |depth| {
        column("JSON", Reading::Json, move |rng| {
            format!(
                "JSON_EXTRACT(JSON_ARRAY({}), '$[0]')",
                json_value(rng, depth)
            )
        })
    };
    [0, 0, 0, 1, 1, 2, 2, 3, 3].map(document).into()
}
