//! sysbench's `oltp_write_only` on four tables.

use std::process::Command;

use anyhow::Result;
use sandbox::Server;

use crate::measure::run_silent;

/// `arguments` end with `prepare` or `run`.
pub fn run(source: &Server, table_rows: u32, arguments: &[&str]) -> Result<()> {
    let mut command = Command::new("sysbench");
    command
        .args(["oltp_write_only", "--db-driver=mysql", "--tables=4"])
        .args(["--mysql-user=root", "--mysql-db=d"])
        .arg(format!("--mysql-socket={}", source.socket().display()))
        .arg(format!("--table-size={table_rows}"))
        .args(arguments);
    run_silent(&mut command).map(drop)
}
