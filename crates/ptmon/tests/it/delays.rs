//! Random delays, and their chances by other means than the product's: sums over buckets, and Simpson's rule.

use fastrand::Rng;
use statrs::distribution::{ContinuousCDF, Normal};
use surmise_event::{Duration, Value};

#[derive(Clone, Debug)]
pub(crate) enum Law {
    Exact,
    Normal {
        mean: f64,
        sd: f64,
    },
    /// From, to and chance.
    Buckets(Vec<(f64, f64, f64)>),
}

impl Law {
    /// The chance that it is under the point.
    fn under(&self, point: f64) -> f64 {
        match self {
            Self::Exact => f64::from(u8::from(point > 0.0)),
            Self::Normal { mean, sd } => Normal::new(*mean, *sd).unwrap().cdf(point),
            Self::Buckets(all) => {
                all.iter().map(|(from, to, chance)| chance * ((point - from) / (to - from)).clamp(0.0, 1.0)).sum()
            }
        }
    }

    /// The chance that an event with this delay occurred no later than one with the other, detected `gap` earlier.
    pub(crate) fn no_later(&self, other: &Self, gap: i64) -> f64 {
        let gap = gap as f64;
        match (self, other) {
            (_, Self::Exact) => 1.0 - self.under(gap),
            (Self::Normal { mean, sd }, Self::Normal { mean: less, sd: other }) => {
                1.0 - Self::Normal { mean: mean - less, sd: sd.hypot(*other) }.under(gap)
            }
            (Self::Buckets(own), Self::Buckets(others)) => {
                let ramp = |x: f64| (x - gap).max(0.0).powi(2) / 2.0;
                let pair = |&(a, b, p): &(f64, f64, f64), &(c, d, q): &(f64, f64, f64)| {
                    p * q * (ramp(b - c) - ramp(a - c) - ramp(b - d) + ramp(a - d)) / ((b - a) * (d - c))
                };
                own.iter().flat_map(|own| others.iter().map(move |other| pair(own, other))).sum()
            }
            (Self::Normal { .. }, Self::Buckets(all)) => {
                all.iter().map(|&(from, to, chance)| chance * mean_over(from, to, |x| 1.0 - self.under(x + gap))).sum()
            }
            (Self::Exact, _) => other.under(-gap),
            (Self::Buckets(_), Self::Normal { .. }) => 1.0 - other.no_later(self, -gap as i64),
        }
    }
}

fn mean_over(from: f64, to: f64, f: impl Fn(f64) -> f64) -> f64 {
    let steps = 8 * (to - from).ceil() as u32;
    let weight = |step: u32| if step.is_multiple_of(steps) { 1.0 } else { f64::from(2 + 2 * (step % 2)) };
    let sum: f64 =
        (0..=steps).map(|step| weight(step) * f(from + (to - from) * f64::from(step) / f64::from(steps))).sum();
    sum / f64::from(3 * steps)
}

/// One delay that an event may have, and the values of the columns `sensor`, `blur` and `lag` that give it.
#[derive(Clone, Debug)]
pub(crate) struct Choice {
    pub(crate) law: Law,
    pub(crate) values: [Value; 3],
}

pub(crate) struct Stream {
    clause: String,
    /// All that it allows; for a histogram that comes with each event, the extremes and some others.
    pub(crate) choices: Vec<Choice>,
}

impl Stream {
    pub(crate) fn any(dice: &mut Rng, may_vary: bool) -> Self {
        match dice.u8(..if may_vary { 10 } else { 6 }) {
            0 => Self { clause: String::new(), choices: vec![choice(Law::Exact)] },
            1..8 => {
                let (model, choices) = model(dice, may_vary);
                Self { clause: format!("DELAY {model}"), choices }
            }
            _ => {
                let (mut listed, mut choices) = (Vec::new(), Vec::new());
                for sensor in 0..2 {
                    let varies = dice.u8(..3) == 0;
                    let (model, own) = model(dice, varies);
                    listed.push(format!("{sensor} = {model}"));
                    choices.extend(own.into_iter().map(|Choice { law, values: [_, blur, lag] }| Choice {
                        law,
                        values: [Value::Int(sensor), blur, lag],
                    }));
                }
                Self { clause: format!("DELAY BY sensor ({})", listed.join(", ")), choices }
            }
        }
    }

