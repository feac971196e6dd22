//! A queue's dealings with its log as a whole: reading ahead, paging out, and restarts.

use super::Queue;
use super::context::{Context, Purpose};
use super::entry::lanes;
use super::lane::Lane;
use crate::command::Notice;
use crate::refusal::{Refusal, RefusalKind};
use crate::store::{RecoveredLane, Run, StoreError};

const READ_RETRY_MS: u64 = 5000;

impl Queue {
    /// Starts the reads that are needed. Returns when to come back if no read ends sooner.
    pub(super) fn read_ahead(&mut self, cx: &mut Context) -> u64 {
        if let Some(retry_ms) = self.report_fault(cx) {
            return retry_ms;
        }
        let mut turn_ms = u64::MAX;
        if *cx.has_logged {
            self.is_evicted = self.is_evicted && !self.needs_front();
            let is_consumed =
                !self.is_evicted && (self.is_consumed(cx) || !self.getters.is_empty());
            for lane in self.ready.lanes().filter(|lane| !lane.is_empty()) {
                if is_consumed || lane.may_have_expired(cx.now_ms()) {
                    // A front that has not been seen since the restart rarely has expired.
                    turn_ms =
                        turn_ms.min(lane.read_ahead(is_consumed || lane.expiry.has_expired, cx));
                }
            }
        }
        let Some(extras) = &mut self.extras else { return turn_ms };
        // What is in transit may wait for a full target for long.
        if !self.is_evicted || extras.in_transit == 0 {
            turn_ms = turn_ms.min(extras.outgoing.read_ahead(true, cx));
        }
        extras.errands.start_reads(cx);
        extras.overdue.start_reads(cx);
        let deadline_ms = extras.deadlines.tend(cx);
        // While overdue messages are piled up, their reads wake the queue.
        let deadline_ms = if extras.overdue.is_full() { u64::MAX } else { deadline_ms };
        extras.delayed.tend(cx).min(deadline_ms).min(turn_ms)
    }

    /// Whether the first ready message would leave at once if it were in memory.
    fn needs_front(&self) -> bool {
        self.consumers.has_room() || !self.getters.is_empty() || self.is_overlong
    }

    pub fn finish_read(
        &mut self,
        purpose: Purpose,
        result: Result<Run, StoreError>,
        cx: &mut Context,
    ) {
        let run = result.map_err(|error| self.note_fault(&error, cx)).ok();
        match (purpose, run) {
            (Purpose::Head { lane, from }, Some(run)) => {
                self.lane(lane).finish_head_read(from, run, cx);
            }
            (Purpose::Returned { lane }, Some(run)) => {
                self.lane(lane).finish_returned_read(run, cx)
            }
            (Purpose::Head { lane, .. } | Purpose::Returned { lane }, None) => {
                self.lane(lane).abandon_read();
            }
            (Purpose::Schedule { lane }, run) if lanes::DELAYED.contains(&lane) => {
                self.extras().delayed.finish_read(lane, run, cx);
            }
            (Purpose::Schedule { lane }, run) => self.extras().deadlines.finish_read(lane, run, cx),
            (Purpose::Overdue { lane, keys }, run) => self.finish_overdue_read(lane, keys, run, cx),
            (Purpose::Errand { number }, run) => self.extras().errands.finish_read(number, run),
            (Purpose::Page(_) | Purpose::Relocation, _) => {
                unreachable!("the shard finishes this read")
            }
        }
    }

