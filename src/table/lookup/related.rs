//! The rows that share a unique value with given rows, or are their parents or children.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use super::run;
use crate::connection::{Sql, SqlError, TextRow};
use crate::table::column::Size;
use crate::table::condition::{self, UniqueValues};
use crate::table::definition::NO_SUCH_TABLE;
use crate::table::{DataType, Key, Refusal, Row, Table, TableError, select};

/// Each row found is tested against every condition of its query.
const CONDITIONS_PER_QUERY: usize = 50;

/// Of one table, and for so many parents at once.
const MOST_CHILDREN: usize = 200_000;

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

#[derive(Clone, Debug)]
pub struct Child {
    /// An index into the rows given.
    pub of: usize,
    /// It may lack large values that are no part of a key.
    pub row: Row,
}

/// The server's rows that hold a unique value of one of these rows, as the server compares them.
/// The key counts as a unique value, so a row that is already there collides with itself.
pub async fn colliding(
    sql: &mut Sql,
    table: &Table,
    rows: &[Row],
) -> Result<Vec<Collision>, TableError> {
    let mut search = ConditionQuery::for_keys(sql, table);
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
        let from = table.all_rows() + &index.hint();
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
    let mut search = ConditionQuery::for_keys(sql, parent);
    search.add(
        &parent.name.quoted(),
        parent_conditions(child, foreign_key, rows)?,
    );
    search.keys(sql, parent).await
}

/// The rows of `child` that refer to these rows of `parent` by one foreign key.
pub async fn children(
    sql: &mut Sql,
    child: &Table,
    foreign_key: usize,
    parent: &Table,
    rows: &[Row],
) -> Result<Vec<Child>, TableError> {
    let is_wanted = |at: usize| {
        let is_large = matches!(
            child.columns[at].data_type,
            DataType::String {
                size: Size::Blob { .. },
                ..
            } | DataType::Json
                | DataType::Geometry
                | DataType::Vector
        );
        // A key that only the replica has does not identify the row on the source.
        !is_large || child.identity.contains(&at) || child.has_generated_key
    };
    let condition =
        |row| condition::for_children(child, foreign_key, parent, &parent.cells_of(row)?);
    let conditions: Vec<_> = rows.iter().map(condition).collect::<Result<_, _>>()?;
    let mut search = ConditionQuery::new(sql, select::partial_list(child, is_wanted));
    search.add(&child.name.quoted(), conditions);
    let mut found = Vec::new();
    for (query, owners) in search.queries.iter().zip(&search.owners) {
        let room = MOST_CHILDREN.saturating_sub(found.len());
        let selected = sql.rows(&format!("{query} LIMIT {}", room + 1)).await?;
        if selected.len() > room {
            return Err(Refusal::TooManyChildren {
                table: child.name.clone(),
                limit: MOST_CHILDREN,
            }
            .into());
        }
        for selected in selected {
            let row = select::read_partial(child, &selected, is_wanted)?;
            found.extend(matched(&selected, owners).map(|of| Child {
                of,
                row: row.clone(),
            }));
        }
    }
    Ok(found)
}

/// The given rows whose conditions a row that was found meets.
fn matched<'a>(
    selected: &'a TextRow,
    owners: &'a [Vec<usize>],
) -> impl Iterator<Item = usize> + 'a {
    let flags = selected
        .bytes(selected.names().len() - 1)
        .unwrap_or_default();
    let met = flags.iter().zip(owners).filter(|(flag, _)| **flag == b'1');
    met.flat_map(|(_, rows)| rows).copied()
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

    fn for_keys(sql: &Sql, table: &Table) -> Self {
        Self::new(
            sql,
            select::partial_list(table, |at| table.identity.contains(&at)),
        )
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
                "SELECT {},CONCAT(({}) IS TRUE) AS met FROM {from} WHERE {}",
                self.list,
                group.join(") IS TRUE,("),
                group.join(" OR "),
            ));
        }
    }

    /// Each row found, after the given rows that it matches.
    async fn matches(self, sql: &mut Sql) -> Result<Vec<(Vec<usize>, TextRow)>, SqlError> {
        let mut matches = Vec::new();
        for (found, owners) in run(sql, &self.queries).await?.into_iter().zip(&self.owners) {
            for selected in found {
                matches.push((matched(&selected, owners).collect(), selected));
            }
        }
        Ok(matches)
    }

    async fn keys(self, sql: &mut Sql, table: &Table) -> Result<Vec<Collision>, TableError> {
        let mut collisions = IndexSet::new();
        for (rows, selected) in self.matches(sql).await? {
            let row = select::read_partial(table, &selected, |at| table.identity.contains(&at))?;
            let key = table
                .key_of(&row)
                .ok_or_else(|| Refusal::JsonWithoutKey(table.name.clone()))?;
            collisions.extend(rows.into_iter().map(|with| Collision {
                with,
                key: key.clone(),
            }));
        }
        Ok(collisions.into_iter().collect())
    }
}
