//! Implements [`Log`] on Kafka, where any number of nodes share it. A consumer group assigns the task slots, Kafka
//! transactions commit and fence, and a compacted topic holds the metadata. A node's own disk holds only a cache.

mod appender;
mod brokers;
mod client;
mod consumer_pool;
mod feed;
mod ffi;
mod headers;
mod layout;
mod login;
mod metadata_follower;
mod mirror;
mod peek;
mod receipts;
mod recent_fetches;
mod row_cache;
mod settings;
mod shared_reads;
mod task_slots;
mod threads;
mod upgrade;
mod writer;

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use crate::notifier::WakeFn;
use crate::{
    Appender, Archive, Capabilities, ConnectionState, Fetched, GridSize, Log, LogError, Membership, MetadataKey,
    MetadataStore, Notifier, OffsetSpec, Producers, Reader, RebalanceListener, ReceiptKey, ReceiptLookup, Retention,
    RetentionRules, Topic, Writer, WriterId, WriterScope,
};
use appender::{KafkaAppender, SharedProducer};
use brokers::Brokers;
use client::{Detached, KafkaConsumer, KafkaContext, KafkaProducer, create, poll_main_queue, unavailable};
use feed::KafkaReader;
use layout::{Layout, encode_metadata_key};
use metadata_follower::MetadataFollower;
use mirror::Mirror;
pub use peek::{TopicReader, latest_records};
use receipts::KafkaReceipts;
pub use settings::KafkaSettings;
use shared_reads::SharedReads;
use task_slots::Assignment;
use threads::spawn;
use writer::KafkaWriter;

/// The pause between two health checks, and between two rounds of trimming.
const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(500);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// The space to leave in a Kafka message for its key, its headers, and the batch around it.
const OVERHEAD_BYTES: usize = 4 << 10;

/// A node's connection to its cluster's topics. It runs background threads from `open` until [`Membership::close`].
pub struct KafkaLog {
    brokers: Arc<Brokers>,
    layout: Arc<Layout>,
    capabilities: Arc<Capabilities>,
    follower: Arc<MetadataFollower>,
    mirror: Arc<Mirror>,
    reads: Arc<SharedReads>,
    receipts: Arc<KafkaReceipts>,
    /// The producer for [`Membership::announce`], which uses no transactions.
    announcer: Arc<KafkaProducer>,
    append_producer: Arc<SharedProducer>,
    assignment: Arc<Assignment>,
    /// Set by `join`. The channel disconnects once this node has left the consumer group.
    has_left: Mutex<Option<Receiver<()>>>,
    /// Commits the offsets that lag tools show. It is made when it is first needed.
    offset_committer: Mutex<Option<Detached<KafkaConsumer>>>,
    /// A random id, which makes the transactional ids of this process's own writers unique.
    node_id: u64,
}

impl KafkaLog {
    /// Creates the cluster's topics if they are missing, and loads the metadata. After [`LogError::Unavailable`] the
    /// caller may try again.
    pub fn open(settings: &KafkaSettings) -> Result<Self, LogError> {
        // If librdkafka initialized OpenSSL, OpenSSL would free itself at exit while client threads still use it.
        openssl_sys::init();
        let brokers = Arc::new(Brokers::new(settings.clone())?);
        Self::open_on(&brokers).inspect_err(|_| brokers.close())
    }

