//! One consuming connection. It checks every delivery, and tells publishers how far their messages have come.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;

use super::latency::Latency;
use super::shared::{Control, Flow, NEVER};
use super::wire::Wire;
use super::worker::{Endpoint, Next};
use crate::check::{Order, QueueCheck};
use crate::client::Receiver;
use crate::load::Load;

/// How soon a consumer that has caught up with its backlog looks again.
const PAUSE_NS: u64 = 100_000;

/// What one thread's consumers have found. All consumers of a queue are on one thread.
#[derive(Default)]
pub struct Findings {
    pub checks: Vec<QueueCheck>,
    /// The place in `checks` of each queue.
    pub queues: BTreeMap<u16, usize>,
    pub latency: Latency,
}

struct Subscription {
    check: usize,
    order: Order,
    /// The publisher behind each of the queue's sources.
    publishers: Vec<u16>,
}

pub struct Consumer<'a, R> {
    wire: Wire,
    receiver: R,
    subscriptions: Vec<Subscription>,
    flows: &'a [Flow],
    measures_latency: bool,
    lead: u64,
    rejects: bool,
}

impl<'a, R: Receiver> Consumer<'a, R> {
    pub fn new(
        wire: Wire,
        receiver: R,
        load: &Load,
        index: u16,
        flows: &'a [Flow],
        findings: &mut Findings,
    ) -> Self {
        let Findings { checks, queues, .. } = findings;
        let subscribe = |queue| {
            let publishers = load.sources(queue);
            let check = *queues.entry(queue).or_insert_with(|| {
                checks.push(QueueCheck::new(load.address(queue), publishers.len()));
                checks.len() - 1
            });
            Subscription { check, order: checks[check].new_consumer(), publishers }
        };
        let subscriptions = load.subscriptions(index).into_iter().map(subscribe).collect();
        Self {
            wire,
            receiver,
            subscriptions,
            flows,
            measures_latency: load.latency,
            rejects: load.reject.is_some(),
            lead: load.lead(),
        }
    }

    /// Whether reading on would eat into the messages that are to stay waiting.
    fn has_caught_up(&self) -> bool {
        let ahead =
            |flow: &Flow| flow.published.load(SeqCst).saturating_sub(flow.delivered.load(SeqCst));
        self.lead > 0
            && self.flows.iter().map(ahead).sum::<u64>() <= self.lead
            && !self.flows.iter().all(|flow| flow.is_finished.load(SeqCst))
    }
}

impl<R: Receiver> Endpoint for Consumer<'_, R> {
    type Notes = Findings;

    fn wire(&mut self) -> &mut Wire {
        &mut self.wire
    }

    fn close(&mut self) {
        self.receiver.close();
    }

    fn turn(&mut self, findings: &mut Findings, control: &Control) -> Result<Next> {
        if self.has_caught_up() {
            self.wire.flush(&mut self.receiver)?;
            return Ok(Next::PausedUntilNs(control.now_ns() + PAUSE_NS));
        }
        let Self { wire, receiver, subscriptions, flows, measures_latency, rejects, .. } = self;
        let (checks, subscriptions) =
            (findings.checks.as_mut_slice(), subscriptions.as_mut_slice());
        let from_ns = if *measures_latency { control.measure_from_ns } else { NEVER };
        wire.read(|input| {
            let now_ns = control.now_ns();
            let used = receiver.decode(input, |subscription, stamp| {
                let subscription = &mut subscriptions[subscription];
                checks[subscription.check].record(&mut subscription.order, stamp);
                findings.latency.record(stamp.due_ns, now_ns, from_ns);
            })?;
            for subscription in subscriptions {
                let counts = checks[subscription.check].take_counts().zip(&subscription.publishers);
                for (count, &publisher) in counts.filter(|(count, _)| *count > 0) {
                    flows[usize::from(publisher)].add_delivered(count, now_ns)?;
                }
            }
            if *rejects {
                flows[0].rejecting_reads.fetch_add(1, SeqCst);
            }
            Ok(used)
        })?;
        if receiver.is_closed() {
            return Ok(Next::Closed);
        }
        wire.flush(receiver)?;
        Ok(Next::OnEvent)
    }
}
