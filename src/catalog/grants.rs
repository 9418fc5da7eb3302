//! What `SHOW GRANTS` proves about the session. Unlike the privilege views of
//! `information_schema`, it shows active roles, partial revokes and `DENY`.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::table::TableName;

#[derive(Debug, PartialEq, Eq)]
enum GrantLevel {
    Global,
    /// May be a pattern.
    Schema(String),
    Table(TableName),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verb {
    Grant,
    /// MySQL's exception to a global grant. A narrower grant outranks it.
    Revoke,
    /// MariaDB's, which outranks every grant.
    Deny,
}

#[derive(Debug)]
struct GrantLine {
    verb: Verb,
    /// A privilege on some columns does not count as granted, and does count as taken away.
    privileges: Vec<String>,
    scope: GrantLevel,
    grantee: String,
    /// For messages. It ends before the grantee, which a password's hash may follow.
    head: String,
}

#[derive(Debug)]
pub struct Grants {
    lines: Vec<GrantLine>,
    /// The start of a line that we cannot read, and that may take anything away.
    unreadable: Option<String>,
    denies_routines: bool,
    /// `partial_revokes` turns `%` and `_` in schema names into plain characters.
    literal_schemas: bool,
}

const NAME: &str = "`(?:[^`]|``)*`";

fn fixed(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is fixed")
}

static LINE: LazyLock<Regex> = LazyLock::new(|| {
    let privileges = format!("(?:[A-Z_, ()]|{NAME})+?");
    let grantee = format!(r"(?:{NAME}|'[^']*'|\w+)");
    let object = format!(r"(\*|{NAME})\.(\*|{NAME})");
    fixed(&format!(
        r"^((GRANT|REVOKE|DENY) ({privileges}) ON {object}) (?:TO|FROM) ({grantee})"
    ))
});
static COLUMN_PRIVILEGE: LazyLock<Regex> =
    LazyLock::new(|| fixed(r"([A-Z ]+)\((?:`[^`]*`|[^`)])*\)"));
static ROUTINE_DENIAL: LazyLock<Regex> =
    LazyLock::new(|| fixed("^DENY [A-Z_, ]+ ON (?:FUNCTION|PROCEDURE|PACKAGE|PACKAGE BODY) `"));
static KEYWORDS: LazyLock<Regex> = LazyLock::new(|| fixed("^[A-Za-z_, ]{0,60}"));

impl GrantLine {
    /// `None` for what is not about tables, such as the grant of a role.
    fn parse(text: &str) -> Option<Self> {
        let (_, [head, verb, privileges, schema, table, grantee]) = LINE.captures(text)?.extract();
        let unquoted = |name: &str| name[1..name.len() - 1].replace("``", "`");
        let (verb, on_columns) = match verb {
            "GRANT" => (Verb::Grant, ""),
            "REVOKE" => (Verb::Revoke, "$1"),
            _ => (Verb::Deny, "$1"),
        };
        let privileges = COLUMN_PRIVILEGE.replace_all(privileges, on_columns);
        Some(Self {
            verb,
            privileges: privileges
                .split(',')
                .map(|it| it.trim().to_owned())
                .collect(),
            scope: match (schema, table) {
                ("*", _) => GrantLevel::Global,
                (_, "*") => GrantLevel::Schema(unquoted(schema)),
                _ => GrantLevel::Table(TableName::new(unquoted(schema), unquoted(table))),
            },
            grantee: grantee.to_owned(),
            head: head.to_owned(),
        })
    }

    fn names_any(&self, wanted: &[&str]) -> bool {
        let mut privileges = self.privileges.iter();
        privileges.any(|it| it == "ALL PRIVILEGES" || wanted.contains(&it.as_str()))
    }

    /// Whether what it takes away may be missing on the table, or else on any.
    fn may_reach(&self, table: Option<&TableName>) -> bool {
        let Some(table) = table.map(TableName::folded) else {
            return true;
        };
        match &self.scope {
            GrantLevel::Global => true,
            GrantLevel::Schema(own) => {
                let own = own.to_lowercase();
                own == *table.schema
                    || (self.verb == Verb::Deny && match_schema(&own, &table.schema).is_some())
            }
            GrantLevel::Table(own) => own.folded() == table,
        }
    }
}

impl Grants {
    pub fn parse(lines: impl IntoIterator<Item = impl AsRef<str>>, literal_schemas: bool) -> Self {
        let mut grants = Self {
            lines: Vec::new(),
            unreadable: None,
            denies_routines: false,
            literal_schemas,
        };
        for text in lines {
            let text = text.as_ref();
            if let Some(line) = GrantLine::parse(text) {
                grants.lines.push(line);
            } else if ROUTINE_DENIAL.is_match(text) {
                grants.denies_routines = true;
            } else if !text.starts_with("GRANT ") && !text.starts_with("SET DEFAULT ROLE ") {
                let keywords = KEYWORDS.find(text).map_or("", |found| found.as_str());
                grants.unreadable = Some(format!("{} ...", keywords.trim_end()));
            }
        }
        grants
    }

