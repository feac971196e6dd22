//! Declaring, binding, purging and deleting queues.

use amq_protocol::protocol::{basic, confirm, exchange, queue};
use lapin::options::*;

use crate::support::encode::*;
use crate::support::*;

fn delete(channel: &Channel, name: &str, if_unused: bool, if_empty: bool) -> lapin::Result<u32> {
    let options = QueueDeleteOptions { if_unused, if_empty, nowait: false };
    wait(channel.queue_delete(name.into(), options))
}

#[test]
fn a_redeclare_reports_ready_messages_and_consumers() {
    let Session { client, channel, .. } = &Session::start();
    assert_eq!(client.find_queue("q"), 404);
    channel.queue("q", &["1", "2", "3"]);
    channel.prefetch(1);
    let mut inbox = channel.consume("q");
    inbox.next();
    for options in [QueueDeclareOptions::durable(), QueueDeclareOptions::exclusive().passive()] {
        let queue = channel.declare_with("q", options).unwrap();
        let seen = (queue.name().as_str(), queue.message_count(), queue.consumer_count());
        assert_eq!(seen, ("q", 2, 1));
    }
}

#[test]
fn shared_queues_outlive_their_connection_durable_or_not() {
    let Session { channel, broker, .. } = &Session::start();
    let first = Client::connect(broker);
    for (name, durable) in [("durable", true), ("transient", false)] {
        let declaring = first.confirming();
        declaring
            .declare_with(name, QueueDeclareOptions { durable, ..Default::default() })
            .unwrap();
        declaring.publish("", name, name);
    }
    first.close();
    for name in ["durable", "transient"] {
        assert_eq!(channel.drain(name), [name]);
    }
}

#[test]
fn the_broker_names_a_queue_that_has_no_name() {
    let Session { channel, .. } = &Session::start();
    let declare = || channel.declare_with("", QueueDeclareOptions::exclusive()).unwrap();
    let [first, second] = [declare(), declare()].map(|queue| queue.name().to_string());
    assert!(first.starts_with("amq.gen-") && second.starts_with("amq.gen-"));
    assert_ne!(first, second);
    channel.publish("", &first, "m");
    assert_eq!(channel.drain(&first), ["m"]);
}

#[test]
fn an_empty_name_means_the_channels_latest_queue() {
    let broker = Broker::start();
    let mut wire = Wire::open(&broker);
    wire.declare("earlier");
    wire.declare("q");
    // With no key either, the key is the queue's name.
    wire.bind("", "amq.direct");
    wire.fill(to_exchange("amq.direct", "q"), 0..3);
    assert_eq!(wire.get("").number(), 0);
    assert_eq!(wire.call::<queue::DeleteOk>(1, delete_queue("")).message_count, 2);
}

#[test]
fn names_may_be_long_or_odd() {
    let Session { channel, .. } = &Session::start();
    for name in [&"n".repeat(255), "../a b/ü\"'%#*"] {
        channel.queue(name, &["m"]);
        assert_eq!(channel.drain(name), ["m"]);
    }
}

#[test]
fn an_exclusive_queue_takes_anyones_messages_and_goes_with_its_connection() {
    let Session { client, channel, broker } = &Session::start();
    let owner = Client::connect(broker);
    let declaring = owner.channel();
    declaring.declare_with("q", QueueDeclareOptions::exclusive()).unwrap();
    declaring.close();
    channel.publish("", "q", "m");
    assert_eq!(client.find_queue("q"), 405);
    assert_eq!(owner.channel().drain("q"), ["m"]);
    owner.close();
    assert_eq!(client.find_queue("q"), 404);
}

#[test]
fn an_exclusive_queue_goes_with_a_lost_socket() {
    let Session { client, broker, .. } = &Session::start();
    let mut owner = Wire::open(broker);
    owner.call::<queue::DeclareOk>(1, queue::Declare { exclusive: true, ..durable_queue("q") });
    drop(owner);
    eventually(|| client.find_queue("q"), 404);
}

#[test]
fn an_auto_delete_queue_goes_with_its_last_consumer() {
    let Session { client, channel, .. } = &Session::start();
    for name in ["cancelled", "closed", "only polled"] {
        channel.declare_with(name, QueueDeclareOptions::durable().auto_delete()).unwrap();
    }
    let (first, second) = (channel.consume("cancelled"), channel.consume("cancelled"));
    channel.cancel(&first);
    assert_eq!(client.find_queue("cancelled"), 200);
    channel.cancel(&second);
    eventually(|| client.find_queue("cancelled"), 404);

    let other = client.channel();
    let _inbox = other.consume("closed");
    other.drain("only polled");
    other.close();
    eventually(|| client.find_queue("closed"), 404);
    assert_eq!(client.find_queue("only polled"), 200);
}

