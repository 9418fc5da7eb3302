//! Prints the plan, and refuses beforehand whatever would keep it from being finished.

use std::collections::BTreeSet;

use anyhow::Result;
use indicatif::{HumanBytes, HumanCount};
use tokio::time::Instant;

use super::diagnosis::{Plan, Way};
use super::errant::binlogs;
use super::target::{Target, describe};
use super::{Rejoin, definitions, xa};
use crate::commands::check::CheckedAccount;
use crate::commands::repair::position::objection;
use crate::commands::repair::refusal::{Refused, reason_of, refuse};
use crate::connection::{Sql, current_account, denial_advice};
use crate::dialect::Action;
use crate::model::IoThread;
use crate::mysql::{
    Chain, DROPS_UPDATES, Errant, MAY_DROP_UPDATES, advice_on_super_read_only,
    binds_administrators, is_super_read_only,
};
use crate::premises::{require_mirror, unknown_filter};
use crate::reason::Reason;
use crate::record::BinlogCopies;
use crate::server::{Replica, Server};
use crate::suspects::advice::CANNOT_SEND;
use crate::table::Table;
use crate::verify::{self, Preview, PreviewedTable};
use crate::write::guards;

/// No more tables are named in one line.
const MOST_NAMES: usize = 20;

const TEMPORARY_TABLES: &str = "lost: the temporary tables that sessions on the source have open. A later \
    statement on one stops the replica, or changes a real table of that name; if the application keeps any, \
    have it reconnect first";

/// What is in the way, and what the account on the replica must be able to do.
#[derive(Default)]
struct Demands {
    refusals: Vec<String>,
    actions: Vec<Action>,
}

