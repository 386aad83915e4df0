//! An edge's state for one object: its filter, and the readings that the node may still ask for with a probe.
//!
//! A reading is held back only while it and the last reading sent are in the same region. A probe asks for the reading
//! **as of** a time, which is the last one at or before that time. That reading may be so old that the stream would
//! reject it as late, so it is sent as a **copy** that carries the probed time.
//!
//! These types are stored as JSON in the `--state` file, so their field names must not change. Times are microseconds
//! since the epoch.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::protocol::{EdgeStatus, Filter};
use crate::{Outgoing, Reading};

/// Records to publish. A copy comes with the time that replaces the record's own.
pub(crate) type ToSend<R> = Vec<(R, Option<i64>)>;

/// A reading in an object's history.
#[derive(Debug, Serialize, Deserialize)]
struct HistoryEntry<R> {
    reading: Reading<R>,
    is_sent: bool,
    /// Whether the entry repeats an earlier reading under a probed time.
    is_copy: bool,
}

impl<R: Clone> HistoryEntry<R> {
    /// Marks the entry as sent. Returns its record and, for a copy, the time to publish the record with.
    fn send(&mut self) -> (R, Option<i64>) {
        self.is_sent = true;
        (self.reading.record.clone(), self.is_copy.then_some(self.reading.time))
    }
}

/// One object's filter and recent readings. Its methods return the records to send, which the caller passes through
/// `with_status` before it calls another method.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ObjectFilter<R> {
    /// The recent readings in order of time, with at most one for each time.
    history: VecDeque<HistoryEntry<R>>,
    /// The filter in force. It is not stored, since messages that end it may be missed during a restart.
    #[serde(skip)]
    filter: Option<Filter>,
    /// The greatest time of any reading.
    newest: i64,
    /// How many readings have been taken, sent or not.
    taken: u64,
    /// The reading as of this time and all later readings have been sent. It is `i64::MAX` while the last reading is
    /// held.
    complete_from: i64,
    /// Held readings before this time have been dropped from the history, so no probe can get them.
    remembered_from: i64,
    /// Whether the node has ever sent a filter for the object.
    has_had_filter: bool,
}

impl<R> Default for ObjectFilter<R> {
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

impl<R: Clone> ObjectFilter<R> {
    /// Holds the reading back or sends it. Held readings stay available to probes for `keep`.
    pub(crate) fn process_reading(&mut self, reading: Reading<R>, keep: i64) -> ToSend<R> {
        let time = reading.time;
        let mut to_send = ToSend::new();
        let is_in_order = time >= self.newest;
        self.newest = self.newest.max(time);
        self.taken += 1;
        let still_applies =
            |filter: &Filter| is_in_order && time < filter.until && filter.region_contains(&reading.values);
        if !self.filter.as_ref().is_some_and(still_applies) {
            self.filter = None;
        }
        // If the reading lacks a value, a monitor goes on using the previous reading, so that one must be sent too.
        let lacks_a_value = self
            .history
            .back()
            .is_some_and(|last| last.reading.values.keys().any(|column| !reading.values.contains_key(column)));
        if !is_in_order || lacks_a_value {
            to_send = self.release(time);
        }
        // A monitor uses the last reading of each time, so a reading that replaces a sent one must be sent too.
        let replaces_sent_reading = self.history.back().is_some_and(|last| last.is_sent && last.reading.time == time);
        let index = self.insert(HistoryEntry { reading, is_sent: false, is_copy: false });
        let can_hold_back = self.filter.as_ref().is_some_and(|filter| time >= filter.since) && !replaces_sent_reading;
        if can_hold_back {
            self.complete_from = i64::MAX;
        } else {
            self.complete_from = self.complete_from.min(time.max(self.remembered_from));
            to_send.push(self.history[index].send());
            self.resend_copies_after(index, &mut to_send);
        }
        self.trim_history(self.newest.saturating_sub(keep));
        to_send
    }

    /// Adds the entry to the history, replacing any entry with the same time. Returns its index.
    fn insert(&mut self, entry: HistoryEntry<R>) -> usize {
        let index = self.history.partition_point(|existing| existing.reading.time < entry.reading.time);
        match self.history.get_mut(index).filter(|existing| existing.reading.time == entry.reading.time) {
            Some(existing) => *existing = entry,
            None => self.history.insert(index, entry),
        }
        index
    }

    /// Updates the copies that directly follow the reading at `index`, and sends them again. A probe can ask about a
    /// time that the sensor has not reached, so its answer must be corrected as readings arrive.
    fn resend_copies_after(&mut self, index: usize, to_send: &mut ToSend<R>) {
        for later in index + 1..self.history.len() {
            if !self.history[later].is_copy {
                break;
            }
            let time = self.history[later].reading.time;
            self.history[later].reading = Reading { time, ..self.history[index].reading.clone() };
            to_send.push(self.history[later].send());
        }
    }

