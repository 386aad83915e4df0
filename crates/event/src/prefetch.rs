//! Asks for memory that will soon be read, without waiting for it.

const CACHE_LINE: usize = 64;
const MOST_BYTES: usize = 1_024;
const NEAREST_CACHE: i32 = 0;

#[inline(always)]
pub fn prefetch<T: ?Sized>(item: &T) {
    let (start, length) = (std::ptr::from_ref(item).cast::<u8>(), size_of_val(item));
    prefetch_from(start, length.min(MOST_BYTES));
    prefetch_from(start.wrapping_add(length.saturating_sub(1)), 1);
}

/// The address need not be valid.
#[inline(always)]
pub fn prefetch_from<T>(start: *const T, bytes: usize) {
    for line in 0..bytes.div_ceil(CACHE_LINE) {
        branches::prefetch_read_data::<T, NEAREST_CACHE>(start.wrapping_byte_add(line * CACHE_LINE));
    }
}

/// As `prefetch_from`, for memory that will be written.
#[inline(always)]
pub(crate) fn prefetch_to_write<T>(start: *const T, bytes: usize) {
    for line in 0..bytes.div_ceil(CACHE_LINE) {
        branches::prefetch_write_data::<T, NEAREST_CACHE>(start.wrapping_byte_add(line * CACHE_LINE));
    }
}
