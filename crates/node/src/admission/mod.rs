//! Refuses a change that would break an objective. Its statements are tried on their streams' latest events, and what
//! that costs is added to what the busiest cell and the fullest node have now.

mod trial;

use std::time::Instant;

use bytesize::ByteSize;
use parking_lot::Mutex;
use surmise_engine::{Catalog, Change};

use crate::error::NodeError;
use crate::meter::{Rates, WINDOW};
use crate::sample::Sample;
use crate::shared::Shared;
use crate::status::weighed_nodes;

/// As the benchmarks find them: for a statement in one cell, and for a partial match besides its event.
const STATEMENT_BYTES: f64 = 1_300.0;
const RUN_BYTES: f64 = 500.0;
/// For a cell that has had no events, since no statement needed them.
const USUAL_BATCHES_A_SECOND: f64 = 50.0;

/// What a change adds to one cell's load, and to one node's memory.
#[derive(Clone, Copy)]
struct Demand {
    load: f64,
    bytes: f64,
}

/// The changes that were admitted too lately to show in the measurements. Its lock lets one trial run at a time.
#[derive(Default)]
pub(crate) struct Admission(Mutex<Vec<(Instant, Demand)>>);

impl Admission {
    /// Blocks.
    pub(crate) fn objection(
        &self,
        shared: &Shared,
        propose: impl FnOnce(&Shared, &Catalog) -> Option<Change>,
    ) -> Result<Option<String>, NodeError> {
        let (mut recent, catalog) = (self.0.lock(), shared.view.catalog.read());
        let Some(Change { version, mut removed, mut added, .. }) = propose(shared, &catalog) else { return Ok(None) };
        let all = Change::of(version, catalog.with_inputs(&added));
        let growth = added.len().saturating_sub(removed.len()) as f64;
        removed.retain(|statement| statement.running().is_some() && shared.suspension(statement).is_none());
        let all_before = Change::of(version, catalog.with_inputs(&removed));
        drop(catalog);
        added.retain(|statement| statement.running().is_some());
        if added.is_empty() {
            return Ok(None);
        }
        let sample = Sample::of(shared, &all)?;
        let cost = trial::cost(&all, &added, &sample.events, shared.settings.budget);
        // What a replacement frees is taken off, so that the cure of an excess is never refused.
        let before = Sample::of(shared, &all_before)?;
        let freed = trial::cost(&all_before, &removed, &before.events, shared.settings.budget);

        let nodes = weighed_nodes(shared);
        let is_spread =
            added.iter().filter_map(|statement| statement.query()).all(|query| shared.grid.home_row(query).is_none());
        let rows = if is_spread { f64::from(shared.grid.rows) } else { 1.0 };
        let most_cells = nodes.iter().map(|node| node.cells.len()).fold(1, usize::max) as f64;
        let held_bytes = (cost.held - freed.held).max(0.0) * (RUN_BYTES + sample.bytes_an_event);
        let bytes = (growth * STATEMENT_BYTES + held_bytes / rows) * most_cells.min(rows);
        let load = (sample.rate * cost.seconds_an_event - before.rate * freed.seconds_an_event).max(0.0) / rows;
        let demand = Demand { load, bytes };

        recent.retain(|(when, _)| when.elapsed() < WINDOW);
        let unseen = |part: fn(&Demand) -> f64| {
            let share = |when: &Instant| (1.0 - when.elapsed().div_duration_f64(WINDOW)).max(0.0);
            recent.iter().map(|(when, demand)| share(when) * part(demand)).sum::<f64>()
        };
        let cells = nodes.iter().flat_map(|node| node.cells.values());
        let busiest = cells.map(|cell| cell.rates).max_by(|a, b| a.load.total_cmp(&b.load)).unwrap_or_default();
        let busiest = Rates { load: busiest.load + unseen(|demand| demand.load), ..busiest };
        let fullest =
            nodes.iter().map(|node| node.memory_bytes).fold(0, u64::max) as f64 + unseen(|demand| demand.bytes);

        let objectives = shared.settings.objectives;
        let slow = objectives.latency.and_then(|most| too_slow(busiest, demand.load, sample.rate, most.seconds())).map(
            |rest| {
                format!(
                    "it costs about {:.1} µs for each of {:.0} events a second, {rest}",
                    cost.seconds_an_event * 1e6,
                    sample.rate
                )
            },
        );
        let large = objectives.memory_bytes.filter(|&most| bytes > 0.0 && fullest + bytes > most as f64).map(|most| {
            let [now, then, most] = [fullest as u64, (fullest + bytes) as u64, most].map(ByteSize);
            format!(
                "it would hold about {:.0} partial matches, and take a node's memory from {now} to {then}; the objective is {most}",
                cost.held
            )
        });
        let objection = slow.or(large);
        recent.extend(objection.is_none().then(|| (Instant::now(), demand)));
        Ok(objection)
    }
}

/// A change that no events would reach slows nothing, even if the objective is already broken.
fn too_slow(cell: Rates, more_load: f64, arrival: f64, most_seconds: f64) -> Option<String> {
    let batches_a_second =
        if cell.batches_a_second > 0.0 { cell.batches_a_second } else { arrival.min(USUAL_BATCHES_A_SECOND) };
    let then = Rates { load: cell.load + more_load, batches_a_second, ..cell };
    let outcome = match then.predicted_latency().filter(|_| more_load > 0.0)? {
        _ if then.load >= 1.0 => "which is more than it can serve".to_owned(),
        seconds if seconds > most_seconds => format!("and its mean latency to {:.1} ms", seconds * 1e3),
        _ => return None,
    };
    let [now, then] = [cell.load, then.load].map(|load| load * 100.0);
    Some(format!(
        "and would take a cell's load from {now:.1}% to {then:.1}%, {outcome}; the objective is {} ms",
        most_seconds * 1e3
    ))
}
