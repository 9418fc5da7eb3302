//! Finds the few lines of a log that matter, without looking at each line.

use std::sync::{Arc, LazyLock};

use anyhow::{Result, bail};
use memchr::memmem::Finder;
use memchr::{memchr_iter, memchr2, memrchr2};

use super::assemble::RecordAssembler;
use super::record::{LogEntry, LogLocation};

/// Every record has the first word in its first line, and every status has it before its error.
/// The second finds the end of a record that has lost it.
static SIGNS: LazyLock<[Finder<'static>; 2]> =
    LazyLock::new(|| [Finder::new("SQL"), Finder::new("end_log_pos")]);

fn find_sign(sign: &Finder<'_>, lines: &[u8], from: usize) -> Option<usize> {
    let mut found = sign.find_iter(&lines[from..]).map(|offset| from + offset);
    found.find(|&at| !lines[..at].ends_with(b"My"))
}

/// Every line is read at the start of an input, which is all of a ticket or a mail, and for a
/// status's length after each sign that is not in a log's own line.
const FIRST_LINES: u32 = 2000;
const LINES_AFTER_SIGN: u32 = 64;

/// Of a longer line, such as the run of zeros that a truncation leaves, we look at pieces.
const LONGEST_LINE: usize = 1 << 20;
const MAGIC_BYTES: usize = 4;

/// Takes the text of one log in pieces of any size.
pub struct LogScanner {
    path: Arc<str>,
    /// The first bytes of the file.
    magic: Vec<u8>,
    /// The start of a line whose end has not arrived.
    partial: Vec<u8>,
    lines_before: u64,
    /// How many more lines are read whatever they hold.
    lines_to_read: u32,
    assembler: RecordAssembler,
}

impl LogScanner {
    pub fn new(path: Arc<str>) -> Self {
        LogScanner {
            path,
            magic: Vec::new(),
            partial: Vec::new(),
            lines_before: 0,
            lines_to_read: FIRST_LINES,
            assembler: RecordAssembler::default(),
        }
    }

    pub fn feed(&mut self, bytes: &[u8], entries: &mut Vec<LogEntry>) -> Result<()> {
        (self.magic).extend(bytes.iter().take(MAGIC_BYTES - self.magic.len()));
        require_text(&self.magic, &self.path)?;
        self.feed_text(bytes, entries);
        Ok(())
    }

    /// Whether some lines wait for those that follow them.
    pub fn holds_back(&self) -> bool {
        self.assembler.holds_back()
    }

    /// Gives up waiting for more lines.
    pub fn flush(&mut self, entries: &mut Vec<LogEntry>) {
        self.assembler.judge(entries);
    }

    /// Ends this file. The next one may continue its statements, but not its lines.
    pub fn next_file(&mut self, path: Arc<str>, entries: &mut Vec<LogEntry>) {
        let last_line = std::mem::take(&mut self.partial);
        self.scan(&last_line, entries);
        self.assembler.end_input(entries);
        self.lines_to_read = FIRST_LINES;
        self.path = path;
        self.magic.clear();
        self.lines_before = 0;
    }

    fn feed_text(&mut self, mut text: &[u8], entries: &mut Vec<LogEntry>) {
        let mut partial = std::mem::take(&mut self.partial);
        if let (Some(first), Some(last)) =
            (memchr2(b'\n', b'\r', text), memrchr2(b'\n', b'\r', text))
        {
            partial.extend_from_slice(&text[..=first]);
            self.scan(&partial, entries);
            self.scan(&text[first + 1..=last], entries);
            partial.clear();
            text = &text[last + 1..];
        }
        partial.extend_from_slice(text);
        if partial.len() > LONGEST_LINE {
            // This is no ticket, and reading all of it closely would be slow.
            self.lines_to_read = self.lines_to_read.min(1);
            let kept = partial.split_off(partial.len() - LONGEST_LINE / 16);
            self.scan(&partial, entries);
            partial = kept;
        }
        self.partial = partial;
    }

    fn scan(&mut self, lines: &[u8], entries: &mut Vec<LogEntry>) {
        let mut signs = SIGNS.each_ref().map(|sign| find_sign(sign, lines, 0));
        let (mut at, mut counted) = (0, 0);
        while at < lines.len() {
            for (found, sign) in signs.iter_mut().zip(&*SIGNS) {
                if found.is_some_and(|found| found < at) {
                    *found = find_sign(sign, lines, at);
                }
            }
            let sign = signs.iter().flatten().min().copied();
            if self.lines_to_read == 0 && !self.assembler.is_open() {
                self.assembler.close(entries);
                let Some(sign) = sign else {
                    break;
                };
                at += memrchr2(b'\n', b'\r', &lines[at..sign]).map_or(0, |end| end + 1);
            }
            let end = memchr2(b'\n', b'\r', &lines[at..]).map_or(lines.len(), |end| at + end);
            if end > at {
                self.count_lines(&lines[counted..at]);
                counted = at;
                let origin = LogLocation {
                    path: self.path.clone(),
                    line: self.lines_before + 1,
                };
                self.assembler.push(&lines[at..end], origin, entries);
                self.lines_to_read = self.lines_to_read.saturating_sub(1);
                if sign.is_some_and(|sign| sign < end) && !self.assembler.is_in_log() {
                    self.lines_to_read = self.lines_to_read.max(LINES_AFTER_SIGN);
                }
            }
            at = end + 1;
        }
        self.count_lines(&lines[counted..]);
    }

    fn count_lines(&mut self, text: &[u8]) {
        self.lines_before += memchr_iter(b'\n', text).count() as u64;
    }
}

/// A file that we cannot read must not pass for a log without errors.
fn require_text(magic: &[u8], path: &str) -> Result<()> {
    let unpacker = match magic {
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "zstdcat",
        [0xfd, b'7', b'z', b'X', ..] => "xzcat",
        [b'B', b'Z', b'h', ..] => "bzcat",
        [0x04, 0x22, 0x4d, 0x18, ..] => "lz4cat",
        [b'P', b'K', 3, 4, ..] => "unzip -p",
        [0x1f, 0x8b, ..] => "zcat",
        [b'L', b'P', b'K', b'S', ..] => "journalctl --file",
        [0xfe | 0xfd, b'b', b'i', b'n', ..] => {
            bail!("{path} is a binlog; --log-error takes the replica's error log")
        }
        _ => return Ok(()),
    };
    bail!("{path} is not plain text; pipe it through `{unpacker}` into --log-error -")
}
