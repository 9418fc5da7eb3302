//! Shell completions and man pages, made from the definition of the command line.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap_complete::Shell;

use crate::report::Exit;

pub fn completions(mut command: clap::Command, shell: Shell) -> Result<Exit> {
    // The generator panics on a failed write, so it gets a buffer.
    let mut script = Vec::new();
    let name = command.get_name().to_owned();
    clap_complete::generate(shell, &mut command, name, &mut script);
    super::print(&script)?;
    Ok(Exit::Clean)
}

pub fn man_pages(command: clap::Command, folder: &Path) -> Result<Exit> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    for command in shown.chain([&command]) {
        let page = clap_mangen::Man::new(command.clone());
        let mut roff = Vec::new();
        page.render(&mut roff)?;
        // The generator files the end of the help under EXTRA, and lets `man` reflow it.
        let roff = String::from_utf8(roff)?
            .replace(".SH EXTRA\nExamples:\n", ".SH EXAMPLES\n.nf\n")
            .replace("\n\nExit status:\n", "\n.SH \"EXIT STATUS\"\n.nf\n");
        let path = folder.join(page.get_filename());
        fs::write(&path, roff).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(Exit::Clean)
}
