//! Watermarks, and an engine's record of those that it has received.
//!
//! A watermark says that all events before some time have been delivered. A statement of depth 2 or more reads other
//! statements' rows, which may come from any cell. It may therefore pass a watermark only once every cell has
//! **relayed** that watermark, which a cell does when its statements of the previous depth have passed it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use surmise_event::{StreamId, Timestamp};

use crate::catalog::Timeline;
use crate::grid::Grid;

/// What a watermark applies to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum WatermarkScope {
    /// Every statement that reads this source stream, directly or not.
    Source(StreamId),
    /// The order-dependent statements of a timeline that has advanced without its idle sources.
    Timeline(Timeline),
    /// The plain filters of a timeline with several sources. They may forget their counts of equal rows before the
    /// watermark.
    Filters(Timeline),
    /// Every statement of a catch-up: the kept events before the watermark have been delivered.
    History,
    /// Reaches `END` once a catch-up has all the kept events. The live watermarks count from then on.
    Live,
    /// Reaches `END` once no more rows are to come that only a catch-up's engines would get.
    Drained,
    /// Reaches `END` once nothing more is to come on this grid.
    Sealed,
}

impl WatermarkScope {
    pub(crate) fn sources(&self) -> &[StreamId] {
        match self {
            Self::Source(source) => std::slice::from_ref(source),
            Self::Timeline(timeline) | Self::Filters(timeline) => &timeline.sources,
            Self::History | Self::Live | Self::Drained | Self::Sealed => &[],
        }
    }

    /// Whether a watermark of this scope can advance the timeline's stage.
    pub(crate) fn applies_to(&self, timeline: &Timeline) -> bool {
        match self {
            Self::Source(source) => timeline.sources.contains(source),
            Self::Timeline(own) => own == timeline,
            Self::History | Self::Live => true,
            Self::Filters(_) | Self::Drained | Self::Sealed => false,
        }
    }
}

/// A batch of watermarks, to be passed to `Engine::begin_advance`. Shard logs store it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watermarks {
    /// The depth of the statements that the watermarks are for. It is 1 unless a cell has relayed them.
    pub(crate) depth: u8,
    /// The index of the cell that relayed the watermarks, or 0 at depth 1.
    pub(crate) sender: u32,
    pub(crate) times: Vec<(WatermarkScope, Timestamp)>,
}

impl Watermarks {
    pub(crate) fn of(times: Vec<(WatermarkScope, Timestamp)>) -> Self {
        Self { depth: 1, sender: 0, times }
    }

    /// Says that each of these source streams has no more events before its time.
    pub fn of_sources(sources: Vec<(StreamId, Timestamp)>) -> Self {
        Self::of(sources.into_iter().map(|(source, time)| (WatermarkScope::Source(source), time)).collect())
    }

    /// Says that a catch-up has all its kept events before this time.
    pub fn of_history(time: Timestamp) -> Self {
        Self::of(vec![(WatermarkScope::History, time)])
    }

    /// Says that a catch-up has all its kept events, and the live ones so far.
    pub fn of_going_live() -> Self {
        Self::of(vec![(WatermarkScope::Live, Timestamp::END)])
    }

    /// Says besides that these are the last watermarks of the grid, and that all its events have come.
    pub fn seal(&mut self) {
        self.times.push((WatermarkScope::Sealed, Timestamp::END));
    }

    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    /// Adds these watermarks to a list that has one batch for each depth and sender, and the highest time of each
    /// scope.
    pub fn merge_into(self, batches: &mut Vec<Self>) {
        let Some(batch) = batches.iter_mut().find(|it| (it.depth, it.sender) == (self.depth, self.sender)) else {
            return batches.push(self);
        };
        let mut highest = BTreeMap::from_iter(batch.times.drain(..));
        for (scope, time) in self.times {
            highest.entry(scope).and_modify(|known| *known = time.max(*known)).or_insert(time);
        }
        batch.times.extend(highest);
    }
}

/// For each depth and scope, the highest watermark from each sender. Depth 1 has one sender, and at greater depths
/// every cell is a sender. The watermark in effect is the minimum over the senders.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WatermarkTracker {
    times: BTreeMap<(u8, WatermarkScope), Vec<Timestamp>>,
    /// Whether this is the record of a catch-up's engine.
    #[serde(skip)]
    pub(crate) is_private: bool,
}

fn min_watermark(by_sender: &[Timestamp]) -> Timestamp {
    by_sender.iter().copied().min().unwrap_or(Timestamp::BEGINNING)
}

