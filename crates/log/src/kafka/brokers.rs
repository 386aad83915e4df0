//! Questions and requests to the brokers that are neither reads nor writes, and whether they are being answered.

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

use super::KafkaSettings;
use super::client::{Context, Heartbeat, create, unavailable};
use crate::{At, Link, LogError};

const PATIENCE: Duration = Duration::from_secs(3);
const ADMIN_PATIENCE: Duration = Duration::from_secs(15);
/// librdkafka's publishers wait up to this long between attempts to connect.
const SETTLING: Duration = Duration::from_secs(10);
/// For more topics, one request for all is cheaper than one for each.
const MOST_ASKED_SINGLY: usize = 8;

/// A topic's name, and one of its partitions.
pub(super) type Place = (Arc<str>, i32);

#[derive(Default)]
struct Outage {
    cause: Option<LogError>,
    ended: Option<Instant>,
}

pub(super) struct Brokers {
    pub(super) settings: KafkaSettings,
    committed: BaseConsumer<Context>,
    uncommitted: BaseConsumer<Context>,
    admin: AdminClient<Context>,
    outage: Mutex<Outage>,
    pulse: Heartbeat,
    is_closed: AtomicBool,
}

impl Brokers {
    pub(super) fn new(settings: KafkaSettings) -> Result<Self, LogError> {
        Ok(Self {
            committed: create(&settings.for_probe("read_committed"), Context::default())?,
            uncommitted: create(&settings.for_probe("read_uncommitted"), Context::default())?,
            admin: create(&settings.for_admin(), Context::default())?,
            outage: Mutex::default(),
            pulse: Heartbeat::default(),
            is_closed: AtomicBool::new(false),
            settings,
        })
    }

    /// Adds what the client knows of why. A login or a certificate that is refused is for the operator to mend.
    fn explain(&self, error: KafkaError) -> LogError {
        while self.uncommitted.poll(Duration::from_millis(1)).is_some() {}
        match self.uncommitted.context().last_error.lock().clone() {
            Some((Code::Authentication | Code::SSL, cause)) => {
                LogError::Settings(format!("cannot log in to Kafka: {cause}"))
            }
            Some((_, cause)) => LogError::Unavailable(cause),
            None => unavailable(error),
        }
    }

    pub(super) fn count(&self) -> Result<usize, LogError> {
        let metadata = self.uncommitted.fetch_metadata(Some(&self.settings.name("catalog")), PATIENCE);
        Ok(metadata.map_err(|error| self.explain(error))?.brokers().len())
    }

    pub(super) fn partitions(&self, topics: &[&str]) -> Result<Vec<Option<u32>>, LogError> {
        let mut known = BTreeMap::new();
        let mut ask = |topic: Option<&str>| {
            if topic.is_none_or(|topic| !known.contains_key(topic)) {
                let metadata = self.uncommitted.fetch_metadata(topic, PATIENCE).map_err(unavailable)?;
                let answer =
                    |found: &MetadataTopic| (found.name().to_owned(), (found.error(), found.partitions().len()));
                known.extend(metadata.topics().iter().map(answer));
            }
            Ok(())
        };
        // The list of all leaves out those that may not be seen, as it does those that do not exist.
        let all = (topics.len() > MOST_ASKED_SINGLY).then_some(None);
        all.into_iter().chain(topics.iter().copied().map(Some)).try_for_each::<_, Result<(), LogError>>(&mut ask)?;
        let count = |topic: &&str| match known.get(*topic).map(|&(error, count)| (error.map(Code::from), count)) {
            Some((None, count)) => Ok(Some(count as u32)),
            Some((Some(Code::UnknownTopicOrPartition | Code::InvalidTopic), _)) | None => Ok(Some(0)),
            Some((Some(Code::TopicAuthorizationFailed), _)) => Ok(None),
            Some((Some(code), _)) => Err(LogError::Unavailable(format!("the topic {topic}: {code}"))),
        };
        topics.iter().map(count).collect()
    }

    pub(super) fn offsets(&self, places: &[Place], at: At) -> Result<Vec<u64>, LogError> {
        let known = |offsets: Vec<Option<u64>>| {
            let missing = || LogError::Unavailable("a partition has no leader".to_owned());
            offsets.into_iter().map(|offset| offset.ok_or_else(missing)).collect::<Result<Vec<_>, _>>()
        };
        match at {
            At::Start => known(list_offsets(&self.uncommitted, places, Offset::Beginning)?),
            At::Readable => known(list_offsets(&self.committed, places, Offset::End)?),
            At::End => known(list_offsets(&self.uncommitted, places, Offset::End)?),
            At::Time(micros) => {
                // The end is asked for first, so that a record that comes between the two is not passed over.
                let ends = self.offsets(places, At::End)?;
                let found = list_offsets(&self.uncommitted, places, Offset::Offset((micros / 1_000).max(0)))?;
                Ok(found.into_iter().zip(ends).map(|(found, end)| found.unwrap_or(end)).collect())
            }
        }
    }

