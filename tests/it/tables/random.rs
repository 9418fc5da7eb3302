//! Makes up cases: tables of random types, with random keys and values.

use fastrand::Rng;
use sandbox::Version;

use super::case::Case;

const COLUMNS: usize = 12;
const ROWS: usize = 25;
const CHARSETS: [&str; 9] = [
    "latin1", "utf8", "utf8mb4", "ucs2", "utf16", "utf16le", "utf32", "gbk", "sjis",
];

struct Column {
    sql_type: String,
    /// What follows its name in a key; none if it cannot be in one.
    key_suffix: Option<&'static str>,
    value: Box<dyn Fn(&mut Rng) -> String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Keyed,
    MyIsam,
    /// With each row up to three times.
    Keyless,
}

pub fn case(version: Version, seed: u64, shape: Shape) -> Case {
    let rng = &mut Rng::with_seed(seed);
    let columns: Vec<_> = (0..COLUMNS).map(|_| column(rng, version)).collect();
    let keyable = columns.iter().enumerate();
    let key: Vec<_> = keyable
        .filter_map(|(at, column)| Some((at, column.key_suffix?)))
        .take(if shape == Shape::Keyless {
            0
        } else {
            rng.usize(1..=3)
        })
        .collect();
    let is_key = |at| key.iter().any(|part| part.0 == at);

    let definitions = columns.iter().enumerate().map(|(at, column)| {
        let nullability = if is_key(at) { "NOT NULL" } else { "NULL" };
        // Otherwise older servers make a first TIMESTAMP change with every update.
        let is_stamped = is_key(at) && column.sql_type.starts_with("TIMESTAMP");
        let default = if is_stamped { " DEFAULT 0" } else { "" };
        format!("c{at} {} {nullability}{default}", column.sql_type)
    });
    let key_parts = key.iter().map(|(at, suffix)| format!("c{at}{suffix}"));
    let rows = (0..ROWS).map(|_| {
        let values = columns.iter().enumerate().map(|(at, column)| {
            let is_null = !is_key(at) && rng.u8(..8) == 0;
            if is_null {
                "NULL".to_owned()
            } else {
                (column.value)(rng)
            }
        });
        format!("(0, {})", list(values))
    });
    let (name, rows) = (format!("seed_{seed}"), rows.collect::<Vec<_>>());
    if shape == Shape::Keyless {
        let copies = rows
            .iter()
            .flat_map(|row| vec![row.clone(); rng.usize(1..=3)]);
        return Case {
            name,
            schema: format!("CREATE TABLE t (n INT, {});", list(definitions)),
            rows: format!("INSERT IGNORE INTO t VALUES {};", list(copies)),
            // The applier gives up at the first row, so that some copies are lacking and some are surplus.
            drift: "DELETE FROM t LIMIT 9;".to_owned(),
            change: "UPDATE t SET n = 7 LIMIT 40;".to_owned(),
            ..Case::default()
        };
    }
    let engine = if shape == Shape::MyIsam {
        "MyISAM"
    } else {
        "InnoDB"
    };
    Case {
        name,
        schema: format!(
            "CREATE TABLE t (n INT, {}, PRIMARY KEY ({})) ENGINE = {engine};",
            list(definitions),
            list(key_parts)
        ),
        rows: format!("INSERT IGNORE INTO t VALUES {};", list(rows.into_iter())),
        ..Case::default()
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Values out of range are welcome: the server turns them into its extremes.
fn column(rng: &mut Rng, version: Version) -> Column {
    fn of(sql_type: impl Into<String>, value: impl Fn(&mut Rng) -> String + 'static) -> Column {
        Column {
            sql_type: sql_type.into(),
            key_suffix: Some(""),
            value: Box::new(value),
        }
    }
    let keyed = |key_suffix, column| Column {
        key_suffix,
        ..column
    };
    let (fraction, charset) = (rng.u8(..=6), pick(rng, &CHARSETS));
    match rng.u8(..19) {
        0 | 1 => {
            let size = pick(rng, &["TINY", "SMALL", "MEDIUM", "", "BIG"]);
            let sign = pick(rng, &["", "UNSIGNED", "ZEROFILL"]);
            of(format!("{size}INT {sign}"), integer)
        }
        2 => {
            let precision = rng.usize(1..=65);
            let scale = rng.usize(..=precision.min(30));
            of(format!("DECIMAL({precision},{scale})"), move |rng| {
                decimal(rng, precision - scale, scale)
            })
        }
        3 => of("FLOAT", |rng| {
            format!("{:e}", f64::from(f32::from_bits(rng.u32(..0x7f80_0000))))
        }),
        4 => of("DOUBLE", double),
        5 => of(pick(rng, &["FLOAT(7,3)", "DOUBLE(15,5)"]), |rng| {
            decimal(rng, 4, 6)
        }),
        6 => of(format!("BIT({})", rng.u8(1..=64)), |rng| {
            bits(rng).to_string()
        }),
        7 => of("YEAR", |rng| rng.u16(1890..2160).to_string()),
        8 => of("DATE", |rng| format!("'{}'", date(rng, 0..=9999))),
        9 => of(format!("TIME({fraction})"), |rng| {
            format!("'{}{}'", pick(rng, &["", "-"]), time(rng, 838))
        }),
        10 => of(format!("DATETIME({fraction})"), |rng| {
            format!("'{} {}'", date(rng, 0..=9999), time(rng, 22))
        }),
        11 => of(format!("TIMESTAMP({fraction})"), |rng| {
            format!("'{} {}'", date(rng, 1970..=2038), time(rng, 23))
        }),
        12 => of(
            format!(
                "{}({}) CHARSET {charset}",
                pick(rng, &["CHAR", "VARCHAR"]),
                rng.u8(1..100)
            ),
            text,
        ),
        13 => of(
            format!("{}({})", pick(rng, &["BINARY", "VARBINARY"]), rng.u8(1..)),
            bytes,
        ),
        14 => keyed(
            Some("(3)"),
            of(
                format!("{}TEXT CHARSET {charset}", pick(rng, &["TINY", "", "LONG"])),
                text,
            ),
        ),
        15 => keyed(Some("(3)"), of(pick(rng, &["BLOB", "MEDIUMBLOB"]), bytes)),
        16 => {
            let count = pick(rng, &[2, 300]);
            of(format!("ENUM({})", labels(count)), move |rng| {
                rng.u16(..=count).to_string()
            })
        }
        17 => {
            let count = pick(rng, &[3, 17, 64]);
            of(format!("SET({})", labels(count)), move |rng| {
                (rng.u64(..) >> (64 - count)).to_string()
            })
        }
        _ if version.is_mysql() => keyed(
            None,
            of("JSON", |rng| format!("JSON_ARRAY({})", json(rng, 3))),
        ),
        _ => of("INET6", |rng| {
            format!("x'{:032x}'", rng.u128(..) << rng.u8(..128))
        }),
    }
}

/// Numbers that are not their own positions.
fn labels(count: u16) -> String {
    list((0..count).rev().map(|number| format!("'{number}'")))
}

fn bits(rng: &mut Rng) -> u64 {
    rng.u64(..) >> rng.u8(..64)
}

fn integer(rng: &mut Rng) -> String {
    format!("{}{}", pick(rng, &["", "-"]), bits(rng))
}

fn double(rng: &mut Rng) -> String {
    let number = match rng.bool() {
        true => f64::from_bits(rng.u64(..0x7ff0 << 48)),
        false => rng.f64() * 10_f64.powi(rng.i32(-20..20)),
    };
    format!("{}{number:e}", pick(rng, &["", "-"]))
}

fn decimal(rng: &mut Rng, whole: usize, scale: usize) -> String {
    let sign = pick(rng, &["", "-"]);
    let mut digits = |most| -> String { (0..rng.usize(..=most)).map(|_| rng.digit(10)).collect() };
    format!("{sign}0{}.{}0", digits(whole), digits(scale))
}

fn date(rng: &mut Rng, years: std::ops::RangeInclusive<u16>) -> String {
    format!(
        "{:04}-{:02}-{:02}",
        rng.u16(years),
        rng.u8(..=12),
        rng.u8(..=31)
    )
}

fn time(rng: &mut Rng, max_hours: u16) -> String {
    let hours = rng.u16(..=max_hours) >> rng.u8(..8);
    format!(
        "{hours:02}:{:02}:{:02}.{:06}",
        rng.u8(..60),
        rng.u8(..60),
        rng.u32(..1_000_000)
    )
}

fn text(rng: &mut Rng) -> String {
    let alphabet = [
        ' ', 'a', 'A', '\0', '\t', '\'', '"', '\\', '%', '_', '!', 'é', 'ß', '†', '表', '😀',
    ];
    let text: String = (0..rng.u8(..9)).map(|_| pick(rng, &alphabet)).collect();
    format!("_utf8mb4 x'{}'", hex::encode(text))
}

fn bytes(rng: &mut Rng) -> String {
    let byte = |_| {
        let any = rng.u8(..);
        pick(rng, &[0, b' ', b'\\', any])
    };
    let bytes: Vec<_> = (0..6).map(byte).collect();
    format!("x'{}'", hex::encode(&bytes[rng.usize(..=6)..]))
}

fn json(rng: &mut Rng, depth: u8) -> String {
    let width = rng.u8(..4);
    match rng.u8(..if depth == 0 { 8 } else { 14 }) {
        0 => integer(rng),
        1 => format!("CAST({} AS UNSIGNED)", bits(rng)),
        2 => double(rng),
        3 => decimal(rng, 20, 20),
        4 => text(rng),
        5 => bytes(rng),
        6 => format!(
            "CAST('{} {}' AS {})",
            date(rng, 1..=9999),
            time(rng, 22),
            pick(rng, &["DATE", "TIME(6)", "DATETIME(3)"])
        ),
        7 => pick(rng, &["NULL", "TRUE", "'2020-01-01'"]).to_owned(),
        8..11 => format!(
            "JSON_ARRAY({})",
            list((0..width).map(|_| json(rng, depth - 1)))
        ),
        _ => format!(
            "JSON_OBJECT({})",
            list((0..width).map(|_| format!("{}, {}", text(rng), json(rng, depth - 1))))
        ),
    }
}
