//! The queues that live on a shard: their arrival, their work, and their end.

use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Packet, Shard, Ticket};
use crate::command::{ChannelAddress, Command, Event, Notice, Reply};
use crate::ids::{LogId, QueueId};
use crate::publisher::{Batch, Parcel, Receipt, Sender};
use crate::queue::{Context, Queue, Sequel};
use crate::store::{RecoveredLane, StoreError};
use crate::topology::{QueueEntry, Request};

/// With more than this waiting for the disk, publishers without confirms wait too.
const UNWRITTEN_BYTES: usize = 8 << 20;

#[derive(Debug)]
pub(super) struct Hosted {
    pub definition: Arc<QueueEntry>,
    pub queue: Queue,
    pub journal: usize,
    has_logged: bool,
    is_dirty: bool,
    is_used: bool,
    /// It has left the topology, and stays only to pass on what it owes to other queues.
    pub is_removed: bool,
    /// Whether the topology may keep a remnant of it meanwhile.
    has_remnant: bool,
    /// Its entry in the shard's timers, or `u64::MAX`.
    wake_ms: u64,
    /// Whether it is among the shard's changes.
    pub is_unreported: bool,
}

impl Shard {
    pub(crate) fn host(&mut self, definition: Arc<QueueEntry>) {
        let id = definition.address.id;
        let expires = definition.settings().expires_ms.is_some();
        let mut hosted = Hosted {
            journal: self.journal_index(definition.log),
            definition,
            queue: Queue::new(self.now_ms()),
            has_logged: false,
            is_dirty: false,
            is_used: false,
            is_removed: false,
            has_remnant: false,
            wake_ms: u64::MAX,
            is_unreported: false,
        };
        self.changes.note(&mut hosted);
        self.queues.insert(id, Box::new(hosted));
        if expires {
            self.wake_at(id, 0);
        }
    }

    pub(crate) fn recover(&mut self, found: RecoveredLane) -> Result<(), StoreError> {
        let (queue, mut cx) = self.touch(found.lane.queue).expect("only live queues are recovered");
        queue.recover(found, &mut cx)
    }

    /// Takes a queue off the shard as it is.
    pub(super) fn evict(&mut self, id: QueueId) -> Box<Hosted> {
        let mut hosted = self.queues.remove(&id).expect("only a hosted queue leaves");
        self.timers.remove(&(mem::replace(&mut hosted.wake_ms, u64::MAX), id));
        (hosted.is_dirty, hosted.is_used, hosted.is_unreported) = (false, false, false);
        hosted
    }

    /// Takes on a queue that was evicted. No shard acted on changes to its definition meanwhile.
    pub(super) fn adopt(&mut self, mut hosted: Box<Hosted>, log: LogId) {
        let (id, old) = (hosted.definition.address.id, hosted.definition.clone());
        hosted.journal = self.journal_index(log);
        self.queues.insert(id, hosted);
        let (queue, cx) = self.open(id).expect("it was just put there");
        queue.end_standstill(&cx);
        match self.replica.queue(old.vhost, old.name.as_bytes()) {
            Ok(current) if current.address.id == id => self.redefine(current.clone()),
            _ => self.unhost(id, old.is_stored()),
        }
    }

    /// Puts a live queue under new settings.
    pub(super) fn redefine(&mut self, definition: Arc<QueueEntry>) {
        let id = definition.address.id;
        let Some(hosted) = self.queues.get_mut(&id) else { return };
        let old = mem::replace(&mut hosted.definition, definition);
        self.changes.note(hosted);
        let (queue, cx) = self.touch(id).expect("it was just found");
        queue.adapt(old.settings(), &cx);
    }

    pub(crate) fn unhost(&mut self, id: QueueId, has_remnant: bool) {
        let Some(hosted) = self.queues.get_mut(&id) else { return };
        (hosted.is_removed, hosted.has_remnant) = (true, has_remnant);
        self.changes.note(hosted);
        let (queue, mut cx) = self.touch(id).expect("it was just found");
        queue.close(&mut cx);
        self.forget_if_spent(id);
    }

