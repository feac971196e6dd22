//! A small blocking AMQP 0-9-1 client with one channel at a time, on the broker's own codec.
//!
//! Properties stay the bytes that they arrived as. Client libraries decode them, which reorders
//! headers and fails on text that is not UTF-8, and a migration may do neither.

mod socket;
mod taker;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::BytesMut;
use leveret_shards::message::Message;
use leveret_shards::value::{Table, Value};
use serde_json::Value as Json;
use signal_hook::consts::{SIGINT, SIGTERM};

use self::socket::Socket;
pub use self::taker::Taker;
use super::endpoint::{Broker, Endpoint, Protocol};
use super::failure::{Failure, Kind, Result};
use super::values::items;
use crate::amqp091::codec::content::{ContentWriter, Header};
use crate::amqp091::codec::ids::{self, MethodId};
use crate::amqp091::codec::writer::MethodWriter;
use crate::amqp091::codec::{Malformed, Reader, frame};

const CHANNEL: u16 = 1;
const FRAME_MAX: u32 = 131_072;
const REPLY_SUCCESS: u16 = 200;

pub struct Delivery {
    pub redelivered: bool,
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

/// A method from the broker, with its content if it has any.
struct Incoming {
    id: MethodId,
    arguments: Vec<u8>,
    properties: Vec<u8>,
    body: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
pub struct QueueStatus {
    pub ready: u64,
    pub consumers: u32,
}

pub struct Connection {
    socket: Socket,
    timeout: Duration,
    frame_max: u32,
    has_channel: bool,
    /// What the broker says of itself.
    server: Table<'static>,
}

impl From<Malformed> for Failure {
    fn from(cause: Malformed) -> Self {
        Kind::Unreachable.because(cause).during("the answer is not AMQP 0-9-1")
    }
}

/// Where the broker's overview says that it listens. A password that HTTP protects with TLS is
/// not sent without.
pub fn find_listener(http: &Endpoint, overview: &Json) -> Result<Endpoint> {
    let port = |protocol: &str| {
        let listener = items(&overview["listeners"]).iter().find(|it| it["protocol"] == protocol);
        u16::try_from(listener?["port"].as_u64()?).ok()
    };
    let plain = port("amqp").filter(|_| !http.is_tls).map(|port| (port, false));
    let (port, is_tls) = plain.or_else(|| Some((port("amqp/ssl")?, true))).ok_or_else(|| {
        let listener = if http.is_tls { "AMQP listener with TLS" } else { "AMQP listener" };
        Kind::Unreachable.because(format_args!("{http} shows this user no {listener}"))
    })?;
    let (host, prefix) = (http.host.clone(), String::new());
    Ok(Endpoint { protocol: Protocol::Amqp, is_tls, host, port, prefix })
}

impl Connection {
    pub fn open(broker: &Broker, endpoint: &Endpoint, vhost: &str) -> Result<Self> {
        let mut connection = Self::greet(broker, endpoint)?;
        let login = broker.login.as_ref().expect("AMQP needs a login");
        let logged_in = connection.log_in(&format!("\0{}\0{}", login.user, login.password), vhost);
        logged_in.map(|()| connection).map_err(|failure| match failure.kind {
            Kind::NotAllowed => login.explain(failure),
            _ => failure,
        })
    }

    /// Goes as far as the broker's first words.
    pub fn greet(broker: &Broker, endpoint: &Endpoint) -> Result<Self> {
        let mut connection = Self {
            socket: Socket::connect(broker, endpoint)?,
            timeout: broker.answer_timeout(),
            frame_max: FRAME_MAX,
            has_channel: false,
            server: Table::default(),
        };
        connection.socket.output.put([frame::PROTOCOL_HEADER]);
        let start = connection.expect(ids::CONNECTION_START)?;
        let mut reader = Reader(&start);
        let _version = reader.short()?;
        connection.server = reader.table()?.into_owned();
        Ok(connection)
    }

    fn log_in(&mut self, response: &str, vhost: &str) -> Result {
        let capabilities =
            ["authentication_failure_close", "consumer_cancel_notify", "connection.blocked"];
        let client = Table::from([
            ("connection_name", Value::string("leveret command line")),
            ("capabilities", Value::Table(capabilities.map(|it| (it, Value::Bool(true))).into())),
        ]);
        self.send(ids::CONNECTION_START_OK)
            .table(&client)
            .short_string("PLAIN")
            .long_string(response)
            .short_string("en_US");
        let tune = self.expect(ids::CONNECTION_TUNE)?;
        let mut reader = Reader(&tune);
        let (_channel_max, offered) = (reader.short()?, reader.long()?);
        self.frame_max = if offered == 0 { FRAME_MAX } else { offered.max(4096) };
        // No heartbeats, since we may wait on a pipe for any time. TCP keepalives stand in.
        let frame_max = self.frame_max;
        self.send(ids::CONNECTION_TUNE_OK).short(CHANNEL).long(frame_max).short(0);
        self.send(ids::CONNECTION_OPEN).short_string(vhost).short_string("").octet(0);
        self.expect(ids::CONNECTION_OPEN_OK).map(drop)
    }

    pub fn server_property(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.server.get(name)?.as_string()?).ok()
    }

    pub fn queue_status(&mut self, queue: &str) -> Result<QueueStatus> {
        self.open_channel()?;
        let passive = 1;
        self.send(ids::QUEUE_DECLARE).short(0).short_string(queue).octet(passive).long(0);
        let declared = self.expect(ids::QUEUE_DECLARE_OK)?;
        let mut reader = Reader(&declared);
        let _name = reader.short_string()?;
        Ok(QueueStatus { ready: reader.long()?.into(), consumers: reader.long()? })
    }

