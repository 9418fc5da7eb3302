//! The alert rules and the dashboard, judged by Prometheus itself.

use std::collections::BTreeSet;
use std::path::PathBuf;

use regex::Regex;
use sandbox::{Port, Version};
use serde_json::Value;

use crate::support::scenario::{lose_row, seeded};
use crate::support::{Home, Invocation};

test_on!(mariadb: every_query_has_data_in_a_prometheus_that_scrapes_the_tool);

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/prometheus");
const RULES: &str = include_str!("../../../packaging/prometheus/alerts.yml");
const RULE_TESTS: &str = include_str!("../../../packaging/prometheus/alerts.test.yml");
const DASHBOARD: &str = include_str!("../../../packaging/grafana/dashboard.json");
const MANUAL: &str = include_str!("../../../docs/monitoring.md");

fn program(home: &Home, name: &str) -> Invocation {
    let cache = Version::MariaDb10_11.home();
    let path: PathBuf = cache
        .ancestors()
        .nth(2)
        .unwrap()
        .join("prometheus")
        .join(name);
    assert!(
        path.exists(),
        "{name} is missing: run `scripts/prerequisites --prometheus`"
    );
    home.command(path)
}

fn all<'a>(pattern: &str, text: &'a str) -> BTreeSet<&'a str> {
    let pattern = Regex::new(pattern).unwrap();
    let found = pattern
        .captures_iter(text)
        .map(|it| it.get(1).unwrap().as_str());
    found.collect()
}

#[test]
fn promtool_passes_the_rules_and_each_is_tested_and_documented() {
    let home = Home::new();
    for (verb, file) in [("check", "alerts.yml"), ("test", "alerts.test.yml")] {
        let promtool =
            program(&home, "promtool").args([verb, "rules", &format!("{FOLDER}/{file}")]);
        promtool.run().exits(0).says("SUCCESS");
    }
    let alerts = all(r"alert: (\w+)", RULES);
    assert_eq!(alerts, all(r"alertname: (\w+)\s+exp_alerts", RULE_TESTS));
    assert_eq!(alerts, all(r"`((?:Replica|Patcher)[A-Z]\w+)`", MANUAL));
}

fn every_query_has_data_in_a_prometheus_that_scrapes_the_tool(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let ports = [(); 5].map(|()| Port::reserve());
    let [follow, verify, proxy, proxy_front, web] = ports
        .each_ref()
        .map(|port| format!("127.0.0.1:{}", port.number));
    let start = |mode: &[&str], address: &str| {
        let command = home
            .program()
            .args(mode)
            .option("--metrics-listen", address);
        command
            .dsns(&pair.replica.dsn(), &pair.source.dsn())
            .spawn()
    };
    let _tools = [
        start(&["--follow"], &follow),
        start(&["verify", "--follow"], &verify),
        start(&["proxy", "--dry-run", "--listen", &proxy_front], &proxy),
    ];
    lose_row(&pair, 1);
    let settings = format!(
        "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\n\
         rule_files: ['{FOLDER}/alerts.yml']\n\
         scrape_configs:\n\
         - {{job_name: st-replication-patcher, static_configs: [targets: ['{follow}', '{verify}', '{proxy}']]}}\n"
    );
    let mut prometheus = program(&home, "prometheus")
        .option("--config.file", home.write("prometheus.yml", settings))
        .args(["--storage.tsdb.path", "data", "--web.listen-address", &web])
        .spawn();
    let mut wait_for_data = |query: &str| {
        prometheus.wait_until(&format!("data for {query}"), |_| {
            let promtool = program(&home, "promtool").args(["query", "instant"]);
            let run = promtool.args([&format!("http://{web}"), query]).run();
            run.never_says("bad_data");
            run.stdout.contains(" => ")
        });
    };

    wait_for_data("count(st_patcher_healthy == 1) == 3");
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.filter(|it| it["type"] != "row");
    let targets = Vec::from_iter(targets.flat_map(|it| it["targets"].as_array().unwrap()));
    assert_eq!(targets.len(), DASHBOARD.matches("\"expr\"").count());
    let expand = |query: &str| (query.replace("$instance", ".*")).replace("$__rate_interval", "1m");
    for target in targets {
        wait_for_data(&expand(target["expr"].as_str().unwrap()));
    }
    // A series that begins at 1 has no rate, so a panel must not need one to show a repair.
    let mut panels = dashboard["panels"].as_array().unwrap().iter();
    let rows = panels.find(|it| it["title"] == "Rows checked").unwrap();
    let query = expand(rows["targets"][0]["expr"].as_str().unwrap());
    wait_for_data(&format!(
        "({query}) > 0 and on (outcome) st_patcher_rows_total{{outcome='repaired'}}"
    ));
    let variable = dashboard["templating"]["list"][1]["query"]
        .as_str()
        .unwrap();
    assert_eq!(variable, "label_values(st_patcher_healthy, instance)");
    let counts = all(r"(st_patcher_\w+)", RULES)
        .into_iter()
        .map(|it| format!("count({it})"));
    wait_for_data(&Vec::from_iter(counts).join(" + "));

    pair.replicate("CREATE TABLE lost (id INT PRIMARY KEY)");
    pair.replica.drift("DROP TABLE lost");
    pair.source.run("INSERT INTO lost VALUES (1)");
    wait_for_data("count(ALERTS{alertname='ReplicaSqlThreadFailed'}) == 3");
}
