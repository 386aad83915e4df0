//! The time of one partition of a source, and the judging of its events.

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeliness {
    InTime,
    /// It is behind this mark of its own partition.
    Late(Timestamp),
    /// Some statements went on to this mark while its stream was idle.
    Overtaken(Timestamp),
    /// The most that it may be ahead of the clock.
    TooFarAhead(Duration),
}

impl Timeliness {
    /// What is wrong with an event of this time.
    pub fn complaint(self, time: Timestamp) -> Option<String> {
        Some(match self {
            Self::InTime => return None,
            Self::Late(mark) => {
                format!("the event is late: it is dated {time}, and its stream's time has reached {mark}")
            }
            Self::Overtaken(mark) => {
                format!(
                    "the event is late: it is dated {time}, and while its stream was idle, statements that read it went on to {mark}"
                )
            }
            Self::TooFarAhead(most) => format!("the event is dated {time}, more than {most} ahead of the clock"),
        })
    }
}

/// Says that no event before these times will pass without a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Promise {
    /// An earlier event is late for every statement that depends on order.
    pub mark: Timestamp,
    /// An earlier event is late for some.
    pub overtaken_to: Timestamp,
}

impl Promise {
    pub const NONE: Self = Self { mark: Timestamp::BEGINNING, overtaken_to: Timestamp::BEGINNING };
    pub const ALL: Self = Self { mark: Timestamp::END, overtaken_to: Timestamp::END };

    pub fn late_before(self) -> Timestamp {
        self.mark.max(self.overtaken_to)
    }

    /// What both promise.
    #[must_use]
    pub fn least(self, other: Self) -> Self {
        Self { mark: self.mark.min(other.mark), overtaken_to: self.late_before().min(other.late_before()) }
    }

    pub fn covers(self, other: Self) -> bool {
        self.mark >= other.mark && self.late_before() >= other.late_before()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionTime {
    pub promise: Promise,
    /// The latest time of any event, even one that is ahead of the clock.
    pub newest: Timestamp,
    /// Since it was last cleared: it has ended the silence of every timeline that is not past this time.
    pub spoke_at: Option<Timestamp>,
}

impl PartitionTime {
    pub fn new(promise: Promise) -> Self {
        Self { promise, newest: Timestamp::BEGINNING, spoke_at: None }
    }

    /// Judges an event that was received at `received`, and moves the mark.
    #[inline]
    pub fn observe(
        &mut self,
        time: Timestamp,
        received: Timestamp,
        lateness: Duration,
        most_ahead: Duration,
    ) -> Timeliness {
        if time > received.plus(most_ahead) {
            return Timeliness::TooFarAhead(most_ahead);
        }
        // A publisher that fell behind in a silence must be able to catch up, so a newest event counts for everyone.
        if time > self.newest {
            (self.newest, self.spoke_at) = (time, Some(Timestamp::END));
        }
        let Promise { mark, overtaken_to } = self.promise;
        if time < mark {
            return Timeliness::Late(mark);
        }
        self.spoke_at = self.spoke_at.max(Some(time));
        self.promise.mark = mark.max(time.min(received).minus(lateness));
        if time < overtaken_to { Timeliness::Overtaken(overtaken_to) } else { Timeliness::InTime }
    }
}
