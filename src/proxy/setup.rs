//! Which replicas the proxy can serve, and how one is pointed at it.

use std::net::{SocketAddr, UdpSocket};

use anyhow::Result;

use crate::dialect::Variables;
use crate::model::{ReplicaStatus, SourceSettings, Topology};
use crate::mysql::Pair;
use crate::quote;
use crate::reason::ProxyReason;
use crate::server::{Replica, Server};
use crate::settings::Address;

pub const NO_SEMI_SYNC: &str = "the proxy does not serve a semi-synchronous replica, as commits on the source would wait for \
     each repair; turn semi-sync off on the replica, or use --follow";

/// A set-up that cannot be served safely.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UnsafeSetup(pub String);

/// What rules the channel out. It is asked again while the replica is served.
pub fn check_channel(status: &ReplicaStatus, patches_stream: bool) -> Result<(), UnsafeSetup> {
    if !status.delay.is_zero() {
        return Err(UnsafeSetup(
            "the proxy does not serve a delayed replica, whose rows it would check long before \
             they are used; remove the delay, or use --follow"
                .into(),
        ));
    }
    if patches_stream && !status.uses_gtid {
        return Err(UnsafeSetup(
            "--repair-on stream needs a replica that goes by GTID: one that goes by file and \
             position would resume inside a patched transaction at an offset that the source does \
             not have; use --repair-on local"
                .into(),
        ));
    }
    Ok(())
}

pub async fn check_pair(pair: &mut Pair, patches_stream: bool) -> Result<()> {
    check_channel(&pair.replica.channel().status, patches_stream)?;
    let names = [
        "rpl_semi_sync_slave_enabled",
        "rpl_semi_sync_replica_enabled",
    ];
    let logs_updates = ["log_slave_updates", "log_replica_updates"];
    let variables = Variables::read(&mut pair.replica.sql, &[names, logs_updates].concat()).await?;
    if names.iter().any(|name| variables.is_on(name)) {
        return Err(UnsafeSetup(NO_SEMI_SYNC.into()).into());
    }
    if !patches_stream {
        return Ok(());
    }
    if Topology::read(&mut pair.source, &mut pair.replica)
        .await?
        .has_replicas
    {
        return Err(UnsafeSetup(ProxyReason::StreamWithReplicas.to_string()).into());
    }
    if pair.replica.facts.writes_binlog && logs_updates.iter().any(|name| variables.is_on(name)) {
        tracing::warn!(
            "the replica's own binlog will have the patches' extra rows, which would stop a server \
             that reads them later, or give it duplicates; if one may, use --repair-on local"
        );
    }
    Ok(())
}

/// Whether a connection to this host and port would come to the listener.
pub async fn leads_to(listener: SocketAddr, host: &str, port: u16) -> bool {
    let is_ours = |address: SocketAddr| {
        let is_local = || UdpSocket::bind((address.ip(), 0)).is_ok();
        address.ip() == listener.ip() || (listener.ip().is_unspecified() && is_local())
    };
    port == listener.port()
        && tokio::net::lookup_host((host, port))
            .await
            .is_ok_and(|mut addresses| addresses.any(is_ours))
}

/// The statements that point the replica at the proxy, and those that point it back.
pub async fn directions(pair: &Pair, listener: SocketAddr) -> [String; 2] {
    let own_host = match listener.ip() {
        ip if !ip.is_unspecified() => ip.to_string(),
        _ if pair.replica.facts.on_this_host => "127.0.0.1".to_owned(),
        _ => rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned(),
    };
    let SourceSettings { host, port, .. } = &pair.replica.channel().status.source;
    let source = match &pair.source.endpoint().address {
        _ if !leads_to(listener, host, *port).await => (host.as_str(), port.to_string()),
        Address::Tcp { host, port } => (host.as_str(), port.to_string()),
        Address::Socket(_) => (
            pair.source.facts.identity.hostname.as_str(),
            "<port>".to_owned(),
        ),
    };
    [(own_host.as_str(), listener.port().to_string()), source]
        .map(|(host, port)| repoint(pair, host, &port))
}

fn repoint(pair: &Pair, host: &str, port: &str) -> String {
    let dialect = pair.replica.dialect();
    let (change, word) = dialect.change_source();
    let mut options = format!(
        "TO {word}_HOST = {}, {word}_PORT = {port}",
        quote::string(host)
    );
    if !pair.replica.channel().status.uses_gtid {
        // A new host or port makes the replica forget its position.
        options += &format!(
            ", {word}_LOG_FILE = '<Relay_{word}_Log_File>', {word}_LOG_POS = <Exec_{word}_Log_Pos>"
        );
    }
    let keyword = dialect.replica_keyword();
    let on_channel = |verb: &str, rest: &str| dialect.on_channel(verb, pair.channel(), rest) + ";";
    let mut statements = vec![on_channel(&format!("STOP {keyword}"), "")];
    if !pair.replica.channel().status.uses_gtid {
        statements.push(on_channel(&format!("SHOW {keyword}"), "STATUS"));
    }
    statements.extend([
        on_channel(change, &options),
        on_channel(&format!("START {keyword}"), ""),
    ]);
    statements.join(" ")
}