    pub(super) fn offset(&self, place: &Place, at: At) -> Result<u64, LogError> {
        Ok(self.offsets(std::slice::from_ref(place), at)?[0])
    }

    /// Makes the topic unless it exists, and returns how many partitions it has. With none, the broker chooses.
    pub(super) fn ensure(
        &self,
        topic: &str,
        partitions: Option<u32>,
        options: &[(&str, String)],
    ) -> Result<u32, LogError> {
        match self.partitions(&[topic])?[0] {
            Some(0) => {}
            Some(count) => return Ok(count),
            None => {
                return Err(LogError::Refused {
                    topic: topic.into(),
                    cause: Code::TopicAuthorizationFailed.to_string(),
                });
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
                let cause = format!("it cannot be created with a replication of {replicas}: {code}");
                return Err(LogError::Refused { topic: topic.into(), cause });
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
    pub(super) fn options_of(&self, topic: &str) -> BTreeMap<String, String> {
        let described = block_on(self.admin.describe_configs([&ResourceSpecifier::Topic(topic)], &admin_options()));
        let entries = described.into_iter().flatten().flatten().flat_map(|resource| resource.entries);
        entries.filter_map(|entry| Some((entry.name, entry.value?))).collect()
    }

    /// A failure only leaves the records for the next time.
    pub(super) fn trim(&self, (topic, partition): &Place, before: u64) {
        let mut list = TopicPartitionList::new();
        let outcome = list
            .add_partition_offset(topic, *partition, Offset::Offset(before as i64))
            .and_then(|()| block_on(self.admin.delete_records(&list, &admin_options())))
            .and_then(|done| done.elements().iter().try_for_each(|element| element.error()));
        if let Err(error) = outcome {
            tracing::warn!(%topic, partition, %error, "could not trim");
        }
    }

    /// Asks one question, and notes whether it is answered.
    pub(super) fn take_pulse(&self) {
        while self.committed.poll(Duration::ZERO).or_else(|| self.uncommitted.poll(Duration::ZERO)).is_some() {}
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

    pub(super) fn link(&self) -> Link {
        match &*self.outage.lock() {
            _ if self.pulse.has_stopped() => Link::Hung("a Kafka client does not return from a call".to_owned()),
            Outage { cause: Some(cause), .. } => Link::Down(cause.to_string()),
            Outage { ended: Some(ended), .. } if ended.elapsed() < SETTLING => Link::Settling,
            _ => Link::Up,
        }
    }

    /// Fails at once in an outage, where a request would only time out.
    pub(super) fn expect_answers(&self) -> Result<(), LogError> {
        match &self.outage.lock().cause {
            None => Ok(()),
            Some(cause @ LogError::Unavailable(_)) => Err(cause.clone()),
            // A node that is running waits for its login to be mended.
            Some(other) => Err(LogError::Unavailable(other.to_string())),
        }
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(ADMIN_PATIENCE)).operation_timeout(Some(ADMIN_PATIENCE / 2))
}

/// `None` where a partition has no record so late.
fn list_offsets(client: &BaseConsumer<Context>, places: &[Place], at: Offset) -> Result<Vec<Option<u64>>, LogError> {
    // A client goes by what it last heard of a topic, which may since have gained partitions or new leaders.
    let asked = Instant::now();
    list_known_offsets(client, places, at).or_else(|error| {
        for topic in BTreeSet::from_iter(places.iter().map(|(topic, _)| topic)) {
            if asked.elapsed() >= PATIENCE {
                return Err(error);
            }
            client.fetch_metadata(Some(topic), PATIENCE).map_err(unavailable)?;
        }
        list_known_offsets(client, places, at)
    })
}

fn list_known_offsets(
    client: &BaseConsumer<Context>,
    places: &[Place],
    at: Offset,
) -> Result<Vec<Option<u64>>, LogError> {
    // A broker refuses a request that names a partition twice.
    let mut found: BTreeMap<(&str, i32), _> = places.iter().map(|(topic, index)| ((&**topic, *index), None)).collect();
    if found.is_empty() {
        return Ok(Vec::new());
    }
    let mut list = TopicPartitionList::with_capacity(found.len());
    found.keys().try_for_each(|(topic, index)| list.add_partition_offset(topic, *index, at)).map_err(unavailable)?;
    let answer = client.offsets_for_times(list, PATIENCE).map_err(unavailable)?;
    for (slot, element) in found.values_mut().zip(answer.elements()) {
        element.error().map_err(unavailable)?;
        *slot = element.offset().to_raw().and_then(|offset| u64::try_from(offset).ok());
    }
    Ok(places.iter().map(|(topic, index)| found[&(&**topic, *index)]).collect())
}
