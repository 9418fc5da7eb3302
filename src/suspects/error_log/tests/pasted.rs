//! Statuses and records as they arrive from terminals, tickets and mail.

use super::*;

fn status(name: &str) -> String {
    fs::read_to_string(fixture("../statuses").join(format!("{name}.txt"))).unwrap()
}

fn each_line(text: &str, form: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| form(line) + "\n").collect()
}

fn wrapped_at_words(text: &str, width: usize) -> String {
    each_line(text, |line| {
        let (mut wrapped, mut column) = (String::new(), 0);
        for word in line.split_whitespace() {
            if column > 0 && column + word.len() >= width {
                (wrapped, column) = (wrapped + "\n", 0);
            } else if column > 0 {
                wrapped.push(' ');
            }
            (wrapped, column) = (wrapped + word, column + word.len() + 1);
        }
        wrapped
    })
}

fn wrapped_at_column(text: &str, width: usize) -> String {
    each_line(text, |line| {
        let characters: Vec<char> = line.chars().collect();
        let rows: Vec<String> = characters.chunks(width).map(String::from_iter).collect();
        rows.join("\n")
    })
}

fn quoted(text: &str) -> String {
    each_line(text, |line| format!("> > {line}"))
}

/// Each error's code and position, once.
#[track_caller]
fn places(text: impl AsRef<[u8]>) -> Vec<(u16, u64)> {
    let records = records(scan(text));
    let place = |record: &ErrorRecord| {
        assert!(record.locates_event(), "{record:?}");
        assert!(record.names_table(&TableName::new("d", "t")), "{record:?}");
        (record.code, record.end_log_pos.unwrap())
    };
    let mut places: Vec<_> = records.iter().map(place).collect();
    places.dedup();
    places
}

fn samples_of_one_error() -> Vec<(String, (u16, u64))> {
    let mysql = [
        "vertical",
        "table",
        "tabs",
        "xml",
        "workers-vertical",
        "workers-tabs",
    ];
    let mysql = mysql.map(|form| (status(&format!("mysql-8.4-{form}")), (1032, 42406)));
    let mariadb = ["vertical", "table"];
    let mariadb = mariadb.map(|form| (status(&format!("mariadb-10.11-{form}")), (1032, 32506)));
    let log = fs::read_to_string(fixture("mysql-8.4-parallel-stop.log")).unwrap();
    let log: String = log.split_inclusive('\n').take(7).collect();
    let logs = [(log, (1032, 543)), (duplicate("1", 5701), (1062, 5701))];
    mysql.into_iter().chain(mariadb).chain(logs).collect()
}

#[test]
fn an_error_is_understood_however_it_was_passed_on() {
    for (text, place) in samples_of_one_error() {
        let mail = format!("Subject: db2 broke\n\nError 1032 again:\n\n{text}\nThanks\n");
        let forms = [
            text.clone(),
            text.replace('\n', "\r\n"),
            text.replace('\n', " "),
            text.replace('\'', "\u{2019}").replace(' ', "\u{a0}"),
            text.replace('\'', "&#39;").replace('\n', "<br>\n"),
            each_line(&text, |line| {
                format!("Dec 25 12:00:01 db check[7134]: {line}")
            }),
            serde_json::json!({ "description": text }).to_string(),
            quoted(&mail),
            quoted(&wrapped_at_words(&mail, 72)),
            wrapped_at_words(&text, 50).replace('\n', "\n\n"),
            wrapped_at_column(&text, 80),
            format!(
                "{}{text}",
                "2026-12-25 11:26:00 0 [Note] hello\n".repeat(2100)
            ),
        ];
        for (number, form) in forms.iter().enumerate() {
            assert_eq!(places(form), [place], "form {number} of {text}");
        }
        let utf16: Vec<u8> = mail.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(places([&[0xff, 0xfe], &utf16[..]].concat()), [place]);
        assert!(matches!(scan(utf16)[..], [LogEntry::NoRecord(_)]));
    }
}

#[test]
fn a_wrapped_record_is_never_lost_or_misplaced() {
    let log = duplicate("1", 5701) + &duplicate("2", 6802);
    for width in 20..130 {
        for text in [
            wrapped_at_words(&log, width),
            wrapped_at_column(&log, width),
        ] {
            let entries = scan(quoted(&text));
            let is_placed =
                |entry: &LogEntry| matches!(entry, LogEntry::Error(it) if it.end_log_pos.is_some());
            if entries.iter().all(is_placed) {
                assert_eq!(
                    places(quoted(&text)),
                    [(1062, 5701), (1062, 6802)],
                    "{text}"
                );
            } else {
                assert!(width < 60, "{text}{entries:?}");
            }
        }
    }
}

#[test]
fn a_wrapped_record_keeps_its_id() {
    let record = duplicate("1", 570);
    assert_eq!(ids(quoted(&wrapped_at_words(&record, 72))), ids(&record));
}

