//! The last transaction boundary in a sequence of events.

use std::sync::Arc;

use protocol::{Body, Event, Position};

use crate::model::BinlogOffset;

#[derive(Clone, Default)]
pub struct Head {
    pub file: Arc<str>,
    /// The last boundary passed.
    pub place: BinlogOffset,
    pub in_transaction: bool,
}

impl Head {
    pub fn at(position: &Position) -> Self {
        Self {
            file: position.file.clone(),
            place: position.into(),
            in_transaction: false,
        }
    }

    pub fn pass(&mut self, event: &Event) {
        if let Some(transaction) = event.begins() {
            self.move_to(event.file(), transaction.start);
        }
        match event.body() {
            Body::Rotate(next) => self.move_to(&next.file, next.offset),
            Body::Heartbeat(reached) if !self.in_transaction => {
                self.move_to(&reached.file, reached.offset);
            }
            Body::Heartbeat(_) => {}
            _ => {
                self.in_transaction = event.transaction().is_some() && event.ends().is_none();
                if !self.in_transaction {
                    self.move_to(event.file(), event.end());
                }
            }
        }
    }

    fn move_to(&mut self, file: &Arc<str>, offset: u64) {
        if Arc::ptr_eq(file, &self.file) || *file == self.file {
            self.place.offset = self.place.offset.max(offset);
        } else {
            *self = Self::at(&Position::new(file.clone(), offset));
        }
    }

    pub fn position(&self) -> Position {
        Position::new(self.file.clone(), self.place.offset)
    }
}
