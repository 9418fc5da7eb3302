//! Takes one table as far as it can be taken just now.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use protocol::Position;
use tokio::join;
use tokio::time::Instant;
use tracing::debug;

use super::Verifier;
use super::checkpoint::Resumption;
use super::definitions::Difference;
use super::scan::Scan;
use super::tables::{self, Comparable, Definitions};
use super::watch::Watch;
use crate::model::BinlogOffset;
use crate::server::{Fault, Server};
use crate::table::{TableError, TableName};

/// How often a table is read from its start again, after DDL.
const MOST_RESTARTS: u8 = 3;
pub const ALTERED_AGAIN: &str = "it was altered again and again while it was read";
/// The columns of a sequence that a use of it changes.
const SEQUENCE_STATE: [&str; 2] = ["next_not_cached_value", "cycle_count"];

pub const MISSING: &str = "the replica lacks the table";
pub const EXTRA: &str = "only the replica has the table";
const UNLIKE: &str = "its rows were not compared: ";

/// For one of a table's `differences`.
pub fn left_rows_unread(difference: &str) -> bool {
    [MISSING, EXTRA, UNLIKE]
        .iter()
        .any(|it| difference.starts_with(it))
}

/// Where one table stands.
pub struct Entry {
    pub on_source: TableName,
    pub stage: Stage,
    pub scan: Option<Box<Scan>>,
    /// From a checkpoint, until the scan has begun.
    pub resumption: Option<Resumption>,
    /// The replica's rows that have been read.
    pub rows: u64,
    /// What differs apart from rows.
    pub differences: Vec<String>,
    /// The rows that were read hold only once the replica has applied this cascade.
    pub cascade: Option<(BinlogOffset, Arc<str>)>,
    /// The rows that changed before this place are suspects already, or have been.
    pub changes_taken: Option<Position>,
    /// Its ranges are read with both servers at one position.
    pub needs_pauses: bool,
    /// A range that differs is then read and judged in one pause, as its keys do not last.
    pub judges_at_once: bool,
    /// A statement may have moved a row from what was yet to be read to what had been.
    pub was_written_midway: bool,
    /// When it was first looked at. All that is proven of it is at least so new.
    pub since: Option<Timestamp>,
    restarts: u8,
}

pub enum Stage {
    Due,
    Waiting(Wait),
    Done,
    Unproven(String),
    LeftOut(String),
}

pub struct Wait {
    pub reason: String,
    /// Only the applier's progress can end it.
    pub on_applier: bool,
    /// The table does not exist at the replica's position.
    pub is_to_come: bool,
}

impl Stage {
    pub fn behind(what: &str) -> Self {
        Self::behind_unless(
            what,
            "verify it once the replica has applied that, or raise --wait",
        )
    }

    pub fn behind_unless(what: &str, way_out: &str) -> Self {
        Self::Waiting(Wait {
            reason: format!(
                "the replica has yet to apply {what}, and no row images show what that does to the table; {way_out}"
            ),
            on_applier: true,
            is_to_come: false,
        })
    }

    fn behind_ddl(difference: &str) -> Self {
        Self::Waiting(Wait {
            reason: format!(
                "{difference}, which may be due to DDL that the replica has yet to apply"
            ),
            on_applier: true,
            is_to_come: false,
        })
    }

    fn busy(reason: String) -> Self {
        Self::Waiting(Wait {
            reason,
            on_applier: false,
            is_to_come: false,
        })
    }

    pub fn after(error: TableError) -> Result<Self> {
        if let TableError::Sql(error) = &error
            && error.is_denied()
        {
            let advice = "grant SELECT on it, or leave it out with --ignore-tables";
            return Ok(Self::Unproven(format!("{error}; {advice}")));
        }
        match error.into() {
            Fault::Fatal(error) => Err(error),
            Fault::Refused(reason) => Ok(Self::Unproven(reason.to_string())),
            Fault::Busy(reason) | Fault::WaitForApplier(reason) => {
                Ok(Self::busy(reason.to_string()))
            }
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self, Self::Due | Self::Waiting(_))
    }
}

