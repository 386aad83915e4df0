//! Compares `JOIN` with a baseline that probes every pair which the lengths of the delays allow, on the three classes
//! of workload in the Ptmon thesis.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use fastrand::Rng;
use surmise_event::{Event, EventDelay, Key, Value};
use surmise_lang::plan::Query;
use surmise_prob::round_probability;
use surmise_ptmon::Joiner;

use super::{event, query};
use crate::bench::Bench;
use crate::figures::{at_most, median, ratio, three_digits};
use crate::report::{Report, Table};
use crate::usage::own_cpu_seconds;

const MEAN_MICROS_BETWEEN_EVENTS: f64 = 5_000.0;
const MAX_GROWTH: f64 = 1.1;

/// A class of workload, which sets the number and the size of the delays' histograms.
#[derive(Clone, Copy)]
struct WorkloadClass {
    name: &'static str,
    mean_buckets: usize,
    max_delay_millis: i64,
    /// The number of different histograms in each stream.
    templates: usize,
}

const CLASSES: [WorkloadClass; 3] = [
    WorkloadClass { name: "small", mean_buckets: 5, max_delay_millis: 500, templates: 100 },
    WorkloadClass { name: "med", mean_buckets: 10, max_delay_millis: 1_000, templates: 500 },
    WorkloadClass { name: "large", mean_buckets: 20, max_delay_millis: 1_500, templates: 1_000 },
];

impl WorkloadClass {
    /// A random histogram, as the text of its buckets.
    fn histogram(self, rng: &mut Rng) -> String {
        let count = rng.usize(self.mean_buckets.div_ceil(2)..=self.mean_buckets * 3 / 2);
        let length = rng.i64(self.max_delay_millis / 5..=self.max_delay_millis);
        // The buckets' probabilities are the gaps between these cuts, in thousandths.
        let mut cuts: Vec<_> = (1..count).map(|_| rng.u32(..=1_000)).chain([0, 1_000]).collect();
        cuts.sort_unstable();
        let end = |bucket: usize| length * bucket as i64 / count as i64;
        let bucket = |at| format!("{}ms TO {}ms = {}", end(at), end(at + 1), f64::from(cuts[at + 1] - cuts[at]) / 1e3);
        (0..count).map(bucket).collect::<Vec<_>>().join(", ")
    }

    /// Returns the join's query, and a sequence of `count` events twice in a row. If `is_declared`, the streams declare
    /// the histograms and each event names one. Otherwise each event carries its own.
    fn workload(self, is_declared: bool, window_millis: i64, count: usize) -> Result<(Query, Vec<Event>)> {
        let rng = &mut Rng::with_seed(3);
        let templates = [(); 2].map(|()| (0..self.templates).map(|_| self.histogram(rng)).collect::<Vec<_>>());
        let [first, second] = templates.each_ref().map(|histograms| {
            if is_declared {
                let listed: Vec<_> =
                    histograms.iter().enumerate().map(|(x, text)| format!("{x} = HISTOGRAM({text})")).collect();
                format!("BY x ({}), x INT", listed.join(", "))
            } else {
                format!("HISTOGRAM(x BETWEEN 0s AND {}ms), x TEXT", self.max_delay_millis)
            }
        });
        let query = query(&format!(
            "CREATE STREAM a (ts TIMESTAMP DELAY {first}); CREATE STREAM b (ts TIMESTAMP DELAY {second});
             CREATE SUBSCRIPTION j AS SELECT a.x FROM a JOIN b WITHIN {window_millis}ms CONFIDENCE 0.8"
        ))?;
        let mut events = Vec::new();
        let mut time = 0;
        for mut rng in [rng.clone(), rng.clone()] {
            events.extend((0..count).map(|_| {
                let side = rng.usize(..2);
                let x = rng.usize(..self.templates);
                time += (-(1.0 - rng.f64()).ln() * MEAN_MICROS_BETWEEN_EVENTS) as i64;
                event(
                    side,
                    time,
                    if is_declared { Value::Int(x as i64) } else { Value::Text(templates[side][x].as_str().into()) },
                )
            }));
        }
        Ok((query, events))
    }
}

#[derive(Clone, Copy, Default)]
struct JoinCounts {
    /// The pairs that joined.
    pairs: u64,
    /// The pairs whose probability was computed.
    probed: u64,
    compared: u64,
}

/// The thesis's baseline. It holds each side's events as their times in microseconds, with their delays.
#[derive(Default)]
struct BaselineJoin([VecDeque<(i64, EventDelay)>; 2]);

impl BaselineJoin {
    /// Probes every held event of the other side that is within reach, and then holds the event.
    fn process(&mut self, query: &Query, max_delay: i64, event: &Event, work: &mut JoinCounts) {
        let side = event.stream().0 as usize;
        let time = event.time().micros();
        let window = query.within.micros();
        let [own, other] = [side, 1 - side].map(|side| query.template.patterns[side].members[0].delay());
        let delay = own.of(event.values()).expect("the events are within their bounds");
        while self.0[1 - side].pop_front_if(|(held, _)| time - *held > window + max_delay).is_some() {}
        let reach = window + own.shape(&delay).support()[1] as i64;
        for (held, held_delay) in self.0[1 - side].iter().rev().take_while(|(held, _)| time - held <= reach) {
            let probability = other.shape(held_delay).probability_within(own.shape(&delay), time - held, window, 0.0);
            work.pairs += u64::from(round_probability(probability.unwrap_or(0.0)) >= query.confidence);
            work.probed += 1;
        }
        self.0[side].push_back((time, delay));
    }
}

