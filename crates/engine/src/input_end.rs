//! Tells each `MATCH_RECOGNIZE` when its input ends, since that ends its partitions.
//!
//! The rows that this decides need a time that no reader has passed, and that is the same on any grid. It is that of
//! the latest event of the statement's sources, plus the time that the statements in between may run on.

use foldhash::HashMap;
use surmise_event::{Batch, Duration, StreamId, Timestamp};
use surmise_lang::limits::MAX_DURATION_DAYS;

use crate::catalog::Statement;
use crate::engine::Engine;
use crate::operator::OperatorState;

/// The time of each source's latest event.
#[derive(Default)]
pub(crate) struct LatestTimes(HashMap<StreamId, Timestamp>);

impl LatestTimes {
    /// Every cell of a file's run is shown each whole batch, including the events that are not its own.
    pub(crate) fn note(&mut self, batch: &Batch) {
        let mut next = 0;
        while next < batch.len() {
            let (header, group) = batch.header_group(next);
            next = group.end;
            let latest = self.0.entry(header.order.stream).or_insert(Timestamp::BEGINNING);
            *latest = group.map(|index| batch.time(index)).fold(*latest, Timestamp::max);
        }
    }
}

impl Engine {
    /// Says that the streams go on after the events that the engine gets, so their end ends no partition.
    pub fn leave_partitions_open(&mut self) {
        self.leaves_partitions_open = true;
    }

    /// Must be called when the watermark of the stage at `index` becomes [`Timestamp::END`].
    pub(crate) fn end_input(&mut self, index: usize) {
        let Some(latest_times) = self.latest_times.as_ref().filter(|_| !self.leaves_partitions_open) else { return };
        let mut run_ons = HashMap::default();
        let statements = self.operators.by_id.values().map(|operator| &operator.statement);
        let ends =
            Vec::from_iter(statements.filter(|it| self.destination(it) == Some(index)).filter_map(|statement| {
                statement.query()?.template.recognition()?;
                let latest = statement.timeline.sources.iter().filter_map(|source| latest_times.0.get(source)).max()?;
                Some((statement.id, latest.plus(self.run_on_of_inputs(statement, &mut run_ons))))
            }));
        for (id, end) in ends {
            if let Some((operator, stage)) = self.operators.by_id.get_mut(&id).zip(self.stages[index].as_mut())
                && let Some(query) = operator.statement.query()
                && let OperatorState::Recognition(recognizer) =
                    &mut **operator.state.get_or_insert_with(|| OperatorState::new(query))
            {
                // An embedding program may have moved time past its last event.
                recognizer.end_input(end.max(stage.watermark));
                stage.timers.set(id, recognizer.next_due());
            }
        }
    }

    /// How long after the sources' last event the statement's inputs may give rows. `known` has earlier results.
    fn run_on_of_inputs(&self, statement: &Statement, known: &mut HashMap<StreamId, Duration>) -> Duration {
        let mut longest = Duration::ZERO;
        for id in statement.inputs() {
            if !known.contains_key(&id)
                && let Some(input) = self.operators.by_id.get(&id).map(|operator| &operator.statement)
                && let Some(query) = input.query()
            {
                let own = query.max_deadline().min(Duration::from_secs(MAX_DURATION_DAYS * 86_400));
                let run_on = own.plus(self.run_on_of_inputs(input, known));
                known.insert(id, run_on);
            }
            longest = longest.max(known.get(&id).copied().unwrap_or_default());
        }
        longest
    }
}
