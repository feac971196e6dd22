//! Each offence asks for more memory than the broker has.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;
use std::{env, thread};

use amq_protocol::protocol::{basic, channel, connection, queue, tx};
use serde_json::json;

use super::{MIB, await_log, trial};
use crate::amqp10::raw::{self, NULL, Raw, fields};
use crate::support::encode::*;
use crate::support::*;

const SHORT: &str = "short of memory";

const OFFENCES: [fn(&Broker); 7] = [
    transactions_that_never_commit,
    half_sent_messages_on_every_channel,
    half_sent_transfers,
    half_sent_logins,
    swelling_tables,
    deep_tables,
    large_http_requests,
];

/// With `LEVERET_EACH_OFFENCE`, each first has a trial of its own.
#[test]
fn offences_all_at_once() {
    if env::var_os("LEVERET_EACH_OFFENCE").is_some() {
        trial(|broker| never_read(broker, &large_backlogs(broker)));
        OFFENCES.into_iter().for_each(trial);
    }
    trial(|broker| {
        let queues = large_backlogs(broker);
        thread::scope(|scope| {
            for offence in OFFENCES {
                scope.spawn(move || offence(broker));
            }
            never_read(broker, &queues);
        });
    });
}

/// The broker may have closed the socket.
fn push(mut socket: &TcpStream, bytes: &[u8]) {
    let _ = socket.write_all(bytes);
}

/// Waits until half of these have been told that they hold too much.
#[track_caller]
fn expect_most_told<'a>(sockets: impl ExactSizeIterator<Item = &'a TcpStream> + Clone) {
    let mut heard = vec![Vec::new(); sockets.len()];
    poll("the refusals", || {
        for (mut socket, heard) in sockets.clone().zip(&mut heard) {
            socket.set_nonblocking(true).unwrap();
            let _ = socket.read_to_end(heard);
        }
        let was_told = |heard: &&Vec<u8>| {
            let text = String::from_utf8_lossy(heard);
            text.contains(SHORT) || text.contains("may hold at most")
        };
        (heard.iter().filter(was_told).count() >= heard.len() / 2).then_some(())
    });
}

/// Each queue has a message of 4 MiB, which comes from the disk as a copy of its own.
fn large_backlogs(broker: &Broker) -> Vec<String> {
    let mut wire = Wire::open(broker);
    let queues: Vec<_> = (0..80).map(|number| format!("unread{number}")).collect();
    for queue in &queues {
        wire.declare(queue);
        wire.bind(queue, "amq.fanout");
    }
    wire.fill_with(to_exchange("amq.fanout", ""), 0..1, PERSISTENT, 4 * MIB);
    queues
}

fn never_read(broker: &Broker, queues: &[String]) {
    let stall = |(number, queue): (usize, &String)| {
        if number % 2 == 0 {
            let mut consumer = Wire::open(broker);
            consumer.send(1, consume(queue));
            return consumer.socket().try_clone().unwrap();
        }
        // Its session has no room for a single frame.
        let mut consumer = Raw::open(broker, fields!["raw"]).0.begin(0);
        consumer.receiver(0, &format!("/queues/{queue}"));
        consumer.flow(0, fields![0_u32, 0_u32, 100_u32]);
        consumer.socket
    };
    let consumers: Vec<_> = queues.iter().enumerate().map(stall).collect();
    await_log(broker, SHORT);
    drop(consumers);
    let mut wire = Wire::open(broker);
    queues.iter().for_each(|queue| eventually(|| wire.depth(queue), 1));
}

fn transactions_that_never_commit(broker: &Broker) {
    let publishes = message(1, to_queue("nowhere"), NO_PROPERTIES, &[0; 20_000]).repeat(1000);
    let begin = |_| {
        let mut wire = Wire::open(broker);
        wire.call::<tx::SelectOk>(1, tx::Select {});
        push(wire.socket(), &publishes);
        wire
    };
    let offenders: Vec<_> = (0..16).map(begin).collect();
    expect_most_told(offenders.iter().map(Wire::socket));
}

fn half_sent_messages_on_every_channel(broker: &Broker) {
    let begin = |channel| {
        let announcement = header(channel, 16 * MIB as u64, NO_PROPERTIES);
        let opening = method(channel, channel::Open {});
        [opening, method(channel, to_queue("q")), announcement, frame(BODY, channel, &[0; 10_000])]
    };
    let halves = (2..=2047).flat_map(begin).collect::<Vec<_>>().concat();
    let offend = |_| {
        let wire = Wire::open(broker);
        push(wire.socket(), &halves);
        wire
    };
    let offenders: Vec<_> = (0..6).map(offend).collect();
    expect_most_told(offenders.iter().map(Wire::socket));
}

