//! A MariaDB replica has the last GTID of each domain, and that very GTID has to be found. The
//! source's own search compares sequence numbers, which is wrong where they have fallen.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use protocol::{Body, Event, Gtid, MariaDbGtid, MariaDbGtidSet, Position};

use super::unreadable_log;
use super::{NEARBY_BYTES, NotInBinlog};
use crate::model::{BinlogOffset, DomainPosition, IoThread, Progress, covers};
use crate::server::{Servers, StreamError};

type Found = BTreeMap<u32, DomainPosition>;

pub struct PendingSearch {
    /// For each domain of the source that is replicated.
    wanted: BTreeMap<u32, Wanted>,
    shown: Option<Position>,
    end: Position,
    /// No domain can overtake another, so the position that is shown is that of all.
    is_in_order: bool,
    /// The source has let the replica connect, and no other channel can move its GTIDs.
    is_accepted: bool,
}

#[derive(Clone, Copy)]
struct Wanted {
    last_applied: Option<MariaDbGtid>,
    /// It is the source's last too.
    is_idle: bool,
}

/// How far a read has come in one domain.
#[derive(Clone, Copy, PartialEq)]
enum DomainProgress {
    BeforeIt,
    /// The domain's transactions from this place on are pending.
    JustAfterIt(BinlogOffset),
    FirstPending(BinlogOffset),
}

impl PendingSearch {
    pub fn new(
        servers: &Servers<'_>,
        progress: &Progress,
        applied: &MariaDbGtidSet,
        logged: &MariaDbGtidSet,
        shown: Option<Position>,
        end: &Position,
    ) -> Self {
        let replicated =
            |last: &MariaDbGtid| servers.replica.filters().replicates_domain(last.domain);
        let wanted = logged.iter().filter(replicated).map(|last| {
            let last_applied = applied.get(last.domain);
            let is_idle = last_applied == Some(last);
            let wanted = Wanted {
                last_applied,
                is_idle,
            };
            (last.domain, wanted)
        });
        let wanted: BTreeMap<_, _> = wanted.collect();
        Self {
            is_in_order: wanted.len() <= 1 || !progress.has_workers,
            is_accepted: progress.status.receiver == IoThread::Running
                && !progress.applied.has_other_channels,
            wanted,
            shown,
            end: end.clone(),
        }
    }

    pub async fn run(&self, servers: &mut Servers<'_>, last_found: &Found) -> Result<Found> {
        if let Some(shown) = self.shown.as_ref().filter(|_| self.is_in_order) {
            let nearby = self.look_nearby(servers, shown).await;
            if let Some(found) = nearby.or_else(|error| unreadable_log(error).map(|_| None))? {
                return Ok(found);
            }
        }
        if let Some((start, readings)) = self.as_last_found(last_found) {
            let readings = self.read(servers, &start, readings).await;
            let found = readings.map(|readings| self.conclude(&readings, None).ok());
            if let Some(found) = found.or_else(|error| unreadable_log(error).map(|_| None))? {
                return Ok(found);
            }
        }
        self.look_in_files(servers).await
    }

