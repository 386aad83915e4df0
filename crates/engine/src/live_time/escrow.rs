//! Holds marks back until the partitions that they concern have promised as much.
//!
//! Events are judged elsewhere than marks are made. Without this, an event that was found in time could reach its
//! cell after a mark that has passed it, and be skipped with no dead letter.

use std::collections::BTreeMap;

use surmise_event::{StreamId, Timestamp};

use super::Promise;
use crate::marks::{Marks, Subject};

/// For each mark that is not yet out in full: the time that is wanted, and the time that is out.
#[derive(Default)]
pub struct Escrow(BTreeMap<Subject, (Timestamp, Timestamp)>);

impl Escrow {
    /// Takes new marks, and returns all that may now go further. A source that is gone has no promise.
    pub fn release(&mut self, wanted: Marks, promise_of: impl Fn(StreamId) -> Option<Promise>) -> Marks {
        for (subject, time) in wanted.times {
            self.0.entry(subject).or_insert((time, Timestamp::BEGINNING)).0 = time;
        }
        let mut times = Vec::new();
        self.0.retain(|subject, (wanted, released)| {
            let promise =
                subject.sources().iter().try_fold(Promise::ALL, |least, &id| Some(least.least(promise_of(id)?)));
            let allowed = match (promise, subject) {
                (None, _) => return false,
                (Some(promise), Subject::Source(_)) => promise.mark.min(*wanted),
                (Some(promise), Subject::Timeline(_)) => promise.late_before().min(*wanted),
                // Filters skip no event.
                (Some(_), Subject::Filters(_)) => *wanted,
            };
            if allowed > *released {
                *released = allowed;
                times.push((subject.clone(), allowed));
            }
            released < wanted
        });
        Marks::of(times)
    }
}
