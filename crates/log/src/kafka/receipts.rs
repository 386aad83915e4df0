//! Ensures that at most one transaction, of any node, commits a receipt's key. All receipts are in one partition, whose
//! order decides a race: a transaction commits only if every earlier record of its key was aborted.
//!
//! One consumer reads the committed receipts. It stops at the first open transaction, so a second consumer reads the
//! tail after that point uncommitted. A transaction therefore conflicts only with those that share one of its keys.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::brokers::{Brokers, TopicPartition};
use super::client::{Detached, KafkaConsumer, KafkaContext, create, unavailable};
use super::feed::KafkaReader;
use super::layout::Layout;
use super::threads::spawn;
use crate::notifier::Parker;
use crate::receipts::{Receipts, now};
use crate::{LogError, OffsetSpec, ReceiptKey, ReceiptLookup, Refusal};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const RESTART_INTERVAL: Duration = Duration::from_secs(1);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);
/// Expiry also runs each time that this many bytes have been read, which bounds memory while a full topic is loaded.
const EXPIRY_BYTES: usize = 2 << 20;
/// How long a writer waits to read its own records.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(3);
/// The records after a hung transaction all stay unsettled. Once there are this many, no new key is accepted.
const MAX_UNSETTLED: usize = 500_000;

/// Encodes a receipt's Kafka key. `attempt` is a random id of one try at a transaction, by which a writer recognizes
/// its own records.
pub(super) fn record_key(key: ReceiptKey, attempt: u64) -> Vec<u8> {
    postcard::to_stdvec(&(key.scope, key.digest, attempt)).expect("memory takes a key")
}

/// Returns the key and the attempt that `record_key` encoded.
fn parse_key(message: &impl Message) -> Option<(ReceiptKey, u64)> {
    let (scope, digest, attempt) = postcard::from_bytes(message.key()?).ok()?;
    Some((ReceiptKey { scope, digest }, attempt))
}

/// What the two consumers have read. A record is settled once the consumer of committed records has passed it.
#[derive(Default)]
struct ReceiptState {
    committed: Receipts,
    /// Each record before this offset is in `committed`, or was aborted.
    settled_offset: u64,
    /// The attempt that wrote each unsettled record, by the record's key and offset.
    unsettled: BTreeMap<(ReceiptKey, u64), u64>,
    /// The keys of `unsettled`, in order of offset.
    unsettled_in_order: VecDeque<(ReceiptKey, u64)>,
    /// The offset at which the tail's consumer began. It is set once that consumer has reached the end, and clearing it
    /// makes the consumer restart.
    tail_start: Option<u64>,
}

impl ReceiptState {
    /// Whether the two consumers have left no gap between them.
    fn is_loaded(&self) -> bool {
        self.tail_start.is_some_and(|start| start <= self.settled_offset)
    }

    /// The attempts that have an unsettled record with this key, earliest first.
    fn attempts(&self, key: ReceiptKey) -> impl Iterator<Item = u64> {
        self.unsettled.range((key, 0)..=(key, u64::MAX)).map(|(_, attempt)| *attempt)
    }

    /// Marks all records before `offset` as settled.
    fn settle(&mut self, offset: u64) {
        self.settled_offset = offset;
        while let Some(record) = self.unsettled_in_order.pop_front_if(|(_, record_offset)| *record_offset < offset) {
            self.unsettled.remove(&record);
        }
    }

    fn lookup(&self, key: ReceiptKey) -> ReceiptLookup {
        match self.committed.get(key) {
            Some(value) => ReceiptLookup::Stored(value),
            None if !self.is_loaded() || self.unsettled.len() >= MAX_UNSETTLED => ReceiptLookup::Loading,
            None if self.attempts(key).next().is_some() => ReceiptLookup::Pending,
            None => ReceiptLookup::Absent,
        }
    }
}

/// A node's view of the receipts topic, which two threads keep current. A writer calls `check` before it begins a
/// transaction with receipts, and `confirm` between sending the records and committing.
pub(super) struct KafkaReceipts {
    brokers: Arc<Brokers>,
    layout: Arc<Layout>,
    topic_partition: TopicPartition,
    state: Mutex<ReceiptState>,
    /// Signalled when the tail's consumer has read a record.
    tail_moved: Condvar,
}

impl KafkaReceipts {
    pub(super) fn start(brokers: &Arc<Brokers>, layout: &Arc<Layout>) -> Result<Arc<Self>, LogError> {
        let receipts = Arc::new(Self {
            brokers: brokers.clone(),
            layout: layout.clone(),
            topic_partition: layout.receipts(),
            state: Mutex::default(),
            tail_moved: Condvar::new(),
        });
        receipts.keep_running("kafka-receipts", Self::follow_committed)?;
        receipts.keep_running("kafka-tail", Self::follow_tail)?;
        Ok(receipts)
    }

