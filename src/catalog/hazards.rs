//! What could make a write to a table do more than it says, and whether a change may go ahead.

use std::mem::{Discriminant, discriminant};

use super::Reference;
use crate::table::{Refusal, Row, Table, TableName};

/// Only their locks are known to keep a repair apart from the applier.
const KNOWN_ENGINES: [&str; 4] = ["InnoDB", "MyISAM", "Aria", "MEMORY"];

pub const RUN_TRIGGERS: &str = "slave_run_triggers_for_rbr";

// The tables that are refused unless the operator says so.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Allowed {
    /// Write tables that have triggers, firing none
    #[arg(long)]
    pub allow_triggers: bool,

    /// Write tables that foreign keys point at, with no cascade
    #[arg(long)]
    pub allow_inbound_fks: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum GuardRefusal {
    #[error(transparent)]
    Table(Refusal),
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join(". Also, "))]
    Several(Vec<GuardRefusal>),
    #[error(
        "{table} uses the {engine} engine, whose locks may not stop the SQL thread from changing \
         a row during its repair; run `SET sql_log_bin = 0; ALTER TABLE {} ENGINE = InnoDB;` on \
         the replica, or copy the table from the source",
        .table.quoted()
    )]
    Engine { table: TableName, engine: String },
    #[error(
        "{table} has {causes}; add {flags} to repair it, which fires no trigger and cascades \
         nothing"
    )]
    NotAllowed {
        table: TableName,
        causes: String,
        flags: &'static str,
    },
    #[error(
        "{RUN_TRIGGERS}={value} would fire the triggers of {table} for a repair too; run `SET \
         GLOBAL {RUN_TRIGGERS} = NO` on the replica"
    )]
    TriggersWouldFire { table: TableName, value: String },
    #[error(
        "{table} {cause}, so it must be written with BINLOG statements, and those cannot run \
         under the table lock that {engine} needs; run `SET sql_log_bin = 0; ALTER TABLE {} \
         ENGINE = InnoDB;` on the replica",
        .table.quoted()
    )]
    RowEventsUnderLock {
        table: TableName,
        cause: &'static str,
        engine: String,
    },
    #[error(
        "{0} has an index on an expression that depends on the time zone or on lc_time_names. The \
         binlog does not show which of those a row was written under, so a repair could leave \
         that index wrong; copy the row yourself, with your clients' settings and after `SET \
         sql_log_bin = 0;`"
    )]
    SessionDependentIndex(TableName),
    #[error(
        "{table} has {cause}, so its rows cannot just be deleted and inserted again; use \
         --repair-on local"
    )]
    NotRewritable { table: TableName, cause: String },
    #[error(
        "{table} has {what} that the account cannot see, and a repair would activate them; to let \
         it see them, run `{grant}`"
    )]
    Unlisted {
        table: TableName,
        what: &'static str,
        grant: String,
    },
    #[error(
        "the account may not see whether {table} has {what}, as its SHOW GRANTS has \"{line}\"; \
         remove that restriction, or name another account"
    )]
    Withheld {
        table: TableName,
        what: &'static str,
        line: String,
    },
    #[error("the account cannot see whether {table} has {what}; run `{grant}`")]
    Unseen {
        table: TableName,
        what: &'static str,
        grant: String,
    },
}

impl GuardRefusal {
    /// Each of its causes without their names, and with the flags that it asks for.
    pub fn kind(&self) -> Vec<(Discriminant<Self>, Option<&'static str>)> {
        match self {
            Self::Several(all) => all.iter().flat_map(Self::kind).collect(),
            Self::NotAllowed { flags, .. } => vec![(discriminant(self), Some(flags))],
            _ => vec![(discriminant(self), None)],
        }
    }

    /// Whether a privilege is all that is lacking.
    pub fn is_unseen(&self) -> bool {
        match self {
            Self::Several(all) => all.iter().all(Self::is_unseen),
            one => matches!(one, Self::Unseen { .. }),
        }
    }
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
    /// [`RUN_TRIGGERS`], unless it is off or the table has no triggers.
    pub(super) runs_triggers: Option<String>,
}

impl TableHazards {
    #[cfg(test)]
    pub fn none(table: &Table) -> Self {
        Self {
            table: table.clone(),
            triggers: IfVisible::Whole(Vec::new()),
            inbound: IfVisible::Whole(Vec::new()),
            runs_triggers: None,
        }
    }

    #[cfg(test)]
    pub fn with(table: &Table, triggers: Vec<String>, inbound: Vec<Reference>) -> Self {
        Self {
            triggers: IfVisible::Whole(triggers),
            inbound: IfVisible::Whole(inbound),
            ..Self::none(table)
        }
    }

    /// Whether rows may have children.
    pub fn has_inbound_keys(&self) -> bool {
        self.inbound != IfVisible::Whole(Vec::new())
    }

    /// The names of the table's triggers, unless the account may not have seen them all.
    pub fn triggers(&self) -> Result<&[String], GuardRefusal> {
        self.seen(&self.triggers, "triggers")
    }

    pub fn inbound_keys(&self) -> Result<&[Reference], GuardRefusal> {
        self.seen(&self.inbound, "foreign keys pointing at it")
    }

    fn may_have_triggers(&self) -> bool {
        self.triggers != IfVisible::Whole(Vec::new())
    }

    /// SQL would fire the table's triggers, or add to its history.
    pub fn needs_row_events(&self) -> bool {
        self.may_have_triggers() || self.table.is_system_versioned()
    }

    /// The refusal for a table whose triggers the applier fires unless the source has fired its own.
    pub fn if_applier_fires_triggers(&self) -> Option<GuardRefusal> {
        self.runs_triggers
            .clone()
            .map(|value| GuardRefusal::TriggersWouldFire {
                table: self.table.name.clone(),
                value,
            })
    }

