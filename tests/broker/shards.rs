//! What clients rely on holds when publisher, queue and consumer are on different shards.
//!
//! In a [`Spread`], `q0` is on neither the publisher's shard nor the consumer's.

use amq_protocol::protocol::{basic, channel, exchange, queue};
use lapin::options::QueueDeclareOptions;

use crate::support::encode::*;
use crate::support::*;

/// Races are tried this often.
const ROUNDS: u64 = 50;

#[test]
fn a_client_library_sees_the_same_in_every_placement() {
    let broker = Broker::with(&["--move-connections", "false"]);
    // An exclusive or auto-delete queue lives on the shard of the connection that declared it.
    let home = Client::on_shard(&broker, 0);
    for (publisher_shard, consumer_shard) in [(0, 0), (1, 0), (0, 1), (1, 1), (1, 2)] {
        home.channel().declare_with("q", QueueDeclareOptions::durable().auto_delete()).unwrap();
        let publisher = Client::on_shard(&broker, publisher_shard);
        let consumer = Client::on_shard(&broker, consumer_shard);
        let (sending, taking) = (publisher.confirming(), consumer.channel());
        sending.bind("q", "amq.topic", "a.*", table([]));
        for body in ["1", "2", "3", "4", "5"] {
            sending.publish("amq.topic", "a.b", body);
        }
        assert_eq!(text(&taking.get("q")), "1");
        taking.prefetch(2);
        let mut inbox = taking.consume("q");
        inbox.expect(&["2", "3"]);
        taking.reject(2, true);
        inbox.expect(&["2*"]);
        taking.ack(4, true);
        inbox.expect(&["4", "5"]);
        taking.cancel(&inbox);
        eventually(|| publisher.find_queue("q"), 404);
    }
}

#[test]
fn a_channels_publishes_reach_each_queue_in_order_by_any_route() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    consumer.consume("q0");
    let routes = [to_queue("q0"), to_exchange("amq.fanout", "")];
    for number in 0..4000_u64 {
        // Every so often a body is large enough to take another path through the broker.
        let width = if number % 97 == 0 { 40_000 } else { 1 };
        let body = "0".repeat(width) + &number.to_string();
        publisher.write(&message(
            1,
            routes[number as usize % 2].clone(),
            PERSISTENT,
            body.as_ref(),
        ));
    }
    consumer.expect_numbers(0..4000);
    consumer.consume("q3");
    consumer.expect_numbers((1..4000).step_by(2));
}

#[test]
fn get_purge_declare_and_delete_see_the_channels_earlier_publishes() {
    let Spread { publisher, .. } = &mut Spread::start();
    let three = numbered(1, &to_queue("q0"), 0..3);
    for _ in 0..ROUNDS {
        let requests =
            [method(1, get("q0")), method(1, passive_queue("q0")), method(1, purge("q0"))];
        publisher.write(&requests.map(|request| [three.clone(), request].concat()).concat());
        assert_eq!(publisher.expect::<basic::GetOk>(1).message_count, 2);
        assert_eq!(publisher.expect::<queue::DeclareOk>(1).message_count, 5);
        assert_eq!(publisher.expect::<queue::PurgeOk>(1).message_count, 8);
    }
    publisher.write(&[three, method(1, delete_queue("q0"))].concat());
    assert_eq!(publisher.expect::<queue::DeleteOk>(1).message_count, 3);
}

#[test]
fn replies_from_different_shards_keep_the_order_of_their_requests() {
    let Spread { consumer, .. } = &mut Spread::start();
    let requests = Spread::QUEUES.map(|queue| {
        [method(1, passive_queue(queue)), method(1, basic::Qos::default()), method(1, get(queue))]
    });
    consumer.write(&requests.concat().concat().repeat(ROUNDS as usize));
    for queue in Spread::QUEUES.repeat(ROUNDS as usize) {
        assert_eq!(consumer.expect::<queue::DeclareOk>(1).queue.as_str(), queue);
        consumer.expect::<basic::QosOk>(1);
        consumer.expect::<basic::GetEmpty>(1);
    }
}

