//! Estimates the memory of each subscription's runs, and keeps one event from taking more than the node has room for.
//!
//! Measuring every run would slow them all, so a subscriber keeps the mean size of a sample.

use std::collections::BTreeMap;

use surmise_event::{StreamId, Value, estimate_bytes};

use crate::budget::Overrun;
use crate::matcher::Matcher;
use crate::runs::{Run, RunData, RunKey};
use crate::shared_buffer::{Link, MAX_SHORT_HISTORY, Node};
use crate::subscription::{Subscriber, Tag};

/// One in this many of a matcher's new runs is measured. It is prime, so that no cycle of events hides from it.
pub(crate) const SAMPLE_INTERVAL: u32 = 61;
/// A run's share of the indexes and timers, with their spare capacity.
const INDEX_BYTES: usize = 160;
/// An event that reaches fewer runs than this is not checked against the room.
pub(crate) const MIN_CHECKED_RUNS: usize = 4_096;

/// The mean memory of a subscriber's runs with their short histories, and of one node with its event.
#[derive(Clone, Copy, Default)]
pub(crate) struct RunSizes {
    run: f32,
    node: f32,
}

fn node_bytes(node: &Node) -> usize {
    size_of::<Node>() + 16 + node.event().map_or(0, |event| event.bytes())
}

/// A new sample's share of those that so many items have had.
fn weight(count: usize) -> f32 {
    1.0 / (1 + count / SAMPLE_INTERVAL as usize) as f32
}

impl Subscriber {
    #[inline(always)]
    pub(crate) fn has_no_sample(&self) -> bool {
        self.sizes.run == 0.0
    }

    /// Takes a new run into the means.
    #[cold]
    pub(crate) fn measure(&mut self, run: &Run) {
        let history = std::iter::successors(Some(&*run.history.node), |node| match &node.link {
            Link::Bound { before, .. } => before.as_deref(),
            Link::Fork { .. } => None,
        });
        let history_bytes: usize = history.take(MAX_SHORT_HISTORY as usize).map(node_bytes).sum();
        let value_bytes: usize = run.data.key.iter().chain(&run.data.registers).map(Value::heap_bytes).sum();
        let run_bytes = size_of::<Run>() + size_of::<RunData>() + INDEX_BYTES + value_bytes + history_bytes;
        self.sizes.run += (run_bytes as f32 - self.sizes.run) * weight(self.runs);
        self.measure_node(&run.history.node);
    }

    pub(crate) fn measure_node(&mut self, node: &Node) {
        if node.event().is_some() {
            let weight = if self.sizes.node == 0.0 { 1.0 } else { weight(self.extra_nodes()) };
            self.sizes.node += (node_bytes(node) as f32 - self.sizes.node) * weight;
        }
    }

    fn bytes(&self) -> u64 {
        (self.runs as f32 * self.sizes.run + self.extra_nodes() as f32 * self.sizes.node) as u64
    }
}

impl Matcher {
    /// The approximate memory of a statement's runs and side state. An event that several runs share counts for each.
    pub fn bytes_of(&self, statement: StreamId) -> u64 {
        let subscribers = (0..).map_while(|pattern| self.by_tag.get(&Tag { statement, pattern }));
        let side_state = self.side_states.get(&statement).map_or(0, estimate_bytes);
        side_state as u64 + subscribers.map(|&key| self.subscribers[key].bytes()).sum::<u64>()
    }

    /// Takes subscribers out of `reached` and records their overruns, the greatest first, until the runs that one
    /// event could make of the rest would fit in the room.
    #[cold]
    pub(crate) fn fit_in_room(&mut self, reached: &mut Vec<(RunKey, u32)>) {
        let room = self.meter.room();
        let size_of = |&(key, _): &(RunKey, u32)| {
            self.runs.all.get(key).map(|run| (run.subscriber, self.subscribers[run.subscriber].sizes.run as u64))
        };
        let step = reached.len() / 64;
        let mut needs = BTreeMap::<_, u64>::new();
        for (subscriber, bytes) in reached.iter().step_by(step).filter_map(size_of) {
            *needs.entry(subscriber).or_default() += bytes * step as u64;
        }
        while needs.values().sum::<u64>() > room
            && let Some((&greatest, _)) = needs.iter().max_by_key(|(_, bytes)| **bytes)
        {
            needs.remove(&greatest);
            reached.retain(|(key, _)| self.runs.all.get(*key).is_some_and(|run| run.subscriber != greatest));
            self.overrun(greatest, Overrun::Burst(room));
        }
    }
}
