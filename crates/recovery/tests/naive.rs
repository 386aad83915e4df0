//! Checks seeded random recoveries against a naive evaluator, which scans all events at each tick and tries every
//! candidate for a signature's constant.

use fastrand::Rng;
use surmise_engine::Catalog;
use surmise_event::{Event, Header, Key, Order, Origin, StreamId, Timestamp, Value, Version};
use surmise_recovery::{RecoveryOperator, Tick};

const SECOND: i64 = 1_000_000;

/// An event of the stream `a` (0) or `b` (1). Times are whole seconds.
#[derive(Clone, Copy, Debug)]
struct Sample {
    stream: usize,
    time: i64,
    value: Option<f64>,
    /// The coordinate that `NEAREST` compares.
    position: f64,
}

/// A random `RECOVERY` with the inputs `x` and `y`, and its events. Durations are seconds.
#[derive(Debug)]
struct Case {
    /// How the input `y` is selected. `x` is always the latest value of `a`.
    method: &'static str,
    every: Option<i64>,
    within: i64,
    window: usize,
    samples: Vec<Sample>,
}

impl Case {
    fn random(rng: &mut Rng) -> Self {
        let method = rng.choice(["LATEST(b.v)", "INTERPOLATE(b.v)", "NEAREST(b.v, b.place = x)"]).unwrap();
        let mut time = 0;
        let sample = |_| {
            time += rng.choice([0, 0, 1, 1, 2, 3, 11]).unwrap();
            let value = (rng.u8(..8) > 0).then(|| f64::from(rng.u8(..12)));
            Sample { stream: rng.usize(..2), time, value, position: f64::from(rng.u8(..4) * 4) }
        };
        let mut samples: Vec<_> = (0..40).map(sample).collect();
        samples.sort_by_key(|sample| (sample.time, sample.stream));
        Self {
            method,
            every: rng.bool().then(|| rng.i64(1..4)),
            within: rng.i64(1..7),
            window: rng.usize(1..6),
            samples,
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

    /// The stream's events that have a value, each with that value.
    fn values(&self, stream: usize) -> impl DoubleEndedIterator<Item = (Sample, f64)> {
        self.samples
            .iter()
            .filter(move |sample| sample.stream == stream)
            .filter_map(|sample| Some((*sample, sample.value?)))
    }

    /// The error `y - x` at a tick. `None` if an input has no value.
    fn error_at(&self, tick: i64) -> Option<f64> {
        let latest = |stream| self.values(stream).rfind(|(sample, _)| sample.time <= tick);
        let (_, x) = latest(0)?;
        let (last, y) = latest(1)?;
        let next = self.values(1).find(|(sample, _)| (tick + 1..=tick + self.within).contains(&sample.time));
        let y = match (self.method.split('(').next().unwrap(), next) {
            ("INTERPOLATE", Some((next, to))) => {
                y + (to - y) * (tick - last.time) as f64 / (next.time - last.time) as f64
            }
            ("NEAREST", _) => {
                let fresh =
                    self.values(1).rev().filter(|(sample, _)| (tick - self.within..=tick).contains(&sample.time));
                fresh.min_by_key(|(sample, _)| (sample.position - x).abs() as i64)?.1
            }
            _ => y,
        };
        Some(y - x)
    }

    fn is_tick(&self, time: i64) -> bool {
        let has_event = |from| self.samples.iter().any(|sample| (from..=time).contains(&sample.time));
        self.every.map_or(has_event(time), |every| time % every == 0 && has_event(time - self.within))
    }

    /// Each tick's time, error and likelihoods, by the definition.
    fn expected(&self) -> Vec<Vec<f64>> {
        let ticks = (0..500).filter(|&time| self.is_tick(time));
        let ticks: Vec<_> = ticks.filter_map(|time| Some((time as f64, self.error_at(time)?))).collect();
        let row = |(index, &(time, error)): (usize, &(f64, f64))| {
            let window = &ticks[(index + 1).saturating_sub(self.window)..=index];
            // A sum of absolute values is smallest where one term is 0, or at an end of an interval.
            let distance = |slope: f64, intervals: &[[f64; 2]]| {
                let residuals: Vec<_> =
                    window.iter().map(|(time, error)| error - slope * (time - ticks[0].0)).collect();
                let tried = intervals
                    .iter()
                    .flat_map(|&[low, high]| residuals.iter().map(move |residual| residual.clamp(low, high)));
                tried.map(|k| residuals.iter().map(|residual| (residual - k).abs()).sum()).fold(f64::INFINITY, f64::min)
            };
            let distances = [
                distance(0.0, &[[0.0; 2]]),
                distance(0.0, &[[-1e9, -4.0], [4.0, 1e9]]),
                distance(0.25, &[[-9.0, -2.0]]),
            ];
            let distances = distances.map(|distance| if distance < 1e-9 { 0.0 } else { distance });
            let min_distance = distances.into_iter().fold(f64::INFINITY, f64::min);
            [time, error]
                .into_iter()
                .chain(distances.map(|distance| if distance == 0.0 { 1.0 } else { min_distance / distance }))
                .collect()
        };
        ticks.iter().enumerate().map(row).collect()
    }

    /// Each tick's time, error and likelihoods, from the operator. It is restored from a snapshot before each event.
    fn actual(&self) -> Vec<Vec<f64>> {
        let mut statements = Catalog::default().propose(&self.program()).unwrap().change.added;
        let statement = statements.pop().unwrap();
        let mut operator = RecoveryOperator::default();
        let mut rows = Vec::new();
        let query = statement.query().unwrap();
        let mut collect = |_: &Key, tick: Tick| {
            rows.push([&[(tick.time.micros() / SECOND) as f64, tick.error], &tick.likelihoods[..]].concat());
        };
        for sample in &self.samples {
            let stream = StreamId(sample.stream as u64);
            let time = Timestamp::clamped(sample.time * SECOND);
            let order = Order { time, stream, origin: Origin { source: stream, partition: 0, offset: 0 }, tie: 0 };
            let values =
                [Value::Timestamp(time), sample.value.map_or(Value::Null, Value::Float), Value::Float(sample.position)];
            let event =
                Event::new(Header { order, probability: 1.0, version: Version(0), late: false }, values.into_iter());
            operator = postcard::from_bytes(&postcard::to_stdvec(&operator).unwrap()).unwrap();
            operator.advance(query, time, &mut collect);
            operator.process(query, Key::default(), sample.stream, &event, &mut collect);
        }
        operator.advance(query, Timestamp::END, &mut collect);
        rows
    }
}

#[test]
fn ticks_errors_and_likelihoods_are_those_of_the_definition() {
    let mut ticks = 0;
    for seed in 0..1_500 {
        let case = Case::random(&mut Rng::with_seed(seed));
        let actual = case.actual();
        let expected = case.expected();
        for (actual, expected) in actual.iter().zip(&expected) {
            let is_close = actual.iter().zip(expected).all(|(actual, expected)| (actual - expected).abs() < 1e-9);
            assert!(is_close, "seed {seed}: {actual:?} for {expected:?} in {}", case.program());
        }
        assert_eq!(actual.len(), expected.len(), "seed {seed}");
        ticks += actual.len();
    }
    assert!(ticks > 20_000, "{ticks}");
}
