//! Which statements read which, in a size that can be drawn however many there are.

use std::collections::BTreeMap;

use actix_web::web::{Data, Json};
use serde::Serialize;
use surmise_access::Caller;
use surmise_engine::{Catalog, Statement};
use surmise_event::StreamId;
use utoipa::ToSchema;

use crate::Api;
use crate::error::ApiError;
use crate::permit::Member;
use crate::wire::Kind;

const MOST_NODES: usize = 300;
/// More that are alike are one node.
const MOST_APART: usize = 12;

#[derive(Serialize, ToSchema)]
pub(crate) struct Graph {
    /// Each comes after those that it reads.
    nodes: Vec<GraphNode>,
    /// The statements that are in no node, since there are over 300.
    omitted: usize,
}

#[derive(Serialize, ToSchema)]
struct GraphNode {
    /// Of its first statement.
    name: String,
    kind: Kind,
    /// Over 1 for statements of one kind that read the same streams, and that nothing reads.
    count: usize,
    reads: Vec<String>,
}

fn graph(catalog: &Catalog, caller: &Caller) -> Graph {
    // One that is read, or is a stream, has its own id in the key, and so stands alone.
    let mut groups = BTreeMap::<(u8, Option<StreamId>, Kind, Vec<StreamId>), (usize, Vec<&Statement>)>::new();
    let mut omitted = 0;
    for statement in catalog.after(None).filter(|statement| caller.may_see(statement) && statement.replay.is_none()) {
        let own = (statement.source().is_some() || catalog.reader_count(statement.id) > 0).then_some(statement.id);
        let key = (statement.timeline.depth, own, Kind::of(statement), catalog.named_by(statement));
        if groups.len() == MOST_NODES && !groups.contains_key(&key) {
            omitted += 1;
            continue;
        }
        let (count, first_few) = groups.entry(key).or_default();
        *count += 1;
        first_few.extend((*count <= MOST_APART).then_some(&**statement));
    }
    let mut nodes = Vec::new();
    for ((_, _, kind, inputs), (count, first_few)) in groups {
        let originals = inputs.iter().filter_map(|&id| catalog.get(id));
        let reads = Vec::from_iter(originals.filter(|it| caller.may_see(it)).map(|it| it.name().to_owned()));
        let (shown, count) = if count > MOST_APART { (&first_few[..1], count) } else { (&first_few[..], 1) };
        nodes.extend(shown.iter().map(|it| GraphNode {
            name: it.name().to_owned(),
            kind,
            count,
            reads: reads.clone(),
        }));
    }
    omitted += nodes.drain(nodes.len().min(MOST_NODES)..).map(|node| node.count).sum::<usize>();
    Graph { nodes, omitted }
}

/// Show the graph of streams
#[utoipa::path(get, path = "/v1/graph", responses((status = 200, description = "What the caller may see of it", body = Graph)))]
pub(crate) async fn show(caller: Member, api: Data<Api>) -> Result<Json<Graph>, ApiError> {
    api.node.catch_up().await;
    let node = api.node.clone();
    Ok(Json(api.gate.rations.search(move || graph(&node.catalog(), &caller)).await?))
}
