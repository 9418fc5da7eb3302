//! One run of the program, with writing enabled, and the judgement of it.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use sandbox::{Account, Port, Version};

use super::draw::{Draw, Filter, Shape};
use super::general_log::{is_write, take_statements};
use super::servers::{PATCHER, REWRITE_RULE, Servers};
use crate::support::{Finished, Home, Running};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Errors,
    Audit,
    /// From the replica's own position.
    AuditFrom,
    Resume,
    ErrorsUpstream,
    AuditUpstream,
    Verify,
    Follow,
    ProxyLocal,
    ProxyStream,
}

impl Mode {
    pub const ENDING: [Self; 6] = [
        Self::Errors,
        Self::Audit,
        Self::AuditFrom,
        Self::Resume,
        Self::ErrorsUpstream,
        Self::AuditUpstream,
    ];
    pub const LASTING: [Self; 3] = [Self::Follow, Self::ProxyLocal, Self::ProxyStream];

    pub fn is_proxy(self) -> bool {
        matches!(self, Self::ProxyLocal | Self::ProxyStream)
    }

    fn arguments(self) -> &'static str {
        match self {
            Self::Errors => "--wait 300ms",
            Self::Audit | Self::AuditFrom => "--audit --wait 300ms",
            Self::Resume => "--resume --wait 300ms",
            Self::ErrorsUpstream => "--repair-on upstream --allow-unchecked-replicas --wait 300ms",
            Self::AuditUpstream => {
                "--audit --repair-on upstream --allow-unchecked-replicas --wait 300ms"
            }
            Self::Verify => "verify --repair --wait 300ms",
            Self::Follow => "--follow --audit",
            Self::ProxyLocal => "proxy --repair-on local",
            Self::ProxyStream => "proxy --repair-on stream",
        }
    }
}

pub struct Run {
    pub mode: Mode,
    running: Running,
    /// Where the proxy listens.
    pub port: Port,
    metrics: Port,
}

/// What a run that wrote nothing did instead.
pub struct Outcome {
    /// Rows found in sync, or transactions that the proxy checked.
    pub cleared: u64,
    pub refusals: BTreeSet<String>,
}

impl Run {
    pub fn start(mode: Mode, home: &Home, draw: &Draw, servers: &Servers) -> Self {
        let (port, metrics) = (Port::reserve(), Port::reserve());
        let Account { user, password } = PATCHER;
        let upstream = match draw.names_the_source || mode.is_proxy() {
            true => PATCHER.dsn(servers.source().port()),
            false => format!("u={user},p={password}"),
        };
        let mut program = (home.program().args(mode.arguments().split(' ')))
            .dsns(&PATCHER.dsn(servers.replica.port()), &upstream)
            .json();
        if Mode::LASTING.contains(&mode) {
            program = program.option("--metrics-listen", metrics.number.to_string());
        }
        if mode.is_proxy() {
            program = program.option("--listen", port.number.to_string());
        }
        let position = servers.channel().status().applied();
        // A replica that was just pointed elsewhere by GTID has no position.
        if mode == Mode::AuditFrom && !position.file.is_empty() {
            program = program.option(
                "--from",
                format!("{}:{}", position.file, position.offset.max(4)),
            );
        }
        if matches!(draw.shape, Shape::TwoSources { .. }) {
            program = program.option("--channel", "");
        }
        // This version does not show its rules, and earlier releases of the program cannot be told.
        let option = "--replicate-rewrite-db";
        if draw.version == Version::MariaDb10_5
            && home.program().arg("--help").run().contains(option)
        {
            let is_rewritten = draw.filter == Some(Filter::RewriteDb);
            program = program.option(option, if is_rewritten { REWRITE_RULE } else { "none" });
        }
        Self {
            mode,
            running: program.spawn(),
            port,
            metrics,
        }
    }

    pub fn has_ended(&mut self) -> bool {
        self.running.has_ended()
    }

