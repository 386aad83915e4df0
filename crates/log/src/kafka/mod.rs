//! The log on Kafka, which any number of nodes share. A consumer group deals out the seats, transactions commit and
//! fence, and a compacted topic holds the board. Nothing on a node's own disk is needed again.

mod brokers;
mod client;
mod feed;
mod follower;
mod headers;
mod layout;
mod mirror;
mod peek;
mod receipts;
mod row_cache;
mod seats;
mod settings;
mod writer;

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::BaseConsumer;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::bell::Wake;
use crate::{
    At, Bell, Board, Fetched, Link, Log, LogError, Lookup, Position, Reader, ReceiptKey, Retention, Role, Shape, Topic,
    Usher, Writer,
};
use brokers::Brokers;
use client::{Context, Detached, create, spawn};
use feed::{KafkaReader, read_once};
use follower::Follower;
use layout::{Layout, key_of};
use mirror::Mirror;
pub use peek::latest_records;
use receipts::KafkaReceipts;
use seats::Held;
pub use settings::KafkaSettings;
use writer::KafkaWriter;

const PULSE_INTERVAL: Duration = Duration::from_millis(500);
const CLOSING_PATIENCE: Duration = Duration::from_secs(2);
/// Room in a message for its key, its header, and the batch around it.
const OVERHEAD_BYTES: usize = 4 << 10;

pub struct KafkaLog {
    brokers: Arc<Brokers>,
    layout: Arc<Layout>,
    follower: Arc<Follower>,
    mirror: Arc<Mirror>,
    receipts: Arc<KafkaReceipts>,
    announcer: Arc<BaseProducer<Context>>,
    held: Arc<Held>,
    has_left: Mutex<Option<Receiver<()>>>,
    /// Keeps this process's transactional ids apart from every other's.
    node: u64,
}

impl KafkaLog {
    /// Makes the cluster's topics if they are missing, and reads the board.
    /// After [`LogError::Unavailable`] it is worth trying again.
    pub fn open(settings: &KafkaSettings) -> Result<Self, LogError> {
        // Set up by librdkafka, OpenSSL would free itself at exit, under client threads that are still running.
        openssl_sys::init();
        settings.check()?;
        let brokers = Arc::new(Brokers::new(settings.clone())?);
        Self::open_on(&brokers).inspect_err(|_| brokers.close())
    }

    fn open_on(brokers: &Arc<Brokers>) -> Result<Self, LogError> {
        // A node whose options are of no use must find that out before it takes cells from the others.
        let reader: BaseConsumer<Context> = create(&brokers.settings.for_reader(), Context::default())?;
        drop(Detached::new(reader));
        brokers.count()?;
        let mut layout = Layout::settle(brokers)?;
        let follower = Follower::start(brokers, &Arc::new(layout.clone()))?;
        follower.catch_up(brokers, &layout.all_positions(), At::Readable)?;
        let stored = follower.board.get(Position::Shape);
        stored.iter().try_for_each(|stored| layout.restore(stored))?;
        brokers.settings.wish.accept(layout.shape)?;
        let layout = Arc::new(layout);
        let log = Self {
            mirror: Mirror::start(brokers, &layout)?,
            receipts: KafkaReceipts::start(brokers, &layout)?,
            announcer: Arc::new(create(&brokers.settings.for_announcer(), Context::default())?),
            brokers: brokers.clone(),
            layout,
            follower,
            held: Arc::default(),
            has_left: Mutex::default(),
            node: fastrand::u64(..),
        };
        log.writer(Role::Keeper)?;
        if stored.is_none() {
            log.announce(Position::Shape, Some(log.layout.stored()));
        }
        let trimmer = brokers.clone();
        spawn("kafka-trim", move || {
            while !trimmer.is_closed() {
                if trimmer.expect_answers().is_ok() {
                    trimmer.do_trims();
                }
                std::thread::sleep(PULSE_INTERVAL);
            }
        })?;
        let (brokers, announcer) = (brokers.clone(), log.announcer.clone());
        spawn("kafka-pulse", move || {
            while !brokers.is_closed() {
                brokers.take_pulse();
                announcer.poll(PULSE_INTERVAL);
            }
        })?;
        Ok(log)
    }
}

impl Log for KafkaLog {
    fn shape(&self) -> Shape {
        self.layout.shape
    }

