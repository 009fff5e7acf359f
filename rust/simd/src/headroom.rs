//! Turns a failed allocation into an error, where Rust would abort the process.
//!
//! Buffers that grow as a product of the input's sizes come from [`zeros`] and [`reserve`], which
//! unwind with a [`Layout`] as the payload if they fail. Every other allocation is covered by
//! address space that is held back and never touched. When the system refuses a request,
//! [`Allocator`] gives that space up and asks again, and the next [`check`] unwinds unless the space
//! can be taken back.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use bytemuck::Zeroable;

/// Above the size that a C library keeps for itself when it is freed. Half of the first block is
/// for scratch space, which no [`Headroom`] counts.
const BLOCK: Layout = Layout::new::<[u8; 40 << 20]>();
/// A smaller claim counts as scratch space, so that tiny problems on many threads share no counter.
const UNCOUNTED_BYTES: usize = 1 << 15;
/// Another thread's [`check`] may take the space back before a request is repeated.
const ATTEMPTS: usize = 20;
/// glibc keeps freed blocks up to this size for each thread, but never gives them to `calloc`.
const CACHED_BYTES: usize = 1024;

// No lock is used, since a forked child could inherit it held.
static BLOCKS: [AtomicPtr<u8>; 4096] = [const { AtomicPtr::new(null_mut()) }; 4096];
static CLAIMED: AtomicUsize = AtomicUsize::new(0);
static SPENT: AtomicBool = AtomicBool::new(true);

fn blocks_for(bytes: usize) -> usize {
    (bytes + BLOCK.size() / 2).div_ceil(BLOCK.size()).min(BLOCKS.len())
}

fn release(slots: &[AtomicPtr<u8>]) {
    for block in slots.iter().map(|slot| slot.swap(null_mut(), SeqCst)) {
        if !block.is_null() {
            // SAFETY: `refill` allocated it, and the swap made this its only owner.
            unsafe { System.dealloc(block, BLOCK) };
        }
    }
}

fn spend() {
    SPENT.store(true, SeqCst);
    release(&BLOCKS);
}

#[cold]
fn refill() {
    SPENT.store(false, SeqCst);
    let slots = &BLOCKS[..blocks_for(CLAIMED.load(SeqCst))];
    for slot in slots.iter().filter(|slot| slot.load(SeqCst).is_null()) {
        // SAFETY: the layout is not empty.
        let block = unsafe { System.alloc(BLOCK) };
        if block.is_null() {
            spend();
            out_of_memory();
        }
        release(&[AtomicPtr::new(slot.swap(block, SeqCst))]);
    }
}

/// Unwinds as every failed allocation here does.
pub fn out_of_memory() -> ! {
    std::panic::resume_unwind(Box::new(BLOCK))
}

/// Unwinds if memory has run out.
#[inline]
pub fn check() {
    if SPENT.load(SeqCst) {
        refill();
    }
}

/// Unwinds unless so many bytes are free besides the headroom, for code that has its own allocator.
pub fn require_free(bytes: usize) {
    drop(Headroom::claim(bytes + BLOCK.size()));
}

/// `len` zeros. Pages that are never touched cost nothing.
pub fn zeros<T: Zeroable>(len: usize) -> Vec<T> {
    let values = bytemuck::try_zeroed_vec(len).unwrap_or_else(|()| out_of_memory());
    check();
    values
}

/// Makes room for `additional` values.
#[inline]
pub fn reserve<T>(values: &mut Vec<T>, additional: usize) {
    values.try_reserve(additional).unwrap_or_else(|_| out_of_memory());
    check();
}

/// While it lives, ordinary allocations of so many bytes between two checks cannot abort.
pub struct Headroom(usize);

impl Headroom {
    pub fn claim(bytes: usize) -> Self {
        if bytes < UNCOUNTED_BYTES {
            check();
            return Self(0);
        }
        let (before, claim) = (CLAIMED.fetch_add(bytes, SeqCst), Self(bytes));
        if blocks_for(before + bytes) > blocks_for(before) {
            refill()
        } else {
            check()
        }
        claim
    }
}

impl Drop for Headroom {
    fn drop(&mut self) {
        if self.0 > 0 {
            let before = CLAIMED.fetch_sub(self.0, SeqCst);
            release(&BLOCKS[blocks_for(before - self.0)..blocks_for(before)]);
        }
    }
}

/// The system's allocator, which spends the headroom before it fails.
pub struct Allocator;

#[inline(always)]
fn insist(request: impl Fn() -> *mut u8) -> *mut u8 {
    let mut pointer = request();
    for _ in 0..ATTEMPTS {
        if !pointer.is_null() {
            break;
        }
        spend();
        std::thread::yield_now();
        pointer = request();
    }
    pointer
}

// SAFETY: each method passes its arguments on to `System`, and a failed request changes nothing.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        insist(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and a block that is not null has the layout's size.
        unsafe {
            if layout.size() > CACHED_BYTES {
                return insist(|| System.alloc_zeroed(layout));
            }
            // The compiler would otherwise join the two steps again.
            let block = std::hint::black_box(self.alloc(layout));
            if !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        insist(|| unsafe { System.realloc(pointer, layout, size) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}
