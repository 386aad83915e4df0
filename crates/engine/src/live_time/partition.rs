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
    pub fn complaint(self, time: Timestamp) -> Option<String> {
        // RENAME: error_message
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
pub struct Promise {
    // RENAME: PartitionWatermark
    /// An earlier event is late for every statement that depends on order.
    pub mark: Timestamp, // RENAME: watermark
    /// An earlier event is late for some statements, whose timelines advanced while the stream was idle.
    pub overtaken_to: Timestamp, // RENAME: timeline_watermark
}

impl Promise {
    /// Guarantees nothing.
    pub const NONE: Self = Self { mark: Timestamp::BEGINNING, overtaken_to: Timestamp::BEGINNING };
    /// Guarantees everything, which makes it the starting value for a fold with `min`.
    pub const ALL: Self = Self { mark: Timestamp::END, overtaken_to: Timestamp::END };

    /// An event before the returned time is late for at least one statement.
    pub fn late_before(self) -> Timestamp {
        self.mark.max(self.overtaken_to)
    }

    /// The guarantee that both partitions give.
    #[must_use]
    pub fn least(self, other: Self) -> Self {
        // RENAME: min
        Self { mark: self.mark.min(other.mark), overtaken_to: self.late_before().min(other.late_before()) }
    }

    /// Whether this guarantees at least as much as `other`.
    pub fn covers(self, other: Self) -> bool {
        self.mark >= other.mark && self.late_before() >= other.late_before()
    }
}

/// The time of one partition. Its reader passes each event to `observe`, and reports the fields to `LiveTime`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionTime {
    pub promise: Promise, // RENAME: watermark
    /// The latest time of any event, even of one that is ahead of the wall clock.
    pub newest: Timestamp,
    /// Set if the partition was active since the reader last cleared this field. The activity keeps the stream from
    /// being idle for each timeline whose own watermark is not past this time, so `Timestamp::END` counts for all.
    pub spoke_at: Option<Timestamp>, // RENAME: activity_time
}

impl PartitionTime {
    pub fn new(promise: Promise) -> Self {
        Self { promise, newest: Timestamp::BEGINNING, spoke_at: None }
    }

    /// Checks whether an event is in time, and raises the watermark to `lateness` behind the event. `received` is the
    /// wall-clock time of the event's arrival, which caps the event's time for that purpose.
    #[inline]
    pub fn observe(
        &mut self,
        time: Timestamp,
        received: Timestamp,
        lateness: Duration,
        max_future: Duration,
    ) -> Timeliness {
        if time > received.plus(max_future) {
            return Timeliness::TooFarAhead(max_future);
        }
        // A publisher that fell behind while its stream was idle must be able to catch up. So the newest event so far
        // counts as activity for every timeline, even if it is late.
        if time > self.newest {
            self.newest = time;
            self.spoke_at = Some(Timestamp::END);
        }
        let Promise { mark: watermark, overtaken_to } = self.promise;
        if time < watermark {
            return Timeliness::Late(watermark);
        }
        self.spoke_at = self.spoke_at.max(Some(time));
        self.promise.mark = watermark.max(time.min(received).minus(lateness));
        if time < overtaken_to { Timeliness::Overtaken(overtaken_to) } else { Timeliness::InTime }
    }
}