    fn cluster(&self) -> Option<&str> {
        Some(&self.brokers.settings.cluster)
    }

    fn own_topics(&self) -> Vec<&str> {
        self.layout.topics()
    }

    fn most_record_bytes(&self) -> usize {
        self.layout.message_bytes - OVERHEAD_BYTES
    }

    fn board(&self) -> &Board {
        &self.follower.board
    }

    fn receipt(&self, key: ReceiptKey) -> Lookup {
        self.receipts.lookup(key)
    }

    fn announce(&self, position: Position, value: Option<Vec<u8>>) {
        let ((topic, partition), key) = (self.layout.positions_of(None), key_of(position));
        let record = BaseRecord { payload: value.as_ref(), ..BaseRecord::to(&topic).partition(partition).key(&key) };
        if let Err((error, _)) = self.announcer.send(record) {
            tracing::debug!(%error, "could not announce");
        }
    }

    fn source(&self, _: u64, topic: &str, partition: u32) -> Topic {
        Topic::Named(topic.into(), partition)
    }

    fn partitions(&self, topics: &[&str]) -> Result<Vec<Option<u32>>, LogError> {
        self.brokers.expect_answers()?;
        self.brokers.partitions(topics)
    }

    fn offsets(&self, topics: &[Topic], at: At) -> Result<Vec<u64>, LogError> {
        self.brokers.expect_answers()?;
        self.brokers.offsets(&topics.iter().map(|topic| self.layout.place(topic)).collect::<Vec<_>>(), at)
    }

    fn offsets_by_time(&self, topics: &[Topic], times: &[i64]) -> Result<Vec<u64>, LogError> {
        self.brokers.expect_answers()?;
        self.brokers.offsets_by_time(&topics.iter().map(|topic| self.layout.place(topic)).collect::<Vec<_>>(), times)
    }

    fn read(&self, topic: &Topic, from: u64, most_bytes: usize) -> Result<Fetched, LogError> {
        if let Some(statement) = topic.statement() {
            return self.mirror.read(self.layout.place(topic), statement, from, most_bytes);
        }
        self.brokers.expect_answers()?;
        read_once(&self.brokers, &self.layout, topic, from, most_bytes)
    }

    fn reader(&self, wake: Wake) -> Box<dyn Reader> {
        Box::new(KafkaReader::new(&self.brokers, &self.layout, wake))
    }

    fn watch(&self, topic: &Topic, bell: &Arc<Bell>) -> bool {
        let is_mirrored = topic.statement().is_some();
        if is_mirrored {
            self.mirror.bells.add(topic, bell);
        }
        is_mirrored
    }

    fn writer(&self, role: Role) -> Result<Box<dyn Writer>, LogError> {
        self.brokers.expect_answers()?;
        let writer = KafkaWriter::new(&self.brokers, &self.layout, &self.held, &self.receipts, role, self.node)?;
        if !matches!(role, Role::Keeper | Role::Publisher) {
            self.follower.catch_up(&self.brokers, &[self.layout.positions_of(Some(role))], At::End)?;
            // What its predecessor had heard from the timekeeper, it must have heard too.
            self.follower.catch_up(&self.brokers, &[self.layout.positions_of(Some(Role::Timekeeper))], At::Readable)?;
        }
        Ok(Box::new(writer))
    }

    fn join(&self, usher: Arc<dyn Usher>) -> Result<(), LogError> {
        *self.has_left.lock() = Some(seats::join(&self.brokers, &self.layout, &self.held, usher)?);
        Ok(())
    }

    fn link(&self) -> Link {
        match (self.brokers.link(), self.follower.fault.lock().clone().or_else(|| self.held.fault.lock().clone())) {
            (Link::Up | Link::Settling, Some(fault)) => Link::Hung(fault),
            _ if self.held.member.has_stopped() => Link::Hung("the client that is given cells hangs".to_owned()),
            (link, _) => link,
        }
    }

    /// The brokers apply retention.
    fn expire(&self, _: Retention, _: &dyn Fn(&Topic) -> u64) -> Result<u64, LogError> {
        Ok(0)
    }

    fn close(&self) {
        self.brokers.close();
        self.has_left.lock().take().into_iter().for_each(|has_left| _ = has_left.recv_timeout(CLOSING_PATIENCE));
        _ = self.announcer.flush(CLOSING_PATIENCE / 2);
    }
}
