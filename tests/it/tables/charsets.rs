//! Our tables of collations and characters, compared with the servers' own.
//!
//! No output of the program shows them whole, so their two files are compiled in here.

#[expect(dead_code, reason = "only the conversions are compared")]
#[path = "../../../src/table/charset.rs"]
mod charset;
#[path = "../../../src/table/collation.rs"]
mod collation;

use charset::Charset;
use sandbox::{Server, Version};

test_on!(core: every_collation_is_known, decoded_text_has_the_servers_characters);

fn every_collation_is_known(version: Version) {
    // From 10.10 one MariaDB collation serves several sets, with an id for each.
    let table = if version.is_mariadb() && version != Version::MariaDb10_5 {
        "COLLATION_CHARACTER_SET_APPLICABILITY"
    } else {
        "COLLATIONS"
    };
    let query = format!("SELECT ID, CHARACTER_SET_NAME FROM information_schema.{table}");
    let collations = Server::lease(version, &[]).rows(query);
    assert!(collations.len() > 200);
    for row in collations {
        let (id, name) = (row.text(0).parse().unwrap(), row.text(1));
        assert_eq!(
            Charset::of_collation(id),
            Some(Charset::named(&name)),
            "{id}"
        );
    }
}

/// Every code of one or two bytes that is decoded, and the text that they make together.
fn repertoire(charset: &Charset) -> (Vec<u8>, String) {
    let singles = (0x80..=0xff).map(|byte| vec![byte]);
    let pairs = (0x8000..=0xffff_u16).map(|code| code.to_be_bytes().to_vec());
    let pairs = pairs.take_while(|_| charset.max_bytes_per_char() > 1);
    let (mut codes, mut text) = (Vec::new(), String::new());
    for code in singles.chain(pairs) {
        let decoded = charset.decode_as_server(&code);
        if let Some(char) = decoded.filter(|it| it.chars().count() == 1) {
            text += &char;
            codes.extend(&code);
        }
    }
    (codes, text)
}

fn decoded_text_has_the_servers_characters(version: Version) {
    let server = Server::lease(version, &[]);
    let mut compared = 0;
    for name in server.lines(
        "SELECT CHARACTER_SET_NAME FROM information_schema.CHARACTER_SETS
         WHERE CHARACTER_SET_NAME NOT REGEXP '^(utf|ucs|ascii)'",
    ) {
        let (codes, ours) = repertoire(&Charset::named(&name));
        let codes = hex::encode(codes);
        let theirs = server.value(format!(
            "SELECT CONVERT(CONVERT(x'{codes}' USING {name}) USING utf8mb4)"
        ));
        let differing = ours.chars().zip(theirs.chars()).find(|(a, b)| a != b);
        assert!(theirs == ours, "{name}: {differing:?}");
        compared += ours.chars().count();
    }
    assert!(compared > 80_000, "{compared}");
}
