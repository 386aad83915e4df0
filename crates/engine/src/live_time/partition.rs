//! Tracks the watermark of one partition of a source stream, and decides whether each of its events is late.

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Timestamp};

/// Whether an event's time is acceptable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeliness {
    InTime,
    /// The event is before this watermark of its own partition.
    Late(Timestamp),
    /// The event is late only for some statements, which advanced to this watermark while its stream was idle.
    Overtaken(Timestamp),
    /// The event is ahead of the wall clock by more than this limit.
    TooFarAhead(Duration),
}

impl Timeliness {
    /// The message that says what is wrong with an event of this time, or `None` if the event is in time.
    pub fn error_message(self, time: Timestamp) -> Option<String> {
        Some(match self {
            Self::InTime => return None,
            Self::Late(watermark) => {
                format!("the event is late: it is dated {time}, and its stream's time has reached {watermark}")
            }
            Self::Overtaken(watermark) => {
                format!(
                    "the event is late: it is dated {time}, and while its stream was idle, statements that read it went on to {watermark}"
                )
            }
            Self::TooFarAhead(max_future) => {
                format!("the event is dated {time}, more than {max_future} ahead of the clock")
            }
        })
    }
}

/// A partition's guarantee that each further event before these times will be reported as a dead letter. An engine can
/// therefore advance this far without skipping an event unnoticed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionWatermark {
    /// An earlier event is late for every statement that depends on order.
    pub watermark: Timestamp,
    /// An earlier event is late for some statements, whose timelines advanced while the stream was idle.
    pub timeline_watermark: Timestamp,
}

impl PartitionWatermark {
    /// Guarantees nothing.
    pub const NONE: Self = Self { watermark: Timestamp::BEGINNING, timeline_watermark: Timestamp::BEGINNING };
    /// Guarantees everything, which makes it the starting value for a fold with `min`.
    pub const ALL: Self = Self { watermark: Timestamp::END, timeline_watermark: Timestamp::END };

    /// An event before the returned time is late for at least one statement.
    pub fn late_before(self) -> Timestamp {
        self.watermark.max(self.timeline_watermark)
    }

    /// The guarantee that both partitions give.
    #[must_use]
    pub fn min(self, other: Self) -> Self {
        Self {
            watermark: self.watermark.min(other.watermark),
            timeline_watermark: self.late_before().min(other.late_before()),
        }
    }

    /// Whether this guarantees at least as much as `other`.
    pub fn covers(self, other: Self) -> bool {
        self.watermark >= other.watermark && self.late_before() >= other.late_before()
    }
}

/// The time of one partition. Its reader passes each event to `observe`, and reports the fields to `LiveTime`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionTime {
    pub watermark: PartitionWatermark,
    /// The latest time of any event, even of one that is ahead of the wall clock.
    pub newest: Timestamp,
    /// Set if the partition was active since the reader last cleared this field. The activity keeps the stream from
    /// being idle for each timeline whose own watermark is not past this time, so `Timestamp::END` counts for all.
    pub activity_time: Option<Timestamp>,
}

impl PartitionTime {
    pub fn new(watermark: PartitionWatermark) -> Self {
        Self { watermark, newest: Timestamp::BEGINNING, activity_time: None }
    }

    /// Checks whether an event is in time. With an explicit `lateness`, it raises the watermark to that far behind the
    /// event. `received` is the wall-clock time of the event's arrival, which caps the event's time for that purpose.
    #[inline]
    pub fn observe(
        &mut self,
        time: Timestamp,
        received: Timestamp,
        lateness: Option<Duration>,
        max_future: Duration,
    ) -> Timeliness {
        if time > received.plus(max_future) {
            return Timeliness::TooFarAhead(max_future);
        }
        // A publisher that fell behind while its stream was idle must be able to catch up. So the newest event so far
        // counts as activity for every timeline, even if it is late.
        if time > self.newest {
            self.newest = time;
            self.activity_time = Some(Timestamp::END);
        }
        let PartitionWatermark { watermark, timeline_watermark } = self.watermark;
        if time < watermark {
            return Timeliness::Late(watermark);
        }
        self.activity_time = self.activity_time.max(Some(time));
        if let Some(lateness) = lateness {
            self.watermark.watermark = watermark.max(time.min(received).minus(lateness));
        }
        if time < timeline_watermark { Timeliness::Overtaken(timeline_watermark) } else { Timeliness::InTime }
    }
}
