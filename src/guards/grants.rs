//! What `SHOW GRANTS` proves about the session. Unlike the privilege views of
//! `information_schema`, it shows active roles and partial revokes.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::table::TableName;

#[derive(Debug, PartialEq, Eq)]
enum Scope {
    Global,
    /// May be a pattern.
    Schema(String),
    Table(TableName),
}

#[derive(Debug)]
struct Line {
    revokes: bool,
    /// Without those that are on columns.
    privileges: Vec<String>,
    scope: Scope,
    grantee: String,
}

#[derive(Debug)]
pub struct Grants {
    lines: Vec<Line>,
    /// `partial_revokes` turns `%` and `_` in schema names into plain characters.
    literal_schemas: bool,
}

static LINE: LazyLock<Regex> = LazyLock::new(|| {
    let name = "`(?:[^`]|``)*`";
    let privileges = format!("(?:[A-Z_, ()]|{name})+?");
    let grantee = format!(r"(?:{name}|'[^']*'|\w+)");
    let line =
        format!(r"^(GRANT|REVOKE) ({privileges}) ON (\*|{name})\.(\*|{name}) \w+ ({grantee})");
    Regex::new(&line).expect("the pattern is fixed")
});
static COLUMN_PRIVILEGE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[A-Z ]+\((?:`[^`]*`|[^`)])*\)").expect("the pattern is fixed"));

impl Line {
    /// `None` for what is not a grant on tables, such as one of a role.
    fn parse(text: &str) -> Option<Self> {
        let (_, [verb, privileges, schema, table, grantee]) = LINE.captures(text)?.extract();
        let unquoted = |name: &str| name[1..name.len() - 1].replace("``", "`");
        let privileges = COLUMN_PRIVILEGE.replace_all(privileges, "");
        Some(Self {
            revokes: verb == "REVOKE",
            privileges: privileges
                .split(',')
                .map(|it| it.trim().to_owned())
                .collect(),
            scope: match (schema, table) {
                ("*", _) => Scope::Global,
                (_, "*") => Scope::Schema(unquoted(schema)),
                _ => Scope::Table(TableName::new(unquoted(schema), unquoted(table))),
            },
            grantee: grantee.to_owned(),
        })
    }

    fn names_any(&self, wanted: &[&str]) -> bool {
        let mut privileges = self.privileges.iter();
        privileges.any(|it| it == "ALL PRIVILEGES" || wanted.contains(&it.as_str()))
    }
}

impl Grants {
    pub fn parse(lines: impl IntoIterator<Item = impl AsRef<str>>, literal_schemas: bool) -> Self {
        let lines = lines
            .into_iter()
            .filter_map(|line| Line::parse(line.as_ref()));
        Self {
            lines: lines.collect(),
            literal_schemas,
        }
    }

    /// Whether a global grant of one of the privileges holds in the schema, or else in all.
    pub fn global(&self, wanted: &[&str], schema: Option<&str>) -> bool {
        let (revoked, granted): (Vec<_>, Vec<_>) = (self.lines.iter())
            .filter(|line| line.names_any(wanted))
            .partition(|line| line.revokes);
        let excludes = |line: &&Line| match (&line.scope, schema) {
            (Scope::Schema(own), Some(schema)) => own.to_lowercase() == schema.to_lowercase(),
            _ => true,
        };
        granted.iter().any(|line| line.scope == Scope::Global) && !revoked.iter().any(excludes)
    }

    /// Whether a grant on the table or on its schema gives one of the privileges.
    pub fn specific(&self, wanted: &[&str], table: &TableName) -> bool {
        // The server uses just one of an account's grants that match a schema: the exact one, or
        // one of the patterns.
        let mut exact = HashMap::new();
        let mut patterns = HashMap::new();
        for line in self.lines.iter().filter(|line| !line.revokes) {
            let verdicts = match &line.scope {
                Scope::Table(own) if own == table && line.names_any(wanted) => return true,
                Scope::Schema(name) if self.literal_schemas && *name != *table.schema => continue,
                Scope::Schema(_) if self.literal_schemas => &mut exact,
                Scope::Schema(pattern) => match match_schema(pattern, &table.schema) {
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
        grants.global(&["TRIGGER"], Some(&table.schema)) || grants.specific(&["TRIGGER"], &table)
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
}
