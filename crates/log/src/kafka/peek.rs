//! Samples the latest records of any Kafka topic, for `surmise infer`. It needs no Surmise cluster and writes nothing.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::client::unavailable;
use super::feed::push;
use super::settings::without_value;
use crate::{Fetched, LogError};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 64 << 20;

/// Returns about `target_count` of the topic's latest records, drawn from all partitions. Stops early at a limit of
/// time or size. `options` are librdkafka's settings.
pub fn latest_records(
    brokers: &str,
    options: &[(String, String)],
    topic: &str,
    target_count: usize,
) -> Result<Fetched, LogError> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("group.id", "surmise.readers");
    config.extend(options.iter().cloned());
    config.set("enable.auto.commit", "false").set("enable.partition.eof", "true").set("auto.offset.reset", "earliest");
    let consumer: BaseConsumer = config.create().map_err(|error| match error {
        KafkaError::ClientConfig(_, cause, key, value) => {
            let cause = without_value(&cause, &value);
            LogError::Store(format!("the Kafka option {key} is refused: {cause}"))
        }
        other => unavailable(other),
    })?;
    let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT).map_err(unavailable)?;
    let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
    let mut unfinished: BTreeSet<_> = partitions.map(|partition| partition.id()).collect();
    if unfinished.is_empty() {
        return Err(LogError::Store(format!("there is no topic {topic}, or it may not be read")));
    }
    let mut assignment = TopicPartitionList::new();
    let per_partition = target_count.div_ceil(unfinished.len()).max(target_count / 10) as i64;
    for &partition in &unfinished {
        assignment.add_partition_offset(topic, partition, Offset::OffsetTail(per_partition)).map_err(unavailable)?;
    }
    consumer.assign(&assignment).map_err(unavailable)?;
    let mut fetched = Fetched::default();
    let deadline = Instant::now() + TIMEOUT;
    while !unfinished.is_empty()
        && fetched.len() < 2 * target_count
        && fetched.byte_len() < MAX_BYTES
        && Instant::now() < deadline
    {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(message)) => push(&mut fetched, &message, true),
            Some(Err(KafkaError::PartitionEOF(partition))) => {
                unfinished.remove(&partition);
            }
            Some(Err(error)) => return Err(unavailable(error)),
            None => {}
        }
    }
    Ok(fetched)
}
