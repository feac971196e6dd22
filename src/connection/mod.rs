//! What a connection is in either protocol: its budgets, its time, and how it moves and ends.
//!
//! It is plain state, so it can move between shards. Its driver feeds it while
//! [`Connection::wants_input`], writes its output, and follows its [`Disposition`].

mod access;
mod consumer;
mod ending;
mod peer;
pub mod view;
pub mod weight;

use std::fmt::Debug;
use std::net::SocketAddr;
use std::time::Duration;

use leveret_shards::command::{ConsumerSlot, Event, Notice};
use leveret_shards::ids::{ConnectionId, ShardId};
use leveret_shards::shard::Shard;
use leveret_shards::topology::QueueEntry;

pub use self::consumer::{Settlements, Window};
pub use self::peer::{BATCH_BYTES, CHANNEL_MAX, FRAME_MAX, Limits, Peer, Scope, Traits};
use self::view::{ChannelView, ConsumerView, ProtocolView, SessionView};
use self::weight::Census;
use crate::affinity::Affinity;
use crate::output::Output;
use crate::tls::TlsFacts;

/// How often the driver calls [`Connection::tick`]. Timeouts count ticks and not time, so a
/// broker that was paused does not blame its clients.
pub const TICK: Duration = Duration::from_millis(250);

/// How often a client that is not read, and has agreed no heartbeats, gets one all the same. Only
/// a write shows that it has gone.
const PROBE: Duration = Duration::from_secs(3);
/// What an answer from the engine counts for, beside bytes of traffic.
const EVENT_BYTES: usize = 512;

/// A front end. Its channels, or links, are what the engine's notices are addressed to. One
/// that has asked the engine something *waits*, and none ends before it has every answer.
pub trait Protocol: Debug + Send {
    /// Whether it could act on more frames.
    fn can_receive(&self) -> bool;
    /// Takes one frame from the start of `input`, or a run of them. Of part of one, it takes none.
    fn receive(&mut self, input: &mut &[u8], scope: &mut Scope);
    fn handle(&mut self, notice: Notice, scope: &mut Scope);
    /// Calls [`Window::refill`] for this consumer.
    fn refill(&mut self, slot: ConsumerSlot, scope: &mut Scope);
    fn tick(&mut self, _: &mut Scope) {}

    /// Answers the client, some time after [`Peer::begin_login`]. Only the log tells why not.
    fn end_login(&mut self, is_in: bool, peer: &mut Peer);
    /// Ends the channels that do what the user no longer may. Returns false if one that waits
    /// could not be looked at.
    fn review(&mut self, scope: &mut Scope) -> bool;

    /// Acts on frames that it had held back, if it can.
    fn replay_held(&mut self, _: &mut Scope) {}
    fn has_held(&self) -> bool {
        false
    }
    fn drop_held(&mut self) {}

    fn is_waiting(&self) -> bool;
    fn has_channels(&self) -> bool;
    /// Stops all deliveries, and waits until the engine has nothing more to say.
    fn suspend(&mut self, scope: &mut Scope);
    /// Lets deliveries go on, to the shard that the connection is on now.
    fn resume(&mut self, scope: &mut Scope);
    /// Gives up every channel without a word.
    fn abandon(&mut self, scope: &mut Scope);

    /// About what its channels, consumers and unacknowledged deliveries take.
    fn standing_bytes(&self) -> usize;

    fn view(&self) -> ProtocolView;
    fn consumers(&self, wanted: &dyn Fn(&QueueEntry) -> bool) -> Vec<ConsumerView>;
    fn channels(&self) -> Vec<ChannelView> {
        Vec::new()
    }
    fn sessions(&self) -> Vec<SessionView> {
        Vec::new()
    }

    fn send_heartbeat(&self, peer: &mut Peer);
    /// Closes because the broker stops.
    fn send_shutdown(&self, peer: &mut Peer);
    /// Closes because an operator has said so.
    fn send_forced_close(&self, reason: &str, peer: &mut Peer);
    fn send_close_ok(&self, peer: &mut Peer);
    /// Tells a client that has been silent for too long, if the protocol has a way to.
    fn time_out(&self, peer: &mut Peer) {
        tracing::warn!(client = %peer.address, "closing a connection: missed heartbeats");
    }
}

