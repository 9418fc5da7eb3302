//! Runs the real program, cut off from this machine's option files and servers.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use sandbox::{
    Pair, Server, Trap, Version, scratch_dir, spawn_tied, tied_command, wait_for, wait_until,
};
use serde_json::Value;
use tempfile::TempDir;

use super::output::{Finished, json_lines};

/// An operator's home folder, empty at first. Runs that share one share the patch log.
pub struct Home {
    dir: TempDir,
}

/// A command line being put together.
#[must_use]
pub struct Invocation {
    command: Command,
    streams: TempDir,
}

/// The program in the background. Dropping it kills it.
pub struct Running {
    child: Child,
    streams: TempDir,
}

impl Default for Home {
    fn default() -> Self {
        Self::new()
    }
}

impl Home {
    pub fn new() -> Self {
        let dir = scratch_dir();
        for folder in ["home", "etc"] {
            fs::create_dir(dir.path().join(folder)).unwrap();
        }
        Self { dir }
    }

    /// `$HOME`, and the program's working directory.
    pub fn path(&self) -> PathBuf {
        self.dir.path().join("home")
    }

    /// What the program takes for `/etc`.
    pub fn etc(&self) -> PathBuf {
        self.dir.path().join("etc")
    }

    pub fn patch_log(&self) -> PathBuf {
        self.path().join(".st-replication-patcher.log")
    }

    /// The patch log's lines, less blank ones and comments.
    pub fn patch_log_lines(&self) -> Vec<String> {
        let text = fs::read(self.patch_log()).unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let entries = text
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        entries.map(String::from).collect()
    }

    pub fn state_dir(&self) -> PathBuf {
        self.path().join(".st-replication-patcher")
    }

    /// Writes a file in the home folder, and gives its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Every file in the home folder, at any depth.
    pub fn files(&self) -> Vec<PathBuf> {
        fn walk(path: &Path) -> Vec<PathBuf> {
            match fs::read_dir(path) {
                Ok(entries) => entries
                    .flat_map(|entry| walk(&entry.unwrap().path()))
                    .collect(),
                Err(_) => vec![path.into()],
            }
        }
        let mut files = walk(&self.path());
        files.sort();
        files
    }

    /// The program with no arguments. Its default socket and port lead nowhere.
    /// `ST_PROGRAM` names another build of it.
    pub fn program(&self) -> Invocation {
        let built = env!("CARGO_BIN_EXE_st-replication-patcher");
        self.command(std::env::var_os("ST_PROGRAM").unwrap_or(built.into()))
    }

    /// Any program, in the same surroundings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Invocation {
        let mut command = tied_command(program);
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.path())
            .env("TMPDIR", self.dir.path())
            .env("ST_SYSCONFDIR", self.etc())
            .env("MYSQL_UNIX_PORT", self.dir.path().join("nothing.sock"))
            .env("MYSQL_TCP_PORT", "1")
            .current_dir(self.path())
            .stdin(Stdio::null());
        Invocation {
            command,
            streams: scratch_dir(),
        }
    }

    /// A repair of the pair, with JSON output. The program finds the error log by itself.
    pub fn repair(&self, pair: &Pair) -> Invocation {
        self.repair_of(&pair.replica, &pair.source)
    }

    pub fn repair_of(&self, replica: &Server, source: &Server) -> Invocation {
        self.program().on(replica, source)
    }

    pub fn check_of(&self, replica: &Server, source: &Server) -> Invocation {
        self.program().arg("check").on(replica, source)
    }
}

impl Invocation {
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn option(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.arg(name).arg(value)
    }

    pub fn dsns(self, local: &str, upstream: &str) -> Self {
        self.option("--local", local).option("--upstream", upstream)
    }

    fn on(self, replica: &Server, source: &Server) -> Self {
        let command = self.dsns(&replica.dsn(), &source.dsn());
        command.stating_rewrites(replica).json()
    }

    /// Tells the program that a replica which hides its rewrite rules has none but those given.
    pub fn stating_rewrites(self, replica: &Server) -> Self {
        // The released program, which `ST_PROGRAM` may name, has no such option.
        match replica.version() == Version::MariaDb10_5 && std::env::var_os("ST_PROGRAM").is_none()
        {
            true => self.option("--replicate-rewrite-db", "none"),
            false => self,
        }
    }

    pub fn json(self) -> Self {
        self.option("--format", "json")
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(mut self, input: impl AsRef<[u8]>) -> Self {
        let path = self.streams.path().join("stdin");
        fs::write(&path, input).unwrap();
        self.command.stdin(File::open(path).unwrap());
        self
    }

    pub fn spawn(self) -> Running {
        self.spawn_printing_to(None)
    }

    pub fn spawn_printing_to(mut self, pipe: Option<Stdio>) -> Running {
        let create = |name| File::create(self.streams.path().join(name)).unwrap();
        self.command
            .stdout(pipe.unwrap_or(create("stdout").into()))
            .stderr(create("stderr"));
        Running {
            child: spawn_tied(self.command),
            streams: self.streams,
        }
    }

    #[track_caller]
    pub fn run(self) -> Finished {
        self.spawn().finish()
    }
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        self.stream("stdout")
    }

    pub fn stderr(&self) -> String {
        self.stream("stderr")
    }

    /// The whole JSON lines printed so far.
    pub fn records(&self) -> Vec<Value> {
        let stdout = self.stdout();
        json_lines(&stdout[..stdout.rfind('\n').unwrap_or(0)])
    }

    fn stream(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.streams.path().join(name)).unwrap()).into()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for a condition, and fails at once if the program ends short of it.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        wait_until(what, || {
            let ended = self.has_ended();
            let met = condition(self);
            assert!(
                met || !ended,
                "the program ended while we waited for {what}"
            );
            met
        });
    }

    /// Waits until the text is on standard output or standard error.
    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        self.wait_until(&format!("the output `{text}`"), |running| {
            running.stdout().contains(text) || running.stderr().contains(text)
        });
    }

    /// Waits until the program's traffic springs the trap.
    #[track_caller]
    pub fn reach(&mut self, trap: &Trap) {
        self.wait_until("the relay's trap", |_| trap.has_sprung());
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the program to end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let status = wait_for("the program to end", || self.child.try_wait().unwrap());
        Finished::new(status.code(), self.stdout(), self.stderr())
    }

    /// Sends SIGTERM, and waits for the program to end.
    #[track_caller]
    pub fn terminate(self) -> Finished {
        self.signal(Signal::TERM);
        self.finish()
    }

    #[track_caller]
    pub fn kill(mut self) -> Finished {
        self.child.kill().unwrap();
        self.finish()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        // The test runner shows this only for a test that fails.
        for name in ["stdout", "stderr"] {
            let text = self.stream(name);
            let end = &text[text.floor_char_boundary(text.len().saturating_sub(4000))..];
            eprintln!("--- end of {name}\n{end}");
        }
    }
}