impl Entry {
    pub fn new(on_source: TableName, stage: Stage) -> Self {
        Self {
            on_source,
            stage,
            scan: None,
            resumption: None,
            rows: 0,
            differences: Vec::new(),
            cascade: None,
            changes_taken: None,
            needs_pauses: false,
            judges_at_once: false,
            was_written_midway: false,
            since: None,
            restarts: 0,
        }
    }

    /// Where the row changes begin that have not been made suspects, if there are any.
    pub fn untaken_changes(&self, name: &TableName, watch: &Watch) -> Option<Position> {
        let from = self.changes_taken.iter().fold(watch.floor(), Ord::max);
        watch.has_row_changes(name, from).then(|| from.clone())
    }

    /// Whether `rows` is final. A table without a key is one range, which is counted at the start.
    pub fn is_counted(&self) -> bool {
        match &self.scan {
            Some(scan) => scan.is_done() || (scan.ours.is_keyless() && self.rows > 0),
            None => matches!(self.stage, Stage::Done),
        }
    }

    /// `None` if another run would have to start the table again.
    pub fn resumption(&self) -> Option<Resumption> {
        let Some(scan) = &self.scan else {
            return self.resumption.clone();
        };
        let after = scan.reached().filter(|_| self.cascade.is_none())?.clone();
        let definition = scan.digest.clone();
        Some(Resumption { after, definition })
    }
}

