//! A snapshot of the source whose place in the binlog is known exactly, for a replica to be
//! brought to.

use protocol::Position;

use super::snapshot::{BEGIN, position_in};
use crate::connection::{Sql, SqlError};

/// It holds the transactions before `position`, and no others. Dropping it ends it.
pub struct HeldSnapshot {
    pub sql: Sql,
    pub position: Position,
}

/// Starts a transaction, in place of any that the session has open. `None` if a commit was under
/// way on MySQL, whose snapshots do not know their position.
pub async fn open_exact_snapshot(sql: &mut Sql) -> Result<Option<Position>, SqlError> {
    if sql.dialect().has_snapshot_position() {
        return open_with_position(sql, BEGIN).await.map(Some);
    }
    // A transaction owns its GTID, or counts as anonymous, from before it is logged until after it shows.
    let end = sql.dialect().show_binlog_status();
    let results = sql
        .batch(&format!(
            "{end}; SELECT @@GLOBAL.gtid_owned; \
             SHOW GLOBAL STATUS LIKE 'Ongoing\\_anonymous\\_transaction\\_count'; {BEGIN}; {end}"
        ))
        .await?;
    let rows = Vec::from_iter(results.iter().flatten());
    let [before, owned, anonymous, after] = rows[..] else {
        let what = "it does not show the commits that are under way";
        return Err(SqlError::unexpected(sql.endpoint(), what));
    };
    let is_quiet = owned.bytes(0) == Some(b"") && anonymous.parse(1) == Some(0u64);
    Ok(position_in(before).filter(|it| is_quiet && Some(it) == position_in(after).as_ref()))
}

/// For a server whose snapshots know their position.
pub(super) async fn open_with_position(sql: &mut Sql, begin: &str) -> Result<Position, SqlError> {
    let query = format!("{begin}; SHOW SESSION STATUS LIKE 'binlog\\_snapshot\\_%'");
    let rows = sql.rows(&query).await?;
    let position = || {
        Some(Position::new(
            &*rows.first()?.text(1)?,
            rows.get(1)?.parse(1)?,
        ))
    };
    position()
        .ok_or_else(|| SqlError::unexpected(sql.endpoint(), "its snapshot has no binlog position"))
}
