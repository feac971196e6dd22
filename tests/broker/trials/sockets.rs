//! More sockets than the broker has seats or files for.

use std::io::{Read, Write};

use amq_protocol::protocol::connection;
use serde_json::Value::Null;

use super::{MIB, meanwhile, trial, trial_with};
use crate::amqp10::raw::{self, Raw, fields};
use crate::support::encode::*;
use crate::support::*;

#[test]
fn thousands_of_silent_sockets_keep_nobody_out() {
    trial(|broker| {
        let addresses = [(broker.amqp, 5000), (broker.http, 500)];
        let dial = |(address, count)| (0..count).map(move |_| Wire::dial(address));
        let _silent: Vec<_> = addresses.into_iter().flat_map(dial).collect();
        Wire::open(broker).close();
        Http::guest(broker).get("/api/overview");
    });
}

#[test]
fn requests_without_a_login_keep_no_http_seat() {
    trial(|broker| {
        let busy: Vec<_> = (0..256).map(|_| Wire::dial(broker.http)).collect();
        let ask = || {
            for mut socket in busy.iter().map(Wire::socket) {
                let _ = socket.write_all(b"GET /health HTTP/1.1\r\nHost: h\r\n\r\n");
                let _ = socket.read(&mut [0; 1000]);
            }
        };
        meanwhile(ask, || Http::guest(broker).get("/api/overview"));
    });
}

#[test]
fn with_no_files_left_for_clients_the_store_still_has_its_own() {
    let few_files = |command: &mut _| limit(command, libc::RLIMIT_NOFILE, 256, 256);
    trial_with(few_files, |broker| {
        let (mut wire, mut open_ones) = (Wire::open(broker), Vec::new());
        let refusal = (0..256).find_map(|_| {
            let mut next = Wire::greet(broker.amqp).0;
            next.tune(131_072, 0);
            next.send(0, open("/"));
            let refusal = next.next().find::<connection::Close>();
            open_ones.push(next);
            refusal
        });
        let connection::Close { reply_code, reply_text, .. } = refusal.unwrap();
        assert!(reply_code == 530 && reply_text.as_str().contains("open files"), "{reply_text}");
        Raw::open(broker, fields!["raw"]).0.expect(raw::CLOSE).assert_says("connection limit");
        let check = "/api/health/checks/below-node-connection-limit";
        assert_eq!(Http::guest(broker).call("GET", check, Null).0, 503);

        let _silent: Vec<_> = (0..200).map(|_| Wire::dial(broker.amqp)).collect();
        // It takes a new segment, and reading both.
        wire.declare("q");
        wire.fill_with(to_queue("q"), 0..70, PERSISTENT, MIB);
        assert_eq!(wire.take_numbers("q"), Vec::from_iter(0..70));
        assert!(!broker.log().contains("Too many open files"));
        open_ones.clear();
        eventually(|| Http::guest(broker).call("GET", check, Null).0, 200);
    });
}
