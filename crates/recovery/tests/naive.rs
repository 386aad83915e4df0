//! Seeded recoveries against an evaluator that looks through all events at each tick, and tries every constant.

use fastrand::Rng;
use surmise_engine::Catalog;
use surmise_event::{Event, Header, Key, Order, Origin, StreamId, Timestamp, Value, Version};
use surmise_recovery::{Repairer, Tick};

const SECOND: i64 = 1_000_000;

/// Of the stream `a` or `b`. Times are whole seconds.
#[derive(Clone, Copy, Debug)]
struct Report {
    stream: usize,
    time: i64,
    value: Option<f64>,
    place: f64,
}

#[derive(Debug)]
struct Case {
    /// That of `y`. `x` is the latest value of `a`.
    method: &'static str,
    every: Option<i64>,
    within: i64,
    window: usize,
    reports: Vec<Report>,
}

impl Case {
    fn draw(dice: &mut Rng) -> Self {
        let method = dice.choice(["LATEST(b.v)", "INTERPOLATE(b.v)", "NEAREST(b.v, b.place = x)"]).unwrap();
        let mut time = 0;
        let report = |_| {
            time += dice.choice([0, 0, 1, 1, 2, 3, 11]).unwrap();
            let value = (dice.u8(..8) > 0).then(|| f64::from(dice.u8(..12)));
            Report { stream: dice.usize(..2), time, value, place: f64::from(dice.u8(..4) * 4) }
        };
        let mut reports: Vec<_> = (0..40).map(report).collect();
        reports.sort_by_key(|report| (report.time, report.stream));
        Self {
            method,
            every: dice.bool().then(|| dice.i64(1..4)),
            within: dice.i64(1..7),
            window: dice.usize(1..6),
            reports,
        }
    }

    fn program(&self) -> String {
        let Self { method, within, window, .. } = self;
        let every = self.every.map_or(String::new(), |every| format!("EVERY {every}s"));
        format!(
            "CREATE STREAM a (ts TIMESTAMP, v FLOAT, place FLOAT); CREATE STREAM b (ts TIMESTAMP, v FLOAT, place FLOAT);
             CREATE RECOVERY r AS INPUT x = LATEST(a.v), y = {method} {every} WITHIN {within}s ERROR y - x
             SIGNATURE normal: 0, far(k): k WHERE ABS(k) > 4, drift(k): t / 4 - k WHERE k BETWEEN 2 AND 9
             WINDOW ROWS({window}) THRESHOLD 0.8"
        )
    }

    fn values(&self, stream: usize) -> impl DoubleEndedIterator<Item = (Report, f64)> {
        self.reports.iter().filter(move |report| report.stream == stream).filter_map(|it| Some((*it, it.value?)))
    }

    fn error_at(&self, tick: i64) -> Option<f64> {
        let latest = |stream| self.values(stream).rfind(|(report, _)| report.time <= tick);
        let ((_, x), (last, y)) = (latest(0)?, latest(1)?);
        let next = self.values(1).find(|(report, _)| (tick + 1..=tick + self.within).contains(&report.time));
        let y = match (&self.method[..1], next) {
            ("I", Some((next, to))) => y + (to - y) * (tick - last.time) as f64 / (next.time - last.time) as f64,
            ("N", _) => {
                let fresh =
                    self.values(1).rev().filter(|(report, _)| (tick - self.within..=tick).contains(&report.time));
                fresh.min_by_key(|(report, _)| (report.place - x).abs() as i64)?.1
            }
            _ => y,
        };
        Some(y - x)
    }

    fn is_tick(&self, time: i64) -> bool {
        let has_event = |from| self.reports.iter().any(|report| (from..=time).contains(&report.time));
        self.every.map_or(has_event(time), |every| time % every == 0 && has_event(time - self.within))
    }

    /// Each tick's time, error and likelihoods.
    fn wanted(&self) -> Vec<Vec<f64>> {
        let ticks = (0..500).filter(|&time| self.is_tick(time));
        let ticks: Vec<_> = ticks.filter_map(|time| Some((time as f64, self.error_at(time)?))).collect();
        let row = |(place, &(time, error)): (usize, &(f64, f64))| {
            let window = &ticks[(place + 1).saturating_sub(self.window)..=place];
            // A sum of absolute values is least where one of them is 0, or at an edge.
            let distance = |slope: f64, intervals: &[[f64; 2]]| {
                let rests: Vec<_> = window.iter().map(|(time, error)| error - slope * (time - ticks[0].0)).collect();
                let tried =
                    intervals.iter().flat_map(|&[low, high]| rests.iter().map(move |rest| rest.clamp(low, high)));
                tried.map(|k| rests.iter().map(|rest| (rest - k).abs()).sum()).fold(f64::INFINITY, f64::min)
            };
            let distances = [
                distance(0.0, &[[0.0; 2]]),
                distance(0.0, &[[-1e9, -4.0], [4.0, 1e9]]),
                distance(0.25, &[[-9.0, -2.0]]),
            ];
            let distances = distances.map(|distance| if distance < 1e-9 { 0.0 } else { distance });
            let least = distances.into_iter().fold(f64::INFINITY, f64::min);
            [time, error].into_iter().chain(distances.map(|own| if own == 0.0 { 1.0 } else { least / own })).collect()
        };
        ticks.iter().enumerate().map(row).collect()
    }

    /// The repairer goes through a snapshot before each event.
    fn found(&self) -> Vec<Vec<f64>> {
        let mut statements = Catalog::default().propose(&self.program()).unwrap().change.added;
        let (statement, mut repairer, mut rows) = (statements.pop().unwrap(), Repairer::default(), Vec::new());
        let query = statement.query().unwrap();
        let mut keep = |_: &Key, tick: Tick| {
            rows.push([&[(tick.time.micros() / SECOND) as f64, tick.error], &tick.likelihoods[..]].concat());
        };
        for report in &self.reports {
            let (stream, time) = (StreamId(report.stream as u64), Timestamp::clamped(report.time * SECOND));
            let order = Order { time, stream, origin: Origin { source: stream, partition: 0, offset: 0 }, tie: 0 };
            let values =
                [Value::Timestamp(time), report.value.map_or(Value::Null, Value::Float), Value::Float(report.place)];
            let event =
                Event::new(Header { order, probability: 1.0, version: Version(0), late: false }, values.into_iter());
            repairer = postcard::from_bytes(&postcard::to_stdvec(&repairer).unwrap()).unwrap();
            repairer.advance(query, time, &mut keep);
            repairer.take(query, Key::default(), report.stream, &event, &mut keep);
        }
        repairer.advance(query, Timestamp::END, &mut keep);
        rows
    }
}

#[test]
fn ticks_errors_and_likelihoods_are_those_of_the_definition() {
    let mut ticks = 0;
    for seed in 0..1_500 {
        let case = Case::draw(&mut Rng::with_seed(seed));
        let (found, wanted) = (case.found(), case.wanted());
        for (found, wanted) in found.iter().zip(&wanted) {
            let is_close = found.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() < 1e-9);
            assert!(is_close, "seed {seed}: {found:?} for {wanted:?} in {}", case.program());
        }
        assert_eq!(found.len(), wanted.len(), "seed {seed}");
        ticks += found.len();
    }
    assert!(ticks > 20_000, "{ticks}");
}
