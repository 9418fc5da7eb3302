//! The points of the binlog at which rows may have changed without leaving images.

use std::collections::HashMap;
use std::sync::Arc;

use super::Moment;
use crate::rule::Opacity;
use crate::table::TableName;

/// Beyond this many points in one scope, the rest are kept as one opaque stretch.
const POINTS_PER_SCOPE: usize = 1024;

/// The tables that an opaque event may have written.
///
/// Names are folded to lower case, which can only make more tables opaque.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Table(TableName),
    Schema(Arc<str>),
    Everything,
}

impl Scope {
    pub fn table(name: &TableName) -> Self {
        Self::Table(name.folded())
    }

    pub fn schema(name: &str) -> Self {
        Self::Schema(name.to_lowercase().into())
    }

    /// The scopes that include a table.
    pub fn around(name: &TableName) -> [Self; 3] {
        [
            Self::table(name),
            Self::schema(&name.schema),
            Self::Everything,
        ]
    }
}

#[derive(Clone, Debug)]
pub struct Point {
    pub at: Moment,
    pub what: Opacity,
}

#[derive(Default)]
struct Points {
    /// Of those that the replica applied long ago, only the latest can matter.
    settled: Option<Point>,
    later: Vec<Point>,
    /// Points between the last two of `later` were left out.
    elided: bool,
}

#[derive(Default)]
pub struct OpaqueLog {
    scopes: HashMap<Scope, Points>,
}

impl OpaqueLog {
    /// Points must be added in binlog order.
    pub fn add(&mut self, scope: Scope, mut point: Point, long_applied: bool) {
        let points = self.scopes.entry(scope).or_default();
        if long_applied && points.later.is_empty() {
            // What an earlier one did on the source alone is still so.
            let earlier = points.settled.as_ref().and_then(|it| it.at.stamp.filtered);
            point.at = point.at.filtered_by(earlier);
            points.settled = Some(point);
            return;
        }
        if points.later.len() == POINTS_PER_SCOPE {
            points.later.pop();
            points.elided = true;
            // It now stands for points of every kind.
            if let Some(last) = points.later.last_mut() {
                last.what.only_removes = false;
            }
        }
        points.later.push(point);
    }

    pub fn points<'a>(&'a self, scopes: &'a [Scope]) -> impl Iterator<Item = &'a Point> {
        self.within(scopes)
            .flat_map(|points| points.settled.iter().chain(&points.later))
    }

    /// The point that stands for `at`, if that lies in a stretch whose points were left out.
    pub fn stretch_over<'a>(&'a self, scopes: &'a [Scope], at: &Moment) -> Option<&'a Point> {
        self.within(scopes)
            .find_map(|points| match &points.later[..] {
                [.., from, to] if points.elided => {
                    (from.at.order() <= at.order() && at.order() < to.at.order()).then_some(from)
                }
                _ => None,
            })
    }

    fn within<'a>(&'a self, scopes: &'a [Scope]) -> impl Iterator<Item = &'a Points> {
        scopes.iter().filter_map(|scope| self.scopes.get(scope))
    }
}
