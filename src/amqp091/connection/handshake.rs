//! From the protocol header to `connection.open-ok`.

use std::time::Duration;

use leveret_shards::value::{Table, Value};

use super::Amqp091;
use crate::access::{Credentials, Mechanism};
use crate::amqp091::codec::frame::{Frame, Kind, PROTOCOL_HEADER};
use crate::amqp091::codec::ids;
use crate::amqp091::codec::method::Method;
use crate::amqp091::codec::table;
use crate::amqp091::exception::{Code, Result};
use crate::connection::view::PackedTable;
use crate::connection::{CHANNEL_MAX, FRAME_MAX, Peer, Scope, Traits};

const WITH_PASSWORD: [Mechanism; 2] = [Mechanism::Plain, Mechanism::AmqpPlain];
const FRAME_MIN: u32 = 4096;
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Step {
    #[default]
    ProtocolHeader,
    StartOk,
    TuneOk,
    Open,
}

impl Amqp091 {
    pub(super) fn shake_hands(&mut self, input: &mut &[u8], scope: &mut Scope) -> Result {
        if self.step == Step::ProtocolHeader {
            input.split_off(..PROTOCOL_HEADER.len()).inspect(|header| self.greet(header, scope));
            return Ok(());
        }
        let Some((frame, rest)) = Frame::parse(input, scope.peer.frame_max)? else { return Ok(()) };
        *input = rest;
        match (frame.channel, frame.kind) {
            (0, Kind::Heartbeat) => Ok(()),
            (0, Kind::Method) => self.take_step(self.step, frame, scope),
            _ => Err(Code::UnexpectedFrame.because("the connection is not open yet")),
        }
    }

    fn greet(&mut self, header: &[u8], scope: &mut Scope) {
        // Some clients name 0-9-1 by the numbers that 0-9 had.
        if header != PROTOCOL_HEADER && header != b"AMQP\x01\x01\x00\x09" {
            let (client, header) = (scope.peer.address, header.escape_ascii().to_string());
            tracing::warn!(%client, ?header, "closing a connection: its protocol is not AMQP 0-9-1");
            scope.peer.output.buffer.extend_from_slice(PROTOCOL_HEADER);
            return scope.peer.close_without_a_word();
        }
        let properties = Table::from([
            (
                "capabilities",
                Value::Table(CAPABILITIES.map(|name| (name, Value::Bool(true))).into()),
            ),
            ("product", Value::string(scope.peer.limits.product.name())),
            ("version", Value::string(scope.peer.limits.product.version())),
            ("instance", Value::string(crate::host::instance_id())),
            ("platform", Value::string("Rust")),
            ("shard", Value::I32(scope.shard.id().0.into())),
        ]);
        let (major, minor) = (0, 9);
        let mechanisms = mechanism_names(scope.peer).join(" ");
        scope
            .peer
            .send(ids::CONNECTION_START)
            .octet(major)
            .octet(minor)
            .table(&properties)
            .long_string(&mechanisms)
            .long_string("en_US");
        self.step = Step::StartOk;
    }

    fn take_step(&mut self, step: Step, frame: Frame, scope: &mut Scope) -> Result {
        let result =
            match (step, Method::parse(frame.payload)) {
                (_, Err(malformed)) => Err(malformed.into()),
                (Step::StartOk, Ok(Method::StartOk { client_properties, mechanism, response })) => {
                    return self.log_in(&client_properties, mechanism, response, scope);
                }
                (Step::TuneOk, Ok(Method::TuneOk { channel_max, frame_max, heartbeat })) => {
                    self.tune(channel_max, frame_max, heartbeat, scope)
                }
                (Step::Open, Ok(Method::ConnectionOpen { vhost })) => open(vhost, scope),
                (_, Ok(Method::ConnectionClose)) => {
                    scope.peer.begin_close();
                    Ok(())
                }
                _ => Err(Code::ChannelError
                    .because(format_args!("unexpected method: expected {step:?}"))),
            };
        result.map_err(|exception| exception.during(frame.method_id()))
    }

    fn log_in(
        &mut self,
        properties: &Table,
        mechanism: &str,
        response: &[u8],
        scope: &mut Scope,
    ) -> Result {
        let capabilities = properties.get("capabilities").and_then(Value::as_table);
        let has =
            |name: &str| capabilities.and_then(|all| all.get(name)) == Some(&Value::Bool(true));
        begin_login(mechanism, response, scope.peer)?;
        scope.peer.profile.properties = PackedTable::new(properties);
        scope.peer.traits = Traits {
            hears_refusal: has("authentication_failure_close"),
            hears_cancel: has("consumer_cancel_notify"),
            hears_blocked: has("connection.blocked"),
            adjusts_prefetch: properties.get("product") == Some(&Value::string("py-amqp")),
        };
        Ok(())
    }

    pub(super) fn answer_login(&mut self, is_in: bool, peer: &mut Peer) -> Result {
        if is_in {
            let heartbeat = peer.limits.heartbeat_seconds;
            peer.send(ids::CONNECTION_TUNE).short(CHANNEL_MAX).long(FRAME_MAX).short(heartbeat);
            self.step = Step::TuneOk;
        } else if peer.traits.hears_refusal {
            return Err(Code::AccessRefused.because(format_args!(
                "Login was refused using authentication mechanism {}. \
                 For details see the broker logfile.",
                peer.mechanism()
            )));
        } else {
            peer.close_without_a_word();
        }
        Ok(())
    }

    /// A client that sets no limit of its own gets ours.
    fn tune(
        &mut self,
        channel_max: u16,
        frame_max: u32,
        heartbeat: u16,
        scope: &mut Scope,
    ) -> Result {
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
            FRAME_MIN..=FRAME_MAX => scope.peer.frame_max = frame_max,
            _ => return refuse("frame_max", frame_max, "higher than the maximum", FRAME_MAX),
        }
        match channel_max {
            0 => self.channel_max = CHANNEL_MAX,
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
        scope.peer.profile.heartbeat_seconds = heartbeat;
        let heartbeat = Duration::from_secs(heartbeat.into());
        scope.peer.set_heartbeats(2 * heartbeat, heartbeat / 2);
        self.step = Step::Open;
        Ok(())
    }
}

fn open(vhost: &str, scope: &mut Scope) -> Result {
    scope.open(vhost).map_err(|refusal| Code::NotAllowed.because(refusal))?;
    scope.peer.send(ids::CONNECTION_OPEN_OK).short_string("");
    Ok(())
}

fn mechanism_names(peer: &Peer) -> Vec<&'static str> {
    peer.mechanisms(&WITH_PASSWORD).into_iter().map(Mechanism::name).collect()
}

/// A response that lacks the name or the password gives empty ones, which match no user.
fn begin_login(mechanism: &str, response: &[u8], peer: &mut Peer) -> Result {
    match peer.mechanisms(&WITH_PASSWORD).into_iter().find(|it| it.name() == mechanism) {
        Some(Mechanism::AmqpPlain) => {
            let fields = table::decode(response).unwrap_or_default();
            let field =
                |name: &str| fields.get(name).and_then(Value::as_string).unwrap_or_default();
            let (name, password) = (field("LOGIN"), field("PASSWORD"));
            peer.begin_login(Mechanism::AmqpPlain, Credentials::Password { name, password });
        }
        Some(mechanism) => peer.begin_login(mechanism, Credentials::plain(response)),
        None => {
            let offered = mechanism_names(peer).join(" or ");
            return Err(Code::CommandInvalid.because(format_args!(
                "unknown authentication mechanism '{mechanism}'; use {offered}"
            )));
        }
    }
    Ok(())
}
