use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::table::Cell;
use ApplyState::{Applied, InDoubt, Pending};

struct AllColumns;

impl Comparer for AllColumns {
    fn agree(&self, left: &Row, right: &Row) -> bool {
        let mut pairs = left.cells().zip(right.cells());
        pairs.all(|(left, right)| !left.is_known() || !right.is_known() || left == right)
    }

    fn is_whole(&self, row: &Row) -> bool {
        row.cells().all(Cell::is_known)
    }

    /// The second column is a reference, and `-` its NULL.
    fn has_all_references(&self, row: &Row) -> bool {
        row.cell(1).value().is_some_and(|value| value != b"-")
    }
}

/// One character per column; `?` is a column left out and the empty string is no row.
fn held(text: &str) -> Held {
    let cells = text.as_bytes().chunks(1).map(|cell| match cell {
        b"?" => Cell::Unknown,
        value => Cell::Value(value),
    });
    (!text.is_empty()).then(|| Row::from_cells(cells))
}

fn change(replica: ApplyState, before: &str, after: &str) -> Step {
    let (before, after) = (held(before), held(after));
    let event = StepKind::Change(Change {
        before,
        after,
        blind: false,
    });
    Step {
        replica,
        source: Applied,
        event,
    }
}

fn opaque(replica: ApplyState) -> Step {
    Step {
        replica,
        source: Applied,
        event: StepKind::Opaque("an ALTER".into()),
    }
}

fn cascade(replica: ApplyState) -> Step {
    let event = StepKind::Opaque(Opacity {
        what: "a cascade".into(),
        only_removes: true,
    });
    Step {
        event,
        ..opaque(replica)
    }
}

fn on_source(source: ApplyState, step: Step) -> Step {
    Step { source, ..step }
}

#[test]
fn a_statement_applied_beyond_a_gap_may_have_written_the_row() {
    let steps = [change(Applied, "", "1a"), opaque(Pending), opaque(Applied)];
    assert!(matches!(verdict(&steps, "1b"), Verdict::Unproven(_)));

    let steps = [change(InDoubt, "", "1a"), opaque(Applied)];
    let Verdict::Proven(expected) = verdict(&steps, "1b") else {
        panic!("each possible position has its row");
    };
    assert!(expected.admits(&AllColumns, &held("1b")));
}

fn verdict(steps: &[Step], select: &str) -> Verdict {
    judge(&AllColumns, steps, &held(select), OnContradiction::Refuse)
}

fn proven(row: &str, proof: Proof) -> Verdict {
    Verdict::Proven(Expected {
        held: held(row),
        or_later: Vec::new(),
        proof,
    })
}

#[test]
fn with_nothing_pending_the_last_image_is_right() {
    let steps = [change(Applied, "1a", "1b"), change(Applied, "1b", "1c")];
    assert_eq!(verdict(&steps, "1c"), proven("1c", Proof::Confirmed));
    let deleted = [change(Applied, "1a", "")];
    assert_eq!(verdict(&deleted, ""), proven("", Proof::Confirmed));
}

#[test]
fn a_replica_that_is_behind_gets_the_first_pending_before_image() {
    let steps = [
        change(Applied, "1a", "1b"),
        change(Pending, "1b", "1c"),
        change(Pending, "1c", ""),
    ];
    assert_eq!(verdict(&steps, ""), proven("1b", Proof::Confirmed));
    let inserted = [change(Pending, "", "1a")];
    assert_eq!(verdict(&inserted, "1a"), proven("", Proof::Confirmed));
}

#[test]
fn the_select_may_agree_with_any_image_that_was_current_while_it_ran() {
    let steps = [
        change(Applied, "1a", "1b"),
        on_source(InDoubt, change(Pending, "1b", "1c")),
        on_source(Pending, change(Pending, "1c", "1d")),
    ];
    for select in ["1b", "1c"] {
        assert_eq!(verdict(&steps, select), proven("1b", Proof::Confirmed));
    }
    for select in ["1a", "1d", ""] {
        assert!(matches!(
            verdict(&steps, select),
            Verdict::Contradicted { .. }
        ));
    }
}

