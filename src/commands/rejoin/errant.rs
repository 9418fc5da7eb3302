//! What the replica has and its source lacks, and the copies that keep it from being lost.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use protocol::{Body, Event, Gtid, MariaDbGtid, MySqlGtidSet, Position};

use super::diagnosis::Loss;
use super::target::{gtid_set, subtract};
use crate::commands::repair::refusal::refuse;
use crate::connection::Sql;
use crate::model::{GtidProgress, Identity, ReplicaStatus};
use crate::mysql::{Errant, errant_transactions, position_in};
use crate::record::BinlogCopies;
use crate::server::{Replica, Server, Source, Start, StreamError};
use crate::session::Session;
use crate::table::TableName;

/// No more tables are named.
const MOST_TABLES: usize = 20;

pub struct Surplus {
    pub gtids: Errant,
    /// The source's last GTID of each of MariaDB's domains and servers.
    at_source: Vec<MariaDbGtid>,
    replica: Identity,
    /// The replica's position shows that it may have applied more than the source has.
    is_ahead: bool,
    /// The source has begun its binlog anew, so it lacks only the GTIDs of what it had.
    pub follows_reset: bool,
    /// A former MariaDB source has no record of where it stands in its successor's binlog.
    pub is_position_lost: bool,
    pub logged: Logged,
}

/// What the replica's binlogs hold of it.
#[derive(Default)]
pub struct Logged {
    /// With their sizes.
    pub files: Vec<(String, u64)>,
    pub other_files: usize,
    transactions: u64,
    has_own: bool,
    tables: BTreeSet<TableName>,
    statements: u64,
    /// Some of it is in files that are purged.
    is_incomplete: bool,
    /// Where they ended before anything else was read.
    end: Option<Position>,
}

impl Surplus {
    /// Without GTIDs only the replica's binlog shows its own transactions, and all of that is read
    /// if `is_thorough`.
    pub async fn find(
        session: &mut Session,
        status: &ReplicaStatus,
        loss: Option<Loss>,
        is_thorough: bool,
    ) -> Result<Self> {
        let (replica, source) = (&mut session.pair.replica, &mut session.pair.source);
        let end = match replica.facts.writes_binlog {
            true => position_in(
                &replica
                    .sql
                    .row(replica.dialect().show_binlog_status())
                    .await?,
            ),
            false => None,
        };
        let mut gtids =
            errant_transactions(&mut replica.sql, &mut source.sql, &status.channel).await?;
        let history = source.gtid_history().await?;
        let at_source: Vec<MariaDbGtid> = history.split(',').flat_map(str::parse).collect();
        let mut is_ahead = loss == Some(Loss::OtherHistory);
        match (&status.gtids, &mut gtids) {
            _ if loss.is_none() => {}
            // The source may be going to get them, but cannot serve the replica until then.
            (GtidProgress::MySql { executed, .. }, Errant::MySql(set)) => {
                *set = subtract(&mut replica.sql, executed, &history.parse()?).await?;
            }
            (GtidProgress::MariaDb { applied, .. }, _) if status.uses_gtid => {
                let mut wanted = applied
                    .iter()
                    .filter(|it| replica.filters().replicates_gtid(*it));
                is_ahead |= wanted.any(|gtid| is_beyond(gtid, &at_source));
            }
            _ => {}
        }
        let identity = replica.facts.identity.clone();
        let is_unrecorded = |own: &MariaDbGtid| match &status.gtids {
            GtidProgress::MariaDb { applied, .. } => applied
                .get(own.domain)
                .is_none_or(|it| it.sequence < own.sequence),
            GtidProgress::MySql { .. } => false,
        };
        let mut own = at_source
            .iter()
            .filter(|it| it.server_id == identity.server_id);
        let was_source = status.uses_gtid && own.any(is_unrecorded);
        let mut surplus = Self {
            follows_reset: loss.is_some() && has_been_reset(session, &history).await?,
            is_position_lost: was_source && !gtids.is_empty(),
            logged: Logged {
                end,
                ..Logged::default()
            },
            replica: identity,
            gtids,
            at_source,
            is_ahead,
        };
        let is_unknown = surplus.gtids == Errant::Unknown;
        if surplus.logged.end.is_some()
            && (!surplus.gtids.is_empty() || (is_unknown && is_thorough))
        {
            surplus.read_binlogs(session).await?;
        }
        Ok(surplus)
    }

    pub fn is_empty(&self) -> bool {
        self.gtids.is_empty() && self.logged.files.is_empty() && !self.is_ahead
    }

