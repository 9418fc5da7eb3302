//! Triggers that only one of the two servers has, or that they define differently.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::checklist::{Checklist, Status, Topic};
use crate::catalog::Triggers;
use crate::connection::Sql;
use crate::dialect::BinlogFormat;
use crate::mysql::Pair;
use crate::quote;
use crate::server::Source;
use crate::settings::Role;
use crate::table::TableName;

/// `tables` are those that both servers have, by their names on the replica and on the source.
pub async fn compare(
    pair: &mut Pair,
    tables: &[(&TableName, &TableName)],
    list: &mut Checklist,
) -> Result<()> {
    // A row event fires no trigger: it carries what the source's have done.
    let status = match pair.source.binlog_format().await? {
        BinlogFormat::Row => Status::Note,
        BinlogFormat::Mixed | BinlogFormat::Statement => Status::Problem,
    };
    let theirs = Triggers::read(&mut pair.source.sql, None).await?;
    let ours = Triggers::read(&mut pair.replica.sql, None).await?;
    let (on_source, on_replica) = (by_table(&theirs), by_table(&ours));
    let (none, mut blind) = (BTreeSet::new(), Vec::new());
    let their_bodies = bodies(&mut pair.source.sql).await?;
    let our_bodies = bodies(&mut pair.replica.sql).await?;
    for &(local, upstream) in tables {
        let at_source = on_source.get(upstream).unwrap_or(&none);
        let at_replica = on_replica.get(local).unwrap_or(&none);
        for &name in at_source.intersection(at_replica) {
            let ours = our_bodies.get(&(local.clone(), name.to_owned()));
            match (ours, their_bodies.get(&(upstream.clone(), name.to_owned()))) {
                (Some(ours), Some(theirs)) if ours == theirs => {}
                (Some(_), Some(_)) => {
                    let message = format!(
                        "the servers define the trigger {} on {local} differently, so a write that \
                         is logged as a statement, or made after a failover, has another effect on \
                         each; unless that is intended, replace the replica's with what `SHOW CREATE \
                         TRIGGER` gives on the source, after `SET sql_log_bin = 0;`",
                        quote::identifier(name)
                    );
                    list.add(Topic::Tables, status, message).table(local);
                }
                (ours, _) => {
                    let role = ours.map_or(Role::Replica, |_| Role::Source);
                    blind.extend((!blind.contains(&role)).then_some(role));
                }
            }
        }
        for (role, only, other_role, may_be_hidden) in [
            (
                Role::Source,
                at_source - at_replica,
                Role::Replica,
                ours.doubt(local).is_some(),
            ),
            (
                Role::Replica,
                at_replica - at_source,
                Role::Source,
                theirs.doubt(upstream).is_some(),
            ),
        ] {
            if may_be_hidden {
                blind.extend((!blind.contains(&other_role)).then_some(other_role));
            } else if !only.is_empty() {
                list.add(Topic::Tables, status, one_sided(local, role, &only))
                    .table(local);
            }
        }
    }
    for role in blind {
        let message = format!(
            "triggers were not compared in full, as the account on the {role} may not see them \
             all; grant it TRIGGER on *.* if you want them compared"
        );
        list.add(Topic::Tables, Status::Note, message);
    }
    Ok(())
}

/// When each trigger fires and what it does, by its table and name. MariaDB can list a trigger and
/// hide its body.
async fn bodies(sql: &mut Sql) -> Result<BTreeMap<(TableName, String), String>> {
    let query = "SELECT EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE, TRIGGER_NAME, ACTION_TIMING, \
                 EVENT_MANIPULATION, ACTION_STATEMENT FROM information_schema.TRIGGERS";
    let rows = sql.rows(query).await?;
    let bodies = rows.iter().filter_map(|row| {
        let table = TableName::new(row.text(0)?, row.text(1)?);
        let statement = row.text(5).filter(|it| !it.is_empty())?;
        let statement = Vec::from_iter(statement.split_whitespace()).join(" ");
        let body = format!("{} {} {statement}", row.text(3)?, row.text(4)?);
        Some(((table, row.text(2)?.into_owned()), body))
    });
    Ok(bodies.collect())
}

fn by_table(triggers: &Triggers) -> BTreeMap<&TableName, BTreeSet<&str>> {
    let mut names = BTreeMap::<_, BTreeSet<&str>>::new();
    for trigger in &triggers.listed {
        names
            .entry(&trigger.table)
            .or_default()
            .insert(&trigger.name);
    }
    names
}

fn one_sided(table: &TableName, role: Role, names: &BTreeSet<&str>) -> String {
    let names = Vec::from_iter(names.iter().map(|name| quote::identifier(name)));
    let (noun, way_out) = (
        if names.len() == 1 {
            "trigger"
        } else {
            "triggers"
        },
        match role {
            Role::Source => "copy what `SHOW CREATE TRIGGER` gives to the replica",
            Role::Replica => "run `DROP TRIGGER` on the replica",
        },
    );
    format!(
        "only the {role} has the {noun} {} on {table}, so a write that is logged as a statement, or \
         made after a failover, has another effect on each server; unless that is intended or the \
         replica has yet to apply the DDL, {way_out} after `SET sql_log_bin = 0;`",
        names.join(", ")
    )
}
