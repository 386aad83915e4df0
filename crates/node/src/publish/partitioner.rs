//! Chooses the source partition of each event that is published through the API.
//!
//! Events are ordered by time, partition and offset. So the partition depends only on the event's time: events of equal
//! time share one, and keep the order of publishing whichever node and request they came by. When a topic grows, a time
//! stays in its partition or moves to a new one, which sorts after all the old ones.
//!
//! A partition that got an event and then none would hold rows back for the whole of its stream's `idle`. So spread
//! records have a header, by which the dispatchers know that such a partition need not be waited for.

use memchr::memmem;
use surmise_dataflow::{SOURCE_PLANS, source_of};
use surmise_edge::EdgeStatus;
use surmise_engine::Statement;
use surmise_event::{Column, ColumnSource, Dialect, StableHasher, Timestamp};

use crate::shared::Shared;

/// Spreads the events of one request over a stream's partitions.
pub(crate) struct Partitioner {
    /// How many partitions are used, from partition 0 on.
    count: u32,
    edge_field: memmem::Finder<'static>,
}

impl Partitioner {
    /// Blocks for one request to a broker if the stream is spread.
    pub(crate) fn new(shared: &Shared, stream: &Statement) -> Self {
        Self::over(if may_spread(shared, stream) { usable_partitions(shared, stream) } else { 1 })
    }

    fn over(count: u32) -> Self {
        Self { count, edge_field: memmem::Finder::new(EdgeStatus::FIELD) }
    }

    pub(crate) fn is_spreading(&self) -> bool {
        self.count > 1
    }

    /// The partition for a record whose event has this time.
    pub(crate) fn partition(&self, time: Timestamp, record: &[u8]) -> u32 {
        // The edge controller needs each edge's records in the order in which they were sent.
        if !self.is_spreading() || self.edge_field.find(record).is_some() { 0 } else { jump_hash(time, self.count) }
    }
}

/// Every stream of the topic sees the events, and one that dates them otherwise would have its ties torn apart.
fn may_spread(shared: &Shared, stream: &Statement) -> bool {
    let time = time_field(stream);
    let catalog = shared.view.catalog.read();
    time.is_some() && catalog.streams_on(&source_of(stream).topic).all(|reader| time_field(reader) == time)
}

/// How many partitions the dispatchers read. Time moves on without a new partition until they have found it, which
/// would make its events late.
fn usable_partitions(shared: &Shared, stream: &Statement) -> u32 {
    let plan = SOURCE_PLANS.get(shared.metadata(), stream.id).ok().flatten();
    // A later plan is for another topic.
    let read = plan.filter(|plan| plan.version <= stream.version).map_or(1, |plan| plan.partitions.len() as u32);
    if read <= 1 {
        return 1;
    }
    // The plan keeps the partitions of a deleted topic for a while.
    let existing = shared.log.partitions(&[&source_of(stream).topic]).ok().and_then(|counts| counts[0]);
    read.min(existing.unwrap_or(read))
}

/// How the stream reads an event's time from a field. `None` if the time may depend on more than the record's value,
/// such as on the timestamp that Kafka has yet to give it.
fn time_field(stream: &Statement) -> Option<(&Column, &Dialect)> {
    let schema = stream.definition.schema();
    let column = &schema.columns[schema.time?];
    (column.source == ColumnSource::Field).then(|| (column, schema.dialect()))
}

/// Jump consistent hashing (Lamping and Veach). It follows the partitions that the time would move to if they were
/// added one by one. Nodes must agree on the result, so it must not change between releases.
fn jump_hash(time: Timestamp, count: u32) -> u32 {
    let mut partition = 0;
    loop {
        // A fraction in (0, 1], in units of 2^-32.
        let fraction = (StableHasher::default().number(time.micros() as u64).number(partition).finish() >> 32) + 1;
        let next = ((partition + 1) << 32) / fraction;
        if next >= u64::from(count) {
            return partition as u32;
        }
        partition = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times() -> impl Iterator<Item = Timestamp> {
        (-6_000..6_000).map(|millis| Timestamp::clamped(millis * 1_000))
    }

    #[test]
    fn times_are_spread_evenly() {
        let mut counts = [0; 12];
        times().for_each(|time| counts[Partitioner::over(12).partition(time, b"{}") as usize] += 1);
        assert!(counts.iter().all(|count| (850..1_150).contains(count)), "{counts:?}");
    }

    #[test]
    fn growth_moves_a_time_only_to_a_new_partition() {
        for time in times() {
            for count in 1..20 {
                assert!([jump_hash(time, count), count].contains(&jump_hash(time, count + 1)));
            }
        }
    }

    #[test]
    fn the_records_of_edges_stay_in_the_first_partition() {
        assert!(times().all(|time| Partitioner::over(4).partition(time, br#"{"$edge":{"id":"f3a1"}}"#) == 0));
    }
}
