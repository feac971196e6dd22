//! The `/management` node: RabbitMQ's way to declare and delete things, in the manner of HTTP.

use std::sync::Arc;

use leveret_shards::command::{Command, Reply};
use leveret_shards::message::{Envelope, Format, Message};
use leveret_shards::refusal::{Refusal, RefusalKind};
use leveret_shards::topology::{
    Answer, Binding, Destination, ExchangeDeclaration, ExchangeKind, QueueDeclaration, QueueEntry,
    Request,
};
use leveret_shards::value::Table;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::Context;
use super::publishing::Published;
use crate::access::Action;
use crate::amqp10::address;
use crate::amqp10::codec::sections::{Field, body_sections};
use crate::amqp10::codec::{
    Composite, Described, Encode, Item, Map, Null, Reader, Scalar, code, compound, descriptor,
};
use crate::amqp10::convert::values;
use crate::amqp10::fault::Fault;

/// A status other than success, and why.
struct Failure(u16, String);

type Result<T> = std::result::Result<T, Failure>;

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.kind {
            RefusalKind::AccessRefused => 403,
            RefusalKind::NotFound => 404,
            RefusalKind::PreconditionFailed if refusal.text.starts_with("inequivalent") => 409,
            RefusalKind::ResourceLocked | RefusalKind::PreconditionFailed => 400,
            RefusalKind::Internal => 500,
        };
        Self(status, refusal.text)
    }
}

impl From<Box<Fault>> for Failure {
    fn from(fault: Box<Fault>) -> Self {
        Self(400, fault.cause)
    }
}

/// What the engine's reply leads to.
#[derive(Debug)]
enum Then {
    Describe(Arc<QueueEntry>),
    Declared,
    Count,
    List(Binding),
    NoContent,
}

/// A request that waits for the engine.
#[derive(Debug)]
pub(super) struct Call {
    link: Box<str>,
    /// Encoded.
    message_id: Vec<u8>,
    then: Then,
}

impl Call {
    /// Returns the call, unless it has been answered at once.
    pub fn begin(link: &str, request: &Published, cx: &mut Context) -> Option<Box<Self>> {
        let mut call =
            Box::new(Self { link: link.into(), message_id: Vec::new(), then: Then::NoContent });
        request.sections.property(Field::MessageId).encode(&mut call.message_id);
        match ask(request, cx) {
            Ok(Some(then)) => call.then = then,
            Ok(None) => return call.answered(Reply::Gone, cx),
            Err(Failure(status, cause)) => return call.respond(status, &cause, cx),
        }
        Some(call)
    }

    /// Returns the call if it needs another reply.
    pub fn answered(mut self: Box<Self>, reply: Reply, cx: &mut Context) -> Option<Box<Self>> {
        let count = |count: u64, cx: &mut Context| {
            self.respond(200, &Map(&[(&"message_count", &count)]), cx)
        };
        match (reply, &self.then) {
            (Reply::Refused(refusal), _) => {
                let Failure(status, cause) = refusal.into();
                self.respond(status, &cause, cx)
            }
            (Reply::Changed(Answer::Queue { entry, created: true }), _) => {
                self.describe(201, &entry, (0, 0), cx)
            }
            (Reply::Changed(Answer::Queue { entry, created: false }), _) => {
                cx.scope.tell(entry.address, Command::Status);
                self.then = Then::Describe(entry);
                Some(self)
            }
            (Reply::Status { messages, consumers, .. }, Then::Describe(queue)) => {
                self.describe(200, queue, (messages, consumers), cx)
            }
            (Reply::Changed(Answer::Bindings(arguments)), Then::List(binding)) => {
                self.respond(200, &Bindings(binding, &arguments), cx)
            }
            (Reply::Count(messages), _) => count(messages, cx),
            (_, Then::Describe(queue)) => self.respond(404, &format!("no {queue}"), cx),
            (Reply::Gone, _) => count(0, cx),
            _ => self.respond(204, &Null, cx),
        }
    }

