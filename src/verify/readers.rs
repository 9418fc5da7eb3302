//! The sessions in which tables are read.

use tokio::join;

use crate::connection::{Sql, SqlError};
use crate::mysql::{BEGIN, IDLE_LIMIT, Pair, limit_idling};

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

    /// The replica's is the earlier, so it holds no change that the source's lacks.
    pub async fn open_snapshots(&mut self) -> Result<(), SqlError> {
        let begin = format!("{}; {BEGIN}", limit_idling(IDLE_LIMIT));
        self.replica.run(&begin).await?;
        self.source.run(&begin).await
    }
}
