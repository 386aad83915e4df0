//! Keeps what was fetched in the last moments, so that the readers who follow one partition share one fetch.
//!
//! A partition's committed records never change, unless its topic is deleted and made again. Nothing here would notice
//! that, which is why an entry lives only for [`TTL`].

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::brokers::TopicPartition;
use crate::Fetched;

/// This is longer than the interval at which the API's readers poll, so each of them comes by in time.
const TTL: Duration = Duration::from_secs(1);
const MAX_BYTES: usize = 16 << 20;
/// Bounds the cost of a search.
const MAX_ENTRIES: usize = 1_024;

struct Entry {
    topic_partition: TopicPartition,
    /// `fetched` has every record from this offset up to its `next_offset`.
    from: u64,
    fetched: Arc<Fetched>,
    fetched_at: Instant,
}

/// The latest fetches, oldest first.
#[derive(Default)]
pub(super) struct RecentFetches {
    entries: VecDeque<Entry>,
    bytes: usize,
}

impl RecentFetches {
    /// Returns a fetch that covers the offset.
    pub(super) fn find(&mut self, topic_partition: &TopicPartition, offset: u64, now: Instant) -> Option<Arc<Fetched>> {
        self.expire(now);
        let covers = |entry: &&Entry| {
            (entry.from..entry.fetched.next_offset).contains(&offset) && entry.topic_partition == *topic_partition
        };
        self.entries.iter().rfind(covers).map(|entry| entry.fetched.clone())
    }

    pub(super) fn add(&mut self, topic_partition: TopicPartition, from: u64, fetched: Arc<Fetched>, now: Instant) {
        self.bytes += fetched.byte_len();
        self.entries.push_back(Entry { topic_partition, from, fetched, fetched_at: now });
        self.expire(now);
    }

    /// Removes the entries that are too old or too many.
    pub(super) fn expire(&mut self, now: Instant) {
        while let Some(oldest) = self.entries.front()
            && (now >= oldest.fetched_at + TTL || self.bytes > MAX_BYTES || self.entries.len() > MAX_ENTRIES)
        {
            self.bytes -= oldest.fetched.byte_len();
            self.entries.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_record(offset: u64, bytes: usize) -> Arc<Fetched> {
        let mut fetched = Fetched::default();
        fetched.push(offset, 0, Some(&vec![0; bytes]));
        Arc::new(fetched)
    }

    #[test]
    fn a_fetch_serves_its_own_offsets_until_it_is_old_or_crowded_out() {
        let now = Instant::now();
        let [first, second] = [0, 1].map(|partition| ("topic".into(), partition));
        let mut recent = RecentFetches::default();
        recent.add(first.clone(), 5, one_record(7, 1), now);
        let covered = Vec::from_iter((0..10).filter(|&offset| recent.find(&first, offset, now).is_some()));
        assert_eq!(covered, [5, 6, 7]);
        assert!(recent.find(&second, 7, now).is_none());
        assert!(recent.find(&first, 7, now + TTL).is_none());

        for offset in 0..3 {
            recent.add(first.clone(), offset, one_record(offset, MAX_BYTES / 3), now);
        }
        assert_eq!([0, 1, 2].map(|offset| recent.find(&first, offset, now).is_some()), [false, true, true]);
    }
}
