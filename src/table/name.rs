//! A table's name.

use std::fmt;
use std::sync::Arc;

/// A schema and a table in it, spelled as the server spells them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TableName {
    pub schema: Arc<str>,
    pub name: Arc<str>,
}

impl TableName {
    /// Begins the name of each schema that `--repair-schema` sets things aside in.
    pub const ASIDE: &str = "patcher_aside_";

    /// In lower case, for comparisons that must err towards "the same table".
    pub fn folded(&self) -> Self {
        Self::new(self.schema.to_lowercase(), self.name.to_lowercase())
    }

    pub fn new(schema: impl Into<Arc<str>>, name: impl Into<Arc<str>>) -> Self {
        Self {
            schema: schema.into(),
            name: name.into(),
        }
    }

    /// The name as it must stand in a statement.
    pub fn quoted(&self) -> String {
        format!(
            "`{}`.`{}`",
            self.schema.replace('`', "``"),
            self.name.replace('`', "``")
        )
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}