    fn describe(
        &self,
        status: u16,
        queue: &QueueEntry,
        counts: (u64, u32),
        cx: &mut Context,
    ) -> Option<Box<Self>> {
        let vhost = cx.scope.shard.topology().vhost_name(queue.vhost).to_owned();
        let description = Map(&[
            (&"name", &&*queue.name),
            (&"vhost", &vhost),
            (&"durable", &queue.durable),
            (&"auto_delete", &queue.auto_delete),
            (&"exclusive", &queue.owner.is_some()),
            (&"type", &if queue.settings().quorum { "quorum" } else { "classic" }),
            (&"arguments", &queue.arguments),
            (&"message_count", &counts.0),
            (&"consumer_count", &counts.1),
        ]);
        self.respond(status, &description, cx)
    }

    fn respond(&self, status: u16, value: &dyn Encode, cx: &mut Context) -> Option<Box<Self>> {
        let (mut properties, mut body) = (Vec::new(), Vec::new());
        let id = Reader(&self.message_id).item().unwrap_or_default();
        Composite(descriptor::PROPERTIES, &[&Null, &Null, &Null, &status.to_string(), &Null, &id])
            .encode(&mut properties);
        Described(descriptor::APPLICATION_PROPERTIES, Map(&[(&"http:response", &"1.1")]))
            .encode(&mut properties);
        Described(descriptor::VALUE, value).encode(&mut body);
        let envelope =
            Envelope { format: Format::Amqp10, properties: &properties, ..Envelope::default() };
        cx.session.response = Some((self.link.clone(), Message::new(&envelope, &body)));
        None
    }
}

/// Returns `None` for the deletion of a queue that does not exist.
fn ask(request: &Published, cx: &mut Context) -> Result<Option<Then>> {
    let property = |field| text(request.sections.property(field)).unwrap_or_default();
    let (method, to) = (property(Field::Subject), property(Field::To));
    let body = body_sections(request.body).next().map(|(_, value, _)| value).unwrap_or_default();
    body.check().map_err(|malformed| Failure(400, malformed.to_string()))?;
    let (path, query) = to.split_once('?').unwrap_or((to, ""));
    let (change, then) = match (method, &path.splitn(5, '/').collect::<Vec<_>>()[..]) {
        ("PUT", ["", "queues", name]) => {
            (Request::DeclareQueue(queue_declaration(name, body)?), Then::Declared)
        }
        ("GET" | "DELETE", ["", "queues", name]) => return ask_queue(method, name, cx),
        ("DELETE", ["", "queues", name, "messages"]) => return ask_queue("PURGE", name, cx),
        ("PUT", ["", "exchanges", name]) => {
            (Request::DeclareExchange(exchange_declaration(name, body)?), Then::NoContent)
        }
        ("DELETE", ["", "exchanges", name]) => (
            Request::DeleteExchange { name: address::decode(name)?, if_unused: false },
            Then::NoContent,
        ),
        ("POST", ["", "bindings"]) => (Request::Bind(binding_in_body(body)?), Then::NoContent),
        ("DELETE", ["", "bindings", fields]) => {
            (Request::Unbind(binding_in_path(fields, ';')?), Then::NoContent)
        }
        ("GET", ["", "bindings"]) => {
            let binding = binding_in_path(&query.replace('+', "%20"), '&')?;
            (Request::ListBindings(binding.clone()), Then::List(binding))
        }
        _ => return Err(Failure(400, format!("'{method}' of '{to}' is not a known request"))),
    };
    cx.scope.change(change)?;
    Ok(Some(then))
}

fn ask_queue(method: &str, name: &str, cx: &mut Context) -> Result<Option<Then>> {
    let name = address::decode(name)?;
    match method {
        "GET" => {}
        "DELETE" => cx.scope.check(Action::DeleteQueue(&name))?,
        _ => cx.scope.check(Action::Purge(&name))?,
    }
    let found = cx.scope.shard.topology().queue(cx.scope.peer.vhost, name.as_bytes());
    if method == "DELETE" && found.is_err() {
        return Ok(None);
    }
    let queue = found?.clone();
    queue.check_access(cx.scope.peer.id)?;
    let (command, then) = match method {
        "GET" => (Command::Status, Then::Describe(queue.clone())),
        "DELETE" => (Command::Delete { if_unused: false, if_empty: false }, Then::Count),
        _ => (Command::Purge, Then::Count),
    };
    cx.scope.tell(queue.address, command);
    Ok(Some(then))
}

