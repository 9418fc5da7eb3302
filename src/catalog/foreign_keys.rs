//! Foreign keys from InnoDB's own dictionary. The standard views leave out, without a word, the
//! keys of tables that the account has no privilege on; this answers in full or fails.

use std::collections::{HashMap, HashSet};

use protocol::{ColumnType, RowsEvent, RowsKind};

use crate::connection::{Sql, SqlError, TextRow};
use crate::dialect::Dialect;
use crate::quote;
use crate::table::{ReferentialAction, TableName};

/// A foreign key between two tables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub name: String,
    pub child: TableName,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: ReferentialAction,
    pub on_update: ReferentialAction,
}

impl Reference {
    /// Whether a change of a parent can change its children.
    pub fn cascades(&self) -> bool {
        self.on_delete.changes_children() || self.on_update.changes_children()
    }
}

/// The bits of the dictionary's `TYPE`.
const DELETE_CASCADES: u32 = 1;
const DELETE_SETS_NULL: u32 = 2;
const UPDATE_CASCADES: u32 = 4;
const UPDATE_SETS_NULL: u32 = 8;

/// MariaDB cuts the names in its view here. MySQL 5.7 leaves out a key that has a longer one.
const MAX_LISTED_LENGTH: usize = 193;
/// Follows a file name that Windows reserves, such as `aux`, on every system.
const RESERVED_MARK: &str = "@@@";

/// Whether whatever foreign keys did to the children of these rows has row events of its own.
/// MySQL 9.6 says so with `USE_SQL_FOREIGN_KEY_F`, unless InnoDB ran the cascade.
pub fn logs_its_cascades(rows: &RowsEvent, server: Dialect) -> bool {
    server.is_mysql() && rows.flags() & RowsEvent::CASCADES_ARE_LOGGED != 0
}

/// Whether this may be the `DELETE` of a system-versioned row. MariaDB logs that as an update of its
/// period, and runs `ON DELETE` for it.
pub fn may_be_versioned_delete(rows: &RowsEvent, server: Dialect) -> bool {
    let columns = rows.table().columns().iter();
    let periods = columns.filter(|it| it.column_type == ColumnType::Timestamp { digits: 6 });
    server.is_mariadb() && rows.kind() == RowsKind::Update && periods.count() >= 2
}

/// The keys that point at one table.
pub async fn inbound(
    sql: &mut Sql,
    table: &TableName,
    ignore_case: bool,
) -> Result<Vec<Reference>, SqlError> {
    // However the dictionary spells the name, its ASCII letters and digits stand in it in order.
    let loosely = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "%");
    let pattern = format!("{}%/{}%", loosely(&table.schema), loosely(&table.name));
    let filter = format!(
        "LOWER(REF_NAME) LIKE {} OR LENGTH(REF_NAME)>={MAX_LISTED_LENGTH}",
        quote::text(&pattern.to_lowercase())
    );
    let lower = |name: &TableName| (name.schema.to_lowercase(), name.name.to_lowercase());
    let is_table =
        |parent: &TableName| parent == table || ignore_case && lower(parent) == lower(table);
    read(sql, &filter, Some(table), is_table).await
}

/// Where the server does not tell a key's actions, the worst is assumed.
pub async fn all(sql: &mut Sql) -> Result<Vec<Reference>, SqlError> {
    let mut keys = read(sql, "TRUE", None, |_| true).await?;
    if !keys.is_empty() && !lists_actions(sql).await? {
        for key in &mut keys {
            (key.on_delete, key.on_update) =
                (ReferentialAction::Cascade, ReferentialAction::Cascade);
        }
    }
    Ok(keys)
}

/// The first releases of MySQL 8.0 define the view's `TYPE` as 0, which reads as `RESTRICT`.
async fn lists_actions(sql: &mut Sql) -> Result<bool, SqlError> {
    let dialect = sql.dialect();
    if dialect.lists_file_names() {
        return Ok(true);
    }
    let query = format!("SHOW CREATE VIEW {}", dialect.innodb_foreign_keys());
    match sql.row(&query).await {
        Ok(view) => Ok(text(&view, 1).contains("delete_rule")),
        Err(error) if error.is_denied() => Ok(false),
        Err(error) => Err(error),
    }
}

