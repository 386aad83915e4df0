//! One aggregate over some neighbouring events, in a form that joins with that of the events after them.
//! Nothing is ever subtracted, so a huge value leaves no rounding behind once it is out of the window.

use std::cmp::Ordering;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use surmise_event::{Duration, StableHasher, Timestamp, Type, Value};
use surmise_lang::plan::{Aggregate, Aggregation};
use surmise_prob::CountDistribution;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Partial {
    /// Of no value.
    Empty,
    Count(i64),
    Whole {
        count: i64,
        sum: i128,
    },
    /// `weight` is the count, or its expected value. `lost` is what rounding took from `sum`.
    Fraction {
        weight: f64,
        sum: f64,
        lost: f64,
    },
    Min(Value),
    Max(Value),
    First(Value),
    Last(Value),
    /// The value that drew the lowest number.
    Sample(u64, Value),
    Moments(Box<Moments>),
    Chances(Box<CountDistribution>),
    Values(Vec<Value>),
    Distinct(Box<HashSet<Value>>),
    /// With the share of its `PERCENTILE`.
    Ranked(Box<(f64, Vec<Value>)>),
}

/// Centred sums of values `x` and times `t`. Times count from `first`, which keeps their digits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Moments {
    count: f64,
    first: Timestamp,
    mean_t: f64,
    mean_x: f64,
    tt: f64,
    tx: f64,
    xx: f64,
}

impl Moments {
    fn merge(&mut self, later: &Self) {
        let count = self.count + later.count;
        let dt = later.first.since(self.first).micros() as f64 + later.mean_t - self.mean_t;
        let dx = later.mean_x - self.mean_x;
        let weight = self.count * later.count / count;
        self.tt += later.tt + dt * dt * weight;
        self.tx += later.tx + dt * dx * weight;
        self.xx += later.xx + dx * dx * weight;
        self.mean_t += dt * later.count / count;
        self.mean_x += dx * later.count / count;
        self.count = count;
    }
}

impl Partial {
    /// Of one event. `chance` is given where it is uncertain that the event is in the window.
    pub(crate) fn of(function: Aggregation, value: Value, time: Timestamp, chance: Option<f64>) -> Self {
        let number = value.position().unwrap_or(0.0);
        match (function, value, chance) {
            (Aggregation::First, value, _) => Self::First(value),
            (Aggregation::Last, value, _) => Self::Last(value),
            (Aggregation::List, value, _) => Self::Values(vec![value]),
            (_, Value::Null, _) => Self::Empty,
            (_, _, Some(weight)) => Self::Fraction { weight, sum: weight * number, lost: 0.0 },
            (Aggregation::CountAll | Aggregation::Count, ..) => Self::Count(1),
            (Aggregation::CountDistinct, value, _) => Self::Distinct(Box::new(HashSet::from_iter([value]))),
            (Aggregation::Sum | Aggregation::Avg, Value::Int(whole), _) => Self::Whole { count: 1, sum: whole.into() },
            (Aggregation::Sum | Aggregation::Avg, Value::Duration(length), _) => {
                Self::Whole { count: 1, sum: length.micros().into() }
            }
            (Aggregation::Sum | Aggregation::Avg, ..) => Self::Fraction { weight: 1.0, sum: number, lost: 0.0 },
            (Aggregation::Percentile(share), value, _) => Self::Ranked(Box::new((share.0, vec![value]))),
            (Aggregation::Min, value, _) => Self::Min(value),
            (Aggregation::Max, value, _) => Self::Max(value),
            (Aggregation::Sample, value, _) => {
                Self::Sample(StableHasher::default().number(time.micros() as u64).value(&value).finish(), value)
            }
            (Aggregation::Stddev | Aggregation::Extrapolate, ..) => Self::Moments(Box::new(Moments {
                count: 1.0,
                first: time,
                mean_t: 0.0,
                mean_x: number,
                tt: 0.0,
                tx: 0.0,
                xx: 0.0,
            })),
        }
    }

