//! Which row events a replica applies, and under what names.

use std::borrow::Cow;

use protocol::{Header, MariaDbGtid};

use super::{ReplicaStatus, ServerFacts};
use crate::settings::{Rewrite, StatedRewrite};
use crate::table::TableName;

/// MariaDB 11.8 cuts a column of the replica status off at this many characters.
const LONGEST_COLUMN: usize = 21_844;

/// In the header of each event that MariaDB logs under `skip_replication`.
const SKIP_REPLICATION: u16 = 0x8000;

/// Why a change of a replicated table does not do on the replica what it did on the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Filter {
    ServerId,
    Domain,
    MarkedForSkip,
    /// The change carries the replica's server id, and did not begin there.
    OwnServerId,
    /// A statement is filtered by its default database, whichever tables it writes.
    DefaultSchema,
    /// It comes of a statement, or a cascade, from a table that is left out.
    OtherTable,
    /// A statement names a schema that is rewritten.
    Rewrite,
    /// A statement fires the replica's triggers, which need not be the source's. The least sure.
    Trigger,
}

impl Filter {
    pub const ALL: [Self; 8] = [
        Self::ServerId,
        Self::Domain,
        Self::MarkedForSkip,
        Self::OwnServerId,
        Self::DefaultSchema,
        Self::OtherTable,
        Self::Rewrite,
        Self::Trigger,
    ];

    pub fn setting(self) -> &'static str {
        match self {
            Self::ServerId => "IGNORE_SERVER_IDS",
            Self::Domain => "DO_DOMAIN_IDS or IGNORE_DOMAIN_IDS",
            Self::MarkedForSkip => "replicate_events_marked_for_skip",
            Self::OwnServerId => "its own server_id, which the change carries",
            Self::DefaultSchema => "replicate-do-db or replicate-ignore-db, for statements",
            Self::OtherTable => "its replicate-* rules, for statements and cascades",
            Self::Rewrite => "replicate-rewrite-db, which leaves the names in statements alone",
            Self::Trigger => "its own triggers, which statements fire",
        }
    }
}

/// One channel's replication filters, evaluated as the server does for row events.
///
/// The server first rewrites the schema ([`Filters::rewrite`]) and then tests the result
/// ([`Filters::replicates`]).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filters {
    do_schemas: List,
    ignore_schemas: List,
    do_tables: List,
    ignore_tables: List,
    wild_do_tables: List,
    wild_ignore_tables: List,
    rewrites: Vec<Rewrite>,
    /// The server does not show its rewrite rules, and nobody has stated them.
    hides_rewrites: bool,
    /// Columns of a newer server's status that are set, and that we cannot follow.
    unknown: Vec<String>,
    /// A column that is as long as the server lets it be.
    cut_short: Option<String>,
    skips_marked_events: bool,
    ignored_servers: Vec<u32>,
    do_domains: Vec<u32>,
    ignored_domains: Vec<u32>,
    /// `lower_case_table_names`: the server lowers an event's names before anything else.
    lowers_names: bool,
    table_rules_ignore_case: bool,
}

/// Names joined by commas, as the status shows them. They are kept joined because a name can
/// itself hold a comma.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct List(String);

impl List {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn has(&self, name: &str) -> bool {
        !self.is_empty() && format!(",{},", self.0).contains(&format!(",{name},"))
    }

    fn has_pattern_for(&self, name: &str) -> bool {
        !self.is_empty() && self.0.split(',').any(|pattern| is_like(name, pattern))
    }

    fn lower(&mut self) {
        self.0 = self.0.to_lowercase();
    }
}

impl Filters {
    /// `stated` counts where the server hides its rules.
    pub fn new(status: &ReplicaStatus, replica: &ServerFacts, stated: &[StatedRewrite]) -> Self {
        let mut filters = status.filters.clone();
        if filters.hides_rewrites && !stated.is_empty() {
            filters.hides_rewrites = false;
            filters.rewrites = stated.iter().filter_map(|rule| rule.0.clone()).collect();
        }
        filters.with_letter_case(
            replica.lowers_table_names,
            replica.dialect.table_filters_ignore_case(),
        )
    }

