//! Standard output, a batch of whole lines at a time.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const BATCH_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct Output {
    lines: String,
    /// Shared with its siblings, as a write that blocks holds them up too.
    withheld: Arc<AtomicUsize>,
}

/// No lines are due until it is dropped.
pub struct Withheld(Arc<AtomicUsize>);

impl Output {
    pub fn sibling(&self) -> Self {
        Self {
            lines: String::new(),
            withheld: self.withheld.clone(),
        }
    }

    pub fn withhold(&self) -> Withheld {
        self.withheld.fetch_add(1, Relaxed);
        Withheld(self.withheld.clone())
    }

    pub fn push_line(&mut self, line: &str) {
        self.lines.extend([line, "\n"]);
    }

    pub fn is_full(&self) -> bool {
        self.lines.len() >= BATCH_BYTES
    }

    pub fn is_due(&self) -> bool {
        !self.lines.is_empty() && self.withheld.load(Relaxed) == 0
    }

    pub fn write(&mut self) -> io::Result<()> {
        io::stdout().write_all(std::mem::take(&mut self.lines).as_bytes())
    }
}

impl Drop for Output {
    /// A run that fails has an error of its own to report.
    fn drop(&mut self) {
        _ = self.write();
    }
}

impl Drop for Withheld {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
