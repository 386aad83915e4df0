//! Delays given as histograms, which are uniform within each bucket. A histogram is stored as its cumulative
//! distribution function (CDF), which is linear between knots. Lengths are microseconds.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub const MAX_BUCKETS: usize = 64;
/// How far from 1 the probabilities may sum. This allows for fractions such as a third, written to six places or more.
const TOTAL_TOLERANCE: f64 = 2e-6;

/// A range of delays, and the probability that the delay lies in that range.
#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    pub from: i64,
    pub to: i64,
    pub probability: f64,
}

/// Why a list of buckets is not a valid histogram.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum HistogramError {
    #[error("it has too many buckets: the limit is {MAX_BUCKETS}")]
    TooManyBuckets,
    #[error("a bucket must end after it starts")]
    EmptyBucket,
    #[error("two of its buckets overlap")]
    Overlap,
    #[error("{0} is not a chance from 0 to 1")]
    NotAProbability(f64),
    #[error("its chances must sum to 1, but they sum to {0}")]
    Total(f64),
}

/// A corner of a piecewise linear CDF.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Knot {
    /// The delay at the corner.
    pub(super) at: f64,
    /// The probability of a delay under `at`.
    pub(super) cdf: f64,
    /// The slope of the CDF from this knot to the next.
    pub(super) density: f64,
}

/// A validated histogram of delays. Invariant: the knots ascend, and their `cdf` goes from 0 to 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Histogram(pub(super) Arc<[Knot]>);

impl Histogram {
    /// Validates the buckets, which may come in any order and leave holes between them.
    pub fn new(mut buckets: Vec<Bucket>) -> Result<Self, HistogramError> {
        if buckets.len() > MAX_BUCKETS {
            return Err(HistogramError::TooManyBuckets);
        }
        if let Some(invalid) = buckets.iter().find(|bucket| !(0.0..=1.0).contains(&bucket.probability)) {
            return Err(HistogramError::NotAProbability(invalid.probability));
        }
        if buckets.iter().any(|bucket| bucket.to as f64 <= bucket.from as f64) {
            return Err(HistogramError::EmptyBucket);
        }
        buckets.sort_unstable_by_key(|bucket| bucket.from);
        if buckets.windows(2).any(|pair| pair[1].from < pair[0].to) {
            return Err(HistogramError::Overlap);
        }
        let total: f64 = buckets.iter().map(|bucket| bucket.probability).sum();
        if (total - 1.0).abs() > TOTAL_TOLERANCE {
            return Err(HistogramError::Total((total * 1e9).round() / 1e9));
        }
        let mut knots = Vec::<Knot>::with_capacity(buckets.len() + 1);
        let mut cumulative = 0.0;
        for bucket in buckets.iter().filter(|bucket| bucket.probability > 0.0) {
            let from = bucket.from as f64;
            let to = bucket.to as f64;
            knots.pop_if(|last| last.at == from);
            knots.push(Knot { at: from, cdf: cumulative / total, density: bucket.probability / total / (to - from) });
            cumulative += bucket.probability;
            knots.push(Knot { at: to, cdf: cumulative / total, density: 0.0 });
        }
        Ok(Self(knots.into()))
    }
}

impl Knot {
    /// The knots of a uniform distribution.
    pub(super) fn uniform(from: f64, to: f64) -> [Self; 2] {
        [Self { at: from, cdf: 0.0, density: 1.0 / (to - from) }, Self { at: to, cdf: 1.0, density: 0.0 }]
    }

    /// The CDF at a point between this knot and the next.
    fn cdf_at(&self, point: f64) -> f64 {
        self.cdf + self.density * (point - self.at)
    }
}

/// The probability of a delay under `point`.
pub(super) fn probability_below(knots: &[Knot], point: f64) -> f64 {
    knots[..knots.partition_point(|knot| knot.at <= point)].last().map_or(0.0, |knot| knot.cdf_at(point))
}

/// The probability that the delay `long` exceeds the delay `short` by at least `gap`, computed in one pass over both.
/// Once the probability is known to be under `needed`, the pass stops and returns an upper bound under `needed`.
pub(super) fn probability_of_excess(long: &[Knot], short: &[Knot], gap: f64, needed: f64) -> f64 {
    let mut from = long[0].at.max(short[0].at + gap);
    let mut long_index = long.partition_point(|knot| knot.at <= from) - 1;
    let mut short_index = short.partition_point(|knot| knot.at + gap <= from) - 1;
    let mut upper_bound = 1.0 - long[long_index].cdf_at(from);
    while let (Some(long_next), Some(short_next)) = (long.get(long_index + 1), short.get(short_index + 1))
        && upper_bound >= needed
    {
        let long_end = long_next.at;
        let short_end = short_next.at + gap;
        let to = long_end.min(short_end);
        upper_bound -=
            long[long_index].density * (to - from) * (1.0 - short[short_index].cdf_at(from.midpoint(to) - gap));
        long_index += usize::from(long_end <= to);
        short_index += usize::from(short_end <= to);
        from = to;
    }
    upper_bound
}