    /// Leaves every message to the log, the unacknowledged ones too.
    pub fn page_out(&mut self, cx: &mut Context) {
        self.is_evicted = true;
        self.consumers.held().for_each(|entry| cx.page_out(entry));
        // Such a read could bring a message that has left the lane since it began.
        let is_reading = self.extras.as_ref().is_some_and(|it| it.overdue.is_reading());
        for lane in self.ready.lanes() {
            if is_reading || !lane.has_returned() {
                lane.page_out(cx);
                continue;
            }
            let errands = self.extras.iter().flat_map(|it| it.errands.entries());
            let out = self.consumers.held().map(|entry| &*entry).chain(errands);
            let ends = out.filter(|entry| entry.lane == lane.number).map(|entry| entry.key + 1);
            lane.page_out_from(ends.max().unwrap_or(0), cx);
        }
        if let Some(extras) = &mut self.extras {
            extras.outgoing.page_out(cx);
            extras.delayed.page_out(cx);
            extras.deadlines.page_out(cx);
        }
    }

    /// What its messages count for in the memory budget.
    pub fn resident_bytes(&mut self) -> usize {
        let held: usize = self.consumers.held().map(|entry| entry.resident_bytes()).sum();
        let ready: usize = self.ready.lanes().map(|lane| lane.resident_bytes()).sum();
        let aside = self.extras.as_ref().map_or(0, |it| {
            let schedules = it.delayed.resident_bytes() + it.deadlines.resident_bytes();
            it.outgoing.resident_bytes() + schedules + it.errands.resident_bytes()
        });
        held + ready + aside
    }

    /// Gives back the room that an earlier peak left.
    pub fn trim(&mut self) {
        self.ready.lanes().for_each(Lane::trim);
        self.extras.iter_mut().for_each(|it| it.seen_ids.trim());
        self.consumers.all.iter_mut().for_each(|(_, consumer)| consumer.unacked.trim());
    }

    /// Takes up a lane that the log found at start-up.
    pub fn recover(&mut self, found: RecoveredLane, cx: &mut Context) -> Result<(), StoreError> {
        *cx.has_logged = true;
        match found.lane.lane {
            lanes::SEEN_IDS => {
                cx.services.memory.uncounted_ids += found.tally.count as usize;
                let seen_ids = &mut self.extras().seen_ids;
                seen_ids.next_key = found.next_key;
                cx.journal.scan(found.lane, |stored| seen_ids.recover(&stored))?;
            }
            lane if lanes::DELAYED.contains(&lane) => self.extras().delayed.recover(found),
            lane if lanes::DEADLINES.contains(&lane) => self.extras().deadlines.recover(found),
            lane => *self.lane(lane) = Lane::recovered(found),
        }
        Ok(())
    }

    /// Tells the log what to flag as redelivered after a clean stop.
    pub fn mark_delivered(&mut self, cx: &mut Context) {
        // An empty lane too: a rejected message may still wait for its errand.
        for lane in self.ready.lanes() {
            let id = cx.lane_id(lane.number);
            cx.journal.log().mark_delivered(id, lane.delivered_below());
        }
    }

    fn lane(&mut self, number: u16) -> &mut Lane {
        if number == lanes::OUTGOING {
            &mut self.extras().outgoing
        } else {
            self.ready.lane(number)
        }
    }

    fn note_fault(&mut self, error: &StoreError, cx: &Context) {
        let text = format!("cannot read {}: {error}", cx.definition);
        tracing::error!(cause = ?text, "a queue is stalled");
        let refusal = Refusal::new(RefusalKind::Internal, text);
        self.extras().fault = Some((refusal, cx.now_ms() + READ_RETRY_MS));
    }

    /// Tells those who wait for a message that cannot be read. Returns when to try again.
    fn report_fault(&mut self, cx: &mut Context) -> Option<u64> {
        let fault = &mut self.extras.as_mut()?.fault;
        fault.take_if(|(_, retry_ms)| *retry_ms <= cx.now_ms());
        let (refusal, retry_ms) = fault.clone()?;
        if self.is_overlong || self.ready.highest().is_some_and(|lane| lane.front().is_none()) {
            self.refuse_getters(&refusal, cx);
            for consumer in self.consumers.active() {
                cx.services.notify(consumer.channel, Notice::Failed(refusal.clone()));
            }
        }
        Some(retry_ms)
    }
}
