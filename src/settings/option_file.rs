//! `my.cnf` files, read as the `mysql` client reads them.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};

use super::login_file;
use crate::small_file;

const MAX_INCLUDE_DEPTH: usize = 10;
/// A folder that includes itself has each of its files read many times over.
const MOST_FILES: usize = 1000;

/// One line of a wanted group. There is no `Debug`, as the value may be a password.
pub struct Setting {
    /// In lower case, with dashes for underscores, and without `loose-`.
    pub name: String,
    pub value: Option<String>,
    /// `loose-` asks that it be passed over by a program that does not know it.
    pub is_loose: bool,
    /// File and line, for messages.
    pub origin: String,
}

/// Collects the settings of some groups from one file after another. Later ones win.
#[derive(Default)]
pub struct OptionFileReader<'a> {
    groups: &'a [&'a str],
    suffix: String,
    seen_groups: Vec<String>,
    files_read: usize,
    is_too_deep: bool,
    pub settings: Vec<Setting>,
}

impl<'a> OptionFileReader<'a> {
    /// Also reads each group under its name with the suffix that the environment gives.
    pub fn new(groups: &'a [&'a str], variable: impl Fn(&str) -> Option<String>) -> Self {
        let suffix = variable("MARIADB_GROUP_SUFFIX").or_else(|| variable("MYSQL_GROUP_SUFFIX"));
        Self {
            groups,
            suffix: suffix.unwrap_or_default(),
            ..Self::default()
        }
    }

    pub fn has_seen(&self, group: &str) -> bool {
        (self.seen_groups.iter()).any(|seen| self.stands_for(seen, group))
    }

    fn stands_for(&self, heading: &str, group: &str) -> bool {
        heading.eq_ignore_ascii_case(group)
            || heading.eq_ignore_ascii_case(&format!("{group}{}", self.suffix))
    }

    /// Reads a file that the user named.
    pub fn read(&mut self, path: &Path) -> Result<()> {
        let bytes = load(path)
            .with_context(|| format!("cannot read the option file {}", path.display()))?;
        self.parse(&bytes, path, 0)
    }

    /// Reads a file that need not be there.
    pub fn read_if_present(&mut self, path: &Path) -> Result<()> {
        self.include(path, 0)
    }

    fn include(&mut self, path: &Path, depth: usize) -> Result<()> {
        match load(path) {
            Ok(bytes) => return self.parse(&bytes, path, depth),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            // Servers' own files are often closed to other users, and hold nothing for clients.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                tracing::debug!("ignoring the option file {}: {error}", path.display());
            }
            Err(error) => tracing::warn!("ignoring the option file {}: {error}", path.display()),
        }
        Ok(())
    }

    fn parse(&mut self, bytes: &[u8], path: &Path, depth: usize) -> Result<()> {
        self.files_read += 1;
        ensure!(
            self.files_read <= MOST_FILES,
            "more than {MOST_FILES} option files are included; look for a loop of includes"
        );
        let text = String::from_utf8_lossy(bytes);
        let mut wanted = None;
        let line_end = if text.contains('\n') { '\n' } else { '\r' };
        for (index, line) in text.split(line_end).enumerate() {
            // Messages never quote the line, which may hold a password.
            let origin = format!("{}, line {}", path.display(), index + 1);
            let line = line.trim_ascii();
            if line.is_empty() || line.starts_with(['#', ';']) {
                continue;
            }
            if let Some(directive) = line.strip_prefix('!') {
                self.follow(directive.trim_ascii(), path, depth)
                    .context(origin)?;
            } else if let Some(rest) = line.strip_prefix('[') {
                let Some((group, _)) = rest.split_once(']') else {
                    bail!("{origin}: a group name lacks its ]")
                };
                let group = group.trim_ascii();
                wanted = Some(self.groups.iter().any(|name| self.stands_for(group, name)));
                self.seen_groups.push(group.to_owned());
            } else if wanted.with_context(|| {
                format!("{origin}: an option comes before any group, such as [client]")
            })? {
                self.settings.push(parse_setting(line, origin));
            }
        }
        Ok(())
    }

    fn follow(&mut self, directive: &str, parent: &Path, depth: usize) -> Result<()> {
        let (keyword, target) = directive.split_once([' ', '\t']).unwrap_or((directive, ""));
        let target = Path::new(target.trim_ascii());
        if depth >= MAX_INCLUDE_DEPTH {
            if !std::mem::replace(&mut self.is_too_deep, true) {
                tracing::warn!(
                    "ignoring !{keyword} in {}: includes are nested too deeply",
                    parent.display()
                );
            }
            return Ok(());
        }
        match keyword {
            "include" | "includedir" if target.as_os_str().is_empty() => {
                bail!("!{keyword} names no path")
            }
            "include" => self.include(target, depth + 1),
            "includedir" => {
                let entries = match fs::read_dir(target) {
                    Ok(entries) => entries,
                    Err(error) => {
                        tracing::warn!(
                            "ignoring the option directory {}: {error}",
                            target.display()
                        );
                        return Ok(());
                    }
                };
                let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
                files.retain(|file| file.extension().is_some_and(|extension| extension == "cnf"));
                files.sort();
                files
                    .iter()
                    .try_for_each(|file| self.include(file, depth + 1))
            }
            _ => Ok(()),
        }
    }
}

fn load(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if metadata.is_file() && metadata.permissions().mode() & 0o002 != 0 {
        return Err(io::Error::other(
            "anyone may write to it; run chmod o-w on it",
        ));
    }
    let bytes = small_file::read(path, small_file::SETTINGS_MIB)?;
    if login_file::is_obfuscated(&bytes) {
        return login_file::reveal(&bytes)
            .ok_or_else(|| io::Error::other("it is a damaged login file"));
    }
    Ok(bytes)
}

fn parse_setting(line: &str, origin: String) -> Setting {
    let line = without_comment(line);
    let (name, value) = match line.split_once('=') {
        Some((name, value)) => (name, Some(unescape(unquote(value.trim_ascii())))),
        None => (line, None),
    };
    let name = name.trim_ascii().to_ascii_lowercase().replace('_', "-");
    let bare = name.trim_start_matches("loose-");
    Setting {
        name: bare.to_owned(),
        is_loose: bare.len() < name.len(),
        value,
        origin,
    }
}

/// `#` starts a comment anywhere outside quotes.
fn without_comment(line: &str) -> &str {
    let mut quote = None;
    let mut escaped = false;
    for (index, c) in line.char_indices() {
        match (c, quote) {
            ('\'' | '"', None) => quote = Some(c),
            ('\'' | '"', Some(open)) if c == open && !escaped => quote = None,
            ('#', None) => return &line[..index],
            _ => {}
        }
        escaped = quote.is_some() && c == '\\' && !escaped;
    }
    line
}

fn unquote(value: &str) -> &str {
    ['\'', '"']
        .into_iter()
        .find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote))
        .unwrap_or(value)
}

fn unescape(value: &str) -> String {
    let mut plain = String::new();
    let mut chars = value.chars();
    while let Some(c) = chars.next() {
        if c != '\\' {
            plain.push(c);
            continue;
        }
        match chars.next() {
            Some('n') => plain.push('\n'),
            Some('t') => plain.push('\t'),
            Some('r') => plain.push('\r'),
            Some('b') => plain.push('\u{8}'),
            Some('s') => plain.push(' '),
            Some(literal @ ('"' | '\'' | '\\')) => plain.push(literal),
            other => plain.extend(std::iter::once('\\').chain(other)),
        }
    }
    plain
}
