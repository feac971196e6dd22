//! Fuzz targets for all that parses outside bytes. `CONTRIBUTING.md` says how to run them.
//!
//! A target panics on a finding: a panic of the broker's, a hang, memory out of proportion to the
//! input, or output that is malformed.

mod codecs;
mod connections;
mod driver;
#[cfg(test)]
mod findings;
mod log;
mod memory;
mod mutation;
mod output;
mod script;
mod seeds;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use self::connections::Protocol;
use self::mutation::Stock;

pub struct Target {
    pub run: fn(&[u8]),
    pub stock: LazyLock<Stock>,
}

macro_rules! targets {
    ($($name:ident, $test:ident: $run:expr, $seeds:expr, $quick_runs:literal;)*) => {
        $(pub static $name: Target = Target { run: $run, stock: LazyLock::new(|| Stock::of($seeds())) };)*

        #[cfg(test)]
        mod quick {
            $(#[test] fn $test() { super::$name.run_seeded($quick_runs); })*
        }
    };
}

targets! {
    AMQP091_CONNECTION, amqp091_connection:
        |input| connections::converse(Protocol::Amqp091, input), seeds::amqp091::conversations, 200;
    AMQP10_CONNECTION, amqp10_connection:
        |input| connections::converse(Protocol::Amqp10, input), seeds::amqp10::conversations, 200;
    HANDSHAKE, handshake: connections::shake_hands, seeds::handshakes, 50;
    AMQP091_CODEC, amqp091_codec: codecs::amqp091, seeds::amqp091::payloads, 3000;
    AMQP10_CODEC, amqp10_codec: codecs::amqp10, seeds::amqp10::payloads, 3000;
    ADDRESS, address: codecs::address, seeds::addresses, 3000;
    LOG, log: log::recover, log::seeds, 200;
}

impl Target {
    /// Puts the seeds in the first folder on libFuzzer's command line, which is its corpus.
    pub fn plant_seeds(&self) {
        let corpus = env::args_os().skip(1).map(PathBuf::from).find(|path| path.is_dir());
        for (corpus, (number, seed)) in
            corpus.iter().cycle().zip(self.stock.seeds.iter().enumerate())
        {
            fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus is writable");
        }
    }

    /// Every seed, and then this many mutants of them.
    #[cfg(test)]
    fn run_seeded(&self, runs: u64) {
        let seeds = &self.stock.seeds;
        seeds.iter().for_each(|seed| (self.run)(seed));
        for number in 0..runs {
            let mut rng = fastrand::Rng::with_seed(number);
            let mut input = seeds[rng.usize(..seeds.len())].clone();
            (0..rng.u8(1..4)).for_each(|_| self.stock.mutate(&mut input, &mut rng));
            let result =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| (self.run)(&input)));
            assert!(result.is_ok(), "mutant {number} fails: b\"{}\"", input.escape_ascii());
        }
    }
}

/// Hands a target to libFuzzer. Half of the mutations are its own, and half know the scripts.
#[macro_export]
macro_rules! link {
    ($target:ident) => {
        use $crate::$target as TARGET;

        libfuzzer_sys::fuzz_target!(init: TARGET.plant_seeds(), |input: &[u8]| (TARGET.run)(input));

        libfuzzer_sys::fuzz_mutator!(|room: &mut [u8], size: usize, max_size: usize, seed: u32| {
            if seed.is_multiple_of(2) {
                return libfuzzer_sys::fuzzer_mutate(room, size, max_size);
            }
            let mut input = room[..size].to_vec();
            TARGET.stock.mutate(&mut input, &mut fastrand::Rng::with_seed(seed.into()));
            input.truncate(max_size);
            room[..input.len()].copy_from_slice(&input);
            input.len()
        });
    };
}
