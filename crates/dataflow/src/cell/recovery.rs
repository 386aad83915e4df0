//! Loads what a cell starts from: its position, its latest usable snapshot, and the rows that it had committed of a
//! record that it had not finished.

use surmise_engine::Cell;

use super::position::{CELL_POSITIONS, CellPosition, Chunks, Within};
use super::repeats::CommittedRows;
use super::state::CellState;
use crate::context::Context;
use crate::error::NodeError;
use crate::io::{Io, Pending};

/// A cell's recovery. Call `step` until it returns a result.
#[derive(Default)]
pub struct Recovery(Option<Loading>);

struct Loading {
    position: CellPosition,
    snapshot: Pending<Vec<u8>>,
    /// The keys of a partial position. They are empty for any other.
    keys: Pending<Vec<u8>>,
    has_fallen_back: bool,
}

pub(super) struct Recovered {
    pub(super) position: CellPosition,
    /// The state before the offset of the position's newer snapshot.
    pub(super) state: CellState,
    pub(super) snapshot_bytes: usize,
    /// Set if the position is within a record.
    pub(super) committed_rows: Option<CommittedRows>,
}

impl Recovery {
    pub(super) fn step(&mut self, context: &Context, cell: Cell, io: &mut Io) -> Result<Option<Recovered>, NodeError> {
        let task_slot = context.grid().index(cell);
        let mut load = |chunks: Chunks| io.ask(move |log| chunks.load(log, task_slot));
        let Some(loading) = &mut self.0 else {
            let position = CELL_POSITIONS.get(&context.metadata, task_slot)?.unwrap_or_default();
            let keys = load(if let Within::Partial { keys, .. } = position.within { keys } else { Default::default() });
            self.0 = Some(Loading { snapshot: load(position.newer.chunks), keys, position, has_fallen_back: false });
            return Ok(None);
        };
        let Loading { position, snapshot, keys, has_fallen_back } = loading;
        let Some((bytes, keys)) = snapshot.get().zip(keys.get().transpose()?) else { return Ok(None) };
        let restore = || {
            let bytes = bytes?;
            let Some(changes) = context.node.changes_up_to(position.newer.version)? else { return Ok(None) };
            Ok::<_, NodeError>(Some((CellState::restore(context, cell, &changes, bytes)?, bytes.len())))
        };
        let (state, snapshot_bytes) = match restore() {
            Ok(Some(restored)) => restored,
            Ok(None) => return Ok(None),
            Err(error) if error.is_transient() || *has_fallen_back => return Err(error),
            Err(error) => {
                tracing::warn!(%error, "the newest snapshot is of no use; starting from the one before");
                position.newer = position.older.clone();
                *snapshot = load(position.newer.chunks);
                *has_fallen_back = true;
                return Ok(None);
            }
        };
        let committed_rows = match position.within {
            Within::Start => None,
            Within::Partial { floor, .. } => Some(CommittedRows::listed(floor, keys)),
            Within::InOutput => Some(CommittedRows::InOutput(Default::default())),
        };
        Ok(Some(Recovered { position: position.clone(), state, snapshot_bytes, committed_rows }))
    }
}
