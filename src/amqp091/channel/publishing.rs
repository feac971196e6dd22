//! Takes a client's messages, hands them to the engine, and confirms them.

use std::borrow::Cow;

use leveret_shards::counters::PublishCounters;
use leveret_shards::message::{Envelope, Message, PartialMessage};
use leveret_shards::publisher::Confirmed;
use leveret_shards::shard::Route;

use super::consuming::REPLY_TO;
use super::waiting::Then;
use super::{Channel, Mode, State};
use crate::access::Action;
use crate::amqp091::admission;
use crate::amqp091::codec::content::Header;
use crate::amqp091::codec::frame::{Frame, Kind};
use crate::amqp091::codec::ids;
use crate::amqp091::codec::method::Publish;
use crate::amqp091::codec::properties::{self, Edit, Summary};
use crate::amqp091::exception::{Code, Result};
use crate::connection::Scope;

const NO_ROUTE: u16 = 312;

/// What routing needs beyond the message itself.
#[derive(Debug)]
pub(super) struct Routing {
    mandatory: bool,
    /// The properties as they were published, if their headers hold `CC` or `BCC`.
    with_copies: Option<Box<[u8]>>,
}

impl Routing {
    /// The envelope that `message` is routed by.
    pub fn envelope<'a>(&'a self, message: &'a Message) -> Envelope<'a> {
        let stored = message.envelope();
        Envelope { properties: self.with_copies.as_deref().unwrap_or(stored.properties), ..stored }
    }

    pub fn held_bytes(&self) -> usize {
        self.with_copies.as_deref().map_or(0, <[u8]>::len)
    }

    pub fn has_copies(&self) -> bool {
        self.with_copies.is_some()
    }
}

/// A message whose frames did not all come together.
#[derive(Debug)]
pub(super) enum Content {
    /// With the payload of its `basic.publish`.
    AwaitingHeader(Vec<u8>),
    AwaitingBody(PartialMessage, Routing),
}

impl Channel {
    /// Acts on a `basic.publish`, and on its content too if that is next in `input`.
    #[inline(always)]
    pub(super) fn publish(
        &mut self,
        method: Frame,
        input: &mut &[u8],
        scope: &mut Scope,
    ) -> Result {
        let publish = Publish::parse(method.payload)?;
        let Some((header, body, rest)) = whole_content(input, scope) else {
            self.content = Some(Box::new(Content::AwaitingHeader(method.payload.to_vec())));
            return Ok(());
        };
        *input = rest;
        let (envelope, summary) = admit(publish, header, scope)?;
        if needs_amending(&summary) || matches!(self.mode, Mode::Transaction(_)) {
            let (properties, routing) = self.amend(envelope.properties, publish.mandatory)?;
            let message = Message::new(&Envelope { properties: &properties, ..envelope }, body);
            return self.accept(message, routing, scope);
        }
        let route = Route { vhost: scope.peer.vhost, envelope, has_copies: false };
        let is_routed = scope.shard.route(route)?;
        self.stage(Message::new(&envelope, body), is_routed, publish.mandatory, scope);
        Ok(())
    }

    pub(super) fn receive_content(&mut self, frame: Frame, scope: &mut Scope) -> Result {
        match (self.content.as_deref(), frame.kind) {
            (Some(Content::AwaitingHeader(method)), Kind::Header) => {
                let header = Header::parse(frame.payload)?;
                let publish = Publish::parse(method)?;
                let (envelope, _) = admit(publish, header, scope)?;
                let (properties, routing) = self.amend(envelope.properties, publish.mandatory)?;
                let envelope = Envelope { properties: &properties, ..envelope };
                let message = PartialMessage::new(&envelope, header.body_size as usize);
                let held_bytes = message.held_bytes() + routing.held_bytes();
                self.content = Some(Box::new(Content::AwaitingBody(message, routing)));
                scope.peer.hold_uncommitted(held_bytes)?;
            }
            (Some(Content::AwaitingBody(..)), Kind::Body) => {
                self.extend_body(frame.payload, scope)?
            }
            (Some(Content::AwaitingHeader(_)), _) => {
                return Err(Code::UnexpectedFrame.because(
                    "expected content header for class 60, got non content header frame instead",
                ));
            }
            _ => {
                let cause = "expected content body, got non content body frame instead";
                return Err(Code::UnexpectedFrame.because(cause));
            }
        }
        self.accept_if_whole(scope)
    }

    pub fn awaits_body(&self) -> bool {
        matches!(self.content.as_deref(), Some(Content::AwaitingBody(..)))
    }

    /// Takes part of a body frame, which then need not gather in a read buffer first.
    /// An error closes the connection.
    pub fn receive_body(&mut self, piece: &[u8], ends_frame: bool, scope: &mut Scope) -> Result {
        let mut result = self.extend_body(piece, scope);
        if ends_frame {
            result = result.and_then(|()| self.accept_if_whole(scope));
        }
        self.conclude(result.map_err(|exception| exception.during(ids::BASIC_PUBLISH)), scope)
    }

