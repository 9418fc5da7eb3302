//! Reads the output of `SHOW CREATE TABLE`, which is far more regular than what users may write.

mod columns;
mod tokens;
use super::column::{DataType, Temporal, ValueSource};
use super::definition::{IndexPart, UniqueIndex};
use super::{Column, ForeignKey, ReferentialAction, Table, TableName};
use crate::dialect::Flavour;
use DefinitionToken::{Group, Name, Symbol, Word};
pub use tokens::names;
use tokens::{DefinitionToken, tokenize};

/// Each generated column's name, with its expression as the server prints it.
pub fn generated_columns(text: &str) -> Vec<(String, &str)> {
    let body = match tokenize(text).as_deref() {
        Some([Word("CREATE"), Word("TABLE"), _, Group(body), ..]) => tokenize(body),
        _ => None,
    };
    let items = body
        .iter()
        .flat_map(|it| it.split(|token| *token == Symbol(',')));
    let generated =
        items.filter_map(
            |item| match (item, after(item, &["GENERATED", "ALWAYS", "AS"])?) {
                ([Name(column), ..], [Group(expression), ..]) => {
                    Some((column.clone(), *expression))
                }
                _ => None,
            },
        );
    generated.collect()
}

/// The error says what was not understood.
pub fn parse(name: &TableName, text: &str, flavour: Flavour) -> Result<Table, String> {
    let unreadable = |what: &str| format!("{what} has an unexpected form");
    let statement = tokenize(text).ok_or_else(|| unreadable("the statement"))?;
    let [Word("CREATE"), Word("TABLE"), _, Group(body), options @ ..] = &statement[..] else {
        return Err(unreadable("the statement"));
    };
    let body = tokenize(body).ok_or_else(|| unreadable("the list of columns"))?;
    let defaults = columns::Defaults {
        charset: option(options, "CHARSET").unwrap_or("binary"),
        collation: option(options, "COLLATE"),
    };
    let (mut parts, mut stored) = (Parts::default(), Vec::new());
    for item in body.split(|token| *token == Symbol(',')) {
        match item {
            [Name(column), rest @ ..] => {
                if let Some([Group(expression), Word("STORED"), ..]) =
                    after(rest, &["ALWAYS", "AS"])
                {
                    stored.push((*expression).to_owned());
                }
                parts.columns.push(columns::parse(column, rest, &defaults)?)
            }
            _ => parts
                .add_constraint(name, item, flavour)
                .ok_or_else(|| unreadable("a key"))?,
        }
    }
    if after(options, &["WITH", "SYSTEM", "VERSIONING"]).is_some() {
        parts.add_system_time();
    }
    let has_generated_key = flavour == Flavour::MySql
        && body
            .split(|token| *token == Symbol(','))
            .next()
            .is_some_and(is_generated_key);
    let mut table = Table {
        name: name.clone(),
        key: None,
        identity: Vec::new(),
        columns: parts.columns,
        unique_indexes: parts.unique_indexes,
        foreign_keys: parts.foreign_keys,
        engine: option(options, "ENGINE").unwrap_or("unknown").to_owned(),
        members: members(name, options).ok_or_else(|| unreadable("the UNION"))?,
        row_end: parts.row_end,
        is_sequence: option(options, "SEQUENCE") == Some("1"),
        has_generated_key,
        recomputes_stored: false,
        expression_columns: parts.expression_columns,
        indexed_expressions: parts.indexed_expressions,
        is_partitioned_by_system_time: after(options, &["PARTITION", "BY", "SYSTEM_TIME"])
            .is_some(),
        flavour,
        defined: None,
        mapping: None,
    };
    table.choose_key();
    table.recomputes_stored = !stored.is_empty() && !table.may_depend_on_session(&stored);
    Ok(table)
}

/// MySQL knows the key that `sql_generate_invisible_primary_key` adds by nothing but its form.
fn is_generated_key(column: &[DefinitionToken]) -> bool {
    matches!(column, [Name(name), ..] if name == "my_row_id")
        && ["AUTO_INCREMENT", "INVISIBLE"]
            .iter()
            .all(|word| column.contains(&Word(word)))
}

/// The tokens that follow the first occurrence of some words.
fn after<'t, 'a>(
    tokens: &'t [DefinitionToken<'a>],
    words: &[&str],
) -> Option<&'t [DefinitionToken<'a>]> {
    let start = tokens.windows(words.len()).position(|window| {
        let mut pairs = window.iter().zip(words);
        pairs.all(|(token, word)| *token == Word(word))
    })?;
    Some(&tokens[start + words.len()..])
}

