//! Topic matching: all patterns advance together, one word of the key at a time.
//!
//! No node is active twice at once, so a key costs at most its words times the nodes.

use std::cell::Cell;

use foldhash::HashMap;

use super::guard::Guard;
use super::targets::{Found, Target, Targets};
use super::trie::{NodeId, ROOT, Step, Trie};
use super::{Routed, Rule, Scratch, Subject};

#[derive(Default)]
pub(crate) struct Topic {
    plain: Patterns,
    /// Bindings with guards are kept apart, so that the others do not pay for them.
    guarded: Option<Box<(Patterns, HashMap<u64, Guard>)>>,
}

impl Topic {
    pub fn bind(&mut self, rule: &Rule) {
        let path = steps(rule.key.as_bytes());
        let Some(guard) = Guard::of(rule.arguments, rule.target) else {
            return self.plain.trie.insert(path, rule.target);
        };
        let (patterns, guards) = &mut **self.guarded.get_or_insert_default();
        patterns.trie.insert(path, Target::Guarded(rule.id));
        guards.insert(rule.id, guard);
    }

    pub fn unbind(&mut self, rule: &Rule) {
        let path = steps(rule.key.as_bytes());
        match self.guarded.as_deref_mut().filter(|(_, guards)| guards.contains_key(&rule.id)) {
            None => self.plain.trie.remove(path, rule.target),
            Some((patterns, guards)) => {
                patterns.trie.remove(path, Target::Guarded(rule.id));
                guards.remove(&rule.id);
                self.guarded.take_if(|guarded| guarded.1.is_empty());
            }
        }
    }

    #[inline]
    pub fn route(&self, subject: Subject, scratch: &mut Scratch, found: &mut Found) -> Routed {
        subject.for_each_key(|key| self.plain.visit(key, scratch, |all| found.add_all(all)));
        let Some((patterns, guards)) = self.guarded.as_deref() else { return Routed::Done };
        let mut routed = Routed::Done;
        subject.for_each_key(|key| {
            let mut test = |target| {
                let Target::Guarded(id) = target else { unreachable!("all here have guards") };
                match guards[&id].admits(key, subject.headers) {
                    Some(true) => found.add(guards[&id].target),
                    Some(false) => {}
                    None => routed = Routed::NeedsHeaders,
                }
            };
            patterns.visit(key, scratch, |all| all.for_each(&mut test));
        });
        routed
    }
}

#[derive(Default)]
struct Patterns {
    trie: Trie,
    /// Counts the keys matched.
    walk: Cell<u64>,
}

impl Patterns {
    /// Shows `visit` the targets of each pattern that `key` matches.
    fn visit(&self, key: &[u8], scratch: &mut Scratch, mut visit: impl FnMut(&Targets)) {
        let walk = self.walk.get() + 1;
        self.walk.set(walk);
        let (mut active, mut next) = (&mut scratch.nodes, &mut scratch.next_nodes);
        active.clear();
        self.enter(ROOT, walk, active);
        for word in words(key) {
            next.clear();
            for &id in active.iter() {
                self.advance(id, word, walk, next);
            }
            if next.is_empty() {
                return;
            }
            (active, next) = (next, active);
        }
        for &id in active.iter() {
            visit(&self.trie.node(id).targets);
        }
    }

    #[inline(always)]
    fn advance(&self, id: NodeId, word: &[u8], walk: u64, next: &mut Vec<NodeId>) {
        let node = self.trie.node(id);
        // A `#` takes this word too, and so stays active to the end.
        if node.entered_in.get() == walk {
            next.push(id);
        }
        if node.has_literal_children()
            && let Some(child) = self.trie.literal_child(id, word, self.trie.hash(word))
        {
            self.enter(child, walk, next);
        }
        if let Some(child) = node.one_word {
            self.enter(child, walk, next);
        }
    }

    /// Activates a node, and each `#` right behind it, since that may stand for no word.
    #[inline(always)]
    fn enter(&self, mut id: NodeId, walk: u64, active: &mut Vec<NodeId>) {
        active.push(id);
        while let Some(child) = self.trie.node(id).any_words
            && self.trie.node(child).entered_in.replace(walk) != walk
        {
            active.push(child);
            id = child;
        }
    }
}

/// The empty key has no word, while `.` has two empty ones.
#[inline]
pub(super) fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    key.split(|&byte| byte == b'.').filter(move |_| !key.is_empty())
}

fn steps(pattern: &[u8]) -> impl Iterator<Item = Step<'_>> {
    words(pattern).map(|word| match word {
        b"*" => Step::OneWord,
        b"#" => Step::AnyWords,
        _ => Step::Literal(word),
    })
}
