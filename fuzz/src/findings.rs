//! Inputs that once did harm, and a check that the seeds get as deep as they are meant to.

use std::assert_matches;

use leveret::amqp10::codec::code::{ARRAY_8, FALSE, LIST_8, NULL, TRUE};
use leveret::amqp10::codec::descriptor::{MESSAGE_ANNOTATIONS, MODIFIED, SOURCE};
use leveret::amqp10::codec::{Malformed, Reader};
use leveret_shards::message::MAX_PROPERTIES_BYTES;
use leveret_shards::store::format::HEADER_BYTES;
use leveret_shards::store::{Fault, StoreError};

use crate::connections::{Protocol, action, options, run};
use crate::script::{Script, expand, repeat, script, short, step};
use crate::seeds::amqp10::{binary, described, list, map, symbol};
use crate::seeds::{act, amqp10, amqp091, with};
use crate::{codecs, log};

/// The sizes of the properties that the first client got, and those that the witness got.
fn converse(protocol: Protocol, options: u8, steps: Script) -> [Vec<usize>; 2] {
    run(protocol, true, &script![step(options.into()), steps].0).map(|it| it.properties_bytes)
}

#[test]
fn the_seeds_move_messages_both_ways_between_the_protocols() {
    let seeds = [
        (Protocol::Amqp091, amqp091::conversations()),
        (Protocol::Amqp10, amqp10::conversations()),
    ];
    for (protocol, seeds) in seeds {
        let readings: Vec<_> = seeds.iter().map(|seed| run(protocol, true, &seed.0)).collect();
        for side in 0..2 {
            let served = readings.iter().filter(|it| !it[side].properties_bytes.is_empty()).count();
            assert!(served > seeds.len() / 3, "{served} of {} in {protocol:?}", seeds.len());
        }
    }
}

#[test]
fn many_arrays_of_empty_elements_are_refused() {
    let arrays = |root| list(repeat(root, script![ARRAY_8, short(&[16, TRUE])]));
    let check = |root| Reader(&expand(&arrays(root).0)[0]).item().unwrap().check();
    assert_eq!((check(2), check(3)), (Ok(()), Err(Malformed::EmptyElementsInAll)));
    codecs::amqp10(&described(MESSAGE_ANNOTATIONS, map(script![symbol("x-a"), arrays(100)])).0);
}

#[test]
fn annotations_stop_growing_a_message_at_the_limit() {
    // Written out, since one input's repeats are too few.
    let large = [b'a'; 100_000];
    let modify = |id: u32| {
        let annotations = map(script![symbol(&format!("x-{id}")), binary(&large)]);
        amqp10::settle(id, id, MODIFIED, script![FALSE, FALSE, annotations])
    };
    let steps = script![amqp10::receiver(0, "q"), (1..15).map(modify).collect::<Script>()];
    let [sizes, _] = converse(Protocol::Amqp10, 0, steps);
    assert_eq!(sizes.len(), 16);
    assert!((1_000_000..MAX_PROPERTIES_BYTES).contains(&sizes[15]), "{sizes:?}");
}

#[test]
fn a_consumer_with_smaller_frames_loses_no_header() {
    let mut publish =
        with(action::SECOND, amqp091::publish("", "q", amqp091::large_header(100), ""));
    let content = publish.0.iter().position(|byte| *byte == crate::script::STEP).unwrap() + 1;
    publish.0[content] |= action::SECOND;
    let steps = script![
        publish.clone(),
        publish,
        amqp091::get("q"),
        amqp091::get("q"),
        amqp091::get("q"),
        amqp091::consume("q", "", 0, "")
    ];
    let [whole, _] = converse(Protocol::Amqp091, 0, steps.clone());
    let [small, _] = converse(Protocol::Amqp091, options::SMALL_FRAMES, steps);
    assert!(whole[2] > 10_000 && whole[3] > 10_000, "{whole:?}");
    assert_eq!(small[2..], whole[2..4]);
}

#[test]
fn the_answer_to_an_attach_fits_the_least_frame() {
    for size in (0..250).step_by(5) {
        let name = "n".repeat(size);
        let address = amqp10::string(&*"a".repeat(250));
        let durable = amqp10::source(address, 1, FALSE, &["topic"]);
        let all = ["queue", "topic", "temporary-queue", "temporary-topic", "shared", "global"];
        let dynamic = script![&[NULL; 4], TRUE, &[NULL; 5], amqp10::symbols(&all)];
        let steps = script![
            with(action::SECOND, amqp10::bare_attach(&name, 0, durable)),
            act(action::SECOND | action::RECONNECT, 0),
            amqp10::bare_attach(&name, 0, NULL),
            amqp10::bare_attach(
                &name,
                1,
                described(SOURCE, script![LIST_8, short(script![11_u8, dynamic])])
            ),
        ];
        converse(Protocol::Amqp10, options::SMALL_FRAMES, steps);
    }
}

fn log_script(batches: &[Vec<u8>]) -> Vec<u8> {
    batches.iter().map(|bytes| step(bytes[..].into())).collect::<Script>().0
}

#[test]
fn a_checkpoint_that_would_replay_a_segment_of_its_own_is_refused() {
    let mut batches = expand(&log::seeds()[1].0);
    let checkpoint = batches.iter_mut().find(|batch| batch[0] == 0).unwrap();
    // Its position, and the segment of its tail.
    checkpoint[1 + HEADER_BYTES as usize..][..2].copy_from_slice(&[0, 1]);
    let result = log::try_recover(&log_script(&batches));
    assert_matches!(result, Err(StoreError::Damaged { fault: Fault::Unreachable, .. }));
}

#[test]
fn no_word_of_a_batch_header_overflows_a_sum_or_decides_an_allocation() {
    for batches in log::seeds()[..2].iter().map(|seed| expand(&seed.0)) {
        for (at, word) in (0..batches.len()).flat_map(|at| (4..9).map(move |word| (at, word))) {
            for huge in [1 << 40, u64::MAX] {
                let mut batches = batches.clone();
                batches[at][0] |= log::KEEPS_SIZES;
                batches[at][1 + 8 * word..][..8].copy_from_slice(&huge.to_le_bytes());
                log::recover(&log_script(&batches));
            }
        }
    }
}