    /// For a queue that has been removed.
    fn forget_if_spent(&mut self, id: QueueId) {
        let Some((queue, mut cx)) = self.open(id).filter(|(queue, _)| queue.is_spent()) else {
            return;
        };
        // An errand may have put a message back.
        queue.close(&mut cx);
        if *cx.has_logged {
            cx.journal.log().drop_queue(id);
        }
        if let Some(mut hosted) = self.queues.remove(&id) {
            self.changes.note_end(&mut hosted);
            self.timers.remove(&(hosted.wake_ms, id));
            if hosted.has_remnant {
                self.submit(hosted.definition.vhost, Request::DeleteRemnant(id), Ticket::Nobody);
            }
        }
    }

    /// A queue, and all that it needs to work.
    #[inline]
    pub(super) fn open(&mut self, id: QueueId) -> Option<(&mut Queue, Context<'_>)> {
        self.open_if(id, false, |_| true)
    }

    /// Like [`Self::open`], and the queue will advance afterwards.
    #[inline]
    pub(super) fn touch(&mut self, id: QueueId) -> Option<(&mut Queue, Context<'_>)> {
        self.open_if(id, true, |_| true)
    }

    /// Like [`Self::touch`], for those to whom a removed queue is gone.
    #[inline]
    fn touch_live(&mut self, id: QueueId) -> Option<(&mut Queue, Context<'_>)> {
        self.open_if(id, true, |hosted| !hosted.is_removed)
    }

    #[inline]
    fn open_if(
        &mut self,
        id: QueueId,
        dirty: bool,
        is_wanted: impl FnOnce(&Hosted) -> bool,
    ) -> Option<(&mut Queue, Context<'_>)> {
        let hosted = &mut **self.queues.get_mut(&id).filter(|hosted| is_wanted(hosted))?;
        if dirty && !mem::replace(&mut hosted.is_dirty, true) {
            self.dirty.push_back(id);
        }
        let cx = Context {
            definition: &hosted.definition,
            journal: &mut self.journals[hosted.journal],
            services: &mut self.services,
            has_logged: &mut hosted.has_logged,
        };
        Some((&mut hosted.queue, cx))
    }

    pub(super) fn execute(&mut self, id: QueueId, from: ChannelAddress, command: Command) {
        if command.observes_queue() {
            self.advance(id);
        }
        let Some((queue, mut cx)) = self.touch_live(id) else {
            if let Some(notice) = command.answer_if_gone() {
                self.services.notify(from, notice);
            }
            return;
        };
        match queue.execute(from, command, &mut cx) {
            Sequel::Nothing => {}
            Sequel::Reply(reply) => self.services.reply(from, reply),
            Sequel::ReplyAfterCommit => {
                let log = cx.journal.id;
                let event = Event { to: from, notice: Notice::Reply(Reply::Done) };
                self.send_after_commit(&[log], from.shard, Packet::Event(event));
            }
            Sequel::Relocate(to) => self.begin_relocation(id, from, to),
            Sequel::Delete(reply) => self.delete(id, Some(from), reply),
        }
    }

    /// Puts a publisher's messages in their queues, and answers once they are safe.
    pub(super) fn take_batch(&mut self, batch: Batch) {
        let held = matches!(batch.sender, Sender::Queue(_));
        let mut receipt = Receipt { serial: batch.serial, refused: Vec::new() };
        let mut awaited = SmallVec::<_, 4>::new();
        let mut parcels = batch.parcels.into_iter();
        while let Some(id) = parcels.as_slice().first().map(|parcel| parcel.queue.id) {
            let run = parcels.as_slice().iter().take_while(|parcel| parcel.queue.id == id).count();
            let (count, run) = (run as u64, parcels.by_ref().take(run));
            // A queue that was deleted after routing takes its messages with it.
            let Some((queue, mut cx)) = self.touch_live(id) else {
                run.for_each(drop);
                continue;
            };
            let (appends, mut persistent) = (cx.journal.appends, false);
            let refused_before = receipt.refused.len();
            if batch.needs_room {
                persistent = publish_if_room(queue, run.collect(), &mut receipt.refused, &mut cx);
            } else {
                for parcel in run {
                    persistent |= parcel.message.is_persistent();
                    if let Some(message) = queue.publish(parcel.message, held, &mut cx) {
                        receipt.refused.push(Parcel { message, ..parcel });
                    }
                }
            }
            let refused = (receipt.refused.len() - refused_before) as u64;
            queue.record.counters.enqueued += count - refused;
            // What another queue holds is offered again and again.
            queue.record.counters.refused += if held { 0 } else { refused };
            queue.record.active_ms = cx.now_ms();
            let is_promised = batch.confirm && cx.definition.keeps(persistent);
            let is_congested =
                cx.journal.appends > appends && cx.journal.unwritten_bytes() > UNWRITTEN_BYTES;
            if is_congested {
                // Or transient messages that are paged out would pile up before a slow disk.
                cx.journal.log().widen_commit();
            }
            if (is_promised || is_congested) && !awaited.contains(&cx.journal.id) {
                awaited.push(cx.journal.id);
            }
        }
        let (to, packet) = match batch.sender {
            Sender::Channel(to) => {
                (to.shard, Packet::Event(Event { to, notice: Notice::Receipt(receipt) }))
            }
            Sender::Queue(queue) => (queue.shard, Packet::Receipt { queue: queue.id, receipt }),
        };
        self.send_after_commit(&awaited, to, packet);
    }

