//! How a connection leaves its shard: by closing, or by moving to another.
//!
//! Either way it first finishes what the client had sent, and then waits until the engine
//! has nothing more to tell it.

use std::time::Duration;
use std::{fmt, mem};

use leveret_shards::ids::ShardId;
use leveret_shards::shard::Shard;
use leveret_shards::topology::Request;

use super::{Connection, Disposition, Input, Peer, ticks};
use crate::output::Output;

/// How long a client has to answer our close, or to hang up after a close.
const PARTING: Duration = Duration::from_secs(2);
const HURRIED: Duration = Duration::from_secs(1);
/// How long the frames before a client's close may stay held up.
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
        let done = self.peer.errand.as_ref().filter(|errand| errand.stage == Stage::Done);
        match (self.peer.input, done.map(|errand| errand.goal)) {
            (_, Some(Goal::Move(to))) => Disposition::Move(to),
            (Input::Ended, Some(_)) => Disposition::Remove,
            (Input::Ended, None) => Disposition::HangUp,
            // Clients can mistake an end of file right behind `close-ok` for a failure.
            (Input::Discard, Some(Goal::Close { answer: false })) => Disposition::Finish,
            _ => Disposition::Serve,
        }
    }

    /// Begins a move to another shard, unless the connection is busy with something else.
    pub fn begin_move(&mut self, to: ShardId, shard: &mut Shard) {
        if self.peer.input == Input::Frames
            && self.peer.errand.is_none()
            && !shard.is_holding_mail()
        {
            self.peer.errand = Some(Errand::new(Goal::Move(to)));
            self.proceed(shard);
        }
    }

    /// Ends a move, on the new shard.
    pub fn arrive(&mut self, shard: &mut Shard) {
        self.peer.errand = None;
        self.protocol.resume(&mut self.peer.scope(shard, 0));
        self.refill(shard);
        self.proceed(shard);
    }

    /// Closes the connection because the broker stops.
    pub fn stop(&mut self, shard: &mut Shard) {
        if self.peer.farewell.is_none() && !self.peer.is_closing() {
            self.peer.errand =
                Some(Errand { goal: Goal::Stop, stage: self.peer.stage_for_new_goal() });
            self.proceed(shard);
        }
        self.peer.limit_to(PARTING * 2);
    }

    /// Closes the connection on an operator's word, and tells the client why.
    pub fn force_close(&mut self, reason: &str, shard: &mut Shard) {
        if !self.peer.is_closing() {
            self.peer.fail(&reason, false, |peer| self.protocol.send_forced_close(reason, peer));
            self.protocol.drop_held();
            self.proceed(shard);
        }
    }

    /// Sockets are scarce, so a handshake has only a moment more.
    pub fn hurry(&mut self) {
        if self.peer.input == Input::Handshake && self.peer.login.is_none() {
            self.peer.limit_to(HURRIED);
        }
    }

    /// The client will send nothing more. What it has sent is still acted on.
    pub fn hang_up(&mut self, shard: &mut Shard) {
        match self.peer.input {
            Input::Frames => {
                self.mute();
                self.peer.close(false);
                self.peer.limit_to(CLOSING);
                self.proceed(shard);
            }
            _ => self.give_up(shard),
        }
    }

    /// The socket takes no more. What the client has sent is still read and acted on.
    pub fn mute(&mut self) {
        self.peer.farewell = Some(Output::default());
        self.peer.output = Output::default();
    }

    pub(super) fn time_out(&mut self, shard: &mut Shard) {
        if self.peer.input == Input::Handshake {
            tracing::warn!(client = %self.peer.address, "closing a connection: its handshake stalled");
        }
        self.give_up(shard);
    }

    /// Drops the socket, and whatever the client sent that has not been acted on.
    pub(super) fn give_up(&mut self, shard: &mut Shard) {
        (self.peer.input, self.peer.ticks_left) = (Input::Ended, None);
        self.mute();
        self.protocol.drop_held();
        self.peer.close(false);
        self.pursue_errand(shard);
    }

    pub(super) fn count_reply(&mut self) {
        match &mut self.peer.errand {
            Some(Errand { stage: Stage::Asking(missing), .. }) => *missing -= 1,
            _ => unreachable!("only a connection that asked is answered"),
        }
    }

    /// Takes each step whose turn has come.
    pub(super) fn pursue_errand(&mut self, shard: &mut Shard) {
        while let Some(Errand { goal, stage }) = self.peer.errand
            && !self.protocol.is_waiting()
        {
            let from = self.peer.scope(shard, 0).address();
            let next = match (stage, goal) {
                (Stage::Draining, Goal::Close { .. }) if self.protocol.has_held() => return,
                (Stage::Draining, Goal::Close { .. }) => {
                    self.protocol.abandon(&mut self.peer.scope(shard, 0));
                    Stage::Quieting
                }
                (Stage::Draining, _) => {
                    self.protocol.suspend(&mut self.peer.scope(shard, 0));
                    Stage::Quieting
                }
                (Stage::Quieting, Goal::Move(_)) => Stage::Asking(shard.fence(from)),
                (Stage::Quieting, Goal::Close { .. }) if self.peer.owns_queues => {
                    self.peer.owns_queues = false;
                    shard.change(self.peer.vhost, from, Request::DeleteOwnedQueues);
                    Stage::Asking(1)
                }
                (Stage::Quieting | Stage::Asking(0), _) => return self.finish_errand(goal, shard),
                (Stage::Asking(_) | Stage::Done, _) => return,
            };
            self.peer.errand = Some(Errand { goal, stage: next });
        }
    }

    fn finish_errand(&mut self, goal: Goal, shard: &mut Shard) {
        self.peer.errand = Some(Errand { goal, stage: Stage::Done });
        let has_belongings = self.protocol.has_channels() || self.peer.owns_queues;
        if matches!(goal, Goal::Close { .. }) && !has_belongings {
            self.peer.count_close(shard);
            self.peer.pass.leave();
        }
        match goal {
            Goal::Move(_) => {}
            Goal::Stop => {
                self.peer.say_farewell(|peer| self.protocol.send_shutdown(peer));
                (self.peer.errand, self.peer.input) = (None, Input::AwaitingCloseOk);
                self.proceed(shard);
            }
            // It was only ready to move when this became the goal.
            Goal::Close { .. } if has_belongings => {
                self.peer.errand = Some(Errand::new(goal));
                self.pursue_errand(shard);
            }
            Goal::Close { answer: true } if self.peer.farewell.is_none() => {
                self.protocol.send_close_ok(&mut self.peer);
                self.peer.close_without_a_word();
            }
            Goal::Close { .. } if self.peer.input == Input::Frames => {
                self.peer.input = Input::Ended
            }
            Goal::Close { .. } => {}
        }
    }
}

