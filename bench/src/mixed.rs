//! A backlog in `MIXED` format, where every statement is opaque to every row of its table.

use anyhow::Result;
use sandbox::{OnError, Setup, Version};

use crate::Programs;
use crate::measure::{Cost, print_table};
use crate::repair_run::{megabytes, orders, repair, require_equal};

#[derive(clap::Args)]
pub struct Args {
    /// The transactions in the smaller backlog; the other has ten times as many
    #[arg(long, default_value_t = 400, value_parser = clap::value_parser!(u64).range(2..))]
    transactions: u64,
}

pub fn run(programs: &Programs, args: &Args) -> Result<()> {
    let pair = Setup::new(Version::MariaDb10_11)
        .on_error(OnError::Stop)
        .source_flag("--binlog-format=MIXED")
        .start();
    for server in [&pair.source, &pair.replica] {
        server.drift(orders("t", 10 * args.transactions));
    }

    let mut table = vec![
        ["Transactions", "CPU seconds", "Peak memory"]
            .map(String::from)
            .to_vec(),
    ];
    let mut cpu_seconds = Vec::new();
    for transactions in [args.transactions, 10 * args.transactions] {
        let runs = programs.take_turns(&format!("mixed, {transactions}"), 5, |tool| {
            pair.replica.drift("DELETE FROM t WHERE id = 1");
            // `UUID()` makes the source log rows: in a loop on the server, for all that follows.
            let updates = (1..=transactions / 2).map(|id| {
                format!(
                    "UPDATE t SET c = UUID() WHERE id = {id}; UPDATE t SET k = k + 1 WHERE id = {id};"
                )
            });
            pair.source.run(updates.collect::<String>());
            pair.channel().wait_until_received(&pair.source);
            pair.channel().wait_for_error();
            let cost = repair(tool, &pair, &["--resume"], "repaired", 1)?;
            require_equal(&pair, "t")?;
            Ok(cost)
        })?;
        let cost = Cost::typical(runs);
        cpu_seconds.push(cost.cpu_seconds);
        table.push(vec![
            transactions.to_string(),
            format!("{:.3}", cost.cpu_seconds),
            megabytes(cost.peak_bytes),
        ]);
    }
    print_table(&table);
    let growth = cpu_seconds[1] / cpu_seconds[0];
    println!("\nTen times the transactions take {growth:.1} times the CPU");
    Ok(())
}
