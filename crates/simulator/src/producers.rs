//! Scenarios in which ordinary producers publish for two minutes, which show what the rules of live time lose and how
//! long they wait.

use fastrand::Rng;
use surmise_engine::Grid;
use surmise_event::Duration;

use crate::scenario::{Action, Ending, OF_ONE_STREAM, OF_SEVERAL_INPUTS, SEEN, Scenario, create_stream};

const SECOND: u64 = 1_000_000;
const DURATION: u64 = 120 * SECOND;
/// Longer than any wait, so that a row's delay does not depend on when the scenario ends.
const QUIET: u64 = 130 * SECOND;
const DAY: u64 = 86_400 * SECOND;

/// How the producers of a scenario behave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Producers {
    /// Each sends every event at once.
    Steady,
    /// Each uploads what it has every 2 to 10 seconds.
    Batching,
    /// Each has a partition to itself, and twice stalls for up to 20 seconds.
    Stalling,
    /// Their clocks are up to a minute apart.
    Skewed,
    /// Each stream's history is published in parts, a stream at a time, with pauses of up to 10 seconds.
    History,
    /// As `Stalling`, but in partitions where others go on. Nothing shows the first such stall coming.
    Straggling,
}

impl Producers {
    /// The kinds of which no event may be late with the default options.
    pub const ORDINARY: [Self; 5] = [Self::Steady, Self::Batching, Self::Stalling, Self::Skewed, Self::History];

    /// For each event of one producer: when it is sent, and its time, in microseconds since the start.
    fn events(self, stream_index: u64, rng: &mut Rng) -> Vec<(u64, i64)> {
        let interval = rng.u64(SECOND / 5..SECOND);
        let period = rng.u64(2 * SECOND..=10 * SECOND);
        let skew = rng.u64(..=60 * SECOND);
        let stalls = [10, 65].map(|earliest| {
            let start = rng.u64(earliest * SECOND..(earliest + 30) * SECOND);
            start..start + rng.u64(5 * SECOND..=20 * SECOND)
        });
        let made = (rng.u64(..interval)..DURATION - 10 * SECOND).step_by(interval as usize);
        let event = |made: u64| match self {
            Self::Steady => (made, made as i64),
            Self::Batching => (made.next_multiple_of(period), made as i64),
            Self::Stalling | Self::Straggling => {
                (stalls.iter().find(|stall| stall.contains(&made)).map_or(made, |stall| stall.end), made as i64)
            }
            Self::Skewed => (made, made as i64 - skew as i64),
            Self::History => {
                let part = made / (DURATION / 2);
                ((2 * stream_index + part) * period.min(9 * SECOND), 60 * made as i64 - DAY as i64)
            }
        };
        made.map(event).collect()
    }
}

impl Scenario {
    /// Plays the actions, with no faults, on a stream `s` of this many partitions and a stream `t` of one. `options` is
    /// their `WITH` clause.
    pub(crate) fn live(partitions: u32, options: &str, actions: Vec<(u64, Action)>, rng: &mut Rng) -> Self {
        let streams = vec![("s", partitions), ("t", 1)];
        Self {
            grid: Grid { shards: rng.u32(1..=2), statement_groups: 1 },
            node_count: rng.usize(1..=2),
            is_calm: true,
            has_faults: false,
            duration: DURATION,
            quiet: QUIET,
            ending: Ending::Completion,
            min_waiting_limit: 1_000_000,
            max_future: Duration::from_secs(3_600),
            program: String::from_iter(streams.iter().map(|(name, _)| create_stream(name, options))) + SEEN,
            streams,
            prelude: Vec::new(),
            actions,
        }
    }

    pub(crate) fn of_producers(kind: Producers, options: &str, has_faults: bool, rng: &mut Rng) -> Self {
        let mut scenario = Self { has_faults, ..Self::live(rng.u32(1..=3), options, Vec::new(), rng) };
        let Self { program, streams, actions, .. } = &mut scenario;
        program.push_str(OF_SEVERAL_INPUTS[2]);
        program.extend(OF_ONE_STREAM.into_iter().filter(|_| rng.u8(..3) == 0));
        program.extend([0, 1, 3, 4].map(|index| OF_SEVERAL_INPUTS[index]).into_iter().filter(|_| rng.u8(..3) == 0));
        let producers_per_partition = if matches!(kind, Producers::Stalling | Producers::History) { 1 } else { 2 };
        for (index, &mut (stream, partitions)) in (0..).zip(streams) {
            for partition in (0..partitions).flat_map(|partition| vec![partition; producers_per_partition]) {
                for together in kind.events(index, rng).chunk_by(|a, b| a.0 == b.0) {
                    let sent = together[0].0;
                    let events = together.iter().map(|(_, time)| Some(time - sent as i64)).collect();
                    actions.push((sent, Action::Publish { stream, partition: Some(partition), events }));
                }
            }
        }
        scenario
    }
}
