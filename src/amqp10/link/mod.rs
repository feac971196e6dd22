//! One link.
//!
//! When it needs an answer from the engine it has a task, and its connection reads no further
//! frames meanwhile. A link ends only after every answer has come, so no notice finds it gone.

mod attaching;
mod credit;
mod inbound;
mod management;
mod outbound;
mod provision;
mod publishing;
mod view;

use std::sync::Arc;

use leveret_shards::command::{Command, ConsumerSlot, Delivery, Notice, Outcome, Reply};
use leveret_shards::ids::QueueAddress;
use leveret_shards::message::Message;
use leveret_shards::topology::{QueueEntry, Request};

use self::attaching::Attaching;
pub use self::attaching::check_answer_fits;
use self::inbound::{Inbound, Parked};
use self::management::Call;
pub use self::outbound::Annotations;
use self::outbound::Outbound;
use super::address::Pattern;
use super::codec::descriptor;
use super::codec::performative::{Flow, Transfer};
use super::fault::{Condition, Fault, Result};
use super::session::Session;
use crate::access::Action;
use crate::connection::{Scope, weight};

/// To the engine, each link is a channel with one consumer.
const SLOT: ConsumerSlot = 0;

/// One link's reach.
pub struct Context<'a> {
    pub scope: Scope<'a>,
    pub session: &'a mut Session,
}

#[derive(Debug)]
enum Role {
    /// It is not attached yet, or not any more.
    None,
    /// The client sends.
    Inbound(Box<Inbound>),
    Outbound(Box<Outbound>),
}

#[derive(Debug)]
enum Task {
    Attach(Box<Attaching>),
    /// A message waits for its queue to be made.
    Relay(Box<Parked>),
    Manage(Box<Call>),
    /// Until these replies and every receipt are in. Then the link leaves, if it has a farewell.
    Quiet {
        missing_replies: usize,
        farewell: Option<Farewell>,
    },
}

#[derive(Debug)]
enum Farewell {
    /// Answer the client's detach.
    Detach {
        closed: bool,
    },
    Raise(Box<Fault>),
    /// Its session or connection ends.
    Silence,
}

/// A queue that ends with its link.
#[derive(Clone, Copy, Debug)]
enum Disposal {
    Always(QueueAddress),
    /// A durable subscription, which ends when its last link is closed.
    IfClosed(QueueAddress),
}

#[derive(Debug)]
pub struct Link {
    pub channel: u16,
    pub handle: u32,
    pub name: Box<str>,
    /// What it was attached to, for operators to see.
    address: Option<Box<str>>,
    queue: Option<Arc<QueueEntry>>,
    /// What a receiver's queue was bound by.
    pattern: Option<Box<Pattern>>,
    role: Role,
    task: Option<Task>,
    disposal: Option<Disposal>,
    /// The queue of a pre-settled receiver that has been released. It kept no copy of its deliveries.
    owed_queue: Option<QueueAddress>,
    /// What went wrong while it had a task.
    failure: Option<Box<Fault>>,
    is_closed: bool,
}

