//! Reads committed records from Kafka. A reader's feeds share consumers, but each feed has its own partition queue,
//! which librdkafka stops filling when it is full.
//!
//! If a feed makes no progress while the broker has more records, its consumer is assumed to be hung and is replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::brokers::{Brokers, TopicPartition};
use super::client::{Client, Detached, KafkaConsumer, KafkaContext, create, poll_main_queue, unavailable};
use super::headers::headers_of;
use super::layout::Layout;
use crate::notifier::WakeFn;
use crate::{Feed, Fetched, LogError, Notifier, OffsetSpec, Reader, Topic};

/// The min time between two checks of a feed that gets no records, and between two polls of its consumer's main queue.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A feed fails once this many new consumers in a row have brought no progress.
const MAX_REPLACEMENTS: u32 = 4;
const REFRESH_TIMEOUT: Duration = Duration::from_secs(1);

/// A consumer that several feeds may use. It is closed in the background once the last of them is dropped.
type SharedConsumer = Arc<Detached<Client<Arc<BaseConsumer<KafkaContext>>>>>;

/// Opens feeds, on as few consumers as it can.
pub(super) struct KafkaReader {
    brokers: Arc<Brokers>,
    layout: Arc<Layout>,
    wake: WakeFn,
    config: ClientConfig,
    /// When a feed was last opened on each topic.
    opened: BTreeMap<Arc<str>, Instant>,
    /// Each consumer, with every partition that it has ever read. No consumer reads a partition twice, so that a
    /// position left from an earlier feed cannot be mistaken for the new feed's.
    consumers: Vec<(SharedConsumer, BTreeSet<TopicPartition>)>,
}

fn new_consumer(config: &ClientConfig, brokers: &Brokers) -> Result<SharedConsumer, LogError> {
    let consumer: KafkaConsumer = create(config, KafkaContext::default(), &brokers.login)?;
    Ok(Arc::new(Detached::new(consumer.into_shared())))
}

/// Now plus a random part of [`CHECK_INTERVAL`], so that a reader's feeds do not all make their checks at once.
fn jittered_now() -> Instant {
    Instant::now() + CHECK_INTERVAL.mul_f32(fastrand::f32())
}

impl KafkaReader {
    pub(super) fn new(brokers: &Arc<Brokers>, layout: &Arc<Layout>, wake: WakeFn) -> Self {
        Self {
            brokers: brokers.clone(),
            layout: layout.clone(),
            wake,
            config: brokers.settings.for_reader(),
            opened: BTreeMap::new(),
            consumers: Vec::new(),
        }
    }

    /// Makes the reader's feeds get their records up to a tenth of a second later, which takes far fewer requests.
    pub(super) fn lazy(self) -> Self {
        Self { config: self.brokers.settings.for_lazy_reader(), ..self }
    }

    /// Opens a feed on a Kafka partition, at the offset `from`.
    pub(super) fn follow(&mut self, topic_partition: TopicPartition, from: u64) -> Result<KafkaFeed, LogError> {
        self.consumers.retain(|(consumer, _)| Arc::strong_count(consumer) > 1);
        let unused = self
            .consumers
            .iter_mut()
            .find_map(|(consumer, used)| used.insert(topic_partition.clone()).then(|| consumer.clone()));
        let is_stale = self.opened.get(&topic_partition.0).is_some_and(|opened| opened.elapsed() > REFRESH_TIMEOUT);
        let consumer = match unused {
            Some(consumer) => {
                // The consumer's cached metadata may be from before the topic had this partition.
                if is_stale && self.brokers.check_available().is_ok() {
                    _ = consumer.fetch_metadata(Some(&topic_partition.0), REFRESH_TIMEOUT);
                }
                consumer
            }
            None => self
                .consumers
                .push_mut((new_consumer(&self.config, &self.brokers)?, [topic_partition.clone()].into()))
                .0
                .clone(),
        };
        self.opened.insert(topic_partition.0.clone(), Instant::now());
        let notifier = Notifier::new(self.wake.clone());
        Ok(KafkaFeed {
            assigned: AssignedPartition::new(consumer, topic_partition, from, &notifier)?,
            brokers: self.brokers.clone(),
            notifier,
            next_offset: from,
            main_queue_polled_at: jittered_now(),
            checked_at: jittered_now(),
            stuck_at: None,
            replacements: 0,
            is_user_topic: false,
            is_forbidden: false,
            is_at_bad_batch: false,
            known_end: 0,
            last_size: (0, 0),
        })
    }
}

impl Reader for KafkaReader {
    fn open(&mut self, topic: Topic, from: u64) -> Result<Box<dyn Feed>, LogError> {
        let mut feed = self.follow(self.layout.partition_of(&topic), from)?;
        feed.is_user_topic = matches!(topic, Topic::User(..));
        Ok(Box::new(feed))
    }
}