/// Picks the protocol for a client that begins with these bytes.
pub type Choose = fn(&[u8; 8]) -> Box<dyn Protocol>;

/// How the client's bytes are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Handshake,
    Frames,
    /// We have closed, and wait for the answer.
    AwaitingCloseOk,
    /// Nothing more is of interest, but closing a socket with unread bytes would reset it.
    Discard,
    /// The socket has ended, or is given up on.
    Ended,
}

/// What the driver must do with the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Serve,
    /// Close the sending side once the output is written.
    Finish,
    /// Close the socket, and go on passing events.
    HangUp,
    /// Forget the connection.
    Remove,
    /// Hand it to this shard, and call [`Connection::arrive`] there.
    Move(ShardId),
}

#[derive(Debug)]
pub struct Connection {
    peer: Peer,
    protocol: Box<dyn Protocol>,
    /// Until the client's first bytes are in.
    choose: Option<Choose>,
    ticks_since_read: u32,
    ticks_since_write: u32,
    census: Census,
}

impl Connection {
    pub fn new(id: ConnectionId, address: SocketAddr, limits: Limits, choose: Choose) -> Self {
        Self {
            peer: Peer::new(id, address, limits),
            protocol: choose(&[0; _]),
            choose: Some(choose),
            ticks_since_read: 0,
            ticks_since_write: 0,
            census: Census::default(),
        }
    }

    /// Call it before the first input.
    pub fn set_transport(&mut self, local_address: SocketAddr, tls: Option<Box<TlsFacts>>) {
        (self.peer.local_address, self.peer.tls) = (local_address, tls);
    }

    pub fn address(&self) -> SocketAddr {
        self.peer.address
    }

    pub fn id(&self) -> ConnectionId {
        self.peer.id
    }

    /// How many messages the client has published so far.
    pub fn published(&self) -> u64 {
        self.peer.published
    }

    pub fn affinity(&mut self) -> &mut Affinity {
        &mut self.peer.affinity
    }

    pub fn wants_input(&self) -> bool {
        match self.peer.input {
            Input::Frames => {
                self.peer.errand.is_none()
                    && !self.peer.is_throttled()
                    && self.protocol.can_receive()
            }
            Input::Handshake => self.peer.login.is_none(),
            Input::Ended => false,
            _ => true,
        }
    }

    /// Takes what it can from the start of `input`. Returns whether it stopped for want of
    /// more bytes; if not, the driver offers the rest again once it wants input.
    pub fn receive(&mut self, input: &mut &[u8], shard: &mut Shard) -> bool {
        self.ticks_since_read = 0;
        self.review_access(shard);
        let offered_bytes = input.len();
        let (published, uncommitted_bytes) = (self.peer.published, self.peer.uncommitted_bytes);
        if let Some((choose, header)) = self.choose.zip(input.first_chunk()) {
            (self.protocol, self.choose) = (choose(header), None);
        }
        while self.wants_input() && !input.is_empty() {
            let before = (input.len(), self.peer.input);
            match self.peer.input {
                Input::Discard => *input = &[],
                _ => self.protocol.receive(input, &mut self.peer.scope(shard, 0)),
            }
            if (input.len(), self.peer.input) == before {
                break;
            }
            self.pursue_errand(shard);
        }
        self.peer.count_traffic(offered_bytes - input.len(), 0, shard);
        self.census.stir(offered_bytes - input.len());
        let is_starved = input.is_empty() || self.wants_input();
        self.peer.is_blocked |= shard.is_disk_shortage_dire()
            && (self.peer.published > published || self.peer.uncommitted_bytes > uncommitted_bytes);
        self.proceed(shard);
        is_starved
    }

    pub fn handle(&mut self, event: Event, shard: &mut Shard) {
        self.review_access(shard);
        self.census.stir(match event.notice {
            Notice::Deliveries { window_bytes, .. } => window_bytes,
            _ => EVENT_BYTES,
        });
        match (event.to.channel, event.notice) {
            (0, Notice::Reply(_)) => self.count_reply(),
            (channel, notice) => self.protocol.handle(notice, &mut self.peer.scope(shard, channel)),
        }
        self.proceed(shard);
    }

