//! `decode`, and through it the codec, on what real servers write.

mod definitions;
mod events;
mod files;
mod generate;
mod public;
mod signs;
mod sql;
mod statements;
mod threads;
mod types;

use sandbox::{Lease, Server, Version};
use serde_json::Value;

use crate::support::{Finished, Home, Invocation};

fn source(version: Version) -> Lease {
    Server::lease(version, &[])
}

/// `decode` of the server's binlog files.
fn files(home: &Home, server: &Server) -> Invocation {
    home.program().arg("decode").args(server.binlogs())
}

/// `decode` of the server's binlog, over a connection.
fn live(home: &Home, server: &Server) -> Invocation {
    home.program()
        .arg("decode")
        .option("--upstream", server.dsn())
}

/// Each row change of a run with JSON output, as `op table before after`.
fn changes(finished: &Finished) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let line = |row: Value| {
        format!(
            "{} {} {} {}",
            text(&row["op"]),
            text(&row["table"]),
            row["before"],
            row["after"]
        )
    };
    finished.records().into_iter().map(line).collect()
}

/// The row changes in the server's files, which must be those that it sends, in the same places.
fn changes_both_ways(server: &Server) -> Vec<String> {
    let home = Home::new();
    let from_files = files(&home, server).json().run().exits(0);
    let from_source = live(&home, server)
        .arg("--no-definitions")
        .json()
        .run()
        .exits(0);
    assert!(
        from_files.stdout == from_source.stdout,
        "files and dump differ"
    );
    changes(&from_files)
}
