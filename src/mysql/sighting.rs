//! What tells a MariaDB replica from others, apart from its host name.

use serde::{Deserialize, Serialize};

use crate::connection::{Sql, SqlError};
use crate::model::{Identity, ReplicaStatus};

/// Aria keeps a table's creation time in the table. InnoDB gives the time at which the file
/// appeared, so every copy of a data directory has its own.
const TIMES: &str = "SELECT UNIX_TIMESTAMP(), UNIX_TIMESTAMP() - VARIABLE_VALUE, \
    (SELECT UNIX_TIMESTAMP(CREATE_TIME) FROM information_schema.TABLES \
     WHERE TABLE_SCHEMA = 'mysql' AND TABLE_NAME = 'db'), \
    (SELECT UNIX_TIMESTAMP(CREATE_TIME) FROM information_schema.TABLES \
     WHERE TABLE_SCHEMA = 'mysql' AND TABLE_NAME = 'innodb_table_stats') \
    FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = 'Uptime'";

/// A replica as it was at one moment. Times are Unix times by its own clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sighting {
    /// Its [`Identity`], which has the host name.
    pub identity: String,
    pub started: i64,
    pub seen: i64,
    /// `None` if the account cannot see all of it.
    pub marks: Option<Marks>,
}

/// What a replica keeps when its container is recreated on the same volume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// The rest of its identity: the server id and the data directory's path.
    pub server: String,
    /// When the data directory was initialised.
    pub installed: i64,
    /// When this copy of it was made.
    pub copied: i64,
    /// Each channel's source, as the replica addresses it.
    pub sources: Vec<String>,
}

impl Sighting {
    /// `None` for a server with a UUID, which needs no more.
    pub async fn read(sql: &mut Sql, identity: &Identity) -> Result<Option<Self>, SqlError> {
        if identity.uuid.is_some() || !sql.dialect().is_mariadb() {
            return Ok(None);
        }
        let times = sql.row(TIMES).await?;
        let (seen, started) = (times.parse(0).zip(times.parse(1)))
            .ok_or_else(|| SqlError::unexpected(sql.endpoint(), "cannot read its uptime"))?;
        let channels = match ReplicaStatus::read_all(sql).await {
            Err(error) if error.is_denied() => Vec::new(),
            channels => channels?,
        };
        let mut sources = Vec::from_iter(channels.iter().map(|it| it.source.address().to_string()));
        sources.sort();
        let created = times.parse(2).zip(times.parse(3));
        let marks = created.filter(|_| !sources.is_empty());
        Ok(Some(Self {
            identity: identity.to_string(),
            started,
            seen,
            marks: marks.map(|(installed, copied)| Marks {
                server: identity.without_host(),
                installed,
                copied,
                sources,
            }),
        }))
    }

    /// Whether this server was up while the other was seen, in a process of its own.
    pub fn ran_beside(&self, earlier: &Self) -> bool {
        let is_same_process =
            (&self.identity, self.started) == (&earlier.identity, earlier.started);
        !is_same_process && self.started < earlier.seen
    }

    pub fn has_other_marks_than(&self, earlier: &Self) -> bool {
        matches!((&self.marks, &earlier.marks), (Some(own), Some(other)) if own != other)
    }

    pub fn has_marks_of(&self, earlier: &Self) -> bool {
        self.marks.is_some() && self.marks == earlier.marks
    }
}
