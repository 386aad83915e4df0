//! Random `DELAY` clauses for the tests, and their probabilities by other means than the product uses: sums over
//! buckets, and Simpson's rule. Lengths are microseconds.

use fastrand::Rng;
use statrs::distribution::{ContinuousCDF, Normal};
use surmise_event::{Duration, Value};

/// A delay distribution, as the reference evaluators see it.
#[derive(Clone, Debug)]
pub(crate) enum TestDelay {
    /// No delay.
    Exact,
    Normal {
        mean: f64,
        sd: f64,
    },
    /// A histogram. Each bucket is its start, its end and its probability.
    Buckets(Vec<(f64, f64, f64)>),
}

impl TestDelay {
    /// The probability of a delay under `point`.
    fn cdf(&self, point: f64) -> f64 {
        match self {
            Self::Exact => f64::from(u8::from(point > 0.0)),
            Self::Normal { mean, sd } => Normal::new(*mean, *sd).unwrap().cdf(point),
            Self::Buckets(all) => all
                .iter()
                .map(|(from, to, probability)| probability * ((point - from) / (to - from)).clamp(0.0, 1.0))
                .sum(),
        }
    }

    /// The probability that an event with this delay occurred no later than an event with the delay `other` that was
    /// detected `gap` earlier.
    pub(crate) fn probability_no_later(&self, other: &Self, gap: i64) -> f64 {
        let gap = gap as f64;
        match (self, other) {
            (_, Self::Exact) => 1.0 - self.cdf(gap),
            (Self::Normal { mean, sd }, Self::Normal { mean: other_mean, sd: other_sd }) => {
                1.0 - Self::Normal { mean: mean - other_mean, sd: sd.hypot(*other_sd) }.cdf(gap)
            }
            (Self::Buckets(own), Self::Buckets(others)) => {
                let ramp = |x: f64| (x - gap).max(0.0).powi(2) / 2.0;
                let pair = |&(a, b, p): &(f64, f64, f64), &(c, d, q): &(f64, f64, f64)| {
                    p * q * (ramp(b - c) - ramp(a - c) - ramp(b - d) + ramp(a - d)) / ((b - a) * (d - c))
                };
                own.iter().flat_map(|own| others.iter().map(move |other| pair(own, other))).sum()
            }
            (Self::Normal { .. }, Self::Buckets(all)) => all
                .iter()
                .map(|&(from, to, probability)| probability * mean_over(from, to, |x| 1.0 - self.cdf(x + gap)))
                .sum(),
            (Self::Exact, _) => other.cdf(-gap),
            (Self::Buckets(_), Self::Normal { .. }) => 1.0 - other.probability_no_later(self, -gap as i64),
        }
    }
}

/// The mean of `f` from `from` to `to`, by Simpson's rule.
fn mean_over(from: f64, to: f64, f: impl Fn(f64) -> f64) -> f64 {
    let steps = 8 * (to - from).ceil() as u32;
    let weight = |step: u32| if step.is_multiple_of(steps) { 1.0 } else { f64::from(2 + 2 * (step % 2)) };
    let sum: f64 =
        (0..=steps).map(|step| weight(step) * f(from + (to - from) * f64::from(step) / f64::from(steps))).sum();
    sum / f64::from(3 * steps)
}

/// One delay that an event may have, and the values of the columns `sensor`, `blur` (a spread) and `lag` (a histogram)
/// that give the event that delay.
#[derive(Clone, Debug)]
pub(crate) struct DelayChoice {
    pub(crate) distribution: TestDelay,
    pub(crate) values: [Value; 3],
}

/// A stream with a random `DELAY` clause.
pub(crate) struct TestStream {
    clause: String,
    /// Every delay that the clause allows. Where each event brings a histogram, only the two extremes and two random
    /// ones.
    pub(crate) choices: Vec<DelayChoice>,
}

impl TestStream {
    /// Only with `may_vary` can the stream's events have different delays.
    pub(crate) fn random(rng: &mut Rng, may_vary: bool) -> Self {
        match rng.u8(..if may_vary { 10 } else { 6 }) {
            0 => Self { clause: String::new(), choices: vec![fixed_choice(TestDelay::Exact)] },
            1..8 => {
                let (model, choices) = random_model(rng, may_vary);
                Self { clause: format!("DELAY {model}"), choices }
            }
            _ => {
                let mut listed = Vec::new();
                let mut choices = Vec::new();
                for sensor in 0..2 {
                    let varies = rng.u8(..3) == 0;
                    let (model, own) = random_model(rng, varies);
                    listed.push(format!("{sensor} = {model}"));
                    choices.extend(own.into_iter().map(|DelayChoice { distribution, values: [_, blur, lag] }| {
                        DelayChoice { distribution, values: [Value::Int(sensor), blur, lag] }
                    }));
                }
                Self { clause: format!("DELAY BY sensor ({})", listed.join(", ")), choices }
            }
        }
    }