#[test]
fn deliveries_come_only_between_consume_ok_and_cancel_ok() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    for no_ack in [false, true] {
        let mut delivered = 0;
        for round in 0..ROUNDS {
            publisher.write(&numbered(1, &to_queue("q0"), round * 100..round * 100 + 100));
            consumer.call::<basic::ConsumeOk>(1, basic::Consume { no_ack, ..consume("q0") });
            consumer.send(1, cancel("q0"));
            let mut next = consumer.next();
            while next.find::<basic::Deliver>().is_some() {
                assert_eq!(next.number(), delivered, "nothing is lost around a cancel");
                delivered += 1;
                next = consumer.next();
            }
            next.method::<basic::CancelOk>();
            consumer.sync();
        }
        let left = ROUNDS * 100 - delivered;
        eventually(|| publisher.depth("q0"), left);
        publisher.call::<queue::PurgeOk>(1, purge("q0"));
    }
}

#[test]
fn unacknowledged_messages_are_back_before_close_ok() {
    let Spread { publisher, broker, .. } = &mut Spread::start();
    publisher.fill(to_exchange("amq.fanout", ""), 0..100);
    for round in 0..ROUNDS {
        let mut consumer = Wire::on_shard(broker, 2);
        for queue in Spread::QUEUES {
            consumer.send(1, basic::Consume { nowait: true, ..consume(queue) });
        }
        // The rest are still on their way.
        consumer.delivery();
        if round % 2 == 0 {
            consumer.close_channel(1);
        } else {
            consumer.close();
        }
        for queue in Spread::QUEUES {
            let state: queue::DeclareOk = publisher.call(1, passive_queue(queue));
            assert_eq!((state.message_count, state.consumer_count), (100, 0));
        }
    }
    assert_eq!(publisher.drain("q0"), Vec::from_iter(0..100));
}

#[test]
fn publishes_and_acks_just_before_a_close_are_kept() {
    let Spread { publisher, broker, .. } = &mut Spread::start();
    for round in 1..=ROUNDS {
        publisher.fill(to_queue("q0"), 0..5);
        let mut wire = Wire::on_shard(broker, 2);
        wire.consume("q0");
        wire.expect_numbers(0..5);
        wire.write(&[method(1, ack_up_to(5)), numbered(1, &to_queue("q3"), 0..5)].concat());
        wire.close();
        assert_eq!(publisher.depth("q0"), 0);
        eventually(|| publisher.depth("q3"), round * 5);
    }
}

#[test]
fn a_channel_error_returns_its_messages() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    publisher.fill(to_queue("q0"), 0..5);
    consumer.consume("q0");
    consumer.expect_numbers(0..5);
    consumer.send(1, ack(2));
    consumer.call::<channel::Close>(1, ack(2));
    consumer.send(1, channel::CloseOk {});
    eventually(|| publisher.depth("q0"), 4);
    assert_eq!(publisher.drain("q0"), [0, 2, 3, 4]);
}

#[test]
fn one_settlement_may_cover_the_queues_of_every_shard() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    publisher.fill(to_exchange("amq.fanout", ""), 0..4);
    for _ in 0..3 {
        for queue in Spread::QUEUES {
            consumer.call::<basic::GetOk>(1, basic::Get { no_ack: false, ..get(queue) });
        }
    }
    consumer.send(1, ack_up_to(4));
    consumer.send(1, basic::Nack { delivery_tag: 8, multiple: true, requeue: true });
    for queue in Spread::QUEUES {
        assert_eq!(consumer.drain(queue), [1, 3]);
    }
    consumer.call::<basic::RecoverOk>(1, basic::Recover { requeue: true });
    for queue in Spread::QUEUES {
        assert_eq!(consumer.drain(queue), [2]);
    }
}

