//! A topic that lasts for one measurement, and the two ways of publishing to it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::serve::TIMEOUT;
use crate::serve::broker::{Broker, unique_name};
use crate::workload::bursts::{INTERVAL, QUOTES_PER_BURST};

/// The number of partitions of a topic of quotes.
pub(super) const SOURCE_PARTITIONS: usize = 4;

/// Dropping it deletes the topic, and all others whose names start with its name.
pub(super) struct Topic<'a> {
    pub(super) broker: &'a Broker,
    pub(super) name: String,
}

impl<'a> Topic<'a> {
    pub(super) fn for_quotes(broker: &'a Broker) -> Result<Self> {
        Self::create(broker, SOURCE_PARTITIONS)
    }

    /// A topic of one partition, which makes a transaction as cheap as it can be.
    pub(super) fn for_rows(broker: &'a Broker) -> Result<Self> {
        Self::create(broker, 1)
    }

    fn create(broker: &'a Broker, partitions: usize) -> Result<Self> {
        let topic = Self { broker, name: unique_name() };
        broker.create_topic(&topic.name, partitions as i32).map(|()| topic)
    }

    /// Writes the records in one transaction. They all appear at once when the returned function commits it.
    pub(super) fn stage(&self, records: &[Vec<u8>]) -> Result<impl FnOnce() -> Result<()> + use<>> {
        let producer: BaseProducer = self.broker.client_config().set("transactional.id", &self.name).create()?;
        producer.init_transactions(TIMEOUT)?;
        producer.begin_transaction()?;
        self.send(&producer, records)?;
        producer.flush(TIMEOUT)?;
        Ok(move || Ok(producer.commit_transaction(TIMEOUT)?))
    }

    /// Publishes the records in bursts, of which the first is due at `started`. A late burst delays no other.
    pub(super) fn publish_in_bursts(&self, records: &[Vec<u8>], started: Instant) -> Result<()> {
        // A millisecond is enough to gather a burst into one batch for each partition.
        let producer: BaseProducer =
            self.broker.client_config().set("linger.ms", "1").set("delivery.report.only.error", "true").create()?;
        for (burst, index) in records.chunks(QUOTES_PER_BURST).zip(0..) {
            sleep((started + INTERVAL * index).saturating_duration_since(Instant::now()));
            self.send(&producer, burst)?;
        }
        Ok(producer.flush(TIMEOUT)?)
    }

    /// Sends the records to the partitions in turn, and waits while the producer's queue is full.
    fn send(&self, producer: &BaseProducer, records: &[Vec<u8>]) -> Result<()> {
        for (value, partition) in records.iter().zip((0..SOURCE_PARTITIONS as i32).cycle()) {
            let record = || BaseRecord::<(), _>::to(&self.name).partition(partition).payload(value);
            while let Err((error, _)) = producer.send(record()) {
                match error {
                    KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) => {
                        producer.poll(Duration::from_millis(1));
                    }
                    error => return Err(error.into()),
                }
            }
        }
        Ok(())
    }
}

impl Drop for Topic<'_> {
    fn drop(&mut self) {
        _ = self.broker.delete_topics(&self.name);
    }
}
