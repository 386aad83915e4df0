//! The shared buffer: the graph of the events that runs have bound. Each node points back at what came before it, and a
//! run's [`History`] points at its last node. Runs share their prefixes, and a fork stands for all the paths of runs
//! that were merged, so memory grows with the events held and not with their combinations.
//!
//! A fork holds weak references to its branches, which the subscriber owns until their deadlines. So a run that keeps
//! merging with new starts holds no more than one `WITHIN` of events.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use surmise_event::{Event, EventRef, ExpectedHolders, Timestamp, prefetch};

use crate::automaton::MemberSet;

/// A history of up to this many events is short, and costs no more than its run. The budget counts the nodes that a
/// repetition binds after a longer history.
pub(crate) const MAX_SHORT_HISTORY: u32 = 8;

/// Each counted node holds a clone, so the reference count falls by itself wherever a node is dropped.
pub(crate) type NodeCounter = Arc<()>;

/// The id of a start, from its event's sequence number and the member that bound it. Ids are in the order of their
/// events, and differ for each key under which one event starts a run.
#[inline(always)]
pub(crate) fn start_id(number: u64, member: usize) -> u64 {
    number.wrapping_mul(MemberSet::BITS.into()).wrapping_add(member as u64)
}

/// A bound event, or a fork that joins two histories.
pub(crate) struct Node {
    /// The time of the latest first event, over all paths that end here.
    pub(crate) latest_start: Timestamp,
    /// The highest probability of any path that ends here.
    pub(crate) max_probability: f64,
    /// For a path with no forks, its number of events. For a fork, its order among the forks with its sequence number.
    depth: u32,
    /// The member that bound the node's event.
    member: u8,
    /// Whether this node or any behind it is a fork.
    has_forks: bool,
    /// Under `EMIT FIRST`: whether every start behind the node is known to have given its row or to have expired.
    is_exhausted: AtomicBool,
    /// Whether the node is in its subscriber's `branches`.
    is_branch: AtomicBool,
    pub(crate) link: Link,
}

/// What a node holds, and what comes before it.
pub(crate) enum Link {
    /// An event with its sequence number. `probability` covers the event and all skips since the node `before`.
    Bound { event: Event, number: u64, probability: f64, before: Option<Arc<Node>>, counter: Option<NodeCounter> },
    /// Two alternative pasts. `skip_probability` is that of the first branch, and the second's is 1. `number` is the
    /// sequence number of the latest event behind the fork.
    Fork { branches: [Weak<Node>; 2], skip_probability: f64, number: u64 },
}

/// The events that a run has bound, as a pointer to the last of its nodes.
#[derive(Clone)]
pub(crate) struct History {
    pub(crate) node: Arc<Node>,
    /// The probability that the run has survived all the events that it has skipped since `node`.
    pub(crate) skip_probability: f64,
}

impl Node {
    /// The member and the sequence number of each event up to the latest fork, from the last event back.
    pub(crate) fn numbers_backwards(&self) -> impl Iterator<Item = (u8, u64)> + Clone {
        let mut next = Some(self);
        std::iter::from_fn(move || {
            let node = next?;
            let Link::Bound { number, before, .. } = &node.link else { return None };
            next = before.as_deref();
            Some((node.member, *number))
        })
    }

    /// Makes a node for an event that `member` has bound after the node `before`.
    #[inline]
    pub(crate) fn bound(
        before: Option<Arc<Node>>,
        event: Event,
        member: usize,
        number: u64,
        probability: f64,
        counter: Option<NodeCounter>,
    ) -> Arc<Self> {
        let time = event.time();
        let mut node = Self::blank(Link::Bound { event, number, probability, before, counter });
        node.derive_fields(time, member);
        Arc::new(node)
    }

    #[inline(always)]
    fn blank(link: Link) -> Self {
        Self {
            latest_start: Timestamp::BEGINNING,
            max_probability: 0.0,
            depth: 0,
            member: 0,
            has_forks: false,
            is_exhausted: AtomicBool::new(false),
            is_branch: AtomicBool::new(false),
            link,
        }
    }

    /// Sets a bound node's other fields from its link. `time` is its event's.
    #[inline(always)]
    fn derive_fields(&mut self, time: Timestamp, member: usize) {
        let Link::Bound { probability, before, .. } = &self.link else { return };
        let before = before.as_deref();
        self.latest_start = before.map_or(time, |node| node.latest_start);
        self.max_probability = before.map_or(*probability, |node| node.max_probability * probability);
        self.depth = before.map_or(1, |node| node.depth.saturating_add(1));
        self.has_forks = before.is_some_and(|node| node.has_forks);
        self.member = member as u8;
        self.is_exhausted = AtomicBool::new(false);
        self.is_branch = AtomicBool::new(false);
    }

    #[inline(always)]
    pub(crate) fn member(&self) -> usize {
        self.member.into()
    }

