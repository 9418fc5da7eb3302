//! The memory that an audit of very large rows takes.

use anyhow::Result;
use sandbox::{Setup, Version};

use crate::Programs;
use crate::measure::{Cost, print_table};
use crate::repair_run::{catch_up, megabytes, repair, require_equal};

const ROWS: u64 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The size of the larger rows; the others have a tenth of it
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=500))]
    megabytes: u64,
}

pub fn run(programs: &Programs, args: &Args) -> Result<()> {
    let pair = Setup::new(Version::MariaDb10_11)
        .flag("--innodb-buffer-pool-size=1G")
        .flag("--innodb-log-file-size=512M")
        .flag("--max-allowed-packet=1G")
        .start();

    let mut table = vec![
        ["Row", "Wrong rows", "CPU seconds", "Peak memory"]
            .map(String::from)
            .to_vec(),
    ];
    for bytes in [100_000, 1_000_000].map(|unit| unit * args.megabytes) {
        let from = pair.source.binlog_position();
        let from = format!("{}:{}", from.file, from.offset);
        pair.source.run(format!(
            "CREATE OR REPLACE TABLE t (id INT PRIMARY KEY, k INT, b LONGBLOB); \
             FOR i IN 1..{ROWS} DO INSERT INTO t VALUES (i, 0, REPEAT('x', {bytes})); END FOR; \
             FOR i IN 1..{ROWS} DO UPDATE t SET k = 1 WHERE id = i; END FOR"
        ));
        catch_up(&pair);
        for wrong in [0, 1] {
            let name = format!("large-rows, {}, {wrong} wrong", megabytes(bytes));
            let cost = Cost::typical(programs.take_turns(&name, 1, |tool| {
                pair.replica
                    .drift(format!("UPDATE t SET k = 2 WHERE id <= {wrong}"));
                let audit = ["--audit", "--from", &from];
                let cost = repair(tool, &pair, &audit, "in-sync", ROWS - wrong)?;
                require_equal(&pair, "t")?;
                Ok(cost)
            })?);
            table.push(vec![
                megabytes(bytes),
                wrong.to_string(),
                format!("{:.2}", cost.cpu_seconds),
                megabytes(cost.peak_bytes),
            ]);
        }
    }
    print_table(&table);
    Ok(())
}
