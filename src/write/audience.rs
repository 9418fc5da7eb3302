//! Who would receive a write on the source, and whether they can all take it.

use std::sync::Arc;

use anyhow::Result;
use protocol::MariaDbGtidSet;

use super::{Fault, Repair};
use crate::fake_replica::REPORTED_HOST;
use crate::link::Link;
use crate::server::{Action, Receiver, ReplicaStatus, Variables, explain_denial};
use crate::suspects::error_log::hidden_errors;

const MISSING_ROW: &str = "1032";

pub struct Audience {
    /// Why nothing may be written on the source.
    objection: Option<Arc<str>>,
    skips_missing_rows: bool,
    /// The source logs in several GTID domains, which a replica applies in any order.
    pub may_reorder: bool,
}

impl Audience {
    pub async fn read(link: &mut Link, allow_unchecked_replicas: bool) -> Result<Self> {
        let objection = match objection(link).await? {
            None if !allow_unchecked_replicas => unchecked_replicas(link).await?.map(|which| {
                format!(
                    "{which}; a replica that lacks the row and does not skip error 1032 would stop \
                     on the rewrite, so check them and add --allow-unchecked-replicas"
                )
            }),
            objection => objection,
        };
        let pair = &mut link.pair;
        let errors = hidden_errors(&mut pair.replica, &pair.status.channel).await?;
        let mut skipped = errors.skipped_codes.iter().flat_map(|list| list.split(','));
        let names = ["gtid_binlog_pos", "gtid_domain_id"];
        let variables = Variables::read(&mut pair.source, &names).await?;
        let logged: MariaDbGtidSet = variables.parse(names[0]).unwrap_or_default();
        let own_domain = variables.parse(names[1]);
        Ok(Self {
            objection: objection.map(Into::into),
            skips_missing_rows: errors.idempotent
                || skipped.any(|code| code == MISSING_ROW || code.eq_ignore_ascii_case("all")),
            may_reorder: logged.iter().any(|gtid| Some(gtid.domain) != own_domain),
        })
    }

    pub fn permit(&self, repairs: &[Repair]) -> Result<(), Fault> {
        if let Some(objection) = &self.objection {
            return Err(Fault::Refused(objection.clone()));
        }
        if !self.skips_missing_rows && repairs.iter().any(|repair| repair.old.is_none()) {
            return Err(Fault::refused(
                "the replica lacks the row and does not skip error 1032, so the source's delete \
                 would stop it; use --repair-on local",
            ));
        }
        Ok(())
    }
}

async fn objection(link: &mut Link) -> Result<Option<String>> {
    let status = link.status().await?;
    let instead = |cause: &str| Ok(Some(format!("{cause}; use --repair-on local")));
    if !status.applier_running {
        return instead("the applier is stopped, so a write on the source would not reach it");
    } else if status.receiver == Receiver::Stopped {
        return instead("the receiver is stopped, so a write on the source would not reach it");
    } else if link.pair.source_facts.cluster.is_some() {
        return instead("the source is a cluster member, whose peers cannot be inspected");
    }
    let source = &mut link.pair.source;
    match ReplicaStatus::read_all(source).await {
        Ok(channels) if channels.is_empty() => Ok(None),
        Ok(_) => {
            instead("the source is itself a replica, and a write there would be an errant GTID")
        }
        Err(error) => Err(explain_denial(source, Action::ReadReplicaStatus, error).await),
    }
}

/// Describes the other replicas that the write would reach, if there may be any.
async fn unchecked_replicas(link: &mut Link) -> Result<Option<String>> {
    let pair = &mut link.pair;
    let own_id = pair.replica_facts.identity.server_id;
    for (role, sql) in [("source", &mut pair.source), ("replica", &mut pair.replica)] {
        let listed = match sql.rows(sql.dialect().show_replicas()).await {
            Err(error) if error.is_denied() => {
                return Ok(Some(format!(
                    "the account may not list the replicas of the {role}"
                )));
            }
            listed => listed?,
        };
        let others: Vec<String> = listed
            .iter()
            .filter(|row| row.parse(0) != Some(own_id))
            .filter(|row| row.text(1).as_deref() != Some(REPORTED_HOST))
            .filter_map(|row| Some(row.text(0)?.into_owned()))
            .collect();
        if !others.is_empty() {
            return Ok(Some(format!(
                "the {role} has replicas that cannot be inspected (server ids {})",
                others.join(", ")
            )));
        }
    }
    Ok(None)
}
