//! One error after 5 GB of the warnings that fill real logs, against reading the file.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use sandbox::{Setup, Version};

use crate::Programs;
use crate::measure::{Cost, print_table};
use crate::repair_run::{megabytes, orders, repair};

#[derive(clap::Args)]
pub struct Args {
    /// The error log's size
    #[arg(long, default_value_t = 5000)]
    megabytes: u64,
}

pub fn run(programs: &Programs, args: &Args) -> Result<()> {
    let bytes = args.megabytes * 1_000_000;
    let pair = Setup::new(Version::MariaDb10_11).start();
    pair.replicate(orders("t", 1));
    pair.replica.drift("DELETE FROM t");
    pair.replicate("UPDATE t SET k = 0");

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("huge.err");
    let noise = "2026-01-01 00:00:00 81 [Warning] Aborted connection 81 to db: 'shop' user: 'app' \
                 host: 'app.example' (Got an error reading communication packets)\n"
        .repeat(10_000);
    let mut file = File::create(&path)?;
    for _ in 0..bytes.div_ceil(noise.len() as u64) {
        file.write_all(noise.as_bytes())?;
    }
    file.write_all(pair.replica.error_log_text().as_bytes())?;
    file.sync_all()?;

    let mut table = vec![
        [
            "Error log",
            "read(), MB/s",
            "The whole run, MB/s",
            "Peak memory",
        ]
        .map(String::from)
        .to_vec(),
    ];
    for (name, is_cold) in [("from disk", true), ("from the page cache", false)] {
        let prepare = || if is_cold { evict(&path) } else { Ok(()) };
        prepare()?;
        let (started, mut file, mut buffer) =
            (Instant::now(), File::open(&path)?, vec![0; 1 << 20]);
        while file.read(&mut buffer)? > 0 {}
        let reading = started.elapsed().as_secs_f64();

        let arguments = ["--log-error", &path.to_string_lossy()];
        let cost = Cost::typical(programs.take_turns(&format!("log, {name}"), 1, |tool| {
            prepare()?;
            pair.replica.drift("DELETE FROM t");
            repair(tool, &pair, &arguments, "repaired", 1)
        })?);
        let rate = |seconds: f64| format!("{:.0}", bytes as f64 / 1e6 / seconds);
        table.push(vec![
            name.to_owned(),
            rate(reading),
            rate(cost.wall_seconds),
            megabytes(cost.peak_bytes),
        ]);
    }
    print_table(&table);
    Ok(())
}

fn evict(path: &Path) -> Result<()> {
    let input = format!("if={}", path.display());
    let mut dd = Command::new("dd");
    let status = dd
        .args([&input, "iflag=nocache", "count=0"])
        .stderr(Stdio::null())
        .status()?;
    ensure!(
        status.success(),
        "dd could not drop the file from the page cache"
    );
    Ok(())
}
