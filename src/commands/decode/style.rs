//! All that is known about how to show a table's columns, worked out once per table map.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use protocol::{Changes, ColumnType, RowsEvent, ServerUuid, TableMap};

use super::escape::{Syntax, bare, push_string};
use super::snippet::Snippet;
use crate::table::{Charset, Column, DataType, Table};

pub struct TableStyle {
    /// `schema.table`, safe for a terminal.
    pub label: Arc<str>,
    /// The `schema` and `table` members of a JSON line.
    pub json_members: Vec<u8>,
    pub columns: Vec<ColumnStyle>,
    /// The one under which the map was logged, if it is known.
    pub definition: Option<Arc<Table>>,
    /// The definition's key may have been added since, and then does not tell the rows apart.
    pub may_have_newer_key: bool,
    /// The printer's own number for the table, if it needs one.
    pub number: usize,
    /// The map with the digits of MariaDB's old temporal types.
    completed_map: Option<TableMap>,
}

pub struct ColumnStyle {
    /// `name=`
    pub text_key: Vec<u8>,
    /// `,"name":`, or for the first column `{"name":`
    pub json_key: Snippet,
    pub unsigned: Option<bool>,
    pub strings: Strings,
    pub charset: Option<Charset>,
    /// Whether printable ASCII means itself in the character set.
    pub keeps_ascii: bool,
    /// The members of an ENUM or SET.
    pub labels: Option<Vec<String>>,
}

/// How a column's bytes are to be read.
#[derive(Clone)]
pub enum Strings {
    /// As UTF-8 where they are valid. It is also the guess for an unknown character set.
    Utf8,
    Encoded(Charset),
    /// As data, which the server pads with zeros to this length.
    Binary(usize),
    Uuid,
    Inet4,
    Inet6,
    Vector,
}

impl Strings {
    /// The text of a UUID or an address. The log drops their trailing zero bytes.
    pub fn fixed_text(&self, bytes: &[u8]) -> Option<String> {
        fn padded<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
            let mut all = [0; N];
            all.get_mut(..bytes.len())?.copy_from_slice(bytes);
            Some(all)
        }
        match self {
            Self::Uuid => Some(ServerUuid(padded(bytes)?).to_string()),
            Self::Inet4 => Some(Ipv4Addr::from(padded::<4>(bytes)?).to_string()),
            Self::Inet6 => Some(Ipv6Addr::from(padded::<16>(bytes)?).to_string()),
            _ => None,
        }
    }
}

impl TableStyle {
    /// `definition` must be the one under which the map was logged.
    pub fn new(map: &TableMap, definition: Option<Arc<Table>>) -> Self {
        let defined = |index: usize| definition.as_ref()?.columns.get(index);
        let digits = |index| match defined(index)?.data_type {
            DataType::Temporal { digits, .. } => Some(digits),
            _ => None,
        };
        let mut json_members = b"\"schema\":".to_vec();
        push_string(&mut json_members, map.schema(), Syntax::Json);
        json_members.extend_from_slice(b",\"table\":");
        push_string(&mut json_members, map.name(), Syntax::Json);
        let columns = map.columns().iter().enumerate();
        Self {
            label: bare(&format!("{}.{}", map.schema(), map.name())).into(),
            json_members,
            may_have_newer_key: false,
            number: 0,
            columns: columns
                .map(|(index, logged)| ColumnStyle::new(index, logged, defined(index)))
                .collect(),
            completed_map: map
                .lacks_temporal_digits()
                .then(|| map.with_temporal_digits(digits)),
            definition,
        }
    }

    #[inline]
    pub fn changes<'a>(&'a self, rows: &'a RowsEvent) -> Changes<'a> {
        rows.changes_as(self.completed_map.as_ref().unwrap_or(rows.table()))
    }
}

impl ColumnStyle {
    fn new(index: usize, logged: &protocol::Column, defined: Option<&Column>) -> Self {
        let number = format!("@{}", index + 1);
        let name = logged
            .name
            .as_deref()
            .or(defined.map(|column| &*column.name))
            .unwrap_or(&number);
        let mut json_key = vec![if index == 0 { b'{' } else { b',' }];
        push_string(&mut json_key, name, Syntax::Json);
        json_key.push(b':');

        let data_type = defined.map(|column| &column.data_type);
        let charset = match data_type {
            Some(DataType::String { charset, .. }) => Some(charset.clone()),
            _ => logged.collation.and_then(Charset::of_collation),
        };
        let labels = match data_type {
            Some(DataType::Enum { labels } | DataType::Set { labels })
                if logged.labels.is_none() =>
            {
                Some(labels.clone())
            }
            _ => logged_labels(logged, charset.as_ref()),
        };
        let unsigned = match data_type {
            Some(&DataType::Integer { unsigned, .. }) => Some(unsigned),
            _ => logged.unsigned,
        };
        let strings = match (data_type, charset.clone(), logged.column_type) {
            (Some(DataType::Uuid), ..) => Strings::Uuid,
            (Some(DataType::Inet4), ..) => Strings::Inet4,
            (Some(DataType::Inet6), ..) => Strings::Inet6,
            (Some(DataType::Vector), ..) => Strings::Vector,
            (_, Some(charset), ColumnType::Char { max_bytes }) if charset.is_binary() => {
                Strings::Binary(max_bytes.into())
            }
            (_, Some(charset), _) if charset.is_binary() => Strings::Binary(0),
            (_, Some(charset), _) if !charset.is_utf8() => Strings::Encoded(charset),
            _ => Strings::Utf8,
        };
        Self {
            text_key: (bare(name) + "=").into(),
            json_key: json_key.into(),
            unsigned,
            strings,
            keeps_ascii: charset.as_ref().is_some_and(keeps_ascii),
            charset,
            labels,
        }
    }
}

pub fn keeps_ascii(charset: &Charset) -> bool {
    let ascii: Vec<u8> = (b' '..=b'~').collect();
    charset
        .decode_exactly(&ascii)
        .is_some_and(|text| text.as_bytes() == ascii)
}

fn logged_labels(logged: &protocol::Column, charset: Option<&Charset>) -> Option<Vec<String>> {
    let text = |label| match charset {
        Some(charset) if !charset.is_binary() => charset.decode_exactly(label).map(String::from),
        _ => str::from_utf8(label).ok().map(String::from),
    };
    logged
        .labels
        .as_ref()?
        .iter()
        .map(|label| text(label))
        .collect()
}
