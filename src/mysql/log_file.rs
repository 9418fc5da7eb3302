//! Where the replica writes its error log.

use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::model::ServerFacts;

impl ServerFacts {
    /// The error says what to do instead. `LogSource::find` also knows the journal and the table.
    pub fn error_log_path(&self) -> Result<PathBuf> {
        if let Some(service) = self.service() {
            bail!(
                "{service} gives no access to the error log's file; download the log from the \
                 service and name it with --log-error PATH, or use --audit, which needs no log"
            );
        }
        let Some(path) = log_file(self) else {
            let unit = self.dialect.service_name();
            bail!(
                "the replica writes its error log to no file; add --log-error - and pipe in the \
                 output of `journalctl -u {unit}` or `docker logs CONTAINER 2>&1`"
            );
        };
        if !self.on_this_host {
            bail!(
                "the replica's error log is {} on {}, which seems to be another host or container; \
                 name the file or a copy of it with --log-error PATH, or pipe it in with --log-error -",
                path.display(),
                self.identity.hostname
            );
        }
        Ok(path)
    }
}

fn log_file(facts: &ServerFacts) -> Option<PathBuf> {
    if facts.logs_to_stderr() {
        return None;
    }
    // Only MySQL 8 and later have a choice of sinks.
    let sinks = &facts.log_error_services;
    if sinks.is_empty() || sinks.contains("log_sink_internal") {
        Some(facts.resolve(&facts.log_error))
    } else {
        sinks
            .contains("log_sink_json")
            .then(|| facts.resolve(format!("{}.00.json", facts.log_error)))
    }
}
