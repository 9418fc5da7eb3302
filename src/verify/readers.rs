//! The sessions in which tables are read.

use tokio::join;

use crate::connection::{Sql, SqlError};
use crate::mysql::Pair;

/// A session on each server, for one job.
pub struct Readers {
    pub source: Sql,
    pub replica: Sql,
}

impl Readers {
    pub async fn connect(pair: &Pair) -> Result<Self, SqlError> {
        let connect = async |like: &Sql| {
            let mut sql = Sql::connect(like.endpoint()).await?;
            // A read must not queue behind an `ALTER` for as long as that takes.
            sql.run("SET SESSION lock_wait_timeout = 2").await?;
            Ok::<_, SqlError>(sql)
        };
        let (source, replica) = join!(connect(&pair.source.sql), connect(&pair.replica.sql));
        Ok(Self {
            source: source?,
            replica: replica?,
        })
    }

    pub async fn run(&mut self, statements: &str) -> Result<(), SqlError> {
        let (source, replica) = join!(self.source.run(statements), self.replica.run(statements));
        source.and(replica)
    }
}
