//! The password that a replica keeps for its source. The status shows everything else.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use secrecy::SecretString;

use crate::connection::Sql;
use crate::dialect::Variables;
use crate::model::{ReplicaStatus, ServerFacts, SourceSettings};
use crate::small_file;

/// One channel's stored login.
struct Login {
    host: String,
    port: String,
    user: String,
    password: SecretString,
}

impl Login {
    /// A file may be left over from earlier settings, and its password is then not ours to send.
    fn is_for(&self, source: &SourceSettings) -> bool {
        self.host == source.host && self.port.parse() == Ok(source.port) && self.user == source.user
    }
}

pub async fn read(
    replica: &mut Sql,
    facts: &ServerFacts,
    status: &ReplicaStatus,
) -> Result<SecretString> {
    const REPOSITORY: &str = "master_info_repository";
    let in_file = facts.dialect.keeps_logins_in_files()
        || Variables::read(replica, &[REPOSITORY])
            .await?
            .text(REPOSITORY)
            == "FILE";
    if in_file {
        from_file(facts, status)
    } else {
        from_table(replica, status).await
    }
}

async fn from_table(replica: &mut Sql, status: &ReplicaStatus) -> Result<SecretString> {
    let rows = replica
        .rows("SELECT Channel_name, User_password FROM mysql.slave_master_info")
        .await?;
    let row = rows
        .iter()
        .find(|row| row.text(0).is_some_and(|name| status.is_channel(&name)));
    let row = row.context("mysql.slave_master_info has no row for this channel")?;
    Ok(row.text(1).unwrap_or_default().into_owned().into())
}

fn from_file(facts: &ServerFacts, status: &ReplicaStatus) -> Result<SecretString> {
    let datadir = &facts.identity.datadir;
    ensure!(
        facts.on_this_host,
        "it is in master.info on {}, which seems to be another host or container",
        facts.identity.hostname
    );
    let files = match file_name(&status.channel) {
        Some(name) => vec![datadir.join(name)],
        None => {
            let entries = fs::read_dir(datadir)
                .with_context(|| format!("cannot list {}", datadir.display()))?;
            let named = entries.flatten().filter(|entry| {
                entry
                    .file_name()
                    .to_str()
                    .is_some_and(|name| name.starts_with("master-") && name.ends_with(".info"))
            });
            named.map(|entry| entry.path()).collect()
        }
    };
    for path in &files {
        let bytes = small_file::read(path, small_file::SETTINGS_MIB)
            .with_context(|| format!("cannot read {}", path.display()))?;
        if let Some(login) =
            parse(&String::from_utf8_lossy(&bytes)).filter(|login| login.is_for(&status.source))
        {
            return Ok(login.password);
        }
    }
    bail!(
        "no master.info in {} has this channel's present settings",
        datadir.display()
    )
}

/// The server spells letters beyond ASCII by tables of its own, so such a name must be searched for.
fn file_name(channel: &str) -> Option<String> {
    if channel.is_empty() {
        return Some("master.info".to_owned());
    }
    let encode = |c: char| match c {
        '_' | '0'..='9' | 'a'..='z' => c.to_string(),
        _ => format!("@{:04x}", u32::from(c)),
    };
    channel.is_ascii().then(|| {
        format!(
            "master-{}.info",
            channel
                .to_ascii_lowercase()
                .chars()
                .map(encode)
                .collect::<String>()
        )
    })
}

/// One value a line: the line count, file, offset, host, user, password, port, and more.
fn parse(text: &str) -> Option<Login> {
    let mut lines = text.lines().skip(3);
    let mut next = || lines.next().map(str::to_owned);
    Some(Login {
        host: next()?,
        user: next()?,
        password: next()?.into(),
        port: next()?,
    })
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn the_password_is_taken_as_it_stands() {
        let login =
            parse("33\n\n4\nsource.example\nrepl\n not a #real pass,=x\n3306\n1\n").unwrap();
        assert_eq!(
            (&*login.host, &*login.user, &*login.port),
            ("source.example", "repl", "3306")
        );
        assert_eq!(login.password.expose_secret(), " not a #real pass,=x");
        assert!(parse("33\n\n4\nsource.example\n").is_none());
    }

    #[test]
    fn connection_names_are_encoded_as_the_server_does() {
        assert_eq!(
            file_name("East-1.a b").unwrap(),
            "master-east@002d1@002ea@0020b.info"
        );
        assert_eq!(file_name("zürich"), None);
    }
}
