//! A table of each kind that takes more than a lookup by key and plain SQL, and drift in each.

use sandbox::{Pair, Version};

use super::{Finished, Home};

pub const ALLOW_ALL: [&str; 2] = ["--allow-triggers", "--allow-inbound-fks"];

/// Lets the test's own statements past [`alarms`].
pub const BY_HAND: &str = "SET @by_hand = 1;";

/// Triggers that fail whatever fires them.
pub fn alarms(table: &str) -> String {
    let trigger = |event| {
        format!(
            "CREATE TRIGGER `{table}_{event}` BEFORE {event} ON `{table}` FOR EACH ROW \
             IF @by_hand IS NULL THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'a trigger fired'; END IF;"
        )
    };
    ["INSERT", "UPDATE", "DELETE"].map(trigger).concat()
}

/// Whether the server computes those that a row event leaves out.
pub fn computes_generated_columns(version: Version) -> bool {
    use Version::{MariaDb10_5, MariaDb10_11, MySql5_7, MySql8_0_21};
    !matches!(version, MariaDb10_5 | MariaDb10_11 | MySql5_7 | MySql8_0_21)
}

/// An audit that may write any table, and waits for nothing.
pub fn audit(pair: &Pair) -> Finished {
    let home = Home::new();
    let audit = home.repair(pair).args(["--audit", "--wait", "0s"]);
    audit.args(ALLOW_ALL).run()
}

/// Such an audit must refuse or defer, with these words, and write nothing.
#[track_caller]
pub fn assert_left_alone(pair: &Pair, words: &str) {
    let run = audit(pair).exits(3);
    assert_eq!(run.says(words).summary()["writes"]["committed"], 0);
}

pub struct Kind {
    pub name: &'static str,
    pub schema: String,
    pub drift: &'static str,
    /// Each statement fails on the replica.
    pub change: &'static str,
}

impl Kind {
    pub fn all(version: Version) -> Vec<Self> {
        let mut kinds = Self::transactional(version);
        kinds.extend(Self::locked(version));
        kinds
    }

    pub fn transactional(version: Version) -> Vec<Self> {
        let mut kinds = vec![
            Self {
                name: "triggers",
                schema: format!(
                    "CREATE TABLE watched (id INT PRIMARY KEY, u INT UNIQUE, v INT);
                     INSERT INTO watched VALUES (1, 1, 0), (2, 2, 0); {}",
                    alarms("watched")
                ),
                drift: "DELETE FROM watched WHERE id = 1; INSERT INTO watched VALUES (9, 3, 0)",
                change: "UPDATE watched SET v = 1; INSERT INTO watched VALUES (3, 3, 0)",
            },
            Self {
                name: "a missing parent",
                schema: "CREATE TABLE land (code VARCHAR(9) PRIMARY KEY);
                     CREATE TABLE town (id INT PRIMARY KEY, land VARCHAR(9), FOREIGN KEY (land) REFERENCES land (code));
                     CREATE TABLE street (id INT PRIMARY KEY, town INT, FOREIGN KEY (town) REFERENCES town (id));
                     INSERT INTO land VALUES ('Peru'); INSERT INTO town VALUES (1, 'PERU');".into(),
                drift: "DELETE FROM land; DELETE FROM town",
                change: "INSERT INTO street VALUES (1, 1)",
            },
            Self {
                name: "a stray child beyond a cascade",
                schema: "CREATE TABLE bill (id INT PRIMARY KEY);
                     CREATE TABLE line (id INT PRIMARY KEY, bill INT, FOREIGN KEY (bill) REFERENCES bill (id) ON DELETE CASCADE);
                     CREATE TABLE refund (id INT PRIMARY KEY, line INT, FOREIGN KEY (line) REFERENCES line (id));
                     CREATE TABLE reply (refund INT, FOREIGN KEY (refund) REFERENCES refund (id) ON DELETE CASCADE);
                     INSERT INTO bill VALUES (1), (2); INSERT INTO line VALUES (1, 1), (2, 2);
                     INSERT INTO refund VALUES (2, 2); INSERT INTO reply VALUES (2);".into(),
                drift: "INSERT INTO refund VALUES (1, 1); INSERT INTO reply VALUES (1), (1)",
                change: "DELETE FROM bill WHERE id = 1",
            },
            Self {
                name: "a circle",
                schema: "CREATE TABLE shop (id INT PRIMARY KEY, boss INT, u INT UNIQUE);
                     CREATE TABLE clerk (id INT PRIMARY KEY, shop INT, FOREIGN KEY (shop) REFERENCES shop (id));
                     INSERT INTO shop VALUES (1, 1, 1); INSERT INTO clerk VALUES (1, 1);
                     ALTER TABLE shop ADD FOREIGN KEY (boss) REFERENCES clerk (id);".into(),
                drift: "DELETE FROM shop; DELETE FROM clerk; INSERT INTO shop VALUES (9, 9, 2); INSERT INTO clerk VALUES (9, 9)",
                change: "UPDATE shop SET u = 2",
            },
            Self {
                name: "no key",
                schema: "CREATE TABLE bag (s VARCHAR(9), f FLOAT, b BLOB);
                     INSERT INTO bag VALUES ('a', 0.1, NULL), ('a', 0.1, NULL), ('a', 0.1, NULL), ('A', 0.1, NULL),
                       ('a ', 0.1, NULL), (NULL, NULL, REPEAT('x', 9000)), (NULL, NULL, REPEAT('x', 9000));".into(),
                drift: "DELETE FROM bag WHERE HEX(s) = '61' LIMIT 2; DELETE FROM bag WHERE s IS NULL",
                change: "UPDATE bag SET f = 2 WHERE HEX(s) = '61'; DELETE FROM bag WHERE s IS NULL LIMIT 1",
            },
        ];
        // This version applies a logged cascade without a look at such a child, so no error names it.
        kinds.retain(|it| {
            version != Version::MySql9_6 || it.name != "a stray child beyond a cascade"
        });
        kinds.extend(version.is_mariadb().then(|| {
            Self {
                name: "system versioning",
                schema: "CREATE TABLE dated (id INT PRIMARY KEY, v INT) WITH SYSTEM VERSIONING;
                 INSERT INTO dated VALUES (1, 0), (2, 0);"
                    .into(),
                drift: "DELETE FROM dated WHERE id = 1; DELETE HISTORY FROM dated",
                change: "UPDATE dated SET v = 1",
            }
        }));
        kinds
    }

