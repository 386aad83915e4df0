//! Counts the events of a request that will be late, or that show a fast clock. A dispatcher has the last word, so the
//! count of late events is a lower bound.

use surmise_dataflow::{SOURCE_PLANS, has_record_time, source_of};
use surmise_engine::{CLOCK_TOLERANCE, PartitionTime, PartitionWatermark, Statement, Timeliness};
use surmise_event::{Duration, Timestamp, Version};

use crate::published_watermarks::PublishedWatermarks;
use crate::shared::Shared;

pub(super) struct TimelinessCheck {
    version: Version,
    /// Empty if Surmise assigns the stream's times, or if the stream is only looked up.
    partitions: Vec<PartitionTime>,
    lateness: Option<Duration>,
    received: Timestamp,
    max_future: Duration,
    pub(super) late: u64,
    /// How many events are dated ahead of the clock, and by how much at most.
    pub(super) ahead: u64,
    max_lead: Duration,
}

impl TimelinessCheck {
    pub(super) fn new(shared: &Shared, stream: &Statement, received: Timestamp) -> Self {
        let mut partitions = Vec::new();
        if !has_record_time(stream) && !shared.view.column_readers.read().is_only_a_table(stream.id) {
            let plan = SOURCE_PLANS.get(shared.metadata(), stream.id).ok().flatten();
            let progress = plan.and_then(|plan| plan.all_progress(shared.metadata(), stream.id).ok());
            partitions.extend(progress.into_iter().flatten().map(|progress| progress.time));
            partitions.resize(partitions.len().max(1), PartitionTime::new(PartitionWatermark::NONE));
        }
        if let Some(stats) = shared.streams.get(&stream.id).filter(|stats| stats.published.version == stream.version) {
            for (partition, &published) in partitions.iter_mut().zip(&stats.published.by_partition) {
                partition.watermark.watermark = partition.watermark.watermark.max(published);
            }
        }
        Self {
            version: stream.version,
            partitions,
            lateness: source_of(stream).lateness,
            received,
            max_future: shared.settings.max_future,
            late: 0,
            ahead: 0,
            max_lead: Duration::ZERO,
        }
    }

    pub(super) fn observe(&mut self, partition: u32, time: Timestamp) {
        let Some(partition) = self.partitions.get_mut(partition as usize) else { return };
        let timeliness = partition.observe(time, self.received, self.lateness, self.max_future);
        self.late += u64::from(matches!(timeliness, Timeliness::Late(_) | Timeliness::Overtaken(_)));
        let lead = time.since(self.received);
        self.ahead += u64::from(lead > CLOCK_TOLERANCE);
        self.max_lead = self.max_lead.max(lead);
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> + use<> {
        let late = (self.late > 0).then(|| {
            format!(
                "{} of the events came after the stream's time had passed, so statements that need order miss them",
                self.late
            )
        });
        let ahead = (self.ahead > 0).then(|| {
            let fate = if self.max_lead > self.max_future {
                format!("; those over {} ahead become dead letters", self.max_future)
            } else {
                String::new()
            };
            let (count, seconds) = (self.ahead, self.max_lead.seconds());
            format!("{count} of the events are dated up to {seconds:.0} s ahead of the node's clock{fate}")
        });
        late.into_iter().chain(ahead)
    }

    /// The watermarks once the request is stored.
    pub(super) fn watermarks(&self) -> PublishedWatermarks {
        let by_partition = self.partitions.iter().map(|partition| partition.watermark.watermark).collect();
        PublishedWatermarks { version: self.version, by_partition }
    }
}