    pub(crate) fn declared(&self, index: usize, options: &str) -> String {
        let columns = "k INT, n INT, sensor INT, blur DURATION, lag TEXT, trust FLOAT";
        format!("CREATE STREAM s{index} (ts TIMESTAMP {}, {columns}) {options};\n", self.clause)
    }
}

fn choice(law: Law) -> Choice {
    Choice { law, values: Default::default() }
}

fn model(dice: &mut Rng, varies: bool) -> (String, Vec<Choice>) {
    let (kappa, tau) = (dice.choice([0.0, 0.4, 1.0, 1.96]).unwrap(), dice.choice([0.5, 0.625, 0.75, 1.0]).unwrap());
    let (kind, least) = (dice.u8(..3), dice.i64(2..24));
    let law = |spread: i64| match (kind, spread as f64) {
        (0, sd) => Law::Normal { mean: kappa * sd, sd },
        (_, width) => Law::Buckets(vec![((tau - 1.0) * width, tau * width, 1.0)]),
    };
    let scalable = |spread: String| {
        if kind == 0 { format!("GAUSSIAN({spread}, {kappa})") } else { format!("UNIFORM({spread}, {tau})") }
    };
    match (kind, varies) {
        (0 | 1, false) => (scalable(format!("{least}us")), vec![choice(law(least))]),
        (0 | 1, true) => {
            let most = least + dice.i64(1..6);
            let with_blur = |spread| Choice {
                law: law(spread),
                values: [Value::Null, Value::Duration(Duration::from_micros(spread)), Value::Null],
            };
            (scalable(format!("blur BETWEEN {least}us AND {most}us")), (least..=most).map(with_blur).collect())
        }
        (_, false) => {
            let buckets = buckets(dice, least, least + 40);
            (format!("HISTOGRAM({})", spelt(&buckets)), vec![choice(Law::Buckets(buckets))])
        }
        (_, true) => {
            let (from, to) = (least as f64, least as f64 + 40.0);
            let [one, other] = [(); 2].map(|()| buckets(dice, least, least + 40));
            let with_lag = |buckets: Vec<_>| Choice {
                values: [Value::Null, Value::Null, Value::Text(spelt(&buckets).into())],
                law: Law::Buckets(buckets),
            };
            let all = [vec![(from, from + 1.0, 1.0)], vec![(to - 1.0, to, 1.0)], one, other];
            (format!("HISTOGRAM(lag BETWEEN {from}us AND {to}us)"), all.map(with_lag).into())
        }
    }
}

/// They may leave holes, and come in any order.
fn buckets(dice: &mut Rng, least: i64, most: i64) -> Vec<(f64, f64, f64)> {
    let mut ends: Vec<_> = (0..dice.usize(..5)).map(|_| dice.i64(least..=most)).chain([least, most]).collect();
    ends.sort_unstable();
    ends.dedup();
    let mut buckets: Vec<_> = ends.windows(2).map(|ends| (ends[0] as f64, ends[1] as f64, dice.f64() + 0.05)).collect();
    dice.shuffle(&mut buckets);
    buckets.truncate(3);
    let total: f64 = buckets.iter().map(|bucket| bucket.2).sum();
    buckets.into_iter().map(|(from, to, weight)| (from, to, weight / total)).collect()
}

fn spelt(buckets: &[(f64, f64, f64)]) -> String {
    buckets.iter().map(|(from, to, chance)| format!("{from}us TO {to}us = {chance}")).collect::<Vec<_>>().join(", ")
}

/// One that no chance is likely to equal.
pub(crate) fn any_confidence(dice: &mut Rng) -> f64 {
    0.02 + 0.96 * dice.f64()
}
