//! A cell's stored position in its shard log, and the two snapshots that it can recover from.

use serde::{Deserialize, Serialize};
use surmise_event::{Timestamp, Version};
use surmise_log::MetadataStore;

use super::chunks::Chunks;
use crate::error::NodeError;
use crate::metadata::{Attempt, Layout};
use crate::table::Table;

/// By task slot.
pub(crate) const CELL_POSITIONS: Table<u32, CellPosition> = Table::with_migration(6, from_format_1);
pub(crate) const ORIGIN: Table<(), Origin> = Table::new(27);

/// What a cell keeps in the metadata store.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CellPosition {
    /// The epoch of the layout.
    pub(super) layout: u32,
    /// The rows of the shard log's records before this offset are committed.
    pub offset: u64,
    /// Which rows of the record at `offset` are committed.
    pub(super) within: Within,
    pub(super) newer: SnapshotManifest,
    /// The fallback if the newer snapshot is damaged. The shard log is kept from this snapshot's offset on.
    pub(super) older: SnapshotManifest,
    /// Set once the cell has left its state to the cells of the next layout. It never runs again.
    pub(crate) shares: Option<Shares>,
}

/// Where a cell's shares are in its snapshot topic.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Shares {
    /// The list of the shares, which follows their parts.
    pub(crate) index: Chunks,
    /// About how much memory they take in all once they are loaded.
    pub(super) memory: u64,
}

/// What the cells of the latest layout start from. The coordinator stores it just before that layout.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// The layout before, the rescale that ended it, and the catalog version then.
    pub(crate) layout: Layout,
    pub(crate) attempt: Attempt,
    pub(crate) version: Version,
    /// By shard: an offset that every frame of the new layout follows.
    pub(crate) starts: Vec<u64>,
    /// By task slot of the layout before.
    pub(crate) shares: Vec<Shares>,
}

impl Layout {
    /// `None` for the first layout, and for one that is no longer the latest.
    pub(crate) fn origin(self, store: &MetadataStore) -> Result<Option<Origin>, NodeError> {
        Ok(ORIGIN.get(store, ())?.filter(|origin| origin.layout.epoch + 1 == self.epoch))
    }

    /// The stored position of the task slot's cell, or the one that it starts from if it has stored none.
    pub fn position(self, store: &MetadataStore, task_slot: u32) -> Result<CellPosition, NodeError> {
        if let Some(stored) = CELL_POSITIONS.get(store, task_slot)?.filter(|stored| stored.layout == self.epoch) {
            return Ok(stored);
        }
        let shard = (task_slot / self.grid.statement_groups) as usize;
        let (offset, version) = self.origin(store)?.map(|it| (it.starts[shard], it.version)).unwrap_or_default();
        let start = SnapshotManifest { offset, version, ..SnapshotManifest::default() };
        Ok(CellPosition { layout: self.epoch, offset, newer: start.clone(), older: start, ..CellPosition::default() })
    }

    /// The positions of all the cells, by task slot.
    pub fn positions(self, store: &MetadataStore) -> Result<Vec<CellPosition>, NodeError> {
        (0..self.grid.cell_count()).map(|task_slot| self.position(store, task_slot)).collect()
    }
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
    /// The hashes of the snapshot's parts. Without `parts`, the chunks are a snapshot of format 1, or else stand for
    /// the state that the cell begins with: an empty one in the first layout, and its shares in a later one.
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

    /// Whether the cell may yet have to start from its shares.
    pub(crate) fn needs_shares(&self) -> bool {
        self.layout > 0 && self.older.parts.is_none()
    }
}

fn from_format_1(body: &[u8]) -> Result<CellPosition, postcard::Error> {
    let (offset, slices, manifests): (_, u64, [_; 2]) = postcard::from_bytes(body)?;
    let [newer, older] =
        manifests.map(|(offset, version, chunks)| SnapshotManifest { offset, version, chunks, parts: None });
    let within = if slices == 0 { Within::Start } else { Within::InOutput };
    Ok(CellPosition { layout: 0, offset, within, newer, older, shares: None })
}