    #[inline(always)]
    pub(crate) fn is_short(&self) -> bool {
        !self.has_forks && self.depth <= MAX_SHORT_HISTORY
    }

    /// Whether the node is a start.
    pub(crate) fn is_first(&self) -> bool {
        matches!(self.link, Link::Bound { before: None, .. })
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.is_exhausted.load(Relaxed)
    }

    pub(crate) fn mark_exhausted(&self) {
        self.is_exhausted.store(true, Relaxed);
    }

    pub(crate) fn is_branch(&self) -> bool {
        self.is_branch.load(Relaxed)
    }

    pub(crate) fn set_branch(&self, is_branch: bool) {
        self.is_branch.store(is_branch, Relaxed);
    }

    /// A sort key that is greater than that of every node behind this one.
    pub(crate) fn rank(&self) -> (u64, u32) {
        match self.link {
            Link::Bound { number, .. } => (number, 0),
            Link::Fork { number, .. } => (number, self.depth),
        }
    }

    /// A fork's branches that are still alive, each with its skip probability. A bound node has none.
    pub(crate) fn branches(&self) -> impl Iterator<Item = (Arc<Node>, f64)> {
        let branches = match &self.link {
            Link::Fork { branches, skip_probability, .. } => Some(branches.iter().zip([*skip_probability, 1.0])),
            Link::Bound { .. } => None,
        };
        branches.into_iter().flatten().filter_map(|(branch, probability)| Some((branch.upgrade()?, probability)))
    }

    pub(crate) fn predecessors(&self) -> impl Iterator<Item = Arc<Node>> + use<> {
        let nodes = match &self.link {
            Link::Bound { before, .. } => [before.clone(), None],
            Link::Fork { branches, .. } => branches.each_ref().map(Weak::upgrade),
        };
        nodes.into_iter().flatten()
    }

    /// The node's event, or `None` for a fork.
    pub(crate) fn event(&self) -> Option<&Event> {
        if let Link::Bound { event, .. } = &self.link { Some(event) } else { None }
    }

    /// Whether the node binds the event with this sequence number.
    pub(crate) fn has_number(&self, expected: u64) -> bool {
        matches!(self.link, Link::Bound { number, .. } if number == expected)
    }

    /// The time of the node's event, or `None` for a fork.
    pub(crate) fn time(&self) -> Option<Timestamp> {
        self.event().map(|event| event.time())
    }

    #[inline]
    pub(crate) fn prefetch_links(&self) {
        if let Link::Bound { event, before, .. } = &self.link {
            event.prefetch();
            if let Some(before) = before.as_deref() {
                prefetch(before);
            }
        }
    }

    pub(crate) fn fork(
        branches: [Option<&Arc<Node>>; 2],
        skip_probability: f64,
        latest_start: Timestamp,
        max_probability: f64,
    ) -> Arc<Self> {
        let (number, depth) = branches.iter().flatten().map(|branch| branch.rank()).max().unwrap_or_default();
        let branches = branches.map(|branch| branch.map_or(Weak::new(), Arc::downgrade));
        let mut node = Self::blank(Link::Fork { branches, skip_probability, number });
        node.latest_start = latest_start;
        node.max_probability = max_probability;
        node.depth = depth.saturating_add(1);
        node.has_forks = true;
        Arc::new(node)
    }

    /// Detaches and returns the node before a bound node, and stops counting this one for the budget.
    fn take_before(&mut self) -> Option<Arc<Node>> {
        let Link::Bound { before, counter, .. } = &mut self.link else { return None };
        *counter = None;
        before.take()
    }
}

/// Drops a chain in a loop, since recursion would overflow the stack on a long repetition.
impl Drop for Node {
    #[inline]
    fn drop(&mut self) {
        let mut before = self.take_before();
        while let Some(mut node) = before.and_then(Arc::into_inner) {
            before = node.take_before();
        }
    }
}

/// Nodes that no run needs any more, kept with their events for reuse. Unlike newly allocated memory, theirs is
/// probably still in the processor's cache.
#[derive(Default)]
pub(crate) struct NodePool(VecDeque<Arc<Node>>);

impl NodePool {
    const MAX_LEN: usize = 256;

    /// Takes the nodes at the end of a history that nothing else points at, as far as the pool has room.
    #[inline]
    pub(crate) fn recycle(&mut self, history: Option<History>) {
        let mut next = history.map(|history| history.node);
        let is_sole = |node: &Arc<Node>| Arc::strong_count(node) == 1 && Arc::weak_count(node) == 0;
        while let Some(mut node) = next.take().filter(|node| self.0.len() < Self::MAX_LEN && is_sole(node))
            && let Link::Bound { event, before, .. } = &node.link
        {
            event.prefetch();
            // `Arc::get_mut` is an atomic operation that waits for earlier writes, so it is avoided where possible.
            if before.is_some() {
                next = Arc::get_mut(&mut node).and_then(Node::take_before);
            }
            self.0.push_back(node);
        }
    }

