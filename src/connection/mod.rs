//! Sockets, TLS and SQL sessions.
