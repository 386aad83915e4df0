//! A cell's stored position in its shard log, and the two snapshots that it can recover from.

use serde::{Deserialize, Serialize};
use surmise_event::{Timestamp, Version};

use super::chunks::Chunks;
use crate::table::Table;

/// By task slot.
pub const CELL_POSITIONS: Table<u32, CellPosition> = Table::with_migration(6, from_format_1);

/// What a cell keeps in the metadata store.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CellPosition {
    /// The rows of the shard log's records before this offset are committed.
    pub offset: u64,
    /// Which rows of the record at `offset` are committed.
    pub(super) within: Within,
    pub(super) newer: SnapshotManifest,
    /// The fallback if the newer snapshot is damaged. The shard log is kept from this snapshot's offset on.
    pub(super) older: SnapshotManifest,
}

/// A place among the rows of one record, which can give any number of them. It names rows by their times and ids, so it
/// does not depend on how the engine slices its work.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) enum Within {
    /// None of the record's rows.
    #[default]
    Start,
    /// Each row that is before `floor` by more than its statement's lag, and those whose keys are in `keys`.
    Partial { floor: Timestamp, keys: Chunks },
    /// Those rows whose ids are in their statement's output. Format 1 stored only a count of slices.
    InOutput,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct SnapshotManifest {
    /// The snapshot is the cell's state before this offset of the shard log.
    pub(super) offset: u64,
    /// The cell's catalog version at that offset.
    pub(super) version: Version,
    /// The hashes of the snapshot's parts. Without `parts`, the chunks are a snapshot of format 1, or else the empty
    /// state that every cell begins with.
    pub(super) chunks: Chunks,
    pub(super) parts: Option<Parts>,
}

/// What is known of a snapshot's parts before they are loaded.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Parts {
    /// No part is before this offset of the snapshot topic.
    pub(super) first_offset: u64,
    /// About how much memory the state takes once it is loaded.
    pub(super) memory: u64,
    pub(super) taken_at: Timestamp,
}

impl SnapshotManifest {
    /// The first offset of the snapshot topic that the snapshot needs.
    pub(super) fn first_offset(&self) -> u64 {
        self.parts.map_or(self.chunks.first_offset, |parts| parts.first_offset)
    }
}

impl CellPosition {
    /// The oldest catalog version that the cell may have to start from.
    pub fn oldest_version(&self) -> Version {
        self.older.version
    }
}

fn from_format_1(body: &[u8]) -> Result<CellPosition, postcard::Error> {
    let (offset, slices, manifests): (_, u64, [_; 2]) = postcard::from_bytes(body)?;
    let [newer, older] =
        manifests.map(|(offset, version, chunks)| SnapshotManifest { offset, version, chunks, parts: None });
    Ok(CellPosition { offset, within: if slices == 0 { Within::Start } else { Within::InOutput }, newer, older })
}