    /// Drops entries from the front of the history, but never the last entry. A sent entry goes once the sensor has
    /// reached its time. A held entry goes once no probe for `horizon` or later can need it.
    fn trim_history(&mut self, horizon: i64) {
        while let (Some(first), Some(second)) = (self.history.front(), self.history.get(1))
            && if first.is_sent { first.reading.time <= self.newest } else { second.reading.time <= horizon }
        {
            if !first.is_sent {
                self.remembered_from = self.remembered_from.max(second.reading.time);
            }
            self.history.pop_front();
        }
    }

    /// Puts the filter in force, provided that the latest reading was sent and lies in the region.
    pub(crate) fn install(&mut self, filter: &Filter) {
        self.has_had_filter = true;
        if self.history.back().is_some_and(|last| last.is_sent && filter.region_contains(&last.reading.values)) {
            self.filter = Some(filter.clone());
        }
    }

    /// Sends the entry at `index`. If the entry is earlier than `time`, sends a copy with that time instead.
    fn send_as_of(&mut self, index: usize, time: i64) -> (R, Option<i64>) {
        let reading = &self.history[index].reading;
        let index = if reading.time < time {
            self.insert(HistoryEntry { reading: Reading { time, ..reading.clone() }, is_sent: true, is_copy: true })
        } else {
            index
        };
        self.history[index].send()
    }

    /// Drops the filter, and sends the held readings whose time is `from` or later.
    pub(crate) fn withdraw(&mut self, from: i64) -> ToSend<R> {
        self.filter = None;
        let first = self.history.partition_point(|entry| entry.reading.time < from);
        if let Some(entry) = self.history.get(first) {
            self.complete_from = self.complete_from.min(entry.reading.time.max(self.remembered_from));
        }
        self.history.range_mut(first..).filter(|entry| !entry.is_sent).map(HistoryEntry::send).collect()
    }

    /// Drops the filter. Of the reading as of `from` and all later readings, sends those that were held back.
    fn release(&mut self, from: i64) -> ToSend<R> {
        let as_of = self.history.partition_point(|entry| entry.reading.time <= from).checked_sub(1);
        let mut to_send = ToSend::new();
        if let Some(index) = as_of
            && !self.history[index].is_sent
        {
            to_send.push(self.send_as_of(index, from));
        }
        to_send.append(&mut self.withdraw(from));
        self.complete_from = self.complete_from.min(from.max(self.remembered_from));
        to_send
    }

    /// Answers a probe. If nothing was held back, repeats the latest reading, since only a record can carry a status.
    pub(crate) fn answer_probe(&mut self, from: i64) -> ToSend<R> {
        let to_send = self.release(from);
        self.or_latest(to_send, from)
    }

    /// Returns `to_send`, or if that is empty, the latest reading as of `time`.
    fn or_latest(&mut self, mut to_send: ToSend<R>, time: i64) -> ToSend<R> {
        if to_send.is_empty()
            && let Some(last) = self.history.len().checked_sub(1)
        {
            to_send.push(self.send_as_of(last, time));
        }
        to_send
    }

    /// Sends what a probe for the time `lookback` before the newest reading would ask for.
    pub(crate) fn flush(&mut self, lookback: i64) -> ToSend<R> {
        self.release(self.newest.saturating_sub(lookback))
    }

    /// Flushes. An object that has had a filter sends a record even if nothing was held back, so that the node learns
    /// that the object is leaving.
    pub(crate) fn leave(&mut self, lookback: i64) -> ToSend<R> {
        let to_send = self.flush(lookback);
        if self.has_had_filter { self.or_latest(to_send, i64::MIN) } else { to_send }
    }

    /// Attaches a status to each record. Only the last record can say that nothing more is held back.
    pub(crate) fn with_status(&self, to_send: ToSend<R>, id: &str, version: u64) -> impl Iterator<Item = Outgoing<R>> {
        let count = to_send.len();
        to_send.into_iter().zip(1..).map(move |((record, time), number)| {
            let holding = number < count || self.filter.is_some();
            let complete_from = Some(self.complete_from).filter(|&from| !holding && from > i64::MIN);
            let status =
                EdgeStatus { id: id.to_owned(), version, taken: self.taken, holding, complete_from, leaving: false };
            Outgoing { record, time, status }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_reading_is_sent_when_the_next_has_as_many_values_but_other_ones() {
        let reading = |time, column: &str| Reading { time, values: [(column.to_owned(), 1.0)].into(), record: time };
        let mut object = ObjectFilter::default();
        object.process_reading(reading(0, "a"), 100);
        object.install(&Filter { since: 0, until: 100, region: Default::default() });
        assert_eq!(object.process_reading(reading(1, "a"), 100), []);
        assert_eq!(object.process_reading(reading(2, "b"), 100), [(1, Some(2)), (2, None)]);
    }
}
