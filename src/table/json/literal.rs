//! A JSON value as SQL that people can read.

use super::{Json, Temporal, Unwritable};
use crate::dialect::Dialect;
use crate::table::statement::{Statement, Strings};

impl Json {
    /// An expression of type JSON with this value. `quote` makes a literal of UTF-8 text.
    pub fn to_literal(&self, dialect: Dialect, quote: Quote) -> Result<String, Unwritable> {
        match self {
            _ if self.survives_as_text() => Ok(format!("CAST({} AS JSON)", quote(&self.to_cell()))),
            Self::Array(items) => {
                let items = items.iter().map(|item| item.to_argument(dialect, quote));
                let items: Vec<_> = items.collect::<Result<_, _>>()?;
                Ok(format!("JSON_ARRAY({})", items.join(", ")))
            }
            Self::Object(members) => {
                let members = members.iter().map(|(key, value)| {
                    Ok(format!(
                        "{}, {}",
                        quote(key),
                        value.to_argument(dialect, quote)?
                    ))
                });
                let members: Vec<_> = members.collect::<Result<_, _>>()?;
                Ok(format!("JSON_OBJECT({})", members.join(", ")))
            }
            _ => inline(|out| self.push_to(out, dialect)),
        }
    }

    pub fn has_time(&self) -> bool {
        match self {
            Self::Array(items) => items.iter().any(Self::has_time),
            Self::Object(members) => members.iter().any(|(_, value)| value.has_time()),
            _ => matches!(self, Self::Temporal(Temporal::Time, _)),
        }
    }

    fn to_argument(&self, dialect: Dialect, quote: Quote) -> Result<String, Unwritable> {
        match self {
            Self::String(text) => Ok(quote(text)),
            Self::Null | Self::Bool(_) | Self::Array(_) | Self::Object(_) => {
                self.to_literal(dialect, quote)
            }
            _ => inline(|out| self.push_argument(out, dialect)),
        }
    }
}

type Quote = fn(&[u8]) -> String;

fn inline(push: impl Fn(&mut Statement) -> Result<(), Unwritable>) -> Result<String, Unwritable> {
    let mut out = Statement::new(Strings::Inline);
    push(&mut out).map(|()| out.into_text())
}
