//! Shell completions and man pages, made from the definition of the command line.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap_complete::Shell;

use crate::report::Exit;

pub fn completions(mut command: clap::Command, shell: Shell) -> Result<Exit> {
    // The generator panics on a failed write, so it gets a buffer.
    let mut script = Vec::new();
    let name = command.get_name().to_owned();
    clap_complete::generate(shell, &mut command, name, &mut script);
    match io::stdout().write_all(&script) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(Exit::Clean),
    }
}

pub fn man_pages(command: clap::Command, folder: &Path) -> Result<Exit> {
    clap_mangen::generate_to(command, folder)
        .with_context(|| format!("cannot write man pages to {}", folder.display()))?;
    Ok(Exit::Clean)
}
