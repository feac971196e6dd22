//! What a channel waits for from the engine, and what it does when that has come.

use std::sync::Arc;

use leveret_shards::command::{ConsumerSlot, Reply};
use leveret_shards::refusal::Refusal;
use leveret_shards::topology::{Answer, QueueEntry};

use super::consuming::Subscribing;
use super::declaring::Declaring;
use super::{Channel, State};
use crate::amqp091::codec::ids::{self, MethodId};
use crate::amqp091::exception::{Exception, Result};
use crate::connection::Scope;

#[derive(Debug)]
pub(super) struct Waiting {
    /// The method that a refusal answers.
    method: MethodId,
    missing_replies: usize,
    /// Whether every receipt and repayment must be in too.
    until_quiet: bool,
    then: Then,
}

#[derive(Debug)]
pub(super) enum Then {
    Nothing,
    /// Send this method, which has no fields.
    Send(MethodId),
    Purge {
        queue: Arc<QueueEntry>,
        no_wait: bool,
    },
    /// The channel's own consumers of the queue are told after `delete-ok`, as clients expect.
    Delete {
        cancelled: Vec<ConsumerSlot>,
        no_wait: bool,
    },
    Declare(Box<Declaring>),
    /// The method of each request in a sequence.
    Sequence(Vec<MethodId>),
    Subscribe(Box<Subscribing>),
    Cancel {
        tag: Box<str>,
        no_wait: bool,
    },
    Get {
        queue: Arc<QueueEntry>,
        slot: Option<ConsumerSlot>,
    },
    ReplyQueueFollows,
    Commit,
    CloseOk,
    Raise(Box<Exception>),
    Close,
}

impl Then {
    pub fn send_unless(no_wait: bool, id: MethodId) -> Self {
        if no_wait { Self::Nothing } else { Self::Send(id) }
    }
}

impl Channel {
    pub(super) fn wait(&mut self, method: MethodId, missing_replies: usize, then: Then) {
        self.waiting = Some(Waiting { method, missing_replies, until_quiet: false, then });
    }

    pub(super) fn wait_until_quiet(&mut self, missing_replies: usize, then: Then) {
        let method = if matches!(then, Then::Commit) { ids::TX_COMMIT } else { MethodId::NONE };
        self.waiting = Some(Waiting { method, missing_replies, until_quiet: true, then });
    }

    pub(super) fn note_cancelled(&mut self, slot: ConsumerSlot, scope: &mut Scope) {
        match &mut self.waiting {
            Some(Waiting { then: Then::Delete { cancelled, .. }, .. }) => cancelled.push(slot),
            _ => self.cancelled(slot, scope),
        }
    }

    /// Counts `reply`, and goes on for as long as nothing is missing.
    pub fn proceed(&mut self, mut reply: Option<Reply>, scope: &mut Scope) -> Result {
        if reply.is_some() {
            self.waiting.as_mut().expect("only a waiting channel is answered").missing_replies -= 1;
        }
        let is_quiet =
            |channel: &Self| channel.publisher.is_idle() && channel.shared_prefetch.is_repaid();
        loop {
            let is_quiet = self.waiting.is_some() && is_quiet(self);
            let is_over = |waiting: &mut Waiting| {
                waiting.missing_replies == 0 && (is_quiet || !waiting.until_quiet)
            };
            let Some(Waiting { method, then, .. }) = self.waiting.take_if(is_over) else {
                return Ok(());
            };
            let reply = reply.take().unwrap_or(Reply::Done);
            let method = match (&then, &reply) {
                (Then::Sequence(methods), Reply::Changed(Answer::Stopped { at, .. })) => {
                    methods[*at]
                }
                _ => method,
            };
            self.finish(then, reply, scope).map_err(|exception| exception.during(method))?;
        }
    }

    /// `reply` is the last that came. Only a wait for one reply can end in a refusal.
    fn finish(&mut self, then: Then, reply: Reply, scope: &mut Scope) -> Result {
        match (then, reply) {
            (Then::Subscribe(subscribing), reply) => self.subscribed(subscribing, reply, scope)?,
            // If it is refused, it works where it is.
            (Then::ReplyQueueFollows, reply) => {
                if let (Some(queue), Reply::Done) = (self.reply_queue(), reply) {
                    queue.shard = scope.shard.id();
                }
            }
            (_, Reply::Refused(refusal)) => return Err(refusal.into()),
            (_, Reply::Changed(Answer::Stopped { refusal, .. })) => return Err((*refusal).into()),
            (Then::Nothing | Then::Sequence(_), _) => {}
            (Then::Send(id), _) => drop(scope.send(id)),
            (Then::Purge { queue, .. } | Then::Get { queue, .. }, Reply::Gone) => {
                return Err(gone(&queue));
            }
            (Then::Purge { no_wait, .. }, reply) => {
                send_count(ids::QUEUE_PURGE_OK, &reply, no_wait, scope)
            }
            (Then::Delete { cancelled, no_wait }, reply) => {
                send_count(ids::QUEUE_DELETE_OK, &reply, no_wait, scope);
                cancelled.into_iter().for_each(|slot| self.cancelled(slot, scope));
            }
            (Then::Declare(declaring), reply) => self.declared(declaring, reply, scope)?,
            (Then::Cancel { tag, no_wait }, _) => self.cancel_ok(&tag, no_wait, scope),
            (Then::Get { slot, .. }, reply) => self.got(slot, reply, scope),
            (Then::Commit, _) => self.commit_settlements(scope)?,
            (Then::CloseOk, _) => {
                scope.send(ids::CHANNEL_CLOSE_OK);
                self.state = State::Closed;
            }
            (Then::Raise(exception), _) => {
                scope.peer.send_close(scope.channel, ids::CHANNEL_CLOSE, &exception);
                self.state = State::Closing;
            }
            (Then::Close, _) => self.state = State::Closed,
        }
        Ok(())
    }
}

fn send_count(ok: MethodId, reply: &Reply, no_wait: bool, scope: &mut Scope) {
    if !no_wait {
        scope.send(ok).long(if let Reply::Count(count) = reply { *count } else { 0 });
    }
}

/// For a queue that was deleted while a command was on its way to it.
pub(super) fn gone(queue: &QueueEntry) -> Box<Exception> {
    Refusal::not_found(format!("no {queue}")).into()
}
