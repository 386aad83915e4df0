//! Implements [`Appender`] with an idempotent producer, which keeps each partition's records in order and stores each
//! once, whatever it must send again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::brokers::Brokers;
use super::client::{Detached, KafkaContext, create, poll_for_deliveries, unavailable};
use super::layout::Layout;
use super::task_slots::Assignment;
use crate::{Appender, Batch, LogError, Topic, WriterScope};

const APPEND_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct KafkaAppender {
    producer: Detached<BaseProducer<KafkaContext>>,
    brokers: Arc<Brokers>,
    layout: Arc<Layout>,
    assignment: Arc<Assignment>,
    scope: WriterScope,
}

impl KafkaAppender {
    pub(super) fn new(
        brokers: &Arc<Brokers>,
        layout: &Arc<Layout>,
        assignment: &Arc<Assignment>,
        scope: WriterScope,
    ) -> Result<Self, LogError> {
        Ok(Self {
            producer: Detached::new(create(&brokers.settings.for_appender(), KafkaContext::default())?),
            brokers: brokers.clone(),
            layout: layout.clone(),
            assignment: assignment.clone(),
            scope,
        })
    }

    /// Fails if a record was not delivered, the task slot is lost, the log is closed, or the append has taken too long.
    fn check_can_continue(&self, began: Instant) -> Result<(), LogError> {
        if let Some((topic, code)) = self.producer.context().undelivered.lock().first() {
            return Err(LogError::Unavailable(format!("the topic {topic} did not take a record: {code}")));
        }
        self.assignment.check(self.scope)?;
        if began.elapsed() > APPEND_TIMEOUT || self.brokers.is_closed() {
            return Err(self.producer.context().timed_out("an append"));
        }
        Ok(())
    }
}

impl Appender for KafkaAppender {
    fn append(&mut self, appends: Vec<(Topic, Batch)>) -> Result<(), LogError> {
        let began = Instant::now();
        for (topic, batch) in &appends {
            let (name, partition) = self.layout.partition_of(topic);
            for value in batch.iter() {
                let record = || BaseRecord::<[u8], _>::to(&name).partition(partition).payload(value);
                while let Err((error, _)) = self.producer.send(record()) {
                    if error != KafkaError::MessageProduction(Code::QueueFull) {
                        return Err(unavailable(error));
                    }
                    self.check_can_continue(began)?;
                    poll_for_deliveries(&self.producer, began);
                }
            }
        }
        tracing::debug!(scope = ?self.scope, "appending");
        while self.producer.in_flight_count() > 0 {
            self.check_can_continue(began)?;
            poll_for_deliveries(&self.producer, began);
        }
        self.check_can_continue(began)
    }
}
