//! Detects a topic that was deleted and recreated, which the Kafka client does not report.
//!
//! If a partition had records by some time, a search for that time gives an offset above 0 for ever, even after
//! retention has removed them. An offset of 0 therefore means a new topic. Recreating a topic interrupts its records,
//! so the log is asked after each pause in them, and at intervals during a pause.

use std::time::{Duration, Instant};

use surmise_event::Timestamp;
use surmise_log::{Log, LogError};

use super::partition_reader::PartitionReader;
use crate::shared::now;

/// A reader needs longer than this to find a recreated topic, so a shorter pause needs no check.
const MIN_PAUSE: Duration = Duration::from_millis(100);
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// The times that decide when one partition is checked next.
#[derive(Default)]
pub(super) struct RecreationDetector {
    /// When the partition last gave records that were accepted as being from the same topic.
    last_fetch: Option<Instant>,
    /// When the log was last asked about the partition.
    last_check: Option<Instant>,
}

/// Whether a partition still belongs to the topic that its stored offset refers to.
pub(super) enum TopicIdentity {
    Same,
    Recreated,
    /// The log did not answer, so the fetched records must wait.
    Unknown,
}

/// Whether `moment` is more than `age` ago, or has never happened.
fn is_older(moment: Option<Instant>, age: Duration) -> bool {
    moment.is_none_or(|moment| moment.elapsed() > age)
}

impl PartitionReader {
    fn needs_check(&self) -> bool {
        if self.has_fetched() {
            self.progress.had_records_by.is_none() || is_older(self.recreation.last_fetch, MIN_PAUSE)
        } else {
            self.progress.offset > 0 && !self.is_unreachable() && is_older(self.recreation.last_check, CHECK_INTERVAL)
        }
    }
}

/// Returns the identity of each reader's topic, in order, from at most two requests to the log.
pub(super) fn check_identities(
    log: &dyn Log,
    readers: &mut [&mut PartitionReader],
) -> Result<Vec<TopicIdentity>, LogError> {
    let mut identities = Vec::from_iter(readers.iter().map(|_| TopicIdentity::Same));
    let to_check =
        Vec::from_iter((0..readers.len()).filter(|&index| log.cluster().is_some() && readers[index].needs_check()));
    // Partitions with fetched records get their own request, so that an unreachable partition does not hold them up.
    let (fetched, empty): (Vec<_>, Vec<_>) = to_check.into_iter().partition(|&index| readers[index].has_fetched());
    for group in [fetched, empty].into_iter().filter(|group| !group.is_empty()) {
        let times: Vec<Timestamp> =
            group.iter().map(|&index| readers[index].progress.had_records_by.unwrap_or_else(now)).collect();
        let topics = Vec::from_iter(group.iter().map(|&index| readers[index].topic.clone()));
        let offsets = match log.offsets_by_time(&topics, &Vec::from_iter(times.iter().map(|time| time.micros()))) {
            Err(LogError::Unavailable(_)) => Vec::new(),
            offsets => offsets?,
        };
        for (position, (&index, time)) in group.iter().zip(times).enumerate() {
            let reader = &mut *readers[index];
            reader.recreation.last_check = Some(Instant::now());
            match (offsets.get(position), reader.progress.had_records_by) {
                (None, _) => identities[index] = TopicIdentity::Unknown,
                (Some(0), Some(_)) => identities[index] = TopicIdentity::Recreated,
                (Some(0), None) => {}
                (Some(_), _) => reader.progress.had_records_by = Some(time),
            }
        }
    }
    for (reader, identity) in readers.iter_mut().zip(&identities) {
        if reader.has_fetched() && matches!(identity, TopicIdentity::Same) {
            reader.recreation.last_fetch = Some(Instant::now());
        }
    }
    Ok(identities)
}
