//! Other projects' binlogs, from servers that cannot be run here, with their known row counts.

use std::io::Write;
use std::path::PathBuf;

use crate::support::Home;

#[test]
fn the_public_binlogs_give_their_counts() {
    let Some(folder) = std::env::var_os("ST_PUBLIC_BINLOGS").map(PathBuf::from) else {
        // Unlike `eprintln!`, this gets past the test runner's capture.
        let notice = "NOT TESTED: the public binlogs, since ST_PUBLIC_BINLOGS names no folder";
        return writeln!(std::io::stderr(), "{notice}").unwrap();
    };
    let (home, counts) = (
        Home::new(),
        std::fs::read_to_string(folder.join("counts.tsv")).unwrap(),
    );
    assert!(counts.lines().count() > 1);
    for line in counts.lines().skip(1) {
        let cells: Vec<_> = line.split('\t').collect();
        let decode = || home.program().arg("decode").arg(folder.join(cells[0]));
        let rows = decode().json().run().exits(0).records();
        let printed = ["insert", "update", "delete"].map(|op| {
            rows.iter()
                .filter(|row| row["op"] == op)
                .count()
                .to_string()
        });
        assert_eq!(printed, cells[1..4], "{}", cells[0]);
        let summary = decode().arg("--stats").json().run().exits(0).summary();
        assert_eq!(
            ["inserts", "updates", "deletes"].map(|key| summary[key].to_string()),
            printed
        );
        decode().run().exits(0);
    }
}
