//! The handshake, tuning, heartbeats, virtual hosts and channels.

use std::net::SocketAddr;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use amq_protocol::protocol::{basic, channel, connection, queue};

use crate::support::encode::*;
use crate::support::*;

#[track_caller]
fn assert_closed(wire: &mut Wire, code: u16, prefix: &str) {
    let close = wire.expect_close();
    assert_eq!(close.reply_code, code, "{close:?}");
    assert!(close.reply_text.as_str().starts_with(prefix), "{close:?}");
}

fn amqplain(password: &str) -> connection::StartOk {
    let response =
        [b"\x05LOGINS", &sized(b"guest")[..], b"\x08PASSWORDS", &sized(password.as_ref())];
    start_ok("AMQPLAIN", &response.concat())
}

#[test]
fn the_greeting_names_the_product_and_its_capabilities() {
    let broker = Broker::start();
    let (_, start) = Wire::greet(broker.amqp);
    assert_eq!((start.version_major, start.version_minor), (0, 9));
    assert_eq!(start.locales.to_string(), "en_US");
    let mechanisms = start.mechanisms.to_string();
    for mechanism in ["PLAIN", "AMQPLAIN"] {
        assert!(mechanisms.split(' ').any(|offered| offered == mechanism), "{mechanisms}");
    }
    let properties = start.server_properties.inner();
    let capabilities = properties["capabilities"].as_field_table().unwrap().inner();
    for capability in [
        "authentication_failure_close",
        "basic.nack",
        "consumer_cancel_notify",
        "exchange_exchange_bindings",
        "per_consumer_qos",
        "publisher_confirms",
    ] {
        assert_eq!(capabilities.get(capability), Some(&true.into()), "{capability}");
    }
    assert_eq!(properties["product"], string("Leveret"));
    assert_eq!(properties["version"], string(env!("CARGO_PKG_VERSION")));
}

#[test]
fn guest_logs_in_with_either_mechanism() {
    let broker = Broker::start();
    for mechanism in ["plain", "amqplain"] {
        let client = Client::with(broker.amqp, &format!("%2f?auth_mechanism={mechanism}"));
        assert_eq!(client.find_exchange("amq.direct"), 200);
        client.close();
    }
    Wire::greet(broker.amqp).0.call::<connection::Tune>(0, amqplain("guest"));
}

#[test]
fn wrong_credentials_get_403() {
    let broker = Broker::start();
    for login in [
        start_ok("PLAIN", b"\0guest\0wrong"),
        start_ok("PLAIN", b"\0guest\0"),
        start_ok("PLAIN", b"\0nobody\0guest"),
        amqplain("wrong"),
    ] {
        let (mut wire, _) = Wire::greet(broker.amqp);
        wire.send(0, login);
        assert_closed(&mut wire, 403, "ACCESS_REFUSED - Login was refused");
    }
}

#[test]
fn a_handshake_that_skips_the_login_gets_nowhere() {
    let broker = Broker::start();
    let tune_ok = connection::TuneOk { channel_max: 10, frame_max: 131_072, heartbeat: 0 };
    for attempt in [
        method(0, start_ok("UNHEARD-OF", b"\0guest\0guest")),
        method(0, start_ok("PLAIN", b"guest")),
        method(0, start_ok("AMQPLAIN", b"\x05LOGINS\xff")),
        [method(0, tune_ok), method(0, open("/"))].concat(),
        method(0, open("/")),
        method(1, channel::Open {}),
    ] {
        let (mut wire, _) = Wire::greet(broker.amqp);
        wire.write(&attempt);
        wire.expect_refusal();
    }
}

