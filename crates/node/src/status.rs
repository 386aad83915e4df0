//! Builds the cluster's status and this node's gauges, from the metadata store and the health of the local actors.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use surmise_dataflow::{
    CellLoad, GRID_CHOICE, Layout, PartitionProgress, Role, SOURCE_PLANS, SourcePlan, task_slot_of, topic_of,
};
use surmise_engine::{Cell, Grid, Statement};
use surmise_event::{Duration, Version};
use surmise_log::{OffsetSpec, Topic};

use crate::clock::now;
use crate::peer_messages::{CellStatus, NODE_STATUSES, NodeStatus};
use crate::rate_meter::Rates;
use crate::shared::Shared;
use crate::stream_time::{StreamTime, TimeHolder};

/// A node whose latest status is this old counts as gone.
const NODE_TIMEOUT_SECONDS: f64 = 8.0;

/// The grid grows for the nodes that have run for this long, so not for the spare one of a rolling update.
const STEADY_AFTER: std::time::Duration = std::time::Duration::from_secs(60);

/// Only this many streams have gauges, so that the number of series is bounded.
const MAX_STREAMS_WITH_GAUGES: usize = 100;

/// The state of the cluster, as one node sees it.
pub struct ClusterView {
    /// The cluster's name, or `None` on an embedded log.
    pub name: Option<String>,
    pub grid: Grid,
    pub is_pinned: bool,
    /// The grid that a rescale is to lead to, if one is due or under way.
    pub next_grid: Option<Grid>,
    /// The latest catalog version whose barrier is in the shard logs.
    pub catalog_version: Version,
    pub nodes: Vec<NodeView>,
    pub cells: Vec<CellView>,
    pub partitions: Vec<PartitionView>,
}

/// One live node of the cluster.
pub struct NodeView {
    pub name: String,
    /// The version of Surmise that the node runs.
    pub release: String,
    /// How many cells the node owns.
    pub cells: usize,
    pub memory_bytes: u64,
    pub memory_limit: u64,
    /// Whether this is the node that built the view.
    pub is_this: bool,
}

/// One cell of the grid.
pub struct CellView {
    pub cell: Cell,
    /// The name of the node that owns the cell, if a live node does.
    pub node: Option<String>,
    pub is_recovered: bool,
    /// How many records of its shard log the cell has yet to read. `None` if the log cannot give its end offset.
    pub lag: Option<u64>,
    pub partial_matches: usize,
    /// How many events wait for a watermark.
    pub waiting_events: usize,
    pub rates: Rates,
}

/// One partition of a source.
pub struct PartitionView {
    pub source: Arc<Statement>,
    pub partition: u32,
    /// The name of the node that reads the partition, if a live node does.
    pub node: Option<String>,
    pub offset: u64,
    /// How many records follow `offset`. `None` if the log cannot give its end offset.
    pub lag: Option<u64>,
    pub is_idle: bool,
    /// Whether reading is paused until slower partitions catch up.
    pub is_held_up: bool,
}

pub(crate) fn own_status(shared: &Shared) -> NodeStatus {
    let layout = shared.running_layout.load(Ordering::SeqCst);
    let cells = shared.actors().into_iter().filter_map(|actor| {
        let Role::Cell(task_slot) = actor.role else { return None };
        let mut status = actor.cell_status();
        status.load.is_recovered &= actor.is_up();
        Some((task_slot, status))
    });
    let rejected = shared.streams.iter().map(|stats| (*stats.key(), stats.rejected)).filter(|(_, count)| *count > 0);
    NodeStatus {
        name: shared.settings.node_name.clone(),
        process_id: std::process::id(),
        release: env!("CARGO_PKG_VERSION").to_owned(),
        at: now(),
        memory_bytes: shared.resources.resident().next_multiple_of(1 << 20),
        memory_limit: shared.resources.limit(),
        is_steady: shared.started_at.elapsed() >= STEADY_AFTER,
        layout,
        cells: cells.collect(),
        rejected: rejected.collect(),
    }
}

/// The statuses of the other live nodes, oldest first, and then this node's.
pub(crate) fn live_nodes(shared: &Shared) -> Vec<NodeStatus> {
    let others = NODE_STATUSES.all(shared.metadata()).into_iter().filter(|(id, _)| *id != shared.id);
    let mut nodes: Vec<_> =
        others.map(|(_, node)| node).filter(|node| now().since(node.at).seconds() < NODE_TIMEOUT_SECONDS).collect();
    nodes.sort_by_key(|node| node.at);
    nodes.push(own_status(shared));
    nodes
}

