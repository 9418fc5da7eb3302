//! Finds where a table's key columns stood before some `ALTER`s.

use std::collections::HashSet;

use crate::statement::Operation;

/// More ways than this for the columns to have stood, and the key counts as lost.
const MAX_ARRANGEMENTS: usize = 4096;

/// A column of the present table.
pub struct PresentColumn<'a> {
    pub name: &'a str,
    /// Its place within the key, if it is part of it.
    pub key_part: Option<usize>,
    /// A new definition cannot have changed what its stored values mean.
    pub survives_redefinition: bool,
}

/// The key's columns before some `ALTER`s.
#[derive(Debug, PartialEq, Eq)]
pub struct FormerKey {
    pub names: Vec<String>,
    /// Every place where they may have stood. A statement does not say where a dropped or moved
    /// column was, so there can be several.
    pub positions: Vec<Vec<usize>>,
}

/// Undoes `alters` to find the key among the `former_count` columns of an old event.
pub fn former_key(
    columns: &[PresentColumn<'_>],
    alters: &[Vec<Operation>],
    former_count: usize,
) -> Option<FormerKey> {
    let mut key: Vec<&PresentColumn<'_>> = columns.iter().collect();
    key.retain(|column| column.key_part.is_some());
    key.sort_by_key(|column| column.key_part);
    let mut names: Vec<String> = key
        .iter()
        .map(|column| column.name.to_lowercase())
        .collect();
    let present: Vec<String> = columns
        .iter()
        .map(|column| column.name.to_lowercase())
        .collect();
    let mut arrangements = HashSet::from([present]);

    for operations in alters.iter().rev() {
        let later_names = names.clone();
        let part = |name: &str| {
            later_names
                .iter()
                .position(|part| *part == name.to_lowercase())
        };
        for operation in operations {
            match operation {
                Operation::PrimaryKeyChanged | Operation::Unclear => return None,
                Operation::AddColumn { name, .. } if part(name).is_some() => return None,
                Operation::ConvertCharset
                    if !key.iter().all(|column| column.survives_redefinition) =>
                {
                    return None;
                }
                Operation::ChangeColumn {
                    old,
                    new,
                    redefined,
                    ..
                } => {
                    if let Some(part) = part(new) {
                        if *redefined && !key[part].survives_redefinition {
                            return None;
                        }
                        names[part] = old.to_lowercase();
                    }
                }
                _ => {}
            }
        }
        arrangements = arrangements
            .iter()
            .map(|later| undo(later, operations))
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect();
        if arrangements.len() > MAX_ARRANGEMENTS {
            return None;
        }
    }

    // An event can have more columns than the definition shows, but never fewer.
    let mut positions: Vec<Vec<usize>> = arrangements
        .iter()
        .filter(|arrangement| arrangement.len() <= former_count)
        .filter_map(|arrangement| {
            let position = |name| arrangement.iter().position(|column| column == name);
            names.iter().map(position).collect()
        })
        .collect();
    positions.sort();
    positions.dedup();
    (!positions.is_empty()).then_some(FormerKey { names, positions })
}

/// Every order of columns that one `ALTER` could have turned into `later`.
fn undo(later: &[String], operations: &[Operation]) -> Option<Vec<Vec<String>>> {
    let mut kept: Vec<Option<String>> = later.iter().cloned().map(Some).collect();
    let place = |name: &str| {
        later
            .iter()
            .position(|column| *column == name.to_lowercase())
    };
    // Columns whose former place is unknown, and whether they may not have existed at all.
    let mut loose = Vec::new();
    for operation in operations {
        match operation {
            Operation::AddColumn {
                name, conditional, ..
            } => {
                kept[place(name)?] = None;
                if *conditional {
                    loose.push((name.to_lowercase(), true));
                }
            }
            Operation::DropColumn { name, conditional } => {
                loose.push((name.to_lowercase(), *conditional));
            }
            Operation::ChangeColumn {
                old,
                new,
                moved,
                conditional,
                ..
            } => match place(new) {
                None if *conditional => {}
                found => {
                    kept[found?] = moved.is_none().then(|| old.to_lowercase());
                    if moved.is_some() {
                        loose.push((old.to_lowercase(), false));
                    }
                }
            },
            _ => {}
        }
    }

    let mut orders = vec![kept.into_iter().flatten().collect::<Vec<_>>()];
    for (name, optional) in loose {
        let mut widened = if optional { orders.clone() } else { Vec::new() };
        for order in &orders {
            widened.extend((0..=order.len()).map(|position| {
                let mut order = order.clone();
                order.insert(position, name.clone());
                order
            }));
            if widened.len() > MAX_ARRANGEMENTS {
                return None;
            }
        }
        orders = widened;
    }
    Some(orders)
}