    /// A failed event leaves its earlier rows changed in these.
    pub fn locked(version: Version) -> Vec<Self> {
        let mut kinds = vec![
            Self {
                name: "MyISAM",
                schema: "CREATE TABLE isam (id INT PRIMARY KEY, u INT UNIQUE) ENGINE = MyISAM;
                     INSERT INTO isam VALUES (1, 1), (2, 2), (3, 3);".into(),
                drift: "DELETE FROM isam WHERE id = 2; INSERT INTO isam VALUES (9, 14)",
                change: "UPDATE isam SET u = u + 10; INSERT INTO isam VALUES (4, 14)",
            },
            Self {
                name: "MEMORY without a key",
                schema: "CREATE TABLE heap (v INT) ENGINE = MEMORY; INSERT INTO heap VALUES (1), (2), (2), (3);".into(),
                drift: "DELETE FROM heap WHERE v = 2 LIMIT 1",
                change: "UPDATE heap SET v = v + 10",
            },
        ];
        kinds.extend(version.is_mariadb().then(|| {
            Self {
                name: "Aria",
                schema:
                    "CREATE TABLE aria (id INT PRIMARY KEY, v INT) ENGINE = Aria TRANSACTIONAL = 1;
                 INSERT INTO aria VALUES (1, 0), (2, 0);"
                        .into(),
                drift: "DELETE FROM aria WHERE id = 2",
                change: "UPDATE aria SET v = 1",
            }
        }));
        kinds
    }
}

/// Creates the tables, and leaves no image of their rows in the source's binlog.
pub fn create(pair: &Pair, kinds: &[Kind]) {
    for kind in kinds {
        pair.source.run(format!("{} DO 0", kind.schema));
    }
    pair.sync();
    pair.source.purge_binlogs();
}

pub fn damage(pair: &Pair, kinds: &[Kind]) {
    for kind in kinds {
        let before = pair.differences();
        pair.replica.drift(format!(
            "{BY_HAND} SET foreign_key_checks = 0; {}",
            kind.drift
        ));
        assert_ne!(pair.differences(), before, "{}", kind.name);
    }
}

pub fn change(pair: &Pair, kinds: &[Kind]) {
    for kind in kinds {
        pair.source.run(format!("{BY_HAND} {}", kind.change));
    }
}

/// Also compares the history of the system-versioned table.
#[track_caller]
pub fn assert_same(pair: &Pair) {
    pair.assert_same();
    if !pair.source.lines("SHOW TABLES LIKE 'dated'").is_empty() {
        let history =
            "SELECT *, row_start, row_end FROM dated FOR SYSTEM_TIME ALL ORDER BY id, row_end";
        assert_eq!(pair.replica.lines(history), pair.source.lines(history));
    }
}
