//! What a connection makes the broker hold, so that the worst can be closed when memory is short.

use leveret_shards::shard::Shard;

use super::{Connection, Input, Peer};

/// About what each of these takes, at its connection and its queue together.
pub const CHANNEL_BYTES: usize = 768;
pub const CONSUMER_BYTES: usize = 768;
pub const UNACKED_BYTES: usize = 128;

/// Behind more output than this, a client that does not read would never come to our close.
const PARTING_BYTES: usize = 16 << 10;
const SHED_REASON: &str = "the broker is short of memory, and this connection holds the most in \
    unfinished messages, transactions, unread or unacknowledged deliveries, channels and consumers";

#[derive(Clone, Copy, Debug, Default)]
pub struct Weight {
    /// What should soon be gone: output, open transactions and half-sent messages.
    pub passing_bytes: usize,
    /// Of those, the transactions and half-sent messages.
    pub uncommitted_bytes: usize,
    /// Channels, consumers and the records of unacknowledged deliveries.
    pub standing_bytes: usize,
    /// Publishes that queues have not taken. Closing the connection would not free them.
    pub flying_bytes: usize,
    /// Whether it has yet to log in.
    pub is_stranger: bool,
}

/// Counting a connection's channels takes time, so it is put off until enough has happened.
#[derive(Debug, Default)]
pub(super) struct Census {
    bytes: usize,
    /// Traffic since then.
    stirred_bytes: usize,
}

impl Census {
    #[inline]
    pub fn stir(&mut self, bytes: usize) {
        self.stirred_bytes += bytes;
    }
}

impl Connection {
    /// Unless it `is_exact`, the standing part may lag.
    #[inline]
    pub fn weigh(&mut self, is_exact: bool) -> Weight {
        let Peer { flying_bytes, uncommitted_bytes, .. } = self.peer;
        if let Some(farewell) = &self.peer.farewell {
            // The rest is being let go.
            return Weight { passing_bytes: farewell.len(), flying_bytes, ..Weight::default() };
        }
        let lag_bytes = if is_exact { 0 } else { self.census.bytes.max(4 << 10) };
        if self.census.stirred_bytes > lag_bytes {
            let bytes = self.protocol.standing_bytes() + self.peer.profile.properties.size_bytes();
            self.census = Census { bytes, stirred_bytes: 0 };
        }
        let passing_bytes = self.peer.output.len() + uncommitted_bytes;
        let is_stranger = self.peer.input == Input::Handshake;
        let standing_bytes = self.census.bytes;
        Weight { passing_bytes, uncommitted_bytes, standing_bytes, flying_bytes, is_stranger }
    }

    /// Closes it for want of memory. A second call drops the socket.
    pub fn shed(&mut self, shard: &mut Shard) {
        let may_be_told = self.peer.input == Input::Frames && !self.peer.is_closing();
        if may_be_told && self.peer.output.len() < PARTING_BYTES {
            return self.force_close(SHED_REASON, shard);
        }
        tracing::warn!(client = %self.peer.address, reason = SHED_REASON, "dropping a connection");
        self.give_up(shard);
    }
}
