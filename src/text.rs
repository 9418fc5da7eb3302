//! The one way in which a file's bytes become text.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Drops a byte-order mark, and turns UTF-16 that has one into UTF-8. All else is taken for UTF-8
/// and left as it is, since a log quotes keys in any character set.
pub fn reader(input: impl Read) -> impl Read {
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.utf8_passthru(true).strip_bom(true).build(input)
}

/// What [`reader`] takes a regular file to be in.
pub fn encoding_of(file: &File) -> io::Result<&'static Encoding> {
    let mut start = [0; 3];
    let length = file.read_at(&mut start, 0)?;
    Ok(Encoding::for_bom(&start[..length]).map_or(UTF_8, |(encoding, _)| encoding))
}

/// As `String::from_utf8_lossy`, which is several times slower on valid text.
pub fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from)
}
