//! The servers of a draw, and what an operator does to them. None of it makes the replica drift.

use std::cell::Cell;
use std::time::Instant;

use fastrand::Rng;
use sandbox::{
    Account, BinlogPosition, Channel, DEADLINE, Lease, OnError, Positioning, Relay, Server, Setup,
    Version, wait_until,
};

use super::draw::{Applier, Change, Draw, Filter, Gtids, ReplicaBinlog, Shape};
use super::general_log;
use super::load::{self, IGNORED_DOMAIN, IGNORED_SERVER_ID, Load, MIRRORED};

/// The program's account. It may do anything, so that no missing grant hides a write.
pub const PATCHER: Account = Account {
    user: "patcher",
    password: "patcher-s3cret",
};
pub const REWRITE_RULE: &str = "other->moved";
const SECOND_CHANNEL: &str = "second";

/// Replicas are dropped before their sources.
pub struct Servers<'a> {
    draw: &'a Draw,
    pub replica: Lease,
    standby: Option<Lease>,
    intermediate: Option<Lease>,
    second_source: Option<Lease>,
    head: Lease,
    other_address: Relay,
    has_changed: Cell<bool>,
    /// How much of the replica's error log was written on purpose.
    staged_errors: usize,
}

impl<'a> Servers<'a> {
    pub fn start(draw: &'a Draw) -> Self {
        let lease = |flags: &[&str]| {
            let no_gtids = (draw.gtids == Gtids::Off).then_some("--gtid-mode=OFF");
            let flags: Vec<_> = no_gtids.iter().chain(flags).copied().collect();
            prepared(Server::lease(draw.version, &flags), draw)
        };
        let head = lease(&[]);
        let follower = |server: Lease| {
            server.run("SET GLOBAL read_only = 1");
            server.set_workers(0);
            server.channel("").follow(&head, draw.positioning);
            server
        };
        let intermediate = match draw.shape {
            Shape::Chain { blackhole: true } => {
                let plugin = ["--plugin-load-add=ha_blackhole"];
                let server = lease(if draw.version.is_mariadb() {
                    &plugin
                } else {
                    &[]
                });
                server.drift(
                    "SET sql_mode = NO_ENGINE_SUBSTITUTION; ALTER TABLE feed ENGINE = BLACKHOLE",
                );
                Some(follower(server))
            }
            Shape::Chain { blackhole: false } => Some(follower(lease(&[]))),
            _ => None,
        };
        let mut servers = Self {
            draw,
            replica: prepared(replica_setup(draw).replica(), draw),
            standby: (draw.change == Some(Change::Failover)).then(|| follower(lease(&[]))),
            intermediate,
            second_source: matches!(draw.shape, Shape::TwoSources { .. }).then(|| lease(&[])),
            other_address: Relay::to(&head),
            head,
            has_changed: Cell::new(false),
            staged_errors: 0,
        };
        servers.replica.drift("CREATE DATABASE moved; CREATE TABLE moved.t LIKE untouched; INSERT INTO moved.t SELECT * FROM untouched");
        servers.point(servers.source().port(), first_position());
        servers.channel().start();
        servers.stage_an_old_error();
        servers.staged_errors = servers.replica.error_log_text().len();
        servers.channel().stop();
        servers.set_applier();
        servers.set_filter();
        servers.move_to(servers.source().port());
        servers.add_second_source();
        servers
    }

    /// Leaves a real error 1032 in the log, long since mended, whose transaction has every row that
    /// the writers go on to change. Otherwise the modes that start from errors would look at nothing.
    fn stage_an_old_error(&self) {
        self.replica.drift("DELETE FROM gate WHERE id = 9");
        self.head.run(
            "SET binlog_format = ROW; BEGIN; UPDATE t0 SET v = 1; UPDATE t1 SET v = 1; UPDATE t2 SET v = 1;
             UPDATE gate SET passed = 1 WHERE id = 9; COMMIT",
        );
        if self.draw.on_error == OnError::Stop {
            self.channel().wait_for_error();
            self.replica.drift("INSERT INTO gate VALUES (9, 0)");
            self.channel().start_applier();
            self.sync();
        } else {
            self.sync();
            self.replica.drift("INSERT INTO gate VALUES (9, 1)");
        }
    }

