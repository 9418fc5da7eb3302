//! When `verify` last proved each table.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;

use super::{MOST_TABLES, Monitor};
use crate::table::TableName;

/// By the replica's address.
#[derive(Default)]
pub(super) struct Proofs(BTreeMap<String, OfReplica>);

#[derive(Default)]
struct OfReplica {
    /// In seconds since 1970, and 0 for never.
    proven: BTreeMap<TableName, i64>,
    /// How many tables the last whole pass left in each state.
    states: Vec<(&'static str, u64)>,
}

impl Monitor {
    /// The tables that there are to prove. Any other is forgotten.
    pub fn expect_proofs<'a>(&self, replica: &str, tables: impl Iterator<Item = &'a TableName>) {
        let mut state = self.state();
        let proven = &mut state.proofs.of(replica).proven;
        let time = |table: &TableName| (table.clone(), proven.get(table).copied().unwrap_or(0));
        *proven = tables.map(time).collect();
    }

    pub fn note_proof(&self, replica: &str, table: &TableName, time: Timestamp) {
        if let Some(proven) = self.state().proofs.of(replica).proven.get_mut(table) {
            *proven = time.as_second();
        }
    }

    pub fn note_states(&self, replica: &str, states: Vec<(&'static str, u64)>) {
        self.state().proofs.of(replica).states = states;
    }
}

impl Proofs {
    fn of(&mut self, replica: &str) -> &mut OfReplica {
        self.0.entry(replica.to_owned()).or_default()
    }

    pub(super) fn encode(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        if self.0.is_empty() {
            return Ok(());
        }
        let name = "table_proven_timestamp_seconds";
        let help = "When the last scan began that left the table equal; 0 for never.";
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (replica, OfReplica { proven, .. }) in &self.0 {
            let named = proven.iter().take(MOST_TABLES);
            let named = named.map(|(table, time)| (&*table.schema, &*table.name, time));
            let oldest_other = proven.values().skip(MOST_TABLES).min();
            for (schema, table, &time) in named.chain(oldest_other.map(|time| ("", "", time))) {
                let labels = [
                    ("replica", &**replica),
                    ("schema", schema),
                    ("table", table),
                ];
                ConstGauge::new(time).encode(family.encode_family(&labels)?)?;
            }
        }

        let (name, help) = (
            "verified_tables",
            "Tables by their state in the last whole pass.",
        );
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (replica, OfReplica { states, .. }) in &self.0 {
            for &(state, tables) in states {
                let labels = [("replica", &**replica), ("state", state)];
                ConstGauge::new(tables).encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::metrics::render;

    #[test]
    fn tables_beyond_the_limit_show_their_oldest_proof_and_dropped_ones_go() {
        let monitor = Monitor::default();
        let tables =
            Vec::from_iter((0..MOST_TABLES + 2).map(|it| TableName::new("d", format!("{it:04}"))));
        monitor.expect_proofs("r", tables.iter());
        for (table, second) in tables.iter().zip(1..) {
            monitor.note_proof("r", table, Timestamp::from_second(second).unwrap());
        }
        let text = render(&monitor).unwrap();
        assert!(text.contains(&format!("schema=\"\",table=\"\"}} {}\n", MOST_TABLES + 1)));
        assert_eq!(text.matches("{replica=").count(), MOST_TABLES + 1);

        monitor.expect_proofs("r", tables[1..2].iter());
        let text = render(&monitor).unwrap();
        assert!(text.contains("table=\"0001\"} 2\n"));
        assert_eq!(text.matches("{replica=").count(), 1);
    }
}
