//! The graph of bound events behind the runs. Runs share their prefixes, and a fork stands for all the paths of
//! runs that were merged, so memory follows the events held and not their combinations.
//!
//! A fork's branches are weak: their subscriber owns them until their deadlines. A run that is forever renewed
//! by fresh starts therefore holds no more than one window of history.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use surmise_event::{Event, EventRef, Keepers, Timestamp, prefetch};

pub(crate) struct Node {
    /// Over all paths that end here: the latest first event, and the highest probability.
    pub(crate) latest_start: Timestamp,
    pub(crate) best: f64,
    /// How many events the path has, or `None` if there is a fork behind it.
    length: Option<u32>,
    pub(crate) link: Link,
}

pub(crate) enum Link {
    /// `chance` covers the event and all that was passed over since `before`.
    /// `number` counts the matcher's events, so it gives their order.
    Bound {
        event: Event,
        member: usize,
        number: u64,
        chance: f64,
        before: Option<Arc<Node>>,
    },
    Fork([(Weak<Node>, f64); 2]),
}

/// Where a run stands: its last node, and the chance that all it has passed over since was absent or harmless.
#[derive(Clone)]
pub(crate) struct Trail {
    pub(crate) node: Arc<Node>,
    pub(crate) passed_over: f64,
}

impl Node {
    #[inline]
    pub(crate) fn bound(before: Option<Arc<Node>>, event: Event, member: usize, number: u64, chance: f64) -> Arc<Self> {
        let (latest_start, best, length) = Self::measure(before.as_deref(), event.time(), chance);
        Arc::new(Self { latest_start, best, length, link: Link::Bound { event, member, number, chance, before } })
    }

    #[inline(always)]
    fn measure(before: Option<&Node>, time: Timestamp, chance: f64) -> (Timestamp, f64, Option<u32>) {
        match before {
            Some(node) => (node.latest_start, node.best * chance, node.length.map(|length| length.saturating_add(1))),
            None => (time, chance, Some(1)),
        }
    }

    pub(crate) fn is_numbered(&self, wanted: u64) -> bool {
        matches!(self.link, Link::Bound { number, .. } if number == wanted)
    }

    /// That of its event. A fork has none.
    pub(crate) fn time(&self) -> Option<Timestamp> {
        if let Link::Bound { event, .. } = &self.link { Some(event.time()) } else { None }
    }

    #[inline]
    pub(crate) fn prefetch_links(&self) {
        if let Link::Bound { event, before, .. } = &self.link {
            event.prefetch();
            before.as_deref().into_iter().for_each(prefetch);
        }
    }

    pub(crate) fn fork(branches: [(Weak<Node>, f64); 2], latest_start: Timestamp, best: f64) -> Arc<Self> {
        Arc::new(Self { latest_start, best, length: None, link: Link::Fork(branches) })
    }

    fn take_before(&mut self) -> Option<Arc<Node>> {
        match &mut self.link {
            Link::Bound { before, .. } => before.take(),
            Link::Fork(_) => None,
        }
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
    ) -> Trail {
        if let Some(mut spare) = self.0.pop_front()
            && let Some(node) = Arc::get_mut(&mut spare)
            && let Link::Bound { event: kept, member: its_member, number: its_number, chance: its_chance, before } =
                &mut node.link
        {
            (node.latest_start, node.best, node.length) = Node::measure(last.map(Arc::as_ref), event.time(), chance);
            (*its_member, *its_number, *its_chance, *before) = (member, number, chance, last.cloned());
            event.keep_in(kept, keepers);
            return Trail::at(spare);
        }
        Trail::at(Node::bound(last.cloned(), event.keep(), member, number, chance))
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

    /// How many events it has. With forks that is 0, since its branches are counted instead.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.node.length.unwrap_or(0) as usize
    }

    pub(crate) fn has_forks(&self) -> bool {
        self.node.length.is_none()
    }

    /// A trail with the paths of both. The caller must keep both nodes alive.
    pub(crate) fn merged(&self, other: &Self) -> Self {
        let branches = [self, other].map(|trail| (Arc::downgrade(&trail.node), trail.passed_over));
        Self::at(Node::fork(
            branches,
            self.node.latest_start.max(other.node.latest_start),
            self.best().max(other.best()),
        ))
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
                    Link::Bound { event, member, chance, before, .. } => {
                        path.push((*member, event.clone()));
                        after *= chance;
                        let Some(before) = before else {
                            path.reverse();
                            let goes_on = visit(Reached::Path(path, after));
                            path.reverse();
                            break goes_on;
                        };
                        node = before;
                    }
                    Link::Fork(branches) => {
                        let alive = branches
                            .iter()
                            .filter_map(|(node, chance)| Some((node.upgrade()?, after * chance, path.len())));
                        pending.extend(alive);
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
        other.node.length.cmp(&self.node.length).then_with(|| {
            let (mut by_events, mut by_members) = (Ordering::Equal, Ordering::Equal);
            let (mut ours, mut theirs) = (Some(&self.node), Some(&other.node));
            // Walking backwards, the last difference seen is the first in the match.
            while let Some((a, b)) = ours.zip(theirs).filter(|(a, b)| !Arc::ptr_eq(a, b))
                && let Link::Bound { number, member, before, .. } = &a.link
                && let Link::Bound { number: their_number, member: their_member, before: their_before, .. } = &b.link
            {
                by_events = number.cmp(their_number).then(by_events);
                by_members = member.cmp(their_member).then(by_members);
                (ours, theirs) = (before.as_ref(), their_before.as_ref());
            }
            by_events.then(by_members)
        })
    }
}
