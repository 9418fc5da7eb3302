//! The settings under which the statements mean what they say, and their restoring afterwards.

use super::literal;
use crate::table::TableName;

/// Under it, a value that no longer fits its column is an error.
pub const STRICT_MODE: &str = "'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'";
/// For the values that only a lax session can have stored, such as an ENUM's invalid one.
pub const LAX_MODE: &str = "'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'";

/// The client splits its input by its own character set, and in GBK or Shift JIS the backtick
/// after a name's last character can pass for a part of that character.
pub const CLIENT_CHARSET: &str = "/*!\\C utf8mb4 */;\n";

const SET_BY_NAMES: [&str; 3] = [
    "character_set_client",
    "character_set_results",
    "collation_connection",
];

const SETTINGS: [(&str, &str); 5] = [
    ("sql_mode", STRICT_MODE),
    ("time_zone", "'+00:00'"),
    ("foreign_key_checks", "1"),
    ("sql_safe_updates", "0"),
    ("completion_type", "'NO_CHAIN'"),
];

fn assign_each(assignment: impl Fn(&str) -> String) -> String {
    let names = SET_BY_NAMES
        .into_iter()
        .chain(SETTINGS.map(|(name, _)| name));
    format!(
        "SET {};\n",
        names.map(assignment).collect::<Vec<_>>().join(", ")
    )
}

pub fn opening() -> String {
    let saving = assign_each(|name| format!("@old_{name} = @@{name}"));
    let settings = SETTINGS.map(|(name, value)| format!("{name} = {value}"));
    format!("{saving}SET NAMES utf8mb4;\nSET {};\n", settings.join(", "))
}

pub fn closing() -> String {
    format!("\n{}", assign_each(|name| format!("{name} = @old_{name}")))
}

/// Fails with a message if the table has generated columns, which the log does not mark.
/// Outside a stored program, a bad `sql_mode` is the one way to raise an error on a condition.
pub fn require_plain_columns(table: &TableName) -> String {
    let [schema, name] = [&table.schema, &table.name].map(|part| literal::utf8(part.as_bytes()));
    let message =
        format!("{table} has generated columns: give decode --upstream").replace(',', " ");
    format!(
        "SET sql_mode = IF(EXISTS(SELECT 1 FROM information_schema.COLUMNS \
         WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {name} AND GENERATION_EXPRESSION <> ''), \
         {}, @@sql_mode);\n",
        literal::utf8(message.as_bytes())
    )
}
