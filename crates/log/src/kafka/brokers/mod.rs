//! Questions and requests to the brokers that are neither reads nor writes, and whether they are being answered.

mod offsets;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_executor::block_on;
use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::metadata::MetadataTopic;
use rdkafka::{Offset, TopicPartitionList};

use crate::kafka::KafkaSettings;
use crate::kafka::client::{Context, Heartbeat, create, serve_queue, unavailable};
use crate::{At, Link, LogError, Refusal};

const PATIENCE: Duration = Duration::from_secs(3);
const ADMIN_PATIENCE: Duration = Duration::from_secs(15);
/// librdkafka's publishers wait up to this long between attempts to connect.
const SETTLING: Duration = Duration::from_secs(10);
/// For more topics, one request for all is cheaper than one for each.
const MOST_ASKED_SINGLY: usize = 8;

const UNLISTED_FOR: Duration = Duration::from_secs(60);

/// A topic's name, and one of its partitions.
pub(in crate::kafka) type Place = (Arc<str>, i32);

#[derive(Default)]
struct Outage {
    cause: Option<LogError>,
    ended: Option<Instant>,
}

pub(in crate::kafka) struct Brokers {
    pub(in crate::kafka) settings: KafkaSettings,
    committed: BaseConsumer<Context>,
    uncommitted: BaseConsumer<Context>,
    admin: AdminClient<Context>,
    outage: Mutex<Outage>,
    pulse: Heartbeat,
    trims: Mutex<BTreeMap<Place, u64>>,
    /// The topics of questions that went unanswered.
    troubled: Mutex<BTreeSet<Arc<str>>>,
    /// The last answer for each topic that is missing or forbidden, and when it came.
    unlisted: Mutex<BTreeMap<String, (Option<u32>, Instant)>>,
    /// The users' topics that this node may not be allowed to write to.
    pub(in crate::kafka) suspects: Mutex<BTreeSet<Arc<str>>>,
    is_closed: AtomicBool,
}

impl Brokers {
    pub(in crate::kafka) fn new(settings: KafkaSettings) -> Result<Self, LogError> {
        Ok(Self {
            committed: create(&settings.for_probe("read_committed"), Context::default())?,
            uncommitted: create(&settings.for_probe("read_uncommitted"), Context::default())?,
            admin: create(&settings.for_admin(), Context::default())?,
            outage: Mutex::default(),
            pulse: Heartbeat::default(),
            unlisted: Mutex::default(),
            troubled: Mutex::default(),
            trims: Mutex::default(),
            suspects: Mutex::default(),
            is_closed: AtomicBool::new(false),
            settings,
        })
    }

    /// Adds what the client knows of why. A login or a certificate that is refused is for the operator to mend.
    fn explain(&self, error: KafkaError) -> LogError {
        serve_queue(&self.uncommitted, Duration::from_millis(200));
        match self.uncommitted.context().last_error.lock().clone() {
            Some((Code::Authentication | Code::SSL, cause)) => {
                LogError::Settings(format!("cannot log in to Kafka: {cause}"))
            }
            Some((_, cause)) => LogError::Unavailable(cause),
            None => unavailable(error),
        }
    }

    pub(in crate::kafka) fn count(&self) -> Result<usize, LogError> {
        let metadata = self.uncommitted.fetch_metadata(Some(&self.settings.name("catalog")), PATIENCE);
        Ok(metadata.map_err(|error| self.explain(error))?.brokers().len())
    }

    /// By topic: its partitions, or why it has none. With no topic, all that this user may see.
    fn list_topics(&self, topic: Option<&str>) -> Result<BTreeMap<String, Result<u32, Code>>, LogError> {
        let metadata = self.uncommitted.fetch_metadata(topic, PATIENCE).map_err(unavailable)?;
        let answer =
            |found: &MetadataTopic| found.error().map_or(Ok(found.partitions().len() as u32), |code| Err(code.into()));
        Ok(metadata.topics().iter().map(|found| (found.name().to_owned(), answer(found))).collect())
    }

    pub(in crate::kafka) fn partitions(&self, topics: &[&str]) -> Result<Vec<Option<u32>>, LogError> {
        let is_many = topics.len() > MOST_ASKED_SINGLY;
        let mut known = if is_many { self.list_topics(None)? } else { BTreeMap::new() };
        let (mut counts, mut asked) = (Vec::new(), 0);
        for &topic in topics {
            // The list does not say whether a topic is missing or forbidden. That seldom changes, so few are asked again.
            let last = self.unlisted.lock().get(topic).copied().filter(|_| is_many && !known.contains_key(topic));
            if let Some((count, _)) =
                last.filter(|(_, when)| asked >= MOST_ASKED_SINGLY || when.elapsed() < UNLISTED_FOR)
            {
                counts.push(count);
                continue;
            }
            if !known.contains_key(topic) {
                known.append(&mut self.list_topics(Some(topic))?);
                asked += 1;
            }
            let count = match known.get(topic) {
                Some(Ok(count)) => Some(*count),
                Some(Err(Code::UnknownTopicOrPartition | Code::InvalidTopic)) | None => Some(0),
                Some(Err(Code::TopicAuthorizationFailed)) => None,
                Some(Err(code)) => return Err(LogError::Unavailable(format!("the topic {topic}: {code}"))),
            };
            match count {
                Some(1..) => self.unlisted.lock().remove(topic),
                _ => self.unlisted.lock().insert(topic.to_owned(), (count, Instant::now())),
            };
            counts.push(count);
        }
        Ok(counts)
    }

