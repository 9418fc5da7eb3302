//! Undoes what mail, tickets and terminals do to a text: quoting, escaping and line breaks.

use std::collections::BTreeMap;

/// What stands for a character in HTML, JSON, Markdown, quoted-printable mail and word processors.
const SPELLINGS: &[(&str, &[&str])] = &[
    ("'", &["\u{2018}", "\u{2019}", "\u{fffd}", "\\'", "\\u0027"]),
    ("'", &["&#39;", "&#039;", "&#x27;", "&apos;"]),
    ("'", &["=E2=80=98", "=E2=80=99"]),
    ("\"", &["\u{201c}", "\u{201d}", "\\\"", "&quot;"]),
    (" ", &["\\n", "\\r", "\\t", "&nbsp;", "<br>", "=20"]),
    ("_", &["\\_"]),
    ("", &["\u{200b}", "\u{ad}", "\u{feff}"]),
];

/// No terminal or mailer wraps at fewer characters.
const NARROWEST: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wrap {
    /// Lines end between words.
    Words,
    /// Lines of this many characters go on in the next, even within a word.
    Columns(usize),
}

impl Wrap {
    /// The ways in which these lines may have been broken, likeliest last.
    pub fn candidates(lines: &[(u64, String)]) -> Vec<Self> {
        let mut counts = BTreeMap::<usize, usize>::new();
        for (_, line) in lines {
            *counts.entry(line.chars().count()).or_default() += 1;
        }
        let commonest = counts.range(NARROWEST..).max_by_key(|(_, count)| **count);
        match commonest {
            Some((&width, 2..)) => vec![Self::Words, Self::Columns(width)],
            Some((&width, _)) if lines.len() > 1 => vec![Self::Columns(width), Self::Words],
            _ => vec![Self::Words],
        }
    }
}

/// Lines as one, with single spaces between its words.
pub struct JoinedLines {
    pub text: String,
    /// Where each line begins in the text, and its number.
    starts: Vec<(usize, u64)>,
}

impl JoinedLines {
    pub fn new(lines: &[(u64, String)], wrap: Wrap) -> Self {
        let (mut text, mut starts) = (String::new(), Vec::new());
        for (number, line) in lines {
            starts.push((text.len(), *number));
            let plain = respelled(unquoted(line));
            let soft_break = plain.strip_suffix('=');
            let after_hyphen = plain.strip_suffix('-');
            let goes_on = wrap == Wrap::Columns(line.chars().count())
                || soft_break.is_some()
                || after_hyphen.is_some_and(|word| word.ends_with(char::is_alphanumeric));
            let characters = soft_break.unwrap_or(&plain).chars();
            for character in characters.chain((!goes_on).then_some(' ')) {
                match character.is_whitespace() {
                    true if text.ends_with(' ') => {}
                    true => text.push(' '),
                    false => text.push(character),
                }
            }
        }
        Self { text, starts }
    }

    /// The number of the line that this byte came from.
    pub fn line_at(&self, offset: usize) -> u64 {
        let later = self.starts.partition_point(|&(start, _)| start <= offset);
        self.starts[later.saturating_sub(1)].1
    }
}

/// The lines end to end. It has every word that they have however they are joined.
pub fn run_together(lines: &[(u64, String)]) -> String {
    let mut text = String::new();
    for (_, line) in lines {
        let plain = respelled(unquoted(line));
        text.push_str(plain.strip_suffix('=').unwrap_or(&plain));
    }
    text
}

/// A line without the marks of a quotation in a reply.
pub fn unquoted(mut line: &str) -> &str {
    let mark = |line| {
        let line = str::trim_start_matches(line, ' ');
        line.strip_prefix('>').or(line.strip_prefix("&gt;"))
    };
    while let Some(rest) = mark(line) {
        line = rest.strip_prefix(' ').unwrap_or(rest);
    }
    line
}

fn respelled(line: &str) -> String {
    let mut line = line.to_owned();
    let bytes = line.as_bytes();
    if !line.is_ascii() || memchr::memchr3(b'\\', b'&', b'=', bytes).is_some() || line.contains('<')
    {
        for (plain, spellings) in SPELLINGS {
            for spelling in *spellings {
                if line.contains(spelling) {
                    line = line.replace(spelling, plain);
                }
            }
        }
    }
    line
}
