//! Reads replication errors from a replica's error log.
