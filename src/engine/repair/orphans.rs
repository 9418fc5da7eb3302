//! Keeps repairs from leaving orphans that the source does not have.
//!
//! The missing parent of a row that is to be written is a suspect, and so are the children of one
//! that is to go. They are settled first, so a run that is cut short leaves no new orphan either.

use std::collections::HashMap;
use std::sync::Arc;

use super::Repairer;
use crate::catalog::TableHazards;
use crate::engine::compare::Group;
use crate::engine::relatives::FoundRelative;
use crate::events::Outcome;
use crate::history::{Definitions, Suspect, TableId};
use crate::reason::{Reason, Relative};
use crate::server::Fault;
use crate::suspects::children::ChildFinder;

impl Repairer<'_, '_> {
    /// Returns the groups that can be written now.
    pub(super) async fn see_to_relatives(
        &mut self,
        id: TableId,
        hazards: &TableHazards,
        groups: Vec<Group>,
    ) -> Result<Vec<Group>, Fault> {
        let mut relatives = self.find_relatives(id, hazards, &groups).await?;
        let mut ready = Vec::new();
        'groups: for mut group in groups {
            let members = group.suspects();
            let mut awaited: Vec<(Suspect, Relative)> = Vec::new();
            let own: Vec<_> = members
                .iter()
                .flat_map(|it| {
                    relatives
                        .remove(it)
                        .into_iter()
                        .flatten()
                        .map(|found| (*it, found))
                })
                .collect();
            for (
                member,
                FoundRelative {
                    relative,
                    key,
                    is_guess,
                    ..
                },
            ) in own
            {
                let admitted = key.map(|(table, key)| self.rows.admit_relative(member, table, key));
                admitted.iter().for_each(|it| self.rows.states.rely_on(*it));
                let refusal = match admitted {
                    Err(cause) => Reason::RelativeUnknown(relative, cause),
                    Ok(suspect) => match self.rows.states.outcome(suspect) {
                        Some(Outcome::Refused | Outcome::Deferred) => {
                            Reason::RelativeRefused(relative)
                        }
                        Some(Outcome::InSync | Outcome::Repaired)
                            if is_guess && !self.rows.is_queued(suspect) =>
                        {
                            let fault = Fault::wait_for_applier(Reason::ParentInDoubt(relative));
                            self.rows.fail(self.events, members, fault)?;
                            continue 'groups;
                        }
                        // Either the source has the same orphan, or it lasts only until the next write.
                        outcome => {
                            group.has_orphans = true;
                            awaited.extend(
                                (outcome.is_none() && !members.contains(&suspect))
                                    .then_some((suspect, relative)),
                            );
                            continue;
                        }
                    },
                };
                self.rows
                    .fail(self.events, members, Fault::refused(refusal))?;
                continue 'groups;
            }

            let states = &mut self.rows.states;
            states.await_relatives(
                &members,
                awaited.iter().map(|(suspect, _)| *suspect).collect(),
            );
            // In a circle, one has to go first.
            awaited.retain(|(suspect, _)| !states.awaits_any(*suspect, &members));
            let needs_applier = |suspect| states.waits.get(suspect).is_some_and(|it| it.on_applier);
            let on_applier = awaited.iter().any(|(suspect, _)| needs_applier(suspect));
            match awaited.pop() {
                None => ready.push(group),
                Some((_, relative)) => {
                    let reason = Arc::new(Reason::RelativePending(relative));
                    members
                        .iter()
                        .for_each(|it| states.wait(*it, reason.clone(), on_applier));
                }
            }
        }
        Ok(ready)
    }

    async fn find_relatives(
        &mut self,
        id: TableId,
        hazards: &TableHazards,
        groups: &[Group],
    ) -> Result<HashMap<Suspect, Vec<FoundRelative>>, Fault> {
        let table = self.rows.table(id).clone();
        let cases = || groups.iter().flat_map(|group| &group.cases);
        let mut relatives = HashMap::<_, Vec<_>>::new();
        let mut file = |causes: &[Suspect], found: Vec<FoundRelative>| {
            found
                .into_iter()
                .for_each(|it| relatives.entry(causes[it.of]).or_default().push(it));
        };

        let (causes, rows): (Vec<_>, Vec<_>) = cases()
            .filter_map(|case| Some((case.suspect, case.expected.held.clone()?)))
            .unzip();
        file(
            &causes,
            self.rows.missing_parents(self.servers, id, &rows).await?,
        );

        let (causes, changes): (Vec<_>, Vec<_>) = cases()
            .filter_map(|case| {
                Some((
                    case.suspect,
                    (case.local.clone()?, case.expected.held.clone()),
                ))
            })
            .unzip();
        let mut finder = ChildFinder {
            replica: self.servers.replica,
            definitions: &mut Definitions::default(),
        };
        let inbound = hazards.inbound_keys().unwrap_or_default();
        let children = finder.orphaned(&table, inbound, &changes).await?;
        file(
            &causes,
            self.rows.keys_of_children(self.servers, children).await?,
        );
        Ok(relatives)
    }
}
