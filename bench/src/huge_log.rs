//! One error after 5 GB of the warnings that fill real logs, against reading the file.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use sandbox::{Setup, Version};

use crate::Programs;
use crate::measure::print_table;
use crate::repair_run::{megabytes, orders, repair};

const LOG_BYTES: u64 = 5_000_000_000;

pub fn run(programs: &Programs) -> Result<()> {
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
    for _ in 0..LOG_BYTES.div_ceil(noise.len() as u64) {
        file.write_all(noise.as_bytes())?;
    }
    file.write_all(pair.replica.error_log_text().as_bytes())?;
    file.sync_all()?;

    let mut table = vec![
        [
            "5 GB error log",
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

        prepare()?;
        pair.replica.drift("DELETE FROM t");
        let cost = repair(
            programs,
            &pair,
            &["--log-error", &path.to_string_lossy()],
            "repaired",
            1,
        )?;
        let rate = |seconds: f64| format!("{:.0}", LOG_BYTES as f64 / 1e6 / seconds);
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
