//! Declares and binds with `no-wait` that arrive together go to the topology together, and so
//! share one sync. It stops at the first that it refuses, as if each had waited for the last.

use leveret_shards::topology::{Destination, Request, strip_line_breaks};

use super::Channel;
use super::declaring::exchange_declaration;
use super::waiting::Then;
use crate::access::Action;
use crate::amqp091::codec::frame::Frame;
use crate::amqp091::codec::ids::{self, MethodId};
use crate::amqp091::codec::method::Method;
use crate::amqp091::exception::Result;
use crate::connection::Scope;

/// Other shards' requests wait while these are judged.
const MAX_REQUESTS: usize = 128;

impl Channel {
    /// Takes `first` and the like frames at the start of `input`. Returns false, and takes
    /// nothing, if `first` is not of that kind.
    pub(super) fn pipeline(
        &mut self,
        first: Frame,
        input: &mut &[u8],
        scope: &mut Scope,
    ) -> Result<bool> {
        let Some(request) = plain_request(first, scope) else { return Ok(false) };
        let (mut methods, mut requests) = (vec![first.method_id()], vec![request]);
        while requests.len() < MAX_REQUESTS
            && let Ok(Some((frame, rest))) = Frame::parse(input, scope.peer.frame_max)
            && frame.channel == scope.channel
            && let Some(request) = plain_request(frame, scope)
        {
            methods.push(frame.method_id());
            requests.push(request);
            *input = rest;
        }
        for request in &requests {
            if let Request::DeclareQueue(declaration) = request {
                self.last_queue = Some(strip_line_breaks(&declaration.name).into());
            }
        }
        self.change(MethodId::NONE, Request::Sequence(requests), Then::Sequence(methods), scope)?;
        Ok(true)
    }
}

/// `None` for whatever needs more than the topology's answer, or is known to fail.
fn plain_request(frame: Frame, scope: &Scope) -> Option<Request> {
    let ids = [ids::QUEUE_DECLARE, ids::QUEUE_BIND, ids::EXCHANGE_DECLARE, ids::EXCHANGE_BIND];
    if !ids.contains(&frame.method_id()) {
        return None;
    }
    let request = match Method::parse(frame.payload).ok()? {
        Method::Bind { binding, no_wait: true } => {
            let means_last_queue = binding.destination == Destination::Queue(String::new());
            // What a user may bind depends on the source's type, so that must be known by now.
            scope.shard.topology().exchange(scope.peer.vhost, binding.source.as_bytes()).ok()?;
            (!means_last_queue).then_some(Request::Bind(binding))?
        }
        Method::ExchangeDeclare(declare) if declare.no_wait && !declare.passive => {
            Request::DeclareExchange(exchange_declaration(declare).ok()?)
        }
        Method::QueueDeclare { declaration, passive: false, no_wait: true } => {
            let name = strip_line_breaks(&declaration.name);
            // Declaring a queue that exists counts as using it, which its shard must hear of.
            let exists = scope.shard.topology().queue(scope.peer.vhost, name.as_bytes()).is_ok();
            if exists || declaration.exclusive || name.is_empty() || name.starts_with("amq.") {
                return None;
            }
            Request::DeclareQueue(declaration)
        }
        _ => return None,
    };
    scope.check(Action::of(&request)?).ok()?;
    Some(request)
}