    fn open_on(brokers: &Arc<Brokers>) -> Result<Self, LogError> {
        // Try the consumer options now, so that a node with bad ones fails before it takes task slots from other nodes.
        let reader: KafkaConsumer = create(&brokers.settings.for_reader(), KafkaContext::default(), &brokers.login)?;
        drop(Detached::new(reader));
        // This first request reports unreachable brokers or a refused login with the cause.
        brokers.count()?;
        let mut layout = Layout::ensure_topics(brokers)?;
        let follower = MetadataFollower::start(brokers, &Arc::new(layout.clone()))?;
        follower.catch_up(brokers, &follower.add_partitions(brokers, &layout)?, OffsetSpec::LastStable)?;
        let stored_format =
            follower.metadata.get(MetadataKey::LAYOUT).map(|stored| layout.restore(&stored)).transpose()?;
        let layout = Arc::new(layout);
        let capabilities = Capabilities {
            first_grid: layout.first_grid,
            max_record_bytes: layout.max_message_bytes - OVERHEAD_BYTES,
            name: Some(brokers.settings.cluster.clone()),
            has_peers: true,
            has_user_topics: true,
            own_topics: layout.topics(),
            is_on_local_disk: false,
            output_partitions: Some(layout.matches_partitions),
        };
        let log = Self {
            capabilities: Arc::new(capabilities),
            mirror: Mirror::start(brokers, &layout)?,
            reads: SharedReads::start(brokers)?,
            receipts: KafkaReceipts::start(brokers, &layout)?,
            announcer: Arc::new(create(&brokers.settings.for_announcer(), KafkaContext::default(), &brokers.login)?),
            brokers: brokers.clone(),
            layout,
            follower,
            append_producer: Arc::default(),
            assignment: Arc::default(),
            has_left: Mutex::default(),
            offset_committer: Mutex::default(),
            node_id: fastrand::u64(..),
        };
        // Making a writer proves that Kafka lets this user run transactions.
        log.writer(WriterId { name: "probe", scope: WriterScope::Node }, &[])?;
        log.store_format(stored_format)?;
        log.start_trimming()?;
        log.start_health_checks()?;
        Ok(log)
    }

    fn start_trimming(&self) -> Result<(), LogError> {
        let brokers = self.brokers.clone();
        spawn("kafka-trim", move || {
            while !brokers.is_closed() {
                if brokers.check_available().is_ok() {
                    brokers.run_pending_trims();
                }
                std::thread::sleep(MAINTENANCE_INTERVAL);
            }
        })?;
        Ok(())
    }

    fn start_health_checks(&self) -> Result<(), LogError> {
        let brokers = self.brokers.clone();
        let announcer = self.announcer.clone();
        spawn("kafka-pulse", move || {
            while !brokers.is_closed() {
                brokers.check_health();
                // The poll serves the producer's callbacks, and is also the pause between checks.
                announcer.poll(MAINTENANCE_INTERVAL);
            }
        })?;
        Ok(())
    }
}

impl Log for KafkaLog {
    fn capabilities(&self) -> &Arc<Capabilities> {
        &self.capabilities
    }

    fn metadata(&self) -> &Arc<MetadataStore> {
        &self.follower.metadata
    }

    fn partitions(&self, topics: &[&str]) -> Result<Vec<Option<u32>>, LogError> {
        self.brokers.check_available()?;
        self.brokers.partitions(topics)
    }

    fn offsets(&self, topics: &[Topic], at: OffsetSpec) -> Result<Vec<u64>, LogError> {
        self.brokers.check_available()?;
        self.brokers.offsets(&topics.iter().map(|topic| self.layout.partition_of(topic)).collect::<Vec<_>>(), at)
    }

    fn offsets_by_time(&self, topics: &[Topic], times: &[i64]) -> Result<Vec<u64>, LogError> {
        self.brokers.check_available()?;
        self.brokers
            .offsets_by_time(&topics.iter().map(|topic| self.layout.partition_of(topic)).collect::<Vec<_>>(), times)
    }

    fn read(&self, topic: &Topic, from: u64, max_bytes: usize) -> Result<Fetched, LogError> {
        if let Some(statement) = topic.statement() {
            return self.mirror.read(self.layout.partition_of(topic), statement, from, max_bytes);
        }
        self.reads.read(&self.layout.partition_of(topic), from, max_bytes)
    }

    fn reader(&self, wake: WakeFn) -> Box<dyn Reader> {
        Box::new(KafkaReader::new(&self.brokers, &self.layout, wake))
    }

    fn make_room(&self, grid: GridSize) -> Result<(), LogError> {
        self.brokers.check_available()?;
        self.layout.make_room(&self.brokers, grid).map(drop)
    }

    fn connection_state(&self) -> ConnectionState {
        let state = self.brokers.connection_state();
        let fault = self.follower.fault.lock().clone().or_else(|| self.assignment.fault.lock().clone());
        match (state, fault) {
            (ConnectionState::Up | ConnectionState::Recovering, Some(fault)) => ConnectionState::Hung(fault),
            _ if self.assignment.heartbeat.has_stopped() => {
                ConnectionState::Hung("the client that is given cells hangs".to_owned())
            }
            (state, _) => state,
        }
    }
}