#[test]
fn a_status_as_json_is_read_in_any_order_of_its_keys() {
    let status = serde_json::json!({
        "Last_SQL_Error": "Coordinator stopped because there were error(s) in the worker(s). The \
            most recent failure being: Worker 1 failed executing transaction 'ANONYMOUS' at source \
            log bin.000002, end_log_pos 543. See error log",
        "last_sql_errno": 1062,
        "msg": "done",
    });
    assert_eq!(places(status.to_string()), [(1062, 543)]);
    assert_eq!(places(format!("{status:#}")), [(1062, 543)]);
}

#[test]
fn a_worker_that_gave_up_is_no_error_but_shows_that_there_is_one() {
    assert_eq!(places(status("gave-up-workers")), [(1032, 71406)]);
    let alone = scan(status("gave-up"));
    assert!(matches!(&alone[..], [LogEntry::NoRecord(it)] if it.reason.contains("gave up")));
}

#[test]
fn text_that_speaks_of_an_error_never_passes_for_a_clean_log() {
    let clean = "2026-12-25 11:26:04 0 [Note] mariadbd: ready for connections.\n";
    let vertical = status("mysql-8.4-vertical");
    let with = |word| {
        String::from_iter(
            vertical
                .split_inclusive('\n')
                .filter(|it| it.contains(word)),
        )
    };
    let table = status("healthy-table").replacen(" 0 |", " 1594 |", 1);
    for text in [
        "db2 stopped with error 1032 last night, and we skipped it",
        "2026-12-25 11:26:04 6 [Warning] Slave: Can't find record in 't' Error_code: 1032",
        "2026-12-25 11:26:04 6 [ERROR] Error running query, slave SQL thread aborted.",
        "2026-12-25 11:26:04 6 [Warning] Slave: Table 'd.gone' doesn't exist Error_code: 1146",
        "2026-12-25 11:26:04 6 [ERROR] Slave (additional info): Commit failed Error_code: 1964",
        "Last_SQL_Errno: 1594\nLast_SQL_Error: Relay log read failure",
        "Last_IO_Errno: 1236\nLast_SQL_Errno: 0",
        "Last_SQL_Error: Relay log read failure",
        "Last_IO_Errno: 0\nLast_SQL_Error: 'The table is full'",
        "Last_IO_Errno: 0\nLast_SQL_Errno: 126",
        "The replica died last night with MY-010584 on d.t",
        "mysqld: slave stopped, error 1452 on d.t",
        "Hi, the SQL thread stopped with error 1146 yesterday.",
        "db2: Cannot add or update a child row, Error_code: 1452",
        "2026-12-25T11:26:04.1Z 5 [ERROR] [MY-010584] [Repl] Replica SQL ... Error_code: MY-001452",
        "2026-12-25T11:26:04.1Z 5 [Warning] [MY-010584] [Repl] ... in 't', Error_code: 1032 ...",
        "2026-12-25 11:26:04,123 [ERROR] monitor: replication broken on db2",
        "2026-12-25 11:26:04 5 [ERROR] Error reading relay log event: slave SQL thread aborted",
        &with("Last_SQL_Error:"),
        &with("Errno"),
        &table,
    ] {
        assert_ne!(scan(text), [], "{text}");
        assert_ne!(scan(format!("{clean}{text}")), [], "{text}");
    }
    for text in [
        "hello",
        "What does MY-013146 mean?",
        "2026-12-25 11:26:04 6 [ERROR] mariadbd: Can't find record in 't'",
    ] {
        assert!(matches!(scan(text)[..], [LogEntry::NoRecord(_)]), "{text}");
    }
}

#[test]
fn a_mangled_error_beside_a_whole_one_is_reported() {
    let mangled = duplicate("2", 2).replace("Slave SQL: Could not", "...");
    let entries = scan(duplicate("1", 1) + &mangled);
    assert!(matches!(
        entries[..],
        [LogEntry::Error(_), LogEntry::Unreadable(_)]
    ));
}

#[test]
fn clean_logs_and_statuses_give_nothing() {
    let note =
        "2026-12-29T10:53:34.926710Z 176 [Note] [MY-010584] [Repl] Replica SQL for channel '': ";
    for text in [
        "",
        "\u{feff}\r\n\n",
        "-- No entries --\n",
        "Dec 25 12:00:01 db-slave systemd[1]: mariadb.service: Failed with result 'timeout'.",
        "2026-12-25 11:26:04 5 [Note] Error reading relay log event: slave SQL thread was killed",
        "2026-12-25 11:26:04 0 [ERROR] Event Scheduler: [root@%][d.e] Duplicate entry '1062'",
        "2026-12-25 11:26:04.1\t0\tSystem\tMY-010931\tServer\tready for connections.",
        "ERROR_CODE: MY-010931\n SUBSYSTEM: Server",
        &status("healthy-vertical"),
        &status("healthy-table"),
        &format!(
            "{note}Could not execute Query event. Detailed error: Replica SQL thread ignored the \
             query because of replicate-*-table rules;, Error_code: MY-001237"
        ),
        &format!("{note}Unsafe statement written to the binary log, Error_code: MY-001592"),
    ] {
        assert_eq!(scan(text), [], "{text}");
    }
}