    pub fn select_confirms(&mut self) -> Result {
        self.open_channel()?;
        self.send(ids::CONFIRM_SELECT).octet(0);
        self.expect(ids::CONFIRM_SELECT_OK).map(drop)
    }

    /// Returns once a queue has the message.
    pub fn publish(&mut self, message: &Message) -> Result {
        let (to, mandatory) = (message.envelope(), 1);
        self.send(ids::BASIC_PUBLISH)
            .short(0)
            .short_string(to.exchange)
            .short_string(to.routing_key)
            .octet(mandatory);
        let (output, frame_max) = (&mut self.socket.output, self.frame_max);
        ContentWriter { output, channel: CHANNEL, frame_max }.content(message, to.properties);
        let refusal = match self.answer()?.id {
            ids::BASIC_ACK => return Ok(()),
            ids::BASIC_RETURN => "the message reached no queue",
            _ => "the broker did not take the message; is the queue full?",
        };
        Err(Kind::Refused.because(refusal))
    }

    /// Says goodbye. All that mattered has been answered by now, so a failure is none.
    pub fn close(mut self) {
        self.send(ids::CONNECTION_CLOSE).short(REPLY_SUCCESS).short_string("").long(0);
        let _ = self.expect(ids::CONNECTION_CLOSE_OK);
    }

    fn open_channel(&mut self) -> Result {
        if !self.has_channel {
            self.send(ids::CHANNEL_OPEN).short_string("");
            self.expect(ids::CHANNEL_OPEN_OK)?;
            self.has_channel = true;
        }
        Ok(())
    }

    /// Once this returns, the broker has acted on all that the channel has sent.
    fn close_channel(&mut self) -> Result {
        if std::mem::take(&mut self.has_channel) {
            self.send(ids::CHANNEL_CLOSE).short(REPLY_SUCCESS).short_string("").long(0);
            self.expect(ids::CHANNEL_CLOSE_OK)?;
        }
        Ok(())
    }

    /// The method leaves with the next read.
    fn send(&mut self, id: MethodId) -> MethodWriter<'_> {
        let is_connection = id.class() == ids::CONNECTION_START.class();
        let output: &mut BytesMut = &mut self.socket.output.buffer;
        MethodWriter::new(output, if is_connection { 0 } else { CHANNEL }, id)
    }

    /// The arguments of the next method of this kind. Others are passed over.
    fn expect(&mut self, id: MethodId) -> Result<Vec<u8>> {
        loop {
            let incoming = self.answer()?;
            if incoming.id == id {
                return Ok(incoming.arguments);
            }
        }
    }

    fn answer(&mut self) -> Result<Incoming> {
        self.receive(self.timeout)?.ok_or_else(|| self.socket.timed_out())
    }

    /// The next method, unless the broker is silent for `patience`.
    fn receive(&mut self, patience: Duration) -> Result<Option<Incoming>> {
        let Some(payload) = self.socket.read_frame(patience, self.frame_max)? else {
            return Ok(None);
        };
        let mut reader = Reader(&payload);
        let id = MethodId(reader.long()?);
        let (properties, body) = match id {
            ids::CONNECTION_CLOSE | ids::CHANNEL_CLOSE => return Err(self.closed(id, reader)?),
            ids::BASIC_DELIVER | ids::BASIC_GET_OK | ids::BASIC_RETURN => self.content()?,
            ids::CONNECTION_BLOCKED | ids::CONNECTION_UNBLOCKED => {
                if id == ids::CONNECTION_BLOCKED {
                    let reason = super::print::escape(reader.short_string()?);
                    super::print::note(format_args!("The broker blocks publishers: {reason}"));
                }
                return self.receive(patience);
            }
            _ => Default::default(),
        };
        Ok(Some(Incoming { id, arguments: reader.0.to_vec(), properties, body }))
    }

    fn content(&mut self) -> Result<(Vec<u8>, Vec<u8>)> {
        let mut next = || {
            let payload = self.socket.read_frame(self.timeout, self.frame_max)?;
            payload.ok_or_else(|| self.socket.timed_out())
        };
        let header = next()?;
        let (header, mut body) = (Header::parse(&header)?, Vec::new());
        while (body.len() as u64) < header.body_size {
            body.extend_from_slice(&next()?);
        }
        Ok((header.properties.to_vec(), body))
    }

    /// Answers the broker's close, and gives its reason.
    fn closed(&mut self, id: MethodId, mut arguments: Reader) -> Result<Failure> {
        self.has_channel = false;
        let is_channel = id == ids::CHANNEL_CLOSE;
        self.send(if is_channel { ids::CHANNEL_CLOSE_OK } else { ids::CONNECTION_CLOSE_OK });
        let _ = self.socket.flush();
        let kind = match arguments.short()? {
            403 | 530 => Kind::NotAllowed,
            404 => Kind::NotFound,
            _ if is_channel => Kind::Refused,
            _ => Kind::Unreachable,
        };
        Ok(kind.because(String::from_utf8_lossy(arguments.short_string()?)))
    }
}

/// Lets a subcommand settle what it holds before Ctrl-C or SIGTERM ends it. A second signal
/// ends it at once.
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// How long a wait may last before it looks for an interrupt.
    pub const POLL: Duration = Duration::from_millis(100);

    pub fn catch() -> Result<Self> {
        let flag = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&flag))
                .and_then(|_| signal_hook::flag::register(signal, Arc::clone(&flag)))
                .map_err(|cause| Kind::Other.because(cause).during("cannot catch signals"))?;
        }
        Ok(Self(flag))
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
