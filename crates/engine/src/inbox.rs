//! Holds events until a time mark passes them.
//! Invariant: they leave in the contract's order, however they came. Each partition's events queue up while they come
//! in order, so only the first of each queue, and those that came out of turn, are in the heap.
//!
//! That order is by time and then by origin. Of one origin, the origin itself is first, and the rows that it completed
//! follow by rank. Within one stream, that is the order in which [`Order`] sorts.

use std::cmp::Ordering;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};

use foldhash::HashMap;
use surmise_event::{Event, Order, StreamId, Timestamp};

use crate::rank::{Rank, Ranks};

/// The earliest is at the top.
struct Candidate {
    /// The event's, so that most comparisons need not read it.
    time: Timestamp,
    event: Event,
    /// That of the event's stream.
    rank: Rank,
    /// The queue that it is the first of.
    queue: Option<u32>,
}

impl Candidate {
    /// Orders the event among the others of its time and origin.
    fn turn_in_origin(&self) -> impl Ord {
        let Order { stream, origin, tie, .. } = *self.event.order();
        (stream != origin.source, self.rank, stream, tie)
    }
}

impl Ord for Candidate {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other
            .time
            .cmp(&self.time)
            .then_with(|| other.event.order().origin.cmp(&self.event.order().origin))
            .then_with(|| other.turn_in_origin().cmp(&self.turn_in_origin()))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Candidate {}

#[derive(Default)]
struct Queue {
    rank: Rank,
    /// `None` if it is empty.
    last: Option<Order>,
    behind_the_first: VecDeque<Event>,
}

#[derive(Default)]
pub(crate) struct Inbox {
    heap: BinaryHeap<Candidate>,
    queues: Vec<Queue>,
    by_partition: HashMap<(StreamId, u32), u32>,
    ranks: Ranks,
    len: usize,
}

impl Inbox {
    pub(crate) fn new(ranks: Ranks) -> Self {
        Self { ranks, ..Self::default() }
    }

    #[inline]
    pub(crate) fn push(&mut self, event: Event) {
        let order = *event.order();
        let place = *self.by_partition.entry((order.stream, order.origin.partition)).or_insert_with(|| {
            self.queues.push(Queue { rank: self.ranks.of(order.stream), ..Queue::default() });
            self.queues.len() as u32 - 1
        });
        let queue = &mut self.queues[place as usize];
        self.len += 1;
        if queue.last.is_some_and(|last| last > order) {
            return self.heap.push(Candidate { time: order.time, event, rank: queue.rank, queue: None });
        }
        match queue.last.replace(order) {
            Some(_) => queue.behind_the_first.push_back(event),
            None => self.heap.push(Candidate { time: order.time, event, rank: queue.rank, queue: Some(place) }),
        }
    }

    /// If it may hold rows, `limit` must be the start of an instant.
    #[inline]
    pub(crate) fn pop_before(&mut self, limit: &Order) -> Option<Event> {
        let mut first = self.heap.peek_mut().filter(|first| first.event.order() < limit)?;
        self.len -= 1;
        if let Some(queue) = first.queue.map(|place| &mut self.queues[place as usize]) {
            if let Some(next) = queue.behind_the_first.pop_front() {
                first.time = next.time();
                return Some(std::mem::replace(&mut first.event, next));
            }
            queue.last = None;
            queue.behind_the_first.shrink_to(4_096);
        }
        Some(PeekMut::pop(first).event)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn events(&self) -> impl Iterator<Item = &Event> {
        let queued = self.queues.iter().flat_map(|queue| &queue.behind_the_first);
        self.heap.iter().map(|candidate| &candidate.event).chain(queued)
    }

    pub(crate) fn forget(&mut self, stream: StreamId) {
        let old = std::mem::replace(self, Self::new(self.ranks.clone()));
        old.events().filter(|event| event.stream() != stream).for_each(|event| self.push(event.clone()));
    }

    pub(crate) fn set_ranks(&mut self, ranks: Ranks) {
        let old = std::mem::replace(self, Self::new(ranks));
        old.events().for_each(|event| self.push(event.clone()));
    }

    pub(crate) fn shrink_if_sparse(&mut self) {
        if self.heap.capacity() > 16 * self.heap.len() + 65_536 {
            self.heap.shrink_to_fit();
        }
    }
}
