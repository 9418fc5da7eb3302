//! A replica's table that differs from the source's in a way that replication accepts: by columns
//! at the end, by a generated invisible key, or by types that the applier converts.

use std::sync::Arc;

use super::conversion::{Conversion, TypeConversions, is_finer, keeps_cells};
use super::definition::{IndexPart, TableKey};
use super::row::Packer;
use super::{Cell, Column, Disagreement, Refusal, Row, RowsByKey, Table, TableName, ValueSource};

#[derive(Debug, PartialEq, Eq)]
pub struct ColumnMapping {
    table: TableName,
    pub source: Table,
    settings: TypeConversions,
    /// One for each column of the replica; `None` for its own.
    feeds: Vec<Option<Feed>>,
}

#[derive(Debug, PartialEq, Eq)]
struct Feed {
    /// A position in the source's table.
    from: usize,
    to: Column,
    conversion: Conversion,
}

impl Table {
    /// The definition that its own server has.
    pub fn as_defined(&self) -> &Table {
        self.defined.as_deref().unwrap_or(self)
    }

    pub fn local_columns(&self) -> Vec<usize> {
        (0..self.columns.len())
            .filter(|&at| self.columns[at].is_local)
            .collect()
    }

    /// The table with these columns left out of all comparing, and so of its key.
    pub fn with_local_columns(&self, local: &[usize]) -> Table {
        let mut table = self.clone();
        table.defined = Some(Arc::new(self.as_defined().clone()));
        for (at, column) in table.columns.iter_mut().enumerate() {
            column.is_local = local.contains(&at);
        }
        table.choose_key();
        table
    }

    /// This, the replica's table, as the applier fills it from the source's.
    pub fn mapped_from(
        &self,
        source: &Table,
        settings: TypeConversions,
    ) -> Result<Table, Box<Disagreement>> {
        self.require_same_versioning(source)?;
        let skipped = |one: &Table, other: &Table| {
            usize::from(one.has_generated_key && !other.has_generated_key)
        };
        let mut feeds = Vec::new();
        for (at, to) in self.columns.iter().enumerate() {
            let from = at
                .checked_sub(skipped(self, source))
                .map(|at| at + skipped(source, self));
            let Some((from, theirs)) =
                from.and_then(|from| Some((from, source.columns.get(from)?)))
            else {
                feeds.push(None);
                continue;
            };
            let conversion = settings.between(theirs, to);
            let conversion =
                conversion.ok_or_else(|| self.column_differs(at, Some(theirs), Some(to)))?;
            feeds.push(Some(Feed {
                from,
                to: to.clone(),
                conversion,
            }));
        }

        let local: Vec<_> = (0..feeds.len()).filter(|&at| feeds[at].is_none()).collect();
        let is_dropped = |at: &usize| feeds.iter().flatten().all(|feed| feed.from != *at);
        let dropped: Vec<_> = (0..source.columns.len()).filter(is_dropped).collect();
        if local.is_empty()
            && dropped.is_empty()
            && self.agrees_with(source).is_ok()
            && feeds
                .iter()
                .flatten()
                .all(|feed| feed.conversion == Conversion::None)
        {
            return Ok(self.clone());
        }
        let (mut table, theirs) = (
            self.with_local_columns(&local),
            source.with_local_columns(&dropped),
        );
        let identity = || {
            table
                .identity
                .iter()
                .filter_map(|&at| Some((at, feeds[at].as_ref()?)))
        };
        if table.is_keyless() != theirs.is_keyless()
            || !identity().map(|(_, it)| &it.from).eq(&theirs.identity)
        {
            return Err(table.key_differs(&theirs));
        }
        for (
            at,
            Feed {
                from,
                to,
                conversion,
            },
        ) in identity()
        {
            let from = &source.columns[*from];
            self.require_nulls_kept(from, to)?;
            if !keeps_cells(&from.data_type, &to.data_type, *conversion) {
                return Err(self.column_differs(at, Some(from), Some(to)));
            }
        }
        table.mapping = Some(Arc::new(ColumnMapping {
            table: self.name.clone(),
            source: source.clone(),
            settings,
            feeds,
        }));
        Ok(table)
    }

    /// The `new` row with the values that the `old` one has in the local columns.
    pub fn keeping_local_values(&self, new: Option<Row>, old: Option<&Row>) -> Option<Row> {
        let has_local = !self.is_keyless() && self.columns.iter().any(|column| column.is_local);
        let (Some(new), Some(old), true) = (&new, old, has_local) else {
            return new;
        };
        let cells = self.columns.iter().zip(new.cells().zip(old.cells()));
        Some(Row::from_cells(cells.map(
            |(column, (new, old))| match column.is_local {
                true if column.is_generated() => Cell::Unknown,
                true => old,
                false => new,
            },
        )))
    }

    /// A column for which the applier may reject the row, or store another value: a NULL where this
    /// server allows none, or a default in a unique index.
    pub fn may_not_take(&self, row: &Row) -> Option<&Column> {
        let is_unique = |at: usize| {
            let mut parts = self.unique_indexes.iter().flat_map(|index| &index.parts);
            parts.any(|part| !matches!(*part, IndexPart::Column { column, .. } if column != at))
        };
        let mut cells = self.columns.iter().zip(row.cells()).enumerate();
        cells.find_map(|(at, (column, cell))| {
            let is_at_risk = match cell {
                Cell::Null => !column.nullable,
                Cell::Unknown => column.is_local && !column.is_auto_increment && is_unique(at),
                Cell::Value(_) => false,
            };
            is_at_risk.then_some(column)
        })
    }

