//! A write off the log would split a cluster member from its peers, so members are refused.

use sandbox::{ADMIN, Pair, Version};

use crate::support::Home;
use crate::support::scenario::{lose_row, seeded, v_of};

test_on!(mariadb: a_galera_member_is_refused);
test_on!(mysql: a_group_replication_member_is_refused);

#[track_caller]
fn assert_refused(pair: &Pair, cause: &str) {
    Home::new().repair(pair).run().exits(3).says(cause);
    assert_eq!(v_of(&pair.replica, 1), None);
}

fn a_galera_member_is_refused(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    let provider = version.home().join("usr/lib/libgalera_smm.so");
    pair.replica.stop();
    pair.replica.start_again(&[
        "--wsrep-on",
        &format!("--wsrep-provider={}", provider.display()),
        "--wsrep-provider-options=gmcast.listen_addr=tcp://127.0.0.1:0;gcache.size=4M",
        "--wsrep-cluster-address=gcomm://",
        "--wsrep-node-address=127.0.0.1",
        "--innodb-autoinc-lock-mode=2",
    ]);
    assert_eq!(pair.replica.counter("wsrep_cluster_size"), 1);
    assert_refused(&pair, "Galera");
}

fn a_group_replication_member_is_refused(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    pair.channel().stop();
    // The MYSQL stack talks through the server's own loopback port, and opens no other.
    pair.replica.drift(format!(
        "SET GLOBAL read_only = 0; INSTALL PLUGIN group_replication SONAME 'group_replication.so';
         SET GLOBAL group_replication_group_name = UUID();
         SET GLOBAL group_replication_communication_stack = MYSQL;
         SET GLOBAL group_replication_local_address = '127.0.0.1:{}';
         SET GLOBAL group_replication_recovery_get_public_key = ON;
         SET GLOBAL group_replication_bootstrap_group = ON;
         START GROUP_REPLICATION USER = '{}', PASSWORD = '{}'",
        pair.replica.port(),
        ADMIN.user,
        ADMIN.password
    ));
    assert_refused(&pair, "Group Replication");
}
