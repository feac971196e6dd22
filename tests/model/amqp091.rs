//! An AMQP 0-9-1 connection with a few channels.

use std::collections::BTreeMap;

use amq_protocol::protocol::{AMQPClass, basic, connection, parse_class};
use fastrand::Rng;

use crate::channel::Channel;
use crate::client::{Dialect, Parting};
use crate::encode::{self, FRAME_OVERHEAD_BYTES};
use crate::model::{Model, Queue};

pub struct Amqp091 {
    pub channels: BTreeMap<u16, Channel>,
    output: Vec<u8>,
    is_closing: bool,
}

impl Amqp091 {
    pub fn new() -> Self {
        Self { channels: BTreeMap::new(), output: handshake(), is_closing: false }
    }
}

pub fn handshake() -> Vec<u8> {
    let tune = connection::TuneOk { channel_max: 16, frame_max: 128 << 10, heartbeat: 0 };
    let (start, open) = (encode::method(0, encode::guest()), encode::method(0, encode::open("/")));
    [encode::PROTOCOL_HEADER, &start, &encode::method(0, tune), &open].concat()
}

/// Takes a method with its channel and its body, if all of it is there.
pub fn take_method(input: &mut &[u8]) -> Option<(u16, AMQPClass, Vec<u8>)> {
    use basic::AMQPMethod::{Deliver, GetOk};
    let mut rest = *input;
    let mut take_frame = || {
        let &[_, high, low, size @ ..] = rest.first_chunk::<7>()?;
        let frame = rest.split_off(..u32::from_be_bytes(size) as usize + FRAME_OVERHEAD_BYTES)?;
        Some((u16::from_be_bytes([high, low]), &frame[7..frame.len() - 1]))
    };
    let (channel, payload) = take_frame()?;
    let (method, mut body) = (parse_class(payload).unwrap().1, Vec::new());
    if matches!(method, AMQPClass::Basic(Deliver(_) | GetOk(_))) {
        let body_bytes = u64::from_be_bytes(*take_frame()?.1[4..].first_chunk().unwrap());
        while body.len() < body_bytes as usize {
            body.extend(take_frame()?.1);
        }
    }
    *input = rest;
    Some((channel, method, body))
}

impl Dialect for Amqp091 {
    fn act(&mut self, model: &mut Model, rng: &mut Rng) {
        let number = rng.u16(1..4);
        let channel = self.channels.entry(number).or_insert_with(|| {
            let mut channel = Channel::open(number, model);
            channel.choose_modes(rng);
            channel
        });
        channel.act(model, rng);
        // Rare, and the only way to a connection that has no channel.
        if rng.u8(..100) == 0 {
            self.channels.values_mut().for_each(Channel::close);
        }
    }

    fn finish_work(&mut self, model: &mut Model) {
        self.channels.values_mut().for_each(|channel| channel.finish_work(model));
    }

    fn close(&mut self) {
        self.output = self.take_output();
        self.output.extend(encode::method(0, connection::Close::default()));
        self.is_closing = true;
    }

    fn take_output(&mut self) -> Vec<u8> {
        let mut output = std::mem::take(&mut self.output);
        for channel in self.channels.values_mut() {
            output.extend(channel.output.drain(..).filter(|_| !self.is_closing));
        }
        self.channels.retain(|_, channel| !channel.is_closed);
        output
    }

    fn read(&mut self, input: &mut &[u8], model: &mut Model) -> Option<Parting> {
        while let Some((number, method, body)) = take_method(input) {
            match method {
                AMQPClass::Connection(connection::AMQPMethod::Close(close)) => {
                    assert_eq!(close.reply_code, 320, "{close:?}");
                    self.output.extend(encode::method(0, connection::CloseOk {}));
                    return Some(Parting::Forced);
                }
                AMQPClass::Connection(connection::AMQPMethod::CloseOk(_)) => {
                    return Some(Parting::Agreed);
                }
                AMQPClass::Connection(_) => {}
                _ => self.channels.get_mut(&number).unwrap().handle(method, &body, model),
            }
        }
        None
    }

    fn check_answered(&self) {
        self.channels.values().for_each(Channel::check_answered);
    }

    fn consumed_queues(&self) -> Vec<Queue> {
        self.channels.values().flat_map(Channel::consumed_queues).collect()
    }

    fn end(&mut self, is_done: bool, model: &mut Model) {
        self.channels.values_mut().for_each(|channel| channel.end(is_done, model));
    }
}
