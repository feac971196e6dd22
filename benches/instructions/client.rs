//! Clients of both protocols, on leveret-bench's frames. Each body starts with its message's number.

use std::thread;
use std::time::{Duration, Instant};

use amq_protocol::protocol::{AMQPClass, basic, channel, connection};
use anyhow::{Context, Result, bail, ensure};

use crate::broker::Broker;
use crate::frame10::{BINARY, NULL, PLENTY, STRING, SYMBOL, TRUE, sized, uint};
use crate::{frame10, frame091};

pub const MAX_FRAME_BYTES: usize = leveret::connection::FRAME_MAX as usize;
const LOGIN: &str = "\0guest\0guest";
/// For what other threads do, slowed down by callgrind: checking a password, and storing definitions.
const PATIENCE: Duration = Duration::from_mins(2);

pub struct Client {
    socket: usize,
    is_amqp10: bool,
    pub acks: bool,
    /// Each message's number has been checked against this count.
    pub received: u64,
    pub confirmed: u64,
}

impl Client {
    fn accept(broker: &mut Broker, shard: usize, is_amqp10: bool) -> Self {
        Self { socket: broker.accept(shard), is_amqp10, acks: false, received: 0, confirmed: 0 }
    }

    pub fn amqp091(broker: &mut Broker, shard: usize) -> Result<Self> {
        use connection::AMQPMethod::{Open, StartOk, TuneOk};
        let client = Self::accept(broker, shard, false);
        client.exchange(broker, b"AMQP\0\0\x09\x01")?;
        let login = connection::StartOk {
            mechanism: "PLAIN".into(),
            response: LOGIN.into(),
            ..<_>::default()
        };
        client.call(broker, AMQPClass::Connection(StartOk(login)))?;
        let tune =
            connection::TuneOk { channel_max: 1, frame_max: MAX_FRAME_BYTES as u32, heartbeat: 0 };
        client.send(broker, &frame091::encode_method(AMQPClass::Connection(TuneOk(tune)))?);
        client.call(
            broker,
            AMQPClass::Connection(Open(connection::Open { virtual_host: "/".into() })),
        )?;
        client.call(broker, AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {})))?;
        Ok(client)
    }

    /// With one link of settled messages, to or from `queue`.
    pub fn amqp10(broker: &mut Broker, shard: usize, queue: &str, receives: bool) -> Result<Self> {
        let client = Self::accept(broker, shard, true);
        let (zero, plenty) = (uint(0), uint(PLENTY));
        let steps = [
            b"AMQP\x03\x01\0\0".to_vec(),
            frame10::encode(
                frame10::SASL_INIT,
                &[&sized(SYMBOL, "PLAIN"), &sized(BINARY, LOGIN)],
                &[],
            ),
            [
                &b"AMQP\0\x01\0\0"[..],
                &frame10::encode(frame10::OPEN, &[&sized(STRING, "bench")], &[]),
            ]
            .concat(),
            frame10::encode(frame10::BEGIN, &[NULL, &zero, &plenty, &plenty], &[]),
            frame10::attach(0, receives, true, Some(&format!("/queues/{queue}"))),
        ];
        steps.iter().try_for_each(|step| client.exchange(broker, step).map(drop))?;
        if receives {
            let fields: [&[u8]; _] = [NULL, &plenty, &zero, &plenty, &zero, NULL, &plenty];
            client.send(broker, &frame10::encode(frame10::FLOW, &fields, &[]));
        }
        Ok(client)
    }

    fn send(&self, broker: &mut Broker, bytes: &[u8]) {
        broker.sockets[self.socket].input.extend_from_slice(bytes);
    }

    fn exchange(&self, broker: &mut Broker, request: &[u8]) -> Result<Vec<u8>> {
        self.send(broker, request);
        let deadline = Instant::now() + PATIENCE;
        loop {
            broker.turn();
            if !broker.sockets[self.socket].output.is_empty() {
                return Ok(std::mem::take(&mut broker.sockets[self.socket].output));
            }
            ensure!(Instant::now() < deadline, "the broker did not answer");
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Fails if the answer is a close.
    pub fn call(&self, broker: &mut Broker, method: AMQPClass) -> Result<()> {
        frame091::decode_method(&self.exchange(broker, &frame091::encode_method(method)?)?)
            .map(drop)
    }

    /// Over AMQP 1.0, the link decides where it goes.
    pub fn publish(
        &self,
        broker: &mut Broker,
        number: u64,
        size_bytes: usize,
        publish: basic::Publish,
        is_persistent: bool,
    ) -> Result<()> {
        let mut body = number.to_be_bytes().to_vec();
        body.resize(size_bytes, 0);
        let bytes = if self.is_amqp10 {
            let header = frame10::composite(frame10::HEADER, &[frame10::boolean(is_persistent)]);
            let message =
                [header, frame10::described(frame10::DATA, &sized(BINARY, body))].concat();
            let (id, tag) = (uint(number as u32), sized(BINARY, (number as u32).to_be_bytes()));
            frame10::encode(frame10::TRANSFER, &[&uint(0), &id, &tag, &uint(0), TRUE], &message)
        } else {
            let plain = basic::AMQPProperties::default();
            let properties = if is_persistent { plain.with_delivery_mode(2) } else { plain };
            frame091::encode_message(publish, properties, &body, MAX_FRAME_BYTES)?.0
        };
        self.send(broker, &bytes);
        Ok(())
    }

    /// Takes all that the broker has written.
    pub fn read(&mut self, broker: &mut Broker, size_bytes: usize) -> Result<()> {
        let output = std::mem::take(&mut broker.sockets[self.socket].output);
        let mut rest = output.as_slice();
        while !rest.is_empty() {
            let body = if self.is_amqp10 {
                take_amqp10(&mut rest)?
            } else {
                self.take_amqp091(&mut rest)?
            };
            let Some(body) = body else { continue };
            let is_next =
                body.len() == size_bytes && body.starts_with(&self.received.to_be_bytes());
            ensure!(is_next, "another message came in the place of number {}", self.received);
            self.received += 1;
            if self.acks {
                let ack = basic::AMQPMethod::Ack(basic::Ack {
                    delivery_tag: self.received,
                    multiple: false,
                });
                self.send(broker, &frame091::encode_method(AMQPClass::Basic(ack))?);
            }
        }
        Ok(())
    }

    /// Takes one frame, and returns a message's body if it has one.
    fn take_amqp091<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<&'a [u8]>> {
        let frame = frame091::take(input)?.context("the broker wrote part of a frame")?;
        if frame.kind == frame091::METHOD && !frame.payload.starts_with(&frame091::BASIC_DELIVER) {
            match frame091::decode_method(frame.bytes)? {
                AMQPClass::Basic(basic::AMQPMethod::Ack(ack)) if ack.multiple => {
                    self.confirmed = ack.delivery_tag
                }
                AMQPClass::Basic(basic::AMQPMethod::Ack(_)) => self.confirmed += 1,
                other => bail!(frame091::unexpected(&other)),
            }
        }
        Ok((frame.kind == frame091::BODY).then_some(frame.payload))
    }
}

fn take_amqp10<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>> {
    let frame = frame10::take(input)?.context("the broker wrote part of a frame")?;
    match frame.descriptor {
        Some(frame10::TRANSFER) => {
            Ok(Some(frame10::data(frame.payload).context("a message has no data")?.1))
        }
        None | Some(frame10::FLOW) => Ok(None),
        Some(other) => Err(frame10::unexpected(other, frame.fields)),
    }
}
