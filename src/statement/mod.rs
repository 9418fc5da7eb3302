//! What a logged statement may do to which tables.
