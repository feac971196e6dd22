//! AMQP behaves over TLS as it does without.

use std::io::{Read, Write};
use std::net::TcpStream;

use amq_protocol::protocol::{basic, connection};
use fe2o3_amqp::sasl_profile::SaslProfile;
use lapin::tcp::OwnedTLSConfig;
use rustls::version::{TLS12, TLS13};

use super::secured::*;
use crate::amqp10::client::Client10;
use crate::support::encode::*;
use crate::support::*;

/// The client's whole side of an opening, to be sent without waiting for answers.
fn opening() -> Vec<u8> {
    let tune = connection::TuneOk { channel_max: 1, frame_max: 131_072, heartbeat: 0 };
    [PROTOCOL_HEADER.to_vec(), method(0, guest()), method(0, tune), method(0, open("/"))].concat()
}

fn read_until(stream: &mut TlsStream, end: &[u8]) {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end) {
        bytes.push(0);
        stream.read_exact(bytes.last_chunk_mut::<1>().unwrap()).unwrap();
    }
}

fn opened(secured: &Secured) -> TlsStream {
    let mut stream = secured.dial(secured.amqps);
    stream.write_all(&opening()).unwrap();
    read_until(&mut stream, &method(0, connection::OpenOk {}));
    stream
}

#[test]
fn client_libraries_of_both_protocols_exchange_messages_with_the_plain_listener_off() {
    let secured = Secured::with(&["--amqp-listen", "off", "--http-listen", "off"]);
    assert!(secured.broker.ready["amqp"].is_null() && secured.broker.ready["http"].is_null());
    let trust = OwnedTLSConfig { identity: None, cert_chain: Some(secured.authority.pem()) };
    let client = Client(wait(async {
        let builder = lapin::DefaultConnectionBuilder::new().unwrap().with_tls_config(trust);
        builder.with_uri_str(format!("amqps://{}/%2f", secured.amqps)).connect().await.unwrap()
    }));
    let channel = client.confirming();
    channel.queue("q", &["to 1.0"]);

    let mut other = wait(async {
        let login = SaslProfile::Plain { username: "guest".into(), password: "guest".into() };
        let builder = fe2o3_amqp::Connection::builder().container_id("c").sasl_profile(login);
        let stream = connect(secured.amqps, secured.client()).await;
        let mut connection = builder.open_with_stream(stream).await.unwrap();
        Client10 { session: fe2o3_amqp::Session::begin(&mut connection).await.unwrap(), connection }
    });
    let mut inbox = other.receiver("/queues/q");
    inbox.expect(&["to 1.0"]);
    inbox.close();
    other.put("/queues/q", &["to 0-9-1"]);
    other.close();
    assert_eq!(channel.drain("q"), ["to 0-9-1"]);
    client.close();
}

#[test]
fn bodies_of_every_size_come_back_whole_in_both_versions() {
    let secured = Secured::with(&[]);
    for version in [&TLS12, &TLS13] {
        let config = secured.authority.client(version, None);
        let channel = Client::with(tunnel(secured.amqps, config), "%2f").confirming();
        channel.queue("q", &[]);
        for size in [0, 1, 16_383, 16_384, 16_385, 131_064, 131_065, 300_000, 5 << 20] {
            channel.publish_with("", "q", &noise(size), Default::default());
            assert!(channel.get("q").data == noise(size), "{size}");
        }
    }
}

#[test]
fn connections_move_between_shards_and_lose_nothing() {
    const BURST: u64 = 500;
    let secured = Secured::with(&[]);
    // They are dealt to the shards in turn, from 0. So are the queues.
    let [mut publisher, mut consumer] = [(); 2].map(|()| secured.wire());
    Spread::QUEUES.iter().for_each(|queue| publisher.declare(queue));
    consumer.call::<basic::ConsumeOk>(1, basic::Consume { no_ack: true, ..consume("q3") });
    let (http, mut sent) = (Http::guest(&secured.broker), 0);
    poll("both to move", || {
        publisher.write(&numbered(1, &to_queue("q3"), sent..sent + BURST));
        consumer.expect_numbers(sent..sent + BURST);
        sent += BURST;
        let connections = http.get("/api/connections");
        let moved = connections.as_array().unwrap().iter().filter(|it| it["shard"] == 3);
        (moved.count() == 2).then_some(())
    });
    publisher.write(&numbered(1, &to_queue("q3"), sent..sent + BURST));
    consumer.expect_numbers(sent..sent + BURST);
}

