//! When a collection should give back the memory of a burst.

#[inline]
pub fn is_sparse(len: usize, capacity: usize) -> bool {
    capacity > 16 * len + 1_024
}
