//! The JSON that an edge and a node exchange: a [`Message`] from the node, and an [`EdgeStatus`] on each record from
//! the edge. Times are microseconds since the epoch. Fields and kinds may be added to the JSON, but none may be renamed
//! or removed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Identifies what is measured, by the values of the stream's object columns.
pub type Object = BTreeMap<String, serde_json::Value>;
/// A min and a max, both included. `None` means no bound.
pub type Interval = [Option<f64>; 2];
/// The interval that each column's value must lie in, by column name.
pub type Region = BTreeMap<String, Interval>;

/// A message from the node to the edges of a stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// The sequence number, which is greater than that of any earlier message.
    pub version: u64,
    pub stream: String,
    /// The id of the edge that the message is for. `None` means every edge.
    pub edge: Option<String>,
    /// The object that the message is about. A withdrawal has none.
    pub object: Option<Object>,
    #[serde(flatten)]
    pub command: Command,
}

/// What a message tells an edge to do, or reports about an edge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Command {
    /// Hold back the object's readings for as long as the filter allows.
    Filter(Filter),
    /// Drop the object's filter, and send its reading as of `from` and all later readings.
    Probe { from: i64 },
    /// Drop every filter. If `from` is set, send the readings that were held back from that time on.
    Withdraw { from: Option<i64> },
    /// Reports that the probe for `from` was not answered in time or in full. An edge ignores this.
    Unanswered { from: i64, cause: String },
    /// Reports that the object has sent nothing for two heartbeats. An edge ignores this.
    Silent,
    /// Reports that a silent object has sent a record again. An edge ignores this.
    Back,
    /// A kind that a later release has added. An edge ignores this.
    #[serde(other)]
    Other,
}

/// Allows an edge to hold back a reading that lies in `region` and whose time is in `since..until`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub since: i64,
    pub until: i64,
    pub region: Region,
}

impl Filter {
    /// Whether every column of the region has a value, and that value is within its interval.
    pub(crate) fn region_contains(&self, values: &BTreeMap<String, f64>) -> bool {
        self.region.iter().all(|(column, [low, high])| {
            let is_inside = |&value| low.is_none_or(|low| low <= value) && high.is_none_or(|high| value <= high);
            values.get(column).is_some_and(is_inside)
        })
    }
}

/// What an edge attaches to each record that it publishes: the state of its filter for that record's object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EdgeStatus {
    /// The edge's id.
    pub id: String,
    /// The version of the last message that the edge has applied.
    pub version: u64,
    /// How many readings of the object the edge has taken, sent or not.
    pub taken: u64,
    /// Whether a filter is in force, or more held readings follow at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holding: bool,
    /// Unless `holding` is set, the reading as of this time and all later readings have been sent. `None` then means
    /// that every reading has been sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub complete_from: Option<i64>,
    /// Whether the edge is shutting down, so that the object's silence from now on is not a failure.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leaving: bool,
}

impl EdgeStatus {
    /// The name of the record's field that holds the status.
    pub const FIELD: &str = "$edge";
}
