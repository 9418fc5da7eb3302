//! Reads rows by their keys, and finds the rows that others collide with or depend on.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::condition::{self, UniqueValues};
use super::definition::NO_SUCH_TABLE;
use super::select::{self, Leaf, LeafTypes, Reading};
use super::{Key, Refusal, Row, Table, TableError};
use crate::connection::{Sql, SqlError, TextRow};

/// Each row found is tested against every condition of its query.
const CONDITIONS_PER_QUERY: usize = 50;
const LEAVES_PER_QUERY: usize = 4000;
/// How often a row's JSON may change between two of our queries before we give up.
const MAX_JSON_CHANGES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    None,
    /// MySQL 5.7 has no NOWAIT; there the session's lock timeout applies.
    ForUpdateNoWait,
}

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

/// The rows that the server finds under these keys, each once and in no particular order. A row
/// may spell its key otherwise than it was asked for.
pub async fn by_keys(
    sql: &mut Sql,
    table: &Table,
    keys: &[Key],
    lock: Lock,
) -> Result<Vec<Row>, TableError> {
    let reader = RowReader::new(sql, table, lock)?;
    let mut found = IndexMap::new();
    let mut unsettled = IndexMap::new();
    for selected in run(sql, &reader.queries(keys, &[])?)
        .await?
        .into_iter()
        .flatten()
    {
        let key = reader.key_of(&selected)?;
        match select::read_row(table, &selected, &LeafTypes::new())? {
            Reading::Exact(row) => drop(found.insert(key, row)),
            Reading::Lacks(leaves) => drop(unsettled.insert(key, Unsettled::new(leaves))),
        }
    }
    while !unsettled.is_empty() {
        unsettled = reader.ask_types(sql, unsettled, &mut found).await?;
    }
    Ok(found.into_values().collect())
}

/// A row whose JSON has leaves of unknown type.
struct Unsettled {
    lacking: Vec<Leaf>,
    types: LeafTypes,
    /// The version of the row that `types` describes.
    version: Option<Vec<Option<Vec<u8>>>>,
    changes: usize,
}

impl Unsettled {
    fn new(lacking: Vec<Leaf>) -> Self {
        Self {
            lacking,
            types: LeafTypes::new(),
            version: None,
            changes: 0,
        }
    }

    fn next_leaves(&self) -> &[Leaf] {
        self.lacking
            .get(..LEAVES_PER_QUERY)
            .unwrap_or(&self.lacking)
    }

    /// Takes in a row that was selected with the types of [`Self::next_leaves`] at its end.
    fn learn(&mut self, selected: &TextRow) {
        let mut cells = selected.clone().into_cells();
        let names = cells.pop().flatten().unwrap_or_default();
        if self.version.as_ref() != Some(&cells) {
            self.types.clear();
            self.version = Some(cells);
            self.changes += 1;
        }
        let answers = names.split(|&byte| byte == b',').map(<[u8]>::to_vec);
        let asked = self.next_leaves().to_vec();
        self.types.extend(asked.into_iter().zip(answers));
    }
}

struct RowReader<'a> {
    table: &'a Table,
    from: String,
    locking_clause: &'static str,
    max_bytes: usize,
}

impl<'a> RowReader<'a> {
    fn new(sql: &Sql, table: &'a Table, lock: Lock) -> Result<Self, Refusal> {
        Ok(Self {
            table,
            from: table.name.quoted() + &table.usable_key()?.index.hint(),
            locking_clause: match lock {
                Lock::None => "",
                Lock::ForUpdateNoWait if sql.dialect().has_nowait() => " FOR UPDATE NOWAIT",
                Lock::ForUpdateNoWait => " FOR UPDATE",
            },
            max_bytes: condition_budget(sql),
        })
    }

