//! Appends a few bytes by copying a fixed length and keeping some, which spares a call.

use protocol::TextWriter;

const WIDTH: usize = TextWriter::SLACK;

/// Bytes that are appended over and over.
pub struct Snippet {
    bytes: Vec<u8>,
    /// The same, if they fit.
    padded: [u8; WIDTH],
}

impl From<Vec<u8>> for Snippet {
    fn from(bytes: Vec<u8>) -> Self {
        let padded = std::array::from_fn(|at| bytes.get(at).copied().unwrap_or_default());
        Self { bytes, padded }
    }
}

impl Snippet {
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline(always)]
    pub fn write_to(&self, out: &mut TextWriter<'_>) -> Option<()> {
        match self.bytes.len() {
            length @ ..=WIDTH => out.push_first(&self.padded, length),
            _ => out.lend(|out| push_long(out, &self.bytes)),
        }
    }
}

/// Inlined, its copy would be merged with the fixed one into a call.
#[inline(never)]
fn push_long(out: &mut TextWriter<'_>, bytes: &[u8]) -> Option<()> {
    out.push(bytes)
}

#[inline(always)]
pub fn push_number(out: &mut Vec<u8>, number: u64) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snippet_of_any_length_is_appended_whole() {
        for length in 0..2 * WIDTH {
            let mut buffer = [0; 3 * WIDTH];
            let mut out = TextWriter::new(&mut buffer);
            Snippet::from(vec![1; length]).write_to(&mut out).unwrap();
            let written = out.written();
            assert_eq!(buffer[..written], vec![1; length]);
        }
    }
}
