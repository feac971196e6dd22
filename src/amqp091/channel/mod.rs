//! One channel.
//!
//! It acts on its frames in order. When a method needs an answer from the engine, the
//! channel [waits](waiting), and its connection holds its further frames back. A channel
//! ends only after every answer has come, so no notice ever finds it gone.

mod consuming;
mod declaring;
mod delivering;
mod pipelining;
mod prefetch;
mod publishing;
mod settling;
mod transaction;
mod view;
mod waiting;

use std::sync::Arc;

use foldhash::HashMap;
use leveret_shards::command::{Command, ConsumerSlot, Notice};
use leveret_shards::ids::QueueId;
use leveret_shards::ledger::Ledger;
use leveret_shards::publisher::Publisher;
use slab::Slab;

use self::consuming::Consumer;
use self::prefetch::SharedPrefetch;
use self::publishing::Content;
use self::settling::Unacked;
use self::transaction::Transaction;
use self::waiting::{Then, Waiting};
use super::codec::frame::{Frame, Kind};
use super::codec::ids::{self, MethodId};
use super::codec::method::{Method, Settle};
use super::exception::{Code, Exception, Result};
use crate::connection::view::ChannelCounters;
use crate::connection::{BATCH_BYTES, Scope, weight};
use crate::metered::Metered;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Open,
    /// Its consumers are being released.
    Releasing,
    /// We have sent `channel.close`.
    Closing,
    Closed,
}

#[derive(Debug, Default)]
enum Mode {
    #[default]
    Plain,
    /// With the publisher's number for the first message to confirm.
    Confirm(u64),
    Transaction(Box<Transaction>),
}

#[derive(Debug, Default)]
pub struct Channel {
    state: State,
    waiting: Option<Waiting>,
    mode: Mode,
    publisher: Publisher,
    /// The message that is arriving, if its frames did not come together.
    content: Option<Box<Content>>,
    consumers: Slab<Consumer>,
    consumer_tags: HashMap<Box<str>, ConsumerSlot>,
    /// The slots that hold what `basic.get` took.
    getters: HashMap<QueueId, ConsumerSlot>,
    /// By delivery tag.
    unacked: Ledger<Unacked>,
    last_tag: u64,
    /// Consumers with settlements that have not left yet.
    settled: Vec<ConsumerSlot>,
    /// For consumers yet to come.
    prefetch: u16,
    shared_prefetch: SharedPrefetch,
    /// What an empty queue name stands for.
    last_queue: Option<Arc<str>>,
    /// The direct reply-to consumer, and its address.
    reply_to: Option<(ConsumerSlot, Arc<str>)>,
    counters: Metered<ChannelCounters>,
    /// They join the counters when the settlements leave.
    uncounted_acks: usize,
}

impl Channel {
    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    pub fn standing_bytes(&self) -> usize {
        let consumer_bytes = |(_, consumer): (_, &Consumer)| {
            weight::CONSUMER_BYTES + consumer.arguments.size_bytes()
        };
        weight::CHANNEL_BYTES
            + self.unacked.len() * weight::UNACKED_BYTES
            + self.consumers.iter().map(consumer_bytes).sum::<usize>()
    }

    /// Acts on the frames at the start of `input` for as long as they are its own and it can.
    /// An error closes the connection.
    pub fn receive(&mut self, input: &mut &[u8], scope: &mut Scope) -> Result {
        let result = self.receive_frames(input, scope);
        self.conclude(result, scope)
    }

    /// An error closes the connection.
    pub fn handle(&mut self, notice: Notice, scope: &mut Scope) -> Result {
        let mut reply = None;
        match notice {
            Notice::Reply(answer) => reply = Some(answer),
            Notice::Receipt(receipt) => {
                self.publisher.receive(receipt);
                self.confirm(scope);
            }
            Notice::Repaid { count } => self.shared_prefetch.repay(count),
            _ if self.state != State::Open => {}
            Notice::Deliveries { slot, deliveries, window_bytes } => {
                self.deliver(slot, deliveries, window_bytes, scope);
            }
            Notice::Wants { slot, is_urgent } => self.note_want(slot, is_urgent, scope),
            Notice::Cancelled { slot } => self.note_cancelled(slot, scope),
            Notice::Credit { .. } => unreachable!("no consumer here has standing credit"),
            Notice::Failed(refusal) => return Err(refusal.into()),
        }
        let result = self.proceed(reply, scope);
        self.conclude(result, scope)
    }