impl Link {
    pub fn new(channel: u16, handle: u32, name: &str) -> Self {
        let (role, name) = (Role::None, name.into());
        Self {
            channel,
            handle,
            name,
            address: None,
            queue: None,
            pattern: None,
            role,
            task: None,
            disposal: None,
            owed_queue: None,
            failure: None,
            is_closed: false,
        }
    }

    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.task.is_some()
    }

    pub fn standing_bytes(&self) -> usize {
        let waiting_bytes = match &self.role {
            Role::Outbound(outbound) => outbound.waiting_bytes(),
            _ => 0,
        };
        let names_bytes = self.name.len() + self.address.as_deref().map_or(0, str::len);
        weight::CONSUMER_BYTES + names_bytes + waiting_bytes
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    #[inline(always)]
    pub fn transfer(&mut self, transfer: &Transfer, cx: &mut Context) -> Result {
        match &mut self.role {
            Role::Inbound(inbound) => inbound.receive(transfer, &mut self.task, cx),
            Role::Outbound(_) => Err(Condition::NotAllowed.because("a receiver sent a transfer")),
            // It crossed our detach.
            Role::None => Ok(()),
        }
    }

    pub fn flow(&mut self, flow: &Flow, cx: &mut Context) -> Result {
        match &mut self.role {
            Role::Inbound(inbound) if flow.echo => inbound.credit.report(cx),
            Role::Outbound(outbound) => outbound.flow(flow, cx)?,
            _ => {}
        }
        Ok(())
    }

    pub fn detach(&mut self, closed: bool, cx: &mut Context) {
        let has_detached = matches!(self.role, Role::None);
        self.release(
            if has_detached { Farewell::Silence } else { Farewell::Detach { closed } },
            cx,
        );
    }

    /// Ends the link along with its session or its connection.
    pub fn abandon(&mut self, cx: &mut Context) {
        self.release(Farewell::Silence, cx);
    }

    pub fn handle(&mut self, notice: Notice, cx: &mut Context) -> Result {
        match (notice, &mut self.role) {
            (Notice::Reply(reply), _) => return self.answered(reply, cx),
            (Notice::Receipt(receipt), Role::Inbound(inbound)) => {
                inbound.publisher.receive(receipt);
                inbound.confirm(cx);
            }
            (Notice::Deliveries { deliveries, .. }, Role::Outbound(outbound)) => {
                outbound.deliver(deliveries, cx)?;
            }
            (Notice::Deliveries { deliveries, .. }, Role::None) => self.give_back(deliveries, cx),
            (Notice::Credit { state, .. }, Role::Outbound(outbound)) => {
                outbound.report(state, cx)?
            }
            (Notice::Cancelled { .. }, Role::Outbound(_)) => {
                return Err(Condition::ResourceDeleted.because("the queue has been deleted"));
            }
            (Notice::Failed(refusal), Role::Outbound(_)) => return Err(refusal.into()),
            // It was on its way when the link was released.
            _ => {}
        }
        Ok(())
    }

    /// Sends what has gathered, detaches if `result` calls for it, and ends a wait that is over.
    pub fn conclude(&mut self, result: Result, cx: &mut Context) {
        match &mut self.role {
            Role::Inbound(inbound) => inbound.flush(cx),
            Role::Outbound(outbound) => outbound.flush(&mut cx.scope),
            Role::None => {}
        }
        self.failure = self.failure.take().or(result.err());
        loop {
            let is_idle =
                !matches!(&self.role, Role::Inbound(inbound) if !inbound.publisher.is_idle());
            let is_over =
                |task: &mut Task| is_idle && matches!(task, Task::Quiet { missing_replies: 0, .. });
            if let Some(Task::Quiet { farewell: Some(farewell), .. }) = self.task.take_if(is_over) {
                self.leave(farewell, cx);
            } else if let Some(fault) = self.failure.take_if(|_| self.task.is_none()) {
                let (client, link, reason) = (cx.scope.peer.address, &self.name, fault.to_string());
                tracing::info!(%client, ?link, ?reason, "closing a link");
                self.release(Farewell::Raise(fault), cx);
            } else {
                return;
            }
        }
    }

    /// Fails if the user could not attach the link any more.
    pub fn review(&self, cx: &Context) -> Result {
        match (&self.role, &self.queue) {
            _ if self.is_waiting() => Ok(()),
            (Role::Inbound(inbound), _) => inbound.review(cx),
            (Role::Outbound(_), Some(queue)) => {
                provision::check_use(&queue.name, self.pattern.as_deref(), true, cx)
            }
            _ => Ok(()),
        }
    }

    /// Stops deliveries, and waits until the engine has nothing more to tell the link.
    pub fn suspend(&mut self, cx: &mut Context) {
        let missing_replies = self.tell_queue(Command::Suspend { slot: SLOT }, cx);
        self.task = Some(Task::Quiet { missing_replies, farewell: None });
    }

    /// Lets deliveries go on, to the shard that the connection is on now.
    pub fn resume(&mut self, cx: &mut Context) {
        self.tell_queue(Command::Resume { slot: SLOT }, cx);
    }

    /// Goes on with what the session's window or the disk had held up.
    pub fn proceed(&mut self, cx: &mut Context) -> Result {
        match &mut self.role {
            Role::Inbound(inbound) => inbound.confirm(cx),
            Role::Outbound(outbound) => outbound.send_backlog(cx)?,
            Role::None => {}
        }
        Ok(())
    }

    pub fn refill(&mut self, cx: &mut Context) {
        if let Role::Outbound(outbound) = &mut self.role {
            outbound.refill(&mut cx.scope);
        }
    }

    /// Returns whether the link has to be concluded for that, and did not have to before.
    #[inline(always)]
    pub fn settle(
        &mut self,
        number: u64,
        outcome: Outcome,
        annotations: &Annotations,
        scope: &mut Scope,
    ) -> bool {
        match &mut self.role {
            Role::Outbound(outbound) => outbound.settle(number, outcome, annotations, scope),
            _ => unreachable!("a link that is released leaves nothing to settle"),
        }
    }

    pub fn carries_responses(&self) -> bool {
        matches!(&self.role, Role::Outbound(outbound) if outbound.queue().is_none())
    }

    pub fn respond(&mut self, response: Message, cx: &mut Context) -> Result {
        match &mut self.role {
            Role::Outbound(outbound) => outbound.respond(response, cx),
            _ => Ok(()),
        }
    }

    fn answered(&mut self, reply: Reply, cx: &mut Context) -> Result {
        match (self.task.take().expect("only a link with a task is answered"), &mut self.role) {
            (Task::Attach(attaching), _) => {
                return self.go_on_attaching(attaching, Some(reply), cx);
            }
            (Task::Relay(parked), Role::Inbound(inbound)) => {
                return inbound.unpark(parked, reply, &mut self.task, cx);
            }
            (Task::Relay(_), _) => unreachable!("only a sender's link relays"),
            (Task::Manage(call), _) => self.task = call.answered(reply, cx).map(Task::Manage),
            (Task::Quiet { missing_replies, farewell }, _) => {
                self.task = Some(Task::Quiet { missing_replies: missing_replies - 1, farewell });
            }
        }
        Ok(())
    }

    /// Returns how many queues were told.
    fn tell_queue(&self, command: Command, cx: &mut Context) -> usize {
        let Role::Outbound(outbound) = &self.role else { return 0 };
        outbound.queue().inspect(|&queue| cx.scope.tell(queue, command)).iter().count()
    }

    /// Cancels its consumer, and requeues all that is unsettled.
    fn release(&mut self, farewell: Farewell, cx: &mut Context) {
        let mut missing_replies = self.tell_queue(Command::Release { slot: SLOT }, cx);
        // Its session can end while an earlier release is under way.
        if let Some(Task::Quiet { missing_replies: earlier, .. }) = self.task {
            missing_replies += earlier;
        }
        if let (Role::None, Farewell::Raise(_)) = (&self.role, &farewell) {
            // A refusal's detach right behind its attach makes some clients lose track of the handle.
            cx.scope.shard.pause(cx.scope.address());
            missing_replies += 1;
        }
        self.task = Some(Task::Quiet { missing_replies, farewell: Some(farewell) });
        match &mut self.role {
            Role::Inbound(inbound) => inbound.close(cx),
            Role::Outbound(outbound) => {
                self.owed_queue = outbound.queue().filter(|_| outbound.no_ack);
                let unsent = outbound.close(cx);
                self.role = Role::None;
                self.give_back(unsent, cx);
            }
            Role::None => {}
        }
    }

    /// For deliveries that a released link will never write.
    fn give_back(&mut self, unsent: Vec<Delivery>, cx: &mut Context) {
        let Some(queue) = self.owed_queue.filter(|_| !unsent.is_empty()) else { return };
        let Some(Task::Quiet { missing_replies, .. }) = &mut self.task else {
            unreachable!("a release is answered after the last delivery");
        };
        *missing_replies += 1;
        cx.scope.tell(queue, Command::GiveBack(unsent));
    }

    fn leave(&mut self, farewell: Farewell, cx: &mut Context) {
        (self.role, self.failure) = (Role::None, None);
        let may_delete =
            |queue: &Arc<QueueEntry>| cx.scope.check(Action::DeleteQueue(&queue.name)).is_ok();
        match (self.disposal.take(), &farewell) {
            (Some(Disposal::Always(queue)), _) => {
                cx.scope.change(Request::DeleteQueue(queue.id)).expect("it needs no permission");
            }
            (Some(Disposal::IfClosed(queue)), Farewell::Detach { closed: true })
                if self.queue.iter().all(may_delete) =>
            {
                cx.scope.tell(queue, Command::Delete { if_unused: true, if_empty: false });
            }
            _ => return self.say(farewell, cx),
        }
        self.task = Some(Task::Quiet { missing_replies: 1, farewell: Some(farewell) });
    }

    fn say(&mut self, farewell: Farewell, cx: &mut Context) {
        self.is_closed = !matches!(farewell, Farewell::Raise(_));
        let (closed, fault) = match &farewell {
            Farewell::Detach { closed } => (*closed, None),
            Farewell::Raise(fault) => (true, Some(&**fault)),
            Farewell::Silence => return,
        };
        cx.session.send(descriptor::DETACH, &[&self.handle, &closed, &fault], cx.scope.peer);
    }
}
