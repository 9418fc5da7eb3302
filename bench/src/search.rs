//! Finding an error far into the binlog.

use anyhow::{Result, ensure};
use sandbox::{Pair, Setup, Version};

use crate::measure::{Cost, median, print_table};
use crate::repair_run::{catch_up, megabytes, orders, repair, require_equal};
use crate::{Programs, discard};

const GIB: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// The binlog's size
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u64).range(16..=1024))]
    mebibytes: u64,
}

/// The replica need not apply the filler for the tool to have to read it.
fn pair() -> Pair {
    let pair = Setup::new(Version::MariaDb10_11)
        .replica_flag("--replicate-ignore-table=d.filler")
        .start();
    pair.replicate(orders("t", 10));
    pair
}

/// An error at the end of a 1 GiB file, against a client that discards the bytes.
pub fn run(programs: &Programs, args: &Args) -> Result<()> {
    let pair = pair();
    discard::create_account(&pair.source);
    pair.source.drift(orders("filler", 10_000));
    while pair.source.binlog_position().offset < (args.mebibytes - 8) << 20 {
        pair.source.run(
            "FOR i IN 1..2000 DO START TRANSACTION; \
             UPDATE filler SET k = k + 1 WHERE id BETWEEN i AND i + 2; \
             UPDATE filler SET k = k + 1 WHERE id BETWEEN i + 5000 AND i + 5002; COMMIT; END FOR",
        );
    }
    pair.source.run("UPDATE t SET k = 0 WHERE id = 1");
    catch_up(&pair);

    let mut theirs = Vec::new();
    let ours = programs.take_turns("search", 5, |tool| {
        std::fs::write(pair.replica.error_log(), "")?;
        pair.replica.drift("DELETE FROM t WHERE id = 1");
        pair.replicate("UPDATE t SET k = k + 1 WHERE id = 1");
        let end = pair.source.binlog_position();
        theirs.push(discard::dump(&pair.source, &end.file, end.offset)?);
        repair(tool, &pair, &[], "repaired", 1)
    })?;
    require_equal(&pair, "t")?;

    let bytes = pair.source.binlog_position().offset;
    let cost = Cost::typical(ours);
    let (ours, theirs) = (cost.wall_seconds, median(theirs));
    let row = |name: &str, seconds: f64| {
        vec![
            name.to_owned(),
            format!("{seconds:.2}"),
            format!("{:.0}", bytes as f64 / 1e6 / seconds),
        ]
    };
    print_table(&[
        ["", "Seconds", "MB/s"].map(String::from).to_vec(),
        row("a client that discards the bytes", theirs),
        row("the whole repair", ours),
    ]);
    println!(
        "\n{:.0}% of its rate, in {}",
        100.0 * theirs / ours,
        megabytes(cost.peak_bytes)
    );
    Ok(())
}

/// An error beyond the point where a file's 32-bit positions wrap.
pub fn past_4_gib(programs: &Programs) -> Result<()> {
    let pair = pair();
    pair.source.drift(
        "CREATE TABLE filler (id INT PRIMARY KEY, n INT, b LONGBLOB); \
         INSERT INTO filler VALUES (1, 0, REPEAT('a', 10000000))",
    );
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    let file = pair.source.binlogs().pop();
    let mut session = pair.source.session();
    session.run("BEGIN");
    for _ in 0..225 {
        session.run("UPDATE filler SET n = n + 1");
    }
    session.run("UPDATE t SET k = 0 WHERE id = 1; COMMIT");
    catch_up(&pair);
    let bytes = file.map_or(Ok(0), |file| file.metadata().map(|file| file.len()))?;
    ensure!(bytes > 4 * GIB, "the file has only {bytes} bytes");

    let cost = repair(&programs.tool, &pair, &[], "repaired", 1)?;
    require_equal(&pair, "t")?;
    println!(
        "A row at the end of one transaction of {} was repaired in {:.1} s and {}",
        megabytes(bytes),
        cost.wall_seconds,
        megabytes(cost.peak_bytes)
    );
    Ok(())
}
