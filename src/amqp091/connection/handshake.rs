//! From the protocol header to `connection.open-ok`.

use std::time::Duration;

use leveret_shards::shard::Shard;
use leveret_shards::value::{Table, Value};

use super::{Connection, Input, ticks};
use crate::access;
use crate::amqp091::codec::frame::{Frame, Kind, PROTOCOL_HEADER};
use crate::amqp091::codec::ids::{self, MethodId};
use crate::amqp091::codec::method::Method;
use crate::amqp091::codec::table;
use crate::amqp091::codec::writer::MethodWriter;
use crate::amqp091::exception::{Code, Result};
use crate::amqp091::peer::{CHANNEL_MAX, FRAME_MAX, FRAME_MIN, Traits};

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

/// What the client must send next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    ProtocolHeader,
    StartOk,
    TuneOk,
    Open,
}

impl Connection {
    pub(super) fn shake_hands(
        &mut self,
        step: Step,
        input: &mut &[u8],
        shard: &mut Shard,
    ) -> Result {
        if step == Step::ProtocolHeader {
            input.split_off(..PROTOCOL_HEADER.len()).inspect(|header| self.greet(header, shard));
            return Ok(());
        }
        let Some((frame, rest)) = Frame::parse(input, self.peer.frame_max)? else { return Ok(()) };
        *input = rest;
        match (frame.channel, frame.kind) {
            (0, Kind::Heartbeat) => Ok(()),
            (0, Kind::Method) => self.take_step(step, frame, shard),
            _ => Err(Code::UnexpectedFrame.because("the connection is not open yet")),
        }
    }

    fn greet(&mut self, header: &[u8], shard: &mut Shard) {
        // Some clients name 0-9-1 by the numbers that 0-9 had.
        if header != PROTOCOL_HEADER && header != b"AMQP\x01\x01\x00\x09" {
            let (client, header) = (self.peer.address, header.escape_ascii().to_string());
            tracing::warn!(%client, ?header, "closing a connection: its protocol is not AMQP 0-9-1");
            self.peer.output.buffer.extend_from_slice(PROTOCOL_HEADER);
            return self.close_without_a_word();
        }
        let properties = Table::from([
            (
                "capabilities",
                Value::Table(CAPABILITIES.map(|name| (name, Value::Bool(true))).into()),
            ),
            ("product", Value::string("Leveret")),
            ("version", Value::string(env!("CARGO_PKG_VERSION"))),
            ("platform", Value::string("Rust")),
            ("shard", Value::I32(shard.id().0.into())),
        ]);
        let (major, minor) = (0, 9);
        self.send(ids::CONNECTION_START)
            .octet(major)
            .octet(minor)
            .table(&properties)
            .long_string("PLAIN AMQPLAIN")
            .long_string("en_US");
        self.input = Input::Handshake(Step::StartOk);
    }

    fn take_step(&mut self, step: Step, frame: Frame, shard: &mut Shard) -> Result {
        let result =
            match (step, Method::parse(frame.payload)) {
                (_, Err(malformed)) => Err(malformed.into()),
                (Step::StartOk, Ok(Method::StartOk { client_properties, mechanism, response })) => {
                    return self.log_in(&client_properties, mechanism, response);
                }
                (Step::TuneOk, Ok(Method::TuneOk { channel_max, frame_max, heartbeat })) => {
                    self.tune(channel_max, frame_max, heartbeat)
                }
                (Step::Open, Ok(Method::ConnectionOpen { vhost })) => self.open(vhost, shard),
                (_, Ok(Method::ConnectionClose)) => {
                    self.begin_close();
                    Ok(())
                }
                _ => Err(Code::ChannelError
                    .because(format_args!("unexpected method: expected {step:?}"))),
            };
        result.map_err(|exception| exception.during(frame.method_id()))
    }

