//! The chance that a noisy value, or the difference of two, lies between two bounds.
//! The noise is symmetric, so all follows from one tail, which grows with each spread.

use serde::{Deserialize, Serialize};
use statrs::function::erf::erfc;
use surmise_event::{Noise, NoiseShape, Spread, Value};
use surmise_lang::plan::{Band, Query};
use surmise_prob::reported;

/// A reported value, and the standard deviation or width of its noise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measure {
    pub value: f64,
    pub spread: f64,
}

/// Where a monitor's stream has its measure.
#[derive(Clone, Debug)]
pub(crate) struct Gauge {
    pub(crate) column: usize,
    pub(crate) noise: Noise,
}

impl Gauge {
    pub(crate) fn of(monitor: &Query, column: usize) -> Self {
        let exact = Noise { shape: NoiseShape::Uniform, spread: Spread::Constant(Value::Null) };
        let schema = &monitor.template.patterns[0].members[0].input.schema;
        Self { column, noise: schema.columns[column].noise.clone().unwrap_or(exact) }
    }

    pub(crate) fn spread_column(&self) -> Option<usize> {
        if let Spread::Column(column) = self.noise.spread { Some(column) } else { None }
    }

    pub(crate) fn read(&self, event: &[Value]) -> Option<Measure> {
        let spread = match &self.noise.spread {
            Spread::Constant(spread) => spread,
            Spread::Column(column) => &event[*column],
        };
        Some(Measure { value: event[self.column].position()?, spread: spread.position().unwrap_or(0.0) })
    }
}

/// A constraint on the first of two measures less the second. For a single object, the second is an exact zero.
#[derive(Clone, Copy, Debug)]
pub struct Test {
    pub shape: NoiseShape,
    pub low: f64,
    pub high: f64,
    pub confidence: f64,
}

impl Test {
    pub(crate) fn of(band: &Band, gauge: &Gauge) -> Self {
        Self { shape: gauge.noise.shape, low: band.low.0, high: band.high.0, confidence: band.confidence.0 }
    }

    pub fn satisfaction(&self, [first, second]: [Measure; 2]) -> f64 {
        let spreads = [first.spread, second.spread];
        reported(self.chance(first.value - second.value, spreads, spreads))
    }

    /// With one pair of spreads, the chance. With two, a bound on the chance for all between them: the first pair is
    /// taken where more noise lowers it, and the second where more noise raises it.
    pub(crate) fn chance(&self, value: f64, lowering: [f64; 2], raising: [f64; 2]) -> f64 {
        let (above_low, below_high) = (value - self.low, self.high - value);
        let (near, far) = (above_low.min(below_high), above_low.max(below_high));
        let past_near = if near < 0.0 { self.tail(-near, raising) } else { 1.0 - self.tail(near, lowering) };
        past_near - self.tail(far, lowering)
    }

    /// The chance that two independent noises add up to more than this distance, which is not negative.
    fn tail(&self, distance: f64, [first, second]: [f64; 2]) -> f64 {
        let (wide, narrow) = (first.max(second), first.min(second));
        match self.shape {
            _ if wide == 0.0 || distance == f64::INFINITY => 0.0,
            _ if wide == f64::INFINITY => 0.5,
            NoiseShape::Gaussian => erfc(distance / wide.hypot(narrow) / std::f64::consts::SQRT_2) / 2.0,
            // The density is a trapezoid.
            NoiseShape::Uniform => match wide / 2.0 + narrow / 2.0 - distance {
                ..=0.0 => 0.0,
                rest if rest < narrow => rest / wide * (rest / narrow) / 2.0,
                _ => 0.5 - distance / wide,
            },
        }
    }
}