    pub fn output(&mut self) -> &mut Output {
        match &mut self.peer.farewell {
            Some(farewell) => {
                self.peer.output = Output::default();
                farewell
            }
            None => &mut self.peer.output,
        }
    }

    /// Drops what has been written from the output.
    #[inline]
    pub fn advance(&mut self, written: usize, shard: &mut Shard) {
        self.output().advance(written);
        self.peer.count_traffic(0, written, shard);
    }

    /// Call it after writing some of the output.
    pub fn wrote(&mut self, shard: &mut Shard) {
        self.ticks_since_write = 0;
        self.peer.delivery_bytes = self.peer.delivery_bytes.min(self.peer.output.len());
        self.refill(shard);
        self.proceed(shard);
    }

    /// Returns whether the driver has something to do for it.
    pub fn tick(&mut self, shard: &mut Shard) -> bool {
        let before = (self.peer.input, self.peer.output.len(), self.peer.is_blocked);
        self.peer.is_blocked &= shard.is_disk_nearly_full();
        self.protocol.tick(&mut self.peer.scope(shard, 0));
        if let Some(ticks_left) = &mut self.peer.ticks_left {
            *ticks_left -= 1;
            if *ticks_left == 0 {
                self.time_out(shard);
            }
        } else if self.peer.input == Input::Frames {
            self.beat(shard);
        }
        self.proceed(shard);
        before != (self.peer.input, self.peer.output.len(), self.peer.is_blocked)
    }

    /// The driver is not reading it, so its silence means nothing.
    pub fn excuse_silence(&mut self) {
        self.ticks_since_read = 0;
    }

    fn beat(&mut self, shard: &mut Shard) {
        let is_stuck = !self.wants_input() && shard.is_disk_nearly_full();
        if is_stuck && self.peer.farewell.is_some() {
            return self.give_up(shard);
        }
        let (patience_ticks, mut pulse_ticks) = (self.peer.patience_ticks, self.peer.pulse_ticks);
        if is_stuck && pulse_ticks == 0 {
            pulse_ticks = ticks(PROBE);
        }
        // A client that we do not read from cannot be heard, unless it does not read either.
        let reads = self.peer.output.is_empty() || self.ticks_since_write < patience_ticks / 2;
        let is_gone = self.peer.farewell.is_some();
        let is_excused = !self.wants_input() && reads && !is_gone;
        self.ticks_since_read =
            if is_excused { 0 } else { self.ticks_since_read.saturating_add(1) };
        self.ticks_since_write = self.ticks_since_write.saturating_add(1);
        if patience_ticks > 0 && self.ticks_since_read > patience_ticks {
            self.protocol.time_out(&mut self.peer);
            if self.peer.input == Input::Frames {
                self.give_up(shard);
            }
        } else if pulse_ticks > 0
            && self.ticks_since_write >= pulse_ticks
            && self.peer.output.is_empty()
        {
            self.protocol.send_heartbeat(&mut self.peer);
        }
    }

    fn refill(&mut self, shard: &mut Shard) {
        let peer = &mut self.peer;
        let is_low = peer.output.len() < peer.limits.memory.window_bytes() / 2;
        if is_low && peer.errand.is_none() && peer.farewell.is_none() {
            while let Some((channel, slot)) = peer.refills.pop() {
                self.protocol.refill(slot, &mut peer.scope(shard, channel));
            }
        }
    }

    /// Does whatever has stopped being held up.
    #[inline]
    fn proceed(&mut self, shard: &mut Shard) {
        self.review_access(shard);
        if self.protocol.has_held() && !self.peer.errand.as_ref().is_some_and(|it| it.has_begun()) {
            self.protocol.replay_held(&mut self.peer.scope(shard, 0));
        }
        if self.peer.errand.is_some() {
            self.pursue_errand(shard);
        }
    }
}

fn ticks(duration: Duration) -> u32 {
    duration.div_duration_f32(TICK).ceil() as u32
}