    /// Whether going on would undo writes that exist nowhere else.
    pub fn needs_consent(&self) -> bool {
        let has_own = match &self.gtids {
            Errant::MySql(set) => set
                .ranges()
                .any(|(uuid, ..)| Some(uuid) == self.replica.uuid),
            Errant::MariaDb(last) => last.iter().any(|it| it.server_id == self.replica.server_id),
            Errant::Unknown => self.logged.has_own,
        };
        has_own || (!self.is_empty() && !self.follows_reset)
    }

    /// Whether the replica's binlogs must be reset for it to forget them.
    pub fn needs_reset(&self) -> bool {
        !self.gtids.is_empty() || !self.logged.files.is_empty()
    }

    pub fn finding(&self) -> Option<String> {
        let gtids = &self.gtids;
        Some(match gtids {
            _ if self.is_empty() => return None,
            _ if !self.needs_consent() => "the source's binlog has been reset".to_owned(),
            Errant::MySql(_) if !gtids.is_empty() => {
                format!("the replica has errant transactions, which its source lacks: {gtids}")
            }
            Errant::MariaDb(_) if !gtids.is_empty() => {
                format!(
                    "the replica has errant transactions, which its source lacks, up to {gtids}"
                )
            }
            _ if self.logged.has_own => "the replica's binlog has transactions of its own, and no \
                GTIDs show whether the source has had them"
                .to_owned(),
            _ => {
                "the replica may have applied transactions that its source has lost, or has not had yet"
                    .to_owned()
            }
        })
    }

    /// What they wrote, as far as the replica's binlog shows it.
    pub fn contents(&self) -> String {
        let Logged {
            transactions,
            tables,
            statements,
            ..
        } = &self.logged;
        if *transactions == 0 {
            return "no binlog of the replica contains them".to_owned();
        }
        let mut names = Vec::from_iter(tables.iter().take(MOST_TABLES).map(ToString::to_string));
        if tables.len() > MOST_TABLES {
            names.push(format!("{} more tables", tables.len() - MOST_TABLES));
        }
        let mut parts = vec![format!("transactions: {transactions}")];
        parts.extend((!names.is_empty()).then(|| format!("rows of {}", names.join(", "))));
        parts.extend((*statements > 0).then(|| format!("statements: {statements}")));
        parts.extend((self.logged.is_incomplete).then(|| "more are in purged binlogs".to_owned()));
        parts.join("; ")
    }

    fn includes(&self, gtid: Option<Gtid>, origin: u32) -> bool {
        match (&self.gtids, gtid) {
            (Errant::MySql(set), Some(Gtid::MySql(gtid))) => set.contains(&gtid),
            (Errant::MariaDb(last), Some(Gtid::MariaDb(gtid))) => {
                last.iter().any(|it| has_same_writer(*it, gtid)) && is_beyond(gtid, &self.at_source)
            }
            (Errant::Unknown, _) => origin == self.replica.server_id,
            _ => false,
        }
    }

    /// By the GTIDs that a file opens with.
    fn reaches_before(&self, opening: Body<'_>) -> Option<bool> {
        Some(match (opening, &self.gtids) {
            (Body::PreviousGtids(earlier), Errant::MySql(set)) => overlap(earlier, set),
            (Body::GtidList(earlier), Errant::MariaDb(_)) => {
                (earlier.iter()).any(|it| self.includes(Some(Gtid::MariaDb(*it)), it.server_id))
            }
            _ => return None,
        })
    }

    /// From the newest back, as far as any is needed.
    async fn read_binlogs(&mut self, session: &mut Session) -> Result<()> {
        let files = binlogs(&mut session.pair.replica.sql).await?;
        self.logged.other_files = files.len();
        for (name, size) in files.into_iter().rev() {
            let (before, mut is_taken, mut goes_back) = (self.logged.transactions, false, None);
            let start = Position::new(name.as_str(), Position::FIRST_EVENT);
            read_file(session, start, |event| {
                goes_back = goes_back.or(self.reaches_before(event.body()));
                let origin = event.header().server_id;
                if let Some(transaction) = event.begins() {
                    is_taken = self.includes(transaction.gtid, origin);
                    self.logged.transactions += u64::from(is_taken);
                    self.logged.has_own |= is_taken && origin == self.replica.server_id;
                }
                match event.body() {
                    Body::TableMap(map) if is_taken => {
                        self.logged
                            .tables
                            .insert(TableName::new(map.schema(), map.name()));
                    }
                    Body::Statement(_) if is_taken => self.logged.statements += 1,
                    _ => {}
                }
                Ok(())
            })
            .await?;
            if self.logged.transactions > before {
                self.logged.files.insert(0, (name, size));
                self.logged.other_files -= 1;
            }
            self.logged.is_incomplete = goes_back == Some(true);
            if goes_back == Some(false) {
                break;
            }
        }
        Ok(())
    }

