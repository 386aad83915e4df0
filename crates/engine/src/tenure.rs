//! Where one definition of a statement takes over from another. Each row falls on one side of that boundary, so no row
//! is given twice and none is left out.

use serde::{Deserialize, Serialize};
use surmise_event::{Order, Timestamp};

use crate::catalog::Timeline;
use crate::catch_up::Offsets;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Boundary {
    Time(Timestamp),
    /// For statements that give each row as its event arrives, whatever its time: where the partitions were at a
    /// barrier.
    Offsets(Offsets),
    /// For a definition that follows a gap, as after a pause: the time, and also any event after the offsets.
    Either(Timestamp, Offsets),
}

impl Boundary {
    pub(crate) fn is_passed_by(&self, row: &Order) -> bool {
        match self {
            Self::Time(time) => row.time >= *time,
            Self::Offsets(offsets) => offsets.is_passed_by(row.origin),
            Self::Either(time, offsets) => {
                row.time >= *time || !row.origin.is_deadline() && offsets.is_passed_by(row.origin)
            }
        }
    }

    pub(crate) fn time(&self) -> Option<Timestamp> {
        if let Self::Time(time) | Self::Either(time, _) = self { Some(*time) } else { None }
    }
}

/// The rows that are a definition's to emit. With neither boundary, all are.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tenure {
    pub(crate) from: Option<Boundary>,
    pub(crate) until: Option<Boundary>,
    /// With `until`: the watermarks at which the definition has finished the events that came before its successor. For
    /// a filter they are those of its inputs, whose rows are on their way until then.
    pub(crate) finished_at: Vec<(Timeline, Timestamp)>,
}

impl Tenure {
    pub(crate) fn covers(&self, row: &Order) -> bool {
        self.from.as_ref().is_none_or(|from| from.is_passed_by(row))
            && !self.until.as_ref().is_some_and(|until| until.is_passed_by(row))
    }
}