/// One partition that is assigned to a consumer until this is dropped. `queue` is declared first so that it is dropped
/// first, since closing the consumer would wait for it.
struct AssignedPartition {
    queue: PartitionQueue<KafkaContext>,
    consumer: SharedConsumer,
    topic_partition: TopicPartition,
}

impl AssignedPartition {
    fn new(
        consumer: SharedConsumer,
        topic_partition: TopicPartition,
        from: u64,
        notifier: &Arc<Notifier>,
    ) -> Result<Self, LogError> {
        let topic = &*topic_partition.0;
        let partition = topic_partition.1;
        // The queue is split off before the partition is assigned, so that no record can reach the main queue.
        let queue = consumer.split_partition_queue(topic, partition);
        let mut queue = queue.ok_or_else(|| LogError::Unavailable(format!("cannot read the topic {topic}")))?;
        let notifier = notifier.clone();
        queue.set_nonempty_callback(move || notifier.notify());
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(from as i64)).map_err(unavailable)?;
        consumer.incremental_assign(&list).map_err(unavailable)?;
        Ok(Self { queue, consumer, topic_partition })
    }

    /// The consumer's position. Unlike the last record's offset, it also passes transaction markers and aborted
    /// records.
    fn position(&self) -> Option<u64> {
        let offset =
            self.consumer.position().ok()?.find_partition(&self.topic_partition.0, self.topic_partition.1)?.offset();
        u64::try_from(offset.to_raw()?).ok()
    }
}

impl Drop for AssignedPartition {
    fn drop(&mut self) {
        let mut list = TopicPartitionList::new();
        list.add_partition(&self.topic_partition.0, self.topic_partition.1);
        _ = self.consumer.incremental_unassign(&list);
    }
}

/// Reads one Kafka partition. Actors call [`Feed::read`], and the log's own threads call `drain`, which copies nothing.
pub(super) struct KafkaFeed {
    assigned: AssignedPartition,
    brokers: Arc<Brokers>,
    notifier: Arc<Notifier>,
    pub(super) next_offset: u64,
    /// When the consumer's main queue was last polled.
    main_queue_polled_at: Instant,
    /// When the feed last made progress or was checked for a stall.
    checked_at: Instant,
    /// The feed's offset at the last check, if the broker had more records then.
    stuck_at: Option<u64>,
    /// How many times the consumer has been replaced since the feed last made progress.
    replacements: u32,
    /// Whether the topic is a user's. Such a feed keeps keys and headers, skips batches that cannot be decompressed,
    /// and waits for as long as the topic is forbidden.
    is_user_topic: bool,
    /// Whether Kafka has denied access to the topic since the last record.
    is_forbidden: bool,
    /// The consumer cannot decompress the next batch, and would fetch it again for ever.
    is_at_bad_batch: bool,
    /// An end offset that the broker gave before the current consumer began to read. When the consumer reaches the end,
    /// the feed is at least here, even if compaction left no record to show it.
    known_end: u64,
    /// The records and bytes of the last read, by which the next read's buffers are sized.
    last_size: (usize, usize),
}

