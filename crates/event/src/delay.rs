//! A stream's `DELAY` clause, which gives the distribution of the time from an event's occurrence to its detection.

use std::hash::{Hash, Hasher};
use std::sync::LazyLock;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_prob::{Bucket, DelayDistribution, DelayFamily, Histogram, MAX_BUCKETS};

use crate::{Duration, Value};

/// A checked `DELAY` clause. `of` finds an event's delay from its values, and `shape` gives that delay's distribution.
#[derive(Clone, Debug, PartialEq)]
pub struct Delay {
    /// With `DELAY BY`: the index of its column, and for each value that it lists, an index into `families`.
    pub sensors: Option<(usize, HashMap<Value, usize>)>,
    /// The families of distributions that the clause declares. Without `DELAY BY` there is exactly one.
    pub families: Vec<DelayFamily>,
    /// For each family, the column that gives an event's spread or histogram. `None` for a fixed family.
    pub columns: Vec<Option<usize>>,
}

/// Equality is total, since no number in a delay is NaN.
impl Eq for Delay {}

impl Hash for Delay {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.columns.hash(state);
    }
}

/// The delay distribution of one event.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventDelay {
    /// An index into `Delay::families`.
    pub family: usize,
    /// The distribution that the event's values give. `None` if the family is fixed.
    pub own_shape: Option<DelayDistribution>,
}

/// An event's value in `column` gives no delay. `cause` is the end of a sentence that starts with the value.
#[derive(Debug)]
pub struct InvalidDelay {
    pub column: usize,
    pub cause: String,
}

impl Delay {
    /// The zero delay of a stream whose events occur when they are detected.
    pub fn none() -> &'static Self {
        static NONE: LazyLock<Delay> = LazyLock::new(|| Delay {
            sensors: None,
            families: vec![DelayFamily::Fixed(DelayDistribution::Exact(0.0))],
            columns: vec![None],
        });
        &NONE
    }

    /// The indexes of the columns that `of` may read.
    pub fn read_columns(&self) -> impl Iterator<Item = usize> {
        self.sensors.iter().map(|(column, _)| *column).chain(self.columns.iter().flatten().copied())
    }

    /// The same delay for events that have each of those columns at the index that `moved` gives.
    pub fn with_columns_at(&self, mut moved: impl FnMut(usize) -> usize) -> Self {
        let mut delay = self.clone();
        let columns = delay.sensors.iter_mut().map(|(column, _)| column).chain(delay.columns.iter_mut().flatten());
        columns.for_each(|column| *column = moved(*column));
        delay
    }

    /// The delay of the event that has these values.
    pub fn of(&self, values: &[Value]) -> Result<EventDelay, InvalidDelay> {
        let family = match &self.sensors {
            Some((column, family_by_value)) => *family_by_value.get(&values[*column]).ok_or_else(|| InvalidDelay {
                column: *column,
                cause: "is not listed in the stream's DELAY BY".to_owned(),
            })?,
            None => 0,
        };
        let own_shape = |column| {
            shape_from_value(&self.families[family], &values[column]).map_err(|cause| InvalidDelay { column, cause })
        };
        Ok(EventDelay { family, own_shape: self.columns[family].map(own_shape).transpose()? })
    }

    /// The distribution of an event's delay.
    #[inline]
    pub fn shape<'a>(&'a self, delay: &'a EventDelay) -> &'a DelayDistribution {
        match (&delay.own_shape, &self.families[delay.family]) {
            (Some(shape), _) | (None, DelayFamily::Fixed(shape)) => shape,
            (None, _) => unreachable!("an event has its own shape unless its family is fixed"),
        }
    }
}

/// The member of `family` that `value` selects: a duration for a scaled family, or a histogram for a bounded one.
fn shape_from_value(family: &DelayFamily, value: &Value) -> Result<DelayDistribution, String> {
    let out_of_bounds = |bounds: [i64; 2]| {
        let [min, max] = bounds.map(Duration::from_micros);
        format!("is not within the bounds of the stream's DELAY, {min} to {max}")
    };
    match (family, value) {
        (&DelayFamily::Scaled(kind, [min, max]), Value::Duration(spread)) if (min..=max).contains(&spread.micros()) => {
            Ok(kind.with_spread(spread.micros()))
        }
        (&DelayFamily::Scaled(_, bounds), _) => Err(out_of_bounds(bounds)),
        (&DelayFamily::Bounded(bounds @ [min, max]), Value::Text(text)) => {
            let buckets: Option<Vec<_>> = text.split(',').take(MAX_BUCKETS + 1).map(parse_bucket).collect();
            let buckets = buckets.ok_or(NOT_A_HISTOGRAM)?;
            if buckets.iter().any(|bucket| bucket.from < min || bucket.to > max) {
                return Err(out_of_bounds(bounds));
            }
            Histogram::new(buckets)
                .map(DelayDistribution::Histogram)
                .map_err(|cause| format!("is not a histogram: {cause}"))
        }
        _ => Err(NOT_A_HISTOGRAM.to_owned()),
    }
}

const NOT_A_HISTOGRAM: &str = "is not a histogram such as '0ms TO 10ms = 0.6, 10ms TO 40ms = 0.4'";

/// Parses text such as `0ms TO 10ms = 0.6`.
fn parse_bucket(text: &str) -> Option<Bucket> {
    let (range, probability) = text.split_once('=')?;
    let mut words = range.split_ascii_whitespace();
    let (Some(from), Some(word), Some(to), None) = (words.next(), words.next(), words.next(), words.next()) else {
        return None;
    };
    let from = Duration::parse(from)?.micros();
    let to = Duration::parse(to)?.micros();
    word.eq_ignore_ascii_case("TO").then_some(Bucket { from, to, probability: probability.trim().parse().ok()? })
}
