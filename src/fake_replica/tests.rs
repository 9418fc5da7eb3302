//! The stream against real servers. The judge is the source's own files.

use std::fs::{self, File};
use std::sync::atomic::Ordering;
use std::time::Duration;

use protocol::{Body, Event, FileReader, Gtid, Position};
use sandbox::{ADMIN, Lease, REPLICATOR, Relay, Server, Version, When, scratch_dir};

use super::*;
use crate::connection::admin_endpoint;
use crate::settings::{Address, Endpoint, Role};

/// An event of a transaction.
#[derive(Debug, PartialEq)]
struct Seen {
    start: Position,
    begins: Option<Option<Gtid>>,
    checksum: u32,
}

fn seen(event: &Event) -> Option<Seen> {
    event.transaction()?;
    Some(Seen {
        start: event.start_position(),
        begins: event.begins().map(|begun| begun.gtid),
        checksum: crc32fast::hash(event.data()),
    })
}

fn logged(server: &Server) -> Vec<Seen> {
    let mut events = Vec::new();
    for path in server.binlogs() {
        let mut reader = FileReader::new(
            path.file_name().unwrap().to_str().unwrap(),
            File::open(&path).unwrap(),
        );
        while let Some(event) = reader.next_event().unwrap() {
            events.extend(seen(event));
        }
    }
    events
}

fn beginnings(events: &[Seen]) -> Vec<usize> {
    (0..events.len())
        .filter(|&index| events[index].begins.is_some())
        .collect()
}

async fn drain(stream: &mut BinlogStream) -> Result<Vec<Seen>, StreamError> {
    let mut events = Vec::new();
    while let Some(event) = stream.next().await? {
        events.extend(seen(event));
    }
    Ok(events)
}

async fn read(
    endpoint: &Endpoint,
    options: &StreamOptions,
    start: Start,
) -> Result<Vec<Seen>, StreamError> {
    drain(&mut BinlogStream::open(endpoint, options.clone(), start).await?).await
}

/// Reads on until this many events have come, and cancels the call whenever it waits for long.
async fn take(stream: &mut BinlogStream, count: usize) -> Result<Vec<Seen>, StreamError> {
    let mut events = Vec::new();
    let deadline = std::time::Instant::now() + sandbox::DEADLINE;
    while events.len() < count {
        assert!(
            std::time::Instant::now() < deadline,
            "only {} of {count} events came",
            events.len()
        );
        if let Ok(event) = tokio::time::timeout(Duration::from_millis(3), stream.next()).await {
            events.extend(seen(event?.unwrap()));
        }
    }
    Ok(events)
}

/// Three files, with checksums on, off and on again.
fn busy_source(version: Version) -> Lease {
    let server = Server::lease(version, &[]);
    server.run("CREATE TABLE t (id INT PRIMARY KEY, v INT)");
    if version.is_modern_mysql() {
        server.run("SET binlog_transaction_compression = ON; BEGIN; INSERT INTO t VALUES (8, 0); INSERT INTO t VALUES (9, 0); COMMIT");
    }
    for (id, checksum) in [(1, "NONE"), (2, "CRC32")] {
        server.run(format!("BEGIN; INSERT INTO t VALUES ({id}, 0); UPDATE t SET v = v + 1; COMMIT; SET GLOBAL binlog_checksum = {checksum}"));
    }
    server.run("INSERT INTO t VALUES (3, 0); DELETE FROM t");
    server
}

/// The account that has nothing but `REPLICATION SLAVE`.
fn replicator(server: &Server, port: u16) -> Endpoint {
    Endpoint {
        address: Address::Tcp {
            host: "127.0.0.1".into(),
            port,
        },
        user: REPLICATOR.user.into(),
        password: Some(REPLICATOR.password.into()),
        ..admin_endpoint(server, Role::Source)
    }
}

fn following() -> StreamOptions {
    StreamOptions {
        follow: true,
        persistence: Persistence::Endless,
        heartbeat: Duration::from_millis(50),
        ..StreamOptions::default()
    }
}

/// A start after so many events: by GTID on MySQL.
fn after(log: &[Seen], count: usize) -> Start {
    let mut set = protocol::MySqlGtidSet::default();
    for gtid in log[..count]
        .iter()
        .filter_map(|event| event.begins.flatten())
    {
        match gtid {
            Gtid::MySql(gtid) => set.insert(gtid),
            Gtid::MariaDb(_) => return Start::At(log[count].start.clone()),
        }
    }
    Start::AfterGtids(set)
}

