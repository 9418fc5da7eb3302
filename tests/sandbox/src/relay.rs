//! A TCP relay that pauses, cuts or silences a client's traffic at a chosen point.
//!
//! ```ignore
//! let relay = Relay::to(&pair.replica);
//! let commit = relay.pause(When::sends("COMMIT"));
//! // ... start the client with relay.dsn() ...
//! commit.wait(); // the server has not seen the COMMIT
//! commit.release();
//! ```

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use crate::server::{ADMIN, Server};
use crate::version::Version;
use crate::wait::wait_until;

/// It takes the offer of TLS out of the server's greeting, so that it can read the traffic.
pub struct Relay {
    port: u16,
    shared: Arc<Shared>,
    /// This server's replicas require TLS by default, and so would the program.
    must_waive_tls: bool,
}

/// The point at which a trap springs, on whichever connection gets there first.
#[derive(Clone, Debug)]
pub enum When {
    /// Before the server gets the request that holds these bytes.
    Sends(Vec<u8>),
    /// Before the client gets the reply to the request that holds these bytes.
    ReplyTo(Vec<u8>),
    /// When the client has got all that comes before these bytes.
    Receives(Vec<u8>),
    /// When the client has got this many bytes on one connection.
    ReceivedBytes(u64),
    /// When the client has got this many bytes in reply to its request for the binlog.
    DumpBytes(u64),
}

/// Springs once. Dropping it takes it away, and releases what it has paused.
#[must_use]
pub struct Trap {
    index: usize,
    shared: Arc<Shared>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Pass,
    Pause,
    Cut,
    GoSilent,
}

struct Rule {
    when: When,
    action: Action,
    sprung: bool,
    /// The connection that it sprang on, or is confined to.
    link: Option<usize>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    rules: Vec<Rule>,
    links: Vec<Link>,
    refusing: bool,
    closed: bool,
}

/// One relayed connection.
#[derive(Default)]
struct Link {
    sockets: Vec<TcpStream>,
    silent: bool,
    sent: Vec<u8>,
    /// Where in `sent` the requests begin that have had no reply.
    unanswered: usize,
    received: u64,
    /// The last bytes received, in which a pattern may have begun.
    received_tail: Vec<u8>,
    dump_start: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    ToServer,
    ToClient,
}

impl When {
    pub fn sends(bytes: impl AsRef<[u8]>) -> Self {
        Self::Sends(bytes.as_ref().into())
    }

    pub fn reply_to(bytes: impl AsRef<[u8]>) -> Self {
        Self::ReplyTo(bytes.as_ref().into())
    }

    pub fn receives(bytes: impl AsRef<[u8]>) -> Self {
        Self::Receives(bytes.as_ref().into())
    }
}

impl Relay {
    pub fn to(server: &Server) -> Self {
        let mut relay = Self::to_port(server.port());
        relay.must_waive_tls = matches!(server.version(), Version::MariaDb11_8 | Version::MySql9_6);
        relay
    }

