//! Vectors on transparent huge pages. In a large table read at random, nearly every lookup would otherwise miss the TLB.

const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;
/// Room for what the allocator keeps beside a block.
const HEADER: usize = 64;

/// Doubles the capacity. Linux moves a mapping of whole huge pages without copying them or breaking them up.
pub fn grow<T>(items: &mut Vec<T>) {
    let bytes = 2 * items.capacity().max(2) * size_of::<T>();
    let bytes = if bytes < HUGE_PAGE { bytes } else { bytes.next_multiple_of(HUGE_PAGE) - HEADER };
    items.reserve_exact(bytes / size_of::<T>() - items.len());
    ask_for(items);
}

/// For the pages that are not yet touched. A small vector is left alone, and a refusal only costs speed.
#[allow(unsafe_code)]
pub fn ask_for<T>(items: &mut Vec<T>) {
    let (start, bytes) = (items.as_mut_ptr().cast::<u8>(), items.capacity() * size_of::<T>());
    let before = start.addr() % PAGE;
    if bytes >= HUGE_PAGE {
        // SAFETY: each of these pages holds a part of the vector, and this advice changes no contents.
        unsafe { libc::madvise(start.wrapping_sub(before).cast(), before + bytes, libc::MADV_HUGEPAGE) };
    }
}
