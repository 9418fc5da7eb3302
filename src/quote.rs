//! Puts names and text into SQL so that they stay names and text.

/// A schema, table or column name in backticks.
pub fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A text literal that means the same under every `sql_mode` and connection character set.
pub fn text(value: &str) -> String {
    format!("_utf8mb4 x'{}'", hex::encode(value))
}

/// A plain `'...'` literal, for statements that people read and for the places where the grammar
/// takes nothing else (channel and account names). It assumes that backslashes escape, as they do
/// in our sessions.
pub fn string(value: &str) -> String {
    format!("'{}'", value.replace('\\', "\\\\").replace('\'', "''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delimiters_in_the_input_do_not_end_the_token() {
        assert_eq!(identifier("a`; b"), "`a``; b`");
        assert_eq!(text("é'"), "_utf8mb4 x'c3a927'");
        assert_eq!(string(r"a\' b"), r"'a\\'' b'");
    }
}
