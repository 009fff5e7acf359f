//! Buffers laid out for vector loads, and prefetching.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

const CACHE_LINE: usize = 64;

/// A zeroed buffer that starts on a cache line. Pages that are never touched cost nothing.
#[derive(Default)]
pub struct Aligned<T> {
    storage: Vec<T>,
    start: usize,
    len: usize,
}

impl<T: Pod> Aligned<T> {
    pub fn zeroed(len: usize) -> Self {
        let spare = CACHE_LINE / size_of::<T>();
        let mut storage: Vec<T> = crate::headroom::zeros(len + spare);
        ask_for_huge_pages(bytemuck::cast_slice_mut(&mut storage));
        let start = storage.as_ptr().align_offset(CACHE_LINE).min(spare);
        Self { storage, start, len }
    }

    /// The first `len` entries, with arbitrary contents, after growing if need be.
    pub fn scratch(&mut self, len: usize) -> &mut [T] {
        if self.len < len {
            *self = Self::zeroed(0);
            *self = Self::zeroed(len);
        }
        &mut self[..len]
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.storage[self.start..][..self.len]
    }
}

impl<T> DerefMut for Aligned<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.storage[self.start..][..self.len]
    }
}

/// Faulting memory in 4 KB at a time costs more than computing a cheap kernel into it.
fn ask_for_huge_pages(_bytes: &mut [u8]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let skip = _bytes.as_ptr().align_offset(HUGE_PAGE);
        let len = _bytes.len().saturating_sub(skip) / HUGE_PAGE * HUGE_PAGE;
        if len > 0 {
            // SAFETY: the range lies inside `_bytes`, and this advice never changes contents.
            unsafe { libc::madvise(_bytes[skip..].as_mut_ptr().cast(), len, libc::MADV_HUGEPAGE) };
        }
    }
}

/// Hints that `values` will be read soon.
#[inline(always)]
pub fn prefetch<T>(values: &[T]) {
    prefetch_beyond(values, 0);
}

/// The same for what lies `bytes` further on, which need not be valid memory.
#[inline(always)]
pub fn prefetch_beyond<T>(_values: &[T], _bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        let (start, size) = (_values.as_ptr().cast::<i8>(), size_of_val(_values));
        // SAFETY: SSE is part of x86-64, and a prefetch neither faults nor changes program state.
        let fetch = |offset| unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(offset)) };
        (0..size.div_ceil(CACHE_LINE)).for_each(|line| fetch(line * CACHE_LINE + _bytes));
        if _values.len() > 1 && _bytes == 0 {
            fetch(size - 1);
        }
    }
}
