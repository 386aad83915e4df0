//! A [`Subscription`] as the caller gives it, the shard that limits it, and the `Subscriber` that a
//! matcher keeps for it.
//!
//! A run is a partial match, and its history is a chain of nodes that hold its events. When runs are merged, a fork
//! node joins their histories, and the nodes that it points at are its branches.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slotmap::{SlotMap, new_key_type};
use smallvec::SmallVec;
use surmise_event::{Duration, EventRef, StreamId, Timestamp, Value, Version, key_hash};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Pattern, ReadColumns, StatementBudget};

use crate::automaton::{Automaton, MemberSet};
use crate::memory::RunSizes;
use crate::predicate_groups::Membership;
use crate::runs::Run;
use crate::shared_buffer::{History, Node, NodeCounter};

/// Merging does not sweep a subscriber's branches while it has fewer than this.
const MIN_BRANCHES_TO_SWEEP: usize = 64;

/// Identifies a subscription: a statement, and the index of one of that statement's patterns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tag {
    pub statement: StreamId,
    pub pattern: u8,
}

/// A request to find the matches of one pattern.
#[derive(Clone, Debug)]
pub struct Subscription {
    pub tag: Tag,
    pub pattern: Arc<Pattern>,
    /// The values of the constants that the pattern's expressions refer to by index.
    pub constants: Arc<[Value]>,
    /// The pattern's `WITHIN`: a run's deadline is this long after its first event.
    pub within: Duration,
    /// The minimum probability of a match that is reported.
    pub confidence: f64,
    /// Events stamped with an earlier catalog version are ignored.
    pub since: Version,
    /// The columns that the whole statement reads. They decide whether it sees a restricted event.
    pub read_columns: Arc<ReadColumns>,
    /// The statement's own `BUDGET`, which can only lower the matcher's.
    pub budget: StatementBudget,
}

/// The share of the keys that one matcher owns: the range with this index, of `count` equal ranges of key hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

impl Shard {
    /// The index of the shard, of `count`, that owns this hash.
    #[inline]
    pub fn index_of_hash(hash: u64, count: u32) -> u32 {
        ((u128::from(hash) * u128::from(count)) >> 64) as u32
    }

    /// The index of the shard, of `count`, that owns this key.
    #[inline]
    pub fn index_of_key<'a>(key: impl IntoIterator<Item = &'a Value>, count: u32) -> u32 {
        if count == 1 { 0 } else { Self::index_of_hash(key_hash(key), count) }
    }

    /// The empty key is always owned, because a statement with no key is given to only one shard.
    pub fn owns(self, key: &[Value]) -> bool {
        key.is_empty() || Self::index_of_key(key, self.count) == self.index
    }
}

new_key_type! { pub(crate) struct SubscriberKey; }

pub(crate) type Subscribers = SlotMap<SubscriberKey, Subscriber>;

/// A subscription inside a matcher: the fields of its [`Subscription`], its automaton, and the counts that its budget
/// limits.
pub(crate) struct Subscriber {
    pub(crate) tag: Tag,
    pub(crate) automaton: Arc<Automaton>,
    pub(crate) constants: Arc<[Value]>,
    pub(crate) within: Duration,
    pub(crate) confidence: f64,
    since: Version,
    pub(crate) read_columns: Arc<ReadColumns>,
    pub(crate) own_budget: StatementBudget,
    /// The subscriber's predicate group for each member that may start a run.
    pub(crate) memberships: SmallVec<[Membership; 1]>,
    /// How many runs it has.
    pub(crate) runs: usize,
    /// How many values its runs hold in `LIST` registers.
    listed_values: usize,

    /// The shared buffer's nodes that this subscriber's forks point at. Forks hold only weak references, so this queue
    /// keeps the nodes alive until their deadlines.
    pub(crate) branches: VecDeque<Arc<Node>>,
    /// The length of `branches` at which it is next swept.
    sweep_at: usize,
    /// Counts, for the budget, the nodes bound after a history that has a fork or more than `MAX_SHORT_HISTORY` events.
    /// It is `None` if no step can repeat more often than that.
    counter: Option<NodeCounter>,
    /// The sequence number of the latest event or deadline that gave rows, and how many it gave.
    pub(crate) latest_row_count: (u64, usize),
    pub(crate) sizes: RunSizes,
}

