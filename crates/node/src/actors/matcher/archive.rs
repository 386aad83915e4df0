//! Keeps a cell's latest rows with their lineage, in memory. A row leaves the first queue when that is full, and gets a
//! second stay if it is among its statement's last few. So a busy statement does not push out a quiet one's.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use surmise_engine::Row;
use surmise_event::StreamId;

const LAST_FEW: usize = 20;

#[derive(Default)]
struct Queue {
    rows: VecDeque<(Row, usize)>,
    bytes: usize,
}

impl Queue {
    fn push(&mut self, row: Row, bytes: usize) {
        self.bytes += bytes;
        self.rows.push_back((row, bytes));
    }

    fn pop_if_over(&mut self, most: usize) -> Option<(Row, usize)> {
        self.rows.pop_front_if(|_| self.bytes > most).inspect(|(_, bytes)| self.bytes -= bytes)
    }
}

#[derive(Default)]
pub(super) struct Archive {
    most_in_a_queue: usize,
    latest: Queue,
    rare: Queue,
    /// Of the rows in `latest`.
    counts: HashMap<StreamId, usize>,
}

impl Archive {
    pub(super) fn new(most_bytes: usize) -> Self {
        Self { most_in_a_queue: most_bytes / 2, ..Self::default() }
    }

    /// Takes the row's lineage.
    pub(super) fn add(&mut self, row: &mut Row) {
        let Some(lineage) = row.lineage.take() else { return };
        *self.counts.entry(row.statement.id).or_default() += 1;
        let kept = Row { lineage: Some(lineage), ..row.clone() };
        let bytes = kept.bytes();
        self.latest.push(kept, bytes);
        while let Some((oldest, bytes)) = self.latest.pop_if_over(self.most_in_a_queue)
            && let Entry::Occupied(mut count) = self.counts.entry(oldest.statement.id)
        {
            *count.get_mut() -= 1;
            if *count.get() < LAST_FEW {
                self.rare.push(oldest, bytes);
                while self.rare.pop_if_over(self.most_in_a_queue).is_some() {}
            }
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    pub(super) fn find(&self, statement: StreamId, id: u128) -> Option<&Row> {
        let mut all = self.rare.rows.iter().chain(&self.latest.rows).map(|(row, _)| row);
        all.rfind(|row| row.id == id && row.statement.id == statement)
    }
}
