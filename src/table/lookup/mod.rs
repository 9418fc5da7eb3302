//! Reads rows by their keys, and finds the rows that others collide with or depend on.

mod copies;
mod related;
mod rows;

pub use related::{
    Child, Collision, MissingParent, children, colliding, missing_parents, parent_keys,
};
pub(super) use rows::{LEAVES_PER_QUERY, MAX_JSON_CHANGES};
pub use rows::{Lock, by_keys, by_keys_of_each};

use super::condition;
use crate::connection::{Sql, SqlError, TextRow};

/// Sends the statements in as few round trips as the server's packet size allows.
pub(super) async fn run(
    sql: &mut Sql,
    statements: &[String],
) -> Result<Vec<Vec<TextRow>>, SqlError> {
    let mut results = Vec::new();
    for group in condition::groups(statements, usize::MAX, sql.max_packet() / 2) {
        results.extend(sql.batch(&group.join(";")).await?);
    }
    Ok(results)
}
