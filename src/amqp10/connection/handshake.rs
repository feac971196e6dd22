//! From the protocol header, through SASL, to `open`.

use std::time::Duration;

use leveret_shards::refusal::RefusalKind;

use super::Amqp10;
use crate::access::{Credentials, Mechanism};
use crate::amqp10::codec::frame::{self, AMQP_HEADER, Frame, Kind, SASL_HEADER};
use crate::amqp10::codec::performative::{Open, Performative};
use crate::amqp10::codec::{Array, Binary, Composite, Encode, Map, Null, Symbol, code, descriptor};
use crate::amqp10::convert::values;
use crate::amqp10::fault::{Condition, Result};
use crate::connection::view::PackedTable;
use crate::connection::{CHANNEL_MAX, FRAME_MAX, Input, Peer, Scope, TICK};

const CAPABILITIES: [&str; 4] =
    ["ANONYMOUS-RELAY", "LINK_PAIR_V1_0", "SHARED-SUBS", "DELAYED_DELIVERY"];
const SASL_OK: u8 = 0;
const SASL_REFUSED: u8 = 1;

/// What the client must send next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    #[default]
    SaslHeader,
    SaslInit,
    SaslResponse,
    AmqpHeader,
    Open,
    Done,
}

impl Amqp10 {
    /// Whether a client that begins with these bytes wants AMQP 1.0.
    pub fn claims(header: &[u8; 8]) -> bool {
        matches!(header, [b'A', b'M', b'Q', b'P', _, 1, 0, 0])
    }

    pub(super) fn shake_hands(&mut self, input: &mut &[u8], scope: &mut Scope) -> Result {
        // We have closed, and an `open` must not undo that.
        if scope.peer.input != Input::Handshake {
            scope.peer.end_close();
            return Ok(());
        }
        if let Step::SaslHeader | Step::AmqpHeader = self.step {
            input.split_off(..SASL_HEADER.len()).inspect(|header| self.greet(header, scope.peer));
            return Ok(());
        }
        let kind = if self.step == Step::Open { Kind::Amqp } else { Kind::Sasl };
        let Some((frame, rest)) = Frame::parse(input, kind, FRAME_MAX)? else { return Ok(()) };
        *input = rest;
        if frame.body.is_empty() {
            return Ok(());
        }
        match (self.step, Performative::parse(frame.body)?) {
            (Step::SaslInit, Performative::SaslInit { mechanism: "PLAIN", response: None }) => {
                send_sasl(descriptor::SASL_CHALLENGE, &Binary(""), scope.peer);
                self.step = Step::SaslResponse;
            }
            (Step::SaslResponse, Performative::SaslResponse(response)) => {
                scope.peer.begin_login(Mechanism::Plain, Credentials::plain(response));
            }
            (Step::SaslInit, Performative::SaslInit { mechanism, response }) => {
                let (peer, credentials) =
                    (&mut *scope.peer, Credentials::plain(response.unwrap_or_default()));
                match peer
                    .mechanisms(&[Mechanism::Plain])
                    .into_iter()
                    .find(|it| it.name() == mechanism)
                {
                    Some(mechanism) => peer.begin_login(mechanism, credentials),
                    None => {
                        tracing::warn!(client = %peer.address, ?mechanism, "refusing a login: its mechanism was not offered");
                        self.end_sasl(false, peer);
                    }
                }
            }
            (Step::Open, Performative::Open(open)) => self.open(open, scope)?,
            (step, _) => {
                return Err(Condition::IllegalState.because(format_args!("expected {step:?}")));
            }
        }
        Ok(())
    }

    fn greet(&mut self, header: &[u8], peer: &mut Peer) {
        let expected = if self.step == Step::SaslHeader { SASL_HEADER } else { AMQP_HEADER };
        peer.output.buffer.extend_from_slice(expected);
        if header != expected {
            let (client, header) = (peer.address, header.escape_ascii().to_string());
            tracing::warn!(%client, ?header, "closing a connection: AMQP 1.0 must begin with SASL, and only with that");
            peer.close_without_a_word();
        } else if self.step == Step::SaslHeader {
            let names: Vec<_> =
                peer.mechanisms(&[Mechanism::Plain]).into_iter().map(Mechanism::name).collect();
            send_sasl(descriptor::SASL_MECHANISMS, &Array(code::SYMBOL_8, &names), peer);
            self.step = Step::SaslInit;
        } else {
            self.step = Step::Open;
        }
    }

    pub(super) fn end_sasl(&mut self, is_in: bool, peer: &mut Peer) {
        send_sasl(descriptor::SASL_OUTCOME, if is_in { &SASL_OK } else { &SASL_REFUSED }, peer);
        if is_in {
            self.step = Step::AmqpHeader;
        } else {
            peer.close_without_a_word();
        }
    }

    fn open(&mut self, open: Open, scope: &mut Scope) -> Result {
        let their_timeout = Duration::from_millis(open.idle_timeout_ms.into());
        if open.max_frame_bytes < frame::MIN_MAX_BYTES {
            return Err(Condition::InvalidField.because("max-frame-size must be at least 512"));
        } else if !their_timeout.is_zero() && their_timeout < 2 * TICK {
            return Err(Condition::NotAllowed
                .because(format_args!("idle-time-out must be at least {:?}", 2 * TICK)));
        }
        open.properties.check()?;
        let vhost = open.hostname.and_then(|name| name.strip_prefix("vhost:")).unwrap_or("/");
        scope.open(vhost).map_err(|refusal| match refusal.kind {
            RefusalKind::PreconditionFailed => Condition::ResourceLimitExceeded.because(refusal),
            _ => refusal.into(),
        })?;
        let peer = &mut *scope.peer;
        peer.profile.properties = PackedTable::new(&values::table(open.properties));
        peer.profile.heartbeat_seconds = peer.limits.heartbeat_seconds;
        peer.frame_max = open.max_frame_bytes.min(FRAME_MAX);
        peer.set_heartbeats(
            Duration::from_secs(peer.limits.heartbeat_seconds.into()),
            their_timeout / 2,
        );
        (self.container, self.channel_max) =
            (open.container_id.into(), open.channel_max.min(CHANNEL_MAX));
        self.send_open(scope.shard.id().0, peer);
        self.step = Step::Done;
        Ok(())
    }

    /// As the specification advises, the idle time-out that we name is half of the real one.
    pub(super) fn send_open(&self, shard: u16, peer: &mut Peer) {
        let idle_timeout_ms =
            Some(u32::from(peer.limits.heartbeat_seconds) * 500).filter(|ms| *ms > 0);
        let properties = Map(&[
            (&Symbol("product"), &peer.limits.product.name()),
            (&Symbol("version"), &peer.limits.product.version()),
            (&Symbol("platform"), &"Rust"),
            (&Symbol("shard"), &i32::from(shard)),
        ]);
        let fields: [&dyn Encode; 10] = [
            &"leveret",
            &Null,
            &FRAME_MAX,
            &CHANNEL_MAX,
            &idle_timeout_ms,
            &Null,
            &Null,
            &Array(code::SYMBOL_8, &CAPABILITIES),
            &Null,
            &properties,
        ];
        peer.output.buffer.extend_from_slice(&frame::encode(
            Kind::Amqp,
            0,
            &Composite(descriptor::OPEN, &fields),
        ));
    }
}

fn send_sasl(descriptor: u64, field: &dyn Encode, peer: &mut Peer) {
    peer.output.buffer.extend_from_slice(&frame::encode(
        Kind::Sasl,
        0,
        &Composite(descriptor, &[field]),
    ));
}
