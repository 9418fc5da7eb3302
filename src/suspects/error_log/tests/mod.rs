use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

mod pasted;

use super::scan::LogScanner;
use super::*;
use crate::table::TableName;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures/error-logs")
        .join(name)
}

fn samples() -> Vec<(String, Vec<u8>)> {
    let names = fs::read_dir(fixture("")).unwrap();
    let names = names.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let logs = names.filter(|name| name.ends_with(".log"));
    logs.map(|name| (name.clone(), fs::read(fixture(&name)).unwrap()))
        .collect()
}

fn scan_in_pieces(log: &[u8], piece: usize) -> Vec<LogEntry> {
    let mut scanner = LogScanner::new("log".into());
    let mut entries = Vec::new();
    let mut text = Vec::new();
    std::io::copy(&mut crate::text::reader(log), &mut text).unwrap();
    for piece in text.chunks(piece) {
        scanner.feed(piece, &mut entries).unwrap();
    }
    scanner.next_file("".into(), &mut entries);
    entries.retain(|entry| !matches!(entry, LogEntry::Thread(_)));
    entries
}

fn scan(log: impl AsRef<[u8]>) -> Vec<LogEntry> {
    scan_in_pieces(log.as_ref(), 1 << 16)
}

#[track_caller]
fn records(entries: Vec<LogEntry>) -> Vec<ErrorRecord> {
    let record = |entry| match entry {
        LogEntry::Error(record) => Some(record),
        LogEntry::Unreadable(unreadable) | LogEntry::NoRecord(unreadable) => panic!("{unreadable}"),
        LogEntry::Thread(_) => None,
    };
    entries.into_iter().filter_map(record).collect()
}

fn ids(log: impl AsRef<[u8]>) -> Vec<ErrorId> {
    records(scan(log)).iter().map(|record| record.id).collect()
}

fn duplicate(value: &str, position: u64) -> String {
    format!(
        "2026-12-25  1:26:00 6 [Warning] Slave SQL: Could not execute Write_rows_v1 event on table \
         d.t; Duplicate entry '{value}' for key 'uk', Error_code: 1062; handler error \
         HA_ERR_FOUND_DUPP_KEY; the event's master log bin.000004, end_log_pos {position}, \
         Gtid 0-1-11, Internal MariaDB error code: 1062\n"
    )
}

#[test]
fn every_sample_is_read_as_expected() {
    let table = fs::read_to_string(fixture("expected.tsv")).unwrap();
    let mut compared = 0;
    for (name, log) in samples() {
        let rows = table.lines().map(|row| row.split('\t').collect::<Vec<_>>());
        let rows: Vec<_> = rows.filter(|row| row[0] == name).collect();
        let records = records(scan(log));
        assert_eq!(records.len(), rows.len(), "{name}");
        let mut place = [""; 3];
        for (record, row) in records.iter().zip(&rows) {
            // The table lists what is printed; a record without a position takes the last one.
            if !(record.truncated && row[7] == "-") {
                place = [row[6], row[7], row[8]];
            }
            let table = format!("{}.{}", row[4], row[5]).replace("-.-", "-");
            let expected = [&row[1..4], &[&table], &place, &row[9..]].concat();
            let or_dash = |field: Option<String>| field.unwrap_or("-".into());
            let actual = [
                record.origin.line.to_string(),
                record.code.to_string(),
                or_dash(record.event.map(|kind| kind.as_str().into())),
                or_dash(record.table.as_deref().map(Into::into)),
                or_dash(record.file.as_deref().map(Into::into)),
                or_dash(record.end_log_pos.map(|end| end.to_string())),
                or_dash(record.gtid.map(|gtid| gtid.to_string())),
                or_dash(Some(record.channel.to_string()).filter(|name| !name.is_empty())),
                format!("{:?}", record.outcome).to_lowercase(),
            ];
            assert_eq!(actual[..], expected[..], "{name}");
            assert!(record.time.is_some() && record.thread.is_some(), "{name}");
            compared += 1;
        }
    }
    assert_eq!(compared, table.lines().count() - 1);
}

#[test]
fn an_error_keeps_its_id_in_every_form_of_the_log() {
    for (name, log) in samples() {
        let text = String::from_utf8_lossy(&log);
        let each_line = |form: &dyn Fn(&str) -> String| text.lines().map(form).collect::<String>();
        let docker = |line: &str| serde_json::json!({"log": format!("{line}\n"), "time": "2030-01-01T00:00:00Z"});
        let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes);
        let forms: Vec<Vec<u8>> = vec![
            text.replace('\n', "\r\n").into(),
            text.replace('\n', "\r").into(),
            text.replace('\n', " \n\n").into(),
            format!("\u{feff}{}", text.trim_end()).into(),
            each_line(&|line| format!("Dec 25 12:00:01 db mariadbd[71]: {line}\n")).into(),
            each_line(&|line| format!("db-1  | 2030-01-01T00:00:00.123456789Z {line}\n")).into(),
            each_line(&|line| format!("\x1b[35merror.log\x1b[m\x1b[K:12:{line}\x1b[m\n")).into(),
            each_line(&|line| format!("{}\n", docker(line))).into(),
            [0xff, 0xfe].into_iter().chain(utf16).collect(),
            [&vec![0; 1_200_000][..], &log].concat(),
        ];
        let expected = ids(&log);
        for (number, form) in forms.iter().enumerate() {
            assert_eq!(ids(form), expected, "{name} in form {number}");
        }
        assert_eq!(scan_in_pieces(&log, 1), scan(&log), "{name}");
    }
}

