//! How the cluster stands, as this node sees it on the board.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_engine::{Cell, Grid, Statement};
use surmise_event::{StreamId, Version};
use surmise_log::{At, Position, Role, Topic};

use crate::actors::snapshots::CellPosition;
use crate::meter::Rates;
use crate::news::{CellStatus, NodeStatus};
use crate::notes::{Plan, Progress, seat_of};
use crate::shared::{Shared, now};

/// A node that has said nothing for this long is taken to be gone.
const SILENT_SECONDS: f64 = 8.0;

pub struct ClusterView {
    /// `None` on an embedded log.
    pub name: Option<String>,
    pub grid: Grid,
    pub catalog_version: Version,
    pub nodes: Vec<NodeView>,
    pub cells: Vec<CellView>,
    pub partitions: Vec<PartitionView>,
}

pub struct NodeView {
    pub name: String,
    pub release: String,
    pub cells: usize,
    pub memory_bytes: u64,
    pub is_this: bool,
}

pub struct CellView {
    pub cell: Cell,
    pub node: Option<String>,
    pub is_recovered: bool,
    /// `None` if the log cannot say where it ends.
    pub lag: Option<u64>,
    pub partial_matches: usize,
    pub waiting_events: usize,
    pub rates: Rates,
}

pub struct PartitionView {
    pub source: Arc<Statement>,
    pub partition: u32,
    pub node: Option<String>,
    pub offset: u64,
    pub lag: Option<u64>,
    pub is_idle: bool,
    pub is_held_up: bool,
}

pub(crate) fn own_status(shared: &Shared) -> NodeStatus {
    let cells = shared.actors().into_iter().filter_map(|actor| {
        let Role::Cell(seat) = actor.role else { return None };
        let status = actor.cell();
        Some((seat, CellStatus { is_recovered: status.is_recovered && actor.is_up(), ..status }))
    });
    let rejected = shared.streams.iter().map(|stats| (*stats.key(), stats.rejected)).filter(|(_, count)| *count > 0);
    NodeStatus {
        name: shared.settings.node_name.clone(),
        release: env!("CARGO_PKG_VERSION").to_owned(),
        at: now(),
        memory_bytes: 0,
        cells: cells.collect(),
        rejected: rejected.collect(),
    }
}

/// With its memory, which costs a call to the system.
pub(crate) fn weighed(status: NodeStatus) -> NodeStatus {
    let bytes = memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem as u64);
    NodeStatus { memory_bytes: bytes.next_multiple_of(1 << 20), ..status }
}

/// The live nodes, each with its memory.
pub(crate) fn weighed_nodes(shared: &Shared) -> Vec<NodeStatus> {
    let mut nodes = live_nodes(shared);
    let own = nodes.pop().map(weighed);
    nodes.into_iter().chain(own).collect()
}

/// The other nodes, with the one that spoke last at the end, and then this one.
pub(crate) fn live_nodes(shared: &Shared) -> Vec<NodeStatus> {
    let others =
        shared.notes::<NodeStatus>(Position::Node).into_iter().filter(|(at, _)| *at != Position::Node(shared.id));
    let mut nodes: Vec<_> =
        others.map(|(_, node)| node).filter(|node| now().since(node.at).seconds() < SILENT_SECONDS).collect();
    nodes.sort_by_key(|node| node.at);
    nodes.push(own_status(shared));
    nodes
}

/// By seat: how far each cell is known to have come in its row log.
pub(crate) fn cell_offsets(shared: &Shared, nodes: &[NodeStatus]) -> Vec<u64> {
    let committed =
        |seat| shared.note::<CellPosition>(Position::Cell(seat)).ok().flatten().unwrap_or_default().committed.0;
    let mut offsets: Vec<_> = (0..shared.seats()).map(committed).collect();
    for (&seat, cell) in nodes.iter().flat_map(|node| &node.cells) {
        offsets.get_mut(seat as usize).into_iter().for_each(|offset| *offset = cell.offset.max(*offset));
    }
    offsets
}

/// Each source's plan, and the progress of its partitions.
pub(crate) fn sources(shared: &Shared) -> Vec<(Arc<Statement>, Plan, Vec<Progress>)> {
    let all = shared.notes::<Plan>(Position::Plan).into_iter().filter_map(|(at, plan)| {
        let Position::Plan(id) = at else { return None };
        let source = shared.view.catalog.read().get(StreamId(id)).filter(|found| found.source().is_some()).cloned()?;
        let progress = plan.all_progress(shared.log.board(), source.id).ok()?;
        Some((source, plan, progress))
    });
    all.collect()
}

fn lags(shared: &Shared, places: Vec<(Topic, u64)>) -> impl Iterator<Item = Option<u64>> + use<> {
    let (topics, offsets): (Vec<_>, Vec<_>) = places.into_iter().unzip();
    let ends = shared.log.offsets(&topics, At::End).unwrap_or_default();
    offsets.into_iter().enumerate().map(move |(index, offset)| Some(ends.get(index)?.saturating_sub(offset)))
}

