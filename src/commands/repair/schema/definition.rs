//! A table's `SHOW CREATE TABLE`, cut into the parts that an `ALTER TABLE` can name.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use crate::commands::repair::refusal::refuse;
use crate::connection::Sql;
use crate::lexer::{Lexer, Token};
use crate::quote;
use crate::table::{Table, TableError, TableName};

static COUNTER: LazyLock<Regex> = LazyLock::new(|| fixed(r" AUTO_INCREMENT=\d+"));
static CHARSET: LazyLock<Regex> = LazyLock::new(|| fixed(r"DEFAULT CHARSET=\w+( COLLATE=\w+)?"));
static PARTITIONING: LazyLock<Regex> = LazyLock::new(|| fixed(r"\n(/\*!\d+)? ?PARTITION BY "));

fn fixed(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is fixed")
}

pub struct Definition {
    pub table: Table,
    /// One for each of the table's columns.
    pub columns: Vec<ColumnText>,
    pub keys: Vec<KeyText>,
    /// Less the next `AUTO_INCREMENT` value, and always with the collation.
    pub options: String,
    pub partitioning: String,
    counter: String,
}

pub struct ColumnText {
    pub text: String,
    pub collation: String,
}

/// An index or a constraint.
#[derive(PartialEq, Eq)]
pub struct KeyText {
    pub kind: KeyKind,
    pub name: String,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyKind {
    Primary,
    Unique,
    Index,
    Foreign,
    Check,
    Period,
}

impl Definition {
    /// `None` if there is no such table.
    pub async fn load(sql: &mut Sql, name: &TableName) -> Result<Option<Self>> {
        let role = sql.endpoint().role;
        let (table, text) = match Table::load_with_text(sql, name).await {
            Ok(Some(loaded)) => loaded,
            Ok(None) => return Ok(None),
            Err(TableError::Refused(why)) => refuse!("on the {role}, {why}"),
            Err(TableError::Sql(error)) => return Err(error.into()),
        };
        let query = format!(
            "SHOW FULL COLUMNS FROM {}; SELECT TABLE_COLLATION FROM information_schema.TABLES \
             WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {}",
            name.quoted(),
            quote::text(&name.schema),
            quote::text(&name.name)
        );
        let results = sql.batch(&query).await?;
        let columns = results.first().into_iter().flatten();
        let collations = columns.filter_map(|row| {
            Some((
                row.named("Field")?.into_owned(),
                row.named("Collation")?.into_owned(),
            ))
        });
        let collation = results.get(1).and_then(|rows| rows.first()?.text(0));
        // A default of a binary column is printed as it is, and cannot be sent back as text.
        let parsed = collation.filter(|_| !text.contains(char::REPLACEMENT_CHARACTER));
        match parsed.and_then(|it| Self::parse(table, &text, &it, &collations.collect())) {
            Some(definition) => Ok(Some(definition)),
            None => refuse!(
                "the definition of {name} on the {role} cannot be copied as the server prints it; \
                 make the two alike by hand, after `SET sql_log_bin = 0;`"
            ),
        }
    }

    /// From `SHOW CREATE TABLE` alone, for a look at its constraints and partitions.
    pub fn without_collations(table: Table, text: &str) -> Option<Self> {
        Self::parse(table, text, "", &HashMap::new())
    }

    pub(super) fn parse(
        table: Table,
        text: &str,
        collation: &str,
        collations: &HashMap<String, String>,
    ) -> Option<Self> {
        let (items, tail) = split(text)?;
        let (mut columns, mut keys) = (Vec::new(), Vec::new());
        for item in items {
            if item.starts_with('`') {
                let name = &table.columns.get(columns.len())?.name;
                item.starts_with(&quote::identifier(name)).then_some(())?;
                let collation = collations.get(name).map_or("", String::as_str);
                columns.push(ColumnText {
                    text: item.to_owned(),
                    collation: collation.replace("utf8_", "utf8mb3_"),
                });
            } else {
                keys.push(KeyText::parse(item)?);
            }
        }
        let partitioned_at = PARTITIONING.find(tail).map_or(tail.len(), |it| it.start());
        let (options, partitioning) = tail.split_at(partitioned_at);
        // Servers differ in the collation that goes with a character set.
        let with_collation = |found: &regex::Captures<'_>| match found.get(1) {
            Some(_) => found[0].to_owned(),
            None => format!("{} COLLATE={collation}", &found[0]),
        };
        Some(Self {
            counter: COUNTER
                .find(options)
                .map_or("", |it| it.as_str())
                .to_owned(),
            options: CHARSET
                .replace(&COUNTER.replace(options, ""), with_collation)
                .trim()
                .to_owned(),
            partitioning: partitioning.trim().replace('\n', " "),
            table,
            columns,
            keys,
        })
    }

