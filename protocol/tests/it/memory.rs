//! Counts what reading allocates, which unlike a measure of time or of the process is exact.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use st_replication_protocol::{Body, FileReader};

use crate::log::{FILE, Log};

thread_local! {
    /// The number of allocations, and the largest.
    static SEEN: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (count, largest) = SEEN.get();
        SEEN.set((count + 1, largest.max(layout.size())));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Reads every field up to the end or an error, and checks that it took few, small allocations.
fn assert_frugal(log: &Log, expected_fields: usize) {
    SEEN.set((0, 0));
    let (mut reader, mut fields) = (FileReader::new(FILE, &log.bytes[..]), 0);
    while let Ok(Some(event)) = reader.next_event() {
        if let Body::Rows(rows) = event.body() {
            let images = rows.changes().flat_map(|change| change.unwrap().after);
            fields += images.flatten().count();
        }
    }
    let (count, largest) = SEEN.get();
    assert_eq!(fields, expected_fields);
    assert!(
        count < 60 && largest < 1 << 20,
        "{count} allocations, the largest of {largest} bytes"
    );
}

#[test]
fn nothing_is_allocated_per_event() {
    let one = Log::mysql()
        .statement("BEGIN")
        .insert("t", 1)
        .commit()
        .events();
    let one: Vec<u8> = one.iter().flat_map(|event| event.raw()).copied().collect();
    assert_frugal(Log::mysql().raw(&one.repeat(10_000)), 10_000);
}

#[test]
fn a_compressed_transaction_is_streamed() {
    let events = Log::inner().insert("t", 1).bytes.repeat(40_000);
    assert_frugal(Log::mysql().payload(&events, events.len()), 40_000);
}

#[test]
fn a_claimed_length_sizes_no_buffer() {
    let header = [&[0; 9][..], &(1u32 << 30).to_le_bytes(), &[0; 6]].concat();
    assert_frugal(Log::mysql().insert("t", 1).raw(&header), 1);
}
