//! Tells a log without errors from an input whose errors, if any, could not be found.

use std::sync::LazyLock;

use regex::Regex;

use super::message::is_aftermath;
use super::paste::{has_any, pattern};
use super::record::{LogLocation, Unreadable};

/// What a server's log has on lines without a header, and what its transports add.
static LOG: LazyLock<Regex> = LazyLock::new(|| {
    let signs = concat!(
        r"(?:mysqld|mariadbd|systemd)[a-z_.-]*(?:\[[0-9]+\]|: )|mysqld_safe |InnoDB: ",
        r"|MY-0[0-9]{5}\W+(?:Server|InnoDB|Repl)\b|ERROR_CODE\W+MY-0",
        r"|^Version: '|^-- (?:No entries|Logs begin|Journal begins|Boot) ",
    );
    pattern(signs)
});

/// The line in which a server repeats an error of its applier, with the code.
static ECHO: LazyLock<Regex> = LazyLock::new(|| {
    let echo = r"(?:Slave|Replica)(?: \(additional info\))?: .* Error_code: (?:MY-)?([0-9]+)$";
    pattern(echo)
});

/// What is left of a record that someone has shortened or retold, and a server says of nothing else.
static REMNANT: LazyLock<Regex> = LazyLock::new(|| {
    let signs = concat!(
        r#"(?i-u)(?:error|errno|code|err)[ :=#"'(-]+(?:MY-00)?(?:1032|1062)\b"#,
        r"|\[ERROR\] (?:\[[\w-]+\] )*(?:slave|replica) SQL\b|replication (?:is )?broke",
    );
    pattern(signs)
});

/// Each match has one of these, in lower case.
const REMNANT_WORDS: &[&str] = &["1032", "1062", "[error]", "broke"];

/// How people speak of a replication error.
static MENTION: LazyLock<Regex> = LazyLock::new(|| {
    let signs = concat!(
        r"(?i-u)HA_ERR_(?:KEY|FOUND)|duplicate entry|t find record|coordinator stopped",
        r"|cannot (?:add|delete) or update a (?:child|parent) row",
        r#"|last_(?:sql_|io_)?(?:error: +['"]?[a-z]|errno: +[1-9])"#,
        r"|\b(?:slave|replica|replication|sql thread|it) (?:is |has |was )?",
        r"(?:stopped|died|down|broke|failed|aborted|stuck)\b(?u:.){0,60}",
        r"(?:(?:error|errno|code)[ :=#(]+[0-9]{4}|MY-0[0-9]{5})",
        r"|replication (?:is |has |was )?(?:error|broke|fail|stuck|stopped (?:on|with))",
    );
    pattern(signs)
});

const MENTION_WORDS: &[&str] = &[
    "err",
    "code",
    "my-0",
    "duplicate",
    "record",
    "coordinator",
    "cannot",
    "replication",
];

/// What has been seen of one input.
#[derive(Default)]
pub struct LogSummary {
    first_text: Option<LogLocation>,
    is_log: bool,
    has_record: bool,
    mention: Option<LogLocation>,
    gave_up: Option<LogLocation>,
    is_given: bool,
}

impl LogSummary {
    /// Takes a line that is no record. `message` is what follows its header, if it has one.
    pub fn see_line(&mut self, line: &str, message: Option<&str>, origin: &LogLocation) {
        let is_blank = |c: char| c.is_whitespace() || matches!(c, '\0' | '\u{feff}');
        if self.has_record || line.chars().all(is_blank) {
            return;
        }
        self.first_text.get_or_insert_with(|| origin.clone());
        // MariaDB also logs this for clients, so by itself it shows neither a log nor an error.
        let is_ambiguous = line.contains("Can't find record in ");
        self.is_log = self.is_log || (!is_ambiguous && (message.is_some() || LOG.is_match(line)));
        let lowered = line.to_ascii_lowercase();
        let echo = message.filter(|message| message.contains(" Error_code: "));
        let is_mention =
            match message.map(|message| (message, echo.and_then(|it| ECHO.captures(it)))) {
                Some((_, Some(echo))) if echo[1].parse().is_ok_and(is_aftermath) => {
                    return self.see_worker_give_up(origin);
                }
                Some((_, Some(_))) => true,
                _ if self.mention.is_some() => false,
                _ if has_any(&lowered, REMNANT_WORDS) && REMNANT.is_match(line) => true,
                Some((message, None)) => {
                    let is_abort = |words| message.contains(words);
                    (is_abort("Error running query, ") || is_abort("SQL thread aborted"))
                        && self.gave_up.is_none()
                }
                None => has_any(&lowered, MENTION_WORDS) && MENTION.is_match(line),
            };
        if is_mention {
            self.mention.get_or_insert_with(|| origin.clone());
        }
    }

    /// For a notice of the applier, or a status that shows no error.
    pub fn see_no_error(&mut self) {
        self.is_log = true;
    }

    pub fn see_record(&mut self) {
        self.has_record = true;
    }

    pub fn see_worker_give_up(&mut self, origin: &LogLocation) {
        self.is_log = true;
        self.gave_up.get_or_insert_with(|| origin.clone());
    }

    /// Workers also give up when an operator stops the applier.
    pub fn see_restart(&mut self) {
        self.gave_up = None;
    }

    pub fn is_due(&self) -> bool {
        !self.is_given && self.complaint().is_some()
    }

    /// Why the input must not pass for a log without errors. It is given once.
    pub fn take(&mut self) -> Option<Unreadable> {
        let (origin, reason) = self.complaint().filter(|_| !self.is_given)?;
        self.is_given = true;
        Some(Unreadable::at(origin, reason))
    }

    fn complaint(&self) -> Option<(LogLocation, &'static str)> {
        if self.has_record {
            None
        } else if let Some(origin) = &self.gave_up {
            let reason = "this worker only gave up because another had failed, and that error is \
                          missing; give the error log, or the rows of \
                          performance_schema.replication_applier_status_by_worker";
            Some((origin.clone(), reason))
        } else if let Some(origin) = &self.mention {
            let reason = "this speaks of a replication error, but no record of one is here; give \
                          the replica's error log or its whole status, or use --audit";
            Some((origin.clone(), reason))
        } else {
            let first = self.first_text.clone().filter(|_| !self.is_log)?;
            let reason = "nothing in it looks like an error log or a replica's status; name the \
                          right file with --log-error, or save it as UTF-8";
            Some((LogLocation { line: 0, ..first }, reason))
        }
    }
}
