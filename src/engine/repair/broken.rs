//! What is done with broken rows before the guards are asked.

use super::Repairer;
use crate::dialect::Action;
use crate::engine::compare::{BrokenRow, Group};
use crate::events::{Damage, Outcome, RepairEvent};
use crate::history::TableId;
use crate::reason::Reason;
use crate::server::Fault;

impl Repairer<'_, '_> {
    /// An event shows that the source logs a table, and a scan does not.
    pub(super) async fn require_logged(&mut self, id: TableId) -> Result<(), Fault> {
        let schema = &self.rows.history.window.table(id).name_on_source.schema;
        if self.provenance.has_unnamed_rows
            && self.servers.source.logs_schema(schema).await? != Some(true)
        {
            let privileges = self
                .servers
                .source
                .dialect()
                .privileges(Action::ListBinlogs);
            return Err(Fault::refused(Reason::MayBeUnlogged(privileges.join(", "))));
        }
        Ok(())
    }

    /// Another source's rows may have come with a dump, and then no binlog shows whose they are.
    pub(super) fn spare_rows_of_other_sources(
        &mut self,
        id: TableId,
        mut groups: Vec<Group>,
    ) -> anyhow::Result<Vec<Group>> {
        if self.provenance.has_unnamed_rows && !self.servers.replica.channel().others.is_empty() {
            let table = self.rows.table(id).clone();
            let is_extra =
                |it: &BrokenRow| table.copies(&it.local) > table.copies(&it.expected.held);
            for group in groups.extract_if(.., |group| group.cases.iter().any(is_extra)) {
                let fault = Fault::refused(Reason::MayBeOfOtherSource);
                self.rows.fail(self.events, group.suspects(), fault)?;
            }
        }
        Ok(groups)
    }

    /// Where rows are only compared, that settles them.
    pub(super) fn announce_broken(&mut self, id: TableId, groups: &[Group]) {
        let table = self.rows.table(id).clone();
        for case in groups.iter().flat_map(|group| &group.cases) {
            self.events.emit(RepairEvent::Broken {
                table: &table,
                key: self.rows.key(case.suspect),
                copies: [&case.local, &case.expected.held].map(|held| table.copies(held)),
            });
            if self.engine.policy.only_compares {
                let damage = Damage::between(&table, &case.local, &case.expected.held);
                self.settle_case(case, Outcome::WouldRepair, &damage);
            }
        }
    }
}
