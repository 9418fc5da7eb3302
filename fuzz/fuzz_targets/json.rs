//! Any bytes as a binary JSON document.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fuzz::exercise_json(protocol::Json::new(input)));
