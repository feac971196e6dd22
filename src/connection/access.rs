//! A connection's login, and how it follows changes to what its user may do.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use leveret_shards::message::{Envelope, PropertiesCodec};
use leveret_shards::refusal::Refusal;
use leveret_shards::shard::Shard;

use super::{Connection, Input, Peer, Scope};
use crate::access::{Action, Credentials, Mechanism};
use crate::amqp10::convert::AnyProperties;

impl Connection {
    /// Goes on with the handshake if the login has been decided. If not, `waker` hears when it is.
    #[inline]
    pub fn poll_login(&mut self, waker: &Waker, shard: &mut Shard) {
        let Some(login) = &mut self.peer.login else { return };
        let Poll::Ready(user) = Pin::new(login).poll(&mut Context::from_waker(waker)) else {
            return;
        };
        self.peer.login = None;
        if self.peer.input == Input::Handshake {
            let is_in = user.map(|user| self.peer.pass.admit(user)).is_some();
            self.protocol.end_login(is_in, &mut self.peer);
            self.proceed(shard);
        }
    }

    /// Ends whatever its user may no longer do.
    #[inline]
    pub(super) fn review_access(&mut self, shard: &mut Shard) {
        if self.peer.pass.is_stale() || self.peer.is_review_due {
            self.follow_user(shard);
        }
    }

    /// A move or a close takes no more frames and suspends the consumers, so it may finish first.
    #[cold]
    fn follow_user(&mut self, shard: &mut Shard) {
        if self.peer.errand.is_some() || self.peer.input != Input::Frames {
            return;
        }
        match self.peer.pass.refresh() {
            Ok(()) => {
                self.peer.is_review_due = !self.protocol.review(&mut self.peer.scope(shard, 0))
            }
            Err(reason) => self.force_close(&reason, shard),
        }
    }
}

impl Peer {
    /// Empty before the login.
    pub fn user(&self) -> &str {
        self.pass.name()
    }

    pub fn mechanism(&self) -> &'static str {
        self.pass.mechanism.name()
    }

    /// `with_password` and, after them, those that this client can use without one.
    pub fn mechanisms(&self, with_password: &[Mechanism]) -> Vec<Mechanism> {
        let others = [Mechanism::External, Mechanism::Anonymous].into_iter();
        let usable = others.filter(|mechanism| self.vouched_name(*mechanism).is_some());
        with_password.iter().copied().chain(usable).collect()
    }

    /// No more frames are taken until the protocol's `end_login` is called. `credentials` count
    /// only for a mechanism with a password.
    pub fn begin_login(&mut self, mechanism: Mechanism, credentials: Credentials) {
        let credentials = self.vouched_name(mechanism).map_or(credentials, Credentials::Vouched);
        self.login = Some(self.pass.access.log_in(credentials, self.address));
        self.pass.mechanism = mechanism;
    }

    fn vouched_name(&self, mechanism: Mechanism) -> Option<&str> {
        match mechanism {
            Mechanism::External => self.tls.as_ref()?.client_name(),
            Mechanism::Anonymous => self.pass.access.anonymous_user(),
            Mechanism::Plain | Mechanism::AmqpPlain => None,
        }
    }
}

impl Scope<'_> {
    pub fn check(&self, action: Action) -> Result<(), Refusal> {
        self.peer.pass.check(action, self.shard.topology())
    }

    #[inline(always)]
    pub fn may_publish(&mut self, exchange: &[u8], routing_key: &[u8]) -> bool {
        self.peer.pass.may_publish(exchange, routing_key, self.shard.topology())
    }

    /// `has_copies` if the message's headers may hold `CC` or `BCC`.
    #[inline(always)]
    pub fn check_publish(&mut self, envelope: &Envelope, has_copies: bool) -> Result<(), Refusal> {
        let is_permitted = self.peer.pass.may_publish_anything()
            || (!has_copies && self.may_publish(envelope.exchange, envelope.routing_key));
        if is_permitted { Ok(()) } else { self.check_publish_fully(*envelope, has_copies) }
    }

    #[cold]
    fn check_publish_fully(&self, envelope: Envelope, has_copies: bool) -> Result<(), Refusal> {
        let headers = has_copies.then(|| AnyProperties.headers(&envelope));
        let Envelope { exchange, routing_key, .. } = envelope;
        self.check(Action::Publish { exchange, routing_key, headers: headers.as_ref() })
    }
}
