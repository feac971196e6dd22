//! Work on single messages that must first be read from the log.
//!
//! Reads end in any order, but errands are done in the order that they were given.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Queue;
use super::context::{Context, Purpose};
use super::death::Reason;
use super::entry::Entry;
use crate::command::Outcome;
use crate::store::{Run, Stored};
use crate::value::Table;

const MAX_READS: usize = 128;

#[derive(Debug)]
pub(super) enum Errand {
    /// The entry has left its lane, and its message is needed for what comes next.
    Finish { entry: Entry, fate: Fate },
    /// A consumer has settled the entry, and its message is to gain headers first.
    Annotate { entry: Entry, annotations: Arc<Table<'static>>, outcome: Outcome },
    /// A purge took its entry.
    Nothing,
}

impl Errand {
    fn entry(&self) -> Option<&Entry> {
        match self {
            Self::Finish { entry, .. } | Self::Annotate { entry, .. } => Some(entry),
            Self::Nothing => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Die(Reason),
    Retry,
}

#[derive(Debug)]
enum Read {
    Needed,
    UnderWay,
    Done(Option<Stored>),
}

#[derive(Debug, Default)]
pub(super) struct Errands {
    list: VecDeque<(Errand, Read)>,
    first_number: u64,
    /// How many of them hold an entry that will be dead-lettered.
    pub dying: u64,
    /// How many hold one that will be retried.
    pub retrying: u64,
}

impl Errands {
    pub fn push(&mut self, errand: Errand) {
        let mut read = Read::Needed;
        if let Errand::Finish { entry, fate } = &errand {
            *self.count(*fate) += 1;
            if entry.message.is_some() {
                read = Read::Done(None);
            }
        }
        self.list.push_back((errand, read));
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.list.iter().filter_map(|(errand, _)| errand.entry())
    }

    pub fn resident_bytes(&self) -> usize {
        self.entries().map(Entry::resident_bytes).sum()
    }

    pub fn start_reads(&mut self, cx: &mut Context) {
        let window = self.list.iter_mut().take(MAX_READS).zip(self.first_number..);
        for ((errand, read), number) in window.filter(|((_, read), _)| matches!(read, Read::Needed))
        {
            let Some(&Entry { lane, key, .. }) = errand.entry() else { continue };
            *read = Read::UnderWay;
            cx.read(lane, key..key + 1, 0, Purpose::Errand { number });
        }
    }

    /// With no run the read has failed, and will be tried again.
    pub fn finish_read(&mut self, number: u64, run: Option<Run>) {
        self.list[(number - self.first_number) as usize].1 =
            run.map_or(Read::Needed, |mut run| Read::Done(run.messages.pop()));
    }

    /// Removes the messages that were to be retried.
    pub fn purge(&mut self, cx: &mut Context) {
        for (errand, _) in &mut self.list {
            match std::mem::replace(errand, Errand::Nothing) {
                Errand::Finish { entry, fate: Fate::Retry } => drop(cx.retire(entry)),
                other => *errand = other,
            }
        }
        self.retrying = 0;
    }

    fn pop(&mut self) -> Option<(Errand, Option<Stored>)> {
        let (errand, read) = self.list.pop_front_if(|next| {
            matches!(next, (_, Read::Done(_)) | (Errand::Nothing, Read::Needed))
        })?;
        self.first_number += 1;
        if let Errand::Finish { fate, .. } = errand {
            *self.count(fate) -= 1;
        }
        Some((errand, if let Read::Done(stored) = read { stored } else { None }))
    }

    fn count(&mut self, fate: Fate) -> &mut u64 {
        if fate == Fate::Retry { &mut self.retrying } else { &mut self.dying }
    }
}

impl Queue {
    /// Ends an entry that has left its lane, now or once its message has been read.
    pub(super) fn finish(&mut self, entry: Entry, fate: Fate, cx: &mut Context) {
        let goes_on =
            fate == Fate::Retry || cx.definition.settings().dead_letter_exchange.is_some();
        // What consumers refuse keeps its order. Other deaths have no bound, and so never wait.
        let keeps_turn = !matches!(fate, Fate::Die(Reason::Expired | Reason::MaxLength))
            && self.extras.as_mut().is_some_and(|extras| *extras.errands.count(fate) > 0);
        if goes_on && (entry.message.is_none() || keeps_turn) {
            self.extras().errands.push(Errand::Finish { entry, fate });
        } else {
            self.finish_now(entry, fate, cx);
        }
    }

    /// Does the errands whose turn has come.
    pub(super) fn run_errands(&mut self, cx: &mut Context) {
        while let Some((errand, read)) = self.extras().errands.pop() {
            match errand {
                Errand::Finish { mut entry, fate } => {
                    page_in(&mut entry, read, cx);
                    self.finish_now(entry, fate, cx);
                }
                Errand::Annotate { mut entry, annotations, outcome } => {
                    page_in(&mut entry, read, cx);
                    self.annotate(entry, annotations, outcome, cx);
                }
                Errand::Nothing => {}
            }
        }
    }

    fn finish_now(&mut self, entry: Entry, fate: Fate, cx: &mut Context) {
        let returns = entry.returns;
        match (cx.retire(entry), fate) {
            (Some(message), Fate::Die(reason)) => self.dead_letter(&message, reason, cx),
            (Some(message), Fate::Retry) => self.retry(&message, returns, cx),
            (None, _) => {}
        }
    }
}

fn page_in(entry: &mut Entry, read: Option<Stored>, cx: &mut Context) {
    if entry.message.is_none() {
        cx.page_in(entry, read.expect("the log has what is not settled").message);
    }
}
