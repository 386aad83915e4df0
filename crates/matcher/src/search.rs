//! Finds, among the paths of merged histories in the shared buffer, those that `EMIT` prefers for each start.
//!
//! The preference between two suffixes from a node does not depend on what comes before the node. So one backward pass
//! visits each node once, and keeps there only the preferred suffix and any others that are more probable.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::sync::Arc;

use surmise_event::{Event, Timestamp};
use surmise_prob::round_probability;

use crate::shared_buffer::{History, Link, Node, start_id};
use crate::subscription::Subscriber;

/// A bound node, and the rest of one path from it to the end.
struct Suffix {
    node: Arc<Node>,
    /// The sequence number of the node's event.
    number: u64,
    /// The index in `Search::suffixes` of the rest of the path.
    next: Option<usize>,
    /// The probability of the next event and of the skips before it, or of the final skips if there is no next event.
    next_probability: f64,
    /// How many events the suffix has.
    length: usize,
    /// Equal for suffixes that have the same events, whatever their members.
    events_id: usize,
}

/// A suffix that is being carried back to the bound node before it.
#[derive(Clone, Copy)]
struct Candidate {
    /// An index into `Search::suffixes`, or `None` for the empty suffix.
    suffix: Option<usize>,
    /// The probability of the suffix's first event and of the skips before it. It is kept apart from the probability of
    /// the rest, so that a path's product is rounded just as it would be with no forks.
    first_probability: f64,
    rest_probability: f64,
}

impl Candidate {
    fn total_probability(&self) -> f64 {
        self.rest_probability * self.first_probability
    }
}

/// A candidate that has reached a node. In the heap, the latest node comes first, and one node's arrivals are adjacent.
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

/// A whole path, from a start to the end, whose probability reaches the confidence.
#[derive(Clone, Copy)]
pub(crate) struct Path {
    /// The index in `Search::suffixes` of the suffix that is the whole path.
    first: usize,
    /// The start id, as in `Run::start`.
    pub(crate) start: u64,
    /// The sequence number of the first event.
    pub(crate) number: u64,
    pub(crate) deadline: Timestamp,
    pub(crate) length: usize,
    pub(crate) probability: f64,
}

/// The result of one search, which `Search::of` runs.
#[derive(Default)]
pub(crate) struct Search {
    /// In order of first event, and then of preference.
    pub(crate) paths: Vec<Path>,
    /// The nodes visited, with the latest first.
    pub(crate) visited: Vec<Arc<Node>>,
    suffixes: Vec<Suffix>,
    /// For the event that is being visited, a sorted map from the `events_id` of a suffix to the `events_id` of that
    /// suffix with this event before it.
    events_ids: Vec<(Option<usize>, usize)>,
}