    /// Waits until a lasting mode is at work, or has refused to begin.
    pub fn gets_going(&mut self) -> bool {
        let greeting = if self.mode.is_proxy() {
            "the proxy listens"
        } else {
            "following"
        };
        sandbox::wait_until("the program to begin", || {
            self.has_ended() || (self.running.stdout() + &self.running.stderr()).contains(greeting)
        });
        !self.has_ended()
    }

    /// [`Outcome::cleared`] so far, of a lasting mode.
    pub fn cleared(&self) -> u64 {
        if !self.mode.is_proxy() {
            return self.metric("outcome=\"in-sync\"");
        }
        // In this order, since both grow.
        (self.passed_on())
            .saturating_sub(self.metric("st_patcher_proxy_unchecked_transactions_total"))
    }

    pub fn passed_on(&self) -> u64 {
        self.metric("st_patcher_proxy_transactions_total")
    }

    /// The sum of the series that have this text; 0 once the program has ended.
    fn metric(&self, text: &str) -> u64 {
        let mut page = String::new();
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.metrics.number)).and_then(
            |mut stream| {
                stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
                stream.read_to_string(&mut page)
            },
        );
        (page
            .lines()
            .filter(|line| !line.starts_with('#') && line.contains(text)))
        .filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok())
        .sum()
    }

    /// Ends a lasting mode or waits for another, and asserts that it did no harm.
    pub fn finish(mut self, home: &Home, servers: &Servers) -> Outcome {
        let mode = self.mode;
        let checked = mode.is_proxy().then(|| self.cleared());
        let finished = match Mode::LASTING.contains(&mode) && !self.has_ended() {
            true => self.running.terminate(),
            false => self.running.finish(),
        };
        finished.never_says(PATCHER.password);
        let rows = finished.rows();
        let reported = rows.iter().find(|row| row.outcome == "repaired");

        let statements: Vec<_> = (servers.all())
            .flat_map(|server| take_statements(server, PATCHER.user))
            .collect();
        let write = statements.iter().find(|statement| is_write(statement));
        assert!(
            write.is_none(),
            "{mode:?} wrote: {write:?}, and reported {reported:?}"
        );
        // The proxy can write without SQL, but not without saving the old rows first.
        let saved = home
            .files()
            .into_iter()
            .find(|path| path.extension().is_some_and(|ending| ending == "rows"));
        assert!(
            saved.is_none() && reported.is_none(),
            "{mode:?} wrote: it saved {saved:?}, and reported {reported:?}"
        );
        servers.assert_no_error();

        let refusals = refusals(&finished);
        match finished.code {
            Some(0) => {}
            Some(1 | 3) => assert!(
                !refusals.is_empty() || has_deferred(&finished),
                "{mode:?} failed without naming a cause"
            ),
            code => panic!("{mode:?} ended with status {code:?}: {}", finished.stderr),
        }
        assert!(
            !statements.is_empty(),
            "the general log has nothing of {mode:?}: {}",
            finished.stderr
        );
        let in_sync = finished
            .records_of("summary")
            .pop()
            .and_then(|summary| summary["in-sync"].as_u64());
        Outcome {
            cleared: checked.or(in_sync).unwrap_or(0),
            refusals,
        }
    }
}

fn has_deferred(finished: &Finished) -> bool {
    (finished.records().iter())
        .any(|record| record["outcome"] == "deferred" && record["reason"].is_string())
}

/// The causes that the program gave for refusing rows, or for not vouching for its counts.
fn refusals(finished: &Finished) -> BTreeSet<String> {
    let mut causes = BTreeSet::new();
    let records = finished.records();
    for record in &records {
        let is_refusal = record["outcome"] == "refused" || record["type"] == "verified";
        let reason = is_refusal.then_some(&record["reason"]);
        let warnings = record["warnings"].as_array().into_iter().flatten();
        causes.extend(
            reason
                .into_iter()
                .chain(warnings)
                .filter_map(|cause| cause.as_str().map(String::from)),
        );
    }
    let has_summary = records.iter().any(|record| record["type"] == "summary");
    if finished.code == Some(1) || !has_summary {
        causes.extend(finished.stderr.lines().last().map(String::from));
    }
    causes
}
