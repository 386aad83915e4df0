//! Looks at the end of any topic, with no cluster of ours, and writes nothing.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::client::unavailable;
use super::feed::push;
use crate::{Fetched, LogError};

const PATIENCE: Duration = Duration::from_secs(10);
const MOST_BYTES: usize = 64 << 20;

/// About `most` of the latest records, shared among the partitions. `options` are librdkafka's.
pub fn latest_records(
    brokers: &str,
    options: &[(String, String)],
    topic: &str,
    most: usize,
) -> Result<Fetched, LogError> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("group.id", "surmise.readers");
    config.extend(options.iter().cloned());
    config.set("enable.auto.commit", "false").set("enable.partition.eof", "true").set("auto.offset.reset", "earliest");
    // The error would show the value, which may be a password.
    let consumer: BaseConsumer = config.create().map_err(|error| match error {
        KafkaError::ClientConfig(_, cause, key, _) => {
            LogError::Store(format!("the Kafka option {key} is refused: {cause}"))
        }
        other => unavailable(other),
    })?;
    let metadata = consumer.fetch_metadata(Some(topic), PATIENCE).map_err(unavailable)?;
    let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
    let mut open: BTreeSet<_> = partitions.map(|partition| partition.id()).collect();
    if open.is_empty() {
        return Err(LogError::Store(format!("there is no topic {topic}, or it may not be read")));
    }
    let (mut places, share) = (TopicPartitionList::new(), most.div_ceil(open.len()).max(most / 10) as i64);
    for &partition in &open {
        places.add_partition_offset(topic, partition, Offset::OffsetTail(share)).map_err(unavailable)?;
    }
    consumer.assign(&places).map_err(unavailable)?;
    let (mut fetched, give_up) = (Fetched::default(), Instant::now() + PATIENCE);
    while !open.is_empty() && fetched.len() < 2 * most && fetched.byte_len() < MOST_BYTES && Instant::now() < give_up {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(message)) => push(&mut fetched, &message, true),
            Some(Err(KafkaError::PartitionEOF(partition))) => drop(open.remove(&partition)),
            Some(Err(error)) => return Err(unavailable(error)),
            None => {}
        }
    }
    Ok(fetched)
}
