/// Starts loading the cache line at `target`, so that a batch of misses overlaps.
#[inline(always)]
#[allow(unsafe_code, unused_unsafe, clippy::not_unsafe_ptr_arg_deref)]
pub fn prefetch<T>(target: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that never faults, and SSE is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(target.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = target;
}

/// The same for every line of a value.
#[inline(always)]
pub fn prefetch_whole<T>(target: *const T) {
    let last = size_of::<T>() - 1;
    (0..last.div_ceil(64) + 1)
        .for_each(|line| prefetch(target.cast::<u8>().wrapping_add(last.min(64 * line))));
}
