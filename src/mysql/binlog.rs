//! A server's binlog, read as a replica would.

use async_trait::async_trait;
use protocol::{Body, Event, Position};

use crate::connection::{Sql, SqlError};
use crate::fake_replica::{BinlogStream, StreamOptions};
use crate::server::{Binlog, Dump, Start, StreamError};
use crate::settings::Endpoint;

#[derive(Clone)]
pub struct RemoteBinlog {
    pub endpoint: Endpoint,
    pub options: StreamOptions,
}

impl RemoteBinlog {
    /// A stream that ends with the log. It can run beside another, as it has a server id of its own.
    pub async fn second_stream(&self, start: Start) -> Result<BinlogStream, StreamError> {
        let options = StreamOptions {
            follow: false,
            server_id: None,
            ..self.options.clone()
        };
        BinlogStream::open(&self.endpoint, options, start).await
    }
}

#[async_trait]
impl Binlog for RemoteBinlog {
    async fn follow(&self, start: Start) -> Result<Box<dyn Dump>, StreamError> {
        let options = StreamOptions {
            follow: true,
            ..self.options.clone()
        };
        Ok(Box::new(
            BinlogStream::open(&self.endpoint, options, start).await?,
        ))
    }

    async fn read(&self, start: Start) -> Result<Box<dyn Dump>, StreamError> {
        Ok(Box::new(self.second_stream(start).await?))
    }
}

/// The server's newest binlog file that was opened before `time`, in seconds since 1970. All that
/// earlier files hold is older still.
pub async fn file_in_use_at(
    sql: &mut Sql,
    binlog: &dyn Binlog,
    time: i64,
) -> Result<Start, SqlError> {
    let files = match sql.rows("SHOW BINARY LOGS").await {
        Err(error) if error.is_denied() => Vec::new(),
        files => files?,
    };
    let (mut found, mut untried) = (Start::Oldest, files.get(1..).unwrap_or_default());
    while let (older, [middle, newer @ ..]) = untried.split_at(untried.len() / 2) {
        let name = middle.text(0).unwrap_or_default();
        let start = Start::At(Position::new(&*name, Position::FIRST_EVENT));
        match opened_at(binlog, start.clone()).await {
            Some(opened) if i64::from(opened) < time => (found, untried) = (start, newer),
            _ => untried = older,
        }
    }
    Ok(found)
}

/// A file that cannot be read only makes the reading begin earlier, and fail there.
async fn opened_at(binlog: &dyn Binlog, file: Start) -> Option<u32> {
    let mut stream = binlog.read(file).await.ok()?;
    loop {
        let event = stream.next().await.ok()??;
        if matches!(event.body(), Body::FormatDescription(_)) {
            return Some(event.header().timestamp);
        }
    }
}

#[async_trait]
impl Dump for BinlogStream {
    async fn next(&mut self) -> Result<Option<&Event>, StreamError> {
        Self::next(self).await
    }

    fn next_buffered(&mut self) -> Result<Option<&Event>, StreamError> {
        Self::next_buffered(self)
    }

    async fn reposition(&mut self, start: Start) -> Result<(), StreamError> {
        Self::reposition(self, start).await
    }
}
