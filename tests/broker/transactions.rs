//! Transactions over publishes and acknowledgements.

use amq_protocol::protocol::{basic, channel, exchange, tx};

use crate::support::encode::*;
use crate::support::*;

fn transacted(client: &Client) -> Channel {
    let channel = client.channel();
    wait(channel.tx_select()).unwrap();
    channel
}

#[test]
fn only_committed_publishes_arrive() {
    let Session { client, channel, .. } = &Session::start();
    let tx = transacted(client);
    tx.queue("q", &["rolled back"]);
    wait(tx.tx_rollback()).unwrap();
    tx.queue("q", &["1", "2"]);
    assert_eq!(tx.depth("q"), 0);
    wait(tx.tx_commit()).unwrap();
    wait(tx.tx_commit()).unwrap();
    tx.publish("", "q", "abandoned");
    tx.close();
    assert_eq!(channel.drain("q"), ["1", "2"]);
}

#[test]
fn only_committed_acks_count() {
    let Session { client, channel, .. } = &Session::start();
    channel.queue("q", &["committed", "rolled back", "acked again", "abandoned"]);
    let tx = transacted(client);
    let tags = [(); 4].map(|()| tx.get("q").delivery_tag);
    tx.ack(tags[0], false);
    wait(tx.tx_commit()).unwrap();
    tx.ack(tags[2], true);
    wait(tx.tx_rollback()).unwrap();
    assert_eq!(tx.depth("q"), 0, "a rollback requeues nothing");
    tx.ack(tags[2], false);
    wait(tx.tx_commit()).unwrap();
    tx.ack(tags[3], false);
    tx.close();
    eventually(|| channel.depth("q"), 2);
    assert_eq!(channel.drain("q"), ["rolled back*", "abandoned*"]);
}

#[test]
fn rejects_and_room_under_the_prefetch_wait_for_the_commit() {
    let Session { client, channel, .. } = &Session::start();
    channel.queue("q", &["1", "2", "3"]);
    let tx = transacted(client);
    tx.prefetch(1);
    let mut inbox = tx.consume("q");
    inbox.expect(&["1"]);
    tx.reject(1, true);
    inbox.expect(&[]);
    wait(tx.tx_commit()).unwrap();
    inbox.expect(&["1*"]);
    tx.ack(2, false);
    inbox.expect(&[]);
    wait(tx.tx_commit()).unwrap();
    inbox.expect(&["2"]);
}

#[test]
fn a_mandatory_message_is_returned_before_its_commit_ok() {
    let broker = Broker::start();
    let mut wire = Wire::open(&broker);
    wire.call::<tx::SelectOk>(1, tx::Select {});
    wire.write(&numbered(1, &basic::Publish { mandatory: true, ..to_queue("absent") }, 0..1));
    assert_eq!(wire.call::<basic::Return>(1, tx::Commit {}).reply_code, 312);
    wire.expect::<tx::CommitOk>(1);
}

#[test]
fn a_commit_has_reached_every_shard_by_its_commit_ok() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    publisher.call::<tx::SelectOk>(1, tx::Select {});
    for round in 0..30 {
        publisher.write(&numbered(1, &to_exchange("amq.fanout", ""), round * 10..round * 10 + 10));
        publisher.sync();
        assert_eq!(Spread::QUEUES.map(|queue| consumer.depth(queue)), [round * 10; 4]);
        publisher.call::<tx::CommitOk>(1, tx::Commit {});
        assert_eq!(Spread::QUEUES.map(|queue| consumer.depth(queue)), [round * 10 + 10; 4]);
    }
    assert_eq!(consumer.drain("q3"), Vec::from_iter(0..300));
}

#[test]
fn transactions_move_messages_between_shards_exactly_once() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    publisher.fill(to_queue("q0"), 0..50);
    consumer.call::<tx::SelectOk>(1, tx::Select {});
    consumer.consume("q0");
    consumer.expect_numbers(0..50);
    for number in 0..50 {
        let step = [numbered(1, &to_queue("q3"), number..number + 1), method(1, ack(number + 1))];
        consumer.write(&step.concat());
        consumer.call::<tx::RollbackOk>(1, tx::Rollback {});
        consumer.write(&step.concat());
        consumer.call::<tx::CommitOk>(1, tx::Commit {});
    }
    consumer.close_channel(1);
    assert_eq!(publisher.depth("q0"), 0);
    assert_eq!(publisher.drain("q3"), Vec::from_iter(0..50));
}

#[test]
fn an_internal_exchange_refuses_a_publish_before_the_commit() {
    let trial = &mut Trial::start();
    let internal = exchange::Declare { internal: true, ..new_exchange("x", "fanout") };
    trial.call::<exchange::DeclareOk>(1, internal);
    trial.call::<tx::SelectOk>(1, tx::Select {});
    trial.write(&numbered(1, &to_exchange("x", ""), 0..1));
    assert_eq!(cause(&trial.expect::<channel::Close>(1)), (403, 60, 40));
}

#[test]
fn a_commit_that_misses_an_exchange_publishes_nothing() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    publisher.call::<exchange::DeclareOk>(1, new_exchange("x", "fanout"));
    publisher.call::<tx::SelectOk>(1, tx::Select {});
    publisher.write(&numbered(1, &to_queue("q0"), 0..1));
    publisher.write(&numbered(1, &to_exchange("x", ""), 1..2));
    publisher.call::<exchange::DeleteOk>(1, delete_exchange("x"));
    assert_eq!(cause(&publisher.call::<channel::Close>(1, tx::Commit {})), (404, 90, 20));
    assert_eq!(consumer.depth("q0"), 0);
}