    /// The next `AUTO_INCREMENT` value.
    pub fn counter(&self) -> u64 {
        let digits = self.counter.rsplit('=').next();
        digits.and_then(|it| it.parse().ok()).unwrap_or(1)
    }

    /// The option that gives a column without a collation its own.
    pub fn default_charset(&self) -> &str {
        CHARSET.find(&self.options).map_or("", |it| it.as_str())
    }

    /// On one line.
    pub fn create_statement(&self) -> String {
        let columns = self.columns.iter().map(|it| &*it.text);
        let items = Vec::from_iter(columns.chain(self.keys.iter().map(|it| &*it.text)));
        let Self {
            options,
            counter,
            partitioning,
            ..
        } = self;
        let name = self.table.name.quoted();
        let statement = format!(
            "CREATE TABLE {name} ({}) {options}{counter} {partitioning}",
            items.join(", ")
        );
        statement.trim_end().to_owned()
    }
}

/// What stands between the commas in the brackets, and what follows those.
fn split(text: &str) -> Option<(Vec<&str>, &str)> {
    let mut lexer = Lexer::new(text.as_bytes(), 0);
    let (mut items, mut depth, mut start) = (Vec::new(), 0_usize, 0);
    loop {
        let token = lexer.next()?;
        let end = text.len() - lexer.remaining();
        match (token, depth) {
            (Token::Symbol(b'('), 0) => (depth, start) = (1, end),
            (Token::Symbol(b'('), _) => depth += 1,
            (Token::Symbol(symbol @ (b',' | b')')), 1) => {
                items.push(text.get(start..end - 1)?.trim());
                start = end;
                if symbol == b')' {
                    return Some((items, text.get(end..)?));
                }
            }
            (Token::Symbol(b')'), _) => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
}

impl ColumnText {
    /// The server prints labels and defaults in `utf8mb3`, with `?` for what that lacks.
    pub fn may_be_garbled(&self) -> bool {
        let is_wide = |name: &&str| self.collation.starts_with(name);
        let uncommented = self.text.split(" COMMENT '").next().unwrap_or_default();
        ["utf8mb4", "utf16", "utf32", "gb18030"].iter().any(is_wide) && uncommented.contains('?')
    }

    /// Less the character set and the collation, which one server spells in several ways.
    pub fn attributes(&self) -> Vec<Token<'_>> {
        let (mut tokens, mut kept) = (Lexer::new(self.text.as_bytes(), 0), Vec::new());
        while let Some(token) = tokens.next() {
            if token.is("CHARACTER") {
                tokens.nth(1);
            } else if token.is("COLLATE") {
                tokens.next();
            } else {
                kept.push(token);
            }
        }
        kept
    }
}

impl KeyText {
    fn parse(text: &str) -> Option<Self> {
        let tokens = Lexer::new(text.as_bytes(), 0);
        let head = Vec::from_iter(tokens.take_while(|it| *it != Token::Symbol(b'(')));
        let kinds = [
            ("PRIMARY", KeyKind::Primary),
            ("UNIQUE", KeyKind::Unique),
            ("FOREIGN", KeyKind::Foreign),
            ("CHECK", KeyKind::Check),
            ("PERIOD", KeyKind::Period),
            ("KEY", KeyKind::Index),
        ];
        let (keyword, kind) = kinds
            .into_iter()
            .find(|(word, _)| head.iter().any(|it| it.is(word)))?;
        let name = match head.iter().find(|it| matches!(it, Token::Name { .. })) {
            Some(name) => name.name(|raw| str::from_utf8(raw).ok().map(Into::into))?,
            None => keyword.to_owned(),
        };
        Some(Self {
            kind,
            name,
            text: text.to_owned(),
        })
    }

    /// Indexes have one set of names, and each kind of constraint another.
    pub fn has_name_of(&self, other: &Self) -> bool {
        let is_kin = self.kind == other.kind || !(self.is_constraint() || other.is_constraint());
        is_kin && self.name.to_lowercase() == other.name.to_lowercase()
    }

    pub fn is_constraint(&self) -> bool {
        matches!(
            self.kind,
            KeyKind::Foreign | KeyKind::Check | KeyKind::Period
        )
    }

    pub fn without_name(&self) -> String {
        self.text.replacen(&quote::identifier(&self.name), "", 1)
    }
}
