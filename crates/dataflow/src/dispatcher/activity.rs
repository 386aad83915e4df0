//! Keeps the time of one partition for its reader: lets its events settle, and decides when it is idle.

use std::time::Instant;

use surmise_engine::{BatchTimes, PartitionWatermark, ReaderState, SILENCE, Settler};
use surmise_event::{Duration, Timestamp};
use surmise_lang::plan::{Idle, Source};

use super::batch_writer::BatchOutcome;
use crate::io::{Now, SharedAnswer};
use crate::metadata::{PartitionProgress, SourcePlan};

/// Events that the API has spread keep their partition active only for this long, which spares a busy partition from
/// becoming idle between any two of them.
const SPREAD_HOLD: std::time::Duration = std::time::Duration::from_millis(100);

/// The time of one partition, as far as it is not in the partition's progress.
pub(super) struct Activity {
    /// When the idle timer was last reset.
    last_activity: Instant,
    last_spread_event: Option<Instant>,
    /// Whether the stream is thinned, so that its edges may suppress readings. The idle timeout is then longer by one
    /// heartbeat.
    is_suppressed: bool,
    /// The end offset that was asked for once the idle timeout had expired, and the watermark that the coordinator
    /// wanted by then.
    check: Option<(SharedAnswer<u64>, PartitionWatermark)>,
    settler: Settler,
    /// Whether the partition may become idle, as of the last update.
    is_due: bool,
    /// Whether an event has ended an idle period since the last update.
    has_woken: bool,
    /// When the partition was last known to be read to its end.
    drained_at: Timestamp,
}

impl Activity {
    /// Starts to watch a partition that nothing has watched lately, so that it is not known to be idle. `is_handover`
    /// says that its producers could write meanwhile.
    pub(super) fn new(progress: &mut PartitionProgress, is_handover: bool, now: Now) -> Self {
        progress.is_idle = false;
        progress.profile.restart_silence(now.wall);
        // A first watch that was cut short must be made in full.
        let is_handover = is_handover && progress.time.watermark.watermark > Timestamp::BEGINNING;
        Self {
            last_activity: now.steady,
            last_spread_event: None,
            is_suppressed: false,
            check: None,
            settler: Settler::new(&progress.profile, is_handover, now.steady),
            is_due: false,
            has_woken: false,
            drained_at: Timestamp::BEGINNING,
        }
    }

    /// Starts again after a time in which the partition's events could not have been read.
    pub(super) fn restart(&mut self, progress: &mut PartitionProgress, now: Now) {
        *self =
            Self { is_suppressed: self.is_suppressed, drained_at: self.drained_at, ..Self::new(progress, false, now) };
    }

    pub(super) fn set_suppressed(&mut self, is_suppressed: bool, progress: &mut PartitionProgress, now: Now) {
        if std::mem::replace(&mut self.is_suppressed, is_suppressed) != is_suppressed {
            self.last_activity = now.steady;
            self.end_idleness(progress);
        }
    }

    fn end_idleness(&mut self, progress: &mut PartitionProgress) {
        self.check = None;
        self.is_due = false;
        progress.is_idle = false;
    }

    pub(super) fn begin_batch(&self, progress: &PartitionProgress, clock: Timestamp) -> BatchTimes {
        progress.profile.begin_batch(clock, self.drained_at)
    }

    /// Learns from a batch of this many bytes. `is_active` is false if its events are too old to end an idle period.
    pub(super) fn note_batch(
        &mut self,
        outcome: &BatchOutcome,
        is_active: bool,
        bytes: usize,
        progress: &mut PartitionProgress,
        now: Now,
    ) {
        if outcome.counts.events == 0 {
            return;
        }
        let mut handling = outcome.handling;
        // The edges of a thinned stream must be waited for, however their records came.
        handling.is_spread &= !self.is_suppressed;
        let known_disorder = progress.profile.disorder();
        progress.profile.learn(&outcome.times, is_active, handling);
        self.settler.add(&outcome.times, &progress.profile, known_disorder, bytes, now.steady);
        if is_active {
            self.has_woken |= progress.is_idle;
            self.end_idleness(progress);
            if handling.is_spread {
                self.last_spread_event = Some(now.steady);
            } else {
                self.last_activity = now.steady;
            }
        }
    }

    /// Raises the partition's watermark by its settled events, and to the wanted watermark if it has proved idle. That
    /// was wanted before the end offset was asked for, so every event published before it moved has been read.
    pub(super) fn update(
        &mut self,
        source: &Source,
        plan: &SourcePlan,
        mut state: ReaderState,
        progress: &mut PartitionProgress,
        now: Now,
    ) {
        if progress.profile.is_from_the_future(now.wall) {
            self.restart(progress, now);
        }
        progress.profile.age(now.wall);
        if state.is_drained {
            self.drained_at = now.wall;
        }
        let heartbeat = if self.is_suppressed { source.heartbeat } else { Duration::ZERO };
        let timeout = match source.idle {
            Idle::Learned => SILENCE,
            Idle::After(timeout) => timeout,
            Idle::Never => Duration::MAX,
        };
        let has_passed = |since| now.since(since).as_secs_f64() >= timeout.plus(heartbeat).seconds();
        let last_event = self.last_activity.max(self.last_spread_event.unwrap_or(self.last_activity));
        state.has_watermark = progress.time.watermark.watermark > Timestamp::BEGINNING;
        state.has_timed_out = source.idle != Idle::Learned && state.is_drained && has_passed(last_event);
        // An edge is asked for a reading just when the least lateness has passed, and that reading must move time.
        let spent = if self.is_suppressed { progress.profile.silence(now.wall) } else { Duration::ZERO };
        let disorder = progress.profile.disorder().max(plan.disorder).minus(spent).max(Duration::ZERO);
        let settled = self.settler.watermark(disorder, &state, now.steady);
        let is_watching = source.lateness.is_none() && self.settler.is_watching(&state, now.steady);
        self.is_due = plan.is_complete
            || !is_watching && has_passed(self.last_activity) && now.is_past(self.last_spread_event, SPREAD_HOLD);
        if !self.is_due {
            self.end_idleness(progress);
        }

        let watermark = &mut progress.time.watermark;
        let has_woken = std::mem::take(&mut self.has_woken) && !is_watching;
        if source.lateness.is_none() {
            let ahead = has_woken.then(|| self.settler.watermark_on_waking(watermark.watermark, disorder));
            watermark.watermark = watermark.watermark.max(ahead.unwrap_or(settled).max(settled));
        }
        self.check.take_if(|(end, _)| end.has_failed());
        if let Some((_, wanted)) = self.check.take_if(|(end, _)| end.is_reached_by(progress.offset)) {
            progress.is_idle = true;
            watermark.watermark = watermark.watermark.max(wanted.watermark);
            progress.max_overtaken_to = progress.max_overtaken_to.max(wanted.timeline_watermark);
        }
        // While this partition was idle, some statements may have advanced to `max_overtaken_to`. An earlier event is
        // late for those statements alone. The plan's value caps that, since they may have been deleted.
        watermark.timeline_watermark = progress.max_overtaken_to.min(plan.wanted_watermark.timeline_watermark);
    }

    /// Whether the partition may become idle, and no check is under way.
    pub(super) fn may_check(&self) -> bool {
        self.is_due && self.check.is_none()
    }

    pub(super) fn begin_check(&mut self, end: SharedAnswer<u64>, wanted: PartitionWatermark) {
        self.check = Some((end, wanted));
    }

    pub(super) fn cancel_check(&mut self) {
        self.check = None;
    }
}
