//! Servers newer than any that we can run. A relay plays their part in front of a real one.

use sandbox::{Account, Version};

use super::decode;
use super::disguise::Disguise;
use crate::support::Home;
use crate::support::scenario::{lose_row, seeded, v_of};

test_on!(mariadb:
    a_binlog_in_innodb_is_refused,
    check_notes_a_source_newer_than_any_tested,
    no_row_is_judged_across_an_unknown_event,
    read_only_that_binds_administrators_is_named,
);

fn a_binlog_in_innodb_is_refused(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let source = Disguise::variable(&pair.source, "binlog_storage_engine", "innodb");
    lose_row(&pair, 2);
    let port = sandbox::Port::reserve();
    let listen = port.number.to_string();
    let modes: [&[&str]; 5] = [
        &[],
        &["--audit"],
        &["--follow"],
        &["check"],
        &["proxy", "--listen", &listen],
    ];
    for mode in modes {
        let program = home
            .program()
            .args(mode)
            .dsns(&pair.replica.dsn(), &source.dsn());
        program.run().exits(3).says("binlog_storage_engine=innodb");
    }
    decode(&home, &source.dsn())
        .run()
        .exits(3)
        .says("binlog_storage_engine=innodb");
    assert_eq!(v_of(&pair.replica, 2), None);
}

fn check_notes_a_source_newer_than_any_tested(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let check = |source: &str| {
        home.program()
            .arg("check")
            .dsns(&pair.replica.dsn(), source)
            .run()
    };
    check(&pair.source.dsn()).never_says("the newest that is tested");
    let source = Disguise::variable(&pair.source, "version", "12.3.2-MariaDB");
    check(&source.dsn()).says("MariaDB 12.3.2, and the newest that is tested is 11.8");
}

fn no_row_is_judged_across_an_unknown_event(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 2);
    pair.channel().stop_applier();
    pair.source
        .run("UPDATE t SET note = REVERSE('neddih') WHERE id = 2");
    for (event_type, words) in [
        (172, "binlog_row_event_fragment_threshold"),
        (99, "unknown event type 99"),
    ] {
        let source = Disguise::event_type(&pair.source, "hidden", event_type);
        let program = home.program().dsns(&pair.replica.dsn(), &source.dsn());
        program.run().exits(3).says(words);
        assert_eq!(v_of(&pair.replica, 2), None);
    }
}

fn read_only_that_binds_administrators_is_named(version: Version) {
    const PATCHER: Account = Account {
        user: "patcher",
        password: "patcher-s3cret",
    };
    let (pair, home) = (seeded(version), Home::new());
    // Without the privilege, this server answers as a newer one does with it.
    pair.replica.drift(format!(
        "CREATE USER patcher IDENTIFIED BY '{}'; GRANT ALL ON *.* TO patcher;
         REVOKE READ_ONLY ADMIN ON *.* FROM patcher",
        PATCHER.password
    ));
    let replica = Disguise::variable(&pair.replica, "read_only", "NO_LOCK_NO_ADMIN");
    lose_row(&pair, 2);
    let modes: [(&[&str], _); 3] = [(&[], 3), (&["--dry-run"], 4), (&["check"], 3)];
    for (mode, status) in modes {
        let program = home.program().args(mode);
        let run = program
            .dsns(&replica.dsn_of(PATCHER), &pair.source.dsn())
            .run();
        run.exits(status).says("SET GLOBAL read_only = NO_LOCK");
    }
    assert_eq!(v_of(&pair.replica, 2), None);
}
