//! The benchmarks, one module and one subcommand each. `scripts/bench` builds and runs them.

mod decoder;
mod discard;
mod measure;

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
}

fn main() -> Result<()> {
    let Cli {
        programs,
        benchmark,
    } = Cli::parse();
    match benchmark {
        Benchmark::Decoder(args) => decoder::run(&programs, &args),
    }
}
