//! The requests of the admin client: making topics and partitions, reading configs, and deleting a group.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_executor::block_on;
use rdkafka::admin::{NewPartitions, ResourceSpecifier};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{ADMIN_TIMEOUT, Brokers, REQUEST_TIMEOUT, TopicPartition, admin_options};
use crate::kafka::client::unavailable;
use crate::kafka::ffi::{NewTopic, create_topic};
use crate::{LogError, OffsetSpec, Refusal};

/// A hosted service may refuse a topic's other configs. It is then asked for these alone, and at last for the first
/// three, which decide whether records are lost.
const VITAL_CONFIGS: [&str; 4] = ["cleanup.policy", "retention.ms", "retention.bytes", "max.message.bytes"];

impl Brokers {
    /// Creates the topic unless it exists, and returns its number of partitions. If `partitions` is `None`, the
    /// broker's default applies. `options` are topic configs.
    pub(in crate::kafka) fn ensure_topic(
        &self,
        topic: &str,
        partitions: Option<u32>,
        options: &[(&str, String)],
    ) -> Result<u32, LogError> {
        match self.partitions(&[topic])?[0] {
            Some(0) => {}
            Some(count) => return Ok(count),
            None => {
                return Err(Refusal::all_records(topic, Code::TopicAuthorizationFailed));
            }
        }
        let replicas = match self.settings.replication {
            Some(replicas) => replicas.into(),
            None => self.count()?.clamp(1, 3) as i32,
        };
        let min_in_sync = (replicas / 2 + 1).min(replicas - 1).max(1).to_string();
        let mut configs = [options, &[("min.insync.replicas", min_in_sync)]].concat();
        let mut fallbacks = [&VITAL_CONFIGS[..], &VITAL_CONFIGS[..3]].into_iter();
        let partitions = partitions.map_or(-1, |count| count as i32);
        loop {
            let new = NewTopic { name: topic, partitions, replicas, configs: &configs };
            match create_topic(self.admin.inner(), &new, ADMIN_TIMEOUT) {
                Ok(()) => tracing::info!(topic, replicas, "created a topic"),
                Err((Code::TopicAlreadyExists | Code::RequestTimedOut, _)) => {}
                Err((Code::InvalidConfig | Code::PolicyViolation, reason)) if let Some(kept) = fallbacks.next() => {
                    tracing::warn!(topic, reason, "the broker refuses a topic's configs, so fewer are asked for");
                    configs.retain(|(key, _)| kept.contains(key));
                    continue;
                }
                // The client's own errors have negative codes.
                Err((code, reason)) if (code as i32) < 0 => {
                    return Err(LogError::Unavailable(format!("{code}: {reason}")));
                }
                Err((code, reason)) => {
                    let cause = format!("cannot be created with a replication of {replicas}: {code}: {reason}");
                    return Err(Refusal { topic: topic.into(), cause, max_bytes: None, receipts: Vec::new() }.into());
                }
            }
            return self.await_topic(topic, 1);
        }
    }

    /// Gives the topic this many partitions unless it has them, and lets the probes learn of them all.
    pub(in crate::kafka) fn ensure_partitions(&self, topic: &str, count: u32) -> Result<(), LogError> {
        if self.partitions(&[topic])?[0] < Some(count) {
            let new = NewPartitions::new(topic, count as usize);
            match block_on(self.admin.create_partitions([&new], &admin_options())).map_err(unavailable)?.pop() {
                Some(Ok(_)) => tracing::info!(topic, count, "added partitions"),
                // Another node has come first.
                Some(Err((_, Code::InvalidPartitions | Code::RequestTimedOut))) | None => {}
                Some(Err((_, code))) => {
                    return Err(LogError::Settings(format!("the topic {topic} cannot get {count} partitions: {code}")));
                }
            }
            self.await_topic(topic, count)?;
        }
        self.committed.fetch_metadata(Some(topic), REQUEST_TIMEOUT).map(drop).map_err(unavailable)
    }

    /// Waits until a topic is seen to have at least this many partitions, all with leaders. Returns their number.
    fn await_topic(&self, topic: &str, least: u32) -> Result<u32, LogError> {
        let deadline = Instant::now() + ADMIN_TIMEOUT;
        while Instant::now() < deadline {
            let count = self.partitions(&[topic]).unwrap_or_default().pop().flatten().unwrap_or(0);
            let topic_partitions: Vec<TopicPartition> =
                (0..count as i32).map(|partition| (topic.into(), partition)).collect();
            if count >= least && self.offsets(&topic_partitions, OffsetSpec::End).is_ok() {
                return Ok(count);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Err(LogError::Unavailable(format!("the topic {topic} was created, but has not appeared")))
    }

    /// Deletes a group that has no members, with its offsets.
    pub(in crate::kafka) fn delete_group(&self, group: &str) -> Result<(), LogError> {
        match block_on(self.admin.delete_groups(&[group], &admin_options())).map_err(unavailable)?.pop() {
            Some(Ok(_) | Err((_, Code::GroupIdNotFound))) | None => Ok(()),
            Some(Err((_, code))) => Err(LogError::Unavailable(code.to_string())),
        }
    }

    /// Returns the topic's configs, or an empty map if the request fails or this user may not see them.
    pub(in crate::kafka) fn topic_configs(&self, topic: &str) -> BTreeMap<String, String> {
        let described = block_on(self.admin.describe_configs([&ResourceSpecifier::Topic(topic)], &admin_options()));
        let entries = described.into_iter().flatten().flatten().flat_map(|resource| resource.entries);
        entries.filter_map(|entry| Some((entry.name, entry.value?))).collect()
    }
}
