//! A cell's stored position, and the two snapshots that it can start from.

use serde::{Deserialize, Serialize};
use surmise_event::Version;
use surmise_log::{At, Batch, Log, LogError, Operation, Topic};

use crate::error::NodeError;
use crate::records::{CHUNK_BYTES, read_range};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The offset in the row log that it is the state before.
    pub(super) offset: u64,
    pub(super) version: Version,
    /// Its chunks are the first that were committed from this offset on, in the cell's snapshot topic.
    from: u64,
    /// With none, it is the empty state that every cell begins with.
    chunks: u64,
    checksum: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CellPosition {
    /// The rows of all before this offset are committed, and those of this many slices of the record there.
    pub(crate) committed: (u64, u64),
    pub(super) newer: Manifest,
    /// The row log is kept from here, in case the newer one is damaged.
    pub(super) older: Manifest,
}

impl Manifest {
    /// The snapshot's bytes, or `None` for the empty state.
    pub(super) fn load(&self, log: &dyn Log, cell: u32) -> Result<Option<Vec<u8>>, NodeError> {
        if self.chunks == 0 {
            return Ok(None);
        }
        let (topic, mut bytes, mut missing) = (Topic::Snapshots(cell), Vec::new(), self.chunks);
        read_range(log, topic.clone(), self.from..log.offset(&topic, At::End)?, |chunk| {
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
    /// Makes the bytes of `take` the newer snapshot. The operations must be committed with the position.
    pub(super) fn add(
        &mut self,
        take: impl FnOnce() -> Vec<u8>,
        offset: u64,
        version: Version,
        log: &dyn Log,
        cell: u32,
    ) -> Result<[Operation; 2], LogError> {
        let (topic, mut batch) = (Topic::Snapshots(cell), Batch::default());
        let (from, bytes) = (log.offset(&topic, At::End)?, take());
        bytes.chunks(CHUNK_BYTES).for_each(|chunk| batch.push(chunk));
        let manifest = Manifest { offset, version, from, chunks: batch.len(), checksum: crc32fast::hash(&bytes) };
        self.older = std::mem::replace(&mut self.newer, manifest);
        Ok([Operation::Append(topic.clone(), batch), Operation::Trim(topic, self.older.from)])
    }
}