/// Waits for the log.
pub(crate) fn cluster(shared: &Shared) -> ClusterView {
    let nodes = weighed_nodes(shared);
    // Of two nodes that claim a cell, the one that spoke last has it.
    let claims = nodes
        .iter()
        .enumerate()
        .flat_map(|(node, status)| status.cells.iter().map(move |(seat, cell)| (*seat, (node, *cell))));
    let owners: BTreeMap<_, _> = claims.collect();
    let owner = |seat| owners.get(&seat).map(|(node, _)| nodes[*node].name.clone());
    let rows = shared.grid.cells().map(|cell| Topic::Row(cell.row)).zip(cell_offsets(shared, &nodes));
    let cells = (0..).zip(shared.grid.cells()).zip(lags(shared, rows.collect())).map(|((seat, cell), lag)| {
        let CellStatus { is_recovered, partial_matches, waiting_events, rates, .. } =
            owners.get(&seat).map(|(_, status)| *status).unwrap_or_default();
        CellView { cell, node: owner(seat), is_recovered, lag, partial_matches, waiting_events, rates }
    });
    let mut partitions = Vec::new();
    for (source, _, progress) in sources(shared) {
        partitions.extend((0..).zip(progress).map(|(partition, progress)| PartitionView {
            source: source.clone(),
            partition,
            node: owner(seat_of(source.id, partition, shared.seats())),
            offset: progress.offset,
            lag: None,
            is_idle: progress.is_quiet,
            is_held_up: progress.is_held_up,
        }));
    }
    let places =
        partitions.iter().map(|view| (crate::topic_of(&*shared.log, &view.source, view.partition), view.offset));
    lags(shared, places.collect()).zip(&mut partitions).for_each(|(lag, view)| view.lag = lag);
    let views = nodes.iter().enumerate().map(|(index, node)| NodeView {
        name: node.name.clone(),
        release: node.release.clone(),
        cells: owners.values().filter(|(owner, _)| *owner == index).count(),
        memory_bytes: node.memory_bytes,
        is_this: index + 1 == nodes.len(),
    });
    let mut views: Vec<_> = views.collect();
    views.sort_by(|a, b| a.name.cmp(&b.name));
    let catalog_version = *shared.told.borrow();
    let name = shared.log.cluster().map(str::to_owned);
    ClusterView { name, grid: shared.grid, catalog_version, nodes: views, cells: cells.collect(), partitions }
}

/// Sets the gauges, which are only worked out when they are asked for. Waits for the log.
pub(crate) fn measure(shared: &Shared) {
    let (metrics, own) = (&shared.metrics, weighed(own_status(shared)));
    let held: Vec<_> =
        (0..).zip(shared.grid.cells()).filter_map(|(seat, cell)| Some((cell, *own.cells.get(&seat)?))).collect();
    let lags = lags(shared, held.iter().map(|(cell, status)| (Topic::Row(cell.row), status.offset)).collect());
    let by_cell =
        [&metrics.partial_matches, &metrics.waiting_events, &metrics.clusters, &metrics.snapshot_bytes, &metrics.lag];
    by_cell.iter().for_each(|gauges| gauges.reset());
    for ((cell, status), lag) in held.iter().zip(lags) {
        let sizes = [status.partial_matches, status.waiting_events, status.clusters, status.snapshot_bytes];
        for (gauges, value) in by_cell.iter().zip(sizes.map(|size| size as u64).into_iter().chain(lag)) {
            gauges.with_label_values(&[cell.row.to_string(), cell.column.to_string()]).set(value as i64);
        }
    }
    metrics.rates.iter().for_each(|gauges| gauges.reset());
    for (cell, CellStatus { rates, .. }) in &held {
        let values = [Some(rates.arrival), rates.service(), rates.predicted_latency(), rates.observed_latency];
        for (gauges, value) in metrics.rates.iter().zip(values) {
            gauges.with_label_values(&[cell.row.to_string(), cell.column.to_string()]).set(value.unwrap_or(0.0));
        }
    }
    let held_up =
        sources(shared).iter().filter(|(.., progress)| progress.iter().any(|partition| partition.is_held_up)).count();
    let statements = shared.view.catalog.read().len();
    let suspended = shared.view.catalog.read().suspended_count();
    for (gauge, value) in [
        (&metrics.statements, statements),
        (&metrics.memory, own.memory_bytes as usize),
        (&metrics.suspended, suspended),
        (&metrics.held_up, held_up),
        (&metrics.cells, shared.seats() as usize),
        (&metrics.cells_owned, held.len()),
        (&metrics.awaiting_schemas, shared.actors().iter().map(|actor| actor.figures.lock().awaiting_schemas).sum()),
        (&metrics.source_lag, shared.actors().iter().map(|actor| actor.figures.lock().source_lag as usize).sum()),
    ] {
        gauge.set(value as i64);
    }
}
