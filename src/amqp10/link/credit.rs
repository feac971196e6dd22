//! How many messages a publisher may send. Credit is renewed as its queues take them, so one
//! slow link holds up no other.

use super::Context;
use crate::amqp10::fault::{Condition, Result};
use crate::amqp10::session::LinkFlow;

/// Credit is meant to cover about this much, judging by the messages so far.
const WINDOW_BYTES: usize = 3 << 20;
const OVERHEAD_BYTES: usize = 80;
const FIRST_WINDOW: u32 = 256;
const MIN_WINDOW: usize = 8;
/// How much may arrive after credit is withdrawn, before the whole connection has to wait.
const MAX_LATE_BYTES: usize = 8 << 20;

#[derive(Debug)]
pub(super) struct Credit {
    handle: u32,
    delivery_count: u32,
    /// Still honoured after it is withdrawn, since messages may be on their way.
    remaining: u32,
    window: u32,
    /// What has come since the last flow.
    taken: (usize, usize),
    is_withdrawn: bool,
}

impl Credit {
    pub fn new(handle: u32, delivery_count: u32) -> Self {
        Self {
            handle,
            delivery_count,
            remaining: 0,
            window: FIRST_WINDOW,
            taken: (0, 0),
            is_withdrawn: false,
        }
    }

    #[inline(always)]
    pub fn spend(&mut self) -> Result {
        let exceeded = || Condition::TransferLimitExceeded.because("the link has no credit");
        self.remaining = self.remaining.checked_sub(1).ok_or_else(exceeded)?;
        self.delivery_count = self.delivery_count.wrapping_add(1);
        self.taken.0 += 1;
        Ok(())
    }

    #[inline(always)]
    pub fn count_bytes(&mut self, bytes: usize) {
        self.taken.1 += bytes;
    }

    /// `flying` messages have yet to be taken by their queues.
    pub fn review(&mut self, flying: u32, cx: &mut Context) {
        let (messages, bytes) = self.taken;
        if cx.scope.shard.is_disk_nearly_full() {
            cx.session.has_starved_links = true;
            if std::mem::replace(&mut self.is_withdrawn, true) {
                cx.scope.peer.is_blocked |= bytes > MAX_LATE_BYTES;
                return;
            }
        } else {
            if !self.is_withdrawn && self.remaining + flying > self.window / 2 {
                return;
            }
            if let Some(size) = bytes.checked_div(messages) {
                self.window = (WINDOW_BYTES / (size + OVERHEAD_BYTES)).max(MIN_WINDOW) as u32;
            }
            self.remaining = self.window.saturating_sub(flying).max(self.remaining);
            self.is_withdrawn = false;
        }
        self.taken = (0, 0);
        self.report(cx);
    }

    /// Its delivery count and its credit.
    pub fn state(&self) -> (u32, u32) {
        (self.delivery_count, if self.is_withdrawn { 0 } else { self.remaining })
    }

    pub fn report(&self, cx: &mut Context) {
        let (delivery_count, credit) = self.state();
        let flow = LinkFlow { delivery_count, credit, available: None, drain: false };
        cx.session.send_flow(Some((self.handle, flow)), cx.scope.peer);
    }
}
