//! The proxy, between real servers. The replica skips no errors, so a missed row stops it.

mod access;
mod healthy;
mod holds;
mod kinds;
mod presence;
mod relaying;
mod repairs;
mod stream;
mod torture;

use sandbox::{OnError, Pair, Port, Positioning, Relay, Setup, Version};

use crate::support::scenario::{error_records, seeded_with};
use crate::support::{Finished, Home, Invocation, Running};

const STREAM: [&str; 2] = ["--repair-on", "stream"];
const LOCAL: [&str; 2] = ["--repair-on", "local"];

fn strict(version: Version) -> Setup {
    Setup::new(version).on_error(OnError::Stop)
}

/// A seeded pair with a proxy between them.
struct Rig {
    // The proxy ends before the servers go back to their pool.
    proxy: Option<Running>,
    pair: Pair,
    home: Home,
    port: Port,
}

impl Rig {
    fn start(version: Version, arguments: &[&str]) -> Self {
        Self::of(strict(version)).serving(arguments)
    }

    /// With no proxy yet.
    fn of(setup: Setup) -> Self {
        Self {
            proxy: None,
            pair: seeded_with(setup),
            home: Home::new(),
            port: Port::reserve(),
        }
    }

    fn serving(mut self, arguments: &[&str]) -> Self {
        self.launch(self.command().args(arguments));
        self.point_at(self.port.number);
        self
    }

    fn bare_command(&self) -> Invocation {
        let port = self.port.number.to_string();
        self.home
            .program()
            .arg("proxy")
            .option("--listen", port)
            .stating_rewrites(&self.pair.replica)
            .json()
    }

    fn command(&self) -> Invocation {
        self.bare_command()
            .dsns(&self.pair.replica.dsn(), &self.pair.source.dsn())
    }

    fn command_through(&self, source: &Relay) -> Invocation {
        self.bare_command()
            .dsns(&self.pair.replica.dsn(), &source.dsn())
    }

    /// Kills the proxy that is running, if any, and starts this one.
    fn launch(&mut self, command: Invocation) {
        self.proxy = None;
        self.proxy
            .insert(command.spawn())
            .wait_for_output("the proxy listens");
    }

    fn proxy(&mut self) -> &mut Running {
        self.proxy.as_mut().expect("a proxy is running")
    }

    fn point_at(&self, port: u16) {
        let channel = self.pair.channel();
        channel.stop();
        let status = channel.status();
        let by_position = match self.pair.version().is_mariadb() {
            true => status.field("Using_Gtid") == "No",
            false => status.field("Auto_Position") == "0",
        };
        if by_position {
            let at = status.applied();
            channel.point_at(port, Positioning::FilePosition);
            channel.change(&format!(
                "SOURCE_LOG_FILE = '{}', SOURCE_LOG_POS = {}",
                at.file, at.offset
            ));
        } else {
            channel.point_at(port, Positioning::Gtid);
        }
        channel.start();
    }

    fn stop(&mut self) -> Finished {
        self.proxy.take().expect("a proxy is running").terminate()
    }

    /// The replica has the source's data and GTIDs, and has logged no error on the way.
    #[track_caller]
    fn assert_healthy(&self) {
        self.pair.assert_same();
        assert_eq!(error_records(&self.pair.replica), [""; 0]);
        assert_eq!(self.pair.replica.gtids(), self.pair.source.gtids());
    }

    /// Ends the proxy, and shows that the replica can go on from the source itself.
    #[track_caller]
    fn conclude(&mut self) -> Finished {
        self.assert_healthy();
        let finished = self.stop().exits(0);
        self.point_at(self.pair.source.port());
        self.pair
            .replicate("UPDATE gate SET passed = passed + 1 WHERE id = 2");
        self.assert_healthy();
        finished
    }
}
