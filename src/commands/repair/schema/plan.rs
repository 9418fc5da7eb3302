//! The statements that change a replica's schema, and the proofs that they rest on.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use protocol::Position;

use super::pending::{Pending, Subject};
use super::unfilled::Unfilled;
use crate::catalog::Allowed;
use crate::commands::repair::backlog::Backlog;
use crate::commands::repair::position::require_unmoved;
use crate::commands::repair::refusal::refuse;
use crate::connection::{Sql, explain_denial};
use crate::dialect::Action;
use crate::model::{GtidProgress, ReplicaStatus};
use crate::mysql::prepare_replica_session;
use crate::premises::unknown_filter;
use crate::quote;
use crate::reason::Reason;
use crate::report::Report;
use crate::secrets::redact;
use crate::server::{Replica, Server, Source};
use crate::session::Session;
use crate::table::TableName;

/// Names and labels are sent as text. Without a strict mode, a value that does not fit its new
/// type is cut and not an error; it has been saved, and is repaired next.
pub const SETTINGS: &str = "SET NAMES utf8mb4, SESSION sql_mode = 'NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES', foreign_key_checks = 0";
/// A statement that waits for its table holds up every later reader of it.
const LOCK_WAIT: &str = "SET SESSION lock_wait_timeout = 5";

#[derive(Clone)]
struct Step {
    sql: String,
    /// The same less any password.
    shown: String,
}

#[derive(Clone, Default)]
pub struct Plan {
    steps: Vec<Step>,
    /// The tables whose rows are verified afterwards.
    pub unfilled: Vec<Unfilled>,
    /// The schemas that it creates.
    pub schemas: Vec<String>,
    /// The tables that the foreign keys of its tables point at.
    pub parents: Vec<TableName>,
    pub remarks: Vec<String>,
    /// The schema that takes in what is set aside of each other one.
    aside: BTreeMap<Arc<str>, String>,
}

pub struct Planner<'a> {
    pub session: &'a mut Session,
    pub backlog: Backlog,
    pub pending: Pending,
    pub allowed: Allowed,
    /// Where the statement starts that is to count as applied.
    pub passed: Option<Position>,
    pub plan: Plan,
    relied_on: Vec<Subject>,
}

impl<'a> Planner<'a> {
    pub async fn new(session: &'a mut Session, allowed: Allowed) -> Result<Self> {
        let pair = &mut session.pair;
        if let Some(why) = unknown_filter(pair.replica.filters()) {
            refuse!("{why}");
        } else if pair.replica.filters().hides_rewrites() {
            refuse!("{}", Reason::HiddenRewrites);
        } else if pair.source.dialect().flavour != pair.replica.dialect().flavour {
            refuse!(
                "one server is MySQL and the other MariaDB, so one's definitions may not suit the \
                 other"
            );
        }
        let name = "lower_case_table_names";
        let ours = pair.replica.variables(&[name]).await?;
        if ours.text(name) != pair.source.variables(&[name]).await?.text(name) {
            refuse!("the servers differ in {name}, so one name may stand for two tables");
        }
        pair.replica.forget_schema();
        let backlog = Backlog::read(session).await?;
        backlog.require_one_history()?;
        let applied = match &backlog.progress.status.gtids {
            GtidProgress::MySql { executed, .. } => executed.clone(),
            GtidProgress::MariaDb { .. } => Default::default(),
        };
        Ok(Self {
            pending: Pending::read(session, &backlog.start, applied).await?,
            session,
            backlog,
            allowed,
            passed: None,
            plan: Plan::default(),
            relied_on: Vec::new(),
        })
    }

    /// Call it for whatever is read from the source.
    pub fn rely_on(&mut self, subject: Subject) -> Result<()> {
        (self.pending).require_settled(&subject, self.passed.as_ref())?;
        self.relied_on.push(subject);
        Ok(())
    }

    pub fn savepoint(&self) -> (Plan, usize) {
        (self.plan.clone(), self.relied_on.len())
    }

    pub fn roll_back(&mut self, (plan, relied_on): (Plan, usize)) {
        self.plan = plan;
        self.relied_on.truncate(relied_on);
    }

