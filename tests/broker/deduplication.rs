//! Queues that drop a message whose id they have taken lately.

use std::ops::Range;
use std::thread::sleep;

use amq_protocol::protocol::queue;
use lapin::BasicProperties;

use crate::support::encode::*;
use crate::support::*;

under_each_ordeal!(an_id_is_remembered_after_its_message_has_gone, the_oldest_ids_make_room);

fn id(number: u64) -> BasicProperties {
    plain().with_message_id(format!("id-{number}").into())
}

fn an_id_is_remembered_after_its_message_has_gone(trial: &mut Trial) {
    trial.queue("q", [("x-deduplication-window", HOUR_MS.into())]);
    trial.put_with(to_queue("q"), 0..MANY, id);
    trial.take("q", MANY / 2);
    trial.interrupt();
    trial.put_with(to_queue("q"), 0..MANY + 5, id);
    trial.interrupt();
    trial.put_with(to_queue("q"), MANY..MANY + 10, id);
    trial.expect_exactly("q", MANY / 2..MANY + 10);
}

fn the_oldest_ids_make_room(trial: &mut Trial) {
    let window = ("x-deduplication-window", HOUR_MS.into());
    trial.queue("q", [window, ("x-deduplication-max-ids", 100.into())]);
    for start in [0, 150, 300] {
        trial.put_with(to_queue("q"), start..start + 150, id);
        trial.interrupt();
    }
    trial.put_with(to_queue("q"), 350..450, id);
    trial.put_with(to_queue("q"), 349..350, id);
    trial.expect_exactly("q", (0..450).chain([349]));
}

#[test]
fn an_id_is_forgotten_when_its_window_ends() {
    let trial = &mut Trial::start();
    trial.queue("q", [("x-deduplication-window", 50.into())]);
    for _ in 0..2 {
        trial.put_with(to_queue("q"), 0..1, id);
        sleep(QUIET);
    }
    trial.expect_exactly("q", [0, 0]);
}

#[test]
fn messages_without_an_id_are_all_taken() {
    let trial = &mut Trial::start();
    trial.queue("q", [("x-deduplication-window", HOUR_MS.into())]);
    trial.put("q", 0..2);
    trial.put_with(to_queue("q"), 2..4, |_| plain().with_message_id("".into()));
    trial.expect_exactly("q", 0..4);
}

#[test]
fn a_message_that_was_refused_may_come_again() {
    let trial = &mut Trial::start();
    trial.queue(
        "q",
        [
            ("x-deduplication-window", HOUR_MS.into()),
            ("x-max-length", 1.into()),
            ("x-overflow", string("reject-publish")),
        ],
    );
    assert_eq!(trial.offer(to_queue("q"), 0..2, id), [1]);
    trial.expect_exactly("q", [0]);
    trial.put_with(to_queue("q"), 0..2, id);
    trial.expect_exactly("q", [1]);
}

#[test]
fn retries_and_dead_letters_are_not_duplicates() {
    let trial = &mut Trial::start();
    let arguments =
        table([("x-deduplication-window", HOUR_MS.into()), ("x-retry-delay", 1.into())]);
    trial.call::<queue::DeclareOk>(1, dying_into("q", "q", arguments));
    trial.put_with(to_queue("q"), 0..1, id);
    trial.refuse("q", 1, true);
    trial.refuse("q", 1, false);
    assert_eq!(trial.expect_exactly("q", [0])[0].deaths(), ["q rejected 1"]);
}

#[test]
fn past_the_limit_of_a_shard_the_queue_with_the_most_ids_forgets_its_oldest() {
    let broker = Broker::with(&["--shards", "1", "--memory-budget", "16MiB"]);
    let mut wire = Wire::open(&broker);
    let mut taken = |queue: &str, ids: Range<u64>| {
        let arguments = table([("x-deduplication-window", HOUR_MS.into())]);
        wire.call::<queue::DeclareOk>(1, queue::Declare { arguments, ..durable_queue(queue) });
        let with_id = |id: u64| [&[0, 0x80, 8][..], &id.to_be_bytes()].concat();
        let publishes = ids.flat_map(|id| message(1, to_queue(queue), &with_id(id), b""));
        wire.write(&publishes.collect::<Vec<_>>());
        wire.call::<queue::PurgeOk>(1, purge(queue)).message_count
    };
    assert_eq!((taken("small", 0..100), taken("large", 0..80_000)), (100, 80_000));
    assert_eq!((taken("small", 0..100), taken("large", 15_000..80_000)), (0, 0));
    assert_eq!(taken("large", 0..100), 100);
    assert_eq!(broker.log().matches("deduplication forgets all but 65436 ids").count(), 1);
}
