//! Asks where partitions start and end, and where a time falls in them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::{Brokers, PATIENCE, Place};
use crate::kafka::client::{Context, unavailable};
use crate::{At, LogError};

impl Brokers {
    pub(in crate::kafka) fn offset(&self, place: &Place, at: At) -> Result<u64, LogError> {
        Ok(self.offsets(std::slice::from_ref(place), at)?[0])
    }

    pub(in crate::kafka) fn offsets(&self, places: &[Place], at: At) -> Result<Vec<u64>, LogError> {
        let (client, offset) = match at {
            At::Start => (&self.uncommitted, Offset::Beginning),
            At::Readable => (&self.committed, Offset::End),
            At::End => (&self.uncommitted, Offset::End),
            At::Time(time) => return self.offsets_by_time(places, &vec![time; places.len()]),
        };
        let found = self.list(client, places, &vec![offset; places.len()])?;
        found
            .into_iter()
            .collect::<Option<_>>()
            .ok_or_else(|| LogError::Unavailable("a partition has no end".to_owned()))
    }

    pub(in crate::kafka) fn offsets_by_time(&self, places: &[Place], times: &[i64]) -> Result<Vec<u64>, LogError> {
        // The end is asked for first, so that a record that comes between the two is not passed over.
        let ends = self.offsets(places, At::End)?;
        let times: Vec<_> = times.iter().map(|micros| Offset::Offset((micros / 1_000).max(0))).collect();
        let found = self.list(&self.uncommitted, places, &times)?;
        Ok(found.into_iter().zip(ends).map(|(found, end)| found.unwrap_or(end)).collect())
    }

    fn list(
        &self,
        client: &BaseConsumer<Context>,
        places: &[Place],
        at: &[Offset],
    ) -> Result<Vec<Option<u64>>, LogError> {
        let asked = Instant::now();
        let attempt = || {
            self.check_leaders(client, places)?;
            list(client, places, at)
                .inspect_err(|_| self.troubled.lock().extend(places.iter().map(|(topic, _)| topic.clone())))
        };
        attempt().or_else(|error| if asked.elapsed() < PATIENCE { attempt() } else { Err(error) })
    }

    /// A client goes by what it last heard of a topic, which may since have gained partitions. And for a partition
    /// with no leader it would wait out its time at every question.
    fn check_leaders(&self, client: &BaseConsumer<Context>, places: &[Place]) -> Result<(), LogError> {
        let troubled = self.troubled.lock().clone();
        for topic in
            BTreeSet::from_iter(places.iter().map(|(topic, _)| topic).filter(|topic| troubled.contains(*topic)))
        {
            let metadata = client.fetch_metadata(Some(topic), PATIENCE).map_err(unavailable)?;
            let partitions = Vec::from_iter(metadata.topics().iter().flat_map(|found| found.partitions()));
            let is_led =
                |index: i32| partitions.iter().any(|partition| partition.id() == index && partition.leader() >= 0);
            if let Some((_, index)) = places.iter().find(|(name, index)| name == topic && !is_led(*index)) {
                return Err(LogError::Unavailable(format!("partition {index} of {topic} has no leader")));
            }
            if partitions.iter().all(|partition| partition.leader() >= 0) {
                self.troubled.lock().remove(topic);
            }
        }
        Ok(())
    }
}

/// `None` where a partition has no record so late.
fn list(client: &BaseConsumer<Context>, places: &[Place], at: &[Offset]) -> Result<Vec<Option<u64>>, LogError> {
    let (mut found, mut unasked) = (vec![None; places.len()], Vec::from_iter(0..places.len()));
    while !unasked.is_empty() {
        // A broker refuses a request that names a partition twice.
        let mut round = BTreeMap::new();
        unasked.retain(|&index| *round.entry(&places[index]).or_insert(index) != index);
        let mut list = TopicPartitionList::with_capacity(round.len());
        for ((topic, partition), &index) in &round {
            list.add_partition_offset(topic, *partition, at[index]).map_err(unavailable)?;
        }
        let answer = client.offsets_for_times(list, PATIENCE).map_err(unavailable)?;
        for (&index, element) in round.values().zip(answer.elements()) {
            element.error().map_err(unavailable)?;
            found[index] = element.offset().to_raw().and_then(|offset| u64::try_from(offset).ok());
        }
    }
    Ok(found)
}
