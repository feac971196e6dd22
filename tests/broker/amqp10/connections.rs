//! Connecting, idling and stopping, and what each kind of bad input ends.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use serde_amqp::Value;

use super::client::Client10;
use super::raw::*;
use crate::support::{Broker, Client, eventually};

#[test]
fn only_sasl_plain_with_the_right_password_gets_in() {
    let broker = Broker::start();
    let mut raw = Raw::connect(&broker);
    raw.write(b"AMQP\0\x01\0\0");
    assert_eq!(raw.read(8), b"AMQP\x03\x01\0\0");
    raw.expect_hang_up();
    for (mechanism, response) in
        [("PLAIN", &b"\0guest\0wrong"[..]), ("PLAIN", b""), ("ANONYMOUS", b"")]
    {
        let mut raw = Raw::connect(&broker);
        assert_eq!(raw.log_in(mechanism, response), Value::Ubyte(1));
        raw.expect_hang_up();
    }
}

#[test]
fn the_hostname_may_pick_a_virtual_host() {
    let broker = Broker::with(&["--vhosts", "/,other"]);
    for (hostname, queue) in [("vhost:other", "there"), ("other", "here")] {
        let (raw, open) = Raw::open(&broker, fields!["raw", hostname]);
        ["ANONYMOUS-RELAY", "LINK_PAIR_V1_0", "SHARED-SUBS"]
            .iter()
            .for_each(|it| open.assert_says(it));
        raw.begin(1).sender(0, queue);
    }
    assert_eq!(
        ["here", "there"].map(|queue| Client::connect(&broker).find_queue(queue)),
        [200, 404]
    );
    assert_eq!(Client::with(broker.amqp, "other").find_queue("there"), 200);
    for (open, condition) in [
        (fields!["raw", "vhost:missing"], "amqp:not-found"),
        (fields!["raw", NULL, 511_u32], "amqp:invalid-field"),
        (fields!["raw", NULL, NULL, NULL, 10_u32], "amqp:not-allowed"),
    ] {
        Raw::open(&broker, open).0.expect(CLOSE).assert_says(condition);
    }
}

#[test]
fn each_side_keeps_to_the_others_idle_time_out() {
    let broker = Broker::with(&["--heartbeat", "2s"]);
    let (mut raw, open) = Raw::open(&broker, fields!["raw", NULL, NULL, NULL, 500_u32]);
    assert_eq!(open.get(4), Value::Uint(1000));
    for _ in 0..12 {
        assert_eq!(raw.read(8), frame(0, 0, &[]));
        raw.write(&frame(0, 0, &[]));
    }
    raw.expect(CLOSE).assert_says("amqp:resource-limit-exceeded");
}

#[test]
fn a_stop_is_announced() {
    let mut broker = Broker::start();
    let mut raw = Raw::session(&broker);
    raw.receiver(0, "q");
    broker.process.signal(libc::SIGTERM);
    raw.expect(CLOSE).assert_says("amqp:connection:forced");
    raw.send(CLOSE, vec![]);
    drop(raw);
    broker.expect_clean_exit();
}

#[test]
fn a_bad_frame_closes_its_connection() {
    let broker = Broker::start();
    let performative = |descriptor, fields| encoded(composite(descriptor, fields));
    for (bytes, condition) in [
        (b"\xff\xff\xff\xff\x02\0\0\0".to_vec(), "amqp:connection:framing-error"),
        (b"\0\0\0\x04\x02\0\0\0".to_vec(), "amqp:connection:framing-error"),
        (b"\0\0\0\x08\x09\0\0\0".to_vec(), "amqp:connection:framing-error"),
        (frame(1, 0, &[]), "amqp:connection:framing-error"),
        (frame(0, 0, b"\0\x53\x13\xd0\xff\xff\xff\xff"), "amqp:decode-error"),
        (frame(0, 0, b"\0\x53\x12\xd0\0\0\0\x04\xff\xff\xff\xff"), "amqp:decode-error"),
        (frame(0, 0, &[0; 100_000]), "amqp:decode-error"),
        (frame(0, 0, &[&b"\0\x53\x12"[..], &nested_lists(10_000)].concat()), "nest more than"),
        (frame(0, 0, &performative(0x99, vec![])), "amqp:decode-error"),
        (frame(0, 0, &performative(DETACH, fields!["handle"])), "amqp:decode-error"),
        (frame(0, 0, &performative(OPEN, fields!["again"])), "amqp:illegal-state"),
        (frame(0, 7, &performative(END, vec![])), "amqp:illegal-state"),
    ] {
        let mut raw = Raw::session(&broker);
        raw.write(&bytes);
        raw.expect(CLOSE).assert_says(condition);
    }
    Client10::connect(&broker).put("q", &["unharmed"]);
}

#[test]
fn a_bad_handle_ends_its_session() {
    let broker = Broker::start();
    let mut raw = Raw::session(&broker);
    raw.transfer(5, 0, vec![], &[]);
    raw.expect(END).assert_says("amqp:session:unattached-handle");
    raw.send(END, vec![]);
    let mut raw = raw.begin(1);
    raw.receiver(0, "q");
    raw.send_attach("twin", 0, true, NULL);
    raw.expect(END).assert_says("amqp:session:handle-in-use");
    raw.send(CLOSE, vec![]);
    assert_eq!(raw.expect(CLOSE).fields, []);
}