    /// Makes the topic unless it exists, and returns how many partitions it has. With none, the broker chooses.
    pub(in crate::kafka) fn ensure(
        &self,
        topic: &str,
        partitions: Option<u32>,
        options: &[(&str, String)],
    ) -> Result<u32, LogError> {
        match self.partitions(&[topic])?[0] {
            Some(0) => {}
            Some(count) => return Ok(count),
            None => {
                return Err(Refusal::of_all(topic, Code::TopicAuthorizationFailed));
            }
        }
        let replicas = match self.settings.replication {
            Some(replicas) => replicas.into(),
            None => self.count()?.clamp(1, 3) as i32,
        };
        let in_sync = (replicas / 2 + 1).min(replicas - 1).max(1).to_string();
        let new = NewTopic::new(topic, partitions.map_or(-1, |count| count as i32), TopicReplication::Fixed(replicas));
        let new =
            options.iter().fold(new.set("min.insync.replicas", &in_sync), |new, (key, value)| new.set(key, value));
        match block_on(self.admin.create_topics([&new], &admin_options())).map_err(unavailable)?.pop() {
            Some(Ok(_)) => tracing::info!(topic, replicas, "created a topic"),
            Some(Err((_, Code::TopicAlreadyExists | Code::RequestTimedOut))) | None => {}
            Some(Err((_, code))) => {
                let cause = format!("cannot be created with a replication of {replicas}: {code}");
                return Err(Refusal { topic: topic.into(), cause, most_bytes: None, receipts: Vec::new() }.into());
            }
        }
        // It takes a moment for every broker to hear of it, and for its partitions to have leaders.
        let give_up = Instant::now() + ADMIN_PATIENCE;
        while Instant::now() < give_up {
            let count = self.partitions(&[topic]).unwrap_or_default().pop().flatten().unwrap_or(0);
            let places: Vec<Place> = (0..count as i32).map(|partition| (topic.into(), partition)).collect();
            if count > 0 && self.offsets(&places, At::End).is_ok() {
                return Ok(count);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Err(LogError::Unavailable(format!("the topic {topic} was created, but has not appeared")))
    }

    /// Empty if this user may not see them.
    pub(in crate::kafka) fn options_of(&self, topic: &str) -> BTreeMap<String, String> {
        let described = block_on(self.admin.describe_configs([&ResourceSpecifier::Topic(topic)], &admin_options()));
        let entries = described.into_iter().flatten().flatten().flat_map(|resource| resource.entries);
        entries.filter_map(|entry| Some((entry.name, entry.value?))).collect()
    }

    /// It is done by `do_trims`, since it waits for every replica, and one may be down.
    pub(in crate::kafka) fn trim(&self, place: Place, before: u64) {
        self.trims.lock().entry(place).and_modify(|wanted| *wanted = before.max(*wanted)).or_insert(before);
    }

    /// Those that fail are kept for the next call.
    pub(in crate::kafka) fn do_trims(&self) {
        let trims = std::mem::take(&mut *self.trims.lock());
        for ((topic, partition), before) in trims {
            let mut list = TopicPartitionList::new();
            let outcome = list
                .add_partition_offset(&topic, partition, Offset::Offset(before as i64))
                .and_then(|()| block_on(self.admin.delete_records(&list, &admin_options())))
                .and_then(|done| done.elements().iter().try_for_each(|element| element.error()));
            if let Err(error) = outcome {
                tracing::warn!(%topic, partition, %error, "could not trim yet");
                // The partition may have another leader by now.
                _ = self.admin.inner().fetch_metadata(Some(&topic), PATIENCE);
                self.trim((topic, partition), before);
                std::thread::sleep(PATIENCE);
            }
        }
    }

    /// Asks one question, and notes whether it is answered.
    pub(in crate::kafka) fn take_pulse(&self) {
        [&self.committed, &self.uncommitted]
            .into_iter()
            .for_each(|probe| _ = serve_queue(probe, Duration::from_millis(5)));
        let answer = self.uncommitted.fetch_watermarks(&self.settings.name("catalog"), 0, PATIENCE);
        let cause = answer.err().map(|error| self.explain(error));
        self.pulse.beat();
        let mut outage = self.outage.lock();
        match (&outage.cause, &cause) {
            (None, Some(cause)) => tracing::error!("{cause}"),
            (Some(_), None) => {
                tracing::info!("Kafka answers again");
                outage.ended = Some(Instant::now());
            }
            (None, None) => *self.uncommitted.context().last_error.lock() = None,
            (Some(_), Some(_)) => {}
        }
        outage.cause = cause;
    }

    pub(in crate::kafka) fn link(&self) -> Link {
        match &*self.outage.lock() {
            _ if self.pulse.has_stopped() => Link::Hung("a Kafka client does not return from a call".to_owned()),
            Outage { cause: Some(cause), .. } => Link::Down(cause.to_string()),
            Outage { ended: Some(ended), .. } if ended.elapsed() < SETTLING => Link::Settling,
            _ => Link::Up,
        }
    }

    /// Fails at once in an outage, where a request would only time out.
    pub(in crate::kafka) fn expect_answers(&self) -> Result<(), LogError> {
        match &self.outage.lock().cause {
            None => Ok(()),
            Some(cause @ LogError::Unavailable(_)) => Err(cause.clone()),
            // A node that is running waits for its login to be mended.
            Some(other) => Err(LogError::Unavailable(other.to_string())),
        }
    }

    pub(in crate::kafka) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    pub(in crate::kafka) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(ADMIN_PATIENCE)).operation_timeout(Some(ADMIN_PATIENCE / 2))
}
