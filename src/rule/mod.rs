//! The rule: a row is broken only if it differs from what the source held under that key at the
//! position the replica has applied.
//!
//! Everything here is pure. The input is one key's history in the source's binlog, and what a
//! SELECT on the source returned for it.

mod cascade;
mod copies;
mod image;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use crate::model::ApplyState;
use crate::table::{ForeignKey, ReferentialAction, Row, Table};
use cascade::without_misses;
pub use copies::judge_copies;
use image::WrittenColumns;
pub use image::image_at;

/// What a key holds: a row, or nothing.
pub type Held = Option<Row>;

/// One event that touched, or may have touched, a key.
#[derive(Clone, Debug)]
pub struct Step {
    /// Whether the replica has applied it.
    pub replica: ApplyState,
    /// Whether the source showed it to the SELECT.
    pub source: ApplyState,
    pub event: StepKind,
}

#[derive(Clone, Debug)]
pub enum StepKind {
    Change(Change),
    Opaque(Opacity),
}

/// Something that may have written the row without logging an image.
#[derive(Clone, Debug)]
pub struct Opacity {
    /// In words for the operator.
    pub what: Arc<str>,
    /// It is a cascade that can only delete the row, or set a reference in it to NULL.
    pub only_removes: bool,
}

impl From<&str> for Opacity {
    fn from(what: &str) -> Self {
        Self {
            what: what.into(),
            only_removes: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub before: Held,
    pub after: Held,
    /// Columns that `after` leaves out may have changed too, as in a partial JSON update.
    pub blind: bool,
}

/// Says which cells count when two rows are compared.
pub trait Comparer {
    /// No compared column that both rows know has two different values.
    fn agree(&self, left: &Row, right: &Row) -> bool;
    /// The row knows every compared column.
    fn is_whole(&self, row: &Row) -> bool;
    /// The row lacks only values that the server computes from its others.
    fn is_enough(&self, row: &Row) -> bool {
        self.is_whole(row)
    }
    /// The row shows a value in every column that a foreign key can set to NULL.
    fn has_all_references(&self, row: &Row) -> bool;

    fn same(&self, left: &Held, right: &Held) -> bool {
        match (left, right) {
            (Some(left), Some(right)) => self.agree(left, right),
            (None, None) => true,
            _ => false,
        }
    }
}

impl Comparer for Table {
    fn agree(&self, left: &Row, right: &Row) -> bool {
        self.differing(left, right).is_empty() && self.copies_in(left) == self.copies_in(right)
    }

    fn is_whole(&self, row: &Row) -> bool {
        self.is_complete(row)
    }

    fn is_enough(&self, row: &Row) -> bool {
        self.can_be_computed(row)
    }

    fn has_all_references(&self, row: &Row) -> bool {
        let sets_null = |key: &&ForeignKey| {
            [key.on_delete, key.on_update].contains(&ReferentialAction::SetNull)
        };
        let mut columns = self
            .foreign_keys
            .iter()
            .filter(sets_null)
            .flat_map(|key| &key.columns);
        columns.all(|&column| row.cell(column).value().is_some())
    }
}

/// What the replica should hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expected {
    pub held: Held,
    /// What it should hold instead if it has applied transactions that are in doubt.
    pub or_later: Vec<Held>,
    pub proof: Proof,
}

impl Expected {
    pub fn admits(&self, comparer: &impl Comparer, local: &Held) -> bool {
        let mut candidates = std::iter::once(&self.held).chain(&self.or_later);
        candidates.any(|held| comparer.same(held, local))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proof {
    /// A row image that the SELECT confirms.
    Confirmed,
    /// The SELECT, since the binlog has no usable image.
    SelectAlone,
    /// A row image that the SELECT cannot speak to, because of this later event.
    ImageAlone(Arc<str>),
    /// The SELECT, against the image, as the operator asked.
    Trusted,
    /// The image, until the pending changes are applied and the trusted SELECT takes over.
    TrustedLater,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Proven(Expected),
    /// The source was changed off its log.
    Contradicted {
        image: Held,
        select: Held,
    },
    Unproven(Doubt),
}

/// Why the right row cannot be told yet.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Doubt {
    #[error(
        "the replica has yet to apply {0}, which may change this row without a row image, so the \
         row's right value cannot be known yet"
    )]
    Opaque(Arc<str>),
    #[error(
        "it differs from its last row image, and whether that image is still right cannot be told \
         until the replica has applied {0}"
    )]
    OldImage(Arc<str>),
    #[error(
        "the replica has yet to apply a partial row image, which does not show the row's present \
         values; binlog_row_image=FULL on the source avoids this"
    )]
    PartialImage,
    #[error("the replica has applied transactions that a SELECT on the source does not see yet")]
    SourceBehind,
    #[error(
        "the table has no key, and the source's count of this row may or may not include its latest change"
    )]
    CountUncertain,
    #[error(
        "the table has no key, so its rows cannot be counted until the replica has applied {0}"
    )]
    CountBeyond(Arc<str>),
    #[error("the replica applied this row's changes out of order")]
    OutOfOrder,
}

