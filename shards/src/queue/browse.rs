//! Looking at waiting messages without taking them, and removing those that were looked at.
//!
//! A page comes from one part of one lane, in memory or in the log, and may be short or empty.

use std::ops::Range;

use super::Queue;
use super::context::{Context, Purpose, Services};
use super::entry::{Entry, lanes};
use crate::command::{ChannelAddress, Mark, Page, Reply, Sighting};
use crate::refusal::{Refusal, RefusalKind};
use crate::store::{Run, StoreError, Stored};

const PAGE_MESSAGES: usize = 1024;
const PAGE_BYTES: usize = 1 << 20;
/// A queue is held for at most this long, in case its holder never comes back.
const HOLD_MS: u64 = 30_000;

/// The next part of a lane, from some key on.
pub(super) enum Part<'a> {
    Entries(Box<dyn Iterator<Item = &'a Entry> + 'a>),
    Paged(Range<u64>),
}

impl<'a> Part<'a> {
    pub fn of(entries: impl Iterator<Item = &'a Entry> + 'a) -> Option<Self> {
        let mut entries = entries.peekable();
        entries.peek().is_some().then(|| Self::Entries(Box::new(entries)))
    }

    pub fn paged(keys: Range<u64>) -> Option<Self> {
        (!keys.is_empty()).then_some(Self::Paged(keys))
    }
}

/// A page that waits for the log.
#[derive(Debug)]
pub(crate) struct PageRead {
    to: ChannelAddress,
    lane: u16,
    /// Keys below this were delivered before.
    delivered_below: u64,
    /// The requeued entries that it is for, or `None` for all that the log has.
    wanted: Option<Vec<(u64, Option<Sighting>)>>,
}

impl Queue {
    /// Whether no message may leave the queue for now.
    #[inline]
    pub(super) fn is_held(&self, cx: &Context) -> bool {
        self.held_until_ms > cx.now_ms()
    }

    /// Returns `None` if the answer follows a read.
    pub(super) fn browse(
        &mut self,
        to: ChannelAddress,
        from: Mark,
        hold: bool,
        cx: &mut Context,
    ) -> Option<Page> {
        if hold {
            self.held_until_ms = cx.now_ms() + HOLD_MS;
            // The end of such a read would remove messages behind the holder's back.
            if self.extras.as_ref().is_some_and(|extras| extras.overdue.is_reading()) {
                return Some(Page { sightings: Vec::new(), next: Some(from) });
            }
        }
        let (lane, keys, wanted) = match self.part_from(from) {
            None => return Some(Page::default()),
            Some((lane, Part::Paged(keys))) => (lane, keys, None),
            Some((lane, Part::Entries(entries))) => {
                let found = first_page(entries);
                let keys = found[0].0..found[found.len() - 1].0 + 1;
                if found.iter().all(|(_, sighting)| sighting.is_some()) {
                    let sightings = found.into_iter().filter_map(|(_, it)| it).collect();
                    return Some(Page { sightings, next: Some(Mark { lane, key: keys.end }) });
                }
                (lane, keys, Some(found))
            }
        };
        let ready = self.ready.lanes().find(|it| it.number == lane);
        let delivered_below = ready.map_or(0, |it| it.delivered_below());
        let page = PageRead { to, lane, delivered_below, wanted };
        cx.read(lane, keys, PAGE_BYTES, Purpose::Page(Box::new(page)));
        None
    }

    /// Removes ready messages that were seen during the hold, and ends it.
    pub(super) fn remove_seen(&mut self, sightings: Vec<Sighting>, cx: &mut Context) -> Reply {
        // A get may have waited for the hold.
        self.used_ms = cx.now_ms();
        let was_held = std::mem::take(&mut self.held_until_ms) > cx.now_ms();
        if !was_held && !sightings.is_empty() {
            let text = format!("{} was not held any more, and keeps its messages", cx.definition);
            return Reply::Refused(Refusal::new(RefusalKind::Internal, text));
        }
        for Sighting { mark: Mark { lane, key }, message, .. } in sightings {
            assert!(lane <= Mark::START.lane, "only ready messages are removed");
            let lane = self.ready.lane(lane);
            let entry = if lane.is_paged(key) {
                let durable = cx.definition.keeps(message.is_persistent());
                Some(lane.remove_paged(Stored { key, durable, message }, cx))
            } else {
                lane.remove(key)
            };
            (lane.expiry.front_deadline_ms, lane.expiry.head_deadline_ms) = (0, 0);
            drop(entry.map(|entry| cx.retire(entry)));
        }
        Reply::Done
    }

    /// Ready messages come in the order of delivery, and delayed ones after them.
    fn part_from(&mut self, from: Mark) -> Option<(u16, Part<'_>)> {
        let key_in = |lane| if lane == from.lane { from.key } else { 0 };
        let ready =
            self.ready.lanes().rev().filter(|it| !from.is_delayed() && it.number <= from.lane);
        let mut ready = ready.filter_map(|it| Some((it.number, it.part_from(key_in(it.number))?)));
        let first_delayed = from.lane.max(lanes::DELAYED.start);
        ready.next().or_else(|| self.extras.as_ref()?.delayed.part_from(first_delayed, key_in))
    }
}

fn first_page<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<(u64, Option<Sighting>)> {
    let mut bytes = 0;
    let entries = entries.take(PAGE_MESSAGES).take_while(|entry| {
        let has_room = bytes < PAGE_BYTES;
        bytes += entry.resident_bytes();
        has_room
    });
    let sight = |entry: &Entry| {
        let (mark, redelivered) = (Mark { lane: entry.lane, key: entry.key }, entry.redelivered);
        (entry.key, entry.message.clone().map(|message| Sighting { mark, message, redelivered }))
    };
    entries.map(sight).collect()
}

impl PageRead {
    /// It needs no queue, which may have been deleted meanwhile.
    pub fn finish(self, result: Result<Run, StoreError>, services: &mut Services) {
        let refuse = |error| Refusal::new(RefusalKind::Internal, format!("cannot read: {error}"));
        let to = self.to;
        services.reply(to, result.map_or_else(|e| Reply::Refused(refuse(e)), |run| self.page(run)));
    }

    fn page(self, run: Run) -> Reply {
        let Self { lane, delivered_below, .. } = self;
        let read = run.messages.into_iter().map(|Stored { key, message, .. }| {
            let redelivered = key < delivered_below || message.is_redelivered();
            Sighting { mark: Mark { lane, key }, message, redelivered }
        });
        let mut read = read.peekable();
        let sightings = match self.wanted {
            None => read.collect(),
            Some(wanted) => {
                let wanted = wanted.into_iter().take_while(|(key, _)| *key < run.next_key);
                let complete = |(key, known): (u64, Option<Sighting>)| {
                    while read.next_if(|it| it.mark.key < key).is_some() {}
                    known.or_else(|| read.next_if(|it| it.mark.key == key))
                };
                wanted.filter_map(complete).collect()
            }
        };
        Reply::Page(Page { sightings, next: Some(Mark { lane, key: run.next_key }) })
    }
}