#[test]
fn messages_requeued_from_several_shards_fall_back_in_line() {
    let Spread { publisher, consumer, broker } = &mut Spread::start();
    publisher.fill(to_queue("q0"), 0..40);
    let mut holders = [0, 1, 3].map(|shard| Wire::on_shard(broker, shard));
    for _ in 0..10 {
        for holder in &mut holders {
            holder.call::<basic::GetOk>(1, basic::Get { no_ack: false, ..get("q0") });
        }
    }
    let [rejecting, closing, vanishing] = &mut holders;
    vanishing.socket().shutdown(std::net::Shutdown::Both).unwrap();
    (1..=10).rev().for_each(|tag| rejecting.send(1, requeue(tag)));
    closing.close_channel(1);
    eventually(|| consumer.depth("q0"), 40);
    consumer.consume("q0");
    for expected in 0..40 {
        let (deliver, number) = consumer.delivery();
        assert_eq!((number, deliver.redelivered), (expected, expected < 30));
    }
}

#[test]
fn a_change_of_topology_is_on_every_shard_by_its_ok() {
    let Spread { consumer: admin, broker, .. } = &mut Spread::start();
    let mut publishers = [0, 1, 2, 3].map(|shard| Wire::on_shard(broker, shard));
    for round in 0..ROUNDS {
        let name = &format!("round {round}");
        let mandatory = basic::Publish { mandatory: true, ..to_exchange(name, "") };
        admin.call::<exchange::DeclareOk>(1, new_exchange(name, "fanout"));
        admin.declare(name);
        admin.bind(name, name);
        for publisher in &mut publishers {
            publisher.write(&numbered(1, &mandatory, 0..1));
        }
        for publisher in &mut publishers {
            assert_ne!(publisher.depth(name), 0);
        }
        assert_eq!(admin.call::<queue::DeleteOk>(1, delete_queue(name)).message_count, 4);
        for publisher in &mut publishers {
            publisher.write(&numbered(1, &mandatory, 0..1));
            publisher.expect::<basic::Return>(1);
        }
    }
}

#[test]
fn shards_that_declare_one_name_at_once_get_one_queue() {
    let broker = Broker::with(&["--move-connections", "false"]);
    let mut wires = [0, 1, 2, 3].map(|shard| Wire::on_shard(&broker, shard));
    for round in 0..ROUNDS {
        let name = &format!("round {round}");
        let bytes = [method(1, durable_queue(name)), numbered(1, &to_queue(name), 0..1)].concat();
        wires.iter_mut().for_each(|wire| wire.write(&bytes));
        for wire in &mut wires {
            wire.expect::<queue::DeclareOk>(1);
        }
        eventually(|| wires[0].depth(name), 4);
    }
}

#[test]
fn a_cancel_notice_follows_the_last_delivery_and_frees_the_tag() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    consumer.consume("q0");
    publisher.write(&numbered(1, &to_queue("q0"), 0..500));
    publisher.call::<queue::DeleteOk>(1, delete_queue("q0"));
    let notice: basic::Cancel = consumer.expect_among_deliveries();
    assert_eq!((notice.consumer_tag.as_str(), notice.nowait), ("q0", true));
    consumer.send(1, ack_up_to(0));
    consumer.expect_silence();
    consumer.call::<basic::ConsumeOk>(1, basic::Consume { queue: "q3".into(), ..consume("q0") });
}

/// With connection moves on, traffic like this draws both connections from shard to shard.
#[test]
fn connections_that_follow_their_queues_lose_nothing() {
    const BURST: u64 = 500;
    let broker = Broker::start();
    let [mut publisher, mut consumer] = [1, 2].map(|shard| Wire::on_shard(&broker, shard));
    Spread::QUEUES.iter().for_each(|queue| publisher.declare(queue));
    publisher.select_confirms(1);
    consumer.prefetch(100);
    Spread::QUEUES.iter().for_each(|queue| consumer.consume(queue));
    let mut next = 1;
    for queue in ["q0", "q3", "q1"].into_iter().flat_map(|queue| [queue; 20]) {
        publisher.write(&numbered(1, &to_queue(queue), next..next + BURST));
        for expected in next..next + BURST {
            let (deliver, number) = consumer.delivery();
            assert_eq!((number, deliver.delivery_tag), (expected, expected));
            assert!(!deliver.redelivered);
            consumer.send(1, ack(expected));
        }
        publisher.expect_confirms(1, next..next + BURST);
        next += BURST;
    }
    consumer.close();
    assert_eq!(Spread::QUEUES.map(|queue| publisher.depth(queue)), [0; 4]);
}
