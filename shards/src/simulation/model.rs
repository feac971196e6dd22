//! What the engine owes its clients, and what it must never do.

use std::collections::{BTreeMap, BTreeSet};

use super::setup::Headers;
use crate::command::Delivery;
use crate::message::{Message, PropertiesCodec};

pub const LOST: &str = "confirmed messages were lost";

/// A message's number, and the queue that it was first routed to.
pub type Copy = (usize, &'static str);

#[derive(Debug, Default)]
pub struct Published {
    pub body: Vec<u8>,
    pub persistent: bool,
    pub queues: Vec<&'static str>,
    pub due_ms: u64,
    /// Its id for deduplication.
    pub id: Option<u8>,
    /// Whether a message with that id had been confirmed before it was published.
    pub is_duplicate: bool,
}

#[derive(Debug, Default)]
pub struct Model {
    published: Vec<Published>,
    /// The first message of this run.
    run_start: usize,
    /// Confirmed, and not acknowledged in its queue or as a dead letter.
    owed: BTreeSet<Copy>,
    confirmed_ids: BTreeSet<u8>,
    acked_ids: BTreeSet<u8>,
    acked: BTreeSet<Copy>,
    /// Messages below this number were there at a crash, so they may come once more.
    crashed_below: usize,
    /// Each delivery, by the queue that made it, with the run that last did.
    delivered: BTreeMap<(Copy, &'static str), usize>,
    newest_from_plain: Option<usize>,
    runs: usize,
}

impl Model {
    pub fn next_number(&self) -> usize {
        self.published.len()
    }

    pub fn publish(&mut self, mut message: Published) {
        message.is_duplicate = message.id.is_some_and(|id| self.confirmed_ids.contains(&id));
        self.published.push(message);
    }

    /// `nth` counts the messages of this run.
    pub fn confirm(&mut self, nth: u64) {
        let number = self.run_start + nth as usize;
        let message = &self.published[number];
        match message.id {
            Some(id) => drop(self.confirmed_ids.insert(id)),
            None => {
                let copies = message.queues.iter().map(|&queue| (number, queue));
                self.owed.extend(copies.filter(|copy| !self.acked.contains(copy)));
            }
        }
    }

    /// For a message that is in `queue`.
    pub fn identify(&self, queue: &str, message: &Message) -> Copy {
        let number = usize::from_le_bytes(*message.body().first_chunk().unwrap());
        let published = &self.published[number];
        assert_eq!(message.body(), published.body);
        let headers = Headers.headers(&message.envelope());
        let source = headers
            .get("x-first-death-queue")
            .map_or(queue.as_bytes(), |name| name.as_string().unwrap());
        let source = published.queues.iter().find(|name| name.as_bytes() == source);
        (number, *source.expect("a message reached a queue that it was not sent to"))
    }

    pub fn deliver(&mut self, queue: &'static str, delivery: &Delivery, now_ms: u64) -> Copy {
        let copy @ (number, _) = self.identify(queue, &delivery.message);
        let message = &self.published[number];
        assert!(!message.is_duplicate, "{copy:?} passed deduplication");
        assert!(now_ms >= message.due_ms, "{copy:?} came before its delay was over");
        assert!(message.persistent || number >= self.run_start, "transient {copy:?} came back");
        let may_repeat = number < self.crashed_below;
        assert!(may_repeat || !self.acked.contains(&copy), "{copy:?} came back after its ack");

        let earlier_run = self.delivered.insert((copy, queue), self.runs);
        // A crash can repeat a transfer, and the second copy is new to its queue.
        let may_be_new = may_repeat && matches!(queue, "dead" | "due");
        assert!(
            earlier_run.is_none() || delivery.redelivered || may_be_new,
            "{copy:?} lacks its flag"
        );
        assert!(earlier_run.is_some() || may_repeat || !delivery.redelivered || queue != "plain");
        if queue == "plain" && earlier_run != Some(self.runs) {
            let newest = self.newest_from_plain.replace(number);
            assert!(newest < Some(number), "{number} came after {newest:?}");
        }
        copy
    }

    pub fn ack(&mut self, copy: Copy) {
        self.owed.remove(&copy);
        self.acked.insert(copy);
        self.acked_ids.extend(self.published[copy.0].id);
    }

    pub fn restart(&mut self, is_clean: bool) {
        self.owed.retain(|(number, _)| self.published[*number].persistent);
        self.run_start = self.published.len();
        if !is_clean {
            self.crashed_below = self.run_start;
        }
        (self.runs, self.newest_from_plain) = (self.runs + 1, None);
    }

    pub fn check_nothing_is_lost(&self) {
        assert!(self.owed.is_empty(), "{LOST}: {:?}", self.owed);
        let missing: Vec<_> = self.confirmed_ids.difference(&self.acked_ids).collect();
        assert!(missing.is_empty(), "{LOST}: ids {missing:?}");
    }
}
