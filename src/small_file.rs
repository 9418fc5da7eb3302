//! Text files that are read whole, and so must not be of any size.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::text;

/// For option files, logins and certificates. A bundle of all public authorities has 0.3 MiB.
pub const SETTINGS_MIB: u64 = 16;

/// The file as [`text::reader`] gives it. Fails for a file, pipe or device that holds more than `limit_mib`.
pub fn read(path: &Path, limit_mib: u64) -> io::Result<Vec<u8>> {
    let limit = limit_mib << 20;
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    let mut text = text::reader(file).take(limit + 1);
    let mut bytes = Vec::new();
    if length > limit || text.read_to_end(&mut bytes)? as u64 > limit {
        let cause = format!("it is larger than the limit of {limit_mib} MiB for such a file");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok(bytes)
}
