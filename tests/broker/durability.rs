//! What a clean stop and a `kill -9` keep, and what they do not bring back.

use std::collections::BTreeSet;
use std::fs;

use amq_protocol::protocol::{basic, channel, exchange, queue, tx};

use crate::support::encode::*;
use crate::support::*;

const ENDS: [fn(&mut Broker); 2] = [Broker::stop, Broker::kill];

/// Ends the broker once `wire` has hung up, and connects to the next one.
fn cycle(broker: &mut Broker, wire: Wire, end: fn(&mut Broker), flags: &[&str]) -> Wire {
    drop(wire);
    end(broker);
    broker.restart(flags);
    Wire::open(broker)
}

fn start_with_queue(flags: &[&str]) -> (Broker, Wire) {
    let broker = Broker::with(flags);
    let mut wire = Wire::open(&broker);
    wire.declare("q");
    (broker, wire)
}

#[test]
fn durable_topology_comes_back_and_nothing_else_does() {
    for end in ENDS {
        let (mut broker, mut wire) = start_with_queue(&[]);
        for (name, durable) in [("kept", true), ("deleted", true), ("transient", false)] {
            let declare = exchange::Declare { durable, ..new_exchange(name, "fanout") };
            wire.call::<exchange::DeclareOk>(1, declare);
            wire.call::<queue::DeclareOk>(1, queue::Declare { durable, ..durable_queue(name) });
            wire.bind(name, "kept");
            wire.fill(to_queue(name), 0..1);
        }
        wire.call::<queue::DeclareOk>(
            1,
            queue::Declare { exclusive: true, ..durable_queue("own") },
        );
        wire.call::<queue::DeleteOk>(1, delete_queue("deleted"));
        let channel = Client::connect(&broker).channel();
        wait(channel.exchange_delete("deleted".into(), Default::default())).unwrap();
        channel.bind("q", "kept", "", Default::default());
        channel.unbind("q", "kept", "", Default::default());

        end(&mut broker);
        broker.restart(&[]);
        let (client, mut wire) = (Client::connect(&broker), Wire::open(&broker));
        for name in ["deleted", "transient", "own"] {
            assert_eq!((client.find_queue(name), client.find_exchange(name)), (404, 404), "{name}");
        }
        wire.declare("deleted");
        wire.fill(to_exchange("kept", ""), 1..2);
        assert_eq!(
            ["kept", "q", "deleted"].map(|name| wire.drain(name)),
            [vec![0, 1], vec![], vec![]]
        );
    }
}

#[test]
fn a_message_comes_back_exactly_as_it_was_published() {
    // A content type, a delivery mode of 2 and a priority of 3.
    let properties = b"\x98\x00\x04text\x02\x03";
    let sizes = [0, 1, 4095, 4096, 70_000, 3 << 20];
    for end in ENDS {
        let (mut broker, mut wire) = start_with_queue(&[]);
        wire.bind("q", "amq.fanout");
        wire.select_confirms(1);
        for size in sizes {
            wire.write(&message(1, to_exchange("amq.fanout", "key"), properties, &noise(size)));
        }
        wire.expect_confirms(1, 1..1 + sizes.len() as u64);
        let mut wire = cycle(&mut broker, wire, end, &[]);
        for size in sizes {
            let got = wire.get("q");
            let basic::GetOk { exchange, routing_key, .. } = got.method();
            assert_eq!((exchange.as_str(), routing_key.as_str()), ("amq.fanout", "key"));
            assert_eq!(got.properties, properties);
            assert!(got.body == noise(size), "the body of {size} bytes");
        }
    }
}

#[test]
fn a_clean_stop_flags_only_what_was_delivered_and_forgets_what_was_acknowledged() {
    let (mut broker, mut wire) = start_with_queue(&[]);
    wire.fill(to_queue("q"), 0..1000);
    for _ in 0..6 {
        wire.call::<basic::GetOk>(1, basic::Get { no_ack: false, ..get("q") });
    }
    wire.write(&[method(1, ack_up_to(2)), method(1, ack(5)), method(1, requeue(4))].concat());
    wire.sync();
    // The second stop has delivered nothing, and must keep the flags of the first.
    for _ in 0..2 {
        wire = cycle(&mut broker, wire, Broker::stop, &[]);
    }
    let expected = [vec![(2, true), (3, true), (5, true)], fresh(6..1000)].concat();
    assert_eq!(wire.take_all("q"), expected);
    assert_eq!(cycle(&mut broker, wire, Broker::stop, &[]).depth("q"), 0);
}

