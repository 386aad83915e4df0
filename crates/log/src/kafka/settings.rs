//! The Kafka log's settings, and the configuration of each kind of client. A configuration has three layers, of which a
//! later one wins: Surmise's defaults, the operator's options, and the fixed options that correctness depends on. No
//! option's value is ever put in a message, since it may be a secret.

use std::path::PathBuf;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use crate::{LogError, RequestedGrid};

/// The largest message of the internal topics, unless the operator sets `message.max.bytes`.
const DEFAULT_MAX_MESSAGE_BYTES: usize = 8 << 20;
/// Under a lower limit than this, a snapshot's chunk or the largest event would not fit in a message.
pub(super) const MIN_MESSAGE_BYTES: usize = 1_000_000;

/// Groups of options that an operator may not set, each with the reason.
const RESERVED: [(&[&str], &str); 4] = [
    (&["bootstrap.servers", "metadata.broker.list"], "the setting kafka gives it"),
    (&["group.id", "transactional.id"], "it is made from the setting cluster"),
    (&["enable.auto.commit", "auto.commit.enable", "enable.partition.eof"], "Surmise keeps its own positions"),
    (
        &["isolation.level", "auto.offset.reset", "enable.idempotence", "acks", "request.required.acks"],
        "exactly-once delivery depends on it",
    ),
];

/// What [`KafkaLog::open`](crate::KafkaLog::open) needs to connect to a cluster, or to create one.
#[derive(Clone)]
pub struct KafkaSettings {
    /// The bootstrap servers, separated by commas.
    pub brokers: String,
    /// The prefix of every topic, group and transactional id.
    pub cluster: String,
    /// The grid of a new cluster.
    pub requested_grid: RequestedGrid,
    /// The replication factor of new topics. The default is 3, or the number of brokers if that is less.
    pub replication: Option<u16>,
    /// This and `retention_bytes` apply to each partition of the topics that expire, and are set when those are
    /// created.
    pub retention: Duration,
    pub retention_bytes: u64,
    /// librdkafka's settings. If a key is repeated, its last value wins.
    pub options: Vec<(String, String)>,
    /// The directory of the cache of rows. It may be emptied whenever the node is down.
    pub cache_dir: PathBuf,
}

type Pairs<'a> = &'a [(&'a str, &'a str)];

/// Takes an option's value out of librdkafka's reason for refusing it, since the value may be a password.
pub(super) fn without_value(cause: &str, value: &str) -> String {
    cause.replace(&format!("\"{value}\""), "given")
}

impl KafkaSettings {
    /// Refuses reserved options, and those that librdkafka does not accept.
    pub(super) fn check(&self) -> Result<(), LogError> {
        for (key, value) in &self.options {
            let refuse = |cause: &str| Err(LogError::Settings(format!("the Kafka option {key} is refused: {cause}")));
            if let Some((_, reason)) =
                RESERVED.iter().find(|(keys, _)| keys.contains(&key.trim_start_matches("topic.")))
            {
                return refuse(reason);
            }
            match ClientConfig::new().set(key, value).create_native_config() {
                Ok(_) => {}
                Err(KafkaError::ClientConfig(_, cause, ..)) => {
                    return refuse(&without_value(&cause, value));
                }
                Err(_) => return refuse("it has a null character"),
            }
        }
        if self.max_message_bytes() < MIN_MESSAGE_BYTES {
            let cause = format!("the Kafka option message.max.bytes must be at least {MIN_MESSAGE_BYTES}");
            return Err(LogError::Settings(cause));
        }
        Ok(())
    }

    fn option(&self, key: &str) -> Option<&str> {
        self.options.iter().rfind(|(known, _)| known == key).map(|(_, value)| value.as_str())
    }

    pub(super) fn max_message_bytes(&self) -> usize {
        self.option("message.max.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(DEFAULT_MAX_MESSAGE_BYTES)
    }

    pub(super) fn transaction_timeout(&self) -> Option<Duration> {
        self.option("transaction.timeout.ms")?.parse().ok().map(Duration::from_millis)
    }

    /// Prefixes the name of a topic, a group or a transactional id with the cluster's name.
    pub(super) fn name(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.cluster)
    }

