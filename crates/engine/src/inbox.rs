//! Holds events until a time mark passes them.
//! Invariant: they leave in the contract's order, however they came. Each partition's events queue up while they come
//! in order, so only the first of each queue, and those that came out of turn, are in the heap.

use std::cmp::Ordering;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};

use foldhash::HashMap;
use surmise_event::{Event, Order, StreamId, Timestamp};

/// The earliest is at the top.
struct Candidate {
    /// The event's, so that most comparisons need not read it.
    time: Timestamp,
    event: Event,
    /// The queue that it is the first of.
    queue: Option<u32>,
}

impl Ord for Candidate {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.time.cmp(&self.time).then_with(|| other.event.order().cmp(self.event.order()))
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
    /// `None` if it is empty.
    last: Option<Order>,
    behind_the_first: VecDeque<Event>,
}

#[derive(Default)]
pub(crate) struct Inbox {
    heap: BinaryHeap<Candidate>,
    queues: Vec<Queue>,
    by_partition: HashMap<(StreamId, u32), u32>,
    len: usize,
}

impl Inbox {
    #[inline]
    pub(crate) fn push(&mut self, event: Event) {
        let order = *event.order();
        let place = *self.by_partition.entry((order.stream, order.origin.partition)).or_insert_with(|| {
            self.queues.push(Queue::default());
            self.queues.len() as u32 - 1
        });
        let queue = &mut self.queues[place as usize];
        self.len += 1;
        if queue.last.is_some_and(|last| last > order) {
            return self.heap.push(Candidate { time: order.time, event, queue: None });
        }
        match queue.last.replace(order) {
            Some(_) => queue.behind_the_first.push_back(event),
            None => self.heap.push(Candidate { time: order.time, event, queue: Some(place) }),
        }
    }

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
        let old = std::mem::take(self);
        old.events().filter(|event| event.stream() != stream).for_each(|event| self.push(event.clone()));
    }

    pub(crate) fn shrink_if_sparse(&mut self) {
        if self.heap.capacity() > 16 * self.heap.len() + 65_536 {
            self.heap.shrink_to_fit();
        }
    }
}
