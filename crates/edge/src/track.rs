//! One object's filter, and the readings that the node may still ask for.
//!
//! A reading is held back only while it and the last one sent are in the same region. A probe may need a reading that
//! is by now too old to be in time, so that one is sent as a copy, under the time that was asked about.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::protocol::{Filter, Status};
use crate::{Outgoing, Reading};

/// Records to publish, each with the time that is to replace its own.
pub(crate) type Due<R> = Vec<(R, Option<i64>)>;

#[derive(Debug, Serialize, Deserialize)]
struct Entry<R> {
    reading: Reading<R>,
    is_sent: bool,
    is_copy: bool,
}

impl<R: Clone> Entry<R> {
    fn send(&mut self) -> (R, Option<i64>) {
        self.is_sent = true;
        (self.reading.record.clone(), self.is_copy.then_some(self.reading.time))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Track<R> {
    /// In order of time, and at most one of each.
    history: VecDeque<Entry<R>>,
    /// It is never stored, since orders may be missed meanwhile.
    #[serde(skip)]
    filter: Option<Filter>,
    newest: i64,
    taken: u64,
    complete_from: i64,
    /// Before this, readings that were held back are forgotten.
    remembered_from: i64,
    has_had_filter: bool,
}

impl<R> Default for Track<R> {
    fn default() -> Self {
        Self {
            history: VecDeque::new(),
            filter: None,
            newest: i64::MIN,
            taken: 0,
            complete_from: i64::MIN,
            remembered_from: i64::MIN,
            has_had_filter: false,
        }
    }
}

impl<R: Clone> Track<R> {
    pub(crate) fn take(&mut self, reading: Reading<R>, keep: i64) -> Due<R> {
        let (time, mut due) = (reading.time, Due::new());
        let is_in_order = time >= self.newest;
        (self.newest, self.taken) = (self.newest.max(time), self.taken + 1);
        self.filter.take_if(|filter| !(is_in_order && time < filter.until && filter.surrounds(&reading.values)));
        // Where it lacks a value, the one before it still counts.
        let lacks_a_value = self.history.back().is_some_and(|last| last.reading.values.len() > reading.values.len());
        if !is_in_order || lacks_a_value {
            due = self.release(time);
        }
        // A row is made of the last reading of its time.
        let corrects_one_sent = self.history.back().is_some_and(|last| last.is_sent && last.reading.time == time);
        let place = self.insert(Entry { reading, is_sent: false, is_copy: false });
        if self.filter.as_ref().is_some_and(|filter| time >= filter.since) && !corrects_one_sent {
            self.complete_from = i64::MAX;
        } else {
            self.complete_from = self.complete_from.min(time.max(self.remembered_from));
            due.push(self.history[place].send());
            self.renew_copies_after(place, &mut due);
        }
        self.forget_before(self.newest.saturating_sub(keep));
        due
    }

    /// It takes the place of any other of its time.
    fn insert(&mut self, entry: Entry<R>) -> usize {
        let place = self.history.partition_point(|known| known.reading.time < entry.reading.time);
        match self.history.get_mut(place).filter(|known| known.reading.time == entry.reading.time) {
            Some(known) => *known = entry,
            None => self.history.insert(place, entry),
        }
        place
    }

    /// A probe can be about a time that the sensor has yet to reach. Its answer is then corrected as readings come.
    fn renew_copies_after(&mut self, place: usize, due: &mut Due<R>) {
        for later in place + 1..self.history.len() {
            if !self.history[later].is_copy {
                break;
            }
            let time = self.history[later].reading.time;
            self.history[later].reading = Reading { time, ..self.history[place].reading.clone() };
            due.push(self.history[later].send());
        }
    }

    fn forget_before(&mut self, horizon: i64) {
        while let (Some(first), Some(second)) = (self.history.front(), self.history.get(1))
            && if first.is_sent { first.reading.time <= self.newest } else { second.reading.time <= horizon }
        {
            if !first.is_sent {
                self.remembered_from = self.remembered_from.max(second.reading.time);
            }
            self.history.pop_front();
        }
    }

    pub(crate) fn install(&mut self, filter: &Filter) {
        self.has_had_filter = true;
        if self.history.back().is_some_and(|last| last.is_sent && filter.surrounds(&last.reading.values)) {
            self.filter = Some(filter.clone());
        }
    }

    /// Sends the entry at this place, or a copy of it if it is earlier than `time`.
    fn send_as_of(&mut self, place: usize, time: i64) -> (R, Option<i64>) {
        let reading = &self.history[place].reading;
        let place = match reading.time < time {
            true => self.insert(Entry { reading: Reading { time, ..reading.clone() }, is_sent: true, is_copy: true }),
            false => place,
        };
        self.history[place].send()
    }

    pub(crate) fn withdraw(&mut self, from: i64) -> Due<R> {
        self.filter = None;
        let first = self.history.partition_point(|entry| entry.reading.time < from);
        if let Some(entry) = self.history.get(first) {
            self.complete_from = self.complete_from.min(entry.reading.time.max(self.remembered_from));
        }
        self.history.range_mut(first..).filter(|entry| !entry.is_sent).map(Entry::send).collect()
    }

    /// Drops the filter, and sends what is missing of the reading as of this time and all later ones.
    fn release(&mut self, from: i64) -> Due<R> {
        let as_of = self.history.partition_point(|entry| entry.reading.time <= from).checked_sub(1);
        let missing = as_of.filter(|&place| !self.history[place].is_sent);
        let mut due = Due::from_iter(missing.map(|place| self.send_as_of(place, from)));
        due.append(&mut self.withdraw(from));
        self.complete_from = self.complete_from.min(from.max(self.remembered_from));
        due
    }

    /// With nothing missing, it repeats the latest reading, since only a record can carry its status.
    pub(crate) fn answer(&mut self, from: i64) -> Due<R> {
        let due = self.release(from);
        self.or_latest(due, from)
    }

    fn or_latest(&mut self, mut due: Due<R>, time: i64) -> Due<R> {
        if due.is_empty() {
            due.extend(self.history.len().checked_sub(1).map(|last| self.send_as_of(last, time)));
        }
        due
    }

    pub(crate) fn surrender(&mut self, reach: i64) -> Due<R> {
        self.release(self.newest.saturating_sub(reach))
    }

    pub(crate) fn leave(&mut self, reach: i64) -> Due<R> {
        let due = self.surrender(reach);
        if self.has_had_filter { self.or_latest(due, i64::MIN) } else { due }
    }

    /// Only the last record can say that nothing more is held.
    pub(crate) fn report(&self, due: Due<R>, id: &str, version: u64) -> impl Iterator<Item = Outgoing<R>> {
        let count = due.len();
        due.into_iter().zip(1..).map(move |((record, time), number)| {
            let holding = number < count || self.filter.is_some();
            let complete_from = Some(self.complete_from).filter(|&from| !holding && from > i64::MIN);
            let status =
                Status { id: id.to_owned(), version, taken: self.taken, holding, complete_from, leaving: false };
            Outgoing { record, time, status }
        })
    }
}