impl Rejoin<'_> {
    pub(super) async fn preflight(&mut self, plan: &Plan) -> Result<Preview> {
        for finding in &plan.findings {
            self.report.notice(format!("found: {finding}"));
        }
        if let Some(service) = self.session.pair.replica.facts.service() {
            refuse!(
                "{service} lets no account change a replica's position by SQL; move it with the \
                 service's own procedures, and then run `st-replication-patcher verify --repair`"
            );
        }
        // A backlog that only the relay log has cannot be read for its DDL.
        let preview = match verify::preview(self.session, plan.way != Way::Skip).await {
            Ok(preview) => preview,
            Err(error) => {
                let why = reason_of(error)?;
                let advice = "let the replica apply its relay log, and run again";
                return Err(Refused(format!("{why}; {advice}")).into());
            }
        };
        self.print_plan(plan, &preview).await?;

        let mut demands = Demands::default();
        self.check_set_up(plan, &mut demands).await?;
        self.check_room(plan, &mut demands)?;
        self.check_tables(plan, &preview, &mut demands).await?;
        let needs_snapshot = self.needs_snapshot(plan, &preview).await?;
        if needs_snapshot {
            self.report.notice(
                "plan: keep one snapshot open on the source for the comparison, as mysqldump \
                 --single-transaction does",
            );
        }
        self.check_grants(needs_snapshot, &mut demands).await?;
        // A dry run is there to show what the flag would cost.
        if plan.surplus.needs_consent() && !self.args.discard_errant {
            let consent = "what only the replica has would be taken back; save what matters of it on \
                           the source, and then add --discard-errant";
            match self.args.policy.dry_run {
                true => self.report.summary.remarks.push(consent.to_owned()),
                false => demands.refusals.push(consent.to_owned()),
            }
        }
        let Some(last) = demands.refusals.pop() else {
            return Ok(preview);
        };
        self.report.summary.warnings.extend(demands.refusals);
        Err(Refused(last).into())
    }

    async fn print_plan(&mut self, plan: &Plan, preview: &Preview) -> Result<()> {
        let (surplus, mut lines) = (&plan.surplus, Vec::new());
        if surplus.needs_consent() {
            lines.push(format!(
                "lost: the rows are made the source's again, which takes back the rows that only the replica has written, though no account ({})",
                surplus.contents()
            ));
        }
        let replica = &mut self.session.pair.replica;
        if plan.resets_binlogs(replica.dialect()) && replica.facts.writes_binlog {
            let copied = Vec::from_iter(surplus.logged.files.iter().map(|(name, _)| name.clone()));
            let others = match copied.is_empty() {
                true => binlogs(&mut replica.sql).await?.len(),
                false => surplus.logged.other_files,
            };
            lines.push(format!(
                "lost: the replica's own binlogs, as only a reset changes its GTIDs; copied first: {}; not copied: {others}",
                listed(&copied)
            ));
        }
        match &plan.way {
            Way::InPlace => lines.push("plan: keep the position, and skip nothing".to_owned()),
            Way::Archive(start) => lines.push(format!(
                "plan: be the replica's source from {start} until it has caught up, and skip nothing"
            )),
            Way::Skip => {
                let end = self.session.servers().binlog_end().await?;
                let target = Target::at(self.session, end).await?;
                let replica = &mut self.session.pair.replica.sql;
                let skipped = target.skipped(replica, &plan.status, surplus.follows_reset).await?;
                lines.push(format!(
                    "plan: move on to the source's current position, which as of now skips {}",
                    describe(&skipped)
                ));
                if plan.has_statements {
                    lines.push(TEMPORARY_TABLES.to_owned());
                }
                if !plan.status.delay.is_zero() {
                    lines.push(format!(
                        "lost: the replica's older data; it falls back by its delay of {} s again afterwards",
                        plan.status.delay.as_secs()
                    ));
                }
            }
        }
        let names = Vec::from_iter(preview.tables.keys().map(ToString::to_string));
        lines.push(format!(
            "plan: compare about {} rows, copy those that differ, and save what they replace; tables: {}",
            HumanCount(preview.rows),
            listed(&names)
        ));
        if let Some(options) = self.args.policy.filter.as_options() {
            lines.push(format!(
                "lost: the tables that {options} leaves out stay as they are, right or wrong"
            ));
        }
        lines.into_iter().for_each(|line| self.report.notice(line));
        Ok(())
    }

    async fn check_set_up(&mut self, plan: &Plan, demands: &mut Demands) -> Result<()> {
        let mut refuse = |why: &str| demands.refusals.push(why.to_owned());
        if plan.topology.has_second_source {
            refuse(
                "the replica has several sources, so a row that this one lacks may be right; move \
                 this channel by hand, and run `st-replication-patcher verify --repair --channel \
                 NAME`",
            );
        }
        if plan.topology.may_be_ring {
            refuse(
                "the source may replicate from this replica; if it has been promoted, remove its old \
                 channel there with RESET REPLICA ALL (RESET SLAVE ALL), and let the account there \
                 read the replication status",
            );
        }
        if plan.topology.has_replicas && (plan.way == Way::Skip || !plan.surplus.is_empty()) {
            refuse(
                "the replica has replicas of its own, which would get neither the skipped \
                 transactions nor the repairs; point them at another source. Or stop them, and \
                 afterwards run `st-replication-patcher rejoin` and `st-replication-patcher \
                 verify --repair` beside each",
            );
        }
        match Chain::of(&mut self.session.pair).await? {
            Chain::Drops => refuse(DROPS_UPDATES),
            Chain::Unconnected => refuse(MAY_DROP_UPDATES),
            Chain::Whole | Chain::Denied => {}
        }
        if let Some(why) = objection(self.session).await? {
            refuse(why);
        }
        let replica = &mut self.session.pair.replica;
        let filters = replica.filters();
        if let Some(why) = unknown_filter(filters) {
            refuse(&why);
        }
        if filters.hides_rewrites() {
            refuse(&Reason::HiddenRewrites.to_string());
        }
        if let Some(filter) = filters.of_transactions().next() {
            refuse(&format!(
                "under {} the replica is meant to lack some of the source's writes, and a scan cannot \
                 tell which; remove that filter",
                filter.setting()
            ));
        }
        let is_read_only = replica.variables(&["read_only"]).await?.is_on("read_only");
        let is_turned_away =
            (plan.status.receiver_error.iter()).any(|it| CANNOT_SEND.contains(&it.code));
        let is_cut_off = plan.status.receiver == IoThread::Stopped && !is_turned_away;
        if is_cut_off
            && !is_read_only
            && !replica.facts.writes_binlog
            && !self.args.discard_errant
            && self.note.is_none()
        {
            refuse(
                "the replica is writable and its IO thread is stopped, so it may have been promoted, \
                 and it has no binlog to show that; if it was not, run `SET GLOBAL read_only = ON;` on it",
            );
        }
        if !self.args.policy.lift_super_read_only && is_super_read_only(&mut replica.sql).await? {
            refuse(&advice_on_super_read_only(replica.dialect()));
        }
        if let Some(why) = binds_administrators(&mut replica.sql).await? {
            refuse(why);
        }
        if matches!(plan.way, Way::Archive(_))
            && let Err(error) = self.archive_access().await
        {
            refuse(&reason_of(error)?);
        }

        if plan.way == Way::Skip {
            let (pair, deadline) = (
                &mut self.session.pair,
                Instant::now() + self.args.policy.wait,
            );
            let on_source = xa::require_none_on_source(&mut pair.source.sql, deadline).await;
            let on_replica = xa::require_none_on_replica(&mut pair.replica.sql).await;
            for error in [on_source, on_replica].into_iter().filter_map(Result::err) {
                refuse(&reason_of(error)?);
            }
        }

        let actions = &mut demands.actions;
        actions.extend([Action::StartApplier, Action::WriteRows]);
        actions
            .extend((self.session.pair.replica.facts.writes_binlog).then_some(Action::SkipBinlog));
        actions.extend(is_read_only.then_some(Action::WriteUnderReadOnly));
        actions.extend(plan.changes_channel().then_some(Action::ResetReplica));
        let sets_gtids = plan.changes_channel() && matches!(plan.surplus.gtids, Errant::MySql(_));
        actions.extend(sets_gtids.then_some(Action::SetGlobal));
        Ok(())
    }

    fn check_room(&self, plan: &Plan, demands: &mut Demands) -> Result<()> {
        let bytes: u64 = plan.surplus.logged.files.iter().map(|(_, size)| size).sum();
        let copies = BinlogCopies::new(&self.state);
        if bytes > 0 && copies.free_space()? < bytes {
            demands.refusals.push(format!(
                "the copies of the replica's binlogs take {}, and {} has less room; name another \
                 folder with --state-dir",
                HumanBytes(bytes),
                self.state.path().display()
            ));
        }
        Ok(())
    }

    async fn check_tables(
        &mut self,
        plan: &Plan,
        preview: &Preview,
        demands: &mut Demands,
    ) -> Result<()> {
        let (args, skips) = (self.args, plan.way == Way::Skip);
        let (mut repairable, mut by_hand) = (Vec::new(), preview.objects.clone());
        for (name, table) in &preview.tables {
            match table {
                PreviewedTable::Comparable(both, differences) => {
                    for difference in differences {
                        let is_repairable = definitions::is_repairable(difference, both);
                        let list = if is_repairable { &mut repairable } else { &mut by_hand };
                        list.push(format!("{name}: {difference}"));
                    }
                    let pair = &mut self.session.pair;
                    if skips {
                        let others = definitions::partitions_and_checks(pair, both).await?;
                        by_hand.extend(others.iter().map(|it| format!("{name}: {it}")));
                    }
                    // A repair of the schema may bring the foreign keys into line.
                    let theirs = Some(&both[1]).filter(|_| !args.repair_schema);
                    (demands.refusals).extend(require_mirror(&mut pair.replica, &both[0], theirs).await?.err());
                    self.check_guards(&both[0], false, demands).await?;
                }
                PreviewedTable::Unlike(_, theirs) if args.repair_schema => {
                    demands.actions.push(Action::ChangeSchema);
                    if let Some(theirs) = theirs {
                        self.check_guards(theirs, true, demands).await?;
                    }
                }
                PreviewedTable::Unlike(difference, _) => demands.refusals.push(format!(
                    "{name}: {difference}; add --repair-schema, or leave it out with --ignore-tables"
                )),
                PreviewedTable::Unproven(why) => demands.refusals.push(format!("{name}: {why}")),
                PreviewedTable::Sequence(_) | PreviewedTable::Unseen => {}
            }
        }
        if skips {
            by_hand.extend(
                definitions::missing_schemas(&mut self.session.pair, preview, &args.policy.filter)
                    .await?,
            );
        }
        if args.repair_schema && !repairable.is_empty() {
            demands.actions.push(Action::ChangeSchema);
            repairable.clear();
        }
        let ways_out = [
            (repairable, "add --repair-schema to make it the source's"),
            (by_hand, "make it the source's after `SET sql_log_bin = 0;`"),
        ];
        for (differences, way_out) in ways_out {
            for difference in differences {
                match args.keep_definitions {
                    true => self.report.notice(format!("kept: {difference}")),
                    false => (demands.refusals).push(format!(
                        "{difference}; {way_out}, or add --keep-definitions"
                    )),
                }
            }
        }
        let unmatched = args.policy.filter.unmatched(preview.tables.keys());
        let unmatched = unmatched
            .iter()
            .map(|it| format!("--tables names no replicated table with {it}"));
        demands.refusals.extend(unmatched);
        Ok(())
    }

    /// Nothing shows yet which tables have wrong rows, so each must be one that can be written.
    async fn check_guards(
        &mut self,
        table: &Table,
        is_to_come: bool,
        demands: &mut Demands,
    ) -> Result<()> {
        let pair = &mut self.session.pair;
        let hazards = match is_to_come {
            true => pair.source.hazards(table).await?,
            false => pair.replica.hazards(table).await?,
        };
        let refusal = hazards.permit(self.args.policy.allowed).err();
        demands.refusals.extend(refusal.map(|it| it.to_string()));
        if hazards.needs_row_events() {
            demands.actions.push(Action::RunRowEvents);
            let filters = [pair.replica.filters()].into_iter();
            let refusal =
                guards::permit_binlog_statement(table, pair.replica.dialect(), filters).err();
            demands
                .refusals
                .extend(refusal.map(|it| format!("{}: {it}", table.name)));
        }
        if !table.is_transactional() {
            demands.actions.push(Action::LockTables);
            if self.logs_statements().await? {
                demands.refusals.push(format!(
                    "{} uses the {} engine, which has no snapshots, and the source logs statements, which \
                     name no rows; run `SET GLOBAL binlog_format = ROW;` on the source and let its clients \
                     reconnect, or leave the table out with --ignore-tables",
                    table.name, table.engine
                ));
            }
        }
        Ok(())
    }

    async fn check_grants(&mut self, needs_snapshot: bool, demands: &mut Demands) -> Result<()> {
        let pair = &mut self.session.pair;
        let mut on_source = vec![Action::ListBinlogs];
        on_source.extend(
            (needs_snapshot && pair.source.dialect().is_mariadb()).then_some(Action::SkipBinlog),
        );
        match self.args.policy.filter.tables.is_empty() {
            true => [&mut on_source, &mut demands.actions]
                .into_iter()
                .for_each(|it| it.push(Action::ReadRows)),
            // Grants on just those tables are enough, and the preview has read them.
            false => demands.actions.retain(|it| *it != Action::WriteRows),
        }
        demands
            .refusals
            .extend(lacking(&mut pair.source.sql, &on_source).await?);
        demands
            .refusals
            .extend(lacking(&mut pair.replica.sql, &demands.actions).await?);
        Ok(())
    }
}

/// The way out, if the session's account cannot do all of these.
async fn lacking(server: &mut Sql, actions: &[Action]) -> Result<Option<String>> {
    let account = CheckedAccount::read(server).await?;
    let (dialect, role) = (server.dialect(), server.endpoint().role);
    let missing = Vec::from_iter(
        actions
            .iter()
            .copied()
            .filter(|it| !account.is_granted(server, *it)),
    );
    let missing = missing.into_iter();
    let purposes = Vec::from_iter(BTreeSet::from_iter(missing.clone().map(Action::purpose)));
    if purposes.is_empty() {
        return Ok(None);
    }
    let privileges = BTreeSet::from_iter(missing.flat_map(|it| dialect.privileges(it)).copied());
    let advice = denial_advice(
        role,
        &Vec::from_iter(privileges),
        &current_account(server).await?,
    );
    Ok(Some(format!(
        "the account on the {role} cannot {}; {advice}",
        purposes.join(", ")
    )))
}

fn listed(names: &[String]) -> String {
    match names.split_at_checked(MOST_NAMES) {
        _ if names.is_empty() => "none".to_owned(),
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
