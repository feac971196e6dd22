//! Hands each frame of an open connection to whoever acts on it.

use std::sync::Arc;

use leveret_shards::command::Outcome;

use super::Amqp10;
use crate::amqp10::codec::frame::{Frame, Kind};
use crate::amqp10::codec::performative::{
    self, Attach, Begin, Disposition, Flow, Performative, Transfer,
};
use crate::amqp10::codec::{Null, descriptor};
use crate::amqp10::convert::annotations_as_headers;
use crate::amqp10::fault::{Condition, Fault, Result};
use crate::amqp10::link::{Annotations, Link, check_answer_fits};
use crate::amqp10::session::{LinkKey, Session, State, Unacked};
use crate::connection::{BATCH_BYTES, FRAME_MAX, Input, Scope};

/// How much one disposition may add to all of its messages together.
const MAX_ANNOTATED_BYTES: usize = 16 << 20;

impl Amqp10 {
    /// Takes one frame from the start of `input`, or a run of transfers or dispositions.
    /// An error closes the connection.
    pub(super) fn receive_frame(&mut self, input: &mut &[u8], scope: &mut Scope) -> Result {
        while let Some((Frame { channel, body }, rest)) =
            Frame::parse(input, Kind::Amqp, FRAME_MAX)?
        {
            *input = rest;
            if body.is_empty() {
                continue;
            }
            let performative = Performative::parse(body)?;
            if !matches!(performative, Performative::Disposition(Disposition { settled: true, .. }))
            {
                self.flush_settlements(scope);
                return self.dispatch(channel, performative, input, scope);
            }
            self.dispatch(channel, performative, input, scope)?;
            if self.waiting_links > 0 {
                break;
            }
        }
        Ok(())
    }

