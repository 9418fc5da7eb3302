//! A change of a parent hides its children's rows only where the binlog leaves the cascade out.

use sandbox::{Pair, Positioning, Server, Setup, Version};

use crate::check::{as_patcher, create_documented_accounts};
use crate::support::Home;
use crate::support::scenario::{BRIEFLY, Gate, SEED, seeded_with};

test_on!([mysql_9_6]:
    a_logged_cascade_hides_nothing,
    one_that_came_through_from_an_older_source_is_still_opaque,
);
test_on!(core: only_a_key_that_cascades_hides_rows);

const CHILD: &str = "CREATE TABLE child (id INT PRIMARY KEY, parent INT, v INT,
        FOREIGN KEY (parent) REFERENCES t (id) ON UPDATE CASCADE ON DELETE CASCADE);
    INSERT INTO child VALUES (1, 1, 0), (2, 2, 0), (3, 3, 0)";
/// Row 5 has no children.
const PARENT_CHANGES: &str = "UPDATE t SET id = 50 WHERE id = 5; UPDATE t SET id = 20 WHERE id = 2;
    DELETE FROM t WHERE id = 3";

/// With minimal images only the source's SELECT can give the rows, and nothing opaque may be pending.
fn lose_children(pair: &Pair) {
    pair.replica.drift("DELETE FROM child");
    pair.replicate("SET binlog_row_image = MINIMAL; UPDATE child SET v = 1");
}

fn a_logged_cascade_hides_nothing(version: Version) {
    let pair = seeded_with(Setup::new(version));
    pair.replicate(CHILD);
    lose_children(&pair);
    let at_the_replicas_position = pair.source.table_data("d", "child");
    let gate = Gate::hold_back(&pair);
    pair.source.run(PARENT_CHANGES);

    let run = Home::new().repair(&pair).args(BRIEFLY).run().exits(0);
    assert_eq!(run.keys("repaired"), ["child:1", "child:2", "child:3"]);
    assert_eq!(
        pair.replica.table_data("d", "child"),
        at_the_replicas_position
    );
    gate.open();
    pair.assert_same();
}

fn one_that_came_through_from_an_older_source_is_still_opaque(version: Version) {
    let oldest = Server::lease(Version::MySql8_4, &[]);
    let pair = Pair::start(version);
    let upstream = pair.source.channel("");
    upstream.follow(&oldest, Positioning::Gtid);
    let run_on_oldest = |statements: &str| {
        oldest.run(statements);
        upstream.sync_with(&oldest);
    };
    run_on_oldest(&format!("{SEED}; {CHILD}"));
    pair.sync();
    lose_children(&pair);
    let gate = Gate::hold_back(&pair);
    run_on_oldest(PARENT_CHANGES);

    let run = Home::new().repair(&pair).args(BRIEFLY).run().exits(3);
    assert_eq!(run.keys("repaired"), [""; 0]);
    run.says("may cascade");
    gate.open();
    pair.sync();
    Home::new().repair(&pair).run().exits(0);
    pair.assert_same();
}

fn only_a_key_that_cascades_hides_rows(version: Version) {
    let setup = match version {
        Version::MySql9_6 => Setup::new(version).source_flag("--innodb-native-foreign-keys=ON"),
        _ => Setup::new(version),
    };
    let pair = seeded_with(setup);
    create_documented_accounts(&pair);
    pair.replicate(format!(
        "{CHILD}; CREATE TABLE kept (id INT PRIMARY KEY, parent INT, v INT,
             FOREIGN KEY (parent) REFERENCES t (id) ON UPDATE RESTRICT ON DELETE RESTRICT);
         INSERT INTO kept VALUES (1, 1, 0)"
    ));
    pair.replica.drift("DELETE FROM kept");
    pair.replicate("SET binlog_row_image = MINIMAL; UPDATE kept SET v = 1");
    lose_children(&pair);
    let _gate = Gate::hold_back(&pair);
    pair.source.run(PARENT_CHANGES);

    let home = Home::new();
    let program = as_patcher(home.program(), &pair);
    let run = program.args(BRIEFLY).run().exits(3);
    assert_eq!(run.keys("repaired"), ["kept:1"]);
    run.says("may cascade");
}
