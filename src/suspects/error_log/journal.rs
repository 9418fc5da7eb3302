//! The error log of a server whose standard error goes to systemd's journal.

use std::path::Path;
use std::process::Stdio;
use std::time::UNIX_EPOCH;
use std::{fmt, fs, io};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};

use super::line::Payload;
use super::reader::{CHUNK_BYTES, LogInput, LogSequence};
use crate::small_file;
use crate::text;

/// journald's own entry about the messages that its rate limit has dropped.
const SUPPRESSED_ID: &str = "MESSAGE_ID=a596d6fe7bfa4994828e72309e95d61e";
const SUPPRESSED: &str = "journald's rate limit has dropped some of the server's messages, and \
                          errors among them are not repaired; run `st-replication-patcher verify \
                          --repair`, and set LogRateLimitIntervalSec=0 in the server's unit. \
                          --since leaves this out of later runs";
const GROUP: &str = "add this user to the group systemd-journal";

/// The entries of the unit that runs the server, from all of its starts.
#[derive(Clone)]
pub struct Journal {
    unit: String,
    /// One `unit` holds all the services of a user.
    user_unit: Option<String>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "MESSAGE")]
    message: Option<Payload>,
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    microseconds: Option<String>,
    #[serde(rename = "_SYSTEMD_UNIT")]
    unit: Option<String>,
    #[serde(rename = "_SYSTEMD_USER_UNIT")]
    user_unit: Option<String>,
    #[serde(rename = "N_DROPPED")]
    dropped: Option<String>,
}

/// Gone before we are, or systemd would log at every stop that it had to kill it.
struct Reader(Child);

impl Drop for Reader {
    fn drop(&mut self) {
        if let Some(pid) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed()))
            && self.0.start_kill().is_ok()
        {
            let _ = waitid(
                WaitId::Pid(pid),
                WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
            );
        }
    }
}

impl Journal {
    /// `None` if nothing shows that the server's output goes there.
    pub async fn find(pid_file: &Path) -> Result<Option<Self>> {
        let (pid, started) = read_pid(pid_file).with_context(|| {
            format!(
                "cannot look for the server in the journal without reading {}; run as the \
                 server's user",
                pid_file.display()
            )
        })?;
        // An earlier process may have had the same id.
        let (since, process) = (format!("--since=@{started}"), format!("_PID={pid}"));
        let own = latest_entry(&[&since, &process, "_TRANSPORT=stdout"]).await?;
        if let Some(Entry {
            unit: Some(unit),
            user_unit,
            ..
        }) = own
        {
            return Ok(Some(Self { unit, user_unit }));
        }
        // A quiet server's entries may all have been rotated away.
        let Some(unit) = unit_logging_for(pid).await else {
            return Ok(None);
        };
        ensure!(
            latest_entry(&["--system"]).await?.is_some(),
            "{unit} logs to the journal, which this user cannot read; {GROUP}"
        );
        let user_unit = None;
        Ok(Some(Self { unit, user_unit }))
    }

    pub async fn read(self, follows: bool, lane: LogSequence) -> Result<()> {
        let mut command = journalctl();
        // With no `--since`, `--follow` shows only the last lines, or only this boot.
        command.args(["--since=@1", "--output-fields=MESSAGE,N_DROPPED"]);
        command.args(
            follows
                .then_some(["--follow", "--no-tail"])
                .iter()
                .flatten(),
        );
        command.args(["_TRANSPORT=stdout", &format!("_SYSTEMD_UNIT={}", self.unit)]);
        command.args(
            self.user_unit
                .iter()
                .map(|it| format!("_SYSTEMD_USER_UNIT={it}")),
        );
        command.args([
            "+",
            SUPPRESSED_ID,
            &format!("OBJECT_SYSTEMD_UNIT={}", self.unit),
        ]);
        let mut reader = Reader(command.spawn().context("cannot run journalctl")?);
        let child = &mut reader.0;
        let (stdout, mut stderr) =
            (child.stdout.take().zip(child.stderr.take())).context("journalctl has no output")?;

        let mut complaint = Vec::new();
        let complaining = async { Ok(stderr.read_to_end(&mut complaint).await?) };
        tokio::try_join!(self.pass_on(stdout, &lane), complaining)?;
        let status = child.wait().await?;
        if follows || !status.success() {
            match text::lossy(&complaint).trim() {
                "" => bail!("journalctl has ended ({status})"),
                complaint => bail!("journalctl has ended ({status}): {complaint}"),
            }
        }
        Ok(())
    }

