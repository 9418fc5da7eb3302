//! Short dumps that run beside the cursor's own.

use anyhow::Result;
use protocol::{Event, Position};

use super::head::Head;
use crate::server::{Binlog, Start, StreamError};

/// The first answer that an event gives; `None` if the log ends before that.
pub async fn find<T>(
    binlog: &dyn Binlog,
    start: Start,
    mut answer: impl FnMut(&Event) -> Option<T>,
) -> Result<Option<T>, StreamError> {
    let mut stream = binlog.read(start).await?;
    while let Some(event) = stream.next().await? {
        if let Some(found) = answer(event) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// Where the log ends. It is read from `known`, or from its oldest file if that is purged.
pub async fn read_to_end(binlog: &dyn Binlog, known: Option<Position>) -> Result<Position> {
    for start in known.map(Start::At).into_iter().chain([Start::Oldest]) {
        let mut head = Head::default();
        let outcome = find(binlog, start, |event| {
            head.pass(event);
            None::<()>
        });
        match outcome.await {
            Err(StreamError::Purged { .. }) => {}
            outcome => return Ok(outcome.map(|_| head.position())?),
        }
    }
    anyhow::bail!("the source has no binlog to read")
}

/// Whether an error is the binlog's fault, and not the connection's.
pub fn is_absent_or_bad(error: &StreamError) -> bool {
    matches!(
        error,
        StreamError::Purged { .. }
            | StreamError::Rejected { .. }
            | StreamError::NotABoundary(_)
            | StreamError::Corrupt(_)
            | StreamError::Archive { .. }
    )
}
