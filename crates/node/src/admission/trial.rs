//! Runs new statements over a sample in an engine of their own, to see what they cost.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Budget, Change, Engine, Marks, Output, Overrun, Statement};
use surmise_event::{Event, Timestamp};

const LONGEST: Duration = Duration::from_millis(500);
/// One that passes this is taken to go on to its real budget.
const MOST: usize = 100_000;
const EVENTS_IN_A_STEP: usize = 16;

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
    let Some([first, middle, last]) = run(all, new, events, budget) else {
        return Cost { seconds_an_event: 0.0, held: 0.0 };
    };
    let ids = BTreeSet::from_iter(new.iter().map(|statement| statement.id));
    let old =
        Change::of(all.version, all.added.iter().filter(|statement| !ids.contains(&statement.id)).cloned().collect());
    let pace = |from: Standing, to: Standing| (to.spent - from.spent).as_secs_f64() / (to.events - from.events) as f64;
    let before = run(&old, &[], &events[..last.events], budget).map_or(0.0, |[_, middle, last]| pace(middle, last));

    let queries = || new.iter().filter_map(|statement| statement.query());
    let unfilled =
        queries().map(|query| query.reach().seconds()).fold(0.0, f64::max) - last.time.since(first.time).seconds();
    let growth = (last.held - middle.held) / last.time.since(middle.time).seconds();
    let more = if growth.is_finite() { growth.max(0.0) * unfilled.max(0.0) } else { 0.0 };
    let most = queries().map(|query| budget.within(query.allowance()).runs as f64).sum::<f64>();
    Cost { seconds_an_event: (pace(middle, last) - before).max(0.0), held: (last.held + more).min(most) }
}

/// The standings at the start, about halfway and at the end. `None` if there are no events.
fn run(all: &Change, new: &[Arc<Statement>], events: &[Event], budget: Budget) -> Option<[Standing; 3]> {
    let mut engine = Engine::new(Budget { runs: budget.runs.min(MOST), rows: budget.rows.min(MOST) });
    let (mut output, mut json) = (Output::default(), Vec::new());
    engine.apply(all, &mut output);
    let sources: Vec<_> =
        all.added.iter().filter(|statement| statement.source().is_some()).map(|source| source.id).collect();
    let mut standing = Standing { events: 0, spent: Duration::ZERO, time: events.first()?.time(), held: 0.0 };
    let mut past = vec![standing];
    for (step, number) in events.chunks(EVENTS_IN_A_STEP).zip(1_usize..) {
        let begun = Instant::now();
        step.iter().for_each(|event| engine.push(event.clone(), &mut output));
        (standing.events, standing.time) = (standing.events + step.len(), step[step.len() - 1].time());
        let mark =
            if standing.events == events.len() { Timestamp::just_after(standing.time.micros()) } else { standing.time };
        let mut advance = engine.begin_advance(&Marks::of_sources(sources.iter().map(|&id| (id, mark)).collect()));
        let is_cut_short = loop {
            let is_done = engine.continue_advance(&mut advance, &mut output).is_none();
            for row in output.rows.drain(..) {
                json.clear();
                row.write_json(&mut json);
            }
            let is_late = standing.spent + begun.elapsed() > LONGEST;
            if is_done || is_late {
                break is_late || output.suspended.iter().any(|(statement, _)| statement.version == all.version);
            }
        };
        standing.spent += begun.elapsed();
        let is_last = is_cut_short || standing.events == events.len();
        if is_last || number.is_power_of_two() {
            let overflowed = output
                .suspended
                .iter()
                .filter(|(it, overrun)| it.version == all.version && matches!(overrun, Overrun::Runs(_)));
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