    async fn pass_on(&self, output: tokio::process::ChildStdout, lane: &LogSequence) -> Result<()> {
        let mut output = BufReader::with_capacity(CHUNK_BYTES, output);
        let (mut json, mut lines) = (Vec::new(), Vec::new());
        while output.read_until(b'\n', &mut json).await? > 0 {
            let entry = parse(&std::mem::take(&mut json))?;
            if entry.dropped.is_some() {
                let time = entry.microseconds.and_then(|it| it.parse().ok());
                let time = time.and_then(|it| Timestamp::from_microsecond(it).ok());
                lane.send(LogInput::lost(self.to_string().into(), SUPPRESSED, time))
                    .await;
            } else if let Some(message) = entry.message {
                lines.extend(message.into_bytes());
                lines.push(b'\n');
            }
            if !output.buffer().contains(&b'\n') {
                lane.send(LogInput::Bytes(std::mem::take(&mut lines))).await;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the journal of {}",
            self.user_unit.as_ref().unwrap_or(&self.unit)
        )
    }
}

/// The server's process id, and the Unix time at which it wrote that.
fn read_pid(pid_file: &Path) -> Result<(u32, u64)> {
    let text = small_file::read(pid_file, 1)?;
    let written = fs::metadata(pid_file)?
        .modified()?
        .duration_since(UNIX_EPOCH)?;
    Ok((text::lossy(&text).trim().parse()?, written.as_secs()))
}

/// In a process group of its own, so that Ctrl-C does not end it before us.
fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .env("SYSTEMD_COLORS", "0")
        .env_remove("NOTIFY_SOCKET")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .kill_on_drop(true);
    command
}

fn journalctl() -> Command {
    let mut command = command("journalctl");
    command.args(["--quiet", "--no-pager", "--all", "--output=json"]);
    command
}

/// The parser's own message may quote the entry, and so a statement with a password.
fn parse(json: &[u8]) -> Result<Entry> {
    (serde_json::from_slice(json).ok()).context("journalctl has printed something that is no entry")
}

async fn latest_entry(matches: &[&str]) -> Result<Option<Entry>> {
    let output = match journalctl().arg("--lines=1").args(matches).output().await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        output => output.context("cannot run journalctl")?,
    };
    let complaint = text::lossy(&output.stderr);
    ensure!(
        output.status.success() || complaint.trim().is_empty(),
        "cannot read the journal ({}); {GROUP}",
        complaint.trim()
    );
    (!output.stdout.is_empty())
        .then(|| parse(&output.stdout))
        .transpose()
}

/// The packaged unit whose main process this is, if its standard error goes to the journal.
async fn unit_logging_for(pid: u32) -> Option<String> {
    let properties = "--property=Id,MainPID,StandardOutput,StandardError";
    let mut show = command("systemctl");
    show.args(["show", properties, "mariadb*.service", "mysql*.service"]);
    let output = show.output().await.ok()?;
    text::lossy(&output.stdout).split("\n\n").find_map(|unit| {
        let value = |name| unit.lines().find_map(|line| line.strip_prefix(name));
        let destination = match value("StandardError=")? {
            "inherit" => value("StandardOutput=")?,
            own => own,
        };
        let is_ours = value("MainPID=")?.parse() == Ok(pid) && destination.starts_with("journal");
        value("Id=").filter(|_| is_ours).map(String::from)
    })
}
