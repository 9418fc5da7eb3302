//! The benchmarks, one module and one subcommand each. `scripts/bench` builds and runs them.

#![expect(
    clippy::zombie_processes,
    reason = "a failed benchmark ends the process, and its children are tied to that"
)]

mod backlog;
mod decoder;
mod discard;
mod follow;
mod huge_log;
mod measure;
mod proxy;
mod repair;
mod repair_run;
mod restart;
mod scale;
mod search;
mod sysbench;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Cli {
    #[command(flatten)]
    programs: Programs,

    #[command(subcommand)]
    benchmark: Benchmark,
}

/// What `scripts/bench` has built.
#[derive(clap::Args)]
struct Programs {
    /// The release build of st-replication-patcher
    #[arg(long, hide = true)]
    tool: PathBuf,

    /// The folder with the programs of bench/peers
    #[arg(long, hide = true)]
    peers: PathBuf,
}

#[derive(Subcommand)]
enum Benchmark {
    /// The binlog decoder against its peers, on files and over the wire
    Decoder(decoder::Args),
    /// 1,000 missing rows among 1,000,000, against pt-table-sync
    Repair,
    /// An error at the end of a 1 GiB binlog
    Search,
    /// An error beyond 4 GiB in one binlog file
    Wrap,
    /// An error at the end of a 5 GB error log
    Log,
    /// 1,000,000 errors, and a transaction of 1,000,000 rows
    Scale(scale::Args),
    /// The time from an error to its repair, under --follow
    Latency(follow::latency::Args),
    /// Whether --follow --audit keeps up with sysbench, and in how much memory
    Audit(follow::audit::Args),
    /// What an idle --follow --audit costs
    Idle(follow::idle::Args),
    /// A healthy replica's catch-up time and latency through the proxy
    Proxy(proxy::Args),
    /// A replica stopped before 1,000 failing transactions, against pt-slave-restart
    Restart(restart::Args),
    /// Checking a backlog of 1,000,000 row changes, against applying it
    Backlog(backlog::Args),
}

fn main() -> Result<()> {
    let Cli {
        programs,
        benchmark,
    } = Cli::parse();
    match benchmark {
        Benchmark::Decoder(args) => decoder::run(&programs, &args),
        Benchmark::Proxy(args) => proxy::run(&programs, &args),
        Benchmark::Repair => repair::run(&programs),
        Benchmark::Search => search::run(&programs),
        Benchmark::Wrap => search::past_4_gib(&programs),
        Benchmark::Latency(args) => follow::latency::run(&programs, &args),
        Benchmark::Audit(args) => follow::audit::run(&programs, &args),
        Benchmark::Idle(args) => follow::idle::run(&programs, &args),
        Benchmark::Log => huge_log::run(&programs),
        Benchmark::Scale(args) => scale::run(&programs, &args),
        Benchmark::Restart(args) => restart::run(&programs, &args),
        Benchmark::Backlog(args) => backlog::run(&programs, &args),
    }
}
