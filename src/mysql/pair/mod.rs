//! Finds a replica and its source, and makes sure that they are that.

mod stored_password;
mod upstream;
mod verify_source;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, anyhow, bail, ensure};
use secrecy::SecretString;
use tracing::warn;

use super::binlog::RemoteBinlog;
use super::replica::started_at;
use super::{Instance, ReplicaState, Sighting, SourceState};
use crate::connection::{Sql, SqlError, explain_denial};
use crate::dialect::Action;
use crate::fake_replica::StreamOptions;
use crate::model::{
    Channel, Filters, Identity, ReplicaName, ReplicaStatus, ServerFacts, SourceSettings,
};
use crate::quote;
use crate::server::{BinlogCursor, Server, Servers, Source};
use crate::settings::{ClientOptions, ConnectionArgs, Role, StatedRewrite};

/// A replica and the source of one of its channels, each with an open session.
pub struct Pair {
    pub replica: Instance<ReplicaState>,
    pub source: Instance<SourceState>,
    stated_rewrites: Vec<StatedRewrite>,
    /// The name in a MariaDB replica's records, and how it looked when it was given that.
    known_as: Option<(ReplicaName, Sighting)>,
}

impl Pair {
    /// A cluster member that replicates from outside is returned, with [`ServerFacts::cluster`]
    /// set. One that does not is an error that downcasts to [`super::ClusterMember`].
    pub async fn discover(args: &ConnectionArgs) -> Result<Self> {
        Self::discover_behind(args, async |_| false).await
    }

    /// For a proxy. A replica that is pointed at it cannot learn of its source until it runs, so
    /// the operator's word stands in where nothing proves the two related.
    pub async fn discover_behind(
        args: &ConnectionArgs,
        leads_to_us: impl AsyncFn(&SourceSettings) -> bool,
    ) -> Result<Self> {
        let mut replica = Sql::connect(&args.replica_endpoint()?)
            .await
            .map_err(advise_on_connecting)?;
        let replica_facts = ServerFacts::read(&mut replica).await?;
        let mut other_channels = match ReplicaStatus::read_all(&mut replica).await {
            Ok(channels) => channels,
            Err(error) => {
                return Err(explain_denial(&mut replica, Action::ReadReplicaStatus, error).await);
            }
        };
        if other_channels.is_empty() {
            return Err(explain_no_replica(args, &replica, &replica_facts).await);
        }
        let status =
            other_channels.remove(choose_channel(&other_channels, args.channel.as_deref())?);

        let mut source = upstream::connect(args, &mut replica, &replica_facts, &status).await?;
        let source_facts = ServerFacts::read(&mut source).await?;
        if leads_to_us(&status.source).await {
            verify_source::verify_behind_proxy(&replica_facts, &status, &mut source, &source_facts)
                .await?;
        } else {
            verify_source::verify(&replica_facts, &status, &mut source, &source_facts).await?;
        }
        ensure!(
            source_facts.writes_binlog,
            "{} writes no binlog; start it with log_bin",
            source.endpoint()
        );

        let stated = args.replicate_rewrite_db.clone();
        let (replica, source) = ((replica, replica_facts), (source, source_facts));
        Self::new(replica, source, status, other_channels, stated).await
    }

    /// New sessions at the same addresses, with no question asked of the operator. The source may
    /// be another server by now; the replica may not.
    pub async fn reopen(&self) -> Result<Self> {
        let mut replica = Sql::connect(self.replica.endpoint()).await?;
        let replica_facts = ServerFacts::read(&mut replica).await?;
        let identity = &replica_facts.identity;
        let is_same = identity.is_same_server(&self.replica.facts.identity)
            || self.has_only_moved(&mut replica, identity).await?;
        ensure!(
            is_same,
            "another server answers in place of {}",
            replica.endpoint()
        );
        let mut other_channels = ReplicaStatus::read_all(&mut replica).await?;
        let status = other_channels.remove(choose_channel(&other_channels, Some(self.channel()))?);
        let mut source = Sql::connect(self.source.endpoint()).await?;
        let source_facts = ServerFacts::read(&mut source).await?;
        let stated = self.stated_rewrites.clone();
        let (replica, source) = ((replica, replica_facts), (source, source_facts));
        Ok(Self {
            known_as: self.known_as.clone(),
            ..Self::new(replica, source, status, other_channels, stated).await?
        })
    }

