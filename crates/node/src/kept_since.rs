//! Finds out how far back the log's topics are whole.

use surmise_dataflow::{NodeError, SOURCE_PLANS, topic_of};
use surmise_engine::Statement;
use surmise_event::Timestamp;
use surmise_log::{OffsetSpec, Topic};

use crate::clock::now;
use crate::shared::Shared;

impl Shared {
    /// The topics of a query's rows, or of the partitions of a stream that are being read.
    pub(crate) fn read_topics(&self, statement: &Statement) -> Result<Vec<Topic>, NodeError> {
        let plan = SOURCE_PLANS.get(self.metadata(), statement.id)?.filter(|plan| plan.version <= statement.version);
        let count = if statement.source().is_some() { plan.map_or(0, |plan| plan.partitions.len() as u32) } else { 1 };
        Ok((0..count).map(|partition| topic_of(self.log.capabilities(), statement, partition)).collect())
    }

    /// If the topics may have lost records that were written since `time`: a later time since which they have all.
    /// Blocks on the log.
    pub(crate) fn kept_since(&self, topics: &[Topic], time: Timestamp) -> Result<Option<Timestamp>, NodeError> {
        let Self { log, settings, .. } = self;
        let now = now();
        let expiry = now.minus(settings.retention).max(Timestamp::EPOCH);
        let offsets_at = |micros| log.offsets(topics, OffsetSpec::Time(micros));
        let starts = log.offsets(topics, OffsetSpec::Start)?;
        if starts.iter().all(|&start| start == 0) {
            // A table's topic is compacted, and so keeps its start.
            let is_compacted =
                log.capabilities().is_on_local_disk && offsets_at(expiry.micros())?.iter().any(|&it| it > 0);
            return Ok((is_compacted && time < expiry).then_some(expiry));
        }
        let ends = log.offsets(topics, OffsetSpec::End)?;
        // A partition that has lost all its records shows no time, but has the retention of the others.
        let has_records = starts != ends;
        let has_earlier_records = |micros| {
            let mut bounds = offsets_at(micros)?.into_iter().zip(starts.iter().zip(&ends));
            Ok::<_, NodeError>(
                has_records && bounds.all(|(at, (&start, &end))| start == 0 || start == end || at > start),
            )
        };
        let is_only_by_age = match topics[0] {
            Topic::User(..) => false,
            _ if log.capabilities().is_on_local_disk => {
                (self.metrics.retained_bytes.get() as u64) < settings.retention_bytes / 2
            }
            _ => {
                (ends[0] - starts[0]).saturating_mul(log.capabilities().max_record_bytes as u64)
                    < settings.retention_bytes
            }
        };
        let (mut lost, mut kept) =
            (time.max(Timestamp::EPOCH).micros(), if is_only_by_age { expiry } else { now }.micros());
        if lost >= kept || has_earlier_records(lost)? {
            return Ok(None);
        }
        while kept - lost > 1_000 {
            let middle = lost.midpoint(kept);
            *if has_earlier_records(middle)? { &mut kept } else { &mut lost } = middle;
        }
        Ok(Some(Timestamp::clamped(kept)))
    }
}
