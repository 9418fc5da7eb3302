//! The rows that share a unique value with given rows, or are their parents.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use super::run;
use crate::connection::{Sql, SqlError, TextRow};
use crate::table::condition::{self, UniqueValues};
use crate::table::definition::NO_SUCH_TABLE;
use crate::table::{Key, Refusal, Row, Table, TableError, select};

/// Each row found is tested against every condition of its query.
const CONDITIONS_PER_QUERY: usize = 50;

/// A row on the server that matches one of the rows given.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Collision {
    /// An index into the rows given.
    pub with: usize,
    pub key: Key,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MissingParent {
    /// An index into the rows given.
    pub of: usize,
    /// An index into [`Table::foreign_keys`].
    pub foreign_key: usize,
}

/// The server's rows that hold a unique value of one of these rows, as the server compares them.
/// The key counts as a unique value, so a row that is already there collides with itself.
pub async fn colliding(
    sql: &mut Sql,
    table: &Table,
    rows: &[Row],
) -> Result<Vec<Collision>, TableError> {
    table.require_key()?;
    let mut search = ConditionQuery::new(sql, select::key_list(table));
    let dialect = sql.dialect();
    let values = rows.iter().map(|row| {
        let cells = table.cells_of(row)?;
        Ok(UniqueValues {
            table,
            cells,
            dialect,
        })
    });
    let values: Vec<_> = values.collect::<Result<_, Refusal>>()?;
    for index in &table.unique_indexes {
        let from = table.name.quoted() + &index.hint();
        search.add(&from, values.iter().map(|row| row.condition(index)));
    }
    search.keys(sql, table).await
}

/// The foreign keys of these rows that lead to no row on the server.
pub async fn missing_parents(
    sql: &mut Sql,
    table: &Table,
    rows: &[Row],
) -> Result<Vec<MissingParent>, TableError> {
    let mut missing = Vec::new();
    for (foreign_key, key) in table.foreign_keys.iter().enumerate() {
        let conditions = parent_conditions(table, foreign_key, rows)?;
        let mut search = ConditionQuery::new(sql, "1".to_owned());
        search.add(&key.parent.quoted(), conditions.iter().cloned());
        let satisfied: HashSet<_> = match search.matches(sql).await {
            Ok(matches) => matches.into_iter().flat_map(|(rows, _)| rows).collect(),
            Err(error) if error.code() == Some(NO_SUCH_TABLE) => HashSet::new(),
            Err(error) => return Err(error.into()),
        };
        let orphans =
            (0..rows.len()).filter(|of| conditions[*of].is_some() && !satisfied.contains(of));
        missing.extend(orphans.map(|of| MissingParent { of, foreign_key }));
    }
    Ok(missing)
}

/// The keys of the rows in `parent` that one foreign key of these rows of `child` leads to.
pub async fn parent_keys(
    sql: &mut Sql,
    child: &Table,
    foreign_key: usize,
    parent: &Table,
    rows: &[Row],
) -> Result<Vec<Collision>, TableError> {
    parent.require_key()?;
    let mut search = ConditionQuery::new(sql, select::key_list(parent));
    search.add(
        &parent.name.quoted(),
        parent_conditions(child, foreign_key, rows)?,
    );
    search.keys(sql, parent).await
}

fn parent_conditions(
    table: &Table,
    foreign_key: usize,
    rows: &[Row],
) -> Result<Vec<Option<String>>, Refusal> {
    let condition = |row| {
        Ok(condition::for_parent(
            table,
            foreign_key,
            &table.cells_of(row)?,
        ))
    };
    rows.iter().map(condition).collect()
}

/// Queries that tell, for each row that they find, which of their conditions it meets.
struct ConditionQuery {
    list: String,
    max_bytes: usize,
    queries: Vec<String>,
    /// For each query and each of its conditions, the given rows that it stands for.
    owners: Vec<Vec<Vec<usize>>>,
}

impl ConditionQuery {
    fn new(sql: &Sql, list: String) -> Self {
        Self {
            list,
            max_bytes: condition::budget(sql.max_packet()),
            queries: Vec::new(),
            owners: Vec::new(),
        }
    }

    /// Takes a condition, or none, for each given row.
    fn add(&mut self, from: &str, conditions: impl IntoIterator<Item = Option<String>>) {
        let mut distinct = IndexMap::<String, Vec<usize>>::new();
        for (row, condition) in conditions.into_iter().enumerate() {
            // A collision that is too large to look for makes the server reject the write.
            if let Some(condition) = condition.filter(|text| text.len() <= self.max_bytes) {
                distinct.entry(condition).or_default().push(row);
            }
        }
        let (conditions, owners): (Vec<_>, Vec<_>) = distinct.into_iter().unzip();
        let mut owners = owners.into_iter();
        for group in condition::groups(&conditions, CONDITIONS_PER_QUERY, self.max_bytes) {
            self.owners
                .push(owners.by_ref().take(group.len()).collect());
            self.queries.push(format!(
                "SELECT CONCAT(({}) IS TRUE) AS met,{} FROM {from} WHERE {}",
                group.join(") IS TRUE,("),
                self.list,
                group.join(" OR "),
            ));
        }
    }

    /// Each row found, after the given rows that it matches.
    async fn matches(self, sql: &mut Sql) -> Result<Vec<(Vec<usize>, TextRow)>, SqlError> {
        let mut matches = Vec::new();
        for (found, owners) in run(sql, &self.queries).await?.into_iter().zip(&self.owners) {
            for selected in found {
                let flags = selected.bytes(0).unwrap_or_default().iter().zip(owners);
                let met = flags.filter(|(flag, _)| **flag == b'1');
                let rows = met.flat_map(|(_, rows)| rows).copied().collect();
                matches.push((rows, selected));
            }
        }
        Ok(matches)
    }

    async fn keys(self, sql: &mut Sql, table: &Table) -> Result<Vec<Collision>, TableError> {
        let mut collisions = IndexSet::new();
        for (rows, selected) in self.matches(sql).await? {
            let key = select::read_key(table, &selected, 1..)?;
            collisions.extend(rows.into_iter().map(|with| Collision {
                with,
                key: key.clone(),
            }));
        }
        Ok(collisions.into_iter().collect())
    }
}
