//! Routing that depends on more than one exchange's bindings.

use super::*;

const NOWHERE: [&str; 0] = [];

#[test]
fn cc_and_bcc_add_keys_and_reach_each_queue_once() {
    let mut broker = Broker::in_memory();
    for name in ["a", "b", "c", "d"] {
        broker.bind("amq.direct", name, name);
        broker.bind("amq.topic", name, &format!("{name}.#"));
    }
    let copies = [
        ("CC", Value::Array(vec![text("b"), text("a"), Value::I32(1), text("missing")])),
        ("BCC", Value::Array(vec![text("c"), text("b")])),
    ];
    for exchange in ["", "amq.direct", "amq.topic"] {
        assert_eq!(broker.publish(exchange, "a", copies.clone()), ["a", "b", "c"]);
    }
}

#[test]
fn headers_are_asked_for_only_on_the_way_to_an_exchange_that_reads_them() {
    let mut broker = Broker::in_memory();
    broker.declare(queue("q", []));
    let to_queue = binding("amq.match", Destination::Queue("q".into()), "");
    let arguments = [("a", Value::I8(1)), ("b", text("2"))].into();
    broker.ask(Request::Bind(Binding { arguments, ..to_queue.clone() }));
    broker.ask(Request::Bind(binding(
        "amq.direct",
        Destination::Exchange("amq.match".into()),
        "on",
    )));
    for (key, routed) in [("on", Routed::NeedsHeaders), ("off", Routed::Done)] {
        let result = broker.replicas[0].route(
            VHOST,
            b"amq.direct",
            key.as_bytes(),
            None,
            RouteMode::Publish,
            &mut Vec::new(),
        );
        assert_eq!(result, Ok(routed));
    }
    let headers = [("b", text("2")), ("a", Value::I64(1))];
    assert_eq!(broker.publish("amq.direct", "on", headers.clone()), ["q"]);

    let generation = broker.replicas[2].generation();
    broker.ask(Request::Unbind(Binding { arguments: headers.clone().into(), ..to_queue }));
    assert_eq!(broker.publish("amq.direct", "on", headers), NOWHERE);
    assert_ne!(broker.replicas[2].generation(), generation);
}

#[test]
fn only_clients_are_kept_from_an_internal_exchange() {
    let mut broker = Broker::in_memory();
    let inner = ExchangeDeclaration { name: "inner".into(), internal: true, ..Default::default() };
    broker.ask(Request::DeclareExchange(inner));
    broker.bind("inner", "q", "");
    broker.ask(Request::Bind(binding("amq.fanout", Destination::Exchange("inner".into()), "")));
    assert_eq!(
        broker.route("inner", "", &Table::default(), RouteMode::Publish),
        Err(Refusal::access_refused("cannot publish to internal exchange 'inner' in vhost '/'"))
    );
    assert_eq!(broker.route("inner", "", &Table::default(), RouteMode::DeadLetter).unwrap(), ["q"]);
    assert_eq!(broker.publish("amq.fanout", "", []), ["q"]);
}

#[test]
fn a_delayed_exchange_holds_messages_in_a_hidden_queue_that_goes_with_it() {
    let mut broker = Broker::in_memory();
    broker.ask(exchange("later", ExchangeKind::Delayed, [("x-delayed-type", text("direct"))]));
    broker.bind("later", "q", "k");
    let holder = broker.topology.queues().remove(0);
    assert_eq!(holder.role, QueueRole::Delay { exchange: "later".into() });
    assert_eq!(broker.replicas[0].queue(VHOST, b"later").unwrap_err().kind, RefusalKind::NotFound);
    assert_eq!(broker.publish("", "later", []), NOWHERE);

    let delay = [("x-delay", Value::I32(100))];
    assert_eq!(broker.publish("later", "k", delay.clone()), ["later"]);
    assert_eq!(broker.publish("later", "k", [("x-delay", Value::I32(-100))]), ["q"]);
    assert_eq!(broker.route("later", "k", &delay.into(), RouteMode::Due).unwrap(), ["q"]);

    let namesake = broker.declare(queue("later", []));
    broker.ask(delete_exchange("later"));
    assert!(!broker.hosted.contains_key(&holder.address));
    assert_eq!(broker.replicas[1].queue(VHOST, b"later").unwrap().address, namesake.address);
}

#[test]
fn a_hash_exchange_reads_the_header_or_property_that_it_was_given() {
    let mut broker = Broker::in_memory();
    broker.ask(exchange("header", ExchangeKind::ConsistentHash, [("hash-header", text("user"))]));
    broker.ask(exchange(
        "id",
        ExchangeKind::ConsistentHash,
        [("hash-property", text("message_id"))],
    ));
    for exchange in ["header", "id"] {
        ["a", "b", "c"].iter().for_each(|name| broker.bind(exchange, name, "1"));
        let mut used = BTreeSet::new();
        for user in (0..30).map(|user| user.to_string()) {
            let mut headers = Table::default();
            match exchange {
                "header" => headers.set("user", Value::string(&user)),
                _ => HashedProperties { message_id: Some(user.as_bytes()), ..Default::default() }
                    .add_to(&mut headers),
            }
            let [one, other] = ["one", "other"]
                .map(|key| broker.route(exchange, key, &headers, RouteMode::Publish).unwrap());
            assert_eq!((one.len(), &one), (1, &other));
            used.extend(one);
        }
        assert_eq!(used.len(), 3);
        assert_eq!(broker.publish(exchange, "k", []).len(), 1);
    }
}

#[test]
fn a_long_chain_of_auto_delete_exchanges_routes_and_unravels() {
    let mut broker = Broker::in_memory();
    let last = broker.declare(queue("q", []));
    let mut destination = Destination::Queue("q".into());
    for name in (0..10_000).map(|link| link.to_string()) {
        let declaration =
            ExchangeDeclaration { name: name.clone(), auto_delete: true, ..Default::default() };
        broker.ask(Request::DeclareExchange(declaration));
        broker.ask(Request::Bind(binding(&name, destination, "")));
        destination = Destination::Exchange(name);
    }
    assert_eq!(broker.publish("9999", "", []), ["q"]);
    broker.ask(Request::DeleteQueue(last.address.id));
    assert!(broker.replicas[1].exchange(VHOST, b"9999").is_err());
}

#[test]
fn virtual_hosts_share_no_names() {
    let mut broker = Broker::in_memory();
    broker.bind("amq.fanout", "q", "");
    let replica = &mut broker.replicas[1];
    let other = replica.vhost("other").unwrap();
    assert_eq!(replica.queue(other, b"q").unwrap_err().text, "no queue 'q' in vhost 'other'");
    let mut targets = Vec::new();
    replica.route(other, b"amq.fanout", b"", None, RouteMode::Publish, &mut targets).unwrap();
    assert_eq!(targets, []);
}
