//! A Kafka consumer that reads all partitions of one topic from the start.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;

use super::{Broker, Row};
use crate::support::eventually;

pub(crate) struct Reader {
    broker: Broker,
    topic: String,
    consumer: BaseConsumer,
}

impl Reader {
    pub(crate) fn committed(broker: &Broker, topic: &str) -> Self {
        Self::new(broker, topic, "read_committed")
    }

    /// A reader that also sees the records of aborted transactions.
    pub(crate) fn uncommitted(broker: &Broker, topic: &str) -> Self {
        Self::new(broker, topic, "read_uncommitted")
    }

    fn new(broker: &Broker, topic: &str, isolation: &str) -> Self {
        let consumer: BaseConsumer = broker
            .client_config()
            .set("isolation.level", isolation)
            .set("group.id", format!("{topic}.reader"))
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "100")
            .set("fetch.queue.backoff.ms", "10")
            .create()
            .unwrap();
        let mut partitions = TopicPartitionList::new();
        for (partition, _) in (0..).zip(broker.offsets(topic)) {
            partitions.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
        }
        assert!(partitions.count() > 0, "there is no topic {topic}");
        consumer.assign(&partitions).unwrap();
        Self { broker: broker.clone(), topic: topic.to_owned(), consumer }
    }

    /// The records that have come since the last call. Errors are skipped: they are broken connections, which the
    /// client restores.
    pub(crate) fn arrived(&self) -> impl Iterator<Item = OwnedMessage> {
        std::iter::from_fn(|| self.consumer.poll(Duration::from_millis(1))).flatten().map(|record| record.detach())
    }

    /// Reads up to the topic's current end. It waits for open transactions that hold records back.
    pub(crate) fn read_to_end(&self) -> Vec<OwnedMessage> {
        let offsets = self.broker.offsets(&self.topic);
        let mut records = Vec::new();
        eventually(&format!("the end of {}", self.topic), || {
            records.extend(self.arrived());
            let positions = self.consumer.position().unwrap();
            let is_read = positions.elements().iter().all(|position| {
                let range = &offsets[position.partition() as usize];
                range.is_empty() || position.offset().to_raw() >= Some(range.end)
            });
            is_read.then_some(())
        });
        records
    }

    /// Like `read_to_end`, but returns the records' values as JSON.
    pub(crate) fn values_to_end(&self) -> Vec<Value> {
        self.read_to_end().iter().map(value_of).collect()
    }

    pub(crate) fn rows_to_end(&self) -> Vec<Row> {
        self.values_to_end().iter().map(Row::from).collect()
    }
}

pub(super) fn value_of(record: &OwnedMessage) -> Value {
    serde_json::from_slice(record.payload().unwrap()).unwrap()
}
