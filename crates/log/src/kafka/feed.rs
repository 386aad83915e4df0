//! Reads committed records. Each partition has a queue of its own, which librdkafka stops filling when it is full.
//!
//! A feed that stands still while the broker has more is taken for a hung client, and moves to a new one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::brokers::{Brokers, Place};
use super::client::{Context, Detached, create, serve_queue, unavailable};
use super::headers::headers_of;
use super::layout::Layout;
use crate::bell::{Sleeper, Wake};
use crate::{At, Bell, Feed, Fetched, LogError, Reader, Topic};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// After so many new clients in a row that bring nothing, the feed fails.
const MOST_RENEWALS: u32 = 4;
const REFRESH_PATIENCE: Duration = Duration::from_secs(1);
const READ_PATIENCE: Duration = Duration::from_secs(20);

type Client = Arc<Detached<Arc<BaseConsumer<Context>>>>;

pub(super) struct KafkaReader {
    brokers: Arc<Brokers>,
    layout: Arc<Layout>,
    wake: Wake,
    /// When it last began to read a partition of each topic.
    opened: BTreeMap<Arc<str>, Instant>,
    /// Each with every place that it has ever read. No client reads one twice, so no old position can mislead.
    clients: Vec<(Client, BTreeSet<Place>)>,
}

fn new_client(brokers: &Brokers) -> Result<Client, LogError> {
    Ok(Arc::new(Detached::new(Arc::new(create(&brokers.settings.for_reader(), Context::default())?))))
}

impl KafkaReader {
    pub(super) fn new(brokers: &Arc<Brokers>, layout: &Arc<Layout>, wake: Wake) -> Self {
        Self { brokers: brokers.clone(), layout: layout.clone(), wake, opened: BTreeMap::new(), clients: Vec::new() }
    }

    pub(super) fn follow(&mut self, place: Place, from: u64) -> Result<KafkaFeed, LogError> {
        self.clients.retain(|(client, _)| Arc::strong_count(client) > 1);
        let unused =
            self.clients.iter_mut().find_map(|(client, used)| used.insert(place.clone()).then(|| client.clone()));
        let is_stale = self.opened.get(&place.0).is_some_and(|opened| opened.elapsed() > REFRESH_PATIENCE);
        let client = match unused {
            Some(client) => {
                // It may remember the topic as it was before it had this partition.
                if is_stale && self.brokers.expect_answers().is_ok() {
                    _ = client.fetch_metadata(Some(&place.0), REFRESH_PATIENCE);
                }
                client
            }
            None => self.clients.push_mut((new_client(&self.brokers)?, [place.clone()].into())).0.clone(),
        };
        self.opened.insert(place.0.clone(), Instant::now());
        let bell = Bell::new(self.wake.clone());
        Ok(KafkaFeed {
            tap: Tap::new(client, place, from, &bell)?,
            brokers: self.brokers.clone(),
            bell,
            next: from,
            served: Instant::now() + CHECK_INTERVAL.mul_f32(fastrand::f32()),
            checked: Instant::now() + CHECK_INTERVAL.mul_f32(fastrand::f32()),
            stuck_at: None,
            renewals: 0,
            is_users: false,
            is_forbidden: false,
            is_at_bad_batch: false,
            end_before_tap: 0,
            last_size: (0, 0),
        })
    }
}

impl Reader for KafkaReader {
    fn open(&mut self, topic: Topic, from: u64) -> Result<Box<dyn Feed>, LogError> {
        let mut feed = self.follow(self.layout.place(&topic), from)?;
        feed.is_users = matches!(topic, Topic::Named(..));
        Ok(Box::new(feed))
    }
}

/// One partition on one client. The queue must be dropped first, or closing the client would wait for it.
struct Tap {
    queue: PartitionQueue<Context>,
    client: Client,
    place: Place,
}

