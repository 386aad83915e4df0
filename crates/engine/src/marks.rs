//! What an engine knows of time.
//!
//! A mark says that all events before some time have been given. Rows of other statements may come from any cell,
//! so a statement of depth 2 or more may pass a mark only once every cell has relayed it, which a cell does when
//! its statements of the depth before have passed it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use surmise_event::{StreamId, Timestamp};

use crate::catalog::Timeline;
use crate::grid::Grid;

/// Whose time a mark gives.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Subject {
    Source(StreamId),
    /// Order-dependent statements that have gone on without their idle sources.
    Timeline(Timeline),
    /// Plain filters of several sources, which need not count equal rows before this time.
    Filters(Timeline),
}

impl Subject {
    pub(crate) fn sources(&self) -> &[StreamId] {
        match self {
            Self::Source(source) => std::slice::from_ref(source),
            Self::Timeline(timeline) | Self::Filters(timeline) => &timeline.sources,
        }
    }

    pub(crate) fn concerns(&self, timeline: &Timeline) -> bool {
        match self {
            Self::Source(source) => timeline.sources.contains(source),
            Self::Timeline(own) => own == timeline,
            Self::Filters(_) => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// The depth of the statements that they are for.
    pub(crate) depth: u8,
    /// The index of the cell that relays them.
    pub(crate) from: u32,
    pub(crate) times: Vec<(Subject, Timestamp)>,
}

impl Marks {
    pub(crate) fn of(times: Vec<(Subject, Timestamp)>) -> Self {
        Self { depth: 1, from: 0, times }
    }

    pub fn of_sources(sources: Vec<(StreamId, Timestamp)>) -> Self {
        Self::of(sources.into_iter().map(|(source, time)| (Subject::Source(source), time)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }
}

/// For each depth and subject, what each sender has said.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct KnownMarks(BTreeMap<(u8, Subject), Vec<Timestamp>>);

fn least(said: &[Timestamp]) -> Timestamp {
    said.iter().copied().min().unwrap_or(Timestamp::BEGINNING)
}

impl KnownMarks {
    /// Returns the marks that have moved.
    pub(crate) fn learn(&mut self, marks: &Marks, grid: Grid) -> Vec<(Subject, Timestamp)> {
        let senders = if marks.depth == 1 { 1 } else { (grid.rows * grid.columns) as usize };
        let mut moved = Vec::new();
        for (subject, mark) in &marks.times {
            let said =
                self.0.entry((marks.depth, subject.clone())).or_insert_with(|| vec![Timestamp::BEGINNING; senders]);
            let before = least(said);
            said.get_mut(marks.from as usize).into_iter().for_each(|last| *last = (*mark).max(*last));
            moved.extend((least(said) > before).then(|| (subject.clone(), least(said))));
        }
        moved
    }

    /// The mark of the order-dependent statements on a timeline.
    pub(crate) fn of(&self, timeline: &Timeline, grid: Grid) -> Timestamp {
        self.of_sources_or(Subject::Timeline(timeline.clone()), timeline, grid)
    }

    pub(crate) fn of_filters(&self, timeline: &Timeline, grid: Grid) -> Timestamp {
        self.of_sources_or(Subject::Filters(timeline.clone()), timeline, grid)
    }

    fn of_sources_or(&self, higher: Subject, timeline: &Timeline, grid: Grid) -> Timestamp {
        // A lone cell hands its own rows on at once, so one mark serves every depth.
        let depth = if grid == Grid::SINGLE { 1 } else { timeline.depth };
        let of = |subject| self.0.get(&(depth, subject)).map_or(Timestamp::BEGINNING, |said| least(said));
        timeline
            .sources
            .iter()
            .map(|&source| of(Subject::Source(source)))
            .fold(Timestamp::END, Timestamp::min)
            .max(of(higher))
            .held_back(timeline.lag)
    }

    pub(crate) fn at_depth(&self, depth: u8) -> Vec<(Subject, Timestamp)> {
        self.0
            .iter()
            .filter(|((at, _), _)| *at == depth)
            .map(|((_, subject), said)| (subject.clone(), least(said)))
            .collect()
    }

    pub(crate) fn forget(&mut self, source: StreamId) {
        self.0.retain(|(_, subject), _| !subject.sources().contains(&source));
    }
}
