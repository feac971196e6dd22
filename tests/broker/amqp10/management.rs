//! The `/management` node.

use serde_amqp::Value;

use super::client::{Body, Client10, Mail, MessageId};
use super::raw::*;
use crate::support::{Broker, Client};

pub struct Manager(Raw, u32);

impl Manager {
    fn new(broker: &Broker) -> Self {
        Self::on(Raw::session(broker))
    }

    pub fn on(mut raw: Raw) -> Self {
        let paired =
            Value::Map([(Value::Symbol("paired".into()), true.into())].into_iter().collect());
        for (handle, receives) in [(1_u32, true), (0, false)] {
            let [source, target] =
                [SOURCE, TARGET].map(|end| composite(end, fields!["/management"]));
            raw.send(
                ATTACH,
                fields![
                    "pair",
                    handle,
                    receives,
                    1_u8,
                    NULL,
                    source,
                    target,
                    NULL,
                    NULL,
                    0_u32,
                    NULL,
                    NULL,
                    NULL,
                    paired.clone()
                ],
            );
            raw.expect(ATTACH).assert_says("paired");
        }
        raw.expect(FLOW);
        raw.flow(999, fields![1_u32, 0_u32, 999_u32]);
        Self(raw, 0)
    }

    #[track_caller]
    fn ask(&mut self, method: &str, path: &str, body: Value, status: &str) -> Value {
        let (answered, body) = self.call(method, path, body);
        assert_eq!(answered, status, "{body:?}");
        body
    }

    /// The status and the body.
    #[track_caller]
    pub fn call(&mut self, method: &str, path: &str, body: Value) -> (String, Value) {
        self.1 += 1;
        let properties =
            composite(PROPERTIES, fields![u64::from(self.1), NULL, path, method, "$me"]);
        self.0.transfer(
            0,
            self.1,
            fields![true],
            &[properties, described(VALUE, body)].map(encoded).concat(),
        );
        let payload = self.0.expect(TRANSFER).payload;
        let response: fe2o3_amqp::types::messaging::message::__private::Deserializable<Mail> =
            serde_amqp::from_slice(&payload).unwrap();
        let (properties, body) = (response.0.properties.unwrap(), response.0.body);
        assert_eq!(properties.correlation_id, Some(MessageId::Ulong(self.1.into())));
        let Body::Value(value) = body else { panic!("{body:?}") };
        (properties.subject.unwrap(), value.0)
    }
}

pub fn map<const N: usize>(entries: [(&str, Value); N]) -> Value {
    Value::Map(entries.into_iter().map(|(name, value)| (name.into(), value)).collect())
}

fn field(map: &Value, name: &str) -> Value {
    let Value::Map(map) = map else { panic!("{map:?}") };
    map.get(&Value::from(name)).cloned().unwrap()
}

#[test]
fn queues_are_declared_read_purged_and_deleted() {
    let broker = Broker::start();
    let (mut manager, path) = (Manager::new(&broker), "/queues/a%2Fb");
    let arguments = map([("x-max-length", 2.into())]);
    manager.ask("GET", path, NULL, "404");
    let made = manager.ask("PUT", path, map([("arguments", arguments.clone())]), "201");
    assert_eq!(
        ["name", "durable", "arguments"].map(|name| field(&made, name)),
        ["a/b".into(), true.into(), arguments.clone()]
    );
    manager.ask("PUT", path, map([("arguments", arguments)]), "200");
    manager.ask("PUT", path, map([]), "409");
    manager.ask("PUT", "/queues/bad", map([("durable", "yes".into())]), "400");
    manager.ask("POST", path, NULL, "400");
    for (method, path) in [("GET", path), ("DELETE", "/queues/a%2Fb/messages"), ("DELETE", path)] {
        Client10::connect(&broker).put("/queues/a%2Fb", &["1", "2", "3"]);
        assert_eq!(
            field(&manager.ask(method, path, NULL, "200"), "message_count"),
            Value::Ulong(2)
        );
    }
    manager.ask("DELETE", path, NULL, "200");
    assert_eq!(Client::connect(&broker).find_queue("a/b"), 404);
}

#[test]
fn exchanges_and_bindings_come_and_go() {
    let broker = Broker::start();
    let (mut manager, old) = (Manager::new(&broker), Client::connect(&broker));
    let channel = old.confirming();
    channel.queue("q", &[]);
    manager.ask("PUT", "/exchanges/x", map([("type", "topic".into())]), "204");
    manager.ask("PUT", "/exchanges/x", map([("type", "fanout".into())]), "409");
    for (source, (kind, name), arguments) in [
        ("x", ("destination_queue", "q"), map([("why", "a;b/c".into())])),
        ("amq.topic", ("destination_exchange", "x"), map([])),
    ] {
        let binding = map([
            ("source", source.into()),
            (kind, name.into()),
            ("binding_key", "a.#".into()),
            ("arguments", arguments),
        ]);
        manager.ask("POST", "/bindings", binding, "204");
    }
    channel.publish("amq.topic", "a.b", "1");
    manager.ask("DELETE", "/bindings/src=amq.topic;dste=x;key=a.%23;args=", NULL, "204");
    channel.publish("amq.topic", "a.b", "unbound");
    channel.publish("x", "a.b", "2");
    let Value::List(found) = manager.ask("GET", "/bindings?src=x&dstq=q&key=a.%23", NULL, "200")
    else {
        panic!()
    };
    let [binding] = &found[..] else { panic!("{found:?}") };
    let Value::String(location) = field(binding, "location") else { panic!("{binding:?}") };
    manager.ask("DELETE", &location, NULL, "204");
    channel.publish("x", "a.b", "unbound");
    assert_eq!(channel.drain("q"), ["1", "2"]);
    manager.ask("DELETE", "/exchanges/x", NULL, "204");
    assert_eq!(old.find_exchange("x"), 404);
}
