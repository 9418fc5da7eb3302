//! What a trigger, or the lack of a key, adds to the repair of 1,000 rows.

use std::time::Instant;

use anyhow::Result;
use sandbox::{Pair, Setup, Version};

use crate::Programs;
use crate::measure::{Cost, median, print_table};
use crate::repair_run::{catch_up, orders, repair, require_equal};

const MISSING: u64 = 1000;
const RUNS: u32 = 5;

#[derive(clap::Args)]
pub struct Args {
    /// The tables' size, in thousands of rows
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    thousands: u64,
}

pub fn run(programs: &Programs, &Args { thousands: step }: &Args) -> Result<()> {
    let pair = Setup::new(Version::MariaDb10_11)
        .flag("--innodb-buffer-pool-size=1G")
        .start();
    for server in [&pair.source, &pair.replica] {
        for table in ["plain", "fired", "keyless"] {
            server.drift(orders(table, step * MISSING));
        }
        server.drift(
            "ALTER TABLE keyless DROP PRIMARY KEY; \
             CREATE TRIGGER fire BEFORE INSERT ON fired FOR EACH ROW SET NEW.k = -1",
        );
    }

    let seconds = |table: &str| -> Result<f64> {
        let costs = programs.take_turns(table, RUNS, |tool| {
            damage(&pair, table, step)?;
            let cost = repair(tool, &pair, &["--allow-triggers"], "repaired", MISSING)?;
            require_equal(&pair, table)?;
            Ok(cost)
        })?;
        Ok(Cost::typical(costs).wall_seconds)
    };
    let (plain, fired, keyless) = (seconds("plain")?, seconds("fired")?, seconds("keyless")?);
    let scan = |query: &str| {
        median((0..RUNS).map(|_| {
            let started = Instant::now();
            pair.replica.run(query);
            started.elapsed().as_secs_f64()
        }))
    };
    let search = scan("SELECT COUNT(*) FROM keyless WHERE k < 0 OR c = '' OR pad = ''");
    let checksum = scan("CHECKSUM TABLE keyless");

    let row = |name: &str, seconds: f64, base: &str, base_seconds: f64| {
        vec![
            name.to_owned(),
            format!("{seconds:.3}"),
            base.to_owned(),
            format!("{base_seconds:.3}"),
            format!("{:.2}", seconds / base_seconds),
        ]
    };
    print_table(&[
        ["Table", "Seconds", "Against", "Seconds", "Ratio"]
            .map(String::from)
            .to_vec(),
        row("With a trigger", fired, "a plain table", plain),
        row("Without a key", keyless, "a SELECT that scans it", search),
        row("Without a key", keyless, "CHECKSUM TABLE", checksum),
    ]);
    Ok(())
}

/// The replica loses rows all over the table, and skips the errors of changes to them.
fn damage(pair: &Pair, table: &str, step: u64) -> Result<()> {
    pair.source.rotate_binlog();
    std::fs::write(pair.replica.error_log(), "")?;
    let rows = format!("WHERE id % {step} = 0");
    pair.replica.drift(format!("DELETE FROM {table} {rows}"));
    pair.source
        .run(format!("UPDATE {table} SET k = k + 1 {rows}"));
    catch_up(pair);
    Ok(())
}
