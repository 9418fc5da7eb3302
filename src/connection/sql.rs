//! An SQL session whose results do not depend on the server's global settings.

use std::sync::Arc;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Statement, Value};

use super::bridge::Bridge;
use super::{Failure, Link, PacketConnection, SqlError, TextRow, within};
use crate::dialect::Dialect;
use crate::settings::Endpoint;

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(120);
const SCAN_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

/// `binary` keeps the server from transcoding in either direction.
const SESSION_SETTINGS: &str = "SET NAMES binary; \
    SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";

/// One session on one server.
///
/// A statement that times out or is cancelled takes the session with it, so that the server rolls
/// back and no later statement reads the wrong answer. Later calls report a lost connection.
pub struct Sql {
    bridge: Option<Bridge>,
    endpoint: Endpoint,
    dialect: Dialect,
    link: Link,
    max_packet: usize,
    grants_at_login: Vec<TextRow>,
    /// The latest one, with its text: batches of rows repeat it. No more are kept, since all
    /// sessions of a server share `max_prepared_stmt_count`.
    prepared: Option<(String, Statement)>,
}

impl Sql {
    pub async fn connect(endpoint: &Endpoint) -> Result<Self, SqlError> {
        let connection = PacketConnection::connect(endpoint).await?;
        let (dialect, link) = (connection.dialect(), connection.session().link);
        let max_packet = connection.max_packet();
        let bridge = Bridge::over(connection)
            .await
            .map_err(|failure| SqlError::connecting(endpoint, failure))?;
        let mut sql = Self {
            bridge: Some(bridge),
            endpoint: endpoint.clone(),
            dialect,
            link,
            max_packet,
            grants_at_login: Vec::new(),
            prepared: None,
        };
        sql.run(SESSION_SETTINGS).await?;
        if !sql.dialect.counts_triggers_read() {
            sql.grants_at_login = match sql.rows("SHOW GRANTS").await {
                Err(error) if error.is_connection_lost() => return Err(error),
                // There are none under `--skip-grant-tables`.
                lines => lines.unwrap_or_default(),
            };
        }
        Ok(sql)
    }

    /// `SHOW GRANTS` as the session began, on servers where only that proves which triggers it sees.
    pub fn grants_at_login(&self) -> &[TextRow] {
        &self.grants_at_login
    }

    /// The longest statement that the server takes in this session.
    pub fn max_packet(&self) -> usize {
        self.max_packet
    }

    pub fn link(&self) -> Link {
        self.link
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Runs one or more statements and discards their results.
    pub async fn run(&mut self, statements: &str) -> Result<(), SqlError> {
        self.batch(statements).await.map(drop)
    }

    /// The rows of the first result set.
    pub async fn rows(&mut self, query: &str) -> Result<Vec<TextRow>, SqlError> {
        Ok(self
            .batch(query)
            .await?
            .into_iter()
            .next()
            .unwrap_or_default())
    }

    /// The first row of a query that always has one.
    pub async fn row(&mut self, query: &str) -> Result<TextRow, SqlError> {
        let row = self.rows(query).await?.into_iter().next();
        row.ok_or_else(|| SqlError::unexpected(&self.endpoint, format!("`{query}` gave no row")))
    }

    /// Runs several statements in one round trip. Only those that return columns add a result.
    pub async fn batch(&mut self, statements: &str) -> Result<Vec<Vec<TextRow>>, SqlError> {
        let mut bridge = self.take_session()?;
        let outcome = within(STATEMENT_TIMEOUT, result_sets(&mut bridge.conn, statements)).await;
        self.finish(bridge, outcome)
    }

    /// Like [`Self::batch`], for statements that may read a whole table. No row is kept.
    pub async fn scan(
        &mut self,
        statements: &str,
        take: &mut (dyn FnMut(TextRow) + Send),
    ) -> Result<(), SqlError> {
        let mut bridge = self.take_session()?;
        let reading = for_each_row(&mut bridge.conn, statements, |row| {
            row.into_iter().for_each(&mut *take)
        });
        let outcome = within(SCAN_TIMEOUT, reading).await;
        self.finish(bridge, outcome)
    }

    /// The last row that such statements give.
    pub async fn scan_row(&mut self, statements: &str) -> Result<Option<TextRow>, SqlError> {
        let mut last = None;
        self.scan(statements, &mut |row| last = Some(row)).await?;
        Ok(last)
    }

    /// Runs a prepared statement and returns the number of rows that it changed.
    pub async fn execute(&mut self, statement: &str, values: Vec<Value>) -> Result<u64, SqlError> {
        let mut bridge = self.take_session()?;
        let outcome = within(STATEMENT_TIMEOUT, async {
            let conn = &mut bridge.conn;
            if let Some((_, other)) = self.prepared.take_if(|(text, _)| text != statement) {
                conn.close(other).await?;
            }
            let (_, prepared) = match &mut self.prepared {
                Some(kept) => kept,
                none => none.insert((statement.to_owned(), conn.prep(statement).await?)),
            };
            conn.exec_drop(&*prepared, values).await?;
            Ok(conn.affected_rows())
        })
        .await;
        self.finish(bridge, outcome)
    }

    fn take_session(&mut self) -> Result<Bridge, SqlError> {
        let mut bridge = self
            .bridge
            .take()
            .ok_or_else(|| SqlError::new(&self.endpoint, Failure::Closed))?;
        bridge.idle = false;
        Ok(bridge)
    }

    fn finish<T>(
        &mut self,
        mut bridge: Bridge,
        outcome: Result<T, Failure>,
    ) -> Result<T, SqlError> {
        if matches!(outcome, Ok(_) | Err(Failure::Server { .. })) {
            bridge.idle = true;
            self.bridge = Some(bridge);
        }
        outcome.map_err(|failure| SqlError::new(&self.endpoint, failure))
    }
}

async fn result_sets(conn: &mut Conn, statements: &str) -> Result<Vec<Vec<TextRow>>, Failure> {
    let (mut sets, mut rows) = (Vec::new(), Vec::new());
    let collect = |row| match row {
        Some(row) => rows.push(row),
        None => sets.push(std::mem::take(&mut rows)),
    };
    for_each_row(conn, statements, collect).await?;
    Ok(sets)
}

/// `None` ends each result that has columns.
async fn for_each_row(
    conn: &mut Conn,
    statements: &str,
    mut take: impl FnMut(Option<TextRow>),
) -> Result<(), Failure> {
    let mut results = conn.query_iter(statements).await?;
    while let Some(columns) = results.columns() {
        let names: Arc<[String]> = columns
            .iter()
            .map(|column| column.name_str().into_owned())
            .collect();
        while let Some(row) = results.next().await? {
            let cells = row.unwrap().into_iter().map(|value| match value {
                Value::Bytes(bytes) => Some(bytes),
                _ => None,
            });
            take(Some(TextRow::new(names.clone(), cells.collect())));
        }
        if !names.is_empty() {
            take(None);
        }
    }
    // The error of a later statement has no columns, and only shows when asked for.
    Ok(results.drop_result().await?)
}
