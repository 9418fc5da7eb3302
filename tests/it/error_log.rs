//! Error logs in the forms that people have them, and the settings that keep errors out of them.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use sandbox::{OnError, Pair, Positioning, Server, Setup, Version};
use serde_json::json;

use crate::support::Home;
use crate::support::scenario::{error_records, lose_row, seeded, seeded_with};

test_on!(core: a_setting_that_hides_errors_is_named_with_its_cure);
test_on!(main:
    every_form_of_the_log_gives_the_same_errors,
    what_cannot_be_read_is_reported,
    since_goes_by_the_time_in_the_log,
    a_new_error_at_an_old_position_is_not_hidden,
);
test_on!(mysql: the_json_sink_is_read, a_suppression_list_is_named);
test_on!([mariadb_10_11, mariadb_11_8]:
    truncated_records_are_repaired,
    optimistic_workers_are_named,
    a_workers_unnamed_record_goes_to_its_own_channel,
);

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn every_form_of_the_log_gives_the_same_errors(version: Version) {
    let pair = seeded(version);
    // The duplicate value makes a record of several lines that imitates the log.
    pair.replicate("CREATE TABLE u (name VARCHAR(60) PRIMARY KEY, v INT)");
    let name = r"'x, Error_code: 1032\n2026-01-01 10:00:00 6 [Note] é'";
    pair.replica
        .drift(format!("INSERT INTO u VALUES ({name}, 0)"));
    pair.replicate(format!("INSERT INTO u VALUES ({name}, 1)"));
    lose_row(&pair, 1);

    let log = pair.replica.error_log_text();
    let each_line = |form: &dyn Fn(&str) -> String| log.lines().map(form).collect::<String>();
    let utf16 = format!("\u{feff}{log}");
    let forms: [(&str, Vec<u8>); 9] = [
        ("crlf", log.replace('\n', "\r\n").into()),
        ("bom", format!("\u{feff}{}", log.trim_end()).into()),
        ("blank-lines", log.replace('\n', "\n\n").into()),
        (
            "journal",
            each_line(&|line| format!("Dec 25 12:00:01 db mysqld[71]: {line}\n")).into(),
        ),
        (
            "compose",
            each_line(&|line| format!("db-1  | 2030-01-01T00:00:00Z {line}\n")).into(),
        ),
        (
            "json-file",
            each_line(&|line| format!("{}\n", json!({ "log": line }))).into(),
        ),
        (
            "not-utf8",
            log.bytes().filter(|&byte| byte != 0xa9).collect(),
        ),
        (
            "utf16",
            utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ),
        ("gzip", gzip(log.as_bytes())),
    ];

    let home = Home::new();
    let read = |name, bytes| {
        home.repair(&pair)
            .option("--log-error", home.write(name, bytes))
    };
    for (name, bytes) in &forms {
        let run = read(name, bytes).arg("--dry-run").run().exits(4);
        assert_eq!(run.count("would-repair"), 2, "{name}");
    }
    let piped = home.repair(&pair).option("--log-error", "-");
    piped.stdin(gzip(log.as_bytes())).run().exits(0);
    pair.assert_same();

    for (name, bytes) in &forms {
        assert_eq!(read(name, bytes).run().exits(0).rows().len(), 0, "{name}");
    }
    assert_eq!(home.patch_log_lines().len(), 2);
}

fn what_cannot_be_read_is_reported(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    let record = error_records(&pair.replica).remove(0);
    let read = |bytes: &[u8]| {
        let log = home.write("copy.log", bytes);
        home.repair(&pair).option("--log-error", log).run()
    };

    let packed = gzip(record.as_bytes());
    read(&packed[..packed.len() / 2]).exits(1).says("copy.log");
    read(b"\xfd7zXZ\0....").exits(1).says("xzcat");
    read(b"\xfebin....").exits(1).says("is a binlog");
    read(format!("{}\n{record}\n", &record[..90]).as_bytes())
        .exits(3)
        .says("copy.log:1");
    pair.assert_same();
}

fn since_goes_by_the_time_in_the_log(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    lose_row(&pair, 2);
    let records = error_records(&pair.replica);
    let log = home.write(
        "copy.log",
        format!("2020{}\n{}\n", &records[0][4..], records[1]),
    );

    let run = home.repair(&pair).option("--log-error", log);
    assert_eq!(
        run.option("--since", "1h").run().exits(0).keys("repaired"),
        ["t:2"]
    );
}

