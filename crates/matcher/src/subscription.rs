//! What the matcher is asked to look for, and what it keeps for each request.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slotmap::{SlotMap, new_key_type};
use smallvec::SmallVec;
use surmise_event::{Duration, StreamId, Timestamp, Value, Version, placement_hash};
use surmise_lang::plan::{Allowance, Pattern};

use crate::automaton::{Automaton, Members};
use crate::clusters::Seat;
use crate::runs::Run;
use crate::trail::{Node, NodeCounter, Trail};

/// Branches are not swept while they are fewer than this.
const MIN_SWEPT: usize = 64;

/// Names one of a statement's patterns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tag {
    pub statement: StreamId,
    pub pattern: u8,
}

#[derive(Clone, Debug)]
pub struct Subscription {
    pub tag: Tag,
    pub pattern: Arc<Pattern>,
    pub constants: Arc<[Value]>,
    pub within: Duration,
    pub confidence: f64,
    /// Events stamped with an earlier version are not its concern.
    pub since: Version,
    pub allowance: Allowance,
}

/// What one statement may cost before it is suspended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    /// Partial matches held at once.
    pub runs: usize,
    /// Rows from one event or one deadline.
    pub rows: usize,
}

impl Budget {
    #[inline]
    pub fn within(self, own: Allowance) -> Self {
        Self { runs: self.runs.min(own.runs as usize), rows: self.rows.min(own.rows as usize) }
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self { runs: 5_000_000, rows: 2_000_000 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Overrun {
    #[error(
        "it held more than {0} partial matches, windows, keys or listed values; narrow its conditions, its keys or the time that it waits"
    )]
    Runs(usize),
    #[error("one event or deadline would have given it more than {0} rows; choose among them with EMIT")]
    Rows(usize),
}

/// The range of keys that one matcher owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub row: u32,
    pub rows: u32,
}

impl Shard {
    #[inline]
    pub fn row_of_hash(hash: u64, rows: u32) -> u32 {
        ((u128::from(hash) * u128::from(rows)) >> 64) as u32
    }

    #[inline]
    pub fn row_of_key<'a>(key: impl IntoIterator<Item = &'a Value>, rows: u32) -> u32 {
        if rows == 1 { 0 } else { Self::row_of_hash(placement_hash(key), rows) }
    }

    /// A statement with no key is given to one row only, which then owns all of it.
    pub(crate) fn owns(self, key: &[Value]) -> bool {
        key.is_empty() || Self::row_of_key(key, self.rows) == self.row
    }
}

new_key_type! { pub(crate) struct SubscriberKey; }

pub(crate) type Subscribers = SlotMap<SubscriberKey, Subscriber>;

pub(crate) struct Subscriber {
    pub(crate) tag: Tag,
    pub(crate) automaton: Arc<Automaton>,
    pub(crate) constants: Arc<[Value]>,
    pub(crate) within: Duration,
    pub(crate) confidence: f64,
    pub(crate) since: Version,
    pub(crate) allowance: Allowance,
    /// One for each member of the first step.
    pub(crate) seats: SmallVec<[Seat; 1]>,
    pub(crate) runs: usize,

    /// Owns the branches of merged runs until their deadlines. Forks only point at them.
    pub(crate) branches: VecDeque<Arc<Node>>,
    /// How many branches it may have before they are next swept.
    sweep_at: usize,
    /// Counts the events that its long runs hold. `None` if its pattern has no long runs.
    counter: Option<NodeCounter>,
    /// The latest end at which it had rows, and how many.
    pub(crate) rows_at_end: (u64, usize),
}

impl Subscriber {
    pub(crate) fn new(subscription: Subscription, automaton: Arc<Automaton>) -> Self {
        let Subscription { tag, constants, within, confidence, since, allowance, pattern: _ } = subscription;
        let (seats, branches) = Default::default();
        let counter = automaton.has_long_repeat().then(NodeCounter::default);
        Self {
            tag,
            automaton,
            constants,
            within,
            confidence,
            since,
            allowance,
            seats,
            runs: 0,
            branches,
            sweep_at: MIN_SWEPT,
            counter,
            rows_at_end: (0, 0),
        }
    }

    /// No event reaches its runs from now on.
    pub(crate) fn retire(&mut self) {
        self.since = Version(u64::MAX);
        self.branches = VecDeque::new();
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.since == Version(u64::MAX)
    }

    #[inline]
    pub(crate) fn held(&self) -> usize {
        let repeats = self.counter.as_ref().map_or(0, |counter| Arc::strong_count(counter) - 1);
        self.runs + self.branches.len() + repeats
    }