    /// Whether the server is our replica under a new host name.
    async fn has_only_moved(&self, sql: &mut Sql, identity: &Identity) -> Result<bool> {
        let Some((_, earlier)) = &self.known_as else {
            return Ok(false);
        };
        let now = Sighting::read(sql, identity).await?;
        Ok(now.is_some_and(|now| now.has_marks_of(earlier) && !now.ran_beside(earlier)))
    }

    async fn new(
        (mut replica, replica_facts): (Sql, ServerFacts),
        (source, source_facts): (Sql, ServerFacts),
        status: ReplicaStatus,
        others: Vec<ReplicaStatus>,
        mut stated_rewrites: Vec<StatedRewrite>,
    ) -> Result<Self> {
        let is_relied_on = status.filters.hides_rewrites() && !stated_rewrites.is_empty();
        if is_relied_on && has_restarted(&mut replica).await? {
            warn!(
                "the replica has restarted, and may have other rules now than --replicate-rewrite-db \
                 gives; check them, and start this program again"
            );
            stated_rewrites.clear();
        }
        let filters = Filters::new(&status, &replica_facts, &stated_rewrites);
        ensure!(
            filters.agrees_with(&stated_rewrites),
            "--replicate-rewrite-db differs from Replicate_Rewrite_DB in the replica's status; \
             this server shows its rules, so leave the option out"
        );
        let channel = Channel {
            status,
            filters,
            others,
        };
        let state = ReplicaState::new(channel, source_facts.identity.server_id);
        Ok(Self {
            replica: Instance::new(replica, replica_facts, state),
            source: Instance::new(source, source_facts, SourceState::default()),
            stated_rewrites,
            known_as: None,
        })
    }

    /// Takes in a new reading of the channel. Returns whether its source or its filters have changed.
    pub fn update_status(&mut self, status: ReplicaStatus) -> bool {
        let state = &mut self.replica.state;
        let source_id = self.source.facts.identity.server_id;
        let has_changed = status
            .change_from(&state.channel.status, source_id)
            .is_some();
        state.channel.filters = Filters::new(&status, &self.replica.facts, &self.stated_rewrites);
        state.channel.status = status;
        state.allow_present_address();
        has_changed
    }

    /// The password that the replica logs in to its source with.
    pub async fn stored_password(&mut self) -> Result<SecretString> {
        let Instance {
            sql, facts, state, ..
        } = &mut self.replica;
        stored_password::read(sql, facts, &state.channel.status).await
    }

    pub fn stream_options(&self, args: &ConnectionArgs) -> StreamOptions {
        let (status, source) = (
            &self.replica.state.channel.status,
            &self.source.facts.identity,
        );
        // After a failover the status can still name a file of the former source.
        let is_of_source = status.source.server_id == Some(source.server_id);
        let executed = status.executed.as_ref().filter(|_| is_of_source);
        StreamOptions {
            replica_file: executed.map(|position| position.file.clone()),
            replica_server_id: Some(self.replica.facts.identity.server_id),
            source: Some(source.clone()),
            ..StreamOptions::from_args(args)
        }
    }

    /// It asks for no dump until it is first moved somewhere.
    pub async fn binlog_cursor(
        &mut self,
        options: StreamOptions,
    ) -> Result<BinlogCursor, SqlError> {
        let endpoint = self.source.sql.endpoint().clone();
        let resets = self.source.count_resets().await?;
        Ok(BinlogCursor::new(
            Box::new(RemoteBinlog { endpoint, options }),
            resets,
        ))
    }