    /// Lets a queue that has changed do what has become possible.
    pub(super) fn advance(&mut self, id: QueueId) {
        let Some(hosted) = self.queues.get_mut(&id).filter(|hosted| hosted.is_dirty) else {
            return;
        };
        hosted.is_dirty = false;
        self.changes.note(hosted);
        let is_removed = hosted.is_removed;
        if !mem::replace(&mut hosted.is_used, true) {
            self.used.push(id);
        }
        let (queue, mut cx) = self.open(id).expect("it was just found");
        let mut wake_ms = queue.advance(&mut cx);
        let is_abandoned = queue.abandoned_at_ms(&cx) <= cx.now_ms();
        if queue.has_outgoing() || self.transfers.contains_key(&id) {
            wake_ms = wake_ms.min(self.start_transfer(id));
        }
        if wake_ms < u64::MAX {
            self.wake_at(id, wake_ms);
        }
        if is_removed {
            self.forget_if_spent(id);
        } else if is_abandoned {
            self.delete(id, None, Reply::Done);
        }
    }

    /// Makes sure that the queue advances at `at_ms` or sooner, but not in this turn.
    pub(super) fn wake_at(&mut self, id: QueueId, at_ms: u64) {
        if let Some(hosted) = self.queues.get_mut(&id).filter(|hosted| at_ms < hosted.wake_ms) {
            self.timers.remove(&(mem::replace(&mut hosted.wake_ms, at_ms), id));
            self.timers.insert((at_ms, id));
        }
    }

    pub(super) fn fire_timers(&mut self) {
        if self.has_wound_down {
            // What is due can wait for the next start, and must not keep the logs busy.
            self.timers.clear();
        }
        while let Some(&(_, id)) = self.timers.first().filter(|timer| timer.0 <= self.now_ms()) {
            self.timers.pop_first();
            self.queues.get_mut(&id).expect("a timer ends with its queue").wake_ms = u64::MAX;
            self.touch(id);
        }
    }

    pub(super) fn trim_queues(&mut self) {
        for id in mem::take(&mut self.used) {
            if let Some(hosted) = self.queues.get_mut(&id) {
                hosted.is_used = false;
                hosted.queue.trim();
            }
        }
    }

    /// The queue keeps taking publishes until it has left the topology, in case a crash
    /// undoes a deletion that nobody was told of.
    fn delete(&mut self, id: QueueId, from: Option<ChannelAddress>, reply: Reply) {
        let hosted = self.queues.get_mut(&id).expect("only a hosted queue asks for this");
        hosted.queue.deleting = true;
        let ticket = from.map_or(Ticket::Nobody, |from| Ticket::Channel(from, Some(reply)));
        let is_owing = hosted.queue.owes_messages();
        let request = if is_owing { Request::DeleteOwingQueue } else { Request::DeleteQueue };
        let vhost = hosted.definition.vhost;
        self.submit(vhost, request(id), ticket);
        self.refresh_topology();
    }
}

/// Returns whether any is persistent. It has a loop of its own, so that others pay nothing for it.
#[cold]
fn publish_if_room(
    queue: &mut Queue,
    parcels: Vec<Parcel>,
    refused: &mut Vec<Parcel>,
    cx: &mut Context,
) -> bool {
    let persistent = parcels.iter().any(|parcel| parcel.message.is_persistent());
    for parcel in parcels {
        if !queue.makes_room_for(&parcel.message, cx) {
            refused.push(parcel);
        } else if let Some(message) = queue.publish(parcel.message, true, cx) {
            refused.push(Parcel { message, ..parcel });
        }
    }
    persistent
}