fn a_new_error_at_an_old_position_is_not_hidden(version: Version) {
    let setup = Setup::new(version).file_position();
    let (pair, home) = (seeded_with(setup), Home::new());
    let mut places = Vec::new();
    for id in [1, 2] {
        pair.channel().remove();
        pair.source.reset_binlogs();
        pair.replica.reset_binlogs();
        pair.channel()
            .follow(&pair.source, Positioning::FilePosition);
        lose_row(&pair, id);
        let record = error_records(&pair.replica).pop().unwrap();
        places.push(record.split_once("the event's").unwrap().1.to_owned());

        assert_eq!(
            home.repair(&pair).run().exits(0).keys("repaired"),
            [format!("t:{id}")]
        );
        pair.assert_same();
    }
    assert_eq!(places[0], places[1]);
}

fn the_json_sink_is_read(version: Version) {
    let pair = seeded(version);
    pair.replica.run(
        "SET sql_log_bin = 0; \
         SET GLOBAL log_error_services = 'log_filter_internal; log_sink_internal; log_sink_json'",
    );
    lose_row(&pair, 1);
    let sink = format!("{}.00.json", pair.replica.error_log().display());

    let home = Home::new();
    home.repair(&pair)
        .option("--log-error", sink)
        .run()
        .exits(0);
    pair.assert_same();
    assert_eq!(home.repair(&pair).run().exits(0).rows().len(), 0);
}

fn truncated_records_are_repaired(version: Version) {
    let pair = seeded_with(Setup::new(version).on_error(OnError::Idempotent));
    pair.replicate("INSERT INTO t SELECT seq, 0, '' FROM seq_10_to_69");
    pair.replica.drift("DELETE FROM t WHERE id >= 10");
    pair.replicate("UPDATE t SET v = 1 WHERE id >= 10");
    assert!(
        !error_records(&pair.replica)
            .pop()
            .unwrap()
            .contains("end_log_pos")
    );

    let home = Home::new();
    assert_eq!(home.repair(&pair).run().exits(0).count("repaired"), 60);
    pair.assert_same();
    assert_eq!(home.repair(&pair).run().exits(0).rows().len(), 0);
}

/// The run names the setting, and the statements that it prints make the next error show.
fn assert_named_and_cured(pair: &Pair, setting: &str) {
    let home = Home::new();
    let run = home.repair(pair).run().exits(3);
    run.says(setting);
    let output = run.stdout + &run.stderr;
    let (_, cure) = output.split_once("log future ones with: ").unwrap();
    pair.replica.run(cure.split(['"', '\n']).next().unwrap());

    lose_row(pair, 1);
    home.repair(pair).run().exits(0);
    pair.assert_same();
}

fn a_setting_that_hides_errors_is_named_with_its_cure(version: Version) {
    let pair = seeded(version);
    let setting = match version.is_mariadb() {
        true => "log_warnings=0",
        false => "log_error_verbosity=2",
    };
    pair.replica.run(format!("SET GLOBAL {setting}"));
    assert_named_and_cured(&pair, setting);
}

fn a_suppression_list_is_named(version: Version) {
    let pair = seeded(version);
    pair.replica
        .run("SET GLOBAL log_error_suppression_list = 'MY-010584'");
    assert_named_and_cured(&pair, "log_error_suppression_list");
}

fn optimistic_workers_are_named(version: Version) {
    let pair = seeded_with(Setup::new(version).workers(2).channel("east"));
    assert_named_and_cured(&pair, "slave_parallel_mode=optimistic");
}

fn a_workers_unnamed_record_goes_to_its_own_channel(version: Version) {
    let pair = seeded_with(Setup::new(version).workers(2).channel("east"));
    let west = Server::lease(version, &[]);
    west.run("SET GLOBAL gtid_domain_id = 7");
    west.run("CREATE TABLE w (id INT PRIMARY KEY, v INT); INSERT INTO w VALUES (1, 1)");
    let channel = pair.replica.channel("west");
    channel.follow(&west, Positioning::FilePosition);
    channel.sync_with(&west);
    pair.replica.drift("DELETE FROM w");
    west.run("UPDATE w SET v = 2");
    channel.sync_with(&west);
    lose_row(&pair, 1);

    let home = Home::new();
    for (name, source, row) in [("east", &pair.source, "t:1"), ("west", &west, "w:1")] {
        let run = home
            .repair_of(&pair.replica, source)
            .option("--channel", name)
            .run()
            // Optimistic workers hide errors from the log, which is worth a warning.
            .exits(3);
        assert_eq!(run.keys("repaired"), [row]);
        assert_eq!(run.count("refused"), 0);
    }
    channel.remove();
}