#[tokio::test]
async fn starts_at_any_transaction_by_position_or_gtid() {
    for version in Version::selected() {
        let server = busy_source(version);
        let (log, options) = (logged(&server), StreamOptions::default());
        let endpoint = replicator(&server, server.port());
        let mut stream = BinlogStream::open(&endpoint, options.clone(), Start::Oldest)
            .await
            .unwrap();
        assert_eq!(drain(&mut stream).await.unwrap(), log);
        for index in beginnings(&log).into_iter().skip(1).rev() {
            for start in [Start::At(log[index].start.clone()), after(&log, index)] {
                stream.reposition(start).await.unwrap();
                assert_eq!(drain(&mut stream).await.unwrap(), log[index..]);
            }
        }
        if version.is_mysql() {
            let admin = admin_endpoint(&server, Role::Source);
            let rest = read(&admin, &options, after(&log, log.len())).await;
            assert_eq!(rest.unwrap(), []);
        }
        assert_eq!(options.counters.reconnects.load(Ordering::Relaxed), 0);

        server.run("INSERT INTO t VALUES (4, 0)");
        assert_eq!(
            drain(&mut stream).await.unwrap(),
            logged(&server)[log.len()..]
        );
    }
}

#[tokio::test]
async fn a_cut_at_any_byte_loses_and_repeats_nothing() {
    for version in Version::selected_main() {
        let server = busy_source(version);
        let log = logged(&server);
        let second = beginnings(&log)[1];
        let relay = Relay::to(&server);
        let endpoint = Endpoint {
            user: ADMIN.user.into(),
            password: Some(ADMIN.password.into()),
            ..replicator(&server, relay.port())
        };
        let identity = crate::server::ServerFacts::read(
            &mut crate::connection::Sql::connect(&endpoint).await.unwrap(),
        )
        .await
        .unwrap()
        .identity;
        // The step is shorter than the shortest packet that holds an event.
        for (round, byte) in (1..).step_by(23).enumerate() {
            let options = StreamOptions {
                source: Some(identity.clone()),
                ..StreamOptions::default()
            };
            let cut = relay.cut(When::ReceivedBytes(byte));
            let start = if round % 2 == 0 {
                after(&log, second)
            } else {
                Start::At(log[second].start.clone())
            };
            assert_eq!(
                read(&endpoint, &options, start).await.unwrap(),
                log[second..],
                "cut at byte {byte}"
            );
            if !cut.has_sprung() {
                assert!(round > 50);
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_follower_rides_out_silence_a_kill_and_a_restart() {
    for version in Version::selected_main() {
        let server = Server::lease(version, &[]);
        server.run("CREATE TABLE t (id INT PRIMARY KEY)");
        let relay = Relay::to(&server);
        let options = StreamOptions {
            silence_limit: Duration::from_secs(1),
            ..following()
        };
        let mut stream = BinlogStream::open(
            &replicator(&server, relay.port()),
            options.clone(),
            Start::Oldest,
        )
        .await
        .unwrap();
        let mut events = Vec::new();
        let troubles: [&dyn Fn(); 5] = [
            &|| (),
            &|| relay.silence_all(),
            &|| {
                server
                    .session()
                    .disconnect_others("COMMAND LIKE 'Binlog%'")
                    .unwrap()
            },
            &|| server.restart(),
            &|| (server.kill(), server.start_again(&[])).0,
        ];
        for (id, trouble) in troubles.iter().enumerate() {
            trouble();
            server.run(format!("INSERT INTO t VALUES ({id})"));
            let log = logged(&server);
            events.extend(take(&mut stream, log.len() - events.len()).await.unwrap());
            assert_eq!(events, log);
        }
        assert!(options.counters.reconnects.load(Ordering::Relaxed) >= 4);
        while !matches!(
            stream.next().await.unwrap().unwrap().body(),
            Body::Heartbeat(_)
        ) {}
        assert_eq!(
            stream.position().unwrap().to_string(),
            server.binlog_position().to_string()
        );
    }
}

#[tokio::test]
async fn a_short_move_forwards_keeps_the_connection() {
    for version in Version::selected_main() {
        let server = Server::lease(version, &[]);
        server.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)");
        let (log, relay) = (logged(&server), Relay::to(&server));
        let third = beginnings(&log)[2];
        let mut stream = BinlogStream::open(
            &replicator(&server, relay.port()),
            following(),
            Start::Oldest,
        )
        .await
        .unwrap();
        take(&mut stream, 1).await.unwrap();
        stream
            .reposition(Start::At(log[third].start.clone()))
            .await
            .unwrap();
        assert_eq!(take(&mut stream, 2).await.unwrap(), log[third..][..2]);
        assert_eq!(relay.dumps(), 1);

        stream
            .reposition(Start::At(log[log.len() - 2].start.clone()))
            .await
            .unwrap();
        assert!(matches!(
            take(&mut stream, 1).await,
            Err(StreamError::NotABoundary(_))
        ));
        assert!(matches!(stream.next().await, Err(StreamError::Failed)));
    }
}

#[tokio::test]
async fn a_reset_log_or_another_server_is_not_read_on_from_the_old_place() {
    for version in Version::selected_main() {
        let server = Server::lease(version, &[]);
        let write = || server.run("CREATE TABLE t (id INT); DROP TABLE t");
        write();
        let relay = Relay::to(&server);
        let endpoint = replicator(&server, relay.port());
        let mut stream = BinlogStream::open(&endpoint, following(), Start::Oldest)
            .await
            .unwrap();
        take(&mut stream, logged(&server).len()).await.unwrap();

        relay.cut_all();
        let second = server.number("SELECT UNIX_TIMESTAMP()");
        sandbox::wait_until("the clock to move on", || {
            server.number("SELECT UNIX_TIMESTAMP()") > second
        });
        server
            .session()
            .disconnect_others("COMMAND LIKE 'Binlog%'")
            .unwrap();
        server.reset_binlogs();
        write();
        write();
        assert!(matches!(
            take(&mut stream, 1).await,
            Err(StreamError::Rewritten(_))
        ));

        let options = StreamOptions {
            source: stream.source().cloned(),
            ..following()
        };
        let other = Server::lease(version, &[]);
        let outcome = read(&replicator(&other, other.port()), &options, Start::Oldest).await;
        assert!(matches!(outcome, Err(StreamError::OtherServer { .. })));
    }
}

#[tokio::test]
async fn archived_files_stand_in_only_if_they_join_on() {
    for version in Version::selected() {
        let server = busy_source(version);
        let (log, files, archive) = (logged(&server), server.binlogs(), scratch_dir());
        let copy = |index: usize| archive.path().join(files[index].file_name().unwrap());
        let contents: Vec<_> = files.iter().map(|file| fs::read(file).unwrap()).collect();
        let mut packed = flate2::write::GzEncoder::new(
            File::create(copy(0).with_added_extension("gz")).unwrap(),
            Default::default(),
        );
        std::io::Write::write_all(&mut packed, &contents[0]).unwrap();
        packed.finish().unwrap();
        fs::write(copy(1), &contents[1]).unwrap();
        sandbox::wait_until("the purge", || {
            server.run(format!(
                "PURGE BINARY LOGS TO '{}'",
                server.binlog_position().file
            ));
            server.binlogs().len() == 1
        });

        let endpoint = replicator(&server, server.port());
        let options = StreamOptions {
            binlog_dir: Some(archive.path().into()),
            ..StreamOptions::default()
        };
        let second = beginnings(&log)[1];
        let starts = [Start::At(log[second].start.clone()), after(&log, second)];
        assert_eq!(read(&endpoint, &options, Start::Oldest).await.unwrap(), log);
        for start in &starts {
            assert_eq!(
                read(&endpoint, &options, start.clone()).await.unwrap(),
                log[second..]
            );
            let outcome = read(&endpoint, &StreamOptions::default(), start.clone()).await;
            assert!(
                matches!(outcome, Err(StreamError::Purged { .. })),
                "{outcome:?}"
            );
        }

        let refusal = async || {
            read(&endpoint, &options, starts[0].clone())
                .await
                .unwrap_err()
                .to_string()
        };
        let middle = log
            .iter()
            .find(|event| copy(1).ends_with(&*event.start.file))
            .unwrap();
        fs::write(copy(1), &contents[1][..middle.start.offset as usize]).unwrap();
        assert!(refusal().await.contains("before the file was complete"));
        fs::write(copy(1), &contents[0]).unwrap();
        assert!(refusal().await.contains("does not begin where it ends"));
        fs::copy(&Server::lease(version, &[]).binlogs()[0], copy(1)).unwrap();
        assert!(
            refusal()
                .await
                .contains("wrote it, and the source is server")
        );
        fs::remove_file(copy(1)).unwrap();
        assert!(
            refusal()
                .await
                .contains(&format!("no longer has {}", middle.start.file))
        );
    }
}
