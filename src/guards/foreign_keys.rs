//! Foreign keys from InnoDB's own dictionary. The standard views leave out, without a word, the
//! keys of tables that the account has no privilege on; this answers in full or fails.

use indexmap::IndexMap;

use crate::connection::{Sql, SqlError, TextRow, quote};
use crate::table::{Action, TableName};

/// A foreign key between two tables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub name: String,
    pub child: TableName,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: Action,
    pub on_update: Action,
}

/// The bits of the dictionary's `TYPE`.
const DELETE_CASCADES: u32 = 1;
const DELETE_SETS_NULL: u32 = 2;
const UPDATE_CASCADES: u32 = 4;
const UPDATE_SETS_NULL: u32 = 8;

/// The keys that point at one table.
pub async fn inbound(
    sql: &mut Sql,
    table: &TableName,
    ignore_case: bool,
) -> Result<Vec<Reference>, SqlError> {
    // However the dictionary spells the name, its ASCII letters and digits stand in it in order.
    let loosely = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "%");
    let pattern = format!("{}/{}", loosely(&table.schema), loosely(&table.name));
    let filter = format!(
        "LOWER(REF_NAME) LIKE {}",
        quote::text(&pattern.to_lowercase())
    );
    let mut keys = read(sql, &filter).await?;
    let lower = |name: &TableName| (name.schema.to_lowercase(), name.name.to_lowercase());
    keys.retain(|key| key.parent == *table || ignore_case && lower(&key.parent) == lower(table));
    Ok(keys)
}

/// The keys by which a change of a parent changes its children.
pub async fn cascading(sql: &mut Sql) -> Result<Vec<Reference>, SqlError> {
    let any = DELETE_CASCADES | DELETE_SETS_NULL | UPDATE_CASCADES | UPDATE_SETS_NULL;
    read(sql, &format!("TYPE & {any}")).await
}

async fn read(sql: &mut Sql, filter: &str) -> Result<Vec<Reference>, SqlError> {
    let dialect = sql.dialect();
    let view = dialect.innodb_foreign_keys();
    let names = ["FOR_NAME", "REF_NAME"].map(|column| {
        if !dialect.decodes_file_names() {
            return column.to_owned();
        }
        let part = |end| {
            let encoded = format!("CAST(SUBSTRING_INDEX({column},'/',{end}) AS BINARY)");
            format!("CONVERT(CONVERT({encoded} USING filename) USING utf8mb4)")
        };
        format!("CONCAT({},x'00',{})", part(1), part(-1))
    });
    let query = format!(
        "SELECT ID,{},TYPE FROM {view} WHERE {filter}",
        names.join(",")
    );
    let rows = sql.rows(&query).await?;
    if rows.is_empty() {
        return Ok(Vec::new());
    }

    let mut columns = IndexMap::<String, Vec<String>>::new();
    let query = format!("SELECT ID,REF_COL_NAME FROM {view}_COLS ORDER BY POS");
    for row in sql.rows(&query).await? {
        columns
            .entry(text(&row, 0))
            .or_default()
            .push(text(&row, 1));
    }
    let mut keys = Vec::new();
    for row in rows {
        let id = text(&row, 0);
        // The key was dropped between the two queries.
        let Some(parent_columns) = columns.get(&id) else {
            continue;
        };
        let flags: u32 = row.parse(3).unwrap_or(u32::MAX);
        let action = |cascades, sets_null| match (flags & cascades, flags & sets_null) {
            (0, 0) => Action::Restrict,
            (0, _) => Action::SetNull,
            _ => Action::Cascade,
        };
        let parents = tables_named(sql, &text(&row, 2)).await?;
        for child in tables_named(sql, &text(&row, 1)).await? {
            keys.extend(parents.iter().map(|parent| Reference {
                name: id.split_once('/').map_or(&*id, |(_, name)| name).to_owned(),
                child: child.clone(),
                parent: parent.clone(),
                parent_columns: parent_columns.clone(),
                on_delete: action(DELETE_CASCADES, DELETE_SETS_NULL),
                on_update: action(UPDATE_CASCADES, UPDATE_SETS_NULL),
            }));
        }
    }
    Ok(keys)
}

fn text(row: &TextRow, column: usize) -> String {
    row.text(column).unwrap_or_default().into_owned()
}

/// Every table that the dictionary's `schema/table` may stand for. Guards err towards too many.
async fn tables_named(sql: &mut Sql, listed: &str) -> Result<Vec<TableName>, SqlError> {
    if let Some((schema, name)) = listed.split_once('\0') {
        return Ok(vec![TableName::new(schema, name)]);
    }
    let splits = listed.match_indices('/');
    let mut tables: Vec<_> = splits
        .map(|(at, _)| TableName::new(&listed[..at], &listed[at + 1..]))
        .collect();
    if let [encoded] = &tables[..]
        && sql.dialect().lists_file_names()
        && listed.contains('@')
    {
        let query = format!(
            "SELECT TABLE_SCHEMA,TABLE_NAME FROM information_schema.TABLES \
             WHERE TABLE_SCHEMA LIKE {} AND TABLE_NAME LIKE {}",
            quote::text(&pattern_for(&encoded.schema)),
            quote::text(&pattern_for(&encoded.name)),
        );
        let visible = sql.rows(&query).await?;
        if !visible.is_empty() {
            let name = |row| TableName::new(text(row, 0), text(row, 1));
            tables = visible.iter().map(name).collect();
        }
    }
    Ok(tables)
}

/// A LIKE pattern for a name in the encoding of file names. That spells a character as `@` and
/// four hex digits or, for a letter, as `@` and two characters that only the server's tables explain.
fn pattern_for(encoded: &str) -> String {
    // The mark of a name that Windows reserves, such as `con`.
    let mut parts = encoded.trim_end_matches("@@@").split('@');
    let mut pattern = parts.next().unwrap_or_default().replace('_', r"\_");
    for part in parts {
        let code = part
            .get(..4)
            .and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let rest = match code.and_then(char::from_u32) {
            Some(char) if char.is_ascii() => {
                pattern.extend(['\\', char]);
                &part[4..]
            }
            Some(_) => {
                pattern.push('%');
                &part[4..]
            }
            None => {
                pattern.push('%');
                part.get(2..).unwrap_or_default()
            }
        };
        pattern.push_str(&rest.replace('_', r"\_"));
    }
    pattern
}
