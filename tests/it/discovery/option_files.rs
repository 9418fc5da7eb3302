//! Option files lead to the server that they lead the `mysql` client to.

use sandbox::{ADMIN, Pair, Version};

use crate::support::scenario::{lose_row, seeded};
use crate::support::{Home, Invocation};

test_on!(main: a_group_suffix_chooses_the_server, an_unknown_loose_option_is_passed_over);
test_on!(mariadb: names_are_read_as_the_mariadb_client_reads_them);

/// Both the client and the program must reach the replica, and not the source.
#[track_caller]
fn assert_reaches_the_replica(pair: &Pair, options: &str, environment: &[(&str, &str)]) {
    let home = Home::new();
    let file = home.write(
        "client.cnf",
        format!(
            "[client]\nuser={}\npassword={}\nhost=127.0.0.1\nport={}\n{options}\n",
            ADMIN.user,
            ADMIN.password,
            pair.source.port()
        ),
    );
    let client = (home.command(pair.version().program("mysql")))
        .arg(format!("--defaults-file={}", file.display()))
        .args(["-Ne", "SELECT @@port"]);
    let program =
        (home.program().option("--defaults-file", &file)).option("--upstream", pair.source.dsn());
    lose_row(pair, 1);
    let [client, program] = [client, program].map(|command| {
        let set = |command: Invocation, (name, value): &(&str, &str)| command.env(name, value);
        environment.iter().fold(command, set).run()
    });
    assert_eq!(client.stdout.trim(), pair.replica.port().to_string());
    program.exits(0);
    pair.assert_same();
}

fn a_group_suffix_chooses_the_server(version: Version) {
    let pair = seeded(version);
    let options = format!(
        "[Client_Replica]\nport={}\n[client_other]\nport=1",
        pair.replica.port()
    );
    assert_reaches_the_replica(&pair, &options, &[("MYSQL_GROUP_SUFFIX", "_replica")]);
    if version.is_mariadb() {
        let both = [
            ("MYSQL_GROUP_SUFFIX", "_other"),
            ("MARIADB_GROUP_SUFFIX", "_replica"),
        ];
        assert_reaches_the_replica(&pair, &options, &both);
    }
}

fn an_unknown_loose_option_is_passed_over(version: Version) {
    let pair = seeded(version);
    let options = format!(
        "loose-ssl-novelty=1\nloose_ssl_other\nloose-port={}",
        pair.replica.port()
    );
    assert_reaches_the_replica(&pair, &options, &[]);
}

fn names_are_read_as_the_mariadb_client_reads_them(version: Version) {
    let pair = seeded(version);
    for name in ["PORT", "por", "loose-loose-port"] {
        assert_reaches_the_replica(&pair, &format!("{name}={}", pair.replica.port()), &[]);
    }
}
