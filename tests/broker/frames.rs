//! Malformed, oversized and oddly split frames cost only the client that sent them.

use std::io::Write;
use std::net::Shutdown;

use amq_protocol::protocol::{basic, channel, connection, queue};

use crate::support::encode::*;
use crate::support::*;

/// A client that holds two messages sends `bytes`. It must be closed with one of `codes`, and
/// the messages must return.
#[track_caller]
fn assert_fatal(spread: &mut Spread, bytes: &[u8], codes: &[u16]) {
    spread.publisher.fill(to_queue("q0"), 0..2);
    let mut offender = Wire::on_shard(&spread.broker, 2);
    offender.consume("q0");
    offender.expect_numbers(0..2);
    offender.write(bytes);
    let close = offender.expect_close();
    assert!(codes.contains(&close.reply_code), "{close:?}");
    eventually(|| spread.consumer.depth("q0"), 2);
    assert_eq!(spread.consumer.drain("q0"), [0, 1]);
}

#[test]
fn a_broken_frame_gets_501() {
    let spread = &mut Spread::start();
    let mut bad_end = method(1, get("q0"));
    *bad_end.last_mut().unwrap() = 0;
    assert_fatal(spread, &bad_end, &[501]);
    assert_fatal(spread, &frame(99, 1, b"unknown type"), &[501]);
    let longer_than_announced =
        [method(1, to_queue("q0")), header(1, 1, NO_PROPERTIES), frame(BODY, 1, b"22")];
    assert_fatal(spread, &longer_than_announced.concat(), &[501, 505]);
    assert_fatal(spread, &frame(HEARTBEAT, 1, &[]), &[505]);
}

#[test]
fn a_frame_over_frame_max_gets_501_before_its_payload_comes() {
    let spread = &mut Spread::start();
    for size in [131_072 + 9, u32::MAX] {
        assert_fatal(spread, &[&[BODY, 0, 1][..], &size.to_be_bytes()].concat(), &[501]);
    }
}

#[test]
fn the_agreed_frame_max_binds_the_client() {
    let broker = Broker::start();
    let mut wire = Wire::tuned(&broker, 8192, 0);
    let publish = |size: usize| {
        let head = header(1, size as u64, NO_PROPERTIES);
        [method(1, to_queue("absent")), head, frame(BODY, 1, &vec![0; size])].concat()
    };
    wire.write(&publish(8192 - FRAME_OVERHEAD_BYTES));
    wire.sync();
    wire.write(&publish(8300));
    assert_eq!(wire.expect_close().reply_code, 501);
}

/// RabbitMQ answers some of these with 541, or not at all, so any code for bad input will do.
#[test]
fn a_payload_that_cannot_be_decoded_closes_the_connection() {
    let spread = &mut Spread::start();
    let declare = method_payload(durable_queue("new"));
    let with_header = |header: Vec<u8>| [method(1, to_queue("q0")), header].concat();
    for bytes in [
        frame(METHOD, 1, &[]),
        frame(METHOD, 1, &declare[..8]),
        frame(METHOD, 1, &[0, 60, 0xff, 0xff]),
        frame(METHOD, 1, &[0xff, 0xff, 0, 10]),
        declare_with("new", &u32::MAX.to_be_bytes()),
        declare_with("new", &sized(b"\x01k?")),
        declare_with("new", &sized(b"\x01kS\xff\xff\xff\xff")),
        with_header(frame(HEADER, 1, &[0, 60, 0])),
        with_header(header(1, 0, b"\x80\x00\x09short")),
        with_header(header(1, 0, b"\x20\x00\xff\xff\xff\xff")),
    ] {
        assert_fatal(spread, &bytes, &[501, 502, 503, 505, 540]);
    }
}

#[test]
fn a_method_out_of_place_closes_the_connection() {
    let spread = &mut Spread::start();
    for bytes in [
        method(0, get("q0")),
        method(0, open("/")),
        method(1, connection::Close::default()),
        method(1, queue::DeclareOk::default()),
        header(0, 0, NO_PROPERTIES),
    ] {
        assert_fatal(spread, &bytes, &[503, 504, 505, 540]);
    }
}

#[test]
fn a_table_nested_without_end_is_refused() {
    assert_fatal(&mut Spread::start(), &declare_with("new", &nested_tables(15_000)), &[501, 502]);
}

#[test]
fn a_body_too_large_to_exist_is_refused_on_its_header() {
    let broker = Broker::start();
    let mut wire = Wire::open(&broker);
    wire.write(&[method(1, to_queue("q")), header(1, u64::MAX, NO_PROPERTIES)].concat());
    assert_eq!(wire.expect::<channel::Close>(1).reply_code, 406);
}

#[test]
fn frames_may_come_one_byte_at_a_time() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    consumer.consume("q0");
    for byte in numbered(1, &to_queue("q0"), 0..5) {
        publisher.write(&[byte]);
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    consumer.expect_numbers(0..5);
}

#[test]
fn a_message_cut_short_by_a_lost_socket_is_dropped_and_those_before_it_are_kept() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    let bytes = numbered(1, &to_queue("q0"), 0..100);
    publisher.write(&bytes[..bytes.len() - 2]);
    publisher.socket().shutdown(Shutdown::Write).unwrap();
    publisher.expect_hang_up();
    consumer.consume("q0");
    consumer.expect_numbers(0..99);
    consumer.expect_silence();
}

#[test]
fn sessions_with_damaged_bytes_leave_the_broker_serving() {
    let Spread { publisher, consumer, broker } = &mut Spread::start();
    let arguments = table([("x-match", string("any")), ("k", table([("k", true.into())]).into())]);
    let properties = [b"\xb0\x00\x01t", &sized(b"\x01kt\x01")[..], b"\x02"].concat();
    let session = [
        method(1, durable_queue("scratch")),
        method(1, queue::Bind { arguments, ..bind("scratch", "amq.headers") }),
        method(1, basic::Qos { prefetch_count: 2, global: true }),
        message(1, to_exchange("amq.headers", ""), &properties, b"body"),
        message(1, to_queue("scratch"), &properties, b"body"),
        method(1, basic::Get { no_ack: false, ..get("scratch") }),
        method(1, requeue(1)),
        method(1, consume("scratch")),
        method(1, delete_queue("scratch")),
    ];
    for seed in 0..300 {
        let (mut bytes, mut random) = (session.concat(), fastrand::Rng::with_seed(seed));
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
        }
        println!("seed {seed}");
        let mut wire = Wire::open(broker);
        // The broker may hang up at any point.
        let _ = wire.socket().write_all(&bytes);
        let _ = wire.socket().shutdown(Shutdown::Write);
        wire.expect_hang_up();
    }
    publisher.fill(to_queue("q0"), 0..3);
    assert_eq!(consumer.drain("q0"), [0, 1, 2]);
}
