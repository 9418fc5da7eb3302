//! The privileges that `docs/privileges.md` lists for these options are enough.

use sandbox::{Account, Pair, Server, Version};

use super::{assert_through, stop_on, strict};
use crate::support::scenario::{lose_row, seeded};
use crate::support::{Home, Invocation};

test_on!(main: for_resuming, for_repairing_the_schema, for_repairing_upstream);

const PATCHER: Account = Account {
    user: "patcher",
    password: "patcher-pw",
};

fn grant(server: &Server, privileges: &str) {
    server.drift(format!("GRANT {privileges} ON *.* TO patcher"));
}

/// Creates the accounts of an ordinary repair.
fn create_accounts(pair: &Pair) {
    for server in [&pair.source, &pair.replica] {
        let Account { user, password } = PATCHER;
        server.drift(format!("CREATE USER {user} IDENTIFIED BY '{password}'"));
    }
    grant(
        &pair.source,
        "SELECT, REPLICATION SLAVE, REPLICATION CLIENT",
    );
    grant(&pair.replica, "SELECT, INSERT, UPDATE, DELETE, PROCESS");
    let more = match pair.version().is_mariadb() {
        true => "SLAVE MONITOR, BINLOG ADMIN, READ_ONLY ADMIN",
        false => "TRIGGER, REPLICATION CLIENT, SESSION_VARIABLES_ADMIN, CONNECTION_ADMIN",
    };
    grant(&pair.replica, more);
}

fn as_patcher(home: &Home, pair: &Pair) -> Invocation {
    let [local, upstream] = [&pair.replica, &pair.source].map(|server| PATCHER.dsn(server.port()));
    home.program().dsns(&local, &upstream)
}

fn for_resuming(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    create_accounts(&pair);
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    stop_on(&pair, "UPDATE t SET v = 11 WHERE id = 1");
    let start = match version.is_mariadb() {
        true => "REPLICATION SLAVE ADMIN",
        false => {
            grant(&pair.replica, "SYSTEM_VARIABLES_ADMIN");
            "REPLICATION_SLAVE_ADMIN"
        }
    };
    let flags = ["--resume", "--lift-super-read-only"];
    if version.is_mysql() {
        pair.replica.run("SET GLOBAL super_read_only = ON");
    }
    as_patcher(&home, &pair)
        .args(flags)
        .run()
        .exits(1)
        .says(start);
    if version.is_mysql() {
        // A run that fails restores it too.
        assert_eq!(pair.replica.number("SELECT @@super_read_only"), 1);
        pair.replica.run("SET GLOBAL super_read_only = OFF");
    }

    grant(&pair.replica, start);
    as_patcher(&home, &pair).args(flags).run().exits(0);
    assert_through(&pair);
}

fn for_repairing_upstream(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    create_accounts(&pair);
    lose_row(&pair, 1);
    let (write, list) = match version.is_mariadb() {
        true => ("SLAVE MONITOR", "REPLICATION MASTER ADMIN"),
        false => ("TRIGGER", "REPLICATION SLAVE"),
    };
    let flags = ["--repair-on", "upstream", "--wait", "60s"];
    grant(&pair.source, &format!("INSERT, DELETE, PROCESS, {write}"));
    let unlisted = as_patcher(&home, &pair).args(flags).run();
    unlisted.exits(3).says("may not list the replicas");

    grant(&pair.source, list);
    grant(&pair.replica, list);
    as_patcher(&home, &pair).args(flags).run().exits(0);
    pair.assert_same();
}

fn for_repairing_the_schema(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    create_accounts(&pair);
    let (start, definer) = match version.is_mariadb() {
        true => ("REPLICATION SLAVE ADMIN", "SET USER, SUPER"),
        false => (
            "REPLICATION_SLAVE_ADMIN",
            "SET_ANY_DEFINER, SYSTEM_USER, SUPER",
        ),
    };
    grant(&pair.replica, start);
    pair.replicate("CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET NEW.v = 0");
    pair.replica
        .drift("DROP TABLE t; ALTER TABLE gate ADD a TEXT");
    stop_on(
        &pair,
        "UPDATE t SET v = 11 WHERE id = 1; ALTER TABLE gate ADD a INT",
    );
    let run = || {
        as_patcher(&home, &pair)
            .args(["--resume", "--repair-schema"])
            .run()
    };

    run()
        .exits(3)
        .says("GRANT TRIGGER")
        .never_says("running on");
    grant(&pair.source, "TRIGGER");
    run().exits(3).says("GRANT CREATE, ALTER");
    grant(
        &pair.replica,
        "CREATE, ALTER, DROP, REFERENCES, TRIGGER, LOCK TABLES",
    );
    grant(&pair.replica, definer);
    run().exits(0);
    assert_eq!(pair.replica.lines("SHOW TRIGGERS").len(), 1);
    assert_eq!(
        pair.replica.lines("SELECT * FROM t"),
        pair.source.lines("SELECT * FROM t")
    );
}
