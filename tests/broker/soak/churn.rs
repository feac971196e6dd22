//! Things that come and go, each under a name that is never used again.

use amq_protocol::protocol::{basic, channel, connection, exchange, queue, tx};
use serde_json::Value::Null;
use serde_json::json;

use super::Load;
use crate::amqp10::raw::{self, Raw, data_section, fields};
use crate::support::encode::*;
use crate::support::*;

pub fn loads(broker: &Broker) -> [Load<'_>; 6] {
    let (mut wire, mut session) = (Wire::open(broker), Raw::session(broker));
    let (admin, watcher) = (Http::guest(broker), Http::guest(broker));
    [
        Load::new("connections", 200, |round| connection(broker, round)),
        Load::new("1.0 connections", 400, |round| connection10(broker, round)),
        Load::new("channels", 200, move |round| channel(&mut wire, round)),
        Load::new("links", 400, move |round| links(&mut session, round)),
        Load::new("tenants", 2000, move |round| tenant(broker, &admin, round)),
        Load::new("lists and scrapes", 400, move |round| watch(&watcher, round)),
    ]
}

/// It leaves in one of four ways, with a message that it has not acknowledged.
fn connection(broker: &Broker, round: u64) {
    let (mut wire, name) = (Wire::open(broker), format!("connection.{round}"));
    let exclusive = round.is_multiple_of(3);
    let passing = queue::Declare { exclusive, auto_delete: !exclusive, ..durable_queue(&name) };
    wire.call::<queue::DeclareOk>(1, passing);
    let bound = queue::Bind { routing_key: format!("{name}.*").into(), ..bind(&name, "amq.topic") };
    wire.call::<queue::BindOk>(1, bound);
    wire.fill(to_exchange("amq.topic", &format!("{name}.{round}")), 0..1);
    wire.consume(&name);
    wire.expect_numbers([0]);
    match round % 4 {
        0 => wire.close(),
        1 => wire.write(&[method(1, to_queue(&name)), header(1, 1 << 20, PERSISTENT)].concat()),
        2 => drop(Wire::greet(broker.amqp)),
        _ => wire.send(1, passive_queue(&name)),
    }
}

/// Its socket is dropped in the middle of a message.
fn connection10(broker: &Broker, round: u64) {
    let (mut raw, topic) = (Raw::session(broker), format!("/dropped/{round}"));
    raw.receiver(0, &topic);
    raw.sender(1, &topic);
    raw.transfer(1, 0, fields![true], &data_section(b"whole"));
    raw.transfer(1, 1, fields![true, true], &data_section(b"half"));
}

fn channel(wire: &mut Wire, round: u64) {
    let (number, name) = (2 + (round % 90) as u16, &format!("channel {round}"));
    let (kind, durable) =
        (["direct", "fanout", "topic", "headers"][round as usize % 4], round.is_multiple_of(3));
    wire.open_channel(number);
    wire.call::<exchange::DeclareOk>(
        number,
        exchange::Declare { durable, ..new_exchange(name, kind) },
    );
    wire.call::<queue::DeclareOk>(number, queue::Declare { durable, ..durable_queue(name) });
    wire.call::<queue::BindOk>(number, bind(name, name));
    wire.call::<tx::SelectOk>(number, tx::Select {});
    wire.write(&numbered(number, &to_exchange(name, ""), 0..3));
    wire.call::<tx::CommitOk>(number, tx::Commit {});
    wire.write(&numbered(number, &to_exchange(name, ""), 3..4));
    // On the channel that stays.
    wire.consume(name);
    wire.expect_numbers(0..3);
    wire.call::<basic::CancelOk>(1, cancel(name));
    wire.send(1, nack_all(round.is_multiple_of(2)));
    wire.call::<queue::DeleteOk>(1, delete_queue(name));
    wire.send(number, exchange::Delete { nowait: true, ..delete_exchange(name) });
    assert_eq!(wire.call::<channel::Close>(number, passive_queue(name)).reply_code, 404);
    wire.send(number, channel::CloseOk {});
}

/// Not through the client library, which now and then misses a new link's first credit.
fn links(session: &mut Raw, round: u64) {
    let (topic, body) = (format!("/links/{round}"), data_section(&padded(round, 20)));
    session.receiver(0, &topic);
    session.flow(u32::MAX, fields![0_u32, 0_u32, 1_u32]);
    session.sender(1, &topic);
    session.transfer(1, round as u32, fields![true], &body);
    let delivery = session.expect(raw::TRANSFER);
    assert!(delivery.payload.ends_with(&body));
    let accepted = raw::composite(raw::ACCEPTED, vec![]);
    session.send(raw::DISPOSITION, fields![true, delivery.get(1), raw::NULL, true, accepted]);
    for handle in [0_u32, 1] {
        session.send(raw::DETACH, fields![handle, true]);
        session.expect(raw::DETACH);
    }
}

/// A virtual host and a user, which are deleted under their connection.
fn tenant(broker: &Broker, http: &Http, round: u64) {
    let name = &format!("tenant-{round}");
    let put = |path: String, body| http.ok("PUT", &format!("/api/{path}"), body);
    put(format!("vhosts/{name}"), Null);
    put(format!("users/{name}"), json!({"password": name, "tags": "management"}));
    let own = format!("^{name}|^amq");
    put(format!("permissions/{name}/{name}"), json!({"configure": own, "write": own, "read": own}));
    put(
        format!("policies/{name}/{name}"),
        json!({"pattern": name, "definition": {"max-length": 9}}),
    );

    let mut wire = Wire::greet(broker.amqp).0;
    let login = start_ok("PLAIN", format!("\0{name}\0{name}").as_bytes());
    let connection::Tune { channel_max, frame_max, .. } = wire.call(0, login);
    wire.send(0, connection::TuneOk { channel_max, frame_max, heartbeat: 0 });
    wire.call::<connection::OpenOk>(0, open(name));
    wire.open_channel(1);
    wire.declare(name);
    wire.fill(to_queue(name), 0..20);
    Http::user(broker, name, name).get(&format!("/api/queues/{name}"));

    for list in ["vhosts", "users"] {
        http.ok("DELETE", &format!("/api/{list}/{name}"), Null);
    }
    wire.expect_close();
}

fn watch(http: &Http, round: u64) {
    const PATHS: [&str; 10] = [
        "/metrics",
        "/api/overview",
        "/api/queues",
        "/api/connections",
        "/api/channels",
        "/api/consumers",
        "/api/exchanges",
        "/api/bindings",
        "/api/definitions",
        "/api/queues/%2F/backlog/messages?count=5",
    ];
    http.get(PATHS[round as usize % PATHS.len()]);
}
