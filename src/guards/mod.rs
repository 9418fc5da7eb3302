//! Conditions under which a table is not changed.
