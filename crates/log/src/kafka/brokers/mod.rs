//! All requests to the brokers other than producing and consuming: listing, creating and trimming topics, and checking
//! whether the brokers answer at all.

mod offsets;
mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_executor::block_on;
use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::metadata::MetadataTopic;
use rdkafka::{Offset, TopicPartitionList};

use crate::kafka::KafkaSettings;
use crate::kafka::client::{Client, Heartbeat, KafkaConsumer, KafkaContext, create, poll_main_queue, unavailable};
use crate::kafka::login::Login;
use crate::{ConnectionState, LogError};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const ADMIN_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the connection counts as recovering after an outage. librdkafka's producers wait up to this long between
/// attempts to connect.
const RECOVERY_PERIOD: Duration = Duration::from_secs(10);
/// For more topics than this, one request for all topics is cheaper than a request for each.
const MAX_SINGLE_TOPIC_REQUESTS: usize = 8;

/// How long a cached answer for a missing or forbidden topic stays fresh.
const UNLISTED_TTL: Duration = Duration::from_secs(60);

/// A topic's name, and one of its partitions.
pub(in crate::kafka) type TopicPartition = (Arc<str>, i32);

/// What the health checks have found.
#[derive(Default)]
struct Outage {
    /// The error of the latest check, if that check failed.
    cause: Option<LogError>,
    /// When the last outage ended.
    ended_at: Option<Instant>,
}

/// The clients for these requests, which all parts of the Kafka log share. Its background threads call `check_health`
/// and `run_pending_trims` in a loop, and every such thread ends once `close` has been called.
pub(in crate::kafka) struct Brokers {
    pub(in crate::kafka) settings: KafkaSettings,
    pub(in crate::kafka) login: Option<Arc<Login>>,
    /// Asks for offsets at the isolation level `read_committed`. It consumes nothing.
    committed: KafkaConsumer,
    /// Asks for topic metadata, and for offsets at the isolation level `read_uncommitted`. It consumes nothing.
    uncommitted: KafkaConsumer,
    admin: Client<AdminClient<KafkaContext>>,
    outage: Mutex<Outage>,
    /// Beats after each health check.
    heartbeat: Heartbeat,
    /// For each partition that is to be trimmed, the offset before which its records may be deleted.
    pending_trims: Mutex<BTreeMap<TopicPartition, u64>>,
    /// The topics for which a request for offsets has failed. Their leaders are checked before the next request.
    failed_topics: Mutex<BTreeSet<Arc<str>>>,
    /// For each topic that is missing or forbidden, the last result of `partitions` and its time.
    unlisted: Mutex<BTreeMap<String, (Option<u32>, Instant)>>,
    /// The user topics that this node may lack the right to write to. A writer probes each before it writes there
    /// again.
    pub(in crate::kafka) maybe_forbidden: Mutex<BTreeSet<Arc<str>>>,
    is_closed: AtomicBool,
}

impl Brokers {
    pub(in crate::kafka) fn new(mut settings: KafkaSettings) -> Result<Self, LogError> {
        let login = Login::start(&mut settings.options, &settings.brokers)?;
        settings.check()?;
        Ok(Self {
            committed: create(&settings.for_probe("read_committed"), KafkaContext::default(), &login)?,
            uncommitted: create(&settings.for_probe("read_uncommitted"), KafkaContext::default(), &login)?,
            admin: create(&settings.for_admin(), KafkaContext::default(), &login)?,
            outage: Mutex::default(),
            heartbeat: Heartbeat::default(),
            unlisted: Mutex::default(),
            failed_topics: Mutex::default(),
            pending_trims: Mutex::default(),
            maybe_forbidden: Mutex::default(),
            is_closed: AtomicBool::new(false),
            settings,
            login,
        })
    }

    /// Converts an error, using the client's last reported error as the cause. A refused login or certificate becomes
    /// [`LogError::Settings`], since only the operator can fix it.
    fn with_cause(&self, error: KafkaError) -> LogError {
        poll_main_queue(&self.uncommitted, Duration::from_millis(200));
        match self.uncommitted.context().last_error.lock().clone() {
            Some((Code::Authentication | Code::SSL, cause)) => {
                LogError::Settings(format!("cannot log in to Kafka: {cause}"))
            }
            Some((_, cause)) => LogError::Unavailable(cause),
            None => unavailable(error),
        }
    }

    /// Returns the number of brokers.
    pub(in crate::kafka) fn count(&self) -> Result<usize, LogError> {
        let metadata = self.uncommitted.fetch_metadata(Some(&self.settings.name("catalog")), REQUEST_TIMEOUT);
        Ok(metadata.map_err(|error| self.with_cause(error))?.brokers().len())
    }