    /// Acts on a settlement that the client sent before it saw our `connection.close`, unless
    /// it would overtake a method that is under way, such as a get or a commit.
    pub fn settle_late(&mut self, frame: Frame, scope: &mut Scope) {
        if let (State::Open, None, Ok(settle)) =
            (self.state, &self.waiting, Settle::parse(frame.payload))
        {
            // There is nobody left to tell of an unknown tag.
            let _ = self.settle(settle, scope);
            self.flush(scope);
        }
    }

    /// Stops deliveries, and waits until the engine has nothing more to tell the channel.
    pub fn suspend(&mut self, scope: &mut Scope) {
        self.shared_prefetch.is_paused = true;
        let replies = self.tell_subscribed(scope, |slot, _| Command::Suspend { slot });
        self.wait_until_quiet(replies, Then::Nothing);
    }

    /// Lets deliveries go on, to the shard that the connection is on now.
    pub fn resume(&mut self, scope: &mut Scope) {
        self.shared_prefetch.is_paused = false;
        self.tell_subscribed(scope, |slot, _| Command::Resume { slot });
        self.flush(scope);
        // The rest of a body frame is not held back, so a channel must not wait in the middle of one.
        if self.content.is_none()
            && let Some(queue) =
                self.reply_queue().copied().filter(|it| it.shard != scope.shard.id())
        {
            scope.tell(queue, Command::Relocate(scope.shard.id()));
            self.wait(MethodId::NONE, 1, Then::ReplyQueueFollows);
        }
    }

    /// Closes the channel if it has a consumer that its user may no longer have.
    pub fn review(&mut self, scope: &mut Scope) {
        if self.state == State::Open
            && !self.is_waiting()
            && let Err(exception) = self.check_consumers(scope)
        {
            self.raise(exception.during(ids::BASIC_CONSUME), scope);
        }
    }

    /// Ends the channel along with its connection.
    pub fn abandon(&mut self, scope: &mut Scope) {
        self.release(Then::Close, scope);
    }

    fn receive_frames(&mut self, input: &mut &[u8], scope: &mut Scope) -> Result {
        while let Some((frame, rest)) = Frame::parse(input, scope.peer.frame_max)? {
            if frame.channel != scope.channel {
                break;
            }
            let id = frame.method_id();
            let is_ready = self.state == State::Open && self.content.is_none();
            if id == ids::BASIC_PUBLISH && is_ready && scope.shard.is_disk_nearly_full() {
                self.block(scope);
                break;
            }
            *input = rest;
            match id {
                _ if !is_ready => self.receive_in_between(frame, scope)?,
                ids::BASIC_PUBLISH => {
                    self.publish(frame, input, scope).map_err(|e| e.during(id))?
                }
                ids::BASIC_ACK | ids::BASIC_NACK | ids::BASIC_REJECT => {
                    let settle = Settle::parse(frame.payload).map_err(Into::into);
                    settle
                        .and_then(|settle| self.settle(settle, scope))
                        .map_err(|e| e.during(id))?;
                    continue;
                }
                _ if frame.kind == Kind::Method => {
                    self.flush(scope);
                    if self.pipeline(frame, input, scope)? {
                        return Ok(());
                    }
                    return self.execute(id, frame.payload, scope).map_err(|e| e.during(id));
                }
                _ => {
                    let cause = "expected method frame, got non method frame instead";
                    return Err(Code::UnexpectedFrame.because(cause));
                }
            }
            if scope.shard.staged_bytes() > BATCH_BYTES || self.is_closed() {
                break;
            }
        }
        Ok(())
    }

    /// A frame that comes in the middle of a message, or after our `channel.close`.
    fn receive_in_between(&mut self, frame: Frame, scope: &mut Scope) -> Result {
        match frame.method_id() {
            _ if self.state == State::Open => {
                return self
                    .receive_content(frame, scope)
                    .map_err(|e| e.during(ids::BASIC_PUBLISH));
            }
            ids::CHANNEL_CLOSE_OK => self.state = State::Closed,
            ids::CHANNEL_CLOSE => drop(scope.send(ids::CHANNEL_CLOSE_OK)),
            _ => {}
        }
        Ok(())
    }

