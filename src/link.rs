//! The open connections to a replica and its source, through which all evidence is read.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use protocol::Position;

use crate::fake_replica::StreamOptions;
use crate::guards::Catalog;
use crate::history::Tape;
use crate::premises::Evidence;
use crate::server::{
    DomainPosition, Pair, Progress, ReplicaGauge, ReplicaStatus, SourceGauge, Topology, binlog_end,
    count_resets,
};
use crate::suspects::locate::Clocks;
use crate::table::TableName;

/// How long what was learnt about settings, triggers and foreign keys is taken to hold.
const FACTS_LIFETIME: Duration = Duration::from_secs(5);

/// A read must not queue behind an `ALTER` for as long as that takes.
const READ_SETTINGS: &str = "SET SESSION lock_wait_timeout = 2";

pub struct Link {
    pub pair: Pair,
    pub tape: Tape,
    /// The replica's.
    pub catalog: Catalog,
    pub replica_gauge: ReplicaGauge,
    pub source_gauge: SourceGauge,
    /// For a process that would rather give a round up than let one transaction take its memory.
    pub most_suspects: Option<usize>,
    /// Without that right, each look at the binlog's end costs a dump.
    pub may_ask_for_end: bool,
    pub evidence: Evidence,
    /// Where the replica was last found in each of MariaDB's domains.
    pub last_found: BTreeMap<u32, DomainPosition>,
    /// The source's count of `RESET` statements when the tape was last known to be good.
    resets: u64,
    topology: Option<Topology>,
    clocks: Option<Clocks>,
}

impl Link {
    pub async fn new(mut pair: Pair, stream: StreamOptions) -> Result<Self> {
        pair.replica.run(READ_SETTINGS).await?;
        pair.source.run(READ_SETTINGS).await?;
        Ok(Self {
            tape: Tape::new(pair.source.endpoint().clone(), stream),
            catalog: Catalog::default(),
            replica_gauge: gauge(&mut pair).await?,
            source_gauge: SourceGauge::default(),
            most_suspects: None,
            may_ask_for_end: true,
            evidence: Evidence::default(),
            last_found: BTreeMap::new(),
            resets: count_resets(&mut pair.source).await?,
            topology: None,
            clocks: None,
            pair,
        })
    }

    /// Forgets cached facts that have grown old.
    pub async fn refresh(&mut self) -> Result<()> {
        if self.replica_gauge.read_at.elapsed() > FACTS_LIFETIME {
            let fresh = gauge(&mut self.pair).await?;
            let old = std::mem::replace(&mut self.replica_gauge, fresh);
            self.replica_gauge.deductions = old.deductions;
            self.catalog.invalidate();
            (self.topology, self.clocks) = (None, None);
        }
        Ok(())
    }

    pub async fn progress(&mut self) -> Result<Progress> {
        Ok(self.replica_gauge.progress(&mut self.pair.replica).await?)
    }

    pub async fn status(&mut self) -> Result<ReplicaStatus> {
        Ok(ReplicaStatus::read(&mut self.pair.replica, &self.pair.status.channel).await?)
    }

    pub async fn topology(&mut self) -> Result<Topology> {
        match self.topology {
            Some(topology) => Ok(topology),
            None => Ok(*self.topology.insert(Topology::read(&mut self.pair).await?)),
        }
    }

    pub async fn clocks(&mut self) -> Result<Clocks> {
        if let Some(clocks) = &self.clocks {
            return Ok(clocks.clone());
        }
        let clocks = Clocks::read(&mut self.pair).await?;
        Ok(self.clocks.insert(clocks).clone())
    }

    /// Where the source's binlog ends now.
    pub async fn source_end(&mut self) -> Result<Position> {
        let end = self.find_source_end().await?;
        // A dump can outlive a reset, and the tape would then give old events for new positions.
        ensure!(
            !self.tape.is_open() || self.tape.reached() <= (&end).into(),
            "the source's binlog has been reset: it ends at {end}, before what was read of it"
        );
        // The new log may have outgrown the old one since the last look.
        let resets = count_resets(&mut self.pair.source).await?;
        if resets != self.resets {
            ensure!(
                self.tape.is_unchanged().await?,
                "the source's binlog has been reset: it no longer holds what was read of it"
            );
            self.evidence.forget_history();
            self.last_found.clear();
            self.resets = resets;
        }
        Ok(end)
    }

    async fn find_source_end(&mut self) -> Result<Position> {
        if self.may_ask_for_end {
            match binlog_end(&mut self.pair.source).await {
                Err(error) if error.is_denied() => self.may_ask_for_end = false,
                outcome => return Ok(outcome?),
            }
        }
        let received = self.progress().await?.status.received;
        self.tape.probe_end(received).await
    }

    /// The replica's name for a table of the source.
    pub fn local_name(&self, schema: &str, table: &str) -> TableName {
        let filters = &self.pair.filters;
        let schema = filters.stored_name(schema);
        let schema = filters.stored_name(filters.rewrite(&schema));
        TableName::new(&*schema, &*filters.stored_name(table))
    }
}

async fn gauge(pair: &mut Pair) -> Result<ReplicaGauge> {
    let channels = pair.other_channels.len() + 1;
    let mut gauge = ReplicaGauge::new(&mut pair.replica, &pair.status.channel, channels).await?;
    gauge.bind_to(pair.source_facts.identity.server_id, &pair.status);
    Ok(gauge)
}
