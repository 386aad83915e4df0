//! Measures how soon a `TIMING` reports a violation, beside two baselines: a fixed timeout, and waiting for the events.

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use surmise_event::{Duration, Event, Key, Timestamp, Value};
use surmise_lang::plan::{Constraint, Member, Output, Query};
use surmise_prob::{DelayDistribution, DelayFamily};
use surmise_ptmon::{InstanceVerdict, TimingMonitor, Verdict};

use super::{event, query};
use crate::bench::Bench;
use crate::figures::{three_digits, with_commas};
use crate::report::{Report, Table};

const MS: i64 = 1_000;
/// A fixed timeout covers a delay's whole distribution, except for this much probability at either end.
const TAIL: f64 = 0.001;

/// A `TIMING`, and the way in which its events are drawn.
struct Case {
    name: &'static str,
    /// The `DELAY` clause of each role's stream, and its column `x`. That column is either a sensor's number, 1 or 2,
    /// or a spread of 1 to 50 ms.
    delays: &'static [&'static str],
    constraints: &'static str,
    /// Each role is detected at a uniformly random time from 0 up to this many milliseconds.
    max_detection_millis: &'static [i64],
}

const GAUSSIAN_BY_EVENT: &str = "GAUSSIAN(x BETWEEN 1ms AND 50ms, 1.96), x DURATION";
const HISTOGRAM_BY_SENSOR: &str = "BY x (1 = HISTOGRAM(0ms TO 10ms = 0.6, 10ms TO 20ms = 0.3, 20ms TO 40ms = 0.1),
    2 = HISTOGRAM(0ms TO 10ms = 0.15, 10ms TO 20ms = 0.4, 20ms TO 30ms = 0.3, 30ms TO 40ms = 0.15)), x INT";
const FIXED_GAUSSIAN: &str = "GAUSSIAN(5ms, 1.96), x INT";

const CASES: [Case; 4] = [
    Case {
        name: "Gaussian, 1 to 50 ms; `b <= a + 120ms`",
        delays: &[GAUSSIAN_BY_EVENT; 2],
        constraints: "ab: b <= a + 120ms CONFIDENCE 0.8",
        max_detection_millis: &[0, 480],
    },
    Case {
        name: "Two histograms of 40 ms; `b <= a + 50ms`",
        delays: &[HISTOGRAM_BY_SENSOR; 2],
        constraints: "ab: b <= a + 50ms CONFIDENCE 0.8",
        max_detection_millis: &[0, 200],
    },
    Case {
        name: "Uniform, 60 and 120 ms; `b <= a + 180ms`",
        delays: &["UNIFORM(60ms), x INT", "UNIFORM(120ms), x INT"],
        constraints: "ab: b <= a + 180ms CONFIDENCE 0.75",
        max_detection_millis: &[0, 720],
    },
    Case {
        name: "Gaussian, 5 ms; `b <= a + 100ms`, `c <= b - 90ms`",
        delays: &[FIXED_GAUSSIAN; 3],
        constraints: "ab: b <= a + 100ms CONFIDENCE 0.8, bc: c <= b - 90ms CONFIDENCE 0.4",
        max_detection_millis: &[0, 400, 40],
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
        let query = case.query()?;
        let rng = &mut Rng::with_seed(2);
        let Output::Timing(timing) = &query.template.output else { bail!("{} is no TIMING", case.name) };
        let roles = &query.template.patterns[0].members;
        let timeouts: Vec<_> = timing.constraints.iter().map(|constraint| fixed_timeout(constraint, roles)).collect();
        let mut violated = 0.0;
        let mut false_alarms = 0.0;
        let mut totals = [0.0; 3];
        for _ in 0..bench.full_or_quick(100_000, 2_000) {
            let events = case.events(rng);
            let by_waiting = timing
                .constraints
                .iter()
                .filter_map(|constraint| violation_time_by_waiting(constraint, roles, &events))
                .min();
            let by_timeout = timing.constraints.iter().zip(&timeouts).filter_map(|(constraint, timeout)| {
                let [from, to] = [constraint.from, constraint.to].map(|role| events[role].time().micros());
                Some((from + timeout).max(from)).filter(|&due| due < to)
            });
            match (reported_violation_time(&query, &events), by_waiting) {
                (Some(ours), Some(by_waiting)) => {
                    let times = [ours, by_timeout.fold(by_waiting, i64::min), by_waiting];
                    for (total, time) in totals.iter_mut().zip(times) {
                        *total += time as f64 / MS as f64;
                    }
                    violated += 1.0;
                }
                (Some(_), None) => false_alarms += 1.0,
                (None, by_waiting) => ensure!(by_waiting.is_none(), "a violation of {} was missed", case.name),
            }
        }
        let means = totals.map(|total| three_digits(total / violated));
        table.row(
            case.name,
            [case.name.to_owned(), with_commas(violated)].into_iter().chain(means).chain([with_commas(false_alarms)]),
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

    /// Draws one event for each role.
    fn events(&self, rng: &mut Rng) -> Vec<Event> {
        let of_role = |(role, (delay, max_detection_millis)): (usize, (&&str, &i64))| {
            let spread = Value::Duration(Duration::from_micros(rng.i64(MS..=50 * MS)));
            let value = if *delay == GAUSSIAN_BY_EVENT { spread } else { Value::Int(rng.i64(1..=2)) };
            event(role, rng.i64(0..=max_detection_millis * MS), value)
        };
        self.delays.iter().zip(self.max_detection_millis).enumerate().map(of_role).collect()
    }
}

/// The time at which the monitor reports a violation for these events, if it does.
fn reported_violation_time(query: &Query, events: &[Event]) -> Option<i64> {
    let mut monitor = TimingMonitor::default();
    let mut ordered = events.to_vec();
    let mut time = None;
    let mut record = |judgement: InstanceVerdict<'_>| {
        time = matches!(judgement.verdict, Verdict::Violated { .. }).then_some(judgement.time.micros());
    };
    ordered.sort_by_key(|event| *event.order());
    for event in &ordered {
        monitor.process(query, &Key::new(), event.stream().0 as usize, event, &mut record);
    }
    monitor.advance(query, Timestamp::END, &mut record);
    time
}

/// The time at which both of the constraint's events have been detected, if they violate it.
fn violation_time_by_waiting(constraint: &Constraint, roles: &[Member], events: &[Event]) -> Option<i64> {
    let [(from_time, from_delay), (to_time, to_delay)] = [constraint.from, constraint.to].map(|role| {
        let delay = roles[role].delay();
        let own = delay.of(events[role].values()).expect("the events are within their bounds");
        (events[role].time().micros(), delay.shape(&own).clone())
    });
    let holds = from_delay.is_no_earlier(&to_delay, to_time - from_time - constraint.slack, constraint.confidence);
    (!holds).then_some(from_time.max(to_time))
}

/// The constraint's length, plus the maximum delay of its second event, minus the minimum delay of its first.
fn fixed_timeout(constraint: &Constraint, roles: &[Member]) -> i64 {
    let [from, to] = [constraint.from, constraint.to].map(|role| &roles[role].delay().families);
    let no_delay = [DelayFamily::Fixed(DelayDistribution::Exact(0.0))];
    let minus_min_delay = from.iter().map(|family| family.violation_window(&no_delay, TAIL).max).max().unwrap_or(0);
    constraint.slack + DelayDistribution::Exact(0.0).violation_time(to, TAIL) + minus_min_delay
}
