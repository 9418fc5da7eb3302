//! A million errors and a transaction of a million rows, each against a tenth of that.

use anyhow::Result;
use sandbox::{Setup, Version};

use crate::Programs;
use crate::measure::{Cost, print_table};
use crate::repair_run::{catch_up, megabytes, orders, repair, require_equal};

/// Single-row transactions that one statement runs.
const STRIDE: u64 = 10_000;

#[derive(clap::Args)]
pub struct Args {
    /// How many rows are missing in the larger runs
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(10..))]
    rows: u64,
}

pub fn run(programs: &Programs, args: &Args) -> Result<()> {
    let pair = Setup::new(Version::MariaDb10_11)
        .flag("--innodb-buffer-pool-size=512M")
        .start();

    let mut table = vec![
        ["Damage", "Rows", "Seconds", "CPU seconds", "Peak memory"]
            .map(String::from)
            .to_vec(),
    ];
    for (damage, is_one_transaction) in [("one transaction", true), ("one error a row", false)] {
        for rows in [args.rows / 10, args.rows] {
            eprintln!("{damage}, {rows} rows: preparing");
            pair.source.run("DROP TABLE IF EXISTS t; FLUSH BINARY LOGS");
            catch_up(&pair);
            std::fs::write(pair.replica.error_log(), "")?;
            pair.source.drift(orders("t", rows));
            pair.replica
                .drift(format!("{}; DELETE FROM t", orders("t", 1)));
            if is_one_transaction {
                pair.source.run("UPDATE t SET k = 0");
            } else {
                let mut session = pair.source.session();
                for first in (1..=rows).step_by(STRIDE as usize) {
                    let last = rows.min(first + STRIDE - 1);
                    session.run(format!(
                        "FOR i IN {first}..{last} DO UPDATE t SET k = 0 WHERE id = i; END FOR"
                    ));
                }
            }
            catch_up(&pair);

            let name = format!("scale, {damage}, {rows}");
            let cost = Cost::typical(programs.take_turns(&name, 1, |tool| {
                pair.replica.drift("TRUNCATE t");
                let cost = repair(tool, &pair, &[], "repaired", rows)?;
                require_equal(&pair, "t")?;
                Ok(cost)
            })?);
            table.push(vec![
                damage.to_owned(),
                rows.to_string(),
                format!("{:.1}", cost.wall_seconds),
                format!("{:.1}", cost.cpu_seconds),
                megabytes(cost.peak_bytes),
            ]);
        }
    }
    print_table(&table);
    Ok(())
}
