//! Topic matching: all patterns advance together, one word of the key at a time.
//!
//! No node is active twice at once, so a key costs at most its words times the nodes.

use std::cell::Cell;

use super::Scratch;
use super::targets::{Found, Target};
use super::trie::{NodeId, ROOT, Step, Trie};

#[derive(Default)]
pub(crate) struct Topic {
    trie: Trie,
    /// Counts the keys matched.
    walk: Cell<u64>,
}

impl Topic {
    pub fn bind(&mut self, pattern: &[u8], target: Target) {
        self.trie.insert(steps(pattern), target);
    }

    pub fn unbind(&mut self, pattern: &[u8], target: Target) {
        self.trie.remove(steps(pattern), target);
    }

    pub fn route(&self, key: &[u8], scratch: &mut Scratch, found: &mut Found) {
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
            found.add_all(&self.trie.node(id).targets);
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
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').filter(move |_| !key.is_empty())
}

fn steps(pattern: &[u8]) -> impl Iterator<Item = Step<'_>> {
    words(pattern).map(|word| match word {
        b"*" => Step::OneWord,
        b"#" => Step::AnyWords,
        _ => Step::Literal(word),
    })
}