    /// Returns the message that was arriving, if it had got as far as its body.
    pub(super) fn drop_content(&mut self, scope: &mut Scope) -> Option<(PartialMessage, Routing)> {
        let Content::AwaitingBody(message, routing) = *self.content.take()? else { return None };
        scope.peer.uncommitted_bytes -= message.held_bytes() + routing.held_bytes();
        Some((message, routing))
    }

    /// Routes a message, and returns it to the client if it must be routed and is not.
    pub(super) fn submit(
        &mut self,
        message: Message,
        routing: &Routing,
        scope: &mut Scope,
    ) -> Result {
        let (envelope, has_copies) = (routing.envelope(&message), routing.has_copies());
        let route = Route { vhost: scope.peer.vhost, envelope, has_copies };
        let is_routed = scope.shard.route(route)?;
        self.stage(message, is_routed, routing.mandatory, scope);
        Ok(())
    }

    #[inline(always)]
    fn stage(&mut self, message: Message, is_routed: bool, mandatory: bool, scope: &mut Scope) {
        if !is_routed {
            self.turn_away(&message, mandatory, scope);
        }
        scope.shard.stage(&mut self.publisher, message);
    }

    #[cold]
    fn turn_away(&mut self, message: &Message, mandatory: bool, scope: &mut Scope) {
        let (returned, dropped) = (mandatory.into(), (!mandatory).into());
        self.count(PublishCounters { returned, dropped, ..Default::default() }, scope);
        if mandatory {
            send_back(message, scope);
        }
    }

    #[inline]
    pub(super) fn flush_publishes(&mut self, scope: &mut Scope) {
        if self.publisher.has_staged() {
            let published = self.publisher.staged_count();
            self.count(PublishCounters { published, ..Default::default() }, scope);
            scope.flush(&mut self.publisher);
            self.confirm(scope);
        }
    }

    /// Tells the client of every message whose fate has become known.
    pub(super) fn confirm(&mut self, scope: &mut Scope) {
        let mut acked_to = None;
        while let Some(confirmed) = scope.poll_confirmed(&mut self.publisher) {
            match &mut self.mode {
                Mode::Confirm(first) if confirmed.numbers.start >= *first => {
                    acked_to = send_nacks(&confirmed, *first, acked_to, scope);
                    let confirmed = confirmed.taken_count();
                    self.count(PublishCounters { confirmed, ..Default::default() }, scope);
                }
                Mode::Transaction(transaction) => transaction.note(&confirmed),
                _ => {}
            }
        }
        send_ack(acked_to, scope);
    }

    pub(super) fn select_confirms(&mut self, no_wait: bool) -> Result {
        match self.mode {
            Mode::Plain => self.mode = Mode::Confirm(self.publisher.next_number()),
            Mode::Confirm(_) => {}
            Mode::Transaction(_) => {
                return Err(
                    Code::PreconditionFailed.because("cannot switch from tx to confirm mode")
                );
            }
        }
        self.publisher.confirm = true;
        self.wait(ids::CONFIRM_SELECT, 0, Then::send_unless(no_wait, ids::CONFIRM_SELECT_OK));
        Ok(())
    }

    pub(super) fn block(&self, scope: &mut Scope) {
        debug_assert_eq!(self.state, State::Open);
        scope.peer.is_blocked = true;
        scope.peer.announce_blocked(true);
    }

    /// The properties to store: without `BCC`, and with the address of a direct reply-to.
    fn amend<'a>(&self, published: &'a [u8], mandatory: bool) -> Result<(Cow<'a, [u8]>, Routing)> {
        let summary = Summary::of(published)?;
        let mut stored = admission::without_bcc(published, &summary);
        if wants_direct_reply(&summary) {
            let missing = || Code::PreconditionFailed.because("fast reply consumer does not exist");
            let (_, address) = self.reply_to.as_ref().ok_or_else(missing)?;
            stored = properties::edit(&stored, &[Edit::ReplyTo(address)]).into();
        }
        let with_copies = summary.copies.has_any.then(|| published.into());
        Ok((stored, Routing { mandatory, with_copies }))
    }

    fn accept(&mut self, message: Message, routing: Routing, scope: &mut Scope) -> Result {
        match &mut self.mode {
            Mode::Transaction(transaction) => transaction.publish(message, routing, scope),
            _ => self.submit(message, &routing, scope),
        }
    }

    fn extend_body(&mut self, piece: &[u8], scope: &mut Scope) -> Result {
        let Some(Content::AwaitingBody(message, _)) = self.content.as_deref_mut() else {
            return Ok(());
        };
        if piece.len() > message.missing_bytes() {
            let cause = "the content body is longer than its header announced";
            return Err(Code::UnexpectedFrame.because(cause));
        }
        let before = message.held_bytes();
        message.extend(piece);
        Ok(scope.peer.hold_uncommitted(message.held_bytes() - before)?)
    }

    fn accept_if_whole(&mut self, scope: &mut Scope) -> Result {
        let is_whole = matches!(
            self.content.as_deref(),
            Some(Content::AwaitingBody(message, _)) if message.missing_bytes() == 0
        );
        match is_whole.then(|| self.drop_content(scope)).flatten() {
            Some((message, routing)) => self.accept(message.finish(), routing, scope),
            None => Ok(()),
        }
    }
}