    fn log_in(&mut self, properties: &Table, mechanism: &str, response: &[u8]) -> Result {
        let capabilities = properties.get("capabilities").and_then(Value::as_table);
        let has =
            |name: &str| capabilities.and_then(|all| all.get(name)) == Some(&Value::Bool(true));
        let (user, password) = credentials(mechanism, response)?;
        match access::log_in(&user, &password, self.peer.address.ip()) {
            Ok(user) => self.peer.user = user,
            Err(error) => {
                let (client, user) = (self.peer.address, String::from_utf8_lossy(&user));
                tracing::warn!(%client, ?user, "refusing a login: {error}");
                if !has("authentication_failure_close") {
                    self.close_without_a_word();
                    return Ok(());
                }
                return Err(Code::AccessRefused.because(format_args!(
                    "Login was refused using authentication mechanism {mechanism}. \
                     For details see the broker logfile."
                )));
            }
        }
        self.peer.traits = Traits {
            hears_cancel: has("consumer_cancel_notify"),
            hears_blocked: has("connection.blocked"),
            adjusts_prefetch: properties.get("product") == Some(&Value::string("py-amqp")),
        };
        let heartbeat = self.peer.limits.heartbeat_seconds;
        self.send(ids::CONNECTION_TUNE).short(CHANNEL_MAX).long(FRAME_MAX).short(heartbeat);
        self.input = Input::Handshake(Step::TuneOk);
        Ok(())
    }

    /// A client that sets no limit of its own gets ours.
    fn tune(&mut self, channel_max: u16, frame_max: u32, heartbeat: u16) -> Result {
        let refuse = |name: &str, value: u32, allowed: &str, limit: u32| {
            Err(Code::NotAllowed.because(format_args!(
                "negotiated {name} = {value} is {allowed} allowed value ({limit})"
            )))
        };
        match frame_max {
            0 => {}
            1..FRAME_MIN => {
                return refuse("frame_max", frame_max, "lower than the minimum", FRAME_MIN);
            }
            FRAME_MIN..=FRAME_MAX => self.peer.frame_max = frame_max,
            _ => return refuse("frame_max", frame_max, "higher than the maximum", FRAME_MAX),
        }
        match channel_max {
            0 => {}
            1..=CHANNEL_MAX => self.channel_max = channel_max,
            _ => {
                return refuse(
                    "channel_max",
                    channel_max.into(),
                    "higher than the maximum",
                    CHANNEL_MAX.into(),
                );
            }
        }
        self.heartbeat_ticks = ticks(Duration::from_secs(heartbeat.into()));
        self.input = Input::Handshake(Step::Open);
        Ok(())
    }

    fn open(&mut self, vhost: &str, shard: &Shard) -> Result {
        let missing = || Code::NotAllowed.because(format_args!("vhost {vhost} not found"));
        self.peer.vhost = shard.topology().vhost(vhost).ok_or_else(missing)?;
        self.send(ids::CONNECTION_OPEN_OK).short_string("");
        (self.input, self.ticks_left) = (Input::Frames, None);
        let (client, user) = (self.peer.address, self.peer.user);
        tracing::debug!(%client, ?user, ?vhost, shard = shard.id().0, "opened a connection");
        Ok(())
    }

    pub(super) fn send(&mut self, id: MethodId) -> MethodWriter<'_> {
        MethodWriter::new(&mut self.peer.output.buffer, 0, id)
    }
}

/// The user name and password. A response that lacks them gives empty ones, which match no user.
fn credentials(mechanism: &str, response: &[u8]) -> Result<(Vec<u8>, Vec<u8>)> {
    let owned = |text: Option<&[u8]>| text.unwrap_or_default().to_vec();
    match mechanism {
        "PLAIN" => {
            let mut parts = response.splitn(3, |byte| *byte == 0).skip(1);
            Ok((owned(parts.next()), owned(parts.next())))
        }
        "AMQPLAIN" => {
            let fields = table::decode(response).unwrap_or_default();
            let field = |name: &str| owned(fields.get(name).and_then(Value::as_string));
            Ok((field("LOGIN"), field("PASSWORD")))
        }
        _ => Err(Code::CommandInvalid.because(format_args!(
            "unknown authentication mechanism '{mechanism}'; use PLAIN or AMQPLAIN"
        ))),
    }
}
