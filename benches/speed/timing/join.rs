//! `JOIN` against probing every pair that the lengths of the delays allow, on the three classes of the thesis.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use fastrand::Rng;
use surmise_event::{Event, EventDelay, Key, Value};
use surmise_lang::plan::Query;
use surmise_prob::reported;
use surmise_ptmon::Joiner;

use super::{event, query};
use crate::bench::Bench;
use crate::figures::{at_most, median, ratio, rounded};
use crate::report::{Report, Table};
use crate::usage::own_cpu_seconds;

const MEAN_MICROS_BETWEEN_EVENTS: f64 = 5_000.0;
const MOST_GROWTH: f64 = 1.1;

#[derive(Clone, Copy)]
struct Class {
    name: &'static str,
    mean_buckets: usize,
    longest_millis: i64,
    templates: usize,
}

const CLASSES: [Class; 3] = [
    Class { name: "small", mean_buckets: 5, longest_millis: 500, templates: 100 },
    Class { name: "med", mean_buckets: 10, longest_millis: 1_000, templates: 500 },
    Class { name: "large", mean_buckets: 20, longest_millis: 1_500, templates: 1_000 },
];

impl Class {
    fn histogram(self, dice: &mut Rng) -> String {
        let count = dice.usize(self.mean_buckets.div_ceil(2)..=self.mean_buckets * 3 / 2);
        let length = dice.i64(self.longest_millis / 5..=self.longest_millis);
        let mut cuts: Vec<_> = (1..count).map(|_| dice.u32(..=1_000)).chain([0, 1_000]).collect();
        cuts.sort_unstable();
        let end = |bucket: usize| length * bucket as i64 / count as i64;
        let bucket = |at| format!("{}ms TO {}ms = {}", end(at), end(at + 1), f64::from(cuts[at + 1] - cuts[at]) / 1e3);
        (0..count).map(bucket).collect::<Vec<_>>().join(", ")
    }

