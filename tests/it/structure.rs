//! The modules of `src/` keep to the order that `docs/architecture.md` gives them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

/// Each top-level module, with the others that it names.
type Uses = BTreeMap<String, BTreeSet<String>>;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn code_of(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|it| code_of(&it.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

fn uses() -> Uses {
    let comment = Regex::new(r"(?m)^\s*//.*").unwrap();
    let path = Regex::new(r"\bcrate::(\w*)").unwrap();
    let mut uses = Uses::new();
    for entry in fs::read_dir(Path::new(ROOT).join("src")).unwrap() {
        let file = entry.unwrap().path();
        let module = file.file_stem().unwrap().to_str().unwrap().to_owned();
        if module == "lib" || module == "main" {
            continue;
        }
        let code = comment.replace_all(&code_of(&file), "").into_owned();
        let named = path.captures_iter(&code).map(|found| found[1].to_owned());
        // The simulator's switches are compiled into tests only.
        let others = named.filter(|other| *other != module && other != "simulator");
        let others: BTreeSet<_> = others.collect();
        assert!(
            !others.contains(""),
            "write out `crate::{{..}}` in {module}"
        );
        uses.insert(module, others);
    }
    uses
}

/// What is left when modules that use nothing more are taken away: the circles and their users.
fn circles(mut uses: Uses) -> Uses {
    while let Some(leaf) = uses.iter().find(|(_, used)| used.is_empty()) {
        let leaf = leaf.0.clone();
        uses.remove(&leaf);
        for used in uses.values_mut() {
            used.remove(&leaf);
        }
    }
    uses
}

#[test]
fn no_modules_use_each_other_in_a_circle() {
    let mut uses = uses();
    assert_eq!(circles(uses.clone()), Uses::new());

    uses.get_mut("rule").unwrap().insert("engine".to_owned());
    assert!(circles(uses).contains_key("rule"));
}

#[test]
fn no_module_uses_one_that_the_manual_lists_below_it() {
    let manual = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let rows = manual.lines().filter(|line| line.starts_with("| `"));
    let rows: Vec<_> = rows.map(|row| row.split('|').nth(1).unwrap()).collect();
    let row_of = |module: &str| {
        let found = rows
            .iter()
            .position(|row| row.contains(&format!("`{module}`")));
        found.unwrap_or_else(|| panic!("docs/architecture.md lacks `{module}`"))
    };
    for (module, used) in uses() {
        for other in used {
            assert!(row_of(&other) <= row_of(&module), "{module} uses {other}");
        }
    }
}

#[test]
fn the_engine_neither_talks_to_a_server_nor_prints() {
    let uses = uses();
    for module in ["engine", "history", "premises", "rule", "model"] {
        for barred in ["connection", "fake_replica", "mysql", "monitor", "report"] {
            assert!(!uses[module].contains(barred), "{module} uses {barred}");
        }
    }
}