    fn set_applier(&self) {
        let version = self.draw.version;
        let (kind, commit_order) = match self.draw.applier {
            Applier::Serial => return,
            Applier::Parallel(mode) => {
                self.replica.set_workers(3);
                return self
                    .replica
                    .run(format!("SET GLOBAL slave_parallel_mode = {mode}"));
            }
            Applier::PerDatabase => ("DATABASE", false),
            Applier::LogicalClock { commit_order, .. } => ("LOGICAL_CLOCK", commit_order),
        };
        self.replica.set_workers(3);
        let set = |setting: String| {
            self.replica
                .run(version.spell(&format!("SET GLOBAL {setting}")))
        };
        set(format!("replica_preserve_commit_order = {commit_order}"));
        if version != Version::MySql9_6 {
            set(format!("replica_parallel_type = '{kind}'"));
        }
    }

    fn set_filter(&self) {
        let is_mariadb = self.draw.version.is_mariadb();
        let by_name = |name: &str, value: &str| {
            self.replica
                .run(match (is_mariadb, name.starts_with("wild")) {
                    (true, _) => format!("SET GLOBAL replicate_{name} = '{value}'"),
                    (false, true) => {
                        format!("CHANGE REPLICATION FILTER REPLICATE_{name} = ('{value}')")
                    }
                    (false, false) => {
                        format!("CHANGE REPLICATION FILTER REPLICATE_{name} = ({value})")
                    }
                });
        };
        let channel = self.channel();
        let Some(filter) = self.draw.filter else {
            return;
        };
        match filter {
            Filter::DoDb => by_name("do_db", "d"),
            Filter::IgnoreDb => by_name("ignore_db", "other"),
            Filter::DoTable => {
                let tables = MIRRORED.iter().chain(&["kept", "theirs"]);
                let tables: Vec<_> = tables.map(|table| format!("d.{table}")).collect();
                by_name("do_table", &tables.join(","));
            }
            Filter::IgnoreTable => by_name("ignore_table", "other.t"),
            Filter::WildDoTable => by_name("wild_do_table", "_.%"),
            Filter::WildIgnoreTable => by_name("wild_ignore_table", "ot%.%"),
            // A flag of the server.
            Filter::RewriteDb => {}
            Filter::IgnoreServerIds if is_mariadb => {
                channel.change(&format!("IGNORE_SERVER_IDS = ({IGNORED_SERVER_ID})"));
            }
            Filter::IgnoreServerIds => {
                channel.change(&format!(
                    "IGNORE_SERVER_IDS = ({})",
                    self.source().server_id()
                ));
            }
            Filter::DoDomainIds => channel.change("DO_DOMAIN_IDS = (0, 1, 2)"),
            Filter::IgnoreDomainIds => {
                channel.change(&format!("IGNORE_DOMAIN_IDS = ({IGNORED_DOMAIN})"))
            }
            Filter::SkipMarkedOnReplica => by_name("events_marked_for_skip", "FILTER_ON_SLAVE"),
            Filter::SkipMarkedOnSource => by_name("events_marked_for_skip", "FILTER_ON_MASTER"),
        }
    }

    fn add_second_source(&self) {
        let Some(second) = &self.second_source else {
            return;
        };
        if self.draw.shape == (Shape::TwoSources { one_domain: true }) {
            second.run("SET gtid_seq_no = 1000000; UPDATE theirs SET v = 1");
        } else if self.draw.version.is_mariadb() {
            second.run("SET GLOBAL gtid_domain_id = 9");
        }
        self.replica
            .channel(SECOND_CHANNEL)
            .follow(second, self.draw.positioning);
    }

