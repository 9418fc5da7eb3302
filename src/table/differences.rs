//! How two definitions of a table differ, whether or not replication minds.

use std::mem::discriminant;

use super::agreement::describe;
use super::{Column, Table, ValueSource};

impl Table {
    /// Of this, the replica's definition, from the source's: its columns and its engine. Display
    /// widths and other spellings that vary between versions do not count.
    pub fn differences_from(&self, source: &Table) -> Vec<String> {
        let mut differences = Vec::new();
        let mut note = |what: &str, theirs: &str, ours: &str| {
            differences.push(format!(
                "{what} is {theirs} on the source and {ours} on the replica"
            ));
        };
        let [ours, theirs] = [self, source].map(|table| {
            // MySQL gives a table that key on one server only, if it is set to.
            let has_own_key = self.has_generated_key != source.has_generated_key;
            &table.columns[usize::from(has_own_key && table.has_generated_key)..]
        });
        for at in 0..ours.len().max(theirs.len()) {
            match (theirs.get(at), ours.get(at)) {
                (Some(theirs), Some(ours)) if is_alike(theirs, ours) => {}
                (theirs, ours) => note(&format!("column {}", at + 1), &text(theirs), &text(ours)),
            }
        }
        if !self.engine.eq_ignore_ascii_case(&source.engine) {
            note("the engine", &source.engine, &self.engine);
        }
        differences
    }
}

fn is_alike(a: &Column, b: &Column) -> bool {
    a.is_named(&b.name)
        && (&a.data_type, a.nullable) == (&b.data_type, b.nullable)
        && discriminant(&a.origin) == discriminant(&b.origin)
}

fn text(column: Option<&Column>) -> String {
    let mut text = describe(column);
    if let Some(column) = column {
        text += if column.nullable { "" } else { " NOT NULL" };
        text += match column.origin {
            ValueSource::Stored => " STORED",
            ValueSource::WrittenOrStamped => " ON UPDATE CURRENT_TIMESTAMP",
            ValueSource::Written | ValueSource::Virtual(_) => "",
        };
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_display_width_is_no_difference_and_a_length_is() {
        let differences =
            |ours, theirs| Table::example(ours).differences_from(&Table::example(theirs));
        assert_eq!(differences("`a` int(11)", "`A` int"), [""; 0]);
        assert_eq!(
            differences("`a` binary(2) NOT NULL, `b` int", "`a` binary(3)"),
            [
                "column 1 is `a` binary(3) on the source and `a` binary(2) NOT NULL on the replica",
                "column 2 is missing on the source and `b` int on the replica"
            ]
        );
    }
}
