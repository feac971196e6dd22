//! A link on which the client sends: gathers its messages, and settles them once they are safe.

use std::collections::VecDeque;

use leveret_shards::command::Reply;
use leveret_shards::publisher::{Confirmed, Publisher};

use super::credit::Credit;
use super::management::Call;
use super::provision::Provision;
use super::publishing::{Destination, Published, Relayed};
use super::{Context, Task};
use crate::amqp10::address::{self, Target};
use crate::amqp10::codec::performative::{Attach, SETTLED, Transfer};
use crate::amqp10::codec::sections::Field;
use crate::amqp10::codec::{Composite, descriptor};
use crate::amqp10::fault::{Condition, Fault, Result};

#[derive(Debug)]
pub(super) enum Recipient {
    Fixed(Destination),
    /// Each message names its own. This is where the last one went.
    Relay(Option<Relayed>),
    /// With the name that the link for responses shares.
    Management(Box<str>),
}

/// A delivery's id, unless the client has settled it.
type Unsettled = Option<u32>;

/// A message that has been copied out of its frames.
#[derive(Debug)]
struct Gathered {
    id: Unsettled,
    payload: Vec<u8>,
}

#[derive(Debug)]
pub(super) struct Parked {
    message: Gathered,
    target: Target,
    provision: Provision,
}

/// Unsettled messages whose numbers and delivery ids both rise by one.
#[derive(Debug)]
struct Run {
    number: u64,
    id: u32,
    count: u32,
}

#[derive(Debug)]
pub(super) struct Inbound {
    pub publisher: Publisher,
    pub credit: Credit,
    recipient: Recipient,
    /// The topology's, when the recipient was last found in it.
    generation: u64,
    pub is_presettled: bool,
    is_open: bool,
    partial: Option<Gathered>,
    runs: VecDeque<Run>,
    /// The publisher's number for the first message whose fate is not known.
    confirmed_below: u64,
}

impl Inbound {
    pub fn new(attach: &Attach, recipient: Recipient, cx: &mut Context) -> Self {
        let mut credit = Credit::new(attach.handle, attach.initial_delivery_count);
        credit.review(0, cx);
        Self {
            publisher: Publisher::default(),
            credit,
            recipient,
            generation: u64::MAX,
            is_presettled: attach.send_settle_mode == SETTLED,
            is_open: true,
            partial: None,
            runs: VecDeque::new(),
            confirmed_below: 0,
        }
    }

    #[inline(always)]
    pub fn receive(
        &mut self,
        transfer: &Transfer,
        task: &mut Option<Task>,
        cx: &mut Context,
    ) -> Result {
        self.credit.count_bytes(transfer.payload.len());
        if self.partial.is_some() || transfer.more || transfer.aborted {
            return self.receive_piece(*transfer, task, cx);
        }
        let id = self.begin_delivery(transfer)?;
        check_size(transfer.payload.len(), cx)?;
        self.take(transfer.payload, id, task, cx)
    }

    #[inline(always)]
    fn begin_delivery(&mut self, transfer: &Transfer) -> Result<Unsettled> {
        match transfer.delivery_id {
            Some(id) if transfer.message_format == 0 && !transfer.resume && !transfer.has_state => {
                self.credit.spend()?;
                Ok((!transfer.settled && !self.is_presettled).then_some(id))
            }
            _ => Err(odd_transfer(*transfer)),
        }
    }

    #[inline(never)]
    fn receive_piece(
        &mut self,
        transfer: Transfer,
        task: &mut Option<Task>,
        cx: &mut Context,
    ) -> Result {
        let mut message = match self.take_partial(cx) {
            Some(message) => message,
            None => Gathered { id: self.begin_delivery(&transfer)?, payload: Vec::new() },
        };
        if transfer.aborted {
            return Ok(());
        } else if message.id.zip(transfer.delivery_id).is_some_and(|(first, next)| first != next) {
            return Err(
                Condition::InvalidField.because("a delivery began before the last had ended")
            );
        }
        let size = message.payload.len() + transfer.payload.len();
        check_size(size, cx)?;
        message.payload.extend_from_slice(transfer.payload);
        message.id = message.id.filter(|_| !transfer.settled);
        if !transfer.more {
            return self.take_gathered(&message, task, cx);
        }
        self.partial = Some(message);
        cx.scope
            .peer
            .hold_uncommitted(size)
            .map_err(|full| Condition::ResourceLimitExceeded.because(full))
    }