    fn queries(&self, keys: &[Key], leaves: &[Leaf]) -> Result<Vec<String>, Refusal> {
        let Self {
            table,
            from,
            locking_clause,
            max_bytes,
        } = self;
        let mut list = select::row_list(table);
        if !leaves.is_empty() {
            list.push_str(",CONCAT_WS(','");
            for Leaf { column, path } in leaves {
                let type_name = path.type_in(&table.columns[*column].quoted());
                list.push_str(&format!(",IFNULL({type_name},'')"));
            }
            list.push_str(") AS leaf_types");
        }
        let conditions = condition::for_keys(table, keys, *max_bytes, !locking_clause.is_empty())?;
        let query =
            |condition| format!("SELECT {list} FROM {from} WHERE {condition}{locking_clause}");
        Ok(conditions.into_iter().map(query).collect())
    }

    fn key_of(&self, selected: &TextRow) -> Result<Key, Refusal> {
        select::read_key(
            self.table,
            selected,
            self.table.key_columns().iter().copied(),
        )
    }

    /// Selects the rows again along with the types, so that both are of one moment. Rows of one
    /// shape share a query. Returns those that still lack types.
    async fn ask_types(
        &self,
        sql: &mut Sql,
        mut rows: IndexMap<Key, Unsettled>,
        found: &mut IndexMap<Key, Row>,
    ) -> Result<IndexMap<Key, Unsettled>, TableError> {
        let mut shapes = IndexMap::<_, Vec<Key>>::new();
        for (key, row) in &rows {
            shapes
                .entry(row.next_leaves())
                .or_default()
                .push(key.clone());
        }
        let mut queries = Vec::new();
        for (leaves, keys) in shapes {
            queries.extend(self.queries(&keys, leaves)?);
        }
        let mut remaining = IndexMap::new();
        for selected in run(sql, &queries).await?.into_iter().flatten() {
            let key = self.key_of(&selected)?;
            let unsettled = || Refusal::JsonUnsettled(self.table.name.clone());
            let mut row = rows.swap_remove(&key).ok_or_else(unsettled)?;
            row.learn(&selected);
            match select::read_row(self.table, &selected, &row.types)? {
                Reading::Exact(exact) => drop(found.insert(key, exact)),
                Reading::Lacks(_) if row.changes > MAX_JSON_CHANGES => {
                    return Err(unsettled().into());
                }
                Reading::Lacks(lacking) => {
                    drop(remaining.insert(key, Unsettled { lacking, ..row }))
                }
            }
        }
        Ok(remaining)
    }
}

/// The server's rows that hold a unique value of one of these rows, as the server compares them.
/// The key counts as a unique value, so a row that is already there collides with itself.
pub async fn colliding(
    sql: &mut Sql,
    table: &Table,
    rows: &[Row],
) -> Result<Vec<Collision>, TableError> {
    table.require_key()?;
    let mut search = Search::new(sql, select::key_list(table));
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
        let mut search = Search::new(sql, "1".to_owned());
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
    let mut search = Search::new(sql, select::key_list(parent));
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
struct Search {
    list: String,
    max_bytes: usize,
    queries: Vec<String>,
    /// For each query and each of its conditions, the given rows that it stands for.
    owners: Vec<Vec<Vec<usize>>>,
}

impl Search {
    fn new(sql: &Sql, list: String) -> Self {
        Self {
            list,
            max_bytes: condition_budget(sql),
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
        let mut collisions = indexmap::IndexSet::new();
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

/// The room for conditions in one query. A search spells each of them twice.
pub(super) fn condition_budget(sql: &Sql) -> usize {
    sql.max_packet() / 4
}

/// Sends the statements in as few round trips as the server's packet size allows.
pub(super) async fn run(
    sql: &mut Sql,
    statements: &[String],
) -> Result<Vec<Vec<TextRow>>, SqlError> {
    let mut results = Vec::new();
    for group in condition::groups(statements, usize::MAX, sql.max_packet() / 2) {
        results.extend(sql.batch(&group.join(";")).await?);
    }
    Ok(results)
}
