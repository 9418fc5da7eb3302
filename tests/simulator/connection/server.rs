//! What a source and a replica both answer.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::session::Session;
use super::{Network, Socket, host, replica, rows};
use crate::catalog::TableHazards;
use crate::dialect::{Action, Variables};
use crate::model::{Identity, ReplicaStatus, ServerClock, ServerFacts};
use crate::server::{Server, SqlError, WriteSession};
use crate::settings::Endpoint;
use crate::simulator::model::data::Data;
use crate::simulator::model::replica::SERVER_ID;
use crate::simulator::model::source::uuid;
use crate::simulator::world::World;
use crate::table::{Refusal, Table, TableError, TableName};

/// `State` is what only one of the two roles keeps.
pub struct Connection<State> {
    pub(super) socket: Socket,
    facts: ServerFacts,
    pub(super) state: State,
}

impl<State> Connection<State> {
    pub(super) fn new(network: &Arc<Network>, source: Option<usize>, state: State) -> Self {
        let world = network.world();
        let server_id = source.map_or(SERVER_ID, |index| world.sources[index].server_id);
        let facts = ServerFacts {
            dialect: world.setup.dialect(),
            identity: Identity {
                server_id,
                uuid: (!world.setup.is_mariadb()).then(|| uuid(server_id)),
                hostname: host(source),
                datadir: "/var/lib/mysql".into(),
            },
            on_this_host: false,
            cluster: None,
            writes_binlog: true,
            lowers_table_names: false,
            log_error: String::new(),
            log_error_services: String::new(),
        };
        Self {
            socket: Socket::new(network, source),
            facts,
            state,
        }
    }
}

/// What a new reader of a source, or else of the replica, sees.
pub fn visible_data(world: &World, source: Option<usize>) -> &Data {
    match source {
        Some(index) => &world.history.states[world.sources[index].visible],
        None => &world.replica.innodb.committed,
    }
}

pub fn confirm_hazards(
    world: &World,
    source: Option<usize>,
    table: &Table,
) -> Result<Arc<TableHazards>, TableError> {
    let id = rows::table_id(&table.name);
    match rows::definition(id, &visible_data(world, source)[id]) == *table {
        true => Ok(rows::hazards(&world.setup, table)),
        false => Err(Refusal::DefinitionChanged(table.name.clone()).into()),
    }
}

#[async_trait]
impl<State: Send + Sync> Server for Connection<State> {
    fn endpoint(&self) -> &Endpoint {
        &self.socket.endpoint
    }

    fn facts(&self) -> &ServerFacts {
        &self.facts
    }

    fn refresh(&mut self) {}

    fn forget_schema(&mut self) {}

    async fn variables(&mut self, names: &[&str]) -> Result<Variables, SqlError> {
        let setup = self.socket.request("variables").await?.setup;
        let either = |condition, yes, no| Some(if condition { yes } else { no });
        let value = |name: &str| match name {
            "read_only" | "binlog_direct_non_transactional_updates" => Some("ON"),
            "slave_run_triggers_for_rbr" => Some("NO"),
            "slave_type_conversions" | "replica_type_conversions" => Some(""),
            "binlog_format" => either(setup.logs_statements, "MIXED", "ROW"),
            "binlog_row_image" => either(setup.has_minimal_images, "MINIMAL", "FULL"),
            "gtid_mode" => either(setup.has_gtids, "ON", "OFF").filter(|_| !setup.is_mariadb()),
            // It matters only to an account that cannot read the source's channels.
            "gtid_slave_pos" => None,
            // A promoted source catches up without workers.
            "slave_parallel_workers" | "replica_parallel_workers" => Some("0"),
            "slave_preserve_commit_order" | "replica_preserve_commit_order" => Some("OFF"),
            _ => panic!("the model has no variable {name}"),
        };
        let pair = |name: &&str| Some((name.to_string(), value(name)?.to_owned()));
        Ok(names.iter().filter_map(pair).collect())
    }

    async fn clock(&mut self) -> Result<ServerClock, SqlError> {
        let now = self.socket.request("clock").await?.now();
        Ok(ServerClock {
            read_at: Timestamp::from_microsecond(now as i64).unwrap(),
            ahead: SignedDuration::ZERO,
            offset: Offset::UTC,
            daylight_saving: SignedDuration::ZERO,
        })
    }

    async fn channels(&mut self) -> Result<Vec<ReplicaStatus>, SqlError> {
        let source = self.socket.source;
        let world = self.socket.request("channels").await?;
        let mut status = replica::status(&world);
        // A promoted source keeps its channel until it has caught up with the old one.
        let is_behind = |index| index > 0 && world.is_source_behind();
        if source.is_some() {
            status.source.server_id = Some(world.sources[0].server_id);
        }
        Ok(Vec::from_iter(
            source.is_none_or(is_behind).then_some(status),
        ))
    }

    async fn registered_replicas(&mut self) -> Result<Vec<u32>, SqlError> {
        drop(self.socket.request("replicas").await?);
        Ok(Vec::from_iter(self.socket.source.map(|_| SERVER_ID)))
    }

    async fn table(&mut self, name: &TableName) -> Result<Option<Table>, TableError> {
        let (source, id) = (self.socket.source, rows::table_id(name));
        let world = self.socket.request("definition").await?;
        Ok(Some(rows::definition(
            id,
            &visible_data(&world, source)[id],
        )))
    }

    async fn sequence(&mut self, _: &TableName) -> Result<Vec<(String, String)>, SqlError> {
        unreachable!("the model has no sequences")
    }

    async fn merge_table_over(&mut self, _: &TableName) -> Result<Option<TableName>, SqlError> {
        Ok(None)
    }

    async fn hazards(&mut self, table: &Table) -> Result<Arc<TableHazards>, SqlError> {
        let world = self.socket.request("triggers and foreign keys").await?;
        Ok(rows::hazards(&world.setup, table))
    }

    async fn confirm_hazards(&mut self, table: &Table) -> Result<Arc<TableHazards>, TableError> {
        let source = self.socket.source;
        let world = self.socket.request("definition").await?;
        confirm_hazards(&world, source, table)
    }

    async fn explain_denial(&mut self, _: Action, error: SqlError) -> anyhow::Error {
        error.into()
    }

    async fn open_write_session(&self) -> anyhow::Result<Box<dyn WriteSession>> {
        assert!(
            self.socket.source.is_none(),
            "the tool writes on the source"
        );
        let mut socket = self.socket.another();
        drop(socket.request("connect").await?);
        Ok(Box::new(Session::new(socket)))
    }
}
