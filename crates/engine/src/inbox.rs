//! A stage's inbox buffers events until a watermark passes them.
//!
//! Invariant: events leave sorted by time and then by origin (the source event's stream, partition and offset), however
//! they arrived. Among the events of one origin, the source event is first, and the rows that it completed follow by
//! rank. Each event is directly followed by the rows that filters have made of it. Within one stream, that is the order in which [`Order`] sorts.
//!
//! The events of a partition wait in a queue for as long as they arrive in order. The heap therefore holds only the
//! head of each queue, and the events that arrived out of order.

use std::cmp::Ordering;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};

use foldhash::HashMap;
use surmise_event::{Event, Order, StreamId, Timestamp};

use crate::rank::{Rank, Ranks};

/// An event in the heap. Its ordering is reversed, so that the earliest event is at the top.
struct HeapEntry {
    /// A copy of the event's time, so that most comparisons need not read the event.
    time: Timestamp,
    event: Event,
    /// The ranks of the stream of the event's source event, and of its own.
    rank: [Rank; 2],
    /// The index of the queue that the event is the head of, or `None` if the event arrived out of order.
    queue: Option<u32>,
}

impl HeapEntry {
    /// Orders the event among the others of its time and origin.
    fn order_within_origin(&self) -> impl Ord {
        let Order { stream, origin, tie, .. } = *self.event.order();
        let stands_for_origin = tie == if origin.is_deadline() { origin.offset } else { 0 };
        let [source_rank, rank] = self.rank;
        ((!stands_for_origin).then_some((source_rank, tie)), stream != origin.source, rank, stream)
    }
}

impl Ord for HeapEntry {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other
            .time
            .cmp(&self.time)
            .then_with(|| other.event.order().origin.cmp(&self.event.order().origin))
            .then_with(|| other.order_within_origin().cmp(&self.order_within_origin()))
    }
}

impl PartialOrd for HeapEntry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for HeapEntry {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for HeapEntry {}

/// The events of one partition of a stream that arrived in order. The head of the queue is in the heap.
#[derive(Default)]
struct PartitionQueue {
    rank: [Rank; 2],
    /// The order of the queue's last event, or `None` if the queue is empty.
    last: Option<Order>,
    /// The events after the head.
    tail: VecDeque<Event>,
}

#[derive(Default)]
pub(crate) struct Inbox {
    heap: BinaryHeap<HeapEntry>,
    queues: Vec<PartitionQueue>,
    /// The index in `queues` for each stream and partition.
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
        let index = *self.by_partition.entry((order.stream, order.origin.partition)).or_insert_with(|| {
            let rank = [self.ranks.of_source(order.stream), self.ranks.of(order.stream)];
            self.queues.push(PartitionQueue { rank, ..PartitionQueue::default() });
            self.queues.len() as u32 - 1
        });
        let queue = &mut self.queues[index as usize];
        self.len += 1;
        if queue.last.is_some_and(|last| last > order) {
            return self.heap.push(HeapEntry { time: order.time, event, rank: queue.rank, queue: None });
        }
        match queue.last.replace(order) {
            Some(_) => queue.tail.push_back(event),
            None => self.heap.push(HeapEntry { time: order.time, event, rank: queue.rank, queue: Some(index) }),
        }
    }

    /// Removes the earliest event if it sorts before `limit`. If the inbox may hold rows, `limit` must sort before
    /// every event of its time, because `Order` knows nothing of ranks.
    #[inline]
    pub(crate) fn pop_before(&mut self, limit: &Order) -> Option<Event> {
        let mut first = self.heap.peek_mut().filter(|first| first.event.order() < limit)?;
        self.len -= 1;
        if let Some(queue) = first.queue.map(|index| &mut self.queues[index as usize]) {
            if let Some(next) = queue.tail.pop_front() {
                first.time = next.time();
                return Some(std::mem::replace(&mut first.event, next));
            }
            queue.last = None;
            queue.tail.shrink_to(4_096);
        }
        Some(PeekMut::pop(first).event)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The time of the earliest event, or `Timestamp::END` if there is none.
    pub(crate) fn first_time(&self) -> Timestamp {
        self.heap.peek().map_or(Timestamp::END, |first| first.time)
    }

    /// The approximate memory of the buffered events, from a sample of each queue.
    pub(crate) fn bytes(&self) -> u64 {
        fn of<'a>(len: usize, at: impl Fn(usize) -> &'a Event) -> usize {
            let step = len.div_ceil(64).max(1);
            (0..len).step_by(step).map(|index| (at(index).bytes() + 16) * step.min(len - index)).sum()
        }
        let queued = self.queues.iter().map(|queue| of(queue.tail.len(), |index| &queue.tail[index]));
        (queued.sum::<usize>() + of(self.heap.len(), |index| &self.heap.as_slice()[index].event)) as u64
    }

    /// The buffered events, in no particular order.
    pub(crate) fn events(&self) -> impl Iterator<Item = &Event> {
        let queued = self.queues.iter().flat_map(|queue| &queue.tail);
        self.heap.iter().map(|entry| &entry.event).chain(queued)
    }

    /// Discards the buffered events of a stream.
    pub(crate) fn forget(&mut self, stream: StreamId) {
        let old = std::mem::replace(self, Self::new(self.ranks.clone()));
        for event in old.events().filter(|event| event.stream() != stream) {
            self.push(event.clone());
        }
    }

    /// Keeps one copy of each event.
    pub(crate) fn remove_repeats(&mut self) {
        let old = std::mem::replace(self, Self::new(self.ranks.clone()));
        let mut events = Vec::from_iter(old.events());
        events.sort_by_key(|event| event.order());
        events.dedup_by_key(|event| event.order());
        events.into_iter().for_each(|event| self.push(event.clone()));
    }

    /// Sorts the buffered events again by new ranks.
    pub(crate) fn set_ranks(&mut self, ranks: Ranks) {
        let old = std::mem::replace(self, Self::new(ranks));
        for event in old.events() {
            self.push(event.clone());
        }
    }

    /// Frees the heap's unused capacity after a burst.
    pub(crate) fn shrink_if_sparse(&mut self) {
        if self.heap.capacity() > 16 * self.heap.len() + 65_536 {
            self.heap.shrink_to_fit();
        }
    }
}
