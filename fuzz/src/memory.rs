//! Measures the most that one thread's work holds of the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// A value of one byte takes 32 once it is decoded, in a vector that may be half empty.
pub const VALUE_GROWTH: usize = 64;
/// No input is large enough to need this at once.
const MAX_ALLOCATION_BYTES: usize = 256 << 20;

thread_local! {
    static HELD_BYTES: Cell<isize> = const { Cell::new(0) };
    static PEAK_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(bytes: isize) {
    HELD_BYTES.set(HELD_BYTES.get() + bytes);
    PEAK_BYTES.set(PEAK_BYTES.get().max(HELD_BYTES.get()));
}

// SAFETY: each call goes on to the system's allocator unchanged, or fails.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MAX_ALLOCATION_BYTES {
            return std::ptr::null_mut();
        }
        count(layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.realloc(pointer, layout, size) }
    }
}

/// Fails if `work` takes more bytes than it returns.
pub fn bounded(work: impl FnOnce() -> usize) {
    HELD_BYTES.set(0);
    PEAK_BYTES.set(0);
    let (allowed, peak) = (work(), PEAK_BYTES.get() as usize);
    assert!(peak <= allowed, "it took {peak} bytes, and its input accounts for {allowed}");
}

#[test]
#[should_panic = "it took 1001 bytes"]
fn memory_beyond_the_bound_is_noticed() {
    bounded(|| std::hint::black_box(Vec::<u8>::with_capacity(1001)).capacity() - 1);
}
