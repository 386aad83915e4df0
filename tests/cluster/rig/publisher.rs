//! A Kafka producer that writes directly to the topics of a cluster's streams.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};

use super::{Broker, Event, Feed, STREAMS};
use crate::support::RecordedMessage;

/// This timeout is longer than any outage that a test causes.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(180);

pub(crate) type Record<'a> = BaseRecord<'a, [u8], [u8]>;

/// A producer context that remembers the first failed delivery.
#[derive(Default)]
struct FirstFailure(OnceLock<KafkaError>);

impl ClientContext for FirstFailure {}

impl ProducerContext for FirstFailure {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            _ = self.0.set(error.clone());
        }
    }
}

/// Each `publish` method returns once Kafka has acknowledged its records.
pub(crate) struct Publisher {
    broker: Broker,
    topic_prefix: String,
    producer: BaseProducer<FirstFailure>,
}

impl Publisher {
    pub(super) fn new(broker: &Broker, topic_prefix: String, settings: &[(&str, &str)]) -> Self {
        let mut config = broker.client_config();
        config.set("enable.idempotence", "true").set("queue.buffering.max.messages", "0");
        for (key, value) in settings {
            config.set(*key, *value);
        }
        let producer: BaseProducer<_> = config.create_with_context(FirstFailure::default()).unwrap();
        if config.get("transactional.id").is_some() {
            producer.init_transactions(DELIVERY_TIMEOUT).unwrap();
        }
        Self { broker: broker.clone(), topic_prefix, producer }
    }

    /// Publishes the events with their whole text as the key, which scatters each statement's keys over all partitions.
    pub(crate) fn publish(&self, events: &[Event]) {
        self.publish_as(events, |record, event| record.key(event.json.as_bytes()));
    }

    /// Publishes the events. `customize` may set each record's key, partition or timestamp.
    pub(crate) fn publish_as(&self, events: &[Event], customize: impl for<'a> Fn(Record<'a>, &'a Event) -> Record<'a>) {
        for event in events {
            let topic = self.topic(event.stream);
            self.send(customize(Record::to(&topic).payload(event.json.as_bytes()), event));
        }
        self.flush();
    }

    /// Publishes one record to a partition. A value of `None` makes a tombstone.
    pub(crate) fn publish_bytes(&self, stream: &str, partition: i32, value: Option<&[u8]>) {
        let topic = self.topic(stream);
        self.send(Record { payload: value, ..Record::to(&topic).partition(partition).key(b"key") });
        self.flush();
    }

    /// Publishes one of the records of `tests/payloads`, with its key and headers.
    pub(crate) fn publish_recorded(&self, stream: &str, record: &RecordedMessage) {
        let topic = self.topic(stream);
        let header = |key, value| Header { key, value: Some(value) };
        let headers =
            record.headers.iter().fold(OwnedHeaders::new(), |all, (key, value)| all.insert(header(key, value)));
        self.send(Record { key: record.key.as_deref(), ..Record::to(&topic).payload(&record.value).headers(headers) });
        self.flush();
    }

    /// Publishes the feed's closing event to every partition, which moves time past every deadline.
    pub(crate) fn close(&self, feed: &Feed) {
        for stream in STREAMS {
            for (partition, _) in (0..).zip(self.broker.offsets(&self.topic(stream))) {
                self.publish_bytes(stream, partition, Some(feed.closing_event().as_bytes()));
            }
        }
    }

    /// Publishes the events in a transaction. The publisher needs a `transactional.id`.
    pub(crate) fn commit(&self, events: &[Event]) {
        self.producer.begin_transaction().unwrap();
        self.publish(events);
        self.producer.commit_transaction(DELIVERY_TIMEOUT).unwrap();
    }

    /// Publishes the events in a transaction, and aborts it after they have reached the topic.
    pub(crate) fn abort(&self, events: &[Event]) {
        self.producer.begin_transaction().unwrap();
        self.publish(events);
        self.producer.abort_transaction(DELIVERY_TIMEOUT).unwrap();
    }

    fn topic(&self, stream: &str) -> String {
        format!("{}{stream}", self.topic_prefix)
    }

    /// Queues a record, without waiting for its delivery.
    pub(crate) fn send(&self, record: Record<'_>) {
        self.producer.send(record).map_err(|(error, _)| error).unwrap();
    }

    /// Waits until all records are delivered. It polls by itself, since the client's `flush` waits in steps of 100 ms.
    pub(crate) fn flush(&self) {
        let deadline = Instant::now() + DELIVERY_TIMEOUT;
        while self.producer.in_flight_count() > 0 {
            assert!(Instant::now() < deadline, "gave up waiting for Kafka to take the events");
            self.producer.poll(Duration::from_millis(1));
        }
        assert_eq!(self.producer.context().0.get(), None, "Kafka did not take the events");
    }
}
