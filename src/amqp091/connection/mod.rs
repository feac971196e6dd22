//! One connection's channels, and the frames that wait for them.

mod frames;
mod handshake;

use std::collections::BTreeSet;

use bytes::BytesMut;
use foldhash::HashMap;
use leveret_shards::command::{ConsumerSlot, Notice};
use leveret_shards::topology::QueueEntry;

use self::handshake::Step;
use super::channel::Channel;
use super::codec::{ids, writer};
use super::exception::{Code, Exception, Result};
use crate::connection::view::{ChannelView, ConsumerView, ProtocolView};
use crate::connection::{Input, Peer, Protocol, Scope};

/// How much may be held back for channels that wait.
const MAX_HELD_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Amqp091 {
    step: Step,
    channels: HashMap<u16, Box<Channel>>,
    channel_max: u16,
    waiting_channels: usize,
    /// Whole frames for channels that could not act on them yet.
    held: HashMap<u16, BytesMut>,
    held_bytes: usize,
    /// The channel of a body frame that is passed on as it comes, and how much is to come.
    streaming: Option<(u16, usize)>,
}

impl Protocol for Amqp091 {
    fn can_receive(&self) -> bool {
        self.held_bytes < MAX_HELD_BYTES
    }

    fn receive(&mut self, input: &mut &[u8], scope: &mut Scope) {
        let result = self.receive_some(input, scope);
        self.conclude(result, scope.peer);
    }

    fn handle(&mut self, notice: Notice, scope: &mut Scope) {
        let result =
            self.with_channel(scope.channel, scope, |channel, scope| channel.handle(notice, scope));
        self.conclude(result, scope.peer);
    }

    fn refill(&mut self, slot: ConsumerSlot, scope: &mut Scope) {
        if let Some(channel) = self.channels.get_mut(&scope.channel) {
            channel.refill(slot, scope);
        }
    }

    fn tick(&mut self, scope: &mut Scope) {
        if !scope.shard.is_disk_nearly_full() {
            scope.peer.announce_blocked(false);
        } else if (scope.peer.flying_bytes > 0 || scope.peer.is_blocked)
            && scope.peer.input == Input::Frames
        {
            // What it has published may wait for space, and then no further publish is read.
            scope.peer.announce_blocked(true);
        }
    }

    fn end_login(&mut self, is_in: bool, peer: &mut Peer) {
        let result = self.answer_login(is_in, peer);
        self.conclude(result, peer);
    }

    fn review(&mut self, scope: &mut Scope) -> bool {
        let is_complete = self.waiting_channels == 0;
        self.for_each_channel(scope, Channel::review);
        is_complete
    }

    fn replay_held(&mut self, scope: &mut Scope) {
        let result = self.replay(scope);
        self.conclude(result, scope.peer);
    }

    fn has_held(&self) -> bool {
        !self.held.is_empty()
    }

    fn drop_held(&mut self) {
        self.held.clear();
        self.held_bytes = 0;
    }

    fn is_waiting(&self) -> bool {
        self.waiting_channels > 0
    }

    fn has_channels(&self) -> bool {
        !self.channels.is_empty()
    }

    fn suspend(&mut self, scope: &mut Scope) {
        self.for_each_channel(scope, Channel::suspend);
    }

    fn resume(&mut self, scope: &mut Scope) {
        self.for_each_channel(scope, Channel::resume);
    }

    fn abandon(&mut self, scope: &mut Scope) {
        self.for_each_channel(scope, Channel::abandon);
    }

    fn standing_bytes(&self) -> usize {
        self.held_bytes + self.channels.values().map(|it| it.standing_bytes()).sum::<usize>()
    }

    fn view(&self) -> ProtocolView {
        let (channels, channel_max) = (self.channels.len(), self.channel_max);
        ProtocolView { name: "AMQP 0-9-1", channels, channel_max, container: None }
    }

    fn consumers(&self, wanted: &dyn Fn(&QueueEntry) -> bool) -> Vec<ConsumerView> {
        self.channels.iter().flat_map(|(number, it)| it.view_consumers(*number, wanted)).collect()
    }

    fn channels(&self) -> Vec<ChannelView> {
        self.channels.iter().map(|(number, channel)| channel.view(*number)).collect()
    }

    fn send_heartbeat(&self, peer: &mut Peer) {
        writer::heartbeat(&mut peer.output.buffer);
    }

    fn send_shutdown(&self, peer: &mut Peer) {
        self.send_forced_close("broker forced connection closure with reason 'shutdown'", peer);
    }

    fn send_forced_close(&self, reason: &str, peer: &mut Peer) {
        self.send_close(&Code::ConnectionForced.because(reason), peer);
    }

    fn send_close_ok(&self, peer: &mut Peer) {
        peer.send(ids::CONNECTION_CLOSE_OK);
    }
}

impl Amqp091 {
    /// An error closes the connection.
    #[inline]
    fn conclude(&mut self, result: Result, peer: &mut Peer) {
        if let Err(exception) = result {
            let is_lost = exception.code == Code::FrameError;
            peer.fail(&exception, is_lost, |peer| self.send_close(&exception, peer));
            self.drop_held();
        }
    }

    fn send_close(&self, exception: &Exception, peer: &mut Peer) {
        if self.step != Step::ProtocolHeader {
            peer.send_close(0, ids::CONNECTION_CLOSE, exception);
        }
    }

    /// Runs `act` on a channel, and keeps track of whether it waits and whether it has closed.
    #[inline]
    fn with_channel(
        &mut self,
        number: u16,
        scope: &mut Scope,
        act: impl FnOnce(&mut Channel, &mut Scope) -> Result,
    ) -> Result {
        let Some(channel) = self.channels.get_mut(&number) else { return Ok(()) };
        self.waiting_channels -= usize::from(channel.is_waiting());
        let result = act(channel, &mut scope.on(number));
        self.waiting_channels += usize::from(channel.is_waiting());
        if channel.is_closed() {
            self.channels.remove(&number);
            scope.peer.pass.close_channel();
            scope.counters().channels_closed += 1;
        }
        result
    }

    fn for_each_channel(&mut self, scope: &mut Scope, act: fn(&mut Channel, &mut Scope)) {
        // In the same order on every run, which a simulation needs.
        for number in self.channels.keys().copied().collect::<BTreeSet<_>>() {
            let result = self.with_channel(number, scope, |channel, scope| {
                act(channel, scope);
                channel.proceed(None, scope)
            });
            result.expect("suspending, resuming and releasing cannot be refused");
        }
    }
}
