//! Notices a topic that was deleted and made again, of which the client says nothing.
//!
//! A partition that had records by some time has them by that time for ever, even once retention has taken them.
//! Making a topic again causes a pause, so the log is asked after each pause, and now and then during one.

use std::time::{Duration, Instant};

use surmise_event::Timestamp;
use surmise_log::{Log, LogError};

use super::lane::Lane;
use crate::shared::now;

/// A reader needs longer than this to find a topic that has been made again.
const LEAST_PAUSE: Duration = Duration::from_millis(100);
const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Witness {
    /// When the partition last gave something that was let through, and when the log was last asked.
    moved: Option<Instant>,
    asked: Option<Instant>,
}

pub(super) enum Verdict {
    Same,
    MadeAnew,
    Unknown,
}

fn is_older(moment: Option<Instant>, than: Duration) -> bool {
    moment.is_none_or(|moment| moment.elapsed() > than)
}

impl Lane {
    fn is_in_doubt(&self) -> bool {
        match self.has_fetched() {
            true => self.progress.had_records_by.is_none() || is_older(self.witness.moved, LEAST_PAUSE),
            false => self.progress.offset > 0 && !self.is_unanswered() && is_older(self.witness.asked, INTERVAL),
        }
    }
}

/// One verdict for each lane, from as few requests as may be.
pub(super) fn judge(log: &dyn Log, lanes: &mut [&mut Lane]) -> Result<Vec<Verdict>, LogError> {
    let mut verdicts = Vec::from_iter(lanes.iter().map(|_| Verdict::Same));
    let doubted =
        Vec::from_iter((0..lanes.len()).filter(|&index| log.cluster().is_some() && lanes[index].is_in_doubt()));
    // Those with records are asked for apart, so that a partition that is out of reach does not hold them up.
    let (fetched, silent): (Vec<_>, Vec<_>) = doubted.into_iter().partition(|&index| lanes[index].has_fetched());
    for group in [fetched, silent].into_iter().filter(|group| !group.is_empty()) {
        let times: Vec<Timestamp> =
            group.iter().map(|&index| lanes[index].progress.had_records_by.unwrap_or_else(now)).collect();
        let topics = Vec::from_iter(group.iter().map(|&index| lanes[index].topic.clone()));
        let offsets = match log.offsets_by_time(&topics, &Vec::from_iter(times.iter().map(|time| time.micros()))) {
            Err(LogError::Unavailable(_)) => Vec::new(),
            offsets => offsets?,
        };
        for (place, (&index, time)) in group.iter().zip(times).enumerate() {
            let lane = &mut *lanes[index];
            lane.witness.asked = Some(Instant::now());
            match (offsets.get(place), lane.progress.had_records_by) {
                (None, _) => verdicts[index] = Verdict::Unknown,
                (Some(0), Some(_)) => verdicts[index] = Verdict::MadeAnew,
                (Some(0), None) => {}
                (Some(_), _) => lane.progress.had_records_by = Some(time),
            }
        }
    }
    for (lane, verdict) in lanes.iter_mut().zip(&verdicts) {
        if lane.has_fetched() && matches!(verdict, Verdict::Same) {
            lane.witness.moved = Some(Instant::now());
        }
    }
    Ok(verdicts)
}
