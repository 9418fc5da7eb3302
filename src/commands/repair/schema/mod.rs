//! `--repair-schema`: gives a replica the definitions that the source had at its position.
//!
//! Every plan is made from what the two servers show, so a run that was killed is simply run
//! again. Nothing that holds data is dropped, and rows are written only by `verify`.

mod accounts;
mod alteration;
mod definition;
mod pending;
mod plan;
mod programs;
mod stop;
mod tables;
mod unfilled;
mod whole;

use anyhow::Result;

use super::position::{Note, Pass};
use super::refusal::refuse;
use crate::catalog::Allowed;
use crate::model::{LocalWriteRisk, Topology};
use crate::mysql::{advice_on_super_read_only, is_super_read_only};
use crate::report::Report;
use crate::server::{Replica, Server};
use crate::session::Session;
use alteration::Depth;
pub use definition::{Definition, KeyKind};
use plan::{Plan, Planner};
pub use stop::{Stop, is_about_schema};
use unfilled::Unfilled;
pub use unfilled::{complete_verified, settle};
pub use whole::{repair_all, repair_in_standstill};

/// What the operator has permitted.
#[derive(Clone, Copy)]
pub struct Permission {
    pub repairs_schema: bool,
    allowed: Allowed,
}

impl Permission {
    pub fn new(repairs_schema: bool, allowed: Allowed) -> Self {
        Self {
            repairs_schema,
            allowed,
        }
    }
}

/// Removes the cause of a stop. [`fill`] must follow before the applier is started.
pub async fn remedy(
    session: &mut Session,
    stop: Stop<'_>,
    permission: Permission,
    report: &mut Report,
) -> Result<()> {
    require_sole_writer(session).await?;
    let mut planner = Planner::new(session, permission.allowed).await?;
    if planner.is_short_of_failed_ddl(stop.message) {
        report.notice(
            "the parallel workers have not applied everything before that statement, which a \
             start of the SQL thread does",
        );
        if !permission.repairs_schema {
            refuse!(
                "start the SQL thread and run again to see what it takes, or add --repair-schema"
            );
        }
        report.summary.has_planned_changes |= planner.session.engine.policy.dry_run;
        return Ok(());
    }
    let passed = planner.remove_stop(stop).await?;
    // Without the flag, the statements are printed whatever other flags they will need.
    let fillable = planner.require_fillable().await;
    let is_printed = !permission.repairs_schema || planner.session.engine.policy.dry_run;
    if is_printed {
        planner.add_triggers().await?;
    }
    let (plan, backlog) = planner.conclude().await?;
    let pass = match passed.and_then(|ddl| Some((ddl.transaction.gtid, ddl.start, ddl.end?))) {
        Some((gtid, start, end)) => Some(Pass::prove(session, &backlog, gtid, start..end).await?),
        None => None,
    };
    if is_printed {
        plan.print(report);
        print_rest(&plan, pass.as_ref(), report);
    }
    fillable?;
    if !permission.repairs_schema {
        refuse!("add --repair-schema to have the statements above run");
    } else if is_printed {
        report.summary.has_planned_changes = true;
        return Ok(());
    }

    unlock(session).await?;
    Unfilled::add(session, &plan.unfilled)?;
    plan.run(session, &backlog.progress.status, report).await?;
    if !plan.is_empty() || pass.is_some() {
        name_replicas_below(session, report).await?;
    }
    let Some(pass) = pass else {
        return Ok(());
    };
    // The effect is proven by there being nothing left to do for it.
    let mut planner = Planner::new(session, permission.allowed).await?;
    planner.prove_effect(stop, pass.start()).await?;
    let (left, _) = planner.conclude().await?;
    if !left.is_empty() {
        left.print(report);
        refuse!(
            "its effect is not there even now, as the statements above show; make the change \
             yourself, after `SET sql_log_bin = 0;`"
        );
    }
    pass.run(session, report).await
}

