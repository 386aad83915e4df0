//! Copies partitions of the matches, filters and webhooks topics to a cache on this node's disk. Many statements share
//! such a partition, and the cache sorts its records by statement, so that reading one statement's rows costs only
//! those rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::brokers::{Brokers, TopicPartition};
use super::feed::{KafkaFeed, KafkaReader};
use super::headers::headers_of;
use super::layout::{Layout, STATEMENT_HEADER};
use super::row_cache::{RowCache, RowsByStatement};
use super::threads::spawn;
use crate::notifier::{Parker, TopicNotifiers};
use crate::{Fetched, LogError, OffsetSpec, Topic};

/// About how much of one partition is copied before the next partition gets its turn.
const MAX_STEP_BYTES: usize = 4 << 20;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(10);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);

/// A variant of [`Topic`] that takes a statement's id.
type TopicKind = fn(u64) -> Topic;

/// How much of a partition has been copied.
#[derive(Clone, Copy)]
struct Copied {
    /// The cache has seen every row from this offset on.
    first: u64,
    /// The cache still has the rows between these offsets.
    start: u64,
    end: u64,
}

impl Copied {
    fn nothing_from(offset: u64) -> Self {
        Self { first: offset, start: offset, end: offset }
    }
}

/// The cache and the thread that fills it. The first `read` of a partition has the thread copy that partition from then
/// on, until the log is closed.
pub(super) struct Mirror {
    brokers: Arc<Brokers>,
    layout: Arc<Layout>,
    cache: Mutex<Arc<RowCache>>,
    /// For each partition that has been asked for.
    copied: Mutex<BTreeMap<TopicPartition, Copied>>,
    /// Signalled after each step of copying.
    progressed: Condvar,
    parker: Arc<Parker>,
    pub(super) notifiers: TopicNotifiers,
}

impl Mirror {
    pub(super) fn start(brokers: &Arc<Brokers>, layout: &Arc<Layout>) -> Result<Arc<Self>, LogError> {
        let cache = Mutex::new(Arc::new(RowCache::new(&brokers.settings.cache_dir)?));
        let mirror = Arc::new(Self {
            brokers: brokers.clone(),
            layout: layout.clone(),
            cache,
            copied: Mutex::default(),
            progressed: Condvar::new(),
            parker: Arc::default(),
            notifiers: TopicNotifiers::default(),
        });
        let this = mirror.clone();
        spawn("kafka-mirror", move || {
            while let Err(error) = this.follow() {
                tracing::error!(%error, "cannot copy rows for the API's readers; starting again");
                std::thread::sleep(Duration::from_secs(1));
                this.reset_cache();
            }
        })?;
        Ok(mirror)
    }

    /// Swaps in an empty cache, so that every partition is copied again. If none can be made, the old cache stays.
    fn reset_cache(&self) {
        let Ok(empty) = RowCache::new(&self.brokers.settings.cache_dir) else { return };
        let mut copied = self.copied.lock();
        *self.cache.lock() = Arc::new(empty);
        for offsets in copied.values_mut() {
            *offsets = Copied::nothing_from(offsets.start);
        }
    }

    /// Copies until the log is closed, or until an error after which the caller resets the cache and starts it again.
    fn follow(&self) -> Result<(), LogError> {
        let mut reader = KafkaReader::new(&self.brokers, &self.layout, self.parker.waker());
        let cache = self.cache.lock().clone();
        let mut feeds = BTreeMap::new();
        let mut expired_at = Instant::now();
        while !self.brokers.is_closed() {
            let wanted = self.copied.lock().clone();
            let mut has_more = false;
            for (topic_partition, copied) in wanted {
                if !feeds.contains_key(&topic_partition) {
                    feeds.insert(topic_partition.clone(), reader.follow(topic_partition.clone(), copied.end)?);
                }
                match feeds.get_mut(&topic_partition).map(|feed| self.copy(&cache, &topic_partition, feed)) {
                    Some(Err(LogError::Gap { wanted, kept })) => {
                        self.copied.lock().insert(topic_partition.clone(), Copied::nothing_from(kept.start));
                        // An offset past the end means that the topic was recreated, so the cached rows are invalid.
                        if wanted > kept.start {
                            return Err(LogError::Gap { wanted, kept });
                        }
                        feeds.remove(&topic_partition);
                    }
                    outcome => has_more |= outcome.transpose()? == Some(true),
                }
            }
            if expired_at.elapsed() > EXPIRY_INTERVAL {
                self.expire(&cache)?;
                expired_at = Instant::now();
            }
            if !has_more {
                self.parker.park(Duration::from_millis(200));
            }
        }
        Ok(())
    }

