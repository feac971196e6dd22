//! Which queues a message would reach, and by which way, without sending one.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;

use foldhash::HashSet;

use super::names::Resource;
use super::{BindingEntry, End, ExchangeEntry, Topology, VhostEntry};
use crate::refusal::Refusal;
use crate::routing::{Candidate, Subject, delay_ms};
use crate::value::Table;

/// Past these, queues and missed bindings are only counted.
const MAX_PATH_STEPS: usize = 2000;
const MAX_MISSED: usize = 100;

#[derive(Debug, Default)]
pub struct Trace {
    /// The shortest way to each queue.
    pub paths: Vec<Vec<Step>>,
    pub queue_count: usize,
    /// Bindings that did not take the message, of the exchanges that it reached.
    pub missed: Vec<Step>,
    pub missed_count: usize,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub source: Arc<ExchangeEntry>,
    pub destination: End,
    /// `None` from the default exchange, and to an alternate exchange.
    pub binding: Option<Arc<BindingEntry>>,
    pub reason: String,
}

struct Walk<'a> {
    topology: &'a Topology,
    subject: Subject<'a>,
    trace: Trace,
    /// The ids of the queues and exchanges reached.
    seen: HashSet<u64>,
    /// The steps to exchanges, each with the place of the step before it.
    steps: Vec<(Step, Option<usize>)>,
    unvisited: VecDeque<(Arc<ExchangeEntry>, Option<usize>)>,
    path_steps: usize,
}

impl Topology {
    /// Not for a shard. It takes time in proportion to the bindings of the exchanges reached.
    pub fn trace(
        &self,
        vhost: &VhostEntry,
        exchange: &str,
        routing_key: &str,
        headers: &Table,
    ) -> Result<Trace, Refusal> {
        let first = self.read(|view| view.exchange(vhost.vhost, exchange).cloned());
        let first = first.ok_or_else(|| Resource::exchange(exchange, &vhost.name).not_found())?;
        let mut walk = Walk {
            topology: self,
            subject: Subject { routing_key: routing_key.as_bytes(), headers: Some(headers) },
            trace: Trace::default(),
            seen: [first.id].into_iter().collect(),
            steps: Vec::new(),
            unvisited: [(first, None)].into(),
            path_steps: 0,
        };
        while let Some((exchange, way)) = walk.unvisited.pop_front() {
            if !exchange.name.is_empty() {
                walk.visit(&exchange, way);
            } else if way.is_none() {
                walk.visit_default(&exchange);
            }
        }
        Ok(walk.trace)
    }
}

impl Walk<'_> {
    fn visit_default(&mut self, source: &Arc<ExchangeEntry>) {
        let (topology, subject) = (self.topology, self.subject);
        subject.for_each_key(|key| {
            let queue =
                str::from_utf8(key).ok().and_then(|name| topology.queue(source.vhost, name));
            if let Some(queue) = queue {
                let reason = || "The default exchange sends to the queue that a key names.".into();
                self.reach(source, End::Queue(queue), None, None, reason);
            }
        });
    }

    fn visit(&mut self, source: &Arc<ExchangeEntry>, way: Option<usize>) {
        let (bindings, alternate): (Vec<_>, _) = self.topology.read(|view| {
            let alternate =
                source.alternate.as_ref().and_then(|it| view.exchange(source.vhost, it));
            (view.bindings_from(source).cloned().collect(), alternate.cloned())
        });
        let subject = self.subject;
        let candidates: Vec<_> = bindings.iter().map(|binding| candidate(binding)).collect();
        let verdicts = source.matching.try_all(&candidates, subject);
        let wait_ms = source.holder.and(subject.headers).and_then(delay_ms);
        let wait =
            wait_ms.map(|ms| format!(" The message first waits {ms} ms.")).unwrap_or_default();
        for (binding, &takes) in bindings.iter().zip(&verdicts) {
            let reason = || source.matching.explain(candidate(binding), subject, takes);
            let (destination, binding) = (binding.destination.clone(), Some(binding.clone()));
            if takes {
                self.reach(source, destination, binding, way, || reason() + &wait);
                continue;
            }
            self.trace.missed_count += 1;
            if self.trace.missed.len() < MAX_MISSED {
                let source = source.clone();
                self.trace.missed.push(Step { source, destination, binding, reason: reason() });
            }
        }
        if let Some(alternate) = alternate.filter(|_| !verdicts.contains(&true)) {
            let reason =
                || format!("No binding matches, and this is the alternate exchange.{wait}");
            self.reach(source, End::Exchange(alternate), None, way, reason);
        }
    }

    fn reach(
        &mut self,
        source: &Arc<ExchangeEntry>,
        destination: End,
        binding: Option<Arc<BindingEntry>>,
        way: Option<usize>,
        reason: impl FnOnce() -> String,
    ) {
        if !self.seen.insert(destination.id()) {
            return;
        }
        let step =
            |destination| Step { source: source.clone(), destination, binding, reason: reason() };
        if let End::Exchange(exchange) = &destination {
            self.unvisited.push_back((exchange.clone(), Some(self.steps.len())));
            return self.steps.push((step(destination), way));
        }
        self.trace.queue_count += 1;
        if self.path_steps < MAX_PATH_STEPS {
            let earlier = iter::successors(way, |&at| self.steps[at].1);
            let earlier = earlier.map(|at| self.steps[at].0.clone());
            let mut path: Vec<_> = iter::once(step(destination)).chain(earlier).collect();
            path.reverse();
            self.path_steps += path.len();
            self.trace.paths.push(path);
        }
    }
}

fn candidate(binding: &BindingEntry) -> Candidate<'_> {
    Candidate {
        key: &binding.key,
        arguments: &binding.arguments,
        target_name: binding.destination.name(),
        leads_to_exchange: matches!(binding.destination, End::Exchange(_)),
    }
}
