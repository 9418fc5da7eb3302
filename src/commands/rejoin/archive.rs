//! Gives the replica archived binlogs, by being its source until it has applied them.
//!
//! Its own SQL thread applies them, so filters, GTIDs and statements work as they always do.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::BytesMut;
use protocol::{Body, Encoder, FormatDescription, Position};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::warn;

use super::channel::place_of;
use super::note::{Note, OwnSource};
use super::{Rejoin, RejoinArgs};
use crate::commands::repair::position::{Place, Settings, execute};
use crate::commands::repair::refusal::{reason_of, refuse};
use crate::connection::{Sql, Wire};
use crate::fake_replica::{BinlogStream, StreamOptions};
use crate::model::{ReplicaStatus, ServerFacts};
use crate::proxy::{Counters, DumpRequest, Front, ProxyAccount, ServerTls, refusal};
use crate::quote;
use crate::record::{ChannelId, Checkpoint, UnfinishedRejoin};
use crate::report::Report;
use crate::server::{Replica, Server, Start};
use crate::session::lock;
use crate::settings::{Dsn, DsnParser, Endpoint, Tls};
use crate::suspects::applier::stopping_errors_in_words;

const WRITE_SIZE: usize = 128 * 1024;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// With --binlog-dir, the address of this host at which the replica fetches the files [default: a port on loopback]
    #[arg(long, value_name = "IP:PORT", requires = "binlog_dir")]
    listen: Option<SocketAddr>,

    /// With --binlog-dir, the replica's login: u=USER,p=PASSWORD,F=OPTION_FILE [default: from its replication settings]
    #[arg(long, value_name = "DSN", value_parser = DsnParser, requires = "binlog_dir")]
    replica_login: Option<Dsn>,
}

