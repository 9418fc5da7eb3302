//! What a server is, and what it says about its replication.
