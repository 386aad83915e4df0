//! Runs new statements over a sample in an engine of their own, to see what they cost.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Budget, Change, Engine, Output, Overrun, Row, Statement};
use surmise_event::{Event, Timestamp};
use surmise_lang::plan::{self, Query};

use crate::rehearsal::advance_by;

const LONGEST: Duration = Duration::from_millis(500);
/// One that passes this is taken to go on to its real budget.
const MOST: usize = 100_000;
/// With more partial matches and rows than this, of all its statements, a trial ends.
const MOST_IN_ALL: usize = 3 * MOST;
/// How long a statement is taken to grow if it never forgets a key.
const HORIZON_SECONDS: f64 = 3_600.0;
/// Growth that has kept this much of its pace is taken to be steady.
const STEADY: f64 = 0.85;
const EVENTS_IN_A_STEP: usize = 16;

#[derive(Default)]
pub(super) struct Cost {
    pub(super) seconds_an_event: f64,
    /// Partial matches, windows and keys, once their longest wait has filled up.
    pub(super) held: f64,
}

/// How a trial stood after some of its events.
#[derive(Clone, Copy)]
struct Standing {
    events: usize,
    spent: Duration,
    time: Timestamp,
    held: f64,
}

/// `all` has the new statements and those that they read, which already run and so are not charged.
pub(super) fn cost(all: &Change, new: &[Arc<Statement>], events: &[Event], budget: Budget) -> Cost {
    let Some([first, middle, last]) = run(all, new, events, budget) else { return Cost::default() };
    let ids = BTreeSet::from_iter(new.iter().map(|statement| statement.id));
    let old =
        Change::of(all.version, all.added.iter().filter(|statement| !ids.contains(&statement.id)).cloned().collect());
    let pace = |from: Standing, to: Standing| (to.spent - from.spent).as_secs_f64() / (to.events - from.events) as f64;
    let before = run(&old, &[], &events[..last.events], budget).map_or(0.0, |[_, middle, last]| pace(middle, last));

    let queries = || new.iter().filter_map(|statement| statement.query());
    let unfilled = queries().map(seconds_to_fill).fold(0.0, f64::max) - last.time.since(first.time).seconds();
    let more = growth([first, middle, last], unfilled.max(0.0));
    let most = queries().map(|query| budget.within(query.allowance()).runs as f64).sum::<f64>();
    Cost { seconds_an_event: (pace(middle, last) - before).max(0.0), held: (last.held + more).min(most) }
}

fn seconds_to_fill(query: &Query) -> f64 {
    match query.template.output {
        plan::Output::Join(_) => query.within.seconds(),
        _ => Some(query.reach().seconds()).filter(|&seconds| seconds > 0.0).unwrap_or(HORIZON_SECONDS),
    }
}

/// How much more is held after so long. Growth that has slowed, as when most keys have been seen, goes on slowing.
fn growth([first, middle, last]: [Standing; 3], seconds: f64) -> f64 {
    let spans = [(first, middle), (middle, last)];
    let [early, late] = spans.map(|(from, to)| (to.held - from.held) / (to.events - from.events) as f64);
    let (since_middle, events_a_second) =
        ((last.events - middle.events) as f64, last.events as f64 / last.time.since(first.time).seconds());
    let (events, decay) = (seconds * events_a_second, (early / late).ln() / (last.events as f64 / 2.0));
    match late {
        _ if late <= 0.0 || !events.is_finite() => 0.0,
        _ if late < STEADY * early => late * (-decay * since_middle / 2.0).exp() * -(-decay * events).exp_m1() / decay,
        _ => late * events,
    }
}

/// The standings at the start, about halfway and at the end. `None` if there are no events.
fn run(all: &Change, new: &[Arc<Statement>], events: &[Event], budget: Budget) -> Option<[Standing; 3]> {
    let mut engine = Engine::new(Budget { runs: budget.runs.min(MOST), rows: budget.rows.min(MOST) });
    let (mut output, mut json) = (Output::default(), Vec::new());
    engine.apply(all, &mut output);
    let mut standing = Standing { events: 0, spent: Duration::ZERO, time: events.first()?.time(), held: 0.0 };
    let is_tried = |statement: &Statement| new.iter().any(|tried| tried.id == statement.id);
    let mut past = vec![standing];
    for (step, number) in events.chunks(EVENTS_IN_A_STEP).zip(1_usize..) {
        let begun = Instant::now();
        let is_overgrown = |engine: &Engine, output: &Output| {
            new.len() * MOST > MOST_IN_ALL && engine.load().runs + output.rows.len() > MOST_IN_ALL
        };
        // An explosion doubles with each event.
        for event in step {
            if !is_overgrown(&engine, &output) {
                engine.push_now(event, &mut output);
                (standing.events, standing.time) = (standing.events + 1, event.time());
            }
        }
        let is_too_large = is_overgrown(&engine, &output);
        let mark =
            if standing.events == events.len() { Timestamp::just_after(standing.time.micros()) } else { standing.time };
        let spell = |row: Row| {
            json.clear();
            row.write_json(&mut json);
        };
        let give_up = begun + LONGEST.saturating_sub(standing.spent);
        let is_cut_short = !advance_by(give_up, &mut engine, (all, mark), &mut output, spell)
            || output.suspended.iter().any(|(statement, _)| is_tried(statement));
        standing.spent += begun.elapsed();
        let is_last = is_cut_short || is_too_large || standing.events == events.len();
        if is_last || number.is_power_of_two() {
            let overflowed =
                output.suspended.iter().filter(|(it, overrun)| is_tried(it) && matches!(overrun, Overrun::Runs(_)));
            let at_most = overflowed.filter_map(|(it, _)| Some(budget.within(it.query()?.allowance()).runs as f64));
            standing.held = new.iter().map(|statement| engine.held_by(statement.id) as f64).chain(at_most).sum();
            past.push(standing);
        }
        if is_last {
            break;
        }
    }
    Some([past[0], *past.iter().rfind(|earlier| 2 * earlier.events <= standing.events)?, standing])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_goes_on_or_levels_off() {
        let in_an_hour = |held: fn(f64) -> f64| {
            let standings = [0, 8_192, 20_000].map(|events| Standing {
                events,
                spent: Duration::ZERO,
                time: Timestamp::clamped(events as i64 * 1_000),
                held: held(events as f64),
            });
            standings[2].held + growth(standings, 3_580.0)
        };
        assert!((in_an_hour(|events| events) / 3.6e6 - 1.0).abs() < 1e-9);
        assert_eq!(in_an_hour(|events| events.min(100.0)), 100.0);
        // The keys seen, when each event has one of 20,000 at random.
        assert!((in_an_hour(|events| 20_000.0 * -(-events / 20_000.0).exp_m1()) / 20_000.0 - 1.0).abs() < 0.02);
    }
}
