//! Estimates the time and state that new statements will cost, by running them over a sample in a temporary engine.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_dataflow::Allowance;
use surmise_engine::{Budget, Change, FeedOrder, Output, Overrun, Row, Statement};
use surmise_event::{Event, Timestamp};
use surmise_lang::plan::{self, Query};
use surmise_runtime::Driver;

use crate::timed_run::advance_to_watermark;

/// A run over the sample ends after this long.
const TIME_LIMIT: Duration = Duration::from_millis(500);
/// Caps each statement's budget here. A statement that exceeds the cap on runs is assumed to use its whole real budget.
const MAX_BUDGET: usize = 100_000;
/// The estimate stops early when all its statements together have more partial matches and rows than this.
const MAX_TOTAL_SIZE: usize = 3 * MAX_BUDGET;
/// How long a statement is assumed to grow if it never forgets a key.
const HORIZON_SECONDS: f64 = 3_600.0;
/// Growth counts as steady if its rate in the second half of the sample is at least this fraction of that in the first.
const STEADY_GROWTH_RATIO: f64 = 0.85;
const EVENTS_PER_STEP: usize = 16;

/// The estimated cost of some statements.
#[derive(Default)]
pub(super) struct Cost {
    pub(super) seconds_per_event: f64,
    /// How many partial matches, windows and keys the statements will hold once their longest time limit has elapsed.
    pub(super) state_size: f64,
}

/// The totals of a run after its first `events` events.
#[derive(Clone, Copy)]
struct Measurement {
    events: usize,
    /// The wall-clock time that the events took.
    spent: Duration,
    /// The event time of the latest event.
    time: Timestamp,
    state_size: f64,
}

/// Estimates the cost of the `new` statements. `all` also has the statements that they read, which already run, so
/// their cost is measured separately and subtracted.
pub(super) fn cost(
    all: &Change,
    new: &[Arc<Statement>],
    events: &[Event],
    budget: Budget,
    allowance: &Allowance,
) -> Cost {
    let Some([first, middle, last]) = run(all, new, events, budget, allowance) else { return Cost::default() };
    let ids = BTreeSet::from_iter(new.iter().map(|statement| statement.id));
    let old =
        Change::of(all.version, all.added.iter().filter(|statement| !ids.contains(&statement.id)).cloned().collect());
    let seconds_per_event_between =
        |from: Measurement, to: Measurement| (to.spent - from.spent).as_secs_f64() / (to.events - from.events) as f64;
    let old_cost = run(&old, &[], &events[..last.events], budget, allowance)
        .map_or(0.0, |[_, middle, last]| seconds_per_event_between(middle, last));

    let queries = || new.iter().filter_map(|statement| statement.query());
    let seconds_left = queries().map(seconds_to_fill).fold(0.0, f64::max) - last.time.since(first.time).seconds();
    let more = growth([first, middle, last], seconds_left.max(0.0));
    let max_runs = queries().map(|query| budget.limited_by(query.budget()).runs as f64).sum::<f64>();
    Cost {
        seconds_per_event: (seconds_per_event_between(middle, last) - old_cost).max(0.0),
        state_size: (last.state_size + more).min(max_runs),
    }
}

/// The seconds of event time for which a query's state keeps growing.
fn seconds_to_fill(query: &Query) -> f64 {
    match query.template.output {
        plan::Output::Join(_) => query.within.seconds(),
        _ => Some(query.max_row_delay().seconds()).filter(|&seconds| seconds > 0.0).unwrap_or(HORIZON_SECONDS),
    }
}

/// Extrapolates how much the state grows in `seconds` more. Growth that has slowed, as when most keys have been seen,
/// is assumed to decay exponentially.
fn growth([first, middle, last]: [Measurement; 3], seconds: f64) -> f64 {
    let spans = [(first, middle), (middle, last)];
    let [early, late] = spans.map(|(from, to)| (to.state_size - from.state_size) / (to.events - from.events) as f64);
    let since_middle = (last.events - middle.events) as f64;
    let events_per_second = last.events as f64 / last.time.since(first.time).seconds();
    let events = seconds * events_per_second;
    let decay = (early / late).ln() / (last.events as f64 / 2.0);
    match late {
        _ if late <= 0.0 || !events.is_finite() => 0.0,
        _ if late < STEADY_GROWTH_RATIO * early => {
            late * (-decay * since_middle / 2.0).exp() * -(-decay * events).exp_m1() / decay
        }
        _ => late * events,
    }
}