/// Averages per event over the second half of the events, by when the buffers are full and the tables are built.
struct Figures {
    pairs: f64,
    baseline_probed: f64,
    probed: f64,
    compared: f64,
    baseline_micros: f64,
    micros: f64,
    speed_up: f64,
    /// How much longer the first half took, which is the time spent building tables.
    preparing_seconds: f64,
}

/// Times Surmise's join and the baseline, and checks that they find the same number of pairs.
fn compare(bench: &Bench, class: WorkloadClass, is_declared: bool, window_millis: i64) -> Result<Figures> {
    let count = bench.full_or_quick(50_000, 5_000);
    let class = WorkloadClass { templates: bench.full_or_quick(class.templates, class.templates / 5), ..class };
    let (query, events) = class.workload(is_declared, window_millis, count)?;
    let (first, second) = events.split_at(count);
    let mut ours = JoinCounts::default();
    let mut theirs = JoinCounts::default();
    let mut preparing = Vec::new();
    let mut warm = Vec::new();
    let mut baseline_seconds = Vec::new();
    for _ in 0..bench.rounds(3) {
        let mut joiner = Joiner::default();
        let mut baseline = BaselineJoin::default();
        let mut join = |events: &[Event]| {
            let before = joiner.counts();
            let mut pairs = 0;
            for event in events {
                joiner.process(&query, &Key::new(), event.stream().0 as usize, event, 1.0, &mut |_| pairs += 1);
            }
            let after = joiner.counts();
            Ok(JoinCounts { pairs, probed: after.probed - before.probed, compared: after.compared - before.compared })
        };
        let mut probe_all = |events: &[Event]| {
            let mut work = JoinCounts::default();
            for event in events {
                baseline.process(&query, class.max_delay_millis * 1_000, event, &mut work);
            }
            Ok(work)
        };
        let (cold_seconds, _) = own_cpu_seconds(|| join(first))?;
        let (warm_seconds, our_counts) = own_cpu_seconds(|| join(second))?;
        // The first half only fills the baseline's buffers.
        probe_all(first)?;
        let (probing_seconds, their_counts) = own_cpu_seconds(|| probe_all(second))?;
        ours = our_counts;
        theirs = their_counts;
        ensure!(ours.pairs == theirs.pairs, "{} pairs, but {} by probing all", ours.pairs, theirs.pairs);
        preparing.push((cold_seconds - warm_seconds).max(0.0));
        warm.push(warm_seconds);
        baseline_seconds.push(probing_seconds);
    }

    let per_event = |total: u64| total as f64 / count as f64;
    Ok(Figures {
        pairs: per_event(ours.pairs),
        baseline_probed: per_event(theirs.probed),
        probed: per_event(ours.probed),
        compared: per_event(ours.compared),
        speed_up: ratio(&baseline_seconds, &warm),
        baseline_micros: median(baseline_seconds) * 1e6 / count as f64,
        micros: median(warm) * 1e6 / count as f64,
        preparing_seconds: median(preparing),
    })
}

const HEADERS: [&str; 7] = ["Pairs", "Baseline's probes", "Probes", "Compared", "Baseline, µs", "Surmise, µs", "Ratio"];

impl Figures {
    /// A line of a table: the figures under `HEADERS`, between the cells `first` and `last`.
    fn cells(&self, first: &str, last: String) -> Vec<String> {
        let counts = [self.pairs, self.baseline_probed, self.probed, self.compared];
        let figures = counts.into_iter().chain([self.baseline_micros, self.micros, self.speed_up]).map(three_digits);
        [first.to_owned()].into_iter().chain(figures).chain([last]).collect()
    }
}

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    if !bench.workloads.is_empty() {
        return Ok(Report::default());
    }
    let mut classes = Table::new(&[&["Class, histograms"][..], &HEADERS, &["Tables, s"]].concat());
    for (is_declared, class) in
        [true, false].into_iter().flat_map(|is_declared| CLASSES.map(|class| (is_declared, class)))
    {
        let name = format!("{}, {}", class.name, if is_declared { "declared" } else { "with each event" });
        let figures = compare(bench, class, is_declared, 2_000)?;
        classes.row(
            &name,
            figures.cells(&name, if is_declared { three_digits(figures.preparing_seconds) } else { String::new() }),
        );
    }
    let mut windows = Table::new(&[&["`WITHIN`"][..], &HEADERS, &["Probes against 1 s"]].concat());
    let mut probes_at_1s = None;
    for seconds in [1, 2, 4, 8, 16] {
        let figures = compare(bench, CLASSES[1], true, seconds * 1_000)?;
        let growth = figures.probed / *probes_at_1s.get_or_insert(figures.probed);
        windows.row(
            seconds,
            figures.cells(&format!("{seconds} s"), format!("{growth:.2} ({})", at_most(MAX_GROWTH, growth))),
        );
    }
    Ok(Report::default().table("join", classes).table("join-window", windows))
}
