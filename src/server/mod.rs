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
    Applied, AppliedGtids, DomainPosition, GtidOrder, LoggedGtids, Mark, Milestone, Place, Shown,
    Stamp, Standing, Visible, covers, series,
};
pub use dialect::{Dialect, Flavour};
pub use facts::{ClusterMember, Identity, ServerFacts, Variables};
pub use filters::{Filter, Filters, StatedRewrite};
pub use gauge::{
    Progress, ReplicaGauge, SourceGauge, binlog_end, count_resets, logged_gtids, started_at,
};
pub use pair::{Pair, advise_on_connecting};
pub use privileges::{
    Action, Denial, account_name, current_account, denial_advice, explain_denial, grant_statement,
    grant_statement_on,
};
pub use status::{GtidProgress, Receiver, ReplicaStatus, SourceSettings, ThreadError};
pub use topology::Topology;
