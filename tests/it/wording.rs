//! What an operator reads uses the servers' words, and not those of this code.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::support::Home;

static OWN_WORD: LazyLock<Regex> = LazyLock::new(|| {
    let words = "fixer|opaque|hold|held|bounds|backlog|suspect|standstill|watch|round|premise|\
                 applier|receiver|mirror|sweep|carrier|hazard|verdict|patche[sd]";
    // A lock is held in the servers' words too. Options and placeholders are names.
    let allowed = r"holds (?:a )?lock|\\?-\\?-[\w\\-]+|\{[^}]*\}";
    Regex::new(&format!(r"(?i){allowed}|\b((?:{words})s?)\b")).unwrap()
});

fn own_words(text: &str) -> Vec<&str> {
    let found = OWN_WORD.captures_iter(text).filter_map(|it| it.get(1));
    found.map(|it| it.as_str()).collect()
}

/// The strings of several words in a file or folder of code, less those of tests and of panics.
fn messages(path: &Path) -> Vec<String> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let (string, others) = (r#""((?:\\.|[^"\\])*)""#, r##"//[^\n]*|r#".*?"#|'\\?"'"##);
        let panic = r"(?:expect|assert!|unreachable!)\([^;\x22]*";
        Regex::new(&format!("(?s){others}|{panic}{string}|{string}")).unwrap()
    });
    static LINE_BREAK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\\n\s*").unwrap());
    if path.file_stem().is_some_and(|it| it == "tests") {
        return Vec::new();
    }
    if let Ok(entries) = fs::read_dir(path) {
        return Vec::from_iter(entries.flat_map(|it| messages(&it.unwrap().path())));
    }
    let code = fs::read_to_string(path).unwrap();
    let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let strings = TOKEN.captures_iter(code).filter_map(|it| it.get(2));
    let strings = strings.map(|it| LINE_BREAK.replace_all(it.as_str(), "").into_owned());
    strings.filter(|it| it.matches(' ').count() > 1).collect()
}

#[test]
fn own_words_are_told_from_names() {
    let text = "A hold of {suspects} Rounds --max-hold around a session that holds a lock";
    assert_eq!(own_words(text), ["hold", "Rounds"]);
}

#[test]
fn no_message_has_a_word_of_our_own() {
    let messages = messages(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    assert!(messages.iter().any(|it| it.contains("SQL thread")));
    let found = messages.iter().filter(|it| !own_words(it).is_empty());
    assert_eq!(Vec::from_iter(found), [""; 0]);
}

#[test]
fn no_help_or_man_page_has_a_word_of_our_own() {
    let home = Home::new();
    home.program().args(["man-pages", "."]).run().exits(0);
    let pages = Vec::from_iter(fs::read_dir(home.path()).unwrap());
    assert!(pages.len() > 1);
    for path in pages.into_iter().map(|it| it.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let command = name.strip_prefix("st-replication-patcher-");
        let page = fs::read_to_string(&path).unwrap();
        let help = home.program().args(command).arg("--help").run().exits(0);
        for text in [page, help.stdout] {
            assert_eq!(own_words(&text), [""; 0], "{command:?}");
        }
    }
}
