//! Finds, among the paths of merged runs, those that `EMIT` prefers for each start.
//!
//! The preference between two ways to go on from a node does not depend on what came before it. So one pass from
//! the end keeps at each node only the best suffix, and any that is worse but more probable. It visits a node once.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::sync::Arc;

use surmise_event::{Event, Timestamp};
use surmise_prob::reported;

use crate::subscription::Subscriber;
use crate::trail::{Link, Node, Trail, start_of};

/// A bound node, and the rest of a path through it.
struct Suffix {
    node: Arc<Node>,
    number: u64,
    next: Option<usize>,
    /// The chance of the next event and of all that is passed over before it, or before the end.
    next_chance: f64,
    length: usize,
    /// Equal for suffixes that have the same events, whatever their members.
    events_id: usize,
}

/// A suffix on its way to the bound node before it.
#[derive(Clone, Copy)]
struct Candidate {
    suffix: Option<usize>,
    /// The chance of its first event and of what is passed over before that, and the chance of the rest.
    /// They are kept apart so that a path's product is rounded as it would be with no forks.
    first_chance: f64,
    rest_chance: f64,
}

impl Candidate {
    fn chance(&self) -> f64 {
        self.rest_chance * self.first_chance
    }
}

/// A candidate that has reached a node. The latest node is the greatest.
struct Arrival {
    order: ((u64, u32), *const Node),
    node: Arc<Node>,
    candidate: Candidate,
}

impl Ord for Arrival {
    fn cmp(&self, other: &Self) -> Ordering {
        self.order.cmp(&other.order)
    }
}

impl PartialOrd for Arrival {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Arrival {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl Eq for Arrival {}

/// A whole path that reaches the confidence.
#[derive(Clone, Copy)]
pub(crate) struct Path {
    first: usize,
    /// As `Run::start`.
    pub(crate) start: u64,
    /// The number of its first event.
    pub(crate) number: u64,
    pub(crate) deadline: Timestamp,
    pub(crate) length: usize,
    pub(crate) probability: f64,
}

#[derive(Default)]
pub(crate) struct Search {
    /// In order of start, and then of preference.
    pub(crate) paths: Vec<Path>,
    /// The latest is first.
    pub(crate) visited: Vec<Arc<Node>>,
    suffixes: Vec<Suffix>,
    /// For the event at hand: the id of each sequence of events after it, and the id of both together. It is sorted.
    events_ids: Vec<(Option<usize>, usize)>,
}

impl Search {
    /// Leaves out the starts that have been emitted, or whose time has run out by `now`.
    pub(crate) fn of<'a>(ends: impl Iterator<Item = &'a Trail>, subscriber: &Subscriber, now: Timestamp) -> Self {
        let mut search = Self::default();
        let mut arrivals = BinaryHeap::new();
        let mut best = Vec::new();
        let send = |arrivals: &mut BinaryHeap<Arrival>, node: Arc<Node>, candidate: Candidate| {
            if subscriber.is_live(&node, now) && subscriber.may_reach(node.best * candidate.chance()) {
                arrivals.push(Arrival { order: (node.rank(), Arc::as_ptr(&node)), node, candidate });
            }
        };
        for end in ends {
            let candidate = Candidate { suffix: None, first_chance: end.passed_over, rest_chance: 1.0 };
            send(&mut arrivals, end.node.clone(), candidate);
        }
        while let Some(Arrival { order, node, candidate }) = arrivals.pop() {
            search.keep_unless_beaten(&mut best, candidate);
            if arrivals.peek().is_some_and(|next| next.order == order) {
                continue;
            }
            for candidate in best.drain(..) {
                match &node.link {
                    Link::Fork { .. } => node.branches().for_each(|(branch, passed_over)| {
                        let first_chance = candidate.first_chance * passed_over;
                        send(&mut arrivals, branch, Candidate { first_chance, ..candidate });
                    }),
                    Link::Bound { number, chance, before, .. } => {
                        let suffix = search.prepend(&node, *number, candidate);
                        let longer =
                            Candidate { suffix: Some(suffix), first_chance: *chance, rest_chance: candidate.chance() };
                        match before {
                            Some(before) => send(&mut arrivals, before.clone(), longer),
                            None => search.add_path(suffix, reported(longer.chance()), subscriber),
                        }
                    }
                }
            }
            search.visited.push(node);
        }
        let mut paths = std::mem::take(&mut search.paths);
        paths.sort_by(|a, b| a.number.cmp(&b.number).then_with(|| search.preference(Some(a.first), Some(b.first))));
        Self { paths, ..search }
    }

