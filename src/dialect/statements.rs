//! How each version spells the statements that differ.

use super::{Dialect, Flavour};

impl Dialect {
    /// `REPLICA` or `SLAVE`, as in `START REPLICA`.
    pub fn replica_keyword(self) -> &'static str {
        if self.mysql_since(8, 0, 22) {
            "REPLICA"
        } else {
            "SLAVE"
        }
    }

    /// `replica` or `slave`, as in `replica_max_allowed_packet`.
    pub fn variable_prefix(self) -> &'static str {
        match self.mysql_since(8, 0, 26) {
            true => "replica",
            false => "slave",
        }
    }

    /// Gives one row for each replication channel.
    pub fn show_all_replica_status(self) -> &'static str {
        if self.is_mariadb() {
            "SHOW ALL SLAVES STATUS"
        } else if self.mysql_since(8, 0, 22) {
            "SHOW REPLICA STATUS"
        } else {
            "SHOW SLAVE STATUS"
        }
    }

    /// Gives the applied GTIDs where the status does not. MariaDB's `Gtid_Slave_Pos` column is
    /// really `gtid_current_pos`, which a write on the replica moves too.
    pub fn select_applied_gtids(self) -> Option<&'static str> {
        self.is_mariadb()
            .then_some("SELECT @@GLOBAL.gtid_slave_pos")
    }

    /// Lists the replicas that have registered; the server id is the first column.
    pub fn show_replicas(self) -> &'static str {
        if self.mysql_since(8, 0, 22) {
            "SHOW REPLICAS"
        } else {
            "SHOW SLAVE HOSTS"
        }
    }

    /// Gives the binlog's present file and offset as its first two columns.
    pub fn show_binlog_status(self) -> &'static str {
        if self.mysql_since(8, 2, 0) {
            "SHOW BINARY LOG STATUS"
        } else {
            "SHOW MASTER STATUS"
        }
    }

    /// Gives GTIDs that name every server whose transactions this one has taken in.
    pub fn select_gtid_history(self) -> &'static str {
        match self.flavour {
            Flavour::MariaDb => "SELECT CONCAT(@@gtid_binlog_state, ',', @@gtid_slave_pos)",
            Flavour::MySql => "SELECT @@GLOBAL.gtid_executed",
        }
    }

    /// What an operator runs to start a channel's SQL thread.
    pub fn start_applier(self, channel: &str) -> String {
        match self.service {
            Some(service) => format!(
                "{}; {}",
                service.stop_replication(channel),
                service.start_replication(channel)
            ),
            None => self.on_sql_thread("START", channel, ""),
        }
    }

    /// `START` or `STOP` for a channel's SQL thread, with any `UNTIL` clause.
    pub fn on_sql_thread(self, verb: &str, channel: &str, until: &str) -> String {
        self.on_replica(verb, channel, format!("SQL_THREAD {until}").trim_end())
    }

    /// `START`, `STOP` or `RESET` for a channel.
    pub fn on_replica(self, verb: &str, channel: &str, rest: &str) -> String {
        self.on_channel(&format!("{verb} {}", self.replica_keyword()), channel, rest)
    }

    /// Deletes the server's binlogs, and has it forget their GTIDs.
    pub fn reset_binlogs(self) -> &'static str {
        match self.mysql_since(8, 2, 0) {
            true => "RESET BINARY LOGS AND GTIDS",
            false => "RESET MASTER",
        }
    }

    /// A replication statement for one channel, from its first two words and the rest.
    pub fn on_channel(self, verb: &str, channel: &str, rest: &str) -> String {
        let name = crate::quote::string(channel);
        let mut words = match channel {
            "" if self.is_mariadb() => vec![verb, rest],
            _ if self.is_mariadb() => vec![verb, &name, rest],
            _ => vec![verb, rest, "FOR CHANNEL", &name],
        };
        words.retain(|word| !word.is_empty());
        words.join(" ")
    }

    /// The verb that points a replica at a source, and the first word of its options.
    pub fn change_source(self) -> (&'static str, &'static str) {
        match self.mysql_since(8, 0, 23) {
            true => ("CHANGE REPLICATION SOURCE", "SOURCE"),
            false => ("CHANGE MASTER", "MASTER"),
        }
    }

    /// The option of that statement by which a channel finds its place by GTID.
    pub fn gtid_option(self) -> String {
        match self.flavour {
            Flavour::MariaDb => "MASTER_USE_GTID = slave_pos".to_owned(),
            Flavour::MySql => format!("{}_AUTO_POSITION = 1", self.change_source().1),
        }
    }

    /// Those by which it goes on from a place in a binlog file.
    pub fn position_options(self, file: &str, offset: u64) -> String {
        let (prefix, file) = (self.change_source().1, crate::quote::string(file));
        format!("{prefix}_LOG_FILE = {file}, {prefix}_LOG_POS = {offset}")
    }

    /// What goes before a statement so that the server does not turn a long `IN` list into a join.
    pub fn keeping_long_lists(self) -> &'static str {
        match self.mariadb_since(10, 3, 18) {
            true => "SET STATEMENT in_predicate_conversion_threshold=0 FOR ",
            false => "",
        }
    }
}
