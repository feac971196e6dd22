//! What each form of address means, and what each topic pattern matches.

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};

use super::client::*;
use crate::support::{Broker, Client, Session, eventually, table, wait};

fn start() -> (Client10, Session) {
    let old = Session::start();
    (Client10::connect(&old.broker), old)
}

fn to(address: &str) -> Mail {
    with_properties(address, Properties { to: Some(address.into()), ..Default::default() })
}

#[test]
fn a_dynamic_node_is_private_and_ends_with_its_link() {
    let (mut client, old) = start();
    let mut other = Client10::connect(&old.broker);
    let mut inbox = client.receiver(Source { dynamic: true, ..Source::default() });
    let address = inbox.address();
    let name = address.strip_prefix("/queues/").unwrap();
    other.put(&*address, &["reply"]);
    inbox.expect(&["reply"]);
    assert_refused(
        Client10::connect(&old.broker).try_receiver("thief", &*address),
        "ResourceLocked",
    );
    inbox.close();
    assert_eq!(old.client.find_queue(name), 404);

    let mut outbox = client.sender(Target { dynamic: true, ..Target::default() });
    let address = outbox.0.target().clone().unwrap().address.unwrap();
    assert_eq!(outbox.send(mail("own")), "accepted");
    client.receiver(&*address).expect(&["own"]);
    wait(outbox.0.close()).unwrap();
    assert_refused(Client10::connect(&old.broker).try_sender(&*address), "NotFound");

    let mut inbox = client.receiver(Source {
        dynamic: true,
        address: None,
        ..source("", &["temporary-topic"])
    });
    assert!(inbox.address().starts_with("topic://"));
    other.put(&*inbox.address(), &["news"]);
    inbox.expect(&["news"]);
}

#[test]
fn the_relay_resolves_each_message_and_outlives_bad_ones() {
    let (mut client, old) = start();
    old.channel.queue("a", &[]);
    old.channel.bound_queue("b", "amq.direct", "k");
    let mut topic = client.receiver("topic://t");
    let mut relay = client.sender(Target::default());
    for (message, outcome) in [
        (to("/queues/a"), "accepted"),
        (to("/queues/b"), "accepted"),
        (to("/queues/missing"), "released"),
        (to("/exchanges/amq.direct/nowhere"), "released"),
        (to("/exchanges/amq.direct/k"), "accepted"),
        (to("/exchanges/amq.topic/k"), "released"),
        (to("/exchanges/amq.topic/k/surplus"), "rejected"),
        (to("/queues/a/b"), "rejected"),
        (to("amq.reserved"), "rejected"),
        (mail("no address"), "rejected"),
        (to("made"), "accepted"),
        (to("made"), "accepted"),
        (to("news.*::a"), "accepted"),
        (to("topic://news.today"), "accepted"),
        (annotated(to("t"), "x-opt-jms-dest", 1_i8), "accepted"),
        (annotated(to("/q"), "x-opt-jms-dest", 0_i8), "accepted"),
    ] {
        assert_eq!(relay.send(message.clone()), outcome, "{message:?}");
    }
    topic.expect(&["t"]);
    assert_eq!(["a", "b", "made", "/q"].map(|queue| old.channel.depth(queue)), [3, 2, 2, 1]);
    assert_eq!(old.client.find_queue("t"), 404);
}

