//! The AMQP 0-9-1 client: the handshake and control methods here, the hot paths in `sender` and `receiver`.

use std::io::{self, ErrorKind, Read, Write};

use amq_protocol::protocol::{AMQPClass, basic, channel, confirm, connection, exchange, queue, tx};
use amq_protocol::types::{AMQPValue, FieldTable};
use anyhow::{Context, Error, Result, anyhow, bail, ensure};

pub use self::frame::ChannelClosed;
use crate::broker::Broker;
use crate::client::{Client, MAX_FRAME_BYTES};
use crate::load::{Argument, Arguments, Exchange};
use crate::scenario::Operation;
use crate::stream::Stream;
use crate::topology::Topology;

const MIN_FRAME_BYTES: usize = 4096;
/// The kernel picks a shard at random, so even one of 256 is all but sure to be hit within this many.
const SHARD_ATTEMPTS: usize = 10_000;
/// The header that carries the key through a headers exchange.
pub const ROUTE_HEADER: &str = "route";

/// Waits for one method, and gives its fields.
macro_rules! expect {
    ($client:expr, $class:ident, $module:ident::$method:ident) => {
        $client.receive().and_then(|method| match method {
            AMQPClass::$class($module::AMQPMethod::$method(fields)) => Ok(fields),
            other => Err(frame::unexpected(&other)),
        })
    };
}

/// Sends one method and waits for its answer.
macro_rules! call {
    ($client:expr, $class:ident, $module:ident::$method:ident($fields:expr) -> $answer:ident) => {
        $client
            .send(AMQPClass::$class($module::AMQPMethod::$method($fields)))
            .and_then(|()| expect!($client, $class, $module::$answer))
    };
}

// These follow the macros, which they may use.
mod frame;
mod operations;
mod receiver;
mod sender;

/// Reads exactly one frame at a time, so that nothing is left in a buffer when the socket is handed over.
pub struct Amqp091 {
    stream: Stream,
    frame_max: usize,
    product: String,
}

pub fn explain(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => {
            anyhow!("the broker did not answer within --timeout")
        }
        ErrorKind::UnexpectedEof => anyhow!("the broker hung up"),
        _ => error.into(),
    }
}

fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

fn table<'a>(entries: impl IntoIterator<Item = (&'a str, AMQPValue)>) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert(name.into(), value);
    }
    table
}

fn argument_table(arguments: &Arguments) -> FieldTable {
    let value = |argument: &Argument| match argument {
        Argument::Boolean(value) => AMQPValue::Boolean(*value),
        Argument::Integer(value) => AMQPValue::LongLongInt(*value),
        Argument::Text(value) => text(value),
    };
    table(arguments.iter().map(|(name, argument)| (name.as_str(), value(argument))))
}

impl Amqp091 {
    fn send(&mut self, method: AMQPClass) -> Result<()> {
        self.stream.write_all(&frame::encode_method(method)?).map_err(explain)
    }

    /// Heartbeats are tuned off, so anything but a method is an error here.
    fn receive(&mut self) -> Result<AMQPClass> {
        frame::decode_method(&self.receive_frame()?)
    }

    fn receive_frame(&mut self) -> Result<Vec<u8>> {
        let mut prefix = [0; frame::PREFIX_BYTES];
        self.stream.read_exact(&mut prefix).map_err(explain)?;
        let mut bytes = prefix.to_vec();
        bytes.resize(frame::length(&prefix)?, 0);
        self.stream.read_exact(&mut bytes[prefix.len()..]).map_err(explain)?;
        Ok(bytes)
    }

    /// A connection that has heard connection.start, on the shard that is asked for.
    fn greeted(broker: &Broker) -> Result<Self> {
        for _ in 0..SHARD_ATTEMPTS {
            let mut client = Self {
                stream: broker.connect()?,
                frame_max: MAX_FRAME_BYTES,
                product: String::new(),
            };
            let shard = client.greet().context("the handshake failed")?;
            let Some(wanted) = broker.shard else { return Ok(client) };
            if shard.context("the broker does not say which shard serves a connection")?
                == i32::from(wanted)
            {
                return Ok(client);
            }
        }
        bail!("none of {SHARD_ATTEMPTS} connections landed on the shard that was wanted")
    }

    /// Returns the shard, if the broker names one.
    fn greet(&mut self) -> Result<Option<i32>> {
        self.stream.write_all(b"AMQP\0\0\x09\x01").map_err(explain)?;
        let start = expect!(self, Connection, connection::Start)?;
        let property = |name| match start.server_properties.inner().get(name) {
            Some(AMQPValue::LongString(value)) => Some(value.to_string()),
            _ => None,
        };
        self.product =
            ["product", "version"].into_iter().filter_map(property).collect::<Vec<_>>().join(" ");
        Ok(start.server_properties.inner().get("shard").and_then(AMQPValue::as_long_int))
    }

    fn log_in(&mut self, user: &str, password: &str) -> Result<()> {
        let capabilities =
            ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"];
        let capabilities = table(capabilities.map(|name| (name, AMQPValue::Boolean(true))));
        let start_ok = connection::StartOk {
            client_properties: table([
                ("product", text(env!("CARGO_PKG_NAME"))),
                ("capabilities", AMQPValue::FieldTable(capabilities)),
            ]),
            mechanism: "PLAIN".into(),
            response: format!("\0{user}\0{password}").into(),
            locale: "en_US".into(),
        };
        let tune = call!(self, Connection, connection::StartOk(start_ok) -> Tune)?;
        if tune.frame_max != 0 {
            self.frame_max = self.frame_max.min(tune.frame_max as usize);
        }
        ensure!(
            self.frame_max >= MIN_FRAME_BYTES,
            "the broker's frame_max is below {MIN_FRAME_BYTES}"
        );
        let frame_max = self.frame_max as u32;
        let tune_ok = connection::TuneOk { channel_max: tune.channel_max, frame_max, heartbeat: 0 };
        self.send(AMQPClass::Connection(connection::AMQPMethod::TuneOk(tune_ok)))
    }
}

