//! How a cell whose layout has ended leaves its state to the cells of the next, and how those find it.
//!
//! The cell divides its state into a share for each new cell that it overlaps, so that no cell reads another's keys. It
//! writes the shares' parts to its snapshot topic, and then commits their list with its last position.

use std::collections::VecDeque;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use surmise_engine::{Cell, Grid, SnapshotInput};
use surmise_log::{Batch, Log, Operation, Topic};

use super::chunks::{Chunks, Kind, hash_of, load_parts};
use super::position::{CELL_POSITIONS, CellPosition, Origin, Shares};
use super::snapshot_writer::cuts_of;
use super::state::{CellState, StateShare};
use crate::error::NodeError;
use crate::io::{Io, Pending};
use crate::report::loaded_bytes;

/// No row waits behind these transactions, so they are larger than those of a snapshot.
const TRANSACTION_BYTES: usize = 16 << 20;

/// One share in the list.
#[derive(Serialize, Deserialize)]
struct Listed {
    /// The task slot of the cell that it is for.
    heir: u32,
    /// No part of the share is before this offset.
    first_offset: u64,
    hashes: Vec<u8>,
}

/// The shares as parts. A part that several have, such as one of a table that every cell needs, is here once.
#[derive(Default)]
struct Encoded {
    /// One batch for each transaction.
    parts: VecDeque<Batch>,
    /// For each part, an offset that is no later than its own.
    offsets: HashMap<[u8; 16], u64>,
    list: Vec<Listed>,
    bytes: usize,
}

impl Encoded {
    /// Adds a share. The first part of all will be at or after the offset `start`.
    fn add(&mut self, heir: u32, share: StateShare, start: u64) -> Result<(), NodeError> {
        let bytes = share.encode()?;
        self.bytes += bytes.len();
        let mut listed = Listed { heir, first_offset: u64::MAX, hashes: Vec::new() };
        for part in cuts_of(&bytes).map(|cut| &bytes[cut.offset..][..cut.length]) {
            let (hash, next_offset) = (hash_of(part), start + self.offsets.len() as u64);
            let offset = self.offsets.entry(hash).or_insert_with(|| {
                let last = self.parts.pop_back_if(|last| last.byte_len() < TRANSACTION_BYTES);
                Kind::Part.push(part, self.parts.push_back_mut(last.unwrap_or_default()));
                next_offset
            });
            listed.first_offset = listed.first_offset.min(*offset);
            listed.hashes.extend(hash);
        }
        self.list.push(listed);
        Ok(())
    }
}

/// Writes a cell's shares. Call `step` until the layout is replaced.
pub(super) struct ShareWriter {
    task_slot: u32,
    start: u64,
    runs: usize,
    encoded: Pending<Mutex<Encoded>>,
}

impl ShareWriter {
    /// Divides the state of a cell of the grid `from`. `start` must be an end offset of its snapshot topic from after
    /// its last commit.
    pub(super) fn new(state: CellState, cell: Cell, [from, to]: [Grid; 2], start: u64, io: &mut Io) -> Self {
        let (heirs, runs) = (to.overlap(from, cell), state.runs());
        let shares = Vec::from_iter(heirs.cells().map(|heir| to.index(heir)).zip(state.divide(&heirs)));
        let encoded = io.ask(move |_| {
            let mut encoded = Encoded::default();
            shares.into_iter().try_for_each(|(heir, share)| encoded.add(heir, share, start))?;
            Ok(Mutex::new(encoded))
        });
        Self { task_slot: from.index(cell), start, runs, encoded }
    }

    /// Commits the next parts, and with the last of them the position.
    pub(super) fn step(&self, position: &mut CellPosition, io: &mut Io) -> Result<(), NodeError> {
        let Some(encoded) = self.encoded.get().filter(|_| position.shares.is_none() && !io.is_committing()) else {
            return Ok(());
        };
        let mut encoded = encoded?.lock();
        let parts = encoded.parts.pop_front();
        let mut transaction = Vec::from_iter(parts.map(|it| Operation::Append(Topic::Snapshots(self.task_slot), it)));
        if encoded.parts.is_empty() {
            let mut index = Chunks::starting_at(self.start + encoded.offsets.len() as u64);
            transaction.push(index.extend(Kind::Shares, &postcard::to_stdvec(&encoded.list)?, self.task_slot));
            position.shares = Some(Shares { index, memory: loaded_bytes(encoded.bytes, self.runs) });
            transaction.push(CELL_POSITIONS.set(self.task_slot, position));
        }
        io.commit(transaction);
        Ok(())
    }
}

/// A share that a cell of the layout before has left.
#[derive(Clone, Copy)]
pub(super) struct StoredShare {
    /// The task slots of the cell that left it, and of the cell that it is for.
    task_slot: u32,
    heir: u32,
    index: Chunks,
    /// About how much memory it takes once it is loaded.
    pub(super) memory: u64,
}

impl StoredShare {
    /// The shares for a cell of the grid that follows `origin`.
    pub(super) fn all(origin: &Origin, grid: Grid, heir: Cell) -> Vec<Self> {
        let old = origin.layout.grid;
        let share = |cell| {
            let Shares { index, memory } = origin.shares[old.index(cell) as usize];
            let memory = memory / grid.overlap(old, cell).cells().count() as u64;
            Self { task_slot: old.index(cell), heir: grid.index(heir), index, memory }
        };
        old.overlap(grid, heir).cells().map(share).collect()
    }

    /// Blocks on the log.
    pub(super) fn load(self, log: &dyn Log) -> Result<SnapshotInput, NodeError> {
        let list: Vec<Listed> = postcard::from_bytes(&self.index.load(Some(Kind::Shares), log, self.task_slot)?)?;
        let missing = || NodeError::Damaged(format!("the cell {} has left no share to this one", self.task_slot));
        let Listed { first_offset, hashes, .. } =
            list.into_iter().find(|it| it.heir == self.heir).ok_or_else(missing)?;
        Ok(SnapshotInput::new(load_parts(&hashes, first_offset, log, self.task_slot)?))
    }
}
