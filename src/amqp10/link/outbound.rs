//! A link on which the client receives.
//!
//! Its queue counts its credit. What the session's window holds back waits here in order, and
//! stays bounded because the queue's byte window is refilled only for what has been written.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use leveret_shards::command::{Command, Delivery, Outcome, Subscription};
use leveret_shards::credit::{CreditState, Grant};
use leveret_shards::ids::QueueAddress;
use leveret_shards::message::Message;
use leveret_shards::value::Table;

use super::{Context, SLOT};
use crate::amqp10::codec::frame::{self, Kind};
use crate::amqp10::codec::performative::{Attach, Flow};
use crate::amqp10::codec::{code, descriptor};
use crate::amqp10::convert::Lead;
use crate::amqp10::fault::{Condition, Result};
use crate::amqp10::session::{LinkFlow, Unacked};
use crate::connection::{Scope, Settlements, Window};
use crate::output::Output;

const MAX_WAITING_RESPONSES: usize = 1024;

/// What a consumer adds to the messages that it gives back.
pub type Annotations = Option<Arc<Table<'static>>>;

#[derive(Debug)]
enum Supply {
    Queue(QueueAddress),
    /// The management node's responses, and the credit for them.
    Responses(VecDeque<Delivery>, CreditState),
}

#[derive(Debug)]
enum Pending {
    /// With how many of them have been begun.
    Deliveries(Vec<Delivery>, usize),
    /// The frames that a message still needs.
    Rest(TransferHead, [Bytes; 2], Delivery),
    Flow(CreditState),
}

#[derive(Debug)]
pub(super) struct Outbound {
    handle: u32,
    supply: Supply,
    pub no_ack: bool,
    pub exclusive: bool,
    max_message_bytes: u64,
    window: Window,
    /// The queue's number for the next delivery to be written.
    pub next_number: u64,
    pub unacked: usize,
    settlements: Settlements,
    backlog: VecDeque<Pending>,
}

impl Outbound {
    pub fn new(
        attach: &Attach,
        consumer: Option<(QueueAddress, Subscription)>,
        cx: &mut Context,
    ) -> Self {
        let responses = || Supply::Responses(VecDeque::new(), CreditState::default());
        let (queue, subscription) = consumer.unzip();
        cx.scope.peer.consumers += 1;
        Self {
            handle: attach.handle,
            supply: queue.map_or_else(responses, Supply::Queue),
            no_ack: subscription.is_none_or(|it| it.no_ack),
            exclusive: subscription.is_some_and(|it| it.exclusive),
            max_message_bytes: if attach.max_message_bytes == 0 {
                u64::MAX
            } else {
                attach.max_message_bytes
            },
            window: Window::new(subscription.map_or(0, |it| it.window_bytes)),
            next_number: 0,
            unacked: 0,
            settlements: Settlements::default(),
            backlog: VecDeque::new(),
        }
    }

    #[inline]
    pub fn queue(&self) -> Option<QueueAddress> {
        match self.supply {
            Supply::Queue(queue) => Some(queue),
            Supply::Responses(..) => None,
        }
    }

    pub fn flow(&mut self, flow: &Flow, cx: &mut Context) -> Result {
        let delivery_count = flow.delivery_count.unwrap_or(0);
        let grant =
            Grant { delivery_count, credit: flow.link_credit, drain: flow.drain, echo: flow.echo };
        match &mut self.supply {
            Supply::Queue(queue) => cx.scope.tell(*queue, Command::Grant { slot: SLOT, grant }),
            Supply::Responses(_, state) => {
                state.grant(grant);
                self.send_responses(cx)?;
                if let (Supply::Responses(waiting, state), true) =
                    (&mut self.supply, flow.drain || flow.echo)
                {
                    let report = state.report(waiting.len() as u64, waiting.is_empty());
                    self.report(report, cx)?;
                }
            }
        }
        Ok(())
    }

    pub fn respond(&mut self, message: Message, cx: &mut Context) -> Result {
        let Supply::Responses(waiting, _) = &mut self.supply else { return Ok(()) };
        if waiting.len() + self.backlog.len() >= MAX_WAITING_RESPONSES {
            return Err(
                Condition::ResourceLimitExceeded.because("too many responses wait to be taken")
            );
        }
        waiting.push_back(Delivery { message, redelivered: false, returns: 0, is_stamped: false });
        self.send_responses(cx)
    }

    fn send_responses(&mut self, cx: &mut Context) -> Result {
        let Supply::Responses(waiting, state) = &mut self.supply else { return Ok(()) };
        let count = waiting.len().min(state.credit as usize);
        state.spend(count as u32);
        let responses = waiting.drain(..count).collect();
        if count == 0 { Ok(()) } else { self.deliver(responses, cx) }
    }

    pub fn deliver(&mut self, deliveries: Vec<Delivery>, cx: &mut Context) -> Result {
        let host = self.queue().map(|queue| cx.scope.shard.host_of(queue));
        host.inspect(|&host| cx.scope.peer.affinity.observe(host, deliveries.len()));
        self.enqueue(Pending::Deliveries(deliveries, 0), cx)
    }

