//! A cell's stored position, and the two snapshots that it can start from.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use surmise_event::Version;
use surmise_log::{Batch, Log, Operation, Topic};

use crate::error::NodeError;

/// Under Kafka's default limit for a message, and under a size of page in the embedded store.
const CHUNK_BYTES: usize = (512 << 10) - 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The offset in the row log that it is the state before.
    pub(super) offset: u64,
    pub(super) version: Version,
    /// Offsets in the cell's snapshot topic. With none, it is the empty state that every cell begins with.
    chunks: Range<u64>,
    checksum: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct CellPosition {
    /// The rows of all before this offset are committed, and those of this many slices of the record there.
    pub(super) committed: (u64, u64),
    pub(super) newer: Manifest,
    /// The row log is kept from here, in case the newer one is damaged.
    pub(super) older: Manifest,
}

impl Manifest {
    /// The snapshot's bytes, or `None` for the empty state.
    pub(super) fn load(&self, log: &dyn Log, cell: u32) -> Result<Option<Vec<u8>>, NodeError> {
        let mut bytes = Vec::new();
        for offset in self.chunks.clone() {
            let fetched = log.read(Topic::Snapshots(cell), offset, 0)?;
            bytes.extend(fetched.records().next().iter().flat_map(|chunk| chunk.bytes));
        }
        if crc32fast::hash(&bytes) != self.checksum {
            return Err(NodeError::Damaged(format!("the snapshot at offset {} fails its checksum", self.offset)));
        }
        Ok((!self.chunks.is_empty()).then_some(bytes))
    }
}

impl CellPosition {
    /// Makes these bytes the newer snapshot. The operations must be committed with the position.
    pub(super) fn add(
        &mut self,
        bytes: &[u8],
        offset: u64,
        version: Version,
        log: &dyn Log,
        cell: u32,
    ) -> Result<[Operation; 2], NodeError> {
        let (topic, mut batch) = (Topic::Snapshots(cell), Batch::default());
        bytes.chunks(CHUNK_BYTES).for_each(|chunk| batch.push(chunk));
        let first = log.kept(topic)?.end;
        let manifest =
            Manifest { offset, version, chunks: first..first + batch.len(), checksum: crc32fast::hash(bytes) };
        self.older = std::mem::replace(&mut self.newer, manifest);
        Ok([Operation::Append(topic, batch), Operation::Trim(topic, self.older.chunks.start)])
    }
}
