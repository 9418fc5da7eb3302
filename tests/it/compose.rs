//! The server flags, SQL and command line of `docker-compose.yml`, on the sandbox's servers.

use sandbox::{ADMIN, Server, Version};

use crate::support::Home;

test_on!([mariadb_11_8, mariadb_10_11, mysql_8_4]: the_replica_drifts_and_is_repaired);

const COMPOSE: &str = include_str!("../../docker-compose.yml");
const STAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/compose/stage.sh");

fn command_of(service: &str) -> Vec<String> {
    let (_, definition) = COMPOSE.split_once(&format!("\n  {service}:\n")).unwrap();
    let (_, command) = definition.split_once("    command: ").unwrap();
    serde_json::from_str(command.lines().next().unwrap()).unwrap()
}

fn the_replica_drifts_and_is_repaired(version: Version) {
    let service = |role: &str| format!("{}{role}", if version.is_mysql() { "mysql-" } else { "" });
    let [source, replica] = ["source", "replica"].map(|role| {
        let flags = command_of(&service(role));
        Server::start(
            version,
            &flags.iter().map(String::as_str).collect::<Vec<_>>(),
        )
    });
    let home = Home::new();
    let stage = |role: &str| {
        home.command("bash")
            .arg(STAGE)
            .args(command_of(&service(role)))
            .env("CLIENT", version.program("mysql"))
            .env("ADMIN_USER", ADMIN.user)
            .env("MYSQL_PWD", ADMIN.password)
            .env("SOURCE_HOST", "127.0.0.1")
            .env("SOURCE_PORT", source.port().to_string())
            .env("REPLICA_HOST", "127.0.0.1")
            .env("REPLICA_PORT", replica.port().to_string())
            .env("ROUNDS", "1")
            .run()
            .exits(0);
    };
    stage("setup");

    let on_loopback = |argument: String| {
        [("source", &source), ("replica", &replica)].iter().fold(
            argument,
            |argument, (role, server)| {
                let address = format!("h=127.0.0.1,P={},", server.port());
                argument.replace(&format!("h={},", service(role)), &address)
            },
        )
    };
    let arguments = command_of(&service("patcher")).into_iter().map(on_loopback);
    let mut patcher = home.program().args(arguments).spawn();
    stage("drift");

    let orders = "SELECT * FROM shop.orders ORDER BY id";
    assert_eq!(source.lines(orders), ["1|paid", "2|new"]);
    patcher.wait_until("the repair", |_| {
        replica.lines(orders) == source.lines(orders)
    });
    let run = patcher.terminate().exits(0);
    run.says("repaired     shop.orders (id=1)");
}
