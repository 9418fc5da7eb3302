//! The name under which a MariaDB replica's records are stored.
//!
//! It is the identity that the replica had when it was first seen. That has the host name, which
//! changes when a container is recreated, so the state directory keeps what else is known of each
//! replica. In doubt a server is a new one: another's saved rows must never be written to it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{ChannelId, Checkpoint, StateDir};
use crate::model::{Identity, ReplicaName};
use crate::mysql::Sighting;

const KIND: &str = "replica";

#[derive(Clone, Serialize, Deserialize)]
pub struct KnownReplica {
    pub name: String,
    #[serde(flatten)]
    pub latest: Sighting,
    /// The names that it had until the operator gave it this one. Their records are its own.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub other_names: BTreeSet<String>,
}

impl KnownReplica {
    /// Reads only.
    pub fn recognise(state: &StateDir, now: Sighting) -> Result<Self> {
        let known = Checkpoint::<Self>::load_all(state, KIND)?;
        let name = name_among(&known, &now);
        let own = known.into_iter().filter(|it| it.name == name);
        Ok(Self {
            other_names: own.flat_map(|it| it.other_names).collect(),
            name,
            latest: now,
        })
    }

    /// On the operator's word, unless what is known contradicts it.
    pub fn named(state: &StateDir, now: Sighting, identity: &Identity, name: &str) -> Result<Self> {
        let first = name.split(NUMBER).next().unwrap_or(name);
        ensure!(
            first.ends_with(&identity.without_host()),
            "--former-identity: {name} had another server_id or datadir than this server, \
             {identity}; only the host name may differ"
        );
        let mut known = Checkpoint::<Self>::load_all(state, KIND)?;
        let given_up = BTreeSet::from_iter(known.iter().flat_map(|it| it.other_names.clone()));
        known.retain(|it| !given_up.contains(&it.name));
        ensure!(
            !(known.iter()).any(|it| it.has_name(name) && now.ran_beside(&it.latest)),
            "--former-identity: {name} has been seen running since this server, {identity}, \
             started, so they are two servers"
        );
        let interim = name_among(&known, &now);
        // The operator has not vouched for a replica that only had this host name before.
        let is_another = |it: &Self| it.name == interim && now.has_other_marks_than(&it.latest);
        let interim = (!known.iter().any(is_another)).then_some(interim);
        let is_own = |it: &Self| it.has_name(name) || Some(&it.name) == interim.as_ref();
        let own = known.into_iter().filter(is_own);
        let own = Vec::from_iter(own);
        // A name that was given up leads to the one under which the patch log has gone on.
        let present = own.iter().find(|it| it.has_name(name));
        let name = present.map_or(name, |it| &it.name).to_owned();
        let names = (own.into_iter()).flat_map(|it| it.other_names.into_iter().chain([it.name]));
        // Earlier releases made records, and no note of the replica.
        let names = names.chain(interim);
        Ok(Self {
            other_names: names.filter(|it| *it != name).collect(),
            name,
            latest: now,
        })
    }

    pub fn names(&self) -> ReplicaName {
        ReplicaName {
            present: self.name.clone(),
            others: self.other_names.clone(),
        }
    }

    pub fn has_name(&self, name: &str) -> bool {
        self.name == name || self.other_names.contains(name)
    }

    pub fn store(&self, state: &StateDir) -> Result<()> {
        Self::file(state, &self.name).store(self)
    }

    fn file(state: &StateDir, name: &str) -> Checkpoint<Self> {
        Checkpoint::new(state, KIND, &ChannelId::new(name, ""))
    }
}

/// Stands between an identity that is taken as a name already, and a number.
const NUMBER: char = '+';

