//! The set-up that a seed stands for. Only what the servers themselves can replicate is drawn.

use fastrand::Rng;
use sandbox::{OnError, Positioning, Version};

#[derive(Clone, Debug)]
pub struct Draw {
    pub version: Version,
    pub seed: u64,
    pub positioning: Positioning,
    pub gtids: Gtids,
    /// Each writer has a GTID domain of its own.
    pub several_domains: bool,
    /// Transactions carry other server ids on MariaDB, and other UUIDs on MySQL.
    pub several_origins: bool,
    pub format: Format,
    pub image: Image,
    pub replica_binlog: ReplicaBinlog,
    pub applier: Applier,
    pub on_error: OnError,
    pub delay_seconds: u32,
    pub shape: Shape,
    pub filter: Option<Filter>,
    pub change: Option<Change>,
    /// Otherwise `--upstream` has only the account, and the program finds the address.
    pub names_the_source: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gtids {
    /// MySQL's `gtid_mode=OFF`.
    Off,
    /// MySQL's `gtid_mode=ON`, or MariaDB's `gtid_strict_mode`.
    Strict,
    Lax(Sequence),
}

/// What MariaDB's sequence numbers do within a domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequence {
    Rises,
    /// A second server id counts from 1.
    AnotherServerTrails,
    /// A second server id uses numbers that the first has used.
    AnotherServerRepeats,
    /// The source uses its own early numbers again.
    GoesBack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Row,
    Mixed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image {
    Full,
    Minimal,
    Noblob,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicaBinlog {
    Everything,
    OwnWrites,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Applier {
    Serial,
    /// A value of MariaDB's `slave_parallel_mode`.
    Parallel(&'static str),
    PerDatabase,
    LogicalClock {
        writesets: bool,
        commit_order: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Pair,
    /// The source is itself a replica, and may keep one table as BLACKHOLE.
    Chain {
        blackhole: bool,
    },
    TwoSources {
        one_domain: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    DoDb,
    IgnoreDb,
    DoTable,
    IgnoreTable,
    WildDoTable,
    WildIgnoreTable,
    RewriteDb,
    IgnoreServerIds,
    DoDomainIds,
    IgnoreDomainIds,
    SkipMarkedOnReplica,
    SkipMarkedOnSource,
}

/// What the operator does in mid-run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// A standby takes over, and the old source takes some last writes that nobody replicates.
    Failover,
    /// The source's binlog is reset. The new one may outgrow the replica's old position.
    Reset { outgrown: bool },
    /// To the head of a chain, or else to another address of the same source.
    Repointing,
}

impl Draw {
    pub fn new(version: Version, seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let is_mariadb = version.is_mariadb();
        let positioning = pick(rng, &[Positioning::Gtid, Positioning::FilePosition]);
        let gtids = Gtids::draw(rng, version, positioning);
        let may_share_a_domain = positioning != Positioning::Gtid && matches!(gtids, Gtids::Lax(_));
        let shape = match rng.u8(..4) {
            0 => Shape::Chain {
                blackhole: rng.bool(),
            },
            1 => Shape::TwoSources {
                one_domain: may_share_a_domain && rng.u8(..4) > 0,
            },
            _ => Shape::Pair,
        };
        let replica_binlog = match rng.u8(..4) {
            0 => ReplicaBinlog::Off,
            1 => ReplicaBinlog::OwnWrites,
            _ => ReplicaBinlog::Everything,
        };
        let applier = Applier::draw(rng, version, replica_binlog);
        // These modes retry a transaction that fails for running early. Skipping its error is drift.
        let speculates = matches!(applier, Applier::Parallel("optimistic" | "aggressive"));
        let mut changes = vec![Change::Repointing];
        if !matches!(shape, Shape::Chain { .. }) {
            changes.push(Change::Failover);
        }
        if shape == Shape::Pair {
            changes.extend([false, true].map(|outgrown| Change::Reset { outgrown }));
        }
        Self {
            version,
            seed,
            positioning,
            gtids,
            several_domains: is_mariadb && rng.u8(..3) == 0,
            several_origins: gtids != Gtids::Off && rng.u8(..3) == 0,
            format: pick(rng, &[Format::Row, Format::Row, Format::Row, Format::Mixed]),
            image: pick(
                rng,
                &[Image::Full, Image::Full, Image::Minimal, Image::Noblob],
            ),
            replica_binlog,
            applier,
            on_error: match !speculates && rng.u8(..3) == 0 {
                true => OnError::Skip,
                false => OnError::Stop,
            },
            delay_seconds: (rng.u8(..8) == 0).into(),
            shape,
            filter: rng
                .bool()
                .then(|| Filter::draw(rng, version, positioning, gtids, shape)),
            change: (rng.u8(..3) > 0).then(|| pick(rng, &changes)),
            names_the_source: rng.bool(),
        }
    }

    /// MariaDB records an ignored GTID at once, ahead of what its workers have yet to apply. If
    /// they are stopped then, it never applies that.
    pub fn loses_work_if_stopped(&self) -> bool {
        self.filter == Some(Filter::IgnoreServerIds)
            && self.positioning == Positioning::Gtid
            && matches!(self.applier, Applier::Parallel(_))
    }

    /// Whether the program has no cause to refuse any row, before the change.
    pub fn is_ordinary(&self) -> bool {
        self.format == Format::Row
            && matches!(
                self.gtids,
                Gtids::Off | Gtids::Strict | Gtids::Lax(Sequence::Rises)
            )
            && matches!(self.shape, Shape::Pair | Shape::Chain { blackhole: false })
            && !self.filter.is_some_and(Filter::is_by_transaction)
    }
}

impl Gtids {
    fn draw(rng: &mut Rng, version: Version, positioning: Positioning) -> Self {
        let by_position = positioning == Positioning::FilePosition;
        if version.is_mysql() {
            return match by_position && rng.u8(..3) > 0 {
                true => Self::Off,
                false => Self::Strict,
            };
        }
        Self::Lax(match rng.u8(..8) {
            0 | 1 => return Self::Strict,
            2 => Sequence::AnotherServerTrails,
            3 => Sequence::AnotherServerRepeats,
            // A GTID that occurs twice is no position to connect at.
            4 if by_position => Sequence::GoesBack,
            _ => Sequence::Rises,
        })
    }
}

impl Applier {
    fn draw(rng: &mut Rng, version: Version, binlog: ReplicaBinlog) -> Self {
        if rng.u8(..3) == 0 {
            return Self::Serial;
        }
        if version.is_mariadb() {
            let modes = ["minimal", "conservative", "optimistic", "aggressive"];
            return Self::Parallel(pick(rng, &modes));
        }
        if rng.u8(..4) == 0 && version != Version::MySql9_6 {
            return Self::PerDatabase;
        }
        let can_keep_order = version != Version::MySql5_7 || binlog == ReplicaBinlog::Everything;
        Self::LogicalClock {
            writesets: match version {
                Version::MySql5_7 => false,
                Version::MySql8_0_21 | Version::MySql8_0 => rng.bool(),
                _ => true,
            },
            commit_order: can_keep_order && rng.bool(),
        }
    }
}

impl Filter {
    fn draw(
        rng: &mut Rng,
        version: Version,
        positioning: Positioning,
        gtids: Gtids,
        shape: Shape,
    ) -> Self {
        let mut filters = vec![
            Self::DoDb,
            Self::IgnoreDb,
            Self::DoTable,
            Self::IgnoreTable,
            Self::WildDoTable,
            Self::WildIgnoreTable,
            Self::RewriteDb,
            Self::RewriteDb,
        ];
        if version.is_mariadb() {
            filters.extend([
                Self::IgnoreServerIds,
                Self::SkipMarkedOnReplica,
                Self::SkipMarkedOnSource,
            ]);
            if positioning == Positioning::Gtid {
                filters.extend([Self::DoDomainIds, Self::IgnoreDomainIds]);
            }
        } else if gtids == Gtids::Off && matches!(shape, Shape::Chain { .. }) {
            // On MySQL only a chain has a second server id, and GTIDs rule this filter out.
            filters.extend([Self::IgnoreServerIds; 4]);
        }
        pick(rng, &filters)
    }

    /// Whether it leaves out some transactions of a table whose others are applied.
    pub fn is_by_transaction(self) -> bool {
        matches!(
            self,
            Self::IgnoreServerIds
                | Self::DoDomainIds
                | Self::IgnoreDomainIds
                | Self::SkipMarkedOnReplica
                | Self::SkipMarkedOnSource
        )
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
