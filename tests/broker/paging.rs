//! Backlogs that are many times the memory budget.

use std::fs;

use amq_protocol::protocol::{basic, queue};
use serde_json::json;

use crate::support::encode::*;
use crate::support::*;

const BODY_BYTES: usize = 16_000;
/// Sixteen times the budget.
const COUNT: u64 = 1000;

fn start() -> (Broker, Wire) {
    // Freed memory that the allocator keeps would pass for held, the more so on a busy host.
    let broker = Broker::custom(|command, _| {
        command.args(["--shards", "2", "--memory-budget", "1MiB"]).env("MIMALLOC_PURGE_DELAY", "0")
    });
    let mut wire = Wire::open(&broker);
    wire.declare("q");
    (broker, wire)
}

/// Waits until the disk has most of `count` messages.
fn expect_paged_out(broker: &Broker, count: u64) {
    let least_bytes = count * BODY_BYTES as u64 * 3 / 4;
    poll("paging", || (disk_bytes(&data_dir(broker)) > least_bytes).then_some(()));
}

#[test]
fn a_backlog_far_over_the_budget_is_not_held_in_memory() {
    const ROUNDS: u64 = 12;
    for properties in [NO_PROPERTIES, PERSISTENT] {
        let (broker, mut wire) = start();
        for start in (0..ROUNDS).map(|round| round * COUNT) {
            wire.fill_with(to_queue("q"), start..start + COUNT, properties, BODY_BYTES);
        }
        let half_bytes = ROUNDS * COUNT * BODY_BYTES as u64 / 2;
        assert!(heap_bytes(&broker) < half_bytes, "{} bytes", heap_bytes(&broker));
        assert_eq!(wire.take_all("q"), fresh(0..ROUNDS * COUNT));
    }
}

#[test]
fn what_a_consumer_never_acknowledges_is_paged_out_and_comes_back_in_order() {
    for properties in [NO_PROPERTIES, PERSISTENT] {
        let (broker, mut publisher) = start();
        let mut consumer = Wire::open(&broker);
        consumer.consume("q");
        // A few at a time, so that no ready message needs paging.
        for start in (0..COUNT).step_by(10) {
            publisher.fill_with(to_queue("q"), start..start + 10, properties, BODY_BYTES);
            consumer.expect_numbers(start..start + 10);
        }
        expect_paged_out(&broker, COUNT);
        (1..=COUNT).step_by(3).for_each(|tag| consumer.send(1, ack(tag)));
        consumer.close();
        publisher.fill(to_queue("q"), COUNT..COUNT + 5);
        let returned = (0..COUNT).filter(|number| number % 3 != 0).map(|number| (number, true));
        assert_eq!(publisher.take_all("q"), [returned.collect(), fresh(COUNT..COUNT + 5)].concat());
    }
}

#[test]
fn paged_out_messages_can_be_requeued_again_and_again() {
    let (broker, mut wire) = start();
    wire.fill_with(to_queue("q"), 0..COUNT, NO_PROPERTIES, BODY_BYTES);
    wire.prefetch(400);
    wire.consume("q");
    assert_eq!(wire.deliveries(400), fresh(0..400));
    expect_paged_out(&broker, COUNT);
    for _ in 0..3 {
        wire.send(1, basic::Nack { delivery_tag: 0, multiple: true, requeue: true });
        assert_eq!(wire.deliveries(400), Vec::from_iter((0..400).map(|number| (number, true))));
    }
    wire.send(1, ack_up_to(0));
    assert_eq!(wire.deliveries(400), fresh(400..800));
}

#[test]
fn get_and_purge_work_on_a_paged_out_backlog() {
    for properties in [NO_PROPERTIES, PERSISTENT] {
        let (broker, mut wire) = start();
        wire.fill_with(to_queue("q"), 0..COUNT, properties, BODY_BYTES);
        expect_paged_out(&broker, COUNT);
        for number in 0..100 {
            let got = wire.get("q");
            assert_eq!(got.method::<basic::GetOk>().message_count as u64, COUNT - 1 - number);
            assert!(got.body == padded(number, BODY_BYTES), "the body of {number}");
        }
        wire.call::<basic::GetOk>(1, basic::Get { no_ack: false, ..get("q") });
        assert_eq!(wire.call::<queue::PurgeOk>(1, purge("q")).message_count as u64, COUNT - 101);
        wire.call::<basic::GetEmpty>(1, get("q"));
        wire.fill_with(to_queue("q"), COUNT..COUNT + 100, properties, BODY_BYTES);
        wire.send(1, requeue(101));
        assert_eq!(wire.take_all("q"), [vec![(100, true)], fresh(COUNT..COUNT + 100)].concat());
    }
}

