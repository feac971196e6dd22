//! `publish` and `consume`.

use std::fs::File;

use serde_json::json;

use super::*;
use crate::support::encode::to_queue;

#[test]
fn what_is_published_is_consumed_with_its_bytes_and_properties() {
    let broker = Broker::start();
    run(&broker, &["queues declare q"]);
    let body = noise(300_000);
    Outcome::of(&mut cli(&broker, "publish --queue q"), &body).expect(0, "");
    assert_eq!(cli(&broker, "consume q -n 1").ok().output, [&body[..], b"\n"].concat());

    let flags =
        "-H n=1 -H text=\"1\" --priority 3 --expiration 1h --content-type a/b --message-id m";
    run(&broker, &[&format!("publish -q q hello {flags} --correlation-id c --reply-to r")]);
    let message = json(&broker, "consume q --count 1");
    let properties = json!({
        "headers": {"n": 1, "text": "1"}, "delivery_mode": 2, "priority": 3, "expiration": "3600000",
        "content_type": "a/b", "message_id": "m", "correlation_id": "c", "reply_to": "r",
    });
    assert_eq!((&message["payload"], &message["properties"]), (&json!("hello"), &properties));

    Outcome::of(&mut cli(&broker, "publish -q q --lines"), b"a\n\nb\n").expect(0, "");
    let direct = format!("consume q --idle 300ms --amqp-url amqp://{}", broker.amqp);
    assert_eq!(cli(&broker, &direct).env_remove("LEVERET_URL").ok().text(), "a\n\nb\n");
    assert_eq!(Wire::open(&broker).depth("q"), 0);
}

#[test]
fn a_message_that_no_queue_takes_is_an_error() {
    let broker = Broker::start();
    run(&broker, &["queues declare q --arg x-max-length=2 --arg x-overflow=reject-publish"]);
    cli(&broker, "publish -q missing body").exits(6, "reached no queue");
    cli(&broker, "publish -e missing body").exits(3, "no exchange 'missing'");
    cli(&broker, "consume missing").exits(3, "no queue 'missing'");
    Outcome::of(&mut cli(&broker, "publish -q q --lines"), b"1\n2\n3\n")
        .expect(6, "after 2 messages");
}

#[test]
fn consume_touches_no_message_beyond_its_count() {
    let broker = Broker::start();
    // A message that is delivered and given back is dropped.
    run(&broker, &["queues declare q --arg x-delivery-limit=0"]);
    let mut wire = Wire::open(&broker);
    wire.fill(to_queue("q"), 0..400);
    assert_eq!(cli(&broker, "consume q -n 0").ok().text(), "");
    assert_eq!(cli(&broker, "consume q -n 2").ok().text(), "0\n1\n");
    assert_eq!(cli(&broker, "consume q -n 248").ok().text().lines().last(), Some("249"));
    assert_eq!(wire.drain("q"), Vec::from_iter(250..400));
}

#[test]
fn consume_acknowledges_only_what_it_has_written() {
    let broker = Broker::start();
    let mut wire = Wire::open(&broker);
    wire.declare("q");
    wire.fill(to_queue("q"), 0..5);
    let (_, closed) = std::io::pipe().unwrap();
    assert_eq!(cli(&broker, "consume q").stdout(closed).status().unwrap().code(), Some(0));
    let full = File::options().write(true).open("/dev/full").unwrap();
    failure(cli(&broker, "consume q").stdout(full), 1, &["cannot write"]);
    assert_eq!(wire.depth("q"), 5);

    let path = broker.home().join("bodies");
    let mut consumer =
        Process::spawn(cli(&broker, "consume q -n 9").stdout(File::create(&path).unwrap()));
    eventually(|| std::fs::read_to_string(&path).unwrap(), "0\n1\n2\n3\n4\n".to_owned());
    consumer.signal(libc::SIGINT);
    assert_eq!((consumer.wait().code(), wire.depth("q")), (Some(0), 0));
}
