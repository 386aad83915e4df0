//! Where in a topic a statement begins, where its rows go, and what it may cost.

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Text, Timestamp};

pub const TOPIC_NAME_RULE: &str = "a topic's name is 1 to 249 letters, digits, dots, dashes and underscores";

pub fn is_topic_name(name: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    !matches!(name, "" | "." | "..") && name.len() <= 249 && name.chars().all(is_legal)
}

/// By when events were published, which need not be the time that they carry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    #[default]
    Now,
    Earliest,
    At(Timestamp),
    Ago(Duration),
}

/// A subscription's `START FROM`, `INTO` and `BUDGET`. Most have none.
#[derive(Clone, Debug)]
pub struct Ends {
    pub start: Start,
    pub topic: Option<Text>,
    pub webhook: Option<Text>,
    /// Whether each row is sent there as a CloudEvent.
    pub cloud_events: bool,
    pub budget: Allowance,
}

/// A statement's own `BUDGET`. It can only lower the operator's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub runs: u32,
    pub rows: u32,
}

impl Allowance {
    pub const ANY: Self = Self { runs: u32::MAX, rows: u32::MAX };
}