/// A key whose tables cannot be found out is taken to point at `assumed_parent`.
async fn read(
    sql: &mut Sql,
    filter: &str,
    assumed_parent: Option<&TableName>,
    wants_parent: impl Fn(&TableName) -> bool,
) -> Result<Vec<Reference>, SqlError> {
    let dialect = sql.dialect();
    let view = dialect.innodb_foreign_keys();
    let [child, parent] = ["FOR_NAME", "REF_NAME"].map(|column| name_expression(column, dialect));
    let query = format!("SELECT ID,{child},{parent},TYPE FROM {view} WHERE {filter}");
    let mut keys = Vec::new();
    for row in sql.rows(&query).await? {
        let id = text(&row, 0);
        let flags: u32 = row.parse(3).unwrap_or(u32::MAX);
        let action = |cascades, sets_null| match (flags & cascades, flags & sets_null) {
            (0, 0) => ReferentialAction::Restrict,
            (0, _) => ReferentialAction::SetNull,
            _ => ReferentialAction::Cascade,
        };
        let mut parents = tables_named(sql, &text(&row, 2)).await?;
        parents.retain(&wants_parent);
        for parent in parents {
            for child in tables_named(sql, &text(&row, 1)).await? {
                let key = Reference {
                    name: id.split_once('/').map_or(&*id, |(_, name)| name).to_owned(),
                    child,
                    parent: parent.clone(),
                    parent_columns: Vec::new(),
                    on_delete: action(DELETE_CASCADES, DELETE_SETS_NULL),
                    on_update: action(UPDATE_CASCADES, UPDATE_SETS_NULL),
                };
                keys.push((id.clone(), key));
            }
        }
    }
    if dialect.omits_keys_with_long_names() {
        let omitted = omitted_keys(sql, assumed_parent).await?.into_iter();
        keys.extend(omitted.filter(|(_, key)| wants_parent(&key.parent)));
    }
    if keys.is_empty() {
        return Ok(Vec::new());
    }

    let mut columns = HashMap::<_, Vec<_>>::new();
    for row in sql
        .rows(&format!(
            "SELECT ID,REF_COL_NAME FROM {view}_COLS ORDER BY POS"
        ))
        .await?
    {
        columns
            .entry(text(&row, 0))
            .or_default()
            .push(text(&row, 1));
    }
    // A key without columns was dropped between the two queries.
    let with_columns = |(id, key)| {
        let parent_columns = columns.get::<String>(&id)?.clone();
        Some(Reference {
            parent_columns,
            ..key
        })
    };
    Ok(keys.into_iter().filter_map(with_columns).collect())
}

/// The keys that only the view of columns lists, by their ids, from the standard view.
async fn omitted_keys(
    sql: &mut Sql,
    assumed_parent: Option<&TableName>,
) -> Result<Vec<(String, Reference)>, SqlError> {
    let view = sql.dialect().innodb_foreign_keys();
    let query = format!("SELECT ID FROM {view}_COLS WHERE POS=0;SELECT ID FROM {view}");
    let results = sql.batch(&query).await?;
    let ids = |result: usize| {
        results
            .get(result)
            .into_iter()
            .flatten()
            .map(|row| text(row, 0))
    };
    let listed: HashSet<_> = ids(1).collect();

    let mut keys = Vec::new();
    for id in ids(0).filter(|id| !listed.contains(id)) {
        let (schema, name) = id.split_once('/').unwrap_or(("", &id));
        let query = format!(
            "SELECT CONSTRAINT_SCHEMA,TABLE_NAME,UNIQUE_CONSTRAINT_SCHEMA,REFERENCED_TABLE_NAME \
             FROM information_schema.REFERENTIAL_CONSTRAINTS \
             WHERE CONSTRAINT_SCHEMA LIKE {} AND CONSTRAINT_NAME={}",
            quote::text(&pattern_for(schema)),
            quote::text(name),
        );
        let table = |row, at| TableName::new(text(row, at), text(row, at + 1));
        let rows = sql.rows(&query).await?;
        let mut ends: Vec<_> = rows
            .iter()
            .map(|row| (table(row, 0), table(row, 2)))
            .collect();
        if let (true, Some(parent)) = (ends.is_empty(), assumed_parent) {
            ends.push((
                TableName::new(schema, "(a table that the account cannot see)"),
                parent.clone(),
            ));
        }
        for (child, parent) in ends {
            // The worst is assumed of its actions.
            let key = Reference {
                name: name.to_owned(),
                child,
                parent,
                parent_columns: Vec::new(),
                on_delete: ReferentialAction::Cascade,
                on_update: ReferentialAction::Cascade,
            };
            keys.push((id.clone(), key));
        }
    }
    Ok(keys)
}