#[test]
fn the_json_sink_and_the_text_log_agree_on_an_id() {
    let json = fs::read_to_string(fixture("mysql-8.4-json-skip-channel.log")).unwrap();
    let first: serde_json::Value = serde_json::from_str(json.lines().next().unwrap()).unwrap();
    let text = format!(
        "2026-12-25T12:33:03.880569+01:00 16 [Note] [MY-010584] [Repl] {}",
        first["msg"].as_str().unwrap()
    );
    assert_eq!(ids(text), ids(json)[..1]);
}

#[test]
fn a_new_error_at_an_old_position_has_a_new_id() {
    let old = duplicate("1", 570);
    assert_ne!(ids(&old), ids(old.replace("1:26:00", "1:26:01")));
    assert_ne!(ids(&old), ids(old.replace(" 6 [", " 9 [")));
    let unstamped = |day| format!("Dec {day} db mysqld: {}", old.split_once("] ").unwrap().1);
    assert_ne!(ids(unstamped(1)), ids(unstamped(2)));
}

#[test]
fn values_that_imitate_the_log_do_not_mislead() {
    for value in [
        "x, Error_code: 1032\ny",
        "x, Gtid 9-9-9, Internal MariaDB error code: 1032\ny",
        "; the event's master log evil.000001, end_log_pos 4, Error_code: 1\n",
        "\n2026-12-25 11:26:00 6 [Note] hello\n",
        "\n2026-12-25 11:26:00 6 [ERROR] Slave SQL: x",
        "; Can't find record in 't",
        "{\"log\":\"x\"}\r\n\n",
    ] {
        assert_eq!(
            ids(duplicate(value, 570)),
            ids(duplicate("1", 570)),
            "{value}"
        );
    }
    let noise = "2026-12-25 11:26:00 6 [Warning] Access denied for user 'Slave SQL: Error 'x''";
    assert_eq!(scan(noise), []);
}

#[test]
fn invalid_utf8_does_not_hide_a_record() {
    let mut log = duplicate("@", 570).into_bytes();
    let at = log.iter().position(|&byte| byte == b'@').unwrap();
    log[at] = 0xe8;
    assert_eq!(ids(log), ids(duplicate("1", 570)));
}

#[test]
fn a_record_cut_at_any_byte_is_reported_and_never_misplaced() {
    let log = fs::read_to_string(fixture("mariadb-10.11-skip-truncated.log")).unwrap();
    let lines: Vec<_> = log.lines().collect();
    let (first, long) = (lines[1], lines[5]);
    for cut in long.find("Could").unwrap() + 1..=long.len() {
        let alone = scan(&long[..cut]);
        assert_eq!(alone.len(), 1, "cut at {cut}");
        let after = scan(format!("{first}\n{}\n", &long[..cut]));
        assert_eq!(after.len(), 2, "cut at {cut}");
        for entry in [&alone[0], &after[1]] {
            if let LogEntry::Error(record) = entry {
                assert_eq!(record.code, 1032, "cut at {cut}");
                assert!(
                    matches!(record.end_log_pos, Some(8957 | 148459)),
                    "cut at {cut}"
                );
                assert!(record.gtid.is_none_or(|gtid| gtid.to_string() == "0-1-3"));
            }
        }
    }
}

#[test]
fn a_truncated_record_inherits_only_from_its_own_thread() {
    let log = fs::read_to_string(fixture("mariadb-10.11-skip-truncated.log")).unwrap();
    let lines: Vec<_> = log.lines().collect();
    let entries = scan(format!(
        "{}\n{}\n",
        lines[1].replace(" 6 [", " 7 ["),
        lines[13]
    ));
    assert!(matches!(&entries[1], LogEntry::Unreadable(cut) if cut.code == Some(1032)));
}

#[test]
fn the_end_of_a_record_alone_is_reported() {
    let record = duplicate("a\nb", 570);
    let entries = scan(record.lines().nth(1).unwrap());
    assert!(matches!(&entries[..], [LogEntry::Unreadable(_)]));
}

