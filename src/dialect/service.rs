//! Managed services, where no account has `SUPER` and procedures stand in for some statements.

use derive_more::Display;

use super::{Action, Dialect, Variables};
use crate::quote;

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash)]
pub enum Service {
    #[display("Amazon RDS")]
    Rds,
    #[display("Amazon Aurora")]
    Aurora,
    #[display("Cloud SQL")]
    CloudSql,
}

/// A service's stored procedure, with its arguments. It displays as the `CALL`.
#[derive(Clone, Debug, Display)]
#[display("CALL {name}({arguments})")]
pub struct Procedure {
    pub name: String,
    arguments: String,
}

impl Procedure {
    fn new(name: &str) -> Self {
        Self {
            name: format!("mysql.{name}"),
            arguments: String::new(),
        }
    }

    /// RDS has a second form of each procedure for named channels.
    fn on_channel(name: &str, channel: &str) -> Self {
        match channel {
            "" => Self::new(name),
            _ => Self {
                arguments: quote::string(channel),
                ..Self::new(&format!("{name}_for_channel"))
            },
        }
    }

    pub fn grant_to(&self, account: &str) -> String {
        format!("GRANT EXECUTE ON PROCEDURE {} TO {account};", self.name)
    }
}

impl Service {
    pub const VARIABLES: [&str; 4] = ["aurora_version", "basedir", "datadir", "version_comment"];

    /// The procedures would be a worse sign: a dump carries them to servers of any kind.
    pub fn from_variables(variables: &Variables) -> Option<Self> {
        if !variables.text("aurora_version").is_empty() {
            Some(Self::Aurora)
        } else if variables.text("basedir").contains("/rdsdbbin/")
            || variables.text("datadir").contains("/rdsdbdata/")
        {
            Some(Self::Rds)
        } else {
            (variables.text("version_comment") == "(Google)").then_some(Self::CloudSql)
        }
    }

    /// Starts both replication threads. Neither may be running.
    pub fn start_replication(self, channel: &str) -> Procedure {
        match self {
            Self::Rds | Self::Aurora => Procedure::on_channel("rds_start_replication", channel),
            Self::CloudSql => Procedure::on_channel("startReplication", channel),
        }
    }

    /// Stops both replication threads.
    pub fn stop_replication(self, channel: &str) -> Procedure {
        match self {
            Self::Rds | Self::Aurora => Procedure::on_channel("rds_stop_replication", channel),
            Self::CloudSql => Procedure::on_channel("stopReplication", channel),
        }
    }

    /// Skips the transaction that the SQL thread has stopped on. Only an operator calls it.
    pub fn skip_error(self, channel: &str) -> Procedure {
        match self {
            Self::Rds | Self::Aurora => Procedure::on_channel("rds_skip_repl_error", channel),
            Self::CloudSql => Procedure::on_channel("skipReplicationError", channel),
        }
    }

    /// Stands in for `SET sql_log_bin = 0`.
    pub fn disable_session_binlog(self) -> Option<Procedure> {
        (self == Self::Aurora).then(|| Procedure::new("rds_disable_session_binlog"))
    }

    /// Lists the service's own settings, among them how long it keeps binlogs.
    pub fn show_configuration(self) -> Option<Procedure> {
        (self != Self::CloudSql).then(|| Procedure::new("rds_show_configuration"))
    }

    /// Where global variables are set.
    pub fn settings(self) -> &'static str {
        match self {
            Self::Rds | Self::Aurora => "parameter group",
            Self::CloudSql => "database flags",
        }
    }

    /// What an operator can do if the service withholds an action's privileges.
    pub fn way_around(self, action: Action) -> Option<String> {
        const UPSTREAM: &str = "use --repair-on upstream while replication runs";
        Some(match action {
            Action::WriteUnderReadOnly if self == Self::CloudSql => UPSTREAM.to_owned(),
            Action::WriteUnderReadOnly => format!(
                "set read_only=0 in the replica's parameter group for the repair, or {UPSTREAM}"
            ),
            Action::SkipBinlog => format!("turn the replica's binlog off, or {UPSTREAM}"),
            Action::SetGlobal => format!("change the setting in the {}", self.settings()),
            Action::ChooseBinlogFormat => format!(
                "set binlog_format=ROW and binlog_row_image=FULL in the source's {}",
                self.settings()
            ),
            Action::RunRowEvents => "repair this table by hand".to_owned(),
            _ => return None,
        })
    }
}

impl Dialect {
    /// How an operator changes a global variable. It can follow "with:".
    pub fn set_global(self, name: &str, value: impl std::fmt::Display) -> String {
        match self.service {
            Some(service) => format!("{name}={value} in the {}", service.settings()),
            None => format!("SET GLOBAL {name} = {value};"),
        }
    }

    /// Why no account can change the position of this replica, if none can.
    pub fn cannot_change_position(self) -> Option<String> {
        let (service, statement) = (self.service?, self.change_source().0);
        Some(format!(
            "that takes {statement} TO, which {service} lets no account run; set the position \
             with the service's own procedures and then run `st-replication-patcher verify \
             --repair`, or create the replica anew"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_known_by_its_variables() {
        let amazon = "basedir=/rdsdbbin/mysql-8.0.28.R4/ datadir=/rdsdbdata/db/";
        let aurora = format!("{amazon} aurora_version=3.04.0");
        for (settings, expected) in [
            (amazon, Some(Service::Rds)),
            (&aurora, Some(Service::Aurora)),
            ("version_comment=(Google)", Some(Service::CloudSql)),
            ("basedir=/usr/ datadir=/var/lib/mysql/", None),
        ] {
            let pairs = settings.split(' ').filter_map(|it| it.split_once('='));
            let variables = pairs.map(|(name, value)| (name.into(), value.into()));
            assert_eq!(Service::from_variables(&variables.collect()), expected);
        }
    }
}
