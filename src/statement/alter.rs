//! The operations of an `ALTER TABLE`.

use super::cursor::TokenReader;
use super::{SchemaChange, TableChange};
use crate::lexer::Token;
use crate::table::TableName;

/// One operation of an `ALTER TABLE`. Column and index names compare without regard to case.
///
/// `conditional` stands for MariaDB's `IF [NOT] EXISTS`: the operation may have done nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    AddColumn {
        name: String,
        placement: Placement,
        conditional: bool,
    },
    DropColumn {
        name: String,
        conditional: bool,
    },
    /// `MODIFY`, `CHANGE` or `RENAME COLUMN`.
    ChangeColumn {
        old: String,
        new: String,
        /// False for `RENAME COLUMN`, which leaves type and values alone.
        redefined: bool,
        moved: Option<Placement>,
        conditional: bool,
    },
    PrimaryKeyChanged,
    /// `CONVERT TO CHARACTER SET`, which re-encodes every text column.
    ConvertCharset,
    AddIndex {
        unique: bool,
    },
    /// The statement does not say whether the index was unique.
    DropIndex {
        name: String,
    },
    /// Leaves columns, keys and rows alone.
    Neutral,
    /// Not understood: anything about this table may have changed.
    Unclear,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placement {
    Last,
    First,
    After(String),
}

impl Operation {
    pub(super) fn drop_index(name: String) -> Operation {
        if name.eq_ignore_ascii_case("PRIMARY") {
            Operation::PrimaryKeyChanged
        } else {
            Operation::DropIndex { name }
        }
    }
}

/// Words that begin a table option or an operation that only rebuilds or describes the table.
#[rustfmt::skip]
const NEUTRAL: &[&str] = &[
    "ALGORITHM", "ALTER", "AUTOEXTEND_SIZE", "AUTO_INCREMENT", "AVG_ROW_LENGTH", "CHARACTER",
    "CHARSET", "CHECKSUM", "COLLATE", "COMMENT", "COMPRESSION", "DATA", "DEFAULT",
    "DELAY_KEY_WRITE", "DISABLE", "ENABLE", "ENCRYPTED", "ENCRYPTION", "ENCRYPTION_KEY_ID",
    "ENGINE", "ENGINE_ATTRIBUTE", "FORCE", "INDEX", "KEY_BLOCK_SIZE", "LOCK", "MAX_ROWS",
    "MIN_ROWS", "PACK_KEYS", "PAGE_CHECKSUM", "PAGE_COMPRESSED", "PAGE_COMPRESSION_LEVEL",
    "ROW_FORMAT", "SECONDARY_ENGINE", "SECONDARY_ENGINE_ATTRIBUTE", "SECONDARY_LOAD",
    "SECONDARY_UNLOAD", "STATS_AUTO_RECALC", "STATS_PERSISTENT", "STATS_SAMPLE_PAGES", "STORAGE",
    "TABLESPACE", "TABLE_CHECKSUM", "TRANSACTIONAL", "WITH", "WITHOUT",
];

/// Engines that keep every row of a table converted to them.
const STORING_ENGINES: &[&str] = &["InnoDB", "MyISAM", "Aria", "RocksDB", "TokuDB", "MEMORY"];

/// Reads what follows the word `ALTER`.
pub fn recognise(mut cursor: TokenReader<'_>) -> Option<Vec<TableChange>> {
    let mut alter = Alter::default();
    while !cursor.eat("TABLE") {
        match cursor.next()? {
            // IGNORE deletes the rows that a new unique key would reject.
            word if word.is("IGNORE") => alter.changes_rows = true,
            word if word.is_any(&["ONLINE", "OFFLINE"]) => {}
            _ => return None,
        }
    }
    let conditional = cursor.eat_condition();
    let table = cursor.table()?;
    cursor.eat_lock_wait();

    // New partitioning follows the last operation without a comma, and keeps every row.
    let mut list = cursor.until(|mut at| {
        at.eat_all(&["PARTITION", "BY"]) || at.eat_all(&["REMOVE", "PARTITIONING"])
    });
    while !list.is_empty() && !alter.final_operation(list)? {
        alter.operation(list.item()?)?;
    }
    if conditional && alter.renamed_to.is_some() {
        return None;
    }
    Some(alter.into_changes(&table))
}

#[derive(Default)]
struct Alter {
    operations: Vec<Operation>,
    changes_rows: bool,
    gives_rows_away: bool,
    renamed_to: Option<TableName>,
    other_table: Vec<TableChange>,
}

