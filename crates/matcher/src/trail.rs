//! The graph of bound events behind the runs. Runs share their prefixes, and a fork stands for all the paths of
//! runs that were merged, so memory follows the events held and not their combinations.
//!
//! A fork's branches are weak: their subscriber owns them until their deadlines. A run that is forever renewed
//! by fresh starts therefore holds no more than one window of history.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use surmise_event::{Event, EventRef, Keepers, Timestamp, prefetch};

use crate::automaton::Members;

/// A run's own cost covers so many events. The budget counts each further one of a repetition.
pub(crate) const SHORT_TRAIL: u32 = 8;

/// Counts nodes by its references, so that a node is counted out wherever it is dropped.
pub(crate) type NodeCounter = Arc<()>;

/// Orders a first event among all, and differs for each key that it starts.
#[inline(always)]
pub(crate) fn start_of(number: u64, member: usize) -> u64 {
    number.wrapping_mul(Members::BITS.into()).wrapping_add(member as u64)
}

pub(crate) struct Node {
    /// Over all paths that end here: the latest first event, and the highest probability.
    pub(crate) latest_start: Timestamp,
    pub(crate) best: f64,
    /// With no forks, how many events the path has. For a fork, its place among those with its number.
    depth: u32,
    /// The member that bound its event.
    member: u8,
    has_forks: bool,
    /// Under `EMIT FIRST`: every start behind it is known to have had its row, or to have expired.
    is_spent: AtomicBool,
    /// Whether it is among its subscriber's branches.
    is_branch: AtomicBool,
    pub(crate) link: Link,
}

pub(crate) enum Link {
    /// `chance` covers the event and all that was passed over since `before`.
    /// `number` counts the matcher's events, so it gives their order.
    Bound { event: Event, number: u64, chance: f64, before: Option<Arc<Node>>, counter: Option<NodeCounter> },
    /// `passed_over` belongs to the first branch. `number` is that of the latest event behind it.
    Fork { branches: [Weak<Node>; 2], passed_over: f64, number: u64 },
}

/// Where a run stands: its last node, and the chance that all it has passed over since was absent or harmless.
#[derive(Clone)]
pub(crate) struct Trail {
    pub(crate) node: Arc<Node>,
    pub(crate) passed_over: f64,
}

impl Node {
    #[inline]
    pub(crate) fn bound(
        before: Option<Arc<Node>>,
        event: Event,
        member: usize,
        number: u64,
        chance: f64,
        counter: Option<NodeCounter>,
    ) -> Arc<Self> {
        let time = event.time();
        let mut node = Self::unmeasured(Link::Bound { event, number, chance, before, counter });
        node.measure(time, member);
        Arc::new(node)
    }

    #[inline(always)]
    fn unmeasured(link: Link) -> Self {
        Self {
            latest_start: Timestamp::BEGINNING,
            best: 0.0,
            depth: 0,
            member: 0,
            has_forks: false,
            is_spent: AtomicBool::new(false),
            is_branch: AtomicBool::new(false),
            link,
        }
    }

    /// Fills in what follows from a bound node's link.
    #[inline(always)]
    fn measure(&mut self, time: Timestamp, member: usize) {
        let Link::Bound { chance, before, .. } = &self.link else { return };
        let before = before.as_deref();
        self.latest_start = before.map_or(time, |node| node.latest_start);
        self.best = before.map_or(*chance, |node| node.best * chance);
        self.depth = before.map_or(1, |node| node.depth.saturating_add(1));
        self.has_forks = before.is_some_and(|node| node.has_forks);
        self.member = member as u8;
        self.is_spent = AtomicBool::new(false);
        self.is_branch = AtomicBool::new(false);
    }

    #[inline(always)]
    pub(crate) fn member(&self) -> usize {
        self.member.into()
    }

    #[inline(always)]
    pub(crate) fn is_short(&self) -> bool {
        !self.has_forks && self.depth <= SHORT_TRAIL
    }