fn option<'a>(options: &[DefinitionToken<'a>], name: &str) -> Option<&'a str> {
    match after(options, &[name])? {
        [Symbol('='), Word(value), ..] => Some(value),
        _ => None,
    }
}

fn members(table: &TableName, options: &[DefinitionToken]) -> Option<Vec<TableName>> {
    let Some([Symbol('='), Group(union), ..]) = after(options, &["UNION"]) else {
        return Some(Vec::new());
    };
    let tokens = tokenize(union)?;
    let items = tokens.split(|token| *token == Symbol(','));
    items
        .map(|item| match item {
            [Name(name)] => Some(TableName::new(table.schema.clone(), &**name)),
            [Name(schema), Symbol('.'), Name(name)] => Some(TableName::new(&**schema, &**name)),
            _ => None,
        })
        .collect()
}

fn name_list(group: &str) -> Option<Vec<String>> {
    let tokens = tokenize(group)?;
    let items = tokens.split(|token| *token == Symbol(','));
    items
        .map(|item| match item {
            [Name(name)] => Some(name.clone()),
            _ => None,
        })
        .collect()
}

#[derive(Default)]
struct Parts {
    columns: Vec<Column>,
    /// The start and end columns of MariaDB's application-time period.
    period: Vec<usize>,
    row_end: Option<usize>,
    unique_indexes: Vec<UniqueIndex>,
    foreign_keys: Vec<ForeignKey>,
    expression_columns: usize,
    indexed_expressions: Vec<String>,
}

impl Parts {
    /// Unless the period's columns are declared, the server hides them, also in the unique keys.
    fn add_system_time(&mut self) {
        if self.row_end.is_none() {
            self.columns
                .extend(["row_start", "row_end"].map(|name| Column {
                    name: name.to_owned(),
                    declared_type: "timestamp(6)".to_owned(),
                    data_type: DataType::Temporal {
                        kind: Temporal::Timestamp,
                        digits: 6,
                    },
                    collation: None,
                    nullable: false,
                    origin: ValueSource::Stored,
                    is_compressed: false,
                    is_auto_increment: false,
                    is_local: false,
                }));
        }
        let column = *self.row_end.get_or_insert(self.columns.len() - 1);
        let part = IndexPart::Column {
            column,
            prefix: None,
        };
        for index in self
            .unique_indexes
            .iter_mut()
            .filter(|it| !it.parts.contains(&part))
        {
            index.parts.push(part.clone());
        }
    }

    fn add_constraint(
        &mut self,
        table: &TableName,
        item: &[DefinitionToken],
        flavour: Flavour,
    ) -> Option<()> {
        match item {
            [Word("PRIMARY"), Word("KEY"), rest @ ..] => self.add_unique("PRIMARY", rest, false)?,
            [Word("UNIQUE"), Word("KEY"), Name(name), rest @ ..] => {
                let hashed = flavour == Flavour::MariaDb && after(rest, &["HASH"]).is_some();
                self.add_unique(name, rest, hashed)?;
            }
            [Word("KEY"), Name(_), Group(parts), ..] => {
                self.index_parts(parts)?;
            }
            [
                Word("PERIOD"),
                Word("FOR"),
                Word("SYSTEM_TIME"),
                Group(columns),
            ] => {
                self.row_end = self.positions(columns)?.pop();
            }
            [Word("PERIOD"), Word("FOR"), Name(_), Group(columns)] => {
                self.period = self.positions(columns)?;
            }
            [
                Word("CONSTRAINT"),
                Name(name),
                Word("FOREIGN"),
                Word("KEY"),
                rest @ ..,
            ] => {
                let key = self.foreign_key(table, name, rest)?;
                self.foreign_keys.push(key);
            }
            // Checks, and full-text, spatial and vector indexes.
            _ => {}
        }
        Some(())
    }

    fn add_unique(&mut self, name: &str, rest: &[DefinitionToken], hashed: bool) -> Option<()> {
        let parts = rest.iter().find_map(|token| match token {
            Group(parts) => Some(parts),
            _ => None,
        })?;
        let hidden = rest.contains(&Word("INVISIBLE")) || rest.contains(&Word("IGNORED"));

        let parts = self.index_parts(parts)?;
        self.unique_indexes.push(UniqueIndex {
            name: name.to_owned(),
            parts,
            searchable: !hashed && !hidden,
        });
        Some(())
    }

