//! What the readings add up to, as a Nagios line and as JSON.

use std::cmp::Reverse;
use std::process::ExitCode;
use std::time::Duration;

use derive_more::Display;
use serde_json::{Value, json};

use crate::commands::findings;
use crate::monitor::{Thread, Threads};
use crate::mysql::{DROPS_UPDATES, Errant, HidingSetting};
use crate::quote;
use crate::record::UnfinishedRejoin;
use crate::report::printable;
use crate::secrets::without_dsn_passwords;

const JSON_FORMAT: u32 = 1;

/// The worse, the greater. What has been seen to be wrong outranks what could not be seen.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord)]
#[display(rename_all = "UPPERCASE")]
pub enum State {
    #[default]
    Ok,
    Unknown,
    Warning,
    Critical,
}

impl From<State> for ExitCode {
    fn from(state: State) -> Self {
        Self::from(match state {
            State::Ok => 0,
            State::Warning => 1,
            State::Critical => 2,
            State::Unknown => 3,
        })
    }
}

/// `None` is unknown.
pub struct ChannelReading {
    pub threads: Threads,
    pub errant: Errant,
    pub source_drops_updates: bool,
    pub hiding: Vec<HidingSetting>,
    pub unhandled: Option<u64>,
    pub rejoin: Option<Option<UnfinishedRejoin>>,
}

#[derive(Default)]
pub struct Verdict {
    max_lag: Duration,
    names_channels: bool,
    channels: Vec<ChannelReading>,
    findings: Vec<(State, String)>,
    /// What was not checked, and why. It goes last.
    unseen: Vec<(State, String)>,
}

impl Verdict {
    pub fn new(max_lag: Duration, names_channels: bool) -> Self {
        Self {
            max_lag,
            names_channels,
            ..Self::default()
        }
    }

    pub fn unknown(message: String) -> Self {
        Self {
            findings: vec![(State::Unknown, message)],
            ..Self::default()
        }
    }

    /// Only what the operator relies on being checked makes the state unknown.
    pub fn unseen(&mut self, what: &str, why: &anyhow::Error, is_required: bool) {
        let state = match is_required {
            true => State::Unknown,
            false => State::Ok,
        };
        let message = format!("not checked for {what}: {why:#}");
        self.unseen.push((state, message));
    }

    pub fn add(&mut self, channel: ChannelReading) {
        let ChannelReading {
            threads,
            errant,
            source_drops_updates,
            hiding,
            unhandled,
            rejoin,
        } = &channel;
        let mut found = Vec::from_iter(threads.faults().map(|fault| match fault.error {
            Some(_) => (State::Critical, fault.to_string()),
            None => (State::Warning, fault.to_string()),
        }));
        let rejoin = rejoin.iter().flatten();
        found.extend(rejoin.map(|it| (State::Critical, findings::unfinished_rejoin(it))));
        if let Some(lag) = threads.lag().filter(|lag| *lag > self.lag_limit(threads)) {
            let limit = self.lag_limit(threads);
            let message = format!("the replica is {lag} s behind, more than the {limit} s allowed");
            found.push((State::Warning, message));
        }
        if !errant.is_empty() {
            found.push((State::Warning, findings::errant(errant)));
        }
        if *source_drops_updates {
            found.push((State::Warning, DROPS_UPDATES.to_owned()));
        }
        found.extend(hiding.iter().map(|it| (State::Warning, it.to_string())));
        if let Some(errors @ 1..) = unhandled {
            let message = format!(
                "errors in the replica's log that no run has handled: {errors}; \
                 `st-replication-patcher --dry-run` lists their rows"
            );
            found.push((State::Warning, message));
        }
        if found.is_empty() {
            let lag = (threads.lag()).map_or(String::new(), |lag| format!(", {lag} s behind"));
            found.push((State::Ok, format!("replication is running{lag}")));
        }
        let name = match self.names_channels {
            true => format!("channel {}: ", quote::string(&threads.status.channel)),
            false => String::new(),
        };
        let named = |(state, message)| (state, format!("{name}{message}"));
        self.findings.extend(found.into_iter().map(named));
        self.channels.push(channel);
    }

    fn lag_limit(&self, threads: &Threads) -> u64 {
        (self.max_lag + threads.status.delay).as_secs()
    }

    /// The worst first.
    fn all(&self) -> Vec<(State, String)> {
        let all = self.findings.iter().chain(&self.unseen);
        let mut all = Vec::from_iter(all.map(|(state, it)| (*state, without_dsn_passwords(it))));
        all.sort_by_key(|(state, _)| Reverse(*state));
        all
    }

    pub fn state(&self) -> State {
        self.all().first().map_or(State::Unknown, |worst| worst.0)
    }

    fn message(&self) -> String {
        Vec::from_iter(self.all().into_iter().map(|(_, message)| message)).join(" - ")
    }

    pub fn line(&self) -> String {
        // The first bar ends the text.
        let message = printable(&self.message()).replace('|', "/");
        let data = Vec::from_iter(self.channels.iter().flat_map(|it| self.performance(it)));
        let bar = if data.is_empty() { "" } else { " | " };
        format!("{} - {message}{bar}{}", self.state(), data.join(" "))
    }

    /// Each is `label=value[unit];warn;crit;min;max`. What is unknown is left out.
    fn performance(&self, channel: &ChannelReading) -> impl Iterator<Item = String> + use<> {
        let threads = &channel.threads;
        let is_odd = |it: char| !it.is_ascii_alphanumeric() && it != '-';
        let prefix = match &*threads.status.channel {
            name if name.is_empty() || !self.names_channels => String::new(),
            name => name.replace(is_odd, "_") + ".",
        };
        let running = |thread| Some(u64::from(threads.is_running(thread)));
        let lag_limits = format!("s;{};;0", self.lag_limit(threads));
        [
            ("sql_running", running(Thread::Sql), ";;;0;1".to_owned()),
            ("io_running", running(Thread::Io), ";;;0;1".to_owned()),
            ("lag", threads.lag(), lag_limits),
            ("errant", channel.errant.count(), ";0;;0".to_owned()),
            ("unhandled", channel.unhandled, ";0;;0".to_owned()),
        ]
        .into_iter()
        .filter_map(move |(label, value, rest)| Some(format!("{prefix}{label}={}{rest}", value?)))
    }

    pub fn json(&self) -> Value {
        let finding =
            |(state, message): (State, _)| json!({"state": state.to_string(), "message": message});
        let channel = |it: &ChannelReading| {
            let threads = &it.threads;
            json!({
                "channel": threads.status.channel,
                "sql_running": threads.is_running(Thread::Sql),
                "io_running": threads.is_running(Thread::Io),
                "last_sql_errno": threads.error_code(Thread::Sql),
                "last_io_errno": threads.error_code(Thread::Io),
                "lag_seconds": threads.lag(),
                "delay_seconds": threads.status.delay.as_secs(),
                "errant_transactions": it.errant.count(),
                "errant_gtids": it.errant.count().map(|_| it.errant.to_string()),
                "unhandled_errors": it.unhandled,
                "rejoin_unfinished": it.rejoin.as_ref().map(Option::is_some),
            })
        };
        json!({
            "type": "status",
            "format": JSON_FORMAT,
            "state": self.state().to_string(),
            "message": self.message(),
            "findings": Vec::from_iter(self.all().into_iter().map(finding)),
            "channels": Vec::from_iter(self.channels.iter().map(channel)),
        })
    }
}
