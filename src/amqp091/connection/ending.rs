//! How a connection leaves its shard: by closing, or by moving to another.
//!
//! Either way it first finishes what the client had sent, and then waits until the engine
//! has nothing more to tell it.

use std::mem;
use std::time::Duration;

use leveret_shards::command::ChannelAddress;
use leveret_shards::ids::ShardId;
use leveret_shards::shard::Shard;
use leveret_shards::topology::Request;

use super::{Connection, Disposition, Input, ticks};
use crate::amqp091::channel::Channel;
use crate::amqp091::codec::frame::Frame;
use crate::amqp091::codec::ids;
use crate::amqp091::exception::{Code, Exception, Result};
use crate::amqp091::peer::Scope;
use crate::output::Output;

/// How long a client has to answer our `connection.close`, or to hang up after a close.
const PARTING: Duration = Duration::from_secs(2);
/// How long the frames before a client's `connection.close` may stay held up.
const CLOSING: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Goal {
    Move(ShardId),
    /// Let confirms and deliveries arrive, and then tell the client that the broker stops.
    Stop,
    /// Give up the channels and exclusive queues, and then answer the client's close if it sent one.
    Close {
        answer: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// Channels finish what they have been sent.
    Draining,
    /// Channels are suspended or released.
    Quieting,
    /// The connection waits for this many replies of its own.
    Asking(usize),
    Done,
}

#[derive(Debug)]
pub(super) struct Errand {
    goal: Goal,
    stage: Stage,
}

impl Errand {
    pub fn new(goal: Goal) -> Self {
        Self { goal, stage: Stage::Draining }
    }

    pub fn has_begun(&self) -> bool {
        self.stage > Stage::Draining
    }
}

impl Connection {
    pub fn disposition(&self) -> Disposition {
        let done = self.errand.as_ref().filter(|errand| errand.stage == Stage::Done);
        match (self.input, done.map(|errand| errand.goal)) {
            (_, Some(Goal::Move(to))) => Disposition::Move(to),
            (Input::Ended, Some(_)) => Disposition::Remove,
            (Input::Ended, None) => Disposition::HangUp,
            // Clients can mistake an end of file right behind `close-ok` for a failure.
            (Input::Discard, Some(Goal::Close { answer: false })) => Disposition::Finish,
            _ => Disposition::Serve,
        }
    }

    /// Ends a move, on the new shard.
    pub fn arrive(&mut self, shard: &mut Shard) {
        self.errand = None;
        self.for_each_channel(shard, Channel::resume);
        self.refill(shard);
        self.proceed(shard);
    }

    /// Closes the connection because the broker stops.
    pub fn stop(&mut self, shard: &mut Shard) {
        if self.farewell.is_none() && !self.is_closing() {
            self.errand = Some(Errand { goal: Goal::Stop, stage: self.stage_for_new_goal() });
            self.proceed(shard);
        }
        self.limit_to(PARTING * 2);
    }

    /// The client will send nothing more. What it has sent is still acted on.
    pub fn hang_up(&mut self, shard: &mut Shard) {
        match self.input {
            Input::Frames => {
                self.mute();
                self.close(false);
                self.limit_to(CLOSING);
                self.proceed(shard);
            }
            _ => self.give_up(shard),
        }
    }

    /// The socket takes no more. What the client has sent is still read and acted on.
    pub fn mute(&mut self) {
        self.farewell = Some(Output::default());
        self.peer.output = Output::default();
    }

    /// Tells the client why, and closes.
    pub(super) fn fail(&mut self, exception: &Exception, shard: &mut Shard) {
        if self.farewell.is_none() {
            let (client, reason) = (self.peer.address, exception.to_string());
            tracing::warn!(%client, ?reason, "closing a connection");
            self.say_close(exception);
        }
        // After a framing error, there is no telling where the next frame begins.
        if self.input != Input::Ended {
            let is_lost = exception.code == Code::FrameError;
            self.input = if is_lost { Input::Discard } else { Input::AwaitingCloseOk };
        }
        self.drop_held();
        self.close(false);
        self.limit_to(PARTING);
        self.pursue_errand(shard);
    }

    pub(super) fn close_without_a_word(&mut self) {
        self.farewell = Some(mem::take(&mut self.peer.output));
        self.input = Input::Discard;
        self.close(false);
        self.limit_to(PARTING);
    }

    pub(super) fn begin_close(&mut self) {
        self.input = Input::Frames;
        self.close(true);
        self.ticks_left = Some(ticks(CLOSING));
    }

    pub(super) fn time_out(&mut self, shard: &mut Shard) {
        if matches!(self.input, Input::Handshake(_)) {
            tracing::warn!(client = %self.peer.address, "closing a connection: its handshake stalled");
        }
        self.give_up(shard);
    }

    /// Drops the socket, and whatever the client sent that has not been acted on.
    pub(super) fn give_up(&mut self, shard: &mut Shard) {
        (self.input, self.ticks_left) = (Input::Ended, None);
        self.mute();
        self.drop_held();
        self.close(false);
        self.pursue_errand(shard);
    }

    /// Settlements that crossed our `connection.close` still count, if their channel is there.
    pub(super) fn receive_while_closing(&mut self, frame: Frame, shard: &mut Shard) -> Result {
        match (frame.channel, frame.method_id()) {
            (0, id @ (ids::CONNECTION_CLOSE | ids::CONNECTION_CLOSE_OK)) => {
                if let (ids::CONNECTION_CLOSE, Some(farewell)) = (id, &mut self.farewell) {
                    mem::swap(farewell, &mut self.peer.output);
                    self.send(ids::CONNECTION_CLOSE_OK);
                    self.farewell = Some(mem::take(&mut self.peer.output));
                }
                self.input = Input::Discard;
                self.close(false);
                Ok(())
            }
            (number, ids::BASIC_ACK | ids::BASIC_NACK | ids::BASIC_REJECT) => {
                self.with_channel(number, shard, |channel, scope| {
                    channel.settle_late(frame, scope);
                    Ok(())
                })
            }
            _ => Ok(()),
        }
    }

    pub(super) fn count_reply(&mut self) {
        match &mut self.errand {
            Some(Errand { stage: Stage::Asking(missing), .. }) => *missing -= 1,
            _ => unreachable!("only a connection that asked is answered"),
        }
    }

    /// Takes each step whose turn has come.
    pub(super) fn pursue_errand(&mut self, shard: &mut Shard) {
        while self.waiting_channels == 0
            && let Some(Errand { goal, stage }) = self.errand
        {
            let from = ChannelAddress { shard: shard.id(), connection: self.peer.id, channel: 0 };
            let next = match (stage, goal) {
                (Stage::Draining, Goal::Close { .. }) if !self.held.is_empty() => return,
                (Stage::Draining, Goal::Close { .. }) => {
                    self.for_each_channel(shard, Channel::abandon);
                    Stage::Quieting
                }
                (Stage::Draining, _) => {
                    self.for_each_channel(shard, Channel::suspend);
                    Stage::Quieting
                }
                (Stage::Quieting, Goal::Move(_)) => Stage::Asking(shard.fence(from)),
                (Stage::Quieting, Goal::Close { .. }) if self.peer.owns_queues => {
                    shard.change(self.peer.vhost, from, Request::DeleteOwnedQueues);
                    Stage::Asking(1)
                }
                (Stage::Quieting | Stage::Asking(0), _) => return self.finish_errand(goal, shard),
                (Stage::Asking(_) | Stage::Done, _) => return,
            };
            self.errand = Some(Errand { goal, stage: next });
        }
    }

    fn finish_errand(&mut self, goal: Goal, shard: &mut Shard) {
        self.errand = Some(Errand { goal, stage: Stage::Done });
        match goal {
            Goal::Move(_) => {}
            Goal::Stop => {
                let cause = "broker forced connection closure with reason 'shutdown'";
                self.say_close(&Code::ConnectionForced.because(cause));
                (self.errand, self.input) = (None, Input::AwaitingCloseOk);
                self.proceed(shard);
            }
            // The channels were only suspended when this became the goal.
            Goal::Close { .. } if !self.channels.is_empty() => {
                self.errand = Some(Errand::new(goal));
                self.pursue_errand(shard);
            }
            Goal::Close { answer: true } if self.farewell.is_none() => {
                self.send(ids::CONNECTION_CLOSE_OK);
                self.close_without_a_word();
            }
            Goal::Close { .. } if self.input == Input::Frames => self.input = Input::Ended,
            Goal::Close { .. } => {}
        }
    }

    /// Makes closing the goal, in place of any other.
    fn close(&mut self, answer: bool) {
        if !self.is_closing() {
            let stage = self.stage_for_new_goal();
            self.errand = Some(Errand { goal: Goal::Close { answer }, stage });
        }
    }

    /// Replies that are on their way must still be counted.
    fn stage_for_new_goal(&self) -> Stage {
        match self.errand {
            Some(Errand { stage: stage @ Stage::Asking(1..), .. }) => stage,
            _ => Stage::Draining,
        }
    }

    fn is_closing(&self) -> bool {
        matches!(self.errand, Some(Errand { goal: Goal::Close { .. }, .. }))
    }

    fn say_close(&mut self, exception: &Exception) {
        if self.farewell.is_none() {
            if self.input != Input::Handshake(super::Step::ProtocolHeader) {
                self.peer.send_close(0, ids::CONNECTION_CLOSE, exception);
            }
            self.farewell = Some(mem::take(&mut self.peer.output));
        }
    }

    fn limit_to(&mut self, time: Duration) {
        if self.input != Input::Ended {
            self.ticks_left = Some(ticks(time).min(self.ticks_left.unwrap_or(u32::MAX)));
        }
    }

    fn drop_held(&mut self) {
        self.held.clear();
        self.held_bytes = 0;
    }

    fn for_each_channel(&mut self, shard: &mut Shard, act: fn(&mut Channel, &mut Scope)) {
        for number in self.channels.keys().copied().collect::<Vec<_>>() {
            let result = self.with_channel(number, shard, |channel, scope| {
                act(channel, scope);
                channel.proceed(None, scope)
            });
            result.expect("suspending, resuming and releasing cannot be refused");
        }
    }
}