#[test]
fn a_source_changed_off_the_log_is_refused_unless_trusted() {
    let steps = [change(Applied, "1a", "1b")];
    let (image, select) = (held("1b"), held("1z"));
    assert_eq!(
        judge(&AllColumns, &steps, &select, OnContradiction::TrustSelect),
        proven("1z", Proof::Trusted)
    );
    assert_eq!(
        verdict(&steps, "1z"),
        Verdict::Contradicted { image, select }
    );
}

#[test]
fn trust_never_writes_a_value_from_the_future() {
    let steps = [change(Pending, "1a", "1b")];
    assert_eq!(
        judge(
            &AllColumns,
            &steps,
            &held("1z"),
            OnContradiction::TrustSelect
        ),
        proven("1a", Proof::TrustedLater)
    );
}

#[test]
fn the_select_stands_alone_only_without_a_usable_image() {
    assert_eq!(verdict(&[], "1a"), proven("1a", Proof::SelectAlone));
    let steps = [change(Applied, "1a", "1b"), opaque(Applied)];
    assert_eq!(verdict(&steps, "1z"), proven("1z", Proof::SelectAlone));
}

#[test]
fn a_full_image_stands_before_a_pending_opaque_step() {
    let steps = [change(Applied, "1a", "1b"), opaque(Pending)];
    let proof = Proof::ImageAlone("an ALTER".into());
    assert_eq!(verdict(&steps, "1z"), proven("1b", proof));
}

#[test]
fn nothing_beyond_a_pending_opaque_step_is_used() {
    let doubt = Verdict::Unproven(Doubt::Opaque("an ALTER".into()));
    let no_image = [opaque(Pending), change(Pending, "1a", "1b")];
    assert_eq!(verdict(&no_image, "1b"), doubt);
    let partial_image = [change(Applied, "1??", "1b?"), opaque(Pending)];
    assert_eq!(verdict(&partial_image, "1bc"), doubt);
}

#[test]
fn a_partial_image_takes_from_the_select_only_what_nothing_pending_wrote() {
    let known = [change(Applied, "1??", "1b?"), change(Pending, "1??", "1c?")];
    assert_eq!(verdict(&known, "1cx"), proven("1bx", Proof::Confirmed));
    let hidden = [change(Applied, "1??", "1b?"), change(Pending, "1??", "1?y")];
    let deleted = [change(Applied, "1??", "1b?"), change(Pending, "1??", "")];
    let doubt = Verdict::Unproven(Doubt::PartialImage);
    assert_eq!(verdict(&hidden, "1by"), doubt);
    assert_eq!(verdict(&deleted, ""), doubt);
}

#[test]
fn a_row_that_outlives_a_cascade_was_not_touched_by_it() {
    let doubt = Verdict::Unproven(Doubt::Opaque("a cascade".into()));
    let before = |row| [cascade(Pending), change(Pending, row, "1cy")];
    assert_eq!(
        verdict(&before("1ax"), "1cy"),
        proven("1ax", Proof::Confirmed)
    );
    for touched in ["", "1-x", "1??"] {
        assert_eq!(verdict(&before(touched), "1cy"), doubt);
    }
    let alone = [cascade(Pending)];
    assert_eq!(verdict(&alone, "1ax"), proven("1ax", Proof::SelectAlone));
    assert_eq!(verdict(&alone, ""), doubt);
    assert_eq!(verdict(&[cascade(Pending), opaque(Pending)], "1ax"), doubt);
    let unseen = [on_source(InDoubt, cascade(Pending))];
    assert_eq!(verdict(&unseen, "1ax"), doubt);
}

#[test]
fn a_partial_image_does_not_clear_the_columns_that_it_leaves_out() {
    let steps = [change(Pending, "1??", "1c?")];
    assert!(!is_right(&AllColumns, &steps, &held("1bx")));
    let ends_well = |local| will_be_right(&AllColumns, &steps, &held("1cx"), &held(local));
    assert_eq!(["1bx", "1bz", ""].map(ends_well), [true, false, false]);
}