    /// The usual case: each domain goes on, at the position that is shown, with the next number.
    async fn look_nearby(
        &self,
        servers: &mut Servers<'_>,
        shown: &Position,
    ) -> Result<Option<Found>> {
        let idle = self.wanted.iter().filter(|(_, wanted)| wanted.is_idle);
        let mut readings = self.unread();
        readings
            .extend(idle.map(|(&domain, _)| (domain, DomainProgress::JustAfterIt(shown.into()))));
        // The start of the last transaction that the position trails.
        let (mut trailed, mut seen, mut bytes) = (None, Vec::new(), 0);
        if *shown != self.end {
            servers.binlog.seek(shown).await?;
        }
        while *shown != self.end && servers.binlog.place() < (&self.end).into() {
            let event = servers.binlog.next().await?;
            bytes += event.raw().len();
            if bytes > NEARBY_BYTES {
                return Ok(None);
            }
            let Some((start, gtid, wanted)) = self.transaction_in(event) else {
                continue;
            };
            let last = wanted.last_applied.map_or(0, |last| last.sequence);
            let reading = readings
                .entry(gtid.domain)
                .or_insert(DomainProgress::BeforeIt);
            if !seen.contains(&gtid.domain) {
                seen.push(gtid.domain);
                *reading = match last.checked_add(1) == Some(gtid.sequence) {
                    true => DomainProgress::JustAfterIt(start),
                    false => DomainProgress::BeforeIt,
                };
            }
            if *reading == DomainProgress::BeforeIt && Some(gtid) == wanted.last_applied {
                trailed = Some(start);
            }
            reading.pass(start, Some(gtid) == wanted.last_applied);
            if readings.values().all(|it| *it != DomainProgress::BeforeIt) {
                break;
            }
        }
        // A position trails only for a moment. Otherwise that was a second use of the GTID.
        if trailed.is_some()
            && servers
                .replica
                .status()
                .await?
                .executed
                .as_ref()
                .map(BinlogOffset::from)
                <= trailed
        {
            return Ok(None);
        }
        if *shown != self.end {
            self.move_on(servers, &mut readings).await?;
        }
        Ok(self.conclude(&readings, None).ok())
    }

    /// Where the last search ended, unless that is long ago.
    fn as_last_found(
        &self,
        last_found: &Found,
    ) -> Option<(Position, BTreeMap<u32, DomainProgress>)> {
        let places = last_found.values().map(|it| it.first_pending);
        let latest = self.shown.as_ref().unwrap_or(&self.end).file_number();
        let start = places.min().filter(|it| it.file + 1 >= latest)?;
        let mut readings = self.unread();
        for (domain, found) in last_found {
            if self.wanted.get(domain)?.last_applied == found.last_applied {
                readings.insert(*domain, DomainProgress::JustAfterIt(found.first_pending));
            }
        }
        Some((start.beside(&self.end.file), readings))
    }

    /// Each file opens with the last GTID of every domain and server, which says where to begin.
    async fn look_in_files(&self, servers: &mut Servers<'_>) -> Result<Found> {
        let mut file = self.shown.as_ref().unwrap_or(&self.end).file_number();
        let mut readings = self.unread();
        // A number that has fallen can make a file's list end below the GTID that came before it.
        let mut may_go_further = true;
        let (mut purged, mut unread, first) = (None, None, file);
        while file > 0 {
            let offset = Position::FIRST_EVENT;
            let start = BinlogOffset { file, offset }.beside(&self.end.file);
            let list = match servers.binlog.find(&start, gtid_list).await {
                // The replica may have applied all of that file, and then needs only later ones.
                Err(error @ StreamError::Purged { .. })
                    if purged.is_none() && file == first && file < self.end.file_number() =>
                {
                    (purged, file) = (Some(error), self.end.file_number());
                    continue;
                }
                Err(error @ StreamError::Purged { .. }) => {
                    if let Some((start, opening)) = unread.filter(|_| purged.is_none()) {
                        readings = self.read(servers, &start, opening).await?;
                    }
                    purged.get_or_insert(error);
                    break;
                }
                list => list?.unwrap_or_default(),
            };
            file -= 1;
            let at_start = |(&domain, wanted): (&u32, &Wanted)| {
                let last = list.iter().rfind(|gtid| gtid.domain == domain);
                match last.copied() == wanted.last_applied {
                    true => (domain, DomainProgress::JustAfterIt((&start).into())),
                    false => (domain, DomainProgress::BeforeIt),
                }
            };
            let opening: BTreeMap<_, _> = self.wanted.iter().map(at_start).collect();
            let is_earlier = |(domain, wanted): (&u32, &Wanted)| {
                let covers = |&gtid: &MariaDbGtid| match wanted.last_applied {
                    Some(last) => covers(gtid, last),
                    None => gtid.domain == *domain,
                };
                opening[domain] == DomainProgress::BeforeIt && list.iter().any(covers)
            };
            if file > 0 && self.wanted.iter().any(is_earlier) {
                unread = Some((start, opening));
                continue;
            }
            unread = None;
            readings = self.read(servers, &start, opening).await?;
            if self.conclude(&readings, None).is_ok() || !std::mem::take(&mut may_go_further) {
                break;
            }
        }

        // A source that does not log what it replicates starts a replica with its GTID all the same.
        let is_accepted = self.is_accepted && self.is_in_order && self.is_passed(servers).await?;
        let accepted = self.shown.as_ref().filter(|_| is_accepted);
        match (
            self.conclude(&readings, accepted.map(BinlogOffset::from)),
            purged,
        ) {
            (Ok(found), _) => Ok(found),
            (Err(_), Some(purged)) => Err(purged.into()),
            (Err(missing), None) => bail!(NotInBinlog(format!(
                "the replica's position is not in the source's binlog: {missing}. The binlog was \
                 reset, or the replica has had transactions from elsewhere; let it apply a \
                 transaction of this source and run again, or if it cannot, run \
                 `st-replication-patcher rejoin --dry-run`"
            ))),
        }
    }

