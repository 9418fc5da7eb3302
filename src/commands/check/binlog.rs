//! Whether the source's binlog has what repairs are made from.

use anyhow::Result;
use jiff::Timestamp;
use protocol::{Body, Position};

use super::checklist::{Checklist, Status, Topic};
use super::grants::CheckedAccount;
use crate::dialect::{Action, Dialect, Variables};
use crate::fake_replica::{BinlogStream, NEEDED_FOR_PURGE, Start, StreamError, StreamOptions};
use crate::model::{LocalWriteRisk, Topology};
use crate::mysql::{BinlogRetention, Pair};
use crate::server::{Replica, Server};
use crate::settings::{ConnectionArgs, Endpoint};

const EXPIRY_SECONDS: &str = "binlog_expire_logs_seconds";
const EXPIRY_DAYS: &str = "expire_logs_days";
const TOTAL_SIZE: &str = "max_binlog_total_size";

pub async fn check(
    pair: &mut Pair,
    args: &ConnectionArgs,
    account: &mut CheckedAccount,
    list: &mut Checklist,
) -> Result<()> {
    let source = &mut pair.source.sql;
    let names = [
        "binlog_format",
        "binlog_row_image",
        "binlog_expire_logs_auto_purge",
        EXPIRY_SECONDS,
        EXPIRY_DAYS,
        NEEDED_FOR_PURGE,
        TOTAL_SIZE,
    ];
    let settings = Variables::read(source, &names).await?;
    check_format(&settings, source.dialect(), list);
    let retention = match BinlogRetention::read(source).await? {
        Some(unset @ BinlogRetention::Unset(_)) => {
            list.add(Topic::Binlog, Status::Problem, unset);
            "no retention is set".to_owned()
        }
        Some(of_service) => of_service.to_string(),
        None => retention(&settings),
    };
    note_newer_source(source.dialect(), list);

    let status = source.rows(source.dialect().show_binlog_status()).await;
    for row in account.tried(Action::ListBinlogs, status)?.iter().flatten() {
        for (column, meaning) in [("Binlog_Do_DB", "only"), ("Binlog_Ignore_DB", "all but")] {
            if let Some(schemas) = row.named(column).filter(|schemas| !schemas.is_empty()) {
                list.add(
                    Topic::Binlog,
                    Status::Note,
                    format!("the source logs {meaning} the schemas {schemas}"),
                );
            }
        }
    }

    match oldest_file(pair.source.endpoint(), pair.stream_options(args)).await {
        Ok(Some((oldest, created))) => {
            let message = format!(
                "the binlog reaches back to {} of {created}; {retention}",
                oldest.file
            );
            list.add(Topic::Binlog, Status::Ok, message);
            note_counted_readers(&settings, list);
            if let Some(executed) = pair
                .replica
                .channel()
                .status
                .executed
                .as_ref()
                .filter(|executed| executed.file_number() < oldest.file_number())
            {
                let message = format!(
                    "the replica is at {executed}, which the source has purged; name archived copies with --binlog-dir, and if the replica has not received those files, run `st-replication-patcher rejoin --dry-run`"
                );
                list.add(Topic::Binlog, Status::Problem, message);
            }
        }
        Ok(None) => {
            _ = list.add(
                Topic::Binlog,
                Status::Problem,
                "the source sent no binlog events; compare `SHOW BINARY LOGS` there with the files on its disk",
            )
        }
        Err(StreamError::Denied(_)) => account.lacks(Action::ReadBinlog),
        Err(StreamError::Connection(error)) => return Err(error.into()),
        Err(StreamError::WouldPurge(risk)) => {
            list.add(Topic::Binlog, Status::Problem, &risk)
                .fix(format!("SET GLOBAL {} = 0;", risk.limit));
        }
        Err(error) => _ = list.add(Topic::Binlog, Status::Problem, error),
    }
    check_replicas_own(pair, list).await
}