/// Gives the schema, a zero byte and the table where the server can, and else the name as listed.
fn name_expression(column: &str, dialect: Dialect) -> String {
    if !dialect.decodes_file_names() {
        return column.to_owned();
    }
    let [schema, table] = [1, -1].map(|end| {
        let part = format!("CAST(SUBSTRING_INDEX({column},'/',{end}) AS BINARY)");
        let unmarked = format!("TRIM(TRAILING '{RESERVED_MARK}' FROM {part})");
        format!("CONVERT(CONVERT({unmarked} USING filename) USING utf8mb4)")
    });
    format!("IF(LENGTH({column})<{MAX_LISTED_LENGTH},CONCAT({schema},x'00',{table}),{column})")
}

fn text(row: &TextRow, column: usize) -> String {
    row.text(column).unwrap_or_default().into_owned()
}

/// Every table that a listed name may stand for. Guards err towards too many.
async fn tables_named(sql: &mut Sql, listed: &str) -> Result<Vec<TableName>, SqlError> {
    if let Some((schema, name)) = listed.split_once('\0') {
        return Ok(vec![TableName::new(schema, name)]);
    }
    if !sql.dialect().lists_file_names() || !listed.contains('@') {
        let split = |(at, _)| TableName::new(&listed[..at], &listed[at + 1..]);
        return Ok(listed.match_indices('/').map(split).collect());
    }
    let (schema, name) = listed.split_once('/').unwrap_or((listed, ""));
    let rest = if listed.len() < MAX_LISTED_LENGTH {
        ""
    } else {
        "%"
    };
    let query = format!(
        "SELECT TABLE_SCHEMA,TABLE_NAME FROM information_schema.TABLES \
         WHERE TABLE_SCHEMA LIKE {} AND TABLE_NAME LIKE {}",
        quote::text(&(pattern_for(schema) + rest)),
        quote::text(&(pattern_for(name) + rest)),
    );
    let visible = sql.rows(&query).await?;
    if visible.is_empty() {
        return Ok(vec![TableName::new(schema, name)]);
    }
    let table = |row| TableName::new(text(row, 0), text(row, 1));
    Ok(visible.iter().map(table).collect())
}

/// A LIKE pattern for a name in the encoding of file names. That spells a character as `@` and
/// four hex digits or, for a letter, as `@` and two characters that only the server's tables explain.
fn pattern_for(encoded: &str) -> String {
    let mut parts = encoded.trim_end_matches(RESERVED_MARK).split('@');
    let mut pattern = parts.next().unwrap_or_default().replace('_', r"\_");
    for part in parts {
        let is_hex = |digits: &&str| digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        let digits = part.get(..4).or(Some(part)).filter(is_hex);
        let code = digits
            .filter(|digits| digits.len() == 4)
            .and_then(|digits| u32::from_str_radix(digits, 16).ok());
        match code.and_then(char::from_u32) {
            Some(char) => pattern.extend(['\\', char]),
            None => pattern.push('%'),
        }
        let rest = part.get(digits.map_or(2, str::len)..).unwrap_or_default();
        pattern.push_str(&rest.replace('_', r"\_"));
    }
    pattern
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_leaves_open_only_what_cannot_be_decoded() {
        assert_eq!(pattern_for("a_@002d@0p12@8868"), r"a\_\-%12\表");
        assert_eq!(pattern_for("aux@@@"), "aux");
        assert_eq!(pattern_for("cut@886"), "cut%");
    }
}
