//! Bisection for the point at which a monotonic condition changes. Capacity planning sizes buffers and rates with it.

use crate::MAX_BUFFER;

/// The smallest count from 1 to `MAX_BUFFER` that is enough, or `None` if no such count is.
pub fn min_count(is_enough: impl Fn(u64) -> bool) -> Option<u64> {
    let mut too_few = 0;
    let mut enough = Some(MAX_BUFFER).filter(|&max| is_enough(max))?;
    while enough - too_few > 1 {
        let middle = too_few.midpoint(enough);
        if is_enough(middle) {
            enough = middle;
        } else {
            too_few = middle;
        }
    }
    Some(enough)
}

/// The greatest acceptable rate, to about twelve digits. The search covers a factor of 10¹⁸ on each side of `guess`.
/// The result is infinite if all of that range is acceptable, and `None` if none of it is.
pub fn max_rate(guess: f64, is_acceptable: impl Fn(f64) -> bool) -> Option<f64> {
    const SEARCH_FACTOR: f64 = 1e18;
    let mut acceptable = Some(guess / SEARCH_FACTOR).filter(|&min| is_acceptable(min))?;
    let mut excessive = guess * SEARCH_FACTOR;
    if is_acceptable(excessive) {
        return Some(f64::INFINITY);
    }
    for _ in 0..48 {
        let middle = acceptable.sqrt() * excessive.sqrt();
        if is_acceptable(middle) {
            acceptable = middle;
        } else {
            excessive = middle;
        }
    }
    Some(acceptable)
}
