//! A blocking SQL connection.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::{panic, thread};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Value};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::wait::wait_for;

/// One connection as `root`. Dropping it rolls back its open transaction.
pub struct Session {
    connection: Option<Conn>,
}

#[derive(Debug)]
pub struct SqlError {
    /// The server's error code; none if the connection failed.
    pub code: Option<u16>,
    pub message: String,
}

/// A row as the text protocol sends it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub(crate) names: Arc<[String]>,
    pub cells: Vec<Option<Vec<u8>>>,
}

impl Session {
    pub(crate) fn open(socket: &Path) -> Result<Self, SqlError> {
        let options = OptsBuilder::default()
            .socket(Some(socket.to_string_lossy()))
            .user(Some("root"))
            .max_allowed_packet(Some(1 << 30))
            .wait_timeout(Some(28_800));
        let connection = Some(block_on(Conn::new(options))?);
        let mut session = Self { connection };
        session.try_run("SET NAMES utf8mb4")?;
        // There is no `d` on a server that is being prepared, or whose test dropped it.
        let _ = session.try_run("USE d");
        Ok(session)
    }

    /// Runs one or more statements, and gives the rows of the last that has columns.
    pub fn try_rows(&mut self, sql: impl AsRef<[u8]>) -> Result<Vec<Row>, SqlError> {
        let connection = self.connection.as_mut().expect("open until dropped");
        let sql = sql.as_ref();
        block_on(async {
            let mut results = connection.query_iter(sql).await?;
            let mut last = Vec::new();
            loop {
                let names: Arc<[String]> = results
                    .columns_ref()
                    .iter()
                    .map(|column| column.name_str().into())
                    .collect();
                let rows = results.map(|row| Row::new(&names, row)).await?;
                if !names.is_empty() {
                    last = rows;
                }
                if results.is_empty() {
                    // A later statement's error may still be waiting to be read.
                    results.drop_result().await?;
                    return Ok(last);
                }
            }
        })
    }

    pub fn try_run(&mut self, sql: impl AsRef<[u8]>) -> Result<(), SqlError> {
        self.try_rows(sql).map(drop)
    }

    #[track_caller]
    pub fn rows(&mut self, sql: impl AsRef<[u8]>) -> Vec<Row> {
        let sql = sql.as_ref();
        match self.try_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\n  in: {:.600}", String::from_utf8_lossy(sql)),
        }
    }

    #[track_caller]
    pub fn run(&mut self, sql: impl AsRef<[u8]>) {
        self.rows(sql);
    }

    /// Each row as its cells joined by `|`, such as `1|one|NULL`.
    #[track_caller]
    pub fn lines(&mut self, sql: impl AsRef<[u8]>) -> Vec<String> {
        self.rows(sql).iter().map(Row::to_string).collect()
    }

    /// The only row, in the form of [`Self::lines`].
    #[track_caller]
    pub fn value(&mut self, sql: impl AsRef<[u8]>) -> String {
        let mut lines = self.lines(&sql);
        assert_eq!(
            lines.len(),
            1,
            "rows from {}",
            String::from_utf8_lossy(sql.as_ref())
        );
        lines.remove(0)
    }

    #[track_caller]
    pub fn number(&mut self, sql: impl AsRef<[u8]>) -> u64 {
        self.value(sql).parse().expect("the query gives a number")
    }

    /// Ends the other clients' connections that meet a condition on the process list.
    pub fn disconnect_others(&mut self, condition: &str) -> Result<(), SqlError> {
        let others = format!(
            "SELECT ID FROM information_schema.PROCESSLIST WHERE ID <> CONNECTION_ID() \
             AND USER NOT IN ('system user', 'event_scheduler') AND {condition}"
        );
        let ids: Vec<_> = self.try_rows(&others)?.iter().map(Row::to_string).collect();
        if ids.is_empty() {
            return Ok(());
        }
        for id in &ids {
            // It may have ended by itself.
            let _ = self.try_run(format!("KILL {id}"));
        }
        let left = format!("{others} AND ID IN ({})", ids.join(","));
        wait_for("connections to end", || match self.try_rows(&left) {
            Ok(rows) => rows.is_empty().then_some(Ok(())),
            Err(error) => Some(Err(error)),
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            let _ = block_on(connection.disconnect());
        }
    }
}

impl Row {
    fn new(names: &Arc<[String]>, row: mysql_async::Row) -> Self {
        let cell = |value| match value {
            Value::Bytes(bytes) => Some(bytes),
            _ => None,
        };
        Self {
            names: names.clone(),
            cells: row.unwrap().into_iter().map(cell).collect(),
        }
    }

    /// The cell as text; `NULL` for none.
    pub fn text(&self, index: usize) -> String {
        String::from_utf8_lossy(self.cells[index].as_deref().unwrap_or(b"NULL")).into()
    }

    #[track_caller]
    pub fn named(&self, column: &str) -> String {
        match self
            .names
            .iter()
            .position(|name| name.eq_ignore_ascii_case(column))
        {
            Some(index) => self.text(index),
            None => panic!("no column {column} among {:?}", self.names),
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cells: Vec<_> = (0..self.cells.len())
            .map(|index| self.text(index))
            .collect();
        f.write_str(&cells.join("|"))
    }
}

impl From<mysql_async::Error> for SqlError {
    fn from(error: mysql_async::Error) -> Self {
        let code = match &error {
            mysql_async::Error::Server(error) => Some(error.code),
            _ => None,
        };
        Self {
            code,
            message: error.to_string(),
        }
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for SqlError {}

pub(crate) fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(crate) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .expect("a runtime")
    });
    if Handle::try_current().is_err() {
        return RUNTIME.block_on(future);
    }
    // The caller is an async test, and tokio lets no thread enter two runtimes.
    thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(future)).join())
        .unwrap_or_else(|cause| panic::resume_unwind(cause))
}
