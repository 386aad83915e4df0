//! Implements `Log::read` for the topics that the mirror does not copy, such as a stream's events and the dead letters.
//!
//! All reads share one pool of consumers. A read holds a consumer for one bounded fetch and then queues again, so a
//! reader that is far behind delays the others by no more than that. Nothing is kept for a reader between its reads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::brokers::{Brokers, TopicPartition};
use super::client::{Detached, KafkaConsumer, KafkaContext, create, unavailable};
use super::consumer_pool::ConsumerPool;
use super::feed::push;
use super::recent_fetches::RecentFetches;
use super::threads::spawn;
use crate::{Fetched, LogError, OffsetSpec};

/// A fetch ends once it has this many bytes.
const FETCH_BYTES: usize = 1 << 20;
/// How long a read waits for a consumer, and how long a new consumer may take over a fetch.
const TIMEOUT: Duration = Duration::from_secs(20);
/// How long a consumer that has been used before may take over a fetch, before a new one is tried.
const REUSED_TIMEOUT: Duration = Duration::from_secs(3);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(1);

/// The errors that end a fetch. The consumer gets over others, such as a broken connection, by itself.
const FINAL_ERRORS: [Code; 5] = [
    Code::AutoOffsetReset,
    Code::TopicAuthorizationFailed,
    Code::UnknownPartition,
    Code::UnknownTopic,
    Code::UnknownTopicOrPartition,
];

/// The consumers and the recent fetches that all reads share.
pub(super) struct SharedReads {
    brokers: Arc<Brokers>,
    pool: ConsumerPool<Detached<KafkaConsumer>>,
    recent: Mutex<RecentFetches>,
}

/// The offsets of one partition that a fetch is for.
pub(super) struct Wanted<'a> {
    pub(super) topic_partition: &'a TopicPartition,
    pub(super) from: u64,
    /// The last stable offset, as the broker gave it before the fetch.
    pub(super) end: u64,
}

impl SharedReads {
    /// Starts a thread that releases what is no longer used, until the log is closed.
    pub(super) fn start(brokers: &Arc<Brokers>) -> Result<Arc<Self>, LogError> {
        let reads = Arc::new(Self { brokers: brokers.clone(), pool: ConsumerPool::new(), recent: Mutex::default() });
        let this = reads.clone();
        spawn("kafka-reads", move || {
            while !this.brokers.is_closed() {
                this.pool.close_idle(Instant::now());
                this.recent.lock().expire(Instant::now());
                std::thread::sleep(CLEANUP_INTERVAL);
            }
        })?;
        Ok(reads)
    }

    /// Reads about `max_bytes` from the offset `from` on. Unlike a feed, it waits for the records that the broker has.
    pub(super) fn read(
        &self,
        topic_partition: &TopicPartition,
        from: u64,
        max_bytes: usize,
    ) -> Result<Fetched, LogError> {
        self.brokers.check_available()?;
        let start = self.brokers.offset(topic_partition, OffsetSpec::Start)?;
        let end = self.brokers.offset(topic_partition, OffsetSpec::LastStable)?;
        let mut read = Fetched::starting_at(from.max(start));
        while read.next_offset < end && !read.is_full(max_bytes) {
            let fetched = self.find_or_fetch(&Wanted { topic_partition, from: read.next_offset, end })?;
            read.continue_with(&fetched, max_bytes);
        }
        // A fetch may have gone past the end. A `from` that is past it must show as such.
        read.retained = start..if from < end { end.max(read.next_offset) } else { end };
        Ok(read)
    }

    fn find_or_fetch(&self, wanted: &Wanted<'_>) -> Result<Arc<Fetched>, LogError> {
        let find = || self.recent.lock().find(wanted.topic_partition, wanted.from, Instant::now());
        if let Some(fetched) = find() {
            return Ok(fetched);
        }
        let mut lease = self.pool.lease(Instant::now() + TIMEOUT).ok_or_else(timed_out)?;
        // A reader that was ahead in the queue may have fetched the same records.
        if let Some(fetched) = find() {
            return Ok(fetched);
        }
        // A used consumer may fail only because it remembers a topic as it was before it grew or was made again.
        let reused = lease.consumer.take().and_then(|used| Some((wanted.fetch(&used, REUSED_TIMEOUT).ok()?, used)));
        let (fetched, consumer) = match reused {
            Some(reused) => reused,
            None => {
                self.brokers.check_available()?;
                let Brokers { settings, login, .. } = &*self.brokers;
                let new = Detached::new(create(&settings.for_shared_reads(), KafkaContext::default(), login)?);
                (wanted.fetch(&new, TIMEOUT)?, new)
            }
        };
        lease.consumer = Some(consumer);
        let fetched = Arc::new(fetched);
        self.recent.lock().add(wanted.topic_partition.clone(), wanted.from, fetched.clone(), Instant::now());
        Ok(fetched)
    }
}

impl Wanted<'_> {
    /// Fetches at least one offset. After an error the consumer must not be used again.
    pub(super) fn fetch(&self, consumer: &BaseConsumer<KafkaContext>, timeout: Duration) -> Result<Fetched, LogError> {
        let (topic, partition) = self.topic_partition;
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, *partition, Offset::Offset(self.from as i64)).map_err(unavailable)?;
        consumer.incremental_assign(&list).map_err(unavailable)?;
        let fetched = self.poll(consumer, Instant::now() + timeout)?;
        // This also makes librdkafka discard what it has prefetched, so that the next fetch gets none of it.
        consumer.incremental_unassign(&list).map_err(unavailable)?;
        Ok(fetched)
    }

    fn poll(&self, consumer: &BaseConsumer<KafkaContext>, deadline: Instant) -> Result<Fetched, LogError> {
        let mut fetched = Fetched::starting_at(self.from);
        while fetched.next_offset < self.end && !fetched.is_full(FETCH_BYTES) {
            let Some(time_left) = deadline.checked_duration_since(Instant::now()) else {
                return if fetched.is_empty() { Err(timed_out()) } else { Ok(fetched) };
            };
            match consumer.poll(time_left) {
                Some(Ok(message)) if message.offset() as u64 >= fetched.next_offset => {
                    push(&mut fetched, &message, true)
                }
                // The offsets that are left hold transaction markers, aborted records, or nothing.
                Some(Err(KafkaError::PartitionEOF(_))) => fetched.next_offset = self.end,
                // The consumer would fetch this batch again for ever, so the next fetch starts one offset later.
                Some(Err(KafkaError::MessageConsumption(Code::BadCompression))) => {
                    fetched.unreadable.push(fetched.next_offset);
                    fetched.next_offset += 1;
                    break;
                }
                Some(Err(KafkaError::MessageConsumption(code))) if FINAL_ERRORS.contains(&code) => {
                    let topic = &self.topic_partition.0;
                    return Err(LogError::Unavailable(format!("cannot read the topic {topic}: {code}")));
                }
                _ => {}
            }
        }
        Ok(fetched)
    }
}

fn timed_out() -> LogError {
    LogError::Unavailable("a read timed out".to_owned())
}