    fn config(&self, defaults: Pairs<'_>, fixed: Pairs<'_>) -> ClientConfig {
        let mut config = ClientConfig::new();
        let message_bytes = self.max_message_bytes().to_string();
        let common = [
            ("client.id", self.cluster.as_str()),
            ("message.max.bytes", &message_bytes),
            ("allow.auto.create.topics", "false"),
            ("reconnect.backoff.max.ms", "1000"),
            ("socket.keepalive.enable", "true"),
            ("socket.nagle.disable", "true"),
        ];
        let from_operator = self.options.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        for (key, value) in
            common.into_iter().chain(defaults.iter().copied()).chain(from_operator).chain(fixed.iter().copied())
        {
            config.set(key, value);
        }
        config.set("bootstrap.servers", &self.brokers);
        config
    }

    pub(super) fn for_admin(&self) -> ClientConfig {
        self.config(&[], &[])
    }

    /// For a consumer that only asks for offsets and topic metadata.
    pub(super) fn for_probe(&self, isolation: &str) -> ClientConfig {
        self.config(&[], &[("isolation.level", isolation)])
    }

    pub(super) fn for_reader(&self) -> ClientConfig {
        let defaults = [
            // This is short, since a partition whose queue was full is not fetched until the current fetch returns.
            ("fetch.wait.max.ms", "100"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.error.backoff.ms", "100"),
            // The limit applies to each partition, since each has its own queue.
            ("queued.max.messages.kbytes", "4096"),
        ];
        let group = self.name("readers");
        let fixed = [
            ("group.id", group.as_str()),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
        ];
        self.config(&defaults, &fixed)
    }

    /// For a consumer that is lent to one short read after another.
    pub(super) fn for_shared_reads(&self) -> ClientConfig {
        let mut config = self.for_reader();
        // A read's fetch queues behind the last one of the read before, which may be waiting at its partition's end.
        config.set("fetch.wait.max.ms", "5");
        // Whatever is prefetched beyond a read is thrown away.
        config.set("queued.max.messages.kbytes", "1024");
        config
    }

    /// For a consumer whose records may wait, so that one fetch brings many.
    pub(super) fn for_lazy_reader(&self) -> ClientConfig {
        let mut config = self.for_reader();
        config.set("fetch.min.bytes", "1000000");
        config
    }

    /// For the consumer that joins the group which assigns the task slots.
    pub(super) fn for_member(&self) -> ClientConfig {
        let classic = [
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("session.timeout.ms", "10000"),
            ("heartbeat.interval.ms", "500"),
        ];
        // Under the newer protocol the broker decides these, and librdkafka refuses them.
        let defaults = if self.option("group.protocol") == Some("consumer") { &[][..] } else { &classic };
        self.config(defaults, &[("group.id", &self.name("seats")), ("enable.auto.commit", "false")])
    }

    /// For the consumer that commits how far the sources have been read.
    pub(super) fn for_offsets(&self) -> ClientConfig {
        self.config(&[], &[("group.id", &self.name("sources")), ("enable.auto.commit", "false")])
    }

    pub(super) fn for_writer(&self, id: &str, timeout: Duration) -> ClientConfig {
        let timeout = timeout.as_millis().to_string();
        let defaults = [
            ("transaction.timeout.ms", timeout.as_str()),
            ("linger.ms", "1"),
            ("retry.backoff.ms", "10"),
            ("delivery.report.only.error", "true"),
            ("partitioner", "murmur2_random"),
            ("queue.buffering.max.kbytes", "65536"),
            ("topic.metadata.propagation.max.ms", "3000"),
        ];
        self.config(&defaults, &[("transactional.id", &self.name(id))])
    }

    /// For a producer that appends outside transactions. A record that failed or timed out while a later one arrived
    /// would leave a gap, so no record times out, and any failure stops the producer.
    pub(super) fn for_appender(&self) -> ClientConfig {
        // The linger lets the batches that a node's dispatchers make of one burst share their requests.
        let defaults = [("linger.ms", "2"), ("retry.backoff.ms", "10"), ("queue.buffering.max.kbytes", "65536")];
        let fixed = [
            ("enable.idempotence", "true"),
            ("delivery.report.only.error", "false"),
            ("enable.gapless.guarantee", "true"),
            ("message.timeout.ms", "0"),
            ("message.send.max.retries", "2147483647"),
        ];
        let mut config = self.config(&defaults, &fixed);
        // These are other names of the fixed options.
        for alias in ["delivery.timeout.ms", "topic.message.timeout.ms", "topic.delivery.timeout.ms", "retries"] {
            config.remove(alias);
        }
        config
    }

    /// For the producer that writes metadata outside transactions.
    pub(super) fn for_announcer(&self) -> ClientConfig {
        self.config(&[("linger.ms", "0"), ("message.timeout.ms", "5000")], &[("enable.idempotence", "true")])
    }
}
