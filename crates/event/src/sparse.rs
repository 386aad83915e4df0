//! Decides when a collection should give back the memory that it took during a burst.

/// Whether a collection uses so little of its capacity that the caller should shrink it. The margin keeps small or
/// steadily used collections from reallocating again and again.
#[inline]
pub fn is_sparse(len: usize, capacity: usize) -> bool {
    capacity > 16 * len + 1_024
}
