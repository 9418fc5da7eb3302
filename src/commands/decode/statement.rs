//! The text of logged statements, fit to be shown.

use std::borrow::Cow;

use protocol::Statement;

use super::escape::{bare, push_bare};
use crate::secrets;
use crate::table::Charset;

/// The characters of a statement that a list or a comment shows.
const SHOWN: usize = 200;
/// Far more than is shown, so that a secret which begins there is recognised.
const EXCERPT: usize = 4096;

/// As much of a statement as [`abridged`] looks at.
pub fn excerpt(text: &[u8]) -> &[u8] {
    &text[..text.len().min(EXCERPT)]
}

/// Appends the statement on one line, without its secrets.
pub fn push_statement(out: &mut Vec<u8>, text: &[u8], client_collation: Option<u16>) {
    push_bare(out, &without_secrets(text, client_collation));
}

/// The start of a statement on one line, without its secrets.
pub fn abridged(text: &[u8], client_collation: Option<u16>) -> String {
    let text = without_secrets(excerpt(text), client_collation);
    match text.char_indices().nth(SHOWN) {
        Some((end, _)) => bare(&text[..end]) + "...",
        None => bare(&text),
    }
}

fn without_secrets(text: &[u8], client_collation: Option<u16>) -> Cow<'_, str> {
    match secrets::start_in(text) {
        Some(start) => readable(&text[..start], client_collation) + secrets::HIDDEN,
        None => readable(text, client_collation),
    }
}

/// A statement can hold binary strings, whatever its client's character set.
fn readable(text: &[u8], client_collation: Option<u16>) -> Cow<'_, str> {
    let charset = client_collation.and_then(Charset::of_collation);
    let exact = match charset {
        Some(charset) => charset.decode_exactly(text),
        None => str::from_utf8(text).ok().map(Cow::from),
    };
    exact.unwrap_or_else(|| {
        let chunks = text.utf8_chunks();
        chunks
            .map(|it| format!("{}{}", it.valid(), it.invalid().escape_ascii()))
            .collect()
    })
}

/// The savepoint that a statement sets or rolls back to, in lower case. The server writes both
/// statements itself, and quotes the name as the session's settings have it.
pub fn savepoint_name(statement: &Statement<'_>) -> Option<String> {
    let text = str::from_utf8(statement.text).ok()?;
    let name = (text.strip_prefix("SAVEPOINT ")).or_else(|| text.strip_prefix("ROLLBACK TO "))?;
    let unquoted = ["`", "\""].into_iter().find_map(|quote| {
        let inside = name.strip_prefix(quote)?.strip_suffix(quote)?;
        Some(inside.replace(&quote.repeat(2), quote))
    });
    Some(unquoted.as_deref().unwrap_or(name).to_lowercase())
}