    fn naming(&self, verb: Verb, wanted: &[&str]) -> impl Iterator<Item = &GrantLine> {
        let lines = self.lines.iter();
        lines.filter(move |line| line.verb == verb && line.names_any(wanted))
    }

    /// The line that may take one of the privileges away from the table, or else from any,
    /// whatever is granted.
    pub fn withholding(&self, wanted: &[&str], table: Option<&TableName>) -> Option<&str> {
        let denial = (self.naming(Verb::Deny, wanted)).find(|line| line.may_reach(table));
        let head = denial.map(|line| &line.head).or(self.unreadable.as_ref());
        head.map(String::as_str)
    }

    /// Whether a grant of any kind gives one of the privileges on the table.
    pub fn on_table(&self, wanted: &[&str], table: &TableName) -> bool {
        self.global(wanted, Some(table)) || self.specific(wanted, table)
    }

    /// Whether a global grant of one of the privileges holds on the table, or else on all.
    pub fn global(&self, wanted: &[&str], table: Option<&TableName>) -> bool {
        let holds = |&privilege: &&str| {
            let privilege = &[privilege];
            self.has_global_line(privilege)
                && !(self.naming(Verb::Revoke, privilege)).any(|line| line.may_reach(table))
                && self.withholding(privilege, table).is_none()
        };
        wanted.iter().any(holds)
    }

    fn has_global_line(&self, wanted: &[&str]) -> bool {
        (self.naming(Verb::Grant, wanted)).any(|line| line.scope == GrantLevel::Global)
    }

    /// Those of `sys` aside, which write none of the user's tables.
    pub fn shows_all_views_and_routines(&self) -> bool {
        let sys = GrantLevel::Schema("sys".to_owned());
        self.has_global_line(&["SELECT"])
            && (self.naming(Verb::Revoke, &["SELECT"])).all(|line| line.scope == sys)
            && self.withholding(&["SELECT", "EXECUTE"], None).is_none()
            && !self.denies_routines
    }

    /// Whether a grant on the table itself gives one of the privileges.
    pub fn on_table_itself(&self, wanted: &[&str], table: &TableName) -> bool {
        (self.naming(Verb::Grant, wanted))
            .any(|line| matches!(&line.scope, GrantLevel::Table(own) if own == table))
    }