    /// Whether the source has got as far as the replica, with or without logging it. Under
    /// `gtid_ignore_duplicates` it lets a replica connect that is ahead.
    async fn is_passed(&self, servers: &mut Servers<'_>) -> Result<bool> {
        let history = servers.source.gtid_history().await?;
        let known: Vec<MariaDbGtid> = history.split(',').flat_map(str::parse).collect();
        let mut applied = self.wanted.values().filter_map(|it| it.last_applied);
        Ok(applied.all(|last| known.iter().any(|gtid| covers(*gtid, last))))
    }

    /// Reads to the position that is shown, and on until every GTID has been seen.
    async fn read(
        &self,
        servers: &mut Servers<'_>,
        start: &Position,
        mut readings: BTreeMap<u32, DomainProgress>,
    ) -> Result<BTreeMap<u32, DomainProgress>> {
        if *start >= self.end {
            return Ok(readings);
        }
        let shown = self.shown.as_ref().map(BinlogOffset::from);
        servers.binlog.seek(start).await?;
        while servers.binlog.place() < (&self.end).into()
            && (Some(servers.binlog.place()) < shown
                || readings.values().any(|it| *it == DomainProgress::BeforeIt))
        {
            let Some((start, gtid, wanted)) = self.transaction_in(servers.binlog.next().await?)
            else {
                continue;
            };
            let is_it = Some(gtid) == wanted.last_applied;
            let reading = readings
                .entry(gtid.domain)
                .or_insert(DomainProgress::BeforeIt);
            // Of two uses of one GTID, the replica's position says which is meant.
            if is_it && self.is_in_order && Some(start) < shown {
                *reading = DomainProgress::BeforeIt;
            }
            reading.pass(start, is_it);
        }
        self.move_on(servers, &mut readings).await?;
        Ok(readings)
    }

    /// Takes the domains that have shown nothing pending to the boundary that was read to.
    async fn move_on(
        &self,
        servers: &mut Servers<'_>,
        readings: &mut BTreeMap<u32, DomainProgress>,
    ) -> Result<()> {
        while servers.binlog.in_transaction() {
            servers.binlog.next().await?;
        }
        for reading in readings.values_mut() {
            if let DomainProgress::JustAfterIt(place) = reading {
                *place = servers.binlog.place().max(*place);
            }
        }
        Ok(())
    }

    fn unread(&self) -> BTreeMap<u32, DomainProgress> {
        let domains = self.wanted.keys();
        domains
            .map(|&domain| (domain, DomainProgress::BeforeIt))
            .collect()
    }

    fn transaction_in(&self, event: &Event) -> Option<(BinlogOffset, MariaDbGtid, Wanted)> {
        let Some(Gtid::MariaDb(gtid)) = event.begins()?.gtid else {
            return None;
        };
        let start = (&event.start_position()).into();
        Some((start, gtid, *self.wanted.get(&gtid.domain)?))
    }