#[test]
fn acks_sent_just_before_the_signal_count() {
    const COUNT: u64 = 30_000;
    let Spread { publisher, consumer, broker } = &mut Spread::start();
    publisher.fill(to_queue("q0"), 0..COUNT + 1);
    consumer.consume("q0");
    consumer.expect_numbers(0..COUNT + 1);
    let acks: Vec<_> = (1..=COUNT).map(|tag| method(1, ack(tag))).collect();
    consumer.write(&acks.concat());
    broker.process.signal(libc::SIGTERM);
    for wire in [publisher, consumer] {
        wire.expect_close();
    }
    broker.expect_clean_exit();
    broker.restart(&[]);
    assert_eq!(Wire::open(broker).take_all("q0"), [(COUNT, true)]);
}

#[test]
fn after_a_kill_whatever_was_delivered_is_flagged() {
    let (mut broker, mut wire) = start_with_queue(&[]);
    wire.fill(to_queue("q"), 0..100);
    // The run that is killed writes nothing of its own.
    let mut wire = cycle(&mut broker, wire, Broker::stop, &[]);
    wire.prefetch(10);
    wire.consume("q");
    assert_eq!(wire.deliveries(10), fresh(0..10));
    broker.kill();
    broker.restart(&[]);
    let mut wire = Wire::open(&broker);
    wire.fill(to_queue("q"), 100..110);
    let found = wire.take_all("q");
    assert!(found.iter().map(|(number, _)| *number).eq(0..110));
    assert!(found[..10].iter().all(|(_, redelivered)| *redelivered));
    assert_eq!(found[100..], fresh(100..110));
}

#[test]
fn of_a_mixed_backlog_only_the_persistent_messages_come_back() {
    // With the small budget the transient messages are on disk too.
    for (end, budget) in ENDS.into_iter().flat_map(|end| [(end, "1GiB"), (end, "1MiB")]) {
        let (mut broker, mut wire) = start_with_queue(&["--memory-budget", budget]);
        for start in (0..600).step_by(50) {
            let properties = if start % 100 == 0 { NO_PROPERTIES } else { PERSISTENT };
            wire.fill_with(to_queue("q"), start..start + 50, properties, 4000);
        }
        let mut wire = cycle(&mut broker, wire, end, &[]);
        wire.fill_with(to_queue("q"), 600..610, NO_PROPERTIES, 0);
        let persistent = (0..600).filter(|number| number % 100 >= 50);
        assert_eq!(wire.take_numbers("q"), persistent.chain(600..610).collect::<Vec<_>>());
    }
}

#[test]
fn a_purge_is_not_undone() {
    for end in ENDS {
        let (mut broker, mut wire) = start_with_queue(&[]);
        wire.fill(to_queue("q"), 0..2000);
        wire.call::<basic::GetOk>(1, basic::Get { no_ack: false, ..get("q") });
        assert_eq!(wire.call::<queue::PurgeOk>(1, purge("q")).message_count, 1999);
        wire.fill(to_queue("q"), 2000..2001);
        assert_eq!(cycle(&mut broker, wire, end, &[]).take_numbers("q"), [0, 2000]);
    }
}

#[test]
fn a_commit_survives_a_kill_on_every_shard_and_an_open_transaction_leaves_nothing() {
    let Spread { publisher: wire, broker, .. } = &mut Spread::start();
    wire.declare("source");
    wire.fill(to_queue("source"), 0..3);
    wire.consume("source");
    wire.expect_numbers(0..3);
    wire.call::<tx::SelectOk>(1, tx::Select {});
    let work = |tag, numbers| {
        [numbered(1, &to_exchange("amq.fanout", ""), numbers), method(1, ack(tag))].concat()
    };
    wire.write(&work(2, 500..600));
    wire.call::<tx::RollbackOk>(1, tx::Rollback {});
    wire.write(&work(1, 0..100));
    wire.call::<tx::CommitOk>(1, tx::Commit {});
    wire.write(&work(3, 100..200));
    wire.call::<channel::FlowOk>(1, channel::Flow { active: true });
    broker.kill();

    broker.restart(&[]);
    let mut wire = Wire::open(broker);
    assert_eq!(wire.take_all("source"), [(1, true), (2, true)]);
    for queue in Spread::QUEUES {
        assert_eq!(wire.take_numbers(queue), Vec::from_iter(0..100));
    }
}

