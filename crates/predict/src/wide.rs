//! Floats that never underflow. A state that a million observations spoke against is not impossible, and a
//! million more can bring it back; as an `f64` it would be zero for good. In the usual range they round as `f64` does.

use std::iter::Sum;
use std::ops::{Add, Div, Mul};

use serde::{Deserialize, Serialize};

/// `digits` times `STEP` to the power `steps`. It is never negative.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Wide {
    /// Zero, or from `LEAST` to little more than `MOST`.
    digits: f64,
    steps: i64,
}

const fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

const STEP: f64 = power_of_two(512);
const LEAST: f64 = power_of_two(-256);
const MOST: f64 = power_of_two(256);

impl Wide {
    pub(crate) const ZERO: Self = Self { digits: 0.0, steps: 0 };
    pub(crate) const ONE: Self = Self { digits: 1.0, steps: 0 };

    #[inline(always)]
    fn new(digits: f64, steps: i64) -> Self {
        // Zeros are common and come at random, so they must not cost a branch.
        if (digits > 0.0) & (digits < LEAST) | (digits >= MOST) {
            Self::rescaled(digits, steps)
        } else {
            Self { digits, steps }
        }
    }

    #[cold]
    fn rescaled(digits: f64, steps: i64) -> Self {
        match digits < LEAST {
            true => Self::new(digits * STEP, steps.saturating_sub(1)),
            false => Self::new(digits / STEP, steps.saturating_add(1)),
        }
    }

    #[inline]
    pub(crate) fn is_zero(self) -> bool {
        self.digits == 0.0
    }

    /// What is too small for an `f64` becomes zero.
    #[inline]
    pub(crate) fn narrow(self) -> f64 {
        match self.steps {
            0 => self.digits,
            1.. => (0..self.steps.min(3)).fold(self.digits, |digits, _| digits * STEP),
            _ => (self.steps.max(-3)..0).fold(self.digits, |digits, _| digits / STEP),
        }
    }

    #[cold]
    fn add_unlike(self, other: Self) -> Self {
        if self.is_zero() || other.is_zero() {
            return if self.is_zero() { other } else { self };
        }
        let (larger, smaller) = if self.steps > other.steps { (self, other) } else { (other, self) };
        let lowered = Self { steps: smaller.steps.saturating_sub(larger.steps), ..smaller };
        Self { digits: larger.digits + lowered.narrow(), ..larger }
    }
}

impl From<f64> for Wide {
    #[inline]
    fn from(number: f64) -> Self {
        Self::new(number, 0)
    }
}

impl Add for Wide {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        if self.steps == other.steps {
            Self { digits: self.digits + other.digits, ..self }
        } else {
            self.add_unlike(other)
        }
    }
}

impl Mul for Wide {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self::new(self.digits * other.digits, self.steps.saturating_add(other.steps))
    }
}

/// Division by zero gives zero, which is what a junction tree needs of 0 / 0.
impl Div for Wide {
    type Output = Self;

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        if other.is_zero() {
            other
        } else {
            Self::new(self.digits / other.digits, self.steps.saturating_sub(other.steps))
        }
    }
}

impl Sum for Wide {
    #[inline]
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

/// Scales the numbers to sum to 1.
#[inline]
pub(crate) fn normalise(numbers: &mut [Wide]) {
    let sum: Wide = numbers.iter().copied().sum();
    numbers.iter_mut().for_each(|number| *number = *number / sum);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn power(base: f64, exponent: usize) -> Wide {
        (0..exponent).fold(Wide::ONE, |product, _| product * base.into())
    }

    #[test]
    fn what_a_float_would_lose_comes_back() {
        let tiny = power(0.5, 100_000);
        assert_eq!((tiny.narrow(), tiny.is_zero()), (0.0, false));
        assert_eq!((tiny / power(0.5, 99_998)).narrow(), 0.25);
        assert_eq!((Wide::from(5e-324) * 5e-324.into() / 5e-324.into()).narrow(), 5e-324);
    }

    #[test]
    fn sums_are_exact_across_a_step() {
        for exponent in [255, 256, 257, 767, 768, 769] {
            let (larger, smaller) = (power(0.5, exponent), power(0.5, exponent + 2));
            assert_eq!([(larger + smaller) / larger, (smaller + larger) / larger].map(Wide::narrow), [1.25; 2]);
            assert_eq!(((Wide::ZERO + larger) / (larger + Wide::ZERO * smaller)).narrow(), 1.0);
        }
    }
}