impl Peer {
    /// Closes for `reason`, which `say` writes. If the client `is_lost`, there is no telling
    /// where its next frame begins.
    pub fn fail(&mut self, reason: &dyn fmt::Display, is_lost: bool, say: impl FnOnce(&mut Self)) {
        if self.farewell.is_none() {
            tracing::warn!(client = %self.address, reason = ?reason.to_string(), "closing a connection");
        }
        self.say_farewell(say);
        if self.input != Input::Ended {
            self.input = if is_lost { Input::Discard } else { Input::AwaitingCloseOk };
        }
        self.close(false);
        self.limit_to(PARTING);
    }

    pub fn close_without_a_word(&mut self) {
        self.farewell = Some(mem::take(&mut self.output));
        self.end_close();
        self.limit_to(PARTING);
    }

    /// The client has closed first.
    pub fn begin_close(&mut self) {
        self.input = Input::Frames;
        self.close(true);
        self.ticks_left = Some(ticks(CLOSING));
    }

    /// The client has answered our close, or crossed it.
    pub fn end_close(&mut self) {
        self.input = Input::Discard;
        self.close(false);
    }

    /// Adds to what is left to write after our close.
    pub fn add_to_farewell(&mut self, say: impl FnOnce(&mut Self)) {
        if let Some(farewell) = self.farewell.take() {
            self.output = farewell;
            self.say_farewell(say);
        }
    }

    fn say_farewell(&mut self, say: impl FnOnce(&mut Self)) {
        if self.farewell.is_none() {
            say(self);
            self.farewell = Some(mem::take(&mut self.output));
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

    pub(super) fn is_closing(&self) -> bool {
        matches!(self.errand, Some(Errand { goal: Goal::Close { .. }, .. }))
    }

    fn limit_to(&mut self, time: Duration) {
        if self.input != Input::Ended {
            self.ticks_left = Some(ticks(time).min(self.ticks_left.unwrap_or(u32::MAX)));
        }
    }
}