    fn keep_unless_beaten(&self, best: &mut Vec<Candidate>, new: Candidate) {
        let beats =
            |a: &Candidate, b: &Candidate| a.chance() >= b.chance() && self.preference(a.suffix, b.suffix).is_le();
        if !best.iter().any(|kept| beats(kept, &new)) {
            best.retain(|kept| !beats(&new, kept));
            best.push(new);
        }
    }

    fn prepend(&mut self, node: &Arc<Node>, number: u64, candidate: Candidate) -> usize {
        if self.suffixes.last().is_some_and(|last| last.number != number) {
            self.events_ids.clear();
        }
        let index = self.suffixes.len();
        let rest = candidate.suffix.map(|next| &self.suffixes[next]);
        let rest_id = rest.map(|rest| rest.events_id);
        let events_id = match self.events_ids.binary_search_by_key(&rest_id, |(rest_id, _)| *rest_id) {
            Ok(place) => self.events_ids[place].1,
            Err(place) => {
                self.events_ids.insert(place, (rest_id, index));
                index
            }
        };
        let length = 1 + rest.map_or(0, |rest| rest.length);
        let next = candidate.suffix;
        let next_chance = candidate.first_chance;
        self.suffixes.push(Suffix { node: node.clone(), number, next, next_chance, length, events_id });
        index
    }

    fn add_path(&mut self, first: usize, probability: f64, subscriber: &Subscriber) {
        let Suffix { ref node, number, length, .. } = self.suffixes[first];
        if probability >= subscriber.confidence {
            let start = start_of(number, node.member());
            let deadline = subscriber.deadline_of(node);
            self.paths.push(Path { first, start, number, deadline, length, probability });
        }
    }

    fn along(&self, first: Option<usize>) -> impl Iterator<Item = &Suffix> {
        let at = |index: Option<usize>| index.map(|index| &self.suffixes[index]);
        std::iter::successors(at(first), move |suffix| at(suffix.next))
    }

    /// As `Trail::tie_break`, but from the front, so that it stops at the first difference.
    fn preference(&self, a: Option<usize>, b: Option<usize>) -> Ordering {
        let (Some(ours), Some(theirs)) = (self.along(a).next(), self.along(b).next()) else { return b.cmp(&a) };
        let has_same_events = ours.events_id == theirs.events_id;
        let compare = |(a, b): (&Suffix, &Suffix)| match has_same_events {
            true => a.node.member().cmp(&b.node.member()),
            false => a.number.cmp(&b.number),
        };
        theirs.length.cmp(&ours.length).then_with(|| {
            let pairs = self.along(a).zip(self.along(b)).take_while(|(a, b)| !std::ptr::eq(*a, *b));
            pairs.map(compare).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        })
    }

    pub(crate) fn first_node(&self, path: &Path) -> &Node {
        &self.suffixes[path.first].node
    }

    /// Its members and events, in order.
    pub(crate) fn events(&self, path: &Path) -> impl Iterator<Item = (usize, Event)> {
        self.along(Some(path.first)).filter_map(|suffix| Some((suffix.node.member(), suffix.node.event()?.clone())))
    }

    /// A trail with this path alone. It shares only the first node.
    pub(crate) fn trail(&self, path: &Path, subscriber: &Subscriber) -> Trail {
        let first = &self.suffixes[path.first];
        let mut trail = Trail { node: first.node.clone(), passed_over: first.next_chance };
        for suffix in self.along(first.next) {
            let Some(event) = suffix.node.event() else { continue };
            let counter = subscriber.counter_after(&trail.node);
            let member = suffix.node.member();
            let chance = trail.passed_over;
            let node = Node::bound(Some(trail.node), event.clone(), member, suffix.number, chance, counter);
            trail = Trail { node, passed_over: suffix.next_chance };
        }
        trail
    }
}