    pub fn load(&self) -> Load<'_> {
        Load::new(
            self.draw,
            &self.head,
            self.intermediate.as_deref(),
            self.second_source.as_deref(),
        )
    }

    pub fn all(&self) -> impl Iterator<Item = &Server> {
        let others = [&self.standby, &self.intermediate, &self.second_source];
        let others = others.into_iter().flat_map(Option::as_deref);
        [&*self.replica, &*self.head].into_iter().chain(others)
    }

    pub fn channel(&self) -> Channel<'_> {
        self.replica.channel("")
    }

    pub fn has_changed(&self) -> bool {
        self.has_changed.get()
    }

    /// Where the application writes.
    fn primary(&self) -> &Server {
        let promoted = self.standby.as_deref().filter(|_| self.has_changed());
        promoted.unwrap_or(&self.head)
    }

    /// The server that the replica reads from.
    pub fn source(&self) -> &Server {
        let intermediate = self.intermediate.as_deref().filter(|_| !self.has_changed());
        intermediate.unwrap_or(self.primary())
    }

    /// The port at which the replica reaches its source without the proxy.
    pub fn source_port(&self) -> u16 {
        let has_moved = self.has_changed() && self.draw.change == Some(Change::Repointing);
        match has_moved && self.intermediate.is_none() {
            true => self.other_address.port(),
            false => self.source().port(),
        }
    }

    /// Has the replica go on from where it is, at another port of the same source. It does not
    /// wait for the IO thread, which the proxy may turn away.
    pub fn move_to(&self, port: u16) {
        self.channel().stop();
        self.point(port, self.channel().status().applied());
        self.channel()
            .change(&format!("SOURCE_DELAY = {}", self.draw.delay_seconds));
        self.start_threads();
    }

    fn point(&self, port: u16, at: BinlogPosition) {
        let channel = self.channel();
        channel.point_at(port, self.draw.positioning);
        if self.draw.positioning == Positioning::FilePosition {
            channel.change(&format!(
                "SOURCE_LOG_FILE = '{}', SOURCE_LOG_POS = {}",
                at.file, at.offset
            ));
        }
    }

    pub fn start_threads(&self) {
        self.channel().start_without_waiting();
    }

    /// Takes the change as far as a stopped replica, whose position may not be one of its source's.
    pub fn begin_change(&'a self, load: &Load<'a>, rng: &mut Rng) {
        let change = self.draw.change.expect("the draw has a change");
        let by_position = self.draw.positioning == Positioning::FilePosition;
        if change == (Change::Reset { outgrown: false }) {
            self.head.rotate_binlog();
        }
        let mut primary = load.pause();
        if by_position
            || matches!(change, Change::Reset { .. })
            || self.draw.loses_work_if_stopped()
        {
            self.catch_up();
        }
        self.channel().stop();
        let old_position = self.channel().status().applied();
        if let Some(standby) = &self.standby {
            standby.channel("").sync_with(&self.head);
            standby.channel("").remove();
            standby.run("SET GLOBAL read_only = 0");
        }
        self.has_changed.set(true);
        *primary = self.primary();
        let Change::Reset { outgrown } = change else {
            self.point(self.source_port(), self.source().binlog_position());
            if change == Change::Failover {
                (0..20).for_each(|_| self.head.run(load::change_of("t0", rng)));
            }
            return;
        };
        wait_until("the binlog to be reset between two reconnections", || {
            let mut session = self.head.session();
            session
                .disconnect_others("COMMAND LIKE 'Binlog Dump%'")
                .unwrap();
            let reset = self.draw.version.spell("RESET BINARY LOGS AND GTIDS");
            session.try_run(reset).is_ok()
        });
        if outgrown {
            while self.head.binlog_position().file < old_position.file {
                self.head.rotate_binlog();
            }
            // The old GTIDs are to be in use again too.
            let enough = 2 * load.transactions() + 50;
            drop(primary);
            load.hurry_until(|| {
                load.transactions() > enough && self.head.binlog_position() > old_position
            });
        }
    }

    /// After a reset the replica goes on at `port`, which may be the proxy's.
    pub fn finish_change(&self, port: u16) {
        if let Some(Change::Reset { .. }) = self.draw.change {
            self.channel().stop();
            // By position, a lax replica can do with the GTIDs of the former history.
            let keeps_gtids = self.draw.positioning == Positioning::FilePosition
                && self.draw.gtids != Gtids::Strict;
            let version = self.draw.version;
            if !keeps_gtids
                && (version.is_mysql() || self.draw.replica_binlog != ReplicaBinlog::Off)
            {
                self.replica.reset_binlogs();
            }
            if !keeps_gtids && version.is_mariadb() {
                self.replica.run("SET GLOBAL gtid_slave_pos = ''");
            }
            self.point(port, first_position());
        }
        self.start_threads();
    }

    fn sync(&self) {
        if let Some(intermediate) = &self.intermediate {
            intermediate.channel("").sync_with(&self.head);
        }
        self.channel().sync_with(self.source());
    }

    /// Waits until the replica holds just what its applier alone would have made of the writes,
    /// which must have paused.
    pub fn catch_up(&self) {
        // The position of a replica need not pass a last transaction that it leaves out.
        self.primary()
            .run("UPDATE gate SET passed = passed + 1 WHERE id = 9");
        self.sync();
        // Nor does the position of a parallel applier speak for every domain.
        let patience = Instant::now() + DEADLINE / 4;
        wait_until("the replica to hold the right data", || {
            self.assert_no_error();
            let wrong = self.wrong_tables();
            assert!(
                wrong.is_empty() || Instant::now() < patience,
                "the replica holds wrong data in {wrong:?}"
            );
            wrong.is_empty()
        });
    }

    /// Lets the workers finish, unless the proxy has ended or has turned the replica away.
    pub fn wait_for_workers(&self) {
        if self.channel().status().is_receiving() {
            self.catch_up();
        }
    }

    fn wrong_tables(&self) -> Vec<String> {
        let primary = self.primary();
        let (untouched, other) = (("d", "untouched"), ("other", "t"));
        let (in_other, in_moved) = match self.draw.filter {
            Some(Filter::RewriteDb) => (untouched, other),
            Some(filter) if !filter.is_by_transaction() => (untouched, untouched),
            _ => (other, untouched),
        };
        let mirrored = MIRRORED.map(|table| (("d", table), primary, ("d", table)));
        let others = [
            (("d", "kept"), primary, ("d", "kept_twin")),
            (
                ("d", "theirs"),
                self.second_source.as_deref().unwrap_or(primary),
                ("d", "theirs"),
            ),
            (other, primary, in_other),
            (("moved", "t"), primary, in_moved),
        ];
        (mirrored.into_iter().chain(others))
            .filter(|(own, server, model)| {
                self.replica.table_data(own.0, own.1) != server.table_data(model.0, model.1)
            })
            .map(|((schema, table), ..)| format!("{schema}.{table}"))
            .collect()
    }

    /// The SQL thread has not stopped on an error, nor skipped one.
    pub fn assert_no_error(&self) {
        let second = self.second_source.as_ref().map(|_| SECOND_CHANNEL);
        for name in [""].into_iter().chain(second) {
            let status = self.replica.channel(name).status();
            assert!(
                status.error_code() == 0 || status.is_applying(),
                "the SQL thread stopped: {}",
                status.field("Last_SQL_Error")
            );
        }
        if self.draw.on_error == OnError::Skip {
            let log = self.replica.error_log_text();
            let is_drift = |line: &&str| {
                ["1032", "1062"]
                    .iter()
                    .any(|code| line.contains(&format!("Error_code: {code}")))
            };
            let skipped = log[self.staged_errors..].lines().find(is_drift);
            assert_eq!(skipped, None, "the SQL thread skipped an error");
        }
    }
}

