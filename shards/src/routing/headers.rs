//! Headers matching, as a search for the sets of conditions that a message meets.
//!
//! A condition is a name and a value, or a name alone for "is present". An `all` binding is one
//! path of conditions through a trie, and an `any` binding is a one-step path for each. A message
//! walks only the steps that it meets, so bindings that it fails cost it nothing.

use std::cell::Cell;
use std::ops::Range;

use foldhash::HashMap;

use super::canonical::{canonical_text, canonical_value};
use super::targets::{Found, Target};
use super::trie::{ROOT, Step, Trie};
use super::{Routed, Scratch};
use crate::refusal::Refusal;
use crate::value::{Table, Value};

/// Each step of a path tries each condition that the message meets, so this bounds that product.
const MAX_CONDITIONS: usize = 256;

pub(super) struct Condition<'a> {
    pub name: &'a [u8],
    literal: Vec<u8>,
}

/// A condition that the message in hand meets, within [`Scratch::bytes`].
pub(super) struct Met {
    literal: Range<usize>,
    hash: u64,
}

#[derive(Default)]
struct Name {
    conditions: usize,
    /// The last pass that met it. Of two headers with one name, the first counts.
    met_in: Cell<u64>,
}

#[derive(Default)]
pub(crate) struct Headers {
    trie: Trie,
    /// The headers that some binding asks about.
    names: HashMap<Box<[u8]>, Name>,
}

impl Headers {
    pub fn bind(&mut self, arguments: &Table, target: Target) {
        for path in paths(arguments).expect("the binding was checked") {
            self.trie.insert(steps(&path), target);
            for condition in path {
                self.names.entry(condition.name.into()).or_default().conditions += 1;
            }
        }
    }

    pub fn unbind(&mut self, arguments: &Table, target: Target) {
        for path in paths(arguments).expect("the binding was checked") {
            self.trie.remove(steps(&path), target);
            for condition in path {
                let name = self.names.get_mut(condition.name).expect("the name was bound");
                name.conditions -= 1;
                if name.conditions == 0 {
                    self.names.remove(condition.name);
                }
            }
        }
    }

    pub fn route(
        &self,
        headers: Option<&Table>,
        scratch: &mut Scratch,
        found: &mut Found,
    ) -> Routed {
        scratch.bytes.clear();
        scratch.conditions.clear();
        match headers {
            Some(headers) => self.note_met(headers, scratch, found),
            None if self.names.is_empty() => {}
            None => return Routed::NeedsHeaders,
        }
        let Scratch { nodes, bytes, conditions, .. } = scratch;
        nodes.clear();
        nodes.push(ROOT);
        while let Some(id) = nodes.pop() {
            let node = self.trie.node(id);
            found.add_all(&node.targets);
            if node.has_literal_children() {
                let child =
                    |met: &Met| self.trie.literal_child(id, &bytes[met.literal.clone()], met.hash);
                nodes.extend(conditions.iter().filter_map(child));
            }
        }
        Routed::Done
    }

    fn note_met(&self, headers: &Table, scratch: &mut Scratch, found: &Found) {
        let Scratch { bytes, conditions, .. } = scratch;
        for (name, value) in &headers.0 {
            if !self.names.get(&**name).is_some_and(|name| found.first_visit(&name.met_in)) {
                continue;
            }
            let start = bytes.len();
            let mut note = |bytes: &[u8]| {
                conditions.push(Met {
                    literal: start..bytes.len(),
                    hash: self.trie.hash(&bytes[start..]),
                });
            };
            canonical_text(name, bytes);
            note(bytes);
            canonical_value(value, bytes);
            note(bytes);
        }
    }
}

/// The sets of conditions in a binding's arguments. A message must meet one set in full.
pub(super) fn paths<'a>(arguments: &'a Table) -> Result<Vec<Vec<Condition<'a>>>, Refusal> {
    let (needs_all, with_x) = match arguments.get("x-match").map(Value::as_string) {
        None | Some(Some(b"all")) => (true, false),
        Some(Some(b"any")) => (false, false),
        Some(Some(b"all-with-x")) => (true, true),
        Some(Some(b"any-with-x")) => (false, true),
        Some(other) => {
            let given =
                other.map_or("type".into(), |text| format!("value \"{}\"", text.escape_ascii()));
            return Err(Refusal::precondition_failed(format!(
                "Invalid x-match field {given}; expected all, any, all-with-x, or any-with-x"
            )));
        }
    };
    let counts = |name: &[u8]| name != b"x-match" && (with_x || !name.starts_with(b"x-"));
    let fields = arguments.0.iter().filter(|(name, _)| counts(name));
    let conditions: Vec<_> = fields.map(|(name, value)| condition(name, value)).collect();
    if !needs_all {
        return Ok(conditions.into_iter().map(|condition| vec![condition]).collect());
    }
    if conditions.len() > MAX_CONDITIONS {
        return Err(Refusal::precondition_failed(format!(
            "a binding may require at most {MAX_CONDITIONS} headers, not {}",
            conditions.len()
        )));
    }
    Ok(vec![conditions])
}

fn condition<'a>(name: &'a [u8], value: &Value) -> Condition<'a> {
    let mut literal = Vec::new();
    canonical_text(name, &mut literal);
    if *value != Value::Void {
        canonical_value(value, &mut literal);
    }
    Condition { name, literal }
}

fn steps<'a>(path: &'a [Condition]) -> impl Iterator<Item = Step<'a>> {
    path.iter().map(|condition| Step::Literal(&condition.literal))
}