    /// Runs `follow` on a new thread, and restarts it whenever it returns, until the log is closed.
    fn keep_running(self: &Arc<Self>, name: &str, follow: fn(&Self) -> Result<(), LogError>) -> Result<(), LogError> {
        let this = self.clone();
        let run = move || {
            while !this.brokers.is_closed() {
                // During an outage this only waits, since the health check reports the outage.
                if this.brokers.check_available().is_ok()
                    && let Err(error) = follow(&this)
                {
                    tracing::warn!(%error, "cannot read the receipts; starting again");
                }
                this.state.lock().tail_start = None;
                std::thread::sleep(RESTART_INTERVAL);
            }
        };
        spawn(name, run).map(drop)
    }

    fn follow_committed(&self) -> Result<(), LogError> {
        let parker = Arc::new(Parker::default());
        let start = self.brokers.offset(&self.topic_partition, OffsetSpec::Start)?;
        let mut feed = KafkaReader::new(&self.brokers, &self.layout, parker.waker())
            .follow(self.topic_partition.clone(), start)?;
        let mut expired_at = Instant::now();
        while !self.brokers.is_closed() {
            let mut bytes = 0;
            feed.drain(|message| {
                if let Some(((key, _), value)) = parse_key(message).zip(message.payload()) {
                    let time = message.timestamp().to_millis().map_or_else(now, |millis| millis.saturating_mul(1_000));
                    self.state.lock().committed.insert(key, time, value);
                    bytes += value.len();
                }
                bytes < EXPIRY_BYTES
            })?;
            let has_more = bytes >= EXPIRY_BYTES;
            self.state.lock().settle(feed.next_offset);
            if has_more || expired_at.elapsed() > EXPIRY_INTERVAL {
                self.state.lock().committed.expire(now());
                expired_at = Instant::now();
            }
            if !has_more {
                parker.park(POLL_INTERVAL);
            }
        }
        Ok(())
    }

    fn follow_tail(&self) -> Result<(), LogError> {
        let start = self.brokers.offset(&self.topic_partition, OffsetSpec::LastStable)?;
        let mut config = self.brokers.settings.for_reader();
        config.set("isolation.level", "read_uncommitted");
        let consumer = Detached::<KafkaConsumer>::new(create(&config, KafkaContext::default(), &self.brokers.login)?);
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic_partition.0, self.topic_partition.1, Offset::Offset(start as i64))
            .map_err(unavailable)?;
        consumer.assign(&list).map_err(unavailable)?;
        self.state.lock().unsettled.clear();
        self.state.lock().unsettled_in_order.clear();
        let mut has_reached_end = false;
        while !self.brokers.is_closed() {
            let polled = consumer.poll(POLL_INTERVAL);
            let mut state = self.state.lock();
            // Another thread has cleared `tail_start` to ask for a restart.
            if has_reached_end && state.tail_start.is_none() {
                break;
            }
            match polled {
                Some(Ok(message)) => {
                    let offset = message.offset() as u64;
                    if let Some((key, attempt)) = parse_key(&message).filter(|_| offset >= state.settled_offset) {
                        state.unsettled.insert((key, offset), attempt);
                        state.unsettled_in_order.push_back((key, offset));
                        self.tail_moved.notify_all();
                    }
                }
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    has_reached_end = true;
                    state.tail_start = Some(start);
                }
                Some(Err(error)) if error.rdkafka_error_code() == Some(Code::AutoOffsetReset) => {
                    return Err(unavailable(error));
                }
                // The client recovers from the others by itself.
                Some(Err(_)) | None => {}
            }
        }
        Ok(())
    }

    pub(super) fn lookup(&self, key: ReceiptKey) -> ReceiptLookup {
        self.state.lock().lookup(key)
    }

    /// Refuses the keys that are not known to be free, which saves a transaction that would be aborted.
    pub(super) fn check(&self, keys: &[ReceiptKey]) -> Result<(), Refusal> {
        Refusal::refuse_taken_keys(keys.iter().copied().filter(|&key| self.lookup(key) != ReceiptLookup::Absent))
    }

    /// Waits until the tail shows the records of an open transaction, which must have been delivered. Then refuses the
    /// keys that another transaction wrote first.
    pub(super) fn confirm(&self, keys: &[ReceiptKey], attempt: u64) -> Result<(), Refusal> {
        let has_read_own = |state: &ReceiptState| {
            state.is_loaded() && keys.iter().rev().all(|&key| state.attempts(key).any(|found| found == attempt))
        };
        let mut state = self.state.lock();
        self.tail_moved.wait_while_for(&mut state, |state| !has_read_own(state), CONFIRM_TIMEOUT);
        if !has_read_own(&state) {
            state.tail_start = None;
            return Err(Refusal::for_receipts(keys.to_vec(), "cannot be read to its end"));
        }
        let is_taken =
            |&key: &ReceiptKey| state.committed.get(key).is_some() || state.attempts(key).next() != Some(attempt);
        Refusal::refuse_taken_keys(keys.iter().copied().filter(is_taken))
    }
}
