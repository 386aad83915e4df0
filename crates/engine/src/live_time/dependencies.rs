//! Tracks how statements depend on one another in time: how long after a source event each statement may still emit a
//! row, and whose rows it must wait for. `LiveTime` uses this to keep a timeline from passing rows that are yet to
//! come.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use surmise_event::{Duration, StreamId};

use crate::catalog::{Change, RunOn, Statement, Timeline};

/// The timeline and reach of an order-dependent statement, which is all that a reader of its rows needs to know.
pub(super) type Upstream = (Arc<Timeline>, Duration);

/// What one statement inherits from the statements that it reads.
pub(super) struct Dependencies {
    pub(super) statement: Arc<Statement>,
    /// The maximum time from a source event to a row that depends on it: the statement's own reach, plus the maximum
    /// reach of its inputs.
    pub(super) reach: Duration,
    /// The nearest order-dependent statements that the statement reads, directly or through plain filters.
    pub(super) upstream: Vec<Upstream>,
    /// Whether any event can reach the statement. None can if all its inputs are paused or suspended.
    pub(super) is_reachable: bool,
}

/// Is called for each running, order-dependent statement that is added (1) or removed (-1).
type CountCallback<'a> = &'a mut dyn FnMut(&Dependencies, isize);

impl Dependencies {
    fn report(&self, delta: isize, count: CountCallback<'_>) {
        if self.statement.needs_order() && self.statement.status.is_running() {
            count(self, delta);
        }
    }
}

/// The dependencies of every statement in the catalog, except for source streams.
#[derive(Default)]
pub(super) struct DependencyGraph {
    by_id: HashMap<StreamId, Dependencies>,
    /// The statements that read another statement's rows.
    row_readers: BTreeSet<StreamId>,
}

impl DependencyGraph {
    /// Updates the graph. A statement whose dependencies are recomputed is reported to `count` as added and as removed.
    pub(super) fn apply(&mut self, change: &Change, count: CountCallback<'_>) {
        let mut added: Vec<_> = change.added.iter().filter(|statement| statement.query().is_some()).cloned().collect();
        // A replaced statement may have readers, so the dependencies of all deeper statements are recomputed too.
        let shallowest_replaced = added
            .iter()
            .filter(|statement| self.by_id.contains_key(&statement.id))
            .map(|statement| statement.timeline.depth)
            .min();
        for dropped in change.dropped() {
            self.remove(dropped.id, count);
        }
        if let Some(depth) = shallowest_replaced.filter(|_| !self.row_readers.is_empty()) {
            let added_ids: foldhash::HashSet<_> = added.iter().map(|statement| statement.id).collect();
            let deeper = self
                .row_readers
                .iter()
                .map(|id| &self.by_id[id].statement)
                .filter(|statement| statement.timeline.depth > depth && !added_ids.contains(&statement.id));
            added.extend(deeper.cloned());
            added.sort_by_key(|statement| statement.timeline.depth);
        }
        for statement in added {
            // The new entry is counted before the old one is removed, so that the timeline stays in use throughout.
            let dependencies = self.compute(statement);
            dependencies.report(1, count);
            self.remove(dependencies.statement.id, count);
            if dependencies.statement.timeline.depth > 1 {
                self.row_readers.insert(dependencies.statement.id);
            }
            self.by_id.insert(dependencies.statement.id, dependencies);
        }
    }

    fn remove(&mut self, id: StreamId, count: CountCallback<'_>) {
        if let Some(dependencies) = self.by_id.remove(&id) {
            dependencies.report(-1, count);
            self.row_readers.remove(&id);
        }
    }

    /// Computes a statement's dependencies from those of its inputs, which must be up to date.
    fn compute(&self, statement: Arc<Statement>) -> Dependencies {
        let mut max_input_reach = Duration::ZERO;
        let mut upstream = Vec::new();
        let mut is_reachable = false;
        for id in statement.event_inputs() {
            let Some(input) = self.by_id.get(&id) else {
                is_reachable = true; // The input is a source stream.
                continue;
            };
            if !input.statement.status.is_running() {
                continue;
            }
            is_reachable |= input.is_reachable;
            max_input_reach = max_input_reach.max(input.reach);
            if input.statement.needs_order() {
                upstream.push((input.statement.timeline.clone(), input.reach));
            } else {
                upstream.extend_from_slice(&input.upstream);
            }
        }
        upstream.sort();
        upstream.dedup();
        let own_reach = match statement.query().filter(|_| statement.needs_order()) {
            None => Duration::ZERO,
            Some(query) if statement.timeline.run_on == RunOn::SHARED => query.max_row_delay(),
            Some(query) => query.max_deadline(),
        };
        Dependencies { reach: max_input_reach.plus(own_reach), upstream, is_reachable, statement }
    }
}
