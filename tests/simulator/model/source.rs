//! A source: which part of the history it has logged, and which part it shows.

use std::sync::Arc;

use fastrand::Rng;
use protocol::{Gtid, GtidTag, MariaDbGtid, MySqlGtid, MySqlGtidSet, Position, ServerUuid};

use super::binlog::{Binlog, Logged};
use super::data::{Data, Statement, Transaction};
use crate::simulator::setup::{SequenceNumbers, Setup, one_in};

/// A client that sets `server_id` and `gtid_seq_no` for itself.
const OTHER_WRITER: u32 = 7;

/// Every transaction that any source has committed, with the data before and after each.
pub struct History {
    pub transactions: Vec<Arc<Transaction>>,
    pub states: Vec<Data>,
}

impl History {
    pub fn present(&self) -> &Data {
        self.states.last().unwrap()
    }
}

pub struct Source {
    pub server_id: u32,
    /// One more after each reset. A dump may still be reading an earlier one.
    pub binlogs: Vec<Binlog>,
    /// How many transactions of the history came before the present binlog.
    pub before_reset: usize,
    /// A commit is logged first, then seen by readers, and then added to `gtid_executed`.
    pub logged: usize,
    pub visible: usize,
    pub executed: usize,
    pub is_up: bool,
}

pub fn uuid(server_id: u32) -> ServerUuid {
    ServerUuid([server_id as u8; 16])
}

impl Source {
    pub fn new(setup: Setup, server_id: u32, now: u64) -> Self {
        Self {
            server_id,
            binlogs: vec![Binlog::new(setup, server_id, now)],
            before_reset: 0,
            logged: 0,
            visible: 0,
            executed: 0,
            is_up: true,
        }
    }

    pub fn binlog(&self) -> &Binlog {
        self.binlogs.last().unwrap()
    }

    pub fn binlog_mut(&mut self) -> &mut Binlog {
        self.binlogs.last_mut().unwrap()
    }

    pub fn resets(&self) -> usize {
        self.binlogs.len() - 1
    }

    pub fn reset(&mut self, setup: Setup, now: u64) {
        self.finish_commits();
        self.before_reset = self.logged;
        self.binlogs.push(Binlog::new(setup, self.server_id, now));
    }

    pub fn rotate(&mut self, now: u64) {
        self.finish_commits();
        self.binlog_mut().rotate(now);
    }

    /// Adds a client's transaction to the history.
    pub fn originate(
        &self,
        rng: &mut Rng,
        setup: &Setup,
        history: &mut History,
        statements: Vec<Statement>,
    ) {
        let gtid = self.next_gtid(rng, setup, &statements);
        let mut data = history.present().clone();
        statements.iter().for_each(|it| data.apply(it));
        history.states.push(data);
        history.transactions.push(Arc::new(Transaction {
            number: history.transactions.len(),
            server_id: match gtid {
                Some(Gtid::MariaDb(gtid)) => gtid.server_id,
                _ => self.server_id,
            },
            gtid,
            statements,
        }));
    }

    fn next_gtid(&self, rng: &mut Rng, setup: &Setup, statements: &[Statement]) -> Option<Gtid> {
        let earlier = (self.binlog().transactions()).filter_map(|it| it.transaction.gtid);
        if !setup.is_mariadb() {
            let uuid = uuid(self.server_id);
            let own = earlier.filter(|it| matches!(it, Gtid::MySql(it) if it.uuid == uuid));
            let (tag, number) = (GtidTag::default(), own.count() as u64 + 1);
            return (setup.has_gtids).then_some(Gtid::MySql(MySqlGtid { uuid, tag, number }));
        }
        let domain = u32::from(setup.has_two_domains) * statements[0].table.slot() as u32;
        let in_domain = |gtid| match gtid {
            Gtid::MariaDb(gtid) if gtid.domain == domain => Some(gtid),
            _ => None,
        };
        let earlier: Vec<MariaDbGtid> = earlier.filter_map(in_domain).collect();
        let highest = earlier.iter().map(|it| it.sequence).max().unwrap_or(0);
        let fallen = MariaDbGtid {
            domain,
            server_id: OTHER_WRITER,
            sequence: rng.u64(1..=highest.max(1)),
        };
        let falls = setup.sequence_numbers == SequenceNumbers::Fall
            && one_in(rng, 4)
            && !earlier.contains(&fallen);
        Some(Gtid::MariaDb(match falls {
            true => fallen,
            false => MariaDbGtid {
                domain,
                server_id: self.server_id,
                sequence: highest + 1,
            },
        }))
    }

    /// Logs the first transaction of the history that it lacks.
    pub fn log_next(&mut self, history: &History, now: u64) -> Arc<Logged> {
        let transaction = history.transactions[self.logged].clone();
        // A client waits for the locks of a commit that is under way.
        let under_way = &history.transactions[self.visible..self.logged];
        if under_way.iter().any(|it| it.conflicts_with(&transaction)) {
            self.finish_commits();
        }
        let logged = self.binlog_mut().append(transaction, now);
        self.logged += 1;
        if logged.transaction.is_ddl() {
            self.visible = self.logged;
        }
        logged
    }

    pub fn continue_commit(&mut self) {
        if self.executed < self.visible {
            self.executed += 1;
        } else if self.visible < self.logged {
            self.visible += 1;
        }
    }

    pub fn finish_commits(&mut self) {
        (self.visible, self.executed) = (self.logged, self.logged);
    }

    /// MariaDB's `binlog_snapshot_position`.
    pub fn visible_end(&self) -> Position {
        let mut transactions = self.binlog().transactions();
        let first_hidden = transactions.find(|it| it.transaction.number >= self.visible);
        first_hidden.map_or_else(|| self.binlog().end(), |it| it.start.clone())
    }

    pub fn gtid_executed(&self) -> MySqlGtidSet {
        let logged = self.binlog().transactions().map(|it| &*it.transaction);
        mysql_gtids(logged.filter(|it| it.number < self.executed))
    }
}

pub fn mysql_gtids<'a>(transactions: impl Iterator<Item = &'a Transaction>) -> MySqlGtidSet {
    let mut set = MySqlGtidSet::default();
    for transaction in transactions {
        if let Some(Gtid::MySql(gtid)) = transaction.gtid {
            set.insert(gtid);
        }
    }
    set
}