    /// Whether it grows with its events. Such a partial stays in its pane, and is never copied into a summary.
    pub(crate) fn is_bulky(&self) -> bool {
        matches!(self, Self::Values(_) | Self::Distinct(_) | Self::Ranked(_))
    }

    /// How many values a bulky one has.
    pub(crate) fn bulk(&self) -> usize {
        match self {
            Self::Values(values) => values.len(),
            Self::Distinct(values) => values.len(),
            Self::Ranked(ranked) => ranked.1.len(),
            _ => 0,
        }
    }

    pub(crate) fn merge(&mut self, later: &Self) {
        match (&mut *self, later) {
            (Self::Empty, _) | (Self::Last(_), Self::Last(_)) => *self = later.clone(),
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Whole { count, sum }, Self::Whole { count: more, sum: added }) => {
                (*count, *sum) = (*count + more, *sum + added)
            }
            (Self::Fraction { weight, sum, lost }, Self::Fraction { weight: more, sum: added, lost: also_lost }) => {
                let total = *sum + added;
                *lost +=
                    also_lost + if sum.abs() >= added.abs() { (*sum - total) + added } else { (added - total) + *sum };
                *weight = *weight + more;
                *sum = total;
            }
            (Self::Min(least), Self::Min(value)) if value.compare(least) == Some(Ordering::Less) => {
                *self = later.clone()
            }
            (Self::Max(most), Self::Max(value)) if value.compare(most) == Some(Ordering::Greater) => {
                *self = later.clone()
            }
            (Self::Sample(lowest, _), Self::Sample(drawn, _)) if drawn < lowest => *self = later.clone(),
            (Self::Moments(moments), Self::Moments(more)) => moments.merge(more),
            (Self::Chances(chances), Self::Chances(more)) => chances.merge(more),
            (Self::Values(values), Self::Values(more)) => values.extend_from_slice(more),
            (Self::Ranked(ranked), Self::Ranked(more)) => ranked.1.extend_from_slice(&more.1),
            (Self::Distinct(values), Self::Distinct(more)) => values.extend(more.iter().cloned()),
            _ => {}
        }
    }

    /// The aggregate's value for a window that ends at `end`. Bulky ones are read from the panes instead.
    pub(crate) fn result(&self, aggregate: &Aggregate, is_expected: bool, end: Timestamp) -> Value {
        let measure = |number: f64| match aggregate.argument_type {
            Type::Duration => Duration::from_fractional_micros(number).map_or(Value::Null, Value::Duration),
            _ => Value::float(number),
        };
        match (aggregate.function, self) {
            (Aggregation::CountAll, Self::Empty) if is_expected => Value::Float(0.0),
            (Aggregation::Count | Aggregation::CountAll, Self::Empty) => Value::Int(0),
            (_, Self::Count(count)) => Value::Int(*count),
            (Aggregation::CountAll, Self::Fraction { weight, .. }) => Value::float(*weight),
            (Aggregation::Sum, Self::Fraction { sum, lost, .. }) => measure(sum + lost),
            (Aggregation::Avg, Self::Fraction { weight, sum, lost }) => measure((sum + lost) / weight),
            (Aggregation::Avg, Self::Whole { count, sum }) => measure(*sum as f64 / *count as f64),
            (Aggregation::Sum, Self::Whole { sum, .. }) => match (i64::try_from(*sum), aggregate.argument_type) {
                (Ok(micros), Type::Duration) => Value::Duration(Duration::from_micros(micros)),
                (sum, _) => sum.map_or(Value::Null, Value::Int),
            },
            (
                _,
                Self::Min(value) | Self::Max(value) | Self::First(value) | Self::Last(value) | Self::Sample(_, value),
            ) => value.clone(),
            // Too few values or times make these divide 0 by 0, which is null.
            (Aggregation::Stddev, Self::Moments(moments)) => measure((moments.xx / (moments.count - 1.0)).sqrt()),
            (Aggregation::Extrapolate, Self::Moments(moments)) => {
                let ahead = end.since(moments.first).micros() as f64 - moments.mean_t;
                measure(moments.mean_x + moments.tx / moments.tt * ahead)
            }
            _ => Value::Null,
        }
    }
}
