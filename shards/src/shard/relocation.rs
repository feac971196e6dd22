//! Moves a queue to another shard while it is in use, with its backlog and its consumers.
//!
//! The queue stands still meanwhile, and its mail waits at the senders. The shard that it leaves
//! leads the move through the [`Stage`]s, each of which ends when its orders are answered.
//!
//! The order on disk is: source synced, copy synced, definitions, source dropped. A start after
//! a crash drops whichever copy the definitions do not name, and until then both are alike.

use std::sync::atomic::Ordering;

use super::hosting::Hosted;
use super::transfer::Transfer;
use super::{Packet, Shard};
use crate::command::{ChannelAddress, Reply};
use crate::ids::{LogId, QueueId, ShardId};
use crate::queue::Purpose;
use crate::refusal::{Refusal, RefusalKind};
use crate::store::{LaneId, RecoveredLane, Run, StoreError, Stored};
use crate::topology::Request;

/// How much of a backlog one step copies.
const STEP_BYTES: usize = 1 << 20;

/// What the leading shard has another do. Each is answered with [`Packet::Obeyed`].
#[derive(Debug)]
pub(crate) enum Order {
    PauseMail(QueueId),
    /// Its answer tells that all the queue's notices have arrived.
    Answer,
    Append(LaneId, Vec<Stored>),
    /// Completes the copy of these lanes.
    Seal(Vec<RecoveredLane>),
    DropCopy(QueueId),
    Adopt(Box<Cargo>),
    ResumeMail(QueueId, ShardId),
}

/// All of a queue that is not in the log.
#[derive(Debug)]
pub(crate) struct Cargo {
    hosted: Box<Hosted>,
    transfer: Option<Transfer>,
    resident_bytes: usize,
    log: LogId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// Dead letters on their way must arrive first, since they may be bound for this very queue.
    Transferring,
    Pausing,
    Flushing,
    Copying,
    Sealing,
    Recording,
    Dropping,
    Adopting,
    Resuming,
}

#[derive(Debug)]
pub(super) struct Relocation {
    queue: QueueId,
    asker: ChannelAddress,
    /// The queue's own shard again, once the move has failed.
    target: ShardId,
    stage: Stage,
    missing_answers: usize,
    cargo: Option<Box<Cargo>>,
    lanes: Vec<RecoveredLane>,
    /// How many of the lanes are copied, and where the next one goes on.
    copied: (usize, u64),
    failure: Option<Refusal>,
}

impl Shard {
    pub(super) fn begin_relocation(&mut self, id: QueueId, asker: ChannelAddress, to: ShardId) {
        if to == self.id {
            return self.services.reply(asker, Reply::Done);
        }
        let obstacle = if to.index() >= self.common.doorbells.len() {
            format!("there is no shard {}", to.0)
        } else if self.services.stopping {
            "the broker is stopping".into()
        } else if self.is_disk_nearly_full() {
            // The queue would stand still until its log could commit, with no consumer to make room.
            "the disk is nearly full".into()
        } else if self.common.is_relocating.swap(true, Ordering::AcqRel) {
            return self.services.reply(asker, Reply::Busy);
        } else {
            let (queue, _) = self.open(id).expect("it took the command");
            queue.held_until_ms = u64::MAX;
            self.relocation = Some(Box::new(Relocation {
                queue: id,
                asker,
                target: to,
                stage: Stage::Transferring,
                missing_answers: 0,
                cargo: None,
                lanes: Vec::new(),
                copied: (0, 0),
                failure: None,
            }));
            return;
        };
        self.services.reply(asker, Reply::Refused(Refusal::precondition_failed(obstacle)));
    }

    /// Whether the queue is about to be packed, and must send nothing to other queues.
    pub(super) fn is_leaving(&self, id: QueueId) -> bool {
        let relocation = self.relocation.as_ref().filter(|it| it.queue == id);
        relocation.is_some_and(|it| matches!(it.stage, Stage::Transferring | Stage::Pausing))
    }

    pub(super) fn count_answer(&mut self) {
        self.relocation.as_mut().expect("a move outlasts its answers").missing_answers -= 1;
    }

    /// Takes the next step if its time has come. Returns whether it did.
    #[cold]
    pub(super) fn pursue_relocation(&mut self) -> bool {
        let is_due = |it: &mut Box<Relocation>| it.missing_answers == 0;
        let Some(mut it) = self.relocation.take_if(is_due) else { return false };
        let id = it.queue;
        let is_waiting = match it.stage {
            Stage::Transferring => self.transfers.get(&id).is_some_and(|it| !it.is_idle()),
            Stage::Pausing => self.services.reads.iter().any(|(_, (queue, _))| *queue == id),
            Stage::Resuming => {
                self.common.is_relocating.store(false, Ordering::Release);
                self.services.reply(it.asker, it.failure.map_or(Reply::Done, Reply::Refused));
                return true;
            }
            _ => false,
        };
        if !is_waiting {
            it.stage = self.step(&mut it);
        }
        self.relocation = Some(it);
        self.refresh_topology();
        !is_waiting
    }

