//! Reads one column's definition.

use super::after;
use super::tokens::DefinitionToken::{self, Group, Symbol, Text, Word};
use super::tokens::tokenize;
use crate::table::charset::Charset;
use crate::table::column::{Column, DataType, Size, Temporal, ValueSource};

/// What a column takes from its table unless it says otherwise.
pub struct Defaults<'a> {
    pub charset: &'a str,
    pub collation: Option<&'a str>,
}

pub fn parse(
    name: &str,
    tokens: &[DefinitionToken],
    defaults: &Defaults,
) -> Result<Column, String> {
    let (keyword, arguments, attributes) = match tokens {
        [Word(keyword), Group(arguments), rest @ ..] => (*keyword, *arguments, rest),
        [Word(keyword), rest @ ..] => (*keyword, "", rest),
        _ => return Err(format!("column {name} has no type")),
    };
    let (charset, collation) = charset_and_collation(attributes, defaults);
    let unsigned = attributes.contains(&Word("unsigned"));
    let mut declared_type = keyword.to_owned();
    if !arguments.is_empty() {
        declared_type += &format!("({arguments})");
    }
    if unsigned {
        declared_type += " unsigned";
    }
    let data_type = data_type(keyword, arguments, unsigned, charset)
        .ok_or_else(|| format!("column {name} has the unknown type {declared_type}"))?;
    Ok(Column {
        name: name.to_owned(),
        declared_type,
        collation: data_type.text_charset().and(collation).map(str::to_owned),
        data_type,
        nullable: after(attributes, &["NOT", "NULL"]).is_none(),
        origin: origin(attributes),
        is_compressed: attributes.contains(&Word("COMPRESSED")),
        is_auto_increment: attributes.contains(&Word("AUTO_INCREMENT")),
        is_local: false,
    })
}

fn charset_and_collation<'a>(
    attributes: &[DefinitionToken<'a>],
    defaults: &Defaults<'a>,
) -> (Charset, Option<&'a str>) {
    let word_after = |words| match after(attributes, words)? {
        [Word(word), ..] => Some(*word),
        _ => None,
    };
    match (word_after(&["CHARACTER", "SET"]), word_after(&["COLLATE"])) {
        (Some(charset), collation) => (Charset::named(charset), collation),
        (None, collation) => (
            Charset::named(defaults.charset),
            collation.or(defaults.collation),
        ),
    }
}

fn origin(attributes: &[DefinitionToken]) -> ValueSource {
    match after(attributes, &["GENERATED", "ALWAYS", "AS"]) {
        Some([Group(expression), Word("VIRTUAL"), ..]) => {
            ValueSource::Virtual((*expression).to_owned())
        }
        Some(_) => ValueSource::Stored,
        None if after(attributes, &["ON", "UPDATE"]).is_some() => ValueSource::WrittenOrStamped,
        None => ValueSource::Written,
    }
}

fn data_type(keyword: &str, arguments: &str, unsigned: bool, charset: Charset) -> Option<DataType> {
    let integer = |bytes| DataType::Integer { bytes, unsigned };
    let temporal = |kind| DataType::Temporal {
        kind,
        digits: arguments.parse().unwrap_or(0),
    };
    let string = |size| {
        let is_binary = keyword.ends_with("binary") || keyword.ends_with("blob");
        let charset = if is_binary {
            Charset::binary()
        } else {
            charset
        };
        DataType::String { charset, size }
    };
    Some(match keyword {
        "tinyint" => integer(1),
        "smallint" => integer(2),
        "mediumint" => integer(3),
        "int" => integer(4),
        "bigint" => integer(8),
        "decimal" => {
            let (precision, scale) = arguments.split_once(',')?;
            DataType::Decimal {
                precision: precision.parse().ok()?,
                scale: scale.parse().ok()?,
            }
        }
        "float" => DataType::Float,
        "double" => DataType::Double,
        "bit" => DataType::Bit {
            bits: arguments.parse().ok()?,
        },
        "year" => DataType::Year {
            two_digits: arguments == "2",
        },
        "date" => temporal(Temporal::Date),
        "time" => temporal(Temporal::Time),
        "datetime" => temporal(Temporal::DateTime),
        "timestamp" => temporal(Temporal::Timestamp),
        "char" | "binary" => string(Size::Fixed {
            chars: arguments.parse().ok()?,
        }),
        "varchar" | "varbinary" => string(Size::Variable {
            chars: arguments.parse().ok()?,
        }),
        "tinytext" | "tinyblob" => string(Size::Blob { length_bytes: 1 }),
        "text" | "blob" => string(Size::Blob { length_bytes: 2 }),
        "mediumtext" | "mediumblob" => string(Size::Blob { length_bytes: 3 }),
        "longtext" | "longblob" => string(Size::Blob { length_bytes: 4 }),
        "enum" => DataType::Enum {
            labels: labels(arguments)?,
        },
        "set" => DataType::Set {
            labels: labels(arguments)?,
        },
        "json" => DataType::Json,
        "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring"
        | "multipolygon" | "geometrycollection" | "geomcollection" => DataType::Geometry,
        "vector" => DataType::Vector,
        "uuid" => DataType::Uuid,
        "inet4" => DataType::Inet4,
        "inet6" => DataType::Inet6,
        _ => return None,
    })
}

fn labels(arguments: &str) -> Option<Vec<String>> {
    let tokens = tokenize(arguments)?;
    let items = tokens.split(|token| *token == Symbol(','));
    items
        .map(|item| match item {
            [Text(label)] => Some(label.clone()),
            // MySQL prints in hex the binary labels that are not UTF-8.
            [Word("x"), Text(digits)] => {
                Some(String::from_utf8_lossy(&hex::decode(digits).ok()?).into_owned())
            }
            _ => None,
        })
        .collect()
}