#[test]
fn a_bad_message_ends_its_link() {
    let broker = Broker::with(&["--max-message-size", "100KiB"]);
    let mut raw = Raw::session(&broker);
    let header = encoded(composite(HEADER, vec![]));
    for (payload, condition) in [
        (b"junk".to_vec(), "amqp:decode-error"),
        (b"\0\x53\x75\xb0\xff\xff\xff\xff".to_vec(), "amqp:decode-error"),
        ([data_section(b"m"), header.clone()].concat(), "amqp:decode-error"),
        ([&header[..], &header].concat(), "amqp:decode-error"),
        ([&b"\0\x53\x73"[..], &nested_lists(10_000)].concat(), "nest more than"),
        (b"\0\x53\x73\xc0\x0b\x01\xf0\0\0\0\x05\xff\xff\xff\xff\x40".to_vec(), "take no bytes"),
        (data_section(&[0; 110_000]), "amqp:link:message-size-exceeded"),
    ] {
        raw.sender(0, "q");
        raw.transfer(0, 0, vec![], &payload);
        raw.transfer(0, 1, vec![], &data_section(b"crosses the detach"));
        raw.expect(DETACH).assert_says(condition);
        raw.send(DETACH, fields![0_u32, true]);
    }
    raw.sender(0, "q");
    assert_eq!(Client::connect(&broker).channel().depth("q"), 0);
}

#[test]
fn transactions_recovery_and_the_second_settle_mode_are_refused() {
    let broker = Broker::start();
    let mut raw = Raw::session(&broker);
    let queue = || composite(TARGET, fields!["q"]);
    let unsettled = Value::Map([(binary(b"tag"), NULL)].into_iter().collect());
    for (mode, target, unsettled) in
        [(0_u8, composite(COORDINATOR, vec![]), NULL), (1, queue(), NULL), (0, queue(), unsettled)]
    {
        raw.send(ATTACH, fields!["link", 0_u32, false, NULL, mode, NULL, target, unsettled]);
        assert_eq!(raw.expect(ATTACH).get(6), NULL);
        raw.expect(DETACH).assert_says("amqp:not-implemented");
        raw.send(DETACH, fields![0_u32, true]);
    }
}

#[test]
fn a_session_may_end_while_a_link_waits_for_its_queue() {
    let broker = Broker::start();
    Client10::connect(&broker).put("q", &["too large"]);
    let channel = Client::connect(&broker).channel();
    let mut raw = Raw::open(&broker, fields!["raw"]).0.begin(0);
    let source = composite(SOURCE, fields!["q"]);
    raw.send(ATTACH, fields!["l", 0_u32, true, NULL, NULL, source, NULL, NULL, NULL, NULL, 1_u64]);
    raw.expect(ATTACH);
    raw.flow(0, fields![0_u32, 0_u32, 1_u32]);
    eventually(|| channel.depth("q"), 0);
    // The flow's window makes the link fail, and its handle ends the session.
    let frames = [
        (FLOW, fields![0_u32, 9_u32, 0_u32, 9_u32, 7_u32]),
        (END, vec![]),
        (BEGIN, fields![NULL, 0_u32, 9_u32, 9_u32]),
        (ATTACH, fields!["relay", 0_u32, false]),
    ];
    raw.write(&frames.map(|(kind, it)| frame(0, 0, &encoded(composite(kind, it)))).concat());
    raw.expect(END).assert_says("amqp:session:unattached-handle");
    for kind in [BEGIN, ATTACH, FLOW] {
        raw.expect(kind);
    }
    raw.send(CLOSE, vec![]);
    raw.expect(CLOSE);
    assert_eq!(channel.depth("q"), 1);
}

#[test]
fn a_handshake_that_we_have_closed_cannot_go_on() {
    let broker = Broker::with(&["--heartbeat", "0s"]);
    let (mut raw, _) = Raw::open(&broker, fields!["raw", "vhost:missing"]);
    raw.expect(CLOSE);
    raw.send(OPEN, fields!["raw"]);
    raw.expect_hang_up();
}

#[test]
fn a_client_that_reads_no_responses_is_held_up() {
    let broker = Broker::start();
    let mut raw = Raw::session(&broker);
    raw.send_attach("sender", 1, true, composite(SOURCE, fields!["/management"]));
    raw.expect(ATTACH);
    raw.flow(u32::MAX, fields![1_u32, 0_u32, u32::MAX]);
    raw.sender(0, "/management");
    let transfer = composite(TRANSFER, fields![0_u32, 0_u32, binary(b""), 0_u32, true]);
    let large_id = composite(PROPERTIES, fields![binary(&[0; 100_000])]);
    let request = frame(0, 0, &[encoded(transfer), encoded(large_id)].concat());
    raw.socket.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
    let failure = (0..1500).find_map(|_| raw.socket.write_all(&request).err());
    assert_eq!(failure.map(|error| error.kind()), Some(ErrorKind::WouldBlock));
}