#[test]
fn rabbitmqs_paths_reach_what_exists() {
    let (mut client, old) = start();
    old.channel.bound_queue("a/b c", "amq.direct", "k/1");
    old.channel.bind("a/b c", "amq.direct", "", table([]));
    old.channel.bind("a/b c", "amq.topic", "x.y/z", table([]));
    let addresses = [
        "/queues/a%2Fb%20c",
        "/exchanges/amq.direct/k%2F1",
        "/exchanges/amq.direct",
        "/amq/queue/a%2Fb c",
        "/queue/a%2Fb c",
        "/topic/x.y/z",
        "/exchange/amq.direct/k%2F1",
    ];
    addresses.iter().for_each(|address| client.put(target(address, &["topic"]), &[address]));
    let by_subject = |key: &str| {
        with_properties(key, Properties { subject: Some(key.into()), ..Default::default() })
    };
    let mut outbox = client.sender("/exchange/amq.direct");
    assert_eq!(["k/1", "other"].map(|key| outbox.send(by_subject(key))), ["accepted", "released"]);
    client.receiver("/queues/a%2Fb%20c").expect(&[&addresses[..], &["k/1"]].concat());

    for (address, exchange, key) in [
        ("/topic/p.*", "amq.topic", "p.q"),
        ("/exchange/amq.direct/r", "amq.direct", "r"),
        ("/queue/new", "", "new"),
        ("/amq/queue/new", "", "new"),
    ] {
        let mut inbox = client.receiver(address);
        old.channel.publish(exchange, key, key);
        inbox.expect(&[key]);
        inbox.close();
    }
}

#[test]
fn a_bad_address_refuses_the_link() {
    let old = Session::start();
    let client = || Client10::connect(&old.broker);
    let internal = ExchangeDeclareOptions { internal: true, ..Default::default() };
    old.channel.exchange_with("inner", "direct", internal).unwrap();
    old.channel.declare_with("mine", QueueDeclareOptions::exclusive()).unwrap();
    let long = format!("topic://{}", "k".repeat(256));
    for (address, condition) in [
        ("/queues/missing", "NotFound"),
        ("/amq/queue/missing", "NotFound"),
        ("/exchanges/missing/k", "NotFound"),
        ("/exchanges/inner", "UnauthorizedAccess"),
        ("/exchanges/amq.default/k", "InvalidField"),
        ("/exchanges/amq.direct/k/surplus", "InvalidField"),
        ("/queues/a/b", "InvalidField"),
        ("queue://", "InvalidField"),
        (&long, "InvalidField"),
    ] {
        assert_refused(client().try_sender(address), condition);
    }
    let selector = filtered("q".into(), 0x468c_0000_0004, "colour = 'red'".into());
    for (source, condition) in [
        ("/queues/missing".into(), "NotFound"),
        ("/exchange/missing/k".into(), "NotFound"),
        ("/queues/mine".into(), "ResourceLocked"),
        ("/exchanges/amq.direct/k".into(), "InvalidField"),
        ("/exchange/amq.direct".into(), "InvalidField"),
        (Source::default(), "InvalidField"),
        ("queue://orders.*".into(), "NotImplemented"),
        (selector, "NotImplemented"),
        (
            Source { distribution_mode: Some(DistributionMode::Copy), .."q".into() },
            "NotImplemented",
        ),
    ] {
        assert_refused(client().try_receiver("link", source), condition);
    }
}

#[test]
fn a_capability_outranks_a_prefix_and_both_outrank_the_name() {
    let (mut client, old) = start();
    let mut everything = client.receiver("#");
    client.put(target("a", &["queue"]), &["queue"]);
    client.put("QUEUE:///b", &["queue"]);
    client.put(target("topic://c", &["queue"]), &["queue"]);
    client.put(target("d", &["topic"]), &["1"]);
    client.put("Topic://e", &["2"]);
    client.put("/f", &["3"]);
    client.put("g.*", &["4"]);
    client.put("topic:///queues/h", &["5"]);
    everything.expect(&["1", "2", "3", "4", "5"]);
    assert_eq!(["a", "/b", "c"].map(|queue| old.channel.depth(queue)), [1; 3]);
    assert_eq!(["d", "e", "/f", "g.*"].map(|queue| old.client.find_queue(queue)), [404; 4]);
    let mut inbox = client.receiver(source("a", &["queue", "unknown"]));
    assert_eq!(inbox.0.source().clone().unwrap().capabilities, source("", &["queue"]).capabilities);
    inbox.expect(&["queue"]);
}