#[test]
#[ignore = "needs root and iproute2, to make a network namespace"]
fn guest_is_refused_from_beyond_loopback() {
    let in_a_namespace = || {
        // SAFETY: `unshare` reads no memory, and moves only this thread and its children.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
        for arguments in ["link set lo up", "address add 192.0.2.1/32 dev lo"] {
            assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success());
        }
        // An IPv6 listener sees IPv4 peers as mapped addresses.
        for listen in ["0.0.0.0:0", "[::]:0"] {
            // Only a first start on loopback makes a guest.
            let mut broker = Broker::start();
            broker.stop();
            broker.restart(&["--amqp-listen", listen]);
            let greet = |ip: [u8; 4]| Wire::greet(SocketAddr::from((ip, broker.amqp.port()))).0;
            greet([127, 0, 0, 1]).call::<connection::Tune>(0, guest());
            let mut remote = greet([192, 0, 2, 1]);
            remote.send(0, guest());
            assert_closed(&mut remote, 403, "ACCESS_REFUSED - ");
        }
    };
    thread::spawn(in_a_namespace).join().unwrap();
}

#[test]
fn another_protocol_is_answered_with_our_header() {
    let broker = Broker::start();
    for greeting in [b"AMQP\x00\x00\x09\x07", b"GET / HT"] {
        let mut wire = Wire::dial(broker.amqp);
        wire.write(greeting);
        let answer = wire.expect_hang_up();
        assert!(answer.len() == 8 && answer.starts_with(b"AMQP"), "{answer:?}");
    }
}

#[test]
fn the_broker_proposes_its_heartbeat_setting() {
    for (flags, heartbeat) in [(&[][..], 60), (&["--heartbeat", "2m"], 120)] {
        let broker = Broker::with(flags);
        let tune: connection::Tune = Wire::greet(broker.amqp).0.call(0, guest());
        assert_eq!((tune.heartbeat, tune.frame_max), (heartbeat, 131_072));
    }
}

/// A [`Wire`] checks each frame that it reads against the frame_max that it chose.
#[test]
fn bodies_are_framed_for_each_consumers_frame_max() {
    let (broker, body) = (Broker::start(), noise(300_000));
    let client = Client::connect(&broker);
    let publisher = client.confirming();
    publisher.queue("q", &[]);
    for frame_max in [131_072, 10_001, 4096] {
        publisher.publish_with("", "q", &body, Default::default());
        assert!(Wire::tuned(&broker, frame_max, 0).get("q").body == body);
    }
}

#[test]
fn a_frame_max_out_of_range_is_refused() {
    let broker = Broker::start();
    for frame_max in [4095, 1, u32::MAX] {
        let (mut wire, _) = Wire::greet(broker.amqp);
        wire.tune(frame_max, 0);
        wire.send(0, open("/"));
        wire.expect_refusal();
    }
}

#[test]
fn a_channel_above_channel_max_is_refused() {
    let broker = Broker::start();
    let (mut wire, _) = Wire::greet(broker.amqp);
    wire.call::<connection::Tune>(0, guest());
    wire.send(0, connection::TuneOk { channel_max: 5, frame_max: 131_072, heartbeat: 0 });
    wire.call::<connection::OpenOk>(0, open("/"));
    (1..=5).for_each(|channel| wire.open_channel(channel));
    wire.send(6, channel::Open {});
    assert_closed(&mut wire, 530, "NOT_ALLOWED - ");
}

#[test]
fn heartbeats_both_ways_keep_an_idle_connection_open() {
    let broker = Broker::start();
    let mut wire = Wire::tuned(&broker, 131_072, 2);
    let until = Instant::now() + Duration::from_secs(7);
    while Instant::now() < until {
        wire.write(&frame(HEARTBEAT, 0, &[]));
        thread::sleep(Duration::from_millis(200));
    }
    for _ in 0..2 {
        assert_eq!(wire.read_frame(), (HEARTBEAT, 0, vec![]));
    }
    wire.sync();
}

#[test]
fn a_silent_client_is_dropped_only_if_it_agreed_to_heartbeats() {
    let broker = Broker::with(&["--heartbeat", "1s"]);
    let mut without = Wire::open(&broker);
    without.declare("q");
    without.fill(to_queue("q"), 0..3);
    let mut silent = Wire::tuned(&broker, 131_072, 1);
    silent.consume("q");
    silent.expect_numbers(0..3);
    silent.expect_hang_up();
    eventually(|| without.depth("q"), 3);
}