#[test]
fn the_status_of_a_stopped_applier_is_read() {
    let record = parse(
        "Could not execute Delete_rows_v1 event on table d.t; Can't find record in 't', \
         Error_code: 1032; handler error HA_ERR_KEY_NOT_FOUND; the event's master log \
         bin.000003, end_log_pos 546",
        1032,
        "",
    );
    assert_eq!(record.to_string(), "error 1032 on d.t at bin.000003:546");
    assert!(record.names_table(&TableName::new("d", "t")));
    assert!(!record.names_table(&TableName::new("d", "t2")));

    let record = parse(
        "Coordinator stopped because there were error(s) in the worker(s). The most recent \
         failure being: Worker 1 failed executing transaction 'ANONYMOUS' at source log \
         bin.000002, end_log_pos 543. See error log for more details.",
        1062,
        "",
    );
    assert_eq!(record.to_string(), "error 1062 at bin.000002:543");
}

async fn read_all(paths: &[PathBuf]) -> anyhow::Result<Vec<ErrorRecord>> {
    let mut log = ErrorLog::read(paths)?;
    let mut all = Vec::new();
    while let Some(entries) = log.next_batch().await? {
        all.extend(records(entries));
    }
    Ok(all)
}

#[tokio::test]
async fn a_statement_continues_from_a_gzipped_log_into_the_next() {
    let directory = tempfile::tempdir().unwrap();
    let log = fs::read_to_string(fixture("mariadb-10.11-skip-truncated.log")).unwrap();
    let lines: Vec<_> = log.split_inclusive('\n').collect();
    let paths = ["old.gz", "new"].map(|name| directory.path().join(name));
    let mut packed = Vec::new();
    for line in &lines[..9] {
        let mut member = GzEncoder::new(&mut packed, Compression::fast());
        member.write_all(line.as_bytes()).unwrap();
    }
    fs::write(&paths[0], &packed).unwrap();
    fs::write(&paths[1], lines[9..].concat()).unwrap();
    let read: Vec<_> = read_all(&paths)
        .await
        .unwrap()
        .iter()
        .map(|r| r.id)
        .collect();
    assert_eq!(read, ids(&log));

    fs::write(&paths[0], &packed[..packed.len() - 20]).unwrap();
    let error = read_all(&paths).await.unwrap_err();
    assert!(error.to_string().contains("old.gz"), "{error}");
    fs::write(&paths[0], b"\x28\xb5\x2f\xfd....").unwrap();
    let error = read_all(&paths).await.unwrap_err();
    assert!(error.to_string().contains("zstdcat"), "{error}");
}

async fn expect_positions(log: &mut ErrorLog, expected: &[u64]) {
    let mut positions = Vec::new();
    while positions.len() < expected.len() {
        let batch = tokio::time::timeout(Duration::from_secs(60), log.next_batch());
        let batch = records(batch.await.unwrap().unwrap().unwrap());
        positions.extend(batch.iter().filter_map(|record| record.end_log_pos));
    }
    assert_eq!(positions, expected);
}

#[tokio::test]
async fn following_survives_renames_and_truncation() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("error.log");
    let open = || {
        File::options()
            .create(true)
            .append(true)
            .open(&path)
            .unwrap()
    };
    let write = |mut file: &File, position| {
        file.write_all(duplicate("a\nb", position).as_bytes())
            .unwrap();
    };
    let old = open();
    write(&old, 1);
    let mut log = ErrorLog::follow(std::slice::from_ref(&path)).unwrap();
    expect_positions(&mut log, &[1]).await;

    fs::rename(&path, directory.path().join("error.log.1")).unwrap();
    let new = open();
    write(&old, 2);
    expect_positions(&mut log, &[2]).await;
    write(&old, 3);
    write(&new, 4);
    expect_positions(&mut log, &[3, 4]).await;

    // Emptied, and longer than before by the next look.
    new.set_len(0).unwrap();
    write(&new, 5);
    write(&new, 6);
    expect_positions(&mut log, &[5, 6]).await;

    fs::remove_file(&path).unwrap();
    write(&open(), 7);
    expect_positions(&mut log, &[7]).await;
}

#[tokio::test]
async fn a_record_from_a_pipe_is_delivered_while_the_pipe_stays_open() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let path = format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&reader));
    let mut log = ErrorLog::follow(&[path.into()]).unwrap();
    writer.write_all(duplicate("1", 1).as_bytes()).unwrap();
    expect_positions(&mut log, &[1]).await;
    drop(writer);
    assert_eq!(log.next_batch().await.unwrap(), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_record_never_costs_the_next_one(at in 0..250usize, noise: Vec<u8>) {
        let mut log = duplicate("é", 1).into_bytes();
        log.splice(4 + at..5 + at, noise);
        log.extend(duplicate("1", 2).bytes());
        let last = scan(log).pop();
        prop_assert!(matches!(last, Some(LogEntry::Error(record)) if record.end_log_pos == Some(2)));
    }
}

#[test]
fn a_record_copied_from_a_batch_id_is_read() {
    let record = duplicate("1", 570);
    assert_eq!(ids(record.replace(' ', "\u{a0}")), ids(&record));
    assert_eq!(ids(record.replace('\'', "\u{2019}")), ids(&record));
}
