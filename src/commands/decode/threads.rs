//! Decodes the pieces of a file on several threads, with the output of one.
//!
//! A worker begins in the middle of the file, so it has to assume what came before: which
//! transaction is open, whether its first line is out, and so on. The main thread takes the results
//! in order, and accepts one only if its own state is the assumed one. It decodes any other piece
//! itself, as it does each piece that has a fault, a warning or too much output to hold.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, SendError, Sender, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result};
use protocol::{Batch, DecoderState, Piece};

use super::Printer;
use super::input::{FileEvents, PIECE_SIZE};
use super::output::Output;
use super::pass::{Pass, Stop};

/// Beyond this, reading and writing on the main thread are the limit.
const MOST_BY_DEFAULT: usize = 8;
/// A worker has its next piece at hand while its last one waits to be written.
const PIECES_PER_THREAD: usize = 2;
/// Pieces shrink to this while their output is too much to hold.
const SMALLEST_PIECE: usize = 16 * 1024;

pub fn default_count() -> usize {
    thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_BY_DEFAULT))
}

pub struct Workers<P> {
    count: usize,
    /// The threads start with the first job, so a small file needs none.
    jobs: Option<Sender<Job<P>>>,
    /// In the file's order. A fault of the input takes its turn too.
    pending: VecDeque<Result<Pending<P>, protocol::Error>>,
    piece_size: usize,
    spare_outputs: Vec<Output>,
    /// Pieces that the workers decoded, and that the main thread had to decode again.
    accepted: u64,
    repeated: u64,
}

struct Pending<P> {
    size: usize,
    result: Receiver<Decoded<P>>,
}

struct Job<P> {
    piece: Piece,
    pass: Pass<P>,
    out: Output,
    reply: SyncSender<Decoded<P>>,
}

struct Decoded<P> {
    batch: Batch,
    assumed: Assumed,
    decoder: protocol::Decoder,
    pass: Pass<P>,
    out: Output,
    /// `None` if the worker gave up.
    stop: Option<Stop>,
}

/// What a worker took to be so at the start of its piece.
struct Assumed {
    decoder: Option<DecoderState>,
    has_begun: bool,
    has_shown_rows: bool,
}

pub enum Progress {
    /// The file's decoder has events for the main thread.
    Fed,
    FileEnded,
    RangeEnded,
}

impl<P: Printer> Workers<P> {
    pub fn new(count: usize) -> Self {
        Self {
            count,
            jobs: None,
            pending: VecDeque::new(),
            piece_size: PIECE_SIZE,
            spare_outputs: Vec::new(),
            accepted: 0,
            repeated: 0,
        }
    }

    /// Goes on through a file whose decoder has no events left, for as long as workers can do that.
    pub fn advance(
        &mut self,
        pass: &mut Pass<P>,
        file: &mut FileEvents,
        out: &mut Output,
    ) -> Result<Progress> {
        loop {
            self.hand_out(pass, file);
            let Some(next) = self.pending.pop_front() else {
                return Ok(if file.feed()? {
                    Progress::Fed
                } else {
                    Progress::FileEnded
                });
            };
            let mut done = next?.result.recv().context("a decoding thread failed")?;
            let assumed = done.assumed;
            let is_right = assumed.decoder.is_some()
                && assumed.decoder == file.decoder.state()
                && assumed.has_begun == pass.range.has_begun()
                && pass.can_join(&done.pass, assumed.has_shown_rows);
            let Some(stop) = done.stop.filter(|_| is_right) else {
                if done.out.has_overflowed() {
                    self.piece_size = SMALLEST_PIECE.max(self.piece_size / 2);
                }
                self.repeated += 1;
                file.decoder.feed(done.batch);
                return Ok(Progress::Fed);
            };
            self.accepted += 1;
            out.append_held(&mut done.out)?;
            self.spare_outputs.push(done.out);
            file.decoder = done.decoder;
            pass.join(done.pass);
            if let Stop::Done = stop {
                return Ok(Progress::RangeEnded);
            }
        }
    }

    fn has_room(&self) -> bool {
        let most = self.count * PIECES_PER_THREAD;
        // One event can be as large as many pieces.
        let bytes: usize = self.pending.iter().flatten().map(|it| it.size).sum();
        self.count > 1
            && self.pending.len() < most
            && bytes < 4 * most * PIECE_SIZE
            && self.pending.back().is_none_or(Result::is_ok)
    }

    fn hand_out(&mut self, pass: &Pass<P>, file: &mut FileEvents) {
        while self.has_room()
            && !file.may_wait()
            && let Some(pass) = pass.fork()
            && let Some(piece) = file.pieces.next_piece(self.piece_size).transpose()
        {
            let pending = piece.map(|piece| self.send(piece, pass));
            self.pending.push_back(pending);
        }
    }

    fn send(&mut self, piece: Piece, pass: Pass<P>) -> Pending<P> {
        let (size, (reply, result)) = (piece.size(), mpsc::sync_channel(1));
        let out = self.spare_outputs.pop().unwrap_or_else(Output::held);
        let jobs = self.jobs.get_or_insert_with(|| start(self.count));
        // There is no receiver if the system allowed no thread at all.
        if let Err(SendError(job)) = jobs.send(Job {
            piece,
            pass,
            out,
            reply,
        }) {
            job.run();
        }
        Pending { size, result }
    }
}

impl<P> Drop for Workers<P> {
    fn drop(&mut self) {
        if self.jobs.is_some() {
            let (count, accepted, repeated) = (self.count, self.accepted, self.repeated);
            tracing::debug!(
                "{count} threads decoded {accepted} pieces, and left {repeated} to the main thread"
            );
        }
    }
}

/// The threads end when the sender is dropped.
fn start<P: Printer>(count: usize) -> Sender<Job<P>> {
    let (sender, jobs) = mpsc::channel::<Job<P>>();
    let jobs = Arc::new(Mutex::new(jobs));
    for _ in 0..count {
        let jobs = jobs.clone();
        let next = move || jobs.lock().ok()?.recv().ok();
        if let Err(error) =
            thread::Builder::new().spawn(|| std::iter::from_fn(next).for_each(Job::run))
        {
            tracing::warn!("cannot start all {count} threads: {error}");
            break;
        }
    }
    sender
}

impl<P: Printer> Job<P> {
    fn run(self) {
        let (piece, mut pass, mut out) = (self.piece, self.pass, self.out);
        let mut decoder = piece.decoder();
        let has_begun = pass.range.has_begun();
        let assumed = Assumed {
            decoder: decoder.state(),
            has_begun,
            has_shown_rows: has_begun && decoder.open_transaction().is_some(),
        };
        if assumed.has_shown_rows {
            pass.assume_shown_rows();
        }
        let batch = piece.into_batch();
        decoder.feed(batch.clone());
        let stop = pass.handle_piece(&mut decoder, &mut out).ok();
        // Nobody listens once the range has ended.
        _ = self.reply.send(Decoded {
            batch,
            assumed,
            decoder,
            pass,
            out,
            stop,
        });
    }
}
