//! The PROXY protocol. guest gets in from loopback only, which shows whose address counts.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use amq_protocol::protocol::connection;
use ppp::v2;

use super::http::{WHOAMI, status};
use super::secured::*;
use crate::support::encode::*;
use crate::support::*;

const NEAR: &[u8] = b"PROXY TCP4 127.0.0.9 127.0.0.1 4000 5000\r\n";
const FAR: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 4000 5000\r\n";

const ALL: &str = "amqp,amqps,http,https";

/// A first start behind a proxy would make no guest.
fn proxied(listeners: &str, from: &str) -> Secured {
    Secured::with(&[]).again_with(&["--proxy-protocol", listeners, "--proxy-from", from])
}

/// A header of version 2, with a field of its own behind the addresses.
fn block(command: v2::Command, client: &str) -> Vec<u8> {
    let client: SocketAddr = client.parse().unwrap();
    let builder = v2::Builder::with_addresses(
        v2::Version::Two | command,
        v2::Protocol::Stream,
        (client, SocketAddr::new(client.ip(), 5000)),
    );
    builder.write_tlv(v2::Type::NoOp, &[0; 300]).unwrap().build().unwrap()
}

fn behind(header: &[u8], address: SocketAddr) -> Wire {
    let mut wire = Wire::dial(address);
    wire.write(header);
    wire
}

#[test]
fn the_header_says_where_the_client_is_on_every_listener() {
    let secured = proxied(ALL, "127.0.0.0/8");
    for (header, is_near, client) in [
        (NEAR.to_vec(), true, ""),
        (block(v2::Command::Proxy, "[::1]:4000"), true, ""),
        (block(v2::Command::Local, "192.0.2.7:1"), true, ""),
        (FAR.to_vec(), false, "192.0.2.7:4000"),
        (b"PROXY TCP6 2001:db8::7 2001:db8::1 4000 5000\r\n".to_vec(), false, "[2001:db8::7]:4000"),
        (block(v2::Command::Proxy, "192.0.2.8:4000"), false, "192.0.2.8:4000"),
        (b"PROXY UNKNOWN\r\n".to_vec(), false, "0.0.0.0:"),
    ] {
        // What follows the header in the same packet is not lost.
        let mut wire = behind(&[&header[..], PROTOCOL_HEADER].concat(), secured.broker.amqp);
        wire.expect::<connection::Start>(0);
        wire.send(0, guest());
        assert_eq!(wire.next().find::<connection::Tune>().is_some(), is_near);
        await_log(&secured.broker, client);

        let mut stream = secure(&behind(&header, secured.amqps), secured.client());
        stream.write_all(&[PROTOCOL_HEADER, &method(0, guest())[..]].concat()).unwrap();
        let [_, answer] = [(); 2].map(|()| {
            let mut head = [0; 7];
            stream.read_exact(&mut head).unwrap();
            let mut rest = vec![0; u32::from_be_bytes(*head.last_chunk().unwrap()) as usize + 1];
            stream.read_exact(&mut rest).unwrap();
            rest
        });
        assert_eq!(answer.starts_with(&[0, 10, 0, 30]), is_near, "connection.tune");

        let expected = if is_near { 200 } else { 401 };
        assert_eq!(status(&mut behind(&header, secured.broker.http).socket(), WHOAMI), expected);
        let mut stream = secure(&behind(&header, secured.https), secured.client());
        assert_eq!(status(&mut stream, WHOAMI), expected);
    }
}

#[test]
fn a_header_may_come_byte_by_byte() {
    let Secured { broker, .. } = &proxied("amqp", "127.0.0.1");
    for header in [NEAR.to_vec(), block(v2::Command::Proxy, "127.0.0.9:4000")] {
        let mut wire = Wire::dial(broker.amqp);
        for &byte in header.iter().chain(PROTOCOL_HEADER) {
            wire.write(&[byte]);
            thread::sleep(Duration::from_micros(500));
        }
        wire.expect::<connection::Start>(0);
        wire.log_in(131_072, 0).close();
    }
    assert_eq!(http_get(broker.http, "/health").0, 200, "only the listeners named are proxied");
}

#[test]
fn a_client_that_finds_no_seat_waits_for_one() {
    let broker = Broker::custom(|command, _| {
        limit(command, libc::RLIMIT_NOFILE, 200, 200);
        command.args(["--proxy-protocol", "amqp", "--proxy-from", "127.0.0.1"])
    });
    // Each loses its seat after a second, as it does not log in.
    let greet = |_| {
        let mut wire = behind(&[NEAR, PROTOCOL_HEADER].concat(), broker.amqp);
        wire.expect::<connection::Start>(0);
        wire
    };
    let _more_than_there_are_seats: Vec<_> = (0..150).map(greet).collect();
}

#[test]
fn a_missing_or_malformed_header_is_refused() {
    let secured = proxied(ALL, "127.0.0.1");
    let huge = [v2::PROTOCOL_PREFIX, &[0x21, 0x11, 0xff, 0xff]].concat();
    let short = [v2::PROTOCOL_PREFIX, &[0x21, 0x11, 0, 1, 0]].concat();
    for (opening, reason) in [
        (PROTOCOL_HEADER, "does not begin with a PROXY header"),
        (b"GET /health HTTP/1.1\r\n\r\n", "does not begin with a PROXY header"),
        (b"PROXY TCP4 127.0.0.1 nowhere 1 2\r\n", "malformed"),
        (b"PROXY TCP4 127.0.0.1 127.0.0.1 1 2\n", "malformed"),
        ("PROXY UNKNOWN\ré\n".as_bytes(), "malformed"),
        (&short, "malformed"),
        (&b"PROXY ".repeat(30), "longer than 107 bytes"),
        (&huge, "longer than 16 KiB"),
    ] {
        let before = secured.broker.log().matches(reason).count();
        for address in [secured.broker.amqp, secured.amqps, secured.broker.http, secured.https] {
            assert_eq!(behind(opening, address).expect_hang_up(), b"");
        }
        eventually(|| secured.broker.log().matches(reason).count(), before + 4);
    }
}

#[test]
fn only_the_proxies_may_connect() {
    let secured = proxied(ALL, "192.0.2.0/24,::1");
    for address in [secured.broker.amqp, secured.amqps, secured.broker.http, secured.https] {
        let mut wire = Wire::dial(address);
        let _ = wire.socket().write_all(&[NEAR, PROTOCOL_HEADER].concat());
        assert_eq!(wire.expect_hang_up(), b"");
    }
    eventually(|| secured.broker.log().matches("not in --proxy-from").count(), 4);
}

#[test]
fn a_header_is_not_believed_unless_it_is_asked_for() {
    let broker = Broker::start();
    assert_eq!(behind(NEAR, broker.amqp).expect_hang_up(), PROTOCOL_HEADER);
    assert_eq!(status(&mut behind(NEAR, broker.http).socket(), ""), 400);
}

#[test]
fn the_handshake_timeout_covers_the_header() {
    let flags = "--proxy-protocol amqp,http --proxy-from 127.0.0.1 --handshake-timeout 500ms";
    let broker = Broker::with(&flags.split(' ').collect::<Vec<_>>());
    let openings = [&b""[..], &NEAR[..20], NEAR];
    let stalled = [broker.amqp, broker.http].map(|to| openings.map(|opening| behind(opening, to)));
    stalled.into_iter().flatten().for_each(|mut wire| drop(wire.expect_hang_up()));
}
