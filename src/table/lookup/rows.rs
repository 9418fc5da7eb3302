//! Whole rows by their keys. JSON may take further queries, for the types of its scalars.

use indexmap::IndexMap;

use super::{copies, run};
use crate::connection::{Sql, TextRow};
use crate::table::select::{self, Leaf, LeafTypes, SelectedRow};
use crate::table::{Key, Refusal, Row, Table, TableError, condition};

pub const LEAVES_PER_QUERY: usize = 4000;
/// How often a row's JSON may change between two of our queries before we give up.
pub const MAX_JSON_CHANGES: usize = 20;

type FoundRows = IndexMap<Key, Row, foldhash::fast::RandomState>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    None,
    /// MySQL 5.7 has no NOWAIT; there the session's lock timeout applies.
    ForUpdateNoWait,
}

/// The rows that the server finds under these keys, each once and in no particular order. A row
/// may spell its key otherwise than it was asked for. A table without a key is never locked, as that
/// would lock all of it.
pub async fn by_keys(
    sql: &mut Sql,
    table: &Table,
    keys: &[Key],
    lock: Lock,
) -> Result<Vec<Row>, TableError> {
    let mut found = by_keys_of_each(sql, &[(table, keys)], lock).await?;
    Ok(found.pop().unwrap_or_default())
}

/// [`by_keys`] for several tables, in one round trip.
pub async fn by_keys_of_each(
    sql: &mut Sql,
    wanted: &[(&Table, &[Key])],
    lock: Lock,
) -> Result<Vec<Vec<Row>>, TableError> {
    let (mut readers, mut queries) = (Vec::new(), Vec::new());
    for &(table, keys) in wanted.iter().filter(|(table, _)| !table.is_keyless()) {
        let reader = RowReader::new(sql, table, lock)?;
        let own = reader.queries(keys, &[])?;
        readers.push((reader, own.len()));
        queries.extend(own);
    }
    let mut results = run(sql, &queries).await?.into_iter();
    let (mut readers, mut found) = (readers.into_iter().peekable(), Vec::new());
    for &(table, keys) in wanted {
        found.push(match readers.next_if(|_| !table.is_keyless()) {
            Some((reader, count)) => {
                let selected: Vec<TextRow> = results.by_ref().take(count).flatten().collect();
                read_rows(sql, &reader, selected).await?
            }
            None if keys.is_empty() && lock == Lock::None => Vec::new(),
            None => copies::count(sql, table, keys).await?,
        });
    }
    Ok(found)
}

async fn read_rows(
    sql: &mut Sql,
    reader: &RowReader<'_>,
    selected: Vec<TextRow>,
) -> Result<Vec<Row>, TableError> {
    let table = reader.table;
    let mut found = FoundRows::with_capacity_and_hasher(selected.len(), Default::default());
    let mut unsettled = IndexMap::new();
    for selected in selected {
        let key = select::read_key(table, &selected)?;
        match select::read_row(table, &selected, &LeafTypes::new())? {
            SelectedRow::Exact(row) => drop(found.insert(key, row)),
            SelectedRow::Lacks(leaves) => {
                let asking = reader.first_of(leaves);
                unsettled.insert(
                    key,
                    Unsettled {
                        asking,
                        ..Unsettled::default()
                    },
                );
            }
        }
    }
    while !unsettled.is_empty() {
        unsettled = reader.ask_types(sql, unsettled, &mut found).await?;
    }
    Ok(found.into_values().collect())
}

/// A row whose JSON has leaves of unknown type.
#[derive(Default)]
struct Unsettled {
    /// The leaves to ask about next.
    asking: Vec<Leaf>,
    types: LeafTypes,
    /// The version of the row that `types` describes.
    version: Option<Vec<Option<Vec<u8>>>>,
    changes: usize,
}

