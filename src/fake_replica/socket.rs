//! The receiving end of a dump, which another thread can close.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, ReadBuf};

use crate::connection::Transport;

pub struct Socket(Closer);

#[derive(Clone)]
pub struct Closer(Arc<Mutex<State>>);

struct State {
    transport: Option<Transport>,
    reader: Waker,
}

impl Socket {
    pub fn new(transport: Transport) -> Self {
        Self(Closer(Arc::new(Mutex::new(State {
            transport: Some(transport),
            reader: Waker::noop().clone(),
        }))))
    }

    pub fn closer(&self) -> Closer {
        self.0.clone()
    }
}

impl Closer {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The reader then finds the end of the stream.
    pub fn close(&self) {
        let mut state = self.state();
        state.transport = None;
        state.reader.wake_by_ref();
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut state = self.0.state();
        state.reader.clone_from(context.waker());
        match &mut state.transport {
            Some(transport) => Pin::new(transport).poll_read(context, buffer),
            None => Poll::Ready(Ok(())),
        }
    }
}