    pub(crate) fn is_first(&self) -> bool {
        matches!(self.link, Link::Bound { before: None, .. })
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.is_spent.load(Relaxed)
    }

    pub(crate) fn mark_spent(&self) {
        self.is_spent.store(true, Relaxed);
    }

    pub(crate) fn is_branch(&self) -> bool {
        self.is_branch.load(Relaxed)
    }

    pub(crate) fn set_branch(&self, is_branch: bool) {
        self.is_branch.store(is_branch, Relaxed);
    }

    /// Greater than that of every node behind it.
    pub(crate) fn rank(&self) -> (u64, u32) {
        match self.link {
            Link::Bound { number, .. } => (number, 0),
            Link::Fork { number, .. } => (number, self.depth),
        }
    }

    /// Those of a fork that are still held, each with the chance of what it had passed over.
    pub(crate) fn branches(&self) -> impl Iterator<Item = (Arc<Node>, f64)> {
        let branches = match &self.link {
            Link::Fork { branches, passed_over, .. } => Some(branches.iter().zip([*passed_over, 1.0])),
            Link::Bound { .. } => None,
        };
        branches.into_iter().flatten().filter_map(|(branch, chance)| Some((branch.upgrade()?, chance)))
    }

    pub(crate) fn predecessors(&self) -> impl Iterator<Item = Arc<Node>> + use<> {
        let nodes = match &self.link {
            Link::Bound { before, .. } => [before.clone(), None],
            Link::Fork { branches, .. } => branches.each_ref().map(Weak::upgrade),
        };
        nodes.into_iter().flatten()
    }

    /// A fork has none.
    pub(crate) fn event(&self) -> Option<&Event> {
        if let Link::Bound { event, .. } = &self.link { Some(event) } else { None }
    }

    pub(crate) fn is_numbered(&self, wanted: u64) -> bool {
        matches!(self.link, Link::Bound { number, .. } if number == wanted)
    }

    /// That of its event. A fork has none.
    pub(crate) fn time(&self) -> Option<Timestamp> {
        self.event().map(|event| event.time())
    }

    #[inline]
    pub(crate) fn prefetch_links(&self) {
        if let Link::Bound { event, before, .. } = &self.link {
            event.prefetch();
            before.as_deref().into_iter().for_each(prefetch);
        }
    }

    pub(crate) fn fork(
        branches: [Option<&Arc<Node>>; 2],
        passed_over: f64,
        latest_start: Timestamp,
        best: f64,
    ) -> Arc<Self> {
        let (number, depth) = branches.iter().flatten().map(|branch| branch.rank()).max().unwrap_or_default();
        let branches = branches.map(|branch| branch.map_or(Weak::new(), Arc::downgrade));
        let mut node = Self::unmeasured(Link::Fork { branches, passed_over, number });
        node.latest_start = latest_start;
        node.best = best;
        node.depth = depth.saturating_add(1);
        node.has_forks = true;
        Arc::new(node)
    }

    /// Leaves it holding no other node, and uncounted.
    fn take_before(&mut self) -> Option<Arc<Node>> {
        let Link::Bound { before, counter, .. } = &mut self.link else { return None };
        *counter = None;
        before.take()
    }
}

/// A long repetition would overflow the stack if its nodes dropped one another.
impl Drop for Node {
    #[inline]
    fn drop(&mut self) {
        let mut before = self.take_before();
        while let Some(mut node) = before.and_then(Arc::into_inner) {
            before = node.take_before();
        }
    }
}

/// Nodes that no run needs any more, each with its event. Their memory is still in the cache, unlike the allocator's.
#[derive(Default)]
pub(crate) struct Spares(VecDeque<Arc<Node>>);

impl Spares {
    const MOST: usize = 256;

