//! Keeps huge pages off until there is traffic that they speed up.
//!
//! They make synced writes half as fast again, but double what idle queues take.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::allowances::Memory;

pub struct HugePages {
    are_held_back: AtomicBool,
}

impl HugePages {
    pub fn hold_back(memory: Memory) -> Self {
        // SAFETY: it takes no pointer.
        let has_operator_chosen = unsafe { libc::prctl(libc::PR_GET_THP_DISABLE, 0, 0, 0, 0) } != 0;
        if !has_operator_chosen {
            set_disabled(true);
        }
        Self { are_held_back: (!has_operator_chosen && memory.affords_huge_pages()).into() }
    }

    #[inline]
    pub fn note_traffic(&self) {
        if self.are_held_back.load(Ordering::Relaxed) {
            self.are_held_back.store(false, Ordering::Relaxed);
            set_disabled(false);
        }
    }
}

fn set_disabled(is_disabled: bool) {
    // SAFETY: it takes no pointer. A failure costs only some memory or speed.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, libc::c_ulong::from(is_disabled), 0, 0, 0) };
}