/// The logs that hold `text`, once for each time that they do.
fn logs_holding(broker: &Broker, text: &str) -> Vec<String> {
    let copies = |path: &std::path::PathBuf| {
        let count = String::from_utf8_lossy(&fs::read(path).unwrap()).matches(text).count();
        vec![path.parent().unwrap().file_name().unwrap().display().to_string(); count]
    };
    segments(&data_dir(broker)).iter().flat_map(copies).collect()
}

#[test]
fn backlogs_survive_any_shard_count_and_queues_spread_over_new_shards() {
    let mut broker = Broker::with(&["--shards", "1"]);
    let mut wire = Wire::open(&broker);
    let queues: Vec<_> = (0..12).map(|index| format!("q{index}")).collect();
    for queue in &queues {
        wire.declare(queue);
        wire.bind(queue, "amq.fanout");
    }
    wire.fill(to_exchange("amq.fanout", ""), 0..200);
    let steps = [(4, ENDS[0]), (2, ENDS[1]), (6, ENDS[1]), (1, ENDS[0]), (3, ENDS[0])];
    for (step, (shards, end)) in (0..).zip(steps) {
        wire = cycle(&mut broker, wire, end, &["--shards", &shards.to_string()]);
        let marker = 7_000_000_000 + step;
        wire.fill(to_exchange("amq.fanout", ""), marker..marker + 1);
        let shard_of = |log: &String| log["log-".len()..].parse::<u64>().unwrap() % shards;
        let logs = logs_holding(&broker, &marker.to_string());
        assert_eq!(logs.iter().map(shard_of).collect::<BTreeSet<_>>(), (0..shards).collect());
    }
    let expected: Vec<_> = (0..200).chain(7_000_000_000..7_000_000_005).collect();
    for queue in &queues {
        assert_eq!(wire.take_numbers(queue), expected, "{queue}");
    }
    let mut wire = cycle(&mut broker, wire, Broker::stop, &["--shards", "5"]);
    assert!(queues.iter().all(|queue| wire.depth(queue) == 0));
}

#[test]
fn a_queue_that_changes_shard_keeps_its_flags_and_its_gaps() {
    let mut broker = Broker::with(&["--shards", "1"]);
    let mut wire = Wire::open(&broker);
    for (index, queue) in (0..).zip(Spread::QUEUES) {
        wire.declare(queue);
        wire.fill(to_queue(queue), 0..10);
        for _ in 0..3 {
            wire.call::<basic::GetOk>(1, basic::Get { no_ack: false, ..get(queue) });
        }
        wire.send(1, ack(3 * index + 2));
    }
    wire.sync();
    let mut wire = cycle(&mut broker, wire, Broker::stop, &[]);
    for queue in Spread::QUEUES {
        assert_eq!(wire.take_all(queue), [vec![(0, true), (2, true)], fresh(3..10)].concat());
    }
}

#[test]
fn fan_out_writes_a_body_once_for_each_shard() {
    let mut broker = Broker::with(&["--shards", "2"]);
    let mut wire = Wire::open(&broker);
    let queues: Vec<_> = (0..20).map(|index| format!("q{index}")).collect();
    for queue in &queues {
        wire.declare(queue);
        wire.bind(queue, "amq.fanout");
    }
    let numbers = 7_000_000_000..7_000_000_020;
    wire.fill_with(to_exchange("amq.fanout", ""), numbers.clone(), PERSISTENT, 1000);
    let mut wire = cycle(&mut broker, wire, Broker::stop, &["--shards", "2"]);
    for number in numbers.clone() {
        assert_eq!(logs_holding(&broker, &number.to_string()), ["log-0", "log-1"]);
    }
    assert!(queues.iter().all(|queue| wire.take_all(queue) == fresh(numbers.clone())));
}

#[test]
fn a_quorum_queue_keeps_confirmed_transient_messages() {
    let mut trial = Trial::under(Ordeal::Crash);
    trial.queue("q", [("x-queue-type", string("quorum"))]);
    trial.fill_with(to_queue("q"), 0..100, &encoded(&plain()), 0);
    trial.interrupt();
    trial.expect_exactly("q", 0..100);
}
