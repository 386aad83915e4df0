//! A batch stores events side by side in memory, and an `EventRef` reads one of them. Most events are only looked at,
//! so an event gets an allocation of its own only when a statement retains it.

use std::cell::OnceCell;
use std::ops::Range;

use crate::prefetch::prefetch_to_write;
use crate::{Event, Header, Order, Origin, StreamId, Timestamp, Value, prefetch_from};

/// An event that is borrowed from a [`Batch`] or from an [`Event`].
pub struct EventRef<'a> {
    header: Header,
    values: &'a [Value],
    /// The `Event` that this borrows from, or `None` if it borrows from a batch.
    owner: Option<&'a Event>,
    /// The owned copy of a batch's event, once one has been made. All later holders share it.
    copy: OnceCell<Event>,
}

/// How many holders may come to retain an event. For few, a copy each is quicker than sharing one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpectedHolders {
    Few,
    Many,
}

impl<'a> EventRef<'a> {
    #[inline]
    pub fn header(&self) -> &Header {
        &self.header
    }

    #[inline]
    pub fn values(&self) -> &'a [Value] {
        self.values
    }

    #[inline]
    pub fn order(&self) -> &Order {
        &self.header.order
    }

    #[inline]
    pub fn time(&self) -> Timestamp {
        self.order().time
    }

    #[inline]
    pub fn stream(&self) -> StreamId {
        self.order().stream
    }

    #[inline]
    pub fn probability(&self) -> f64 {
        self.header.probability
    }

    /// Returns an owned event. All callers share one allocation.
    #[inline]
    pub fn to_event(&self) -> Event {
        let copy = || self.copy.get_or_init(|| Event::new(self.header, self.values.iter().cloned()));
        self.owner.unwrap_or_else(copy).clone()
    }

    /// As `to_event`, but stores the event in `reusable`, and reuses the old event's memory if nothing else holds it.
    #[inline]
    pub fn store_in(&self, reusable: &mut Event, holders: ExpectedHolders) {
        let is_allocated = self.owner.is_some() || self.copy.get().is_some();
        if is_allocated || !reusable.overwrite(&self.header, self.values) {
            *reusable = self.to_event();
        } else if holders == ExpectedHolders::Many {
            self.copy.get_or_init(|| reusable.clone());
        }
    }
}

impl Event {
    #[inline]
    pub fn as_event_ref(&self) -> EventRef<'_> {
        EventRef { header: *self.header(), values: self.values(), owner: Some(self), copy: OnceCell::new() }
    }
}

/// How much of an event's values is prefetched. A fixed size needs no loop, and the processor's own prefetcher follows
/// a wider event.
const PREFETCH_BYTES_PER_EVENT: usize = 192;
/// How many values ahead of the write position memory is prefetched. A cache line that another core has read must be
/// reclaimed before it can be written, which takes time.
const WRITE_PREFETCH_DISTANCE: usize = 64;

/// The parts of a header that usually differ from one event of a batch to the next.
#[derive(Clone, Copy, Debug)]
struct HeaderDelta {
    time: Timestamp,
    offset: u64,
    probability: f64,
}

impl HeaderDelta {
    #[inline(always)]
    fn of(header: &Header) -> Self {
        Self { time: header.order.time, offset: header.order.origin.offset, probability: header.probability }
    }

    /// The whole header, with its other parts taken from `shared`.
    #[inline(always)]
    fn apply_to(self, shared: &Header) -> Header {
        let order =
            Order { time: self.time, origin: Origin { offset: self.offset, ..shared.order.origin }, ..shared.order };
        Header { order, probability: self.probability, ..*shared }
    }
}

/// A reusable buffer of events that all have the same number of columns.
///
/// A decoder calls `reset` and then pushes events. Readers take them by index. Consecutive events whose headers differ
/// only in time, offset and probability form a header group, and the rest of their header is stored once.
#[derive(Debug, Default)]
pub struct Batch {
    /// The number of columns.
    width: usize,
    /// One for each event.
    deltas: Vec<HeaderDelta>,
    /// The index and the header of the first event of each header group.
    groups: Vec<(usize, Header)>,
    /// `width` values for each event. Stale values from an earlier use may follow those of the last event.
    values: Vec<Value>,
    /// The restricted events and their indexes. They have one value more than `values` has room for.
    restricted: Vec<(usize, Event)>,
}

impl Batch {
    /// Empties the batch for events of `width` columns, and keeps its memory.
    pub fn reset(&mut self, width: usize) {
        self.width = width;
        self.values.truncate(self.len() * width);
        self.deltas.clear();
        self.groups.clear();
        self.restricted.clear();
    }