    /// Gives the orders of the next stage, and returns that.
    fn step(&mut self, it: &mut Relocation) -> Stage {
        let id = it.queue;
        match it.stage {
            Stage::Transferring => {
                self.order_all(it, &[], || Order::PauseMail(id));
                Stage::Pausing
            }
            Stage::Pausing => self.pack(it),
            Stage::Flushing | Stage::Copying => self.copy(it),
            Stage::Sealing => {
                let vhost = it.cargo().hosted.definition.vhost;
                let request = Request::RelocateQueue(id, LogId(it.target.0));
                self.submit(vhost, request, super::Ticket::Relocation);
                it.missing_answers = 1;
                Stage::Recording
            }
            Stage::Recording => {
                let new_log = LogId(it.target.0);
                let log = std::mem::replace(&mut it.cargo().log, new_log);
                self.log(log).drop_queue(id);
                // Once the copy changes, the original would look like a move that the definitions miss.
                self.send_after_commit(&[log], self.id, Packet::Obeyed);
                it.missing_answers = 1;
                Stage::Dropping
            }
            Stage::Dropping => {
                let cargo = it.cargo.take().expect("the queue is packed");
                self.order(it, Order::Adopt(cargo));
                Stage::Adopting
            }
            Stage::Adopting => {
                let host = it.target;
                self.order_all(it, &[], || Order::ResumeMail(id, host));
                Stage::Resuming
            }
            Stage::Resuming => unreachable!("the move is over"),
        }
    }

    /// Takes the queue off this shard, so that nothing changes it any more.
    fn pack(&mut self, it: &mut Relocation) -> Stage {
        let id = it.queue;
        if self.touch(id).is_none_or(|(queue, _)| queue.deleting) {
            // It may still owe dead letters.
            self.touch(id).into_iter().for_each(|(queue, _)| queue.held_until_ms = 0);
            it.failure = Some(Refusal::not_found("the queue was deleted"));
            it.target = self.id;
            return Stage::Adopting;
        }
        let (mut hosted, transfer) = (self.evict(id), self.transfers.remove(&id));
        let resident_bytes =
            hosted.queue.resident_bytes() + transfer.as_ref().map_or(0, Transfer::resident_bytes);
        self.services.memory.resident_bytes -= resident_bytes;
        let log = self.journals[hosted.journal].id;
        it.lanes = self.log(log).lanes_of(id);
        it.cargo = Some(Box::new(Cargo { hosted, transfer, resident_bytes, log }));
        self.order_all(it, &[log], || Order::Answer);
        Stage::Flushing
    }

    fn copy(&mut self, it: &mut Relocation) -> Stage {
        let has_more = it.copied.0 < it.lanes.len();
        if has_more && self.services.stopping {
            it.failure = Some(Refusal::precondition_failed("the broker is stopping"));
        } else if has_more && self.is_disk_nearly_full() {
            it.failure = Some(Refusal::precondition_failed("the disk is nearly full"));
        }
        if it.failure.is_some() {
            self.order(it, Order::DropCopy(it.queue));
            it.target = self.id;
            return Stage::Dropping;
        }
        if !has_more {
            let lanes = std::mem::take(&mut it.lanes);
            self.order(it, Order::Seal(lanes));
            return Stage::Sealing;
        }
        let ticket = self.services.reads.insert((it.queue, Purpose::Relocation)) as u64;
        let (lane, from) = (it.lanes[it.copied.0].lane, it.copied.1);
        self.log(it.cargo().log).read(lane, from..u64::MAX, STEP_BYTES, ticket);
        it.missing_answers = 1;
        Stage::Copying
    }

    pub(super) fn finish_relocation_read(&mut self, result: Result<Run, StoreError>) {
        let mut it = self.relocation.take().expect("a move outlasts its reads");
        it.missing_answers -= 1;
        match result {
            Ok(Run { messages, next_key }) => {
                let at = it.copied.0;
                it.copied = if next_key == u64::MAX { (at + 1, 0) } else { (at, next_key) };
                let lane = it.lanes[at].lane;
                self.order(&mut it, Order::Append(lane, messages));
            }
            Err(error) => {
                let text = format!("cannot read the queue's messages: {error}");
                it.failure = Some(Refusal::new(RefusalKind::Internal, text));
            }
        }
        self.relocation = Some(it);
    }

    pub(super) fn obey(&mut self, leader: ShardId, order: Order) {
        let own_log = LogId(self.id.0);
        let waits_for_disk =
            matches!(order, Order::Append(..) | Order::Seal(_) | Order::DropCopy(_));
        match order {
            Order::PauseMail(queue) => self.pause_mail(queue),
            Order::Answer => {}
            Order::Append(lane, messages) => self.log(own_log).append_copies(lane, &messages),
            Order::Seal(lanes) => lanes.iter().for_each(|lane| self.log(own_log).adopt_lane(lane)),
            Order::DropCopy(queue) => self.log(own_log).drop_queue(queue),
            Order::Adopt(cargo) => {
                let Cargo { hosted, transfer, resident_bytes, log } = *cargo;
                self.services.memory.resident_bytes += resident_bytes;
                self.services.memory.uncounted_ids += hosted.queue.seen_ids();
                self.transfers.extend(transfer.map(|it| (hosted.definition.address.id, it)));
                self.adopt(hosted, log);
            }
            Order::ResumeMail(queue, host) => self.resume_mail(queue, host),
        }
        self.send_after_commit(
            waits_for_disk.then_some(own_log).as_slice(),
            leader,
            Packet::Obeyed,
        );
    }

    fn order(&mut self, it: &mut Relocation, order: Order) {
        it.missing_answers += 1;
        self.services.mesh.send(it.target, Packet::Order { leader: self.id, order: order.into() });
    }

    /// The orders leave once `logs` have committed.
    fn order_all(&mut self, it: &mut Relocation, logs: &[LogId], order: impl Fn() -> Order) {
        for shard in (0..).map(ShardId).take(self.common.doorbells.len()) {
            it.missing_answers += 1;
            self.send_after_commit(
                logs,
                shard,
                Packet::Order { leader: self.id, order: order().into() },
            );
        }
    }
}

impl Relocation {
    fn cargo(&mut self) -> &mut Cargo {
        self.cargo.as_mut().expect("the queue is packed")
    }
}