#[test]
fn a_qualified_name_is_a_queue_that_subscribes() {
    let (mut client, old) = start();
    client.put("orders.*::audit", &["direct"]);
    let mut plain = client.receiver(source("orders.*::plain", &["queue"]));
    let mut bound = client.receiver("orders.*::bound");
    client.put("topic://orders.created", &["published"]);
    bound.expect(&["published"]);
    plain.expect(&[]);
    assert_eq!(old.channel.drain("audit"), ["direct", "published"]);
}

#[test]
fn a_bare_name_is_a_queue_that_subscribers_overhear() {
    let (mut client, old) = start();
    let mut subscriber = client.receiver("orders.*");
    old.channel.bound_queue("orders/paid", "amq.topic", "#");
    client.put("orders.created", &["1"]);
    client.put("orders/paid", &["2"]);
    assert_eq!(annotation(&subscriber.take(), "x-exchange"), Some("amq.topic".into()));
    assert_eq!(annotation(&subscriber.take(), "x-routing-key"), Some("orders.paid".into()));
    client.receiver("orders.created").expect(&["1"]);
    assert_eq!(old.channel.drain("orders/paid"), ["1", "2"]);
    eventually(|| old.broker.log().contains("--bare-address topic"), true);
}

#[test]
fn a_setting_makes_bare_names_topics() {
    let broker = Broker::with(&["--bare-address", "topic"]);
    let mut client = Client10::connect(&broker);
    client.put("news", &["unheard"]);
    let mut inboxes = [client.receiver("news"), client.receiver("news")];
    client.put("news", &["heard"]);
    inboxes.iter_mut().for_each(|inbox| inbox.expect(&["heard"]));
    assert_eq!(Client::connect(&broker).find_queue("news"), 404);
}

#[test]
fn patterns_match_in_both_dialects() {
    let (mut client, old) = start();
    let deep = ["orders", "orders.created", "orders.created.v1", "orders.updated.eu.v2"];
    let rows: [(&str, &[&str], &[&str]); 13] = [
        ("/orders/created", &["/orders/created", "orders/created", "orders.created"], &["orders"]),
        ("/api/*/get", &["/api/v1.2/get"], &["/api/v1/2/get"]),
        ("/api/v1.2/get", &["/api/v1.2/get"], &["/api/v1/2/get"]),
        ("/orders/*", &["/orders/created", "/orders/updated"], &["/orders/created/v1", "/orders"]),
        ("/orders/*/v1", &["/orders/created/v1"], &["/orders/v1"]),
        ("/orders/>", &["/orders/created", "/orders/created/v1"], &["/orders"]),
        ("/orders/cre*", &["/orders/cre", "/orders/created"], &["/orders/updated"]),
        ("orders.*", &["orders.created", "orders.updated"], &["orders.created.v1", "orders"]),
        ("orders.*.v1", &["orders.created.v1"], &["orders.v1"]),
        ("orders.#", &deep, &["other.created"]),
        ("orders.>", &deep, &["other.created"]),
        ("orders.cre*", &["orders.cre*"], &["orders.created"]),
        ("a.>.b", &["a.>.b"], &["a.x.b"]),
    ];
    for (pattern, matches, others) in rows {
        let mut inbox = client.receiver(source(pattern, &["topic"]));
        others.iter().chain(matches).for_each(|name| client.put(target(name, &["topic"]), &[name]));
        matches.iter().for_each(|name| assert_eq!(text(&inbox.take()), *name, "{pattern}"));
        inbox.close();
    }
    old.channel.bound_queue("q", "amq.topic", "api.v1/2.*");
    let mut inbox = client.receiver("/api/v*/>");
    client.put("/api/v1.2/get", &["from 1.0"]);
    old.channel.publish("amq.topic", "api.v3.put", "from 0-9-1");
    inbox.expect(&["from 1.0", "from 0-9-1"]);
    assert_eq!(old.channel.drain("q"), ["from 1.0"]);
}
