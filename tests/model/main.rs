//! Random clients of both protocols against a model, through real connections and shards in one
//! thread. `LEVERET_SEEDS` and `LEVERET_FIRST_SEED` choose the runs.

mod amqp091;
mod amqp10;
mod broker;
mod channel;
mod client;
#[path = "../broker/support/encode.rs"]
#[allow(dead_code)]
mod encode;
mod fact;
mod model;
mod operator;
mod run;
mod scenes;
mod setup;

use std::panic::catch_unwind;

use leveret_shards::command::{ChannelAddress, Command, Outcome};
use leveret_shards::ids::{ConnectionId, VhostId};

use self::broker::Broker;
use self::model::{HANGING, LOST, REPEATED};
use self::run::{Fault, Run};

#[test]
fn nothing_is_lost_repeated_reordered_or_left_hanging() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count) = (setting("LEVERET_FIRST_SEED", 0), setting("LEVERET_SEEDS", 150));
    let (mut totals, mut failed) = ([0; 3], Vec::new());
    for seed in first..first + count {
        let Ok(run) = catch_unwind(|| Run::new(seed).complete(None)) else {
            failed.push(seed);
            if failed.len() < 8 { continue } else { break }
        };
        let counts = [run.deliveries, run.queue_moves, run.connection_moves];
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    assert!(failed.is_empty(), "replay with LEVERET_SEEDS=1 and LEVERET_FIRST_SEED of {failed:?}");
    println!("deliveries, queue moves and connection moves: {totals:?}");
    assert!(count < 100 || totals.iter().all(|total| *total > count), "the runs do too little");
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..8 {
        assert_eq!(Run::new(seed).complete(None), Run::new(seed).complete(None));
    }
}

/// Sends the command to a queue as if each channel had.
fn forge(broker: &mut Broker, command: Command) {
    let shard = &mut broker.shards[0];
    let queue = shard.topology().queue(VhostId(0), b"durable").unwrap().address;
    for (connection, channel) in (0..20).flat_map(|id| (1..4).map(move |it| (ConnectionId(id), it)))
    {
        shard.send(
            queue,
            ChannelAddress { shard: shard.id(), connection, channel },
            command.clone(),
        );
    }
}

#[test]
fn the_model_notices_planted_faults() {
    const fn settle(outcome: Outcome) -> Command {
        Command::Settle { slot: 0, numbers: 0..u64::MAX, outcome }
    }
    let faults: [(Fault, &str); 3] = [
        (|broker| forge(broker, settle(Outcome::Ack)), LOST),
        (|broker| forge(broker, settle(Outcome::Release)), REPEATED),
        (|broker| broker.sockets.iter_mut().skip(1).for_each(|it| it.to_client.clear()), HANGING),
    ];
    for (fault, finding) in faults {
        let is_noticed = |seed| {
            let failure = catch_unwind(|| Run::new(seed).complete(Some(fault))).err();
            failure
                .and_then(|it| it.downcast::<String>().ok())
                .is_some_and(|it| it.contains(finding))
        };
        assert!((0..200).any(is_noticed), "{finding}");
    }
}