    /// What counts a node that is bound after this one, if it is to be counted.
    #[inline(always)]
    pub(crate) fn counter_after(&self, before: &Node) -> Option<NodeCounter> {
        self.counter.as_ref().filter(|_| !before.is_short()).cloned()
    }

    /// How many rows it has had at this end.
    #[inline]
    pub(crate) fn rows_at(&self, end: u64) -> usize {
        if self.rows_at_end.0 == end { self.rows_at_end.1 } else { 0 }
    }

    /// No start of the run has an earlier deadline.
    pub(crate) fn first_deadline_of(&self, run: &Run) -> Timestamp {
        if run.trail.has_forks() { run.carried.first_deadline } else { self.deadline_of(&run.trail.node) }
    }

    pub(crate) fn deadline_of(&self, node: &Node) -> Timestamp {
        node.latest_start.plus(self.within)
    }

    #[inline(always)]
    pub(crate) fn deadline_of_run(&self, run: &Run) -> Timestamp {
        match self.quiet_until(run) {
            None if self.automaton.has_many_deadlines(run.state, &run.trail) => run.carried.first_deadline,
            None => self.deadline_of(&run.trail.node),
            Some((own, others)) if others != 0 => own.max(self.deadline_of(&run.trail.node)),
            Some((own, _)) => own,
        }
    }

    /// For a run that waits out a `FOR`: its end, and the forbidden members that go by `WITHIN` instead.
    #[inline(always)]
    fn quiet_until(&self, run: &Run) -> Option<(Timestamp, Members)> {
        let pattern = &self.automaton.pattern;
        let states = &self.automaton.states;
        let length = pattern.quiet_for.filter(|_| states[run.state as usize].has_own_deadline)?;
        let others = states[run.state as usize].forbidden & !(1 << (pattern.members.len() - 1));
        Some((run.trail.node.time()?.plus(length), others))
    }

    /// The members whose time has not run out for this run.
    pub(crate) fn members_in_time(&self, run: &Run, now: Timestamp) -> Members {
        match self.quiet_until(run) {
            Some((own, others)) if now > own => others,
            Some((_, others)) if now > self.deadline_of(&run.trail.node) => !others,
            _ => Members::MAX,
        }
    }

    /// The latest that a match through this node can end.
    pub(crate) fn last_end_of(&self, node: &Node) -> Timestamp {
        self.deadline_of(node).plus(self.automaton.pattern.quiet_for.unwrap_or_default())
    }

    /// Whether a start behind this node may still give a row.
    pub(crate) fn is_live(&self, node: &Node, now: Timestamp) -> bool {
        !node.is_spent() && self.last_end_of(node) >= now
    }

    /// Whether a path with this probability, or a bound on it, may still reach the confidence.
    /// The slack is wider than any rounding, so that only the finished match is judged exactly.
    pub(crate) fn may_reach(&self, probability: f64) -> bool {
        probability >= self.confidence * (1.0 - 1e-7)
    }

    /// A trail with the paths of both.
    pub(crate) fn fork(&mut self, older: &Trail, newer: &Trail, now: Timestamp) -> Trail {
        self.release_branches(now);
        if self.automaton.searches() && self.branches.len() >= self.sweep_at {
            self.sweep_branches(now);
        }
        self.add_branch(&older.node);
        self.add_branch(&newer.node);
        if newer.passed_over == 1.0 {
            return older.merged(Some(&newer.node));
        }
        // Only a fork's first branch has a chance of its own.
        let newer = newer.merged(None);
        self.add_branch(&newer.node);
        older.merged(Some(&newer.node))
    }

    pub(crate) fn add_branch(&mut self, node: &Arc<Node>) {
        if !node.is_branch() {
            node.set_branch(true);
            self.branches.push_back(node.clone());
        }
    }

    /// Drops every branch that has expired, or that no fork points at. What is left does not depend on earlier sweeps.
    #[cold]
    pub(crate) fn sweep_branches(&mut self, now: Timestamp) {
        // The latest are dropped first, since they hold the forks that point at earlier ones.
        for node in std::mem::take(&mut self.branches).into_iter().rev() {
            let is_needed = Arc::weak_count(&node) > 0 && self.last_end_of(&node) >= now;
            node.set_branch(is_needed);
            if is_needed {
                self.branches.push_front(node);
            }
        }
        self.sweep_at = 2 * self.branches.len() + MIN_SWEPT;
    }

    pub(crate) fn release_branches(&mut self, now: Timestamp) {
        while self.branches.front().is_some_and(|node| self.last_end_of(node) < now) {
            self.branches.pop_front();
        }
        if self.branches.capacity() > 4 * self.branches.len() + 64 {
            self.branches.shrink_to_fit();
        }
    }
}