impl Alter {
    fn into_changes(mut self, table: &TableName) -> Vec<TableChange> {
        if self.operations.is_empty() && !self.changes_rows && self.renamed_to.is_none() {
            self.operations.push(Operation::Neutral);
        }
        let altered = (!self.operations.is_empty()).then_some(SchemaChange::Alter(self.operations));
        let rows = self.changes_rows.then_some(SchemaChange::Rows);
        let renamed = self.renamed_to.filter(|to| to != table);
        let left = self.gives_rows_away.then_some(SchemaChange::RowsLeft);
        [
            altered,
            left.or(rows),
            renamed.map(|to| SchemaChange::Rename { to }),
        ]
        .into_iter()
        .flatten()
        .map(|change| TableChange {
            table: table.clone(),
            change,
        })
        .chain(self.other_table)
        .collect()
    }

    /// Takes an operation that must come last, and whose commas do not separate operations.
    fn final_operation(&mut self, mut cursor: TokenReader<'_>) -> Option<bool> {
        if cursor.eat_all(&["ORDER", "BY"]) {
            self.operations.push(Operation::Neutral);
            return Some(true);
        }
        if cursor.eat_all(&["CONVERT", "TABLE"]) {
            self.moves_rows(
                &cursor.table()?,
                [SchemaChange::RowsLeft, SchemaChange::Drop],
            );
            return Some(true);
        }
        let verb = cursor.next()?;
        let moves_tablespace = verb.is_any(&["DISCARD", "IMPORT"]);
        if !cursor.eat("PARTITION") && !moves_tablespace {
            return Some(false);
        }
        if verb.is_any(&["EXCHANGE", "CONVERT"]) {
            cursor.skip_past("TABLE")?;
            let change = if verb.is("EXCHANGE") {
                SchemaChange::RowsLeft
            } else {
                SchemaChange::Create {
                    if_not_exists: false,
                }
            };
            self.gives_rows_away = true;
            self.moves_rows(&cursor.table()?, [change]);
        } else if moves_tablespace || verb.is_any(&["DROP", "TRUNCATE", "REPAIR"]) {
            self.changes_rows = true;
        } else {
            const KEEP_ROWS: &[&str] = &[
                "ADD",
                "ANALYZE",
                "CHECK",
                "COALESCE",
                "OPTIMIZE",
                "REBUILD",
                "REORGANIZE",
            ];
            verb.is_any(KEEP_ROWS).then_some(())?;
            self.operations.push(Operation::Neutral);
        }
        Some(true)
    }

    fn moves_rows(&mut self, other: &TableName, changes: impl IntoIterator<Item = SchemaChange>) {
        self.changes_rows = true;
        self.other_table
            .extend(changes.into_iter().map(|change| TableChange {
                table: other.clone(),
                change,
            }));
    }

    fn operation(&mut self, mut item: TokenReader<'_>) -> Option<()> {
        let versioning = |pair: &[Token]| {
            (pair[0].is("SYSTEM") && pair[1].is("VERSIONING"))
                || (pair[0].is("FOR") && pair[1].is("SYSTEM_TIME"))
        };
        self.changes_rows |= may_change_cascades(item);
        if item.remaining().windows(2).any(versioning) {
            self.operations.push(Operation::Unclear);
        } else if item.eat("ADD") {
            self.add(item)?;
        } else if item.eat("DROP") {
            self.operations.push(drop(item)?);
        } else if item.sees_any(&["MODIFY", "CHANGE"]) {
            self.change_column(item)?;
        } else if item.eat("RENAME") {
            self.rename(item)?;
        } else if item.eat_all(&["CONVERT", "TO"]) {
            self.operations.push(Operation::ConvertCharset);
        } else {
            self.operations.push(options(item));
        }
        Some(())
    }

    fn add(&mut self, mut item: TokenReader<'_>) -> Option<()> {
        if let Some(operation) = added_key(item) {
            self.operations.push(operation);
            return Some(());
        }
        item.eat("COLUMN");
        let conditional = item.eat_condition();
        let mut definitions = item.group().unwrap_or(item);
        while let Some(mut definition) = definitions.item() {
            if let Some(operation) = added_key(definition) {
                self.operations.push(operation);
                continue;
            }
            self.operations.push(Operation::AddColumn {
                name: definition.column()?,
                placement: placement(definition)?.unwrap_or(Placement::Last),
                conditional,
            });
            self.inline_keys(definition);
        }
        Some(())
    }

    fn change_column(&mut self, mut item: TokenReader<'_>) -> Option<()> {
        let renames = item.next()?.is("CHANGE");
        item.eat("COLUMN");
        let conditional = item.eat_condition();
        let old = item.column()?;
        let new = if renames { item.column()? } else { old.clone() };
        self.operations.push(Operation::ChangeColumn {
            old,
            new,
            redefined: true,
            moved: placement(item)?,
            conditional,
        });
        self.inline_keys(item);
        Some(())
    }

