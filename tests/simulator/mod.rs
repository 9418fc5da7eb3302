//! Runs the real engine against model servers on a simulated clock. A seed fixes everything.
//!
//! `docs/testing.md` says what is modelled and what is checked.

mod connection;
mod counts;
mod model;
mod mutants;
mod oracle;
mod reports;
mod run;
mod scan;
mod setup;
mod tool;
mod world;

use std::ops::Range;
use std::time::Instant;

use counts::Counts;
pub use mutants::Mutant;
use mutants::with_mutant;
use run::run;

/// The entry point of `scripts/simulate`, which checks the arguments.
#[test]
#[ignore = "run by scripts/simulate"]
fn simulate() {
    let setting = |name| std::env::var(name).ok().filter(|text| !text.is_empty());
    let number = |name| setting(name).map_or(0, |text| text.parse::<u64>().unwrap());
    let mutant = setting("SIMULATE_MUTANT").map(|name| {
        let known = Mutant::ALL.iter().find(|it| format!("{it:?}") == name);
        *known.unwrap_or_else(|| panic!("no mutant is called {name}; there are {:?}", Mutant::ALL))
    });
    let seeds = number("SIMULATE_FIRST")..number("SIMULATE_END");
    let (failed, _) = with_mutant(mutant, || {
        run_all(seeds, setting("SIMULATE_TRACE").is_some())
    });
    // The totals are to be the last line, and the test harness would add its own.
    std::process::exit((failed > 0).into());
}

/// Prints each violation and a line of totals, and returns how many seeds failed with those totals.
fn run_all(seeds: Range<u64>, is_traced: bool) -> (u64, Counts) {
    let (began, mut total, mut failed) = (Instant::now(), Counts::default(), 0);
    for seed in seeds.clone() {
        let outcome = run(seed, is_traced);
        print!("{}", outcome.trace);
        if let Some(violation) = outcome.violation {
            println!("seed {seed}: {violation}");
            failed += 1;
        }
        total += outcome.counts;
    }
    let runs = seeds.count();
    let rate = runs as f64 / began.elapsed().as_secs_f64();
    println!("{runs} runs, {failed} failed, {rate:.0} a second: {total}");
    (failed, total)
}

#[test]
fn a_range_of_seeds_keeps_the_rule() {
    let (failed, total) = run_all(0..120, false);
    assert_eq!(
        failed, 0,
        "`scripts/simulate --seeds SEED --trace` replays one"
    );
    assert_eq!(total.never_met(), [""; 0]);
}

#[test]
fn a_range_of_seeds_with_scans_keeps_the_rule() {
    let (failed, total) = run_all(run::FIRST_SCAN_SEED..run::FIRST_SCAN_SEED + 40, false);
    assert_eq!(failed, 0);
    assert!(!total.never_met().contains(&"rows written"));
}

/// A seed shows its fault only while the engine asks the same questions in the same order. The
/// rare mutants outlast that.
#[test]
fn seeds_that_once_showed_a_fault_keep_the_rule() {
    for seed in [17626, 55225, 56080, 75057, 91302, 93445] {
        assert_eq!(run(seed, false).violation, None, "seed {seed}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..8 {
        let (first, second) = (run(seed, true), run(seed, true));
        let mut lines = first.trace.lines().zip(second.trace.lines());
        assert_eq!(lines.find(|(one, other)| one != other), None, "seed {seed}");
        assert!(first == second && !first.trace.is_empty(), "seed {seed}");
        assert_eq!(
            first.counts,
            run(seed, false).counts,
            "tracing changes seed {seed}"
        );
    }
}
