//! One channel-wide prefetch, shared by queues on several shards.

use std::collections::HashMap;

use amq_protocol::protocol::{basic, channel, queue};

use crate::support::encode::*;
use crate::support::*;

/// The consumer takes from all four queues, which are empty, under a channel-wide `limit`.
fn consuming_all(limit: u16) -> Spread {
    let mut spread = Spread::start();
    spread.consumer.channel_prefetch(limit);
    Spread::QUEUES.iter().for_each(|queue| spread.consumer.consume(queue));
    spread
}

/// Awaits `count` deliveries and no more, and returns the last one's tag.
#[track_caller]
fn take_exactly(consumer: &mut Wire, count: usize) -> u64 {
    let mut tag = 0;
    for _ in 0..count {
        tag = consumer.delivery().0.delivery_tag;
    }
    consumer.expect_silence();
    tag
}

#[test]
fn the_window_is_always_filled_and_never_exceeded() {
    const EACH: u64 = 150;
    for limit in [1, 3, 10] {
        let Spread { publisher, consumer, .. } = &mut consuming_all(limit);
        publisher.fill(to_exchange("amq.fanout", ""), 0..EACH);
        let mut random = fastrand::Rng::with_seed(limit.into());
        let (mut held, mut next, mut left) = (Vec::new(), HashMap::new(), 4 * EACH);
        while left > 0 {
            while held.len() < limit.into() && left > 0 {
                let (deliver, number) = consumer.delivery();
                let expected = next.entry(deliver.consumer_tag).or_insert(0);
                assert_eq!(number, *expected);
                *expected += 1;
                held.push(deliver.delivery_tag);
                left -= 1;
            }
            // Fails on a delivery beyond the limit.
            consumer.depth(random.choice(Spread::QUEUES).unwrap());
            for _ in 0..random.usize(1..=held.len()) {
                consumer.send(1, ack(held.swap_remove(random.usize(..held.len()))));
            }
        }
        consumer.expect_silence();
    }
}

#[test]
fn empty_queues_do_not_hoard_the_window() {
    for limit in [1, 6] {
        let Spread { publisher, consumer, .. } = &mut consuming_all(limit);
        for queue in ["q3", "q0", "q2", "q1", "q0", "q3"] {
            publisher.fill(to_queue(queue), 0..limit.into());
            consumer.expect_numbers(0..limit.into());
            consumer.send(1, ack_up_to(0));
        }
    }
}

#[test]
fn a_busy_queue_does_not_starve_the_others() {
    const BACKLOG: u64 = 2000;
    for (busy, quiet) in [("q2", "q0"), ("q0", "q3")] {
        let Spread { publisher, consumer, .. } = &mut consuming_all(1);
        publisher.fill(to_queue(busy), 0..BACKLOG);
        publisher.fill(to_queue(quiet), 0..1);
        let served = (0..BACKLOG).any(|_| {
            let (deliver, _) = consumer.delivery();
            consumer.send(1, ack(deliver.delivery_tag));
            deliver.consumer_tag.as_str() == quiet
        });
        assert!(served, "{quiet} waited for all of {busy}");
    }
}

#[test]
fn the_limit_may_be_set_lowered_raised_and_lifted_while_consuming() {
    let Spread { publisher, consumer, .. } = &mut consuming_all(0);
    consumer.channel_prefetch(20);
    consumer.channel_prefetch(2);
    publisher.fill(to_exchange("amq.fanout", ""), 0..10);
    take_exactly(consumer, 2);

    let change = |consumer: &mut Wire, prefetch_count, more: usize| {
        consumer.send(1, basic::Qos { prefetch_count, global: true });
        let replies = (0..=more).filter(|_| consumer.next().find::<basic::QosOk>().is_some());
        assert_eq!(replies.count(), 1);
        consumer.expect_silence();
    };
    change(consumer, 5, 3);
    change(consumer, 3, 0);
    consumer.send(1, ack_up_to(2));
    take_exactly(consumer, 0);
    consumer.send(1, ack(3));
    take_exactly(consumer, 1);
    change(consumer, 0, 34);
}

