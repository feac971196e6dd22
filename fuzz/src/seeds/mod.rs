//! The inputs that fuzzing starts from. Together they use every method and performative.

pub mod amqp091;
pub mod amqp10;

use std::sync::LazyLock;

use crate::connections::{Protocol, action, frames};
use crate::script::{Script, repeat, script, step};

/// The bytes that clients send whatever the input is.
pub struct Parts {
    pub least_frame_max: u32,
    /// Up to an open channel or session 1, with the largest frames and with the least.
    pub greetings: [Vec<u8>; 2],
    pub witness: Vec<u8>,
    pub farewell: Vec<u8>,
}

pub fn parts(protocol: Protocol) -> &'static Parts {
    macro_rules! parts {
        ($protocol:expr, $seeds:ident) => {
            Parts {
                least_frame_max: $seeds::LEAST_FRAME_MAX,
                greetings: [leveret::connection::FRAME_MAX, $seeds::LEAST_FRAME_MAX].map(|bytes| {
                    frames($protocol, $seeds::greeting($seeds::anonymous(), bytes, 0))
                }),
                witness: frames($protocol, $seeds::witness()),
                farewell: frames($protocol, $seeds::close()),
            }
        };
    }
    static PARTS: LazyLock<[Parts; 2]> =
        LazyLock::new(|| [parts!(Protocol::Amqp091, amqp091), parts!(Protocol::Amqp10, amqp10)]);
    &PARTS[protocol as usize]
}

pub fn act(action: u8, number: u8) -> Script {
    step(script![action, number])
}

fn raw(bytes: impl Into<Script>) -> Script {
    step(script![action::RAW, bytes])
}

/// One step, with [`action::SECOND`] or [`action::HASTY`].
pub fn with(flags: u8, mut step: Script) -> Script {
    step.0[0] |= flags;
    step
}

/// Each conversation, on a plain broker and on one with every option.
fn with_options(conversations: Vec<Script>) -> Vec<Script> {
    let both =
        |steps: Script| [0_u8, 7].map(|options| script![step(options.into()), steps.clone()]);
    conversations.into_iter().flat_map(both).collect()
}

pub fn handshakes() -> Vec<Script> {
    let old =
        amqp091::logins().map(|login| (0_u8, amqp091::greeting(login, 4096, 1), amqp091::close()));
    let new =
        amqp10::logins().map(|login| (1, amqp10::greeting(login, 512, 1000), amqp10::close()));
    let seed = |(protocol, greeting, close)| {
        script![protocol, step(0_u8.into()), greeting, act(action::WAIT, 8), close]
    };
    old.into_iter().chain(new).map(seed).collect()
}

const ADDRESSES: [&str; 16] = [
    "/queues/q",
    "/queues/a%2Fb%C3%A9",
    "/exchanges/amq.topic/a.b",
    "/exchanges/amq.fanout",
    "/amq/queue/q",
    "/queue/n",
    "/topic/a.*",
    "/exchange/amq.topic",
    "/exchange/amq.direct/k",
    "queue://n",
    "topic://a/b*/>",
    "a.b::n",
    "a.#",
    "/a/b.c",
    "q",
    "n",
];

pub fn addresses() -> Vec<Script> {
    let long = script!["topic://", repeat(11, "a/"), ">"];
    ADDRESSES.into_iter().map(Script::from).chain([long]).map(step).collect()
}
