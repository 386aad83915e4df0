//! What an engine gives back. The caller owns it, takes what it needs, and clears it.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_event::{Event, StreamId};
use surmise_matcher::Overrun;

use crate::catalog::Statement;
use crate::marks::Marks;
use crate::row::Row;

#[derive(Debug, Default)]
pub struct Output {
    /// A plain filter's come as its events do, and any other statement's in order of time for each key.
    pub rows: Vec<Row>,
    /// To be given to other cells in this order. A lone cell has none.
    pub forwards: Vec<Forward>,
    pub suspended: Vec<(Arc<Statement>, Overrun)>,
    /// How many of each statement's rows a reader skipped for a null in its key.
    pub null_keys: BTreeMap<StreamId, u64>,
}

#[derive(Debug)]
pub enum Forward {
    /// For every cell of this row.
    Event(u32, Event),
    /// For every cell.
    Marks(Marks),
}
