//! Keeps a run that looks at a row several times from reporting it each time.

use std::collections::HashMap;

use super::Outcome;
use crate::table::{Key, TableName};

/// The rows that have had a line of output.
#[derive(Default)]
pub struct ReportedRows(HashMap<TableName, HashMap<Key, Outcome>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    None,
    Fresh,
    /// It takes the place of an earlier deferral.
    Settled,
}

impl ReportedRows {
    pub fn has(&self, table: &TableName, key: &Key) -> bool {
        self.0.get(table).is_some_and(|rows| rows.contains_key(key))
    }

    pub fn tell(&mut self, table: &TableName, key: &Key, outcome: Outcome) -> News {
        let rows = self.0.entry(table.clone()).or_default();
        let news = match (rows.get(key), outcome) {
            (None, _) => News::Fresh,
            (Some(Outcome::Deferred), Outcome::Deferred) => News::None,
            (Some(Outcome::Deferred), _) => News::Settled,
            // Every write is reported.
            (_, Outcome::Repaired) => News::Fresh,
            (_, Outcome::InSync) => News::None,
            (Some(earlier), _) if *earlier == outcome => News::None,
            _ => News::Fresh,
        };
        if news != News::None {
            rows.insert(key.clone(), outcome);
        }
        news
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::Cell;
    use Outcome::{Deferred, InSync, Refused, Repaired};

    #[test]
    fn only_a_write_or_another_outcome_is_news() {
        let (table, key) = (TableName::new("d", "t"), Key::from_cells([Cell::Null]));
        let mut reported = ReportedRows::default();
        for (outcome, news) in [
            (Deferred, News::Fresh),
            (Deferred, News::None),
            (Repaired, News::Settled),
            (InSync, News::None),
            (Repaired, News::Fresh),
            (Refused, News::Fresh),
            (Refused, News::None),
        ] {
            assert_eq!(reported.tell(&table, &key, outcome), news, "{outcome:?}");
        }
    }
}
