//! What a server is, and what it says about its replication.

mod applied;
mod dialect;
mod facts;
mod filters;
mod gauge;
mod pair;
mod privileges;
mod status;
mod topology;

pub use applied::{
    Applied, AppliedGtids, Mark, Place, Shown, Stamp, Standing, Visible, domain_of, series,
};
pub use dialect::{Dialect, Flavour};
pub use facts::{ClusterMember, Identity, ServerFacts, Variables};
pub use filters::Filters;
pub use gauge::{Progress, ReplicaGauge, SourceGauge, binlog_end};
pub use pair::{Pair, advise_on_connecting};
pub use privileges::{
    Action, Denial, account_name, current_account, denial_advice, explain_denial, grant_statement,
    grant_statement_on,
};
pub use status::{GtidProgress, Receiver, ReplicaStatus, SourceSettings, ThreadError};
pub use topology::Topology;
