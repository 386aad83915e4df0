//! Writes straight to the topics of a cluster's streams.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};

use super::{Broker, Event, Feed, STREAMS};
use crate::support::Recorded;

/// Longer than any outage that a test causes.
const DELIVERY_LIMIT: Duration = Duration::from_secs(180);

pub(crate) type Record<'a> = BaseRecord<'a, [u8], [u8]>;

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

pub(crate) struct Publisher {
    broker: Broker,
    topic_prefix: String,
    producer: BaseProducer<FirstFailure>,
}

impl Publisher {
    pub(super) fn new(broker: &Broker, topic_prefix: String, settings: &[(&str, &str)]) -> Self {
        let mut config = broker.client();
        config.set("enable.idempotence", "true").set("queue.buffering.max.messages", "0");
        for (key, value) in settings {
            config.set(*key, *value);
        }
        let producer: BaseProducer<_> = config.create_with_context(FirstFailure::default()).unwrap();
        if config.get("transactional.id").is_some() {
            producer.init_transactions(DELIVERY_LIMIT).unwrap();
        }
        Self { broker: broker.clone(), topic_prefix, producer }
    }

    /// Keyed by the whole event, which scatters each statement's keys over all partitions.
    pub(crate) fn publish(&self, events: &[Event]) {
        self.publish_as(events, |record, event| record.key(event.json.as_bytes()));
    }

    pub(crate) fn publish_as(&self, events: &[Event], shape: impl for<'a> Fn(Record<'a>, &'a Event) -> Record<'a>) {
        for event in events {
            let topic = self.topic(event.stream);
            self.send(shape(Record::to(&topic).payload(event.json.as_bytes()), event));
        }
        self.flush();
    }

    /// No value makes a tombstone.
    pub(crate) fn publish_bytes(&self, stream: &str, partition: i32, value: Option<&[u8]>) {
        let topic = self.topic(stream);
        self.send(Record { payload: value, ..Record::to(&topic).partition(partition).key(b"key") });
        self.flush();
    }

    pub(crate) fn publish_recorded(&self, stream: &str, record: &Recorded) {
        let (topic, header) = (self.topic(stream), |key, value| Header { key, value: Some(value) });
        let headers = record.headers.iter().fold(OwnedHeaders::new(), |all, (key, it)| all.insert(header(key, it)));
        self.send(Record { key: record.key.as_deref(), ..Record::to(&topic).payload(&record.value).headers(headers) });
        self.flush();
    }

    /// Moves the time of every partition past every deadline.
    pub(crate) fn close(&self, feed: &Feed) {
        for stream in STREAMS {
            for (partition, _) in (0..).zip(self.broker.offsets(&self.topic(stream))) {
                self.publish_bytes(stream, partition, Some(feed.closing_event().as_bytes()));
            }
        }
    }

    pub(crate) fn commit(&self, events: &[Event]) {
        self.producer.begin_transaction().unwrap();
        self.publish(events);
        self.producer.commit_transaction(DELIVERY_LIMIT).unwrap();
    }

    /// The events reach the topic before their transaction is aborted.
    pub(crate) fn abort(&self, events: &[Event]) {
        self.producer.begin_transaction().unwrap();
        self.publish(events);
        self.producer.abort_transaction(DELIVERY_LIMIT).unwrap();
    }

    fn topic(&self, stream: &str) -> String {
        format!("{}{stream}", self.topic_prefix)
    }

    pub(crate) fn send(&self, record: Record<'_>) {
        self.producer.send(record).map_err(|(error, _)| error).unwrap();
    }

    /// The client's own `flush` waits in steps of 100 ms.
    pub(crate) fn flush(&self) {
        let give_up = Instant::now() + DELIVERY_LIMIT;
        while self.producer.in_flight_count() > 0 {
            assert!(Instant::now() < give_up, "gave up waiting for Kafka to take the events");
            self.producer.poll(Duration::from_millis(1));
        }
        assert_eq!(self.producer.context().0.get(), None, "Kafka did not take the events");
    }
}
