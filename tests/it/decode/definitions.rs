//! Names and signs from the source's definitions, which must never be those of another time.

use sandbox::{REPLICATOR, Version};

use super::{changes, files, live, source};
use crate::support::Home;

test_on!(main:
    events_from_before_an_alter_get_no_names,
    swapped_tables_get_no_names,
    a_file_gets_names_only_from_its_own_source,
    an_account_without_select_still_decodes,
);
test_on!(mariadb: an_unknown_sign_gives_both_readings);

fn events_from_before_an_alter_get_no_names(version: Version) {
    let server = source(version);
    server.run(
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT); INSERT INTO t VALUES (1, 10, 20);
         ALTER TABLE t MODIFY b INT AFTER id; INSERT INTO t (id, a, b) VALUES (2, 10, 20);
         ALTER TABLE t ADD INDEX (a); CREATE TABLE other (id INT)",
    );
    let finished = live(&Home::new(), &server).json().run().exits(0);
    assert_eq!(
        changes(finished.says("may have changed its columns")),
        [
            r#"insert t null {"@1":1,"@2":10,"@3":20}"#,
            r#"insert t null {"a":10,"b":20,"id":2}"#,
        ]
    );
}

fn swapped_tables_get_no_names(version: Version) {
    let server = source(version);
    server.run(
        "CREATE TABLE t (a INT); CREATE TABLE new (b INT); INSERT INTO t VALUES (1);
         RENAME TABLE t TO old, new TO t; INSERT INTO t VALUES (2)",
    );
    let finished = live(&Home::new(), &server).json().run().exits(0);
    assert_eq!(
        changes(&finished),
        [r#"insert t null {"@1":1}"#, r#"insert t null {"b":2}"#]
    );
}

fn a_file_gets_names_only_from_its_own_source(version: Version) {
    let (own, other, home) = (source(version), source(version), Home::new());
    own.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (1)");
    other.run("CREATE TABLE t (b INT); INSERT INTO t VALUES (1)");
    let with = |dsn| {
        changes(
            &files(&home, &own)
                .option("--upstream", dsn)
                .json()
                .run()
                .exits(0),
        )
    };
    assert_eq!(with(own.dsn()), [r#"insert t null {"a":1}"#]);
    assert_eq!(with(other.dsn()), [r#"insert t null {"@1":1}"#]);
}

fn an_account_without_select_still_decodes(version: Version) {
    let (server, home) = (source(version), Home::new());
    server.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (1)");
    let finished = home
        .program()
        .arg("decode")
        .option("--upstream", REPLICATOR.dsn(server.port()))
        .run();
    finished
        .exits(0)
        .says("insert d.t: @1=1")
        .says("no column names for d.t");
}

fn an_unknown_sign_gives_both_readings(version: Version) {
    let (server, home) = (source(version), Home::new());
    server.run(
        "CREATE TABLE t (u MEDIUMINT UNSIGNED, s TINYINT); INSERT INTO t VALUES (9000000, -1)",
    );
    files(&home, &server)
        .run()
        .exits(0)
        .says("@1=-7777216 (or 9000000), @2=-1 (or 255)");
    files(&home, &server)
        .json()
        .run()
        .says(r#""@2":{"signed":-1,"unsigned":255}"#);
    live(&home, &server).run().exits(0).says("u=9000000, s=-1");
}
