//! The points of the binlog at which rows may have changed without leaving images.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Moment, Order};
use crate::rule::Opacity;
use crate::table::TableName;

/// Beyond this many points in one scope, the rest are kept as one opaque stretch.
const POINTS_PER_SCOPE: usize = 1024;

/// The tables that an opaque event may have written.
///
/// Names are folded to lower case, which can only make more tables opaque.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AffectedTables {
    Table(TableName),
    Schema(Arc<str>),
    Everything,
}

impl AffectedTables {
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
    scopes: HashMap<AffectedTables, Points>,
    /// A transaction that the replica lacks has gone by. A point that workers have applied beyond
    /// it must not take the place of one before it.
    pub(super) is_past_gap: bool,
    added: u64,
}

/// The points that bear on one table, in binlog order.
///
/// In a `MIXED` binlog most transactions are points, and each bears on every row. So they are
/// sorted into runs once, and a row's history takes only a few points of each run.
pub struct OpaqueRuns {
    /// Each with the index at which its run ends.
    points: Vec<(Point, usize)>,
    added: u64,
}

impl OpaqueRuns {
    /// Cuts the runs at a row's changes, and gives the first two points and the last of each piece.
    ///
    /// No image reaches in between two points, so the others change no verdict. The second is the
    /// one that a doubt names if the replica may have applied the first.
    pub fn around(&self, changes: impl Iterator<Item = Order>) -> impl Iterator<Item = &Point> {
        let cut_at = |change| (self.points).partition_point(|(it, _)| it.at.order() <= change);
        let (mut kept, mut first) = (Vec::new(), 0);
        for cut in changes.map(cut_at).chain([self.points.len()]) {
            while first < cut {
                let end = cut.min(self.points[first].1);
                kept.extend((first..end - 1).take(2).chain([end - 1]));
                first = end;
            }
        }
        kept.into_iter().map(|index| &self.points[index].0)
    }
}

impl OpaqueLog {
    /// Points must be added in binlog order.
    pub fn add(&mut self, scope: AffectedTables, mut point: Point, long_applied: bool) {
        self.added += 1;
        let points = self.scopes.entry(scope).or_default();
        if long_applied && !self.is_past_gap && points.later.is_empty() {
            // What an earlier one did on the source alone is still so.
            let earlier = points.settled.as_ref().and_then(|it| it.at.trx.filtered);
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

    pub fn runs<K: PartialEq>(
        &self,
        scopes: &[AffectedTables],
        kind: impl Fn(&Moment) -> K,
    ) -> OpaqueRuns {
        let all = self
            .within(scopes)
            .flat_map(|it| it.settled.iter().chain(&it.later));
        let mut all: Vec<_> = all
            .map(|it| (it, (it.what.only_removes, kind(&it.at))))
            .collect();
        all.sort_by_key(|(point, _)| point.at.order());
        let mut points = Vec::with_capacity(all.len());
        for run in all.chunk_by(|(_, one), (_, other)| one == other) {
            let end = points.len() + run.len();
            points.extend(run.iter().map(|&(point, _)| (point.clone(), end)));
        }
        let added = self.added;
        OpaqueRuns { points, added }
    }

    /// A table's points, from the first one on that the replica had yet to apply when reading began.
    pub fn pending_on(&self, table: &TableName) -> Vec<&Point> {
        let scopes = AffectedTables::around(table);
        let points = scopes.iter().filter_map(|scope| self.scopes.get(scope));
        points.flat_map(|points| &points.later).collect()
    }

    /// Whether no point has been added since.
    pub fn is_all_in(&self, runs: &OpaqueRuns) -> bool {
        self.added == runs.added
    }

    /// The point that stands for `at`, if that lies in a stretch whose points were left out.
    pub fn stretch_over<'a>(
        &'a self,
        scopes: &'a [AffectedTables],
        at: &Moment,
    ) -> Option<&'a Point> {
        self.within(scopes)
            .find_map(|points| match &points.later[..] {
                [.., from, to] if points.elided => {
                    (from.at.order() <= at.order() && at.order() < to.at.order()).then_some(from)
                }
                _ => None,
            })
    }

