//! Where the servers are and how to log in to them.
