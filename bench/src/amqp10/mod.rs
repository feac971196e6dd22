//! The AMQP 1.0 client. Only messages travel over 1.0: queues and exchanges are managed over 0-9-1, on the same port.

mod frame;
mod receiver;
mod sender;

use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};

use self::frame::{BINARY, Fields, NULL, PLENTY, STRING, SYMBOL, sized, uint};
use crate::amqp091::{Amqp091, explain};
use crate::broker::Broker;
use crate::client::{Client, MAX_FRAME_BYTES};
use crate::load::{Arguments, Exchange};
use crate::scenario::{Operation, Scenario};
use crate::stream::Stream;
use crate::topology::Topology;

pub struct Amqp10 {
    manager: Amqp091,
    broker: Broker,
}

/// Refuses what this client cannot do, and what it would do over 0-9-1.
pub fn check(scenario: &Scenario) -> Result<()> {
    let load = &scenario.load;
    let unsupported = [
        (!scenario.kind.sends_messages(), "a scenario without a stream of messages"),
        (load.vary.is_some(), "--vary"),
        (load.reject.is_some(), "--reject"),
        (load.get, "--get"),
        (load.transactions, "--transactions"),
        (load.exchange == Exchange::Cc, "--exchange cc"),
    ];
    match unsupported.into_iter().find(|(is_asked, _)| *is_asked) {
        Some((_, what)) => bail!("{}: {what} is not supported over AMQP 1.0", scenario.name),
        None => Ok(()),
    }
}

/// A connection with its one session begun.
struct Session {
    stream: Stream,
    frame_max: usize,
    /// The broker's first transfer id, and how many transfer frames it takes for now.
    first_transfer_id: u32,
    window_frames: u32,
}

impl Session {
    fn begin(broker: &Broker) -> Result<Self> {
        let mut stream = broker.connect()?;
        let login = &broker.uri.authority.userinfo;
        let response = sized(BINARY, format!("\0{}\0{}", login.username, login.password));
        greet(&mut stream, b"AMQP\x03\x01\0\0")?;
        call(&mut stream, &[], frame::SASL_MECHANISMS)?;
        let init = frame::encode(frame::SASL_INIT, &[&sized(SYMBOL, "PLAIN"), &response], &[]);
        let outcome = Fields(&call(&mut stream, &init, frame::SASL_OUTCOME)?).number();
        ensure!(outcome == Some(0), "cannot log in as {:?}", login.username);
        greet(&mut stream, b"AMQP\0\x01\0\0")?;

        let [container, host] =
            [env!("CARGO_PKG_NAME").into(), format!("vhost:{}", broker.uri.vhost)]
                .map(|text| sized(STRING, text));
        let open =
            frame::encode(frame::OPEN, &[&container, &host, &uint(MAX_FRAME_BYTES as u32)], &[]);
        let frame_max = Fields(&call(&mut stream, &open, frame::OPEN)?).pass(2).number();
        let frame_max = frame_max.map_or(MAX_FRAME_BYTES, |max| MAX_FRAME_BYTES.min(max as usize));
        ensure!(frame_max >= 512, "the broker's max-frame-size is below 512");
        let begin =
            frame::encode(frame::BEGIN, &[NULL, &uint(0), &uint(PLENTY), &uint(PLENTY)], &[]);
        let begun = call(&mut stream, &begin, frame::BEGIN)?;
        let mut fields = Fields(&begun);
        let numbers = fields.pass(1).number().zip(fields.number());
        let (first_transfer_id, window_frames) =
            numbers.context("the broker sent a malformed begin")?;
        Ok(Self { stream, frame_max, first_transfer_id, window_frames })
    }
}

fn greet(stream: &mut Stream, header: &[u8; 8]) -> Result<()> {
    let mut answer = [0; 8];
    stream.write_all(header).and_then(|()| stream.read_exact(&mut answer)).map_err(explain)?;
    ensure!(answer == *header, "the broker does not speak AMQP 1.0");
    Ok(())
}

/// Reads exactly one frame in answer, and returns its fields.
fn call(stream: &mut Stream, request: &[u8], answer: u8) -> Result<Vec<u8>> {
    let mut head = [0; frame::HEAD_BYTES];
    stream.write_all(request).and_then(|()| stream.read_exact(&mut head)).map_err(explain)?;
    let mut bytes = head.to_vec();
    bytes.resize(frame::length(&head)?, 0);
    stream.read_exact(&mut bytes[head.len()..]).map_err(explain)?;
    let frame = frame::take(&mut &bytes[..])?.expect("it is all there");
    match frame.descriptor {
        Some(found) if found == answer => Ok(frame.fields.0.to_vec()),
        other => Err(frame::unexpected(other.unwrap_or(0), frame.fields)),
    }
}

