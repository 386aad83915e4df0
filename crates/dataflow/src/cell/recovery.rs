//! Loads what a cell starts from: its position, its latest usable snapshot, and the rows that it had committed of a
//! record that it had not finished.

use parking_lot::Mutex;
use surmise_engine::{Cell, SnapshotInput};

use super::chunks::{Kind, load_parts};
use super::position::{CELL_POSITIONS, CellPosition, SnapshotManifest, Within};
use super::repeats::CommittedRows;
use super::state::CellState;
use crate::context::Context;
use crate::error::NodeError;
use crate::io::{Io, Now, Pending};
use crate::resources::Seat;

/// A cell's recovery. Call `step` until it returns a result.
#[derive(Default)]
pub struct Recovery {
    seat: Option<Seat>,
    loading: Option<Loading>,
}

struct Loading {
    position: CellPosition,
    snapshot: Pending<Mutex<SnapshotInput>>,
    /// The keys of a partial position. They are empty for any other.
    keys: Pending<Vec<u8>>,
    has_fallen_back: bool,
}

pub(super) struct Recovered {
    pub(super) position: CellPosition,
    /// The state before the offset of the position's newer snapshot.
    pub(super) state: CellState,
    pub(super) snapshot_bytes: usize,
    pub(super) seat: Seat,
    /// Set if the position is within a record.
    pub(super) committed_rows: Option<CommittedRows>,
}

fn load_snapshot(manifest: &SnapshotManifest, task_slot: u32, io: &mut Io) -> Pending<Mutex<SnapshotInput>> {
    let &SnapshotManifest { chunks, parts, .. } = manifest;
    io.ask(move |log| {
        let bytes = chunks.load(parts.map(|_| Kind::Hashes), log, task_slot)?;
        Ok(Mutex::new(match parts {
            Some(parts) => SnapshotInput::new(load_parts(&bytes, parts.first_offset, log, task_slot)?),
            None => SnapshotInput::new([bytes.into()]),
        }))
    })
}

impl Recovery {
    pub(super) fn step(
        &mut self,
        context: &Context,
        cell: Cell,
        now: Now,
        io: &mut Io,
    ) -> Result<Option<Recovered>, NodeError> {
        let task_slot = context.grid().index(cell);
        let Some(loading) = &mut self.loading else {
            let position = CELL_POSITIONS.get(&context.metadata, task_slot)?.unwrap_or_default();
            let memory = position.newer.parts.map_or(0, |parts| parts.memory);
            if self.seat.get_or_insert_with(|| Seat::new(&context.resources, memory)).may_load(now) {
                let keys = if let Within::Partial { keys, .. } = position.within { keys } else { Default::default() };
                let keys = io.ask(move |log| keys.load(Some(Kind::RowKeys), log, task_slot));
                let snapshot = load_snapshot(&position.newer, task_slot, io);
                self.loading = Some(Loading { snapshot, keys, position, has_fallen_back: false });
            }
            return Ok(None);
        };
        let Loading { position, snapshot, keys, has_fallen_back } = loading;
        let Some((input, keys)) = snapshot.get().zip(keys.get().transpose()?) else { return Ok(None) };
        let restore = || {
            let input = input?;
            let Some(changes) = context.node.changes_up_to(position.newer.version)? else { return Ok(None) };
            let input = std::mem::take(&mut *input.lock());
            let bytes = input.unread_bytes();
            Ok::<_, NodeError>(Some((CellState::restore(context, cell, &changes, input)?, bytes)))
        };
        let (state, snapshot_bytes) = match restore() {
            Ok(Some(restored)) => restored,
            Ok(None) => return Ok(None),
            Err(error) if error.is_transient() || *has_fallen_back => return Err(error),
            Err(error) => {
                tracing::warn!(%error, "the newest snapshot is of no use; starting from the one before");
                position.newer = position.older.clone();
                *snapshot = load_snapshot(&position.newer, task_slot, io);
                *has_fallen_back = true;
                return Ok(None);
            }
        };
        let committed_rows = match position.within {
            Within::Start => None,
            Within::Partial { floor, .. } => Some(CommittedRows::listed(floor, keys)),
            Within::InOutput => Some(CommittedRows::InOutput(Default::default())),
        };
        Ok(self.seat.take().map(|seat| Recovered {
            position: position.clone(),
            state,
            snapshot_bytes,
            seat,
            committed_rows,
        }))
    }
}
