use std::fmt;

use crate::Gtid;
use crate::cursor::Cursor;

/// A group of events that a replica applies as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transaction {
    /// `None` where the source logs without GTIDs.
    pub gtid: Option<Gtid>,
    /// The offset of its first event, from which it can be read again.
    pub start: u64,
}

/// How a transaction ends.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    Commit,
    /// Only its changes to non-transactional tables stand.
    Rollback,
    /// It was one statement, such as DDL, that needs no commit.
    Standalone,
    /// Its changes wait for a later `XaCommit` or `XaRollback` with the same id.
    XaPrepare(XaId),
    XaCommit(XaId),
    XaRollback(XaId),
}

/// The id of an XA transaction. It prints as the server logs it: `X'78',X'',1`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct XaId {
    pub format: u32,
    pub global: Box<[u8]>,
    pub branch: Box<[u8]>,
}

impl XaId {
    pub(crate) fn from_text(text: &[u8]) -> Option<Self> {
        let unhex = |part: &str| {
            let digits = part.strip_prefix("X'")?.strip_suffix('\'')?;
            let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
            (0..digits.len())
                .step_by(2)
                .map(byte)
                .collect::<Option<Box<[u8]>>>()
        };
        let mut parts = str::from_utf8(text).ok()?.trim().splitn(3, ',');
        Some(Self {
            global: unhex(parts.next()?)?,
            branch: unhex(parts.next()?)?,
            format: parts.next()?.parse::<i64>().ok()? as u32,
        })
    }
}

impl fmt::Display for XaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for part in [&self.global, &self.branch] {
            f.write_str("X'")?;
            part.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
            f.write_str("',")?;
        }
        write!(f, "{}", self.format)
    }
}

impl Outcome {
    /// ```text
    /// 1  one phase      4  length of the global id      n  both ids
    /// 4  format         4  length of the branch id
    /// ```
    pub(crate) fn from_xa_prepare(data: &[u8]) -> Option<Self> {
        let mut input = Cursor(data);
        let (one_phase, format) = (input.u8()? != 0, input.u32()?);
        let (global, branch) = (input.u32()?, input.u32()?);
        let id = XaId {
            format,
            global: input.take(global as usize)?.into(),
            branch: input.take(branch as usize)?.into(),
        };
        Some(if one_phase {
            Self::Commit
        } else {
            Self::XaPrepare(id)
        })
    }
}
