//! Any bytes as an option file or a login file.

#![no_main]

#[path = "../../src/settings/login_file.rs"]
pub mod login_file;
#[path = "../../src/settings/option_file.rs"]
pub mod option_file;
#[path = "../../src/small_file.rs"]
pub mod small_file;

use std::sync::LazyLock;

use tempfile::NamedTempFile;

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // An `!include` would wander off into this machine's files.
    if !input.contains(&b'!') {
        std::fs::write(FILE.path(), input).unwrap();
        _ = option_file::Reader::new(&["client"]).read(FILE.path());
    }
});