fn queue_declaration(name: &str, body: Item) -> Result<QueueDeclaration> {
    Ok(QueueDeclaration {
        name: address::decode(name)?,
        durable: flag(body, "durable", true)?,
        exclusive: flag(body, "exclusive", false)?,
        auto_delete: flag(body, "auto_delete", false)?,
        arguments: arguments(body),
    })
}

fn exchange_declaration(name: &str, body: Item) -> Result<ExchangeDeclaration> {
    let kind = body.get("type").and_then(text).unwrap_or("direct");
    Ok(ExchangeDeclaration {
        name: address::decode(name)?,
        kind: ExchangeKind::from_name(kind)
            .ok_or_else(|| Failure(400, format!("unknown exchange type '{kind}'")))?,
        durable: flag(body, "durable", true)?,
        auto_delete: flag(body, "auto_delete", false)?,
        internal: flag(body, "internal", false)?,
        arguments: arguments(body),
    })
}

fn binding_in_body(body: Item) -> Result<Binding> {
    let names = ["source", "destination_queue", "destination_exchange", "binding_key"];
    binding(names.map(|name| body.get(name).and_then(text).map(String::from)), arguments(body))
}

/// `args` holds the arguments themselves, encoded, so a binding is found without a search.
fn binding_in_path(fields: &str, separator: char) -> Result<Binding> {
    let field = |name: &str| {
        fields.split(separator).find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
    };
    let [source, queue, exchange, key] =
        ["src", "dstq", "dste", "key"].map(|name| field(name).map(address::decode).transpose());
    let encoded: Vec<u8> = percent_decode_str(field("args").unwrap_or_default()).collect();
    let arguments = if encoded.is_empty() { Ok(Item::default()) } else { Reader(&encoded).item() };
    let arguments = arguments
        .and_then(|map| map.map().and(map.check()).map(|()| values::table(map).into_owned()));
    let arguments =
        arguments.map_err(|_| Failure(400, "'args' must come from a binding's location".into()))?;
    binding([source?, queue?, exchange?, key?], arguments)
}

fn binding(names: [Option<String>; 4], arguments: Table<'static>) -> Result<Binding> {
    let (source, destination, key) = match names {
        [Some(source), Some(queue), None, key] => (source, Destination::Queue(queue), key),
        [Some(source), None, Some(exchange), key] => (source, Destination::Exchange(exchange), key),
        _ => return Err(Failure(400, "a binding needs a source and one destination".into())),
    };
    Ok(Binding { source, destination, key: key.unwrap_or_default(), arguments })
}

/// Bindings that differ only in their arguments.
struct Bindings<'a>(&'a Binding, &'a [Table<'static>]);

impl Encode for Bindings<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        let Binding { source, key, destination, .. } = self.0;
        let (long, short, name) = match destination {
            Destination::Queue(name) => ("destination_queue", "dstq", name),
            Destination::Exchange(name) => ("destination_exchange", "dste", name),
        };
        let [src, dst, bound] = [source, name, key].map(|part| address::encode(part));
        compound(out, code::LIST_8, |out| {
            for arguments in self.1 {
                let mut encoded = Vec::new();
                if !arguments.0.is_empty() {
                    arguments.encode(&mut encoded);
                }
                let args = percent_encode(&encoded, NON_ALPHANUMERIC);
                let location = format!("/bindings/src={src};{short}={dst};key={bound};args={args}");
                Map(&[
                    (&"source", source),
                    (&long, name),
                    (&"binding_key", key),
                    (&"arguments", arguments),
                    (&"location", &location),
                ])
                .encode(out);
            }
            self.1.len()
        });
    }
}

fn text(item: Item<'_>) -> Option<&str> {
    str::from_utf8(item.text()?).ok()
}

fn flag(body: Item, name: &str, default: bool) -> Result<bool> {
    match body.get(name).unwrap_or_default().scalar() {
        Ok(Scalar::Bool(flag)) => Ok(flag),
        Ok(Scalar::Null) => Ok(default),
        _ => Err(Failure(400, format!("'{name}' must be a boolean"))),
    }
}

fn arguments(body: Item) -> Table<'static> {
    values::table(body.get("arguments").unwrap_or_default()).into_owned()
}