    fn within<'a>(&'a self, scopes: &'a [AffectedTables]) -> impl Iterator<Item = &'a Points> {
        scopes.iter().filter_map(|scope| self.scopes.get(scope))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ApplyState;
    use crate::rule::{self, Change, OnContradiction, Step, StepKind};
    use crate::table::{Cell, Row, Table};

    fn moment(index: usize) -> Moment {
        Moment::example(index as u64)
    }

    /// Most often in the order applied, in doubt, pending.
    fn apply_states(random: &mut fastrand::Rng, count: usize) -> Vec<ApplyState> {
        let kinds = [
            ApplyState::Applied,
            ApplyState::InDoubt,
            ApplyState::Pending,
        ];
        let bounds = [random.usize(..=count), random.usize(..=count)];
        let apply_state = |index| match random.u8(..40) {
            stray @ 0..3 => kinds[usize::from(stray)],
            _ => kinds[bounds.iter().filter(|bound| index >= **bound).count()],
        };
        (0..count).map(apply_state).collect()
    }

    #[test]
    fn the_points_that_are_left_out_change_no_verdict() {
        const COUNT: usize = 30;
        let table = Table::example("`id` int NOT NULL, `v` int, PRIMARY KEY (`id`)");
        let (mut all_steps, mut kept_steps) = (0, 0);
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let [replica, source] = [(); 2].map(|()| apply_states(&mut random, COUNT));
            let held = |random: &mut fastrand::Rng| {
                let values = [Cell::Unknown, Cell::Value(b"1"), Cell::Value(b"2")];
                let value = values.get(random.usize(..4))?;
                Some(Row::from_cells([Cell::Value(b"1"), *value]))
            };
            let scopes = AffectedTables::around(&table.name);
            let (mut log, mut changes, mut steps) = (OpaqueLog::default(), Vec::new(), Vec::new());
            let mut only_removes = false;
            for index in 0..COUNT {
                let at = moment(index);
                only_removes ^= random.u8(..10) == 0;
                let event = if random.u8(..8) == 0 {
                    changes.push(index);
                    StepKind::Change(Change {
                        before: held(&mut random),
                        after: held(&mut random),
                        blind: false,
                    })
                } else {
                    let what = index.to_string().into();
                    let what = Opacity { what, only_removes };
                    let event = StepKind::Opaque(what.clone());
                    log.add(scopes[random.usize(..3)].clone(), Point { at, what }, false);
                    event
                };
                let (replica, source) = (replica[index], source[index]);
                steps.push(Step {
                    replica,
                    source,
                    event,
                });
            }

            let index_of = |at: &Moment| at.trx.id.start.offset as usize;
            let runs = log.runs(&scopes, |at| (replica[index_of(at)], source[index_of(at)]));
            let points = runs.around(changes.iter().map(|&index| moment(index).order()));
            let mut kept: Vec<_> = points
                .map(|it| index_of(&it.at))
                .chain(changes.iter().copied())
                .collect();
            kept.sort_unstable();
            let fewer: Vec<_> = kept.iter().map(|&index| steps[index].clone()).collect();

            let (select, local) = (held(&mut random), held(&mut random));
            let answers = |steps: &[Step]| {
                (
                    rule::judge(&table, steps, &select, OnContradiction::Refuse),
                    rule::judge(&table, steps, &select, OnContradiction::TrustSelect),
                    rule::looks_right(&table, steps, &local),
                    rule::is_right(&table, steps, &local),
                    rule::will_be_right(&table, steps, &select, &local),
                )
            };
            assert_eq!(answers(&fewer), answers(&steps), "seed {seed}");
            (all_steps, kept_steps) = (all_steps + steps.len(), kept_steps + fewer.len());
        }
        assert!(
            kept_steps < all_steps * 9 / 10,
            "{kept_steps} of {all_steps}"
        );
    }

    #[test]
    fn a_point_beyond_a_gap_keeps_the_one_before_it() {
        let mut log = OpaqueLog::default();
        for index in [1, 2, 4] {
            let (at, what) = (moment(index), "a statement".into());
            log.is_past_gap = index > 3;
            log.add(AffectedTables::Everything, Point { at, what }, true);
        }
        let runs = log.runs(&[AffectedTables::Everything], |_| ());
        let kept = runs.points.iter().map(|(it, _)| it.at.trx.id.start.offset);
        assert_eq!(Vec::from_iter(kept), [2, 4]);
    }
}
