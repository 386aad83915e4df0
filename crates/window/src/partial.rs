//! Partial aggregates: one aggregate over some consecutive events, in a form that merges with that of later events.
//! Nothing is ever subtracted, so a huge value leaves no rounding error behind once it is out of the window.

use std::cmp::Ordering;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use surmise_event::{Duration, StableHasher, Timestamp, Type, Value};
use surmise_lang::plan::{Aggregate, Aggregation};
use surmise_prob::CountDistribution;

use crate::alternatives::AlternativesCount;
use crate::ranking::Candidates;

/// The state of one aggregate over some events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Partial {
    /// No event has given a value.
    Empty,
    Count(i64),
    /// An exact sum of integers, or of durations in microseconds.
    IntegerSum {
        count: i64,
        sum: i128,
    },
    /// A compensated sum. `weight` is the count, or its expected value, and `compensation` is what `sum` lost to
    /// rounding.
    FloatSum {
        weight: f64,
        sum: f64,
        compensation: f64,
    },
    Min(Value),
    Max(Value),
    First(Value),
    Last(Value),
    /// The lowest hash of an event's time and value, and that value. This makes `SAMPLE` repeatable.
    Sample(u64, Value),
    /// For `STDDEV` and `EXTRAPOLATE`.
    Moments(Box<Moments>),
    /// The distribution of an uncertain count, for `HAVING`.
    CountDistribution(Box<CountDistribution>),
    /// For `LIST`.
    Values(Vec<Value>),
    Distinct(Box<HashSet<Value>>),
    /// The quantile that a `PERCENTILE` asks for, and the values.
    Percentile(Box<(f64, Vec<Value>)>),
    /// In place of `CountDistribution`, where the stream has alternatives.
    AlternativesCount(Box<AlternativesCount>),
    /// For `TOP`.
    Candidates(Box<Candidates>),
}

