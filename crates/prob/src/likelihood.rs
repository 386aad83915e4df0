//! How a probability is shown in a row: rounded, and with a label in words.

/// Rounds a probability to the value that a row shows and that is compared with a confidence.
///
/// Twelve decimals hide the rounding error of products, so that 0.7 × 0.1 reaches 0.07. Small probabilities keep more
/// decimals.
#[inline]
pub fn round_probability(probability: f64) -> f64 {
    if probability >= 1.0 {
        1.0
    } else if probability < 1e-12 {
        probability.max(0.0)
    } else {
        let scale = if probability >= 1e-4 {
            1e12
        } else if probability >= 1e-8 {
            1e16
        } else {
            1e20
        };
        // This is `f64::round` for such a number, which on most targets is a call into the C library.
        (probability * scale + 0.5_f64.next_down()) as i64 as f64 / scale
    }
}

/// A bound for stopping early: a probability under the result is still under `confidence` after [`round_probability`].
#[inline]
pub fn min_probability_reaching(confidence: f64) -> f64 {
    confidence - 1e-11
}

/// A row's `likelihood` label. The labels are five triangular fuzzy sets over probability, with peaks a quarter apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likelihood {
    VeryLow,
    Low,
    Medium,
    High,
    VeryHigh,
}

impl Likelihood {
    /// The set in which the probability has the greatest membership. A tie goes to the higher set.
    pub fn of(probability: f64) -> Self {
        match probability {
            ..0.125 => Self::VeryLow,
            ..0.375 => Self::Low,
            ..0.625 => Self::Medium,
            ..0.875 => Self::High,
            _ => Self::VeryHigh,
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::VeryLow => "very_low",
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::VeryHigh => "very_high",
        }
    }
}
