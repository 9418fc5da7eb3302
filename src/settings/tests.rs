//! Option files, judged by the servers' own programs where those have an opinion.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Parser;
use sandbox::Version;
use secrecy::ExposeSecret;
use tempfile::TempDir;

use super::option_file::OptionFileReader;
use super::*;

#[derive(Debug, Parser)]
struct Cli {
    #[command(flatten)]
    connection: ConnectionArgs,
}

/// A made-up machine with `etc`, `home` and `base` (for `MYSQL_HOME`).
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        path.display().to_string()
    }

    fn endpoint(&self, arguments: &[&str]) -> anyhow::Result<Endpoint> {
        let args = Cli::try_parse_from(["tool"].iter().chain(arguments))?.connection;
        let variable = |name: &str| match name {
            "ST_SYSCONFDIR" => Some(self.path("etc").display().to_string()),
            "HOME" => Some(self.path("home").display().to_string()),
            "MYSQL_HOME" => Some(self.path("base").display().to_string()),
            "MYSQL_UNIX_PORT" => Some("/from/environment".to_owned()),
            _ => None,
        };
        args.client_options(&args.local.clone().unwrap_or_default(), variable)?
            .into_endpoint(Role::Replica)
    }

    /// `user:password@address`.
    fn login(&self, arguments: &[&str]) -> String {
        let Endpoint {
            user,
            password,
            address,
            ..
        } = self.endpoint(arguments).unwrap();
        format!(
            "{user}:{}@{address}",
            password.as_ref().map_or("", ExposeSecret::expose_secret)
        )
    }
}

fn printed(path: &Path) -> String {
    let mut reader = OptionFileReader::new(&["client", "mysql"], |_| None);
    reader.read(path).unwrap();
    let line = |setting: &option_file::Setting| match &setting.value {
        Some(value) => format!("--{}={value}\n", setting.name),
        None => format!("--{}\n", setting.name),
    };
    reader.settings.iter().map(line).collect()
}

#[test]
fn reads_what_my_print_defaults_reads() {
    let machine = Machine::new();
    let nested = machine.write("nested", "[client]\nnested=1\n[other]\nnot=this");
    machine.write("dir/b.cnf", "[client]\nsecond=b");
    machine.write("dir/a.cnf", "[mysql]\nfirst=a");
    machine.write("dir/c.cnf.bak", "[client]\nnot=this");
    let directory = machine.path("dir").display().to_string();
    let tricky = r##"
; comment
[mysqld]
user=mysql
  [Client]  # comment
 user = me myself   # comment
bare
empty=
hash=ab#cd
quoted="a#b" # comment
single='a"b;c'
inner=a"b#c"d
lopsided="ab
mixed='ab"
escapes=a\sb\tc\\d\'e\"f\qg
escaped-quote="a\"#b"
trailing=a\
equals=a=b
spaces=" a "
unicode=pässwörd
"##;
    let text = format!(
        "{tricky}!include {nested}\nafter=1\n!include {nested}.absent\n!includedir {directory}\n"
    );
    for version in Version::selected_main() {
        for text in [text.clone(), text.replace('\n', "\r\n")] {
            let path = machine.write("my.cnf", text);
            let mut judge = Command::new(version.program("my_print_defaults"));
            judge.env_clear().env("HOME", machine.path("home")).args([
                &format!("--defaults-file={path}"),
                "client",
                "mysql",
            ]);
            let expected = String::from_utf8(judge.output().unwrap().stdout).unwrap();
            assert!(expected.contains("--second=b"), "{expected}");
            assert_eq!(printed(Path::new(&path)), expected, "{version}");
        }
    }
}

#[test]
fn files_as_people_save_them_give_the_same_login() {
    let clean = "[client]\nuser=me\nsocket=/s\npassword=pä\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for contents in [
        clean.into(),
        clean.trim_end().into(),
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        clean.replace('\n', " \t\n\n").into_bytes(),
        format!("\u{feff}{clean}").into_bytes(),
        [b"# caf\xe9\n", clean.as_bytes()].concat(),
        clean
            .replace("user", "loose_user")
            .replace("password", "pass")
            .into_bytes(),
        utf16,
    ] {
        let machine = Machine::new();
        machine.write("home/.my.cnf", &contents);
        assert_eq!(
            machine.login(&[]),
            "me:pä@/s",
            "{}",
            String::from_utf8_lossy(&contents)
        );
    }
}

