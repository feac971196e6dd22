//! What a consumer of either protocol tells its queue as it goes.

use std::ops::Range;

use leveret_shards::command::{Command, ConsumerSlot, Outcome};
use leveret_shards::ids::QueueAddress;

use super::{Limits, Scope};

/// How many bytes may be on their way to a consumer. It bounds what a consumer that stops
/// reading can take out of its queue.
#[derive(Debug, Default)]
pub struct Window {
    size_bytes: u32,
    /// Delivered since the last refill.
    used_bytes: usize,
}

impl Window {
    const MIN_BYTES: usize = 16 << 10;
    /// A connection's consumers share so many windows of the largest size.
    const PER_CONNECTION: usize = 8;

    pub fn new(size_bytes: u32) -> Self {
        Self { size_bytes, used_bytes: 0 }
    }

    /// The window for each of a connection's consumers.
    pub fn size_for(consumers: usize, limits: &Limits) -> u32 {
        let all_bytes = Self::PER_CONNECTION * limits.memory.window_bytes();
        (all_bytes / consumers.max(Self::PER_CONNECTION)).max(Self::MIN_BYTES) as u32
    }

    /// Counts deliveries that have joined the output.
    #[inline]
    pub fn spend(&mut self, bytes: usize, slot: ConsumerSlot, scope: &mut Scope) {
        let was_listed = self.needs_refill();
        self.used_bytes += bytes;
        if self.needs_refill() && !was_listed {
            scope.peer.refills.push((scope.channel, slot));
        }
    }

    /// Gives the queue back what the socket has taken.
    pub fn refill(&mut self, queue: QueueAddress, slot: ConsumerSlot, scope: &mut Scope) {
        if self.needs_refill() {
            // The size follows the number of consumers, but shrinks by at most half at a time.
            let Self { size_bytes: old_bytes, used_bytes } = *self;
            let fitting_bytes = Self::size_for(scope.peer.consumers, &scope.peer.limits);
            *self = Self::new(fitting_bytes.max(old_bytes.div_ceil(2)));
            let bytes = (used_bytes + self.size_bytes as usize - old_bytes as usize) as u32;
            scope.tell(queue, Command::Refill { slot, bytes });
        }
    }

    fn needs_refill(&self) -> bool {
        self.used_bytes >= self.size_bytes as usize / 2
    }
}

/// Settlements that have not left yet. Neighbours leave as one range.
#[derive(Debug, Default)]
pub struct Settlements(Option<(Range<u64>, Outcome)>);

impl Settlements {
    /// Returns whether there were none before, so that a [`Self::flush`] has become due.
    #[inline(always)]
    pub fn add(
        &mut self,
        number: u64,
        outcome: Outcome,
        queue: QueueAddress,
        slot: ConsumerSlot,
        scope: &mut Scope,
    ) -> bool {
        if let Some((numbers, same)) = &mut self.0
            && numbers.end == number
            && *same == outcome
        {
            numbers.end += 1;
            return false;
        }
        let is_first = self.0.is_none();
        self.flush(queue, slot, scope);
        self.0 = Some((number..number + 1, outcome));
        is_first
    }

    #[inline]
    pub fn flush(&mut self, queue: QueueAddress, slot: ConsumerSlot, scope: &mut Scope) {
        if let Some((numbers, outcome)) = self.0.take() {
            scope.tell(queue, Command::Settle { slot, numbers, outcome });
        }
    }
}
