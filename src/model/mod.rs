//! What a server is, and how far a replica has got. Nothing here does I/O.

mod applied;
mod clocks;
mod facts;
mod filters;
mod progress;
mod replica_name;
mod status;
mod topology;

pub use applied::{
    Applied, AppliedGtids, Applier, ApplyState, BinlogOffset, DomainPosition, GtidOrder,
    LoggedGtids, Readings, SnapshotPosition, SourceSnapshot, TargetPosition, TransactionHeader,
    TransactionId, covers, series,
};
pub use clocks::{Clocks, ServerClock};
pub use facts::{ClusterMember, Identity, ServerFacts};
pub use filters::{Filter, Filters};
pub use progress::{ApplierSettings, Observation, Progress, Recorded, WorkersSince};
pub use replica_name::ReplicaName;
pub use status::{Channel, GtidProgress, IoThread, ReplicaStatus, SourceSettings, ThreadError};
pub use topology::{LocalWriteRisk, Topology};