    /// Does what `Node::bound` does, in a recycled node if there is one, and returns the history that ends there. The
    /// event comes with the hint that `EventRef::store_in` needs.
    #[inline]
    pub(crate) fn bound(
        &mut self,
        last: Option<&Arc<Node>>,
        (event, holders): (&EventRef<'_>, ExpectedHolders),
        member: usize,
        number: u64,
        probability: f64,
        counter: Option<NodeCounter>,
    ) -> History {
        if let Some(mut spare) = self.0.pop_front()
            && let Some(node) = Arc::get_mut(&mut spare)
            && let Link::Bound {
                event: old_event,
                number: old_number,
                probability: old_probability,
                before,
                counter: old_counter,
            } = &mut node.link
        {
            *old_number = number;
            *old_probability = probability;
            *before = last.cloned();
            *old_counter = counter;
            event.store_in(old_event, holders);
            node.derive_fields(event.time(), member);
            return History::at(spare);
        }
        History::at(Node::bound(last.cloned(), event.to_event(), member, number, probability, counter))
    }
}

/// What `History::walk` gives its visitor.
pub(crate) enum WalkItem<'a> {
    /// A whole path: its members and events in order, and its probability.
    Path(&'a [(usize, Event)], f64),
    /// A path that was abandoned at a node that is not viable.
    DeadEnd,
}

impl History {
    pub(crate) fn at(node: Arc<Node>) -> Self {
        Self { node, skip_probability: 1.0 }
    }

    /// The probability of the history's most probable path.
    #[inline]
    pub(crate) fn max_probability(&self) -> f64 {
        self.node.max_probability * self.skip_probability
    }

    #[inline(always)]
    pub(crate) fn has_forks(&self) -> bool {
        self.node.has_forks
    }

    /// Returns a history that forks into this one and `other`, whose skip probability must be 1. The fork's references
    /// are weak, so the caller must keep both nodes alive.
    pub(crate) fn merged(&self, other: Option<&Arc<Node>>) -> Self {
        let latest_start = self.node.latest_start.max(other.map_or(Timestamp::BEGINNING, |node| node.latest_start));
        let max_probability = self.max_probability().max(other.map_or(0.0, |node| node.max_probability));
        Self::at(Node::fork([Some(&self.node), other], self.skip_probability, latest_start, max_probability))
    }

    /// Enumerates the history's paths, depth first from the end. `is_viable` gets each node and the probability of all
    /// that follows it, and may cut the path off. `visit` returns whether to continue. `path` is scratch space.
    pub(crate) fn walk(
        &self,
        path: &mut Vec<(usize, Event)>,
        is_viable: impl Fn(&Node, f64) -> bool,
        mut visit: impl FnMut(WalkItem<'_>) -> bool,
    ) {
        let mut pending = Vec::new();
        let mut next = Some((self.node.clone(), self.skip_probability, 0));
        while let Some((head, mut rest_probability, depth)) = next.take().or_else(|| pending.pop()) {
            path.truncate(depth);
            let mut node = &*head;
            let should_continue = loop {
                if !is_viable(node, rest_probability) {
                    break visit(WalkItem::DeadEnd);
                }
                match &node.link {
                    Link::Bound { event, probability, before, .. } => {
                        path.push((node.member(), event.clone()));
                        rest_probability *= probability;
                        let Some(before) = before else {
                            path.reverse();
                            let should_continue = visit(WalkItem::Path(path, rest_probability));
                            path.reverse();
                            break should_continue;
                        };
                        node = before;
                    }
                    Link::Fork { .. } => {
                        pending.extend(
                            node.branches()
                                .map(|(branch, probability)| (branch, rest_probability * probability, path.len())),
                        );
                        break true;
                    }
                }
            };
            if !should_continue {
                break;
            }
        }
        path.clear();
    }

    /// Orders two histories with no forks where their starts do not decide. `EMIT` prefers more events, then earlier
    /// events, and then earlier members, and the preferred one is `Less`. Binding the same further events to both does
    /// not change the answer.
    pub(crate) fn tie_break(&self, other: &Self) -> Ordering {
        other.node.depth.cmp(&self.node.depth).then_with(|| {
            let mut by_events = Ordering::Equal;
            let mut by_members = Ordering::Equal;
            let mut ours = Some(&self.node);
            let mut theirs = Some(&other.node);
            // Walking backwards, the last difference seen is the first in the match.
            while let Some((a, b)) = ours.zip(theirs).filter(|(a, b)| !Arc::ptr_eq(a, b))
                && let Link::Bound { number, before, .. } = &a.link
                && let Link::Bound { number: their_number, before: their_before, .. } = &b.link
            {
                by_events = number.cmp(their_number).then(by_events);
                by_members = a.member.cmp(&b.member).then(by_members);
                ours = before.as_ref();
                theirs = their_before.as_ref();
            }
            by_events.then(by_members)
        })
    }
}