impl Producers for KafkaLog {
    fn writer(&self, id: WriterId, followed: &[WriterId]) -> Result<Box<dyn Writer>, LogError> {
        self.brokers.check_available()?;
        let writer = KafkaWriter::new(&self.brokers, &self.layout, &self.assignment, &self.receipts, id, self.node_id)?;
        if id.scope != WriterScope::Node {
            // The earlier writer is now fenced. Load all that it committed.
            self.follower.catch_up(&self.brokers, &[self.layout.metadata_partition(id.scope)], OffsetSpec::End)?;
        }
        let followed = Vec::from_iter(followed.iter().map(|other| self.layout.metadata_partition(other.scope)));
        self.follower.catch_up(&self.brokers, &followed, OffsetSpec::LastStable)?;
        Ok(Box::new(writer))
    }

    fn appender(&self, scope: WriterScope) -> Result<Box<dyn Appender>, LogError> {
        Ok(Box::new(KafkaAppender::new(&self.append_producer, &self.brokers, &self.layout, &self.assignment, scope)?))
    }
}

impl Archive for KafkaLog {
    fn receipt(&self, key: ReceiptKey) -> ReceiptLookup {
        self.receipts.lookup(key)
    }

    fn watch(&self, topic: &Topic, notifier: &Arc<Notifier>) -> bool {
        let is_mirrored = topic.statement().is_some();
        if is_mirrored {
            self.mirror.notifiers.add(topic, notifier);
        }
        is_mirrored
    }

    /// Does nothing, since the brokers apply retention.
    fn expire(&self, _: Retention, _: &mut dyn RetentionRules) -> Result<u64, LogError> {
        Ok(0)
    }
}

impl Membership for KafkaLog {
    fn join(&self, grid: GridSize, listener: Arc<dyn RebalanceListener>) -> Result<(), LogError> {
        let seats = self.layout.make_room(&self.brokers, grid)?;
        self.follower.add_partitions(&self.brokers, &self.layout)?;
        self.append_producer.reset();
        if let Some(held) = self.assignment.choose_seats(seats, grid.cells()) {
            listener.on_assigned(&held, grid.cells());
        }
        if let has_left @ None = &mut *self.has_left.lock() {
            *has_left = Some(task_slots::join(&self.brokers, &self.assignment, listener)?);
        }
        Ok(())
    }

    /// Commits the offsets for a group that has no members.
    fn show_offsets(&self, offsets: &[(Topic, u64)], clears: bool) -> Result<(), LogError> {
        self.brokers.check_available()?;
        if clears {
            self.brokers.delete_group(&self.brokers.settings.name("sources"))?;
        }
        if offsets.is_empty() {
            return Ok(());
        }
        let mut list = TopicPartitionList::new();
        for (topic, offset) in offsets {
            let (name, partition) = self.layout.partition_of(topic);
            list.add_partition_offset(&name, partition, Offset::Offset(*offset as i64)).map_err(unavailable)?;
        }
        let mut committer = self.offset_committer.lock();
        let committer = match &mut *committer {
            Some(committer) => committer,
            none => none.insert(Detached::new(create(
                &self.brokers.settings.for_offsets(),
                KafkaContext::default(),
                &self.brokers.login,
            )?)),
        };
        poll_main_queue(committer, Duration::from_millis(1));
        committer.commit(&list, CommitMode::Sync).map_err(unavailable)
    }

    fn announce(&self, metadata_key: MetadataKey, value: Option<Vec<u8>>) {
        let (topic, partition) = self.layout.metadata_partition(WriterScope::Node);
        let key = encode_metadata_key(metadata_key);
        let record = BaseRecord { payload: value.as_ref(), ..BaseRecord::to(&topic).partition(partition).key(&key) };
        if let Err((error, _)) = self.announcer.send(record) {
            tracing::debug!(%error, "could not announce");
        }
    }

    fn close(&self) {
        self.brokers.close();
        if let Some(has_left) = self.has_left.lock().take() {
            _ = has_left.recv_timeout(CLOSE_TIMEOUT);
        }
        _ = self.announcer.flush(CLOSE_TIMEOUT / 2);
    }
}