    /// Whether the two rows may have other parents or other children.
    pub fn have_other_relatives(&self, a: &Option<Row>, b: &Option<Row>) -> bool {
        let table = &self.table;
        let referring = table.foreign_keys.iter().flat_map(|key| &key.columns);
        let referenced = self
            .inbound_keys()
            .unwrap_or_default()
            .iter()
            .flat_map(|key| &key.parent_columns);
        let columns: Vec<_> = referring
            .map(|&at| &table.columns[at].name)
            .chain(referenced)
            .collect();
        !columns.is_empty() && table.differ_in(columns, a, b)
    }

    /// For a write on the replica. The refusal has every cause.
    pub fn permit(&self, allowed: Allowed) -> Result<(), GuardRefusal> {
        let (table, engine) = (self.table.name.clone(), self.table.engine.clone());
        let mut refusals = Vec::from_iter(self.table.require_rows().err().map(GuardRefusal::Table));
        if !KNOWN_ENGINES
            .iter()
            .any(|known| known.eq_ignore_ascii_case(&engine))
        {
            refusals.push(GuardRefusal::Engine {
                table: table.clone(),
                engine: engine.clone(),
            });
        }
        let is_locked = !self.table.is_transactional();
        let triggers = self.triggers().unwrap_or_else(|unseen| {
            // Row events fire none, whether we see them or not.
            refusals.extend((!allowed.allow_triggers || is_locked).then_some(unseen));
            &[]
        });
        let keys = self.inbound_keys().unwrap_or_else(|unseen| {
            refusals.push(unseen);
            &[]
        });
        if is_locked && (!triggers.is_empty() || self.table.is_system_versioned()) {
            let cause = if triggers.is_empty() {
                "is system-versioned"
            } else {
                "has triggers"
            };
            refusals.push(GuardRefusal::RowEventsUnderLock {
                table: table.clone(),
                cause,
                engine,
            });
        }
        if self.table.has_session_dependent_index() {
            refusals.push(GuardRefusal::SessionDependentIndex(table.clone()));
        }
        if self.runs_triggers.as_deref() == Some("ENFORCE") {
            refusals.extend(self.if_applier_fires_triggers());
        }

        let triggers = if allowed.allow_triggers {
            &[]
        } else {
            triggers
        };
        let keys = if allowed.allow_inbound_fks { &[] } else { keys };
        let flags = match (triggers, keys) {
            ([], []) => None,
            (_, []) => Some("--allow-triggers"),
            ([], _) => Some("--allow-inbound-fks"),
            _ => Some("--allow-triggers --allow-inbound-fks"),
        };
        refusals.extend(flags.map(|flags| GuardRefusal::NotAllowed {
            table,
            causes: describe(triggers, keys),
            flags,
        }));
        match refusals.len() {
            0 => Ok(()),
            1 => Err(refusals.remove(0)),
            _ => Err(GuardRefusal::Several(refusals)),
        }
    }

    /// For a delete and an insert in plain SQL, which every server is to get.
    pub fn permit_rewrite(&self) -> Result<(), GuardRefusal> {
        let table = &self.table;
        let cause = match (self.triggers()?, self.inbound_keys()?) {
            _ if !table.engine.eq_ignore_ascii_case(KNOWN_ENGINES[0]) => {
                format!("the {} engine", table.engine)
            }
            _ if table.has_session_dependent_index() => {
                return Err(GuardRefusal::SessionDependentIndex(table.name.clone()));
            }
            _ if table.is_keyless() => "no primary key".to_owned(),
            _ if table.is_system_versioned() => "system versioning".to_owned(),
            ([], []) => return Ok(()),
            (triggers, keys) => describe(triggers, keys),
        };
        Err(GuardRefusal::NotRewritable {
            table: table.name.clone(),
            cause,
        })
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
}

fn describe(triggers: &[String], keys: &[Reference]) -> String {
    let listed = |noun: &str, names: Vec<String>| match names.len() {
        0 => None,
        1 => Some(format!("the {noun} {}", names[0])),
        _ => Some(format!("the {noun}s {}", names.join(", "))),
    };
    let keys = keys
        .iter()
        .map(|key| format!("{} of {}", key.name, key.child));
    let keys = listed("foreign key", keys.collect()).map(|keys| keys + " pointing at it");
    Vec::from_iter(listed("trigger", triggers.to_vec()).into_iter().chain(keys)).join(", and ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::ReferentialAction;

    #[test]
    fn a_refusal_has_every_cause_and_the_flags_that_are_missing() {
        let table = Table::example("`id` int NOT NULL, PRIMARY KEY (`id`)");
        let key = Reference {
            name: "fk".to_owned(),
            child: TableName::new("o", "c"),
            parent: table.name.clone(),
            parent_columns: vec!["id".to_owned()],
            on_delete: ReferentialAction::Restrict,
            on_update: ReferentialAction::Restrict,
        };
        let hazards = TableHazards::with(&table, vec!["a".into(), "b".into()], vec![key]);
        let refusal = |allow_triggers, allow_inbound_fks| {
            let allowed = Allowed {
                allow_triggers,
                allow_inbound_fks,
            };
            hazards.permit(allowed).err().map(|it| it.to_string())
        };
        assert!(refusal(false, false).unwrap().starts_with(
            "d.t has the triggers a, b, and the foreign key fk of o.c pointing at it; add \
             --allow-triggers --allow-inbound-fks "
        ));
        assert!(
            refusal(false, true)
                .unwrap()
                .starts_with("d.t has the triggers a, b; add --allow-triggers to")
        );
        assert!(!refusal(true, false).unwrap().contains("--allow-triggers"));
        assert_eq!(refusal(true, true), None);
    }
}