    /// Adds an event. `fill` is given its values, all null, and returns its header. If `fill` fails, nothing is added.
    #[inline(always)]
    pub fn try_push<E>(&mut self, fill: impl FnOnce(&mut [Value]) -> Result<Header, E>) -> Result<(), E> {
        self.try_overwrite(|values| {
            for value in values.iter_mut() {
                value.set(|| Value::Null);
            }
            fill(values)
        })
    }

    /// As `try_push`, but `fill` is given stale values and must set every one.
    #[inline(always)]
    pub fn try_overwrite<E>(&mut self, fill: impl FnOnce(&mut [Value]) -> Result<Header, E>) -> Result<(), E> {
        let header = fill(self.next_values())?;
        self.push_header(header);
        Ok(())
    }

    pub fn push(&mut self, header: Header, values: &[Value]) {
        let width = self.width;
        self.next_values().clone_from_slice(&values[..width]);
        if header.is_restricted() {
            self.restricted.push((self.len(), Event::new(header, values.iter().cloned())));
        }
        self.push_header(header);
    }

    #[inline(always)]
    fn push_header(&mut self, header: Header) {
        let shared = |Header { order: Order { stream, origin, tie, .. }, version, late, .. }| {
            (stream, origin.source, origin.partition, tie, version, late)
        };
        if self.groups.last().is_none_or(|(_, first)| shared(*first) != shared(header)) {
            self.groups.push((self.len(), header));
        }
        self.deltas.push(HeaderDelta::of(&header));
    }

    /// The memory for the values of the next event.
    #[inline(always)]
    fn next_values(&mut self) -> &mut [Value] {
        let start = self.len() * self.width;
        if self.values.len() < start + self.width {
            self.values.resize(start + self.width, Value::Null);
        }
        prefetch_to_write(self.values.as_ptr().wrapping_add(start + WRITE_PREFETCH_DISTANCE), PREFETCH_BYTES_PER_EVENT);
        prefetch_to_write(self.deltas.as_ptr().wrapping_add(self.len() + WRITE_PREFETCH_DISTANCE / 4), 1);
        &mut self.values[start..][..self.width]
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.deltas.len()
    }

    pub fn is_empty(&self) -> bool {
        self.deltas.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> EventRef<'_> {
        self.get_in_group(index, self.header_group(index).0)
    }

    /// The header group of the event at `index`: the header of its first event, and the indexes of all its events.
    #[inline]
    pub fn header_group(&self, index: usize) -> (&Header, Range<usize>) {
        let next = self.groups.partition_point(|(start, _)| *start <= index);
        let (start, header) = &self.groups[next - 1];
        (header, *start..self.groups.get(next).map_or(self.len(), |(end, _)| *end))
    }

    /// As `get`, but without the search, given the header that `header_group` returned for this event.
    #[inline(always)]
    pub fn get_in_group(&self, index: usize, group_header: &Header) -> EventRef<'_> {
        if group_header.is_restricted() {
            return self.restricted_event(index).as_event_ref();
        }
        EventRef {
            header: self.deltas[index].apply_to(group_header),
            values: self.values(index),
            owner: None,
            copy: OnceCell::new(),
        }
    }

    #[cold]
    fn restricted_event(&self, index: usize) -> &Event {
        &self.restricted[self.restricted.partition_point(|(earlier, _)| *earlier < index)].1
    }

    #[inline(always)]
    pub fn values(&self, index: usize) -> &[Value] {
        &self.values[index * self.width..(index + 1) * self.width]
    }

    #[inline(always)]
    pub fn time(&self, index: usize) -> Timestamp {
        self.deltas[index].time
    }

    pub fn times(&self) -> impl DoubleEndedIterator<Item = Timestamp> + ExactSizeIterator {
        self.deltas.iter().map(|delta| delta.time)
    }

    /// The values of each event.
    #[inline]
    pub fn iter_values(&self) -> impl Iterator<Item = &[Value]> {
        self.values[..self.len() * self.width].chunks_exact(self.width.max(1))
    }

    /// Prefetches the events at these indexes, which another core may have written.
    #[inline]
    pub fn prefetch(&self, indexes: &[u32]) {
        for &index in indexes {
            prefetch_from(self.deltas.as_ptr().wrapping_add(index as usize), 1);
            let values = self.values.as_ptr().wrapping_add(index as usize * self.width);
            prefetch_from(values, PREFETCH_BYTES_PER_EVENT);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = EventRef<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }
}
