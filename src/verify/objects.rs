//! Compares triggers, views, routines and accounts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use sha2::{Digest, Sha256};
use tokio::join;

use super::tables::{SERVERS_OWN_SCHEMAS, grants};
use super::watch::Watch;
use crate::connection::{Sql, SqlError};
use crate::model::Filters;
use crate::quote;
use crate::report::DifferingObject;
use crate::server::{Replica, Source};
use crate::session::Session;
use crate::table::TableName;

/// A note names no more accounts than this.
const MOST_ACCOUNTS: usize = 20;

/// Each gives the schema, the kind, the name, a trigger's table, the body, and what else defines it.
const TRIGGERS: &str = "SELECT TRIGGER_SCHEMA s, 'trigger', TRIGGER_NAME, EVENT_OBJECT_TABLE, \
    ACTION_STATEMENT, ACTION_TIMING, EVENT_MANIPULATION FROM information_schema.TRIGGERS";
const VIEWS: &str = "SELECT TABLE_SCHEMA s, 'view', TABLE_NAME, NULL, VIEW_DEFINITION, \
    CHECK_OPTION, SECURITY_TYPE FROM information_schema.VIEWS";
const ROUTINES: &str = "SELECT ROUTINE_SCHEMA s, ROUTINE_TYPE, ROUTINE_NAME, NULL, \
    ROUTINE_DEFINITION, IS_DETERMINISTIC, SECURITY_TYPE FROM information_schema.ROUTINES";
/// It adds to the routines.
const PARAMETERS: &str = "SELECT SPECIFIC_SCHEMA s, ROUTINE_TYPE, SPECIFIC_NAME, NULL, DATA_TYPE, \
    ORDINAL_POSITION, PARAMETER_MODE, PARAMETER_NAME, CHARACTER_MAXIMUM_LENGTH, NUMERIC_SCALE \
    FROM information_schema.PARAMETERS";

