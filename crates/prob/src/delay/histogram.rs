//! Delays that are uniform within each of some buckets.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub const MOST_BUCKETS: usize = 64;
/// Allows for chances such as a third, written to six places or more.
const TOTAL_TOLERANCE: f64 = 2e-6;

#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    pub from: i64,
    pub to: i64,
    pub chance: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum HistogramError {
    #[error("it has too many buckets: the limit is {MOST_BUCKETS}")]
    TooManyBuckets,
    #[error("a bucket must end after it starts")]
    EmptyBucket,
    #[error("two of its buckets overlap")]
    Overlap,
    #[error("{0} is not a chance from 0 to 1")]
    NotAChance(f64),
    #[error("its chances must sum to 1, but they sum to {0}")]
    Total(f64),
}

/// A corner of a distribution function that is linear between its corners.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Knot {
    pub(super) at: f64,
    pub(super) below: f64,
    /// From here to the next knot.
    pub(super) density: f64,
}

/// Invariant: the knots ascend, from the chance 0 to the chance 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Histogram(pub(super) Arc<[Knot]>);

impl Histogram {
    /// The buckets may come in any order, and leave holes.
    pub fn new(mut buckets: Vec<Bucket>) -> Result<Self, HistogramError> {
        if buckets.len() > MOST_BUCKETS {
            return Err(HistogramError::TooManyBuckets);
        }
        if let Some(odd) = buckets.iter().find(|bucket| !(0.0..=1.0).contains(&bucket.chance)) {
            return Err(HistogramError::NotAChance(odd.chance));
        }
        if buckets.iter().any(|bucket| bucket.to as f64 <= bucket.from as f64) {
            return Err(HistogramError::EmptyBucket);
        }
        buckets.sort_unstable_by_key(|bucket| bucket.from);
        if buckets.windows(2).any(|pair| pair[1].from < pair[0].to) {
            return Err(HistogramError::Overlap);
        }
        let total: f64 = buckets.iter().map(|bucket| bucket.chance).sum();
        if (total - 1.0).abs() > TOTAL_TOLERANCE {
            return Err(HistogramError::Total((total * 1e9).round() / 1e9));
        }
        let (mut knots, mut so_far) = (Vec::<Knot>::with_capacity(buckets.len() + 1), 0.0);
        for bucket in buckets.iter().filter(|bucket| bucket.chance > 0.0) {
            let (from, to) = (bucket.from as f64, bucket.to as f64);
            knots.pop_if(|last| last.at == from);
            knots.push(Knot { at: from, below: so_far / total, density: bucket.chance / total / (to - from) });
            so_far += bucket.chance;
            knots.push(Knot { at: to, below: so_far / total, density: 0.0 });
        }
        Ok(Self(knots.into()))
    }
}

impl Knot {
    pub(super) fn uniform(from: f64, to: f64) -> [Self; 2] {
        [Self { at: from, below: 0.0, density: 1.0 / (to - from) }, Self { at: to, below: 1.0, density: 0.0 }]
    }

    fn below_at(&self, point: f64) -> f64 {
        self.below + self.density * (point - self.at)
    }
}

pub(super) fn chance_below(knots: &[Knot], point: f64) -> f64 {
    knots[..knots.partition_point(|knot| knot.at <= point)].last().map_or(0.0, |knot| knot.below_at(point))
}

/// The chance that `long` exceeds `short` by at least `gap`, in one pass over both. The pass ends early, with an
/// upper bound, once the chance is known to be under `needed`.
pub(super) fn chance_of_excess(long: &[Knot], short: &[Knot], gap: f64, needed: f64) -> f64 {
    let mut from = long[0].at.max(short[0].at + gap);
    let mut own = long.partition_point(|knot| knot.at <= from) - 1;
    let mut other = short.partition_point(|knot| knot.at + gap <= from) - 1;
    let mut bound = 1.0 - long[own].below_at(from);
    while let (Some(own_next), Some(other_next)) = (long.get(own + 1), short.get(other + 1))
        && bound >= needed
    {
        let (own_end, other_end) = (own_next.at, other_next.at + gap);
        let to = own_end.min(other_end);
        bound -= long[own].density * (to - from) * (1.0 - short[other].below_at(from.midpoint(to) - gap));
        own += usize::from(own_end <= to);
        other += usize::from(other_end <= to);
        from = to;
    }
    bound
}