impl Tap {
    fn new(client: Client, place: Place, from: u64, bell: &Arc<Bell>) -> Result<Self, LogError> {
        let (topic, partition) = (&*place.0, place.1);
        // Split off before it is assigned, so that no record can reach the client's common queue.
        let queue = client.split_partition_queue(topic, partition);
        let mut queue = queue.ok_or_else(|| LogError::Unavailable(format!("cannot read the topic {topic}")))?;
        let bell = bell.clone();
        queue.set_nonempty_callback(move || bell.ring());
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(from as i64)).map_err(unavailable)?;
        client.incremental_assign(&list).map_err(unavailable)?;
        Ok(Self { queue, client, place })
    }

    /// Unlike the last record's offset, this also passes transaction markers and aborted records.
    fn position(&self) -> Option<u64> {
        let offset = self.client.position().ok()?.find_partition(&self.place.0, self.place.1)?.offset();
        u64::try_from(offset.to_raw()?).ok()
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let mut list = TopicPartitionList::new();
        list.add_partition(&self.place.0, self.place.1);
        _ = self.client.incremental_unassign(&list);
    }
}

pub(super) struct KafkaFeed {
    tap: Tap,
    brokers: Arc<Brokers>,
    bell: Arc<Bell>,
    pub(super) next: u64,
    served: Instant,
    checked: Instant,
    /// Where it stood at the last check, if the broker had more.
    stuck_at: Option<u64>,
    renewals: u32,
    /// A user's topic may stay forbidden for as long as its owner likes. Any other feed fails in the end.
    is_users: bool,
    is_forbidden: bool,
    /// The client cannot decompress the batch that comes next, and would fetch it again for ever.
    is_at_bad_batch: bool,
    /// Once the tap says that it is at the end, it is at least here, though compaction left no record to show it.
    end_before_tap: u64,
    /// Of the last read, which the next is likely to be like.
    last_size: (usize, usize),
}