impl WatermarkTracker {
    /// Records a batch. Returns the scopes whose minimum over the senders has risen, each with its new minimum.
    pub(crate) fn update(&mut self, watermarks: &Watermarks, grid: Grid) -> Vec<(WatermarkScope, Timestamp)> {
        let senders = if watermarks.depth == 1 { 1 } else { grid.cell_count() as usize };
        let mut moved = Vec::new();
        for (scope, watermark) in &watermarks.times {
            let by_sender = self
                .times
                .entry((watermarks.depth, scope.clone()))
                .or_insert_with(|| vec![Timestamp::BEGINNING; senders]);
            let before = min_watermark(by_sender);
            if let Some(last) = by_sender.get_mut(watermarks.sender as usize) {
                *last = (*watermark).max(*last);
            }
            let after = min_watermark(by_sender);
            if after > before {
                moved.push((scope.clone(), after));
            }
        }
        moved
    }

    /// The watermark of the order-dependent statements on a timeline.
    pub(crate) fn of(&self, timeline: &Timeline, grid: Grid) -> Timestamp {
        self.of_sources_or(WatermarkScope::Timeline(timeline.clone()), timeline, grid)
    }

    /// The time before which a timeline's plain filters may forget their counts of equal rows.
    pub(crate) fn of_filters(&self, timeline: &Timeline, grid: Grid) -> Timestamp {
        self.of_sources_or(WatermarkScope::Filters(timeline.clone()), timeline, grid)
    }

    fn of_sources_or(&self, own_scope: WatermarkScope, timeline: &Timeline, grid: Grid) -> Timestamp {
        if !self.is_private {
            return self.live(own_scope, timeline, timeline.depth, grid);
        }
        let history = self.of_scope(WatermarkScope::History, timeline.depth, grid).lagged_by(timeline.lag);
        if self.is_live(timeline.depth, grid) {
            history.max(self.live(own_scope, timeline, timeline.depth, grid))
        } else {
            history
        }
    }

    /// Whether a catch-up's statements of this depth go by the live watermarks.
    pub(crate) fn is_live(&self, depth: u8, grid: Grid) -> bool {
        self.of_scope(WatermarkScope::Live, depth, grid) == Timestamp::END
    }

    /// The watermark that a timeline has in the shared engine, as far as it has been relayed to this depth.
    pub(crate) fn of_shared(&self, timeline: &Timeline, depth: u8, grid: Grid) -> Timestamp {
        self.live(WatermarkScope::Timeline(timeline.clone()), timeline, depth, grid)
    }

    /// The minimum watermark of the timeline's sources, or the watermark of `own_scope` if that is higher, less the
    /// timeline's lag.
    fn live(&self, own_scope: WatermarkScope, timeline: &Timeline, depth: u8, grid: Grid) -> Timestamp {
        let of = |scope| self.of_scope(scope, depth, grid);
        let of_sources = timeline.sources.iter().map(|&source| of(WatermarkScope::Source(source)));
        let slowest_source = of_sources.fold(Timestamp::END, Timestamp::min);
        slowest_source.max(of(own_scope)).lagged_by(timeline.lag)
    }

    pub(crate) fn of_scope(&self, scope: WatermarkScope, depth: u8, grid: Grid) -> Timestamp {
        // On a grid of one cell, rows reach their readers at once, so one watermark serves every depth.
        let depth = if grid == Grid::SINGLE { 1 } else { depth };
        self.times.get(&(depth, scope)).map_or(Timestamp::BEGINNING, |by_sender| min_watermark(by_sender))
    }

    /// Every watermark that is in effect at this depth.
    pub(crate) fn at_depth(&self, depth: u8) -> Vec<(WatermarkScope, Timestamp)> {
        self.times
            .iter()
            .filter(|((at, _), _)| *at == depth)
            .map(|((_, scope), by_sender)| (scope.clone(), min_watermark(by_sender)))
            .collect()
    }

    /// The record for a cell of the next grid. The last grid was sealed, so every depth has reached the watermarks of
    /// the first. A catch-up finds anew how far it has drained.
    pub(crate) fn for_grid(&self, grid: Grid, max_depth: u8) -> Self {
        let mut times = BTreeMap::new();
        let mut watermarks = self.at_depth(1);
        watermarks.retain(|(scope, _)| *scope != WatermarkScope::Sealed);
        for depth in 1..=if grid == Grid::SINGLE { 1 } else { max_depth.max(1) } {
            let senders = if depth == 1 { 1 } else { grid.cell_count() as usize };
            times.extend(watermarks.iter().map(|(scope, time)| ((depth, scope.clone()), vec![*time; senders])));
        }
        Self { times, is_private: self.is_private }
    }

    /// Removes every watermark that involves a dropped source.
    pub(crate) fn forget(&mut self, source: StreamId) {
        self.times.retain(|(_, scope), _| !scope.sources().contains(&source));
    }
}
