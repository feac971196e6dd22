//! One publishing connection. It sends as much as its schedule, its confirms and its lead over consumers allow.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;

use super::latency::Latency;
use super::shared::{Control, Flow, NEVER};
use super::unconfirmed::Unconfirmed;
use super::wire::Wire;
use super::worker::{Endpoint, Next};
use crate::client::Sender;
use crate::load::{Lane, Load};
use crate::pace::Pace;
use crate::stamp::Stamp;

/// How long after the end a paced publisher may still send what fell due before it. Dropping those messages would
/// hide the worst latencies, and waiting for them all would let a slow broker stretch the run without bound.
const CATCH_UP_NS: u64 = 1_000_000_000;
/// Small batches are written up to this many messages in a turn, so that they do not pay for a poll each.
const TURN_MESSAGES: u64 = 32;

pub struct Publisher<'a, S> {
    wire: Wire,
    sender: S,
    load: &'a Load,
    flow: &'a Flow,
    pace: Option<Pace>,
    quota: u64,
    window: u64,
    /// Its part of the lead that consumers leave, on top of the window.
    lead: u64,
    lanes: Vec<Lane>,
    published: u64,
    unconfirmed: Unconfirmed,
    is_stopped: bool,
}

impl<'a, S: Sender> Publisher<'a, S> {
    pub fn new(wire: Wire, sender: S, load: &'a Load, index: u16, flow: &'a Flow) -> Self {
        Self {
            wire,
            sender,
            load,
            flow,
            pace: load.rate.map(|rate| Pace {
                rate,
                publisher: index.into(),
                publishers: load.publishers.into(),
            }),
            quota: load.quota(index).unwrap_or(NEVER),
            window: load.publisher_window(),
            lanes: load.lanes(index),
            lead: load.lead().div_ceil(load.publishers.into()),
            published: load.head_start(index),
            unconfirmed: Unconfirmed::default(),
            is_stopped: false,
        }
    }

    fn read_confirms(&mut self, latency: &mut Latency, control: &Control) -> Result<()> {
        let Self { wire, sender, unconfirmed, load, flow, published, .. } = self;
        wire.read(|input| {
            let (now_ns, before) = (control.now_ns(), unconfirmed.count());
            let from_ns = if load.latency { control.measure_from_ns } else { NEVER };
            let mut record = |due_ns| latency.record(due_ns, now_ns, from_ns);
            let used = sender.decode(input, |numbers| unconfirmed.confirm(numbers, &mut record))?;
            if unconfirmed.count() < before {
                flow.confirmed_at_ns.store(now_ns, SeqCst);
                flow.confirmed.store(*published - unconfirmed.count(), SeqCst);
            }
            Ok(used)
        })
    }

    fn has_sent_all(&self, now_ns: u64, stop_ns: u64) -> bool {
        match self.pace {
            _ if self.published == self.quota => true,
            None => now_ns >= stop_ns,
            Some(pace) if pace.due_ns(self.published) >= stop_ns => true,
            Some(_) if now_ns.saturating_sub(stop_ns) < CATCH_UP_NS => false,
            Some(_) => {
                self.flow.fell_behind.store(true, SeqCst);
                true
            }
        }
    }

    /// How many messages the confirms and the window allow now.
    fn credit(&self) -> u64 {
        let mut credit = self.sender.room().min(self.quota - self.published);
        if self.load.confirms > 0 {
            credit = credit.min(u64::from(self.load.confirms) - self.unconfirmed.count());
        }
        if self.load.consumers == 0 || credit == 0 {
            return credit;
        }
        // Waiting for an eighth of the window keeps a full window from shrinking the batches to nothing.
        let (copies, step) = (self.load.copies(), self.window.div_ceil(8));
        let window = self.window + self.lead;
        if !self.flow.has_delivered_or_wake((self.published + step).saturating_sub(window) * copies)
        {
            return 0;
        }
        credit.min(self.flow.delivered.load(SeqCst) / copies + window - self.published)
    }

    fn encode(&mut self, count: u64, now_ns: u64) {
        let Self { sender, unconfirmed, lanes, pace, .. } = self;
        let (mut number, confirms) = (self.published, self.load.confirms > 0);
        let (mut sequence, mut lane) = (number / lanes.len() as u64, number as usize % lanes.len());
        sender.encode(count, || {
            let due_ns = pace.map_or(now_ns, |pace| pace.due_ns(number));
            let stamp = Stamp {
                address: lanes[lane].address,
                source: lanes[lane].source,
                sequence,
                due_ns,
            };
            if confirms {
                unconfirmed.push(due_ns);
            }
            (number, lane) = (number + 1, lane + 1);
            if lane == lanes.len() {
                (sequence, lane) = (sequence + 1, 0);
            }
            stamp
        });
        self.published += count;
        self.flow.published.store(self.published, SeqCst);
    }

    /// Writes what is left of the last batch and prepares another, or says what it waits for.
    fn send(&mut self, control: &Control) -> Result<Next> {
        if !self.wire.flush(&mut self.sender)? {
            return Ok(Next::OnEvent);
        }
        let (now_ns, stop_ns) = (control.now_ns(), control.stop_ns.load(SeqCst));
        self.is_stopped = self.is_stopped || self.has_sent_all(now_ns, stop_ns);
        if self.is_stopped {
            self.flow.is_finished.store(self.unconfirmed.count() == 0, SeqCst);
            return Ok(Next::OnEvent);
        }
        let due = self
            .pace
            .map_or(NEVER, |pace| pace.due_count(now_ns.min(stop_ns - 1)) - self.published);
        if let (0, Some(pace)) = (due, self.pace) {
            return Ok(Next::AtNs(pace.due_ns(self.published)));
        }
        match due.min(self.credit()) {
            0 => return Ok(Next::OnEvent),
            count => self.encode(count, now_ns),
        }
        Ok(if self.wire.flush(&mut self.sender)? { Next::Now } else { Next::OnEvent })
    }
}

impl<S: Sender> Endpoint for Publisher<'_, S> {
    type Notes = Latency;

    fn wire(&mut self) -> &mut Wire {
        &mut self.wire
    }

    fn close(&mut self) {
        self.is_stopped = true;
        self.sender.close();
    }

    fn turn(&mut self, latency: &mut Latency, control: &Control) -> Result<Next> {
        self.read_confirms(latency, control)?;
        if self.sender.is_closed() {
            return Ok(Next::Closed);
        }
        let enough = self.published + TURN_MESSAGES;
        loop {
            match self.send(control)? {
                Next::Now if self.published < enough => {}
                next => return Ok(next),
            }
        }
    }
}
