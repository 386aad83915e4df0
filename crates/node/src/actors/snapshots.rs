//! A cell's stored position in its shard log, and the two snapshots that it can recover from.

use serde::{Deserialize, Serialize};
use surmise_event::Version;
use surmise_log::{Batch, Log, LogError, OffsetSpec, Operation, Topic};

use crate::error::NodeError;
use crate::records::{CHUNK_BYTES, read_range};

/// Describes one snapshot, whose bytes are stored in chunks in the cell's snapshot topic.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SnapshotManifest {
    /// The snapshot is the cell's state before this offset of the shard log.
    pub(super) offset: u64,
    /// The cell's catalog version at that offset.
    pub(super) version: Version,
    /// The chunks are the first records committed from this offset on, in the snapshot topic.
    first_chunk_offset: u64,
    /// The number of chunks. Zero stands for the empty state that every cell begins with.
    chunks: u64,
    checksum: u32,
}

/// A point in a shard log. One record can give any number of rows, so a cell works through it in slices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SlicePosition {
    /// The records before this offset are done.
    pub(crate) offset: u64,
    /// How many slices of the record at `offset` are done.
    pub(crate) slices: u64,
}

/// What a cell keeps in the metadata store.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CellPosition {
    /// The rows of everything before this point are committed.
    pub(crate) committed: SlicePosition,
    pub(super) newer: SnapshotManifest,
    /// The fallback if the newer snapshot is damaged. The shard log is kept from this snapshot's offset on.
    pub(super) older: SnapshotManifest,
}

impl SnapshotManifest {
    /// The snapshot's bytes, or `None` for the empty state.
    pub(super) fn load(&self, log: &dyn Log, task_slot: u32) -> Result<Option<Vec<u8>>, NodeError> {
        if self.chunks == 0 {
            return Ok(None);
        }
        let topic = Topic::Snapshots(task_slot);
        let mut bytes = Vec::new();
        let mut missing = self.chunks;
        read_range(log, topic.clone(), self.first_chunk_offset..log.offset(&topic, OffsetSpec::End)?, |chunk| {
            bytes.extend_from_slice(chunk.bytes);
            missing -= 1;
            Ok(missing > 0)
        })?;
        if crc32fast::hash(&bytes) != self.checksum {
            return Err(NodeError::Damaged(format!("the snapshot at offset {} fails its checksum", self.offset)));
        }
        Ok(Some(bytes))
    }
}

impl CellPosition {
    /// Makes the bytes that `take_snapshot` returns the newer snapshot, and discards the older one. The returned
    /// operations must be committed in the same transaction as this position.
    pub(super) fn add_snapshot(
        &mut self,
        take_snapshot: impl FnOnce() -> Vec<u8>,
        offset: u64,
        version: Version,
        log: &dyn Log,
        task_slot: u32,
    ) -> Result<[Operation; 2], LogError> {
        let topic = Topic::Snapshots(task_slot);
        let mut batch = Batch::default();
        let first_chunk_offset = log.offset(&topic, OffsetSpec::End)?;
        let bytes = take_snapshot();
        for chunk in bytes.chunks(CHUNK_BYTES) {
            batch.push(chunk);
        }
        let manifest = SnapshotManifest {
            offset,
            version,
            first_chunk_offset,
            chunks: batch.len(),
            checksum: crc32fast::hash(&bytes),
        };
        self.older = std::mem::replace(&mut self.newer, manifest);
        Ok([Operation::Append(topic.clone(), batch), Operation::Trim(topic, self.older.first_chunk_offset)])
    }
}
