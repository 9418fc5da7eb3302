//! The rows of errors that the operator has excluded, which no mode may write.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use tracing::warn;

use super::survey;
use crate::history::SchemaLog;
use crate::link::Link;
use crate::suspects::error_log::ErrorRecord;
use crate::suspects::locate::Extent;
use crate::table::{Key, TableFilter, TableName};

#[derive(Default)]
pub struct Exclusions {
    errors: Arc<[ErrorRecord]>,
    /// Looked up when something is first about to be written.
    rows: Option<HashMap<TableName, HashSet<Key>>>,
}

impl Exclusions {
    pub fn set(&mut self, errors: &[ErrorRecord]) {
        if *self.errors != *errors {
            *self = Self {
                errors: errors.into(),
                rows: None,
            };
        }
    }

    pub(super) async fn locate(&mut self, link: &mut Link) -> Result<()> {
        if self.rows.is_some() || self.errors.is_empty() {
            return Ok(());
        }
        let filter = TableFilter::default();
        let survey = survey::errors(
            link,
            &self.errors,
            Extent::FailedEventOnly,
            &filter,
            SchemaLog::default(),
        )
        .await?;
        for (error, _) in self
            .errors
            .iter()
            .zip(&survey.selector.found)
            .filter(|(_, found)| !**found)
        {
            warn!("the excluded {error} is not in the source's binlog, so it protects no rows");
        }
        let window = &survey.history.window;
        let rows = self.rows.insert(HashMap::new());
        for suspect in window.suspects() {
            let table = &window.table(suspect.table).definition.name;
            rows.entry(table.clone())
                .or_default()
                .insert(window.key(suspect).clone());
        }
        Ok(())
    }

    pub(super) fn protects(&self, table: &TableName, key: &Key) -> bool {
        let keys = self.rows.as_ref().and_then(|rows| rows.get(table));
        keys.is_some_and(|keys| keys.contains(key))
    }
}
