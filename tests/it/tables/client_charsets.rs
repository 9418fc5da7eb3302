//! A statement is logged in its client's character set, which the event names by a collation.

use sandbox::Version;

use crate::support::Home;
use crate::support::scenario::{lose_row, seeded};

test_on!(core: a_name_is_read_under_every_unicode_collation);
test_on!(main: a_name_in_another_character_set_is_followed);

fn a_name_is_read_under_every_unicode_collation(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    // One of each block of ids; `charsets` compares every id with the server's list.
    let collations = pair.source.lines(
        "SELECT MIN(CONCAT(CHARACTER_SET_NAME, ' COLLATE ', COLLATION_NAME))
         FROM information_schema.COLLATIONS
         WHERE CHARACTER_SET_NAME LIKE 'utf8%' GROUP BY ID DIV 32",
    );
    assert!(collations.len() >= 4);
    for collation in collations {
        pair.source.run(format!(
            "SET NAMES {collation}; CREATE TABLE é (id INT PRIMARY KEY); DROP TABLE é"
        ));
    }
    pair.sync();
    Home::new().repair(&pair).run().exits(0);
    pair.assert_same();
}

fn a_name_in_another_character_set_is_followed(version: Version) {
    let pair = seeded(version);
    // In Shift JIS the second byte of 表 is a backslash.
    let names: [(&str, &str, &[u8]); 5] = [
        ("latin1", "é", b"\xe9"),
        ("cp1251", "яд", b"\xff\xe4"),
        ("sjis", "表", b"\x95\x5c"),
        ("gbk", "中", b"\xd6\xd0"),
        ("euckr", "가", b"\xb0\xa1"),
    ];
    for (charset, name, encoded) in names {
        pair.replicate(format!(
            "CREATE TABLE {name} LIKE t; INSERT INTO {name} SELECT * FROM t"
        ));
        pair.replica
            .drift(format!("DELETE FROM {name} WHERE id = 1"));
        pair.replicate(format!("UPDATE {name} SET v = 0 WHERE id = 1"));
        let head = format!("SET NAMES {charset}");
        let mut session = pair.source.session();
        session.run(head);
        session.run([b"ALTER TABLE `", encoded, b"` ADD w INT DEFAULT 3 AFTER id"].concat());
    }
    pair.sync();
    let run = Home::new().repair(&pair).run().exits(0);
    assert_eq!(run.count("repaired"), 5);
    pair.assert_same();
}