#[test]
fn a_cancelled_consumer_or_a_deleted_queue_gives_its_share_back() {
    let Spread { publisher, consumer, .. } = &mut consuming_all(4);
    publisher.fill(to_exchange("amq.fanout", ""), 0..1);
    let last = take_exactly(consumer, 4);
    consumer.call::<basic::CancelOk>(1, cancel("q0"));
    publisher.call::<queue::DeleteOk>(1, delete_queue("q3"));
    consumer.expect::<basic::Cancel>(1);

    publisher.fill(to_queue("q1"), 0..10);
    take_exactly(consumer, 0);
    consumer.send(1, ack_up_to(last));
    take_exactly(consumer, 4);
}

#[test]
fn requeued_messages_make_room() {
    let Spread { publisher, consumer, .. } = &mut consuming_all(3);
    publisher.fill(to_exchange("amq.fanout", ""), 0..5);
    let last = take_exactly(consumer, 3);
    consumer.send(1, requeue(last));
    let last = take_exactly(consumer, 1);
    consumer.send(1, basic::Nack { delivery_tag: last, multiple: true, requeue: true });
    take_exactly(consumer, 3);
}

#[test]
fn both_kinds_of_prefetch_hold_together() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    consumer.prefetch(2);
    consumer.channel_prefetch(3);
    consumer.consume("q0");
    consumer.consume("q3");
    publisher.fill(to_queue("q0"), 0..10);
    take_exactly(consumer, 2);
    publisher.fill(to_queue("q3"), 0..10);
    take_exactly(consumer, 1);
}

#[test]
fn gets_automatic_acks_and_other_channels_are_outside_the_window() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    publisher.fill(to_exchange("amq.fanout", ""), 0..3);
    consumer.channel_prefetch(1);
    consumer.call::<basic::GetOk>(1, basic::Get { no_ack: false, ..get("q1") });
    consumer.call::<basic::ConsumeOk>(1, basic::Consume { no_ack: true, ..consume("q3") });
    take_exactly(consumer, 3);
    consumer.consume("q0");
    take_exactly(consumer, 1);
    consumer.send(1, ack(1));
    take_exactly(consumer, 0);
    consumer.open_channel(2);
    consumer.call::<basic::ConsumeOk>(2, consume("q2"));
    take_exactly(consumer, 3);
}

#[test]
fn a_closing_channel_lends_nothing_after_its_connection_moves() {
    let Spread { publisher, consumer, .. } = &mut Spread::on(Broker::start());
    consumer.channel_prefetch(1);
    Spread::QUEUES.iter().for_each(|queue| consumer.consume(queue));
    publisher.fill(to_exchange("amq.fanout", ""), 0..2);
    take_exactly(consumer, 1);
    // The channel fails with its window lent to one queue, while the others wait their turn.
    consumer.write(&[method(1, ack(1)), method(1, ack(9))].concat());
    consumer.expect::<channel::Close>(1);

    consumer.fill(to_queue("q0"), 0..200);
    consumer.send(1, channel::CloseOk {});
    consumer.open_channel(1);
    assert_eq!(Spread::QUEUES.map(|queue| consumer.depth(queue)).iter().sum::<u64>(), 207);
}

#[test]
fn a_queue_drops_only_what_the_window_has_no_room_for() {
    for name in ["x-message-ttl", "x-max-length"] {
        let trial = &mut Trial::start();
        trial.mortal_queue([(name, 0.into())]);
        let mut consumer = Wire::open(&trial.broker);
        consumer.channel_prefetch(3);
        consumer.consume("q");
        trial.put("q", 0..1);
        consumer.expect_numbers(0..1);
        trial.put("q", 1..3);
        consumer.expect_numbers(1..3);
        trial.put("q", 3..5);
        trial.expect_exactly("dead", 3..5);
        consumer.expect_silence();
    }
}

#[test]
fn a_queue_drops_nothing_while_the_window_is_only_lent_to_another() {
    let trial = &mut Trial::start();
    let mut consumer = Wire::open(&trial.broker);
    consumer.channel_prefetch(1000);
    for queue in ["one", "two", "three"] {
        trial.queue(queue, [("x-message-ttl", 0.into())]);
        trial.bind(queue, "amq.fanout");
        consumer.consume(queue);
    }
    for number in 0..20 {
        trial.put_with(to_exchange("amq.fanout", ""), number..number + 1, |_| plain());
        consumer.expect_numbers([number; 3]);
    }
}