    fn dispatch<'a>(
        &mut self,
        channel: u16,
        performative: Performative<'a>,
        input: &mut &'a [u8],
        scope: &mut Scope,
    ) -> Result {
        let state = self.sessions.get(&channel).map(|session| &session.state);
        let is_closing = scope.peer.input != Input::Frames;
        match (performative, state) {
            // Settlements that crossed our close still count, and nobody is left to hear of a fault.
            (Performative::Disposition(it), Some(State::Open)) if is_closing => {
                drop(self.settle(channel, it, scope))
            }
            (Performative::Close, _) if is_closing => scope.peer.end_close(),
            _ if is_closing => {}
            (Performative::Close, _) => scope.peer.begin_close(),
            (Performative::Begin(begin), None) => self.begin(channel, begin, scope)?,
            (Performative::End, Some(State::Open)) => self.end_session(channel, None, scope),
            (Performative::End, Some(_)) => self.forget_session(channel, scope.peer),
            (_, Some(State::Ending(_) | State::Ended)) => {}
            (_, Some(State::Open)) => {
                if let Err(fault) = self.dispatch_in_session(channel, performative, input, scope)? {
                    self.flush_settlements(scope);
                    self.end_session(channel, Some(fault), scope);
                }
            }
            (_, None) => return Err(unexpected(channel)),
        }
        Ok(())
    }

    /// The outer error closes the connection, and the inner one ends the session.
    fn dispatch_in_session<'a>(
        &mut self,
        channel: u16,
        performative: Performative<'a>,
        input: &mut &'a [u8],
        scope: &mut Scope,
    ) -> Result<Result> {
        Ok(match performative {
            Performative::Transfer(transfer) => self.transfer(channel, transfer, input, scope),
            Performative::Disposition(disposition) => self.settle(channel, disposition, scope),
            Performative::Flow(flow) => self.flow(channel, &flow, scope),
            Performative::Attach(body) => {
                check_answer_fits(body.len(), scope.peer)?;
                self.attach(channel, &Attach::parse(body)?, body, scope)
            }
            Performative::Detach { handle, closed } => {
                // Some clients answer a refusal twice, which harms nothing.
                self.for_links(
                    self.find(channel, handle).into_iter().collect(),
                    scope,
                    |link, cx| link.detach(closed, cx),
                );
                Ok(())
            }
            _ => return Err(unexpected(channel)),
        })
    }

    fn begin(&mut self, channel: u16, begin: Begin, scope: &mut Scope) -> Result {
        if channel > self.channel_max {
            return Err(Condition::FramingError
                .because(format_args!("channel {channel} is above channel-max")));
        } else if begin.remote_channel.is_some() {
            return Err(Condition::IllegalState.because("a begin answers one that we did not send"));
        }
        scope
            .peer
            .pass
            .open_channel()
            .map_err(|it| Condition::ResourceLimitExceeded.because(it))?;
        self.sessions.insert(
            channel,
            Box::new(Session::begin(channel, self.container.clone(), begin, scope.peer)),
        );
        Ok(())
    }

    /// An error ends the session, as it does for the rest of these.
    fn attach(&mut self, channel: u16, attach: &Attach, body: &[u8], scope: &mut Scope) -> Result {
        let handle = attach.handle;
        if self.find(channel, handle).is_ok() {
            return Err(Condition::HandleInUse.because(format_args!("handle {handle} is in use")));
        }
        let too_many = |_| {
            Condition::ResourceLimitExceeded
                .because(format_args!("a connection may have {} links", LinkKey::MAX))
        };
        let key = LinkKey::try_from(self.links.vacant_key() + 1).map_err(too_many)?;
        self.links.insert(Link::new(channel, handle, attach.name));
        self.session(channel).links.insert(handle, key);
        self.with_link(key, scope, |link, cx| link.attach(body, cx));
        Ok(())
    }

    fn flow(&mut self, channel: u16, flow: &Flow, scope: &mut Scope) -> Result {
        self.session(channel).note_window(flow);
        while let session = self.session(channel)
            && let Some(key) = session.stalled.pop_front_if(|_| session.window_frames > 0)
        {
            self.with_link(key, scope, Link::proceed);
        }
        match flow.handle {
            Some(handle) => {
                self.with_link(self.find(channel, handle)?, scope, |link, cx| link.flow(flow, cx))
            }
            None if flow.echo => self.session(channel).send_flow(None, scope.peer),
            None => {}
        }
        Ok(())
    }

    /// Also takes the transfers that follow on the same link, so that they leave as one batch.
    #[inline(never)]
    fn transfer<'a>(
        &mut self,
        channel: u16,
        first: Transfer<'a>,
        input: &mut &'a [u8],
        scope: &mut Scope,
    ) -> Result {
        self.with_link(self.find(channel, first.handle)?, scope, |link, cx| {
            let mut transfer = first;
            loop {
                cx.session.next_incoming_id = cx.session.next_incoming_id.wrapping_add(1);
                link.transfer(&transfer, cx)?;
                if link.is_waiting()
                    || cx.scope.shard.staged_bytes() > BATCH_BYTES
                    || cx.session.response.is_some()
                {
                    return Ok(());
                }
                let Ok(Some((frame, rest))) = Frame::parse(input, Kind::Amqp, FRAME_MAX) else {
                    return Ok(());
                };
                match Transfer::in_body(frame.body) {
                    Some(next) if frame.channel == channel && next.handle == first.handle => {
                        (transfer, *input) = (next, rest)
                    }
                    _ => return Ok(()),
                }
            }
        });
        Ok(())
    }

    /// We settle first whatever a publisher sends, so its own dispositions say nothing new.
    fn settle(&mut self, channel: u16, disposition: Disposition, scope: &mut Scope) -> Result {
        let Disposition { is_receiver, first, last, settled, state } = disposition;
        if !is_receiver || (state == performative::State::Open && !settled) {
            return Ok(());
        } else if last.wrapping_sub(first) > u32::MAX / 2 {
            return Err(
                Condition::InvalidField.because("a disposition's last comes before its first")
            );
        }
        let (outcome, annotations) = outcome(state)?;
        let session = self.sessions.get_mut(&channel).expect("the caller found it");
        let ids = session.delivery_ids(first, last);
        if let performative::State::Modified { annotations, .. } = state
            && annotations.bytes.len() * session.unacked.range_mut(ids.clone()).count()
                > MAX_ANNOTATED_BYTES
        {
            let cause = "a disposition may add at most 16 MiB of annotations to its messages";
            return Err(Condition::ResourceLimitExceeded.because(cause));
        }
        session.unacked.remove(ids, |_, Unacked { number, link }| {
            if self.links[usize::from(link) - 1].settle(
                number,
                outcome,
                &annotations,
                &mut scope.on(link),
            ) {
                self.settled.push(link);
            }
        });
        if !settled {
            session.send(
                descriptor::DISPOSITION,
                &[&false, &first, &last, &true, &Null],
                scope.peer,
            );
        }
        Ok(())
    }

    fn session(&mut self, channel: u16) -> &mut Session {
        self.sessions.get_mut(&channel).expect("the caller found it")
    }

    fn find(&self, channel: u16, handle: u32) -> Result<LinkKey> {
        let unknown =
            || Condition::UnattachedHandle.because(format_args!("no link has handle {handle}"));
        self.sessions[&channel].links.get(&handle).copied().ok_or_else(unknown)
    }
}

fn unexpected(channel: u16) -> Box<Fault> {
    Condition::IllegalState.because(format_args!("this frame is not expected on channel {channel}"))
}

fn outcome(state: performative::State) -> Result<(Outcome, Annotations)> {
    use performative::State::*;
    Ok(match state {
        Accepted => (Outcome::Ack, None),
        Rejected => (Outcome::Reject, None),
        Released | Open => (Outcome::Release, None),
        Modified { delivery_failed, undeliverable_here, annotations } => {
            let outcome = match (undeliverable_here, delivery_failed) {
                (true, _) => Outcome::Reject,
                (false, true) => Outcome::Fail,
                (false, false) => Outcome::Release,
            };
            let annotations = annotations_as_headers(annotations).into_owned();
            (outcome, (!annotations.0.is_empty()).then(|| Arc::new(annotations)))
        }
        Unknown => {
            return Err(Condition::NotImplemented.because("this delivery state is not supported"));
        }
    })
}