impl Rejoin<'_> {
    /// Where the replica would connect, and with which login.
    pub(super) async fn archive_access(&mut self) -> Result<(SocketAddr, ProxyAccount)> {
        let (
            Args {
                listen,
                replica_login,
            },
            pair,
        ) = (&self.args.archive, &mut self.session.pair);
        let address = match listen.filter(|it| !it.ip().is_unspecified()) {
            Some(address) => address,
            None if listen.is_none() && pair.replica.facts.on_this_host => {
                ([127, 0, 0, 1], 0).into()
            }
            None => refuse!(
                "the replica fetches the archived binlogs from this program; give --listen IP:PORT, \
                 with an address of this host that it can reach"
            ),
        };
        let names = [
            "rpl_semi_sync_slave_enabled",
            "rpl_semi_sync_replica_enabled",
        ];
        let variables = pair.replica.variables(&names).await?;
        if let Some(name) = names.iter().find(|name| variables.is_on(name)) {
            refuse!(
                "a semi-synchronous replica cannot fetch archived binlogs from this program; run \
                 `SET GLOBAL {name} = OFF;` on it for the rejoin"
            );
        }
        match ProxyAccount::of_replica(pair, replica_login.as_ref()).await {
            Ok(account) => Ok((address, account)),
            Err(error) => refuse!("{error:#}"),
        }
    }

    /// For a stopped channel. It is left stopped, and pointed at its own source.
    pub(super) async fn replay_archive(&mut self, start: &Position) -> Result<()> {
        let (address, account) = self.archive_access().await?;
        let listener = (TcpListener::bind(address).await)
            .with_context(|| format!("cannot listen on {address} for --listen"))?;
        let address = listener.local_addr()?;
        let _tasks = self.serve(listener, account).await?;

        let replica = &mut self.session.pair.replica;
        let status = replica.status().await?;
        let own = OwnSource {
            host: status.source.host.clone(),
            port: status.source.port,
            settings: Settings::read(&mut replica.sql, &status, place_of(&status, start.into()))
                .await?,
        };
        let mut us = own.clone();
        (us.host, us.port, us.settings.place) =
            (address.ip().to_string(), address.port(), start.into());
        self.update_note(|note| note.source = Some(own.clone()))?;
        let outcome = async {
            point_at(
                &mut self.session.pair.replica.sql,
                &status.channel,
                &us,
                self.report,
            )
            .await?;
            self.start_receiver().await?;
            // What it remarks on ends with the archive, and the catching up with the source follows.
            let remarks = self.report.summary.remarks.len();
            self.catch_up(true).await?;
            self.report.summary.remarks.truncate(remarks);
            self.require_applied().await
        }
        .await;

        point_back(
            &mut self.session.pair.replica.sql,
            &status.channel,
            own,
            self.report,
        )
        .await?;
        self.update_note(|note| note.source = None)?;
        outcome
    }

    async fn require_applied(&mut self) -> Result<()> {
        self.require_not_interrupted()?;
        let replica = &mut self.session.pair.replica;
        let status = replica.status().await?;
        let stops = stopping_errors_in_words(&mut replica.sql, &status).await?;
        if stops.iter().any(|stop| self.is_stop_on_statement(stop)) {
            refuse!(
                "a statement in the archived binlogs has failed on the replica's data; to skip it and \
                 all after it, leave --binlog-dir out"
            );
        } else if !status.applier_running || status.receiver_error.is_some() {
            refuse!("the replica has not applied all of the archived binlogs");
        }
        Ok(())
    }

    /// Until the tasks are dropped.
    async fn serve(&mut self, listener: TcpListener, account: ProxyAccount) -> Result<JoinSet<()>> {
        let pair = &self.session.pair;
        let source = pair.source.endpoint().clone();
        let (tls, counters) = (
            ServerTls::new(&Tls::default())?,
            Counters::exposed_on(&Default::default()),
        );
        let front = Front::new(pair, account, tls, counters).await?;
        let options = StreamOptions {
            follow: true,
            server_id: None,
            ..self.session.stream.clone()
        };
        let ((arrivals, mut dumps), mut tasks) = (mpsc::channel::<DumpRequest>(1), JoinSet::new());
        tasks.spawn(async move { front.serve(&listener, arrivals).await });
        tasks.spawn(async move {
            while let Some(dump) = dumps.recv().await {
                let DumpRequest {
                    mut replica,
                    start,
                    ended,
                    source_identity,
                    ..
                } = dump;
                let sending = send(
                    &mut replica,
                    &source,
                    options.clone(),
                    start,
                    source_identity.server_id,
                );
                if let Some(Err(error)) = ended.run_until_cancelled(sending).await
                    && !error.is::<std::io::Error>()
                {
                    warn!("cannot send the replica its binlog: {error:#}");
                    let _ = replica.write(&refusal(&error.to_string())).await;
                }
            }
        });
        Ok(tasks)
    }
}

/// Sends the archive, and then the source's own files, as a source would.
async fn send(
    replica: &mut Wire,
    source: &Endpoint,
    options: StreamOptions,
    start: Option<Position>,
    source_id: u32,
) -> Result<Infallible> {
    let start = start.context("it has asked by GTID, and not by file and position")?;
    // Only the head of the file says how its events are laid out.
    let head = Position::new(start.file.clone(), Position::FIRST_EVENT);
    let mut stream = BinlogStream::open(source, options, Start::At(head)).await?;
    let (mut format, mut packets) = (None::<Arc<FormatDescription>>, BytesMut::new());
    loop {
        let event = match stream.next_buffered()? {
            Some(event) => event,
            None => {
                replica.transport.write_all_buf(&mut packets).await?;
                replica.transport.flush().await?;
                let Some(event) = stream.next().await? else {
                    bail!("the source has ended its binlog");
                };
                event
            }
        };
        let mut send = |event: &[u8]| replica.codec.encode_event(event, &mut packets);
        match event.body() {
            _ if event.is_inner() || event.start() == event.end() => {}
            Body::FormatDescription(new) => {
                // A replica reads this rotation as the last format has said, or else as it has asked.
                let known = format.replace(new.clone()).unwrap_or(new.clone());
                let at = event.start_position().max(start.clone());
                send(&Encoder::new(known, source_id).rotate(&at)?);
                match at.offset > Position::FIRST_EVENT {
                    true => send(&Encoder::new(new.clone(), source_id).format_description()?),
                    false => send(event.raw()),
                }
            }
            _ if event.start_position() < start => {}
            _ => send(event.raw()),
        }
        if packets.len() >= WRITE_SIZE {
            replica.transport.write_all_buf(&mut packets).await?;
        }
    }
}

