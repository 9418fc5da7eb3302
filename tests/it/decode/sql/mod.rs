//! `--format sql` and `--flashback`, judged by running them through the real client.

mod ranges;
mod tables;
mod values;

use sandbox::{Lease, Server, Version};

use super::{files, live, source};
use crate::support::{Finished, Home, Invocation};

const SETTINGS: &str = "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'";

struct Fixture {
    server: Lease,
    home: Home,
}

impl Fixture {
    /// The log begins after `setup`.
    fn new(version: Version, setup: &str) -> Self {
        let server = source(version);
        server.run(format!("{SETTINGS}; {setup}"));
        server.reset_binlogs();
        Self {
            server,
            home: Home::new(),
        }
    }

    fn live(&self) -> Invocation {
        live(&self.home, &self.server)
    }

    fn files(&self) -> Invocation {
        files(&self.home, &self.server)
    }

    /// Pipes a script to a client whose settings are as far from ours as they can be.
    fn client(&self, charset: &str, script: &str) -> Finished {
        let version = self.server.version();
        let empty = if version.is_mariadb() {
            ",EMPTY_STRING_IS_NULL"
        } else {
            ""
        };
        let settings = format!(
            "SET sql_mode = 'TRADITIONAL,ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH{empty}', \
             time_zone = '+05:30', sql_safe_updates = 1, completion_type = 'RELEASE', autocommit = 0"
        );
        (self.home.command(version.program("mysql")))
            .args(["--no-defaults", "--user=root"])
            .arg(format!("--socket={}", self.server.socket().display()))
            .arg(format!("--default-character-set={charset}"))
            .arg(format!("--init-command={settings}"))
            .stdin(script)
            .run()
    }

    /// Makes the changes, undoes them and redoes them, and compares the data each time.
    #[track_caller]
    fn back_and_forth(&self, changes: &str, decode: impl Fn(&Self) -> Invocation) -> Finished {
        let before = self.server.snapshot();
        self.server.run(format!("{SETTINGS}; {changes}"));
        let after = self.server.snapshot();
        assert!(before != after);
        let redo = decode(self).option("--format", "sql").run().exits(0);
        let undo = decode(self).arg("--flashback").run().exits(0);
        assert!(
            after == self.server.snapshot(),
            "decode wrote to the server"
        );
        self.client("gbk", &undo.stdout).exits(0);
        before.assert_same(&self.server.snapshot());
        self.client("latin1", &redo.stdout).exits(0);
        after.assert_same(&self.server.snapshot());
        undo
    }

    /// What a refusal of both kinds of SQL says, for a log that has only these changes.
    #[track_caller]
    fn refuses(&self, changes: &str, cause: &str) {
        self.server.reset_binlogs();
        self.server
            .run(format!("INSERT INTO fine VALUES (1); {changes}"));
        for option in ["--flashback", "--format=sql"] {
            assert_eq!(
                self.live().arg(option).run().exits(3).says(cause).stdout,
                ""
            );
        }
    }
}

fn log_names(server: &Server) {
    server.run("SET GLOBAL binlog_row_metadata = FULL");
}
