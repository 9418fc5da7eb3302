//! The optional fields that end a table map: a type byte, a length and a value each.
//!
//! Most list something for only the columns of a certain class, and the servers differ on
//! which columns those are.

use super::{Column, ColumnType, KeyPart};
use crate::cursor::Cursor;
use crate::event::format::MapDialect;

const SIGNEDNESS: u8 = 1;
const DEFAULT_CHARSET: u8 = 2;
const COLUMN_CHARSET: u8 = 3;
const COLUMN_NAME: u8 = 4;
const SET_LABELS: u8 = 5;
const ENUM_LABELS: u8 = 6;
const SIMPLE_PRIMARY_KEY: u8 = 8;
const PREFIXED_PRIMARY_KEY: u8 = 9;
const LABEL_DEFAULT_CHARSET: u8 = 10;
const LABEL_COLUMN_CHARSET: u8 = 11;
const VISIBILITY: u8 = 12;
pub(crate) const VECTOR_DIMENSIONS: u8 = 13;

/// Fills in the columns, and gives the primary key if it is logged.
pub(super) fn read(
    mut input: Cursor<'_>,
    columns: &mut [Column],
    dialect: MapDialect,
) -> Option<Option<Vec<KeyPart>>> {
    use ColumnType::*;
    let numeric = |of| match of {
        Int { .. } | Float | Double | Decimal { .. } => true,
        Year => dialect.year_has_sign,
        _ => false,
    };
    let textual = |of| match of {
        Char { .. } | VarChar { .. } | Blob { .. } | Vector { .. } => true,
        CompressedVarChar { .. } | CompressedBlob { .. } => true,
        Geometry { .. } => dialect.is_mariadb,
        _ => false,
    };
    let is_enum = |of| matches!(of, Enum { .. });
    let is_set = |of| matches!(of, Set { .. });
    let is_vector = |of| matches!(of, Vector { .. });
    let labelled = |of| is_enum(of) || is_set(of);

    let mut primary_key = None;
    let mut seen = [false; 256];
    while let Some(field) = input.u8() {
        let value = Cursor(input.packed_bytes()?);
        if std::mem::replace(&mut seen[usize::from(field)], true) {
            return None;
        }
        match field {
            SIGNEDNESS => flags(value, class(columns, numeric), |of| &mut of.unsigned)?,
            VISIBILITY => flags(value, class(columns, |_| true), |of| &mut of.visible)?,
            DEFAULT_CHARSET => default_collation(value, class(columns, textual))?,
            COLUMN_CHARSET => each(value, class(columns, textual), collation)?,
            LABEL_DEFAULT_CHARSET => default_collation(value, class(columns, labelled))?,
            LABEL_COLUMN_CHARSET => each(value, class(columns, labelled), collation)?,
            COLUMN_NAME => each(value, class(columns, |_| true), name)?,
            SET_LABELS => each(value, class(columns, is_set), labels)?,
            ENUM_LABELS => each(value, class(columns, is_enum), labels)?,
            VECTOR_DIMENSIONS => each(value, class(columns, is_vector), dimensions)?,
            SIMPLE_PRIMARY_KEY => primary_key = Some(key(value, columns.len(), false)?),
            PREFIXED_PRIMARY_KEY => primary_key = Some(key(value, columns.len(), true)?),
            _ => {}
        }
    }
    Some(primary_key)
}

fn class(columns: &mut [Column], includes: impl Fn(ColumnType) -> bool) -> Vec<&mut Column> {
    let all = columns.iter_mut();
    all.filter(|column| includes(column.column_type)).collect()
}

/// One bit per column, from the highest bit down.
fn flags(
    value: Cursor<'_>,
    columns: Vec<&mut Column>,
    flag: impl Fn(&mut Column) -> &mut Option<bool>,
) -> Option<()> {
    if value.len() != columns.len().div_ceil(8) {
        return None;
    }
    for (index, column) in columns.into_iter().enumerate() {
        *flag(column) = Some(value.0[index / 8] << (index % 8) & 0x80 != 0);
    }
    Some(())
}

/// One item per column, and nothing more.
fn each(
    mut value: Cursor<'_>,
    columns: Vec<&mut Column>,
    item: impl Fn(&mut Cursor<'_>, &mut Column) -> Option<()>,
) -> Option<()> {
    for column in columns {
        item(&mut value, column)?;
    }
    value.is_empty().then_some(())
}

/// The commonest collation, then the index and collation of each exception.
fn default_collation(mut value: Cursor<'_>, mut columns: Vec<&mut Column>) -> Option<()> {
    let default = value.packed()?.try_into().ok()?;
    for column in &mut columns {
        column.collation = Some(default);
    }
    while !value.is_empty() {
        let column = columns.get_mut(value.packed_usize()?)?;
        collation(&mut value, column)?;
    }
    Some(())
}

fn collation(value: &mut Cursor<'_>, column: &mut Column) -> Option<()> {
    column.collation = Some(value.packed()?.try_into().ok()?);
    Some(())
}

fn dimensions(value: &mut Cursor<'_>, column: &mut Column) -> Option<()> {
    column.dimensions = Some(value.packed()?.try_into().ok()?);
    Some(())
}

fn name(value: &mut Cursor<'_>, column: &mut Column) -> Option<()> {
    column.name = Some(String::from_utf8_lossy(value.packed_bytes()?).into());
    Some(())
}

fn labels(value: &mut Cursor<'_>, column: &mut Column) -> Option<()> {
    let count = u16::try_from(value.packed()?).ok()?;
    let labels = (0..count).map(|_| value.packed_bytes().map(Box::from));
    column.labels = Some(labels.collect::<Option<_>>()?);
    Some(())
}

fn key(mut value: Cursor<'_>, columns: usize, has_prefixes: bool) -> Option<Vec<KeyPart>> {
    let mut parts = Vec::new();
    while !value.is_empty() && parts.len() < columns {
        let column = value.packed_usize().filter(|&column| column < columns)?;
        let prefix = if has_prefixes {
            value.packed_usize()?
        } else {
            0
        };
        parts.push(KeyPart { column, prefix });
    }
    value.is_empty().then_some(parts)
}
