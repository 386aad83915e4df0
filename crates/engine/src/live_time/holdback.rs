//! Holds a timeline's watermark back until every partition that it covers has a partition watermark at least as high.
//!
//! Dispatchers decide whether an event is late, but the coordinator moves the timelines. Without the holdback, an
//! event that was found in time could reach its cell after a watermark that has passed it, and be skipped with no dead
//! letter. A source's own watermark is never released, since it travels with the source's events.

use std::collections::BTreeMap;

use surmise_event::{StreamId, Timestamp};

use super::PartitionWatermark;
use crate::watermark::{WatermarkScope, Watermarks};

/// The watermarks that have not yet been released in full. Pass every result of `LiveTime::tick` through `release`.
#[derive(Default)]
pub struct WatermarkHoldback(BTreeMap<WatermarkScope, HeldWatermark>);

struct HeldWatermark {
    /// The time that `LiveTime` has reached.
    wanted: Timestamp,
    /// The time that has been released so far.
    released: Timestamp,
}

impl WatermarkHoldback {
    /// Takes new watermarks, and returns every watermark that can now rise. `partition_watermark_of` gives the minimum
    /// over a source's partitions, or `None` for a dropped source, whose watermarks are discarded.
    pub fn release(
        &mut self,
        wanted: Watermarks,
        partition_watermark_of: impl Fn(StreamId) -> Option<PartitionWatermark>,
    ) -> Watermarks {
        for (scope, time) in wanted.times {
            let held = self.0.entry(scope).or_insert(HeldWatermark { wanted: time, released: Timestamp::BEGINNING });
            held.wanted = time;
        }
        let mut times = Vec::new();
        self.0.retain(|scope, HeldWatermark { wanted, released }| {
            let partitions = scope
                .sources()
                .iter()
                .try_fold(PartitionWatermark::ALL, |min, &id| Some(min.min(partition_watermark_of(id)?)));
            let allowed = match (partitions, scope) {
                (None, _) | (_, WatermarkScope::Source(_)) => return false,
                (Some(partitions), WatermarkScope::Timeline(_)) => partitions.late_before().min(*wanted),
                // Plain filters skip no event, and the other scopes concern no live timeline, so none of them waits.
                (Some(_), _) => *wanted,
            };
            if allowed > *released {
                *released = allowed;
                times.push((scope.clone(), allowed));
            }
            released < wanted
        });
        Watermarks::of(times)
    }
}
