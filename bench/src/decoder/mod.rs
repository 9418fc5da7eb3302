//! The binlog decoder against its peers.

mod chart;
mod contenders;
mod threads;
mod workloads;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sandbox::{Server, Version, scratch_dir};

use crate::measure::{Cost, median, print_table, run_reading, run_silent};
use crate::{Programs, discard};
use contenders::{Contender, Counts};
use workloads::Workload;

/// Contenders take turns for this many rounds, but each only until it has used its CPU seconds.
const ROUNDS: usize = 9;
const CPU_SECONDS: f64 = 5.0;

#[derive(clap::Args)]
pub struct Args {
    /// Binlogs of your own, in place of the four workloads
    files: Vec<PathBuf>,

    /// The server that writes the workloads, and whose mysqlbinlog is measured
    #[arg(long, default_value = "mysql-8.4")]
    server: Version,

    /// The size of each workload
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..=900))]
    megabytes: u64,

    /// Keep copies of the workloads in this folder
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,

    /// Leave out the other decoders, which take most of the time
    #[arg(long, conflicts_with = "chart")]
    no_peers: bool,

    /// Draw the result as an SVG file
    #[arg(long, value_name = "PATH")]
    chart: Option<PathBuf>,
}

/// The results for one file.
struct Column {
    name: String,
    megabytes: f64,
    counts: Counts,
    /// A contender that cannot read the file, or disagrees on its rows, has no costs.
    costs: Vec<(Contender, Vec<Cost>)>,
    scaling: threads::Scaling,
    wire: Option<Wire>,
}

/// Megabytes per second of wall-clock time.
struct Wire {
    ours: f64,
    discarding: f64,
}

impl Column {
    fn costs(&self, contender: Contender) -> Option<&[Cost]> {
        let (_, costs) = self.costs.iter().find(|(it, _)| *it == contender)?;
        Some(costs)
    }

    /// Megabytes per CPU second.
    fn speed(&self, contender: Contender) -> Option<f64> {
        Some(self.megabytes / median(self.costs(contender)?.iter().map(|cost| cost.cpu_seconds)))
    }

    fn ratio(&self, ours: Contender, others: &[Contender]) -> Option<String> {
        let fastest = others
            .iter()
            .filter_map(|&other| self.speed(other))
            .reduce(f64::max)?;
        Some(format!("{:.1}x", self.speed(ours)? / fastest))
    }
}

