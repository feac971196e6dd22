//! Private, durable and shared subscriptions to topics.

use super::client::*;
use super::raw::{self, Raw, fields};
use crate::support::{Broker, Client, eventually};

fn lasting(address: &str, capabilities: &[&str]) -> Source {
    Source { durable: TerminusDurability::UnsettledState, ..source(address, capabilities) }
}

#[test]
fn every_subscriber_gets_a_copy_and_nothing_is_kept_for_absent_ones() {
    let broker = Broker::start();
    let mut client = Client10::connect(&broker);
    client.put("/t", &["early"]);
    let [mut first, mut second] = [client.receiver("/t"), client.receiver("/t")];
    client.put("/t", &["both"]);
    first.expect(&["both"]);
    first.leave();
    client.put("/t", &["one"]);
    second.expect(&["both", "one"]);
    client.receiver("/t").expect(&[]);
}

#[test]
fn a_durable_subscription_outlasts_all_but_a_closing_detach() {
    let mut broker = Broker::start();
    let mut client = Client10::named(&broker, "app:1");
    client.try_receiver("sub", lasting("/orders/cre*", &["topic"])).unwrap().leave();
    assert_eq!(Client::connect(&broker).find_queue("sub:app%3A1:sub"), 200);
    for text in ["/orders/created", "/orders/paid"] {
        assert_eq!(client.sender(text).send(durable(text)), "accepted");
    }
    let mut inbox = client.try_receiver("sub", lasting("/orders/cre*", &["topic"])).unwrap();
    inbox.next();
    broker.kill();
    broker.restart(&[]);

    let mut client = Client10::named(&broker, "app:1");
    client.put("/orders/paid", &["unwanted"]);
    client.put("/orders/credited", &["later"]);
    let mut inbox = client.try_receiver("sub", lasting("/orders/cre*", &["topic"])).unwrap();
    inbox.expect(&["/orders/created", "later"]);
    client.close();
    let mut client = Client10::named(&broker, "app:1");
    client.put("/orders/created", &["last"]);
    let mut inbox = client.try_receiver("sub", lasting("/orders/cre*", &["topic"])).unwrap();
    inbox.expect(&["last"]);
    inbox.close();
    assert_eq!(Client::connect(&broker).find_queue("sub:app%3A1:sub"), 404);
}

#[test]
fn another_topic_replaces_a_subscription_unless_it_is_in_use() {
    let broker = Broker::start();
    let [mut client, mut twin] = ["app"; 2].map(|name| Client10::named(&broker, name));
    let inbox = client.try_receiver("sub", lasting("/a", &["topic"])).unwrap();
    for topic in ["/a", "/b"] {
        let refusal =
            Client10::named(&broker, "app").try_receiver("sub", lasting(topic, &["topic"]));
        assert_refused(refusal, "ResourceLocked");
    }
    inbox.leave();
    client.put("/a", &["dropped"]);
    let mut inbox = twin.try_receiver("sub", lasting("/b", &["topic"])).unwrap();
    client.put("/a", &["unheard"]);
    client.put("/b", &["heard"]);
    inbox.expect(&["heard"]);
}

#[test]
fn a_null_source_finds_a_subscription_and_closing_it_unsubscribes() {
    let broker = Broker::start();
    Client10::named(&broker, "raw")
        .try_receiver("sub", lasting("news", &["topic"]))
        .unwrap()
        .leave();
    let mut raw = Raw::session(&broker);
    raw.send_attach("sub", 0, true, raw::NULL);
    raw.expect(raw::ATTACH).assert_says("news");
    raw.send(raw::DETACH, fields![0_u32, true]);
    raw.expect(raw::DETACH);
    raw.send_attach("sub", 0, true, raw::NULL);
    assert_eq!(raw.expect(raw::ATTACH).get(5), raw::NULL);
    raw.expect(raw::DETACH).assert_says("amqp:not-found");
}

#[test]
fn links_of_a_shared_subscription_split_one_copy_and_the_last_ends_it() {
    let broker = Broker::start();
    let old = Client::connect(&broker);
    let (local, global) = (["topic", "shared"], ["topic", "shared", "global"]);
    for (containers, source, queue) in [
        (["a", "a"], source("t", &local), "sub:a:s:volatile"),
        (["a", "b"], source("t", &global), "sub::s:volatile"),
        (["a", "b"], lasting("t", &global), "sub::s"),
    ] {
        let [mut one, mut other] = containers.map(|name| Client10::named(&broker, name));
        let mut first = one.try_receiver("s", source.clone()).unwrap();
        let mut second = other.try_receiver("s|2", source).unwrap();
        // An answer on each connection shows that its credit has been sent.
        other.put("/nowhere", &[""]);
        one.put("topic://t", &["1", "2"]);
        let mut texts = [text(&first.take()), text(&second.take())];
        texts.sort();
        assert_eq!(texts, ["1", "2"]);
        first.close();
        assert_eq!(old.find_queue(queue), 200);
        second.close();
        eventually(|| old.find_queue(queue), 404);
    }
}

#[test]
fn no_local_leaves_out_the_subscribers_own_messages() {
    let broker = Broker::start();
    let [mut client, mut other] = [(); 2].map(|()| Client10::connect(&broker));
    let no_local = |address: &str| filtered(address.into(), 0x468c_0000_0003, Value::List(vec![]));
    let (mut picky, mut plain) = (client.receiver(no_local("/t")), client.receiver("/t"));
    assert!(picky.0.source().as_ref().unwrap().filter.is_some());
    client.put("/t", &["own"]);
    other.put("/t", &["theirs"]);
    client.put("/t", &["own"]);
    picky.expect(&["theirs"]);
    plain.expect(&["own", "theirs", "own"]);

    let mut raw = Raw::session(&broker);
    let source = serde_amqp::from_slice(&serde_amqp::to_vec(&no_local("queue")).unwrap()).unwrap();
    raw.send_attach("not applied", 0, true, source);
    assert!(!format!("{:?}", raw.expect(raw::ATTACH)).contains("any key"));
}
