//! The records of a cell's snapshot topic, and how they are found again. Kafka does not say at which offsets a
//! transaction's records land, so they are found by their kind and count, or else by their hashes.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_log::{Batch, Log, OffsetSpec, Operation, Topic};
use xxhash_rust::xxh3::xxh3_128;

use crate::error::NodeError;
use crate::records::CHUNK_BYTES;

/// A record's first byte. The records of format 1 have none.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// The keys of rows that were committed within one record of the shard log.
    RowKeys = 1,
    /// The hashes of a snapshot's parts, in order.
    Hashes = 2,
    /// A part of one or more snapshots.
    Part = 3,
    /// The list of a cell's shares.
    Shares = 4,
}

impl Kind {
    pub(super) fn push(self, bytes: &[u8], batch: &mut Batch) {
        batch.push_with(|out| {
            out.push(self as u8);
            out.extend_from_slice(bytes);
        });
    }

    fn body_of(self, record: &[u8]) -> Option<&[u8]> {
        record.strip_prefix(&[self as u8])
    }
}

/// Locates some bytes in a cell's snapshot topic.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Chunks {
    /// The chunks are the first records of their kind that were committed from this offset on.
    pub(super) first_offset: u64,
    count: u64,
    checksum: u32,
}

impl Chunks {
    /// `first_offset` must be an end offset of the topic from after its last committed chunk.
    pub(super) fn starting_at(first_offset: u64) -> Self {
        Self { first_offset, ..Self::default() }
    }

    /// An offset that is no later than the end of the chunks.
    pub(crate) fn end(self) -> u64 {
        self.first_offset + self.count
    }

    /// Adds bytes. The returned operation must be committed in the same transaction as these chunks' new value.
    pub(super) fn extend(&mut self, kind: Kind, bytes: &[u8], task_slot: u32) -> Operation {
        let mut batch = Batch::default();
        bytes.chunks(CHUNK_BYTES - 1).for_each(|chunk| kind.push(chunk, &mut batch));
        let mut hasher = crc32fast::Hasher::new_with_initial(self.checksum);
        hasher.update(bytes);
        self.checksum = hasher.finalize();
        self.count += batch.len();
        Operation::Append(Topic::Snapshots(task_slot), batch)
    }

    /// `kind` is `None` for format 1. Blocks on the log.
    pub(super) fn load(self, kind: Option<Kind>, log: &dyn Log, task_slot: u32) -> Result<Vec<u8>, NodeError> {
        let mut bytes = Vec::new();
        scan(log, task_slot, self.first_offset, self.count as usize, |record| {
            let body = kind.map_or(Some(record), |kind| kind.body_of(record));
            body.inspect(|body| bytes.extend_from_slice(body)).is_some()
        })?;
        if crc32fast::hash(&bytes) == self.checksum { Ok(bytes) } else { Err(damaged(self.first_offset)) }
    }
}

pub(super) fn hash_of(part: &[u8]) -> [u8; 16] {
    xxh3_128(part).to_le_bytes()
}

/// Reads the parts with these hashes, none of which is before `first_offset`. Blocks on the log.
pub(super) fn load_parts(
    hashes: &[u8],
    first_offset: u64,
    log: &dyn Log,
    task_slot: u32,
) -> Result<Vec<Arc<[u8]>>, NodeError> {
    let (hashes, _) = hashes.as_chunks();
    let mut parts = HashMap::<_, Option<Arc<[u8]>>>::from_iter(hashes.iter().map(|hash| (*hash, None)));
    scan(log, task_slot, first_offset, parts.len(), |record| {
        let Some(body) = Kind::Part.body_of(record) else { return false };
        let missing = parts.get_mut(&hash_of(body)).filter(|part| part.is_none());
        missing.map(|part| *part = Some(body.into())).is_some()
    })?;
    hashes.iter().map(|hash| parts[hash].clone().ok_or_else(|| damaged(first_offset))).collect()
}

/// Offers the records from an offset on to `take`, until that has taken `count` of them or the topic ends.
fn scan(
    log: &dyn Log,
    task_slot: u32,
    from: u64,
    mut count: usize,
    mut take: impl FnMut(&[u8]) -> bool,
) -> Result<(), NodeError> {
    let topic = Topic::Snapshots(task_slot);
    if count > 0 {
        log.read_range(&topic, from..log.offset(&topic, OffsetSpec::End)?, &mut |record| {
            count -= usize::from(take(record.bytes));
            count > 0
        })?;
    }
    Ok(())
}

fn damaged(offset: u64) -> NodeError {
    NodeError::Damaged(format!("the snapshot topic fails its checksum at offset {offset}"))
}
