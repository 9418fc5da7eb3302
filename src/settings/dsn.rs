//! Percona Toolkit's way to name a server: `h=host,P=3306,u=user,p=password`.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use secrecy::SecretString;

#[derive(Clone, Debug, Default)]
pub struct Dsn {
    pub host: Option<String>,
    pub port: Option<u16>,
    pub socket: Option<PathBuf>,
    pub user: Option<String>,
    pub password: Option<SecretString>,
    pub option_file: Option<PathBuf>,
    pub requires_tls: Option<bool>,
    /// These two stand for `--tables`.
    pub database: Option<String>,
    pub table: Option<String>,
}

/// It quotes nothing from the DSN: in a mistyped one, any part may be the password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("part {part} of the DSN {problem}")]
pub struct DsnError {
    part: usize,
    problem: Problem,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Problem {
    #[error(r"has an unknown key; the keys are h, P, u, p, S, F, D, t, s and A, and a comma in a value is written \,")]
    UnknownKey,
    #[error("repeats a key")]
    Repeated,
    #[error("has no value")]
    Empty,
    #[error("is not a port number; P is the port and p the password")]
    Port,
    #[error("is neither s=1 nor s=0; s asks for TLS and S is the socket")]
    Switch,
    #[error("names more than one database or table; use --tables for several")]
    List,
    #[error("is not a host name; write h=HOST,P=PORT,u=USER,p=PASSWORD")]
    Host,
    #[error("contains several keys; separate them with commas")]
    Separator,
    #[error(r"has no key; write h= before a host, or \, for a comma in the password")]
    AfterPassword,
}

impl FromStr for Dsn {
    type Err = DsnError;

    fn from_str(text: &str) -> Result<Self, DsnError> {
        let mut dsn = Self::default();
        for (index, part) in split_parts(text)
            .iter()
            .enumerate()
            .filter(|(_, part)| !part.is_empty())
        {
            dsn.set(part).map_err(|problem| DsnError {
                part: index + 1,
                problem,
            })?;
        }
        Ok(dsn)
    }
}

impl Dsn {
    fn set(&mut self, part: &str) -> Result<(), Problem> {
        let (key, value) = match part.split_once('=') {
            Some((key, value)) => (key.trim_start(), value),
            None if self.password.is_some() => return Err(Problem::AfterPassword),
            None => ("h", part),
        };
        match key {
            "p" => set_once(&mut self.password, value.into()),
            _ if value.contains(" p=") || value.contains(";p=") => Err(Problem::Separator),
            "h" | "P" | "u" | "S" | "F" | "D" | "t" if value.is_empty() => Err(Problem::Empty),
            "h" => set_once(&mut self.host, parse_host(value)?),
            "P" => set_once(
                &mut self.port,
                value
                    .parse()
                    .ok()
                    .filter(|port| *port != 0)
                    .ok_or(Problem::Port)?,
            ),
            "u" => set_once(&mut self.user, value.into()),
            "S" => set_once(&mut self.socket, value.into()),
            "F" => set_once(&mut self.option_file, value.into()),
            "D" | "t" if value.contains(',') => Err(Problem::List),
            "D" => set_once(&mut self.database, value.into()),
            "t" => set_once(&mut self.table, value.into()),
            "s" if value == "0" || value == "1" => set_once(&mut self.requires_tls, value == "1"),
            "s" => Err(Problem::Switch),
            // Accepted so that Percona DSNs can be pasted. Our sessions never transcode.
            "A" => Ok(()),
            _ => Err(Problem::UnknownKey),
        }
    }
}

fn set_once<T>(slot: &mut Option<T>, value: T) -> Result<(), Problem> {
    slot.replace(value)
        .map_or(Ok(()), |_| Err(Problem::Repeated))
}

fn parse_host(text: &str) -> Result<String, Problem> {
    let bare = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .unwrap_or(text);
    let is_name = bare
        .chars()
        .all(|c| c.is_alphanumeric() || "-._".contains(c));
    if is_name || bare.parse::<std::net::Ipv6Addr>().is_ok() {
        Ok(bare.to_owned())
    } else {
        Err(Problem::Host)
    }
}

fn split_parts(text: &str) -> Vec<String> {
    let mut parts: Vec<String> = Vec::new();
    for piece in text.split(',') {
        match parts.last_mut() {
            Some(open) if open.ends_with('\\') => {
                open.pop();
                open.push(',');
                open.push_str(piece);
            }
            _ => parts.push(piece.to_owned()),
        }
    }
    parts
}

/// Parses a DSN option. Clap's own error for a bad value would print the value.
#[derive(Clone)]
pub struct DsnParser;

impl TypedValueParser for DsnParser {
    type Value = Dsn;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Dsn, clap::Error> {
        let problem = match value.to_str().map(str::parse::<Dsn>) {
            Some(Ok(dsn)) => return Ok(dsn),
            Some(Err(error)) => error.to_string(),
            None => "the DSN is not UTF-8".to_owned(),
        };
        let option = arg.and_then(clap::Arg::get_long).unwrap_or_default();
        Err(clap::Error::raw(
            ErrorKind::ValueValidation,
            format!("--{option}: {problem}\n"),
        )
        .with_cmd(command))
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn reads_every_key() {
        let dsn: Dsn = r"db1,P=3307,u=me,p=a\,b=c\d ,S=/s,F=/f,A=utf8"
            .parse()
            .unwrap();
        assert_eq!(
            (dsn.host.as_deref(), dsn.port, dsn.user.as_deref()),
            (Some("db1"), Some(3307), Some("me"))
        );
        assert_eq!(dsn.password.unwrap().expose_secret(), r"a,b=c\d ");
        assert_eq!(
            (dsn.socket, dsn.option_file),
            (Some("/s".into()), Some("/f".into()))
        );
        assert_eq!(
            "h=[::1]".parse::<Dsn>().unwrap().host.as_deref(),
            Some("::1")
        );
        assert_eq!(
            "p=".parse::<Dsn>()
                .unwrap()
                .password
                .unwrap()
                .expose_secret(),
            ""
        );
    }

    #[test]
    fn a_mistyped_password_is_an_error_that_does_not_show_it() {
        for (text, part, problem) in [
            ("h=a,P=hunter2", 2, Problem::Port),
            ("p=x,hunter2", 2, Problem::AfterPassword),
            ("p=x,hunter2=y", 2, Problem::UnknownKey),
            ("h=a,password=hunter2", 2, Problem::UnknownKey),
            ("mysql://me:hunter2@db", 1, Problem::Host),
            ("u=me p=hunter2", 1, Problem::Separator),
            ("p=x,p=hunter2", 2, Problem::Repeated),
            ("h=,p=hunter2", 1, Problem::Empty),
            ("p=x,s=hunter2", 2, Problem::Switch),
            (r"t=a\,b,p=hunter2", 1, Problem::List),
        ] {
            let error = text.parse::<Dsn>().unwrap_err();
            assert!(!error.to_string().contains("hunter2"));
            assert_eq!(error, DsnError { part, problem }, "{text}");
        }
        assert!(!format!("{:?}", "p=hunter2".parse::<Dsn>()).contains("hunter2"));
    }
}