#[test]
fn a_blind_update_hides_the_values_before_it() {
    let mut blind = change(Applied, "1?", "1?");
    if let StepKind::Change(change) = &mut blind.event {
        change.blind = true;
    }
    let steps = [change(Applied, "", "1a"), blind];
    assert_eq!(verdict(&steps, "1b"), proven("1b", Proof::Confirmed));
}

#[test]
fn a_source_that_shows_less_than_the_replica_cannot_stand_alone() {
    let unseen = [on_source(InDoubt, opaque(Applied))];
    assert_eq!(
        verdict(&unseen, "1a"),
        Verdict::Unproven(Doubt::SourceBehind)
    );
    let imaged = [on_source(InDoubt, change(Applied, "1a", "1b"))];
    assert_eq!(verdict(&imaged, "1a"), proven("1b", Proof::Confirmed));
}

#[test]
fn with_only_bounds_every_image_between_them_is_admitted() {
    let steps = [change(InDoubt, "1a", "1b"), change(Pending, "1b", "1c")];
    let Verdict::Proven(expected) = verdict(&steps, "1c") else {
        panic!("not proven");
    };
    let admitted = ["1a", "1b", "1c", ""].map(|row| expected.admits(&AllColumns, &held(row)));
    assert_eq!(admitted, [true, true, false, false]);
}

#[test]
fn a_change_applied_ahead_of_an_earlier_one_proves_nothing() {
    let steps = [change(Pending, "1a", "1b"), change(Applied, "1b", "1c")];
    assert_eq!(verdict(&steps, "1c"), Verdict::Unproven(Doubt::OutOfOrder));
}

/// A true history of one key, logged as a server might, and the true row after each step.
fn simulate(script: &[(u8, [u8; 3], u8)]) -> (Vec<StepKind>, Vec<Held>) {
    let row = |cells: [u8; 3], mask: u8| {
        Row::from_cells((0..3).map(|column| match mask >> column & 1 {
            1 => Cell::Value(&cells[column..=column]),
            _ => Cell::Unknown,
        }))
    };
    let mut now = Some([9; 3]);
    let mut truths = vec![now.map(|cells| row(cells, 7))];
    let mut events = Vec::new();
    for &(kind, values, mask) in script {
        let old = now;
        now = match (kind, old) {
            (0 | 1, Some(_)) if mask % 2 == 0 => None,
            (0 | 1, _) | (_, None) => Some(values),
            (_, Some(old)) => Some([0, 1, 2].map(|column| match mask >> column & 1 {
                1 => values[column],
                _ => old[column],
            })),
        };
        let minimal = kind > 3;
        events.push(match kind {
            0 => StepKind::Opaque("a statement".into()),
            _ => StepKind::Change(Change {
                before: old.map(|cells| row(cells, if minimal { 0 } else { 7 })),
                after: now.map(|cells| row(cells, if minimal { mask } else { 7 })),
                blind: false,
            }),
        });
        truths.push(now.map(|cells| row(cells, 7)));
    }
    (events, truths)
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn whatever_is_proven_is_what_the_source_held_at_the_replicas_position(
        script in prop::collection::vec((0..7u8, prop::array::uniform3(0..3u8), 0..8u8), 0..7),
        applied in 0..8usize,
        seen in prop::array::uniform3(0..8usize),
    ) {
        let (events, truths) = simulate(&script);
        let applied = applied.min(events.len());
        let mut seen = seen.map(|count| count.min(events.len()));
        seen.sort();
        let steps: Vec<Step> = events.into_iter().enumerate().map(|(index, event)| Step {
            replica: if index < applied { Applied } else { Pending },
            source: if index < seen[0] { Applied } else if index < seen[2] { InDoubt } else { Pending },
            event,
        }).collect();
        match judge(&AllColumns, &steps, &truths[seen[1]], OnContradiction::Refuse) {
            Verdict::Proven(expected) => prop_assert_eq!(&expected.held, &truths[applied]),
            Verdict::Unproven(_) => prop_assert!(applied < seen[2] || seen[0] < applied),
            Verdict::Contradicted { .. } => prop_assert!(false, "a truthful source was refused"),
        }
    }
}
