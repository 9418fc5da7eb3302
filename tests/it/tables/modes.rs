//! Triggers, foreign keys, no key and other engines, in each mode that writes on the replica.

use sandbox::{OnError, Pair, Setup, Version};

use crate::check::{as_patcher, create_documented_accounts};
use crate::support::Home;
use crate::support::kinds::{self, ALLOW_ALL, Kind};
use crate::support::scenario::{Gate, seeded_with};

test_on!(core: skipped_errors_are_repaired_and_undone, a_stopped_applier_is_brought_through);
test_on!(main:
    an_audit_takes_no_lag_for_drift,
    a_daemon_repairs_them_as_they_fail,
    a_dry_run_lists_what_a_repair_writes,
    the_defaults_name_the_flags,
    check_prints_the_grants_that_they_need,
);

fn skipping(setup: Setup) -> Setup {
    setup
        .on_error(OnError::Stop)
        .replica_flag("--slave-skip-errors=1032,1062,1451,1452")
}

fn damaged(setup: Setup, kinds: &[Kind]) -> Pair {
    let pair = seeded_with(setup);
    kinds::create(&pair, kinds);
    kinds::damage(&pair, kinds);
    pair
}

fn with_skipped_errors(version: Version) -> Pair {
    let all = Kind::all(version);
    let pair = damaged(skipping(Setup::new(version)), &all);
    kinds::change(&pair, &all);
    pair.sync();
    pair
}

fn skipped_errors_are_repaired_and_undone(version: Version) {
    let (pair, home) = (with_skipped_errors(version), Home::new());
    let (damage, gtids) = (pair.differences(), pair.replica.gtids());
    home.repair(&pair).args(ALLOW_ALL).run().exits(0);
    kinds::assert_same(&pair);
    assert_eq!(pair.replica.gtids(), gtids);

    let undo = || {
        home.program()
            .args(["undo", "last", "--local", &pair.replica.dsn()])
            .json()
    };
    undo()
        .arg("--dry-run")
        .run()
        .exits(3)
        .says("--allow-triggers");
    undo().args(ALLOW_ALL).run().exits(0);
    assert_eq!(pair.differences(), damage);
    assert_eq!(pair.replica.gtids(), gtids);
}

fn a_stopped_applier_is_brought_through(version: Version) {
    let strict = Setup::new(version).on_error(OnError::Stop);
    for setup in [
        strict.clone(),
        strict.clone().file_position(),
        strict.workers(4),
    ] {
        let pair = seeded_with(setup);
        // One at a time, so that each stops the applier itself.

        for kind in Kind::all(version).chunks(1) {
            kinds::create(&pair, kind);
            kinds::damage(&pair, kind);
            kinds::change(&pair, kind);
            pair.channel().wait_for_error();
            let home = Home::new();
            let run = home
                .repair(&pair)
                .option("--log-error", home.write("empty.log", ""));
            let run = run.args(ALLOW_ALL).arg("--resume").run();
            assert_eq!(run.code, Some(0), "{}", kind[0].name);
            kinds::assert_same(&pair);
        }
    }
    let all = Kind::all(version);
    let pair = damaged(Setup::new(version).on_error(OnError::Stop), &all);
    kinds::change(&pair, &all);
    pair.channel().wait_for_error();
    let run = Home::new()
        .repair(&pair)
        .args(ALLOW_ALL)
        .arg("--resume")
        .run();
    run.exits(0).says("was started once");
    kinds::assert_same(&pair);
}

fn an_audit_takes_no_lag_for_drift(version: Version) {
    for setup in [Setup::new(version), Setup::new(version).file_position()] {
        let (pair, all) = (
            seeded_with(setup.on_error(OnError::Stop)),
            Kind::all(version),
        );
        for kind in &all {
            pair.source.run(format!("{} DO 0", kind.schema));
        }
        pair.sync();
        let gate = Gate::hold_back(&pair);
        kinds::change(&pair, &all);
        pair.channel().wait_until_received(&pair.source);
        let run = Home::new()
            .repair(&pair)
            .args(ALLOW_ALL)
            .args(["--audit", "--wait", "0s"])
            .run();
        assert_eq!(run.summary()["writes"]["committed"], 0);
        assert_eq!(run.count("refused"), 0);
        assert!(run.count("in-sync") > 25, "{}", run.summary());
        gate.open();
        kinds::assert_same(&pair);
    }
}

fn a_daemon_repairs_them_as_they_fail(version: Version) {
    let all = Kind::all(version);
    let (pair, home) = (damaged(skipping(Setup::new(version)), &all), Home::new());
    let mut running = home.repair(&pair).args(ALLOW_ALL).arg("--follow").spawn();
    running.wait_for_output("following");
    kinds::change(&pair, &all);
    pair.sync();
    running.wait_until("equal data", |_| pair.differences().is_empty());
    assert_eq!(running.terminate().exits(0).count("refused"), 0);
    kinds::assert_same(&pair);
}

fn a_dry_run_lists_what_a_repair_writes(version: Version) {
    let (pair, home) = (with_skipped_errors(version), Home::new());
    let damage = pair.differences();
    let planned = home
        .repair(&pair)
        .args(ALLOW_ALL)
        .arg("--dry-run")
        .run()
        .exits(4);
    assert_eq!(pair.differences(), damage);
    let done = home.repair(&pair).args(ALLOW_ALL).run().exits(0);
    assert_eq!(planned.keys("would-repair"), done.keys("repaired"));
}

fn the_defaults_name_the_flags(version: Version) {
    let pair = with_skipped_errors(version);
    pair.replicate(kinds::alarms("shop") + "DO 0");
    let guarded = |line: &&String| {
        ["watched", "town", "bill", "shop"]
            .iter()
            .any(|it| line.contains(it))
    };
    let damage = pair.differences();
    let run = Home::new().repair(&pair).run().exits(3);
    assert!(
        pair.differences()
            .iter()
            .filter(guarded)
            .eq(damage.iter().filter(guarded))
    );
    let reason = run.row("shop:1").reason.unwrap();
    for words in [
        "shop_INSERT",
        "shop_DELETE",
        "of d.clerk",
        "--allow-triggers --allow-inbound-fks",
    ] {
        assert!(reason.contains(words), "{reason}");
    }
}

fn check_prints_the_grants_that_they_need(version: Version) {
    let (pair, home) = (with_skipped_errors(version), Home::new());
    create_documented_accounts(&pair);
    let check = || {
        as_patcher(home.program().arg("check"), &pair)
            .args(ALLOW_ALL)
            .run()
    };
    let repair = || as_patcher(home.program(), &pair).args(ALLOW_ALL).run();
    // The tables that need no more are repaired all the same.
    let run = repair().exits(3);
    assert!(
        run.row("isam:2")
            .reason
            .unwrap()
            .contains("GRANT LOCK TABLES")
    );
    assert!(
        run.row("watched:1")
            .reason
            .unwrap()
            .contains("GRANT BINLOG")
    );
    assert_eq!(run.row("town:1").outcome, "repaired");

    let records = check().exits(3).records();
    let needed = records.iter().filter(|it| it["status"] == "problem");
    for fix in needed.flat_map(|it| it["fix"].as_array().unwrap()) {
        pair.replica.run(fix.as_str().unwrap());
    }
    check()
        .exits(0)
        .says("scans it on both servers")
        .says("writers there wait");
    repair().exits(0);
    kinds::assert_same(&pair);
}
