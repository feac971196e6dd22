//! Credit, drain, echo, session windows, and messages of many frames.

use std::time::Duration;

use serde_amqp::Value;

use super::client::{Client10, durable, text};
use super::raw::*;
use crate::support::encode::to_queue;
use crate::support::{Broker, Client, Spread, eventually, noise};

fn with_messages(count: usize) -> Broker {
    let broker = Broker::start();
    Client10::connect(&broker).put("q", &vec!["m"; count]);
    broker
}

/// The delivery count, the credit, what is available, and the drain flag.
fn link_state(flow: &Frame) -> Vec<Value> {
    flow.fields[5..].to_vec()
}

#[test]
fn credit_is_a_limit_and_not_an_increment() {
    let broker = with_messages(6);
    let mut raw = Raw::session(&broker);
    raw.receiver(0, "q");
    raw.expect_nothing();
    raw.flow(99, fields![0_u32, 0_u32, 2_u32]);
    raw.expect(TRANSFER);
    raw.expect(TRANSFER);
    raw.send(DISPOSITION, fields![true, 0_u32, 1_u32, true, composite(ACCEPTED, vec![])]);
    for (seen, credit) in [(0_u32, 2_u32), (1, 0), (u32::MAX, 3)] {
        raw.flow(99, fields![0_u32, seen, credit, NULL, false, true]);
        assert_eq!(link_state(&raw.expect(FLOW)), fields![2_u32, 0_u32, 4_u32, false]);
    }
    raw.flow(99, fields![0_u32, 1_u32, 2_u32]);
    raw.expect(TRANSFER);
    raw.flow(99, fields![NULL, NULL, NULL, NULL, false, true]);
    assert_eq!(raw.expect(FLOW).fields.len(), 4);
    raw.send(END, vec![]);
    raw.expect(END);
    assert_eq!(Client::connect(&broker).channel().drain("q"), ["m*", "m", "m", "m"]);
}

#[test]
fn a_drain_ends_after_the_transfers_that_the_window_held_back() {
    let broker = with_messages(3);
    let mut raw = Raw::open(&broker, fields!["raw"]).0.begin(1);
    raw.receiver(0, "q");
    raw.flow(1, fields![0_u32, 0_u32, 10_u32, NULL, true]);
    raw.expect(TRANSFER);
    raw.expect_nothing();
    raw.flow(2, vec![]);
    raw.expect(TRANSFER);
    raw.expect(TRANSFER);
    assert_eq!(link_state(&raw.expect(FLOW)), fields![10_u32, 0_u32, 0_u32, true]);
    raw.flow(9, fields![0_u32, 10_u32, 5_u32, NULL, true]);
    assert_eq!(link_state(&raw.expect(FLOW)), fields![15_u32, 0_u32, 0_u32, true]);
    Client10::connect(&broker).put("q", &["late"]);
    raw.expect_nothing();
}

#[test]
fn a_message_spans_frames_and_windows_and_an_aborted_one_is_dropped() {
    let broker = Broker::start();
    let mut raw = Raw::open(&broker, fields!["raw", NULL, 512_u32]).0.begin(0);
    raw.sender(0, "q");
    let message = data_section(&noise(5000));
    raw.transfer(0, 0, fields![false, true], &message[..100]);
    raw.transfer(0, 0, fields![false, false, NULL, NULL, false, true], &[]);
    message.chunks(300).for_each(|piece| raw.transfer(0, 1, fields![false, true], piece));
    raw.transfer(0, 1, vec![], &[]);
    assert_eq!(
        raw.expect(DISPOSITION).fields,
        fields![true, 1_u32, NULL, true, composite(ACCEPTED, vec![])]
    );

    raw.receiver(1, "q");
    raw.flow(0, fields![1_u32, 0_u32, 5_u32]);
    let mut received = Vec::new();
    loop {
        raw.flow(1, vec![]);
        let frame = raw.expect(TRANSFER);
        assert!(frame.size <= 512);
        received.extend(&frame.payload);
        if frame.get(5) == Value::Bool(false) {
            break;
        } else if received.len() < 512 {
            raw.expect_nothing();
        }
    }
    assert!(received.ends_with(&message));
    raw.flow(9, vec![]);
    raw.expect_nothing();
}

fn attach_pre_settled(raw: &mut Raw, queue: &str, max_bytes: u64) {
    let (settled, source) = (1_u8, composite(SOURCE, fields![queue]));
    raw.send(
        ATTACH,
        fields!["r", 0_u32, true, settled, NULL, source, NULL, NULL, NULL, NULL, max_bytes],
    );
    raw.expect(ATTACH);
}

#[test]
fn a_pre_settled_receiver_loses_nothing_that_its_detach_crosses() {
    const COUNT: u64 = 500;
    let Spread { publisher, broker, .. } = &mut Spread::start();
    let mut raw = Raw::session(broker);
    for queue in Spread::QUEUES {
        publisher.fill(to_queue(queue), 0..COUNT);
        let mut received = 0;
        // Some of these pauses end while the deliveries are between two shards.
        for pause_us in (0..1000).step_by(25) {
            attach_pre_settled(&mut raw, queue, 0);
            raw.flow(u32::MAX, fields![0_u32, 0_u32, 10_u32]);
            std::thread::sleep(Duration::from_micros(pause_us));
            raw.send(DETACH, fields![0_u32, true]);
            received += (0..).take_while(|_| raw.next().descriptor == TRANSFER).count() as u64;
        }
        assert_eq!(received + publisher.depth(queue), COUNT);
    }
}

