//! What the replica computes by itself: generated columns, and indexes on expressions.

use super::definitions::{Differences, PrintedTable};
use super::terms::{bracketed, terms, without_brackets};
use crate::commands::repair::schema::{Definition, KeyKind};
use crate::lexer::Lexer;
use crate::quote;
use crate::table::{IndexPart, generated_columns};

/// An expression in a form that two servers can agree on. Brackets count only if they print alike.
pub fn normalized(expression: &str, prints_alike: bool) -> String {
    let terms = terms(Lexer::new(expression.as_bytes(), 0));
    let terms = match prints_alike {
        true => terms,
        false => without_brackets(&terms),
    };
    terms.join(" ")
}

/// A repair cannot write such a column, so it cannot give a row the source's value.
pub fn compare_generated(
    ours: &PrintedTable,
    theirs: &PrintedTable,
    prints_alike: bool,
    found: &mut Differences,
) {
    let (own, others) = (
        generated_columns(&ours.text),
        generated_columns(&theirs.text),
    );
    for (at, column) in ours.table.columns.iter().enumerate() {
        let [Some(own), Some(other)] =
            [&own, &others].map(|all| all.iter().find(|it| column.is_named(&it.0)).map(|it| it.1))
        else {
            continue;
        };
        if normalized(own, prints_alike) == normalized(other, prints_alike) {
            continue;
        }
        let is_unique = (ours.table.unique_indexes.iter().flat_map(|it| &it.parts))
            .any(|part| matches!(part, IndexPart::Column { column, .. } if *column == at));
        let difference = format!(
            "the expression of {} is {other} on the source and {own} on the replica",
            quote::identifier(&column.name)
        );
        match (prints_alike, column.is_compared() || is_unique) {
            (true, true) => found.stricter.push(difference),
            (true, false) => found.harmless.push(difference),
            (false, _) => found.harmless.push(difference + IF_ONLY_PRINTED),
        }
    }
}

pub const IF_ONLY_PRINTED: &str = ", unless these two versions only print it differently, which \
    cannot be told";

/// Even an index that is not unique rejects a row for which its expression fails.
pub fn compare_indexed(ours: &Definition, theirs: &Definition, found: &mut Differences) {
    let expressions = |text: &str| {
        let terms = terms(Lexer::new(text.as_bytes(), 0));
        let parts = bracketed(&terms).into_iter();
        let parts = parts.filter(|part| part.first().is_some_and(|it| it == "("));
        Vec::from_iter(parts.map(<[_]>::to_vec))
    };
    let others = Vec::from_iter(theirs.keys.iter().flat_map(|it| expressions(&it.text)));
    for key in ours.keys.iter().filter(|it| it.kind == KeyKind::Index) {
        if expressions(&key.text).iter().any(|it| !others.contains(it)) {
            found.harmless.push(format!(
                "only the replica has the expression of the index {}, and whether that fails for \
                 some row cannot be told",
                quote::identifier(&key.name)
            ));
        }
    }
}