/// Returns whether the frame answers our close. Any that is not routine is an error.
#[cold]
fn is_goodbye(descriptor: Option<u8>, fields: Fields) -> Result<bool> {
    match descriptor {
        None | Some(frame::ATTACH | frame::FLOW) => Ok(false),
        Some(frame::CLOSE) if fields.0.is_empty() || fields.0 == NULL => Ok(true),
        Some(other) => Err(frame::unexpected(other, fields)),
    }
}

impl Client for Amqp10 {
    type Sender = sender::Sender;
    type Receiver = receiver::Receiver;

    fn connect(broker: &Broker) -> Result<Self> {
        Ok(Self { manager: Amqp091::connect(broker)?, broker: broker.clone() })
    }

    fn product(&self) -> &str {
        self.manager.product()
    }

    fn declare_exchange(
        &mut self,
        name: &str,
        kind: Exchange,
        durable: bool,
        arguments: &Arguments,
    ) -> Result<()> {
        self.manager.declare_exchange(name, kind, durable, arguments)
    }

    fn declare_queue(&mut self, name: &str, arguments: &Arguments) -> Result<u64> {
        self.manager.declare_queue(name, arguments)
    }

    fn bind(
        &mut self,
        queue: &str,
        exchange: &str,
        kind: Exchange,
        key: &str,
        nowait: bool,
    ) -> Result<()> {
        self.manager.bind(queue, exchange, kind, key, nowait)
    }

    fn delete_queue(&mut self, name: &str) -> Result<()> {
        self.manager.delete_queue(name)
    }

    fn delete_exchange(&mut self, name: &str) -> Result<()> {
        self.manager.delete_exchange(name)
    }

    fn close(self) -> Result<()> {
        self.manager.close()
    }

    fn repeat(
        &mut self,
        _: &Broker,
        _: &Topology,
        _: Operation,
        _: impl FnMut() -> bool,
    ) -> Result<()> {
        unreachable!("`check` refuses these scenarios")
    }

    fn into_sender(self, topology: &Topology, publisher: u16) -> Result<(Stream, Self::Sender)> {
        self.manager.close()?;
        let mut session = Session::begin(&self.broker)?;
        let (sender, attach) =
            sender::Sender::new(topology, publisher, session.frame_max, session.window_frames)?;
        call(&mut session.stream, &attach, frame::ATTACH)?;
        Ok((session.stream, sender))
    }

    fn into_receiver(self, topology: &Topology, consumer: u16) -> Result<(Stream, Self::Receiver)> {
        self.manager.close()?;
        let session = Session::begin(&self.broker)?;
        Ok((session.stream, receiver::Receiver::new(topology, consumer, session.first_transfer_id)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::{Link, Receiver, Sender};
    use crate::load::Load;
    use crate::stamp::Stamp;

    /// Frames are the same in both directions, so the two ends can be joined without a broker.
    #[test]
    fn a_sender_keeps_to_a_receivers_credit_and_hears_its_acks() {
        for size_bytes in [16, 300, 5000] {
            let load = Load {
                size_bytes,
                headers: 2,
                confirms: 9,
                ack_every: 2,
                prefetch: 4,
                ..Load::default()
            };
            let topology = Topology::new(load, None);
            let (mut sender, attach) = sender::Sender::new(&topology, 0, 512, 99).unwrap();
            let mut receiver = receiver::Receiver::new(&topology, 0, 0);
            let stamp = |sequence| Stamp { address: 0, source: 1, sequence, due_ns: 2 };
            let (mut stamps, mut received, mut confirmed) =
                ((0..).map(stamp), Vec::new(), Vec::new());
            let mut wire = attach;
            for _ in 0..3 {
                receiver.decode(&wire, |_, stamp| received.push(stamp)).unwrap();
                let confirm = |numbers| {
                    confirmed.push(numbers);
                    Ok(())
                };
                let used = sender.decode(receiver.outbox().unwritten(), confirm).unwrap();
                receiver.outbox().advance(used);
                assert_eq!(sender.room(), 4);
                sender.encode(4, || stamps.next().unwrap());
                wire = sender.outbox().unwritten().to_vec();
                sender.outbox().advance(wire.len());
            }
            assert_eq!(received, Vec::from_iter((0..8).map(stamp)));
            assert_eq!(confirmed, [0..2, 2..4, 4..6, 6..8]);
        }
    }
}
