//! Which columns have a bit in a table map's signedness bitmap depends on the server's version.

use sandbox::{Pair, Version};

use super::{changes, files, source};
use crate::support::Home;

test_on!([mariadb_10_5, mariadb_10_11, mariadb_11_8, mysql_8_0_21, mysql_8_0, mysql_8_4, mysql_9_6]:
    no_type_shifts_the_signs_or_character_sets_after_it);
test_on!([mysql_8_0_21, mysql_8_4]: a_table_with_a_year_is_repaired);

const EIGHT_INTEGERS: &str =
    "a INT, b INT, c INT, d INT, e INT, f INT, g INT UNSIGNED, id INT PRIMARY KEY";

fn no_type_shifts_the_signs_or_character_sets_after_it(version: Version) {
    let (server, home) = (source(version), Home::new());
    server.run("SET GLOBAL binlog_row_metadata = MINIMAL");
    let types = [
        "YEAR",
        "BIT(3)",
        "BOOL",
        "FLOAT",
        "DOUBLE",
        "DECIMAL(4,1)",
        "DATE",
        "TIME",
        "DATETIME",
        "TIMESTAMP",
        "ENUM('a')",
        "SET('a')",
        "JSON",
        "POINT",
        "BLOB",
        "BINARY(2)",
    ];
    let table = |(at, declared)| {
        format!(
            "CREATE TABLE t{at} (x {declared} NULL, u INT UNSIGNED, s INT, l CHAR(1) CHARSET latin1, b VARBINARY(1));
             INSERT INTO t{at} VALUES (NULL, 4000000000, -1, 'é', 'a');"
        )
    };
    server.run(types.iter().enumerate().map(table).collect::<String>());
    let row = r#"{"@1":null,"@2":4000000000,"@3":-1,"@4":"é","@5":{"hex":"61"}}"#;
    let mut expected: Vec<_> = (0..types.len())
        .map(|at| format!("insert t{at} null {row}"))
        .collect();

    // A bit more or less changes the length of this bitmap.
    server.run(format!(
        "CREATE TABLE nine (y YEAR, {EIGHT_INTEGERS}); INSERT INTO nine VALUES (0, 1, 2, 3, 4, 5, -6, 4000000000, -8)"
    ));
    expected.push(
        r#"insert nine null {"@1":0,"@2":1,"@3":2,"@4":3,"@5":4,"@6":5,"@7":-6,"@8":4000000000,"@9":-8}"#.into(),
    );
    assert_eq!(
        changes(&files(&home, &server).json().run().exits(0)),
        expected
    );

    if version.is_mysql() {
        server.run(format!(
            "CREATE TABLE arrays ({EIGHT_INTEGERS}, j JSON, KEY ((CAST(j AS UNSIGNED ARRAY))), KEY ((CAST(j->'$.a' AS CHAR(9) ARRAY))));
             INSERT INTO arrays (f, g, id) VALUES (-6, 4000000001, 1)"
        ));
        files(&home, &server)
            .run()
            .exits(0)
            .says("@6=-6, @7=4000000001");
    }
}

fn a_table_with_a_year_is_repaired(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    pair.replicate(format!(
        "CREATE TABLE t (id INT PRIMARY KEY, y YEAR, u INT UNSIGNED); INSERT INTO t VALUES (1, 2020, 4000000000);
         CREATE TABLE nine (y YEAR, {EIGHT_INTEGERS}); INSERT INTO nine (id, y, g) VALUES (1, 2020, 4000000000)"
    ));
    pair.replica.drift("DELETE FROM t; DELETE FROM nine");
    let repaired = home.repair(&pair).args(["--audit", "--since", "1h"]).run();
    assert_eq!(repaired.exits(0).count("repaired"), 2);
    pair.assert_same();
}