    /// Keys declared within a column's definition, where `KEY` alone means the primary key.
    fn inline_keys(&mut self, mut definition: TokenReader<'_>) {
        while !definition.is_empty() {
            if definition.eat_any(&["UNIQUE", "SERIAL"]) {
                definition.eat("KEY");
                self.operations.push(Operation::AddIndex { unique: true });
            } else if definition.eat("KEY") {
                self.operations.push(Operation::PrimaryKeyChanged);
            } else {
                definition.eat("AFTER");
                definition.skip();
            }
        }
    }

    fn rename(&mut self, mut item: TokenReader<'_>) -> Option<()> {
        if item.eat_any(&["INDEX", "KEY"]) {
            self.operations.push(Operation::Neutral);
        } else if item.eat("COLUMN") {
            let conditional = item.eat_condition();
            let old = item.column()?;
            item.skip_past("TO")?;
            self.operations.push(Operation::ChangeColumn {
                old,
                new: item.column()?,
                redefined: false,
                moved: None,
                conditional,
            });
        } else {
            item.eat_any(&["TO", "AS"]);
            item.eat_symbol(b'=');
            self.renamed_to = Some(item.table()?);
        }
        Some(())
    }
}

/// Cascades are judged by the foreign keys of the present, which say nothing about the other side
/// of an operation that adds or drops one.
fn may_change_cascades(mut item: TokenReader<'_>) -> bool {
    if item.eat("DROP") {
        return item.sees_any(&["FOREIGN", "CONSTRAINT"]);
    }
    item.remaining().windows(3).any(|words| {
        words[0].is("ON")
            && words[1].is_any(&["DELETE", "UPDATE"])
            && words[2].is_any(&["CASCADE", "SET"])
    })
}

/// The operation, if what follows `ADD` is a key or constraint and not a column.
fn added_key(mut item: TokenReader<'_>) -> Option<Operation> {
    const CONSTRAINTS: &[&str] = &["PRIMARY", "UNIQUE", "FOREIGN", "CHECK"];
    if item.eat("CONSTRAINT") {
        item.until(|at| at.sees_any(CONSTRAINTS));
    }
    if item.eat("PRIMARY") {
        Some(Operation::PrimaryKeyChanged)
    } else if item.eat("UNIQUE") {
        Some(Operation::AddIndex { unique: true })
    } else if item.eat_any(&["INDEX", "KEY", "FULLTEXT", "SPATIAL"])
        || item.eat_all(&["VECTOR", "INDEX"])
        || item.eat_all(&["VECTOR", "KEY"])
    {
        Some(Operation::AddIndex { unique: false })
    } else if item.eat_any(&["FOREIGN", "CHECK"])
        || item.eat_all(&["PERIOD", "FOR"])
        || item.eat_all(&["PERIOD", "IF"])
    {
        Some(Operation::Neutral)
    } else {
        None
    }
}

fn drop(mut item: TokenReader<'_>) -> Option<Operation> {
    if item.eat("PRIMARY") {
        return Some(Operation::PrimaryKeyChanged);
    }
    if item.eat_any(&["FOREIGN", "CHECK"])
        || item.eat_all(&["PERIOD", "FOR"])
        || item.eat_all(&["PERIOD", "IF"])
    {
        return Some(Operation::Neutral);
    }
    // A constraint may be a unique index.
    let is_index = item.eat_any(&["INDEX", "KEY", "CONSTRAINT"]);
    item.eat("COLUMN");
    let conditional = item.eat_condition();
    let name = item.column()?;
    Some(if is_index {
        Operation::drop_index(name)
    } else {
        Operation::DropColumn { name, conditional }
    })
}

/// Where a column definition's last words put the column. The outer `None` is an unreadable name.
fn placement(definition: TokenReader<'_>) -> Option<Option<Placement>> {
    Some(match definition.remaining() {
        [.., after, column] if after.is("AFTER") => {
            Some(Placement::After(definition.session.name(*column)?))
        }
        [.., before, first] if first.is("FIRST") && !before.is("REFERENCES") => {
            Some(Placement::First)
        }
        _ => None,
    })
}

/// Table options, of which several can stand together without commas.
fn options(mut item: TokenReader<'_>) -> Operation {
    if item.sees_any(&["ALTER"]) {
        return Operation::Neutral;
    }
    // MariaDB prints the options that an engine defines as quoted names.
    let engine_defined = matches!(
        item.remaining(),
        [Token::Name { .. }, Token::Symbol(b'='), ..]
    );
    if !item.sees_any(NEUTRAL) && !engine_defined {
        return Operation::Unclear;
    }
    if item.skip_past("ENGINE").is_some() {
        item.eat_symbol(b'=');
        let engine = match item.next() {
            Some(Token::Word(name) | Token::Text(name) | Token::Name { raw: name, .. }) => name,
            _ => &[],
        };
        if !Token::Word(engine).is_any(STORING_ENGINES) {
            return Operation::Unclear;
        }
    }
    Operation::Neutral
}
