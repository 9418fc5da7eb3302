//! An SQL session whose results do not depend on the server's global settings.

use std::sync::Arc;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};

use super::bridge::Bridge;
use super::{Failure, Link, PacketConnection, SqlError, TextRow, within};
use crate::server::Dialect;
use crate::settings::Endpoint;

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(120);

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

    /// Runs a prepared statement and returns the number of rows that it changed.
    pub async fn execute(&mut self, statement: &str, values: Vec<Value>) -> Result<u64, SqlError> {
        let mut bridge = self.take_session()?;
        let outcome = within(STATEMENT_TIMEOUT, async {
            let conn = &mut bridge.conn;
            let prepared = conn.prep(statement).await?;
            let executed = conn.exec_drop(&prepared, values).await;
            let changed = conn.affected_rows();
            // All sessions of a server share `max_prepared_stmt_count`.
            let closed = conn.close(prepared).await;
            Ok(executed.and(closed).map(|()| changed)?)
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
    let mut results = conn.query_iter(statements).await?;
    let mut sets = Vec::new();
    while let Some(columns) = results.columns() {
        let names: Arc<[String]> = columns
            .iter()
            .map(|column| column.name_str().into_owned())
            .collect();
        let mut rows = Vec::new();
        while let Some(row) = results.next().await? {
            let cells = row.unwrap().into_iter().map(|value| match value {
                Value::Bytes(bytes) => Some(bytes),
                _ => None,
            });
            rows.push(TextRow::new(names.clone(), cells.collect()));
        }
        if !names.is_empty() {
            sets.push(rows);
        }
    }
    // The error of a later statement has no columns, and only shows when asked for.
    results.drop_result().await?;
    Ok(sets)
}

#[cfg(test)]
mod tests {
    use sandbox::{Server, Version, wait_until};

    use super::*;
    use crate::connection::admin_endpoint;
    use crate::settings::Role;

    async fn connect(server: &Server) -> Sql {
        Sql::connect(&admin_endpoint(server, Role::Replica))
            .await
            .unwrap()
    }

    #[tokio::test]
    async fn results_do_not_depend_on_global_settings() {
        for version in Version::selected() {
            let server = Server::lease(version, &[]);
            server.run(
                "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9) CHARSET latin1); INSERT INTO t VALUES (1, x'e9'), (2, NULL);
                 SET GLOBAL sql_select_limit = 1, GLOBAL sql_mode = 'ANSI_QUOTES', GLOBAL time_zone = '+05:00'",
            );
            let mut sql = connect(&server).await;
            let sets = sql.batch("DO 1; SELECT s FROM d.t ORDER BY id; SELECT 1 FROM d.t LIMIT 0; SELECT FROM_UNIXTIME(1) AS \"at\"").await.unwrap();
            let cells: Vec<_> = sets[0].iter().map(|row| row.bytes(0)).collect();
            assert_eq!(cells, [Some(&[0xe9][..]), None]);
            assert!(sets[1].is_empty());
            assert_eq!(sets[2][0].named("AT").unwrap(), "1970-01-01 00:00:01");
            assert_eq!(
                sql.execute("DELETE FROM d.t WHERE id > ?", vec![0.into()])
                    .await
                    .unwrap(),
                2
            );

            for failing in [
                "DO 1; SELECT * FROM d.absent; DO 2",
                "SELECT 1; SELECT * FROM d.absent",
            ] {
                assert_eq!(sql.batch(failing).await.unwrap_err().code(), Some(1146));
            }
            let large = sql.row("SELECT REPEAT('x', 17000000)").await.unwrap();
            assert_eq!(large.bytes(0).unwrap().len(), 17_000_000);
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_cancelled_statement_ends_its_session_and_transaction() {
        for version in Version::selected_main() {
            let server = Server::lease(version, &[]);
            server.run("CREATE TABLE t (id INT PRIMARY KEY)");
            let mut sql = connect(&server).await;
            sql.run("BEGIN; INSERT INTO d.t VALUES (1)").await.unwrap();
            assert!(futures_util::FutureExt::now_or_never(sql.run("DO SLEEP(3)")).is_none());
            assert!(sql.run("COMMIT").await.unwrap_err().is_connection_lost());
            wait_until("the rollback", || {
                server.number("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; SELECT COUNT(*) FROM t") == 0
            });
        }
    }
}
