//! Finds the rows that an undo without foreign key checks leaves without their parent.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::connection::Sql;
use crate::table::lookup::{self, Lock};
use crate::table::{Key, Row, Table, TableError, TableName};
use crate::write::{Plan, Repair};

/// A later write of the same undo may bring a parent back, so they are looked at again at the end.
#[derive(Default)]
pub struct Orphans {
    candidates: BTreeMap<TableName, (Table, HashSet<Key>)>,
    /// Tables whose rows could not be looked at.
    unknown: BTreeSet<TableName>,
}

impl Orphans {
    pub async fn note(&mut self, sql: &mut Sql, plan: &Plan) -> Result<(), TableError> {
        let Plan { table, hazards, .. } = plan;
        let is_felt = |it: &&Repair| hazards.have_other_relatives(&it.old, &it.new);
        let felt = || plan.repairs.iter().filter(is_felt);
        let returned: Vec<Row> = felt().filter_map(|it| it.new.clone()).collect();
        self.add(sql, table, &returned).await?;

        let removed: Vec<Row> = felt().filter_map(|it| it.old.clone()).collect();
        let inbound = hazards.inbound_keys().unwrap_or_default().iter();
        for name in BTreeSet::from_iter(inbound.map(|key| &key.child)) {
            match self.add_children(sql, name, table, &removed).await {
                Err(TableError::Sql(error)) if !error.is_denied() => return Err(error.into()),
                Err(_) => _ = self.unknown.insert(name.clone()),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    async fn add_children(
        &mut self,
        sql: &mut Sql,
        name: &TableName,
        parent: &Table,
        rows: &[Row],
    ) -> Result<(), TableError> {
        let Some(child) = Table::load(sql, name).await? else {
            return Ok(());
        };
        for (at, key) in child.foreign_keys.iter().enumerate() {
            if key.parent.folded() == parent.name.folded() {
                let children = lookup::children(sql, &child, at, parent, rows).await?;
                let children: Vec<Row> = children.into_iter().map(|it| it.row).collect();
                self.add(sql, &child, &children).await?;
            }
        }
        Ok(())
    }

    async fn add(&mut self, sql: &mut Sql, table: &Table, rows: &[Row]) -> Result<(), TableError> {
        for missing in lookup::missing_parents(sql, table, rows).await? {
            let Some(key) = table.key_of(&rows[missing.of]) else {
                self.unknown.insert(table.name.clone());
                continue;
            };
            let entry = self.candidates.entry(table.name.clone());
            let (_, keys) = entry.or_insert_with(|| (table.clone(), HashSet::new()));
            keys.insert(key);
        }
        Ok(())
    }

    pub async fn warnings(&mut self, sql: &mut Sql) -> Result<Vec<String>, TableError> {
        let unknown =
            |name| format!("rows of {name} could not be looked at, and may have lost their parent");
        let mut warnings: Vec<String> = self.unknown.iter().map(unknown).collect();
        for (name, (table, keys)) in std::mem::take(&mut self.candidates) {
            let rows = lookup::by_keys(sql, &table, &Vec::from_iter(keys), Lock::None).await?;
            let missing = lookup::missing_parents(sql, &table, &rows).await?;
            let orphans = BTreeSet::from_iter(missing.iter().map(|it| it.of));
            if let Some(example) = orphans.first().and_then(|&at| table.key_of(&rows[at])) {
                warnings.push(format!(
                    "the undo leaves rows of {name} without their parent: {} in all, among them {}",
                    orphans.len(),
                    table.key_text(&example)
                ));
            }
        }
        Ok(warnings)
    }
}