#[test]
fn a_pre_settled_receiver_loses_nothing_that_it_was_not_sent() {
    let broker = Broker::start();
    let large = "l".repeat(2000);
    // Its window ends after a whole message, or in the middle of one; or it takes no large one.
    for (window, max_bytes, whole) in [(1, 0_u64, 1), (3, 0, 2), (99, 1000, 2)] {
        let texts = ["a", "b", &large, "c"];
        Client10::connect(&broker).put("q", &texts);
        let mut raw = Raw::open(&broker, fields!["raw", NULL, 512_u32]).0.begin(window);
        attach_pre_settled(&mut raw, "q", max_bytes);
        raw.flow(window, fields![0_u32, 0_u32, 9_u32]);
        (0..if max_bytes == 0 { window } else { 2 }).for_each(|_| drop(raw.expect(TRANSFER)));
        raw.send(DETACH, fields![0_u32, true]);
        raw.expect(DETACH);
        let flagged: Vec<_> = texts[whole..].iter().map(|text| format!("{text}*")).collect();
        assert_eq!(Client::connect(&broker).channel().drain("q"), flagged);
    }
}

#[test]
fn each_unsettled_transfer_is_settled_once_and_credit_is_renewed() {
    let broker = Broker::start();
    let mut raw = Raw::session(&broker);
    let Value::Uint(mut limit) = raw.sender(0, "q") else { panic!("no credit") };
    let (total, mut sent, mut accepted) = (2000_u32, 0, Vec::new());
    // Ids wrap around on the way, and every tenth message is settled already.
    let id = |number: u32| number.wrapping_sub(1000);
    while accepted.len() < 1800 {
        while sent < total.min(limit) {
            raw.transfer(0, id(sent), fields![sent % 10 == 0], &data_section(b"m"));
            sent += 1;
        }
        let frame = raw.next();
        match (frame.descriptor, frame.get(1), frame.get(2), frame.get(5), frame.get(6)) {
            (FLOW, _, _, Value::Uint(count), Value::Uint(credit)) => limit = count + credit,
            (DISPOSITION, Value::Uint(first), last, ..) => {
                let last = if let Value::Uint(last) = last { last } else { first };
                accepted.extend(first.wrapping_add(1000)..=last.wrapping_add(1000));
            }
            _ => panic!("{frame:?}"),
        }
    }
    assert_eq!(accepted, Vec::from_iter((0..total).filter(|number| number % 10 != 0)));
    assert_eq!(Client::connect(&broker).channel().depth("q"), total);
}

#[test]
fn one_disposition_settles_a_range_across_links() {
    let broker = with_messages(4);
    Client10::connect(&broker).put("r", &["m"]);
    let mut raw = Raw::session(&broker);
    for (handle, queue, count) in [(0, "r", 1), (1, "q", 4_u32)] {
        raw.receiver(handle, queue);
        raw.flow(99, fields![handle, 0_u32, count]);
        (0..count).for_each(|_| drop(raw.expect(TRANSFER)));
    }
    raw.send(DISPOSITION, fields![true, 0_u32, 2_u32, false, composite(ACCEPTED, vec![])]);
    assert_eq!(raw.expect(DISPOSITION).fields, fields![false, 0_u32, 2_u32, true]);
    // Settling with no outcome releases.
    raw.send(DISPOSITION, fields![true, 3_u32, NULL, true]);
    let channel = Client::connect(&broker).channel();
    eventually(|| channel.depth("q"), 1);
    drop(raw);
    eventually(|| (channel.depth("q"), channel.depth("r")), (2, 0));
}

#[test]
fn order_holds_while_connections_move_to_their_queues() {
    let broker = Broker::start();
    let texts: Vec<String> = (0..400).map(|number| number.to_string()).collect();
    // The queues are on four shards, so most of these clients begin on another.
    for queue in Spread::QUEUES {
        let [mut publisher, mut consumer] = [(); 2].map(|()| Client10::connect(&broker));
        let mut inbox = consumer.receiver(queue);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                publisher.put(queue, &texts.iter().map(String::as_str).collect::<Vec<_>>())
            });
            texts.iter().for_each(|expected| assert_eq!(text(&inbox.take()), *expected));
        });
        inbox.close();
        assert_eq!(Client::connect(&broker).channel().depth(queue), 0);
    }
}

#[test]
fn a_full_disk_withholds_credit_and_consumers_go_on() {
    let mut broker = Broker::start();
    assert_eq!(Client10::connect(&broker).sender("q").send(durable("kept")), "accepted");
    broker.kill();
    broker.restart(&["--disk-free-min", "1000TiB"]);
    eventually(|| Raw::session(&broker).sender(0, "q"), Value::Uint(0));
    let mut raw = Raw::session(&broker);
    raw.sender(0, "q");
    raw.receiver(1, "q");
    raw.flow(9, fields![1_u32, 0_u32, 1_u32]);
    assert!(raw.expect(TRANSFER).payload.ends_with(b"kept"));
}

#[test]
fn one_disposition_cannot_add_annotations_without_bound() {
    let broker = with_messages(200);
    let mut raw = Raw::session(&broker);
    raw.receiver(0, "q");
    raw.flow(999, fields![0_u32, 0_u32, 200_u32]);
    (0..200).for_each(|_| drop(raw.expect(TRANSFER)));
    let large = [(Value::Symbol("x-large".into()), binary(&noise(100_000)))];
    let modified =
        composite(MODIFIED, fields![NULL, NULL, Value::Map(large.into_iter().collect())]);
    raw.send(DISPOSITION, fields![true, 0_u32, 1_u32, false, modified.clone()]);
    raw.expect(DISPOSITION);
    raw.send(DISPOSITION, fields![true, 0_u32, 199_u32, false, modified]);
    raw.expect(END).assert_says("amqp:resource-limit-exceeded");
    assert_eq!(Client::connect(&broker).channel().depth("q"), 200);
}