/// The header and the body at the start of `input`, and what follows them, if they are all
/// there and the body is one frame. Anything odd is left to the frame-by-frame way.
#[inline(always)]
fn whole_content<'a>(input: &'a [u8], scope: &Scope) -> Option<(Header<'a>, &'a [u8], &'a [u8])> {
    let next = |input, kind| {
        let (frame, rest) = Frame::parse(input, scope.peer.frame_max).ok()??;
        (frame.kind == kind && frame.channel == scope.channel).then_some((frame.payload, rest))
    };
    let (header, rest) = next(input, Kind::Header)?;
    let header = Header::parse(header).ok()?;
    let (body, rest) =
        if header.body_size == 0 { (&[][..], rest) } else { next(rest, Kind::Body)? };
    (body.len() as u64 == header.body_size).then_some((header, body, rest))
}

/// Checks a message, and makes its envelope with the properties as they were published.
#[inline(always)]
fn admit<'a>(
    publish: Publish<'a>,
    header: Header<'a>,
    scope: &mut Scope,
) -> Result<(Envelope<'a>, Summary<'a>)> {
    let summary = Summary::of(header.properties)?;
    check(publish, header, &summary, scope)?;
    let (Publish { exchange, routing_key, .. }, properties) = (publish, header.properties);
    let envelope = Envelope { exchange, routing_key, properties, ..Envelope::default() };
    let envelope = admission::complete(envelope, &summary, scope.shard.now_ms())?;
    scope.check_publish(&envelope, summary.copies.has_any)?;
    Ok((envelope, summary))
}

#[inline(always)]
fn wants_direct_reply(summary: &Summary) -> bool {
    summary.reply_to == Some(REPLY_TO.as_bytes())
}

#[inline(always)]
fn needs_amending(summary: &Summary) -> bool {
    summary.copies.has_any || wants_direct_reply(summary)
}

#[inline(always)]
fn check(publish: Publish, header: Header, summary: &Summary, scope: &Scope) -> Result {
    if header.class != ids::BASIC_CLASS {
        return Err(Code::UnexpectedFrame.because(format_args!(
            "expected content header for class 60, got one for class {} instead",
            header.class
        )));
    }
    if publish.immediate {
        return Err(Code::NotImplemented.because("immediate=true"));
    }
    admission::check(summary, header.body_size, scope.peer.limits.max_message_bytes)?;
    Ok(summary.user_id.map_or(Ok(()), |user| scope.check(Action::ClaimUser(user)))?)
}

#[cold]
fn send_back(message: &Message, scope: &mut Scope) {
    let envelope = message.envelope();
    scope
        .send(ids::BASIC_RETURN)
        .short(NO_ROUTE)
        .short_string("NO_ROUTE")
        .short_string(envelope.exchange)
        .short_string(envelope.routing_key);
    scope.content_writer().content(message, envelope.properties);
}

/// Tags to acknowledge together: the first and the last.
type AckRun = Option<(u64, u64)>;

/// Sends a nack for each refused message, in order with the acks. Returns the acks still to send.
fn send_nacks(confirmed: &Confirmed, first: u64, mut run: AckRun, scope: &mut Scope) -> AckRun {
    let tag_of = |number: u64| number - first + 1;
    let mut next_tag = tag_of(confirmed.numbers.start);
    let extended = |run: AckRun, from: u64, end: u64| {
        if from < end { Some((run.map_or(from, |(first, _)| first), end - 1)) } else { run }
    };
    for tag in confirmed.refused.iter().map(|parcel| tag_of(parcel.number)) {
        if tag >= next_tag {
            send_ack(extended(run.take(), next_tag, tag), scope);
            scope.send(ids::BASIC_NACK).long_long(tag).octet(0);
            next_tag = tag + 1;
        }
    }
    extended(run, next_tag, tag_of(confirmed.numbers.end))
}

fn send_ack(run: AckRun, scope: &mut Scope) {
    if let Some((first, last)) = run {
        scope.send(ids::BASIC_ACK).long_long(last).octet(first < last);
    }
}
