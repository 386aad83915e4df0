//! The stored form of an engine's state. A snapshot is four magic bytes, a format number, and then postcard: a head,
//! and the sections that hold runs and waiting events, each as `Some`, and `None` at the end.
//!
//! A snapshot holds no statements. It is restored into an engine that already has the statements of its catalog
//! version. When the grid changes, each cell leaves a **share** to each new cell that it overlaps. A share is a snapshot
//! too, and the new cell restores all its shares into one engine.

mod divide;
mod input;
mod restore;
mod save;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use surmise_event::{Event, StreamId, Version};
use surmise_matcher::{Budget, MatcherState, Overrun, StateMismatch};
use surmise_window::Throttle;

use crate::catalog::Timeline;
use crate::catch_up::Progress;
use crate::grid::Grid;
use crate::row::RowFactory;
use crate::tables::SavedTables;
use crate::tenure::Tenure;
use crate::watermark::WatermarkTracker;
pub use divide::Share;
pub use input::SnapshotInput;
pub use restore::Restoring;
pub(crate) use save::Saving;
pub use save::SnapshotHead;

const MAGIC: &[u8; 4] = b"SURM";
/// Format 1 is only a [`Head`], which has all the runs and events.
const FORMAT: u16 = 2;

/// Why [`Engine::restore`](crate::Engine::restore) refused a snapshot.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("this is not a snapshot")]
    NotASnapshot,
    #[error("the snapshot has format {0}; this build reads up to {FORMAT}")]
    UnknownFormat(u16),
    #[error("the snapshot is damaged: {0}")]
    Damaged(#[from] postcard::Error),
    #[error("the snapshot is of catalog version {}, but the engine has version {}", .stored.0, .present.0)]
    OtherVersion { stored: Version, present: Version },
    #[error("the snapshot is of other statements or another grid")]
    OtherStatements,
}

impl From<StateMismatch> for RestoreError {
    fn from(_: StateMismatch) -> Self {
        Self::OtherStatements
    }
}

/// The fields must keep their order. `State` is the form of an operator's state in the format.
#[derive(Serialize, Deserialize)]
struct Head<State> {
    grid: Grid,
    budget: Budget,
    factory: RowFactory,
    watermarks: WatermarkTracker,
    suspended: Vec<(StreamId, Overrun)>,
    /// For each stage: its timeline, some buffered events, and its matcher's first section.
    stages: Vec<(Timeline, Vec<Event>, MatcherState)>,
    /// The operator states of the running statements. Empty states are left out.
    states: Vec<(StreamId, State)>,
    paused_models: Vec<(StreamId, State)>,
    throttles: BTreeMap<StreamId, Throttle>,
    /// The matchers' step counts, encoded separately. No row depends on them, so their encoding can change without a
    /// new format.
    step_counts: Vec<u8>,
}

/// What follows the head.
#[derive(Default, Serialize, Deserialize)]
struct Addendum {
    tables: SavedTables,
    tenures: Vec<(StreamId, Tenure)>,
    catch_up: Option<Progress>,
    /// Whether the snapshot is a share, which a cell of the grid before has left to this one.
    is_share: bool,
}

/// More of the stage with this index in the head.
#[derive(Serialize, Deserialize)]
enum Section {
    Events(usize, Vec<Event>),
    Runs(usize, MatcherState),
}