fn half_sent_transfers(broker: &Broker) {
    let transfer = fields![0_u32, 0_u32, raw::binary(b"0"), 0_u32, NULL, true];
    let performative = raw::encoded(raw::composite(raw::TRANSFER, transfer));
    let transfers = raw::frame(0, 0, &[performative, vec![0; 100_000]].concat()).repeat(150);
    let offend = |_| {
        let mut raw = Raw::session(broker);
        raw.sender(0, "/topic");
        push(&raw.socket, &transfers);
        raw.socket
    };
    let offenders: Vec<_> = (0..20).map(offend).collect();
    expect_most_told(offenders.iter());
}

fn half_sent_logins(broker: &Broker) {
    let half = [PROTOCOL_HEADER, &frame(METHOD, 0, &[0; 130_000])[..129_000]].concat();
    let offend = |_| {
        let wire = Wire::dial(broker.amqp);
        push(wire.socket(), &half);
        wire
    };
    let _offenders: Vec<_> = (0..2200).map(offend).collect();
    await_log(broker, SHORT);
}

/// A byte on the wire is 32 once it is decoded.
fn swelling_tables(broker: &Broker) {
    let arguments = sized(&[&b"\x01aA"[..], &sized(&[b'V'; 120_000])].concat());
    let mut wire = Wire::open(broker);
    let refusal = (0..100).find_map(|number| {
        wire.write(&declare_with(&format!("swollen {number}"), &arguments));
        wire.next().find::<channel::Close>()
    });
    let channel::Close { reply_code, reply_text, .. } = refusal.unwrap();
    assert!(reply_code == 406 && reply_text.as_str().contains("smaller arguments"), "{reply_text}");

    // An annotation that is an array of arrays, each of three nulls that take no bytes.
    let arrays = [&30_000_u32.to_be_bytes()[..], b"\xe0", &b"\x02\x03\x40".repeat(30_000)].concat();
    let map = [&2_u32.to_be_bytes()[..], b"\xa3\x03x-a\xf0", &sized(&arrays)].concat();
    let mut raw = Raw::session(broker);
    raw.sender(0, "/topic");
    raw.transfer(
        0,
        0,
        vec![],
        &[b"\x00\x53\x72\xd1", &sized(&map)[..], &raw::data_section(b"")].concat(),
    );
    raw.expect(raw::DETACH).assert_says("more than 65536");
}

fn deep_tables(broker: &Broker) {
    let declare = declare_with("deep", &nested_tables(15_000));
    let properties = [&b"\0\x53\x73"[..], &raw::nested_lists(10_000)].concat();
    for _ in 0..50 {
        let mut wire = Wire::open(broker);
        wire.write(&declare);
        assert!(wire.expect_close().reply_text.as_str().contains("nest"));
        let mut raw = Raw::session(broker);
        raw.sender(0, "/topic");
        raw.transfer(0, 0, vec![], &properties);
        raw.expect(raw::DETACH).assert_says("nest more than");
    }
}

fn large_http_requests(broker: &Broker) {
    let wide = json!({"routing_key": "", "unknown": vec![0; 240_000]});
    thread::scope(|scope| {
        for number in 0..6 {
            let wide = wide.clone();
            scope.spawn(move || {
                let guess = Http::user(broker, &format!("nobody{number}"), "wrong");
                assert_eq!(guess.call("GET", "/api/whoami", json!(null)).0, 401);
                let path = "/api/exchanges/%2F/amq.direct/publish";
                assert_eq!(Http::guest(broker).call("POST", path, wide).0, 400);
            });
        }
    });

    let head = format!(
        "POST /api/definitions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\
         Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n",
        8 * MIB
    );
    let half = [head.as_bytes(), &vec![b' '; 7 * MIB]].concat();
    let offend = |_| {
        let wire = Wire::dial(broker.http);
        push(wire.socket(), &half);
        wire
    };
    let mut offenders: Vec<_> = (0..40).map(offend).collect();
    let answer = offenders.last_mut().unwrap().expect_hang_up();
    assert!(answer.starts_with(b"HTTP/1.1 503") || answer.starts_with(b"HTTP/1.1 408"));
}

