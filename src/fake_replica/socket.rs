//! The receiving end of a dump, which another thread can close.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, ReadBuf};

use crate::connection::Transport;

/// With the task that reads it.
#[derive(Clone)]
pub struct Socket(Arc<Mutex<(Transport, Waker)>>);

impl Socket {
    pub fn new(transport: Transport) -> Self {
        Self(Arc::new(Mutex::new((transport, Waker::noop().clone()))))
    }

    fn lock(&self) -> MutexGuard<'_, (Transport, Waker)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The reader then finds the end of the stream.
    pub fn close(&self) {
        let (transport, reader) = &mut *self.lock();
        *transport = Box::new(tokio::io::empty());
        reader.wake_by_ref();
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (transport, reader) = &mut *self.lock();
        reader.clone_from(context.waker());
        Pin::new(transport).poll_read(context, buffer)
    }
}