impl Subscriber {
    pub(crate) fn new(subscription: Subscription, automaton: Arc<Automaton>) -> Self {
        let Subscription { tag, constants, within, confidence, since, read_columns, budget: own_budget, pattern: _ } =
            subscription;
        let counter = automaton.has_long_repeat().then(NodeCounter::default);
        Self {
            tag,
            automaton,
            constants,
            within,
            confidence,
            since,
            read_columns,
            own_budget,
            memberships: SmallVec::new(),
            runs: 0,
            listed_values: 0,
            branches: VecDeque::new(),
            sweep_at: MIN_BRANCHES_TO_SWEEP,
            counter,
            latest_row_count: (0, 0),
            sizes: RunSizes::default(),
        }
    }

    /// Whether the event is neither from before the subscription, nor restricted to other statements.
    #[inline(always)]
    pub(crate) fn sees(&self, event: &EventRef<'_>) -> bool {
        event.header().version >= self.since && (!event.header().is_restricted() || self.sees_restricted(event))
    }

    #[cold]
    fn sees_restricted(&self, event: &EventRef<'_>) -> bool {
        event.admits(self.tag.statement, self.since, |column| self.read_columns.contains(event.stream(), column))
    }

    /// Whether the subscriber reads none of the bad values of a table's restricted entry.
    #[cold]
    pub(crate) fn reads_entry(&self, entry: &EventRef<'_>) -> bool {
        entry.admits(self.tag.statement, Version(0), |column| self.read_columns.contains(entry.stream(), column))
    }

    /// Makes every event look too old for the subscriber, so that none reaches its runs, and frees its branches.
    pub(crate) fn retire(&mut self) {
        self.since = Version(u64::MAX);
        self.branches = VecDeque::new();
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.since == Version(u64::MAX)
    }

    /// Adds a run to the accounts.
    #[inline(always)]
    pub(crate) fn add_run(&mut self, run: &Run) {
        self.runs += 1;
        if self.automaton.has_list_register {
            self.listed_values += self.automaton.listed_values(&run.data.registers);
        }
    }

    /// Takes a run out of the accounts.
    #[inline(always)]
    pub(crate) fn remove_run(&mut self, run: &Run) {
        self.runs -= 1;
        if self.automaton.has_list_register {
            self.listed_values -= self.automaton.listed_values(&run.data.registers);
        }
    }

    /// What the budget counts: the runs, their listed values, the branches, and the counted nodes of long histories.
    #[inline]
    pub(crate) fn state_size(&self) -> usize {
        self.runs + self.listed_values + self.extra_nodes()
    }

    /// The branches, and the counted nodes of long histories.
    #[inline]
    pub(crate) fn extra_nodes(&self) -> usize {
        self.branches.len() + self.counter.as_ref().map_or(0, |counter| Arc::strong_count(counter) - 1)
    }

    /// The counter for a node that is bound after `before`, or `None` while the history is short.
    #[inline(always)]
    pub(crate) fn counter_after(&self, before: &Node) -> Option<NodeCounter> {
        self.counter.as_ref().filter(|_| !before.is_short()).cloned()
    }

    /// How many rows the event or deadline with this sequence number has given so far.
    #[inline]
    pub(crate) fn rows_at(&self, sequence: u64) -> usize {
        let (latest, rows) = self.latest_row_count;
        if latest == sequence { rows } else { 0 }
    }

    /// A lower bound on the deadlines still to come for the run's starts. A merged run may have several first events.
    pub(crate) fn first_deadline_of(&self, run: &Run) -> Timestamp {
        if run.history.has_forks() { run.data.first_deadline } else { self.deadline_of(&run.history.node) }
    }

    /// When `WITHIN` runs out for the latest start behind the node.
    pub(crate) fn deadline_of(&self, node: &Node) -> Timestamp {
        node.latest_start.plus(self.within)
    }

