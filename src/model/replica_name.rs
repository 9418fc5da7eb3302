//! What a replica is called in stored records.

use std::collections::BTreeSet;

use super::Identity;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicaName {
    /// New records get this one.
    pub present: String,
    /// The names that it had until the operator gave it this one. Their records are its own.
    pub others: BTreeSet<String>,
}

impl From<&str> for ReplicaName {
    fn from(name: &str) -> Self {
        Self {
            present: name.to_owned(),
            others: BTreeSet::new(),
        }
    }
}

impl From<&Identity> for ReplicaName {
    fn from(identity: &Identity) -> Self {
        identity.to_string().as_str().into()
    }
}
