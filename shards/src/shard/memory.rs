//! Keeps a shard's queues within its memory budget.

use super::Shard;
use crate::ids::QueueId;

/// The most that one round of paging out aims to free, and may leave waiting for the disk.
const PAGE_OUT_BYTES: usize = 32 << 20;
const PAGE_OUT_PAUSE_MS: u64 = 10;
/// Counting visits every queue, and what is too much is then forgotten within one turn.
const UNCOUNTED_IDS: usize = 1 << 16;

impl Shard {
    /// Pages out whole queues while memory is short, those that nobody consumes first.
    pub(super) fn relieve_memory(&mut self) {
        if !self.services.memory.is_short() || self.now_ms() < self.next_page_out_ms {
            return;
        }
        self.next_page_out_ms = self.now_ms() + PAGE_OUT_PAUSE_MS;
        let budget_bytes = self.services.memory.usable_bytes();
        let goal_bytes = budget_bytes - PAGE_OUT_BYTES.min(budget_bytes / 4);
        let unwritten_bytes = (budget_bytes / 4).clamp(PAGE_OUT_BYTES / 4, PAGE_OUT_BYTES);
        let ids = self.queue_ids();
        for consumed in [false, true] {
            for &id in &ids {
                let before = self.services.memory.resident_bytes;
                if before <= goal_bytes {
                    return;
                }
                // Messages are offered once before they can expire, which takes them in memory.
                self.advance(id);
                let Some((queue, mut cx)) = self.open(id) else { continue };
                if queue.is_consumed(&cx) == consumed
                    && cx.journal.unwritten_bytes() < unwritten_bytes
                {
                    queue.page_out(&mut cx);
                }
                if self.services.memory.resident_bytes < before {
                    // Whatever it was about to do now needs a read.
                    self.touch(id);
                }
            }
        }
    }

    /// Makes the queues that remember the most ids forget some, if all together have too many.
    pub(super) fn limit_seen_ids(&mut self) {
        let max_ids = self.services.memory.max_ids();
        if self.services.memory.uncounted_ids < UNCOUNTED_IDS.min(max_ids / 8) {
            return;
        }
        self.services.memory.uncounted_ids = 0;
        let counts = self.queues.iter().map(|(id, hosted)| (hosted.queue.seen_ids(), *id));
        let mut counts: Vec<_> = counts.filter(|(count, _)| *count > 0).collect();
        counts.sort_unstable();
        let mut ids_left = max_ids;
        for (&(count, id), queues_left) in counts.iter().zip((1..=counts.len()).rev()) {
            let share = ids_left / queues_left;
            ids_left -= count.min(share);
            if count > share {
                let (queue, mut cx) = self.open(id).expect("it was just listed");
                queue.keep_ids(share, &mut cx);
            }
        }
    }

    /// In the same order on every run, which a simulation needs.
    pub(super) fn queue_ids(&self) -> Vec<QueueId> {
        let mut ids: Vec<_> = self.queues.keys().copied().collect();
        ids.sort_unstable();
        ids
    }
}