    #[inline]
    pub(crate) fn take_back(&mut self, trail: Option<Trail>) {
        let mut next = trail.map(|trail| trail.node);
        let is_sole = |node: &Arc<Node>| Arc::strong_count(node) == 1 && Arc::weak_count(node) == 0;
        while let Some(mut node) = next.take().filter(|node| self.0.len() < Self::MOST && is_sole(node))
            && let Link::Bound { event, before, .. } = &node.link
        {
            event.prefetch();
            // Getting it to change takes an atomic step, which waits for all earlier writes.
            if before.is_some() {
                next = Arc::get_mut(&mut node).and_then(Node::take_before);
            }
            self.0.push_back(node);
        }
    }

    /// As `Node::bound`.
    #[inline]
    pub(crate) fn bound(
        &mut self,
        last: Option<&Arc<Node>>,
        (event, keepers): (&EventRef<'_>, Keepers),
        member: usize,
        number: u64,
        chance: f64,
        counter: Option<NodeCounter>,
    ) -> Trail {
        if let Some(mut spare) = self.0.pop_front()
            && let Some(node) = Arc::get_mut(&mut spare)
            && let Link::Bound { event: kept, number: its_number, chance: its_chance, before, counter: its_counter } =
                &mut node.link
        {
            *its_number = number;
            *its_chance = chance;
            *before = last.cloned();
            *its_counter = counter;
            event.keep_in(kept, keepers);
            node.measure(event.time(), member);
            return Trail::at(spare);
        }
        Trail::at(Node::bound(last.cloned(), event.keep(), member, number, chance, counter))
    }
}

/// What a walk over the paths of a trail comes to.
pub(crate) enum Reached<'a> {
    /// The members and events in order, and the probability.
    Path(&'a [(usize, Event)], f64),
    DeadEnd,
}

impl Trail {
    pub(crate) fn at(node: Arc<Node>) -> Self {
        Self { node, passed_over: 1.0 }
    }

    /// The probability of its most probable path.
    #[inline]
    pub(crate) fn best(&self) -> f64 {
        self.node.best * self.passed_over
    }

    #[inline(always)]
    pub(crate) fn has_forks(&self) -> bool {
        self.node.has_forks
    }

    /// A trail with the paths of both. `other` must have passed nothing over. The caller must keep the nodes alive.
    pub(crate) fn merged(&self, other: Option<&Arc<Node>>) -> Self {
        let latest_start = self.node.latest_start.max(other.map_or(Timestamp::BEGINNING, |node| node.latest_start));
        let best = self.best().max(other.map_or(0.0, |node| node.best));
        Self::at(Node::fork([Some(&self.node), other], self.passed_over, latest_start, best))
    }

    /// Walks the paths that `is_viable` lets through, given a node and the chance of all that follows it.
    /// `visit` returns whether to go on. `path` is scratch space.
    pub(crate) fn walk(
        &self,
        path: &mut Vec<(usize, Event)>,
        is_viable: impl Fn(&Node, f64) -> bool,
        mut visit: impl FnMut(Reached<'_>) -> bool,
    ) {
        let mut pending = Vec::new();
        let mut next = Some((self.node.clone(), self.passed_over, 0));
        while let Some((head, mut after, depth)) = next.take().or_else(|| pending.pop()) {
            path.truncate(depth);
            let mut node = &*head;
            let goes_on = loop {
                if !is_viable(node, after) {
                    break visit(Reached::DeadEnd);
                }
                match &node.link {
                    Link::Bound { event, chance, before, .. } => {
                        path.push((node.member(), event.clone()));
                        after *= chance;
                        let Some(before) = before else {
                            path.reverse();
                            let goes_on = visit(Reached::Path(path, after));
                            path.reverse();
                            break goes_on;
                        };
                        node = before;
                    }
                    Link::Fork { .. } => {
                        pending.extend(node.branches().map(|(branch, chance)| (branch, after * chance, path.len())));
                        break true;
                    }
                }
            };
            if !goes_on {
                break;
            }
        }
        path.clear();
    }

    /// `EMIT`'s last word between trails with no forks: more events, then earlier events, then earlier members.
    /// `Less` is preferred. Binding the same further events to both does not change the answer.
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
