//! Moving a queue to another shard while it is in use.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use amq_protocol::protocol::{basic, queue};
use serde_json::json;

use crate::support::encode::*;
use crate::support::*;

under_each_ordeal!(a_queue_takes_all_that_it_holds_along);

fn relocate(http: &Http, queue: &str, shard: u16) -> u16 {
    http.call("PUT", &format!("/api/queues/%2F/{queue}/shard"), json!({"shard": shard})).0
}

fn shard_of(broker: &Broker, queue: &str) -> u64 {
    Http::guest(broker).get(&format!("/api/queues/%2F/{queue}"))["shard"].as_u64().unwrap()
}

fn a_queue_takes_all_that_it_holds_along(trial: &mut Trial) {
    let window = ("x-deduplication-window", HOUR_MS.into());
    trial.mortal_queue([("x-max-priority", 1.into()), window]);
    let with_id = |n: u64| plain().with_message_id(n.to_string().into());
    trial.put_with(to_queue("q"), 0..3 * MANY, with_id);
    trial.take("q", 10);
    let mut holder = Wire::open(&trial.broker);
    holder.prefetch(2);
    holder.consume("q");
    holder.expect_numbers(10..12);

    let target = (shard_of(&trial.broker, "q") as u16 + 1) % 4;
    assert_eq!(relocate(&Http::guest(&trial.broker), "q", target), 204);
    assert_eq!(shard_of(&trial.broker, "q"), u64::from(target));
    holder.send(1, ack(1));
    holder.send(1, basic::Reject { delivery_tag: 2, requeue: false });
    holder.expect_numbers(12..14);
    holder.close();
    trial.await_depth("dead", 1);
    trial.interrupt();
    trial.put_with(to_queue("q"), 3 * MANY - 1..3 * MANY + 1, with_id);
    trial.expect_exactly("q", 12..3 * MANY + 1);
}

#[test]
fn traffic_keeps_its_order_while_its_queues_move_about() {
    const ROUNDS: u64 = 40;
    const EACH: u64 = 250;
    let Spread { mut publisher, mut consumer, broker } = Spread::on(Broker::start());
    consumer.prefetch(50);
    consumer.consume("q0");
    let is_done = AtomicBool::new(false);
    let http = Http::guest(&broker);
    thread::scope(|scope| {
        scope.spawn(|| {
            for step in (0..).take_while(|step| *step < 8 || !is_done.load(Ordering::Relaxed)) {
                assert_eq!(relocate(&http, ["q0", "q0", "q3"][step % 3], step as u16 % 4), 204);
            }
        });
        scope.spawn(|| {
            for round in 0..ROUNDS {
                publisher.fill(to_exchange("amq.fanout", ""), round * EACH..(round + 1) * EACH);
            }
        });
        for number in 0..ROUNDS * EACH {
            let (deliver, got) = consumer.delivery();
            assert_eq!((got, deliver.redelivered), (number, false));
            consumer.send(1, ack(deliver.delivery_tag));
        }
        is_done.store(true, Ordering::Relaxed);
    });
    consumer.close();
    assert_eq!(publisher.depth("q0"), 0);
    publisher.prefetch(0);
    publisher.consume("q3");
    publisher.expect_numbers(0..ROUNDS * EACH);
}

#[test]
fn a_moved_queue_can_be_deleted_and_a_wrong_shard_is_refused() {
    let Spread { mut publisher, mut consumer, broker } = Spread::start();
    let http = Http::guest(&broker);
    consumer.consume("q0");
    assert_eq!([4, 0, 3].map(|shard| relocate(&http, "q0", shard)), [400, 204, 204]);
    publisher.call::<queue::DeleteOk>(1, delete_queue("q0"));
    consumer.expect::<basic::Cancel>(1);
    assert_eq!(relocate(&http, "q0", 1), 404);
}

#[test]
fn a_move_lasts_until_the_number_of_shards_changes() {
    let Spread { mut broker, .. } = Spread::start();
    for queue in ["q1", "q2", "q3"] {
        assert_eq!(relocate(&Http::guest(&broker), queue, 0), 204);
    }
    for (shards, on_the_first) in [("4", 4), ("4", 4), ("2", 2)] {
        broker.kill();
        broker.restart(&["--shards", shards]);
        let stayed = Spread::QUEUES.iter().filter(|queue| shard_of(&broker, queue) == 0);
        assert_eq!(stayed.count(), on_the_first);
    }
}

/// The server is drawn to `q0` only once its replies go there too.
#[test]
fn a_requester_its_reply_queue_and_the_server_gather_at_the_request_queue() {
    const REPLY_TO: &str = "amq.rabbitmq.reply-to";
    let Spread { publisher: requester, consumer: server, broker } =
        &mut Spread::on(Broker::start());
    requester.call::<basic::ConsumeOk>(1, basic::Consume { no_ack: true, ..consume(REPLY_TO) });
    server.call::<basic::ConsumeOk>(1, basic::Consume { no_ack: true, ..consume("q0") });
    let request = encoded(&plain().with_reply_to(REPLY_TO.into()));
    let (mut next, mut address) = (0, String::new());
    let shards_after_a_round = || {
        requester.write(&message(1, to_queue("q0"), &request, b"0").repeat(20));
        for _ in 0..20 {
            address = server.next().parsed().reply_to().as_ref().unwrap().to_string();
        }
        server.write(&numbered(1, &to_queue(&address), next..next + 20));
        requester.expect_numbers(next..next + 20);
        next += 20;
        let connections = Http::guest(broker).get("/api/connections");
        Vec::from_iter(connections.as_array().unwrap().iter().map(|it| it["shard"].as_u64()))
    };
    eventually(shards_after_a_round, vec![Some(0); 2]);

    requester.call::<basic::CancelOk>(1, cancel(REPLY_TO));
    server.write(&numbered(1, &basic::Publish { mandatory: true, ..to_queue(&address) }, 0..1));
    assert_eq!(server.expect::<basic::Return>(1).reply_code, 312);
}
