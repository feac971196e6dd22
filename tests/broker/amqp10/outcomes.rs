//! The outcomes in both directions, and what a message's header and annotations ask of a queue.

use std::time::{Instant, SystemTime};

use fe2o3_amqp::Receiver;
use fe2o3_amqp::types::definitions::{Fields, ReceiverSettleMode, SenderSettleMode};
use fe2o3_amqp::types::primitives::Timestamp;
use lapin::options::QueueDeclareOptions;
use lapin::types::AMQPValue;

use super::client::*;
use crate::support::{Session, eventually, string, table, wait};

/// With a queue `q` that has these arguments and dead-letters into `dead`.
fn start<const N: usize>(arguments: [(&str, AMQPValue); N]) -> (Client10, Session) {
    let (old, mut arguments) = (Session::start(), table(arguments));
    old.channel.queue("dead", &[]);
    arguments.insert("x-dead-letter-exchange".into(), string(""));
    arguments.insert("x-dead-letter-routing-key".into(), string("dead"));
    wait(old.channel.queue_declare("q".into(), QueueDeclareOptions::durable(), arguments)).unwrap();
    (Client10::connect(&old.broker), old)
}

fn history(message: &Mail) -> (bool, u32) {
    message.header.as_ref().map(|header| (header.first_acquirer, header.delivery_count)).unwrap()
}

fn modified(failed: bool, undeliverable: bool, note: Option<&str>) -> Modified {
    let annotations =
        note.map(|note| Fields::from_iter([(Symbol::from("x-opt-note"), Value::from(note))]));
    Modified {
        delivery_failed: Some(failed),
        undeliverable_here: Some(undeliverable),
        message_annotations: annotations,
    }
}

#[test]
fn a_publisher_hears_what_became_of_each_message() {
    let (mut client, old) =
        start([("x-max-length", 1.into()), ("x-overflow", string("reject-publish"))]);
    let mut outbox = client.sender("/queues/q");
    assert_eq!(["1", "2"].map(|text| outbox.send(durable(text))), ["accepted", "rejected"]);
    assert_eq!(client.sender("/exchanges/amq.topic/k").send(mail("")), "released");
    assert_eq!(client.sender("/topic/k").send(mail("")), "released");
    assert_eq!(client.sender("topic://k").send(mail("")), "accepted");
    assert_eq!(old.channel.drain("q"), ["1"]);
}

#[test]
fn an_accepted_durable_message_survives_a_crash() {
    let (mut client, mut old) = start([]);
    assert_eq!(client.sender("q").send(durable("kept")), "accepted");
    old.broker.kill();
    old.broker.restart(&[]);
    Client10::connect(&old.broker).receiver("q").expect(&["kept"]);
}

#[test]
fn only_a_failed_delivery_counts() {
    let (mut client, old) = start([]);
    for message in [mail("m"), durable("m")] {
        client.sender("q").send(message);
        let mut inbox = client.receiver("q");
        let delivery = inbox.next();
        assert_eq!(history(delivery.message()), (true, 0));
        wait(inbox.0.release(&delivery)).unwrap();
        let mut delivery = inbox.next();
        assert_eq!(history(delivery.message()), (false, 0));
        for (failed, note, count) in
            [(false, None, 0), (false, Some("a"), 0), (true, None, 1), (true, Some("b"), 2)]
        {
            wait(inbox.0.modify(&delivery, modified(failed, false, note))).unwrap();
            delivery = inbox.next();
            assert_eq!(history(delivery.message()), (false, count));
            assert!(
                note.is_none()
                    || annotation(delivery.message(), "x-opt-note") == note.map(Value::from)
            );
        }
        inbox.close();
        let mut inbox = client.receiver("q");
        assert_eq!(history(&inbox.take()), (false, 2));
        inbox.close();
        assert_eq!((old.channel.depth("q"), old.channel.depth("dead")), (0, 0));
    }
}

#[test]
fn rejected_and_undeliverable_messages_are_dead_lettered() {
    let (mut client, _old) = start([]);
    client.put("q", &["1", "2"]);
    let mut inbox = client.receiver("q");
    let (first, second) = (inbox.next(), inbox.next());
    wait(inbox.0.reject(&first, None)).unwrap();
    wait(inbox.0.modify(&second, modified(false, true, Some("why")))).unwrap();
    let mut dead = client.receiver("dead");
    let (first, second) = (dead.take(), dead.take());
    assert_eq!([text(&first), text(&second)], ["1", "2"]);
    assert_eq!(annotation(&first, "x-first-death-reason"), Some("rejected".into()));
    assert_eq!(annotation(&second, "x-opt-note"), Some("why".into()));
    let Some(Value::List(deaths)) = annotation(&first, "x-opt-deaths") else { panic!("{first:?}") };
    let [Value::Map(death)] = &deaths[..] else { panic!("{deaths:?}") };
    let field = |name: &str| death.get(&Value::Symbol(name.into())).cloned().unwrap();
    assert_eq!([field("queue"), field("count")], ["q".into(), Value::Ulong(1)]);
    inbox.expect(&[]);
}