    pub fn to_port(target: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a loopback port");
        let port = listener.local_addr().expect("it is bound").port();
        let shared = Arc::<Shared>::default();
        let acceptor = shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if acceptor.state().closed {
                    return;
                }
                // If the server is down, the client sees its connection close.
                let _ = acceptor.connect(client, target);
            }
        });
        Self {
            port,
            shared,
            must_waive_tls: false,
        }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The DSN for [`ADMIN`] through the relay.
    pub fn dsn(&self) -> String {
        const NO_TLS: &str = concat!(",F=", env!("CARGO_MANIFEST_DIR"), "/no-tls.cnf");
        ADMIN.dsn(self.port) + if self.must_waive_tls { NO_TLS } else { "" }
    }

    /// Holds up that connection, in that direction, until the trap is released.
    pub fn pause(&self, when: When) -> Trap {
        self.trap(when, Action::Pause)
    }

    /// Closes that connection.
    pub fn cut(&self, when: When) -> Trap {
        self.trap(when, Action::Cut)
    }

    /// Leaves that connection half-open: nothing more arrives, and neither end is told.
    pub fn go_silent(&self, when: When) -> Trap {
        self.trap(when, Action::GoSilent)
    }

    /// Only notes that the point was reached.
    pub fn watch(&self, when: When) -> Trap {
        self.trap(when, Action::Pass)
    }

    fn trap(&self, when: When, action: Action) -> Trap {
        let rules = &mut self.shared.state().rules;
        rules.push(Rule {
            when,
            action,
            sprung: false,
            link: None,
        });
        Trap {
            index: rules.len() - 1,
            shared: self.shared.clone(),
        }
    }

    /// Closes the connections that are open now.
    pub fn cut_all(&self) {
        self.shared.state().links.iter_mut().for_each(Link::close);
    }

    /// Leaves the connections that are open now half-open.
    pub fn silence_all(&self) {
        self.shared
            .state()
            .links
            .iter_mut()
            .for_each(|link| link.silent = true);
    }

    /// While set, new connections are closed at once.
    pub fn refuse_connections(&self, refusing: bool) {
        self.shared.state().refusing = refusing;
    }

    /// How many connections have been relayed.
    pub fn connections(&self) -> usize {
        self.shared.state().links.len()
    }

    /// How many connections have asked for the binlog.
    pub fn dumps(&self) -> usize {
        self.shared
            .state()
            .links
            .iter()
            .filter(|link| link.dump_start.is_some())
            .count()
    }

    /// All that clients have sent, one connection after the other, as lossy text.
    pub fn sent(&self) -> String {
        self.shared
            .state()
            .links
            .iter()
            .map(|link| String::from_utf8_lossy(&link.sent))
            .collect()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.state().closed = true;
        self.cut_all();
        // Wakes the acceptor.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

impl Trap {
    pub fn has_sprung(&self) -> bool {
        self.shared.state().rules[self.index].sprung
    }

    #[track_caller]
    pub fn wait(&self) {
        let when = self.shared.state().rules[self.index].when.clone();
        wait_until(&format!("the relay to reach {when:?}"), || {
            self.has_sprung()
        });
    }

    /// Lets the paused traffic go on.
    pub fn release(self) {}

    /// Lets the paused connection go on, and pauses that same one again.
    pub fn release_until(self, when: When) -> Self {
        let rules = &mut self.shared.state().rules;
        rules.push(Rule {
            when,
            action: Action::Pause,
            sprung: false,
            link: rules[self.index].link,
        });
        Self {
            index: rules.len() - 1,
            shared: self.shared.clone(),
        }
    }

    /// Closes the paused connection. What was held up never arrives.
    pub fn cut(self) {
        self.shared.state().rules[self.index].action = Action::Cut;
    }
}

impl Drop for Trap {
    fn drop(&mut self) {
        let rule = &mut self.shared.state().rules[self.index];
        if !rule.sprung || rule.action == Action::Pause {
            rule.action = Action::Pass;
        }
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn connect(self: &Arc<Self>, client: TcpStream, target: u16) -> io::Result<()> {
        let mut state = self.state();
        if state.refusing {
            return Ok(());
        }
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, target))?;
        let link = state.links.len();
        let sockets = vec![client.try_clone()?, server.try_clone()?];
        state.links.push(Link {
            sockets,
            ..Link::default()
        });
        for (direction, from, to) in [
            (
                Direction::ToServer,
                client.try_clone()?,
                server.try_clone()?,
            ),
            (Direction::ToClient, server, client),
        ] {
            to.set_nodelay(true)?;
            let shared = self.clone();
            thread::spawn(move || {
                let _ = shared.pump(link, direction, from, to);
                let link = &mut shared.state().links[link];
                if !link.silent {
                    link.close();
                }
            });
        }
        Ok(())
    }

    fn pump(
        &self,
        link: usize,
        direction: Direction,
        mut from: TcpStream,
        mut to: TcpStream,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        let mut is_greeting = direction == Direction::ToClient;
        loop {
            let length = from.read(&mut buffer)?;
            if length == 0 {
                return Ok(());
            }
            if std::mem::take(&mut is_greeting) {
                hide_tls(&mut buffer[..length]);
            }
            let mut rest = &buffer[..length];
            while !rest.is_empty() {
                let mut state = self.state();
                if state.links[link].silent {
                    break;
                }
                let sprung = state.first_to_spring(link, direction, rest);
                if let Some((0, rule)) = sprung {
                    state.rules[rule].sprung = true;
                    state.rules[rule].link = Some(link);
                    let mut state = self
                        .changed
                        .wait_while(state, |state| state.rules[rule].action == Action::Pause)
                        .unwrap_or_else(PoisonError::into_inner);
                    match state.rules[rule].action {
                        Action::Cut => return Ok(()),
                        Action::GoSilent => state.links[link].silent = true,
                        Action::Pass | Action::Pause => {}
                    }
                    continue;
                }
                let passing;
                (passing, rest) = rest.split_at(sprung.map_or(rest.len(), |(offset, _)| offset));
                state.links[link].record(direction, passing);
                drop(state);
                to.write_all(passing)?;
            }
        }
    }
}