    /// A read must not queue behind an `ALTER` for as long as that takes.
    pub async fn limit_lock_waits(&mut self) -> Result<(), SqlError> {
        let statement = "SET SESSION lock_wait_timeout = 2";
        self.replica.sql.run(statement).await?;
        self.source.sql.run(statement).await
    }

    pub fn servers<'a>(&'a mut self, binlog: &'a mut BinlogCursor) -> Servers<'a> {
        Servers {
            source: &mut self.source,
            replica: &mut self.replica,
            binlog,
        }
    }

    /// The channel's name as the replica spells it; empty for the default one.
    pub fn channel(&self) -> &str {
        &self.replica.state.channel.status.channel
    }

    /// One word that names the replica in stored records. For one whose host name has changed, it
    /// is right only after `RecordArgs::recognise`, which every `Session` calls.
    pub fn replica_identity(&self) -> ReplicaName {
        match &self.known_as {
            Some((name, _)) => name.clone(),
            None => ReplicaName::from(&self.replica.facts.identity),
        }
    }

    pub fn name_replica(&mut self, name: ReplicaName, sighting: Sighting) {
        self.known_as = Some((name, sighting));
    }
}

/// Whether the replica has started since this process first asked.
async fn has_restarted(replica: &mut Sql) -> Result<bool, SqlError> {
    static STARTED: Mutex<BTreeMap<String, i64>> = Mutex::new(BTreeMap::new());
    let started = started_at(replica).await?;
    let mut known = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
    Ok(*known
        .entry(replica.endpoint().address.to_string())
        .or_insert(started)
        != started)
}

fn choose_channel(channels: &[ReplicaStatus], wanted: Option<&str>) -> Result<usize> {
    let names: Vec<_> = channels
        .iter()
        .map(|status| quote::string(&status.channel))
        .collect();
    let names = names.join(", ");
    match wanted {
        Some(name) => channels
            .iter()
            .position(|status| status.is_channel(name))
            .ok_or_else(|| {
                anyhow!(
                    "the replica has no channel {}; --channel takes one of {names}",
                    quote::string(name)
                )
            }),
        None if channels.len() == 1 => Ok(0),
        None => bail!("the replica has several channels; choose one of {names} with --channel"),
    }
}

async fn explain_no_replica(
    args: &ConnectionArgs,
    local: &Sql,
    facts: &ServerFacts,
) -> anyhow::Error {
    if let Some(member) = facts.cluster {
        return member.into();
    }
    let advice = if upstream_replicates_from(args, facts).await == Some(true) {
        verify_source::SWAPPED
    } else {
        "name the replica with --local"
    };
    anyhow!(
        "the server at {} is not a replica: it has no source configured; {advice}",
        local.endpoint().address
    )
}

/// Looks only where `--upstream` itself gives an address.
async fn upstream_replicates_from(args: &ConnectionArgs, local: &ServerFacts) -> Option<bool> {
    let options = ClientOptions::from_dsn(args.upstream.as_ref()?).ok()?;
    if options.host.is_none() && options.socket.is_none() {
        return None;
    }
    let mut upstream = Sql::connect(&options.into_endpoint(Role::Source).ok()?)
        .await
        .ok()?;
    Some(verify_source::replicates_from(&mut upstream, local).await)
}

/// Adds to a failed connection the option that would change it.
pub fn advise_on_connecting(error: SqlError) -> anyhow::Error {
    let flag = error.role().flag();
    if error.is_login_refused() {
        error.with_advice(format!("check the account, or give one with {flag} u=USER and p=PASSWORD, F=FILE or --ask-pass")).into()
    } else if error.is_connection_lost() {
        error.with_advice(format!("check that it is running, or give its address with {flag} h=HOST,P=PORT or S=SOCKET")).into()
    } else {
        error.into()
    }
}