#[test]
fn a_faulty_file_is_named_with_its_line_and_not_quoted() {
    for (contents, expected) in [
        (
            &b"password=hunter2"[..],
            "line 1: an option comes before any group",
        ),
        (
            b"[client\npassword=hunter2",
            "line 1: a group name lacks its ]",
        ),
        (b"[client]\nport=hunter2", "line 2: port: not a port number"),
        (b"[client]\n\nssl-mode=hunter2", "line 3: ssl-mode: must be"),
        (
            b"[client]\npassword=hunter2\xe4",
            "line 2: password: not UTF-8",
        ),
        (
            b"[client]\nssl-mod=hunter2",
            "line 2: ssl-mod: not a TLS option",
        ),
        (b"[client]\nssl-fp=hunter2", "line 2: ssl-fp: not supported"),
        (b"[client]\nloose-ssl-fp=hunter2", "ssl-fp: not supported"),
        (
            b"[client]\ndns-srv-name=hunter2",
            "not supported; give host",
        ),
        (b"\0\0\0\0hunter2", "damaged login file"),
    ] {
        let machine = Machine::new();
        let path = machine.write("file", contents);
        let message = format!(
            "{:#}",
            machine.endpoint(&["--defaults-file", &path]).unwrap_err()
        );
        assert!(
            message.contains(expected) && message.contains(&path) && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[test]
fn later_places_override_earlier_ones() {
    let machine = Machine::new();
    assert_eq!(machine.login(&["--local", "u=me"]), "me:@/from/environment");
    for file in [
        "etc/my.cnf",
        "etc/mysql/my.cnf",
        "base/my.cnf",
        "home/.my.cnf",
    ] {
        machine.write(
            file,
            format!("[client]\nuser={file}\npassword=x\nsocket=/s\nport=1"),
        );
        assert_eq!(machine.login(&[]), format!("{file}:x@/s"));
    }
    let other = machine.write("other", "[client]\nuser=other");
    assert_eq!(
        machine.login(&["--defaults-file", &other]),
        "other:@/from/environment"
    );
    assert_eq!(
        machine.login(&["--local", &format!("F={other},p=y")]),
        "other:y@/from/environment"
    );
    assert_eq!(
        machine.login(&["--no-defaults", "--local", "u=me"]),
        "me:@/from/environment"
    );
    for (dsn, address) in [
        ("localhost", "/s"),
        ("P=2", "localhost:2"),
        ("db", "db:1"),
        ("S=/t,P=2", "/t"),
    ] {
        assert_eq!(
            machine.login(&["--local", &format!("{dsn},u=me")]),
            format!("me:x@{address}")
        );
    }

    fs::set_permissions(
        machine.path("home/.my.cnf"),
        fs::Permissions::from_mode(0o666),
    )
    .unwrap();
    assert_eq!(machine.login(&[]), "base/my.cnf:x@/s");
}

#[test]
fn a_file_that_includes_itself_ends() {
    let machine = Machine::new();
    machine.write(
        "home/.my.cnf",
        format!(
            "[client]\nuser=me\n!include {}",
            machine.path("home/.my.cnf").display()
        ),
    );
    assert_eq!(machine.login(&[]), "me:@/from/environment");
}

#[test]
fn a_login_file_is_read_last() {
    let machine = Machine::new();
    machine.write("home/.my.cnf", "[client]\nuser=plain\nsocket=/s");
    machine.write(
        "home/.mylogin.cnf",
        include_bytes!("../../tests/fixtures/mylogin.cnf"),
    );
    assert_eq!(machine.login(&[]), "hidden:not a #real \"pass\"@/s");
    assert_eq!(
        machine.login(&["--login-path", "far"]),
        "remote:not a #real \"pass\"@db.example:3307"
    );
    assert!(
        machine
            .endpoint(&["--login-path", "fra"])
            .unwrap_err()
            .to_string()
            .contains("[fra]")
    );
    assert_eq!(
        machine.login(&["--no-defaults", "--local", "u=me"]),
        "me:@/from/environment"
    );
}

#[test]
fn both_clients_tls_options_lead_to_one_mode() {
    for (options, mode) in [
        ("", TlsMode::Preferred),
        ("ssl", TlsMode::Required),
        ("ssl-cert=c", TlsMode::Required),
        ("ssl_ca=c", TlsMode::VerifyCa),
        (
            "ssl-capath=c\nssl-verify-server-cert",
            TlsMode::VerifyIdentity,
        ),
        (
            "ssl-ca=c\nssl-verify-server-cert\ndisable-ssl-verify-server-cert",
            TlsMode::VerifyCa,
        ),
        ("ssl-ca=c\nskip-ssl", TlsMode::Disabled),
        ("skip-ssl=0", TlsMode::Required),
        ("enable-ssl=0", TlsMode::Disabled),
        ("enable-ssl-verify-server-cert", TlsMode::VerifyIdentity),
        ("loose-ssl-verify", TlsMode::VerifyIdentity),
        ("loose-SSL-CA=c\nloose-ssl-novelty=1", TlsMode::VerifyCa),
        ("skip-ssl\nssl-ca=c", TlsMode::VerifyCa),
        ("ssl=0\nssl-verify-server-cert", TlsMode::VerifyIdentity),
        ("ssl-mode=verify_identity\nssl=0", TlsMode::VerifyIdentity),
    ] {
        let machine = Machine::new();
        machine.write("home/.my.cnf", format!("[client]\nuser=me\n{options}"));
        assert_eq!(machine.endpoint(&[]).unwrap().tls.mode, mode, "{options}");
    }
}

#[test]
fn usage_errors_show_no_password() {
    for arguments in [
        &["--local", "P=hunter2"][..],
        &["--local=h=a,password=hunter2"],
        &["--local", "h=a,", "u=me,p=hunter2"],
        &["--local", "p=hunter2", "--local", "p=hunter2"],
        &["--server-id", "h=a,p=hunter2"],
        &["--upstraem=h=a,p=hunter2"],
        &["--ask-pass=hunter2"],
        &["-phunter2"],
    ] {
        let error =
            hide_passwords(Cli::try_parse_from(["tool"].iter().chain(arguments)).unwrap_err());
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}
