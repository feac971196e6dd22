//! HTTP's connections.

use std::io::{Read, Write};

use super::secured::*;
use crate::support::*;

const HEALTH: &str = "GET /health HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\n";
/// As guest.
pub const WHOAMI: &str = "GET /api/whoami HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\
                            Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n";

#[track_caller]
pub fn status(stream: &mut (impl Read + Write), request: &str) -> u16 {
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response.split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn https_asks_for_no_client_certificate() {
    let secured = Secured::with(&["--tls-client-ca", "ca.pem"]);
    assert_eq!(status(&mut secured.dial(secured.https), HEALTH), 200);
}

#[test]
fn a_socket_that_does_not_finish_a_request_is_closed() {
    let secured = Secured::with(&["--handshake-timeout", "500ms"]);
    let http = secured.broker.http;
    let mut wires = [http, http, http, secured.https].map(Wire::dial);
    wires[1].write(&HEALTH.as_bytes()[..30]);
    wires[2].write(b"GET /health HTTP/1.1\r\nHost: h\r\n\r\n");
    let answers = wires.map(|mut wire| wire.expect_hang_up());
    assert!(answers[2].starts_with(b"HTTP/1.1 200"));
}

#[test]
fn a_huge_head_is_refused() {
    let broker = Broker::start();
    let mut wire = Wire::dial(broker.http);
    wire.write(HEALTH.replace("Host: h", &format!("Host: {}", "h".repeat(64 << 10))).as_bytes());
    assert!(wire.expect_hang_up().starts_with(b"HTTP/1.1 431"));
}

#[test]
fn silent_sockets_make_room_for_a_client_that_asks() {
    const SEATS: usize = 1024;
    const EXTRA: usize = 100;
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let broker = Broker::with(&["--handshake-timeout", "1h"]);
    let mut silent: Vec<_> = (0..SEATS + EXTRA).map(|_| Wire::dial(broker.http)).collect();
    assert_eq!(http_get(broker.http, "/health").0, 200);
    silent[..EXTRA].iter_mut().for_each(|wire| drop(wire.expect_hang_up()));
    assert_eq!(status(&mut silent.last().unwrap().socket(), HEALTH), 200);
}