    pub async fn copy_binlogs(&self, session: &mut Session, copies: &BinlogCopies) -> Result<()> {
        for (name, _) in &self.logged.files {
            let cannot_write = || format!("cannot copy {name} to {}", copies.path().display());
            let mut copy = copies.begin(name).with_context(cannot_write)?;
            let start = Position::new(name.as_str(), Position::FIRST_EVENT);
            // The events of a compressed transaction are in its payload, and a dump adds some.
            read_file(session, start, |event| {
                match event.is_inner() || event.start() == event.end() {
                    true => Ok(()),
                    false => copy.append(event.raw()).with_context(cannot_write),
                }
            })
            .await?;
            copy.finish().with_context(cannot_write)?;
        }
        Ok(())
    }

    /// For a replica that is locked against writes: one that came since would be in no copy.
    pub async fn require_no_newer(&self, session: &mut Session) -> Result<()> {
        let Some(end) = self.logged.end.clone() else {
            return Ok(());
        };
        let mut stream = session
            .pair
            .replica
            .own_binlog()
            .read(Start::At(end))
            .await?;
        while let Some(event) = stream.next().await? {
            if event.begins().is_some() && event.header().server_id == self.replica.server_id {
                refuse!(
                    "somebody is writing to the replica, last at {} of its binlog; move those clients \
                     to the source, and run `SET GLOBAL read_only = ON;` on the replica",
                    event.start_position()
                );
            }
        }
        Ok(())
    }
}

pub async fn binlogs(server: &mut Sql) -> Result<Vec<(String, u64)>> {
    let rows = server.rows("SHOW BINARY LOGS").await?;
    let files = rows
        .iter()
        .filter_map(|row| Some((row.text(0)?.into_owned(), row.parse(1)?)));
    Ok(files.collect())
}

async fn read_file(
    session: &mut Session,
    start: Position,
    mut each: impl FnMut(&Event) -> Result<()>,
) -> Result<()> {
    let cannot_read = |error: StreamError| match error {
        StreamError::Connection(error) => anyhow::Error::from(error),
        error => crate::commands::repair::refusal::Refused(format!(
            "cannot read the replica's own binlog {}, which may contain errant transactions: \
             {error}",
            start.file
        ))
        .into(),
    };
    let binlog = session.pair.replica.own_binlog();
    let mut stream = (binlog.read(Start::At(start.clone())).await).map_err(cannot_read)?;
    while let Some(event) = stream.next().await.map_err(cannot_read)?
        && *event.file() == start.file
    {
        each(event)?;
    }
    Ok(())
}

/// A source that has lost transactions in a crash has restarted since. One that has been promoted
/// has other servers' GTIDs, and one that has been restored begins with those of its backup.
async fn has_been_reset(session: &mut Session, history: &str) -> Result<bool> {
    let source = &mut session.pair.source;
    let own = source.facts.identity.clone();
    let has_only_own = match history.parse::<MySqlGtidSet>() {
        Ok(set) => set.ranges().all(|(uuid, ..)| Some(uuid) == own.uuid),
        Err(_) => (history.split(',').flat_map(str::parse::<MariaDbGtid>))
            .all(|it| it.server_id == own.server_id),
    };
    if !has_only_own || !source.shows_binlog_end() || source.count_resets().await? == 0 {
        return Ok(false);
    }
    let files = binlogs(&mut source.sql).await?;
    let head = files
        .first()
        .map(|(name, _)| Position::new(name.as_str(), Position::FIRST_EVENT));
    let Some(head) = head.filter(|it| it.file_number() == 1) else {
        return Ok(false);
    };
    if source.dialect().has_gtid_executed() {
        return Ok(gtid_set(&mut source.sql, "@@GLOBAL.gtid_purged")
            .await?
            .is_empty());
    }
    let is_empty = |event: &Event| match event.body() {
        Body::GtidList(earlier) => Some(earlier.is_empty()),
        _ => None,
    };
    Ok(session.binlog.find(&head, is_empty).await? == Some(true))
}

fn has_same_writer(one: MariaDbGtid, other: MariaDbGtid) -> bool {
    (one.domain, one.server_id) == (other.domain, other.server_id)
}

fn is_beyond(gtid: MariaDbGtid, state: &[MariaDbGtid]) -> bool {
    !(state.iter()).any(|it| has_same_writer(*it, gtid) && it.sequence >= gtid.sequence)
}

fn overlap(one: &MySqlGtidSet, other: &MySqlGtidSet) -> bool {
    one.ranges().any(|(uuid, tag, ours)| {
        other.ranges().any(|theirs| {
            (theirs.0, theirs.1) == (uuid, tag)
                && theirs.2.start() <= ours.end()
                && ours.start() <= theirs.2.end()
        })
    })
}
