//! A stream's `DELAY`, and the delay that it gives each event.

use std::hash::{Hash, Hasher};
use std::sync::LazyLock;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_prob::{Bucket, Family, Histogram, MOST_BUCKETS, Shape};

use crate::{Duration, Value};

#[derive(Debug, PartialEq)]
pub struct Delay {
    /// The column of `DELAY BY`, and the family of each value that it lists.
    pub sensors: Option<(usize, HashMap<Value, usize>)>,
    /// There is one without `DELAY BY`.
    pub families: Vec<Family>,
    /// For each family that is not fixed, the column that gives an event's spread or histogram.
    pub columns: Vec<Option<usize>>,
}

/// None of its numbers is NaN.
impl Eq for Delay {}

impl Hash for Delay {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.columns.hash(state);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventDelay {
    pub family: usize,
    /// Unless the family is fixed.
    pub own: Option<Shape>,
}

/// A value that gives no delay. `cause` ends a sentence that starts with the value.
#[derive(Debug)]
pub struct NoDelay {
    pub column: usize,
    pub cause: String,
}

impl Delay {
    /// That of a stream whose events occur when they are detected.
    pub fn none() -> &'static Self {
        static NONE: LazyLock<Delay> = LazyLock::new(|| Delay {
            sensors: None,
            families: vec![Family::Fixed(Shape::Exact(0.0))],
            columns: vec![None],
        });
        &NONE
    }

    pub fn of(&self, values: &[Value]) -> Result<EventDelay, NoDelay> {
        let family = match &self.sensors {
            Some((column, listed)) => *listed.get(&values[*column]).ok_or_else(|| NoDelay {
                column: *column,
                cause: "is not listed in the stream's DELAY BY".to_owned(),
            })?,
            None => 0,
        };
        let own =
            |column| own_shape(&self.families[family], &values[column]).map_err(|cause| NoDelay { column, cause });
        Ok(EventDelay { family, own: self.columns[family].map(own).transpose()? })
    }

    #[inline]
    pub fn shape<'a>(&'a self, delay: &'a EventDelay) -> &'a Shape {
        match (&delay.own, &self.families[delay.family]) {
            (Some(shape), _) | (None, Family::Fixed(shape)) => shape,
            (None, _) => unreachable!("an event has its own shape unless its family is fixed"),
        }
    }
}

fn own_shape(family: &Family, value: &Value) -> Result<Shape, String> {
    let outside = |bounds: [i64; 2]| {
        let [least, most] = bounds.map(Duration::from_micros);
        format!("is not within the bounds of the stream's DELAY, {least} to {most}")
    };
    match (family, value) {
        (&Family::Scaled(kind, [least, most]), Value::Duration(spread))
            if (least..=most).contains(&spread.micros()) =>
        {
            Ok(kind.at(spread.micros()))
        }
        (&Family::Scaled(_, bounds), _) => Err(outside(bounds)),
        (&Family::Bounded(bounds @ [least, most]), Value::Text(text)) => {
            let buckets: Option<Vec<_>> = text.split(',').take(MOST_BUCKETS + 1).map(bucket).collect();
            let buckets = buckets.ok_or(NOT_A_HISTOGRAM)?;
            if buckets.iter().any(|bucket| bucket.from < least || bucket.to > most) {
                return Err(outside(bounds));
            }
            Histogram::new(buckets).map(Shape::Histogram).map_err(|cause| format!("is not a histogram: {cause}"))
        }
        _ => Err(NOT_A_HISTOGRAM.to_owned()),
    }
}

const NOT_A_HISTOGRAM: &str = "is not a histogram such as '0ms TO 10ms = 0.6, 10ms TO 40ms = 0.4'";

fn bucket(text: &str) -> Option<Bucket> {
    let (range, chance) = text.split_once('=')?;
    let mut words = range.split_ascii_whitespace();
    let (Some(from), Some(word), Some(to), None) = (words.next(), words.next(), words.next(), words.next()) else {
        return None;
    };
    let (from, to) = (Duration::parse(from)?.micros(), Duration::parse(to)?.micros());
    word.eq_ignore_ascii_case("TO").then_some(Bucket { from, to, chance: chance.trim().parse().ok()? })
}
