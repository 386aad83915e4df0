//! Hints to the processor that it should load memory into its cache, so that a later access does not stall.

const CACHE_LINE: usize = 64;
const MAX_PREFETCH_BYTES: usize = 1_024;
const L1_CACHE: i32 = 0;

/// Prefetches the first `MAX_PREFETCH_BYTES` of `item`, and its last cache line.
#[inline(always)]
pub fn prefetch<T: ?Sized>(item: &T) {
    let start = std::ptr::from_ref(item).cast::<u8>();
    let length = size_of_val(item);
    prefetch_from(start, length.min(MAX_PREFETCH_BYTES));
    prefetch_from(start.wrapping_add(length.saturating_sub(1)), 1);
}

/// Prefetches `bytes` bytes from `start` on, for reading. The address need not be valid.
#[inline(always)]
pub fn prefetch_from<T>(start: *const T, bytes: usize) {
    for line in 0..bytes.div_ceil(CACHE_LINE) {
        branches::prefetch_read_data::<T, L1_CACHE>(start.wrapping_byte_add(line * CACHE_LINE));
    }
}

/// As `prefetch_from`, for memory that will be written.
#[inline(always)]
pub(crate) fn prefetch_to_write<T>(start: *const T, bytes: usize) {
    for line in 0..bytes.div_ceil(CACHE_LINE) {
        branches::prefetch_write_data::<T, L1_CACHE>(start.wrapping_byte_add(line * CACHE_LINE));
    }
}
