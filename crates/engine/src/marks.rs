//! What an engine knows of time.
//!
//! A source's mark says that all its events before that time have been given. Rows of other statements may come
//! from any cell, so a statement of depth 2 or more may pass a mark only once every cell has relayed it, which
//! a cell does when its statements of the depth before have passed it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use surmise_event::{StreamId, Timestamp};

use crate::catalog::Timeline;
use crate::grid::Grid;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// The depth of the statements that they are for.
    pub(crate) depth: u8,
    /// The index of the cell that relays them.
    pub(crate) from: u32,
    pub(crate) sources: Vec<(StreamId, Timestamp)>,
}

impl Marks {
    pub fn of_sources(sources: Vec<(StreamId, Timestamp)>) -> Self {
        Self { depth: 1, from: 0, sources }
    }
}

/// For each depth and source, what each sender has said.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct KnownMarks(BTreeMap<(u8, StreamId), Vec<Timestamp>>);

impl KnownMarks {
    /// Returns the marks that have moved.
    pub(crate) fn learn(&mut self, marks: &Marks, grid: Grid) -> Vec<(StreamId, Timestamp)> {
        let senders = if marks.depth == 1 { 1 } else { (grid.rows * grid.columns) as usize };
        let mut moved = Vec::new();
        for &(source, mark) in &marks.sources {
            let before = self.of_source(marks.depth, source);
            let said = self.0.entry((marks.depth, source)).or_insert_with(|| vec![Timestamp::BEGINNING; senders]);
            said.get_mut(marks.from as usize).into_iter().for_each(|last| *last = mark.max(*last));
            moved.extend(Some((source, self.of_source(marks.depth, source))).filter(|&(_, now)| now > before));
        }
        moved
    }

    fn of_source(&self, depth: u8, source: StreamId) -> Timestamp {
        self.0.get(&(depth, source)).and_then(|said| said.iter().copied().min()).unwrap_or(Timestamp::BEGINNING)
    }

    /// A lone cell hands its own rows on at once, so one mark serves every depth.
    pub(crate) fn of(&self, timeline: &Timeline, grid: Grid) -> Timestamp {
        let depth = if grid == Grid::SINGLE { 1 } else { timeline.depth };
        timeline.sources.iter().map(|&source| self.of_source(depth, source)).min().unwrap_or(Timestamp::BEGINNING)
    }

    pub(crate) fn at_depth(&self, depth: u8) -> Vec<(StreamId, Timestamp)> {
        self.0
            .keys()
            .filter(|(at, _)| *at == depth)
            .map(|&(_, source)| (source, self.of_source(depth, source)))
            .collect()
    }

    pub(crate) fn forget(&mut self, source: StreamId) {
        self.0.retain(|(_, known), _| *known != source);
    }
}
