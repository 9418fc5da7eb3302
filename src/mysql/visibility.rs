//! Whether a replica skips errors, and which of its settings keep those out of its log.

use std::collections::HashMap;

use derive_more::Display;

use super::{Instance, ReplicaState};
use crate::connection::{Sql, SqlError};
use crate::dialect::{BinlogFormat, Dialect};
use crate::quote;
use crate::server::Replica;

/// MySQL's `ddl_exist_errors`, with 1094, which its manual lists for 1091. They can cost rows too:
/// 1146 skips every write to a table that the replica lacks.
const DDL_ERRORS: [u16; 11] = [
    1007, 1008, 1050, 1051, 1054, 1060, 1061, 1068, 1091, 1094, 1146,
];

/// What the error log can be trusted to show.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Visibility {
    /// The replica's list of errors to skip, if it has one.
    pub skipped_codes: Option<String>,
    /// The applier drops 1032 and its kin, and turns a duplicate insert into an overwrite.
    pub idempotent: bool,
    /// Empty if the replica skips nothing, or logs all that it skips.
    pub hiding: Vec<HidingSetting>,
    /// It logs no statement that it skips, whatever its settings.
    pub hides_statements: bool,
}

impl Visibility {
    pub fn skips_errors(&self) -> bool {
        self.skipped_codes.is_some() || self.idempotent
    }

    fn skips_only_ddl_errors(&self) -> bool {
        let mut listed = self.skipped_codes.iter().flat_map(|codes| codes.split(','));
        let is_of_ddl = |item: &str| item.trim().parse().is_ok_and(|it| DDL_ERRORS.contains(&it));
        !self.idempotent && listed.all(is_of_ddl)
    }

    /// The source's format, if it has the replica skip writes without a trace.
    pub fn hiding_format(&self, source: Dialect, format: BinlogFormat) -> Option<HidingSetting> {
        (self.hides_statements && format != BinlogFormat::Row).then(|| HidingSetting {
            errors: "failed statements",
            name: "the source's binlog_format",
            value: format.to_string(),
            finder: "verify",
            fix: source.set_global(BinlogFormat::VARIABLE, "ROW") + " (on the source)",
        })
    }

    pub fn is_on_skip_list(&self, code: u16) -> bool {
        let mut listed = self.skipped_codes.iter().flat_map(|codes| codes.split(','));
        // The server cuts a long list short.
        listed.any(|item| {
            item.trim()
                .parse()
                .map_or(true, |listed: u16| listed == code)
        })
    }
}

#[derive(Clone, Debug, Display, PartialEq, Eq)]
#[display(
    "the replica skips {errors}, and {name}={value} keeps them out of its error log; \
     use {finder} to find past ones, and log future ones with: {fix}"
)]
pub struct HidingSetting {
    pub errors: &'static str,
    pub name: &'static str,
    pub value: String,
    /// The option or subcommand that finds what past errors have left.
    pub finder: &'static str,
    /// What makes future errors show.
    pub fix: String,
}

pub async fn hidden_errors(replica: &mut Instance<ReplicaState>) -> Result<Visibility, SqlError> {
    let channel = replica.channel().status.channel.clone();
    hidden_errors_of(&mut replica.sql, &channel).await
}

pub async fn hidden_errors_of(replica: &mut Sql, channel: &str) -> Result<Visibility, SqlError> {
    let query = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('slave_skip_errors', \
        'replica_skip_errors', 'slave_exec_mode', 'replica_exec_mode', 'log_warnings', \
        'log_error_verbosity', 'log_error_suppression_list', 'slave_parallel_threads', \
        'slave_parallel_mode')";
    let mut variables: HashMap<String, String> = HashMap::new();
    for row in replica.rows(query).await? {
        if let (Some(name), Some(value)) = (row.text(0), row.text(1)) {
            variables.insert(name.replace("replica_", "slave_"), value.into_owned());
        }
    }
    if replica.dialect().has_parallel_modes() && !channel.is_empty() {
        let channel = quote::identifier(channel);
        let query = format!("SELECT @@GLOBAL.{channel}.slave_parallel_mode");
        if let Some(mode) = replica.row(&query).await?.text(0) {
            variables.insert("slave_parallel_mode".into(), mode.into_owned());
        }
    }
    Ok(judge(replica.dialect(), channel, &variables))
}

