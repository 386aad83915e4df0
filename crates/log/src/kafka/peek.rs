//! Reads any Kafka topic, for `surmise infer` and `surmise run`. It needs no Surmise cluster and writes nothing.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::client::{KafkaConsumer, KafkaContext, create, unavailable};
use super::feed::push;
use super::login::Login;
use super::shared_reads::Wanted;
use crate::{Fetched, LogError};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 64 << 20;

/// Reads the committed records of topics at any offset, and joins no consumer group.
pub struct TopicReader(KafkaConsumer);

impl TopicReader {
    /// `options` are librdkafka's settings.
    pub fn connect(brokers: &str, options: &[(String, String)]) -> Result<Self, LogError> {
        let mut options = options.to_vec();
        let login = Login::start(&mut options, brokers)?;
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", brokers).set("group.id", "surmise.readers").set("fetch.wait.max.ms", "10");
        config.extend(options);
        config
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("auto.offset.reset", "earliest");
        create(&config, KafkaContext::default(), &login).map(Self)
    }

    fn partition_count(&self, topic: &str) -> Result<usize, LogError> {
        let metadata = self.0.fetch_metadata(Some(topic), TIMEOUT).map_err(unavailable)?;
        let count = metadata.topics().iter().map(|topic| topic.partitions().len()).sum();
        (count > 0)
            .then_some(count)
            .ok_or_else(|| LogError::Store(format!("there is no topic {topic}, or it may not be read")))
    }

    /// For each partition, the offsets from its first record at or after the time `from` to the first at or after
    /// `until`. Times are in microseconds since the epoch, and `None` is the partition's start or end.
    pub fn ranges(&self, topic: &str, from: Option<i64>, until: Option<i64>) -> Result<Vec<Range<u64>>, LogError> {
        let range_of = |partition| {
            let (start, end) = self.0.fetch_watermarks(topic, partition, TIMEOUT)?;
            let offset_at = |micros: i64| {
                let mut list = TopicPartitionList::new();
                list.add_partition_offset(topic, partition, Offset::Offset(micros.max(0) / 1_000))?;
                let found = self.0.offsets_for_times(list, TIMEOUT)?.elements()[0].offset();
                Ok::<_, KafkaError>(if let Offset::Offset(offset) = found { offset.min(end) } else { end })
            };
            Ok(from.map_or(Ok(start), offset_at)? as u64..until.map_or(Ok(end), offset_at)? as u64)
        };
        (0..self.partition_count(topic)? as i32).map(range_of).collect::<Result<_, KafkaError>>().map_err(unavailable)
    }

    /// Reads some of the records at these offsets.
    pub fn read(&self, topic: &str, partition: u32, offsets: Range<u64>) -> Result<Fetched, LogError> {
        let topic_partition = &(topic.into(), partition as i32);
        Wanted { topic_partition, from: offsets.start, end: offsets.end }.fetch(&self.0, TIMEOUT)
    }
}

/// Returns about `target_count` of the topic's latest records, drawn from all partitions. Stops early at a limit of
/// time or size. `options` are librdkafka's settings.
pub fn latest_records(
    brokers: &str,
    options: &[(String, String)],
    topic: &str,
    target_count: usize,
) -> Result<Fetched, LogError> {
    let reader = TopicReader::connect(brokers, options)?;
    let consumer = &reader.0;
    let mut unfinished = BTreeSet::from_iter(0..reader.partition_count(topic)? as i32);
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