impl Verifier<'_> {
    pub(super) fn entry(&mut self, name: &TableName) -> &mut Entry {
        self.tables.get_mut(name).expect("no table is ever removed")
    }

    /// Forgets what was read of a table.
    pub(super) fn restart(&mut self, name: &TableName, why: &str) {
        self.suspects.remove(name);
        if let Some(found) = self.findings.tables.get_mut(name)
            && !self.session.engine.policy.dry_run
        {
            found.uncounted = 0;
        }
        let entry = self.entry(name);
        let restarts = entry.restarts + 1;
        let stage = match restarts > MOST_RESTARTS {
            true => Stage::Unproven(why.to_owned()),
            false => Stage::Due,
        };
        *entry = Entry {
            restarts,
            judges_at_once: entry.judges_at_once,
            ..Entry::new(entry.on_source.clone(), stage)
        };
    }

    /// Leaves the table due if suspects must be settled first.
    pub(super) async fn work_on(&mut self, name: &TableName, watch: &mut Watch) -> Result<()> {
        self.entry(name).since.get_or_insert_with(Timestamp::now);
        let began = Instant::now();
        let opened = self.open(name, watch).await?;
        self.throttle.note_work(began.elapsed());
        let stage = match opened {
            Some(stage) => stage,
            None => self.read(name, watch).await?,
        };
        let entry = self.entry(name);
        if let (Stage::Due, Stage::Waiting(wait)) = (&entry.stage, &stage) {
            debug!("waiting for {name}: {}", wait.reason);
        }
        if !stage.is_open() {
            entry.scan = None;
        }
        if entry.stage.is_open() {
            entry.stage = stage;
        }
        self.unconfirmed.insert(name.clone());
        Ok(())
    }

    /// Loads the definitions, also for a scan that goes on. `None` if there are rows to read.
    async fn open(&mut self, name: &TableName, watch: &mut Watch) -> Result<Option<Stage>> {
        let on_source = self.entry(name).on_source.clone();
        let loaded = tables::load(&mut self.session.pair, name, &on_source).await;
        watch.advance(&mut self.session.servers()).await?;
        let ddl = watch.ddl_on(name);
        let is_same = |scan: &Scan| match &loaded {
            Ok(Definitions::Rows(now)) => *scan.ours == now.ours && *scan.theirs == now.theirs,
            Ok(_) => false,
            Err(_) => true,
        };
        if (self.entry(name).scan.as_deref()).is_some_and(|scan| ddl.is_some() || !is_same(scan)) {
            self.restart(name, ALTERED_AGAIN);
        }
        if let Some((what, creates)) = ddl {
            return Ok(Some(match loaded {
                Ok(Definitions::Missing | Definitions::Gone) if creates => Stage::Waiting(Wait {
                    reason: format!("the replica has yet to apply {what}, which creates it"),
                    on_applier: true,
                    is_to_come: true,
                }),
                _ => Stage::behind(&what),
            }));
        }
        let difference = match loaded {
            Err(error) => return Stage::after(error).map(Some),
            Ok(Definitions::Gone) => {
                let reason = "it was dropped or renamed during the run";
                return Ok(Some(Stage::LeftOut(reason.to_owned())));
            }
            Ok(Definitions::Unproven(why)) => return Ok(Some(Stage::Unproven(why))),
            Ok(Definitions::Sequence) => return self.compare_sequence(name, watch).await.map(Some),
            Ok(Definitions::Missing) => MISSING.to_owned(),
            Ok(Definitions::Extra) => EXTRA.to_owned(),
            Ok(Definitions::Unlike(difference)) => format!("{UNLIKE}{difference}"),
            Ok(Definitions::Rows(comparable)) => return Ok(self.prepare(name, *comparable, watch)),
        };
        let entry = self.entry(name);
        (entry.rows, entry.differences) = (0, vec![difference]);
        Ok(Some(Stage::Done))
    }

    fn prepare(&mut self, name: &TableName, table: Comparable, watch: &Watch) -> Option<Stage> {
        let mut differences = table.differences;
        for Difference { name: part, text } in table.lesser_differences {
            if watch.has_ddl_naming(&[&name.name, &part]) {
                continue;
            } else if watch.has_ddl_naming(&["table", &name.name])
                || watch.has_ddl_naming(&["index", &name.name])
                || (text.contains("FOREIGN KEY")
                    && (table.ours.foreign_keys.iter())
                        .any(|key| watch.has_ddl_naming(&["table", &key.parent.name])))
            {
                return Some(Stage::behind_ddl(&text));
            }
            differences.push(text);
        }
        let mut scan = Scan::new(table.ours.into(), table.theirs, table.digest, self.options);
        match self.entry(name).resumption.take() {
            Some(saved) if saved.definition == scan.digest => {
                scan.skip_to(saved.after, self.entry(name).rows)
            }
            Some(_) => {
                self.findings.tables.remove(name);
                self.entry(name).rows = 0;
            }
            None => {}
        }
        let is_busy = self.options.pause_applier && self.busy_tables.remove(name);
        let is_at_one_position = (self.standstill.is_some() || is_busy) && scan.has_snapshots();
        let entry = self.entry(name);
        entry.needs_pauses |= is_at_one_position;
        entry.differences = differences;
        entry.scan.get_or_insert(Box::new(scan));
        None
    }

    /// A pending use will set the replica's next value, so that is compared only without one.
    async fn compare_sequence(&mut self, name: &TableName, watch: &mut Watch) -> Result<Stage> {
        let on_source = self.entry(name).on_source.clone();
        let pair = &mut self.session.pair;
        let (theirs, ours) = match join!(
            pair.source.sequence(&on_source),
            pair.replica.sequence(name)
        ) {
            (Ok(theirs), Ok(ours)) => (theirs, ours),
            (Err(error), _) | (_, Err(error)) => return Stage::after(error.into()),
        };
        watch.advance(&mut self.session.servers()).await?;
        let is_in_use = watch.has_row_changes(name, watch.floor());
        let differences: Vec<_> = (theirs.iter().zip(&ours))
            .filter(|(theirs, ours)| theirs != ours)
            .filter(|((column, _), _)| !(is_in_use && SEQUENCE_STATE.contains(&&**column)))
            .map(|((column, theirs), (_, ours))| {
                format!("{column} is {theirs} on the source and {ours} on the replica")
            })
            .collect();
        let entry = self.entry(name);
        if !differences.is_empty() && watch.has_ddl_naming(&["sequence", &name.name]) {
            return Ok(Stage::behind_ddl(&differences.join(", ")));
        } else if !differences.is_empty() && matches!(entry.stage, Stage::Due) {
            // The source shows a use at once, and logs it only when its statement ends.
            return Ok(Stage::busy(differences.join(", ")));
        }
        (entry.rows, entry.differences) = (1, differences);
        Ok(Stage::Done)
    }
}