    fn take_partial(&mut self, cx: &mut Context) -> Option<Gathered> {
        self.partial
            .take()
            .inspect(|message| cx.scope.peer.uncommitted_bytes -= message.payload.len())
    }

    #[inline(never)]
    fn take_gathered(
        &mut self,
        message: &Gathered,
        task: &mut Option<Task>,
        cx: &mut Context,
    ) -> Result {
        self.take(&message.payload, message.id, task, cx)
    }

    #[inline(always)]
    fn take(
        &mut self,
        payload: &[u8],
        id: Unsettled,
        task: &mut Option<Task>,
        cx: &mut Context,
    ) -> Result {
        let message = Published::read(payload, cx)?;
        let generation = cx.scope.shard.topology().generation();
        let is_stale = std::mem::replace(&mut self.generation, generation) != generation;
        let destination = match &mut self.recipient {
            Recipient::Fixed(destination) => {
                if is_stale {
                    destination.refresh(cx).inspect_err(|_| release(id, cx))?;
                }
                &*destination
            }
            Recipient::Relay(Some(last)) => {
                if is_stale
                    || !last.redirect(message.sections.property(Field::To), message.kind, cx)
                {
                    return self.take_elsewhere(payload, id, task, cx);
                }
                &last.destination
            }
            _ => return self.take_elsewhere(payload, id, task, cx),
        };
        let number = self.publisher.next_number();
        match destination.stage(&message, &mut self.publisher, cx) {
            Ok(true) => id.into_iter().for_each(|id| self.await_receipt(number, id)),
            Ok(false) => release(id, cx),
            Err(fault) if matches!(self.recipient, Recipient::Relay(_)) => reject(id, fault, cx)?,
            Err(fault) => return Err(fault),
        }
        Ok(())
    }

    #[inline(always)]
    fn await_receipt(&mut self, number: u64, id: u32) {
        self.publisher.confirm = true;
        match self.runs.back_mut() {
            Some(run)
                if run.number + u64::from(run.count) == number
                    && run.id.wrapping_add(run.count) == id =>
            {
                run.count += 1;
            }
            _ => self.runs.push_back(Run { number, id, count: 1 }),
        }
    }

    /// A request, or a relayed message that does not go where the last one went.
    #[inline(never)]
    fn take_elsewhere(
        &mut self,
        payload: &[u8],
        id: Unsettled,
        task: &mut Option<Task>,
        cx: &mut Context,
    ) -> Result {
        let message = Published::read(payload, cx)?;
        if let Recipient::Management(link) = &self.recipient {
            id.inspect(|&id| accept(id, id, cx));
            *task = Call::begin(link, &message, cx).map(Task::Manage);
            return Ok(());
        }
        self.recipient = Recipient::Relay(None);
        let found = message.to(cx).and_then(|(to, hints)| {
            let target = address::target(to, hints)?;
            Ok((Destination::prepare(&target, cx)?, target))
        });
        let (queue, target) = match found {
            Ok((Some(provision), target)) if provision.changes_topology() => {
                let message = Gathered { id, payload: payload.to_vec() };
                return self.provide(
                    Box::new(Parked { message, target, provision }),
                    None,
                    task,
                    cx,
                );
            }
            Ok((provision, target)) => (provision.and_then(|provision| provision.queue), target),
            Err(fault) if fault.condition == Condition::NotFound => {
                release(id, cx);
                return Ok(());
            }
            Err(fault) => return reject(id, fault, cx),
        };
        self.recipient = Recipient::Relay(Relayed::new(&message, target, queue));
        self.take(payload, id, task, cx)
    }

    pub fn unpark(
        &mut self,
        parked: Box<Parked>,
        reply: Reply,
        task: &mut Option<Task>,
        cx: &mut Context,
    ) -> Result {
        self.provide(parked, Some(reply), task, cx)
    }

    fn provide(
        &mut self,
        mut parked: Box<Parked>,
        reply: Option<Reply>,
        task: &mut Option<Task>,
        cx: &mut Context,
    ) -> Result {
        match parked.provision.advance(reply, cx) {
            Ok(false) => *task = Some(Task::Relay(parked)),
            Ok(true) => {
                let Parked { message, target, provision } = *parked;
                let published = Published::read(&message.payload, cx)?;
                self.recipient =
                    Recipient::Relay(Relayed::new(&published, target, provision.queue));
                self.take_gathered(&message, task, cx)?;
            }
            Err(fault) => reject(parked.message.id, fault, cx)?,
        }
        Ok(())
    }

