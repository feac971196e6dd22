//! Publisher confirms.

use amq_protocol::protocol::{basic, channel, queue};
use lapin::Confirmation;
use lapin::options::BasicPublishOptions;

use crate::support::encode::*;
use crate::support::*;

#[test]
fn an_unroutable_mandatory_message_is_returned_and_then_confirmed() {
    let Session { channel, .. } = &Session::start();
    let options = BasicPublishOptions { mandatory: true, immediate: false };
    let sent = channel.basic_publish("".into(), "absent".into(), options, b"m", Default::default());
    let Confirmation::Ack(Some(returned)) = wait(wait(sent).unwrap()).unwrap() else {
        panic!("no return came before an ack");
    };
    assert_eq!((returned.reply_code, text(&returned)), (312, "m".into()));
}

#[test]
fn each_channel_counts_from_its_first_select() {
    let Spread { publisher, .. } = &mut Spread::start();
    publisher.write(&numbered(1, &to_queue("q0"), 0..5));
    publisher.open_channel(2);
    for (channel, numbers) in [(1, 1..4), (2, 1..3), (1, 4..6)] {
        publisher.select_confirms(channel);
        publisher.write(&numbered(channel, &to_queue("q0"), numbers.clone()));
        publisher.expect_confirms(channel, numbers);
    }
    publisher.expect_silence();
}

#[test]
fn each_publish_is_confirmed_once_wherever_it_went() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    let routes =
        [to_queue("q0"), to_queue("q1"), to_queue("absent"), to_exchange("amq.fanout", "")];
    publisher.select_confirms(1);
    for number in 0..2000 {
        publisher.write(&numbered(1, &routes[number as usize % 4], number..number + 1));
    }
    publisher.expect_confirms(1, 1..2001);
    assert_eq!(Spread::QUEUES.map(|queue| consumer.depth(queue)), [1000, 1000, 500, 500]);
    publisher.expect_silence();
}

#[test]
fn a_fan_out_is_confirmed_only_once_every_queue_has_it() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    publisher.select_confirms(1);
    for number in 1..100 {
        publisher.write(&numbered(1, &to_exchange("amq.fanout", ""), number..number + 1));
        publisher.expect_confirms(1, number..number + 1);
        assert_eq!(Spread::QUEUES.map(|queue| consumer.depth(queue)), [number; 4]);
    }
}

#[test]
fn confirms_keep_coming_while_their_queues_are_deleted() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    publisher.select_confirms(1);
    for (round, queue) in (0..).zip(Spread::QUEUES) {
        let numbers = 1 + round * 500..1 + (round + 1) * 500;
        publisher.write(&numbered(1, &to_exchange("amq.fanout", ""), numbers.clone()));
        consumer.call::<queue::DeleteOk>(1, delete_queue(queue));
        publisher.expect_confirms(1, numbers);
    }
}

#[test]
fn confirms_of_a_closed_channel_never_reach_its_successor() {
    let Spread { publisher, .. } = &mut Spread::start();
    for _ in 0..20 {
        publisher.select_confirms(1);
        let close = channel::Close::default();
        publisher.write(&[numbered(1, &to_queue("q0"), 0..50), method(1, close)].concat());
        let mut next = publisher.next();
        while next.find::<basic::Ack>().is_some() {
            next = publisher.next();
        }
        next.method::<channel::CloseOk>();
        publisher.open_channel(1);
    }
    publisher.expect_silence();
    assert_eq!(publisher.depth("q0"), 1000);
}
