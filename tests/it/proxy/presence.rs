//! What the proxy's own connections do to the servers, and what it says of its work.

use sandbox::{Relay, Version, When};

use super::{LOCAL, Rig, STREAM};
use crate::presence::disguise::Disguise;
use crate::presence::{dumps, end_stale_dump};
use crate::support::scenario::v_of;
use crate::writes::{assert_reported, next};

test_on!(main:
    a_row_that_a_minimal_image_hides_is_found_in_older_binlogs,
    the_replica_is_greeted_with_the_true_version,
);
test_on!(mariadb:
    a_transaction_with_a_deferred_row_counts_as_unchecked,
    a_commit_that_outlasts_the_hold_is_reported,
    a_source_that_waits_for_its_replicas_loses_nothing,
);
test_on!([mariadb_11_8]: the_dump_of_a_past_hold_ends_with_the_replicas);

fn lose_row_under_minimal_images(rig: &Rig, id: u32) {
    rig.pair.sync();
    rig.pair
        .replica
        .drift(format!("DELETE FROM t WHERE id = {id}"));
    rig.pair.source.run(format!(
        "SET SESSION binlog_row_image = MINIMAL; UPDATE t SET v = v + 1 WHERE id = {id}"
    ));
}

fn a_row_that_a_minimal_image_hides_is_found_in_older_binlogs(version: Version) {
    for way in [LOCAL, STREAM] {
        let mut rig = Rig::start(version, &way);
        lose_row_under_minimal_images(&rig, 2);
        rig.assert_healthy();
        rig.pair.source.rotate_binlog();
        rig.pair.source.rotate_binlog();
        lose_row_under_minimal_images(&rig, 3);
        let run = rig.conclude();
        assert_eq!(run.keys("repaired"), ["t:2", "t:3"]);
        run.says("0 of them unchecked");
    }
}

fn a_transaction_with_a_deferred_row_counts_as_unchecked(version: Version) {
    let mut rig = Rig::start(version, &[]);
    rig.pair.source.purge_binlogs();
    lose_row_under_minimal_images(&rig, 2);
    assert_eq!(rig.pair.channel().wait_for_error(), 1032);
    let run = rig.stop();
    assert_eq!(run.keys("deferred"), ["t:2"]);
    run.says("1 of them unchecked");
    assert_eq!(v_of(&rig.pair.replica, 2), None);
}

fn a_commit_that_outlasts_the_hold_is_reported(version: Version) {
    let mut rig = Rig::of(super::strict(version));
    let relay = Relay::to(&rig.pair.replica);
    let command = rig
        .bare_command()
        .dsns(&relay.dsn(), &rig.pair.source.dsn());
    rig.launch(command.args(["--max-hold", "4s"]));
    rig.point_at(rig.port.number);
    let write = relay.pause(When::sends("INSERT INTO"));
    rig.pair.replica.drift("DELETE FROM t WHERE id = 2");
    rig.pair.source.run("UPDATE t SET v = v + 1 WHERE id = 2");
    let _answer = next(rig.proxy(), write, When::reply_to("COMMIT"));
    rig.assert_healthy();
    rig.proxy().wait_for_output("its COMMIT got no answer");
    assert_reported(&rig.stop(), "insert", "unknown");
}

fn the_replica_is_greeted_with_the_true_version(version: Version) {
    let mut rig = Rig::of(super::strict(version));
    // A replica gives up on a source that is this old.
    let source = Disguise::greeting(&rig.pair.source, "4.1.0");
    rig.launch(
        rig.bare_command()
            .dsns(&rig.pair.replica.dsn(), &source.dsn()),
    );
    rig.point_at(rig.port.number);
    rig.pair.replica.drift("DELETE FROM t WHERE id = 2");
    rig.pair.source.run("UPDATE t SET v = v + 1 WHERE id = 2");
    assert_eq!(rig.conclude().keys("repaired"), ["t:2"]);
}

fn a_source_that_waits_for_its_replicas_loses_nothing(version: Version) {
    let rig = Rig::start(version, &[]);
    let pair = &rig.pair;
    pair.source.run("SET GLOBAL net_write_timeout = 3600");
    // A hold opens a second dump, which nobody reads afterwards.
    pair.replica.drift("DELETE FROM t WHERE id = 2");
    pair.replicate(
        "UPDATE t SET v = v + 1 WHERE id = 2; CREATE TABLE big (id INT PRIMARY KEY, b LONGBLOB)",
    );
    for id in 0..8 {
        pair.source.run(format!(
            "INSERT INTO big VALUES ({id}, REPEAT('x', 3000000))"
        ));
    }
    let data = pair.source.snapshot();
    // The answer may be lost with the connection.
    let _ = pair.source.try_run("SHUTDOWN WAIT FOR ALL SLAVES");
    sandbox::wait_until("the shutdown to begin", || {
        pair.source.try_session().is_err()
    });
    pair.source.stop();
    sandbox::wait_until("the last row", || {
        pair.replica.number("SELECT COUNT(*) FROM big") == 8
    });
    data.assert_same(&pair.replica.snapshot());
}

fn the_dump_of_a_past_hold_ends_with_the_replicas(version: Version) {
    let mut rig = Rig::start(version, &[]);
    let heal = |rig: &Rig, id| {
        rig.pair
            .replica
            .drift(format!("DELETE FROM t WHERE id = {id}"));
        rig.pair
            .replicate(format!("UPDATE t SET v = v + 1 WHERE id = {id}"));
    };
    end_stale_dump(&rig.pair.source, sandbox::REPLICATOR.user);
    rig.pair.source.run(
        "SET GLOBAL slave_connections_needed_for_purge = DEFAULT, GLOBAL binlog_expire_logs_seconds = 1",
    );
    heal(&rig, 2);
    assert_eq!(dumps(&rig.pair.source), 2);
    rig.pair.channel().stop();
    sandbox::wait_until("both dumps to end", || {
        // Only a write shows the source that the replica has gone.
        rig.pair.source.run(crate::support::scenario::Gate::PASS);
        dumps(&rig.pair.source) == 0
    });
    rig.pair.channel().start();
    rig.pair.sync();
    heal(&rig, 3);
    assert_eq!(rig.conclude().keys("repaired"), ["t:2", "t:3"]);
}
