//! Reads a server's settings.

use super::{Sql, SqlError, TextRow};
use crate::dialect::Variables;
use crate::quote;

impl Variables {
    pub async fn read(sql: &mut Sql, names: &[&str]) -> Result<Self, SqlError> {
        Ok(Self::from_rows(
            &sql.rows(&Self::query("GLOBAL", names)).await?,
        ))
    }

    pub(super) fn query(scope: &str, names: &[&str]) -> String {
        let names: Vec<_> = names.iter().map(|name| quote::string(name)).collect();
        format!(
            "SHOW {scope} VARIABLES WHERE Variable_name IN ({})",
            names.join(",")
        )
    }

    pub fn from_rows(rows: &[TextRow]) -> Self {
        rows.iter()
            .filter_map(|row| Some((row.text(0)?.into_owned(), row.text(1)?.into_owned())))
            .collect()
    }
}
