//! A client that stalls costs only itself.

use std::io::Write;
use std::net::Shutdown;
use std::thread;
use std::time::Duration;

use amq_protocol::protocol::{basic, connection, queue};

use crate::support::encode::*;
use crate::support::*;

/// Together far more than the sockets' buffers hold.
const MESSAGES: u64 = 1000;
const BODY_BYTES: usize = 64 << 10;

/// The consumer starts on `q0` and reads nothing, while numbered messages pile up there.
fn stall(no_ack: bool) -> Spread {
    let mut spread = Spread::start();
    spread.consumer.call::<basic::ConsumeOk>(1, basic::Consume { no_ack, ..consume("q0") });
    spread.publisher.select_confirms(1);
    for number in 1..=MESSAGES {
        let mut body = vec![b'0'; BODY_BYTES];
        body.extend(number.to_string().bytes());
        spread.publisher.write(&message(1, to_queue("q0"), NO_PROPERTIES, &body));
        spread.publisher.expect_confirms(1, number..number + 1);
    }
    spread
}

#[test]
fn a_stalled_handshake_is_dropped_at_any_stage() {
    let broker = Broker::with(&["--handshake-timeout", "2s"]);
    let mut opened = Wire::open(&broker);
    let mut stalled = [(); 2].map(|()| Wire::dial(broker.amqp));
    stalled[1].write(&PROTOCOL_HEADER[..4]);
    let mut greeted = [(); 4].map(|()| Wire::greet(broker.amqp).0);
    greeted[1].write(&method(0, guest())[..20]);
    greeted[2].call::<connection::Tune>(0, guest());
    greeted[3].tune(131_072, 0);

    opened.sync();
    for wire in stalled.iter_mut().chain(&mut greeted) {
        wire.expect_hang_up();
    }
    opened.sync();
}

#[test]
fn a_trickle_of_bytes_does_not_prolong_a_handshake() {
    let broker = Broker::with(&["--handshake-timeout", "1s"]);
    let (wire, _) = Wire::greet(broker.amqp);
    // At this pace the frame would take a minute.
    let trickled = frame(METHOD, 0, &[0; 600]).into_iter().try_for_each(|byte| {
        thread::sleep(Duration::from_millis(100));
        wire.socket().write_all(&[byte])
    });
    assert!(trickled.is_err());
}

#[test]
fn a_client_that_never_answers_a_close_is_dropped() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    publisher.fill(to_queue("q0"), 0..2);
    consumer.consume("q0");
    consumer.expect_numbers(0..2);
    consumer.call::<connection::Close>(0, open("/"));
    consumer.expect_hang_up();
    eventually(|| publisher.depth("q0"), 2);
}

#[test]
fn messages_wait_in_the_queue_for_a_consumer_that_stops_reading() {
    let Spread { publisher, consumer, broker } = &mut stall(true);
    assert!(publisher.depth("q0") > MESSAGES / 2);

    let mut neighbour = Wire::on_shard(broker, 2);
    neighbour.fill(to_queue("q3"), 0..3);
    assert_eq!(neighbour.drain("q3"), [0, 1, 2]);

    consumer.expect_numbers(1..=MESSAGES);
}

#[test]
fn another_consumer_takes_over_from_one_that_stops_reading() {
    let spread = stall(false);
    let mut relief = Wire::on_shard(&spread.broker, 3);
    relief.consume("q0");
    let (_, first) = relief.delivery();
    relief.expect_numbers(first + 1..=MESSAGES);
    spread.consumer.socket().shutdown(Shutdown::Both).unwrap();
    drop(spread.consumer);
    relief.expect_numbers(1..first);
    relief.expect_silence();
}

#[test]
fn a_consumer_that_stops_reading_does_not_hold_up_a_stop() {
    stall(false).broker.stop();
}

#[test]
fn a_client_that_dies_while_it_is_blocked_is_let_go() {
    let broker = Broker::with(&["--disk-free-min", "1000000GiB"]);
    let mut observer = Wire::open(&broker);
    for (queue, heartbeat) in [("beating", 1), ("silent", 0)] {
        let mut blocked = Wire::tuned(&broker, 131_072, heartbeat);
        blocked.declare(queue);
        blocked.consume(queue);
        blocked.write(&numbered(1, &to_queue(queue), 0..1));
        blocked.expect::<connection::Blocked>(0);
    }
    for queue in ["beating", "silent"] {
        eventually(|| observer.call::<queue::DeclareOk>(1, passive_queue(queue)).consumer_count, 0);
    }
}
