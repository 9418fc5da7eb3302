//! Table definitions, lossless rows, and the SQL that reads and writes them.