impl State {
    /// The offset in `chunk` at which a rule springs, and which one.
    fn first_to_spring(
        &self,
        link: usize,
        direction: Direction,
        chunk: &[u8],
    ) -> Option<(usize, usize)> {
        let armed = self
            .rules
            .iter()
            .enumerate()
            .filter(|(_, rule)| !rule.sprung && rule.link.is_none_or(|only| only == link));
        armed
            .filter_map(|(index, rule)| {
                Some((
                    self.links[link].reaches(&rule.when, direction, chunk)?,
                    index,
                ))
            })
            .min()
    }
}

impl Link {
    fn reaches(&self, when: &When, direction: Direction, chunk: &[u8]) -> Option<usize> {
        let at_byte = |count: u64| {
            let offset = count.checked_sub(self.received)?;
            usize::try_from(offset)
                .ok()
                .filter(|&offset| offset < chunk.len())
        };
        match (when, direction) {
            (When::Sends(pattern), Direction::ToServer) => {
                find(pattern, &self.sent, chunk).map(|_| 0)
            }
            (When::ReplyTo(pattern), Direction::ToClient) => {
                find(pattern, &[], &self.sent[self.unanswered..]).map(|_| 0)
            }
            (When::Receives(pattern), Direction::ToClient) => {
                find(pattern, &self.received_tail, chunk)
            }
            (When::ReceivedBytes(count), Direction::ToClient) => at_byte(*count),
            (When::DumpBytes(count), Direction::ToClient) => at_byte(self.dump_start? + count),
            _ => None,
        }
    }

    fn record(&mut self, direction: Direction, bytes: &[u8]) {
        const LONGEST_PATTERN: usize = 256;
        const COM_BINLOG_DUMP: u8 = 0x12;
        const COM_BINLOG_DUMP_GTID: u8 = 0x1e;
        match direction {
            Direction::ToServer => {
                self.sent.extend(bytes);
                // A packet's length, sequence number 0, then the command.
                if let [_, _, _, 0, COM_BINLOG_DUMP | COM_BINLOG_DUMP_GTID, ..] =
                    self.sent[self.unanswered..]
                {
                    self.dump_start = Some(self.received);
                }
            }
            Direction::ToClient => {
                self.unanswered = self.sent.len();
                self.received += bytes.len() as u64;
                self.received_tail
                    .extend(&bytes[bytes.len().saturating_sub(LONGEST_PATTERN)..]);
                self.received_tail
                    .drain(..self.received_tail.len().saturating_sub(LONGEST_PATTERN));
            }
        }
    }

    fn close(&mut self) {
        for socket in self.sockets.drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

/// Where in `chunk` the pattern begins; 0 if it began in the bytes that came `earlier`.
fn find(pattern: &[u8], earlier: &[u8], chunk: &[u8]) -> Option<usize> {
    let overlap = &earlier[earlier.len().saturating_sub(pattern.len() - 1)..];
    let joined = [overlap, chunk].concat();
    let start = joined
        .windows(pattern.len())
        .position(|window| window == pattern)?;
    Some(start.saturating_sub(overlap.len()))
}

/// The greeting is a packet header, the protocol version, the server's version ended by a zero,
/// a connection id (4), a nonce (8), a filler (1), and the low two bytes of the capabilities.
fn hide_tls(greeting: &mut [u8]) {
    const CLIENT_SSL_IN_SECOND_BYTE: u8 = 0x08;
    if let [_, _, _, 0, 10, rest @ ..] = greeting
        && let Some(end_of_version) = rest.iter().position(|&byte| byte == 0)
        && let Some(capabilities) = rest.get_mut(end_of_version + 15)
    {
        *capabilities &= !CLIENT_SSL_IN_SECOND_BYTE;
    }
}