    /// The replica's name for a table of the source.
    pub fn local_name(&self, schema: &str, table: &str) -> TableName {
        let schema = self.stored_name(schema);
        let schema = self.stored_name(self.rewrite(&schema));
        TableName::new(&*schema, &*self.stored_name(table))
    }

    /// A column that the status lacks is unknown, and not empty.
    pub fn from_status<'a>(
        columns: impl IntoIterator<Item = (&'a str, String)>,
        skips_marked_events: bool,
    ) -> Self {
        let numbers = |text: &str| {
            let numbers = text.split(',').map(|number| number.trim().parse());
            numbers.flatten().collect()
        };
        let mut filters = Self {
            hides_rewrites: true,
            skips_marked_events,
            ..Self::default()
        };
        for (name, text) in columns {
            if name.starts_with("Replicate_") && text.chars().count() == LONGEST_COLUMN {
                filters.cut_short = Some(name.to_owned());
            }
            match name.strip_prefix("Replicate_") {
                Some("Do_DB") => filters.do_schemas = List(text),
                Some("Ignore_DB") => filters.ignore_schemas = List(text),
                Some("Do_Table") => filters.do_tables = List(text),
                Some("Ignore_Table") => filters.ignore_tables = List(text),
                Some("Wild_Do_Table") => filters.wild_do_tables = List(text),
                Some("Wild_Ignore_Table") => filters.wild_ignore_tables = List(text),
                Some("Rewrite_DB") => {
                    (filters.rewrites, filters.hides_rewrites) = (parse_rewrites(&text), false);
                }
                Some("Ignore_Server_Ids") => filters.ignored_servers = numbers(&text),
                Some("Do_Domain_Ids") => filters.do_domains = numbers(&text),
                Some("Ignore_Domain_Ids") => filters.ignored_domains = numbers(&text),
                Some(_) if !text.is_empty() => filters.unknown.push(name.to_owned()),
                _ => {}
            }
        }
        filters
    }

    pub fn cut_short(&self) -> Option<&str> {
        self.cut_short.as_deref()
    }

    pub fn hides_rewrites(&self) -> bool {
        self.hides_rewrites
    }

    /// Whether the rules in force are those that the operator has stated, if any.
    pub fn agrees_with(&self, stated: &[StatedRewrite]) -> bool {
        let rules = || stated.iter().filter_map(|rule| rule.0.as_ref());
        stated.is_empty()
            || (rules().all(|rule| self.rewrites.contains(rule))
                && self.rewrites.iter().all(|own| rules().any(|it| it == own)))
    }

    /// A setting that is in force, and that this program does not know.
    pub fn unknown(&self) -> Option<&str> {
        self.unknown.first().map(String::as_str)
    }

    /// Whether some tables are left out or renamed.
    pub fn has_table_rules(&self) -> bool {
        let lists = [
            &self.do_schemas,
            &self.ignore_schemas,
            &self.do_tables,
            &self.ignore_tables,
            &self.wild_do_tables,
            &self.wild_ignore_tables,
        ];
        !self.rewrites.is_empty() || lists.iter().any(|list| !list.is_empty())
    }

    /// The settings that leave out whole transactions, whichever tables they write.
    pub fn of_transactions(&self) -> impl Iterator<Item = Filter> {
        let has_domains = !self.do_domains.is_empty() || !self.ignored_domains.is_empty();
        let set = [
            (!self.ignored_servers.is_empty()).then_some(Filter::ServerId),
            has_domains.then_some(Filter::Domain),
            self.skips_marked_events.then_some(Filter::MarkedForSkip),
        ];
        set.into_iter().flatten()
    }

    fn with_letter_case(mut self, lowers_names: bool, table_rules_ignore_case: bool) -> Self {
        self.lowers_names = lowers_names;
        self.table_rules_ignore_case = lowers_names || table_rules_ignore_case;
        if lowers_names {
            self.do_schemas.lower();
            self.ignore_schemas.lower();
        }
        if self.table_rules_ignore_case {
            self.do_tables.lower();
            self.ignore_tables.lower();
            self.wild_do_tables.lower();
            self.wild_ignore_tables.lower();
        }
        self
    }

