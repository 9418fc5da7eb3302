//! `proxy`: stands between the source and the replica.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::engine::Limit;
use crate::model::SourceSettings;
use crate::monitor::{ListenAddress, Monitor, MonitorArgs, Remedy};
use crate::mysql::Pair;
use crate::proxy::{
    CheckOptions, Checker, Counters, Front, Journal, Method, ProxyAccount, ServerTls, setup,
    turn_away,
};
use crate::record::{ChannelId, Checkpoint, SavedRows, WriteTarget};
use crate::report::{Exit, Report};
use crate::server::Replica;
use crate::session::options::{PolicyArgs, RecordArgs, RepairOn, parse_duration};
use crate::session::{Session, stop_on_signal};
use crate::settings::{ConnectionArgs, Dsn, DsnParser, Tls};
use crate::write::{PatchBuffer, StreamWriter};

#[derive(Clone, Debug, clap::Args)]
pub struct ProxyArgs {
    /// Where the replica connects: PORT (loopback) or HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = parse_listen)]
    listen: (String, u16),

    /// The longest that a transaction waits in the proxy; after that it is passed on unchecked
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    max_hold: Duration,

    /// The replica's login: u=USER,p=PASSWORD,F=OPTION_FILE [default: from its replication settings]
    #[arg(long, value_name = "DSN", value_parser = DsnParser)]
    replica_login: Option<Dsn>,

    /// Require TLS of the replica, with this certificate [default: offer it, self-signed]
    #[arg(long, value_name = "PATH")]
    tls_cert: Option<PathBuf>,

    /// The certificate's key, unless it is in the same file
    #[arg(long, value_name = "PATH", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    #[command(flatten)]
    connection: ConnectionArgs,

    #[command(flatten)]
    policy: PolicyArgs,

    #[command(flatten)]
    records: RecordArgs,

    #[command(flatten)]
    monitor: MonitorArgs,
}

fn parse_listen(text: &str) -> Result<(String, u16), &'static str> {
    match text.parse() {
        Ok(ListenAddress::Tcp { host, port }) => Ok((host, port)),
        _ => Err("expected PORT or HOST:PORT"),
    }
}

pub async fn run(args: ProxyArgs) -> Result<Exit> {
    if args.policy.repair_on == Some(RepairOn::Upstream) {
        let message = "the proxy takes --repair-on local or stream\n";
        clap::Error::raw(clap::error::ErrorKind::InvalidValue, message).exit();
    }
    let stop = stop_on_signal()?;
    args.policy.limits().start_clock(&stop);
    let tls = ServerTls::new(&Tls {
        certificate: args.tls_cert.clone(),
        key: args.tls_key.clone(),
        ..Tls::default()
    })?;
    let monitor = Monitor::default();
    let _services = args.monitor.serve(&monitor).await?;
    let (host, port) = &args.listen;
    let listener = TcpListener::bind((host.as_str(), *port)).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {host}:{port} for --listen"))?;
    let address = listener.local_addr()?;

    // Whatever name leads here, this answer shows it.
    let not_ready = format!(
        "proxy {:016x} is still starting",
        getrandom::u64().map_err(|error| anyhow!(error))?
    );
    let opened = tokio::select! {
        opened = open(&args, address, stop.clone(), &monitor) => opened,
        never = turn_away(&listener, &not_ready) => match never {},
        () = stop.cancelled() => bail!("interrupted before anything was done"),
    };
    let (mut session, terms, account) = opened.map_err(|error| match format!("{error:#}").contains(&not_ready) {
        true => anyhow!("the source's address leads to this proxy itself; name the real source with --upstream h=HOST,P=PORT"),
        false => error,
    })?;

    let pair = &session.pair;
    monitor.watch_replica(pair, args.records.state_dir().ok());
    monitor.set_remedy(Remedy::Proxy);
    let counters = Counters::exposed_on(&monitor);
    let front = Front::new(pair, account, tls, counters.clone()).await?;
    let mut report = Report::new(args.records.format, monitor).without_repeats();
    let [there, back] = setup::directions(pair, address).await;
    report.notice(format!("to point the replica at the proxy: {there}"));
    report.notice(format!("to point it back at the source: {back}"));
    report.flush();
    if address.ip().is_loopback() && !pair.replica.facts.on_this_host {
        warn!(
            "the replica seems to be on another host, from which {address} cannot be reached; \
             give --listen HOST:PORT"
        );
    }
    info!("the proxy listens on {address}");

    let (arrivals, dumps) = mpsc::channel(1);
    let front = tokio::spawn(async move { front.serve(&listener, arrivals).await });
    Checker::new(&mut session, &mut report, terms, counters.clone())
        .run(dumps)
        .await;
    front.abort();
    report.summary.remarks.push(format!(
        "passed on {} transactions, {} of them unchecked",
        counters.transactions.get(),
        counters.unchecked.get()
    ));
    let points_here = match session.pair.replica.status().await {
        Ok(status) => setup::leads_to(address, &status.source.host, status.source.port).await,
        Err(_) => false,
    };
    // It may have come by another address, as through a load balancer.
    if points_here || counters.dumps.get() > 0 {
        let unless = match points_here {
            true => "",
            false => "unless it has been pointed elsewhere, ",
        };
        report.summary.remarks.push(format!(
            "{unless}the replica's IO thread receives nothing until the proxy is back; to point it \
             at the source instead, run: {back}"
        ));
    }
    // Like any service that was asked to stop, whatever it has reported along the way.
    let exit = session.finish(report, Ok(())).await?;
    Ok(match args.policy.limits().reached() {
        Some(Limit::Rows { .. }) => Exit::Unsettled,
        _ if args.policy.dry_run => exit,
        _ => Exit::Clean,
    })
}

async fn open(
    args: &ProxyArgs,
    address: SocketAddr,
    stop: CancellationToken,
    monitor: &Monitor,
) -> Result<(Session, CheckOptions, ProxyAccount)> {
    let is_ours =
        async |source: &SourceSettings| setup::leads_to(address, &source.host, source.port).await;
    let mut pair = Pair::discover_behind(&args.connection, is_ours).await?;
    let patches_stream = args.policy.repair_on == Some(RepairOn::Stream);
    setup::check_pair(&mut pair, patches_stream).await?;
    let account = ProxyAccount::of_replica(&mut pair, args.replica_login.as_ref()).await?;

    let mut session = Session::on(
        pair,
        &args.connection,
        &args.policy,
        &args.records,
        stop,
        monitor,
    )
    .await?;
    let scope = ChannelId::new(session.pair.replica_identity(), session.pair.channel());
    let state = args.records.state_dir()?;
    let mut terms = CheckOptions {
        method: Method::Local,
        max_hold: args.max_hold,
        journal: Journal::open(
            Checkpoint::new(&state, "proxy", &scope),
            args.policy.dry_run,
        )?,
    };
    if patches_stream {
        let patch_buffer = PatchBuffer::default();
        let saved = SavedRows::new(&state, &scope, WriteTarget::Stream);
        session.engine.writer = Box::new(StreamWriter::new(
            patch_buffer.clone(),
            saved,
            args.policy.allowed,
        ));
        terms.method = Method::Stream(patch_buffer);
    }
    Ok((session, terms, account))
}
