//! One process of the tool: the real engine, driver and local writer, used as the modes use them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use protocol::Position;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::connection::{Network, ReplicaConnection, SourceBinlog, SourceConnection, error_record};
use super::model::data::TableId;
use super::model::replica::LoggedError;
use super::reports::Reports;
use super::scan;
use super::setup::one_of;
use crate::catalog::Allowed;
use crate::engine::{Conclusion, Engine, Limits, Policy};
use crate::premises::first_pending::unreadable_log;
use crate::record::{ChannelId, SavedRows, StateDir, WriteTarget};
use crate::rule::OnContradiction;
use crate::server::{BinlogCursor, Servers};
use crate::suspects::error_log::{ErrorId, ErrorRecord};
use crate::suspects::{Errors, Origin, Sweep, TableScan};
use crate::table::TableFilter;
use crate::write::LocalWriter;

#[derive(Clone, Debug)]
pub enum Mode {
    Errors,
    Audit(Option<Position>),
    /// Repairs what a stopped applier failed on and what lies ahead of it, and starts it.
    Resume,
    /// Compares whole tables.
    Scan,
}

/// The errors that are handled, which outlasts a process.
pub type PatchLog = BTreeSet<ErrorId>;

pub struct Tool {
    network: Arc<Network>,
    engine: Engine,
    source: SourceConnection,
    replica: ReplicaConnection,
    binlog: BinlogCursor,
    pub reports: Reports,
}

impl Tool {
    pub fn start(network: &Arc<Network>) -> Self {
        let mut world = network.world();
        world.note(format_args!("== the tool starts"));
        let (source, resets) = (world.replica.source, world.source().resets());
        let policy = Policy {
            only_compares: false,
            dry_run: false,
            on_contradiction: OnContradiction::Refuse,
            filter: TableFilter::default(),
            patience: Duration::from_millis(one_of(&mut world.rng, &[20, 150])),
            limits: Limits::default(),
            most_suspects: None,
            needs_replication: world.rng.bool(),
        };
        let retention = one_of(&mut world.rng, &[0, 4 << 10, 1 << 20]);
        let keeps_copy = world.rng.bool();
        drop(world);
        let state = StateDir::new(&network.state_dir);
        let saved = SavedRows::new(&state, &ChannelId::new("replica", ""), WriteTarget::Local);
        let allowed = Allowed {
            allow_triggers: true,
            allow_inbound_fks: true,
        };
        let writer = Box::new(LocalWriter::new(saved, allowed));
        let mut binlog =
            BinlogCursor::new(Box::new(SourceBinlog::new(network, source)), resets as u64);
        binlog.retain(retention);
        if keeps_copy {
            binlog.keep_copy();
        }
        Self {
            engine: Engine::new(
                policy,
                writer,
                CancellationToken::new(),
                watch::channel(false).1,
            ),
            source: SourceConnection::open(network, source),
            replica: ReplicaConnection::open(network),
            binlog,
            reports: Reports::new(network),
            network: network.clone(),
        }
    }

    pub async fn run(&mut self, mode: &Mode, patch_log: &mut PatchLog) -> Result<()> {
        self.network.world().note(format_args!("== {mode:?}"));
        self.reports.begin_mode();
        match mode {
            Mode::Audit(from) => {
                _ = self
                    .round(Sweep::audit(from.clone(), None, None), false)
                    .await?
            }
            Mode::Errors => {
                let mut errors = self.logged_errors(patch_log);
                errors.extend(self.replica.stopping_errors().await?);
                self.repair(errors, false, patch_log).await?;
            }
            Mode::Scan => {
                let tables = self.network.world().setup.tables();
                for table in tables {
                    self.scan(table).await?;
                }
            }
            Mode::Resume => {
                let errors = self.replica.stopping_errors().await?;
                let is_stopped = !errors.is_empty();
                self.repair(errors, true, patch_log).await?;
                let backlog = self.round(Sweep::backlog(None, None), true).await?;
                self.reports.is_all_settled &= backlog.postponed.is_empty();
                if is_stopped {
                    self.engine.forget_stop();
                    self.replica.start_applier().await?;
                }
            }
        }
        if self.reports.is_all_settled {
            let world = &mut *self.network.world();
            world.oracle.require_no_new_orphans(&world.replica);
        }
        Ok(())
    }

    /// All of it is one round to the oracle.
    async fn scan(&mut self, table: TableId) -> Result<()> {
        self.reports.begin_round();
        let servers = &mut Servers {
            source: &mut self.source,
            replica: &mut self.replica,
            binlog: &mut self.binlog,
        };
        let read = scan::read(servers, table, self.engine.policy.patience).await;
        let Some(scanned) = read.or_else(|error| unreadable_log(error).map(|_| None))? else {
            self.reports.is_all_settled = false;
            return Ok(());
        };
        let definition = scanned.definition.clone();
        if scanned.changed.is_some() || !scanned.differing.is_empty() {
            let origin = TableScan::new(vec![scanned].into());
            self.engine.run(servers, origin, &mut self.reports).await?;
            self.network.world().oracle.require_reported();
        }
        if self.reports.is_all_settled {
            self.reports.check_proven(&definition, &scan::keys(table));
        }
        Ok(())
    }

    /// The skipped errors that are not handled yet.
    fn logged_errors(&self, patch_log: &PatchLog) -> Vec<ErrorRecord> {
        let world = self.network.world();
        let lines = world.replica.error_log.iter().enumerate();
        let skipped = lines.filter(|(_, LoggedError { failure, .. })| {
            let number = failure.logged.transaction.number;
            failure.is_skipped || world.replica.applier.skipped.contains(&number)
        });
        let records = skipped.map(|(line, error)| error_record(&world.setup, line, error));
        records.filter(|it| !patch_log.contains(&it.id)).collect()
    }

    async fn repair(
        &mut self,
        errors: Vec<ErrorRecord>,
        is_ahead: bool,
        patch_log: &mut PatchLog,
    ) -> Result<()> {
        if errors.is_empty() {
            return Ok(());
        }
        let conclusion = self.round(Errors(errors.into()), is_ahead).await?;
        self.reports.is_all_settled &= conclusion.deferred.is_empty();
        for (error, _) in conclusion
            .handled
            .iter()
            .filter(|(it, _)| !it.is_from_status())
        {
            self.reports.check_handled(error);
            patch_log.insert(error.id);
        }
        Ok(())
    }

    async fn round(&mut self, origin: impl Origin + 'static, is_ahead: bool) -> Result<Conclusion> {
        self.reports.begin_round();
        let servers = &mut Servers {
            source: &mut self.source,
            replica: &mut self.replica,
            binlog: &mut self.binlog,
        };
        let conclusion = match is_ahead {
            true => {
                self.engine
                    .run_ahead(servers, origin, &mut self.reports)
                    .await
            }
            false => self.engine.run(servers, origin, &mut self.reports).await,
        };
        self.network.world().oracle.require_reported();
        conclusion
    }
}
