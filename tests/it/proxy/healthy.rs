//! Replicas that look wrong to the proxy, and are not.

use sandbox::Version;

use super::{LOCAL, Rig, STREAM, strict};
use crate::support::scenario::{Gate, v_of};

test_on!(mariadb: a_replica_that_never_came_is_not_said_to_be_cut_off, a_lower_sequence_number_can_be_pending, changes_marked_for_skipping_are_not_made_up_for);

fn a_lower_sequence_number_can_be_pending(version: Version) {
    for (way, workers) in [(LOCAL, 0), (STREAM, 0), (LOCAL, 4), (STREAM, 4)] {
        let mut rig = Rig::of(strict(version).workers(workers)).serving(&way);
        let pair = &rig.pair;
        for server in [&pair.source, &pair.replica] {
            server.run("SET GLOBAL gtid_strict_mode = OFF");
        }
        pair.replicate(format!("SET gtid_seq_no = 1004; {}", Gate::PASS));
        let gate = Gate::close(&pair.replica);
        pair.source.run(format!(
            "SET server_id = 700000, gtid_seq_no = 901; BEGIN; {}; INSERT INTO t VALUES (12, 0, ''); COMMIT",
            Gate::PASS
        ));
        gate.wait_for_applier();
        pair.source.run("UPDATE t SET v = 1 WHERE id = 12");
        pair.channel().wait_until_received(&pair.source);

        assert_eq!(v_of(&pair.replica, 12), None);
        gate.open();
        assert_eq!(rig.conclude().count("repaired"), 0);
    }
}

fn changes_marked_for_skipping_are_not_made_up_for(version: Version) {
    for place in ["FILTER_ON_SLAVE", "FILTER_ON_MASTER"] {
        let rig = Rig::of(strict(version));
        rig.pair.channel().stop();
        (rig.pair.replica).run(format!(
            "SET GLOBAL replicate_events_marked_for_skip = {place}"
        ));
        let mut rig = rig.serving(&LOCAL);
        let pair = &rig.pair;
        (pair.source)
            .run("SET skip_replication = 1; INSERT INTO t VALUES (6, 0, ''); UPDATE t SET v = 0");
        pair.source
            .run("SET skip_replication = 1; DELETE FROM t WHERE id IN (1, 6)");
        pair.replicate("UPDATE t SET v = 21 WHERE id = 2");

        let values = [1, 2, 3, 6].map(|id| v_of(&pair.replica, id));
        assert_eq!(values, [Some(10), Some(21), Some(30), None]);
        assert_eq!(rig.stop().count("repaired"), 0);
    }
}

fn a_replica_that_never_came_is_not_said_to_be_cut_off(version: Version) {
    let mut rig = Rig::of(strict(version));
    rig.launch(rig.command());
    rig.stop()
        .says("passed on 0")
        .never_says("receives nothing");
}