fn name_among(known: &[KnownReplica], now: &Sighting) -> String {
    let has_identity = |it: &Sighting| it.identity == now.identity;
    let has_marks = |it: &Sighting| now.has_marks_of(it);
    let is_given_up = |name| known.iter().any(|it| it.other_names.contains(name));
    let in_use = || known.iter().filter(|it| !is_given_up(&it.name));
    // All of these are this very server, so a tie is no doubt.
    let same = in_use().filter(|it| has_identity(&it.latest) && has_marks(&it.latest));
    if let Some(latest) = same.max_by_key(|it| (it.latest.seen, &it.name)) {
        return latest.name.clone();
    }
    // A new container changes the identity; an upgrade, a failover or a `chown` the marks.
    let fits = |it: &Sighting| (has_identity(it) || has_marks(it)) && !now.ran_beside(it);
    if let [only] = Vec::from_iter(in_use().filter(|it| fits(&it.latest)))[..] {
        return only.name.clone();
    }
    let (mut name, mut number) = (now.identity.clone(), 1);
    while known.iter().any(|it| it.has_name(&name)) {
        number += 1;
        name = format!("{}{NUMBER}{number}", now.identity);
    }
    name
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A replica on `host` whose data was copied at `copied`, and which is seen ten seconds after
    /// its start.
    fn sighting(host: &str, copied: i64, started: i64) -> Sighting {
        let marks = json!({"server": "-2-0", "installed": 1, "copied": copied, "sources": ["s:1"]});
        let fields =
            json!({"identity": host, "started": started, "seen": started + 10, "marks": marks});
        serde_json::from_value(fields).unwrap()
    }

    /// The name that the last one gets.
    fn name_after(sightings: &[(&str, i64, i64)]) -> String {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::new(folder.path());
        let names = sightings.iter().map(|&(host, copied, started)| {
            let known = KnownReplica::recognise(&state, sighting(host, copied, started)).unwrap();
            known.store(&state).unwrap();
            known.name
        });
        Vec::from_iter(names).pop().unwrap()
    }

    #[test]
    fn a_replica_keeps_its_name_through_new_hosts_and_new_marks() {
        assert_eq!(
            name_after(&[("a", 5, 100), ("b", 5, 200), ("c", 5, 300)]),
            "a"
        );
        assert_eq!(
            name_after(&[("a", 5, 100), ("a", 6, 200), ("b", 6, 300)]),
            "a"
        );
    }

    #[test]
    fn another_replica_gets_another_name() {
        for (case, sightings, name) in [
            ("another copy", &[("a", 5, 100), ("b", 6, 200)][..], "b"),
            ("up together", &[("a", 5, 100), ("b", 5, 105)], "b"),
            (
                "one of twins",
                &[("a", 5, 100), ("b", 5, 100), ("c", 5, 200)],
                "c",
            ),
            ("same host name", &[("a", 5, 100), ("a", 6, 105)], "a+2"),
            (
                "and again",
                &[("a", 5, 100), ("a", 6, 105), ("a", 6, 200)],
                "a+2",
            ),
            (
                "one's data under the other's host name",
                &[("a", 5, 100), ("b", 6, 200), ("b", 5, 300)],
                "b+2",
            ),
            (
                "a host name left",
                &[("a", 5, 100), ("b", 5, 200), ("a", 6, 300)],
                "a+2",
            ),
        ] {
            assert_eq!(name_after(sightings), name, "{case}");
        }
    }

    #[test]
    fn marks_that_cannot_be_seen_match_nothing() {
        let blind = |host, started| Sighting {
            marks: None,
            ..sighting(host, 0, started)
        };
        let known = KnownReplica {
            name: "a".into(),
            latest: blind("a", 100),
            other_names: BTreeSet::new(),
        };
        assert_eq!(name_among(&[known], &blind("b", 200)), "b");
    }

    #[test]
    fn the_operators_word_adopts_no_other_replica_of_this_host_name() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::new(folder.path());
        let identity = Identity::from_variables(&Default::default());
        let [a, b] = ["a", "b"].map(|host| format!("{host}{}", identity.without_host()));
        for earlier in [sighting(&a, 5, 100), sighting(&b, 6, 200)] {
            let known = KnownReplica::recognise(&state, earlier).unwrap();
            known.store(&state).unwrap();
        }
        for (copied, is_adopted) in [(5, false), (7, false), (6, true)] {
            let now = sighting(&b, copied, 300);
            let known = KnownReplica::named(&state, now, &identity, &a).unwrap();
            assert_eq!((&known.name, known.has_name(&b)), (&a, is_adopted));
        }
    }

    #[test]
    fn a_tie_makes_no_new_name() {
        let known = [("a", 120), ("b", 110)].map(|(name, seen)| KnownReplica {
            name: name.into(),
            latest: Sighting {
                seen,
                ..sighting("b", 5, 100)
            },
            other_names: BTreeSet::new(),
        });
        assert_eq!(name_among(&known, &sighting("b", 5, 100)), "a");
    }

    #[test]
    fn the_stored_form_is_fixed() {
        let text = include_str!("../../tests/fixtures/formats/replica-1.json").trim_end();
        let known: KnownReplica = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&known).unwrap(), text);
    }
}
