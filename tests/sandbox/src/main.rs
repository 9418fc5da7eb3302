//! Starts a source and its replica, for trying things by hand and for the demo.

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use clap::Parser;
use sandbox::{OnError, Pair, Setup, Version, scratch_dir, spawn_tied, tied_command};

/// Starts a source and its replica, and prints how to reach them. Both go, with their files,
/// when the command ends or, without one, when standard input does.
#[derive(Parser)]
struct Arguments {
    /// mariadb-10.5, mariadb-10.11, mariadb-11.8, mysql-5.7, mysql-8.0.21, mysql-8.0, mysql-8.4 or mysql-9.6
    server: Version,
    /// Replicate by file and position, not by GTID
    #[arg(long)]
    file_position: bool,
    /// Apply with this many parallel workers
    #[arg(long, default_value_t = 0)]
    workers: u32,
    /// Stop the applier on errors 1032 and 1062, and do not skip them
    #[arg(long)]
    stop_on_error: bool,
    /// One more flag for both servers, as in --flag=--binlog-row-image=MINIMAL
    #[arg(long)]
    flag: Vec<String>,
    /// Run this with the settings in its environment, and do not print them
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn main() -> io::Result<ExitCode> {
    let arguments = Arguments::parse();
    let mut setup = Setup::new(arguments.server).workers(arguments.workers);
    if arguments.file_position {
        setup = setup.file_position();
    }
    if arguments.stop_on_error {
        setup = setup.on_error(OnError::Stop);
    }
    let pair = arguments
        .flag
        .iter()
        .fold(setup, |setup, flag| setup.flag(flag))
        .start();
    let scratch = scratch_dir();
    let mut settings = settings(&pair);
    settings.push(("SCRATCH".into(), scratch.path().display().to_string()));

    let succeeded = match arguments.command.split_first() {
        Some((program, arguments)) => {
            let mut command = tied_command(program);
            command.args(arguments).envs(settings);
            spawn_tied(command).wait()?.success()
        }
        None => {
            for (name, value) in settings {
                println!("{name}='{value}'");
            }
            eprintln!("The servers are running. Ctrl-D or Ctrl-C removes them.");
            io::copy(&mut io::stdin(), &mut io::sink())?;
            true
        }
    };
    // They die with this process, and dropping them would first clean them for another use.
    std::mem::forget(pair);
    Ok(if succeeded {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn settings(pair: &Pair) -> Vec<(String, String)> {
    let client = pair.version().program("mysql");
    let mut settings = vec![("CLIENT".into(), client.display().to_string())];
    for (role, server) in [("SOURCE", &pair.source), ("REPLICA", &pair.replica)] {
        let values = [
            ("DSN", server.dsn()),
            ("PORT", server.port().to_string()),
            ("SOCKET", server.socket().display().to_string()),
            ("DATADIR", server.datadir().display().to_string()),
            ("ERROR_LOG", server.error_log().display().to_string()),
        ];
        settings.extend(values.map(|(name, value)| (format!("{role}_{name}"), value)));
    }
    settings
}
