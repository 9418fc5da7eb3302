//! Starts real MariaDB and MySQL servers.
