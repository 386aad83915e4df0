//! The records of a row log, and how all of a node's own records are encoded: a format byte, then postcard.

use serde::{Deserialize, Serialize};
use surmise_engine::{Budget, Grid, Marks};
use surmise_event::{Event, Version};
use surmise_log::{Batch, Log, Operation, Position, Topic};

use crate::error::NodeError;

const FORMAT: u8 = 1;

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![FORMAT]).expect("memory takes any record")
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, NodeError> {
    match bytes {
        [FORMAT, body @ ..] => Ok(postcard::from_bytes(body)?),
        _ => Err(NodeError::Damaged(format!("a record is not of format {FORMAT}, the only one that this build reads"))),
    }
}

pub(crate) fn stored<T: for<'a> Deserialize<'a>>(log: &dyn Log, position: Position) -> Result<Option<T>, NodeError> {
    log.position(position)?.map(|bytes| decode(&bytes)).transpose()
}

/// New kinds go at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Frame {
    Events(Vec<Event>),
    Marks(Marks),
    /// From here on, the catalog has this version.
    Catalog(Version),
    /// From here on, statements have this budget.
    Budget(Budget),
}

const EVENTS_IN_A_FRAME: usize = 256;

/// Gathers what one transaction adds to the row logs, keeping its order.
pub(crate) struct FrameWriter(Vec<(Vec<Event>, Batch)>);

impl FrameWriter {
    pub(crate) fn new(grid: Grid) -> Self {
        Self((0..grid.rows).map(|_| Default::default()).collect())
    }

    pub(crate) fn send(&mut self, row: u32, event: Event) {
        let (events, batch) = &mut self.0[row as usize];
        events.push(event);
        if events.len() == EVENTS_IN_A_FRAME {
            seal(events, batch);
        }
    }

    pub(crate) fn send_to_all(&mut self, frame: &Frame) {
        let bytes = encode(frame);
        for (events, batch) in &mut self.0 {
            seal(events, batch);
            batch.push(&bytes);
        }
    }

    pub(crate) fn finish(self) -> impl Iterator<Item = Operation> {
        (0..).zip(self.0).filter_map(|(row, (mut events, mut batch))| {
            seal(&mut events, &mut batch);
            (!batch.is_empty()).then_some(Operation::Append(Topic::Row(row), batch))
        })
    }
}

fn seal(events: &mut Vec<Event>, batch: &mut Batch) {
    if !events.is_empty() {
        batch.push(&encode(&Frame::Events(std::mem::take(events))));
    }
}
