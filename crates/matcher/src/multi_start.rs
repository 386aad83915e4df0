//! Completes the merged runs that stand for several starts, where the automaton uses a search. It reports the paths
//! that `EMIT` chooses, and splits such a run when the deadline of one of its starts comes.

use std::sync::Arc;

use surmise_event::{Origin, Timestamp};
use surmise_lang::plan::Emit;

use crate::budget::Overrun;
use crate::emit::{CompletedRun, EmitGroup};
use crate::matcher::{Match, Matcher, RunState};
use crate::pending::{Parent, PendingChanges};
use crate::runs::{Run, Runs};
use crate::search::Search;
use crate::shared_buffer::{History, Node};
use crate::subscription::{Subscriber, SubscriberKey};

/// A split may copy one event into a new run for every this many nodes that its search visited.
const VISITS_PER_COPY: usize = 16;

impl Matcher {
    /// Reports the matches that `EMIT` chooses for one key at one event or deadline, and removes the runs that they
    /// end.
    #[inline(never)]
    pub(crate) fn emit_chosen(
        &mut self,
        completed: &CompletedRun,
        time: Timestamp,
        origin: Origin,
        on_match: &mut dyn FnMut(Match<'_>),
    ) {
        let subscriber_key = completed.subscriber;
        let subscriber = &self.subscribers[completed.subscriber];
        let tag = subscriber.tag;
        let pattern = &subscriber.automaton.pattern;
        let emit = pattern.emit;
        let mut search = Search::of(completed.rivals.iter().chain([&completed.history]), subscriber, time);
        self.visits += search.visited.len() as u64;

        let ends_at_deadline = !completed.history.node.has_number(self.sequence);
        let mut chosen = std::mem::take(&mut search.paths);
        if ends_at_deadline && pattern.absence_timeout.is_none() {
            chosen.retain(|path| path.deadline == time);
        }
        // The paths are in order of first event and then of preference, so this keeps the best path of each start.
        chosen.dedup_by_key(|path| path.number);
        match emit {
            Emit::Disjoint => chosen.truncate(1),
            Emit::Latest => chosen = Vec::from_iter(chosen.pop()),
            Emit::First | Emit::All => {}
        }

        let max = self.budget.limited_by(subscriber.own_budget).rows;
        let rows = subscriber.rows_at(self.sequence) + chosen.len();
        self.subscribers[subscriber_key].latest_row_count = (self.sequence, rows);
        if rows > max {
            self.overrun(subscriber_key, Overrun::Rows(max));
            return;
        }
        let mut events = Vec::new();
        for path in &chosen {
            events.clear();
            events.extend(search.events(path));
            let (probability, state) = (path.probability, RunState::Matched);
            on_match(Match { tag, events: &events, probability, time, origin, ends_at_deadline, state });
        }

        match (emit, &completed.emit_group) {
            (Emit::First, Some(emit_group)) => {
                for path in &chosen {
                    self.runs.mark_exhausted(search.first_node(path));
                }
                // Marking the nodes with no live start behind them lets later searches stop there.
                let subscriber = &self.subscribers[subscriber_key];
                for node in search.visited.iter().rev().filter(|node| !node.is_first()) {
                    if node.predecessors().all(|before| !subscriber.is_live(&before, time)) {
                        self.runs.mark_exhausted(node);
                    }
                }
                for path in &chosen {
                    self.remove_exhausted(subscriber_key, &emit_group.of_start(path.start), time);
                }
            }
            (Emit::Disjoint, Some(emit_group)) if !chosen.is_empty() => {
                self.runs.remove_emit_group(emit_group, &mut self.subscribers);
            }
            _ => {}
        }
    }

    /// Removes the runs of an emit group, unless they have an earlier start that may still give a row.
    fn remove_exhausted(&mut self, subscriber_key: SubscriberKey, group: &EmitGroup, now: Timestamp) {
        for key in self.runs.emit_group(group) {
            let Some(run) = self.runs.all.get(key) else { continue };
            let last = run.history.node.clone();
            if !has_live_start(last, &self.subscribers[subscriber_key], now, &mut self.runs, &mut self.visits) {
                self.runs.remove(key, &mut self.subscribers);
            }
        }
    }
}

/// Whether a start that may still give a row lies behind `last`. The nodes that prove to have none are marked as
/// exhausted, so that they are not searched again.
fn has_live_start(last: Arc<Node>, subscriber: &Subscriber, now: Timestamp, runs: &mut Runs, visits: &mut u64) -> bool {
    let mut stack = Vec::from_iter(Some(last).filter(|last| subscriber.is_live(last, now)));
    while let Some(node) = stack.pop() {
        *visits += 1;
        if node.is_first() {
            return true;
        }
        match node.predecessors().filter(|before| subscriber.is_live(before, now)).last() {
            Some(before) => stack.extend([node, before]),
            None => runs.mark_exhausted(&node),
        }
    }
    false
}

impl PendingChanges {
    /// Handles a run with several starts at the earliest of their deadlines: stages the matches that are due, and new
    /// runs for the other starts. Returns how many nodes the search visited.
    ///
    /// A search at every deadline would cost too much where matches are short. So the next starts get runs of their
    /// own, as many as `VISITS_PER_COPY` allows, and a copy of the merged run waits for the rest.
    #[inline(never)]
    pub(crate) fn split(&mut self, subscriber: &Subscriber, run: &Run, now: Timestamp) -> u64 {
        let search = Search::of(std::iter::once(&run.history), subscriber, now);
        self.needs_sort = true;
        let mut own_budget = search.visited.len() / VISITS_PER_COPY;
        let copy = |history: History, start: u64| Run {
            data: run.data.clone(),
            history,
            start,
            handles: Default::default(),
            ..*run
        };
        for paths in search.paths.chunk_by(|a, b| a.deadline == b.deadline) {
            let events: usize = paths.iter().map(|path| path.length).sum();
            if paths[0].deadline == now {
                self.complete(subscriber, Parent::of(run), run.history.clone());
            } else if events <= own_budget {
                own_budget -= events;
                self.new_runs.extend(paths.iter().map(|path| copy(search.history(path, subscriber), path.start)));
            } else {
                let mut rest = copy(run.history.clone(), run.start);
                rest.data.first_deadline = paths[0].deadline;
                self.new_runs.push(rest);
                break;
            }
        }
        search.visited.len() as u64
    }
}