    /// The replica's name for a schema of the source.
    pub fn rewrite<'a>(&'a self, schema: &'a str) -> &'a str {
        let stored = self.stored_name(schema);
        self.rewrites
            .iter()
            .find(|rule| rule.from == stored)
            .map_or(schema, |rule| &rule.to)
    }

    /// The source's schemas whose changes land in this schema of the replica. There is one, unless
    /// rewrite rules merge several into it or move its namesake elsewhere.
    pub fn source_schemas<'a>(&'a self, local: &'a str) -> Vec<&'a str> {
        let mut schemas: Vec<&str> = self
            .rewrites
            .iter()
            .map(|rule| rule.from.as_str())
            .chain([local])
            .collect();
        schemas.retain(|schema| self.rewrite(schema) == local);
        schemas.sort_unstable();
        schemas.dedup();
        schemas
    }

    /// A schema's or table's name in the letter case that the replica keeps it in.
    pub fn stored_name<'a>(&self, name: &'a str) -> Cow<'a, str> {
        if self.lowers_names {
            name.to_lowercase().into()
        } else {
            name.into()
        }
    }

    /// Whether row events for a table are applied. `schema` is the name after [`Filters::rewrite`].
    pub fn replicates(&self, schema: &str, table: &str) -> bool {
        if !self.replicates_schema(schema) {
            return false;
        }
        let schema = self.stored_name(schema);
        let mut name = format!("{schema}.{table}");
        if self.table_rules_ignore_case {
            name = name.to_lowercase();
        }
        if self.do_tables.has(&name) {
            true
        } else if self.ignore_tables.has(&name) {
            false
        } else if self.wild_do_tables.has_pattern_for(&name) {
            true
        } else if self.wild_ignore_tables.has_pattern_for(&name) {
            false
        } else {
            self.do_tables.is_empty() && self.wild_do_tables.is_empty()
        }
    }

    /// `schema` is the name after [`Filters::rewrite`].
    pub fn replicates_schema(&self, schema: &str) -> bool {
        let schema = self.stored_name(schema);
        match self.do_schemas.is_empty() {
            true => !self.ignore_schemas.has(&schema),
            false => self.do_schemas.has(&schema),
        }
    }

    pub fn replicates_domain(&self, domain: u32) -> bool {
        match self.do_domains.is_empty() {
            true => !self.ignored_domains.contains(&domain),
            false => self.do_domains.contains(&domain),
        }
    }

    pub fn replicates_gtid(&self, gtid: MariaDbGtid) -> bool {
        self.replicates_domain(gtid.domain) && !self.ignored_servers.contains(&gtid.server_id)
    }

    /// The setting that leaves out the transaction which begins with this event, if one does.
    pub fn against(&self, first: &Header, domain: Option<u32>) -> Option<Filter> {
        if domain.is_some_and(|domain| !self.replicates_domain(domain)) {
            Some(Filter::Domain)
        } else if self.ignored_servers.contains(&first.server_id) {
            Some(Filter::ServerId)
        } else {
            (self.skips_marked_events && first.flags & SKIP_REPLICATION != 0)
                .then_some(Filter::MarkedForSkip)
        }
    }
}

/// MySQL shows `(a,b),(c,d)` and MariaDB `a->b,c->d`.
fn parse_rewrites(text: &str) -> Vec<Rewrite> {
    let (rules, between, arrow) = match text
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(')'))
    {
        Some(rules) => (rules, "),(", ","),
        None => (text, ",", "->"),
    };
    rules
        .split(between)
        .filter_map(|rule| rule.split_once(arrow))
        .map(|(from, to)| Rewrite {
            from: from.into(),
            to: to.into(),
        })
        .collect()
}

