//! A source and its replica.

use crate::channel::{Channel, Positioning};
use crate::pool::Lease;
use crate::server::Server;
use crate::version::Version;

/// What the applier does about a missing row or a duplicate key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnError {
    /// Skips 1032 and 1062, and logs them.
    Skip,
    Stop,
    /// `replica_exec_mode = IDEMPOTENT`.
    Idempotent,
}

/// Describes a [`Pair`]. By default the replica is `read_only`, follows by GTID on the default
/// channel, applies serially, and skips and logs errors 1032 and 1062.
#[derive(Clone, Debug)]
pub struct Setup {
    version: Version,
    positioning: Positioning,
    workers: u32,
    on_error: OnError,
    channel: String,
    source_flags: Vec<String>,
    replica_flags: Vec<String>,
}

pub struct Pair {
    // The replica is dropped first, so that it never follows a source that is being cleaned.
    pub replica: Lease,
    pub source: Lease,
    channel: String,
}

impl Setup {
    pub fn new(version: Version) -> Self {
        Self {
            version,
            positioning: Positioning::Gtid,
            workers: 0,
            on_error: OnError::Skip,
            channel: String::new(),
            source_flags: Vec::new(),
            replica_flags: Vec::new(),
        }
    }

    /// Follows by file and position. MySQL then has no GTIDs at all.
    pub fn file_position(mut self) -> Self {
        self.positioning = Positioning::FilePosition;
        self
    }

    /// Applies in parallel, in the server's default mode. MariaDB's hides most skipped 1062s.
    pub fn workers(mut self, workers: u32) -> Self {
        self.workers = workers;
        self
    }

    pub fn on_error(mut self, on_error: OnError) -> Self {
        self.on_error = on_error;
        self
    }

    pub fn channel(mut self, name: &str) -> Self {
        self.channel = name.into();
        self
    }

    pub fn source_flag(mut self, flag: &str) -> Self {
        self.source_flags.push(flag.into());
        self
    }

    pub fn replica_flag(mut self, flag: &str) -> Self {
        self.replica_flags.push(flag.into());
        self
    }

    /// A flag for both servers.
    pub fn flag(self, flag: &str) -> Self {
        self.source_flag(flag).replica_flag(flag)
    }

    pub fn start(&self) -> Pair {
        let source = self.lease(Vec::new(), &self.source_flags);
        let replica = self.replica_of(&source);
        Pair {
            replica,
            source,
            channel: self.channel.clone(),
        }
    }

    /// One more replica, of any server: for chains, failovers and fan-outs.
    pub fn replica_of(&self, source: &Server) -> Lease {
        let replica = self.replica();
        replica
            .channel(&self.channel)
            .follow(source, self.positioning);
        replica
    }

    /// A server with a replica's settings that follows nothing yet.
    pub fn replica(&self) -> Lease {
        let version = self.version;
        let mut flags = Vec::new();
        if self.on_error == OnError::Skip {
            flags.push(match version.says_replica() {
                true => "--replica-skip-errors=1032,1062",
                false => "--slave-skip-errors=1032,1062",
            });
        }
        if version.is_mysql() {
            flags.push("--log-error-verbosity=3");
        }
        if version == Version::MySql5_7 && !self.channel.is_empty() {
            flags.extend([
                "--master-info-repository=TABLE",
                "--relay-log-info-repository=TABLE",
            ]);
        }
        let replica = self.lease(flags, &self.replica_flags);
        replica.run("SET GLOBAL read_only = 1");
        replica.set_workers(self.workers);
        if self.on_error == OnError::Idempotent {
            replica.run(version.spell("SET GLOBAL replica_exec_mode = IDEMPOTENT"));
        }
        replica
    }

    fn lease<'a>(&self, mut flags: Vec<&'a str>, more: &'a [String]) -> Lease {
        if self.version.is_mysql() && self.positioning == Positioning::FilePosition {
            flags.push("--gtid-mode=OFF");
        }
        flags.extend(more.iter().map(String::as_str));
        Server::lease(self.version, &flags)
    }
}

impl Pair {
    /// A pair with the default [`Setup`].
    pub fn start(version: Version) -> Self {
        Setup::new(version).start()
    }

    pub fn version(&self) -> Version {
        self.source.version()
    }

    /// The replica's channel to the source.
    pub fn channel(&self) -> Channel<'_> {
        self.replica.channel(&self.channel)
    }

    /// Waits until the replica has applied all that the source has logged.
    #[track_caller]
    pub fn sync(&self) {
        self.channel().sync_with(&self.source);
    }

    /// Runs statements on the source, and waits until the replica has applied them.
    #[track_caller]
    pub fn replicate(&self, sql: impl AsRef<[u8]>) {
        self.source.run(sql);
        self.sync();
    }

    /// One line for each row or table that only one of the two has, as they are now.
    pub fn differences(&self) -> Vec<String> {
        self.source.snapshot().differences(&self.replica.snapshot())
    }

    /// Asserts that the replica, once it has caught up, has the source's data byte for byte.
    #[track_caller]
    pub fn assert_same(&self) {
        self.sync();
        self.source.snapshot().assert_same(&self.replica.snapshot());
    }
}