#[derive(Default)]
pub struct Objects {
    /// With their tables.
    pub triggers: Vec<(TableName, String)>,
    pub others: Vec<DifferingObject>,
    pub remarks: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Object {
    /// By the replica's name for its schema.
    name: TableName,
    kind: String,
    table: Option<TableName>,
}

/// The hashes of what defines an object. `None` if the account may not see its body.
type Definition = Option<BTreeSet<[u8; 32]>>;

/// Without a watch, no DDL counts as pending.
pub async fn compare(session: &mut Session, mut watch: Option<&mut Watch>) -> Result<Objects> {
    let (pair, mut objects) = (&mut session.pair, Objects::default());
    let filters = pair.replica.filters().clone();
    let (source, replica) = (&mut pair.source.sql, &mut pair.replica.sql);
    let accounts = [grants(source).await?, grants(replica).await?];
    let mut queries = Vec::new();
    match accounts.iter().all(|it| it.global(&["TRIGGER"], None)) {
        true => queries.push(TRIGGERS),
        false => objects.remarks.push(
            "triggers were not compared; that takes TRIGGER on *.* on both servers".to_owned(),
        ),
    }
    match accounts.iter().all(|it| it.shows_all_views_and_routines()) {
        true => queries.extend([VIEWS, ROUTINES, PARAMETERS]),
        false => objects.remarks.push(
            "views and routines were not compared; that takes SELECT on *.* on both servers"
                .to_owned(),
        ),
    }
    // A view is stored as the server prints it, with the names of its schemas.
    let prints_views_alike = super::tables::is_same_series(source.dialect(), replica.dialect());
    let (theirs, ours) = join!(
        read(source, &queries, Some(&filters)),
        read(replica, &queries, None)
    );
    let (theirs, ours) = (theirs?, ours?);
    let accounts = match session.engine.policy.filter.tables.is_empty() {
        true => differing_accounts(source, replica).await?,
        false => Vec::new(),
    };
    if let Some(watch) = &mut watch {
        watch.advance(&mut session.servers()).await?;
    }
    let has_ddl_naming = |names: &[&str]| watch.as_ref().is_some_and(|it| it.has_ddl_naming(names));

    let (mut pending, mut unseen) = (0, 0);
    for object in BTreeSet::from_iter(theirs.keys().chain(ours.keys())) {
        let (Object { name, kind, table }, pair) = (object, &mut session.pair);
        let owner = table.as_ref().unwrap_or(name);
        let [schema] = filters.source_schemas(&name.schema)[..] else {
            continue;
        };
        if !session.engine.policy.filter.includes(owner)
            || !filters.replicates(&owner.schema, &owner.name)
        {
            continue;
        }
        let is_legible = kind != "view" || (prints_views_alike && schema == &*name.schema);
        let difference = match (theirs.get(object), ours.get(object)) {
            (Some(Some(theirs)), Some(Some(ours))) if theirs == ours => continue,
            (Some(Some(_)), Some(Some(_))) if is_legible => "the servers define it differently",
            (Some(_), Some(_)) => {
                unseen += 1;
                continue;
            }
            (Some(_), None) => "the replica lacks it",
            (None, _) if !pair.replica.channel().others.is_empty() => continue,
            (None, _) => "only the replica has it",
        };
        if pair.source.logs_schema(schema).await? == Some(false) {
            continue;
        }
        let drops_schema = |word| has_ddl_naming(&["drop", word, schema]);
        if has_ddl_naming(&[kind, &name.name])
            || has_ddl_naming(&["rename", &owner.name])
            || (table.is_some() && watch.as_ref().is_some_and(|it| it.ddl_on(owner).is_some()))
            || drops_schema("database")
            || drops_schema("schema")
        {
            pending += 1;
        } else if let Some(table) = table {
            let trigger = quote::identifier(&name.name);
            objects
                .triggers
                .push((table.clone(), format!("trigger {trigger}: {difference}")));
        } else {
            objects.others.push(DifferingObject {
                kind: kind.clone(),
                name: name.clone(),
                difference,
            });
        }
    }
    let remarks = [
        (
            pending,
            "triggers, views and routines that were not compared, as the replica has yet to apply \
             DDL that names them",
        ),
        (
            unseen,
            "views and routines that were compared by name only, as a server does not show their bodies (that takes SHOW VIEW) or prints them in its own way",
        ),
    ];
    let remarks = remarks.into_iter().filter(|(count, _)| *count > 0);
    objects
        .remarks
        .extend(remarks.map(|(count, what)| format!("{what}: {count}")));

    let accounts = accounts.iter().filter(|(user, _)| !has_ddl_naming(&[user]));
    let mut accounts: Vec<_> = accounts.map(|(_, text)| text.clone()).collect();
    if accounts.len() > MOST_ACCOUNTS {
        let more = accounts.split_off(MOST_ACCOUNTS).len();
        accounts.push(format!("and {more} more"));
    }
    if !accounts.is_empty() {
        objects
            .remarks
            .push(format!("accounts that differ: {}", accounts.join(", ")));
    }
    Ok(objects)
}

/// With `filters`, the names are turned into the replica's.
async fn read(
    sql: &mut Sql,
    queries: &[&str],
    filters: Option<&Filters>,
) -> Result<BTreeMap<Object, Definition>, SqlError> {
    let mut objects = BTreeMap::<Object, Definition>::new();
    for query in queries {
        let query = format!("{query} HAVING CAST(s AS BINARY) NOT IN {SERVERS_OWN_SCHEMAS}");
        sql.scan(&query, &mut |row| {
            let text = |at| row.text(at).unwrap_or_default().into_owned();
            let named = |at| match filters {
                Some(filters) => filters.local_name(&text(0), &text(at)),
                None => TableName::new(text(0), text(at)),
            };
            let mut object = Object {
                name: named(2),
                kind: text(1).to_lowercase(),
                table: row.bytes(3).map(|_| named(3)),
            };
            // Only a view's name is stored as a table's is.
            if object.kind != "view" {
                object.name.name = text(2).into();
            }
            let mut hash = Sha256::new();
            // A dump and its reload may change the space around a body.
            for at in 4..row.names().len() {
                hash.update(text(at).trim());
                hash.update([0]);
            }
            let definition = objects.entry(object).or_insert(Some(BTreeSet::new()));
            definition.take_if(|_| text(4).is_empty());
            definition
                .iter_mut()
                .for_each(|it| _ = it.insert(hash.clone().finalize().into()));
        })
        .await?;
    }
    Ok(objects)
}

/// Each with its user name. The account that this run uses is meant to differ.
async fn differing_accounts(
    source: &mut Sql,
    replica: &mut Sql,
) -> Result<Vec<(String, String)>, SqlError> {
    let (theirs, ours) = match join!(accounts(source), accounts(replica)) {
        (Err(error), _) | (_, Err(error)) if error.is_denied() => return Ok(Vec::new()),
        (theirs, ours) => (theirs?, ours?),
    };
    let mut differing = Vec::new();
    for account @ (user, host) in BTreeSet::from_iter(theirs.keys().chain(ours.keys())) {
        let how = match (theirs.get(account), ours.get(account)) {
            (Some(None), _) | (_, Some(None)) => continue,
            (Some(theirs), Some(ours)) if theirs == ours => continue,
            (Some(_), Some(_)) => "other grants",
            (Some(_), None) => "only on the source",
            (None, _) => "only on the replica",
        };
        let name = format!("{}@{}", quote::string(user), quote::string(host));
        differing.push((user.clone(), format!("{name} ({how})")));
    }
    Ok(differing)
}

/// The grants of each, but for the session's own.
async fn accounts(
    sql: &mut Sql,
) -> Result<BTreeMap<(String, String), Option<BTreeSet<String>>>, SqlError> {
    let own = sql
        .row("SELECT CURRENT_USER()")
        .await?
        .text(0)
        .unwrap_or_default()
        .into_owned();
    let mut accounts = BTreeMap::new();
    for row in sql.rows("SELECT User, Host FROM mysql.user").await? {
        let [user, host] = [0, 1].map(|at| row.text(at).unwrap_or_default().into_owned());
        let mut account = quote::string(&user);
        // MariaDB's roles have no host.
        if !host.is_empty() {
            account += &format!("@{}", quote::string(&host));
        }
        let lines = match sql.rows(&format!("SHOW GRANTS FOR {account}")).await {
            Err(error) if error.is_connection_lost() => return Err(error),
            // It has just been dropped, or was put into the table by hand.
            lines => lines.unwrap_or_default(),
        };
        let without_password = |line: &str| {
            let option = if line.contains(" WITH GRANT OPTION") {
                "+"
            } else {
                ""
            };
            line.split(" IDENTIFIED ")
                .next()
                .unwrap_or_default()
                .to_owned()
                + option
        };
        let lines = lines
            .iter()
            .filter_map(|row| Some(without_password(&row.text(0)?)));
        let is_own = own == format!("{user}@{host}");
        accounts.insert((user, host), (!is_own).then(|| lines.collect()));
    }
    Ok(accounts)
}
