//! Each level of verification accepts what it should and nothing else.

use std::fs;
use std::process::Command;

use sandbox::{ADMIN, Pair, REPLICATOR, Relay, Setup, Version, scratch_dir};
use tempfile::TempDir;

use crate::discovery::assert_repairs;
use crate::support::scenario::{seeded, seeded_with};
use crate::support::{Finished, Home};

test_on!([mariadb_10_11, mariadb_11_8, mysql_8_0, mysql_8_4, mysql_9_6]: certificates_are_verified_as_asked, client_certificates_go_on_every_connection);
test_on!(main: required_tls_is_never_dropped);
test_on!(mysql: a_generated_certificate_verifies_by_its_authority_alone);
test_on!([mariadb_11_8]: a_self_signed_certificate_is_verified_by_the_password);

const NAMES_LOOPBACK: &str = "subjectAltName=IP:127.0.0.1";

/// Two authorities, `ca` and `other`, and one key for all that they issue.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let this = Self(scratch_dir());
        this.openssl("genrsa -out key.pem 2048");
        for name in ["ca", "other"] {
            this.openssl(&format!("req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -keyout {name}.key -out {name}.pem"));
        }
        this.issue("server", "db", NAMES_LOOPBACK, 2);
        this.issue("client", "client", "", 2);
        this
    }

    fn openssl(&self, arguments: &str) {
        let output = Command::new("openssl")
            .args(arguments.split(' '))
            .current_dir(self.0.path())
            .output()
            .expect("openssl is installed");
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    /// With no extension, OpenSSL before 3.2 makes a version 1 certificate, as the manuals' recipe does.
    fn issue(&self, file: &str, common_name: &str, extension: &str, days: i32) {
        fs::write(self.path("extension"), extension).unwrap();
        let extension = if extension.is_empty() {
            ""
        } else {
            " -extfile extension"
        };
        self.openssl(&format!(
            "req -new -key key.pem -subj /CN={common_name} -out request"
        ));
        self.openssl(&format!("x509 -req -in request -CA ca.pem -CAkey ca.key -CAcreateserial -days {days} -out {file}.pem{extension}"));
    }

    fn revoke_server(&self) {
        fs::write(self.path("index"), "").unwrap();
        fs::write(self.path("number"), "01").unwrap();
        fs::write(
            self.path("ca.conf"),
            "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256",
        )
        .unwrap();
        let authority = "ca -config ca.conf -cert ca.pem -keyfile ca.key";
        self.openssl(&format!("{authority} -revoke server.pem"));
        self.openssl(&format!("{authority} -gencrl -crldays 2 -out revoked.pem"));
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Both servers present `server.pem`.
    fn pair(&self, version: Version) -> Pair {
        let flags = [("ca", "ca.pem"), ("cert", "server.pem"), ("key", "key.pem")];
        let setup = flags
            .iter()
            .fold(Setup::new(version), |setup, (option, file)| {
                setup.flag(&format!("--ssl-{option}={}", self.path(file)))
            });
        seeded_with(setup)
    }

    /// An option file, in which `@` stands for this directory.
    fn options(&self, home: &Home, lines: &str) -> String {
        let lines = lines.replace('@', &self.path(""));
        home.write("tls.cnf", format!("[client]\n{lines}"))
            .display()
            .to_string()
    }
}

fn check(home: &Home, pair: &Pair, upstream: &str) -> Finished {
    home.program()
        .arg("check")
        .dsns(&pair.replica.dsn(), upstream)
        .run()
}

fn certificates_are_verified_as_asked(version: Version) {
    let (certificates, home) = (Certificates::new(), Home::new());
    let pair = certificates.pair(version);
    let with = |lines: &str| {
        check(
            &home,
            &pair,
            &format!(
                "{},F={}",
                pair.source.dsn(),
                certificates.options(&home, lines)
            ),
        )
    };
    let present = |common_name, extension, days| {
        certificates.issue("server", common_name, extension, days);
        pair.source.drift(if version.is_mariadb() {
            "FLUSH SSL"
        } else {
            "ALTER INSTANCE RELOAD TLS"
        });
    };
    let identity = "ssl-ca=@ca.pem\nssl-mode=VERIFY_IDENTITY";

    with(identity).exits(0).says("host name verified");
    with("ssl-capath=@")
        .exits(0)
        .says("certificate authority verified");
    with("ssl-ca=@server.pem").exits(0);
    if version != Version::MariaDb11_8 {
        with("ssl-verify-server-cert")
            .exits(1)
            .says("not signed by a trusted authority");
    }
    with("ssl-ca=@absent.pem").exits(1).says("absent.pem");
    with("ssl-ca=@key.pem").exits(1).says("key.pem");
    certificates.revoke_server();
    with("ssl-ca=@ca.pem\nssl-crl=@revoked.pem")
        .exits(1)
        .says("revoked");

    for (common_name, extension, names_host) in [
        ("127.0.0.1", "", true),
        ("127.0.0.1", "basicConstraints=CA:FALSE", true),
        ("127.0.0.1", "subjectAltName=DNS:db.example", false),
        ("db.example", "", false),
    ] {
        present(common_name, extension, 2);
        with("ssl-ca=@ca.pem").exits(0);
        with("ssl-ca=@other.pem")
            .exits(1)
            .says("not signed by a trusted authority");
        match names_host {
            true => with(identity).exits(0).says("host name verified"),
            false => with(identity)
                .exits(1)
                .says("does not name the host 127.0.0.1"),
        };
    }

    // An authority of the same name is not the same authority.
    certificates.openssl("req -x509 -key other.key -days 2 -subj /CN=ca -out namesake.pem");
    with("ssl-ca=@namesake.pem")
        .exits(1)
        .says("not signed by a trusted authority");

    // MySQL will not load an expired certificate.
    if version.is_mariadb() {
        for extension in ["", NAMES_LOOPBACK] {
            present("127.0.0.1", extension, 0);
            sandbox::wait_until("the certificate to expire", || {
                with("ssl-ca=@ca.pem").contains("has expired")
            });
        }
    }
}

fn client_certificates_go_on_every_connection(version: Version) {
    let (certificates, home) = (Certificates::new(), Home::new());
    let pair = certificates.pair(version);
    for server in [&pair.source, &pair.replica] {
        server.drift(format!("ALTER USER {} REQUIRE X509", ADMIN.user));
    }
    let with = |lines: &str| {
        let file = certificates.options(&home, lines);
        home.program().dsns(
            &format!("{},F={file}", pair.replica.dsn()),
            &format!("{},F={file}", pair.source.dsn()),
        )
    };
    with("ssl-ca=@ca.pem").run().exits(1).says("Access denied");
    with("ssl-cert=@client.pem\nssl-key=@other.key")
        .run()
        .exits(1)
        .says("not the key of");
    assert_repairs(
        &pair,
        with("ssl-ca=@ca.pem\nssl-cert=@client.pem\nssl-key=@key.pem\nssl-verify-server-cert"),
    );

    // The same, taken from the replica's own settings.
    let user = REPLICATOR.user;
    pair.source.drift(format!(
        "ALTER USER {user} REQUIRE X509; GRANT SELECT, REPLICATION CLIENT ON *.* TO {user}"
    ));
    let store = |authority| {
        pair.channel().stop();
        let [ca, cert, key] =
            [authority, "client.pem", "key.pem"].map(|file| certificates.path(file));
        pair.channel().change(&format!(
            "SOURCE_SSL = 1, SOURCE_SSL_CA = '{ca}', SOURCE_SSL_CERT = '{cert}', SOURCE_SSL_KEY = '{key}', SOURCE_SSL_VERIFY_SERVER_CERT = 1"
        ));
    };
    let local_only = || {
        home.program().option(
            "--local",
            format!("u=root,S={}", pair.replica.socket().display()),
        )
    };
    store("other.pem");
    local_only()
        .run()
        .exits(1)
        .says("not signed by a trusted authority");
    let own_certificate = certificates.options(&home, "ssl-cert=@client.pem\nssl-key=@key.pem");
    local_only()
        .option("--upstream", format!("F={own_certificate}"))
        .run()
        .exits(1)
        .says("not signed by a trusted authority");
    store("ca.pem");
    pair.channel().start();
    assert_repairs(&pair, local_only());
}

/// The relay takes the offer of TLS out of the greeting.
fn required_tls_is_never_dropped(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let relay = Relay::to(&pair.source);
    let required = home.write("tls.cnf", "[client]\nssl-mode=REQUIRED");
    check(
        &home,
        &pair,
        &format!("{},F={}", ADMIN.dsn(relay.port()), required.display()),
    )
    .exits(1)
    .says("does not offer it");
    pair.channel().stop();
    pair.channel().change("SOURCE_SSL = 1");
    check(&home, &pair, &ADMIN.dsn(relay.port()))
        .exits(1)
        .says("does not offer it");
    assert_eq!(relay.sent(), "");
}

fn a_generated_certificate_verifies_by_its_authority_alone(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let with = |mode: &str| {
        let file = home.write(
            "tls.cnf",
            format!(
                "[client]\nssl-mode={mode}\nssl-ca={}/ca.pem",
                pair.source.datadir().display()
            ),
        );
        format!("{},F={}", pair.source.dsn(), file.display())
    };
    check(&home, &pair, &with("VERIFY_IDENTITY"))
        .exits(1)
        .says("does not name the host");
    assert_repairs(
        &pair,
        home.program().dsns(&pair.replica.dsn(), &with("VERIFY_CA")),
    );
}

fn a_self_signed_certificate_is_verified_by_the_password(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.source
        .drift("CREATE USER ed IDENTIFIED VIA ed25519 USING PASSWORD('x'); GRANT ALL ON *.* TO ed");
    for upstream in [pair.source.dsn(), "u=ed,p=x".to_owned()] {
        check(&home, &pair, &upstream)
            .exits(0)
            .says("verified by the password");
    }
    assert_repairs(&pair, home.repair(&pair));
}
