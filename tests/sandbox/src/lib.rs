//! Real MariaDB and MySQL servers for the tests, the demo and the benchmarks.
//!
//! ```ignore
//! let pair = Setup::new(Version::MySql8_4).workers(4).start();
//! pair.source.run("CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1)");
//! pair.sync();
//! pair.replica.drift("DELETE FROM t");
//! pair.source.run("UPDATE t SET v = 2"); // the replica logs error 1032 and goes on
//! pair.sync();
//! // ... repair, with pair.replica.dsn(), pair.source.dsn() and pair.replica.error_log() ...
//! pair.assert_same();
//! ```
//!
//! - [`Setup`] describes a source and its replica, and gives a [`Pair`]. Other topologies are
//!   built from [`Server::lease`] and [`Server::channel`].
//! - Servers are pooled within the process. A [`Lease`] is exclusive, and dropping it cleans the
//!   server for the next one. Servers with the same flags are reused, so prefer `SET GLOBAL`.
//! - Every server has an empty database `d`, which is the default one of [`Server::run`] and its
//!   kin, and three accounts: [`ADMIN`], [`REPLICATOR`], and `root` on the socket with no password.
//! - Each call is a connection of its own and may hold several statements. A [`Session`] stays open.
//! - A [`Relay`] stands between a client and a server, and pauses or cuts their traffic.
//! - Calls block, also inside an async test, and panic with the cause when they fail.
//! - Servers and their files go when this process ends, even if it is killed.
//!
//! `scripts/servers` unpacks the servers. The environment:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `ST_CACHE` | Where `scripts/servers` unpacked them. |
//! | `ST_MYSQLD` | A MySQL 8.4 `mysqld` to use instead. |
//! | `ST_SERVERS` | The servers to test on: `all`, or names such as `mysql-8.4,mariadb-11.8`. |
//! | `ST_SCRATCH` | Where the data goes. Default: `/dev/shm` if it has room, else the temporary folder. |

mod channel;
mod launch;
mod pair;
mod pool;
mod process;
mod relay;
mod server;
mod session;
mod snapshot;
mod version;
mod wait;

pub use channel::{Channel, Positioning, ReplicaStatus};
pub use launch::Port;
pub use pair::{OnError, Pair, Setup};
pub use pool::Lease;
pub use process::{scratch_dir, spawn_tied, tied_command};
pub use relay::{Relay, Trap, When};
pub use server::{ADMIN, Account, BinlogPosition, REPLICATOR, Server};
pub use session::{Row, Session, SqlError};
pub use snapshot::{Snapshot, TableData};
pub use version::Version;
pub use wait::{DEADLINE, wait_for, wait_until};
