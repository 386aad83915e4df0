//! Stands in for the catalog manager: passes changes to the nodes as the log stores them, and moves catch-ups on.

use std::collections::BTreeSet;
use std::sync::Arc;

use surmise_dataflow::records::{decode, encode};
use surmise_dataflow::{SOURCE_PLANS, due_steps};
use surmise_engine::{Catalog, Change, Environment};
use surmise_log::Log;

use super::Cluster;
use crate::changes::Edition;
use crate::check::Published;
use crate::faults::{CATCH_UP, LATER_ROUND};

/// How often catch-ups are looked at, in microseconds.
const STEP_INTERVAL: u64 = 20_000;

/// The change as `catalog` reads it back from the log.
fn stored(change: &Change, catalog: &Catalog) -> Change {
    let bytes = encode(&change.stored());
    catalog.restore_change(&decode(&bytes).expect("it was just encoded")).expect("it was proposed on this catalog")
}

impl Cluster {
    /// Makes a change that a user has asked for.
    pub(super) fn request(&mut self, change: &Change) {
        if !change.is_empty() {
            self.change_catalog(change);
            let checkpoint = Catalog::with_environment(Environment::Kafka { own_topics: Vec::new() });
            let program = stored(&self.catalog.as_change(), &checkpoint);
            // A barrier does not wait for a partition that is held up.
            let count = self.history.events.len();
            let earlier_events = (0..count).filter(|_| self.scenario.min_waiting_limit > count).collect();
            self.editions.push(Edition { program, earlier_events, acknowledged: None });
            if !std::mem::replace(&mut self.is_stepping, true) {
                self.after(STEP_INTERVAL, Self::take_due_steps);
            }
        }
    }

    fn change_catalog(&mut self, change: &Change) {
        let change = stored(change, &self.catalog);
        self.catalog.apply(&change);
        self.changes.push(Arc::new(change));
        let count = self.changes.len();
        for node in 0..self.nodes.len() {
            self.soon(move |cluster| {
                cluster.nodes[node].follow_catalog(&cluster.changes[..count]);
                cluster.wake(|host| host.node == node);
            });
        }
    }

    fn take_due_steps(&mut self) {
        self.observe_all();
        let (applied, now) = (self.applied_version(), self.wall_micros());
        let dispatched = self.dispatched_events();
        for edition in self.editions.iter_mut().filter(|edition| edition.acknowledged.is_none()) {
            if edition.program.version <= applied {
                edition.acknowledged = Some(now);
            } else {
                edition.earlier_events.extend(&dispatched);
            }
        }
        if let Some(steps) =
            due_steps(&self.catalog, self.observer.metadata(), self.observer.layout()).expect("no record is damaged")
        {
            self.faults.tally.note(CATCH_UP, steps.closed.len() as u64);
            self.faults.tally.note(LATER_ROUND, steps.extended.len() as u64);
            self.change_catalog(&self.catalog.propose_steps(steps));
        }
        self.is_stepping = applied < self.catalog.version() || self.catalog.catch_ups().next().is_some();
        if self.is_stepping {
            self.after(STEP_INTERVAL, Self::take_due_steps);
        }
    }

    /// The numbers of the events that the dispatchers' saved progress covers.
    fn dispatched_events(&self) -> BTreeSet<usize> {
        let is_dispatched = |event: &Published| {
            let (metadata, id) = (self.observer.metadata(), self.catalog.find(event.stream)?.id);
            let plan =
                SOURCE_PLANS.get(metadata, id).ok()?.filter(|it| it.partitions.len() as u32 > event.partition)?;
            Some(event.offset < plan.progress(metadata, id, event.partition).ok()?.offset)
        };
        (0..self.history.events.len()).filter(|&n| is_dispatched(&self.history.events[n]) == Some(true)).collect()
    }
}
