//! The exchanges and queues of a simulation, and a wire format for its headers.

use crate::message::{Envelope, PropertiesCodec, Property};
use crate::topology::{
    Binding, Destination, ExchangeDeclaration, ExchangeKind, QueueDeclaration, Request,
};
use crate::value::{Table, Value};

pub const QUEUES: [&str; 7] = ["plain", "priority", "short", "retry", "unique", "due", "dead"];
pub const FANOUT: [&str; 3] = ["plain", "priority", "short"];

pub fn definitions() -> Vec<Request> {
    let mut requests = Vec::new();
    for (name, kind, arguments) in [
        ("fanout", ExchangeKind::Fanout, Table::default()),
        ("delayed", ExchangeKind::Delayed, [("x-delayed-type", Value::string("fanout"))].into()),
    ] {
        let declaration = ExchangeDeclaration {
            name: name.into(),
            kind,
            durable: true,
            arguments,
            ..Default::default()
        };
        requests.push(Request::DeclareExchange(declaration));
    }
    for name in QUEUES {
        let (name, arguments) = (name.to_owned(), arguments(name));
        let declaration = QueueDeclaration { name, durable: true, arguments, ..Default::default() };
        requests.push(Request::DeclareQueue(declaration));
    }
    for (source, queue) in
        FANOUT.map(|queue| ("fanout", queue)).into_iter().chain([("delayed", "due")])
    {
        requests.push(Request::Bind(Binding {
            source: source.into(),
            destination: Destination::Queue(queue.into()),
            key: String::new(),
            arguments: Table::default(),
        }));
    }
    requests
}

fn arguments(queue: &str) -> Table<'static> {
    let numbers: &[_] = match queue {
        "priority" => &[("x-max-priority", 2)],
        "short" => &[("x-max-length", 4), ("x-message-ttl", 300)],
        "retry" => &[("x-retry-delay", 40), ("x-delivery-limit", 2)],
        "unique" => &[("x-deduplication-window", 1 << 30)],
        "dead" => &[("x-max-length", 12)],
        _ => &[],
    };
    let mut table = Table::default();
    numbers.iter().for_each(|&(name, number)| table.set(name, Value::I64(number)));
    if queue == "dead" {
        table.set("x-overflow", Value::string("reject-publish"));
    } else {
        table.set("x-dead-letter-exchange", Value::string(""));
        table.set("x-dead-letter-routing-key", Value::string("dead"));
    }
    table
}

/// Properties are nothing but headers, and the message id is the one named `id`.
pub struct Headers;

impl Headers {
    pub fn encode(headers: &Table) -> Vec<u8> {
        postcard::to_vec(headers).unwrap()
    }
}

impl PropertiesCodec for Headers {
    fn headers<'a>(&self, envelope: &Envelope<'a>) -> Table<'a> {
        postcard::from_bytes(envelope.properties).unwrap()
    }

    fn property<'a>(&self, envelope: &Envelope<'a>, property: Property) -> Option<Value<'a>> {
        self.headers(envelope).remove("id").filter(|_| property == Property::MessageId)
    }

    fn rewrite(&self, _: &Envelope, headers: &Table, _: bool) -> Vec<u8> {
        Self::encode(headers)
    }
}