/// What to do when an image and the SELECT disagree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnContradiction {
    Refuse,
    TrustSelect,
}

/// Whether the replica's row agrees with the images, as far as they go. No source is asked.
pub fn looks_right(comparer: &impl Comparer, steps: &[Step], local: &Held) -> bool {
    cuts(steps, |step| step.replica)
        .any(|cut| image_at(steps, cut).is_some_and(|image| comparer.same(&image, local)))
}

/// Like [`looks_right`], but the image must be whole, so that the source has nothing to add.
pub fn is_right(comparer: &impl Comparer, steps: &[Step], local: &Held) -> bool {
    let steps = &*without_misses(comparer, steps, None);
    let is_whole = |held: &Held| held.as_ref().is_none_or(|row| comparer.is_whole(row));
    let mut images = cuts(steps, |step| step.replica).filter_map(|cut| image_at(steps, cut));
    images.any(|image| is_whole(&image) && comparer.same(&image, local))
}

/// Whether the replica's row is right in every column that the pending changes leave alone.
pub fn will_be_right(
    comparer: &impl Comparer,
    steps: &[Step],
    select: &Held,
    local: &Held,
) -> bool {
    let steps = &*without_misses(comparer, steps, select.as_ref());
    let seen = *cuts(steps, |step| step.source).end();
    cuts(steps, |step| step.replica).any(|cut| {
        let lasting = WrittenColumns::across(&steps[cut..seen.max(cut)]).zip(select.as_ref());
        image_at(steps, cut).is_some_and(|image| comparer.same(&image, local))
            && lasting
                .is_none_or(|(gap, select)| comparer.same(&Some(gap.untouched(select)), local))
    })
}

/// The steps that are not applied, if only an applied image speaks against the replica's row: in
/// columns that a pending change does not show, and that it hides from the SELECT. Nothing confirms
/// such an image, and the source may have been repaired since.
pub fn without_unconfirmed_images<'a>(
    comparer: &impl Comparer,
    steps: &'a [Step],
    select: &Held,
    local: &Held,
) -> Option<&'a [Step]> {
    let (applied, rest) = steps.split_at(*cuts(steps, |step| step.replica).start());
    (!applied.is_empty() && will_be_right(comparer, rest, select, local)).then_some(rest)
}

/// Works out what the replica should hold, from the images and the source's `select`.
pub fn judge(
    comparer: &impl Comparer,
    steps: &[Step],
    select: &Held,
    on_contradiction: OnContradiction,
) -> Verdict {
    let steps = &*without_misses(comparer, steps, select.as_ref());
    let steps = if mutant!(PresentRow) { &[] } else { steps };
    let mut possible = cuts(steps, |step| step.replica);
    let cut = *possible.start();
    let overtaken = steps[*possible.end()..].iter().any(|step| {
        step.replica == ApplyState::Applied && matches!(step.event, StepKind::Change(_))
    });
    if overtaken {
        return Verdict::Unproven(Doubt::OutOfOrder);
    }

    let proof = match confirm(comparer, steps, cut, select) {
        Ok(proof) => proof,
        Err(image) if on_contradiction == OnContradiction::Refuse => {
            let select = select.clone();
            return Verdict::Contradicted { image, select };
        }
        Err(_) if cut < steps.len() => Proof::TrustedLater,
        Err(_) if steps.iter().any(|step| step.source != ApplyState::Applied) => {
            return Verdict::Unproven(Doubt::SourceBehind);
        }
        Err(_) => {
            return Verdict::Proven(Expected {
                held: select.clone(),
                or_later: Vec::new(),
                proof: Proof::Trusted,
            });
        }
    };

    possible.next();
    let resolved = whole_at(comparer, steps, cut, select).and_then(|held| {
        let mut or_later = Vec::new();
        for cut in possible {
            let later = whole_at(comparer, steps, cut, select)?;
            if !comparer.same(&later, &held) {
                or_later.push(later);
            }
        }
        Ok(Expected {
            held,
            or_later,
            proof,
        })
    });
    resolved.map_or_else(Verdict::Unproven, Verdict::Proven)
}

