//! Lets at most one transaction of any node commit a receipt's key. All receipts are in one partition, whose order
//! settles a race: a transaction commits only if every earlier record of its key was aborted.
//!
//! One consumer reads the committed receipts. It stops at the first open transaction, so a second one reads the tail
//! uncommitted. Thus a transaction waits only for those that have one of its own keys.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::brokers::{Brokers, Place};
use super::client::{Context, Detached, create, spawn, unavailable};
use super::feed::KafkaReader;
use super::layout::Layout;
use crate::bell::Sleeper;
use crate::receipts::{Receipts, now};
use crate::{At, LogError, Lookup, ReceiptKey, Refusal};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const RESTART_INTERVAL: Duration = Duration::from_secs(1);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);
/// Receipts also expire after this many bytes, so that memory is bounded while a full topic is loaded.
const EXPIRY_BYTES: usize = 2 << 20;
/// How long a writer waits to read its own records.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(3);
/// While a transaction hangs, nothing settles. With this many records behind it, no more keys are taken.
const MAX_UNSETTLED: usize = 500_000;

/// The Kafka key of a receipt. `attempt` is random, and tells a writer its own records from others'.
pub(super) fn record_key(key: ReceiptKey, attempt: u64) -> Vec<u8> {
    postcard::to_stdvec(&(key.scope, key.digest, attempt)).expect("memory takes a key")
}

fn parse_key(message: &impl Message) -> Option<(ReceiptKey, u64)> {
    let (scope, digest, attempt) = postcard::from_bytes(message.key()?).ok()?;
    Some((ReceiptKey { scope, digest }, attempt))
}

#[derive(Default)]
struct State {
    committed: Receipts,
    /// Each record before this offset is in `committed`, or was aborted.
    settled: u64,
    /// The attempts that wrote the records from `settled` on, by key and offset.
    unsettled: BTreeMap<(ReceiptKey, u64), u64>,
    unsettled_in_order: VecDeque<(ReceiptKey, u64)>,
    /// Where the tail's consumer began, once it has reached the end. Clearing this restarts it.
    tail_start: Option<u64>,
}

impl State {
    /// Whether the two consumers have left no gap between them.
    fn is_loaded(&self) -> bool {
        self.tail_start.is_some_and(|start| start <= self.settled)
    }

    /// Those that have written this key and are not settled, earliest first.
    fn attempts(&self, key: ReceiptKey) -> impl Iterator<Item = u64> {
        self.unsettled.range((key, 0)..=(key, u64::MAX)).map(|(_, attempt)| *attempt)
    }

    fn settle(&mut self, offset: u64) {
        self.settled = offset;
        while let Some(record) = self.unsettled_in_order.pop_front_if(|(_, at)| *at < offset) {
            self.unsettled.remove(&record);
        }
    }

    fn lookup(&self, key: ReceiptKey) -> Lookup {
        match self.committed.get(key) {
            Some(value) => Lookup::Stored(value),
            None if !self.is_loaded() || self.unsettled.len() >= MAX_UNSETTLED => Lookup::Loading,
            None if self.attempts(key).next().is_some() => Lookup::Pending,
            None => Lookup::Absent,
        }
    }
}

pub(super) struct KafkaReceipts {
    brokers: Arc<Brokers>,
    layout: Arc<Layout>,
    place: Place,
    state: Mutex<State>,
    tail_moved: Condvar,
}

impl KafkaReceipts {
    pub(super) fn start(brokers: &Arc<Brokers>, layout: &Arc<Layout>) -> Result<Arc<Self>, LogError> {
        let receipts = Arc::new(Self {
            brokers: brokers.clone(),
            layout: layout.clone(),
            place: layout.receipts(),
            state: Mutex::default(),
            tail_moved: Condvar::new(),
        });
        receipts.keep_running("kafka-receipts", Self::follow_committed)?;
        receipts.keep_running("kafka-tail", Self::follow_tail)?;
        Ok(receipts)
    }

    fn keep_running(self: &Arc<Self>, name: &str, follow: fn(&Self) -> Result<(), LogError>) -> Result<(), LogError> {
        let own = self.clone();
        let run = move || {
            while !own.brokers.is_closed() {
                // The node reports an outage once, elsewhere.
                if own.brokers.expect_answers().is_ok()
                    && let Err(error) = follow(&own)
                {
                    tracing::warn!(%error, "cannot read the receipts; starting again");
                }
                own.state.lock().tail_start = None;
                std::thread::sleep(RESTART_INTERVAL);
            }
        };
        spawn(name, run).map(drop)
    }

    fn follow_committed(&self) -> Result<(), LogError> {
        let sleeper = Arc::new(Sleeper::default());
        let start = self.brokers.offset(&self.place, At::Start)?;
        let mut feed =
            KafkaReader::new(&self.brokers, &self.layout, sleeper.waker()).follow(self.place.clone(), start)?;
        let mut expired = Instant::now();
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
            self.state.lock().settle(feed.next);
            if has_more || expired.elapsed() > EXPIRY_INTERVAL {
                self.state.lock().committed.expire(now());
                expired = Instant::now();
            }
            if !has_more {
                sleeper.sleep(POLL_INTERVAL);
            }
        }
        Ok(())
    }

    fn follow_tail(&self) -> Result<(), LogError> {
        let start = self.brokers.offset(&self.place, At::Readable)?;
        let mut config = self.brokers.settings.for_reader();
        config.set("isolation.level", "read_uncommitted");
        let consumer = Detached::<BaseConsumer<Context>>::new(create(&config, Context::default())?);
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.place.0, self.place.1, Offset::Offset(start as i64)).map_err(unavailable)?;
        consumer.assign(&list).map_err(unavailable)?;
        self.state.lock().unsettled.clear();
        self.state.lock().unsettled_in_order.clear();
        let mut has_reached_end = false;
        while !self.brokers.is_closed() {
            let polled = consumer.poll(POLL_INTERVAL);
            let mut state = self.state.lock();
            if has_reached_end && state.tail_start.is_none() {
                break;
            }
            match polled {
                Some(Ok(message)) => {
                    let offset = message.offset() as u64;
                    if let Some((key, attempt)) = parse_key(&message).filter(|_| offset >= state.settled) {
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

    pub(super) fn lookup(&self, key: ReceiptKey) -> Lookup {
        self.state.lock().lookup(key)
    }

    /// Refuses the keys that are known to be taken, which spares a transaction that would be aborted.
    pub(super) fn check(&self, keys: &[ReceiptKey]) -> Result<(), Refusal> {
        Refusal::of_taken(keys.iter().copied().filter(|&key| self.lookup(key) != Lookup::Absent))
    }

    /// For an open transaction whose records have been delivered. Refuses the keys that it was not the first to write.
    pub(super) fn confirm(&self, keys: &[ReceiptKey], attempt: u64) -> Result<(), Refusal> {
        let has_read_own = |state: &State| {
            state.is_loaded() && keys.iter().rev().all(|&key| state.attempts(key).any(|found| found == attempt))
        };
        let mut state = self.state.lock();
        self.tail_moved.wait_while_for(&mut state, |state| !has_read_own(state), CONFIRM_TIMEOUT);
        if !has_read_own(&state) {
            state.tail_start = None;
            return Err(Refusal::of_receipts(keys.to_vec(), "cannot be read to its end"));
        }
        let is_taken =
            |&key: &ReceiptKey| state.committed.get(key).is_some() || state.attempts(key).next() != Some(attempt);
        Refusal::of_taken(keys.iter().copied().filter(is_taken))
    }
}
