//! Tests that a topic binding's arguments add to its pattern.

use super::targets::Target;
use super::topic::words;
use crate::value::{Table, Value};

/// A second pattern that the key must match, in which a word such as `cre*` is a prefix.
pub const PREFIX_PATTERN_ARGUMENT: &str = "x-prefix-pattern";
/// The origin whose messages the binding does not take.
pub const NO_LOCAL_ARGUMENT: &str = "x-no-local";
/// Under this reserved name, a message's origin joins the headers that are passed to routing.
pub(crate) const ORIGIN: &str = "\0origin";

pub(super) struct Guard {
    pub target: Target,
    pattern: Option<Vec<Box<[u8]>>>,
    not_from: Option<Box<[u8]>>,
}

impl Guard {
    /// `None` for a binding that has no such test.
    pub fn of(arguments: &Table, target: Target) -> Option<Self> {
        let text = |name| arguments.get(name).and_then(Value::as_string);
        let pattern = text(PREFIX_PATTERN_ARGUMENT).map(|all| words(all).map(Box::from).collect());
        let not_from = text(NO_LOCAL_ARGUMENT).map(Box::from);
        (pattern.is_some() || not_from.is_some()).then_some(Self { target, pattern, not_from })
    }

    /// `None` if it takes the headers to tell.
    pub fn admits(&self, key: &[u8], headers: Option<&Table>) -> Option<bool> {
        if self.pattern.as_ref().is_some_and(|pattern| !matches(pattern, key)) {
            return Some(false);
        }
        let Some(not_from) = &self.not_from else { return Some(true) };
        Some(headers?.get(ORIGIN).and_then(Value::as_string) != Some(not_from))
    }
}

/// On a mismatch only the latest `#` takes another word, so the cost is at most words by words.
fn matches(pattern: &[Box<[u8]>], key: &[u8]) -> bool {
    let (mut at, mut rest, mut retry) = (0, words(key), None);
    loop {
        let step = pattern.get(at).map(|step| &**step);
        at += 1;
        if step == Some(b"#") {
            retry = Some((at, rest.clone()));
            continue;
        }
        match (step, rest.next()) {
            (None, None) => return true,
            (Some([prefix @ .., b'*']), Some(word)) if word.starts_with(prefix) => {}
            (Some(literal), Some(word)) if literal == word => {}
            _ => {
                let Some((after, untaken)) = &mut retry else { return false };
                if untaken.next().is_none() {
                    return false;
                }
                (at, rest) = (*after, untaken.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_count_wherever_a_hash_leaves_them() {
        for (pattern, key, expected) in [
            ("a.cre*", "a.cre", true),
            ("a.cre*", "a.cr", false),
            ("a.cre*", "a.created.b", false),
            ("#.b*.c", "bx.a.by.c", true),
            ("#.b*.c", "bx.a.c", false),
            ("a*.*.#", "ab.c", true),
            ("a*.*.#", "ab", false),
        ] {
            let steps: Vec<_> = words(pattern.as_bytes()).map(Box::from).collect();
            assert_eq!(matches(&steps, key.as_bytes()), expected, "{pattern} and {key}");
        }
    }
}