    /// Looks at what the source has logged while its definitions were read.
    pub async fn conclude(mut self) -> Result<(Plan, Backlog)> {
        self.pending.advance(self.session).await?;
        for subject in &self.relied_on {
            (self.pending).require_settled(subject, self.passed.as_ref())?;
        }
        Ok((self.plan, self.backlog))
    }

    /// Whether the replica is meant to have this schema as the source has it.
    pub async fn require_mirrored_schema(&mut self, schema: &str) -> Result<()> {
        let pair = &mut self.session.pair;
        let filters = pair.replica.filters();
        if ["mysql", "sys", "performance_schema", "information_schema"].contains(&schema) {
            refuse!("{schema} is one of the server's own schemas; run its upgrade program");
        } else if filters.rewrite(schema) != schema || filters.source_schemas(schema) != [schema] {
            refuse!(
                "replicate-rewrite-db applies to {schema}, so its definitions name other schemas"
            );
        } else if pair.source.logs_schema(schema).await? != Some(true) {
            refuse!("nothing shows that the source logs the changes of {schema}");
        }
        Ok(())
    }

    pub async fn require_mirrored(&mut self, table: &TableName) -> Result<()> {
        if !(self.session.pair.replica.filters()).replicates(&table.schema, &table.name) {
            refuse!("the replica's filters leave {table} out, so it is not meant to be a copy");
        } else if !self.session.engine.policy.filter.includes(table) {
            refuse!("--tables or --ignore-tables leaves {table} out");
        }
        self.require_mirrored_schema(&table.schema).await
    }
}

impl Plan {
    pub fn push(&mut self, sql: String) {
        let shown = sql.clone();
        self.steps.push(Step { sql, shown });
    }

    /// For a statement that may hold a password, as an account's or a program's text can.
    pub fn push_secret(&mut self, sql: String) {
        let shown = redact(&sql);
        self.steps.push(Step { sql, shown });
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// Whether any but the `first` steps has this text in it.
    pub fn uses_since(&self, first: usize, text: &str) -> bool {
        self.steps[first..].iter().any(|it| it.sql.contains(text))
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// The name under which something is kept, in a schema that this plan creates.
    pub fn aside(&mut self, name: &TableName) -> TableName {
        let schema = match self.aside.get(&name.schema) {
            Some(schema) => schema.clone(),
            None => {
                let time = Timestamp::now().strftime("%Y%m%d_%H%M%S_%6f");
                let schema = format!("{}{time}_{}", TableName::ASIDE, self.aside.len() + 1);
                self.push(format!("CREATE DATABASE {}", quote::identifier(&schema)));
                self.remarks.push(format!(
                    "what is moved or saved out of {} is in the replica's schema {schema}; drop \
                     that after `SET sql_log_bin = 0;` once you no longer need it",
                    name.schema
                ));
                self.aside.insert(name.schema.clone(), schema.clone());
                schema
            }
        };
        TableName::new(schema, name.name.clone())
    }

    pub fn print(&self, report: &mut Report) {
        let preamble = [format!("SET sql_log_bin = 0; {SETTINGS}")];
        let steps = self.steps.iter().map(|it| &it.shown);
        for statement in preamble.iter().filter(|_| !self.is_empty()).chain(steps) {
            report.notice(format!("would run on the replica: {statement};"));
        }
    }

    /// `status` is the one that the plan was made for.
    pub async fn run(
        &self,
        session: &mut Session,
        status: &ReplicaStatus,
        report: &mut Report,
    ) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let mut sql = Sql::connect(session.pair.replica.endpoint()).await?;
        prepare_replica_session(&mut sql).await?;
        sql.run(&format!("{SETTINGS}; {LOCK_WAIT}")).await?;
        self.remarks
            .iter()
            .for_each(|it| report.notice(it.as_str()));
        for Step {
            sql: statement,
            shown,
        } in &self.steps
        {
            require_unmoved(session, status).await?;
            if session.engine.stop.is_cancelled() {
                refuse!("the run was stopped before it had changed all; run again");
            }
            report.notice(format!("running on the replica: {shown};"));
            report.progress(|| "changing the schema".to_owned());
            let outcome = sql.scan(statement, &mut drop).await;
            session.pair.replica.forget_schema();
            if let Err(error) = outcome {
                return Err(explain_denial(&mut sql, Action::ChangeSchema, error).await);
            }
        }
        Ok(())
    }
}
