//! Whether a statement may name something, however it is quoted and whatever its kind.

use std::collections::BTreeSet;

/// The names, keywords and strings of a statement in lower case, cut at every other character.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Words(BTreeSet<String>);

impl Words {
    pub fn of(text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text);
        let words = text.split(|it: char| !it.is_alphanumeric() && it != '_' && it != '$');
        Self(
            words
                .filter(|it| !it.is_empty())
                .map(str::to_lowercase)
                .collect(),
        )
    }

    /// Whether the statement may name this.
    pub fn name(&self, name: &str) -> bool {
        let wanted = Self::of(name.as_bytes()).0;
        wanted.is_subset(&self.0)
    }

    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.0.iter().flat_map(|it| it.parse())
    }

    /// A name may be spelled in another character set, which only ASCII is safe from.
    pub fn may_name(&self, name: &str) -> bool {
        !name.is_ascii() || self.name(name)
    }
}
