//! A monitor's constraint, and its probability: that a noisy value, or the difference of two, lies between two bounds.
//!
//! The noise is symmetric, so every probability is computed from one tail, which grows with each spread.

use serde::{Deserialize, Serialize};
use statrs::function::erf::erfc;
use surmise_event::{Noise, NoiseShape, Spread, Value};
use surmise_lang::plan::{Band, Query};
use surmise_prob::round_probability;

/// A reported value and its **spread**: the standard deviation or width of its noise. The default is an exact zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub value: f64,
    pub spread: f64,
}

/// Where a monitor finds a measurement in an event: the column of its `VALUE`, and that column's `NOISE`.
#[derive(Clone, Debug)]
pub(crate) struct MeasurementSource {
    pub(crate) column: usize,
    pub(crate) noise: Noise,
}

impl MeasurementSource {
    /// A column without `NOISE` gets the spread 0.
    pub(crate) fn of(monitor: &Query, column: usize) -> Self {
        let exact = Noise { shape: NoiseShape::Uniform, spread: Spread::Constant(Value::Null), measured: column };
        let schema = &monitor.template.patterns[0].members[0].input.schema;
        Self { column, noise: schema.columns[column].noise.clone().unwrap_or(exact) }
    }

    /// The column that gives each event's spread. `None` if the spread is constant.
    pub(crate) fn spread_column(&self) -> Option<usize> {
        if let Spread::Column(column) = self.noise.spread { Some(column) } else { None }
    }

    /// The measurement in an event's values. `None` if the value is null. A null spread counts as 0.
    pub(crate) fn read(&self, event: &[Value]) -> Option<Measurement> {
        let spread = match &self.noise.spread {
            Spread::Constant(spread) => spread,
            Spread::Column(column) => &event[*column],
        };
        Some(Measurement { value: event[self.column].as_f64()?, spread: spread.as_f64().unwrap_or(0.0) })
    }
}

/// Requires that the first of two measurements minus the second is from `low` to `high`, with at least the probability
/// `confidence`. For a constraint on a single object, the second measurement is an exact zero.
#[derive(Clone, Copy, Debug)]
pub struct RangeConstraint {
    pub shape: NoiseShape,
    pub low: f64,
    pub high: f64,
    pub confidence: f64,
}

impl RangeConstraint {
    pub(crate) fn of(band: &Band, source: &MeasurementSource) -> Self {
        Self { shape: source.noise.shape, low: band.low.0, high: band.high.0, confidence: band.confidence.0 }
    }

    /// The rounded probability that the difference of the true values lies between the bounds.
    pub fn satisfaction(&self, [first, second]: [Measurement; 2]) -> f64 {
        let spreads = [first.spread, second.spread];
        round_probability(self.probability(first.value - second.value, spreads, spreads))
    }

    /// The probability for the reported difference `value`. `lowering` has the two spreads to use in the terms where
    /// more noise lowers the probability, and `raising` those for the terms where more noise raises it.
    ///
    /// If they are equal, the result is exact. With the max spreads as `lowering` and the min as `raising`, it is a
    /// lower bound for all spreads in between. The other way round, it is an upper bound.
    pub(crate) fn probability(&self, value: f64, lowering: [f64; 2], raising: [f64; 2]) -> f64 {
        let above_low = value - self.low;
        let below_high = self.high - value;
        // The distances to the nearer and the further bound. `near` is negative if the value is outside the bounds.
        let near = above_low.min(below_high);
        let far = above_low.max(below_high);
        let past_near = if near < 0.0 { self.tail(-near, raising) } else { 1.0 - self.tail(near, lowering) };
        past_near - self.tail(far, lowering)
    }

    /// The probability that the sum of two independent noises with these spreads exceeds `distance`, which is not
    /// negative.
    fn tail(&self, distance: f64, [first, second]: [f64; 2]) -> f64 {
        let wide = first.max(second);
        let narrow = first.min(second);
        match self.shape {
            _ if wide == 0.0 || distance == f64::INFINITY => 0.0,
            _ if wide == f64::INFINITY => 0.5,
            NoiseShape::Gaussian => erfc(distance / wide.hypot(narrow) / std::f64::consts::SQRT_2) / 2.0,
            // The density of the sum is a trapezoid. The arms are for beyond its end, on its slope, and on its flat
            // top.
            NoiseShape::Uniform => match wide / 2.0 + narrow / 2.0 - distance {
                ..=0.0 => 0.0,
                to_end if to_end < narrow => to_end / wide * (to_end / narrow) / 2.0,
                _ => 0.5 - distance / wide,
            },
        }
    }
}
