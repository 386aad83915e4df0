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
}

impl WatermarkScope {
    pub(crate) fn sources(&self) -> &[StreamId] {
        match self {
            Self::Source(source) => std::slice::from_ref(source),
            Self::Timeline(timeline) | Self::Filters(timeline) => &timeline.sources,
        }
    }

    /// Whether a watermark of this scope can advance the timeline's stage.
    pub(crate) fn applies_to(&self, timeline: &Timeline) -> bool {
        match self {
            Self::Source(source) => timeline.sources.contains(source),
            Self::Timeline(own) => own == timeline,
            Self::Filters(_) => false,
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

    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    /// Adds these watermarks to a list that has one batch for each depth and sender, and the highest time of each scope.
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
pub(crate) struct WatermarkTracker(BTreeMap<(u8, WatermarkScope), Vec<Timestamp>>);

fn min_watermark(by_sender: &[Timestamp]) -> Timestamp {
    by_sender.iter().copied().min().unwrap_or(Timestamp::BEGINNING)
}

impl WatermarkTracker {
    /// Records a batch. Returns the scopes whose minimum over the senders has risen, each with its new minimum.
    pub(crate) fn update(&mut self, watermarks: &Watermarks, grid: Grid) -> Vec<(WatermarkScope, Timestamp)> {
        let senders = if watermarks.depth == 1 { 1 } else { (grid.shards * grid.statement_groups) as usize };
        let mut moved = Vec::new();
        for (scope, watermark) in &watermarks.times {
            let by_sender =
                self.0.entry((watermarks.depth, scope.clone())).or_insert_with(|| vec![Timestamp::BEGINNING; senders]);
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

    /// The minimum watermark of the timeline's sources, or the watermark of `own_scope` if that is higher, less the
    /// timeline's lag.
    fn of_sources_or(&self, own_scope: WatermarkScope, timeline: &Timeline, grid: Grid) -> Timestamp {
        // On a grid of one cell, rows reach their readers at once, so one watermark serves every depth.
        let depth = if grid == Grid::SINGLE { 1 } else { timeline.depth };
        let of = |scope| self.0.get(&(depth, scope)).map_or(Timestamp::BEGINNING, |by_sender| min_watermark(by_sender));
        let of_sources = timeline.sources.iter().map(|&source| of(WatermarkScope::Source(source)));
        let slowest_source = of_sources.fold(Timestamp::END, Timestamp::min);
        slowest_source.max(of(own_scope)).lagged_by(timeline.lag)
    }

    /// Every watermark that is in effect at this depth.
    pub(crate) fn at_depth(&self, depth: u8) -> Vec<(WatermarkScope, Timestamp)> {
        self.0
            .iter()
            .filter(|((at, _), _)| *at == depth)
            .map(|((_, scope), by_sender)| (scope.clone(), min_watermark(by_sender)))
            .collect()
    }

    /// Removes every watermark that involves a dropped source.
    pub(crate) fn forget(&mut self, source: StreamId) {
        self.0.retain(|(_, scope), _| !scope.sources().contains(&source));
    }
}
