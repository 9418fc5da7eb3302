//! Which replicas the proxy can serve, and how one is pointed at it.

use std::net::{SocketAddr, UdpSocket};

use anyhow::Result;

use crate::dialect::Variables;
use crate::model::{SourceSettings, Topology};
use crate::mysql::Pair;
use crate::quote;
use crate::reason::ProxyReason;
use crate::server::{Replica, Server};
use crate::settings::Address;

/// A set-up that cannot be served safely.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UnsafeSetup(pub String);

/// `way_out` turns semi-synchronous replication off.
pub fn no_semi_sync(way_out: &str) -> String {
    format!(
        "the proxy does not serve a semi-synchronous replica, as commits on the source would wait \
         for each repair; use `st-replication-patcher --follow` instead, or {way_out}"
    )
}

/// The statements that restart both threads of the channel, with `between` in the middle.
pub fn restart(pair: &Pair, between: Option<String>) -> String {
    let on_replica = |verb| pair.replica.dialect().on_replica(verb, pair.channel(), "");
    let statements = [Some(on_replica("STOP")), between, Some(on_replica("START"))];
    Vec::from_iter(statements.into_iter().flatten()).join("; ") + ";"
}

/// What rules the channel out. It is asked again while the replica is served.
pub fn check_channel(pair: &Pair, patches_stream: bool) -> Result<(), UnsafeSetup> {
    let status = &pair.replica.channel().status;
    if !status.delay.is_zero() {
        let dialect = pair.replica.dialect();
        let (verb, word) = dialect.change_source();
        let change = dialect.on_channel(verb, pair.channel(), &format!("TO {word}_DELAY = 0"));
        return Err(UnsafeSetup(format!(
            "the proxy does not serve a delayed replica, whose rows it would check long before \
             they are used; use `st-replication-patcher --follow` instead, or remove the delay \
             with `{}` on the replica",
            restart(pair, Some(change))
        )));
    }
    if patches_stream && !status.uses_gtid {
        return Err(UnsafeSetup(
            "--repair-on stream needs a replica that replicates by GTID: one that uses file and \
             position could reconnect inside a transaction that has a repair in it, at an offset \
             that the source does not have; use --repair-on local"
                .into(),
        ));
    }
    Ok(())
}

pub async fn check_pair(pair: &mut Pair, patches_stream: bool) -> Result<()> {
    check_channel(pair, patches_stream)?;
    let names = [
        "rpl_semi_sync_slave_enabled",
        "rpl_semi_sync_replica_enabled",
    ];
    let logs_updates = ["log_slave_updates", "log_replica_updates"];
    let variables = Variables::read(&mut pair.replica.sql, &[names, logs_updates].concat()).await?;
    if let Some(name) = names.iter().find(|name| variables.is_on(name)) {
        let statements = restart(pair, Some(format!("SET GLOBAL {name} = OFF")));
        let way_out = format!("run `{statements}` on the replica");
        return Err(UnsafeSetup(no_semi_sync(&way_out)).into());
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
            "log_slave_updates is on, so the replica's own binlog will have the repairs' row \
             events, which would stop a server that replicates from it later, or give that one \
             duplicates; if one may, use --repair-on local"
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
