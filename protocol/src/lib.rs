//! A zero-copy codec for MySQL and MariaDB binlogs.
