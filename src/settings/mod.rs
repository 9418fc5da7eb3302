//! Where the servers are and how to log in to them.

mod endpoint;

pub use endpoint::{Address, Endpoint, Role, Tls, TlsMode};
