//! Reads the files in `cases/`. A case is a few lines of SQL under headings:
//!
//! ```sql
//! -- case name             starts a case, which gets a database of its own
//! -- on mariadb mysql-8    limits it to the servers whose names start so
//! -- except mariadb-10.5   leaves those out
//! CREATE TABLE t ...       runs on the source and is replicated
//! -- rows                  likewise
//! -- drift                 runs on the replica alone
//! -- change                runs on the source, and makes the replica log an error
//! -- compare               a query that must give the same on both servers afterwards
//! -- option --some-flag    for the program
//! -- refused some words    the replica must stay as it is, for a reason that has these words
//! -- healed                the change leaves no drift behind, so there is nothing to write
//! -- image FULL            limits it to one `binlog_row_image`
//! ```
//!
//! Unless it is refused, a case must end with the same data on both servers. It runs with full
//! images, so that rows come from the log, and with minimal ones, so that they come from a SELECT.
//! A case without `drift` has a table `t` with a column `n`: its rows are made to go missing, and
//! in a third run to be stale. `$db` stands for the case's database.

use sandbox::Version;

use crate::support::kinds::{BY_HAND, alarms, computes_generated_columns};

#[derive(Clone, Debug, Default)]
pub struct Case {
    pub name: String,
    pub servers: Vec<String>,
    pub excepted: Vec<String>,
    pub schema: String,
    pub rows: String,
    pub drift: String,
    pub change: String,
    pub compare: String,
    pub options: Vec<String>,
    pub refusal: Option<String>,
    pub is_healed: bool,
    pub image: Option<String>,
}

pub fn read(file: &str) -> Vec<Case> {
    let path = format!(
        "{}/tests/it/tables/cases/{file}.sql",
        env!("CARGO_MANIFEST_DIR")
    );
    let text = std::fs::read_to_string(path).unwrap();
    text.split("-- case ").skip(1).map(Case::parse).collect()
}

impl Case {
    fn parse(text: &str) -> Self {
        let mut lines = text.lines();
        let mut case = Self {
            name: lines.next().unwrap().to_owned(),
            ..Self::default()
        };
        let mut section = "schema";
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let Some(heading) = line.strip_prefix("-- ") else {
                *case.section(section) += &format!("{line}\n");
                continue;
            };
            match heading.split_once(' ') {
                Some(("on", servers)) => case.servers.extend(servers.split(' ').map(String::from)),
                Some(("except", servers)) => {
                    case.excepted.extend(servers.split(' ').map(String::from))
                }
                Some(("option", option)) => case.options.push(option.to_owned()),
                Some(("refused", reason)) => case.refusal = Some(reason.to_owned()),
                Some(("image", image)) => case.image = Some(image.to_owned()),
                None if heading == "healed" => case.is_healed = true,
                _ => section = heading,
            }
        }
        case
    }

    fn section(&mut self, heading: &str) -> &mut String {
        match heading {
            "schema" => &mut self.schema,
            "rows" => &mut self.rows,
            "drift" => &mut self.drift,
            "change" => &mut self.change,
            "compare" => &mut self.compare,
            _ => panic!("{}: unknown heading `{heading}`", self.name),
        }
    }

    pub fn runs_on(&self, version: Version) -> bool {
        let is_named = |prefix: &String| version.name().starts_with(prefix);
        (self.servers.is_empty() || self.servers.iter().any(is_named))
            && !self.excepted.iter().any(is_named)
    }

    /// The same case with triggers on its table `t`, so that it is repaired by row events.
    pub fn with_triggers(mut self, version: Version) -> Option<Self> {
        if !self.schema.contains("CREATE TABLE t ") || self.refusal.is_some() {
            return None;
        }
        let is_left_out = match version {
            // With triggers, the source can crash by itself on an update.
            Version::MySql8_0_21 => self.schema.contains(" ARRAY)"),
            // Its row events do not replace such a row, so the write is rolled back.
            Version::MySql8_0 => self.schema.contains("STORED PRIMARY KEY"),
            _ => false,
        };
        if is_left_out {
            return None;
        }
        let signs = ["VIRTUAL", "(((", "KEY ((", "UNIQUE (("];
        if !computes_generated_columns(version) && signs.iter().any(|it| self.schema.contains(it)) {
            self.refusal = Some("virtual column".to_owned());
        }
        self.schema += &alarms("t");
        self.options.push("--allow-triggers".to_owned());
        Some(self)
    }

    /// The runs that the case stands for, each with its own name, drift, change and image.
    pub fn variants(&self) -> Vec<Self> {
        let mut variants = Vec::new();
        let images = self
            .image
            .as_deref()
            .map_or(vec!["FULL", "MINIMAL"], |image| vec![image]);
        for image in images {
            let mut variant = self.clone();
            variant.name = format!("{}_{}", self.name, image.to_lowercase());
            variant.image = Some(image.to_owned());
            if self.drift.is_empty() {
                variant.drift = "DELETE FROM t;".to_owned();
                variant.change = "UPDATE t SET n = 7;".to_owned();
            }
            variants.push(variant);
        }
        if self.drift.is_empty() {
            variants.push(Self {
                name: format!("{}_stale", self.name),
                rows: String::new(),
                drift: format!("{} UPDATE t SET n = 7;", self.rows),
                change: self.rows.clone(),
                image: Some("FULL".to_owned()),
                ..self.clone()
            });
        }
        variants
    }

    /// One of the case's sections, in its database and in a mode that stores whatever can be stored.
    pub fn script(&self, section: &str) -> String {
        format!(
            "USE `{}`; {BY_HAND} SET time_zone = '+00:00', binlog_row_image = {}, \
             sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO'; {}",
            self.name,
            self.image.as_deref().unwrap_or("FULL"),
            section.replace("$db", &self.name),
        )
    }
}
