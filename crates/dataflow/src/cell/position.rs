//! A cell's stored position in its shard log, and the two snapshots that it can recover from.

use serde::{Deserialize, Serialize};
use surmise_event::{Timestamp, Version};
use surmise_log::{Batch, Log, OffsetSpec, Operation, Topic};

use crate::error::NodeError;
use crate::records::CHUNK_BYTES;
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

/// Locates some bytes in a cell's snapshot topic.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Chunks {
    /// The chunks are the first records committed from this offset on.
    pub(super) first_offset: u64,
    count: u64,
    checksum: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct SnapshotManifest {
    /// The snapshot is the cell's state before this offset of the shard log.
    pub(super) offset: u64,
    /// The cell's catalog version at that offset.
    pub(super) version: Version,
    /// No chunks stand for the empty state that every cell begins with.
    pub(super) chunks: Chunks,
}

impl CellPosition {
    /// The oldest catalog version that the cell may have to start from.
    pub fn oldest_version(&self) -> Version {
        self.older.version
    }
}

fn from_format_1(body: &[u8]) -> Result<CellPosition, postcard::Error> {
    let (offset, slices, newer, older): (_, u64, _, _) = postcard::from_bytes(body)?;
    Ok(CellPosition { offset, within: if slices == 0 { Within::Start } else { Within::InOutput }, newer, older })
}

impl Chunks {
    /// `first_offset` must be an end offset of the topic from after its last committed chunk.
    pub(super) fn starting_at(first_offset: u64) -> Self {
        Self { first_offset, ..Self::default() }
    }

    /// Adds bytes. The returned operation must be committed in the same transaction as these chunks' new value.
    pub(super) fn extend(&mut self, bytes: &[u8], task_slot: u32) -> Operation {
        let mut batch = Batch::default();
        bytes.chunks(CHUNK_BYTES).for_each(|chunk| batch.push(chunk));
        let mut hasher = crc32fast::Hasher::new_with_initial(self.checksum);
        hasher.update(bytes);
        self.checksum = hasher.finalize();
        self.count += batch.len();
        Operation::Append(Topic::Snapshots(task_slot), batch)
    }

    /// Blocks on the log.
    pub(super) fn load(self, log: &dyn Log, task_slot: u32) -> Result<Vec<u8>, NodeError> {
        let topic = Topic::Snapshots(task_slot);
        let mut bytes = Vec::new();
        let mut missing = self.count;
        if missing > 0 {
            log.read_range(&topic, self.first_offset..log.offset(&topic, OffsetSpec::End)?, &mut |chunk| {
                bytes.extend_from_slice(chunk.bytes);
                missing -= 1;
                missing > 0
            })?;
        }
        if crc32fast::hash(&bytes) != self.checksum {
            let offset = self.first_offset;
            return Err(NodeError::Damaged(format!("the snapshot topic fails its checksum at offset {offset}")));
        }
        Ok(bytes)
    }
}
