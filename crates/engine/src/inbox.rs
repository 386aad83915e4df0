//! Holds events until a time mark passes them.
//! Invariant: they leave in the contract's order, however they came. One that comes in order costs O(1).

use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};

use surmise_event::{Event, StreamId, Timestamp};

/// The earliest is at the top.
struct Straggler(Event);

impl Ord for Straggler {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.order().cmp(self.0.order())
    }
}

impl PartialOrd for Straggler {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Straggler {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Straggler {}

#[derive(Default)]
pub(crate) struct Inbox {
    in_order: VecDeque<Event>,
    stragglers: BinaryHeap<Straggler>,
}

impl Inbox {
    #[inline]
    pub(crate) fn push(&mut self, event: Event) {
        match self.in_order.back() {
            Some(last) if last.order() > event.order() => self.stragglers.push(Straggler(event)),
            _ => self.in_order.push_back(event),
        }
    }

    #[inline]
    pub(crate) fn next_time(&self) -> Option<Timestamp> {
        self.in_order
            .front()
            .into_iter()
            .chain(self.stragglers.peek().map(|straggler| &straggler.0))
            .map(Event::time)
            .min()
    }

    #[inline]
    pub(crate) fn pop_before(&mut self, mark: Timestamp) -> Option<Event> {
        match self.stragglers.peek() {
            Some(Straggler(first)) if self.in_order.front().is_none_or(|front| first.order() < front.order()) => {
                if first.time() < mark {
                    self.stragglers.pop().map(|straggler| straggler.0)
                } else {
                    None
                }
            }
            _ => self.in_order.pop_front_if(|first| first.time() < mark),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.in_order.len() + self.stragglers.len()
    }

    pub(crate) fn events(&self) -> impl Iterator<Item = &Event> {
        self.in_order.iter().chain(self.stragglers.iter().map(|straggler| &straggler.0))
    }

    pub(crate) fn forget(&mut self, stream: StreamId) {
        self.in_order.retain(|event| event.stream() != stream);
        self.stragglers.retain(|straggler| straggler.0.stream() != stream);
    }

    pub(crate) fn shrink_if_sparse(&mut self) {
        if self.in_order.capacity() + self.stragglers.capacity() > 16 * self.len() + 65_536 {
            self.in_order.shrink_to_fit();
            self.stragglers.shrink_to_fit();
        }
    }
}
