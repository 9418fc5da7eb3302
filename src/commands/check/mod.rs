//! `check`: is this pair ready, and what would be missed? It changes nothing.

mod binlog;
mod checklist;
mod grants;
mod replica;
mod tables;

use std::path::PathBuf;

use anyhow::Result;

use self::checklist::Topic;
pub use self::checklist::{Checklist, Status};
use self::grants::Account;
use self::tables::TableCheck;
use crate::guards::Catalog;
use crate::server::{ClusterMember, Denial, Pair};
use crate::settings::ConnectionArgs;
use crate::table::TableName;

/// The repair that the check is for.
pub struct Intent<'a> {
    pub connection: &'a ConnectionArgs,
    pub error_logs: &'a [PathBuf],
    pub allow_inbound_fks: bool,
    pub wants_table: &'a (dyn Fn(&TableName) -> bool + Sync),
}

pub async fn examine(intent: &Intent<'_>) -> Result<Checklist> {
    let mut list = Checklist::default();
    let mut pair = match Pair::discover(intent.connection).await {
        Ok(pair) => pair,
        Err(error) => return ends_early(error, list),
    };
    describe_connections(&pair, &mut list);

    let mut source_account = Account::read(&mut pair.source).await?;
    let mut replica_account = Account::read(&mut pair.replica).await?;
    binlog::check(&mut pair, intent.connection, &mut source_account, &mut list).await?;
    replica::check_state(&mut pair, &mut list).await?;
    replica::check_errors(&mut pair, intent.error_logs, &mut list).await?;
    let tables = TableCheck {
        pair: &mut pair,
        replica_account: &mut replica_account,
        source_account: &mut source_account,
        allow_inbound_fks: intent.allow_inbound_fks,
        catalog: Catalog::default(),
    };
    tables.run(intent.wants_table, &mut list).await?;
    grants::check_replica(&mut pair, &mut replica_account, &mut list).await?;

    source_account.report(&pair.source, &mut list);
    replica_account.report(&pair.replica, &mut list);
    Ok(list)
}

/// Some reasons for not finding a pair are findings, and not failures of the check.
fn ends_early(error: anyhow::Error, mut list: Checklist) -> Result<Checklist> {
    if let Some(member) = error.downcast_ref::<ClusterMember>() {
        list.add(Topic::Replica, Status::Problem, member);
    } else if let Some(denial) = error.downcast_ref::<Denial>() {
        let Denial {
            role,
            account,
            action,
            ..
        } = denial;
        let message = format!(
            "{account} on the {role} cannot {}; run this, and check again",
            action.purpose()
        );
        list.add(Topic::Grants, Status::Problem, message)
            .fix(denial.grant());
    } else {
        return Err(error);
    }
    Ok(list)
}

fn describe_connections(pair: &Pair, list: &mut Checklist) {
    for sql in [&pair.replica, &pair.source] {
        list.add(
            Topic::Connections,
            Status::Ok,
            format!(
                "{}: {}, {}",
                sql.endpoint(),
                sql.dialect(),
                sql.link().security
            ),
        );
    }
    let channel = match pair.channel() {
        "" => "the default channel".to_owned(),
        name => format!("the channel '{name}'"),
    };
    let positioning = if pair.status.uses_gtid {
        "GTID"
    } else {
        "file and position"
    };
    list.add(
        Topic::Connections,
        Status::Ok,
        format!("the replica follows this source on {channel}, by {positioning}"),
    );
}