impl Unsettled {
    /// Takes in a row that was selected with the types of the leaves asked about at its end.
    fn learn(&mut self, selected: &TextRow) {
        let mut cells = selected.clone().into_cells();
        let names = cells.pop().flatten().unwrap_or_default();
        if self.version.as_ref() != Some(&cells) {
            self.types.clear();
            self.version = Some(cells);
            self.changes += 1;
        }
        let answers = names.split(|&byte| byte == b',').map(<[u8]>::to_vec);
        self.types.extend(self.asking.drain(..).zip(answers));
    }
}

struct RowReader<'a> {
    table: &'a Table,
    from: String,
    locking_clause: &'static str,
    max_packet: usize,
}

impl<'a> RowReader<'a> {
    fn new(sql: &Sql, table: &'a Table, lock: Lock) -> Result<Self, Refusal> {
        Ok(Self {
            table,
            from: table.all_rows() + &table.usable_key()?.index.hint(),
            locking_clause: match lock {
                Lock::None => "",
                // The server takes a read of past rows for no write. This too keeps them as they are.
                Lock::ForUpdateNoWait if table.is_system_versioned() => {
                    " LOCK IN SHARE MODE NOWAIT"
                }
                Lock::ForUpdateNoWait if sql.dialect().has_nowait() => " FOR UPDATE NOWAIT",
                Lock::ForUpdateNoWait => " FOR UPDATE",
            },
            max_packet: sql.max_packet(),
        })
    }

    fn queries(&self, keys: &[Key], leaves: &[Leaf]) -> Result<Vec<String>, Refusal> {
        let Self {
            table,
            from,
            locking_clause,
            max_packet,
        } = self;
        let list = select::row_list_with_types(table, leaves);
        let conditions = condition::for_keys(table, keys, *max_packet, !locking_clause.is_empty())?;
        let query =
            |condition| format!("SELECT {list} FROM {from} WHERE {condition}{locking_clause}");
        Ok(conditions.into_iter().map(query).collect())
    }

    /// As many leaves as one query can ask about.
    fn first_of(&self, mut leaves: Vec<Leaf>) -> Vec<Leaf> {
        let mut bytes = 0;
        let fitting = leaves.iter().take(LEAVES_PER_QUERY).take_while(|leaf| {
            bytes += leaf.type_expression(self.table).len();
            bytes <= condition::budget(self.max_packet)
        });
        leaves.truncate(fitting.count().max(1));
        leaves
    }

    /// Selects the rows again along with the types, so that both are of one moment. Rows of one
    /// shape share a query. Returns those that still lack types.
    async fn ask_types(
        &self,
        sql: &mut Sql,
        mut rows: IndexMap<Key, Unsettled>,
        found: &mut FoundRows,
    ) -> Result<IndexMap<Key, Unsettled>, TableError> {
        let mut shapes = IndexMap::<_, Vec<Key>>::new();
        for (key, row) in &rows {
            shapes.entry(&row.asking).or_default().push(key.clone());
        }
        let mut queries = Vec::new();
        for (leaves, keys) in shapes {
            queries.extend(self.queries(&keys, leaves)?);
        }
        let mut remaining = IndexMap::new();
        for selected in run(sql, &queries).await?.into_iter().flatten() {
            let key = select::read_key(self.table, &selected)?;
            let unsettled = || Refusal::JsonUnsettled(self.table.name.clone());
            let mut row = rows.swap_remove(&key).ok_or_else(unsettled)?;
            row.learn(&selected);
            match select::read_row(self.table, &selected, &row.types)? {
                SelectedRow::Exact(exact) => drop(found.insert(key, exact)),
                SelectedRow::Lacks(_) if row.changes > MAX_JSON_CHANGES => {
                    return Err(unsettled().into());
                }
                SelectedRow::Lacks(leaves) => {
                    row.asking = self.first_of(leaves);
                    remaining.insert(key, row);
                }
            }
        }
        Ok(remaining)
    }
}