    /// Tells the client of its credit, after the transfers that used it.
    pub fn report(&mut self, mut state: CreditState, cx: &mut Context) -> Result {
        if let Some(Pending::Flow(earlier)) = self.backlog.back_mut() {
            state.drain |= earlier.drain && state.credit == 0;
            *earlier = state;
            return Ok(());
        }
        self.enqueue(Pending::Flow(state), cx)
    }

    fn enqueue(&mut self, pending: Pending, cx: &mut Context) -> Result {
        self.backlog.push_back(pending);
        if self.backlog.len() > 1 { Ok(()) } else { self.send_backlog(cx) }
    }

    /// Writes as much as the session's window takes. If any is left, the link waits its turn.
    pub fn send_backlog(&mut self, cx: &mut Context) -> Result {
        self.write_backlog(cx)?;
        match self.backlog.front() {
            // Few clients cope with frames of another link in the middle of a message.
            Some(Pending::Rest(..)) => cx.session.stalled.push_front(cx.scope.channel),
            Some(_) => cx.session.stalled.push_back(cx.scope.channel),
            None => {}
        }
        Ok(())
    }

    fn write_backlog(&mut self, cx: &mut Context) -> Result {
        let has_room = |next: &Pending, cx: &Context| {
            cx.session.window_frames > 0 || matches!(next, Pending::Flow(_))
        };
        while let Some(next) = self.backlog.pop_front_if(|next| has_room(next, cx)) {
            // No window bounds flows and responses, so they count as replies.
            let is_from_queue = self.queue().is_some() && !matches!(next, Pending::Flow(_));
            let before = cx.scope.peer.output.len();
            match next {
                Pending::Flow(CreditState { delivery_count, credit, available, drain }) => {
                    let available = Some(available.try_into().unwrap_or(u32::MAX));
                    let flow = LinkFlow { delivery_count, credit, available, drain };
                    cx.session.send_flow(Some((self.handle, flow)), cx.scope.peer);
                }
                Pending::Rest(head, mut pieces, delivery) => {
                    if write_frame(head, &mut pieces, cx) {
                        self.backlog.push_front(Pending::Rest(head, pieces, delivery));
                    }
                }
                Pending::Deliveries(deliveries, mut begun) => {
                    let rest = self.write_deliveries(&deliveries, &mut begun, cx);
                    if begun < deliveries.len() {
                        self.backlog.push_front(Pending::Deliveries(deliveries, begun));
                    }
                    rest?.into_iter().for_each(|rest| self.backlog.push_front(rest));
                }
            }
            if is_from_queue {
                cx.scope.peer.delivery_bytes += cx.scope.peer.output.len() - before;
            }
        }
        Ok(())
    }

    /// Writes messages that fit one small frame each. It stops after beginning any other, and
    /// returns that one's frames.
    fn write_deliveries(
        &mut self,
        deliveries: &[Delivery],
        begun: &mut usize,
        cx: &mut Context,
    ) -> Result<Option<Pending>> {
        let most_bytes = cx.scope.peer.limits.memory.window_bytes();
        let (session, output) = (&mut *cx.session, &mut cx.scope.peer.output);
        let small_bytes = Output::SPLICE_BYTES.min(cx.scope.peer.frame_max as usize);
        let deliveries = &deliveries[*begun..];
        let deliveries = &deliveries[..deliveries.len().min(session.window_frames as usize)];
        let mut lead = Lead::after(&TransferHead::new(self.handle, self.no_ack).0);
        let (mut window_bytes, mut rest) = (0, None);
        for delivery in deliveries {
            let tail = lead.prepare(delivery);
            let size = lead.bytes.len() + tail.len();
            if (size - TransferHead::BYTES) as u64 > self.max_message_bytes {
                return Err(Condition::MessageSizeExceeded
                    .because("a message is larger than the link's max-message-size"));
            }
            let head = lead.bytes.first_chunk_mut().expect("the lead was begun with it");
            TransferHead::set_id(head, session.next_delivery_id as u32);
            if !self.no_ack {
                session.unacked.push(
                    session.next_delivery_id,
                    Unacked { number: self.next_number, link: cx.scope.channel },
                );
                self.unacked += 1;
            }
            session.next_delivery_id += 1;
            self.next_number += 1;
            *begun += 1;
            window_bytes += delivery.window_bytes();
            if size > small_bytes {
                let (head, tail) = (
                    TransferHead(*head),
                    Bytes::from_owner(delivery.message.clone()).slice_ref(tail),
                );
                rest = Some(Pending::Rest(
                    head,
                    [Bytes::copy_from_slice(&lead.bytes[TransferHead::BYTES..]), tail],
                    delivery.clone(),
                ));
                break;
            }
            TransferHead::set_frame(head, session.channel, size, false);
            session.count_frame();
            if window_bytes == delivery.window_bytes() {
                output.buffer.reserve(size * deliveries.len().min(most_bytes / size + 1));
            }
            output.put([&lead.bytes, tail]);
        }
        if self.queue().is_some() {
            self.window.spend(window_bytes, SLOT, &mut cx.scope);
        }
        Ok(rest)
    }

