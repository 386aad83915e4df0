//! Keeps a cell's latest rows with their lineage in memory, to answer lineage requests.
//!
//! Rows enter a first queue, and the oldest leave when it is full. A row that is among its statement's last few then
//! moves to a second queue, so a busy statement does not push out all the rows of a statement that has few.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use surmise_engine::Row;
use surmise_event::StreamId;

/// A row moves to the second queue if the first has fewer than this many newer rows of its statement.
const PROTECTED_ROWS: usize = 20;

/// Rows with their sizes in bytes, oldest first.
#[derive(Default)]
struct RowQueue {
    rows: VecDeque<(Row, usize)>,
    bytes: usize,
}

impl RowQueue {
    fn push(&mut self, row: Row, bytes: usize) {
        self.bytes += bytes;
        self.rows.push_back((row, bytes));
    }

    /// Removes the oldest row if the queue is larger than `max_bytes`.
    fn pop_if_over(&mut self, max_bytes: usize) -> Option<(Row, usize)> {
        self.rows.pop_front_if(|_| self.bytes > max_bytes).inspect(|(_, bytes)| self.bytes -= bytes)
    }
}

/// The two queues of one cell, each with half of the cache's memory.
#[derive(Default)]
pub(super) struct LineageCache {
    max_queue_bytes: usize,
    latest: RowQueue,
    protected: RowQueue,
    /// How many rows each statement has in `latest`.
    counts: HashMap<StreamId, usize>,
}

impl LineageCache {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { max_queue_bytes: max_bytes / 2, ..Self::default() }
    }

    /// Stores a copy of the row, and moves the row's lineage into the copy. A row without lineage is ignored.
    pub(super) fn add(&mut self, row: &mut Row) {
        let Some(lineage) = row.lineage.take() else { return };
        *self.counts.entry(row.statement.id).or_default() += 1;
        let kept = Row { lineage: Some(lineage), ..row.clone() };
        let bytes = kept.bytes();
        self.latest.push(kept, bytes);
        while let Some((oldest, bytes)) = self.latest.pop_if_over(self.max_queue_bytes)
            && let Entry::Occupied(mut count) = self.counts.entry(oldest.statement.id)
        {
            *count.get_mut() -= 1;
            if *count.get() < PROTECTED_ROWS {
                self.protected.push(oldest, bytes);
                while self.protected.pop_if_over(self.max_queue_bytes).is_some() {}
            }
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    pub(super) fn find(&self, statement: StreamId, id: u128) -> Option<&Row> {
        let mut all = self.protected.rows.iter().chain(&self.latest.rows).map(|(row, _)| row);
        all.rfind(|row| row.id == id && row.statement.id == statement)
    }
}
