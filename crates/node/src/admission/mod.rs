//! Admission control: refuses a catalog change that would break a latency or memory objective. The change's statements
//! are run over their streams' latest events. Their estimated cost is added to the load of the busiest cell and the
//! memory of the fullest node.

mod cost_estimate;

use std::time::Instant;

use bytesize::ByteSize;
use parking_lot::Mutex;
use surmise_dataflow::{Allowance, NodeError};
use surmise_engine::{Catalog, Change};

use crate::rate_meter::{RATE_WINDOW, Rates};
use crate::sample::Sample;
use crate::shared::Shared;
use crate::status::live_nodes;

/// The memory of one statement in one cell, as the benchmarks measure it.
const STATEMENT_BYTES: f64 = 1_300.0;
/// The memory of one partial match without its event, as the benchmarks measure it.
const RUN_BYTES: f64 = 500.0;
/// The batch rate assumed for a cell that has had no events, since no statement needed them.
const DEFAULT_BATCHES_PER_SECOND: f64 = 50.0;

/// Suspending a statement does not free its text and plan. So no statement is added while a node uses the first
/// percentage of its memory limit, and the catalog takes the second.
const TIGHT_PERCENT: u64 = 70;
const CATALOG_PERCENT: f64 = 15.0;
/// The memory of a statement's plan and indexes, for each byte of its text.
const BYTES_PER_CHARACTER: f64 = 4.0;

/// The least memory limit among the nodes whose memory is tight.
pub(crate) fn tight_limit(shared: &Shared) -> Option<u64> {
    let tight =
        live_nodes(shared).into_iter().filter(|node| node.memory_bytes >= node.memory_limit / 100 * TIGHT_PERCENT);
    tight.map(|node| node.memory_limit).min()
}

fn is_too_large(catalog: &Catalog, limit: u64) -> bool {
    let sizes = catalog.after(None).map(|it| STATEMENT_BYTES + BYTES_PER_CHARACTER * it.definition.text.len() as f64);
    sizes.sum::<f64>() >= limit as f64 / 100.0 * CATALOG_PERCENT
}

/// What a change adds to one cell's load, and to one node's memory.
#[derive(Clone, Copy)]
struct Demand {
    load: f64,
    bytes: f64,
}

/// The demands of recently admitted changes, with their times, since the measurements do not show them in full yet. The
/// lock also lets only one estimate run at a time.
#[derive(Default)]
pub(crate) struct Admission(Mutex<Vec<(Instant, Demand)>>);