    /// Returns each topic's number of partitions or its error. If `topic` is `None`, lists all that this user may see.
    fn list_topics(&self, topic: Option<&str>) -> Result<BTreeMap<String, Result<u32, Code>>, LogError> {
        let metadata = self.uncommitted.fetch_metadata(topic, REQUEST_TIMEOUT).map_err(unavailable)?;
        let answer =
            |found: &MetadataTopic| found.error().map_or(Ok(found.partitions().len() as u32), |code| Err(code.into()));
        Ok(metadata.topics().iter().map(|found| (found.name().to_owned(), answer(found))).collect())
    }

    /// Returns each topic's number of partitions: 0 if the topic does not exist, and `None` if this user may not see
    /// it.
    pub(in crate::kafka) fn partitions(&self, topics: &[&str]) -> Result<Vec<Option<u32>>, LogError> {
        let lists_all = topics.len() > MAX_SINGLE_TOPIC_REQUESTS;
        let mut known = if lists_all { self.list_topics(None)? } else { BTreeMap::new() };
        let mut counts = Vec::new();
        let mut single_requests = 0;
        for &topic in topics {
            // The full list omits missing and forbidden topics alike, and only a request for the topic tells which it
            // is. That seldom changes, so the answer is cached, and each call refreshes only a few stale answers.
            if lists_all
                && !known.contains_key(topic)
                && let Some(&(count, cached_at)) = self.unlisted.lock().get(topic)
                && (single_requests >= MAX_SINGLE_TOPIC_REQUESTS || cached_at.elapsed() < UNLISTED_TTL)
            {
                counts.push(count);
                continue;
            }
            if !known.contains_key(topic) {
                known.append(&mut self.list_topics(Some(topic))?);
                single_requests += 1;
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

    /// Queues the deletion of a partition's records before an offset. `run_pending_trims` does the work later, since a
    /// deletion waits for every replica and one may be down.
    pub(in crate::kafka) fn trim(&self, topic_partition: TopicPartition, before: u64) {
        self.pending_trims
            .lock()
            .entry(topic_partition)
            .and_modify(|wanted| *wanted = before.max(*wanted))
            .or_insert(before);
    }

    /// Runs the queued deletions. One that fails is queued again for the next call.
    pub(in crate::kafka) fn run_pending_trims(&self) {
        let pending_trims = std::mem::take(&mut *self.pending_trims.lock());
        for ((topic, partition), before) in pending_trims {
            let mut list = TopicPartitionList::new();
            let outcome = list
                .add_partition_offset(&topic, partition, Offset::Offset(before as i64))
                .and_then(|()| block_on(self.admin.delete_records(&list, &admin_options())))
                .and_then(|done| done.elements().iter().try_for_each(|element| element.error()));
            if let Err(error) = outcome {
                tracing::warn!(%topic, partition, %error, "could not trim yet");
                // Refresh the client's metadata, since the partition may have another leader by now.
                _ = self.admin.inner().fetch_metadata(Some(&topic), REQUEST_TIMEOUT);
                self.trim((topic, partition), before);
                std::thread::sleep(REQUEST_TIMEOUT);
            }
        }
    }

    /// Sends one request, and records whether an outage has begun or ended.
    pub(in crate::kafka) fn check_health(&self) {
        for probe in [&self.committed, &self.uncommitted] {
            poll_main_queue(probe, Duration::from_millis(5));
        }
        let answer = self.uncommitted.fetch_watermarks(&self.settings.name("catalog"), 0, REQUEST_TIMEOUT);
        let cause = answer.err().map(|error| self.with_cause(error));
        self.heartbeat.beat();
        let mut outage = self.outage.lock();
        match (&outage.cause, &cause) {
            (None, Some(cause)) => tracing::error!("{cause}"),
            (Some(_), None) => {
                tracing::info!("Kafka answers again");
                outage.ended_at = Some(Instant::now());
            }
            (None, None) => *self.uncommitted.context().last_error.lock() = None,
            (Some(_), Some(_)) => {}
        }
        outage.cause = cause;
    }

    pub(in crate::kafka) fn connection_state(&self) -> ConnectionState {
        match &*self.outage.lock() {
            _ if self.heartbeat.has_stopped() => {
                ConnectionState::Hung("a Kafka client does not return from a call".to_owned())
            }
            Outage { cause: Some(cause), .. } => ConnectionState::Down(cause.to_string()),
            Outage { ended_at: Some(ended_at), .. } if ended_at.elapsed() < RECOVERY_PERIOD => {
                ConnectionState::Recovering
            }
            _ => ConnectionState::Up,
        }
    }

    /// Fails at once during an outage, so that the caller does not make a request that would only time out.
    pub(in crate::kafka) fn check_available(&self) -> Result<(), LogError> {
        match &self.outage.lock().cause {
            None => Ok(()),
            Some(cause @ LogError::Unavailable(_)) => Err(cause.clone()),
            // A refused login counts as an outage here, so that a running node waits until it is fixed.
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
    AdminOptions::new().request_timeout(Some(ADMIN_TIMEOUT)).operation_timeout(Some(ADMIN_TIMEOUT / 2))
}