    fn execute(&mut self, id: MethodId, payload: &[u8], scope: &mut Scope) -> Result {
        match Method::parse(payload)? {
            Method::ChannelOpen => Err(Code::ChannelError.because("second 'channel.open' seen")),
            Method::ChannelFlow { active: false } => {
                Err(Code::NotImplemented.because("active=false"))
            }
            Method::ChannelFlow { active } => {
                scope.send(ids::CHANNEL_FLOW_OK).octet(active);
                Ok(())
            }
            Method::ChannelClose => {
                self.release(Then::CloseOk, scope);
                Ok(())
            }
            Method::AccessRequest => {
                let ticket = 1;
                scope.send(ids::ACCESS_REQUEST_OK).short(ticket);
                Ok(())
            }
            Method::ExchangeDeclare(declare) => self.declare_exchange(declare, scope),
            Method::ExchangeDelete { name, if_unused, no_wait } => {
                self.delete_exchange(name, if_unused, no_wait, scope)
            }
            Method::Bind { binding, no_wait } | Method::Unbind { binding, no_wait } => {
                self.change_binding(id, binding, no_wait, scope)
            }
            Method::QueueDeclare { declaration, passive, no_wait } => {
                self.declare_queue(declaration, passive, no_wait, scope)
            }
            Method::QueuePurge { queue, no_wait } => self.purge_queue(queue, no_wait, scope),
            Method::QueueDelete { queue, if_unused, if_empty, no_wait } => {
                self.delete_queue(queue, Command::Delete { if_unused, if_empty }, no_wait, scope)
            }
            Method::Qos { prefetch_size, prefetch_count, global } => {
                self.set_prefetch(prefetch_size, prefetch_count, global, scope)
            }
            Method::Consume(consume) => self.consume(consume, scope),
            Method::Cancel { tag, no_wait } => self.cancel(tag, no_wait, scope),
            Method::Get { queue, no_ack } => self.get(queue, no_ack, scope),
            Method::Recover { requeue, no_wait } => self.recover(requeue, no_wait, scope),
            Method::ConfirmSelect { no_wait } => self.select_confirms(no_wait),
            Method::TxSelect => self.select_transactions(scope),
            Method::TxCommit => self.commit(scope),
            Method::TxRollback => self.roll_back(scope),
            Method::Ignorable => Ok(()),
            _ => Err(Code::CommandInvalid.because("unimplemented method")),
        }?;
        self.proceed(None, scope)
    }

    /// Sends what has gathered, and closes the channel if `result` calls for no more than that.
    fn conclude(&mut self, result: Result, scope: &mut Scope) -> Result {
        self.flush(scope);
        match result {
            Err(exception) if exception.code.is_soft() => {
                self.raise(exception, scope);
                self.proceed(None, scope)
            }
            result => result,
        }
    }

    fn raise(&mut self, exception: Box<Exception>, scope: &mut Scope) {
        log_exception(&exception, scope);
        self.release(Then::Raise(exception), scope);
    }

    #[inline]
    fn flush(&mut self, scope: &mut Scope) {
        self.flush_publishes(scope);
        self.flush_settlements(scope);
        self.lend(scope);
    }

    /// Cancels every consumer, and requeues all that is unacknowledged.
    fn release(&mut self, then: Then, scope: &mut Scope) {
        self.state = State::Releasing;
        self.drop_content(scope);
        self.drop_transaction(scope);
        scope.peer.consumers -= self.consumer_tags.len();
        let mut replies = self.consumers.len();
        if matches!(&then, Then::Raise(exception) if has_no_reply(exception.method)) {
            // Programs learn of such an error from their next call. If it gets there before
            // they make that call, some client libraries report it in another, unchecked way.
            scope.shard.pause(scope.address());
            replies += 1;
        }
        for (slot, consumer) in std::mem::take(&mut self.consumers) {
            scope.tell(consumer.queue, Command::Release { slot: slot as ConsumerSlot });
        }
        (self.consumer_tags, self.reply_to) = Default::default();
        self.unacked = Ledger::default();
        self.shared_prefetch.delist_all();
        self.wait_until_quiet(replies, then);
    }
}

fn has_no_reply(id: MethodId) -> bool {
    matches!(id, ids::BASIC_PUBLISH | ids::BASIC_ACK | ids::BASIC_NACK | ids::BASIC_REJECT)
}

fn log_exception(exception: &Exception, scope: &Scope) {
    let (client, channel, reason) = (scope.peer.address, scope.channel, exception.to_string());
    // Asking whether something exists is routine, and 404 is its answer.
    if exception.code == Code::NotFound {
        tracing::debug!(%client, channel, ?reason, "closing a channel");
    } else {
        tracing::info!(%client, channel, ?reason, "closing a channel");
    }
}
