//! A transport that another task or thread can close.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Transport;

#[derive(Clone)]
pub struct SharedTransport(Arc<Mutex<State>>);

struct State {
    transport: Transport,
    reader: Waker,
}

impl SharedTransport {
    pub fn new(transport: Transport) -> Self {
        let reader = Waker::noop().clone();
        Self(Arc::new(Mutex::new(State { transport, reader })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the transport away. A reader then finds the end of the stream.
    pub fn close(&self) -> Transport {
        let mut state = self.state();
        state.reader.wake_by_ref();
        std::mem::replace(&mut state.transport, Box::new(tokio::io::empty()))
    }
}

impl AsyncRead for SharedTransport {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut state = self.state();
        state.reader.clone_from(context.waker());
        Pin::new(&mut state.transport).poll_read(context, buffer)
    }
}

impl AsyncWrite for SharedTransport {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.state().transport).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.state().transport).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.state().transport).poll_shutdown(context)
    }
}
