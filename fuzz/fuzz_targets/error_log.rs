//! Any bytes as an error log. What is found may not depend on where the reads end.

#![no_main]

#[path = "../../src/suspects/error_log/assemble.rs"]
pub mod assemble;
#[path = "../../src/suspects/error_log/line.rs"]
pub mod line;
#[path = "../../src/suspects/error_log/message.rs"]
pub mod message;
#[path = "../../src/suspects/error_log/paste.rs"]
pub mod paste;
#[path = "../../src/suspects/error_log/record.rs"]
pub mod record;
#[path = "../../src/suspects/error_log/reflow.rs"]
pub mod reflow;
#[path = "../../src/suspects/error_log/scan.rs"]
pub mod scan;
#[path = "../../src/table/name.rs"]
pub mod table;
#[path = "../../src/suspects/error_log/thread.rs"]
pub mod thread;
#[path = "../../src/suspects/error_log/verdict.rs"]
pub mod verdict;

libfuzzer_sys::fuzz_target!(|log: &[u8]| {
    message::parse(&String::from_utf8_lossy(log), 1032, "");
    assert_eq!(entries(log, usize::MAX), entries(log, 4 + log.len() % 97));
});

fn entries(log: &[u8], read_size: usize) -> Option<String> {
    let (mut scanner, mut entries) = (scan::Scanner::new("log".into()), Vec::new());
    for read in log.chunks(read_size) {
        scanner.feed(read, &mut entries).ok()?;
    }
    scanner.next_file("next".into(), &mut entries);
    Some(format!("{entries:?}"))
}