pub fn run(programs: &Programs, args: &Args) -> Result<()> {
    let mut columns = Vec::new();
    for file in &args.files {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        columns.push(measure_file(programs, args, &name, file)?);
    }
    if args.files.is_empty() {
        let server = Server::start(args.server, &["--innodb-flush-log-at-trx-commit=0"]);
        discard::create_account(&server);
        for workload in Workload::ALL
            .into_iter()
            .filter(|it| it.can_be_written_by(args.server))
        {
            eprintln!("{}: writing it on {}", workload.name(), args.server);
            let file = workload.write(&server, args.megabytes * 1_000_000)?;
            if let Some(folder) = &args.save {
                fs::create_dir_all(folder)?;
                fs::copy(&file, folder.join(workload.name()))?;
            }
            let mut column = measure_file(programs, args, workload.name(), &file)?;
            column.wire = Some(measure_wire(programs, &server, &file, &column)?);
            columns.push(column);
        }
    }
    report(&columns);
    if let Some(path) = &args.chart {
        fs::write(path, chart::draw(&columns))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn measure_file(programs: &Programs, args: &Args, name: &str, file: &Path) -> Result<Column> {
    let size = file
        .metadata()
        .with_context(|| format!("cannot read {}", file.display()))?
        .len();
    let command = |contender: Contender| contender.command(programs, args.server, file);
    let count = |contender: Contender| {
        run_reading(&mut command(contender), |output| contender.counts(output))
    };
    let counts = count(Contender::Ours)?.1.context("no row counts")?;

    let mut costs = Vec::new();
    for contender in Contender::ALL {
        if args.no_peers && !contender.is_ours() && contender != Contender::Limit {
            continue;
        }
        eprintln!("{name}: checking the row counts of {}", contender.name());
        let checked = count(contender).and_then(|(cost, found)| {
            ensure!(
                found.is_none_or(|found| found == counts),
                "it counts {found:?}, not {counts:?}"
            );
            Ok(cost)
        });
        match checked {
            Ok(_) if contender.prints_rows() => costs.push((contender, vec![])),
            Ok(cost) => costs.push((contender, vec![cost])),
            Err(error) if contender.is_ours() => return Err(error),
            Err(error) => eprintln!("{name}: {} is left out: {error:#}", contender.name()),
        }
    }
    eprintln!("{name}: measuring");
    for _ in 0..ROUNDS {
        for (contender, costs) in &mut costs {
            if costs.len() < ROUNDS
                && costs.iter().map(|cost| cost.cpu_seconds).sum::<f64>() < CPU_SECONDS
            {
                costs.push(run_silent(&mut command(*contender))?);
            }
        }
    }
    Ok(Column {
        name: name.into(),
        megabytes: size as f64 / 1e6,
        counts,
        costs,
        scaling: threads::measure(programs, file)?,
        wire: None,
    })
}

fn measure_wire(
    programs: &Programs,
    server: &Server,
    file: &Path,
    column: &Column,
) -> Result<Wire> {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let scratch = scratch_dir();
    let options = scratch.path().join("plain.cnf");
    fs::write(&options, "[client]\nssl-mode=DISABLED\n")?;
    let dsn = format!(
        "h=127.0.0.1,P={},u={},F={}",
        server.port(),
        discard::USER,
        options.display()
    );
    let mut command = Command::new(&programs.tool);
    command.args([
        "decode",
        "--stats",
        "--format=json",
        "--upstream",
        &dsn,
        "--from",
        &name,
    ]);

    let (mut ours, mut discarding) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let (cost, counts) =
            run_reading(&mut command, |output| Contender::DecodeStats.counts(output))?;
        ensure!(
            counts == Some(column.counts),
            "the dump has {counts:?} rows, the file {:?}",
            column.counts
        );
        ours.push(cost.wall_seconds);
        discarding.push(discard::dump(server, &name, file.metadata()?.len())?);
    }
    Ok(Wire {
        ours: column.megabytes / median(ours),
        discarding: column.megabytes / median(discarding),
    })
}

fn report(columns: &[Column]) {
    use Contender::{DecodeJson, DecodeStats, MysqlCommon, Mysqlbinlog, Ours};
    let row = |label: &str, cell: &dyn Fn(&Column) -> Option<String>| {
        let cells = columns
            .iter()
            .map(|column| cell(column).unwrap_or_else(|| "-".into()));
        [label.to_owned()]
            .into_iter()
            .chain(cells)
            .collect::<Vec<_>>()
    };
    let header = |label| row(label, &|column| Some(column.name.clone()));
    let rounded = |number: f64| format!("{number:.*}", usize::from(number < 100.0));

    let peak = |column: &Column| {
        column
            .costs(DecodeJson)?
            .iter()
            .map(|cost| cost.peak_bytes)
            .max()
    };
    print_table(&[
        header("File"),
        row("MB", &|column| Some(rounded(column.megabytes))),
        row("Rows changed", &|column| {
            Some(column.counts.iter().sum::<u64>().to_string())
        }),
        row("Peak memory of decode --format json, MB", &|column| {
            Some(rounded(peak(column)? as f64 / 1e6))
        }),
    ]);

    let mut speeds = vec![header("MB per CPU second")];
    speeds.extend(Contender::ALL.map(|it| row(it.name(), &|column| column.speed(it).map(rounded))));
    print_table(&speeds);

    print_table(&[
        header("Times as fast"),
        row("Codec against the fastest peer", &|column| {
            column.ratio(Ours, &Contender::PEER_LIBRARIES)
        }),
        row("Codec against reading and CRC alone", &|column| {
            Some(format!(
                "{:.2}x",
                column.speed(Ours)? / column.speed(Contender::Limit)?
            ))
        }),
        row("Codec against mysql_common", &|column| {
            column.ratio(Ours, &[MysqlCommon])
        }),
        row("decode --stats against mysqlbinlog", &|column| {
            column.ratio(DecodeStats, &[Mysqlbinlog])
        }),
        row("decode --format json against mysqlbinlog", &|column| {
            column.ratio(DecodeJson, &[Mysqlbinlog])
        }),
    ]);

    let scaling = |label, cell: fn(&threads::Scaling) -> String| {
        row(label, &|column| Some(cell(&column.scaling)))
    };
    print_table(&[
        header("decode --format json"),
        scaling("--threads 1, seconds", |it| format!("{:.3}", it.seconds[0])),
        scaling("--threads 2, seconds", |it| format!("{:.3}", it.seconds[1])),
        scaling("Times as fast", |it| {
            format!("{:.2}x", it.seconds[0] / it.seconds[1])
        }),
        scaling("The main thread's share of the CPU time", |it| {
            format!("{:.0}%", 100.0 * it.serial_share)
        }),
        scaling("Peak memory on two threads, MB", |it| {
            format!("{:.1}", it.peak_bytes as f64 / 1e6)
        }),
    ]);

    if columns.iter().any(|column| column.wire.is_some()) {
        let share = |wire: &Wire| format!("{:.0}%", 100.0 * wire.ours / wire.discarding);
        print_table(&[
            header("Over loopback, MB/s"),
            row("A client that discards the bytes", &|column| {
                Some(rounded(column.wire.as_ref()?.discarding))
            }),
            row("decode --stats --upstream", &|column| {
                Some(rounded(column.wire.as_ref()?.ours))
            }),
            row("Share", &|column| column.wire.as_ref().map(share)),
        ]);
    }
}