/// Runs `all` over the events, and returns the measurements at the start, about halfway and at the end. Returns `None`
/// if there are no events.
fn run(
    all: &Change,
    new: &[Arc<Statement>],
    events: &[Event],
    budget: Budget,
    allowance: &Allowance,
) -> Option<[Measurement; 3]> {
    let mut engine = allowance.engine(Budget { runs: budget.runs.min(MAX_BUDGET), rows: budget.rows.min(MAX_BUDGET) });
    let mut output = Output::default();
    let mut json = Vec::new();
    engine.apply(all, &mut output);
    let mut driver = Driver::new(engine);
    let mut current = Measurement { events: 0, spent: Duration::ZERO, time: events.first()?.time(), state_size: 0.0 };
    let is_new = |statement: &Statement| new.iter().any(|added| added.id == statement.id);
    let mut measurements = vec![current];
    let may_exceed_size_limit = new.len() * MAX_BUDGET > MAX_TOTAL_SIZE;
    let exceeds_size_limit = |driver: &Driver, output: &Output| {
        may_exceed_size_limit && driver.engine().stats().runs + output.rows.len() > MAX_TOTAL_SIZE
    };
    // The size is checked for each event, since one event can double the partial matches.
    let events_per_batch = if may_exceed_size_limit { 1 } else { EVENTS_PER_STEP };
    for (step, number) in events.chunks(EVENTS_PER_STEP).zip(1_usize..) {
        let step_start = Instant::now();
        for batch in step.chunks(events_per_batch) {
            if exceeds_size_limit(&driver, &output) {
                break;
            }
            for event in batch {
                driver.feed_event(event, FeedOrder::InOrder);
                current.events += 1;
                current.time = event.time();
            }
            driver.run_until_idle(&mut output);
        }
        let is_too_large = exceeds_size_limit(&driver, &output);
        let watermark =
            if current.events == events.len() { Timestamp::just_after(current.time.micros()) } else { current.time };
        // Serializing the rows is part of the cost.
        let serialize = |row: Row| {
            json.clear();
            row.write_json(&mut json);
        };
        let deadline = step_start + TIME_LIMIT.saturating_sub(current.spent);
        let is_cut_short =
            !advance_to_watermark((deadline, allowance), &mut driver, all, watermark, &mut output, serialize)
                || output.suspended.iter().any(|(statement, _)| is_new(statement));
        current.spent += step_start.elapsed();
        let is_last = is_cut_short || is_too_large || current.events == events.len();
        if is_last || number.is_power_of_two() {
            let overflowed = output
                .suspended
                .iter()
                .filter(|(statement, overrun)| is_new(statement) && matches!(overrun, Overrun::Runs(_)));
            let full_budgets = overflowed
                .filter_map(|(statement, _)| Some(budget.limited_by(statement.query()?.budget()).runs as f64));
            current.state_size =
                new.iter().map(|statement| driver.engine().state_size(statement.id) as f64).chain(full_budgets).sum();
            measurements.push(current);
        }
        if is_last {
            break;
        }
    }
    Some([measurements[0], *measurements.iter().rfind(|earlier| 2 * earlier.events <= current.events)?, current])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_goes_on_or_levels_off() {
        let in_an_hour = |state_size: fn(f64) -> f64| {
            let measurements = [0, 8_192, 20_000].map(|events| Measurement {
                events,
                spent: Duration::ZERO,
                time: Timestamp::clamped(events as i64 * 1_000),
                state_size: state_size(events as f64),
            });
            measurements[2].state_size + growth(measurements, 3_580.0)
        };
        assert!((in_an_hour(|events| events) / 3.6e6 - 1.0).abs() < 1e-9);
        assert_eq!(in_an_hour(|events| events.min(100.0)), 100.0);
        // This is the number of distinct keys seen, when each event has one of 20,000 at random.
        assert!((in_an_hour(|events| 20_000.0 * -(-events / 20_000.0).exp_m1()) / 20_000.0 - 1.0).abs() < 0.02);
    }
}
