//! Statements that create, drop, rename or empty tables and schemas.

use super::alter::{self, Operation};
use super::cursor::TokenReader;
use super::{Effect, SchemaChange, TableChange, Uses, write};
use crate::table::TableName;

const SCHEMA: &[&str] = &["DATABASE", "SCHEMA"];
/// MariaDB keeps a sequence as a table of one row.
const TABLE: &[&str] = &["TABLE", "TABLES", "SEQUENCE"];

pub fn recognise(mut cursor: TokenReader<'_>) -> Option<Effect> {
    match cursor.next()? {
        verb if verb.is("CREATE") => create(cursor),
        verb if verb.is("ALTER") => alter(cursor),
        verb if verb.is("DROP") => drop(cursor),
        verb if verb.is("RENAME") => rename(cursor),
        _ => {
            cursor.eat_any(&["LOCAL", "NO_WRITE_TO_BINLOG"]);
            if cursor.eat("VIEW") {
                return Some(Effect::Harmless);
            }
            cursor.eat_any(&["TABLE", "TABLES"]);
            each_table(cursor, &SchemaChange::Rows)
        }
    }
}

fn one(table: TableName, change: SchemaChange) -> Effect {
    Effect::Ddl(vec![TableChange { table, change }])
}

fn each_table(mut list: TokenReader<'_>, change: &SchemaChange) -> Option<Effect> {
    let mut changes = Vec::new();
    while let Some(mut item) = list.item() {
        changes.push(TableChange {
            table: item.table()?,
            change: change.clone(),
        });
    }
    (!changes.is_empty()).then_some(Effect::Ddl(changes))
}

fn create(mut cursor: TokenReader<'_>) -> Option<Effect> {
    let replaces = cursor.eat_all(&["OR", "REPLACE"]);
    if cursor.eat_any(SCHEMA) {
        return Some(if replaces {
            Effect::DropSchema(cursor.name()?.into())
        } else {
            Effect::Harmless
        });
    }
    let temporary = cursor.eat("TEMPORARY");
    if !cursor.eat_any(TABLE) {
        return create_index(cursor, replaces);
    }
    let if_not_exists = cursor.eat_condition();
    let table = cursor.table()?;

    let tokens = cursor.remaining();
    let query = (tokens.iter()).position(|token| token.is_any(&["SELECT", "TABLE"]));
    let query = &tokens[query.unwrap_or(tokens.len())..];
    let uses = write::uses_in(TokenReader::new(query, cursor.session))?;
    let uses = (uses != Uses::default()).then_some(uses);
    if temporary {
        let tables = Vec::new();
        return Some(uses.map_or(Effect::Harmless, |uses| Effect::Write { tables, uses }));
    }
    let changes = [
        replaces.then_some(SchemaChange::Drop),
        Some(SchemaChange::Create { if_not_exists }),
        uses.map(SchemaChange::Fill),
    ];
    let changes = changes.into_iter().flatten().map(|change| TableChange {
        table: table.clone(),
        change,
    });
    Some(Effect::Ddl(changes.collect()))
}

fn create_index(mut cursor: TokenReader<'_>, replaces: bool) -> Option<Effect> {
    cursor.eat_any(&["ONLINE", "OFFLINE"]);
    let unique = cursor.eat("UNIQUE");
    cursor.eat_any(&["FULLTEXT", "SPATIAL", "VECTOR"]);
    cursor.eat("INDEX").then_some(())?;
    cursor.eat_condition();
    let name = cursor.name()?;
    cursor.skip_past("ON")?;
    let mut operations = Vec::new();
    operations.extend(replaces.then(|| Operation::drop_index(name)));
    operations.push(Operation::AddIndex { unique });
    Some(one(cursor.table()?, SchemaChange::Alter(operations)))
}

fn alter(mut cursor: TokenReader<'_>) -> Option<Effect> {
    if cursor.eat_any(SCHEMA) {
        // `UPGRADE DATA DIRECTORY NAME` renames the schema.
        let renames = cursor.remaining().iter().any(|token| token.is("DIRECTORY"));
        return (!renames).then_some(Effect::Harmless);
    }
    if cursor.eat("SEQUENCE") {
        cursor.eat_condition();
        return Some(one(cursor.table()?, SchemaChange::Rows));
    }
    alter::recognise(cursor).map(Effect::Ddl)
}

fn drop(mut cursor: TokenReader<'_>) -> Option<Effect> {
    if cursor.eat("TEMPORARY") {
        return Some(Effect::Harmless);
    }
    cursor.eat_any(&["ONLINE", "OFFLINE"]);
    let object = cursor.next()?;
    cursor.eat_condition();
    if object.is_any(SCHEMA) {
        Some(Effect::DropSchema(cursor.name()?.into()))
    } else if object.is_any(TABLE) {
        each_table(cursor, &SchemaChange::Drop)
    } else if object.is("INDEX") {
        let operation = Operation::drop_index(cursor.name()?);
        cursor.skip_past("ON")?;
        Some(one(cursor.table()?, SchemaChange::Alter(vec![operation])))
    } else {
        None
    }
}

fn rename(mut cursor: TokenReader<'_>) -> Option<Effect> {
    cursor.eat_any(&["TABLE", "TABLES"]).then_some(())?;
    let conditional = cursor.eat_condition();
    let mut changes = Vec::new();
    while let Some(mut item) = cursor.item() {
        let table = item.table()?;
        item.skip_past("TO")?;
        let to = item.table()?;
        if conditional {
            // The log does not say which of the tables existed.
            changes.extend([table, to].map(|table| TableChange {
                table,
                change: SchemaChange::Alter(vec![Operation::Unclear]),
            }));
        } else {
            let change = SchemaChange::Rename { to };
            changes.push(TableChange { table, change });
        }
    }
    (!changes.is_empty()).then_some(Effect::Ddl(changes))
}
