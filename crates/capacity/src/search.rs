//! Finds where a condition turns, for one that turns once.

use crate::MOST_BUFFER;

/// The least count from 1 that is enough.
pub fn least_count(is_enough: impl Fn(u64) -> bool) -> Option<u64> {
    let (mut short, mut enough) = (0, Some(MOST_BUFFER).filter(|&most| is_enough(most))?);
    while enough - short > 1 {
        let middle = short.midpoint(enough);
        *if is_enough(middle) { &mut enough } else { &mut short } = middle;
    }
    Some(enough)
}

/// The greatest rate that is fine, to about twelve digits. It is infinite if any is, and `None` if none is.
pub fn most_rate(guess: f64, is_fine: impl Fn(f64) -> bool) -> Option<f64> {
    const REACH: f64 = 1e18;
    let (mut fine, mut excessive) = (Some(guess / REACH).filter(|&least| is_fine(least))?, guess * REACH);
    if is_fine(excessive) {
        return Some(f64::INFINITY);
    }
    for _ in 0..48 {
        let middle = fine.sqrt() * excessive.sqrt();
        *if is_fine(middle) { &mut fine } else { &mut excessive } = middle;
    }
    Some(fine)
}