#[test]
fn one_connection_is_refused_on_its_channel_before_memory_is_short() {
    trial(|broker| {
        let mut wire = Wire::open(broker);
        wire.write(
            &[method(1, to_queue("q")), header(1, 16 * MIB as u64 + 1, NO_PROPERTIES)].concat(),
        );
        assert!(wire.expect::<channel::Close>(1).reply_text.as_str().contains("max size 16777216"));
        wire.open_channel(2);
        wire.call::<tx::SelectOk>(2, tx::Select {});
        wire.write(&message(2, to_queue("q"), NO_PROPERTIES, &vec![0; MIB]).repeat(33));
        assert!(wire.expect::<channel::Close>(2).reply_text.as_str().contains("at most 32 MiB"));
    });
}

#[test]
fn a_consumer_that_never_acknowledges_gets_no_more_in_the_end() {
    trial(|broker| {
        let (mut wire, mut consumer) = (Wire::open(broker), Wire::open(broker));
        wire.declare("q");
        wire.write(&message(1, to_queue("q"), NO_PROPERTIES, b"").repeat(70_000));
        assert_eq!(wire.depth("q"), 70_000);
        consumer.send(1, consume("q"));
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut consumer.socket(), &mut io::sink()));
            await_log(broker, "a consumer gets no more until it acknowledges some");
            assert_eq!(wire.depth("q"), 70_000 - 65_536);
            push(consumer.socket(), &method(1, ack_up_to(1000)));
            eventually(|| wire.depth("q"), 70_000 - 66_536);
            consumer.socket().shutdown(Shutdown::Both).unwrap();
        });
        eventually(|| wire.depth("q"), 69_000);
    });
}

#[test]
fn publishers_that_outrun_the_disk_together_are_only_slowed() {
    trial(|broker| {
        let mut wire = Wire::open(broker);
        wire.declare("q");
        let flood = message(1, to_queue("q"), PERSISTENT, &[0; 30_000]).repeat(100);
        let publishers: Vec<_> = (0..100).map(|_| Wire::open(broker)).collect();
        thread::scope(|scope| {
            for mut publisher in publishers {
                let flood = &flood;
                scope.spawn(move || {
                    publisher.select_confirms(1);
                    publisher.write(flood);
                    publisher.expect_confirms(1, 1..101);
                });
            }
        });
        assert_eq!(wire.call::<queue::PurgeOk>(1, purge("q")).message_count, 10_000);
    });
}

#[test]
fn many_large_messages_that_arrive_at_once_take_turns() {
    trial(|broker| {
        let mut wire = Wire::open(broker);
        wire.declare("q");
        let publishers: Vec<_> = (0..40).map(|_| Wire::open(broker)).collect();
        thread::scope(|scope| {
            for mut publisher in publishers {
                scope.spawn(move || publisher.fill_with(to_queue("q"), 0..2, PERSISTENT, 6 * MIB));
            }
        });
        assert_eq!(wire.call::<queue::PurgeOk>(1, purge("q")).message_count, 80);
    });
}

#[test]
fn the_largest_message_reaches_many_consumers_that_take_their_time() {
    trial(|broker| {
        let listen = |number| {
            let (mut wire, name) = (Wire::open(broker), format!("q{number}"));
            wire.declare(&name);
            wire.bind(&name, "amq.fanout");
            wire.call::<basic::ConsumeOk>(1, basic::Consume { no_ack: true, ..consume(&name) });
            wire
        };
        let consumers: Vec<_> = (0..8).map(listen).collect();
        Wire::open(broker).fill_with(to_exchange("amq.fanout", ""), 0..1, NO_PROPERTIES, 16 * MIB);
        thread::sleep(Duration::from_millis(500));
        for mut consumer in consumers {
            assert_eq!(consumer.next().body.len(), 16 * MIB);
            consumer.call::<connection::CloseOk>(0, connection::Close::default());
        }
    });
}

#[test]
fn many_queues_of_large_messages_take_turns_at_the_memory() {
    trial(|broker| {
        let queues = large_backlogs(broker);
        let mut wire = Wire::open(broker);
        wire.prefetch(1);
        queues.iter().for_each(|it| wire.send(1, basic::Consume { nowait: true, ..consume(it) }));
        wire.expect_numbers(queues.iter().map(|_| 0));
    });
}
