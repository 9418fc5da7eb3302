//! A byte-exact copy of a server's data, by which tests judge a repair.

use std::collections::BTreeMap;
use std::fmt;

use crate::server::Server;
use crate::session::{Session, identifier, literal};

pub(crate) const USER_SCHEMA: &str =
    "NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')";

type Cells = Vec<Option<Vec<u8>>>;

/// A table's rows, sorted. Text is in its stored bytes, floats have all their digits, timestamps
/// are in UTC, and invisible columns are included. MySQL's JSON is compared as text.
#[derive(Clone, PartialEq, Eq)]
pub struct TableData(Vec<Cells>);

/// Every table outside the system schemas, by quoted name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot(BTreeMap<String, TableData>);

impl Server {
    pub fn snapshot(&self) -> Snapshot {
        let session = &mut self.exact_session();
        let tables = session.rows(format!(
            "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES \
             WHERE TABLE_TYPE <> 'VIEW' AND TABLE_SCHEMA {USER_SCHEMA}"
        ));
        let read = tables.iter().map(|table| {
            let (schema, name) = (table.text(0), table.text(1));
            (
                qualified(&schema, &name),
                TableData::read(session, &schema, &name),
            )
        });
        Snapshot(read.collect())
    }

    #[track_caller]
    pub fn table_data(&self, schema: &str, name: &str) -> TableData {
        TableData::read(&mut self.exact_session(), schema, name)
    }

    fn exact_session(&self) -> Session {
        let mut session = self.session();
        session.run(
            "SET character_set_results = binary, time_zone = '+00:00', sql_mode = '', \
             sql_select_limit = 18446744073709551615",
        );
        session
    }
}

impl TableData {
    #[track_caller]
    fn read(session: &mut Session, schema: &str, name: &str) -> Self {
        let columns = session.rows(format!(
            "SELECT COLUMN_NAME, DATA_TYPE FROM information_schema.COLUMNS \
             WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {} ORDER BY ORDINAL_POSITION",
            literal(schema),
            literal(name)
        ));
        assert!(
            !columns.is_empty(),
            "there is no table {}",
            qualified(schema, name)
        );
        let expressions: Vec<_> = columns
            .iter()
            .map(|column| {
                let name = identifier(&column.text(0));
                match column.text(1).as_str() {
                    // A FLOAT prints with six digits, and a DOUBLE(M,D) with D decimals.
                    "float" | "double" => format!("{name} * 1e0"),
                    // The invalid member and a member named '' print alike.
                    "enum" | "set" => format!("{name}, {name} + 0"),
                    _ => name,
                }
            })
            .collect();
        let query = format!(
            "SELECT {} FROM {}",
            expressions.join(", "),
            qualified(schema, name)
        );
        let mut rows: Vec<_> = session
            .rows(query)
            .into_iter()
            .map(|row| row.cells)
            .collect();
        rows.sort();
        Self(rows)
    }

    /// The rows that this table has more often than the other.
    fn surplus<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Cells> {
        let mut others = other.0.iter().peekable();
        self.0.iter().filter(move |row| {
            while others.next_if(|other| other < row).is_some() {}
            others.next_if_eq(row).is_none()
        })
    }
}

impl fmt::Debug for TableData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(describe)).finish()
    }
}

impl Snapshot {
    /// One line for each row or table that only this (`-`) or only the other (`+`) has.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let mut lines = Vec::new();
        for (sign, ours, theirs) in [('-', self, other), ('+', other, self)] {
            for (name, table) in &ours.0 {
                match theirs.0.get(name) {
                    None => lines.push(format!("{sign} {name}")),
                    Some(twin) => lines.extend(
                        table
                            .surplus(twin)
                            .map(|row| format!("{sign} {name} {}", describe(row))),
                    ),
                }
            }
        }
        lines
    }

    #[track_caller]
    pub fn assert_same(&self, actual: &Self) {
        let differences = self.differences(actual);
        assert!(
            differences.is_empty(),
            "the data differs in {} places (- expected, + found):\n{}",
            differences.len(),
            differences[..differences.len().min(30)].join("\n")
        );
    }
}

fn qualified(schema: &str, name: &str) -> String {
    format!("{}.{}", identifier(schema), identifier(name))
}

fn describe(row: &Cells) -> String {
    const SHOWN: usize = 80;
    let cell = |cell: &Option<Vec<u8>>| match cell {
        None => "NULL".into(),
        Some(bytes) if bytes.len() <= SHOWN => bytes.escape_ascii().to_string(),
        Some(bytes) => format!(
            "{}... ({} bytes)",
            bytes[..SHOWN].escape_ascii(),
            bytes.len()
        ),
    };
    row.iter().map(cell).collect::<Vec<_>>().join("|")
}