#[test]
fn messages_wait_in_the_queue_for_a_consumer_that_stops_reading() {
    const MESSAGES: u64 = 1000;
    let secured = Secured::with(&[]);
    let (mut publisher, mut consumer) = (secured.wire(), secured.wire());
    publisher.declare("q");
    consumer.call::<basic::ConsumeOk>(1, basic::Consume { no_ack: true, ..consume("q") });
    publisher.fill_with(to_queue("q"), 0..MESSAGES, NO_PROPERTIES, 64 << 10);
    assert!(publisher.depth("q") > MESSAGES / 2);
    consumer.expect_numbers(0..MESSAGES);
}

#[test]
fn every_ending_has_a_close_notify() {
    let mut secured = Secured::with(&[]);
    // rustls fails a read that meets the end of the socket without one.
    let rest = |mut stream: TlsStream| {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        bytes
    };

    let mut stream = secured.dial(secured.amqps);
    stream.write_all(b"not AMQP").unwrap();
    assert_eq!(rest(stream), PROTOCOL_HEADER);

    let mut stream = opened(&secured);
    stream.conn.send_close_notify();
    stream.flush().unwrap();
    assert_eq!(rest(stream), b"");

    let stream = opened(&secured);
    secured.broker.stop();
    assert!(String::from_utf8_lossy(&rest(stream)).contains("CONNECTION_FORCED"));
}

#[test]
fn a_stalled_handshake_is_dropped_at_any_stage_and_holds_nobody_up() {
    let secured = Secured::with(&["--handshake-timeout", "2s"]);
    let mut stalled = [(); 4].map(|()| Wire::dial(secured.amqps));
    stalled[1].write(&[22, 3, 1, 1]);
    let mut halfway = secure(&stalled[2], secured.client());
    halfway.conn.write_tls(&mut halfway.sock).unwrap();
    let mut silent = secure(&stalled[3], secured.client());
    silent.conn.complete_io(&mut silent.sock).unwrap();

    let mut wire = secured.wire();
    stalled.iter_mut().for_each(|wire| drop(wire.expect_hang_up()));
    wire.sync();
}

#[test]
fn a_stop_does_not_wait_for_handshakes() {
    let mut secured = Secured::with(&["--handshake-timeout", "1h"]);
    let mut stalled = Wire::dial(secured.amqps);
    secured.wire().close();
    secured.broker.stop();
    stalled.expect_hang_up();
    assert!(TcpStream::connect(secured.amqps).is_err());
}

#[test]
fn what_is_not_tls_ends_only_its_own_connection() {
    let secured = Secured::with(&[]);
    let mut bystander = secured.wire();
    let mut plain = Wire::dial(secured.amqps);
    plain.write(PROTOCOL_HEADER);
    assert_eq!(plain.expect_hang_up()[0], 21, "an alert");
    await_log(&secured.broker, "refusing a connection at its TLS handshake");

    let mut stream = opened(&secured);
    stream.sock.write_all(&[&[23, 3, 3, 0, 40][..], &noise(40)].concat()).unwrap();
    let error = stream.read(&mut [0]).unwrap_err().to_string();
    assert!(error.contains("BadRecordMac"), "{error}");
    await_log(&secured.broker, "TLS failed");
    bystander.sync();
}

#[test]
fn an_idle_connection_keeps_no_large_buffer() {
    const CONNECTIONS: u64 = 200;
    let secured = Secured::with(&["--shards", "2", "--move-connections", "false"]);
    let use_once = |_| {
        let mut wire = secured.wire();
        wire.declare("q");
        wire.write(&message(1, to_queue("q"), NO_PROPERTIES, &noise(120_000)));
        let taken = poll("the message", || {
            wire.send(1, basic::Get { no_ack: true, ..get("q") });
            Some(wire.next().body.len()).filter(|&size| size > 0)
        });
        assert_eq!(taken, 120_000);
        wire
    };
    let _warm: Vec<_> = (0..20).map(use_once).collect();
    let before = heap_bytes(&secured.broker);
    let _idle: Vec<_> = (0..CONNECTIONS).map(use_once).collect();
    let each_bytes = heap_bytes(&secured.broker).saturating_sub(before) / CONNECTIONS;
    println!("{each_bytes} bytes each");
    assert!(each_bytes < 64 << 10);
}