async fn point_at(
    replica: &mut Sql,
    channel: &str,
    source: &OwnSource,
    report: &mut Report,
) -> Result<()> {
    let dialect = replica.dialect();
    let (verb, prefix) = dialect.change_source();
    let change = |is_reset| {
        let without_gtids = match (&source.settings.place, dialect.is_mariadb()) {
            (Place::File { .. }, true) => "MASTER_USE_GTID = no, ".to_owned(),
            (Place::File { .. }, false) => format!("{prefix}_AUTO_POSITION = 0, "),
            _ => String::new(),
        };
        let (host, port) = (quote::string(&source.host), source.port);
        let rest = source.settings.options(dialect, is_reset);
        let options =
            format!("TO {prefix}_HOST = {host}, {prefix}_PORT = {port}, {without_gtids}{rest}");
        dialect.on_channel(verb, channel, &options)
    };
    // A reset drops temporary tables, so it is only for a server that takes no change without one.
    if let Err(error) = execute(replica, &[change(false)], report).await {
        report.notice(format!("that has failed: {}", reason_of(error)?));
        let reset = dialect.on_replica("RESET", channel, "");
        execute(replica, &[reset, change(true)], report).await?;
    }
    Ok(())
}

async fn point_back(
    replica: &mut Sql,
    channel: &str,
    mut own: OwnSource,
    report: &mut Report,
) -> Result<()> {
    execute(
        replica,
        &[replica.dialect().on_replica("STOP", channel, "")],
        report,
    )
    .await?;
    let executed = ReplicaStatus::read(replica, channel).await?.executed;
    if let (Place::File { .. }, Some(executed)) = (&own.settings.place, executed) {
        own.settings.place = Place::from(&executed);
    }
    point_at(replica, channel, &own, report).await
}

/// A killed run may have left the channel pointed at itself, where no source can be found.
pub async fn recover(args: &mut RejoinArgs, report: &mut Report) -> Result<()> {
    let endpoint = args.connection.replica_endpoint()?;
    // The operator is asked for it only once.
    args.connection.local.get_or_insert_default().password = endpoint.password.clone();
    // The failures of both are for the session to explain.
    let Ok(mut replica) = Sql::connect(&endpoint).await else {
        return Ok(());
    };
    let Ok(channels) = ReplicaStatus::read_all(&mut replica).await else {
        return Ok(());
    };
    let facts = ServerFacts::read(&mut replica).await?;
    if channels.is_empty() && facts.cluster.is_none() {
        let (verb, prefix) = facts.dialect.change_source();
        refuse!(
            "{endpoint} has no source. If it is the old primary, point it at the new one and start \
             nothing: `{verb} TO {prefix}_HOST = '...', {prefix}_USER = '...', {prefix}_PASSWORD = '...', {};`",
            facts.dialect.gtid_option()
        );
    }
    let known = args
        .records
        .find_replica(&mut replica, &facts.identity)
        .await?;
    let name = known.map_or((&facts.identity).into(), |it| it.names());
    let wanted = args.connection.channel.as_deref();
    for status in channels
        .iter()
        .filter(|it| wanted.is_none_or(|name| it.is_channel(name)))
    {
        let scope = ChannelId::new(name.clone(), &status.channel);
        let file =
            Checkpoint::<Note>::new(&args.records.state_dir()?, UnfinishedRejoin::KIND, &scope);
        let Some(mut note) = file.load()? else {
            continue;
        };
        let Some(own) = note.source.take() else {
            continue;
        };
        if args.policy.dry_run {
            refuse!(
                "a rejoin has pointed the replica away from {}:{} to give it archived binlogs; if that \
                 run has ended, one without --dry-run points it back and goes on",
                own.host,
                own.port
            );
        }
        lock(&mut replica, &status.channel).await?;
        point_back(&mut replica, &status.channel, own, report).await?;
        file.store(&note)?;
    }
    Ok(())
}