/// For each task slot, the furthest offset in its shard log that the cell has committed or announced.
pub(crate) fn cell_offsets(shared: &Shared, layout: Layout, nodes: &[NodeStatus]) -> Vec<u64> {
    let committed = |task_slot| layout.position(shared.metadata(), task_slot).map_or(0, |it| it.offset);
    let mut offsets: Vec<_> = (0..layout.grid.cell_count()).map(committed).collect();
    for (&task_slot, cell) in nodes.iter().filter(|node| node.layout == layout.epoch).flat_map(|node| &node.cells) {
        if let Some(offset) = offsets.get_mut(task_slot as usize) {
            *offset = cell.load.offset.max(*offset);
        }
    }
    offsets
}

/// Each source's plan, and the progress of its partitions.
pub(crate) fn sources(shared: &Shared) -> Vec<(Arc<Statement>, SourcePlan, Vec<PartitionProgress>)> {
    let all = SOURCE_PLANS.all(shared.metadata()).into_iter().filter_map(|(id, plan)| {
        let source = shared.view.catalog.read().get(id).filter(|found| found.source().is_some()).cloned()?;
        let progress = plan.all_progress(shared.log.metadata(), source.id).ok()?;
        Some((source, plan, progress))
    });
    all.collect()
}

/// For each topic and offset, how many records follow. `None` if the log cannot give the end offsets.
fn lags(shared: &Shared, positions: Vec<(Topic, u64)>) -> impl Iterator<Item = Option<u64>> + use<> {
    let (topics, offsets): (Vec<_>, Vec<_>) = positions.into_iter().unzip();
    let ends = shared.log.offsets(&topics, OffsetSpec::End).unwrap_or_default();
    offsets.into_iter().enumerate().map(move |(index, offset)| Some(ends.get(index)?.saturating_sub(offset)))
}

/// Builds the view of the cluster. Blocks on the log.
pub(crate) fn cluster(shared: &Shared) -> ClusterView {
    let mut nodes = live_nodes(shared);
    let names = Vec::from_iter(nodes.iter().map(|node| node.name.clone()));
    for node in nodes.iter_mut().filter(|node| names.iter().filter(|name| **name == node.name).count() > 1) {
        node.name = format!("{}-{}", node.name, node.process_id);
    }
    let layout @ Layout { grid, .. } = shared.layout();
    // If two nodes claim a cell, the one with the newer status owns it.
    let claims = nodes
        .iter()
        .enumerate()
        .filter(|(_, status)| status.layout == layout.epoch)
        .flat_map(|(node, status)| status.cells.iter().map(move |(task_slot, cell)| (*task_slot, (node, *cell))));
    let owners: BTreeMap<_, _> = claims.collect();
    let owner = |task_slot| owners.get(&task_slot).map(|(node, _)| nodes[*node].name.clone());
    let shard_positions = grid.cells().map(|cell| Topic::Shard(cell.shard)).zip(cell_offsets(shared, layout, &nodes));
    let cells = (0..).zip(grid.cells()).zip(lags(shared, shard_positions.collect())).map(|((task_slot, cell), lag)| {
        let CellStatus { load: CellLoad { is_recovered, partial_matches, waiting_events, .. }, rates } =
            owners.get(&task_slot).map(|(_, status)| *status).unwrap_or_default();
        CellView { cell, node: owner(task_slot), is_recovered, lag, partial_matches, waiting_events, rates }
    });
    let mut partitions = Vec::new();
    for (source, _, progress) in sources(shared) {
        partitions.extend((0..).zip(progress).map(|(partition, progress)| PartitionView {
            source: source.clone(),
            partition,
            node: owner(task_slot_of(source.id, partition, grid.cell_count())),
            offset: progress.offset,
            lag: None,
            is_idle: progress.is_idle,
            is_held_up: progress.is_held_up,
        }));
    }
    let positions =
        partitions.iter().map(|view| (topic_of(shared.log.capabilities(), &view.source, view.partition), view.offset));
    for (lag, view) in lags(shared, positions.collect()).zip(&mut partitions) {
        view.lag = lag;
    }
    let views = nodes.iter().enumerate().map(|(index, node)| NodeView {
        name: node.name.clone(),
        release: node.release.clone(),
        cells: owners.values().filter(|(owner, _)| *owner == index).count(),
        memory_bytes: node.memory_bytes,
        memory_limit: node.memory_limit,
        is_this: index + 1 == nodes.len(),
    });
    let mut views: Vec<_> = views.collect();
    views.sort_by(|a, b| a.name.cmp(&b.name));
    let catalog_version = *shared.applied_version.borrow();
    let name = shared.log.capabilities().name.clone();
    let pinned = GRID_CHOICE.get(shared.metadata(), ()).ok().flatten().and_then(|choice| choice.pinned);
    let under_way = layout.rescale(shared.metadata()).ok().flatten().map(|rescale| rescale.to);
    let next_grid = under_way.or(pinned.filter(|&pinned| pinned != grid));
    ClusterView {
        name,
        grid,
        is_pinned: pinned.is_some(),
        next_grid,
        catalog_version,
        nodes: views,
        cells: cells.collect(),
        partitions,
    }
}