impl KafkaFeed {
    /// Hands over the records that have come, for as long as `take` returns true. An error comes only with none.
    pub(super) fn drain(&mut self, mut take: impl FnMut(&BorrowedMessage<'_>) -> bool) -> Result<(), LogError> {
        if self.served.elapsed() > CHECK_INTERVAL {
            self.served = Instant::now();
            if serve_queue(&self.tap.client, Duration::from_millis(1)) {
                return Err(LogError::Store(format!("a record of {} went to the wrong queue", self.tap.place.0)));
            }
        }
        if !self.bell.take() {
            return if self.checked.elapsed() > CHECK_INTERVAL { self.check() } else { Ok(()) };
        }
        let start = self.next;
        while let Some(polled) = self.tap.queue.poll(Duration::ZERO) {
            match polled {
                Ok(message) if (message.offset() as u64) < self.next => {}
                Ok(message) => {
                    (self.next, self.is_forbidden) = (message.offset() as u64 + 1, false);
                    if !take(&message) {
                        self.bell.keep_ringing();
                        (self.checked, self.renewals) = (Instant::now(), 0);
                        return Ok(());
                    }
                }
                Err(KafkaError::PartitionEOF(_)) => self.next = self.next.max(self.end_before_tap),
                Err(KafkaError::MessageConsumption(Code::BadCompression)) if self.is_users => {
                    self.is_at_bad_batch = true;
                    break;
                }
                // Such as an offset that is out of range. The next call finds out which it is.
                Err(error) => {
                    tracing::debug!(topic = %self.tap.place.0, %error, "a read failed");
                    if error.rdkafka_error_code() == Some(Code::TopicAuthorizationFailed)
                        && !std::mem::replace(&mut self.is_forbidden, true)
                    {
                        tracing::error!(topic = %self.tap.place.0, "Kafka does not let this user read the topic");
                    }
                    if error.rdkafka_error_code() == Some(Code::AutoOffsetReset) {
                        self.checked = Instant::now().checked_sub(CHECK_INTERVAL).unwrap_or(self.checked);
                        return Ok(());
                    }
                }
            }
        }
        self.next = self.next.max(self.tap.position().unwrap_or(0));
        if self.next > start {
            (self.checked, self.renewals) = (Instant::now(), 0);
        }
        Ok(())
    }

    fn check(&mut self) -> Result<(), LogError> {
        let (topic, partition) = self.tap.place.clone();
        let offset = |at| self.brokers.expect_answers().and_then(|()| self.brokers.offset(&self.tap.place, at));
        let readable = offset(At::Readable);
        // Spread out, so that the feeds of one reader do not all ask in the same step.
        self.checked = Instant::now() + CHECK_INTERVAL.mul_f32(fastrand::f32());
        let was_stuck = self.stuck_at.take() == Some(self.next);
        let Some(readable) = readable.ok().filter(|&readable| readable != self.next) else { return Ok(()) };
        let (Ok(start), Ok(end)) = (offset(At::Start), offset(At::End)) else { return Ok(()) };
        if !(start..=end).contains(&self.next) {
            return Err(LogError::Gap { wanted: self.next, kept: start..end });
        }
        if was_stuck && self.renewals == MOST_RENEWALS {
            let cause = self.tap.client.context().last_error.lock().take().map(|(_, cause)| format!(": {cause}"));
            let cause = cause.unwrap_or_default();
            return Err(LogError::Store(format!(
                "partition {partition} of {topic} has records that never come{cause}"
            )));
        }
        if was_stuck {
            if !(self.is_users && self.is_forbidden) {
                tracing::warn!(%topic, partition, offset = self.next, "a reader stands still, so it gets a new client");
                self.renewals += 1;
            }
            self.tap = Tap::new(new_client(&self.brokers)?, self.tap.place.clone(), self.next, &self.bell)?;
            self.end_before_tap = readable;
        }
        self.stuck_at = (readable > self.next).then_some(self.next);
        Ok(())
    }

    fn read_into(&mut self, fetched: &mut Fetched, most_bytes: usize) -> Result<(), LogError> {
        let is_users = self.is_users;
        self.drain(|message| {
            push(fetched, message, is_users);
            fetched.byte_len() < most_bytes
        })?;
        if std::mem::take(&mut self.is_at_bad_batch) {
            self.tap = Tap::new(new_client(&self.brokers)?, self.tap.place.clone(), self.next + 1, &self.bell)?;
            fetched.unreadable.push(self.next);
            self.next += 1;
        }
        fetched.next = self.next;
        Ok(())
    }
}

#[inline]
pub(super) fn push(fetched: &mut Fetched, message: &BorrowedMessage<'_>, with_beside: bool) {
    let time = message.timestamp().to_millis().unwrap_or(0).saturating_mul(1_000);
    fetched.push(message.offset() as u64, time, message.payload());
    if with_beside {
        fetched.push_beside(message.key(), headers_of(message));
    }
}

impl Feed for KafkaFeed {
    fn read(&mut self, most_bytes: usize) -> Result<Fetched, LogError> {
        let mut fetched = Fetched::with_room(self.last_size);
        self.read_into(&mut fetched, most_bytes)?;
        self.last_size = fetched.size();
        Ok(fetched)
    }
}

/// One read, on a client of its own.
pub(super) fn read_once(
    brokers: &Arc<Brokers>,
    layout: &Arc<Layout>,
    topic: &Topic,
    from: u64,
    most_bytes: usize,
) -> Result<Fetched, LogError> {
    let place = layout.place(topic);
    let (start, end) = (brokers.offset(&place, At::Start)?, brokers.offset(&place, At::Readable)?);
    let mut fetched = Fetched::starting_at(from.max(start));
    fetched.kept = start..end;
    if fetched.next >= end {
        return Ok(fetched);
    }
    let (sleeper, give_up) = (Arc::new(Sleeper::default()), Instant::now() + READ_PATIENCE);
    let mut feed = KafkaReader::new(brokers, layout, sleeper.waker()).follow(place, fetched.next)?;
    (feed.end_before_tap, feed.is_users) = (end, matches!(topic, Topic::Named(..)));
    while fetched.next < end && (fetched.is_empty() || fetched.byte_len() < most_bytes) {
        if Instant::now() > give_up {
            return Err(LogError::Unavailable("a read timed out".to_owned()));
        }
        sleeper.sleep(Duration::from_millis(100));
        feed.read_into(&mut fetched, most_bytes)?;
    }
    fetched.kept.end = end.max(fetched.next);
    Ok(fetched)
}
