//! A query's optional clauses: where in its topics it starts, where its rows go, and how much it may use.

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Text, Timestamp};

/// The error message for a name that [`is_topic_name`] refuses.
pub const TOPIC_NAME_RULE: &str = "a topic's name is 1 to 249 letters, digits, dots, dashes and underscores";

/// Whether Kafka accepts this name for a topic.
pub fn is_topic_name(name: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    !matches!(name, "" | "." | "..") && name.len() <= 249 && name.chars().all(is_legal)
}

/// Where in a topic reading starts. Times are those at which events were published, not their event times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Start {
    #[default]
    Now,
    Earliest,
    At(Timestamp),
    Ago(Duration),
}

impl Start {
    /// Reads a time as a flag or a parameter gives it.
    pub fn parse(text: &str) -> Result<Self, String> {
        let earliest = text.eq_ignore_ascii_case("earliest").then_some(Self::Earliest);
        let start =
            earliest.or_else(|| Duration::parse(text).map(Self::Ago)).or_else(|| Timestamp::parse(text).map(Self::At));
        start.ok_or_else(|| "write a time as in 2026-01-31T09:00:00Z, an age as in 2h, or earliest".to_owned())
    }

    pub fn time(self, now: Timestamp) -> Timestamp {
        match self {
            Self::Now => now,
            Self::Earliest => Timestamp::EARLIEST,
            Self::At(time) => time,
            Self::Ago(age) => now.minus(age).max(Timestamp::EARLIEST),
        }
    }
}

/// A query's `START FROM`, `INTO` and `BUDGET`.
#[derive(Clone, Debug)]
pub struct QueryOptions {
    pub start: Option<Start>,
    /// The topic of `INTO TOPIC`.
    pub topic: Option<Text>,
    /// The URL of `INTO WEBHOOK`.
    pub webhook: Option<Text>,
    /// Whether each row is sent to the topic or webhook as a CloudEvent.
    pub cloud_events: bool,
    pub budget: StatementBudget,
}

/// A statement's own `BUDGET` of runs and rows. It can only lower the budget that the server sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatementBudget {
    pub runs: u32,
    pub rows: u32,
}

impl StatementBudget {
    /// The budget of a statement with no `BUDGET` clause.
    pub const UNLIMITED: Self = Self { runs: u32::MAX, rows: u32::MAX };
}
