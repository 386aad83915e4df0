//! Asks the brokers for offsets: where partitions start and end, and where a time falls in them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::{Brokers, REQUEST_TIMEOUT, TopicPartition};
use crate::kafka::client::{KafkaContext, unavailable};
use crate::{LogError, OffsetSpec};

impl Brokers {
    pub(in crate::kafka) fn offset(&self, topic_partition: &TopicPartition, at: OffsetSpec) -> Result<u64, LogError> {
        Ok(self.offsets(std::slice::from_ref(topic_partition), at)?[0])
    }

    pub(in crate::kafka) fn offsets(
        &self,
        topic_partitions: &[TopicPartition],
        at: OffsetSpec,
    ) -> Result<Vec<u64>, LogError> {
        let (client, offset) = match at {
            OffsetSpec::Start => (&self.uncommitted, Offset::Beginning),
            OffsetSpec::LastStable => (&self.committed, Offset::End),
            OffsetSpec::End => (&self.uncommitted, Offset::End),
            OffsetSpec::Time(time) => {
                return self.offsets_by_time(topic_partitions, &vec![time; topic_partitions.len()]);
            }
        };
        let found = self.list_offsets_with_retry(client, topic_partitions, &vec![offset; topic_partitions.len()])?;
        found
            .into_iter()
            .collect::<Option<_>>()
            .ok_or_else(|| LogError::Unavailable("a partition has no end".to_owned()))
    }

    /// Returns each partition's first offset at or after its time in `times`, or else its end. Times are in
    /// microseconds.
    pub(in crate::kafka) fn offsets_by_time(
        &self,
        topic_partitions: &[TopicPartition],
        times: &[i64],
    ) -> Result<Vec<u64>, LogError> {
        // The ends are fetched first, so that a record that arrives between the two requests is not skipped.
        let ends = self.offsets(topic_partitions, OffsetSpec::End)?;
        let times: Vec<_> = times.iter().map(|micros| Offset::Offset((micros / 1_000).max(0))).collect();
        let found = self.list_offsets_with_retry(&self.uncommitted, topic_partitions, &times)?;
        Ok(found.into_iter().zip(ends).map(|(found, end)| found.unwrap_or(end)).collect())
    }

    /// Lists offsets, and tries once more if the first attempt fails without using up the timeout.
    fn list_offsets_with_retry(
        &self,
        client: &BaseConsumer<KafkaContext>,
        topic_partitions: &[TopicPartition],
        at: &[Offset],
    ) -> Result<Vec<Option<u64>>, LogError> {
        let started = Instant::now();
        let attempt = || {
            self.check_leaders(client, topic_partitions)?;
            list_offsets(client, topic_partitions, at).inspect_err(|_| {
                self.failed_topics.lock().extend(topic_partitions.iter().map(|(topic, _)| topic.clone()))
            })
        };
        attempt().or_else(|error| if started.elapsed() < REQUEST_TIMEOUT { attempt() } else { Err(error) })
    }

    /// Refreshes the client's metadata for the topics whose last request failed, since they may have gained partitions.
    /// Fails at once if a wanted partition has no leader, where a request would only time out.
    fn check_leaders(
        &self,
        client: &BaseConsumer<KafkaContext>,
        topic_partitions: &[TopicPartition],
    ) -> Result<(), LogError> {
        let failed_topics = self.failed_topics.lock().clone();
        for topic in BTreeSet::from_iter(
            topic_partitions.iter().map(|(topic, _)| topic).filter(|topic| failed_topics.contains(*topic)),
        ) {
            let metadata = client.fetch_metadata(Some(topic), REQUEST_TIMEOUT).map_err(unavailable)?;
            let partitions = Vec::from_iter(metadata.topics().iter().flat_map(|found| found.partitions()));
            let has_leader =
                |index: i32| partitions.iter().any(|partition| partition.id() == index && partition.leader() >= 0);
            if let Some((_, index)) = topic_partitions.iter().find(|(name, index)| name == topic && !has_leader(*index))
            {
                return Err(LogError::Unavailable(format!("partition {index} of {topic} has no leader")));
            }
            if partitions.iter().all(|partition| partition.leader() >= 0) {
                self.failed_topics.lock().remove(topic);
            }
        }
        Ok(())
    }
}

/// Returns the offset that `at` asks for in each partition, or `None` where no record is as late as the time asked for.
fn list_offsets(
    client: &BaseConsumer<KafkaContext>,
    topic_partitions: &[TopicPartition],
    at: &[Offset],
) -> Result<Vec<Option<u64>>, LogError> {
    let mut found = vec![None; topic_partitions.len()];
    let mut remaining = Vec::from_iter(0..topic_partitions.len());
    while !remaining.is_empty() {
        // A broker refuses a request that names a partition twice, so a repeated partition waits for a later round.
        let mut round = BTreeMap::new();
        remaining.retain(|&index| *round.entry(&topic_partitions[index]).or_insert(index) != index);
        let mut list = TopicPartitionList::with_capacity(round.len());
        for ((topic, partition), &index) in &round {
            list.add_partition_offset(topic, *partition, at[index]).map_err(unavailable)?;
        }
        let answer = client.offsets_for_times(list, REQUEST_TIMEOUT).map_err(unavailable)?;
        for (&index, element) in round.values().zip(answer.elements()) {
            element.error().map_err(unavailable)?;
            found[index] = element.offset().to_raw().and_then(|offset| u64::try_from(offset).ok());
        }
    }
    Ok(found)
}
