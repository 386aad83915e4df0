//! The rows of one partition that can still be read. They are numbered from 0.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use surmise_event::Event;
use surmise_lang::plan::VariableSet;

/// A row is needed that has not come yet.
pub(crate) struct Awaited;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Rows {
    /// Each row with the variables that have taken it, so that a second pass over it is not counted again.
    kept: VecDeque<(Event, VariableSet)>,
    /// The number of the first kept row.
    first: u64,
    /// Whether no more rows will come.
    pub(crate) has_ended: bool,
}

impl Rows {
    pub(crate) fn len(&self) -> usize {
        self.kept.len()
    }

    /// The number that the next row will have.
    pub(crate) fn end(&self) -> u64 {
        self.first + self.kept.len() as u64
    }

    pub(crate) fn push(&mut self, event: Event) {
        self.kept.push_back((event, 0));
    }

    #[inline]
    pub(crate) fn get(&self, number: u64) -> Option<&Event> {
        self.kept.get(number.checked_sub(self.first)? as usize).map(|(event, _)| event)
    }

    /// A row that is known to be kept.
    #[inline]
    pub(crate) fn at(&self, number: u64) -> &Event {
        &self.kept[(number - self.first) as usize].0
    }

    /// The row that is `shift` after another, with its number. `None` if that is outside the partition.
    #[inline]
    pub(crate) fn shifted(&self, number: u64, shift: i32) -> Result<Option<(u64, &Event)>, Awaited> {
        match number.checked_add_signed(shift.into()) {
            Some(number) if number >= self.end() && !self.has_ended => Err(Awaited),
            number => Ok(number.and_then(|number| Some((number, self.get(number)?)))),
        }
    }

    /// Notes that the variable has taken the row. Returns whether it had not before.
    #[inline]
    pub(crate) fn mark(&mut self, number: u64, variable: usize) -> bool {
        let taken = &mut self.kept[(number - self.first) as usize].1;
        std::mem::replace(taken, *taken | 1 << variable) >> variable & 1 == 0
    }

    pub(crate) fn drop_before(&mut self, number: u64) {
        while self.first < number && self.kept.pop_front().is_some() {
            self.first += 1;
        }
        if self.kept.capacity() > 64 + 4 * self.kept.len() {
            self.kept.shrink_to(2 * self.kept.len());
        }
    }

    pub(crate) fn reset(&mut self) {
        self.drop_before(u64::MAX);
        (self.first, self.has_ended) = (0, false);
    }
}
