//! How the process's memory and open files are shared out.
//!
//! Whatever clients can make the broker hold has its part here. Messages in queues have the memory
//! budget, which is a quarter by default.

use crate::settings::MAX_MESSAGE_BYTES;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// What follows the memory.
#[derive(Clone, Copy, Debug)]
pub struct Memory(pub usize);

impl Memory {
    pub fn budget_bytes(self) -> usize {
        self.0 / 4
    }

    /// A message can be in memory several times over, as it is read back or converted.
    pub fn message_bytes(self) -> usize {
        self.part(16, MAX_MESSAGE_BYTES as usize)
    }

    /// Each has buffers, threads and a log of its own.
    pub fn shards(self) -> usize {
        (self.0 / (64 * MIB)).max(1)
    }

    /// How many passwords may be checked at once, or large requests parsed.
    pub fn heavy_tasks(self) -> usize {
        (self.0 / (256 * MIB)).max(1)
    }

    /// For queues, exchanges, bindings, users and policies.
    pub fn topology_bytes(self) -> usize {
        self.0 / 3
    }

    /// For all that connections hold. It counts only while [`Self::tight_bytes`] are in use.
    pub fn clients_bytes(self) -> usize {
        self.0 / 8
    }

    /// Queues that only fill their budget are no reason to close a connection.
    pub fn tight_bytes(self, budget_bytes: usize) -> usize {
        (budget_bytes + self.0 / 4).clamp(self.0 / 2, self.0 / 8 * 7)
    }

    /// With this much in use, queues do with a part of their budget.
    pub fn critical_bytes(self, budget_bytes: usize) -> usize {
        (self.0 / 8 * 5).max(budget_bytes + self.0 / 4)
    }

    /// They are faster, and leave tens of megabytes resident that nothing uses.
    pub fn affords_huge_pages(self) -> bool {
        self.0 >= 1024 * MIB
    }

    /// For all publishes that queues or the disk have not taken. As much again is for half-sent
    /// messages and open transactions, before large ones take turns.
    pub fn arriving_bytes(self) -> usize {
        self.0 / 16
    }

    /// For one connection's open transactions and half-sent messages.
    pub fn uncommitted_bytes(self) -> usize {
        self.part(8, 512 * MIB)
    }

    /// For one connection's replies that are not written yet.
    pub fn reply_bytes(self) -> usize {
        self.part(64, 16 * MIB)
    }

    /// For one consumer's deliveries that are not written yet.
    pub fn window_bytes(self) -> usize {
        self.part(4096, 512 * KIB)
    }

    /// For what the kernel keeps of one socket's output before it is sent, which a cgroup counts.
    pub fn unsent_bytes(self) -> usize {
        self.part(2048, 1024 * MIB)
    }

    /// For all HTTP bodies under way.
    pub fn http_bodies_bytes(self) -> usize {
        self.part(16, 512 * MIB)
    }

    /// For one request that publishes, or one answer with messages.
    pub fn http_message_bytes(self) -> usize {
        self.part(32, 64 * MIB)
    }

    pub fn definitions_bytes(self) -> usize {
        self.part(32, 256 * MIB)
    }

    fn part(self, divisor: usize, most: usize) -> usize {
        (self.0 / divisor).min(most)
    }
}

/// How many sockets of each kind there may be. They leave the store the files that it needs.
#[derive(Clone, Copy, Debug)]
pub struct Seats {
    /// For each HTTP listener.
    pub http: usize,
    /// For each thread that takes clients through TLS handshakes and PROXY headers.
    pub greeter: usize,
    /// AMQP connections that are open.
    pub connections: usize,
    /// With those in their handshake, so that a client too many can be told why.
    pub sockets: usize,
}

impl Seats {
    const OWN_FILES: usize = 32;
    const OWN_FILES_PER_SHARD: usize = 20;

    /// How many shards leave half of the `files` to clients.
    pub fn shards(files: usize) -> usize {
        ((files / 2).saturating_sub(Self::OWN_FILES) / Self::OWN_FILES_PER_SHARD).max(1)
    }

    pub fn new(
        Memory(bytes): Memory,
        files: usize,
        shards: usize,
        http_listeners: usize,
        greeters: usize,
    ) -> Self {
        let own = Self::OWN_FILES + Self::OWN_FILES_PER_SHARD * shards;
        let spare = files.saturating_sub(own).max(32);
        let http = (spare / 8).min(bytes / MIB).min(1024);
        let greeter = ((spare / 4).min(bytes / (256 * KIB)) / greeters.max(1)).clamp(1, 4096);
        let left = spare.saturating_sub(http * http_listeners + greeter * greeters);
        let sockets = left.min(bytes / (16 * KIB)).max(8);
        Self { http, greeter, connections: sockets - (sockets / 8).min(1024), sockets }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_count_of_shards_leaves_clients_their_seats() {
        for files in [256, 1024, 4096] {
            let seats = Seats::new(Memory(64 << 30), files, Seats::shards(files), 1, 0);
            assert!(seats.connections > files / 3, "{seats:?}");
        }
    }

    #[test]
    fn a_full_budget_does_not_make_memory_tight() {
        let memory = Memory(1024 * MIB);
        assert_eq!(memory.tight_bytes(memory.budget_bytes()), 512 * MIB);
        assert_eq!(memory.tight_bytes(600 * MIB), 856 * MIB);
        assert_eq!(memory.tight_bytes(2048 * MIB), 896 * MIB);
    }

    #[test]
    fn sockets_of_all_kinds_leave_the_store_its_files() {
        for (files, shards) in [(256, 2), (1024, 8), (65_536, 64), (1 << 20, 256)] {
            let greeters = 2 * usize::div_ceil(shards, 4);
            let seats = Seats::new(Memory(64 << 30), files, shards, 2, greeters);
            let taken = seats.sockets + 2 * seats.http + greeters * seats.greeter;
            assert!(taken + 20 * shards < files, "{seats:?}");
            assert!(seats.connections > files / 4, "{seats:?}");
        }
    }
}
