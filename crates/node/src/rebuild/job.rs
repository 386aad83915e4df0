//! The part of a rebuild that blocks: it reads the statement's rows, and reruns the statement piece by piece.

use std::ops::Range;
use std::sync::Arc;

use surmise_dataflow::kept::Limits;
use surmise_dataflow::{Allowance, DeadLetterReason, NodeError, Rerun};
use surmise_engine::{Budget, Row, Statement};
use surmise_event::Timestamp;
use surmise_log::Topic;

use super::comparison::Comparison;
use super::scope::Scope;
use super::{CELL_TIMEOUT, POLL_INTERVAL, RebuildError};
use crate::clock::now;
use crate::shared::Shared;

/// Each emitted row that is compared takes about 100 bytes of memory.
const MAX_COMPARED_ROWS: usize = 2_000_000;

pub(super) struct Job {
    shared: Arc<Shared>,
    statement: Arc<Statement>,
    pub(super) rerun: Rerun,
    comparison: Comparison,
    /// How many events the rerun has found too far out of order to take.
    pub(super) late: u64,
}

impl Job {
    /// Reads the statement's rows before the offset `output_end`, and prepares the rerun.
    pub(super) fn new(
        shared: Arc<Shared>,
        program: &[Arc<Statement>],
        scope: &Scope,
        until: Timestamp,
        output_end: u64,
    ) -> Result<Self, RebuildError> {
        let statement = program[program.len() - 1].clone();
        let mut comparison = Comparison::new(scope.from..until);
        read_rows(&shared, &statement, 0..output_end, |offset, json| {
            comparison.add_emitted(offset, json);
            comparison.emitted_count() <= MAX_COMPARED_ROWS
        })?;
        if comparison.emitted_count() > MAX_COMPARED_ROWS {
            return Err(RebuildError::Refused(format!(
                "it has more than {MAX_COMPARED_ROWS} rows since then; choose a later time"
            )));
        }
        let settings = &shared.settings;
        // One engine holds the keys of every shard.
        let budget =
            Budget { runs: settings.budget.runs.saturating_mul(shared.grid().shards as usize), ..settings.budget };
        let ranges = |stream: &Statement, as_events| {
            Ok(scope.offsets[&stream.id]
                .iter()
                .map(|[kept, needed]| if as_events { needed } else { kept }.clone())
                .collect())
        };
        let limits = Limits::of_whole(now().plus(settings.max_future), 4 * settings.max_waiting_events as u64);
        let allowance = Allowance::new(&shared.resources);
        let mut engine = allowance.engine(budget);
        engine.leave_partitions_open();
        let rerun = Rerun::new(program, engine, &ranges, limits, Some(shared.log.capabilities()), &settings.schemas);
        let mut rerun = rerun.map_err(NodeError::from)?;
        rerun.allowance = Some(allowance);
        Ok(Self { rerun, shared, statement, comparison, late: 0 })
    }

    /// Returns some of the missed rows, and whether the rerun has ended.
    pub(super) fn step(&mut self) -> Result<(Vec<Row>, bool), RebuildError> {
        let Self { shared, statement, rerun, comparison, late } = self;
        let mut missed = Vec::new();
        let (mut overrun, mut loss) = (None, None);
        let has_ended = rerun.step(
            &|stream, partition, offsets| shared.read_kept(stream, partition, offsets),
            &mut |output, floor| {
                output
                    .rows
                    .drain(..)
                    .filter(|row| row.statement.id == statement.id)
                    .for_each(|row| comparison.add_rerun(row));
                comparison.take_missed(floor.lagged_by(statement.lag()), &mut missed);
                overrun = output
                    .suspended
                    .pop()
                    .map(|(it, cause)| format!("`{}` exceeds its budget: {cause}", it.name()))
                    .or(overrun.take());
            },
            &mut |problem| match problem.reason {
                DeadLetterReason::Lost => {
                    loss = Some(format!("retention has removed events of `{}` meanwhile", problem.stream.name()))
                }
                reason => *late += u64::from(reason == DeadLetterReason::Late),
            },
        )?;
        if has_ended {
            comparison.take_missed(Timestamp::END, &mut missed);
        }
        overrun.or(loss).map_or(Ok((missed, has_ended)), |cause| Err(RebuildError::Refused(cause)))
    }

    /// Passes on each emitted row before the offset `end` that the rerun has not given.
    pub(super) fn list_outdated(self, end: u64, mut on_row: impl FnMut(&[u8])) -> Result<(), NodeError> {
        let mut offsets = self.comparison.unmatched();
        offsets.retain(|&offset| offset < end);
        let range = offsets.first().zip(offsets.last()).map_or(0..0, |(&first, &last)| first..last + 1);
        read_rows(&self.shared, &self.statement, range, |offset, json| {
            if offsets.binary_search(&offset).is_ok() {
                on_row(json);
            }
            true
        })
    }
}

/// Passes each of the statement's kept rows at these offsets to `on_row`, until that returns false. Blocks on the log.
fn read_rows(
    shared: &Shared,
    statement: &Statement,
    offsets: Range<u64>,
    mut on_row: impl FnMut(u64, &[u8]) -> bool,
) -> Result<(), NodeError> {
    let deadline = std::time::Instant::now() + CELL_TIMEOUT;
    let mut next = offsets.start;
    while next < offsets.end {
        let fetched = shared.log.read(&Topic::Output(statement.id.0), next, 4 << 20)?;
        if !fetched.records().take_while(|row| row.offset < offsets.end).all(|row| on_row(row.offset, row.bytes)) {
            break;
        }
        let reached = fetched.next_offset.max(fetched.retained.start);
        if reached <= next {
            if std::time::Instant::now() > deadline {
                return Err(NodeError::Unavailable("an open transaction hides the statement's rows".to_owned()));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        next = next.max(reached);
    }
    Ok(())
}
