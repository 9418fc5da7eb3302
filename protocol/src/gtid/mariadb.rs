use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::ParseError;

/// A MariaDB GTID, written `domain-server_id-sequence`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MariaDbGtid {
    pub domain: u32,
    pub server_id: u32,
    pub sequence: u64,
}

impl fmt::Display for MariaDbGtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.domain, self.server_id, self.sequence)
    }
}

impl FromStr for MariaDbGtid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let mut parts = text.trim().splitn(3, '-');
            Some(Self {
                domain: parts.next()?.parse().ok()?,
                server_id: parts.next()?.parse().ok()?,
                sequence: parts.next()?.parse().ok()?,
            })
        };
        parse().ok_or_else(|| ParseError::new(text, "a GTID such as 0-1-42"))
    }
}

/// A MariaDB GTID position: the last GTID of each domain, as in `@@gtid_slave_pos`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MariaDbGtidSet(BTreeMap<u32, MariaDbGtid>);

impl MariaDbGtidSet {
    pub fn get(&self, domain: u32) -> Option<MariaDbGtid> {
        self.0.get(&domain).copied()
    }

    /// Makes `gtid` the last of its domain, even if its sequence number is lower.
    pub fn insert(&mut self, gtid: MariaDbGtid) {
        self.0.insert(gtid.domain, gtid);
    }

    /// The GTIDs in order of domain.
    pub fn iter(&self) -> impl Iterator<Item = MariaDbGtid> + '_ {
        self.0.values().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<MariaDbGtid> for MariaDbGtidSet {
    fn from_iter<I: IntoIterator<Item = MariaDbGtid>>(gtids: I) -> Self {
        let mut set = Self::default();
        gtids.into_iter().for_each(|gtid| set.insert(gtid));
        set
    }
}

impl fmt::Display for MariaDbGtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, gtid) in self.iter().enumerate() {
            write!(f, "{}{gtid}", if index == 0 { "" } else { "," })?;
        }
        Ok(())
    }
}

/// Of several GTIDs in one domain the last counts, as in `@@gtid_binlog_state`.
impl FromStr for MariaDbGtidSet {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.split(',')
            .filter(|part| !part.trim().is_empty())
            .map(str::parse::<MariaDbGtid>)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_keeps_the_last_gtid_of_each_domain() {
        let set: MariaDbGtidSet = "7-1-5, 0-1-9,0-2-3".parse().unwrap();
        assert_eq!(set.to_string(), "0-2-3,7-1-5");
        assert!("".parse::<MariaDbGtidSet>().unwrap().is_empty());
        assert!("0-1".parse::<MariaDbGtidSet>().is_err());
    }
}