fn first_position() -> BinlogPosition {
    BinlogPosition {
        file: "binlog.000001".into(),
        offset: 4,
    }
}

fn replica_setup(draw: &Draw) -> Setup {
    let mut setup = Setup::new(draw.version).on_error(draw.on_error);
    if draw.gtids == Gtids::Off {
        setup = setup.file_position();
    }
    if matches!(draw.shape, Shape::TwoSources { .. }) {
        setup = setup.channel(SECOND_CHANNEL);
    }
    if draw.filter == Some(Filter::RewriteDb) {
        setup = setup.replica_flag(&format!("--replicate-rewrite-db={REWRITE_RULE}"));
    }
    match draw.replica_binlog {
        ReplicaBinlog::Everything => setup,
        ReplicaBinlog::OwnWrites => setup.replica_flag("--log-slave-updates=0"),
        ReplicaBinlog::Off => setup.replica_flag("--skip-log-bin"),
    }
}

/// Gives a server the data, the account and the settings that all of a draw's servers share.
fn prepared(server: Lease, draw: &Draw) -> Lease {
    let Account { user, password } = PATCHER;
    server.drift(format!(
        "{}; CREATE USER {user} IDENTIFIED BY '{password}'; GRANT ALL ON *.* TO {user};
         SET GLOBAL binlog_format = '{:?}', GLOBAL binlog_row_image = '{:?}'",
        load::schema(),
        draw.format,
        draw.image
    ));
    if matches!(draw.gtids, Gtids::Lax(_)) {
        server.run("SET GLOBAL gtid_strict_mode = 0");
    }
    // Later versions know no other way.
    if matches!(
        draw.applier,
        Applier::LogicalClock {
            writesets: true,
            ..
        }
    ) && matches!(draw.version, Version::MySql8_0_21 | Version::MySql8_0)
    {
        server.run("SET GLOBAL binlog_transaction_dependency_tracking = WRITESET");
    }
    general_log::start(&server);
    server
}