    /// The time to which the run's timer is set.
    #[inline(always)]
    pub(crate) fn deadline_of_run(&self, run: &Run) -> Timestamp {
        match self.absence_deadline(run) {
            None if self.automaton.has_many_deadlines(run.state, &run.history) => run.data.first_deadline,
            None if !self.automaton.is_flat => self.deadline_outside_flat_pattern(run),
            None => self.deadline_of(&run.history.node),
            Some((own, others)) if others != 0 => own.max(self.deadline_of(&run.history.node)),
            Some((own, _)) => own,
        }
    }

    fn deadline_outside_flat_pattern(&self, run: &Run) -> Timestamp {
        if self.automaton.held == Some(run.state as usize) {
            // By then, every run with an earlier start has ended.
            return self.last_end_of(&run.history.node);
        }
        let step = self.automaton.states[run.state as usize].step.map(|step| &self.automaton.pattern.steps[step]);
        let scope = Scope { slots: &run.data.registers, ..Scope::over(&[], &self.constants) };
        match step.and_then(|step| step.latest_time.as_ref()).map(|latest| latest.value(&scope)) {
            Some(Value::Timestamp(latest)) => latest.min(self.deadline_of(&run.history.node)),
            _ => self.deadline_of(&run.history.node),
        }
    }

    /// For a run that waits out a `THEN NOT ... FOR`: when the `FOR` ends, and the other forbidden members, which are
    /// in force until `WITHIN` runs out instead.
    #[inline(always)]
    fn absence_deadline(&self, run: &Run) -> Option<(Timestamp, MemberSet)> {
        let pattern = &self.automaton.pattern;
        let states = &self.automaton.states;
        let length = pattern.absence_timeout.filter(|_| states[run.state as usize].has_own_deadline)?;
        // The `THEN NOT ... FOR` is always the last member.
        let other_forbidden = states[run.state as usize].forbidden & !(1 << (pattern.members.len() - 1));
        Some((run.history.node.time()?.plus(length), other_forbidden))
    }

    /// The members whose time has not run out for this run.
    pub(crate) fn members_in_time(&self, run: &Run, now: Timestamp) -> MemberSet {
        match self.absence_deadline(run) {
            Some((own, others)) if now > own => others,
            Some((_, others)) if now > self.deadline_of(&run.history.node) => !others,
            _ => MemberSet::MAX,
        }
    }

    /// The latest time at which a match through this node can end.
    pub(crate) fn last_end_of(&self, node: &Node) -> Timestamp {
        self.deadline_of(node).plus(self.automaton.pattern.absence_timeout.unwrap_or_default())
    }

    /// Whether a start behind this node may still give a row.
    pub(crate) fn is_live(&self, node: &Node, now: Timestamp) -> bool {
        !node.is_exhausted() && self.last_end_of(node) >= now
    }

    /// Whether a path with this probability, or this upper bound on it, may still reach the confidence. The slack is
    /// wider than any rounding error, so that only a completed match is tested exactly.
    pub(crate) fn may_reach(&self, probability: f64) -> bool {
        probability >= self.confidence * (1.0 - 1e-7)
    }

    /// Returns a history with the paths of both, and takes ownership of their last nodes as branches.
    pub(crate) fn fork(&mut self, older: &History, newer: &History, now: Timestamp) -> History {
        self.release_branches(now);
        if self.automaton.uses_search() && self.branches.len() >= self.sweep_at {
            self.sweep_branches(now);
        }
        self.add_branch(&older.node);
        self.add_branch(&newer.node);
        if newer.skip_probability == 1.0 {
            return older.merged(Some(&newer.node));
        }
        // Only a fork's first branch stores a skip probability, so `newer` needs a fork of its own to hold one.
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

    /// Drops every branch that has expired, or that no fork points at. The result does not depend on earlier sweeps.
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
        self.sweep_at = 2 * self.branches.len() + MIN_BRANCHES_TO_SWEEP;
    }

    /// Drops the expired branches at the front of the queue, which is far cheaper than a sweep.
    pub(crate) fn release_branches(&mut self, now: Timestamp) {
        while self.branches.front().is_some_and(|node| self.last_end_of(node) < now) {
            self.branches.pop_front();
        }
        if self.branches.capacity() > 4 * self.branches.len() + 64 {
            self.branches.shrink_to_fit();
        }
    }
}