#[test]
fn a_settled_link_holds_nothing_and_mode_second_is_refused() {
    let (mut client, old) = start([]);
    client.put("q", &["1"]);
    let link = |name: &str| Receiver::builder().name(name).source("q").auto_accept(false);
    let settled = link("a").sender_settle_mode(SenderSettleMode::Settled);
    let mut inbox = Inbox(wait(settled.attach(&mut client.session)).unwrap());
    inbox.next();
    inbox.close();
    assert_eq!(old.channel.depth("q"), 0);
    let second = link("b").receiver_settle_mode(ReceiverSettleMode::Second);
    assert!(wait(second.attach(&mut client.session)).is_err());
    eventually(|| old.broker.log().contains("amqp:not-implemented"), true);
}

#[test]
fn a_deleted_queue_or_a_forged_user_ends_the_link() {
    let (mut client, old) = start([]);
    let from = |user: &str| {
        with_properties(
            "",
            Properties { user_id: Some(user.as_bytes().to_vec().into()), ..Default::default() },
        )
    };
    let mut outbox = client.sender("dead");
    assert_eq!(outbox.send(from("guest")), "accepted");
    assert_refused(Err::<(), _>(outbox.send(from("admin"))), "UnauthorizedAccess");

    let (mut outbox, mut inbox) = (client.sender("/queues/q"), client.receiver("q"));
    wait(old.channel.queue_delete("q".into(), Default::default())).unwrap();
    assert_refused(wait(inbox.0.recv::<Body<Value>>()), "ResourceDeleted");
    assert_ne!(outbox.send(mail("")), "accepted");
}

#[test]
fn priority_and_time_to_live_count() {
    let (mut client, old) = start([("x-max-priority", 9.into())]);
    let mut outbox = client.sender("q");
    for (text, priority, ttl) in [("low", 1, None), ("brief", 5, Some(1)), ("high", 8, None)] {
        outbox.send(Mail {
            header: Some(Header { priority: Priority(priority), ttl, ..Default::default() }),
            ..mail(text)
        });
    }
    let dead = client.receiver("dead").take();
    assert_eq!((text(&dead), dead.header.unwrap().ttl), ("brief".into(), None));
    assert_eq!(old.channel.drain("q"), ["high", "low"]);
}

#[test]
fn a_delayed_message_waits_on_any_queue_and_across_a_crash() {
    let (mut client, mut old) = start([]);
    let (began, mut outbox) = (Instant::now(), client.sender("q"));
    let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    outbox.send(annotated(durable("never"), "x-opt-delivery-delay", 3_600_000_i64));
    outbox.send(annotated(durable("past"), "x-opt-delivery-time", 1_i64));
    outbox.send(annotated(durable("time"), "x-opt-delivery-time", Timestamp::from(now_ms + 400)));
    outbox.send(annotated(durable("delay"), "x-opt-delivery-delay", 600));
    old.broker.kill();
    old.broker.restart(&[]);
    let mut client = Client10::connect(&old.broker);
    let mut inbox = client.receiver("q");
    assert_eq!([(); 3].map(|()| text(&inbox.take())), ["past", "time", "delay"]);
    assert!(began.elapsed().as_millis() >= 590);
    inbox.expect(&[]);
}

#[test]
fn deduplication_and_headers_routing_read_both_formats() {
    let (mut client, old) = start([("x-deduplication-window", 600_000.into())]);
    old.channel.bind("q", "amq.headers", "", table([("colour", string("red"))]));
    let mut outbox = client.sender("/exchanges/amq.headers");
    for (id, colour, outcome) in [
        ("1", "red", "accepted"),
        ("1", "red", "accepted"),
        ("2", "blue", "released"),
        ("3", "red", "accepted"),
    ] {
        let message = with_properties(
            id,
            Properties { message_id: Some(id.to_owned().into()), ..Default::default() },
        );
        let application_properties =
            Some(ApplicationProperties::builder().insert("colour", colour).build());
        assert_eq!(outbox.send(Mail { application_properties, ..message }), outcome);
    }
    assert_eq!(old.channel.drain("q"), ["1", "3"]);
}
