//! Which shard a connection's messages mostly come from or go to.

use leveret_shards::ids::ShardId;

/// A running majority vote, weighted by messages.
#[derive(Debug, Default)]
pub struct Affinity {
    leader: Option<ShardId>,
    lead: usize,
    total: usize,
}

impl Affinity {
    #[inline]
    pub fn observe(&mut self, shard: ShardId, messages: usize) {
        self.total += messages;
        if self.leader == Some(shard) {
            self.lead += messages;
        } else {
            if messages > self.lead {
                self.leader = Some(shard);
            }
            self.lead = self.lead.abs_diff(messages);
        }
    }

    pub fn messages(&self) -> usize {
        self.total
    }

    /// The shard with at least three quarters of the messages, if it has one.
    pub fn favourite(&self) -> Option<ShardId> {
        self.leader.filter(|_| self.lead * 2 >= self.total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_majority_wins() {
        for (first, second, favourite) in [(9, 1, Some(0)), (1, 3, Some(1)), (6, 4, None)] {
            let mut affinity = Affinity::default();
            for _ in 0..10 {
                affinity.observe(ShardId(0), first);
                affinity.observe(ShardId(1), second);
            }
            assert_eq!(affinity.favourite(), favourite.map(ShardId));
        }
    }
}
