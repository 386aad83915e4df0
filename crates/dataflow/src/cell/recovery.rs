//! Loads what a cell starts from: its position, its latest usable snapshot or else its shares, and the rows that it
//! had committed of a record that it had not finished.

use parking_lot::Mutex;
use surmise_engine::{Cell, SnapshotInput};
use surmise_log::LogError;

use super::chunks::{Kind, load_parts};
use super::position::{CellPosition, SnapshotManifest, Within};
use super::repeats::CommittedRows;
use super::shares::StoredShare;
use super::state::CellState;
use crate::context::Context;
use crate::error::NodeError;
use crate::io::{Io, Now, Pending};
use crate::metadata::Layout;
use crate::resources::Seat;

/// A cell reads this many of its shares at once.
const MAX_SHARE_READS: usize = 8;

/// Some of the snapshots that a cell starts from.
type Snapshots = Pending<Mutex<Vec<SnapshotInput>>>;

/// A cell's recovery. Call `step` until it returns a result.
#[derive(Default)]
pub struct Recovery {
    seat: Option<Seat>,
    loading: Option<Loading>,
}

struct Loading {
    position: CellPosition,
    snapshots: Vec<Snapshots>,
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

/// The shares that the manifest stands for, if it stands for any.
fn shares_of(manifest: &SnapshotManifest, context: &Context, cell: Cell) -> Result<Vec<StoredShare>, NodeError> {
    if manifest.parts.is_some() || context.layout.epoch == 0 {
        return Ok(Vec::new());
    }
    let origin = context.layout.origin(&context.metadata)?.ok_or(LogError::Fenced)?;
    Ok(StoredShare::all(&origin, context.grid(), cell))
}

fn load(manifest: &SnapshotManifest, context: &Context, cell: Cell, io: &mut Io) -> Result<Vec<Snapshots>, NodeError> {
    let shares = shares_of(manifest, context, cell)?;
    if !shares.is_empty() {
        let lanes = shares.chunks(shares.len().div_ceil(MAX_SHARE_READS)).map(<[_]>::to_vec);
        let load_all = |lane: Vec<StoredShare>| {
            io.ask(move |log| lane.iter().map(|it| it.load(log)).collect::<Result<_, _>>().map(Mutex::new))
        };
        return Ok(lanes.map(load_all).collect());
    }
    let (&SnapshotManifest { chunks, parts, .. }, task_slot) = (manifest, context.grid().index(cell));
    Ok(vec![io.ask(move |log| {
        let bytes = chunks.load(parts.map(|_| Kind::Hashes), log, task_slot)?;
        Ok(Mutex::new(vec![match parts {
            Some(parts) => SnapshotInput::new(load_parts(&bytes, parts.first_offset, log, task_slot)?),
            None => SnapshotInput::new([bytes.into()]),
        }]))
    })])
}

impl Recovery {
    /// A cell whose layout has ended for it never recovers.
    pub(super) fn step(
        &mut self,
        context: &Context,
        cell: Cell,
        now: Now,
        io: &mut Io,
    ) -> Result<Option<Recovered>, NodeError> {
        let task_slot = context.grid().index(cell);
        let Some(loading) = &mut self.loading else {
            let position = context.layout.position(&context.metadata, task_slot)?;
            if position.shares.is_some() || Layout::latest(&context.metadata, &context.log)? != context.layout {
                return Ok(None);
            }
            let of_shares = shares_of(&position.newer, context, cell)?.iter().map(|share| share.memory).sum();
            let memory = position.newer.parts.map_or(of_shares, |parts| parts.memory);
            if self.seat.get_or_insert_with(|| Seat::new(&context.resources, memory)).may_load(now) {
                let keys = if let Within::Partial { keys, .. } = position.within { keys } else { Default::default() };
                let keys = io.ask(move |log| keys.load(Some(Kind::RowKeys), log, task_slot));
                let snapshots = load(&position.newer, context, cell, io)?;
                self.loading = Some(Loading { snapshots, keys, position, has_fallen_back: false });
            }
            return Ok(None);
        };
        let Loading { position, snapshots, keys, has_fallen_back } = loading;
        let answers = snapshots.iter().map(Pending::get).collect::<Option<Result<Vec<_>, _>>>();
        let Some((answers, keys)) = answers.zip(keys.get().transpose()?) else { return Ok(None) };
        let restore = || {
            let answers = answers?;
            let Some(changes) = context.node.changes_up_to(position.newer.version)? else { return Ok(None) };
            let inputs = Vec::from_iter(answers.into_iter().flat_map(|inputs| std::mem::take(&mut *inputs.lock())));
            let bytes = inputs.iter().map(SnapshotInput::unread_bytes).sum();
            Ok::<_, NodeError>(Some((CellState::restore(context, cell, &changes, inputs)?, bytes)))
        };
        let (state, snapshot_bytes) = match restore() {
            Ok(Some(restored)) => restored,
            Ok(None) => return Ok(None),
            Err(error) if error.is_transient() || *has_fallen_back => return Err(error),
            Err(error) => {
                tracing::warn!(%error, "the newest snapshot is of no use; starting from the one before");
                position.newer = position.older.clone();
                *snapshots = load(&position.newer, context, cell, io)?;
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
