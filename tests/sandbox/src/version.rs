//! The server versions, where their programs are, and how their SQL differs.

use std::path::PathBuf;
use std::str::FromStr;
use std::{env, fmt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Version {
    MariaDb10_5,
    MariaDb10_11,
    MariaDb11_8,
    MySql5_7,
    /// The last that says only `SLAVE` and `MASTER`.
    MySql8_0_21,
    /// 8.0.33.
    MySql8_0,
    MySql8_4,
    MySql9_6,
}

impl Version {
    pub const ALL: [Self; 8] = [
        Self::MariaDb10_5,
        Self::MariaDb10_11,
        Self::MariaDb11_8,
        Self::MySql5_7,
        Self::MySql8_0_21,
        Self::MySql8_0,
        Self::MySql8_4,
        Self::MySql9_6,
    ];

    /// The two on which the whole suite runs.
    pub const MAIN: [Self; 2] = [Self::MariaDb10_11, Self::MySql8_4];

    /// The versions that `ST_SERVERS` asks for; by default the main two.
    pub fn selected() -> Vec<Self> {
        match env::var("ST_SERVERS").unwrap_or_default().as_str() {
            "" => Self::MAIN.to_vec(),
            "all" => Self::ALL.to_vec(),
            names => names
                .split(',')
                .map(|name| {
                    name.parse()
                        .unwrap_or_else(|error| panic!("ST_SERVERS: {error}"))
                })
                .collect(),
        }
    }

    /// Those of the main two that `ST_SERVERS` does not leave out.
    pub fn selected_main() -> Vec<Self> {
        Self::MAIN
            .into_iter()
            .filter(|version| version.is_selected())
            .collect()
    }

    pub fn is_selected(self) -> bool {
        Self::selected().contains(&self)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::MariaDb10_5 => "mariadb-10.5",
            Self::MariaDb10_11 => "mariadb-10.11",
            Self::MariaDb11_8 => "mariadb-11.8",
            Self::MySql5_7 => "mysql-5.7",
            Self::MySql8_0_21 => "mysql-8.0.21",
            Self::MySql8_0 => "mysql-8.0",
            Self::MySql8_4 => "mysql-8.4",
            Self::MySql9_6 => "mysql-9.6",
        }
    }

    pub fn is_mariadb(self) -> bool {
        matches!(
            self,
            Self::MariaDb10_5 | Self::MariaDb10_11 | Self::MariaDb11_8
        )
    }

    pub fn is_mysql(self) -> bool {
        !self.is_mariadb()
    }

    /// MySQL 8.0 or later.
    pub fn is_modern_mysql(self) -> bool {
        self.is_mysql() && self != Self::MySql5_7
    }

    /// Whether statements and variables say `REPLICA` and `SOURCE` throughout.
    pub fn says_replica(self) -> bool {
        matches!(self, Self::MySql8_0 | Self::MySql8_4 | Self::MySql9_6)
    }

    /// The path of `mysqld`, `mysql`, `mysqlbinlog` or `my_print_defaults`; these names serve for
    /// MariaDB too. Give them `--no-defaults` first, or they read this machine's option files.
    pub fn program(self, name: &str) -> PathBuf {
        let path = match self.own_mysqld() {
            Some(mysqld) if name == "mysqld" => mysqld,
            _ => self.home().join("bin").join(name),
        };
        assert!(
            path.exists(),
            "{} is missing: run `scripts/servers {self}`",
            path.display()
        );
        path
    }

    /// The folder that holds `bin` and `share`.
    pub fn home(self) -> PathBuf {
        match self.own_mysqld() {
            Some(mysqld) => mysqld
                .ancestors()
                .nth(2)
                .expect("ST_MYSQLD is in a bin folder")
                .into(),
            None => cache().join("servers").join(self.name()),
        }
    }

    pub(crate) fn own_mysqld(self) -> Option<PathBuf> {
        let path = path_from("ST_MYSQLD").filter(|_| self == Self::MySql8_4)?;
        Some(path.canonicalize().expect("ST_MYSQLD names a file"))
    }

    /// Turns a replication statement in MySQL 8.4's words into this version's.
    pub fn spell(self, statement: &str) -> String {
        let mut words = Vec::new();
        if !matches!(self, Self::MySql8_4 | Self::MySql9_6) {
            words.push(("BINARY LOGS AND GTIDS", "MASTER"));
            words.push(("BINARY LOG STATUS", "MASTER STATUS"));
        }
        if !self.says_replica() {
            words.push(("REPLICATION SOURCE", "MASTER"));
            words.push(("SOURCE_", "MASTER_"));
            words.push(("REPLICAS", "SLAVE HOSTS"));
            words.push(("REPLICA ", "SLAVE "));
            words.push(("replica_", "slave_"));
        }
        let spelled = words
            .iter()
            .fold(format!("{statement} "), |text, (new, old)| {
                text.replace(new, old)
            });
        spelled.trim_end().to_owned()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|version| version.name() == name)
            .ok_or_else(|| {
                format!(
                    "`{name}` is none of {}",
                    Self::ALL.map(Self::name).join(", ")
                )
            })
    }
}

pub(crate) fn path_from(variable: &str) -> Option<PathBuf> {
    env::var_os(variable)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

pub(crate) fn cache() -> PathBuf {
    path_from("ST_CACHE").unwrap_or_else(|| {
        path_from("XDG_CACHE_HOME")
            .unwrap_or_else(|| path_from("HOME").expect("HOME is set").join(".cache"))
            .join("st-replication-patcher")
    })
}
