//! How soon a violation is known: by its violation time, by a fixed timeout, and by waiting for the events.

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use surmise_event::{Duration, Event, Key, Timestamp, Value};
use surmise_lang::plan::{Constraint, Member, Output, Query};
use surmise_prob::{Family, Shape};
use surmise_ptmon::{Judgement, Monitor, Verdict};

use super::{event, query};
use crate::bench::Bench;
use crate::figures::{grouped, rounded};
use crate::report::{Report, Table};

const MS: i64 = 1_000;
/// A fixed timeout allows for all of a delay but this much at either end.
const TAIL: f64 = 0.001;

struct Case {
    name: &'static str,
    /// Of each role's stream, whose column `x` is 1 or 2 for a sensor, or else a spread of 1 to 50 ms.
    delays: &'static [&'static str],
    constraints: &'static str,
    /// The first role is detected at 0, and each other evenly up to this many milliseconds later.
    latest: &'static [i64],
}

const BLURRED: &str = "GAUSSIAN(x BETWEEN 1ms AND 50ms, 1.96), x DURATION";
const SENSORS: &str = "BY x (1 = HISTOGRAM(0ms TO 10ms = 0.6, 10ms TO 20ms = 0.3, 20ms TO 40ms = 0.1),
    2 = HISTOGRAM(0ms TO 10ms = 0.15, 10ms TO 20ms = 0.4, 20ms TO 30ms = 0.3, 30ms TO 40ms = 0.15)), x INT";
const STEADY: &str = "GAUSSIAN(5ms, 1.96), x INT";

const CASES: [Case; 4] = [
    Case {
        name: "Gaussian, 1 to 50 ms; `b <= a + 120ms`",
        delays: &[BLURRED; 2],
        constraints: "ab: b <= a + 120ms CONFIDENCE 0.8",
        latest: &[0, 480],
    },
    Case {
        name: "Two histograms of 40 ms; `b <= a + 50ms`",
        delays: &[SENSORS; 2],
        constraints: "ab: b <= a + 50ms CONFIDENCE 0.8",
        latest: &[0, 200],
    },
    Case {
        name: "Uniform, 60 and 120 ms; `b <= a + 180ms`",
        delays: &["UNIFORM(60ms), x INT", "UNIFORM(120ms), x INT"],
        constraints: "ab: b <= a + 180ms CONFIDENCE 0.75",
        latest: &[0, 720],
    },
    Case {
        name: "Gaussian, 5 ms; `b <= a + 100ms`, `c <= b - 90ms`",
        delays: &[STEADY; 3],
        constraints: "ab: b <= a + 100ms CONFIDENCE 0.8, bc: c <= b - 90ms CONFIDENCE 0.4",
        latest: &[0, 400, 40],
    },
];

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    if !bench.workloads.is_empty() {
        return Ok(Report::default());
    }
    let header =
        ["Delays and constraints", "Violated", "Surmise, ms", "Fixed timeout, ms", "Waiting, ms", "False alarms"];
    let mut table = Table::new(&header);
    for case in &CASES {
        let (query, dice) = (case.query()?, &mut Rng::with_seed(2));
        let Output::Timing(timing) = &query.template.output else { bail!("{} is no TIMING", case.name) };
        let roles = &query.template.patterns[0].members;
        let timeouts: Vec<_> = timing.constraints.iter().map(|constraint| fixed_timeout(constraint, roles)).collect();
        let (mut violated, mut false_alarms, mut totals) = (0.0, 0.0, [0.0; 3]);
        for _ in 0..bench.full_or_quick(100_000, 2_000) {
            let events = case.events(dice);
            let by_waiting =
                timing.constraints.iter().filter_map(|constraint| failure(constraint, roles, &events)).min();
            let by_timeout = timing.constraints.iter().zip(&timeouts).filter_map(|(constraint, timeout)| {
                let [from, to] = [constraint.from, constraint.to].map(|role| events[role].time().micros());
                Some((from + timeout).max(from)).filter(|&due| due < to)
            });
            match (violation(&query, &events), by_waiting) {
                (Some(ours), Some(by_waiting)) => {
                    let times = [ours, by_timeout.fold(by_waiting, i64::min), by_waiting];
                    totals.iter_mut().zip(times).for_each(|(total, time)| *total += time as f64 / MS as f64);
                    violated += 1.0;
                }
                (Some(_), None) => false_alarms += 1.0,
                (None, by_waiting) => ensure!(by_waiting.is_none(), "a violation of {} was missed", case.name),
            }
        }
        let means = totals.map(|total| rounded(total / violated));
        table.row(
            case.name,
            [case.name.to_owned(), grouped(violated)].into_iter().chain(means).chain([grouped(false_alarms)]),
        );
    }
    Ok(Report::default().table("violations", table))
}

impl Case {
    fn query(&self) -> Result<Query> {
        let names = &["a", "b", "c"][..self.delays.len()];
        let stream = |(name, delay)| format!("CREATE STREAM {name} (ts TIMESTAMP DELAY {delay});");
        let streams: String = names.iter().zip(self.delays).map(stream).collect();
        query(&format!("{streams} CREATE TIMING t AS FROM {} WITHIN 1h REQUIRE {}", names.join(", "), self.constraints))
    }

    /// One for each role.
    fn events(&self, dice: &mut Rng) -> Vec<Event> {
        let of_role = |(role, (delay, latest)): (usize, (&&str, &i64))| {
            let spread = Value::Duration(Duration::from_micros(dice.i64(MS..=50 * MS)));
            let value = if *delay == BLURRED { spread } else { Value::Int(dice.i64(1..=2)) };
            event(role, dice.i64(0..=latest * MS), value)
        };
        self.delays.iter().zip(self.latest).enumerate().map(of_role).collect()
    }
}

/// When the monitor reports these events as violated.
fn violation(query: &Query, events: &[Event]) -> Option<i64> {
    let (mut monitor, mut ordered, mut time) = (Monitor::default(), events.to_vec(), None);
    let mut note = |judgement: Judgement<'_>| {
        time = matches!(judgement.verdict, Verdict::Violated { .. }).then_some(judgement.time.micros());
    };
    ordered.sort_by_key(|event| *event.order());
    ordered.iter().for_each(|event| monitor.take(query, &Key::new(), event.stream().0 as usize, event, &mut note));
    monitor.advance(query, Timestamp::END, &mut note);
    time
}

/// When both events are known, if the constraint then fails.
fn failure(constraint: &Constraint, roles: &[Member], events: &[Event]) -> Option<i64> {
    let [from, to] = [constraint.from, constraint.to].map(|role| {
        let delay = roles[role].delay();
        let own = delay.of(events[role].values()).expect("the events are within their bounds");
        (events[role].time().micros(), delay.shape(&own).clone())
    });
    (!from.1.holds(&to.1, to.0 - from.0 - constraint.slack, constraint.confidence)).then_some(from.0.max(to.0))
}

/// The constraint's length, plus the longest delay of its second event, less the shortest of its first.
fn fixed_timeout(constraint: &Constraint, roles: &[Member]) -> i64 {
    let [from, to] = [constraint.from, constraint.to].map(|role| &roles[role].delay().families);
    let at_once = [Family::Fixed(Shape::Exact(0.0))];
    let less_shortest = from.iter().map(|family| family.violation_window(&at_once, TAIL).most).max().unwrap_or(0);
    constraint.slack + Shape::Exact(0.0).violation_time(to, TAIL) + less_shortest
}
