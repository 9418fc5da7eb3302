//! Child processes and scratch files that do not outlive this process.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc::{self, Sender};
use std::{env, io, thread};

use tempfile::TempDir;

use crate::version::path_from;

/// A command whose process is killed when this one ends. Start it with [`spawn_tied`].
pub fn tied_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("/usr/bin/setpriv");
    command.args(["--pdeathsig", "KILL"]).arg(program);
    command
}

/// The kernel ties a child to the *thread* that started it, so one lasting thread starts them all.
pub fn spawn_tied(command: Command) -> Child {
    type Request = (Command, Sender<io::Result<Child>>);
    static SPAWNER: LazyLock<Sender<Request>> = LazyLock::new(|| {
        let (sender, requests) = mpsc::channel::<Request>();
        thread::spawn(move || {
            for (mut command, reply) in requests {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });
    let (reply, child) = mpsc::channel();
    SPAWNER.send((command, reply)).expect("the spawner runs");
    child
        .recv()
        .expect("the spawner replies")
        .expect("setpriv, of util-linux, is installed")
}

/// A new empty folder, removed when dropped or when this process ends.
pub fn scratch_dir() -> TempDir {
    static ROOT: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
        let root = TempDir::with_prefix_in("st-sandbox-", scratch_parent())
            .expect("the scratch folder is writable")
            .keep();
        // Its input ends when this process does. A dying server can spoil the first attempt.
        let janitor = Command::new("sh")
            .args(["-c", r#"read -r _; rm -rf "$0"; sleep 1; rm -rf "$0""#])
            .arg(&root)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        (root, janitor.expect("sh runs"))
    });
    TempDir::with_prefix_in("", &ROOT.0).expect("the scratch folder is writable")
}

fn scratch_parent() -> PathBuf {
    const ROOM: u64 = 4 << 30;
    let memory = Path::new("/dev/shm");
    path_from("ST_SCRATCH").unwrap_or_else(|| match rustix::fs::statvfs(memory) {
        Ok(space) if space.f_bavail * space.f_frsize >= ROOM => memory.into(),
        _ => env::temp_dir(),
    })
}
