//! A tree of paths that lead to targets, for topic patterns and for sets of header conditions.
//!
//! All literal edges share one hash table, so a node costs the same with one child or a million.
//! Every node but the root leads to a target.

use std::cell::Cell;
use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use super::targets::{Target, Targets};

pub(super) type NodeId = u32;
pub(super) const ROOT: NodeId = 0;

#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Literal(&'a [u8]),
    /// `*`
    OneWord,
    /// `#`
    AnyWords,
}

#[derive(Default)]
pub(super) struct Node {
    parent: NodeId,
    literal: Box<[u8]>,
    literal_children: u32,
    pub one_word: Option<NodeId>,
    pub any_words: Option<NodeId>,
    /// For a node behind [`Step::AnyWords`], the last walk that entered it.
    pub entered_in: Cell<u64>,
    pub targets: Targets,
}

impl Node {
    #[inline]
    pub fn has_literal_children(&self) -> bool {
        self.literal_children > 0
    }

    fn is_unused(&self) -> bool {
        let has_wildcards = self.one_word.is_some() || self.any_words.is_some();
        self.targets.is_empty() && !self.has_literal_children() && !has_wildcards
    }
}

pub(super) struct Trie {
    nodes: Slab<Node>,
    /// The nodes behind literal steps, by parent and literal.
    edges: HashTable<NodeId>,
    hasher: RandomState,
}

impl Default for Trie {
    fn default() -> Self {
        let nodes = [(ROOT as usize, Node::default())].into_iter().collect();
        Self { nodes, edges: HashTable::new(), hasher: RandomState::default() }
    }
}

impl Trie {
    #[inline]
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    #[inline]
    pub fn hash(&self, literal: &[u8]) -> u64 {
        literal_hash(&self.hasher, literal)
    }

    /// `hash` is what [`Self::hash`] gave for `literal`.
    #[inline]
    pub fn literal_child(&self, parent: NodeId, literal: &[u8], hash: u64) -> Option<NodeId> {
        let is_it =
            |&id: &NodeId| self.node(id).parent == parent && *self.node(id).literal == *literal;
        self.edges.find(edge_hash(parent, hash), is_it).copied()
    }

    pub fn insert<'a>(&mut self, path: impl Iterator<Item = Step<'a>>, target: Target) {
        let mut id = ROOT;
        for step in path {
            id = self.child(id, step).unwrap_or_else(|| self.add_child(id, step));
        }
        self.nodes[id as usize].targets.add(target);
    }

    pub fn remove<'a>(&mut self, path: impl Iterator<Item = Step<'a>>, target: Target) {
        let mut id = path.fold(ROOT, |id, step| self.child(id, step).expect("the path was bound"));
        self.nodes[id as usize].targets.remove(target);
        while id != ROOT && self.node(id).is_unused() {
            id = self.remove_leaf(id);
        }
        if self.node(ROOT).is_unused() {
            *self = Self::default();
        }
    }

    fn child(&self, parent: NodeId, step: Step) -> Option<NodeId> {
        match step {
            Step::Literal(literal) => self.literal_child(parent, literal, self.hash(literal)),
            Step::OneWord => self.node(parent).one_word,
            Step::AnyWords => self.node(parent).any_words,
        }
    }

    fn add_child(&mut self, parent: NodeId, step: Step) -> NodeId {
        let Self { nodes, edges, hasher } = self;
        let slot = nodes.insert(Node { parent, ..Node::default() });
        let id = NodeId::try_from(slot).expect("memory runs out before node ids do");
        match step {
            Step::Literal(literal) => {
                nodes[slot].literal = literal.into();
                nodes[parent as usize].literal_children += 1;
                let hash = |&id: &NodeId| node_hash(hasher, &nodes[id as usize]);
                edges.insert_unique(hash(&id), id, hash);
            }
            Step::OneWord => nodes[parent as usize].one_word = Some(id),
            Step::AnyWords => nodes[parent as usize].any_words = Some(id),
        }
        id
    }

    /// Returns the leaf's parent.
    fn remove_leaf(&mut self, id: NodeId) -> NodeId {
        let leaf = self.nodes.remove(id as usize);
        let parent = &mut self.nodes[leaf.parent as usize];
        if parent.one_word == Some(id) {
            parent.one_word = None;
        } else if parent.any_words == Some(id) {
            parent.any_words = None;
        } else {
            parent.literal_children -= 1;
            let edge = self.edges.find_entry(node_hash(&self.hasher, &leaf), |&other| other == id);
            edge.expect("a literal node has an edge").remove();
        }
        leaf.parent
    }
}

#[inline]
fn literal_hash(hasher: &RandomState, literal: &[u8]) -> u64 {
    let mut hasher = hasher.build_hasher();
    hasher.write(literal);
    hasher.finish()
}

#[inline]
fn edge_hash(parent: NodeId, literal_hash: u64) -> u64 {
    literal_hash ^ u64::from(parent).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn node_hash(hasher: &RandomState, node: &Node) -> u64 {
    edge_hash(node.parent, literal_hash(hasher, &node.literal))
}