    /// Copies one step of a partition, and returns whether more records may be waiting.
    fn copy(&self, cache: &RowCache, topic_partition: &TopicPartition, feed: &mut KafkaFeed) -> Result<bool, LogError> {
        let mut rows = RowsByStatement::default();
        let mut bytes = 0;
        feed.drain(|message| {
            if let Some((statement, row)) = statement_of(message).zip(message.payload()) {
                rows.push(statement, message.offset() as u64, row);
                bytes += row.len();
            }
            bytes < MAX_STEP_BYTES
        })?;
        let (cache_partition, topic) = self.cache_partition_of(topic_partition);
        cache.add(cache_partition, &rows)?;
        self.copied.lock().entry(topic_partition.clone()).and_modify(|copied| copied.end = feed.next_offset);
        self.progressed.notify_all();
        for statement in rows.statements() {
            self.notifiers.notify(&topic(statement));
        }
        Ok(bytes >= MAX_STEP_BYTES)
    }

    /// Removes the rows that Kafka no longer retains, so that every node gives the same answer.
    fn expire(&self, cache: &RowCache) -> Result<(), LogError> {
        self.notifiers.remove_dropped();
        let topic_partitions: Vec<_> = self.copied.lock().keys().cloned().collect();
        let starts =
            self.brokers.check_available().and_then(|()| self.brokers.offsets(&topic_partitions, OffsetSpec::Start));
        for (topic_partition, start) in topic_partitions.into_iter().zip(starts.unwrap_or_default()) {
            self.copied
                .lock()
                .entry(topic_partition.clone())
                .and_modify(|copied| copied.start = start.clamp(copied.start, copied.end));
            cache.expire(self.cache_partition_of(&topic_partition).0, start)?;
        }
        Ok(())
    }

    /// Returns a Kafka partition's number in the cache, and the kind of topic that it holds. The matches topic's
    /// partitions keep their numbers, and the two topics of one partition get negative numbers.
    fn cache_partition_of(&self, topic_partition: &TopicPartition) -> (i32, TopicKind) {
        let single_partition_topics: [(_, TopicKind); _] = [(-1, Topic::Filters), (-2, Topic::Outbox)];
        single_partition_topics
            .into_iter()
            .find(|(_, kind)| *topic_partition == self.layout.partition_of(&kind(0)))
            .unwrap_or((topic_partition.1, Topic::Output))
    }

    /// Reads a statement's rows from the offset `from` on. If the cache has none, first waits until it has caught up.
    pub(super) fn read(
        &self,
        topic_partition: TopicPartition,
        statement: u64,
        from: u64,
        max_bytes: usize,
    ) -> Result<Fetched, LogError> {
        let is_copied = self.copied.lock().contains_key(&topic_partition);
        if !is_copied {
            let start = self
                .brokers
                .check_available()
                .and_then(|()| self.brokers.offset(&topic_partition, OffsetSpec::Start))?;
            self.copied.lock().entry(topic_partition.clone()).or_insert(Copied::nothing_from(start));
            self.parker.waker()();
        }
        let fetched = self.read_copied(&topic_partition, statement, from, max_bytes)?;
        if !fetched.is_empty() {
            return Ok(fetched);
        }
        // An empty answer must be true of the cluster, and not only of this copy. In an outage the copy is trusted for
        // the offsets that it has.
        let end = match self
            .brokers
            .check_available()
            .and_then(|()| self.brokers.offset(&topic_partition, OffsetSpec::LastStable))
        {
            Ok(end) => end,
            Err(_) if from <= fetched.retained.end => return Ok(fetched),
            Err(error) => return Err(error),
        };
        let wait = self.progressed.wait_while_for(
            &mut self.copied.lock(),
            |copied| copied[&topic_partition].end < end,
            CATCH_UP_TIMEOUT,
        );
        match self.read_copied(&topic_partition, statement, from, max_bytes)? {
            fetched if fetched.is_empty() && wait.timed_out() => {
                Err(LogError::Unavailable(format!("this node is still indexing the topic {}", topic_partition.0)))
            }
            fetched => Ok(fetched),
        }
    }

    fn read_copied(
        &self,
        topic_partition: &TopicPartition,
        statement: u64,
        from: u64,
        max_bytes: usize,
    ) -> Result<Fetched, LogError> {
        // Both are read under one lock, so that the offsets describe this very cache.
        let (kept, cache) = {
            let copied = self.copied.lock();
            (copied[topic_partition], self.cache.lock().clone())
        };
        let (partition, _) = self.cache_partition_of(topic_partition);
        let mut fetched = cache.read(partition, statement, from.max(kept.start)..kept.end, max_bytes)?;
        // Rows may have expired during the read.
        let start = self.copied.lock()[topic_partition].start.min(kept.end);
        // A reader has missed nothing if only the rows of other statements have expired.
        let is_whole = (kept.first..start).contains(&from) && !cache.has_had_rows(partition, statement, from..start)?;
        fetched.retained = if is_whole { from } else { start }..kept.end;
        Ok(fetched)
    }
}

/// Reads the id of a record's statement from its header.
fn statement_of(message: &BorrowedMessage<'_>) -> Option<u64> {
    let (_, value) = headers_of(message).find(|(name, _)| *name == STATEMENT_HEADER.as_bytes())?;
    std::str::from_utf8(value).ok()?.parse().ok()
}