/// SQL's `LIKE`: `%`, `_`, and `\` to take either literally.
fn is_like(text: &str, pattern: &str) -> bool {
    let text: Vec<char> = text.chars().collect();
    // `reached[n]`: the pattern so far can match the first n characters.
    let mut reached = vec![false; text.len() + 1];
    reached[0] = true;
    let mut pattern = pattern.chars();
    while let Some(symbol) = pattern.next() {
        let literal = match symbol {
            '%' => {
                let first = reached
                    .iter()
                    .position(|reached| *reached)
                    .unwrap_or(reached.len());
                reached[first..].fill(true);
                continue;
            }
            '_' => None,
            '\\' => Some(pattern.next().unwrap_or('\\')),
            other => Some(other),
        };
        for (index, c) in text.iter().enumerate().rev() {
            reached[index + 1] = reached[index] && literal.is_none_or(|literal| literal == *c);
        }
        reached[0] = false;
    }
    reached[text.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filters(columns: &[(&str, &str)]) -> Filters {
        let names: Vec<_> = columns
            .iter()
            .map(|it| format!("Replicate_{}", it.0))
            .collect();
        let values = columns.iter().map(|it| it.1.to_owned());
        Filters::from_status(names.iter().map(String::as_str).zip(values), false)
    }

    #[test]
    fn what_the_status_does_not_show_or_we_do_not_know_is_not_empty() {
        assert!(filters(&[("Do_DB", "")]).hides_rewrites());
        assert!(!filters(&[("Rewrite_DB", "")]).hides_rewrites());
        assert_eq!(filters(&[("Do_Rows", "")]).unknown(), None);
        let newer = filters(&[("Do_Rows", "d.t:id>5")]);
        assert_eq!(newer.unknown(), Some("Replicate_Do_Rows"));
    }

    #[test]
    fn the_first_kind_of_rule_that_matches_decides() {
        let filters = filters(&[
            ("Ignore_DB", "x,a,b"),
            ("Do_Table", "d.kept,x.kept"),
            ("Ignore_Table", "d.kept,d.log_not"),
            ("Wild_Do_Table", r"d.log\_%"),
            ("Wild_Ignore_Table", "d.%"),
        ]);
        assert!(filters.replicates("d", "kept"));
        assert!(filters.replicates("d", "log_1"));
        for (schema, table) in [
            ("x", "kept"),
            ("d", "log_not"),
            ("d", "logs"),
            ("e", "unnamed"),
        ] {
            assert!(!filters.replicates(schema, table), "{schema}.{table}");
        }
    }

    #[test]
    fn a_do_list_of_schemas_overrides_the_ignore_list() {
        let filters = filters(&[("Do_DB", "a,with,comma"), ("Ignore_DB", "a")]);
        assert!(filters.replicates("a", "t") && filters.replicates("with,comma", "t"));
        assert!(!filters.replicates("b", "t") && !filters.replicates("A", "t"));
    }

    #[test]
    fn rewrites_are_read_in_both_spellings_and_inverted() {
        for text in ["(a,b),(c,b),(a,z)", "a->b,c->b,a->z"] {
            let filters = filters(&[("Rewrite_DB", text)]);
            assert_eq!((filters.rewrite("a"), filters.rewrite("q")), ("b", "q"));
            assert_eq!(filters.source_schemas("b"), ["a", "b", "c"]);
            assert_eq!(filters.source_schemas("z"), ["z"]);
            assert!(filters.source_schemas("a").is_empty());
        }
    }

    #[test]
    fn a_server_that_lowers_names_matches_any_case() {
        let filters = filters(&[("Do_Table", "new.Orders"), ("Rewrite_DB", "(old,new)")])
            .with_letter_case(true, false);
        assert!(filters.replicates(filters.rewrite("OLD"), "ORDERS"));
    }

    #[test]
    fn origins_are_filtered_by_server_and_domain() {
        let filters = filters(&[("Ignore_Server_Ids", "7, 8"), ("Do_Domain_Ids", "1")]);
        let against = |server_id, domain| {
            let first = Header {
                server_id,
                ..Header::default()
            };
            filters.against(&first, domain)
        };
        assert_eq!([against(1, Some(1)), against(1, None)], [None, None]);
        assert_eq!(against(8, Some(1)), Some(Filter::ServerId));
        assert_eq!(against(1, Some(0)), Some(Filter::Domain));
    }

    #[test]
    fn like_patterns() {
        for (text, pattern, expected) in [
            ("d.té", "d.t_", true),
            ("d.t", "d.t_", false),
            ("abab", "%ab", true),
            ("a%", r"a\%", true),
            ("ab", r"a\%", false),
        ] {
            assert_eq!(is_like(text, pattern), expected, "{text} LIKE {pattern}");
        }
    }
}