    /// The error says what was not found.
    fn conclude(
        &self,
        readings: &BTreeMap<u32, DomainProgress>,
        otherwise: Option<BinlogOffset>,
    ) -> Result<Found, String> {
        let position = |(&domain, wanted): (&u32, &Wanted)| {
            let last_applied = wanted.last_applied;
            let first_pending = match readings[&domain] {
                DomainProgress::JustAfterIt(place) | DomainProgress::FirstPending(place) => place,
                DomainProgress::BeforeIt => otherwise.ok_or_else(|| match last_applied {
                    Some(gtid) => format!("it has no transaction {gtid}"),
                    None => format!("it lacks the beginning of domain {domain}"),
                })?,
            };
            let position = DomainPosition {
                last_applied,
                first_pending,
            };
            Ok((domain, position))
        };
        self.wanted.iter().map(position).collect()
    }
}

impl DomainProgress {
    /// Takes in a transaction of the domain, which may be the one that is looked for.
    fn pass(&mut self, start: BinlogOffset, is_it: bool) {
        match *self {
            Self::BeforeIt if is_it => {
                let offset = start.offset + 1;
                *self = Self::JustAfterIt(BinlogOffset { offset, ..start });
            }
            Self::JustAfterIt(place) if start >= place => *self = Self::FirstPending(start),
            _ => {}
        }
    }
}

/// Such a GTID does no harm in a domain that has nothing for it to overtake, as in a ring.
pub async fn require_no_overtaking(servers: &mut Servers<'_>, domains: &[u32]) -> Result<()> {
    if domains.is_empty() {
        return Ok(());
    }
    let logged = servers.source.binlog_state().await?;
    let is_applied = |gtid: &MariaDbGtid| {
        servers.replica.filters().replicates_gtid(*gtid)
            && gtid.server_id != servers.replica.facts().identity.server_id
    };
    match logged
        .into_iter()
        .find(|gtid| domains.contains(&gtid.domain) && is_applied(gtid))
    {
        Some(MariaDbGtid { domain, .. }) => bail!(overtaken(&format!("GTID in domain {domain}"))),
        None => Ok(()),
    }
}

pub fn overtaken(what: &str) -> NotInBinlog {
    NotInBinlog(format!(
        "the replica's {what} may be that of a transaction that it passed over (its own server_id, \
         IGNORE_SERVER_IDS, replicate_events_marked_for_skip, or one that changed nothing), and so \
         does not show how far its parallel workers are; run again when they are idle, or set \
         slave_parallel_threads=0"
    ))
}

/// The GTIDs after which the channel goes on. Under `MASTER_USE_GTID=current_pos` those of a former
/// source include what it wrote itself, if its present source has had that.
pub async fn starting_gtids(
    servers: &mut Servers<'_>,
    progress: &Progress,
    applied: &MariaDbGtidSet,
) -> Result<MariaDbGtidSet> {
    let mut gtids = applied.clone();
    let is_newer = |own: &MariaDbGtid| {
        progress.status.uses_current_pos
            && (applied.get(own.domain)).is_none_or(|last| last.sequence < own.sequence)
    };
    let newer: Vec<_> = progress.applied.written.iter().filter(is_newer).collect();
    if !newer.is_empty() {
        let logged = servers.source.binlog_state().await?;
        let is_logged = |own: &MariaDbGtid| logged.iter().any(|gtid| covers(*gtid, *own));
        newer
            .into_iter()
            .filter(is_logged)
            .for_each(|own| gtids.insert(own));
    }
    Ok(gtids)
}

fn gtid_list(event: &Event) -> Option<Vec<MariaDbGtid>> {
    match event.body() {
        Body::GtidList(list) => Some(list.to_vec()),
        _ => event.begins().map(|_| Vec::new()),
    }
}
