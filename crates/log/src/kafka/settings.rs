//! How each kind of Kafka client is configured: our defaults, then the operator's options, then what must hold.
//! No option's value is ever put in a message, since it may be a secret.

use std::path::PathBuf;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use crate::{LogError, Wish};

/// What our own topics take, unless `message.max.bytes` says otherwise.
const USUAL_MESSAGE_BYTES: usize = 8 << 20;
/// Under this, a snapshot's chunk or the largest event would not fit.
pub(super) const LEAST_MESSAGE_BYTES: usize = 1_000_000;

/// Each with the reason that an operator cannot set it.
const RESERVED: [(&[&str], &str); 4] = [
    (&["bootstrap.servers", "metadata.broker.list"], "the setting kafka gives it"),
    (&["group.id", "transactional.id"], "it is made from the setting cluster"),
    (&["enable.auto.commit", "auto.commit.enable", "enable.partition.eof"], "Surmise keeps its own positions"),
    (
        &["isolation.level", "auto.offset.reset", "enable.idempotence", "acks", "request.required.acks"],
        "exactly-once delivery depends on it",
    ),
];

#[derive(Clone)]
pub struct KafkaSettings {
    pub brokers: String,
    /// The prefix of every topic, group and transactional id.
    pub cluster: String,
    pub wish: Wish,
    /// With none: 3, or the number of brokers if that is less.
    pub replication: Option<u16>,
    /// For each partition of the matches and the dead letters, when those topics are made.
    pub retention: Duration,
    pub retention_bytes: u64,
    /// librdkafka's settings. A later one beats an earlier.
    pub options: Vec<(String, String)>,
    /// Where rows are kept for the API's readers. It may be emptied at any time that the node is down.
    pub cache_dir: PathBuf,
}

type Pairs<'a> = &'a [(&'a str, &'a str)];

impl KafkaSettings {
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
                    return refuse(&cause.replace(&format!("\"{value}\""), "given"));
                }
                Err(_) => return refuse("it has a null character"),
            }
        }
        if self.message_bytes() < LEAST_MESSAGE_BYTES {
            let cause = format!("the Kafka option message.max.bytes must be at least {LEAST_MESSAGE_BYTES}");
            return Err(LogError::Settings(cause));
        }
        Ok(())
    }

    fn option(&self, key: &str) -> Option<&str> {
        self.options.iter().rfind(|(known, _)| known == key).map(|(_, value)| value.as_str())
    }

    pub(super) fn message_bytes(&self) -> usize {
        self.option("message.max.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(USUAL_MESSAGE_BYTES)
    }

    pub(super) fn transaction_timeout(&self) -> Option<Duration> {
        self.option("transaction.timeout.ms")?.parse().ok().map(Duration::from_millis)
    }

    pub(super) fn name(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.cluster)
    }

    fn config(&self, usual: Pairs<'_>, fixed: Pairs<'_>) -> ClientConfig {
        let mut config = ClientConfig::new();
        let message_bytes = self.message_bytes().to_string();
        let for_all = [
            ("client.id", self.cluster.as_str()),
            ("message.max.bytes", &message_bytes),
            ("allow.auto.create.topics", "false"),
            ("reconnect.backoff.max.ms", "1000"),
            ("socket.keepalive.enable", "true"),
            ("socket.nagle.disable", "true"),
        ];
        let chosen = self.options.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        for (key, value) in for_all.into_iter().chain(usual.iter().copied()).chain(chosen).chain(fixed.iter().copied())
        {
            config.set(key, value);
        }
        config.set("bootstrap.servers", &self.brokers);
        config
    }

    pub(super) fn for_admin(&self) -> ClientConfig {
        self.config(&[], &[])
    }

    /// For a client that only asks where partitions end.
    pub(super) fn for_probe(&self, isolation: &str) -> ClientConfig {
        self.config(&[], &[("isolation.level", isolation)])
    }

    pub(super) fn for_reader(&self) -> ClientConfig {
        let usual = [
            // A partition whose queue was full is not asked for until the fetch that is under way returns.
            ("fetch.wait.max.ms", "100"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.error.backoff.ms", "100"),
            // For each partition, since each has a queue of its own.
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
        self.config(&usual, &fixed)
    }

    pub(super) fn for_member(&self) -> ClientConfig {
        let classic = [
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("session.timeout.ms", "10000"),
            ("heartbeat.interval.ms", "500"),
        ];
        // Under the newer protocol the broker decides these, and librdkafka refuses them.
        let usual = if self.option("group.protocol") == Some("consumer") { &[][..] } else { &classic };
        self.config(usual, &[("group.id", &self.name("seats")), ("enable.auto.commit", "false")])
    }

    pub(super) fn for_writer(&self, id: &str, timeout: Duration) -> ClientConfig {
        let timeout = timeout.as_millis().to_string();
        let usual = [
            ("transaction.timeout.ms", timeout.as_str()),
            ("linger.ms", "2"),
            ("retry.backoff.ms", "10"),
            ("delivery.report.only.error", "true"),
            ("partitioner", "murmur2_random"),
            ("queue.buffering.max.kbytes", "65536"),
            ("topic.metadata.propagation.max.ms", "3000"),
        ];
        self.config(&usual, &[("transactional.id", &self.name(id))])
    }

    pub(super) fn for_announcer(&self) -> ClientConfig {
        self.config(&[("linger.ms", "0"), ("message.timeout.ms", "5000")], &[("enable.idempotence", "true")])
    }
}
