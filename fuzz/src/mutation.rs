//! Mutations that move whole steps and brackets, between an input and the seeds.

use std::ops::Range;

use fastrand::Rng;

use crate::script::{CLOSE, QUOTE, REPEAT, SHORT, STEP, Script, repeat};

const EDGES: [u8; 8] = [0, 1, 2, 3, 0x40, 0x7f, 0x80, 0xff];

/// The seeds, and the different pieces in them.
pub struct Stock {
    pub seeds: Vec<Vec<u8>>,
    steps: Vec<Vec<u8>>,
    brackets: Vec<Vec<u8>>,
}

impl Stock {
    pub(crate) fn of(seeds: Vec<Script>) -> Self {
        let seeds: Vec<_> = seeds.into_iter().map(|seed| seed.0).collect();
        let gather = |find: fn(&[u8]) -> Vec<Range<usize>>| {
            let pieces = seeds.iter().flat_map(|seed| find(seed).into_iter().map(|at| &seed[at]));
            let mut pieces: Vec<_> = pieces.map(<[u8]>::to_vec).collect();
            pieces.sort();
            pieces.dedup();
            pieces
        };
        Self { steps: gather(steps), brackets: gather(brackets), seeds }
    }

    pub fn mutate(&self, input: &mut Vec<u8>, rng: &mut Rng) {
        let (stock, spans) = match rng.bool() || self.brackets.is_empty() {
            true => (&self.steps, steps(input)),
            false => (&self.brackets, brackets(input)),
        };
        let [span, other] = [(); 2].map(|()| rng.choice(&spans).cloned().unwrap_or_default());
        let foreign = rng.choice(stock).cloned().unwrap_or_default();
        let at = rng.usize(..=input.len());
        let (span, piece) = match rng.u8(..12) {
            0..=2 => (span.end..span.end, foreign),
            3 | 4 => (span, foreign),
            5 | 6 => (span.end..span.end, input[other].to_vec()),
            7 => (span, Vec::new()),
            8 => {
                let few = at..input.len().min(at + rng.usize(1..4));
                let root = if rng.bool() { rng.u8(2..20) } else { rng.u8(..) };
                (few.clone(), repeat(root, &input[few]).0)
            }
            9 => (at..input.len().min(at + 1), vec![rng.u8(..)]),
            _ => {
                let few = at..input.len().min(at + (1 << rng.u8(..4)));
                (few.clone(), vec![EDGES[rng.usize(..EDGES.len())]; few.len()])
            }
        };
        input.splice(span, piece);
    }
}

/// Each byte that is not quoted, with its place.
fn marks(script: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let mut is_quoted = false;
    script.iter().copied().enumerate().filter(move |&(_, byte)| {
        let is_mark = !is_quoted;
        is_quoted = is_mark && byte == QUOTE;
        is_mark
    })
}

fn steps(script: &[u8]) -> Vec<Range<usize>> {
    let ends = marks(script).filter(|mark| mark.1 == STEP).map(|mark| mark.0 + 1);
    ends.scan(0, |start, end| Some(std::mem::replace(start, end)..end)).collect()
}

fn brackets(script: &[u8]) -> Vec<Range<usize>> {
    let (mut open, mut found) = (Vec::new(), Vec::new());
    for (at, byte) in marks(script) {
        match byte {
            SHORT..=REPEAT => open.push(at),
            CLOSE => found.extend(open.pop().map(|start| start..at + 1)),
            STEP => open.clear(),
            _ => {}
        }
    }
    found
}