    /// Whether a local column holds more than a generated key.
    pub fn has_local_data(&self) -> bool {
        let columns = self.columns.iter().skip(self.has_generated_key.into());
        columns
            .into_iter()
            .any(|column| column.is_local && !column.is_generated())
    }

    /// A table of just the columns that the source has too, for reading their values.
    pub fn without_local_columns(&self) -> Table {
        let mut table = self.clone();
        table.columns.retain(|column| !column.is_local);
        table.unique_indexes.clear();
        table.choose_key();
        table
    }

    /// The cells that the source has a say in.
    pub fn replicated_part(&self, row: &Row) -> Row {
        let cells = self.columns.iter().zip(row.cells());
        Row::from_cells(cells.filter_map(|(column, cell)| column.is_replicated().then_some(cell)))
    }

    pub fn is_mapped(&self) -> bool {
        self.mapping.is_some()
    }

    /// Whether a statement can store a value in the column that it rounds or trims on the source.
    pub fn may_hold_finer_values(&self, column: usize) -> bool {
        let compare = |mapping: &Arc<ColumnMapping>| {
            let feed = mapping.feeds.get(column)?.as_ref()?;
            let from = &mapping.source.columns[feed.from].data_type;
            Some(is_finer(from, &feed.to.data_type))
        };
        self.mapping.as_ref().and_then(compare) == Some(true)
    }

    /// The source's definition that the mapping was made from.
    pub fn mapped_source(&self) -> Option<&Table> {
        self.mapping.as_ref().map(|mapping| &mapping.source)
    }

    /// Whether the source's cells are this table's as they stand, but for columns that it lacks.
    pub fn takes_cells_unchanged(&self) -> bool {
        let feeds = self.mapping.iter().flat_map(|mapping| &mapping.feeds);
        (0..).zip(feeds).all(|(at, feed)| {
            feed.as_ref()
                .is_some_and(|it| it.from == at && it.conversion == Conversion::None)
        })
    }

    /// A definition by which the source's rows are read in the order of this table's columns.
    pub fn source_view(&self) -> Option<Table> {
        let mapping = self.mapping.as_ref()?;
        let source = &mapping.source;
        let column = |(feed, own): (&Option<Feed>, &Column)| match feed {
            Some(feed) => source.columns[feed.from].clone(),
            None => Column {
                origin: ValueSource::Virtual("NULL".to_owned()),
                ..own.clone()
            },
        };
        let fed_by = |at: &usize| mapping.origin(*at);
        let key: Vec<_> = self.key_columns().iter().filter_map(fed_by).collect();
        let is_key = |parts: &[IndexPart]| {
            let column = |part: &IndexPart| match part {
                IndexPart::Column { column, .. } => Some(*column),
                IndexPart::Expression(_) => None,
            };
            parts.iter().map(column).eq(key.iter().copied().map(Some))
        };
        let index = source
            .unique_indexes
            .iter()
            .find(|it| it.searchable && is_key(&it.parts));
        Some(Table {
            columns: mapping
                .feeds
                .iter()
                .zip(&self.columns)
                .map(column)
                .collect(),
            unique_indexes: Vec::new(),
            foreign_keys: Vec::new(),
            key: index.map(|index| TableKey {
                index: index.clone(),
                columns: self.identity.clone(),
            }),
            identity: self.identity.clone(),
            ..source.clone()
        })
    }

    /// Turns rows that were read by [`Self::source_view`] into this table's.
    pub fn convert_selected(&self, rows: &mut RowsByKey) -> Result<(), Refusal> {
        let Some(mapping) = &self.mapping else {
            return Ok(());
        };
        for row in rows.values_mut() {
            let cells: Vec<_> = row.cells().collect();
            let converted = mapping.convert(|at, _| cells.get(at).copied())?;
            *row = self
                .with_copies(&converted, self.copies_in(row))
                .unwrap_or(converted);
        }
        Ok(())
    }
}

impl ColumnMapping {
    /// Where a column of the replica stands in the source's table.
    pub fn origin(&self, column: usize) -> Option<usize> {
        Some(self.feeds.get(column)?.as_ref()?.from)
    }

    /// What the applier makes of a row of the source.
    pub fn convert_logged(&self, row: &Row) -> Result<Row, Refusal> {
        let cells: Vec<_> = row.cells().collect();
        self.convert(|_, from| cells.get(from).copied())
    }

    /// `cell` is given a column's position on the replica and on the source.
    fn convert<'a>(&self, cell: impl Fn(usize, usize) -> Option<Cell<'a>>) -> Result<Row, Refusal> {
        let mut packer = Packer::default();
        for (at, feed) in self.feeds.iter().enumerate() {
            let cell = feed.as_ref().and_then(|feed| cell(at, feed.from));
            let (Some(feed), Some(Cell::Value(value))) = (feed, cell) else {
                packer.push(cell.unwrap_or(Cell::Unknown));
                continue;
            };
            let (from, to) = (&self.source.columns[feed.from], &feed.to);
            let converted =
                self.settings
                    .convert(&from.data_type, &to.data_type, feed.conversion, value);
            packer.push(Cell::Value(&converted.ok_or_else(|| {
                Refusal::Unconvertible {
                    table: self.table.clone(),
                    column: to.name.clone(),
                    source_has: from.declared_type.clone(),
                    replica_has: to.declared_type.clone(),
                }
            })?));
        }
        Ok(packer.into_row())
    }
}
