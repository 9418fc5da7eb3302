//! Finds the first and last event of each transaction.

use crate::event::Kind;
use crate::{ErrorKind, Event, Gtid, Outcome, Transaction, XaId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Transactions {
    #[default]
    Between,
    /// Begun, and the next statement either opens a block or is the whole transaction.
    Undecided,
    /// Only a commit, a rollback or an XA prepare ends it.
    Block,
}

impl Transactions {
    pub fn is_open(self) -> bool {
        self != Self::Between
    }

    /// Clears the marks of the previous event.
    #[inline]
    pub fn next_event(self, event: &mut Event) {
        event.begins = false;
        if !self.is_open() {
            event.transaction = None;
            event.ends = None;
        }
    }

    #[inline]
    pub fn begin(&mut self, event: &mut Event, gtid: Option<Gtid>, state: Self) {
        let start = event.start();
        event.transaction = Some(Transaction { gtid, start });
        event.begins = true;
        *self = state;
    }

    /// For an event that can be the first of a transaction where there are no GTID events.
    #[inline]
    pub fn join(&mut self, event: &mut Event) {
        if !self.is_open() {
            self.begin(event, None, Self::Undecided);
        }
    }

    #[inline]
    pub fn end(&mut self, event: &mut Event, outcome: Outcome) {
        event.ends = Some(outcome);
        *self = Self::Between;
    }

    /// For an event that is the whole transaction, unless it stands in a block.
    pub fn standalone(&mut self, event: &mut Event) {
        self.join(event);
        if *self == Self::Undecided {
            self.end(event, Outcome::Standalone);
        }
    }

    #[inline(always)]
    pub fn statement(&mut self, event: &mut Event, role: Role) -> Kind {
        match role {
            Role::OpensBlock => {
                // Without GTIDs, a second BEGIN shows that the first was cut short.
                if *self != Self::Undecided {
                    self.begin(event, None, Self::Block);
                }
                *self = Self::Block;
            }
            Role::Step => {}
            Role::Ends(outcome) => {
                self.join(event);
                self.end(event, outcome);
            }
            Role::Work => {
                self.standalone(event);
                return Kind::Statement;
            }
        }
        Kind::Boundary
    }
}

/// What a statement means for its transaction.
pub(super) enum Role {
    OpensBlock,
    Step,
    Ends(Outcome),
    Work,
}

impl Role {
    /// The server writes these statements itself, always in this spelling.
    #[inline(always)]
    pub fn of(text: &[u8]) -> Result<Self, ErrorKind> {
        Ok(match text {
            b"BEGIN" => Self::OpensBlock,
            b"COMMIT" => Self::Ends(Outcome::Commit),
            b"ROLLBACK" => Self::Ends(Outcome::Rollback),
            [b'X', b'A', b' ', step @ ..] => {
                Self::of_xa(step).ok_or(ErrorKind::Malformed("XA statement"))?
            }
            _ => Self::Work,
        })
    }

    #[cold]
    fn of_xa(step: &[u8]) -> Option<Self> {
        let (verb, id) = step.split_at(step.iter().position(|&byte| byte == b' ')?);
        Some(match verb {
            b"START" | b"BEGIN" => Self::OpensBlock,
            b"END" => Self::Step,
            b"COMMIT" if id.ends_with(b" ONE PHASE") => Self::Ends(Outcome::Commit),
            b"COMMIT" => Self::Ends(Outcome::XaCommit(XaId::from_text(id)?)),
            b"ROLLBACK" => Self::Ends(Outcome::XaRollback(XaId::from_text(id)?)),
            _ => return None,
        })
    }
}
