//! The results of an engine's calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_event::{Event, StreamId};
use surmise_matcher::Overrun;

use crate::catalog::{CatchUpId, Statement};
use crate::row::Row;
use crate::watermark::Watermarks;

/// The buffer that an engine appends its results to. The caller owns it, and drains it between calls.
#[derive(Debug, Default)]
pub struct Output {
    /// A plain filter's rows are in the order of its events. Any other statement's are in order of time for each key.
    pub rows: Vec<Row>,
    /// Messages that the caller must deliver to the grid's cells in this order. A grid of one cell has none.
    pub forwards: Vec<Forward>,
    /// The statements that have just stopped because they exceeded their budget.
    pub suspended: Vec<(Arc<Statement>, Overrun)>,
    /// For each stream, how many of its rows a reading statement skipped because of a null in that reader's key.
    pub null_keys: BTreeMap<StreamId, u64>,
    /// How many values models have left out of their evidence, for each of `Omission::ALL`.
    pub omitted: [u64; 2],
    /// For each `MATCH_RECOGNIZE`, how many of its skips named no later row, and so went to the next row.
    pub stalled_skips: BTreeMap<StreamId, u64>,
}

/// A message from one cell to the cells that read its rows.
#[derive(Debug)]
pub enum Forward {
    /// A row, to be pushed as an event to every cell of the shard with this index.
    Event(u32, Event),
    /// Relayed watermarks, to be passed to `Engine::begin_advance` in every cell.
    Watermarks(Watermarks),
    /// As `Event`, but for the engines of this catch-up alone.
    PrivateEvent(CatchUpId, u32, Event),
    /// As `Watermarks`, but for the engines of this catch-up alone.
    PrivateWatermarks(CatchUpId, Watermarks),
}