/// Sets the gauges, which are computed only for a scrape. Blocks on the log.
pub(crate) fn update_gauges(shared: &Shared) {
    let metrics = &shared.metrics;
    let own = own_status(shared);
    let owned_cells: Vec<_> = (0..)
        .zip(shared.grid().cells())
        .filter_map(|(task_slot, cell)| Some((cell, *own.cells.get(&task_slot)?)))
        .collect();
    let lags =
        lags(shared, owned_cells.iter().map(|(cell, status)| (Topic::Shard(cell.shard), status.load.offset)).collect());
    // These gauges are in the order of `sizes` below, and then the lag. Resetting them drops the cells that have moved
    // away.
    let by_cell = [
        &metrics.partial_matches,
        &metrics.waiting_events,
        &metrics.predicate_groups,
        &metrics.snapshot_bytes,
        &metrics.table_keys,
        &metrics.lag,
    ];
    for gauges in by_cell {
        gauges.reset();
    }
    for ((cell, CellStatus { load: status, .. }), lag) in owned_cells.iter().zip(lags) {
        let sizes = [
            status.partial_matches,
            status.waiting_events,
            status.predicate_groups,
            status.snapshot_bytes,
            status.table_keys,
        ];
        for (gauges, value) in by_cell.iter().zip(sizes.map(|size| size as u64).into_iter().chain(lag)) {
            gauges.with_label_values(&[cell.shard.to_string(), cell.statement_group.to_string()]).set(value as i64);
        }
    }
    for gauges in &metrics.rates {
        gauges.reset();
    }
    for (cell, CellStatus { rates, .. }) in &owned_cells {
        let values = [Some(rates.arrival), rates.service(), rates.predicted_latency(), rates.observed_latency];
        for (gauges, value) in metrics.rates.iter().zip(values) {
            gauges
                .with_label_values(&[cell.shard.to_string(), cell.statement_group.to_string()])
                .set(value.unwrap_or(0.0));
        }
    }
    let sources = sources(shared);
    update_stream_gauges(shared, &sources);
    let held_up = sources.iter().filter(|(.., progress)| progress.iter().any(|partition| partition.is_held_up)).count();
    let statements = shared.view.catalog.read().len();
    let catch_ups = shared.view.catalog.read().catch_ups().count();
    let suspended = shared.view.catalog.read().suspended_count();
    for (gauge, value) in [
        (&metrics.statements, statements),
        (&metrics.memory, own.memory_bytes as usize),
        (&metrics.memory_limit, own.memory_limit as usize),
        (&metrics.suspended, suspended),
        (&metrics.catch_ups, catch_ups),
        (&metrics.held_up, held_up),
        (&metrics.cells, shared.grid().cell_count() as usize),
        (&metrics.cells_owned, owned_cells.len()),
        (&metrics.awaiting_schemas, shared.actors().iter().map(|actor| actor.stats.lock().awaiting_schemas).sum()),
        (&metrics.source_lag, shared.actors().iter().map(|actor| actor.stats.lock().source_lag as usize).sum()),
    ] {
        gauge.set(value as i64);
    }
}

/// Sets the gauges of the streams' times. Where there are too many, those whose waiting events are furthest behind
/// come first.
fn update_stream_gauges(shared: &Shared, sources: &[(Arc<Statement>, SourcePlan, Vec<PartitionProgress>)]) {
    let metrics = &shared.metrics;
    let now = now();
    let times = sources.iter().map(|(stream, plan, progress)| (stream.id, StreamTime::of(stream, plan, progress, now)));
    let mut times = Vec::from_iter(times);
    times.sort_by_key(|(_, time)| Reverse(time.holder.map(|_| time.behind.unwrap_or(Duration::MAX))));
    metrics.stream_times.iter().for_each(|gauges| gauges.reset());
    metrics.stream_time_held.reset();
    for (id, time) in times.into_iter().take(MAX_STREAMS_WITH_GAUGES) {
        let id = id.0.to_string();
        let values = [Some(time.lateness), time.idle, time.delay, time.lead.map(|(lead, _)| lead), time.behind];
        for (gauges, value) in metrics.stream_times.iter().zip(values) {
            if let Some(value) = value {
                gauges.with_label_values(&[&id]).set(value.seconds());
            }
        }
        if let Some(holder) = time.holder {
            let by =
                if let TimeHolder::Stream(other) = holder { Some(other.0) } else { holder.partition().map(u64::from) };
            metrics.stream_time_held.with_label_values(&[&id, holder.label(), &by.unwrap_or(0).to_string()]).set(1);
        }
    }
}