    /// The `CREATE STREAM` statement of the stream `s{index}`.
    pub(crate) fn declaration(&self, index: usize, options: &str) -> String {
        let columns = "k INT, n INT, sensor INT, blur DURATION, lag TEXT, trust FLOAT";
        format!("CREATE STREAM s{index} (ts TIMESTAMP {}, {columns}) {options};\n", self.clause)
    }
}

/// A delay that needs no column.
fn fixed_choice(distribution: TestDelay) -> DelayChoice {
    DelayChoice { distribution, values: Default::default() }
}

/// The text of a random delay model, and the delays that it allows. If `varies`, each event gives its own spread or
/// histogram.
fn random_model(rng: &mut Rng, varies: bool) -> (String, Vec<DelayChoice>) {
    let kappa = rng.choice([0.0, 0.4, 1.0, 1.96]).unwrap();
    let tau = rng.choice([0.5, 0.625, 0.75, 1.0]).unwrap();
    // 0 is Gaussian, 1 is uniform and 2 is a histogram.
    let kind = rng.u8(..3);
    let min = rng.i64(2..24);
    let distribution = |spread: i64| match (kind, spread as f64) {
        (0, sd) => TestDelay::Normal { mean: kappa * sd, sd },
        (_, width) => TestDelay::Buckets(vec![((tau - 1.0) * width, tau * width, 1.0)]),
    };
    let scalable = |spread: String| {
        if kind == 0 { format!("GAUSSIAN({spread}, {kappa})") } else { format!("UNIFORM({spread}, {tau})") }
    };
    match (kind, varies) {
        (0 | 1, false) => (scalable(format!("{min}us")), vec![fixed_choice(distribution(min))]),
        (0 | 1, true) => {
            let max = min + rng.i64(1..6);
            let with_blur = |spread| DelayChoice {
                distribution: distribution(spread),
                values: [Value::Null, Value::Duration(Duration::from_micros(spread)), Value::Null],
            };
            (scalable(format!("blur BETWEEN {min}us AND {max}us")), (min..=max).map(with_blur).collect())
        }
        (_, false) => {
            let buckets = random_buckets(rng, min, min + 40);
            (format!("HISTOGRAM({})", format_buckets(&buckets)), vec![fixed_choice(TestDelay::Buckets(buckets))])
        }
        (_, true) => {
            let from = min as f64;
            let to = min as f64 + 40.0;
            let [one, other] = [(); 2].map(|()| random_buckets(rng, min, min + 40));
            let with_lag = |buckets: Vec<_>| DelayChoice {
                values: [Value::Null, Value::Null, Value::Text(format_buckets(&buckets).into())],
                distribution: TestDelay::Buckets(buckets),
            };
            let all = [vec![(from, from + 1.0, 1.0)], vec![(to - 1.0, to, 1.0)], one, other];
            (format!("HISTOGRAM(lag BETWEEN {from}us AND {to}us)"), all.map(with_lag).into())
        }
    }
}

/// Random buckets between `min` and `max`. They may leave holes, and come in any order.
fn random_buckets(rng: &mut Rng, min: i64, max: i64) -> Vec<(f64, f64, f64)> {
    let mut ends: Vec<_> = (0..rng.usize(..5)).map(|_| rng.i64(min..=max)).chain([min, max]).collect();
    ends.sort_unstable();
    ends.dedup();
    let mut buckets: Vec<_> = ends.windows(2).map(|ends| (ends[0] as f64, ends[1] as f64, rng.f64() + 0.05)).collect();
    rng.shuffle(&mut buckets);
    buckets.truncate(3);
    let total: f64 = buckets.iter().map(|bucket| bucket.2).sum();
    buckets.into_iter().map(|(from, to, weight)| (from, to, weight / total)).collect()
}

fn format_buckets(buckets: &[(f64, f64, f64)]) -> String {
    buckets
        .iter()
        .map(|(from, to, probability)| format!("{from}us TO {to}us = {probability}"))
        .collect::<Vec<_>>()
        .join(", ")
}

/// A confidence that no probability is likely to equal, so that rounding decides no result.
pub(crate) fn random_confidence(rng: &mut Rng) -> f64 {
    0.02 + 0.96 * rng.f64()
}
