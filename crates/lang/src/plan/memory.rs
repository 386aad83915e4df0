//! How far back a query's rows can depend on events, which is how far it must read to catch up.

use serde::{Deserialize, Serialize};
use surmise_event::Duration;

use super::{Bounds, Emit, Output, Query};

/// What a query remembers of earlier events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Memory {
    /// A row depends only on the events of this long before it.
    Span(Duration),
    /// As `Span`, but earlier rows can decide which rows follow, as under `THROTTLE`. Any gap ends such a chain.
    Chained(Duration),
    /// A row can depend on any earlier event.
    Unbounded,
}

impl Memory {
    /// The memory of a query that reads the rows of one with `earlier`.
    pub fn after(self, earlier: Self) -> Self {
        match (self, earlier) {
            (Self::Unbounded, _) | (_, Self::Unbounded) => Self::Unbounded,
            (Self::Span(own), Self::Span(other)) => Self::Span(own.plus(other)),
            (Self::Span(own) | Self::Chained(own), Self::Span(other) | Self::Chained(other)) => {
                Self::Chained(own.plus(other))
            }
        }
    }

    /// A memory that covers both.
    pub fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Span(a), Self::Chained(b)) | (Self::Chained(a), Self::Span(b)) => Self::Chained(a.max(b)),
            _ => self.max(other),
        }
    }
}

impl Query {
    /// What the query remembers, apart from the events that it looks up.
    pub fn memory(&self) -> Memory {
        let pattern = &self.template.patterns[0];
        let span = self.max_row_delay().plus(pattern.unless.as_ref().map_or(Duration::ZERO, |unless| unless.within));
        let own = match &self.template.output {
            Output::Matches(projection) if projection.has_keyed_state() => Memory::Unbounded,
            Output::Matches(_) if pattern.emit == Emit::All => Memory::Span(span),
            Output::Matches(_) | Output::Timing(_) => Memory::Chained(span.plus(span)),
            Output::Windows(window) => match window.bounds {
                _ if window.only_changes || self.max_row_delay() == Duration::MAX => Memory::Unbounded,
                Bounds::Hop { .. } | Bounds::Sliding(_) | Bounds::During(_) => Memory::Span(span),
                Bounds::Rows(_) | Bounds::Session(_) | Bounds::State(_) => Memory::Unbounded,
            },
            // The delays of a join's events can part them by more than `WITHIN`.
            Output::Join(_) => Memory::Chained(self.within.plus(self.within)),
            Output::Episode(_) | Output::Model(_) | Output::Monitor(_) | Output::Recovery(_) => Memory::Unbounded,
            // Only a gated statement has two patterns. Its rows depend on nothing outside its matches.
            Output::Recognition(recognition)
                if self.template.patterns.len() > 1 && !recognition.remembers_partitions =>
            {
                Memory::Chained(span.plus(span))
            }
            Output::Forecast(_) | Output::Recognition(_) => Memory::Unbounded,
        };
        self.template.throttle.map_or(own, |length| Memory::Chained(length.plus(length)).after(own))
    }
}
