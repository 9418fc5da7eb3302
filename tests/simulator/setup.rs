//! The settings of the two servers, as a seed draws them.

use fastrand::Rng;

use super::model::data::TableId;
use crate::dialect::Dialect;

pub const MISSING_ROW: u16 = 1032;
pub const DUPLICATE_KEY: u16 = 1062;
pub const ROW_IS_REFERENCED: u16 = 1451;
pub const NO_REFERENCED_ROW: u16 = 1452;

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// The table beside `t`.
    pub table: TableId,
    /// On each table that has transactions.
    pub has_triggers: bool,
    pub version: &'static str,
    /// The source logs GTIDs. MariaDB always does.
    pub has_gtids: bool,
    /// The replica finds its place by them.
    pub by_gtid: bool,
    /// MariaDB only: each table is written in a domain of its own.
    pub has_two_domains: bool,
    pub sequence_numbers: SequenceNumbers,
    pub workers: usize,
    pub keeps_commit_order: bool,
    pub on_error: OnError,
    pub has_minimal_images: bool,
    /// `binlog_format=MIXED`.
    pub logs_statements: bool,
    pub has_ddl: bool,
    /// Without drift the replica stays healthy, and any write is a fault.
    pub has_drift: bool,
    /// What the tool's account may read on the replica.
    pub shows_position_tables: bool,
    pub shows_relay_log: bool,
    pub shows_last_received: bool,
    pub incident: Option<Incident>,
}

/// MariaDB's, with `gtid_strict_mode` on or off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SequenceNumbers {
    Rise,
    Fall,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnError {
    Stop,
    Skip(&'static [u16]),
    Idempotent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Incident {
    Reset,
    Failover,
}

pub fn one_in(rng: &mut Rng, chances: u32) -> bool {
    rng.u32(..chances) == 0
}

pub fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Setup {
    pub const CHECKPOINT_GROUP: usize = 8;

    /// Also gives the generator that the run goes on with.
    pub fn draw(seed: u64) -> (Self, Rng) {
        let mut rng = Rng::with_seed(seed);
        let mut setup = Self::draw_servers(&mut rng);
        setup.table = match seed % 10 {
            1 => TableId::Keyless,
            3 => TableId::MyIsam,
            4 => TableId::KeylessMyIsam,
            8 => TableId::Child,
            9 => TableId::KeylessChild,
            _ => return (setup, rng),
        };
        // A statement would fire them on the replica too.
        setup.has_triggers = !setup.logs_statements && one_in(&mut rng, 3);
        if setup.has_foreign_key() {
            // Domains are for writes that do not depend on one another.
            setup.has_two_domains = false;
            if matches!(setup.on_error, OnError::Skip([_, _])) && rng.bool() {
                setup.on_error = OnError::Skip(&[
                    MISSING_ROW,
                    DUPLICATE_KEY,
                    ROW_IS_REFERENCED,
                    NO_REFERENCED_ROW,
                ]);
            }
        }
        (setup, rng)
    }

    fn draw_servers(rng: &mut Rng) -> Self {
        let version = one_of(
            rng,
            &["10.11.19-MariaDB", "11.8.9-MariaDB", "5.7.20", "8.4.2"],
        );
        let is_mariadb = version.ends_with("MariaDB");
        let has_gtids = is_mariadb || !one_in(rng, 3);
        let workers = one_of(rng, &[0, 0, 2, 4]);
        let sequence_numbers = match is_mariadb && one_in(rng, 3) {
            true => SequenceNumbers::Fall,
            false => SequenceNumbers::Rise,
        };
        let incident = match rng.u32(..6) {
            0 => Some(Incident::Reset),
            // A source finds a replica's place by comparing sequence numbers.
            1 if sequence_numbers == SequenceNumbers::Rise => Some(Incident::Failover),
            _ => None,
        };
        let on_error = [
            OnError::Stop,
            OnError::Stop,
            OnError::Skip(&[MISSING_ROW, DUPLICATE_KEY]),
            OnError::Skip(&[MISSING_ROW, DUPLICATE_KEY]),
            OnError::Skip(&[MISSING_ROW]),
            OnError::Skip(&[DUPLICATE_KEY]),
            OnError::Idempotent,
        ];
        Self {
            table: TableId::P,
            has_triggers: false,
            version,
            has_gtids,
            by_gtid: has_gtids && !one_in(rng, 3),
            has_two_domains: is_mariadb && one_in(rng, 3),
            sequence_numbers,
            workers,
            keeps_commit_order: is_mariadb || workers == 0 || rng.bool(),
            on_error: one_of(rng, &on_error),
            has_minimal_images: one_in(rng, 4),
            logs_statements: one_in(rng, 6),
            has_ddl: one_in(rng, 4),
            has_drift: !one_in(rng, 8),
            shows_position_tables: !one_in(rng, 4),
            shows_relay_log: !one_in(rng, 3),
            shows_last_received: version.starts_with('8') && !one_in(rng, 3),
            incident,
        }
    }

    pub fn tables(&self) -> [TableId; 2] {
        [TableId::T, self.table]
    }

    pub fn has_foreign_key(&self) -> bool {
        self.table.foreign_key().is_some()
    }

    pub fn has_triggers_on(&self, table: TableId) -> bool {
        self.has_triggers && table.is_transactional()
    }

    pub fn dialect(&self) -> Dialect {
        Dialect::from_version(self.version).unwrap()
    }

    pub fn is_mariadb(&self) -> bool {
        self.version.ends_with("MariaDB")
    }

    /// MariaDB 11 writes 0 as the position of the events inside a transaction.
    pub fn logs_inner_positions(&self) -> bool {
        !self.version.starts_with("11")
    }

    /// MySQL's coordinator moves the position that it shows only now and then.
    pub fn has_checkpoints(&self) -> bool {
        self.workers > 0 && !self.is_mariadb()
    }

    /// Whether a row's value at the replica's position may be in no image, or that position unknown.
    pub fn may_hide_rows(&self) -> bool {
        let has_unknown_gaps =
            self.has_checkpoints() && !self.has_gtids && !self.has_exact_position();
        self.has_minimal_images || self.logs_statements || self.has_ddl || has_unknown_gaps
    }

    /// A row whose unique value a pending partial image overwrites counts as in sync, although it
    /// may be in the way before that. If the applier skips the duplicate, no error leads to it,
    /// and it stops later on the row that is missing, or on that row's child.
    pub fn may_hide_duplicates(&self) -> bool {
        let OnError::Skip(codes) = self.on_error else {
            return false;
        };
        let can_stop = !codes.contains(&MISSING_ROW)
            || (self.has_foreign_key() && !codes.contains(&NO_REFERENCED_ROW));
        self.has_minimal_images && codes.contains(&DUPLICATE_KEY) && can_stop
    }

    /// Whether the applier's tables can be read in the same snapshot as the rows.
    pub fn records_position(&self) -> bool {
        self.shows_position_tables && self.keeps_commit_order
    }

    /// MariaDB's tables hold only GTIDs, which a file/position replica may have from elsewhere.
    pub fn has_exact_position(&self) -> bool {
        self.records_position() && (self.by_gtid || !self.is_mariadb())
    }
}