    /// Whether a grant on the table or on its schema gives one of the privileges.
    pub fn specific(&self, wanted: &[&str], table: &TableName) -> bool {
        if self.withholding(wanted, Some(table)).is_some() {
            return false;
        }
        // The server uses just one of an account's grants that match a schema: the exact one, or
        // one of the patterns.
        let mut exact = HashMap::new();
        let mut patterns = HashMap::new();
        for line in self.lines.iter().filter(|line| line.verb == Verb::Grant) {
            let verdicts = match &line.scope {
                GrantLevel::Table(own) if own == table && line.names_any(wanted) => return true,
                GrantLevel::Schema(name) if self.literal_schemas && *name != *table.schema => {
                    continue;
                }
                GrantLevel::Schema(_) if self.literal_schemas => &mut exact,
                GrantLevel::Schema(pattern) => match match_schema(pattern, &table.schema) {
                    Some(Match::Exact) => &mut exact,
                    Some(Match::Wildcard) => &mut patterns,
                    None => continue,
                },
                _ => continue,
            };
            *verdicts.entry(&line.grantee).or_insert(true) &= line.names_any(wanted);
        }
        patterns.extend(exact);
        patterns.into_values().any(|granted| granted)
    }
}

/// Whether a schema-level grant under this name may apply to the schema.
pub fn may_cover(pattern: &str, schema: &str) -> bool {
    pattern == schema || match_schema(pattern, schema).is_some()
}

enum Match {
    Exact,
    Wildcard,
}

fn match_schema(pattern: &str, schema: &str) -> Option<Match> {
    let mut regex = String::new();
    let mut kind = Match::Exact;
    let mut chars = pattern.chars();
    while let Some(char) = chars.next() {
        let literal = match char {
            '%' | '_' => {
                regex.push_str(if char == '%' { ".*" } else { "[[:ascii:]]" });
                kind = Match::Wildcard;
                continue;
            }
            '\\' => chars.next().unwrap_or(char),
            _ => char,
        };
        regex.push_str(&regex::escape(literal.encode_utf8(&mut [0; 4])));
    }
    let regex = Regex::new(&format!("(?s)^{regex}$")).ok()?;
    regex.is_match(schema).then_some(kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has_trigger(lines: &[&str], literal_schemas: bool) -> bool {
        let grants = Grants::parse(lines, literal_schemas);
        let table = TableName::new("a_b", "t");
        grants.on_table(&["TRIGGER"], &table)
    }

    #[test]
    fn a_privilege_counts_only_where_the_server_applies_it() {
        let everywhere = "GRANT SELECT, TRIGGER ON *.* TO `u`@`%`";
        let by_pattern = "GRANT ALL PRIVILEGES ON `a%`.* TO 'u'@'%'";
        for (lines, expected) in [
            (&[everywhere][..], true),
            (
                &[everywhere, "REVOKE TRIGGER ON `a_b`.* FROM `u`@`%`"],
                false,
            ),
            (&[everywhere, "REVOKE TRIGGER ON `c`.* FROM `u`@`%`"], true),
            (&[by_pattern], true),
            (&[by_pattern, r"GRANT SELECT ON `a\_b`.* TO 'u'@'%'"], false),
            (&[by_pattern, r"GRANT SELECT ON `a\_b`.* TO `role`"], true),
            (
                &["GRANT SELECT (`x`), TRIGGER ON `a_b`.`t` TO PUBLIC"],
                true,
            ),
            (&["GRANT TRIGGER ON `a_b`.`other` TO `u`@`%`"], false),
            (
                &["GRANT SELECT (`a`, `, TRIGGER, `) ON `a_b`.`t` TO `u`@`%`"],
                false,
            ),
            (&["GRANT `TRIGGER ON *.* TO x` TO `u`@`%`"], false),
        ] {
            assert_eq!(has_trigger(lines, false), expected, "{lines:?}");
        }
        assert!(!has_trigger(&[by_pattern], true));
    }

    #[test]
    fn whatever_may_take_a_privilege_away_outranks_its_grants() {
        let everywhere = "GRANT ALL PRIVILEGES ON *.* TO `u`@`%`";
        let on_table = "GRANT TRIGGER ON `a_b`.`t` TO `u`@`%`";
        for (line, expected) in [
            ("DENY TRIGGER ON *.* TO `u`@`%`", false),
            ("DENY SELECT, TRIGGER ON `A_B`.* TO `role`", false),
            ("DENY ALL PRIVILEGES ON `a%`.* TO PUBLIC", false),
            ("DENY TRIGGER ON `a_b`.`t` TO `u`@`%`", false),
            ("DENY TRIGGER ON SCHEMA `c` TO `u`@`%`", false),
            ("REVOKE `role` FROM `u`@`%`", false),
            ("FORBID TRIGGER ON `c`.* TO `u`@`%`", false),
            ("DENY TRIGGER ON `a_b`.`other` TO `u`@`%`", true),
            ("DENY UPDATE (`x`) ON `a_b`.`t` TO `u`@`%`", true),
            ("DENY EXECUTE ON FUNCTION `a_b`.`f` TO `u`@`%`", true),
            ("GRANT PROXY ON ''@'%' TO 'u'@'%' WITH GRANT OPTION", true),
            ("SET DEFAULT ROLE `role` FOR `u`@`%`", true),
        ] {
            let lines = [everywhere, on_table, line];
            assert_eq!(has_trigger(&lines, false), expected, "{line}");
        }
        let grants = Grants::parse([everywhere, "DENY INSERT (`x`) ON `a`.`t` TO `u`"], false);
        assert!(!grants.on_table(&["INSERT"], &TableName::new("a", "t")));
    }

    #[test]
    fn a_quoted_line_holds_no_password() {
        for line in [
            "DENY TRIGGER ON *.* TO `u`@`%` IDENTIFIED BY PASSWORD '*2470C0'",
            "DENY ALL TO u IDENTIFIED BY PASSWORD '*2470C0'",
        ] {
            let grants = Grants::parse([line], false);
            let quoted = grants.withholding(&["TRIGGER"], None).unwrap();
            assert!(quoted.starts_with("DENY") && !quoted.contains("2470"));
        }
    }

    #[test]
    fn only_an_exception_for_sys_leaves_all_views_and_routines_in_sight() {
        for (line, expected) in [
            ("REVOKE SELECT ON `sys`.* FROM `u`@`%`", true),
            ("REVOKE SELECT ON `a`.* FROM `u`@`%`", false),
            ("DENY SELECT ON `a`.`v` TO `u`@`%`", false),
            ("DENY EXECUTE ON FUNCTION `a`.`f` TO `u`@`%`", false),
        ] {
            let grants = Grants::parse(["GRANT SELECT ON *.* TO `u`@`%`", line], true);
            assert_eq!(grants.shows_all_views_and_routines(), expected, "{line}");
        }
    }
}
