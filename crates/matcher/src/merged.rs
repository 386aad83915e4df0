//! Ends the runs that hold several starts: emits what `EMIT` chooses of their paths, and meets each start's deadline.

use std::sync::Arc;

use surmise_event::{Origin, Timestamp};
use surmise_lang::plan::Emit;

use crate::emit::{Family, Finished};
use crate::matcher::{Match, Matcher};
use crate::outcome::{Outcome, Parent};
use crate::runs::Run;
use crate::search::Search;
use crate::subscription::{Overrun, Subscriber, SubscriberKey};
use crate::trail::{Node, Trail};

/// A search at a deadline copies out up to one event for so many nodes that it has visited.
const VISITS_PER_COPY: usize = 16;

impl Matcher {
    /// Emits the rows of one key at one end, and removes the runs that these make useless.
    #[inline(never)]
    pub(crate) fn emit_chosen(
        &mut self,
        finished: &Finished,
        time: Timestamp,
        origin: Origin,
        found: &mut dyn FnMut(Match<'_>),
    ) {
        let owner = finished.subscriber;
        let subscriber = &self.subscribers[finished.subscriber];
        let tag = subscriber.tag;
        let pattern = &subscriber.automaton.pattern;
        let emit = pattern.emit;
        let mut search = Search::of(finished.rivals.iter().chain([&finished.trail]), subscriber, time);
        self.visits += search.visited.len() as u64;

        let ends_at_deadline = !finished.trail.node.is_numbered(self.clock);
        let mut chosen = std::mem::take(&mut search.paths);
        if ends_at_deadline && pattern.quiet_for.is_none() {
            chosen.retain(|path| path.deadline == time);
        }
        chosen.dedup_by_key(|path| path.number);
        match emit {
            Emit::Disjoint => chosen.truncate(1),
            Emit::Latest => chosen = Vec::from_iter(chosen.pop()),
            Emit::First | Emit::All => {}
        }

        let most = self.budget.within(subscriber.allowance).rows;
        let rows = subscriber.rows_at(self.clock) + chosen.len();
        self.subscribers[owner].rows_at_end = (self.clock, rows);
        if rows > most {
            return self.overrun(owner, Overrun::Rows(most));
        }
        let mut events = Vec::new();
        for path in &chosen {
            events.clear();
            events.extend(search.events(path));
            found(Match { tag, events: &events, probability: path.probability, time, origin, ends_at_deadline });
        }

        match (emit, &finished.family) {
            (Emit::First, _) => {
                chosen.iter().for_each(|path| search.first_node(path).mark_spent());
                // Later searches then stop short of all that this one has used up.
                let subscriber = &self.subscribers[owner];
                for node in search.visited.iter().rev().filter(|node| !node.is_first()) {
                    if node.predecessors().all(|before| !subscriber.is_live(&before, time)) {
                        node.mark_spent();
                    }
                }
                chosen.iter().for_each(|path| self.remove_spent(owner, path.start, time));
            }
            (Emit::Disjoint, Some(family)) if !chosen.is_empty() => {
                self.runs.remove_family(family, &mut self.subscribers);
            }
            _ => {}
        }
    }

    /// Removes the runs whose latest start this is, unless they have an earlier one that may still give a row.
    fn remove_spent(&mut self, owner: SubscriberKey, start: u64, now: Timestamp) {
        for key in self.runs.family(&Family::Start(owner, start)) {
            let Some(run) = self.runs.all.get(key) else { continue };
            if !has_live_start(&run.trail.node, &self.subscribers[owner], now, &mut self.visits) {
                self.runs.remove(key, &mut self.subscribers);
            }
        }
    }
}

/// Marks the nodes that have none, so that it does not look behind them again.
fn has_live_start(last: &Arc<Node>, subscriber: &Subscriber, now: Timestamp, visits: &mut u64) -> bool {
    let mut stack = Vec::from_iter(subscriber.is_live(last, now).then(|| last.clone()));
    while let Some(node) = stack.pop() {
        *visits += 1;
        if node.is_first() {
            return true;
        }
        match node.predecessors().filter(|before| subscriber.is_live(before, now)).last() {
            Some(before) => stack.extend([node, before]),
            None => node.mark_spent(),
        }
    }
    false
}

impl Outcome {
    /// Takes a run that holds several starts at the first of their deadlines, and returns the nodes visited.
    ///
    /// A search for every deadline would cost too much where matches are short. So the next starts get runs of their
    /// own, as far as this search pays for, and a copy of the run waits for the rest.
    #[inline(never)]
    pub(crate) fn split(&mut self, subscriber: &Subscriber, run: &Run, now: Timestamp) -> u64 {
        let search = Search::of(std::iter::once(&run.trail), subscriber, now);
        self.needs_order = true;
        let mut allowance = search.visited.len() / VISITS_PER_COPY;
        let copy = |trail: Trail, start: u64| Run {
            carried: run.carried.clone(),
            trail,
            start,
            filing: Default::default(),
            ..*run
        };
        for paths in search.paths.chunk_by(|a, b| a.deadline == b.deadline) {
            let events: usize = paths.iter().map(|path| path.length).sum();
            if paths[0].deadline == now {
                self.finish(subscriber, Parent::of(run), run.trail.clone());
            } else if events <= allowance {
                allowance -= events;
                self.born.extend(paths.iter().map(|path| copy(search.trail(path, subscriber), path.start)));
            } else {
                let mut rest = copy(run.trail.clone(), run.start);
                rest.carried.first_deadline = paths[0].deadline;
                self.born.push(rest);
                break;
            }
        }
        search.visited.len() as u64
    }
}
