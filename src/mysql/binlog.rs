//! A server's binlog, read as a replica would.

use async_trait::async_trait;
use protocol::Event;

use crate::fake_replica::{BinlogStream, StreamOptions};
use crate::server::{Binlog, Dump, Start, StreamError};
use crate::settings::Endpoint;

pub struct RemoteBinlog {
    pub endpoint: Endpoint,
    pub options: StreamOptions,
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
        // The source allows one dump for each server id.
        let options = StreamOptions {
            follow: false,
            server_id: None,
            ..self.options.clone()
        };
        Ok(Box::new(
            BinlogStream::open(&self.endpoint, options, start).await?,
        ))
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
