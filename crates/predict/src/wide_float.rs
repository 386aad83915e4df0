//! Floats with a wide exponent, in which beliefs and counts are kept so that they never underflow.
//!
//! A state that a million observations made unlikely is still possible, and a million more can bring it back. As an
//! `f64` its probability would be zero for good. In the usual range, these floats round as `f64` does.

use std::iter::Sum;
use std::ops::{Add, Div, Mul};

use serde::{Deserialize, Serialize};

/// The number `mantissa × BASE^exponent`. It is never negative.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WideFloat {
    /// Zero, or from `MIN_MANTISSA` to a little more than `MAX_MANTISSA`. Only addition, which does not rescale, goes
    /// above that.
    mantissa: f64,
    exponent: i64,
}

/// 2 to the power `exponent`, built from its bits so that it can be a constant.
const fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

const BASE: f64 = power_of_two(512);
const MIN_MANTISSA: f64 = power_of_two(-256);
const MAX_MANTISSA: f64 = power_of_two(256);

impl WideFloat {
    pub(crate) const ZERO: Self = Self { mantissa: 0.0, exponent: 0 };
    pub(crate) const ONE: Self = Self { mantissa: 1.0, exponent: 0 };

    /// Makes a number, and brings its mantissa into range.
    #[inline(always)]
    fn new(mantissa: f64, exponent: i64) -> Self {
        // Zeros are common and unpredictable, so `&` and `|` are used to keep them from costing a branch.
        if (mantissa > 0.0) & (mantissa < MIN_MANTISSA) | (mantissa >= MAX_MANTISSA) {
            Self::rescaled(mantissa, exponent)
        } else {
            Self { mantissa, exponent }
        }
    }

    #[cold]
    fn rescaled(mantissa: f64, exponent: i64) -> Self {
        if mantissa < MIN_MANTISSA {
            Self::new(mantissa * BASE, exponent.saturating_sub(1))
        } else {
            Self::new(mantissa / BASE, exponent.saturating_add(1))
        }
    }

    #[inline]
    pub(crate) fn is_zero(self) -> bool {
        self.mantissa == 0.0
    }

    /// A number that is too small for an `f64` becomes zero.
    #[inline]
    pub(crate) fn to_f64(self) -> f64 {
        match self.exponent {
            0 => self.mantissa,
            1.. => (0..self.exponent.min(3)).fold(self.mantissa, |mantissa, _| mantissa * BASE),
            _ => (self.exponent.max(-3)..0).fold(self.mantissa, |mantissa, _| mantissa / BASE),
        }
    }

    /// The slow path of addition, for numbers with different exponents.
    #[cold]
    fn add_unaligned(self, other: Self) -> Self {
        if self.is_zero() || other.is_zero() {
            return if self.is_zero() { other } else { self };
        }
        let (larger, smaller) = if self.exponent > other.exponent { (self, other) } else { (other, self) };
        let aligned = Self { exponent: smaller.exponent.saturating_sub(larger.exponent), ..smaller };
        Self { mantissa: larger.mantissa + aligned.to_f64(), ..larger }
    }
}

impl From<f64> for WideFloat {
    #[inline]
    fn from(number: f64) -> Self {
        Self::new(number, 0)
    }
}

impl Add for WideFloat {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        if self.exponent == other.exponent {
            Self { mantissa: self.mantissa + other.mantissa, ..self }
        } else {
            self.add_unaligned(other)
        }
    }
}

impl Mul for WideFloat {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self::new(self.mantissa * other.mantissa, self.exponent.saturating_add(other.exponent))
    }
}

/// Division by zero gives zero, which is what a junction tree needs of 0 / 0.
impl Div for WideFloat {
    type Output = Self;

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        if other.is_zero() {
            other
        } else {
            Self::new(self.mantissa / other.mantissa, self.exponent.saturating_sub(other.exponent))
        }
    }
}

impl Sum for WideFloat {
    #[inline]
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

/// Copies a few numbers. A wide load of what was just written field by field would stall, so this copies fields too.
#[inline(always)]
pub(crate) fn copy_few(to: &mut [WideFloat], from: &[WideFloat]) {
    for (to, from) in to.iter_mut().zip(from) {
        *to = WideFloat::new(from.mantissa, from.exponent);
    }
}

/// Scales the numbers to sum to 1.
#[inline]
pub(crate) fn normalise(numbers: &mut [WideFloat]) {
    let sum: WideFloat = numbers.iter().copied().sum();
    for number in numbers {
        *number = *number / sum;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn power(base: f64, exponent: usize) -> WideFloat {
        (0..exponent).fold(WideFloat::ONE, |product, _| product * base.into())
    }

    #[test]
    fn numbers_too_small_for_an_f64_keep_their_value() {
        let tiny = power(0.5, 100_000);
        assert_eq!((tiny.to_f64(), tiny.is_zero()), (0.0, false));
        assert_eq!((tiny / power(0.5, 99_998)).to_f64(), 0.25);
        assert_eq!((WideFloat::from(5e-324) * 5e-324.into() / 5e-324.into()).to_f64(), 5e-324);
    }

    #[test]
    fn sums_are_exact_across_exponents() {
        for exponent in [255, 256, 257, 767, 768, 769] {
            let larger = power(0.5, exponent);
            let smaller = power(0.5, exponent + 2);
            assert_eq!([(larger + smaller) / larger, (smaller + larger) / larger].map(WideFloat::to_f64), [1.25; 2]);
            assert_eq!(((WideFloat::ZERO + larger) / (larger + WideFloat::ZERO * smaller)).to_f64(), 1.0);
        }
    }
}
