//! The programs that are measured, and how each one's row counts are read.

use std::io::BufRead;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use sandbox::Version;

use crate::Programs;

/// Rows inserted, updated and deleted.
pub type Counts = [u64; 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Limit,
    Ours,
    Connector,
    MysqlCdc,
    MysqlCommon,
    DecodeStats,
    DecodeJson,
    Mysqlbinlog,
}

impl Contender {
    pub const ALL: [Self; 8] = [
        Self::Limit,
        Self::Ours,
        Self::Connector,
        Self::MysqlCdc,
        Self::MysqlCommon,
        Self::DecodeStats,
        Self::DecodeJson,
        Self::Mysqlbinlog,
    ];
    pub const PEER_LIBRARIES: [Self; 3] = [Self::Connector, Self::MysqlCdc, Self::MysqlCommon];

    pub fn name(self) -> &'static str {
        match self {
            Self::Limit => "read and CRC only",
            Self::Ours => "st-replication-protocol",
            Self::Connector => "mysql-binlog-connector-rust",
            Self::MysqlCdc => "mysql_cdc",
            Self::MysqlCommon => "mysql_common",
            Self::DecodeStats => "decode --stats",
            Self::DecodeJson => "decode --format json",
            Self::Mysqlbinlog => "mysqlbinlog -vv",
        }
    }

    pub fn is_ours(self) -> bool {
        matches!(self, Self::Ours | Self::DecodeStats | Self::DecodeJson)
    }

    /// Whether it prints every row, so that a pipe would add to its cost.
    pub fn prints_rows(self) -> bool {
        matches!(self, Self::DecodeJson | Self::Mysqlbinlog)
    }

    pub fn command(self, programs: &Programs, version: Version, file: &Path) -> Command {
        let (program, arguments): (_, &[&str]) = match self {
            Self::Limit => (programs.peers.join("read-and-crc"), &[]),
            Self::Ours => (programs.peers.join("ours"), &[]),
            Self::Connector | Self::MysqlCdc | Self::MysqlCommon => {
                (programs.peers.join(self.name()), &[])
            }
            Self::DecodeStats => (
                programs.tool.clone(),
                &["decode", "--threads=1", "--stats", "--format=json"],
            ),
            Self::DecodeJson => (
                programs.tool.clone(),
                &["decode", "--threads=1", "--format=json"],
            ),
            Self::Mysqlbinlog => (
                version.program("mysqlbinlog"),
                &["--no-defaults", "-vv", "--base64-output=decode-rows"],
            ),
        };
        let mut command = Command::new(program);
        command.args(arguments).arg(file);
        command
    }

    /// `None` for the limit, which decodes nothing.
    pub fn counts(self, output: &mut dyn BufRead) -> Result<Option<Counts>> {
        Ok(Some(match self {
            Self::Limit => return last_line(output).map(|_| None),
            Self::DecodeJson => lines_beginning(
                output,
                [
                    r#"{"op":"insert""#,
                    r#"{"op":"update""#,
                    r#"{"op":"delete""#,
                ],
            )?,
            Self::Mysqlbinlog => lines_beginning(
                output,
                ["### INSERT INTO ", "### UPDATE ", "### DELETE FROM "],
            )?,
            Self::DecodeStats => {
                let summary: serde_json::Value = serde_json::from_str(&last_line(output)?)?;
                let count = |key: &str| summary[key].as_u64().context("a count is missing");
                [count("inserts")?, count("updates")?, count("deletes")?]
            }
            _ => {
                let counts: Result<Vec<u64>, _> =
                    last_line(output)?.split(' ').map(str::parse).collect();
                counts?.as_slice().try_into()?
            }
        }))
    }
}

fn last_line(output: &mut dyn BufRead) -> Result<String> {
    Ok(output.lines().last().context("there is no output")??)
}

fn lines_beginning(output: &mut dyn BufRead, beginnings: [&str; 3]) -> Result<Counts> {
    let (mut counts, mut line) = ([0; 3], Vec::new());
    while output.read_until(b'\n', &mut line)? > 0 {
        if let Some(kind) = beginnings
            .iter()
            .position(|it| line.starts_with(it.as_bytes()))
        {
            counts[kind] += 1;
        }
        line.clear();
    }
    Ok(counts)
}
