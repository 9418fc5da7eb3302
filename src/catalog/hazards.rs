//! What could make a write to a table do more than it says, and whether a change may go ahead.

use super::Reference;
use crate::table::{Refusal, Table, TableName};

/// Only its locks and its snapshots are known to keep a repair apart from the applier.
const SAFE_ENGINE: &str = "InnoDB";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowChange<'a> {
    /// Of a row that is missing.
    Insert,
    /// Of a row, for good or to insert it anew.
    Delete,
    /// In place, of these columns. Stored generated columns that will change count too.
    Update(&'a [usize]),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum GuardRefusal {
    #[error(transparent)]
    Table(Refusal),
    #[error(
        "{table} uses the {engine} engine, where a repair cannot be locked and rolled back as in \
         InnoDB; convert the table with sql_log_bin=0, or copy it afresh"
    )]
    Engine { table: TableName, engine: String },

    #[error(
        "{table} has the trigger {trigger}, which a repair would fire; on the replica, stop the \
         SQL thread, drop the trigger with sql_log_bin=0, repair without --resume, and create it \
         again before the thread starts, as replicated statements need it. Never drop it on the \
         source"
    )]
    Trigger { table: TableName, trigger: String },
    #[error(
        "{table} has {what} that the account is not shown, and a repair would set them off; to \
         list them, run `{grant}`"
    )]
    Unlisted {
        table: TableName,
        what: &'static str,
        grant: String,
    },
    #[error(
        "the account may not see whether {table} has {what}, as its SHOW GRANTS has \"{line}\"; \
         take that back, or name another account"
    )]
    Withheld {
        table: TableName,
        what: &'static str,
        line: String,
    },
    #[error(
        "the foreign key {key} of {child} points at {table}; --allow-inbound-fks permits the \
         repairs that cannot cascade"
    )]
    InboundKey {
        table: TableName,
        key: String,
        child: TableName,
    },
    #[error(
        "the foreign key {key} of {child} points at {table}, and this repair would {action}; see \
         to the row and its children by hand"
    )]
    WouldCascade {
        table: TableName,
        key: String,
        child: TableName,
        action: String,
    },
    #[error("the account cannot see whether {table} has {what}; run `{grant}`")]
    Unseen {
        table: TableName,
        what: &'static str,
        grant: String,
    },
}

/// A part of the catalog, if the account is sure to have seen all of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum IfVisible<T> {
    Whole(Vec<T>),
    /// The statement that would let it see.
    Needs(String),
    /// The same, where there is known to be something to see.
    Unlisted(String),
    /// The line of `SHOW GRANTS` that may hide it, whatever is granted.
    Withheld(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableHazards {
    pub(super) table: Table,
    pub(super) triggers: IfVisible<String>,
    pub(super) inbound: IfVisible<Reference>,
}

impl TableHazards {
    #[cfg(test)]
    pub fn none(table: &Table) -> Self {
        Self {
            table: table.clone(),
            triggers: IfVisible::Whole(Vec::new()),
            inbound: IfVisible::Whole(Vec::new()),
        }
    }

    /// Whether rows may have children, and so must be changed in place if at all.
    pub fn has_inbound_keys(&self) -> bool {
        self.inbound != IfVisible::Whole(Vec::new())
    }

    /// The names of the table's triggers, unless the account may not have seen them all.
    pub fn triggers(&self) -> Result<&[String], GuardRefusal> {
        self.seen(&self.triggers, "triggers")
    }

    pub fn permit(
        &self,
        change: RowChange<'_>,
        allow_inbound_fks: bool,
    ) -> Result<(), GuardRefusal> {
        self.check_definition()?;
        let table = || self.table.name.clone();
        if let Some(trigger) = self.triggers()?.first() {
            return Err(GuardRefusal::Trigger {
                table: table(),
                trigger: trigger.clone(),
            });
        }
        for key in self.seen(&self.inbound, "foreign keys pointing at it")? {
            if !allow_inbound_fks {
                return Err(GuardRefusal::InboundKey {
                    table: table(),
                    key: key.name.clone(),
                    child: key.child.clone(),
                });
            }
            if let Some(action) = self.effect_on(key, change) {
                return Err(GuardRefusal::WouldCascade {
                    table: table(),
                    key: key.name.clone(),
                    child: key.child.clone(),
                    action,
                });
            }
        }
        Ok(())
    }

    fn check_definition(&self) -> Result<(), GuardRefusal> {
        let table = &self.table;
        if !table.engine.eq_ignore_ascii_case(SAFE_ENGINE) {
            return Err(GuardRefusal::Engine {
                table: table.name.clone(),
                engine: table.engine.clone(),
            });
        }

        table.require_key().map_err(GuardRefusal::Table)
    }

    fn seen<'a, T>(
        &self,
        sight: &'a IfVisible<T>,
        what: &'static str,
    ) -> Result<&'a [T], GuardRefusal> {
        let table = self.table.name.clone();
        Err(match sight {
            IfVisible::Whole(all) => return Ok(all),
            IfVisible::Needs(grant) => GuardRefusal::Unseen {
                table,
                what,
                grant: grant.clone(),
            },
            IfVisible::Unlisted(grant) => GuardRefusal::Unlisted {
                table,
                what,
                grant: grant.clone(),
            },
            IfVisible::Withheld(line) => GuardRefusal::Withheld {
                table,
                what,
                line: line.clone(),
            },
        })
    }

    /// What the change does that the key's children would feel.
    fn effect_on(&self, key: &Reference, change: RowChange<'_>) -> Option<String> {
        match change {
            RowChange::Insert => None,
            RowChange::Delete => Some("delete a row".to_owned()),
            RowChange::Update(changed) => {
                // A column that we do not know, or whose value we do not, may change too.
                let stays =
                    |at: usize| self.table.columns[at].is_compared() && !changed.contains(&at);
                let mut names = key.parent_columns.iter();
                let name = names.find(|name| !self.table.position_of(name).is_some_and(stays))?;
                Some(format!("change the referenced column {name}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::ReferentialAction;

    fn parent_referenced_by(column: &str) -> TableHazards {
        let table = Table::example(
            "`id` int NOT NULL, `code` int, `note` int, \
             `v` int GENERATED ALWAYS AS (`note`) VIRTUAL, PRIMARY KEY (`id`)",
        );
        let key = Reference {
            name: "fk".to_owned(),
            child: TableName::new("o", "c"),
            parent: table.name.clone(),
            parent_columns: vec![column.to_owned()],
            on_delete: ReferentialAction::Restrict,
            on_update: ReferentialAction::Restrict,
        };
        TableHazards {
            table,
            triggers: IfVisible::Whole(Vec::new()),
            inbound: IfVisible::Whole(vec![key]),
        }
    }

    #[test]
    fn the_flag_permits_only_what_no_child_can_feel() {
        for (referenced, change, permitted) in [
            ("CODE", RowChange::Insert, true),
            ("CODE", RowChange::Update(&[2]), true),
            ("CODE", RowChange::Update(&[1, 2]), false),
            ("CODE", RowChange::Delete, false),
            ("v", RowChange::Update(&[2]), false),
            ("gone", RowChange::Update(&[2]), false),
        ] {
            let hazards = parent_referenced_by(referenced);
            assert!(hazards.permit(change, false).is_err());
            let verdict = hazards.permit(change, true);
            assert_eq!(verdict.is_ok(), permitted, "{change:?} of {referenced}");
        }
    }
}