#[test]
fn no_wait_methods_take_effect_in_order_and_get_no_reply() {
    let broker = Broker::start();
    let (mut wire, nowait) = (Wire::open(&broker), true);
    let (destination, source) = ("x".into(), "amq.fanout".into());
    let link = exchange::Bind { destination, source, nowait, ..Default::default() };
    let (destination, source) = (link.destination.clone(), link.source.clone());
    let unlink = exchange::Unbind { destination, source, nowait, ..Default::default() };
    let steps = [
        method(1, exchange::Declare { nowait, ..new_exchange("x", "fanout") }),
        method(1, queue::Declare { nowait, ..durable_queue("q") }),
        method(1, queue::Bind { nowait, ..bind("q", "x") }),
        method(1, link),
        numbered(1, &to_queue("q"), 0..1),
        method(1, queue::Purge { nowait, ..purge("q") }),
        numbered(1, &to_exchange("amq.fanout", ""), 1..2),
        method(1, unlink),
        numbered(1, &to_exchange("amq.fanout", ""), 2..3),
        method(1, basic::Consume { nowait, ..consume("q") }),
    ];
    wire.write(&steps.concat());
    wire.expect_numbers([1]);
    wire.expect_silence();

    wire.send(1, basic::Cancel { nowait, ..cancel("q") });
    wire.send(1, queue::Delete { nowait, ..delete_queue("q") });
    wire.send(1, exchange::Delete { nowait, ..delete_exchange("x") });
    wire.send(1, confirm::Select { nowait });
    wire.write(&numbered(1, &to_queue("q"), 0..1));
    wire.expect_confirms(1, 1..2);
    let client = Client::connect(&broker);
    assert_eq!((client.find_queue("q"), client.find_exchange("x")), (404, 404));
}

#[test]
fn a_binding_is_its_key_and_its_arguments() {
    let Session { channel, .. } = &Session::start();
    let (plain, marked) = (table([]), table([("mark", true.into())]));
    channel.queue("q", &[]);
    for arguments in [&plain, &plain, &marked] {
        channel.bind("q", "amq.direct", "k", arguments.clone());
    }
    channel.publish("amq.direct", "k", "two bindings");
    channel.unbind("q", "amq.direct", "k", plain);
    channel.unbind("q", "amq.direct", "never bound", marked.clone());
    channel.publish("amq.direct", "k", "one binding");
    channel.unbind("q", "amq.direct", "k", marked);
    channel.publish("amq.direct", "k", "no binding");
    assert_eq!(channel.drain("q"), ["two bindings", "one binding"]);
}

#[test]
fn a_purge_spares_unacknowledged_messages() {
    let Session { channel, .. } = &Session::start();
    channel.queue("q", &["1", "2", "3"]);
    let held = channel.get("q");
    assert_eq!(wait(channel.queue_purge("q".into(), Default::default())), Ok(2));
    channel.reject(held.delivery_tag, true);
    assert_eq!(channel.drain("q"), ["1*"]);
}

#[test]
fn a_conditional_delete_spares_a_queue_that_is_in_use_or_not_empty() {
    let Session { client, channel, .. } = &Session::start();
    channel.queue("full", &["1", "2"]);
    channel.queue("used", &[]);
    let _inbox = channel.consume("used");
    assert_eq!(code(delete(&client.channel(), "full", false, true)), 406);
    assert_eq!(code(delete(&client.channel(), "used", true, false)), 406);
    assert_eq!(delete(channel, "full", true, false), Ok(2));
    assert_eq!(delete(channel, "used", false, true), Ok(0));
    assert_eq!(delete(channel, "absent", true, true), Ok(0));
    assert_eq!((client.find_queue("full"), client.find_queue("used")), (404, 404));
}

#[test]
fn a_queue_inherits_nothing_from_a_deleted_namesake() {
    let Session { channel, .. } = &Session::start();
    channel.bound_queue("q", "amq.fanout", "");
    channel.queue("q", &["acked", "requeued", "ready"]);
    let (acked, requeued) = (channel.get("q"), channel.get("q"));
    assert_eq!(delete(channel, "q", false, false), Ok(1));

    channel.queue("q", &["new"]);
    channel.publish("amq.fanout", "", "by the old binding");
    channel.ack(acked.delivery_tag, false);
    channel.reject(requeued.delivery_tag, true);
    assert_eq!(channel.drain("q"), ["new"]);
}