fn judge(dialect: Dialect, channel: &str, variables: &HashMap<String, String>) -> Visibility {
    let text = |name: &str| variables.get(name).map_or("", String::as_str);
    let number = |name: &str| text(name).parse::<u64>().unwrap_or(0);
    let skipped = text("slave_skip_errors");
    let has_list = !matches!(skipped, "" | "OFF");
    let mut visibility = Visibility {
        skipped_codes: has_list.then(|| skipped.to_owned()),
        hides_statements: has_list && !dialect.logs_skipped_statements(),
        idempotent: text("slave_exec_mode") == "IDEMPOTENT",
        hiding: Vec::new(),
    };
    if !visibility.skips_errors() {
        return visibility;
    }
    let (errors, finder) = match visibility.skips_only_ddl_errors() {
        true => ("failed DDL and writes to what it lacks", "verify"),
        false => ("errors", "--audit"),
    };
    let mut hides = |name: &'static str, fix: String| {
        let value = text(name).to_owned();
        visibility.hiding.push(HidingSetting {
            errors,
            name,
            value,
            finder,
            fix,
        });
    };

    let (verbosity, needed) = dialect.skipped_error_verbosity(visibility.idempotent);
    if number(verbosity) < needed {
        hides(verbosity, dialect.set_global(verbosity, needed));
    }

    let suppressed = text("log_error_suppression_list").split(',').map(str::trim);
    let (silencing, others): (Vec<_>, Vec<_>) = suppressed.partition(|item| {
        let number = item.trim_start_matches(|c: char| !matches!(c, '1'..='9'));
        number == "10584" || item.to_uppercase().ends_with("_ERROR_INFO_FROM_DA")
    });
    if !silencing.is_empty() {
        let others = quote::string(&others.join(","));
        let fix = dialect.set_global("log_error_suppression_list", others);
        hides("log_error_suppression_list", fix);
    }

    // These modes run a transaction on the chance that it conflicts, and keep its errors quiet.
    let speculates = matches!(text("slave_parallel_mode"), "optimistic" | "aggressive");
    if speculates && number("slave_parallel_threads") > 0 {
        let (name, scope) = match channel {
            "" => (String::new(), String::new()),
            _ => (
                format!(" {}", quote::string(channel)),
                format!("{}.", quote::identifier(channel)),
            ),
        };
        let set = dialect.set_global(&format!("{scope}slave_parallel_mode"), "'conservative'");
        let fix = match dialect.service {
            Some(_) => set,
            None => format!("STOP SLAVE{name}; {set} START SLAVE{name};"),
        };
        hides("slave_parallel_mode", fix);
    }
    visibility
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fixes(version: &str, channel: &str, settings: &str) -> Vec<String> {
        let pairs = settings.split(' ').filter_map(|pair| pair.split_once('='));
        let variables = pairs.map(|(name, value)| (name.into(), value.into()));
        let dialect = Dialect::from_version(version).unwrap();
        let hiding = judge(dialect, channel, &variables.collect()).hiding;
        hiding.into_iter().map(|setting| setting.fix).collect()
    }

    #[test]
    fn mysql_needs_notes_for_skips_and_warnings_for_idempotent_mode() {
        let fixes = |settings| fixes("8.4.2", "", settings);
        assert!(fixes("slave_skip_errors=OFF log_error_verbosity=1").is_empty());
        assert!(fixes("slave_exec_mode=IDEMPOTENT log_error_verbosity=2").is_empty());
        assert_eq!(
            fixes("slave_skip_errors=1032 log_error_verbosity=2"),
            ["SET GLOBAL log_error_verbosity = 3;"]
        );
        assert_eq!(
            fixes(
                "slave_skip_errors=ALL log_error_verbosity=3 log_error_suppression_list=MY-010584,10001"
            ),
            ["SET GLOBAL log_error_suppression_list = '10001';"]
        );
    }

    #[test]
    fn mariadb_hides_errors_only_when_it_really_runs_optimistically() {
        let fixes = |threads| {
            let settings = format!(
                "slave_skip_errors=1062 log_warnings=2 slave_parallel_mode=optimistic \
                 slave_parallel_threads={threads}"
            );
            fixes("10.11.19-MariaDB", "east", &settings)
        };
        assert!(fixes(0).is_empty());
        assert_eq!(
            fixes(4),
            [
                "STOP SLAVE 'east'; SET GLOBAL `east`.slave_parallel_mode = 'conservative'; START SLAVE 'east';"
            ]
        );
    }
}
