//! Sorts the differences between two definitions of a table by whether a row can fail on them.

use anyhow::Result;

use super::checklist::Status;
use super::{columns, constraints, expressions, partitions};
use crate::commands::repair::schema::Definition;
use crate::mysql::Pair;
use crate::server::Replica;
use crate::table::{Table, TypeConversions};
use crate::verify::is_same_series;

/// A table with its `SHOW CREATE TABLE`.
#[derive(Clone)]
pub struct PrintedTable {
    pub table: Table,
    pub text: String,
}

#[derive(Default)]
pub struct Differences {
    /// The replica can reject or change a row that the source takes.
    pub stricter: Vec<String>,
    pub harmless: Vec<String>,
}

/// Of definitions that replication accepts. The others make the table refused.
pub async fn compare(
    pair: &mut Pair,
    [ours, theirs]: [PrintedTable; 2],
    conversions: TypeConversions,
) -> Result<Option<(Status, String)>> {
    let Ok(mapped) = ours.table.mapped_from(&theirs.table, conversions) else {
        return Ok(None);
    };
    let mut found = Differences {
        stricter: columns::stricter_columns(&mapped, &theirs.table),
        harmless: ours.table.differences_from(&theirs.table),
    };
    let (replica, source) = (&mut pair.replica.sql, &mut pair.source.sql);
    let is_one_flavour = replica.dialect().flavour == source.dialect().flavour;
    let prints_alike = is_same_series(replica.dialect(), source.dialect());
    if ours.text != theirs.text {
        let own = Definition::without_collations(mapped.clone(), &ours.text);
        let others = Definition::without_collations(theirs.table.clone(), &theirs.text);
        let defaults = own.as_ref().map(columns::with_default).unwrap_or_default();
        let sides = ((replica, &mapped), (source, &theirs.table));
        columns::compare_indexes(sides.0, sides.1, &defaults, prints_alike, &mut found).await?;
        expressions::compare_generated(&ours, &theirs, prints_alike, &mut found);
        match own.zip(others) {
            Some((ours, theirs)) => {
                columns::compare_srids(&ours, &theirs, &mut found);
                expressions::compare_indexed(&ours, &theirs, &mut found);
                constraints::compare_checks(
                    &ours,
                    &theirs,
                    is_one_flavour,
                    prints_alike,
                    &mut found,
                );
                partitions::compare(
                    &ours.partitioning,
                    &theirs.partitioning,
                    prints_alike,
                    &mut found,
                );
            }
            None => (found.harmless).push(
                "its CHECK constraints, partitions, defaults and SRIDs could not be compared"
                    .to_owned(),
            ),
        }
    }
    constraints::compare_foreign_keys(&mapped, &theirs.table, pair.replica.filters(), &mut found);

    let name = &mapped.name;
    Ok(if !found.stricter.is_empty() {
        let message = format!(
            "the replica's {name} is stricter than the source's: {}. The SQL thread or a repair \
             fails on a row that does not fit, or stores it wrongly. Unless the replica has yet to \
             apply the DDL, compare `SHOW CREATE TABLE {};` on both servers, and alter the \
             replica's after `SET sql_log_bin = 0;`",
            found.stricter.join("; "),
            name.quoted()
        );
        Some((Status::Problem, message))
    } else if !found.harmless.is_empty() {
        let message = format!(
            "the servers define {name} differently, in ways that replication accepts: {}",
            found.harmless.join("; ")
        );
        Some((Status::Note, message))
    } else {
        None
    })
}
