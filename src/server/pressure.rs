//! Adds up what connections hold, and tells when memory is too short for it.
//!
//! The sum counts a message once for each consumer that it is being written to. So it proves
//! nothing alone, and the process's resident memory has the last word.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use leveret_shards::ids::ShardId;

use super::resident::Resident;
use crate::allowances::Memory;
use crate::connection::weight::Weight;

/// A shard tells the others of no smaller change, so steady traffic writes to nothing shared.
const DRIFT_BYTES: usize = 1 << 20;
/// In sweeps.
const MAX_AGE: u8 = 15;
/// It puts a frame that a stranger has half sent on a level with a message of 32 MiB.
const STRANGER_FACTOR: usize = 256;
/// With more than this in half-sent messages and open transactions, a connection is *uploading*.
const UPLOAD_BYTES: usize = 64 << 10;

/// What all shards share.
pub struct Pressure {
    memory: Memory,
    tight_bytes: usize,
    critical_bytes: usize,
    resident: Resident,
    held_bytes: AtomicUsize,
    /// The highest blame on each shard.
    worst: Vec<AtomicU64>,
}

impl Pressure {
    pub fn new(memory: Memory, budget_bytes: usize, shards: usize) -> Self {
        let worst = (0..shards).map(|_| AtomicU64::new(0)).collect();
        Self {
            memory,
            tight_bytes: memory.tight_bytes(budget_bytes),
            critical_bytes: memory.critical_bytes(budget_bytes),
            resident: Resident::open(),
            held_bytes: AtomicUsize::new(0),
            worst,
        }
    }

    #[inline]
    pub fn is_high(&self) -> bool {
        self.held_bytes.load(Ordering::Relaxed) > self.memory.clients_bytes()
            && self.resident.exceeds(self.tight_bytes).unwrap_or(true)
    }

    /// Whether queues should do with less than their budget, whatever has taken the rest.
    pub fn is_critical(&self) -> bool {
        self.resident.relax();
        self.resident.exceeds(self.critical_bytes).unwrap_or(false)
    }

    /// Whether a connection with this blame is to go next. Another shard may have a far worse one.
    pub fn calls_for(&self, blame: u64, here: ShardId) -> bool {
        let mut others = self.worst.iter().enumerate().filter(|(shard, _)| *shard != here.index());
        blame > 0
            && self.held_bytes.load(Ordering::Relaxed) > self.memory.clients_bytes() / 8 * 7
            && others.all(|(_, worst)| worst.load(Ordering::Relaxed) / 2 <= blame)
    }
}

/// One connection's part in its shard's [`Scales`].
#[derive(Clone, Copy, Default)]
pub struct Burden {
    weight: Weight,
    /// For how many sweeps its passing bytes have not shrunk.
    age: u8,
}

impl Burden {
    /// What has been stuck for seconds, or is held for a stranger, counts for more than a large
    /// message that is just arriving.
    pub fn blame(&self) -> u64 {
        let factor =
            if self.weight.is_stranger { STRANGER_FACTOR } else { 1 + usize::from(self.age) };
        (self.weight.passing_bytes * factor + self.weight.standing_bytes) as u64
    }

    pub fn grow_older(&mut self) {
        self.age = MAX_AGE.min(self.age + 1);
    }

    /// An upload that we hold up is not stuck by its client's fault.
    pub fn excuse_upload(&mut self) {
        if self.is_uploading() && self.weight.passing_bytes < 2 * self.weight.uncommitted_bytes {
            self.age = 0;
        }
    }

    #[inline]
    pub fn is_uploading(&self) -> bool {
        self.weight.uncommitted_bytes > UPLOAD_BYTES
    }

    #[inline]
    pub fn is_flying(&self) -> bool {
        self.weight.flying_bytes > 0
    }

    fn held_bytes(&self) -> usize {
        self.weight.passing_bytes + self.weight.standing_bytes
    }
}

/// One shard's sums.
pub struct Scales {
    shard: ShardId,
    held_bytes: usize,
    /// What [`Pressure`] has of that.
    told_bytes: usize,
    pub flying_bytes: usize,
    uncommitted_bytes: usize,
    /// For each of those two.
    share_bytes: usize,
    /// No connection's blame is higher.
    pub worst: u64,
}

impl Scales {
    pub fn new(shard: ShardId, pressure: &Pressure) -> Self {
        Self {
            shard,
            held_bytes: 0,
            told_bytes: 0,
            flying_bytes: 0,
            uncommitted_bytes: 0,
            share_bytes: pressure.memory.arriving_bytes() / pressure.worst.len(),
            worst: 0,
        }
    }

    #[inline]
    pub fn record(&mut self, burden: &mut Burden, weight: Weight) {
        let before = burden.weight.passing_bytes;
        let age = if before == 0 || weight.passing_bytes < before { 0 } else { burden.age };
        let old = std::mem::replace(burden, Burden { weight, age });
        self.held_bytes = self.held_bytes + burden.held_bytes() - old.held_bytes();
        self.flying_bytes = self.flying_bytes + weight.flying_bytes - old.weight.flying_bytes;
        self.uncommitted_bytes =
            self.uncommitted_bytes + weight.uncommitted_bytes - old.weight.uncommitted_bytes;
        self.worst = self.worst.max(burden.blame());
    }

    /// Whether the shard's publishers are too far ahead of their queues, all together.
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.flying_bytes > self.share_bytes
    }

    #[inline]
    pub fn has_too_many_uploads(&self) -> bool {
        self.uncommitted_bytes > self.share_bytes
    }

    #[inline]
    pub fn has_drifted(&self) -> bool {
        self.held_bytes.abs_diff(self.told_bytes) > DRIFT_BYTES
    }

    pub fn tell(&mut self, pressure: &Pressure) {
        let change = self.held_bytes.wrapping_sub(self.told_bytes);
        self.told_bytes = self.held_bytes;
        pressure.worst[self.shard.index()].store(self.worst, Ordering::Relaxed);
        pressure.held_bytes.fetch_add(change, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_stuck_goes_before_a_larger_message_that_is_arriving_on_another_shard() {
        let pressure = Pressure::new(Memory(64 << 20), 0, 2);
        let [stuck, arriving] = [(0, 2 << 20, 20), (1, 7 << 20, 0)].map(|(id, bytes, sweeps)| {
            let (mut scales, mut burden) = (Scales::new(ShardId(id), &pressure), Burden::default());
            let weight = Weight { passing_bytes: bytes, ..Weight::default() };
            scales.record(&mut burden, weight);
            (0..sweeps).for_each(|_| burden.grow_older());
            scales.record(&mut burden, weight);
            scales.tell(&pressure);
            burden.blame()
        });
        assert!(pressure.calls_for(stuck, ShardId(0)));
        assert!(!pressure.calls_for(arriving, ShardId(1)));
    }
}
