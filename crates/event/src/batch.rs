//! Events side by side in memory, and the view through which one is read.
//! Most events are only looked at, so they get an allocation of their own only when something keeps them.

use std::cell::OnceCell;

use crate::{Event, Header, Order, StreamId, Timestamp, Value, prefetch};

/// An event that is borrowed from a [`Batch`] or from an [`Event`].
pub struct EventRef<'a> {
    header: &'a Header,
    values: &'a [Value],
    lender: Option<&'a Event>,
    copy: OnceCell<Event>,
}

impl<'a> EventRef<'a> {
    #[inline]
    pub fn header(&self) -> &'a Header {
        self.header
    }

    #[inline]
    pub fn values(&self) -> &'a [Value] {
        self.values
    }

    #[inline]
    pub fn order(&self) -> &'a Order {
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
        let copy = || self.copy.get_or_init(|| Event::new(*self.header, self.values.iter().cloned()));
        self.lender.unwrap_or_else(copy).clone()
    }

    /// Like `keep`, but takes over the memory of an event that is no longer needed, if it can.
    #[inline]
    pub fn keep_in(&self, spent: &mut Event) {
        if self.lender.is_none() && self.copy.get().is_none() && spent.overwrite(self.header, self.values) {
            self.copy.get_or_init(|| spent.clone());
        } else {
            *spent = self.keep();
        }
    }
}

impl Event {
    #[inline]
    pub fn lend(&self) -> EventRef<'_> {
        EventRef { header: self.header(), values: self.values(), lender: Some(self), copy: OnceCell::new() }
    }
}

/// Events that all have the same number of columns.
#[derive(Debug, Default)]
pub struct Batch {
    width: usize,
    headers: Vec<Header>,
    /// It may go on past the last event, with values that are left from an earlier use.
    values: Vec<Value>,
}

impl Batch {
    /// Empties it for events of this many columns, and keeps its memory.
    pub fn reset(&mut self, width: usize) {
        self.width = width;
        self.values.truncate(self.headers.len() * width);
        self.headers.clear();
    }

    /// `fill` is given a row of nulls. If it fails, nothing is added.
    #[inline(always)]
    pub fn try_push<E>(&mut self, fill: impl FnOnce(&mut [Value]) -> Result<Header, E>) -> Result<(), E> {
        self.headers.reserve(1);
        let row = self.next_row();
        row.iter_mut().for_each(|value| value.set(|| Value::Null));
        let header = fill(row)?;
        self.headers.extend(std::iter::once_with(|| header));
        Ok(())
    }

    pub fn push(&mut self, header: Header, values: &[Value]) {
        self.next_row().clone_from_slice(values);
        self.headers.push(header);
    }

    #[inline(always)]
    fn next_row(&mut self) -> &mut [Value] {
        let start = self.headers.len() * self.width;
        if self.values.len() < start + self.width {
            self.values.resize(start + self.width, Value::Null);
        }
        &mut self.values[start..][..self.width]
    }

    pub fn headers(&self) -> &[Header] {
        &self.headers
    }

    pub fn len(&self) -> usize {
        self.headers.len()
    }

    pub fn is_empty(&self) -> bool {
        self.headers.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> EventRef<'_> {
        let (header, values) = (&self.headers[index], &self.values[index * self.width..][..self.width]);
        EventRef { header, values, lender: None, copy: OnceCell::new() }
    }

    /// Asks for an event's memory, which another core may have written.
    #[inline]
    pub fn prefetch(&self, index: usize) {
        prefetch(&self.headers[index]);
        prefetch(&self.values[index * self.width..][..self.width]);
    }

    pub fn iter(&self) -> impl Iterator<Item = EventRef<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }
}
