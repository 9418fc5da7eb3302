//! Any text as a DSN. No message may give a password away.

#![no_main]

#[path = "../../src/settings/dsn.rs"]
pub mod dsn;

const PASSWORD: &str = "\u{10fffd}secret\u{10fffd}";

libfuzzer_sys::fuzz_target!(|text: &str| {
    _ = text.parse::<dsn::Dsn>();
    if !text.contains(PASSWORD) {
        let shown = match format!("p={PASSWORD}{text}").parse::<dsn::Dsn>() {
            Ok(dsn) => format!("{dsn:?}"),
            Err(error) => error.to_string(),
        };
        assert!(!shown.contains(PASSWORD) && !shown.contains(&PASSWORD.escape_debug().to_string()));
    }
});
