//! One connection: sorts its frames by channel, and keeps its time.
//!
//! It is plain state, so it can move between shards. Its driver feeds it while
//! [`Connection::wants_input`], writes its output, and follows its [`Disposition`].

mod ending;
mod frames;
mod handshake;

use std::net::SocketAddr;
use std::time::Duration;

use bytes::BytesMut;
use foldhash::HashMap;
use leveret_shards::command::{Event, Notice};
use leveret_shards::ids::{ConnectionId, ShardId};
use leveret_shards::shard::Shard;

use self::ending::{Errand, Goal};
use self::handshake::Step;
use super::channel::Channel;
use super::codec::writer;
use super::exception::Result;
use super::peer::{CHANNEL_MAX, Limits, Peer, Scope};
use crate::affinity::Affinity;
use crate::output::Output;

/// How often the driver calls [`Connection::tick`]. Timeouts count ticks and not time, so a
/// broker that was paused does not blame its clients.
pub const TICK: Duration = Duration::from_millis(250);

/// Windows are refilled only while the output is shorter than this.
const LOW_WATER_BYTES: usize = 256 << 10;
/// How much may be held back for channels that wait.
const MAX_HELD_BYTES: usize = 1 << 20;

/// How the client's bytes are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Input {
    Handshake(Step),
    Frames,
    /// We have sent `connection.close`, and wait for the answer.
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
    input: Input,
    channels: HashMap<u16, Box<Channel>>,
    channel_max: u16,
    waiting_channels: usize,
    /// Whole frames for channels that could not act on them yet.
    held: HashMap<u16, BytesMut>,
    held_bytes: usize,
    /// The channel of a body frame that is passed on as it comes, and how much is to come.
    streaming: Option<(u16, usize)>,
    errand: Option<Errand>,
    /// Once set, this is all that is left to write, and what channels write is dropped.
    farewell: Option<Output>,
    /// Zero for no heartbeats.
    heartbeat_ticks: u32,
    ticks_since_read: u32,
    ticks_since_write: u32,
    /// How long the handshake or the closing may still take.
    ticks_left: Option<u32>,
}

impl Connection {
    pub fn new(id: ConnectionId, address: SocketAddr, limits: Limits) -> Self {
        Self {
            peer: Peer::new(id, address, limits),
            input: Input::Handshake(Step::ProtocolHeader),
            channels: HashMap::default(),
            channel_max: CHANNEL_MAX,
            waiting_channels: 0,
            held: HashMap::default(),
            held_bytes: 0,
            streaming: None,
            errand: None,
            farewell: None,
            heartbeat_ticks: 0,
            ticks_since_read: 0,
            ticks_since_write: 0,
            ticks_left: Some(ticks(limits.handshake_timeout) + 1),
        }
    }

    pub fn id(&self) -> ConnectionId {
        self.peer.id
    }

    pub fn affinity(&mut self) -> &mut Affinity {
        &mut self.peer.affinity
    }

    pub fn wants_input(&self) -> bool {
        match self.input {
            Input::Frames => {
                self.errand.is_none()
                    && !self.peer.is_throttled()
                    && self.held_bytes < MAX_HELD_BYTES
            }
            Input::Ended => false,
            _ => true,
        }
    }

    /// Takes what it can from the start of `input`. Returns whether it stopped for want of
    /// more bytes; if not, the driver offers the rest again once it wants input.
    pub fn receive(&mut self, input: &mut &[u8], shard: &mut Shard) -> bool {
        self.ticks_since_read = 0;
        while self.wants_input() && !input.is_empty() {
            let before = input.len();
            match self.receive_some(input, shard) {
                Ok(()) if input.len() == before => break,
                Ok(()) => {}
                Err(exception) => self.fail(&exception, shard),
            }
        }
        let is_starved = input.is_empty() || self.wants_input();
        self.proceed(shard);
        is_starved
    }