impl KafkaFeed {
    /// Passes each record that has arrived to `on_record`, until that returns false. Does not wait for records. An
    /// error is returned only by a call that has passed none on.
    pub(super) fn drain(&mut self, mut on_record: impl FnMut(&BorrowedMessage<'_>) -> bool) -> Result<(), LogError> {
        if self.main_queue_polled_at.elapsed() > CHECK_INTERVAL {
            self.main_queue_polled_at = Instant::now();
            if poll_main_queue(&self.assigned.consumer, Duration::from_millis(1)) {
                return Err(LogError::Store(format!(
                    "a record of {} went to the wrong queue",
                    self.assigned.topic_partition.0
                )));
            }
        }
        if !self.notifier.take_notification() {
            return if self.checked_at.elapsed() > CHECK_INTERVAL { self.check_for_stall() } else { Ok(()) };
        }
        let start = self.next_offset;
        while let Some(polled) = self.assigned.queue.poll(Duration::ZERO) {
            match polled {
                Ok(message) if (message.offset() as u64) < self.next_offset => {}
                Ok(message) => {
                    self.next_offset = message.offset() as u64 + 1;
                    self.is_forbidden = false;
                    if !on_record(&message) {
                        self.notifier.stay_notified();
                        self.record_progress();
                        return Ok(());
                    }
                }
                Err(KafkaError::PartitionEOF(_)) => self.next_offset = self.next_offset.max(self.known_end),
                Err(KafkaError::MessageConsumption(Code::BadCompression)) if self.is_user_topic => {
                    self.is_at_bad_batch = true;
                    break;
                }
                Err(error) => {
                    let topic = &self.assigned.topic_partition.0;
                    tracing::debug!(%topic, %error, "a read failed");
                    if error.rdkafka_error_code() == Some(Code::TopicAuthorizationFailed) && !self.is_forbidden {
                        self.is_forbidden = true;
                        tracing::error!(%topic, "Kafka does not let this user read the topic");
                    }
                    // The offset is out of range. Make a check due, so that the next call reports the gap.
                    if error.rdkafka_error_code() == Some(Code::AutoOffsetReset) {
                        self.checked_at = Instant::now().checked_sub(CHECK_INTERVAL).unwrap_or(self.checked_at);
                        return Ok(());
                    }
                }
            }
        }
        self.next_offset = self.next_offset.max(self.assigned.position().unwrap_or(0));
        if self.next_offset > start {
            self.record_progress();
        }
        Ok(())
    }

    fn record_progress(&mut self) {
        self.checked_at = Instant::now();
        self.replacements = 0;
    }

    /// Compares a feed that gets no records with the broker's offsets. Fails if the feed's offset is out of range, and
    /// replaces the consumer if the feed has been stuck at the same offset for two checks in a row.
    fn check_for_stall(&mut self) -> Result<(), LogError> {
        let (topic, partition) = self.assigned.topic_partition.clone();
        let offset =
            |at| self.brokers.check_available().and_then(|()| self.brokers.offset(&self.assigned.topic_partition, at));
        let last_stable = offset(OffsetSpec::LastStable);
        self.checked_at = jittered_now();
        let was_stuck = self.stuck_at.take() == Some(self.next_offset);
        let Some(last_stable) = last_stable.ok().filter(|&last_stable| last_stable != self.next_offset) else {
            return Ok(());
        };
        let (Ok(start), Ok(end)) = (offset(OffsetSpec::Start), offset(OffsetSpec::End)) else { return Ok(()) };
        if !(start..=end).contains(&self.next_offset) {
            return Err(LogError::Gap { wanted: self.next_offset, kept: start..end });
        }
        if was_stuck && self.replacements == MAX_REPLACEMENTS {
            let cause =
                self.assigned.consumer.context().last_error.lock().take().map(|(_, cause)| format!(": {cause}"));
            let cause = cause.unwrap_or_default();
            return Err(LogError::Store(format!(
                "partition {partition} of {topic} has records that never come{cause}"
            )));
        }
        if was_stuck {
            if !(self.is_user_topic && self.is_forbidden) {
                let offset = self.next_offset;
                tracing::warn!(%topic, partition, offset, "a reader stands still, so it gets a new client");
                self.replacements += 1;
            }
            self.replace_consumer(self.next_offset)?;
            self.known_end = last_stable;
        }
        self.stuck_at = (last_stable > self.next_offset).then_some(self.next_offset);
        Ok(())
    }

    /// Moves the feed to a new consumer of its own, which reads from the offset `from`.
    fn replace_consumer(&mut self, from: u64) -> Result<(), LogError> {
        let consumer = new_consumer(&self.brokers.settings.for_reader(), &self.brokers)?;
        self.assigned = AssignedPartition::new(consumer, self.assigned.topic_partition.clone(), from, &self.notifier)?;
        Ok(())
    }

    fn read_into(&mut self, fetched: &mut Fetched, max_bytes: usize) -> Result<(), LogError> {
        let is_user_topic = self.is_user_topic;
        self.drain(|message| {
            push(fetched, message, is_user_topic);
            fetched.byte_len() < max_bytes
        })?;
        // Skip one offset of the bad batch, and go on with a new consumer.
        if std::mem::take(&mut self.is_at_bad_batch) {
            self.replace_consumer(self.next_offset + 1)?;
            fetched.unreadable.push(self.next_offset);
            self.next_offset += 1;
        }
        fetched.next_offset = self.next_offset;
        Ok(())
    }
}

/// Copies a Kafka message into `fetched`.
#[inline]
pub(super) fn push(fetched: &mut Fetched, message: &BorrowedMessage<'_>, with_key_and_headers: bool) {
    let time = message.timestamp().to_millis().unwrap_or(0).saturating_mul(1_000);
    fetched.push(message.offset() as u64, time, message.payload());
    if with_key_and_headers {
        fetched.push_key_and_headers(message.key(), headers_of(message));
    }
}

impl Feed for KafkaFeed {
    fn read(&mut self, max_bytes: usize) -> Result<Fetched, LogError> {
        let mut fetched = Fetched::with_capacity(self.last_size);
        self.read_into(&mut fetched, max_bytes)?;
        self.last_size = fetched.size();
        Ok(fetched)
    }
}
