//! Every way of replicating: the row is repaired exactly, or refused with the reason.

mod appliers;
mod binlogs;
mod clusters;
mod filters;
mod gtids;
mod local_writes;
mod mirrors;
mod resets;
mod shapes;
mod source_reads;
mod unlogged;
mod worker_gaps;