    pub fn flush(&mut self, cx: &mut Context) {
        if self.publisher.has_staged() {
            cx.scope.counters().publishes.published += self.publisher.staged_count();
            cx.scope.flush(&mut self.publisher);
            self.publisher.confirm = false;
        }
        self.confirm(cx);
    }

    /// Tells the client of every message whose fate has become known, and renews its credit.
    pub fn confirm(&mut self, cx: &mut Context) {
        while let Some(Confirmed { numbers, refused }) =
            cx.scope.poll_confirmed(&mut self.publisher)
        {
            for parcel in refused {
                self.settle_below(parcel.number, confirm, cx);
                self.settle_below(parcel.number + 1, refuse, cx);
            }
            self.confirmed_below = numbers.end;
        }
        self.settle_below(self.confirmed_below, confirm, cx);
        if self.is_open {
            self.credit.review((self.publisher.next_number() - self.confirmed_below) as u32, cx);
        }
    }

    /// A relay's messages are checked one by one.
    pub fn review(&self, cx: &Context) -> Result {
        match &self.recipient {
            Recipient::Fixed(destination) => destination.check(cx),
            Recipient::Relay(_) | Recipient::Management(_) => Ok(()),
        }
    }

    pub fn close(&mut self, cx: &mut Context) {
        self.is_open = false;
        self.take_partial(cx);
    }

    fn settle_below(&mut self, end: u64, tell: fn(u32, u32, &mut Context), cx: &mut Context) {
        while let Some(run) = self.runs.front_mut().filter(|run| run.number < end) {
            let count = (end - run.number).min(run.count.into()) as u32;
            tell(run.id, run.id.wrapping_add(count - 1), cx);
            *run = Run {
                number: run.number + u64::from(count),
                id: run.id.wrapping_add(count),
                count: run.count - count,
            };
            self.runs.pop_front_if(|run| run.count == 0);
        }
    }
}

fn accept(first: u32, last: u32, cx: &mut Context) {
    cx.session.send_outcome(first, last, Composite(descriptor::ACCEPTED, &[]), cx.scope.peer);
}

fn confirm(first: u32, last: u32, cx: &mut Context) {
    cx.scope.counters().publishes.confirmed += u64::from(last.wrapping_sub(first)) + 1;
    accept(first, last, cx);
}

fn refuse(first: u32, last: u32, cx: &mut Context) {
    let fault = Condition::ResourceLimitExceeded.because("a queue is full");
    cx.session.send_outcome(
        first,
        last,
        Composite(descriptor::REJECTED, &[&*fault]),
        cx.scope.peer,
    );
}

/// For a message that reaches no queue.
#[cold]
fn release(id: Unsettled, cx: &mut Context) {
    let counters = &mut cx.scope.counters().publishes;
    counters.published += 1;
    *if id.is_some() { &mut counters.returned } else { &mut counters.dropped } += 1;
    id.inspect(|&id| {
        cx.session.send_outcome(id, id, Composite(descriptor::RELEASED, &[]), cx.scope.peer)
    });
}

/// Of a message that the client has settled, only a detach can tell it.
fn reject(id: Unsettled, fault: Box<Fault>, cx: &mut Context) -> Result {
    let Some(id) = id else { return Err(fault) };
    cx.session.send_outcome(id, id, Composite(descriptor::REJECTED, &[&*fault]), cx.scope.peer);
    Ok(())
}

#[inline(always)]
fn check_size(size: usize, cx: &Context) -> Result {
    let max = cx.scope.peer.limits.max_message_bytes;
    if size as u64 > max {
        return Err(Condition::MessageSizeExceeded
            .because(format_args!("a message may have at most {max} bytes")));
    }
    Ok(())
}

#[cold]
fn odd_transfer(transfer: Transfer) -> Box<Fault> {
    match transfer.message_format {
        _ if transfer.delivery_id.is_none() => {
            Condition::InvalidField.because("a delivery has no id")
        }
        0 => Condition::NotImplemented.because("transactions and link recovery are not supported"),
        format => Condition::NotImplemented
            .because(format_args!("message format {format:#x} is not supported")),
    }
}
