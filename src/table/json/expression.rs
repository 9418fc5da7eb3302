//! Builds a JSON value in SQL with the types of its scalars intact.

use super::{Json, Temporal};
use crate::dialect::Dialect;
use crate::table::statement::Statement;

/// Shorter texts go into the statement, which may hold only so many parameters.
const BOUND_FROM_BYTES: usize = 1024;

/// The server's numbers for the field types that a binary scalar can come from.
mod field_type {
    pub const VARCHAR: u8 = 15;
    pub const BIT: u8 = 16;
    pub const TINY_BLOB: u8 = 249;
    pub const MEDIUM_BLOB: u8 = 250;
    pub const LONG_BLOB: u8 = 251;
    pub const BLOB: u8 = 252;
    pub const VAR_STRING: u8 = 253;
    pub const STRING: u8 = 254;
}

/// Describes a scalar that no expression gives on the server.
#[derive(Debug)]
pub struct Unwritable(pub String);

impl Json {
    /// Appends an expression of type JSON with this value.
    pub fn push_to(&self, out: &mut Statement, dialect: Dialect) -> Result<(), Unwritable> {
        if self.survives_as_text() {
            push_text(&self.to_cell(), out, true);
            return Ok(());
        }
        // A cast would parse a binary scalar as text.
        out.push("JSON_EXTRACT(JSON_ARRAY(");
        self.push_argument(out, dialect)?;
        out.push("),_utf8mb4'$[0]')");
        Ok(())
    }

    pub(super) fn push_argument(
        &self,
        out: &mut Statement,
        dialect: Dialect,
    ) -> Result<(), Unwritable> {
        match self {
            Self::Signed(number) => out.push(&format!("CAST({number} AS SIGNED)")),
            Self::Unsigned(number) => out.push(&format!("CAST({number} AS UNSIGNED)")),
            Self::Double(number) => out.push(&format!("{number:e}")),
            Self::Decimal(digits) if digits.contains('.') => out.push(digits),
            Self::Decimal(digits) => out.push(&format!("CAST({digits} AS DECIMAL(65))")),
            Self::Temporal(kind, text) => out.push(&temporal(*kind, text, dialect)?),
            Self::Opaque { field_type, bytes } => push_opaque(*field_type, bytes, out, dialect)?,
            Self::Array(items) if !self.survives_as_text() => {
                out.push("JSON_ARRAY(");
                for (index, item) in items.iter().enumerate() {
                    out.separate(index);
                    item.push_argument(out, dialect)?;
                }
                out.push(")");
            }
            Self::Object(members) if !self.survives_as_text() => {
                out.push("JSON_OBJECT(");
                for (index, (key, value)) in members.iter().enumerate() {
                    out.separate(index);
                    out.push(&format!("_utf8mb4 x'{}',", hex::encode(key)));
                    value.push_argument(out, dialect)?;
                }
                out.push(")");
            }
            _ => {
                let text = self.to_cell();
                push_text(&text, out, text.len() >= BOUND_FROM_BYTES);
            }
        }
        Ok(())
    }
}

fn push_text(text: &[u8], out: &mut Statement, bound: bool) {
    out.push("CAST(CONVERT(");
    push_bytes(text, out, bound);
    out.push(" USING utf8mb4) AS JSON)");
}

fn push_bytes(bytes: &[u8], out: &mut Statement, bound: bool) {
    if bound {
        out.bind_bytes(bytes);
    } else {
        out.push(&format!("x'{}'", hex::encode(bytes)));
    }
}

fn temporal(kind: Temporal, text: &str, dialect: Dialect) -> Result<String, Unwritable> {
    let cast = |type_name| format!("CAST('{text}' AS {type_name})");
    Ok(match kind {
        Temporal::Date => cast("DATE"),
        Temporal::Time if dialect.shortens_json_times() => {
            format!(
                "CAST('{}' AS TIME(6))",
                lengthened(text).as_deref().unwrap_or(text)
            )
        }
        Temporal::Time => cast("TIME(6)"),
        Temporal::DateTime => cast("DATETIME(6)"),
        Temporal::Timestamp if dialect.has_json_table() => {
            let (open, close) = through_column("TIMESTAMP(6)");
            format!("{open}{}{close}", cast("DATETIME(6)"))
        }
        Temporal::Timestamp => return Err(Unwritable("a TIMESTAMP".to_owned())),
    })
}

/// The time that becomes `text` on a server that stores every 32 hours as 24.
fn lengthened(text: &str) -> Option<String> {
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with('-')));
    let (hours, rest) = unsigned.split_once(':')?;
    let hours = u32::from(hours.parse::<u16>().ok()?);
    let days = hours.saturating_sub(8) / 24;
    Some(format!("{sign}{:02}:{rest}", hours + 8 * days))
}

/// What to put around a value so that it comes from a column of this type. No cast gives these.
fn through_column(column_type: &str) -> (&'static str, String) {
    (
        "(SELECT JSON_EXTRACT(JSON_ARRAY(v),_utf8mb4'$[0]') FROM JSON_TABLE(JSON_ARRAY(",
        format!("),_utf8mb4'$' COLUMNS(v {column_type} PATH _utf8mb4'$[0]')) AS j)"),
    )
}

/// The same before `JSON_TABLE`: a derived table's column is typed by the longest value possible.
fn through_derived_table(max_length: usize) -> (&'static str, String) {
    (
        "(SELECT JSON_EXTRACT(JSON_ARRAY(v),_utf8mb4'$[0]') FROM (SELECT IF(1,",
        format!(",REPEAT(x'00',{max_length})) AS v) AS j)"),
    )
}

fn push_opaque(
    type_code: u8,
    bytes: &[u8],
    out: &mut Statement,
    dialect: Dialect,
) -> Result<(), Unwritable> {
    use field_type::{BIT, BLOB, LONG_BLOB, MEDIUM_BLOB, STRING, TINY_BLOB, VAR_STRING, VARCHAR};
    let length = bytes.len();
    let (open, close) = match (type_code, dialect.has_json_table()) {
        (VARCHAR, true) | (BIT, false) => {
            push_bytes(bytes, out, false);
            return Ok(());
        }
        (BIT, true) if (1..=8).contains(&length) => {
            let (open, close) = through_column(&format!("BIT({})", length * 8));
            out.push(&format!(
                "{open}CAST(x'{}' AS UNSIGNED){close}",
                hex::encode(bytes)
            ));
            return Ok(());
        }
        (TINY_BLOB, true) => through_column("TINYBLOB"),
        (BLOB, true) => through_column("BLOB"),
        (MEDIUM_BLOB, true) => through_column("MEDIUMBLOB"),
        (LONG_BLOB, true) => through_column("LONGBLOB"),
        (STRING, true) if length < 256 => through_column(&format!("BINARY({length})")),
        (VARCHAR, false) if length <= 512 => through_derived_table(1),
        (BLOB, false) => through_derived_table(1 << 10),
        (MEDIUM_BLOB, false) => through_derived_table(1 << 17),
        (LONG_BLOB, false) => through_derived_table(1 << 25),
        (VAR_STRING, false) => ("CAST(", " AS BINARY)".to_owned()),
        _ => {
            return Err(Unwritable(format!(
                "a binary value of field type {type_code}"
            )));
        }
    };
    out.push(open);
    push_bytes(bytes, out, false);
    out.push(&close);
    Ok(())
}
