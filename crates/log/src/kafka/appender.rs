//! Implements [`Appender`] with an idempotent producer, which keeps each partition's records in order and stores each
//! once, whatever it must send again. A node's appenders share one producer, so that their records for one partition
//! share a request.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};

use super::brokers::Brokers;
use super::client::{Client, Detached, KafkaContext, create, unavailable};
use super::layout::Layout;
use super::task_slots::Assignment;
use crate::{Appender, Batch, LogError, Topic, WriterScope};

const APPEND_TIMEOUT: Duration = Duration::from_secs(60);
/// How often a waiting append checks that it may go on.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const QUEUE_FULL_DELAY: Duration = Duration::from_millis(2);

/// Reports to each append whether its records were delivered.
#[derive(Default)]
struct AppenderContext(KafkaContext);

impl ClientContext for AppenderContext {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.0.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for AppenderContext {
    /// Only failures are sent. The channel closes once all of an append's records have been reported.
    type DeliveryOpaque = Arc<Sender<KafkaError>>;

    fn delivery(&self, result: &DeliveryResult<'_>, failures: Self::DeliveryOpaque) {
        if let Err((error, _)) = result {
            _ = failures.send(error.clone());
        }
    }
}

type AppendProducer = Arc<Detached<Client<ThreadedProducer<AppenderContext>>>>;

/// The producer that new appenders get. It is replaced after any failure.
#[derive(Default)]
pub(super) struct SharedProducer(Mutex<Option<AppendProducer>>);

impl SharedProducer {
    /// Makes new appenders get a new producer, which knows of all the partitions that the shard logs have now.
    pub(super) fn reset(&self) {
        *self.0.lock() = None;
    }
}

pub(super) struct KafkaAppender {
    producer: AppendProducer,
    shared: Arc<SharedProducer>,
    brokers: Arc<Brokers>,
    layout: Arc<Layout>,
    assignment: Arc<Assignment>,
    scope: WriterScope,
}

impl KafkaAppender {
    pub(super) fn new(
        shared: &Arc<SharedProducer>,
        brokers: &Arc<Brokers>,
        layout: &Arc<Layout>,
        assignment: &Arc<Assignment>,
        scope: WriterScope,
    ) -> Result<Self, LogError> {
        let producer = match &mut *shared.0.lock() {
            Some(producer) => producer.clone(),
            none => {
                let producer = create(&brokers.settings.for_appender(), AppenderContext::default(), &brokers.login)?;
                none.insert(Arc::new(Detached::new(producer))).clone()
            }
        };
        Ok(Self {
            producer,
            shared: shared.clone(),
            brokers: brokers.clone(),
            layout: layout.clone(),
            assignment: assignment.clone(),
            scope,
        })
    }

    /// Fails if the task slot is lost, the log is closed, or the append has taken too long.
    fn check_can_continue(&self, began: Instant) -> Result<(), LogError> {
        self.assignment.check(self.scope)?;
        if began.elapsed() > APPEND_TIMEOUT || self.brokers.is_closed() {
            return Err(self.producer.context().0.timed_out("an append"));
        }
        Ok(())
    }

    fn try_append(&self, appends: &[(Topic, Batch)]) -> Result<(), LogError> {
        let began = Instant::now();
        let (sender, failures) = mpsc::channel();
        let sender = Arc::new(sender);
        for (topic, batch) in appends {
            let (name, partition) = self.layout.partition_of(topic);
            for value in batch.iter() {
                let record = || BaseRecord::<[u8], _, _>::with_opaque_to(&name, sender.clone());
                while let Err((error, _)) = self.producer.send(record().partition(partition).payload(value)) {
                    if error != KafkaError::MessageProduction(Code::QueueFull) {
                        return Err(unavailable(error));
                    }
                    self.check_can_continue(began)?;
                    std::thread::sleep(QUEUE_FULL_DELAY);
                }
            }
        }
        drop(sender);
        loop {
            match failures.recv_timeout(CHECK_INTERVAL) {
                Ok(error) => return Err(unavailable(error)),
                Err(RecvTimeoutError::Timeout) => self.check_can_continue(began)?,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    }
}

impl Appender for KafkaAppender {
    fn append(&mut self, appends: Vec<(Topic, Batch)>) -> Result<(), LogError> {
        self.try_append(&appends).inspect_err(|_| {
            self.shared.0.lock().take_if(|shared| Arc::ptr_eq(shared, &self.producer));
        })
    }
}