/// A replica that others write to has its own binlog read as well.
async fn check_replicas_own(pair: &mut Pair, list: &mut Checklist) -> Result<()> {
    let status = pair.replica.channel().status.clone();
    let topology = Topology::read(&mut pair.source, &mut pair.replica).await?;
    let write_risk = LocalWriteRisk::within(topology, &mut pair.replica, &status).await?;
    if let Some(write_risk) = write_risk.filter(|_| pair.replica.facts.writes_binlog)
        && let Err(error) = oldest_file(pair.replica.endpoint(), StreamOptions::default()).await
        && error.is_refusal()
    {
        let message =
            format!("{write_risk}, so every repair reads its own binlog first, but {error}");
        list.add(Topic::Binlog, Status::Problem, message);
    }
    Ok(())
}

fn note_newer_source(dialect: Dialect, list: &mut Checklist) {
    let (major, minor) = if dialect.is_mariadb() {
        (11, 8)
    } else {
        (9, 6)
    };
    if (dialect.version.major, dialect.version.minor) > (major, minor) {
        let message = format!(
            "the source is {dialect}, and the newest that is tested is {major}.{minor}; a row is \
             left as it is if the binlog has an unknown kind of event that may have changed it"
        );
        list.add(Topic::Binlog, Status::Note, message);
    }
}

fn note_counted_readers(settings: &Variables, list: &mut Checklist) {
    let purges = settings.is_on(EXPIRY_SECONDS) || settings.is_on(TOTAL_SIZE);
    if purges && settings.is_on(NEEDED_FOR_PURGE) {
        let message = format!(
            "{NEEDED_FOR_PURGE} is {}, and the source counts any reader of its binlog: while fewer \
             replicas are connected and a file that they need is about to be purged, nothing is repaired",
            settings.text(NEEDED_FOR_PURGE)
        );
        list.add(Topic::Binlog, Status::Note, message);
    }
}

fn check_format(settings: &Variables, dialect: Dialect, list: &mut Checklist) {
    match settings.text("binlog_format") {
        "ROW" => list.add(Topic::Binlog, Status::Ok, "binlog_format is ROW"),
        format => {
            let message = format!(
                "binlog_format is {format}: a write that is logged as a statement names no rows, so its drift is missed; run this on the source, where it takes effect for new connections"
            );
            list.add(Topic::Binlog, Status::Problem, message)
                .fix(dialect.set_global("binlog_format", "'ROW'"))
        }
    };
    match settings.text("binlog_row_image") {
        image @ ("FULL" | "FULL_NODUP") => list.add(
            Topic::Binlog,
            Status::Ok,
            format!("binlog_row_image is {image}"),
        ),
        image => {
            let message = format!(
                "binlog_row_image is {image}: the binlog lacks some columns, so a repair reads them from the source, and defers a row that keeps changing; to avoid that, run this on the source"
            );
            list.add(Topic::Binlog, Status::Note, message)
                .fix(dialect.set_global("binlog_row_image", "'FULL'"))
        }
    };
}

/// Reads the first events as a repair would, which also tries the account and the archive.
async fn oldest_file(
    source: &Endpoint,
    options: StreamOptions,
) -> Result<Option<(Position, Timestamp)>, StreamError> {
    let mut stream = BinlogStream::open(source, options, Start::Oldest).await?;
    while let Some(event) = stream.next().await? {
        if let Body::FormatDescription(_) = event.body() {
            let created =
                Timestamp::from_second(event.header().timestamp.into()).unwrap_or_default();
            return Ok(Some((event.start_position(), created)));
        }
    }
    Ok(None)
}

fn retention(settings: &Variables) -> String {
    let seconds = settings
        .parse::<f64>(EXPIRY_SECONDS)
        .filter(|seconds| *seconds > 0.0);
    let hours = seconds.map_or(
        settings.parse::<f64>(EXPIRY_DAYS).unwrap_or(0.0) * 24.0,
        |seconds| seconds / 3600.0,
    );
    if hours == 0.0 || settings.text("binlog_expire_logs_auto_purge") == "OFF" {
        "files do not expire".to_owned()
    } else if hours < 48.0 {
        format!("files expire after {hours:.1} hours, and older errors cannot be repaired")
    } else {
        format!("files expire after {:.0} days", hours / 24.0)
    }
}
