//! How long after a source's event each statement may still give a row, and whose rows it must wait for.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use surmise_event::{Duration, StreamId};

use crate::catalog::{Change, Statement, Timeline};

/// An order-dependent statement, as one that reads its rows sees it: its timeline and its reach.
pub(super) type Upstream = (Arc<Timeline>, Duration);

pub(super) struct Lineage {
    pub(super) statement: Arc<Statement>,
    /// Its own, after the longest of its inputs'.
    pub(super) reach: Duration,
    /// The nearest order-dependent statements that it reads, directly or through plain filters.
    pub(super) upstream: Vec<Upstream>,
    /// Whether any event can reach it. None can where all that it reads is paused or suspended.
    pub(super) is_fed: bool,
}

/// Is told of each running, order-dependent statement that comes (1) or goes (-1).
type Counter<'a> = &'a mut dyn FnMut(&Lineage, isize);

impl Lineage {
    fn report(&self, step: isize, count: Counter<'_>) {
        if self.statement.needs_order() && self.statement.status.is_running() {
            count(self, step);
        }
    }
}

#[derive(Default)]
pub(super) struct Lineages {
    all: HashMap<StreamId, Lineage>,
    /// Those that read another.
    deep: BTreeSet<StreamId>,
}

impl Lineages {
    pub(super) fn apply(&mut self, change: &Change, count: Counter<'_>) {
        let mut added: Vec<_> = change.added.iter().filter(|statement| statement.query().is_some()).cloned().collect();
        // A replaced statement may have readers, whose lineage then changes with it.
        let shallowest_replaced = added
            .iter()
            .filter(|statement| self.all.contains_key(&statement.id))
            .map(|statement| statement.timeline.depth)
            .min();
        for dropped in change.dropped() {
            self.remove(dropped.id, count);
        }
        if let Some(depth) = shallowest_replaced.filter(|_| !self.deep.is_empty()) {
            let named: foldhash::HashSet<_> = added.iter().map(|statement| statement.id).collect();
            let deeper = self
                .deep
                .iter()
                .map(|id| &self.all[id].statement)
                .filter(|statement| statement.timeline.depth > depth && !named.contains(&statement.id));
            added.extend(deeper.cloned());
            added.sort_by_key(|statement| statement.timeline.depth);
        }
        for statement in added {
            // The new one is counted first, so that its timeline is never without a statement.
            let lineage = self.trace(statement);
            lineage.report(1, count);
            self.remove(lineage.statement.id, count);
            self.deep.extend((lineage.statement.timeline.depth > 1).then_some(lineage.statement.id));
            self.all.insert(lineage.statement.id, lineage);
        }
    }

    fn remove(&mut self, id: StreamId, count: Counter<'_>) {
        if let Some(lineage) = self.all.remove(&id) {
            lineage.report(-1, count);
            self.deep.remove(&id);
        }
    }

    fn trace(&self, statement: Arc<Statement>) -> Lineage {
        let (mut longest, mut upstream) = (Duration::ZERO, Vec::new());
        let mut is_fed = false;
        for id in statement.inputs() {
            let Some(input) = self.all.get(&id) else {
                is_fed = true; // It is a source stream.
                continue;
            };
            if !input.statement.status.is_running() {
                continue;
            }
            is_fed |= input.is_fed;
            longest = longest.max(input.reach);
            match input.statement.needs_order() {
                true => upstream.push((input.statement.timeline.clone(), input.reach)),
                false => upstream.extend_from_slice(&input.upstream),
            }
        }
        upstream.sort();
        upstream.dedup();
        let own = statement.query().filter(|_| statement.needs_order()).map_or(Duration::ZERO, |query| query.reach());
        Lineage {
            reach: Duration::from_micros(longest.micros().saturating_add(own.micros())),
            upstream,
            is_fed,
            statement,
        }
    }
}
