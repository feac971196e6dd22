//! The form of most inputs: steps of plain bytes, with brackets in the place of sizes and counts.
//!
//! A mutation within brackets so leaves every size around it right. Any bytes are a script, and a
//! script can stand for any bytes, wrong sizes included.

use leveret::amqp10::codec::Reader;

/// Ends a step, and closes its brackets.
pub const STEP: u8 = 0xf5;
/// Opens bytes that follow their size, of one byte.
pub const SHORT: u8 = 0xf6;
/// Likewise, with a size of four bytes.
pub const LONG: u8 = 0xf7;
/// Opens AMQP 1.0 values that follow their size and count, of four bytes each.
pub const COUNTED: u8 = 0xf8;
/// Opens a number and bytes, which come as often as its square.
pub const REPEAT: u8 = 0xf9;
pub const CLOSE: u8 = 0xfa;
/// Makes the next byte a plain one.
pub const QUOTE: u8 = 0xfb;

/// The bytes that each step stands for. Repeats add enough to show what is out of proportion.
pub fn expand(script: &[u8]) -> Vec<Vec<u8>> {
    expand_by(script, 8 << 10)
}

/// Repeats add at most this much to all steps together.
pub fn expand_by(mut script: &[u8], mut repeat_bytes_left: usize) -> Vec<Vec<u8>> {
    let mut steps = Vec::new();
    while !script.is_empty() {
        let (mut step, mut open) = (Vec::new(), Vec::new());
        let mut close = |bracket, step: &mut _| close(bracket, step, &mut repeat_bytes_left);
        while let Some(&byte) = script.split_off_first().filter(|byte| **byte != STEP) {
            match byte {
                SHORT..=REPEAT => open.push((byte, step.len())),
                CLOSE => open.pop().into_iter().for_each(|bracket| close(bracket, &mut step)),
                QUOTE => step.extend(script.split_off_first()),
                _ => step.push(byte),
            }
        }
        open.into_iter().rev().for_each(|bracket| close(bracket, &mut step));
        steps.push(step);
    }
    steps
}

fn close((bracket, start): (u8, usize), step: &mut Vec<u8>, repeat_bytes_left: &mut usize) {
    let mut inner = step.split_off(start);
    let size = inner.len() as u32;
    match bracket {
        SHORT => {
            inner.truncate(u8::MAX.into());
            step.push(inner.len() as u8);
        }
        LONG => step.extend(size.to_be_bytes()),
        COUNTED => {
            let mut reader = Reader(&inner);
            let count = std::iter::from_fn(|| reader.item().ok()).count() as u32;
            step.extend([size + 4, count].map(u32::to_be_bytes).as_flattened());
        }
        _ => {
            let Some((&root, piece)) = inner.split_first() else { return };
            let count = usize::from(root).pow(2).min(*repeat_bytes_left / piece.len().max(1));
            *repeat_bytes_left -= count * piece.len();
            inner = piece.repeat(count);
        }
    }
    step.append(&mut inner);
}

/// Part of a script. [`script!`] joins them, and makes them of text, bytes and big-endian numbers.
#[derive(Clone, Default)]
pub struct Script(pub Vec<u8>);

macro_rules! script {
    ($($part:expr),* $(,)?) => {
        [$(Into::<$crate::script::Script>::into($part)),*].into_iter().collect::<$crate::script::Script>()
    };
}
pub(crate) use script;

impl FromIterator<Script> for Script {
    fn from_iter<T: IntoIterator<Item = Script>>(parts: T) -> Self {
        Self(parts.into_iter().flat_map(|part| part.0).collect())
    }
}

impl From<&[u8]> for Script {
    fn from(plain: &[u8]) -> Self {
        let quoted =
            |&byte| (STEP..=QUOTE).contains(&byte).then_some(QUOTE).into_iter().chain([byte]);
        Self(plain.iter().flat_map(quoted).collect())
    }
}

impl<const N: usize> From<&[u8; N]> for Script {
    fn from(plain: &[u8; N]) -> Self {
        plain[..].into()
    }
}

impl From<&str> for Script {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl From<$type> for Script {
            fn from(number: $type) -> Self {
                (&number.to_be_bytes()).into()
            }
        }
    )*};
}

numbers!(u8, u16, u32, u64);

pub fn bracket(kind: u8, inner: impl Into<Script>) -> Script {
    Script([&[kind], &inner.into().0[..], &[CLOSE]].concat())
}

pub fn short(inner: impl Into<Script>) -> Script {
    bracket(SHORT, inner)
}

pub fn long(inner: impl Into<Script>) -> Script {
    bracket(LONG, inner)
}

pub fn repeat(root: u8, piece: impl Into<Script>) -> Script {
    bracket(REPEAT, script![root, piece])
}

pub fn step(inner: Script) -> Script {
    script![inner, Script(vec![STEP])]
}
