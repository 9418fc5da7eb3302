use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use super::*;

fn raw(position: u64) -> String {
    format!(
        "2026-12-25 11:26:00 6 [Warning] Slave SQL: Could not execute Write_rows_v1 event on table \
         a b.t\"; Duplicate entry '6' for key 'PRIMARY', Error_code: 1062; handler error \
         HA_ERR_FOUND_DUPP_KEY; the event's master log bin.000004, end_log_pos {position}, \
         Gtid 0-1-11, Internal MariaDB error code: 1062"
    )
}

fn read(line: &str) -> ErrorRecord {
    let origin = LogLocation {
        path: "error.log".into(),
        line: 1,
    };
    let mut entries = Vec::new();
    RecordAssembler::default().push(line.as_bytes(), origin, &mut entries);
    match entries.pop() {
        Some(LogEntry::Error(error)) => error,
        other => panic!("{other:?}"),
    }
}

fn error(position: u64) -> ErrorRecord {
    read(&raw(position))
}

struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Home(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("patch.log")
    }

    fn open(&self, replica: &str) -> PatchLog {
        PatchLog::open(self.path(), &ChannelId::new(replica, "")).unwrap()
    }

    fn with(&self, contents: impl AsRef<[u8]>) -> PatchLog {
        fs::write(self.path(), contents).unwrap();
        self.open("a")
    }
}

fn repair(log: &mut PatchLog, position: u64) {
    log.record([(&error(position), Handled::Repaired)]).unwrap();
}

