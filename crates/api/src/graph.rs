//! `GET /v1/graph`: which statements read which. Similar statements are merged, so that any catalog can be drawn.

use std::collections::BTreeMap;

use actix_web::web::{Data, Json};
use serde::Serialize;
use surmise_access::Caller;
use surmise_engine::{Catalog, Statement};
use surmise_event::StreamId;
use utoipa::ToSchema;

use crate::Api;
use crate::auth::AnyRole;
use crate::wire::{ApiError, StatementKind};

const MAX_NODES: usize = 300;
/// A group of more similar statements than this is shown as one node.
const MAX_UNMERGED: usize = 12;

/// The statements, and the streams that each reads.
#[derive(Serialize, ToSchema)]
pub(crate) struct Graph {
    /// Each node comes after the nodes that it reads.
    nodes: Vec<GraphNode>,
    /// The number of statements that were left out to keep the graph to 300 nodes.
    omitted: usize,
}

/// A statement, or a group of similar statements.
#[derive(Serialize, ToSchema)]
struct GraphNode {
    /// The name of the node's first statement.
    name: String,
    kind: StatementKind,
    /// The number of statements in the node. Statements are merged only if they are of one kind, read the same streams
    /// and have no readers.
    count: usize,
    reads: Vec<String>,
}

/// What the statements of a group have in common. Groups sort by depth first, which puts inputs before their readers.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    depth: u8,
    /// Set for a stream and for a statement that has readers, so that each is in a group of its own.
    own_id: Option<StreamId>,
    kind: StatementKind,
    inputs: Vec<StreamId>,
}

/// Similar statements, which may be merged into one node.
#[derive(Default)]
struct Group<'a> {
    count: usize,
    /// Up to `MAX_UNMERGED` of the statements.
    first_few: Vec<&'a Statement>,
}

fn graph(catalog: &Catalog, caller: &Caller) -> Graph {
    let mut groups = BTreeMap::<GroupKey, Group<'_>>::new();
    let mut omitted = 0;
    for statement in catalog.after(None).filter(|statement| caller.may_see(statement) && statement.replay.is_none()) {
        let stands_alone = statement.source().is_some() || catalog.reader_count(statement.id) > 0;
        let key = GroupKey {
            depth: statement.timeline.depth,
            own_id: stands_alone.then_some(statement.id),
            kind: StatementKind::of(statement),
            inputs: catalog.named_by(statement),
        };
        if groups.len() == MAX_NODES && !groups.contains_key(&key) {
            omitted += 1;
            continue;
        }
        let group = groups.entry(key).or_default();
        group.count += 1;
        if group.count <= MAX_UNMERGED {
            group.first_few.push(statement);
        }
    }
    let mut nodes = Vec::new();
    for (GroupKey { kind, inputs, .. }, Group { count, first_few }) in groups {
        let originals = inputs.iter().filter_map(|&id| catalog.get(id));
        let reads = Vec::from_iter(
            originals.filter(|statement| caller.may_see(statement)).map(|statement| statement.name().to_owned()),
        );
        let (shown, count) = if count > MAX_UNMERGED { (&first_few[..1], count) } else { (&first_few[..], 1) };
        nodes.extend(shown.iter().map(|statement| GraphNode {
            name: statement.name().to_owned(),
            kind,
            count,
            reads: reads.clone(),
        }));
    }
    omitted += nodes.drain(nodes.len().min(MAX_NODES)..).map(|node| node.count).sum::<usize>();
    Graph { nodes, omitted }
}

/// Show the graph of streams
#[utoipa::path(get, path = "/v1/graph", responses((status = 200, description = "The part of the graph that the caller may see", body = Graph)))]
pub(crate) async fn show(caller: AnyRole, api: Data<Api>) -> Result<Json<Graph>, ApiError> {
    api.node.refresh_catalog().await;
    let node = api.node.clone();
    Ok(Json(api.guard.limits.run_catalog_scan(move || graph(&node.catalog(), &caller)).await?))
}
