//! Hands each frame to whoever acts on it.

use bytes::Buf;

use super::Amqp091;
use crate::amqp091::codec::Malformed;
use crate::amqp091::codec::frame::{self, Frame, Head, Kind};
use crate::amqp091::codec::ids;
use crate::amqp091::codec::method::Method;
use crate::amqp091::codec::writer::MethodWriter;
use crate::amqp091::exception::{Code, Result};
use crate::connection::{Input, Peer, Scope};

/// A body frame of which this much has come is passed on without waiting for its end.
const STREAM_BYTES: usize = 1 << 10;

impl Amqp091 {
    /// Takes one frame from the start of `input`, or a run of them for one channel.
    pub(super) fn receive_some(&mut self, input: &mut &[u8], scope: &mut Scope) -> Result {
        match scope.peer.input {
            Input::Handshake => return self.shake_hands(input, scope),
            _ if self.streaming.is_some() => return self.stream_body(input, scope),
            _ => match Frame::parse(input, scope.peer.frame_max)? {
                None => self.begin_streaming(input, scope.peer)?,
                Some((frame, rest))
                    if scope.peer.input == Input::Frames && self.must_hold(frame) =>
                {
                    let bytes = &input[..input.len() - rest.len()];
                    self.held.entry(frame.channel).or_default().extend_from_slice(bytes);
                    self.held_bytes += bytes.len();
                    *input = rest;
                }
                Some((frame, rest)) => return self.dispatch(frame, rest, input, scope),
            },
        }
        Ok(())
    }

    /// Acts on held frames whose channels no longer wait.
    pub(super) fn replay(&mut self, scope: &mut Scope) -> Result {
        let mut ready: Vec<u16> =
            self.held.keys().copied().filter(|n| !self.is_channel_waiting(*n)).collect();
        ready.sort_unstable();
        for number in ready {
            let mut held = self.held.remove(&number).expect("it was just listed");
            let mut input = &held[..];
            let mut result = Ok(());
            while result.is_ok()
                && !self.is_channel_waiting(number)
                && (scope.peer.input != Input::Frames || !scope.peer.is_throttled())
                && let Ok(Some((frame, rest))) = Frame::parse(input, scope.peer.frame_max)
            {
                result = self.dispatch(frame, rest, &mut input, scope);
            }
            let taken = held.len() - input.len();
            held.advance(taken);
            self.held_bytes -= taken;
            if !held.is_empty() {
                self.held.insert(number, held);
            }
            result?;
        }
        Ok(())
    }

    fn is_channel_waiting(&self, number: u16) -> bool {
        self.waiting_channels > 0 && self.channels.get(&number).is_some_and(|c| c.is_waiting())
    }

    fn is_held_up(&self, number: u16) -> bool {
        self.is_channel_waiting(number) || self.held.contains_key(&number)
    }

    #[inline]
    fn must_hold(&self, frame: Frame) -> bool {
        frame.kind != Kind::Heartbeat && self.is_held_up(frame.channel)
    }

    /// `frame` is at the start of `input`, and `rest` follows it.
    #[inline]
    fn dispatch<'a>(
        &mut self,
        frame: Frame,
        rest: &'a [u8],
        input: &mut &'a [u8],
        scope: &mut Scope,
    ) -> Result {
        let is_heartbeat = frame.kind == Kind::Heartbeat;
        if scope.peer.input == Input::Frames
            && !is_heartbeat
            && self.channels.contains_key(&frame.channel)
        {
            return self.with_channel(frame.channel, scope, |channel, scope| {
                channel.receive(input, scope)
            });
        }
        *input = rest;
        let result = match (frame.channel, frame.kind) {
            _ if scope.peer.input != Input::Frames => self.receive_while_closing(frame, scope),
            (0, Kind::Heartbeat) => Ok(()),
            (0, Kind::Method) => control(frame, scope.peer),
            (_, Kind::Method) => self.open_channel(frame, scope),
            (number, kind) => Err(Code::UnexpectedFrame
                .because(format_args!("type {} is not expected on channel {number}", kind as u8))),
        };
        result.map_err(|exception| exception.during(frame.method_id()))
    }

    /// Settlements that crossed our `connection.close` still count, if their channel is there.
    fn receive_while_closing(&mut self, frame: Frame, scope: &mut Scope) -> Result {
        match (frame.channel, frame.method_id()) {
            (0, id @ (ids::CONNECTION_CLOSE | ids::CONNECTION_CLOSE_OK)) => {
                if id == ids::CONNECTION_CLOSE {
                    scope.peer.add_to_farewell(|peer| drop(peer.send(ids::CONNECTION_CLOSE_OK)));
                }
                scope.peer.end_close();
                Ok(())
            }
            (number, ids::BASIC_ACK | ids::BASIC_NACK | ids::BASIC_REJECT) => {
                self.with_channel(number, scope, |channel, scope| {
                    channel.settle_late(frame, scope);
                    Ok(())
                })
            }
            _ => Ok(()),
        }
    }

    fn open_channel(&mut self, frame: Frame, scope: &mut Scope) -> Result {
        if Method::parse(frame.payload)? != Method::ChannelOpen {
            return Err(Code::ChannelError.because("expected 'channel.open'"));
        }
        let (open, max) = (self.channels.len(), self.channel_max);
        if open >= max.into() {
            return Err(Code::NotAllowed.because(format_args!(
                "number of channels opened ({open}) has reached the negotiated channel_max ({max})"
            )));
        }
        scope.peer.pass.open_channel().map_err(|refusal| Code::NotAllowed.because(refusal))?;
        self.channels.insert(frame.channel, Box::default());
        scope.counters().channels_opened += 1;
        MethodWriter::new(&mut scope.peer.output.buffer, frame.channel, ids::CHANNEL_OPEN_OK)
            .long_string("");
        Ok(())
    }

    fn begin_streaming(&mut self, input: &mut &[u8], peer: &Peer) -> Result {
        if let Some(Head { kind: Kind::Body, channel, size }) = Head::parse(input, peer.frame_max)?
            && input.len() >= STREAM_BYTES
            && peer.input == Input::Frames
            && !self.is_held_up(channel)
            && self.channels.get(&channel).is_some_and(|channel| channel.awaits_body())
        {
            *input = &input[frame::HEAD_BYTES..];
            self.streaming = Some((channel, size));
        }
        Ok(())
    }

    fn stream_body(&mut self, input: &mut &[u8], scope: &mut Scope) -> Result {
        let (number, missing) = self.streaming.expect("the caller checked");
        let (piece, rest) = input.split_at(missing.min(input.len()));
        *input = rest;
        let end = input.split_off_first().copied();
        self.streaming = end.is_none().then_some((number, missing - piece.len()));
        if let Some(other) = end.filter(|end| *end != frame::END) {
            return Err(Malformed::FrameEnd(other).into());
        }
        self.with_channel(number, scope, |channel, scope| {
            channel.receive_body(piece, end.is_some(), scope)
        })
    }
}

fn control(frame: Frame, peer: &mut Peer) -> Result {
    match Method::parse(frame.payload)? {
        Method::ConnectionClose => peer.begin_close(),
        // No login here ever expires, so whatever the secret, the connection lives on.
        Method::UpdateSecret => drop(peer.send(ids::CONNECTION_UPDATE_SECRET_OK)),
        _ => {
            return Err(Code::ChannelError.because("unexpected method in connection state running"));
        }
    }
    Ok(())
}