impl Admission {
    /// Why the change that `propose` returns must be refused, or `None` if it is admitted. The call blocks.
    pub(crate) fn refusal(
        &self,
        shared: &Shared,
        propose: impl FnOnce(&Shared, &Catalog) -> Option<Change>,
    ) -> Result<Option<String>, NodeError> {
        let mut recent = self.0.lock();
        let tight_limit = tight_limit(shared);
        let catalog = shared.view.catalog.read();
        let Some(Change { version, mut removed, mut added, .. }) = propose(shared, &catalog) else { return Ok(None) };
        let net_added = added.len().saturating_sub(removed.len()) as f64;
        if net_added > 0.0 && tight_limit.is_some_and(|limit| is_too_large(&catalog, limit)) {
            return Ok(Some(format!(
                "a node uses over {TIGHT_PERCENT}% of its memory_limit, much of it for the catalog, so no statement can be added"
            )));
        }
        let objectives = shared.settings.objectives;
        if objectives.latency.is_none() && objectives.memory_bytes.is_none() {
            return Ok(None);
        }
        let new_statements = Change::of(version, catalog.with_inputs(&added));
        removed.retain(|statement| statement.running_query().is_some() && shared.suspension(statement).is_none());
        let old_statements = Change::of(version, catalog.with_inputs(&removed));
        drop(catalog);
        added.retain(|statement| statement.running_query().is_some());
        if added.is_empty() {
            return Ok(None);
        }
        let allowance = Allowance::new(&shared.resources);
        let sample = Sample::of(shared, &new_statements)?;
        let cost = cost_estimate::cost(&new_statements, &added, &sample.events, shared.settings.budget, &allowance);
        // The cost of replaced statements is subtracted, so that a change which reduces an overload is never refused.
        let old_sample = Sample::of(shared, &old_statements)?;
        let freed =
            cost_estimate::cost(&old_statements, &removed, &old_sample.events, shared.settings.budget, &allowance);

        let nodes = live_nodes(shared);
        // A query with no home shard is keyed, so its work is divided among all shards.
        let grid = shared.grid();
        let is_spread =
            added.iter().filter_map(|statement| statement.query()).all(|query| grid.home_shard(query).is_none());
        let shards = if is_spread { f64::from(grid.shards) } else { 1.0 };
        let max_cells = nodes.iter().map(|node| node.cells.len()).fold(1, usize::max) as f64;
        let state_bytes = (cost.state_size - freed.state_size).max(0.0) * (RUN_BYTES + sample.bytes_per_event);
        let bytes = (net_added * STATEMENT_BYTES + state_bytes / shards) * max_cells.min(shards);
        let load = (sample.rate * cost.seconds_per_event - old_sample.rate * freed.seconds_per_event).max(0.0) / shards;
        let demand = Demand { load, bytes };

        recent.retain(|(admitted_at, _)| admitted_at.elapsed() < RATE_WINDOW);
        // A recent change's demand enters the measurements gradually over the window. This sums the rest.
        let unmeasured = |part: fn(&Demand) -> f64| {
            let share = |admitted_at: &Instant| (1.0 - admitted_at.elapsed().div_duration_f64(RATE_WINDOW)).max(0.0);
            recent.iter().map(|(admitted_at, demand)| share(admitted_at) * part(demand)).sum::<f64>()
        };
        let cells = nodes.iter().flat_map(|node| node.cells.values());
        let busiest = cells.map(|cell| cell.rates).max_by(|a, b| a.load.total_cmp(&b.load)).unwrap_or_default();
        let busiest = Rates { load: busiest.load + unmeasured(|demand| demand.load), ..busiest };
        let fullest =
            nodes.iter().map(|node| node.memory_bytes).fold(0, u64::max) as f64 + unmeasured(|demand| demand.bytes);

        let latency_refusal = objectives
            .latency
            .and_then(|max| latency_excess(busiest, demand.load, sample.rate, max.seconds()))
            .map(|rest| {
                format!(
                    "it costs about {:.1} µs for each of {:.0} events a second, {rest}",
                    cost.seconds_per_event * 1e6,
                    sample.rate
                )
            });
        let memory_refusal = objectives.memory_bytes.filter(|&max| bytes > 0.0 && fullest + bytes > max as f64).map(|max| {
            let [now, then, max] = [fullest as u64, (fullest + bytes) as u64, max].map(ByteSize);
            format!(
                "it would hold about {:.0} partial matches, and take a node's memory from {now} to {then}; the objective is {max}",
                cost.state_size
            )
        });
        let refusal = latency_refusal.or(memory_refusal);
        if refusal.is_none() {
            recent.push((Instant::now(), demand));
        }
        Ok(refusal)
    }
}

/// Returns the end of a refusal's sentence if `more_load` would take the cell's mean latency over `max_seconds`. A
/// change that adds no load passes, even if the objective is already broken.
fn latency_excess(cell: Rates, more_load: f64, arrival: f64, max_seconds: f64) -> Option<String> {
    let batches_per_second =
        if cell.batches_per_second > 0.0 { cell.batches_per_second } else { arrival.min(DEFAULT_BATCHES_PER_SECOND) };
    let then = Rates { load: cell.load + more_load, batches_per_second, ..cell };
    let outcome = match then.predicted_latency().filter(|_| more_load > 0.0)? {
        _ if then.load >= 1.0 => "which is more than it can serve".to_owned(),
        seconds if seconds > max_seconds => format!("and its mean latency to {:.1} ms", seconds * 1e3),
        _ => return None,
    };
    let [now, then] = [cell.load, then.load].map(|load| load * 100.0);
    Some(format!(
        "and would take a cell's load from {now:.1}% to {then:.1}%, {outcome}; the objective is {} ms",
        max_seconds * 1e3
    ))
}
