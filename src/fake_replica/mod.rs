//! Reads a source's binlog the way a replica does.