impl Client for Amqp091 {
    type Sender = sender::Sender;
    type Receiver = receiver::Receiver;

    fn connect(broker: &Broker) -> Result<Self> {
        let mut client = Self::greeted(broker)?;
        let (login, host) = (&broker.uri.authority.userinfo, broker.uri.vhost.as_str());
        let user = &login.username;
        client
            .log_in(user, &login.password)
            .with_context(|| format!("cannot log in as {user:?}"))?;
        call!(client, Connection, connection::Open(connection::Open { virtual_host: host.into() }) -> OpenOk)
            .with_context(|| format!("cannot open virtual host {host:?}"))?;
        call!(client, Channel, channel::Open(channel::Open {}) -> OpenOk)?;
        Ok(client)
    }

    fn product(&self) -> &str {
        &self.product
    }

    fn declare_exchange(
        &mut self,
        name: &str,
        kind: Exchange,
        durable: bool,
        arguments: &Arguments,
    ) -> Result<()> {
        let kind = match kind {
            Exchange::Default | Exchange::Direct | Exchange::Cc | Exchange::Alternate => "direct",
            Exchange::ConsistentHash => "x-consistent-hash",
            Exchange::Delayed => "x-delayed-message",
            Exchange::Fanout => "fanout",
            Exchange::Topic => "topic",
            Exchange::Headers => "headers",
        };
        let declare = exchange::Declare {
            exchange: name.into(),
            kind: kind.into(),
            durable,
            arguments: argument_table(arguments),
            ..<_>::default()
        };
        call!(self, Exchange, exchange::Declare(declare) -> DeclareOk).map(drop)
    }

    fn declare_queue(&mut self, name: &str, arguments: &Arguments) -> Result<u64> {
        let arguments = argument_table(arguments);
        let declare =
            queue::Declare { queue: name.into(), durable: true, arguments, ..<_>::default() };
        Ok(call!(self, Queue, queue::Declare(declare) -> DeclareOk)?.message_count.into())
    }

    fn bind(
        &mut self,
        queue: &str,
        exchange: &str,
        kind: Exchange,
        key: &str,
        nowait: bool,
    ) -> Result<()> {
        let mut bind = queue::Bind {
            queue: queue.into(),
            exchange: exchange.into(),
            nowait,
            ..<_>::default()
        };
        match kind {
            Exchange::Headers => {
                bind.arguments = table([("x-match", text("all")), (ROUTE_HEADER, text(key))])
            }
            _ => bind.routing_key = key.into(),
        }
        if nowait {
            return self.send(AMQPClass::Queue(queue::AMQPMethod::Bind(bind)));
        }
        call!(self, Queue, queue::Bind(bind) -> BindOk).map(drop)
    }

    fn delete_queue(&mut self, name: &str) -> Result<()> {
        let delete = queue::Delete { queue: name.into(), ..<_>::default() };
        call!(self, Queue, queue::Delete(delete) -> DeleteOk).map(drop)
    }

    fn delete_exchange(&mut self, name: &str) -> Result<()> {
        let delete = exchange::Delete { exchange: name.into(), ..<_>::default() };
        call!(self, Exchange, exchange::Delete(delete) -> DeleteOk).map(drop)
    }

    fn close(mut self) -> Result<()> {
        self.send(frame::goodbye())?;
        expect!(self, Connection, connection::CloseOk).map(drop)
    }

    fn repeat(
        &mut self,
        broker: &Broker,
        topology: &Topology,
        operation: Operation,
        mut goes_on: impl FnMut() -> bool,
    ) -> Result<()> {
        let mut responder = match operation {
            Operation::Request => Some(self.prepare_requests(broker, topology)?),
            _ => None,
        };
        let mut number = 0;
        while goes_on() {
            match operation {
                Operation::Connection => Self::connect(broker)?.close()?,
                Operation::Channel => self.reopen_channel()?,
                Operation::ExclusiveQueue => self.use_exclusive_queue()?,
                Operation::Request => {
                    self.request(responder.as_mut().expect("it was prepared"), topology, number)?
                }
            }
            number += 1;
        }
        responder.map_or(Ok(()), Self::close)
    }

    fn into_sender(
        mut self,
        topology: &Topology,
        publisher: u16,
    ) -> Result<(Stream, Self::Sender)> {
        if topology.load.transactions {
            call!(self, Tx, tx::Select(tx::Select {}) -> SelectOk)?;
        } else if topology.load.confirms > 0 {
            call!(self, Confirm, confirm::Select(confirm::Select { nowait: false }) -> SelectOk)?;
        }
        Ok((self.stream, sender::Sender::new(topology, publisher, self.frame_max)?))
    }

    fn into_receiver(
        mut self,
        topology: &Topology,
        consumer: u16,
    ) -> Result<(Stream, Self::Receiver)> {
        // Sent even when it is 0, for no limit, because some brokers have a limit of their own by default.
        let qos = basic::Qos { prefetch_count: topology.load.prefetch, global: false };
        call!(self, Basic, basic::Qos(qos) -> QosOk)?;
        Ok((self.stream, receiver::Receiver::new(topology, consumer)?))
    }
}
