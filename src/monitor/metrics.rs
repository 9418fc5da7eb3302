//! The figures as Prometheus metrics. Their names and labels are a promise.

use std::fmt;
use std::time::Instant;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::Monitor;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn render(monitor: &Monitor) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("st_patcher");
    registry.register_collector(Box::new(monitor.clone()));
    let mut body = String::new();
    text::encode(&mut body, &registry)?;
    Ok(body)
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}

impl Collector for Monitor {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let state = self.state();

        let help = "Rows checked, by table and outcome.";
        let mut family = encoder.encode_descriptor("rows", help, None, MetricType::Counter)?;
        for (table, outcomes) in &state.rows {
            let (schema, table) = table.as_ref().map_or(("", ""), |t| (&*t.schema, &*t.name));
            for (&outcome, &rows) in outcomes {
                let labels = [("schema", schema), ("table", table), ("outcome", outcome)];
                ConstCounter::new(rows).encode(family.encode_family(&labels)?)?;
            }
        }

        let help = "Replication errors read, by code.";
        let mut family = encoder.encode_descriptor("errors", help, None, MetricType::Counter)?;
        for (&code, &errors) in &state.errors {
            ConstCounter::new(errors).encode(family.encode_family(&[("code", code)])?)?;
        }

        for (name, help, total) in &state.counters {
            total.encode(encoder.encode_descriptor(name, help, None, MetricType::Counter)?)?;
        }

        state.proofs.encode(&mut encoder)?;
        state.replicas.encode(&mut encoder)?;

        let now = Instant::now();
        let mut gauge = |name, help, value: f64| {
            let metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            ConstGauge::new(value).encode(metric)
        };
        if let Some(lag) = state.lag(now) {
            let help = "How far the patcher's own work is behind.";
            gauge("lag_seconds", help, lag.as_secs_f64())?;
        }
        if let Some(is_hidden) = state.settings_hide_drift {
            let help = "1 while a server's setting keeps new drift from being found.";
            gauge("settings_hide_drift", help, is_hidden.into())?;
        }
        let help = "Rows that await another try.";
        gauge("pending_rows", help, state.pending_rows as f64)?;
        let help = "Rows that were refused, and not found right since.";
        gauge("refused_rows", help, state.refusals.count() as f64)?;
        let help = "1 while the console has paused repairs.";
        gauge("paused", help, self.is_paused().into())?;
        let help = "1 while the health check passes.";
        gauge("healthy", help, state.health(now).is_ok().into())
    }
}
