//! The frames of format 1, which a cell replays after an upgrade. They were written in transactions, so all count.

use serde::Deserialize;
use surmise_engine::{Budget, Watermarks};
use surmise_event::Version;

#[derive(Deserialize)]
pub(crate) enum Format1Frame {
    /// Events fill the rest of the record, each with a list of all its values.
    Events,
    Watermarks(Watermarks),
    Barrier(Version),
    Budget(Budget),
}