/// The means of times `t` and values `x`, and the sums of products of their deviations (`tt`, `tx` and `xx`). Times are
/// in microseconds from `first`, so that they keep their precision.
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
    /// The partial aggregate of one event. `probability` is given if the window's membership is uncertain.
    pub(crate) fn of(function: Aggregation, value: Value, time: Timestamp, probability: Option<f64>) -> Self {
        let number = value.as_f64().unwrap_or(0.0);
        match (function, value, probability) {
            (Aggregation::First, value, _) => Self::First(value),
            (Aggregation::Last, value, _) => Self::Last(value),
            (Aggregation::List, value, _) => Self::Values(vec![value]),
            (_, Value::Null, _) => Self::Empty,
            (_, _, Some(weight)) => Self::FloatSum { weight, sum: weight * number, compensation: 0.0 },
            (Aggregation::CountAll | Aggregation::Count, ..) => Self::Count(1),
            (Aggregation::CountDistinct, value, _) => Self::Distinct(Box::new(HashSet::from_iter([value]))),
            (Aggregation::Sum | Aggregation::Avg, Value::Int(integer), _) => {
                Self::IntegerSum { count: 1, sum: integer.into() }
            }
            (Aggregation::Sum | Aggregation::Avg, Value::Duration(length), _) => {
                Self::IntegerSum { count: 1, sum: length.micros().into() }
            }
            (Aggregation::Sum | Aggregation::Avg, ..) => Self::FloatSum { weight: 1.0, sum: number, compensation: 0.0 },
            (Aggregation::Percentile(quantile), value, _) => Self::Percentile(Box::new((quantile.0, vec![value]))),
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

    /// Whether the partial grows with its events. Such a partial stays in its pane, and is never copied into a summary.
    pub(crate) fn is_collection(&self) -> bool {
        match self {
            Self::Candidates(candidates) => candidates.is_collection(),
            other => matches!(other, Self::Values(_) | Self::Distinct(_) | Self::Percentile(_)),
        }
    }

    /// How many values a collection has, or 0 for any other partial.
    pub(crate) fn collection_len(&self) -> usize {
        match self {
            Self::Values(values) => values.len(),
            Self::Distinct(values) => values.len(),
            Self::Percentile(ranked) => ranked.1.len(),
            Self::Candidates(candidates) => candidates.len(),
            _ => 0,
        }
    }

    pub(crate) fn merge(&mut self, later: &Self) {
        match (&mut *self, later) {
            (Self::Empty, _) | (Self::Last(_), Self::Last(_)) => *self = later.clone(),
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::IntegerSum { count, sum }, Self::IntegerSum { count: more, sum: added }) => {
                *count += more;
                *sum += added;
            }
            (
                Self::FloatSum { weight, sum, compensation },
                Self::FloatSum { weight: more, sum: added, compensation: more_compensation },
            ) => {
                let total = *sum + added;
                *compensation += more_compensation
                    + if sum.abs() >= added.abs() { (*sum - total) + added } else { (added - total) + *sum };
                *weight += more;
                *sum = total;
            }
            (Self::Min(min), Self::Min(value)) if value.compare(min) == Some(Ordering::Less) => *self = later.clone(),
            (Self::Max(max), Self::Max(value)) if value.compare(max) == Some(Ordering::Greater) => {
                *self = later.clone()
            }
            (Self::Sample(lowest, _), Self::Sample(drawn, _)) if drawn < lowest => *self = later.clone(),
            (Self::Moments(moments), Self::Moments(more)) => moments.merge(more),
            (Self::CountDistribution(count_distribution), Self::CountDistribution(more)) => {
                count_distribution.merge(more)
            }
            (Self::AlternativesCount(count), Self::AlternativesCount(more)) => count.merge(more),
            (Self::Candidates(candidates), Self::Candidates(more)) => candidates.merge(more),
            (Self::Values(values), Self::Values(more)) => values.extend_from_slice(more),
            (Self::Percentile(ranked), Self::Percentile(more)) => ranked.1.extend_from_slice(&more.1),
            (Self::Distinct(values), Self::Distinct(more)) => values.extend(more.iter().cloned()),
            _ => {}
        }
    }

    /// The aggregate's value for a window that ends at `end`. `is_expected` says that membership is uncertain, so that
    /// `COUNT(*)` is a float. Collections are not read here, but by `WindowContents::results`.
    pub(crate) fn result(&self, aggregate: &Aggregate, is_expected: bool, end: Timestamp) -> Value {
        let typed_value = |number: f64| match aggregate.argument_type {
            Type::Duration => Duration::from_fractional_micros(number).map_or(Value::Null, Value::Duration),
            _ => Value::float(number),
        };
        match (aggregate.function, self) {
            (Aggregation::CountAll, Self::Empty) if is_expected => Value::Float(0.0),
            (Aggregation::Count | Aggregation::CountAll, Self::Empty) => Value::Int(0),
            (_, Self::Count(count)) => Value::Int(*count),
            (Aggregation::CountAll, Self::FloatSum { weight, .. }) => Value::float(*weight),
            (Aggregation::Sum, Self::FloatSum { sum, compensation, .. }) => typed_value(sum + compensation),
            (Aggregation::Avg, Self::FloatSum { weight, sum, compensation }) => {
                typed_value((sum + compensation) / weight)
            }
            (Aggregation::Avg, Self::IntegerSum { count, sum }) => typed_value(*sum as f64 / *count as f64),
            (Aggregation::Sum, Self::IntegerSum { sum, .. }) => match (i64::try_from(*sum), aggregate.argument_type) {
                (Ok(micros), Type::Duration) => Value::Duration(Duration::from_micros(micros)),
                (sum, _) => sum.map_or(Value::Null, Value::Int),
            },
            (
                _,
                Self::Min(value) | Self::Max(value) | Self::First(value) | Self::Last(value) | Self::Sample(_, value),
            ) => value.clone(),
            // Too few values or times make these divide 0 by 0, which is null.
            (Aggregation::Stddev, Self::Moments(moments)) => typed_value((moments.xx / (moments.count - 1.0)).sqrt()),
            (Aggregation::Extrapolate, Self::Moments(moments)) => {
                let ahead = end.since(moments.first).micros() as f64 - moments.mean_t;
                typed_value(moments.mean_x + moments.tx / moments.tt * ahead)
            }
            _ => Value::Null,
        }
    }
}
