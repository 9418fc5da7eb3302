//! `--tables` and `--ignore-tables`.

use std::str::FromStr;

use regex::Regex;

use super::TableName;

/// `db.table`, where `%` stands for any characters.
#[derive(Clone, Debug)]
pub struct TablePattern {
    text: String,
    regex: Regex,
}

impl FromStr for TablePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !text.contains('.') && text != "%" {
            return Err(format!(
                "a pattern is db.table, as in '%.{text}' or '{text}.%'"
            ));
        }
        let pieces: Vec<String> = text.split('%').map(regex::escape).collect();
        Regex::new(&format!("(?s)^{}$", pieces.join(".*")))
            .map(|regex| Self {
                text: text.to_owned(),
                regex,
            })
            .map_err(|error| error.to_string())
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct TableFilter {
    /// Only these tables: db.table with % as a wildcard, separated by commas
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub tables: Vec<TablePattern>,

    /// Not these tables
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub ignore_tables: Vec<TablePattern>,
}

impl TableFilter {
    /// Just these, even if a name has a `%` in it.
    pub fn only(tables: &[TableName]) -> Result<Self, regex::Error> {
        let pattern = |table: &TableName| {
            let text = table.to_string();
            let regex = Regex::new(&format!("^{}$", regex::escape(&text)))?;
            Ok(TablePattern { text, regex })
        };
        Ok(Self {
            tables: tables.iter().map(pattern).collect::<Result<_, _>>()?,
            ignore_tables: Vec::new(),
        })
    }

    /// As on the command line; `None` if it leaves nothing out.
    pub fn as_options(&self) -> Option<String> {
        let lists = [
            ("--tables", &self.tables),
            ("--ignore-tables", &self.ignore_tables),
        ];
        let given = lists.into_iter().filter(|(_, list)| !list.is_empty());
        let options = given.map(|(option, list)| {
            let patterns: Vec<_> = list.iter().map(|pattern| &*pattern.text).collect();
            format!("{option} {}", patterns.join(","))
        });
        options.reduce(|first, second| format!("{first} {second}"))
    }

    pub fn includes(&self, table: &TableName) -> bool {
        (self.tables.is_empty() && self.ignore_tables.is_empty())
            || self.includes_printed(&table.to_string())
    }

    /// The patterns of `--tables` that match none of these.
    pub fn unmatched<'a>(&self, tables: impl Iterator<Item = &'a TableName> + Clone) -> Vec<&str> {
        let is_unmatched = |it: &&TablePattern| {
            !tables
                .clone()
                .any(|name| it.regex.is_match(&name.to_string()))
        };
        self.tables
            .iter()
            .filter(is_unmatched)
            .map(|it| &*it.text)
            .collect()
    }

    /// False if `--tables` matches nothing in the schema, or `--ignore-tables` has `schema.%`.
    pub fn may_include_schema(&self, schema: &str) -> bool {
        let prefix = format!("{schema}.");
        let may_match = |pattern: &TablePattern| {
            let (start, wanted) = (pattern.text.to_lowercase(), prefix.to_lowercase());
            match start.split_once('%') {
                Some((start, _)) => start.starts_with(&wanted) || wanted.starts_with(start),
                None => start.starts_with(&wanted),
            }
        };
        let matches_all =
            |pattern: &TablePattern| pattern.text.ends_with('%') && pattern.regex.is_match(&prefix);
        (self.tables.is_empty() || self.tables.iter().any(may_match))
            && !self.ignore_tables.iter().any(matches_all)
    }

    /// For a name as the error log prints it: `db.table`, unquoted.
    pub fn includes_printed(&self, name: &str) -> bool {
        let matches = |pattern: &TablePattern| pattern.regex.is_match(name);
        (self.tables.is_empty() || self.tables.iter().any(matches))
            && !self.ignore_tables.iter().any(matches)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_percent_sign_is_a_wildcard() {
        let filter = TableFilter {
            tables: vec!["shop.order_%".parse().unwrap()],
            ignore_tables: vec!["%.%_old".parse().unwrap()],
        };
        let names = ["order_lines", "orders", "order_lines_old", "order_"];
        let included = names.map(|name| filter.includes(&TableName::new("shop", name)));
        assert_eq!(included, [true, false, false, true]);
        assert!(filter.may_include_schema("shop") && !filter.may_include_schema("sho"));
        assert!("orders".parse::<TablePattern>().is_err());
    }
}