#[test]
fn virtual_hosts_share_nothing() {
    let broker = Broker::with(&["--vhosts", "/,other"]);
    let clients = ["%2f", "other"].map(|vhost| Client::with(broker.amqp, vhost));
    let [root, other] = [0, 1].map(|index| clients[index].confirming());
    root.bound_queue("q", "amq.fanout", "");
    root.exchange("x", "topic");
    assert_eq!((clients[1].find_queue("q"), clients[1].find_exchange("x")), (404, 404));

    other.bound_queue("q", "amq.fanout", "");
    other.exchange("x", "direct");
    root.publish("amq.fanout", "", "root");
    other.publish("", "q", "other");
    assert_eq!(root.drain("q"), ["root"]);
    assert_eq!(other.drain("q"), ["other"]);
}

#[test]
fn an_unknown_virtual_host_gets_530() {
    let broker = Broker::start();
    let (mut wire, _) = Wire::greet(broker.amqp);
    wire.tune(131_072, 0);
    wire.send(0, open("nowhere"));
    let close = wire.expect_close();
    assert_eq!((close.reply_code, close.class_id, close.method_id), (530, 10, 40));
    assert_eq!(close.reply_text.as_str(), "NOT_ALLOWED - vhost nowhere not found");
}

#[test]
fn the_content_of_many_channels_may_interleave() {
    let broker = Broker::start();
    let (mut wire, channels) = (Wire::open(&broker), 2..202_u16);
    wire.declare("q");
    channels.clone().for_each(|channel| wire.open_channel(channel));
    let steps: [&dyn Fn(u16) -> Vec<u8>; 4] = [
        &|channel| method(channel, to_queue("q")),
        &|channel| header(channel, 6, NO_PROPERTIES),
        &|channel| frame(BODY, channel, format!("{channel:03}").as_bytes()),
        &|channel| frame(BODY, channel, format!("{channel:03}").as_bytes()),
    ];
    for step in steps {
        wire.write(&channels.clone().flat_map(step).collect::<Vec<_>>());
        wire.write(&frame(HEARTBEAT, 0, &[]));
        wire.sync();
    }
    eventually(|| wire.depth("q"), 200);
    let mut numbers = wire.drain("q");
    numbers.sort();
    assert_eq!(numbers, channels.map(|channel| u64::from(channel) * 1001).collect::<Vec<_>>());
}

#[test]
fn a_reopened_channel_starts_afresh() {
    let broker = Broker::start();
    let mut wire = Wire::open(&broker);
    wire.declare("q");
    wire.fill(to_queue("q"), 0..2);
    wire.select_confirms(1);
    wire.prefetch(1);
    wire.consume("q");
    wire.expect_numbers([0]);
    wire.close_channel(1);

    wire.open_channel(1);
    eventually(|| wire.depth("q"), 2);
    wire.write(&numbered(1, &to_queue("q"), 2..3));
    wire.consume("q");
    for number in 0..3 {
        let (basic::Deliver { delivery_tag, .. }, got) = wire.delivery();
        assert_eq!((delivery_tag, got), (number + 1, number));
    }
    wire.expect_silence();
}

#[test]
fn a_failed_channel_ignores_all_until_its_close_is_answered() {
    let broker = Broker::start();
    let mut wire = Wire::open(&broker);
    wire.declare("q");
    wire.open_channel(2);
    let ignored = [numbered(2, &to_queue("q"), 0..3), method(2, delete_queue("q"))].concat();
    wire.write(&[method(2, passive_queue("absent")), ignored].concat());
    assert_eq!(wire.expect::<channel::Close>(2).reply_code, 404);
    wire.send(2, channel::CloseOk {});
    wire.open_channel(2);
    assert_eq!(wire.call::<queue::DeclareOk>(2, passive_queue("q")).message_count, 0);
}

#[test]
fn channel_closes_that_cross_are_both_answered() {
    let broker = Broker::start();
    let mut wire = Wire::open(&broker);
    wire.call::<channel::Close>(1, passive_queue("absent"));
    wire.close_channel(1);
    wire.send(1, channel::CloseOk {});
    wire.open_channel(1);
    assert!(wire.call::<channel::FlowOk>(1, channel::Flow { active: true }).active);
}
