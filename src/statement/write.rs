//! Writes in statement format: their target tables and what they call and read.

use std::collections::BTreeSet;

use indexmap::IndexSet;

use super::cursor::{SessionContext, TokenReader};
use super::{Effect, Uses};
use crate::lexer::{Lexer, Token};
use crate::table::TableName;

const MODIFIERS: &[&str] = &[
    "LOW_PRIORITY",
    "HIGH_PRIORITY",
    "DELAYED",
    "QUICK",
    "IGNORE",
];

/// Reserved words that often stand before a bracket. No unquoted function has such a name.
const NOT_FUNCTIONS: &[&str] = &[
    "VALUES",
    "IN",
    "AND",
    "OR",
    "NOT",
    "ON",
    "USING",
    "FROM",
    "JOIN",
    "WHERE",
    "AS",
    "EXISTS",
    "SELECT",
    "UPDATE",
    "PARTITION",
    "INDEX",
    "KEY",
];

/// An `INSERT` or `REPLACE` can be as large as a packet, so its tokens are never collected.
pub fn insert(lexer: Lexer<'_>, session: &SessionContext<'_>) -> Option<Effect> {
    let head: Vec<Token> = lexer.clone().take(10).collect();
    let mut cursor = TokenReader::new(&head, session);
    cursor.next();
    while cursor.eat_any(MODIFIERS) {}
    cursor.eat("INTO");
    let tables = vec![cursor.table()?];
    let uses = uses(lexer.skip(head.len() - cursor.remaining().len()), session)?;
    Some(Effect::Write { tables, uses })
}

pub fn recognise(mut cursor: TokenReader<'_>) -> Option<Effect> {
    let uses = uses_in(cursor)?;
    if cursor.eat("WITH") {
        cursor.until(|at| at.sees_any(&["UPDATE", "DELETE"]));
    }
    let verb = cursor.next()?;
    while cursor.eat_any(MODIFIERS) {}

    let mut tables = IndexSet::new();
    if verb.is("UPDATE") {
        table_references(cursor.until(|at| at.sees_any(&["SET"])), &mut tables, 0)?;
    } else if verb.is("DELETE") {
        // Targets before FROM, or before USING, are aliases of the references that follow.
        cursor.skip_past("FROM")?;
        let mut ahead = cursor;
        ahead.until(|at| at.sees_any(&["USING", "JOIN", "STRAIGHT_JOIN", "WHERE"]));
        if ahead.eat("USING") {
            cursor = ahead;
        }
        table_references(cursor, &mut tables, 0)?;
    } else if verb.is("LOAD") && cursor.eat_any(&["DATA", "XML"]) {
        cursor.skip_past("TABLE")?;
        tables.insert(cursor.table()?);
    } else if !verb.is_any(&["SELECT", "DO"]) {
        // A stored function that wrote something is logged as a SELECT of it.
        return None;
    }
    let tables = tables.into_iter().collect();
    Some(Effect::Write { tables, uses })
}

/// Collects every table of a join: which of them are written is not worth telling apart.
fn table_references(
    mut cursor: TokenReader<'_>,
    tables: &mut IndexSet<TableName>,
    depth: usize,
) -> Option<()> {
    const DEEPEST: usize = 64;
    if depth > DEEPEST {
        return None;
    }
    loop {
        if cursor.eat_symbol(b'{') {
            cursor.eat("OJ");
        }
        match cursor.group() {
            // A derived table is only read.
            Some(inside) if inside.sees_any(&["SELECT", "WITH", "VALUES", "TABLE"]) => {}
            Some(inside) => table_references(inside, tables, depth + 1)?,
            None => drop(tables.insert(cursor.table()?)),
        }
        while !(cursor.eat_symbol(b',') || cursor.eat_any(&["JOIN", "STRAIGHT_JOIN"])) {
            if cursor.is_empty() || cursor.sees_any(&["WHERE", "ORDER", "LIMIT"]) {
                return Some(());
            }
            // An index hint may say `FOR JOIN` or `FOR ORDER BY`.
            cursor.eat("FOR");
            cursor.skip();
        }
    }
}

pub fn uses_in(cursor: TokenReader<'_>) -> Option<Uses> {
    uses(cursor.remaining().iter().copied(), cursor.session)
}

/// Takes every name before a bracket for a call, and every name after a query's `FROM` for a table.
fn uses<'a>(tokens: impl Iterator<Item = Token<'a>>, session: &SessionContext<'_>) -> Option<Uses> {
    let mut reads = BTreeSet::new();
    let (mut selects, mut is_reading) = (false, false);
    let mut found = IndexSet::new();
    let mut recent = [Token::Symbol(b' '); 3];
    let mut ended = false;
    for token in tokens {
        match (recent, token) {
            (_, Token::Symbol(b';')) => ended = true,
            (_, Token::Unreadable) => return None,
            _ if ended => return None,
            ([first, dot, last @ (Token::Word(_) | Token::Name { .. })], Token::Symbol(b'(')) => {
                if dot == Token::Symbol(b'.') {
                    found.insert(TokenReader::new(&[first, dot, last], session).table()?);
                } else if !last.is_any(NOT_FUNCTIONS) && !session.default_schema.is_empty() {
                    found.insert(TokenReader::new(&[last], session).table()?);
                }
            }
            _ => {}
        }
        if is_reading {
            reads.extend(session.name(token).map(|name| name.to_lowercase()));
        }
        selects |= token.is("SELECT");
        is_reading |= token.is("TABLE") || (selects && token.is("FROM"));
        recent = [recent[1], recent[2], token];
    }
    let functions = found.into_iter().collect();
    Some(Uses { functions, reads })
}