    pub fn refill(&mut self, scope: &mut Scope) {
        self.queue().inspect(|&queue| self.window.refill(queue, SLOT, scope));
    }

    /// Returns whether that began a range, which [`Self::flush`] must send.
    #[inline(always)]
    pub fn settle(
        &mut self,
        number: u64,
        outcome: Outcome,
        annotations: &Annotations,
        scope: &mut Scope,
    ) -> bool {
        let queue = self.queue().expect("responses are sent settled");
        self.unacked -= 1;
        let Some(annotations) = annotations.clone() else {
            return self.settlements.add(number, outcome, queue, SLOT, scope);
        };
        self.flush(scope);
        scope.tell(queue, Command::Annotate { slot: SLOT, number, annotations, outcome });
        false
    }

    #[inline]
    pub fn flush(&mut self, scope: &mut Scope) {
        self.queue().inspect(|&queue| self.settlements.flush(queue, SLOT, scope));
    }

    /// What waits for the session's window, or for credit.
    pub fn waiting_bytes(&self) -> usize {
        let pending_bytes = |pending: &Pending| match pending {
            Pending::Deliveries(all, _) => all.iter().map(Delivery::window_bytes).sum(),
            Pending::Rest(.., delivery) => delivery.window_bytes(),
            Pending::Flow(_) => 0,
        };
        let responses_bytes = match &self.supply {
            Supply::Responses(waiting, _) => waiting.iter().map(Delivery::window_bytes).sum(),
            Supply::Queue(_) => 0,
        };
        responses_bytes + self.backlog.iter().map(pending_bytes).sum::<usize>()
    }

    /// Makes the session forget the link. Returns the deliveries that it has not written in full.
    pub fn close(&mut self, cx: &mut Context) -> Vec<Delivery> {
        let key = cx.scope.channel;
        cx.scope.peer.consumers -= 1;
        if !self.backlog.is_empty() {
            cx.session.stalled.retain(|other| *other != key);
        }
        let held = cx.session.unacked.range_mut(0..u64::MAX).filter(|(_, held)| held.link == key);
        for id in held.map(|(id, _)| id).take(self.unacked).collect::<Vec<_>>() {
            cx.session.unacked.remove(id..id + 1, |_, _| ());
        }
        let unsent = |pending| match pending {
            Pending::Deliveries(mut deliveries, begun) => deliveries.split_off(begun),
            Pending::Rest(.., delivery) => vec![delivery],
            Pending::Flow(_) => Vec::new(),
        };
        self.backlog.drain(..).flat_map(unsent).collect()
    }
}

/// Writes the next frame of a message. Returns whether it needs more.
fn write_frame(mut head: TransferHead, pieces: &mut [Bytes; 2], cx: &mut Context) -> bool {
    let missing = pieces[0].len() + pieces[1].len();
    let mut room = missing.min(cx.scope.peer.frame_max as usize - TransferHead::BYTES);
    let more = room < missing;
    TransferHead::set_frame(&mut head.0, cx.session.channel, TransferHead::BYTES + room, more);
    cx.session.count_frame();
    let output = &mut cx.scope.peer.output;
    output.buffer.extend_from_slice(&head.0);
    for piece in pieces {
        let size = piece.len().min(room);
        room -= size;
        if size < Output::SPLICE_BYTES {
            output.buffer.extend_from_slice(&piece[..size]);
            piece.advance(size);
        } else {
            output.splice(piece.split_to(size));
        }
    }
    more
}

/// A transfer frame up to its payload. Each field has a fixed place, so it is made only once
/// for a run of messages. A delivery's tag is its id.
#[derive(Clone, Copy, Debug)]
struct TransferHead([u8; Self::BYTES]);

impl TransferHead {
    const BYTES: usize = 33;

    fn new(handle: u32, settled: bool) -> Self {
        let ([a, b, c, d], mut bytes) = (handle.to_be_bytes(), [0; Self::BYTES]);
        #[rustfmt::skip]
        bytes[frame::HEAD_BYTES..].copy_from_slice(&[
            code::DESCRIBED, code::ULONG_8, descriptor::TRANSFER as u8, code::LIST_8, 20, 6,
            code::UINT, a, b, c, d,
            code::UINT, 0, 0, 0, 0,
            code::BINARY_8, 4, 0, 0, 0, 0,
            code::UINT_0,
            boolean(settled),
            boolean(false),
        ]);
        Self(bytes)
    }

    #[inline(always)]
    fn set_id(head: &mut [u8; Self::BYTES], id: u32) {
        head[20..24].copy_from_slice(&id.to_be_bytes());
        head[26..30].copy_from_slice(&id.to_be_bytes());
    }

    #[inline(always)]
    fn set_frame(head: &mut [u8; Self::BYTES], channel: u16, size: usize, more: bool) {
        head[..frame::HEAD_BYTES].copy_from_slice(&frame::head(Kind::Amqp, channel, size));
        head[Self::BYTES - 1] = boolean(more);
    }
}

fn boolean(value: bool) -> u8 {
    if value { code::TRUE } else { code::FALSE }
}
