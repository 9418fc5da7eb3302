//! Files the images of one rows event under their keys.

use std::sync::Arc;

use anyhow::{Context, Result};
use protocol::{Field, RowsEvent};

use super::route::Route;
use super::window::KeySide;
use super::{Moment, Suspect, TableId, Window};
use crate::reason::Reason;
use crate::rule::Change;
use crate::table::{Key, Layout, LayoutMismatch};

/// Which tracked keys have not seen this event yet.
#[derive(Clone, Copy)]
pub enum Keys {
    All,
    CaughtUp,
    Behind,
}

#[derive(Clone, Copy)]
pub struct Intent<'a> {
    pub at: &'a Moment,
    pub keys: Keys,
}

/// Records the changes of tracked keys. With `admitted`, all of the event's keys are tracked first
/// and added to it. The inner error says why the rows cannot be told apart.
pub fn take_images(
    window: &mut Window,
    route: &Route,
    rows: &RowsEvent,
    intent: Intent<'_>,
    admitted: Option<&mut Vec<Suspect>>,
) -> Result<Result<(), Arc<Reason>>> {
    match (route, admitted) {
        (Route::Whole(table, layout), admitted) => {
            whole(window, *table, layout, rows, intent, admitted)
        }
        (Route::KeysOnly(table, layouts), Some(admitted)) => {
            for change in rows.changes() {
                let change = change?;
                let mut is_identified = false;
                for keys in layouts.iter().map(|layout| keys_of(layout, change)) {
                    is_identified |= are_whole(&keys, change);
                    let keys = keys.into_iter().flatten();
                    admitted.extend(keys.map(|key| window.admit(*table, key)));
                }
                if !is_identified {
                    return Ok(Err(lacks_key(window, *table, rows)));
                }
            }
            Ok(Ok(()))
        }
        _ => Ok(Ok(())),
    }
}

fn whole(
    window: &mut Window,
    table: TableId,
    layout: &Layout,
    rows: &RowsEvent,
    intent: Intent<'_>,
    mut admitted: Option<&mut Vec<Suspect>>,
) -> Result<Result<(), Arc<Reason>>> {
    for logged in layout.changes(rows) {
        let logged = logged?;
        let keys = keys_of(layout, logged);
        let [old_key, new_key] = &keys;
        if !are_whole(&keys, logged) {
            return Ok(Err(lacks_key(window, table, rows)));
        }
        let same_key = old_key == new_key;
        let [old_key, new_key] = keys;
        let [old, new] = [old_key, new_key.filter(|_| !same_key)].map(|key| {
            let suspect = match &mut admitted {
                Some(admitted) => {
                    let suspect = window.admit(table, key?);
                    admitted.extend((admitted.last() != Some(&suspect)).then_some(suspect));
                    suspect
                }
                None => window.find(table, &key?)?,
            };
            let is_due = match intent.keys {
                Keys::All => true,
                Keys::CaughtUp => window.is_caught_up(suspect),
                Keys::Behind => !window.is_caught_up(suspect),
            };
            is_due.then_some(suspect)
        });
        if old.is_none() && new.is_none() {
            continue;
        }

        let change = match convert(layout, logged) {
            Ok(change) => change,
            Err(mismatch) => return Ok(Err(Reason::from(mismatch).into())),
        };
        for (suspect, side) in [(old, KeySide::Old), (new, KeySide::New)] {
            let Some(suspect) = suspect else { continue };
            window
                .record(suspect, intent.at, &change, (!same_key).then_some(side))
                .context("cannot keep row images in a temporary file; TMPDIR chooses its folder")?;
        }
    }
    Ok(Ok(()))
}

fn are_whole([old, new]: &[Option<Key>; 2], change: protocol::Change<'_>) -> bool {
    old.is_some() == change.before.is_some() && new.is_some() == change.after.is_some()
}

fn lacks_key(window: &Window, table: TableId, rows: &RowsEvent) -> Arc<Reason> {
    let name = &window.table(table).definition.name;
    let place = rows.end_position();
    Reason::ImageLacksKey {
        place,
        name: name.clone(),
    }
    .into()
}

/// The row's key before and after the change.
pub fn keys_of(layout: &Layout, change: protocol::Change<'_>) -> [Option<Key>; 2] {
    match (change.before, change.after) {
        (Some(before), Some(after)) => [layout.key(before), layout.updated_key(before, after)],
        (before, after) => [before, after].map(|image| layout.key(image?)),
    }
}

pub fn convert(layout: &Layout, change: protocol::Change<'_>) -> Result<Change, LayoutMismatch> {
    let (Some(before), Some(after)) = (change.before, change.after) else {
        let row = |image: Option<_>| image.map(|image| layout.row(image)).transpose();
        return Ok(Change {
            before: row(change.before)?,
            after: row(change.after)?,
            blind: false,
        });
    };
    let (old, new) = layout.update(before, after)?;
    let is_edited = |field| matches!(field, Field::JsonDiffs(_));
    let blind = !new.cells().all(|cell| cell.is_known())
        && (after.into_iter().any(is_edited) || layout.lacks_only_stored(&new));
    Ok(Change {
        before: Some(old),
        after: Some(new),
        blind,
    })
}