    pub fn handle(&mut self, event: Event, shard: &mut Shard) {
        match (event.to.channel, event.notice) {
            (0, Notice::Reply(_)) => self.count_reply(),
            (number, notice) => {
                let result = self
                    .with_channel(number, shard, |channel, scope| channel.handle(notice, scope));
                if let Err(exception) = result {
                    self.fail(&exception, shard);
                }
            }
        }
        self.proceed(shard);
    }

    pub fn output(&mut self) -> &mut Output {
        match &mut self.farewell {
            Some(farewell) => {
                self.peer.output = Output::default();
                farewell
            }
            None => &mut self.peer.output,
        }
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
        let before = (self.input, self.peer.output.len(), self.peer.is_blocked);
        if !shard.is_disk_nearly_full() {
            self.peer.is_blocked = false;
            self.peer.announce_blocked(false);
        } else if self.peer.flying_bytes > 0 && self.input == Input::Frames {
            // What it has published may wait for space, and then no further publish is read.
            self.peer.announce_blocked(true);
        }
        if let Some(ticks_left) = &mut self.ticks_left {
            *ticks_left -= 1;
            if *ticks_left == 0 {
                self.time_out(shard);
            }
        } else if self.heartbeat_ticks > 0 && self.input == Input::Frames {
            self.beat(shard);
        }
        self.proceed(shard);
        before != (self.input, self.peer.output.len(), self.peer.is_blocked)
    }

    fn beat(&mut self, shard: &mut Shard) {
        // A client that we do not read from cannot be heard, unless it does not read either.
        let is_excused = !self.wants_input() && self.ticks_since_write < self.heartbeat_ticks;
        self.ticks_since_read = if is_excused { 0 } else { self.ticks_since_read + 1 };
        self.ticks_since_write += 1;
        if self.ticks_since_read > 2 * self.heartbeat_ticks {
            tracing::warn!(client = %self.peer.address, "closing a connection: missed heartbeats");
            self.give_up(shard);
        } else if self.ticks_since_write >= self.heartbeat_ticks / 2 && self.peer.output.is_empty()
        {
            writer::heartbeat(&mut self.peer.output.buffer);
        }
    }

    fn refill(&mut self, shard: &mut Shard) {
        if self.peer.output.len() < LOW_WATER_BYTES
            && self.errand.is_none()
            && self.farewell.is_none()
        {
            while let Some((number, slot)) = self.peer.refills.pop() {
                if let Some(channel) = self.channels.get_mut(&number) {
                    channel
                        .refill(slot, &mut Scope { shard, peer: &mut self.peer, channel: number });
                }
            }
        }
    }

    /// Does whatever has stopped being held up.
    #[inline]
    fn proceed(&mut self, shard: &mut Shard) {
        if !self.held.is_empty()
            && let Err(exception) = self.replay_held(shard)
        {
            self.fail(&exception, shard);
        }
        if self.errand.is_some() {
            self.pursue_errand(shard);
        }
    }

    /// Runs `act` on a channel, and keeps track of whether it waits and whether it has closed.
    #[inline]
    fn with_channel(
        &mut self,
        number: u16,
        shard: &mut Shard,
        act: impl FnOnce(&mut Channel, &mut Scope) -> Result,
    ) -> Result {
        let Some(channel) = self.channels.get_mut(&number) else { return Ok(()) };
        self.waiting_channels -= usize::from(channel.is_waiting());
        let result = act(channel, &mut Scope { shard, peer: &mut self.peer, channel: number });
        self.waiting_channels += usize::from(channel.is_waiting());
        if channel.is_closed() {
            self.channels.remove(&number);
        }
        result
    }

    /// Begins a move to another shard, unless the connection is busy with something else.
    pub fn begin_move(&mut self, to: ShardId, shard: &mut Shard) {
        if self.input == Input::Frames && self.errand.is_none() {
            self.errand = Some(Errand::new(Goal::Move(to)));
            self.proceed(shard);
        }
    }
}

fn ticks(duration: Duration) -> u32 {
    duration.div_duration_f32(TICK).ceil() as u32
}
