//! Reference-counted bytes behind one thin pointer, in one allocation that can grow before
//! it is shared.
//!
//! `Arc<[u8]>` cannot grow, is twice as wide in every queue entry, and costs three locked
//! instructions in a message's life. This costs none unless the message is really shared.

use std::alloc::{self, Layout};
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering, fence};
use std::{fmt, slice};

/// The start of an allocation. `capacity` bytes follow it, of which `len` are initialised.
#[repr(C)]
struct Header {
    references: AtomicUsize,
    len: u32,
    capacity: u32,
}

pub struct SharedBytes(NonNull<Header>);

// SAFETY: the bytes never change once they are shared, and the count is atomic.
unsafe impl Send for SharedBytes {}
// SAFETY: as above.
unsafe impl Sync for SharedBytes {}

/// Bytes that are not shared yet.
#[derive(Debug)]
pub struct UniqueBytes(SharedBytes);

impl UniqueBytes {
    #[inline]
    pub fn with_capacity(capacity: usize) -> Self {
        let layout = layout(capacity);
        // SAFETY: the layout's size is not zero, since it has a header.
        let header = allocated(unsafe { alloc::alloc(layout) }, layout);
        let fresh = Header { references: AtomicUsize::new(1), len: 0, capacity: capacity as u32 };
        // SAFETY: the allocation is new, and is sized and aligned for a header.
        unsafe { header.write(fresh) };
        Self(SharedBytes(header))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.header().len as usize
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.header().capacity as usize
    }

    pub fn grow_to(&mut self, capacity: usize) {
        assert!(capacity >= self.capacity());
        let (old, new) = (layout(self.capacity()), layout(capacity));
        // SAFETY: the allocation has the old layout, and nothing else points into it.
        let moved = unsafe { alloc::realloc(self.0.0.as_ptr().cast(), old, new.size()) };
        self.0.0 = allocated(moved, new);
        // SAFETY: the header moved with the allocation, and is still ours alone.
        unsafe { self.0.0.as_mut().capacity = capacity as u32 };
    }

    /// Adds the parts, for which there must be room.
    #[inline(always)]
    pub fn extend<const N: usize>(&mut self, parts: [&[u8]; N]) {
        let (mut len, capacity) = (self.len(), self.capacity());
        for part in parts {
            assert!(part.len() <= capacity - len, "there is no room for the bytes");
            // SAFETY: there is room, as just checked, and nothing else points into it.
            unsafe { ptr::copy_nonoverlapping(part.as_ptr(), self.0.data().add(len), part.len()) };
            len += part.len();
        }
        // SAFETY: the header is ours alone, and the bytes up to `len` are now initialised.
        unsafe { self.0.0.as_mut().len = len as u32 };
    }

    #[inline]
    pub fn share(self) -> SharedBytes {
        self.0
    }
}

impl SharedBytes {
    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the allocation lives for as long as any handle does.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn data(&self) -> *mut u8 {
        self.0.as_ptr().wrapping_add(1).cast()
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: `len` bytes after the header are initialised, and never change.
        unsafe { slice::from_raw_parts(self.data(), self.header().len as usize) }
    }
}

impl Clone for SharedBytes {
    #[inline]
    fn clone(&self) -> Self {
        // A 64-bit count cannot overflow in any lifetime.
        self.header().references.fetch_add(1, Ordering::Relaxed);
        Self(self.0)
    }
}

impl Drop for SharedBytes {
    #[inline]
    fn drop(&mut self) {
        // A sole owner cannot be cloned meanwhile, so it need not write the count.
        let references = &self.header().references;
        if references.load(Ordering::Acquire) != 1 {
            if references.fetch_sub(1, Ordering::Release) != 1 {
                return;
            }
            fence(Ordering::Acquire);
        }
        let layout = layout(self.header().capacity as usize);
        // SAFETY: this was the last handle, and the allocation has this layout.
        unsafe { alloc::dealloc(self.0.as_ptr().cast(), layout) };
    }
}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

#[inline]
fn layout(capacity: usize) -> Layout {
    assert!(u32::try_from(capacity).is_ok(), "a message is far smaller than 4 GiB");
    Layout::from_size_align(size_of::<Header>() + capacity, align_of::<Header>())
        .expect("the size fits an address space")
}

#[inline]
fn allocated(pointer: *mut u8, layout: Layout) -> NonNull<Header> {
    NonNull::new(pointer.cast()).unwrap_or_else(|| alloc::handle_alloc_error(layout))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_survive_growth_and_outlive_their_first_owner_on_other_threads() {
        let mut bytes = UniqueBytes::with_capacity(3);
        bytes.extend([b"a", b"bc"]);
        bytes.grow_to(1 << 20);
        bytes.extend([b"d"]);
        let bytes = bytes.share();
        let readers: Vec<_> = (0..4)
            .map(|_| bytes.clone())
            .map(|bytes| std::thread::spawn(move || bytes.to_vec()))
            .collect();
        drop(bytes);
        for reader in readers {
            assert_eq!(reader.join().unwrap(), b"abcd");
        }
    }

    #[test]
    #[should_panic(expected = "no room")]
    fn writing_past_the_capacity_is_refused() {
        UniqueBytes::with_capacity(2).extend([b"abc"]);
    }
}
