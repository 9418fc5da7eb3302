//! Where the replica writes its error log.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::Pair;
use crate::model::ServerFacts;

impl Pair {
    /// The file to read when `--log-error` is not given. The error says what to do instead.
    pub fn error_log_path(&self) -> Result<PathBuf> {
        let facts = &self.replica.facts;
        let Some(path) = log_file(facts) else {
            let unit = facts.dialect.service_name();
            bail!(
                "the replica writes its error log to no file; pipe it in, as in \
                 `journalctl -u {unit} | st-replication-patcher --log-error -` or \
                 `docker logs CONTAINER 2>&1 | st-replication-patcher --log-error -`"
            );
        };
        if !facts.on_this_host {
            bail!(
                "the replica's error log is {} on {}, and nothing shows that to be this host; \
                 name the file or a copy of it with --log-error PATH, or pipe it in with --log-error -",
                path.display(),
                facts.identity.hostname
            );
        }
        Ok(path)
    }
}

fn log_file(facts: &ServerFacts) -> Option<PathBuf> {
    if matches!(
        facts.log_error.as_str(),
        "" | "stderr" | "/dev/stderr" | "/dev/stdout"
    ) {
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
