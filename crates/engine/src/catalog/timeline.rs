//! Timelines, which group the statements that wait for the same watermark.

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, StreamId};

use super::MAX_DEPTH;

/// How far past the newest event silence may move a timeline, in seconds. Each value in use costs a stage, so there are
/// few. Their positions are stored.
const RUN_ON_SECONDS: [i64; 6] = [0, 15, 300, 3_600, 86_400, 31 * 86_400];

/// What a statement waits for. Statements with the same timeline wait for the same watermark, and none of them reads
/// another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "StoredTimeline", into = "StoredTimeline")]
pub struct Timeline {
    /// 0 for a source stream. For a query, one more than the depth of its deepest input.
    pub depth: u8,
    /// The source streams that the statement reads, directly or not, in order of id. A source stream lists itself.
    pub sources: Vec<StreamId>,
    /// How long after their time the input rows may arrive. The timeline's watermark is held back by this much.
    pub lag: Duration,
    pub(crate) run_on: RunOn,
}

/// How far past the newest event silence moves a timeline. It follows from each statement's own deadlines, so one
/// statement's long deadline makes no event late for another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct RunOn(u8);

impl RunOn {
    /// As far as any statement of the timeline can reach. That is the meaning of an explicit `idle`.
    pub(crate) const SHARED: Self = Self(0);

    /// The shortest that covers deadlines up to this long after an event.
    pub(crate) fn covering(deadline: Duration) -> Self {
        let index = RUN_ON_SECONDS.iter().position(|&seconds| Duration::from_secs(seconds) >= deadline);
        index.map_or(Self::SHARED, |index| Self(index as u8 + 1))
    }

    /// `None` for [`SHARED`](Self::SHARED).
    pub(crate) fn length(self) -> Option<Duration> {
        RUN_ON_SECONDS.get(usize::from(self.0.checked_sub(1)?)).copied().map(Duration::from_secs)
    }
}

impl Timeline {
    /// Whether the two differ at most in how far silence moves them.
    pub(crate) fn waits_like(&self, other: &Self) -> bool {
        (self.depth, &self.sources, self.lag) == (other.depth, &other.sources, other.lag)
    }
}

/// Format 1 had no run-on, so that shares a byte with the depth.
#[derive(Serialize, Deserialize)]
struct StoredTimeline(u8, Vec<StreamId>, Duration);

impl From<Timeline> for StoredTimeline {
    fn from(Timeline { depth, sources, lag, run_on }: Timeline) -> Self {
        Self(run_on.0 * (MAX_DEPTH + 1) + depth, sources, lag)
    }
}

impl From<StoredTimeline> for Timeline {
    fn from(StoredTimeline(byte, sources, lag): StoredTimeline) -> Self {
        Self { depth: byte % (MAX_DEPTH + 1), sources, lag, run_on: RunOn(byte / (MAX_DEPTH + 1)) }
    }
}