/// Every count of leading steps that a server may have taken in.
fn cuts(
    steps: &[Step],
    apply_state: impl Fn(&Step) -> ApplyState,
) -> std::ops::RangeInclusive<usize> {
    let certain = steps
        .iter()
        .take_while(|step| apply_state(step) == ApplyState::Applied)
        .count();
    let doubtful = steps[certain..]
        .iter()
        .rposition(|step| apply_state(step) == ApplyState::InDoubt);
    let most = doubtful.map_or(certain, |last| certain + last + 1);
    // Workers may have applied a statement beyond a gap, and it may have written the row.
    let is_opaque = |step: &&Step| matches!(step.event, StepKind::Opaque(_));
    let opaque = steps[most..].iter().take_while(is_opaque).zip(most + 1..);
    let applied = opaque.filter(|(step, _)| apply_state(step) == ApplyState::Applied);
    let beyond = applied.last().filter(|_| !mutant!(StatementBeyondGap));
    certain..=beyond.map_or(most, |(_, cut)| cut)
}

/// Checks the SELECT against each image that could have been current while it ran.
/// The error is the image that it contradicts.
fn confirm(
    comparer: &impl Comparer,
    steps: &[Step],
    cut: usize,
    select: &Held,
) -> Result<Proof, Held> {
    if image_at(steps, cut).is_none() {
        return Ok(Proof::SelectAlone);
    }
    let seen = cuts(steps, |step| step.source);
    let between = cut.min(*seen.start())..cut.max(*seen.end());
    if let Some(opaque) = first_opaque(&steps[between]) {
        return Ok(Proof::ImageAlone(opaque));
    }
    let mut contradicted = None;
    for image in seen.filter_map(|cut| image_at(steps, cut)) {
        if comparer.same(&image, select) {
            return Ok(Proof::Confirmed);
        }
        contradicted = Some(image);
    }
    contradicted.map_or(Ok(Proof::Confirmed), Err)
}

/// The whole row after `cut` steps, with the SELECT standing in for what the images leave out.
fn whole_at(
    comparer: &impl Comparer,
    steps: &[Step],
    cut: usize,
    select: &Held,
) -> Result<Held, Doubt> {
    let image = image_at(steps, cut);
    match &image {
        Some(None) => return Ok(None),
        Some(Some(row)) if comparer.is_whole(row) => {
            // Rows can be huge, and of two equal ones only one need stay in memory.
            let equal = select.as_ref().filter(|select| *select == row);
            return Ok(Some(equal.unwrap_or(row).clone()));
        }
        _ => {}
    }
    if steps[..cut]
        .iter()
        .any(|step| step.source != ApplyState::Applied)
    {
        return Err(Doubt::SourceBehind);
    }
    // Only what the SELECT may have seen can have taken it away from the replica's position.
    let seen = *cuts(steps, |step| step.source).end();
    let ahead = &steps[cut..seen.max(cut)];
    if let Some(opaque) = first_opaque(ahead).filter(|_| !mutant!(StatementsIgnored)) {
        return Err(Doubt::Opaque(opaque));
    }
    let Some(Some(partial)) = image else {
        return Ok(select.clone());
    };
    let (Some(select), Some(gap)) = (select, WrittenColumns::across(ahead)) else {
        return comparer
            .is_enough(&partial)
            .then_some(Some(partial))
            .ok_or(Doubt::PartialImage);
    };
    if mutant!(PresentColumns) {
        return Ok(Some(partial.completed_from(select)));
    }
    let row = partial.completed_from(&gap.untouched(select));
    if comparer.is_whole(&row) {
        Ok(Some(row))
    } else {
        Err(Doubt::PartialImage)
    }
}

fn first_opaque(steps: &[Step]) -> Option<Arc<str>> {
    steps.iter().find_map(|step| match &step.event {
        StepKind::Opaque(opacity) => Some(opacity.what.clone()),
        StepKind::Change(_) => None,
    })
}