#[test]
fn a_handled_error_is_remembered_for_its_own_replica_and_channel() {
    let home = Home::new();
    let mut log = home.open("a");
    log.check_writable().unwrap();
    log.record([]).unwrap();
    assert!(!home.path().exists());

    repair(&mut log, 1);
    assert_eq!(home.open("a").error_status(&error(1)), ErrorStatus::Handled);
    assert_eq!(home.open("a").error_status(&error(2)), ErrorStatus::New);
    assert_eq!(home.open("aa").error_status(&error(1)), ErrorStatus::New);
    let channel = PatchLog::open(home.path(), &ChannelId::new("a", "east")).unwrap();
    assert_eq!(channel.error_status(&error(1)), ErrorStatus::New);
    let mode = home.path().metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn format_1_is_still_read() {
    let log = Home::new().with(include_str!(
        "../../../tests/fixtures/formats/patch-log-1.log"
    ));
    let apply_states = [1, 2, 3, 4, 5].map(|position| log.error_status(&error(position)));
    use ErrorStatus::{Excluded, Handled, New};
    assert_eq!(apply_states, [Handled, Handled, Excluded, Excluded, New]);
    let undone = &log.exclusions()[0];
    assert_eq!(
        undone.to_string(),
        "error 1062 on a b.t\" at bin.000004:3 (GTID 0-1-11)"
    );
    assert!(log.warned.is_empty());
}

#[test]
fn edits_take_effect_on_reload() {
    let home = Home::new();
    let mut log = home.open("a");
    repair(&mut log, 1);
    log.reload().unwrap();
    repair(&mut log, 2);
    repair(&mut home.open("b"), 3);
    assert!(!log.reload().unwrap());

    let text = fs::read_to_string(home.path()).unwrap();
    let kept = text.lines().filter(|line| !line.contains("end_log_pos=1 "));
    let kept: String = kept.flat_map(|line| [line, "\r\n"]).collect();
    fs::write(home.path(), kept + &raw(4)).unwrap();
    assert!(log.reload().unwrap());
    repair(&mut log, 5);
    log.reload().unwrap();
    let apply_states = [1, 2, 4, 5].map(|position| log.error_status(&error(position)));
    use ErrorStatus::{Excluded, Handled, New};
    assert_eq!(apply_states, [New, Handled, Excluded, Handled]);

    fs::remove_file(home.path()).unwrap();
    assert!(log.reload().unwrap());
    assert_eq!(log.error_status(&error(2)), New);
}

#[test]
fn a_pasted_line_excludes_its_event_however_it_was_copied() {
    let line = raw(1);
    for pasted in [
        format!("\u{feff}{line}\r\n"),
        format!("\n\n \t{line}  "),
        format!("/var/log/mysql/error.log:812:{line}\r"),
        line.replace("'6'", "'6\n# 7'"),
        line[line.find("Slave SQL").unwrap()..].to_owned(),
        line[line.find("Could").unwrap()..line.find(", Gtid").unwrap()].to_owned(),
    ] {
        let log = Home::new().with(&pasted);
        assert_eq!(
            log.error_status(&error(1)),
            ErrorStatus::Excluded,
            "{pasted}"
        );
        assert_eq!(log.error_status(&error(2)), ErrorStatus::New, "{pasted}");
        assert_eq!(
            (log.exclusions().len(), log.warned.len()),
            (1, 0),
            "{pasted}"
        );
    }
}

#[test]
fn an_exclusion_covers_repeats_of_its_event_but_not_a_later_event_in_its_place() {
    let stop = raw(1).replace("Warning", "ERROR");
    let later = |line: &str| read(&line.replace("11:26:00 6", "13:00:00 9"));
    assert_eq!(
        Home::new().with(&stop).error_status(&later(&stop)),
        ErrorStatus::Excluded
    );

    let log = Home::new().with(raw(1));
    let next_row = read(&raw(1).replace("11:26:00", "11:26:01"));
    assert_eq!(log.error_status(&next_row), ErrorStatus::Excluded);
    assert_eq!(log.error_status(&later(&raw(1))), ErrorStatus::New);

    let log = Home::new().with(raw(0));
    assert_eq!(
        log.error_status(&read(&raw(0).replace("0-1-11", "0-1-12"))),
        ErrorStatus::New
    );
}

#[test]
fn a_line_that_identifies_no_event_gets_a_warning() {
    let line = raw(1);
    let bare = "2026-12-25 11:25:59 6 [ERROR] mariadbd: Can't find record in 't'";
    let log = Home::new().with(format!("{bare}\n# {line}\n{}\n", &line[..150]));
    assert_eq!((log.exclusions().len(), log.warned.len()), (0, 2));
}

#[test]
fn a_write_torn_at_any_byte_costs_only_its_own_line() {
    let home = Home::new();
    repair(&mut home.open("a"), 1);
    let first = fs::read(home.path()).unwrap().len();
    repair(&mut home.open("a"), 2);
    let whole = fs::read(home.path()).unwrap();
    for cut in first..whole.len() - 1 {
        let log = home.with(&whole[..cut]);
        let apply_states = [1, 2].map(|position| log.error_status(&error(position)));
        assert_eq!(
            apply_states,
            [ErrorStatus::Handled, ErrorStatus::New],
            "cut at {cut}"
        );
    }
    repair(&mut home.open("a"), 2);
    assert_eq!(home.open("a").error_status(&error(2)), ErrorStatus::Handled);
}

#[test]
fn concurrent_writers_lose_no_line() {
    let home = Home::new();
    std::thread::scope(|threads| {
        for replica in ["a", "b", "c"] {
            let mut log = home.open(replica);
            threads.spawn(move || (1..=20).for_each(|position| repair(&mut log, position)));
        }
    });
    for replica in ["a", "b", "c"] {
        let log = home.open(replica);
        assert_eq!((log.handled.len(), log.warned.len()), (20, 0));
    }
}

#[test]
fn an_undone_error_is_excluded_although_it_was_handled() {
    let home = Home::new();
    let mut log = home.open("a");
    repair(&mut log, 1);
    log.exclude([&error(1), &error(1)]).unwrap();
    assert_eq!(log.error_status(&error(1)), ErrorStatus::Excluded);
    assert_eq!(home.open("a").exclusions().len(), 1);
    assert_eq!(home.open("b").exclusions().len(), 0);
}

#[test]
fn a_log_saved_as_utf16_is_read_and_appended_to() {
    let text = format!("\u{feff}{}\r\n", raw(1));
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let saved: Vec<u8> = text.encode_utf16().flat_map(to_bytes).collect();
        for cut in [0, 1, 4] {
            let home = Home::new();
            let mut log = home.with(&saved[..saved.len() - cut]);
            repair(&mut log, 2);
            repair(&mut home.open("a"), 3);
            log.reload().unwrap();
            for log in [log, home.open("a")] {
                let apply_states = [1, 2, 3, 4].map(|position| log.error_status(&error(position)));
                use ErrorStatus::{Excluded, Handled, New};
                assert_eq!(apply_states, [Excluded, Handled, Handled, New], "{cut}");
            }
        }
    }
}

#[test]
fn a_file_that_we_cannot_read_is_an_error() {
    for (contents, cause) in [(&b"v2 new"[..], "newer release"), (b"#\0 \0", "not UTF-8")] {
        let home = Home::new();
        fs::write(home.path(), contents).unwrap();
        let error = PatchLog::open(home.path(), &ChannelId::new("a", ""))
            .err()
            .unwrap();
        assert!(format!("{error:#}").contains(cause), "{error:#}");
    }
}

#[test]
fn a_pasted_error_without_a_place_silences_only_itself() {
    let line = "2026-12-25T11:40:12.456535Z 5 [Warning] Slave SQL for channel '': Error executing \
                row event: 'Table 'd.gone' doesn't exist', Error_code: 1146";
    let log = Home::new().with(line);
    assert_eq!(log.error_status(&read(line)), ErrorStatus::Handled);
    assert_eq!(
        log.error_status(&read(&line.replace(":12.", ":13."))),
        ErrorStatus::New
    );
    assert_eq!((log.exclusions().len(), log.warned.len()), (0, 1));
}
