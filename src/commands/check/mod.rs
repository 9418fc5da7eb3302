//! `check`: is this pair ready, and what would be missed? It changes nothing.

mod binlog;
mod checklist;
mod columns;
mod constraints;
mod definitions;
mod expressions;
mod grants;
mod partitions;
mod premises;
mod replica;
mod storage;
mod tables;
mod terms;
mod triggers;

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;

use self::checklist::{Checklist, Status, Topic};
pub use self::grants::CheckedAccount;
use self::tables::TableCheck;
use crate::catalog::{Allowed, Catalog};
use crate::connection::Denial;
use crate::model::ClusterMember;
use crate::mysql::Pair;
use crate::report::{Exit, Format};
use crate::server::{Replica, type_conversions};
use crate::session::options::RecordArgs;
use crate::settings::ConnectionArgs;
use crate::table::TableFilter;

#[derive(clap::Args)]
#[command(
    mut_arg("allow_triggers", |arg| arg.help("Judge tables with triggers as a repair with this option would")),
    mut_arg("allow_inbound_fks", |arg| arg.help("Judge tables that foreign keys point at as a \
         repair with this option would")),
    mut_arg("state_dir", |arg| arg.help("The folder in which rejoin keeps its state [default: ~/.st-replication-patcher]")),
    mut_arg("patch_log", |arg| arg.hide(true))
)]
pub struct CheckArgs {
    /// The replica's error log, if a repair will be given one
    #[arg(long, value_name = "PATH")]
    log_error: Vec<PathBuf>,

    #[command(flatten)]
    filter: TableFilter,

    #[command(flatten)]
    allowed: Allowed,

    #[command(flatten)]
    connection: ConnectionArgs,

    #[command(flatten)]
    records: RecordArgs,
}

pub async fn run(args: CheckArgs) -> Result<Exit> {
    let list = examine(&args).await?;
    let mut out = Vec::new();
    match args.records.format {
        Format::Text => list.write_text(&mut out)?,
        Format::Json => list.write_json(&mut out)?,
    }
    super::print(&out)?;
    Ok(match list.count(Status::Problem) {
        0 => Exit::Clean,
        _ => Exit::Unsettled,
    })
}

async fn examine(args: &CheckArgs) -> Result<Checklist> {
    let mut list = Checklist::default();
    let mut pair = match Pair::discover(&args.connection).await {
        Ok(pair) => pair,
        Err(error) => return ends_early(error, list),
    };
    describe_connections(&pair, &mut list);

    let mut source_account = CheckedAccount::read(&mut pair.source.sql).await?;
    let mut replica_account = CheckedAccount::read(&mut pair.replica.sql).await?;
    binlog::check(&mut pair, &args.connection, &mut source_account, &mut list).await?;
    premises::check_history(&mut pair, &args.connection, &mut list).await?;
    premises::check_chain(&mut pair, &mut list).await?;
    replica::check_threads(&mut pair, &mut list).await?;
    replica::check_errant(&mut pair, &mut list).await?;
    if let Err(error) = args.records.recognise(&mut pair).await {
        list.add(Topic::Replica, Status::Problem, format!("{error:#}"));
    }
    replica::check_rejoin(&pair, &args.records, &mut list);
    replica::check_writable(&mut pair, &mut list).await?;
    premises::check_filters(&pair, &mut list);
    replica::check_writers(&mut pair, &mut replica_account, &mut list).await?;
    replica::check_errors(&mut pair, &args.log_error, &mut list).await?;
    let tables = TableCheck {
        conversions: type_conversions(&mut pair.replica).await?,
        logged_schemas: HashMap::new(),
        pair: &mut pair,
        replica_account: &mut replica_account,
        source_account: &mut source_account,
        allowed: args.allowed,
        catalog: Catalog::default(),
    };
    tables.run(&args.filter, &mut list).await?;
    grants::check_replica(&mut pair, &mut replica_account, &mut list).await?;

    source_account.report(&pair.source.sql, &mut list);
    replica_account.report(&pair.replica.sql, &mut list);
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
    for sql in [&pair.replica.sql, &pair.source.sql] {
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
    let positioning = if pair.replica.channel().status.uses_gtid {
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