    /// The join, and the same events twice over, one lot after the other.
    fn workload(self, is_declared: bool, window_millis: i64, count: usize) -> Result<(Query, Vec<Event>)> {
        let dice = &mut Rng::with_seed(3);
        let templates = [(); 2].map(|()| (0..self.templates).map(|_| self.histogram(dice)).collect::<Vec<_>>());
        let [first, second] = templates.each_ref().map(|own| match is_declared {
            true => {
                let listed: Vec<_> =
                    own.iter().enumerate().map(|(x, text)| format!("{x} = HISTOGRAM({text})")).collect();
                format!("BY x ({}), x INT", listed.join(", "))
            }
            false => format!("HISTOGRAM(x BETWEEN 0s AND {}ms), x TEXT", self.longest_millis),
        });
        let query = query(&format!(
            "CREATE STREAM a (ts TIMESTAMP DELAY {first}); CREATE STREAM b (ts TIMESTAMP DELAY {second});
             CREATE SUBSCRIPTION j AS SELECT a.x FROM a JOIN b WITHIN {window_millis}ms CONFIDENCE 0.8"
        ))?;
        let (mut events, mut time) = (Vec::new(), 0);
        for mut dice in [dice.clone(), dice.clone()] {
            events.extend((0..count).map(|_| {
                let (side, x) = (dice.usize(..2), dice.usize(..self.templates));
                time += (-(1.0 - dice.f64()).ln() * MEAN_MICROS_BETWEEN_EVENTS) as i64;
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
struct Work {
    pairs: u64,
    probed: u64,
    compared: u64,
}

/// The thesis's baseline.
#[derive(Default)]
struct ProbeAll([VecDeque<(i64, EventDelay)>; 2]);

impl ProbeAll {
    fn take(&mut self, query: &Query, longest: i64, event: &Event, work: &mut Work) {
        let (side, time, window) = (event.stream().0 as usize, event.time().micros(), query.within.micros());
        let [own, other] = [side, 1 - side].map(|side| query.template.patterns[side].members[0].delay());
        let delay = own.of(event.values()).expect("the events are within their bounds");
        while self.0[1 - side].pop_front_if(|(held, _)| time - *held > window + longest).is_some() {}
        let reach = window + own.shape(&delay).support()[1] as i64;
        for (held, held_delay) in self.0[1 - side].iter().rev().take_while(|(held, _)| time - held <= reach) {
            let chance = other.shape(held_delay).within(own.shape(&delay), time - held, window, 0.0);
            work.pairs += u64::from(reported(chance.unwrap_or(0.0)) >= query.confidence);
            work.probed += 1;
        }
        self.0[side].push_back((time, delay));
    }
}

/// For each event of the second lot, by when the buffers are full and the tables made.
struct Figures {
    pairs: f64,
    baseline_probed: f64,
    probed: f64,
    compared: f64,
    baseline_micros: f64,
    micros: f64,
    speed_up: f64,
    /// How much longer the first lot took.
    preparing_seconds: f64,
}

fn compare(bench: &Bench, class: Class, is_declared: bool, window_millis: i64) -> Result<Figures> {
    let count = bench.full_or_quick(50_000, 5_000);
    let class = Class { templates: bench.full_or_quick(class.templates, class.templates / 5), ..class };
    let (query, events) = class.workload(is_declared, window_millis, count)?;
    let (first, second) = events.split_at(count);
    let (mut ours, mut theirs, mut seconds) = (Work::default(), Work::default(), [const { Vec::new() }; 3]);
    for _ in 0..bench.rounds(3) {
        let (mut joiner, mut baseline) = (Joiner::default(), ProbeAll::default());
        let mut join = |events: &[Event]| {
            let (before, mut pairs) = (joiner.tally(), 0);
            for event in events {
                joiner.take(&query, &Key::new(), event.stream().0 as usize, (event, 1.0), &mut |_| pairs += 1);
            }
            let after = joiner.tally();
            Ok(Work { pairs, probed: after.probed - before.probed, compared: after.compared - before.compared })
        };
        let mut probe_all = |events: &[Event]| {
            let mut work = Work::default();
            events.iter().for_each(|event| baseline.take(&query, class.longest_millis * 1_000, event, &mut work));
            Ok(work)
        };
        let (cold, warm, slow);
        ((cold, _), (warm, ours)) = (own_cpu_seconds(|| join(first))?, own_cpu_seconds(|| join(second))?);
        (_, (slow, theirs)) = (probe_all(first)?, own_cpu_seconds(|| probe_all(second))?);
        ensure!(ours.pairs == theirs.pairs, "{} pairs, but {} by probing all", ours.pairs, theirs.pairs);
        seconds.iter_mut().zip([(cold - warm).max(0.0), warm, slow]).for_each(|(rounds, figure)| rounds.push(figure));
    }
    let ([preparing, warm, slow], each) = (seconds, |total: u64| total as f64 / count as f64);
    Ok(Figures {
        pairs: each(ours.pairs),
        baseline_probed: each(theirs.probed),
        probed: each(ours.probed),
        compared: each(ours.compared),
        speed_up: ratio(&slow, &warm),
        baseline_micros: median(slow) * 1e6 / count as f64,
        micros: median(warm) * 1e6 / count as f64,
        preparing_seconds: median(preparing),
    })
}

const COLUMNS: [&str; 7] = ["Pairs", "Baseline's probes", "Probes", "Compared", "Baseline, µs", "Surmise, µs", "Ratio"];

impl Figures {
    fn cells(&self, first: &str, last: String) -> Vec<String> {
        let counts = [self.pairs, self.baseline_probed, self.probed, self.compared];
        let figures = counts.into_iter().chain([self.baseline_micros, self.micros, self.speed_up]).map(rounded);
        [first.to_owned()].into_iter().chain(figures).chain([last]).collect()
    }
}

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    if !bench.workloads.is_empty() {
        return Ok(Report::default());
    }
    let mut classes = Table::new(&[&["Class, histograms"][..], &COLUMNS, &["Tables, s"]].concat());
    for (is_declared, class) in
        [true, false].into_iter().flat_map(|is_declared| CLASSES.map(|class| (is_declared, class)))
    {
        let name = format!("{}, {}", class.name, if is_declared { "declared" } else { "with each event" });
        let figures = compare(bench, class, is_declared, 2_000)?;
        classes.row(
            &name,
            figures.cells(&name, if is_declared { rounded(figures.preparing_seconds) } else { String::new() }),
        );
    }
    let mut windows = Table::new(&[&["`WITHIN`"][..], &COLUMNS, &["Probes against 1 s"]].concat());
    let mut fewest = None;
    for seconds in [1, 2, 4, 8, 16] {
        let figures = compare(bench, CLASSES[1], true, seconds * 1_000)?;
        let growth = figures.probed / *fewest.get_or_insert(figures.probed);
        windows.row(
            seconds,
            figures.cells(&format!("{seconds} s"), format!("{growth:.2} ({})", at_most(MOST_GROWTH, growth))),
        );
    }
    Ok(Report::default().table("join", classes).table("join-window", windows))
}