#[test]
fn a_transient_fan_out_is_paged_out_once_for_each_shard() {
    let (mut broker, mut wire) = start();
    let queues: Vec<_> = (0..20).map(|index| format!("q{index}")).collect();
    for queue in &queues {
        wire.declare(queue);
        wire.bind(queue, "amq.fanout");
    }
    wire.fill_with(to_exchange("amq.fanout", ""), 0..COUNT, NO_PROPERTIES, BODY_BYTES);
    expect_paged_out(&broker, 2 * COUNT);
    assert_eq!(wire.take_all("q7"), fresh(0..COUNT));
    broker.kill();
    // Room is set aside ahead of the writing.
    let most_bytes = 2 * 3 * COUNT * BODY_BYTES as u64;
    let used_bytes = disk_bytes(&data_dir(&broker));
    assert!(used_bytes < most_bytes, "{used_bytes} bytes");
}

#[test]
fn a_consumer_with_no_room_does_not_keep_the_disk_busy() {
    let (broker, mut wire) = start();
    // Reading one ahead is enough to exceed the budget.
    wire.fill_with(to_queue("q"), 0..3, PERSISTENT, 2 << 20);
    wire.prefetch(1);
    wire.consume("q");
    wire.expect_numbers([0]);
    let read_bytes = || {
        let counts = fs::read_to_string(format!("/proc/{}/io", broker.process.id())).unwrap();
        counts.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    let before = read_bytes();
    (0..4).for_each(|_| wire.expect_silence());
    assert!(read_bytes() - before < 8 << 20, "it read {} bytes", read_bytes() - before);
    for number in 1..3 {
        wire.send(1, ack(number));
        wire.expect_numbers([number]);
    }
}

#[test]
fn messages_over_the_budget_reach_a_consumer_that_borrows_its_credit_from_another_shard() {
    let broker = Broker::with(&["--memory-budget", "1MiB", "--move-connections", "false"]);
    let mut wire = Wire::on_shard(&broker, 1);
    wire.declare("q");
    wire.fill_with(to_queue("q"), 0..3, PERSISTENT, 30 << 20);
    wire.channel_prefetch(1);
    wire.consume("q");
    for number in 0..3 {
        wire.expect_numbers([number]);
        wire.send(1, ack(number + 1));
    }
}

#[test]
fn many_requeued_messages_leave_nothing_in_memory_and_keep_their_order() {
    const MANY: u64 = 20_000;
    for properties in [NO_PROPERTIES, PERSISTENT] {
        let (broker, mut wire) = start();
        let (http, mut consumer) = (Http::guest(&broker), Wire::open(&broker));
        wire.fill_with(to_queue("q"), 0..MANY, properties, 0);
        let mut holder = Wire::open(&broker);
        holder.send(1, basic::Get { no_ack: false, ..get("q") });
        assert_eq!(holder.next().number(), 0);
        consumer.consume("q");
        consumer.expect_numbers(1..MANY);
        (1..MANY).step_by(10).for_each(|tag| consumer.send(1, ack(tag)));
        consumer.close();
        wire.fill(to_queue("q"), MANY..MANY + 5);

        let returned: Vec<_> = (1..MANY).filter(|it| it % 10 != 1).map(|it| (it, true)).collect();
        let held_bytes = || http.get("/api/nodes")[0]["mem_messages"].as_u64().unwrap();
        eventually(|| http.get("/api/queues/%2F/q")["messages_ready"].as_u64(), Some(18_004));
        poll("the page-out", || (held_bytes() < 100_000).then_some(()));
        let peek = json!({"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"});
        assert_eq!(http.ok("POST", "/api/queues/%2F/q/get", peek)[0]["redelivered"], true);
        assert_eq!(wire.take_all("q"), [returned, fresh(MANY..MANY + 5)].concat());
        holder.close();
        assert_eq!(wire.get("q").number(), 0);
    }
}
