//! What surrounds a replica and its source.

#[derive(Clone, Copy, Debug)]
pub struct Topology {
    pub has_second_source: bool,
    /// The replica's own writes may come back to it through its source.
    pub may_be_ring: bool,
    pub has_replicas: bool,
}