    /// Also notes the virtual columns, among them the hidden one behind each expression.
    fn index_parts(&mut self, group: &str) -> Option<Vec<IndexPart>> {
        let mut parts = Vec::new();
        for part in tokenize(group)?.split(|token| *token == Symbol(',')) {
            match part {
                [Name(_), Word("WITHOUT"), ..] => {
                    let columns = self.period.iter().rev();
                    parts.extend(columns.map(|&column| IndexPart::Column {
                        column,
                        prefix: None,
                    }));
                }
                [Name(name), rest @ ..] => {
                    let column = self.position(name)?;
                    if let ValueSource::Virtual(expression) = &self.columns[column].origin {
                        self.indexed_expressions.push(expression.clone());
                    }
                    let prefix = match rest {
                        [Group(length), ..] => Some(length.parse().ok()?),
                        _ => None,
                    };
                    parts.push(IndexPart::Column { column, prefix });
                }
                [Group(expression), ..] => {
                    self.expression_columns += 1;
                    self.indexed_expressions.push((*expression).to_owned());
                    parts.push(IndexPart::Expression((*expression).to_owned()));
                }
                _ => return None,
            }
        }
        Some(parts)
    }

    fn foreign_key(
        &self,
        table: &TableName,
        name: &str,
        tokens: &[DefinitionToken],
    ) -> Option<ForeignKey> {
        let [Group(columns), Word("REFERENCES"), target @ ..] = tokens else {
            return None;
        };
        let (parent, parent_columns) = match target {
            [Name(schema), Symbol('.'), Name(parent), Group(columns), ..] => {
                (TableName::new(&**schema, &**parent), columns)
            }
            [Name(parent), Group(columns), ..] => {
                (TableName::new(table.schema.clone(), &**parent), columns)
            }
            _ => return None,
        };
        let action = |event| match after(target, &["ON", event]) {
            Some([Word("CASCADE"), ..]) => ReferentialAction::Cascade,
            Some([Word("SET"), Word("NULL"), ..]) => ReferentialAction::SetNull,
            _ => ReferentialAction::Restrict,
        };
        Some(ForeignKey {
            name: name.to_owned(),
            columns: self.positions(columns)?,
            parent,
            parent_columns: name_list(parent_columns)?,
            on_delete: action("DELETE"),
            on_update: action("UPDATE"),
        })
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.is_named(name))
    }

    fn positions(&self, group: &str) -> Option<Vec<usize>> {
        let names = name_list(group)?;
        names.iter().map(|name| self.position(name)).collect()
    }
}

#[cfg(test)]
impl Table {
    /// A MySQL table `d.t` with these items, written as the server prints them.
    pub fn example(items: &str) -> Self {
        let text = format!("CREATE TABLE `t` ({items}) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4");
        parse(&TableName::new("d", "t"), &text, Flavour::MySql).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn syntax_inside_names_and_strings_is_not_syntax() {
        let table = Table::example(
            r"`a``) NOT NULL,` enum('x''),','\\') DEFAULT NULL COMMENT 'NOT NULL /* ',
              `v` int GENERATED ALWAYS AS (length(_utf8mb4'\')')) VIRTUAL /*!80023 INVISIBLE */",
        );
        let [first, second] = &table.columns[..] else {
            panic!("{table:?}");
        };
        assert_eq!(first.name, "a`) NOT NULL,");
        let labels = vec!["x'),".to_owned(), "\\".to_owned()];
        assert_eq!(first.data_type, DataType::Enum { labels });
        assert!(first.nullable);
        let expression = r"length(_utf8mb4'\')')".to_owned();
        assert_eq!(second.origin, ValueSource::Virtual(expression));
    }

    #[test]
    fn the_key_is_the_first_index_that_identifies_rows() {
        let table = Table::example(
            "`a` int DEFAULT NULL, `b` int NOT NULL, `c` int NOT NULL, UNIQUE KEY `a` (`a`,`b`),
             UNIQUE KEY `f` (((`b` + 1))), UNIQUE KEY `i` (`b`) /*!80000 INVISIBLE */,
             UNIQUE KEY `k` (`c` DESC,`b`)",
        );
        assert_eq!(table.key_columns(), [2, 1]);
        assert_eq!(table.expression_columns, 1);
    }

    #[test]
    fn a_statement_cut_anywhere_is_an_error() {
        let text = "CREATE TABLE `t` (`é` char(2) /* x */ DEFAULT 'a\\'', PRIMARY KEY (`é`(1)))";
        let name = TableName::new("d", "t");
        assert!(parse(&name, text, Flavour::MariaDb).is_ok());
        for (end, _) in text.char_indices() {
            assert!(parse(&name, &text[..end], Flavour::MariaDb).is_err());
        }
    }
}
