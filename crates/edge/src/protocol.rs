//! What an edge and a node say to each other, as JSON. Times are microseconds since the epoch.
//! Fields and kinds may be added, but none renamed or removed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The values of the columns that say what is measured.
pub type Object = BTreeMap<String, serde_json::Value>;
/// The least and the greatest value, both included. `None` is no bound.
pub type Interval = [Option<f64>; 2];
/// By column.
pub type Region = BTreeMap<String, Interval>;

/// From the node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// Greater than that of any earlier message.
    pub version: u64,
    pub stream: String,
    /// With none, it is for every edge.
    pub edge: Option<String>,
    pub object: Option<Object>,
    #[serde(flatten)]
    pub order: Order,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Order {
    Filter(Filter),
    /// Drop the filter, and send the object's reading as of this time and all later ones.
    Probe {
        from: i64,
    },
    /// Drop every filter, and send what was held back from this time on.
    Withdraw {
        from: Option<i64>,
    },
    /// This and the next two are for people, and ask nothing of an edge.
    Unanswered {
        from: i64,
        cause: String,
    },
    Silent,
    Back,
    /// One that a later release has added.
    #[serde(other)]
    Other,
}

/// A reading may be held back if it lies in the region, and its time is from `since` to just before `until`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub since: i64,
    pub until: i64,
    pub region: Region,
}

impl Filter {
    pub(crate) fn surrounds(&self, values: &BTreeMap<String, f64>) -> bool {
        self.region.iter().all(|(column, [low, high])| {
            let is_inside = |&value| low.is_none_or(|low| low <= value) && high.is_none_or(|high| value <= high);
            values.get(column).is_some_and(is_inside)
        })
    }
}

/// From an edge, on each record that it publishes. It is about that record's object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub id: String,
    /// Of the last message that the edge has obeyed.
    pub version: u64,
    /// How many readings it has taken, sent or not.
    pub taken: u64,
    /// A filter is in force, or more of what was held back follows at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holding: bool,
    /// The reading as of this time and all later ones have been sent. With none, every reading has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub complete_from: Option<i64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leaving: bool,
}

impl Status {
    pub const FIELD: &str = "$edge";
}