fn print_rest(plan: &Plan, pass: Option<&Pass>, report: &mut Report) {
    if let Some(pass) = pass {
        report.notice(format!(
            "would then record the statement at {} as applied: {};",
            pass.start(),
            pass.statements().join("; ")
        ));
    }
    if plan.is_empty() && plan.unfilled.is_empty() && pass.is_none() {
        report.notice("no definition needs a change now; would start the SQL thread");
    }
    for entry in &plan.unfilled {
        report.notice(format!(
            "would verify {}, repair its rows, and then add any unique key or check that it lacks",
            entry.name()
        ));
    }
}

impl Planner<'_> {
    /// For a plan that is only printed. A real run creates them once the rows are in place.
    async fn add_triggers(&mut self) -> Result<()> {
        let new = self.plan.unfilled.iter().filter(|it| it.lacks_triggers);
        for name in Vec::from_iter(new.map(Unfilled::name)) {
            self.copy_triggers(&name).await?;
        }
        Ok(())
    }
}

/// Finishes the tables that this run or an earlier one has created or altered.
pub async fn fill(
    session: &mut Session,
    permission: Permission,
    report: &mut Report,
) -> Result<()> {
    let Some(due) = Unfilled::load(session)?
        .into_iter()
        .find(|it| !it.is_applying)
    else {
        return Ok(());
    };
    if !permission.repairs_schema {
        refuse!(
            "an earlier run has left {} unfinished; add --repair-schema",
            due.name()
        );
    } else if session.engine.policy.dry_run {
        report.summary.has_planned_changes = true;
        report.notice(format!(
            "would finish {}, which an earlier run has left",
            due.name()
        ));
        return Ok(());
    }
    unlock(session).await?;
    unfilled::fill(session, permission.allowed, report).await
}

/// A warning that names the tables whose rows are yet to be proven, if there are any.
pub fn unfilled_tables(session: &Session) -> Result<Option<String>> {
    let names = Vec::from_iter(
        Unfilled::load(session)?
            .iter()
            .map(|it| it.name().to_string()),
    );
    Ok((!names.is_empty()).then(|| {
        format!(
            "do not rely on the rows of {} until `--resume --repair-schema` has ended without a warning",
            names.join(", ")
        )
    }))
}

/// A definition that differs may be another writer's.
async fn require_sole_writer(session: &mut Session) -> Result<()> {
    if session.engine.writer.capabilities().reaches_other_replicas {
        refuse!("definitions are repaired only on the replica; leave --repair-on out");
    }
    let pair = &mut session.pair;
    let topology = Topology::read(&mut pair.source, &mut pair.replica).await?;
    let mut status = pair.replica.status().await?;
    status.applier_running |= session.engine.holds_applier;
    match LocalWriteRisk::within(topology, &mut pair.replica, &status).await? {
        Some(LocalWriteRisk::MaybePromoted)
            if !status.has_both_threads_stopped() && Note::load(session, &status)?.is_some() =>
        {
            Ok(())
        }
        Some(risk) => {
            refuse!(
                "{risk}, so its definitions need not be this source's; change them yourself if \
                 they should be, after `SET sql_log_bin = 0;`"
            )
        }
        None => Ok(()),
    }
}

async fn unlock(session: &mut Session) -> Result<()> {
    let (engine, mut servers) = session.parts();
    engine.writer.make_writable(&mut servers).await?;
    if is_super_read_only(&mut session.pair.replica.sql).await? {
        refuse!(
            "{}",
            advice_on_super_read_only(session.pair.replica.dialect())
        );
    }
    Ok(())
}

async fn name_replicas_below(session: &mut Session, report: &mut Report) -> Result<()> {
    let replica = &mut session.pair.replica;
    if !replica.has_replicas().await? {
        return Ok(());
    }
    let ids = match replica.registered_replicas().await {
        Err(error) if error.is_denied() => Vec::new(),
        ids => ids?,
    };
    let ids = Vec::from_iter(ids.iter().map(ToString::to_string)).join(", ");
    let named = if ids.is_empty() {
        ids
    } else {
        format!(" (server_id {ids})")
    };
    report.notice(format!(
        "this replica's own replicas{named} do not get these changes; run `st-replication-patcher \
         --resume --repair-schema` beside any that stops, and `st-replication-patcher verify \
         --repair --repair-schema` beside each"
    ));
    Ok(())
}
