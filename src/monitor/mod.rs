//! What a running process shows of itself: metrics, a health check, a console and systemd's watchdog.

mod args;
mod console;
mod http;
mod listener;
mod metrics;
mod probe;
mod proofs;
mod refusals;
mod replicas;
mod systemd;
#[cfg(test)]
mod tests;
mod threads;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;

use crate::table::TableName;
pub use args::MonitorArgs;
pub use listener::ListenAddress;
pub use replicas::Remedy;
pub use threads::{REJOIN_ADVICE, Thread, ThreadFault, Threads, needs_rejoin};

/// Tables beyond this many are counted together, so that sharded schemas cannot flood Prometheus.
/// Healthy ones would soon use that up, so as many again are for tables with damage.
const MOST_TABLES: usize = 500;
const MOST_NOTES: usize = 1000;
const LONGEST_NOTE: usize = 1000;
/// The main loop counts as stuck after this long without a tick.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// A handle on the process's figures and its pause switch. Cheap to clone and to update.
#[derive(Clone)]
pub struct Monitor(Arc<Shared>);

struct Shared {
    started: Instant,
    paused: watch::Sender<bool>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By table and outcome. `None` is every table beyond the limit.
    rows: BTreeMap<Option<TableName>, BTreeMap<&'static str, u64>>,
    errors: BTreeMap<u16, u64>,
    lag: Option<Duration>,
    /// Since when the main loop has been too busy to say how far behind it is.
    busy_since: Option<Instant>,
    repairs: VecDeque<RowNote>,
    pending: Vec<RowNote>,
    pending_rows: u64,
    proofs: proofs::Proofs,
    refusals: refusals::Refusals,
    replicas: replicas::Replicas,
    /// Somebody can ask for the figures.
    has_listener: bool,
    trouble: Option<String>,
    log_trouble: Option<String>,
    /// Unknown in the modes that do not depend on those settings.
    settings_hide_drift: Option<bool>,
    last_tick: Option<Instant>,
    /// Each with its name and its help text.
    counters: Vec<(&'static str, &'static str, Counter)>,
}

/// A row as the console lists it.
#[derive(Clone, Debug)]
pub struct RowNote {
    time: Timestamp,
    table: TableName,
    key: String,
    what: &'static str,
    detail: String,
}

impl RowNote {
    /// For a repair, `what` is the action and `detail` the columns. For a pending row they are the
    /// outcome so far and its reason.
    pub fn new(table: &TableName, key: &str, what: &'static str, detail: &str) -> Self {
        let shorten = |text: &str| text[..text.floor_char_boundary(LONGEST_NOTE)].to_owned();
        RowNote {
            time: Timestamp::now(),
            table: table.clone(),
            key: shorten(key),
            what,
            detail: shorten(detail),
        }
    }
}

impl Default for Monitor {
    fn default() -> Self {
        Monitor(Arc::new(Shared {
            started: Instant::now(),
            paused: watch::Sender::new(false),
            state: Mutex::default(),
        }))
    }
}

impl Monitor {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count_rows(&self, table: &TableName, outcome: &'static str, rows: u64) {
        let mut state = self.state();
        let mut table = Some(table.clone());
        let room = MOST_TABLES * if outcome == "in-sync" { 1 } else { 2 };
        if state.rows.len() >= room && !state.rows.contains_key(&table) {
            table = None;
        }
        *state
            .rows
            .entry(table)
            .or_default()
            .entry(outcome)
            .or_default() += rows;
    }

    pub fn count_error(&self, code: u16) {
        *self.state().errors.entry(code).or_default() += 1;
    }

    /// The total that is published as the metric `name` and as a line of `SHOW STATUS`.
    pub fn counter(&self, name: &'static str, help: &'static str) -> Counter {
        let (total, counters) = (Counter::default(), &mut self.state().counters);
        if let Some((.., total)) = counters.iter().find(|(known, ..)| *known == name) {
            return total.clone();
        }
        counters.push((name, help, total.clone()));
        total
    }

    /// How far our work is behind the source; zero when there is none to do.
    pub fn set_lag(&self, lag: Duration) {
        let mut state = self.state();
        state.lag = Some(lag);
        state.busy_since = state.busy_since.map(|_| Instant::now());
    }

    /// While set, the lag grows with the clock: one round can take an hour.
    pub fn set_busy(&self, is_busy: bool) {
        self.state().busy_since = is_busy.then(Instant::now);
    }

    pub fn note_repair(&self, repair: RowNote) {
        let repairs = &mut self.state().repairs;
        repairs.truncate(MOST_NOTES - 1);
        repairs.push_front(repair);
    }

    /// Replaces the list of unsettled rows. Only the first of `rows` are drawn.
    pub fn set_pending(&self, total: u64, rows: impl IntoIterator<Item = RowNote>) {
        let rows = rows.into_iter().take(MOST_NOTES).collect();
        let mut state = self.state();
        (state.pending_rows, state.pending) = (total, rows);
    }

    /// Why no repairs can be made just now, such as a lost server or a full disk.
    pub fn set_trouble(&self, trouble: Option<String>) {
        self.state().trouble = trouble;
    }

    /// Why the errors that are to be repaired cannot be read just now.
    pub fn set_log_trouble(&self, trouble: Option<String>) {
        self.state().log_trouble = trouble;
    }

    /// It leaves the health check alone: what can be seen is still repaired.
    pub fn set_settings_hide_drift(&self, is_hidden: bool) {
        self.state().settings_hide_drift = Some(is_hidden);
    }

    /// The main loop is alive. It should say so every second or so, also while idle, paused or
    /// waiting for a server. The first tick tells systemd that we are ready.
    pub fn tick(&self) {
        if self.state().last_tick.replace(Instant::now()).is_none() {
            systemd::ready();
        }
    }

    /// Whether the operator has asked that nothing be written.
    pub fn pause_switch(&self) -> watch::Receiver<bool> {
        self.0.paused.subscribe()
    }

    pub fn is_paused(&self) -> bool {
        *self.0.paused.borrow()
    }

    /// Returns at once unless paused. It ticks while it waits, and is cancel-safe.
    pub async fn resumed(&self) {
        let mut switch = self.0.paused.subscribe();
        let second = Duration::from_secs(1);
        while tokio::time::timeout(second, switch.wait_for(|paused| !paused))
            .await
            .is_err()
        {
            self.tick();
        }
    }

    fn set_paused(&self, paused: bool) {
        if self.0.paused.send_replace(paused) != paused {
            let verb = if paused { "paused" } else { "resumed" };
            tracing::info!("repairs {verb} from the console");
        }
    }
}

impl State {
    fn lag(&self, now: Instant) -> Option<Duration> {
        Some(self.lag? + self.busy_since.map_or(Duration::ZERO, |since| now - since))
    }

    fn health(&self, now: Instant) -> Result<(), String> {
        if let Some(trouble) = self.trouble.as_ref().or(self.log_trouble.as_ref()) {
            return Err(trouble.clone());
        }
        match self.last_tick.map(|tick| now.duration_since(tick)) {
            None => Err("starting".to_owned()),
            Some(silence) if silence > LONGEST_SILENCE => {
                Err(format!("no progress for {} seconds", silence.as_secs()))
            }
            Some(_) => self.replicas.health(),
        }
    }
}
