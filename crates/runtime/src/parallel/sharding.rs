//! Decides how many workers a run has, and how its events are divided among them.

use surmise_engine::{Change, Grid, Statement};
use surmise_lang::plan::StatementBudget;

/// The workers that need an event are held as the bits of a `u64`.
const MAX_WORKERS: usize = 64;
/// Each worker has its own index of the keyed statements, so a large program gets few workers.
const MAX_STATEMENT_COPIES: usize = 200_000;

/// How events are divided among the workers.
#[derive(Clone, Copy)]
pub(super) enum Sharding {
    /// Each worker is one shard of this grid.
    ByKey(Grid),
    /// There are this many workers, each with all the statements, which keep no state. A block's events go to one
    /// worker, which is the decoding thread's own if it has one.
    ByBlock(usize),
}

impl Sharding {
    /// One worker that gets every event.
    pub(super) const SINGLE: Self = Self::ByKey(Grid::SINGLE);

    /// A program gets one worker if a statement reads another's rows, which would have to cross between workers, or has
    /// its own `BUDGET`, which would have to be divided. A program of plain filters gains from several workers only on
    /// an ordered file, where blocks barely overlap in time. With one worker, the other threads still decode.
    pub(super) fn choose(program: &Change, threads: usize, is_speculative: bool) -> Self {
        let statements = &program.added;
        let workers = threads.min(MAX_WORKERS).min(1 + MAX_STATEMENT_COPIES / statements.len().max(1));
        let has_budget =
            |statement: &Statement| statement.query().is_some_and(|query| query.budget() != StatementBudget::UNLIMITED);
        if statements.iter().any(|statement| statement.timeline.depth > 1 || has_budget(statement)) {
            Self::SINGLE
        } else if statements.iter().any(|statement| statement.needs_order()) {
            Self::ByKey(Grid { shards: workers as u32, statement_groups: 1 })
        } else {
            Self::ByBlock(if is_speculative { workers } else { 1 })
        }
    }

    pub(super) fn workers(self) -> usize {
        match self {
            Self::ByKey(grid) => grid.shards as usize,
            Self::ByBlock(workers) => workers,
        }
    }

    pub(super) fn grid(self) -> Grid {
        if let Self::ByKey(grid) = self { grid } else { Grid::SINGLE }
    }
}
