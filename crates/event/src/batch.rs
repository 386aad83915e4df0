//! Events side by side in memory, and the view through which one is read.
//! Most events are only looked at, so they get an allocation of their own only when something keeps them.

use std::cell::OnceCell;
use std::ops::Range;

use crate::prefetch::prefetch_to_write;
use crate::{Event, Header, Order, Origin, StreamId, Timestamp, Value, prefetch_from};

/// An event that is borrowed from a [`Batch`] or from an [`Event`].
pub struct EventRef<'a> {
    header: Header,
    values: &'a [Value],
    lender: Option<&'a Event>,
    copy: OnceCell<Event>,
}

/// How many may come to keep an event. For few, a copy each is quicker than sharing one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keepers {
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

    /// All who keep it share one allocation.
    #[inline]
    pub fn keep(&self) -> Event {
        let copy = || self.copy.get_or_init(|| Event::new(self.header, self.values.iter().cloned()));
        self.lender.unwrap_or_else(copy).clone()
    }

    /// Like `keep`, but takes over the memory of an event that is no longer needed, if it can.
    #[inline]
    pub fn keep_in(&self, spent: &mut Event, keepers: Keepers) {
        if !(self.lender.is_none() && self.copy.get().is_none() && spent.overwrite(&self.header, self.values)) {
            *spent = self.keep();
        } else if keepers == Keepers::Many {
            self.copy.get_or_init(|| spent.clone());
        }
    }
}

impl Event {
    #[inline]
    pub fn lend(&self) -> EventRef<'_> {
        EventRef { header: *self.header(), values: self.values(), lender: Some(self), copy: OnceCell::new() }
    }
}

/// A fixed count of bytes needs no loop. The processor itself follows a longer row.
const FETCHED_OF_A_ROW: usize = 192;
/// Memory that another core has read must be taken back before it is written. That is begun this many values early.
const CLAIMED_AHEAD: usize = 64;

/// What differs between the headers of neighbours.
#[derive(Clone, Copy, Debug)]
struct Brief {
    time: Timestamp,
    offset: u64,
    probability: f64,
}

impl Brief {
    #[inline(always)]
    fn of(header: &Header) -> Self {
        Self { time: header.order.time, offset: header.order.origin.offset, probability: header.probability }
    }

    #[inline(always)]
    fn among(self, alike: &Header) -> Header {
        let order =
            Order { time: self.time, origin: Origin { offset: self.offset, ..alike.order.origin }, ..alike.order };
        Header { order, probability: self.probability, ..*alike }
    }
}

/// Events that all have the same number of columns.
#[derive(Debug, Default)]
pub struct Batch {
    width: usize,
    briefs: Vec<Brief>,
    /// The place and header of each event that differs from the one before in more than its brief.
    leaders: Vec<(usize, Header)>,
    /// It may go on past the last event, with values that are left from an earlier use.
    values: Vec<Value>,
}

impl Batch {
    /// Empties it for events of this many columns, and keeps its memory.
    pub fn reset(&mut self, width: usize) {
        self.width = width;
        self.values.truncate(self.len() * width);
        self.briefs.clear();
        self.leaders.clear();
    }

    /// `fill` is given a row of nulls. If it fails, nothing is added.
    #[inline(always)]
    pub fn try_push<E>(&mut self, fill: impl FnOnce(&mut [Value]) -> Result<Header, E>) -> Result<(), E> {
        self.try_overwrite(|row| {
            row.iter_mut().for_each(|value| value.set(|| Value::Null));
            fill(row)
        })
    }

    /// As `try_push`, but the row may have any values.
    #[inline(always)]
    pub fn try_overwrite<E>(&mut self, fill: impl FnOnce(&mut [Value]) -> Result<Header, E>) -> Result<(), E> {
        let header = fill(self.next_row())?;
        self.push_header(header);
        Ok(())
    }

    pub fn push(&mut self, header: Header, values: &[Value]) {
        self.next_row().clone_from_slice(values);
        self.push_header(header);
    }

    #[inline(always)]
    fn push_header(&mut self, header: Header) {
        let shared = |Header { order: Order { stream, origin, tie, .. }, version, late, .. }| {
            (stream, origin.source, origin.partition, tie, version, late)
        };
        if self.leaders.last().is_none_or(|(_, leader)| shared(*leader) != shared(header)) {
            self.leaders.push((self.len(), header));
        }
        self.briefs.push(Brief::of(&header));
    }

    #[inline(always)]
    fn next_row(&mut self) -> &mut [Value] {
        let start = self.len() * self.width;
        if self.values.len() < start + self.width {
            self.values.resize(start + self.width, Value::Null);
        }
        prefetch_to_write(self.values.as_ptr().wrapping_add(start + CLAIMED_AHEAD), FETCHED_OF_A_ROW);
        prefetch_to_write(self.briefs.as_ptr().wrapping_add(self.len() + CLAIMED_AHEAD / 4), 1);
        &mut self.values[start..][..self.width]
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.briefs.len()
    }

    pub fn is_empty(&self) -> bool {
        self.briefs.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> EventRef<'_> {
        self.get_among(index, self.alike(index).0)
    }

    /// The header of the first of the neighbours that differ from this event only in time, offset, probability and
    /// values, and their places.
    #[inline]
    pub fn alike(&self, index: usize) -> (&Header, Range<usize>) {
        let next = self.leaders.partition_point(|(place, _)| *place <= index);
        let (start, header) = &self.leaders[next - 1];
        (header, *start..self.leaders.get(next).map_or(self.len(), |(end, _)| *end))
    }

    /// As `get`, given the header that `alike` gives.
    #[inline(always)]
    pub fn get_among(&self, index: usize, alike: &Header) -> EventRef<'_> {
        EventRef {
            header: self.briefs[index].among(alike),
            values: self.row(index),
            lender: None,
            copy: OnceCell::new(),
        }
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &[Value] {
        &self.values[index * self.width..(index + 1) * self.width]
    }

    #[inline(always)]
    pub fn time(&self, index: usize) -> Timestamp {
        self.briefs[index].time
    }

    pub fn times(&self) -> impl DoubleEndedIterator<Item = Timestamp> + ExactSizeIterator {
        self.briefs.iter().map(|brief| brief.time)
    }

    #[inline]
    pub fn rows(&self) -> impl Iterator<Item = &[Value]> {
        (0..self.len()).map(|index| self.row(index))
    }

    /// Asks for the memory of these events, which another core may have written.
    #[inline]
    pub fn prefetch(&self, places: &[u32]) {
        for &place in places {
            prefetch_from(self.briefs.as_ptr().wrapping_add(place as usize), 1);
            let row = self.values.as_ptr().wrapping_add(place as usize * self.width);
            prefetch_from(row, FETCHED_OF_A_ROW);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = EventRef<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }
}
