//! Transactions that only the replica has.

use std::sync::atomic::{AtomicBool, Ordering};

use sandbox::{Pair, Positioning, Server, Setup, Version, wait_until};
use serde_json::json;

use super::{channel, status, status_of, told};
use crate::support::Home;
use crate::support::scenario::{Gate, close_ring, seeded};

test_on!(core: errant_transactions_are_found);
test_on!(main: neither_load_nor_a_ring_makes_a_transaction_errant, each_channel_is_judged_by_its_own_source);
test_on!(mysql: a_transaction_that_the_source_is_committing_is_not_errant);

fn errant_transactions_are_found(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let (old, new) = (&pair.source, &pair.replica);
    let gtids = |replica, source| channel(status_of(&home, replica, source))["errant_gtids"].take();
    let last_gtid = |server: &Server| match version.is_mariadb() {
        true => server.value("SELECT @@gtid_binlog_pos"),
        false => {
            let uuid = server.value("SELECT @@server_uuid");
            let all = server.gtids();
            let own = all.split(',').find(|it| it.contains(&uuid)).unwrap();
            format!("{uuid}:{}", own.rsplit([':', '-']).next().unwrap())
        }
    };

    // The old primary has one transaction more, and its successor keeps the stopped channel.
    pair.channel().stop();
    old.run("DELETE FROM t WHERE id = 1");
    if version.is_mariadb() {
        let applied = new.value("SELECT @@gtid_slave_pos");
        old.run(format!(
            "SET GLOBAL gtid_strict_mode = OFF; SET GLOBAL gtid_slave_pos = '{applied}'"
        ));
    }
    old.channel("").follow(new, Positioning::Gtid);
    assert_eq!(gtids(old, new), last_gtid(old));
    // With the least privileges it is found or unknown, and never taken for absent.
    let monitoring = match version.is_mariadb() {
        true => "SLAVE MONITOR",
        false => "REPLICATION CLIENT",
    };
    old.drift(format!(
        "CREATE USER nagios IDENTIFIED BY 'n'; GRANT {monitoring} ON *.* TO nagios"
    ));
    new.drift("CREATE USER nagios IDENTIFIED BY 'n'");
    let dsn = |server: &Server| format!("127.0.0.1,P={},u=nagios,p=n", server.port());
    let least = || channel(home.program().arg("status").dsns(&dsn(old), &dsn(new)));
    let expected = json!(version.is_mariadb().then_some(1));
    wait_until(
        "the old primary to notice that its replica has gone",
        || least()["errant_transactions"] == expected,
    );
    new.drift(format!("GRANT {monitoring} ON *.* TO nagios"));
    assert_eq!(least()["errant_transactions"], 1);
    old.channel("").remove();
    pair.channel().start();
    pair.sync();
    assert_eq!(gtids(new, old), "");

    // It stays errant when replication has gone on beyond it.
    pair.channel().stop();
    new.run(match version.is_mariadb() {
        true => "SET GLOBAL gtid_strict_mode = OFF; DELETE FROM t WHERE id = 2",
        false => "DELETE FROM t WHERE id = 2",
    });
    let errant = last_gtid(new);
    pair.channel().start();
    pair.replicate([Gate::PASS; 3].join(";"));
    assert_eq!(gtids(new, old), errant);
    let check = home.check_of(new, old).run().exits(3);
    for run in [told(status(&home, &pair), "WARNING"), check] {
        run.says(&errant).says("rejoin --dry-run");
    }
}

fn neither_load_nor_a_ring_makes_a_transaction_errant(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let errant = |command| channel(command)["errant_transactions"].as_u64();
    let is_done = AtomicBool::new(false);
    let counts = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut session = pair.source.session();
            for _ in (0..20_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                session.run(Gate::PASS);
            }
        });
        let counts = [(); 5].map(|()| errant(status(&home, &pair)));
        is_done.store(true, Ordering::Relaxed);
        counts
    });
    assert_eq!(counts, [Some(0); 5]);
    pair.sync();

    let way_back = close_ring(&pair);
    way_back.stop_applier();
    pair.replica.run("DELETE FROM t WHERE id = 1");
    assert_eq!(errant(status(&home, &pair)), Some(0));
    // The replication account may not see the source's channels.
    let as_replicator = home
        .program()
        .args(["status", "--local", &pair.replica.dsn()]);
    assert_eq!(errant(as_replicator), Some(0));
    way_back.remove();
    assert_eq!(errant(status(&home, &pair)), Some(1));

    let third = Setup::new(version).replica_of(&pair.replica);
    third.channel("").sync_with(&pair.replica);
    way_back.follow(&third, Positioning::Gtid);
    way_back.sync_with(&third);
    third.channel("").stop_applier();
    pair.replica.run("DELETE FROM t WHERE id = 2");
    assert_eq!(errant(status(&home, &pair)), Some(0), "in a ring of three");
    way_back.remove();
}

/// A semi-synchronous source sends a transaction, and waits, before it counts that as executed.
fn a_transaction_that_the_source_is_committing_is_not_errant(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    let take = |number| format!("SET gtid_next = '3e11fa47-71ca-11e1-9e33-c80aa9429562:{number}'");
    let mut sessions = [pair.source.session(), pair.source.session()];
    for (number, session) in (1..).zip(&mut sessions) {
        session.run(take(number));
        pair.replica.run(take(number) + "; BEGIN; COMMIT");
    }
    told(status(&home, &pair), "OK").says("errant=0;");
    sessions[0].run("ROLLBACK");
    told(status(&home, &pair), "WARNING").says("errant=1;");
}

fn each_channel_is_judged_by_its_own_source(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let second = Server::lease(version, &[]);
    let in_own_domain = match version.is_mariadb() {
        true => "SET gtid_domain_id = 7;",
        false => "",
    };
    second.run(format!(
        "{in_own_domain} CREATE TABLE western (id INT PRIMARY KEY)"
    ));
    let west = pair.replica.channel("West");
    west.follow(&second, Positioning::FilePosition);
    west.sync_with(&second);
    let status = || {
        home.program()
            .args(["status", "--local", &pair.replica.dsn()])
    };
    told(status(), "OK")
        .says(" errant=0;")
        .says(" West.errant=0;");

    west.stop_receiver();
    told(status(), "WARNING").says("WARNING - channel 'West': the IO thread is stopped");
    told(status().args(["--channel", ""]), "OK").never_says("West");
    told(status().args(["--channel", "north"]), "UNKNOWN").says("'West'");
    pair.replica.run("DELETE FROM t WHERE id = 1");
    told(status().args(["--channel", ""]), "WARNING").says("errant=1;");
}