impl Search {
    /// Searches back from these histories. It leaves out the starts that have been emitted, or have expired by `now`.
    pub(crate) fn of<'a>(ends: impl Iterator<Item = &'a History>, subscriber: &Subscriber, now: Timestamp) -> Self {
        let mut search = Self::default();
        let mut arrivals = BinaryHeap::new();
        let mut unbeaten = Vec::new();
        let send = |arrivals: &mut BinaryHeap<Arrival>, node: Arc<Node>, candidate: Candidate| {
            if subscriber.is_live(&node, now)
                && subscriber.may_reach(node.max_probability * candidate.total_probability())
            {
                arrivals.push(Arrival { order: (node.rank(), Arc::as_ptr(&node)), node, candidate });
            }
        };
        for end in ends {
            let candidate = Candidate { suffix: None, first_probability: end.skip_probability, rest_probability: 1.0 };
            send(&mut arrivals, end.node.clone(), candidate);
        }
        while let Some(Arrival { order, node, candidate }) = arrivals.pop() {
            search.keep_unless_beaten(&mut unbeaten, candidate);
            // A node is visited only once all its arrivals are in.
            if arrivals.peek().is_some_and(|next| next.order == order) {
                continue;
            }
            for candidate in unbeaten.drain(..) {
                match &node.link {
                    Link::Fork { .. } => {
                        for (branch, skip_probability) in node.branches() {
                            let first_probability = candidate.first_probability * skip_probability;
                            send(&mut arrivals, branch, Candidate { first_probability, ..candidate });
                        }
                    }
                    Link::Bound { number, probability, before, .. } => {
                        let suffix = search.prepend(&node, *number, candidate);
                        let longer = Candidate {
                            suffix: Some(suffix),
                            first_probability: *probability,
                            rest_probability: candidate.total_probability(),
                        };
                        match before {
                            Some(before) => send(&mut arrivals, before.clone(), longer),
                            None => search.add_path(suffix, round_probability(longer.total_probability()), subscriber),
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

    /// Adds `new` to a node's candidates unless one of them beats it, and drops those that it beats. A candidate beats
    /// another if it is no worse in both preference and probability.
    fn keep_unless_beaten(&self, unbeaten: &mut Vec<Candidate>, new: Candidate) {
        let beats = |a: &Candidate, b: &Candidate| {
            a.total_probability() >= b.total_probability() && self.preference(a.suffix, b.suffix).is_le()
        };
        if !unbeaten.iter().any(|kept| beats(kept, &new)) {
            unbeaten.retain(|kept| !beats(&new, kept));
            unbeaten.push(new);
        }
    }

    /// Makes the suffix that has `node` before the candidate's suffix, and returns its index.
    fn prepend(&mut self, node: &Arc<Node>, number: u64, candidate: Candidate) -> usize {
        if self.suffixes.last().is_some_and(|last| last.number != number) {
            self.events_ids.clear();
        }
        let index = self.suffixes.len();
        let rest = candidate.suffix.map(|next| &self.suffixes[next]);
        let rest_id = rest.map(|rest| rest.events_id);
        let events_id = match self.events_ids.binary_search_by_key(&rest_id, |(rest_id, _)| *rest_id) {
            Ok(position) => self.events_ids[position].1,
            Err(position) => {
                self.events_ids.insert(position, (rest_id, index));
                index
            }
        };
        let length = 1 + rest.map_or(0, |rest| rest.length);
        let next = candidate.suffix;
        let next_probability = candidate.first_probability;
        self.suffixes.push(Suffix { node: node.clone(), number, next, next_probability, length, events_id });
        index
    }

    fn add_path(&mut self, first: usize, probability: f64, subscriber: &Subscriber) {
        let Suffix { ref node, number, length, .. } = self.suffixes[first];
        if probability >= subscriber.confidence {
            let start = start_id(number, node.member());
            let deadline = subscriber.deadline_of(node);
            self.paths.push(Path { first, start, number, deadline, length, probability });
        }
    }

    /// The suffix at index `first`, and then each shorter one on its path.
    fn suffixes_from(&self, first: Option<usize>) -> impl Iterator<Item = &Suffix> {
        let at = |index: Option<usize>| index.map(|index| &self.suffixes[index]);
        std::iter::successors(at(first), move |suffix| at(suffix.next))
    }

    /// Orders suffixes as `History::tie_break` orders histories, but from the front, so it stops at the first
    /// difference.
    fn preference(&self, a: Option<usize>, b: Option<usize>) -> Ordering {
        let (Some(ours), Some(theirs)) = (self.suffixes_from(a).next(), self.suffixes_from(b).next()) else {
            return b.cmp(&a);
        };
        let has_same_events = ours.events_id == theirs.events_id;
        let compare = |(a, b): (&Suffix, &Suffix)| {
            if has_same_events { a.node.member().cmp(&b.node.member()) } else { a.number.cmp(&b.number) }
        };
        theirs.length.cmp(&ours.length).then_with(|| {
            let pairs = self.suffixes_from(a).zip(self.suffixes_from(b)).take_while(|(a, b)| !std::ptr::eq(*a, *b));
            pairs.map(compare).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        })
    }

    pub(crate) fn first_node(&self, path: &Path) -> &Arc<Node> {
        &self.suffixes[path.first].node
    }

    /// The path's members and events, in order.
    pub(crate) fn events(&self, path: &Path) -> impl Iterator<Item = (usize, Event)> {
        self.suffixes_from(Some(path.first))
            .filter_map(|suffix| Some((suffix.node.member(), suffix.node.event()?.clone())))
    }

    /// Copies the path into a history with no forks, which shares only its first node with the original.
    pub(crate) fn history(&self, path: &Path, subscriber: &Subscriber) -> History {
        let first = &self.suffixes[path.first];
        let mut history = History { node: first.node.clone(), skip_probability: first.next_probability };
        for suffix in self.suffixes_from(first.next) {
            let Some(event) = suffix.node.event() else { continue };
            let counter = subscriber.counter_after(&history.node);
            let member = suffix.node.member();
            let probability = history.skip_probability;
            let node = Node::bound(Some(history.node), event.clone(), member, suffix.number, probability, counter);
            history = History { node, skip_probability: suffix.next_probability };
        }
        history
    }
}
