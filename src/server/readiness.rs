//! Tells a shard's one task which of its sockets woke it.
//!
//! With one task there are none to cancel, which glommio would leak, and the shard itself
//! decides whose turn it is.

use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Wake, Waker};

pub struct Readiness {
    /// Another thread takes this lock only to tell of a login that it has checked.
    slots: Mutex<Vec<usize>>,
    task: Waker,
}

struct SlotWaker {
    readiness: Arc<Readiness>,
    slot: usize,
}

impl Readiness {
    pub fn new(task: Waker) -> Arc<Self> {
        Arc::new(Self { slots: Mutex::default(), task })
    }

    pub fn waker(self: &Arc<Self>, slot: usize) -> Waker {
        Arc::new(SlotWaker { readiness: self.clone(), slot }).into()
    }

    /// Swaps the slots that have been woken into `woken`, which must be empty.
    pub fn take(&self, woken: &mut Vec<usize>) {
        std::mem::swap(&mut *self.slots(), woken);
    }

    fn slots(&self) -> MutexGuard<'_, Vec<usize>> {
        self.slots.lock().expect("a panic ends the process")
    }
}

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        self.readiness.slots().push(self.slot);
        self.readiness.task.wake_by_ref();
    }
}
