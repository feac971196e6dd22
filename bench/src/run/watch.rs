//! The coordinator of a run: takes it through warm-up, measurement, settling and goodbye, with a limit on each wait.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use indicatif::HumanCount;

use super::Run;
use super::shared::{Control, Flow, LOOK_EVERY, NEVER};
use crate::interrupt;
use crate::load::Load;
use crate::process::Cpu;

const SHOW_EVERY_NS: u64 = 250_000_000;

/// A load and the flows of its publishers.
pub struct Group<'a> {
    pub load: &'a Load,
    pub flows: Vec<Flow>,
}

impl Group<'_> {
    fn sum(&self, counter: impl Fn(&Flow) -> &AtomicU64) -> u64 {
        self.flows.iter().map(|flow| counter(flow).load(SeqCst)).sum()
    }

    pub fn published(&self) -> Vec<u64> {
        self.flows.iter().map(|flow| flow.published.load(SeqCst)).collect()
    }

    /// What throughput counts: deliveries, or confirms where there is no consumer.
    fn counted(&self) -> u64 {
        self.sum(|flow| if self.load.consumers > 0 { &flow.delivered } else { &flow.confirmed })
    }

    fn last_counted_ns(&self) -> u64 {
        let time = |flow: &Flow| {
            if self.load.consumers > 0 { &flow.delivered_at_ns } else { &flow.confirmed_at_ns }
                .load(SeqCst)
        };
        self.flows.iter().map(time).max().unwrap_or(0)
    }

    fn has_published_all(&self) -> bool {
        self.flows.iter().all(|flow| flow.is_finished.load(SeqCst))
    }

    /// Deliveries that are still to come for what has been published.
    fn undelivered(&self) -> u64 {
        let published = self.published();
        let due: u64 = (0..self.load.consumed_queues())
            .flat_map(|queue| self.load.sent_to(queue, &published))
            .sum();
        due.saturating_sub(self.sum(|flow| &flow.delivered))
    }

    fn is_settled(&self) -> bool {
        self.has_published_all() && self.undelivered() == 0
    }
}

/// What happened while the run was measured.
pub struct Interval {
    pub length_ns: u64,
    /// For each load.
    pub counted: Vec<u64>,
    pub harness_cpu: Cpu,
    pub broker_cpu: Option<Cpu>,
}

impl Interval {
    fn since(self, earlier: Self) -> Self {
        Self {
            length_ns: self.length_ns - earlier.length_ns,
            counted: self
                .counted
                .iter()
                .zip(earlier.counted)
                .map(|(now, earlier)| now - earlier)
                .collect(),
            harness_cpu: self.harness_cpu.since(earlier.harness_cpu),
            broker_cpu: self
                .broker_cpu
                .zip(earlier.broker_cpu)
                .map(|(now, earlier)| now.since(earlier)),
        }
    }
}

pub struct Watch<'a> {
    run: &'a Run<'a>,
    groups: &'a [Group<'a>],
    control: &'a Control,
    /// The time and count of the last progress message.
    shown: (u64, u64),
}

impl<'a> Watch<'a> {
    pub fn new(run: &'a Run<'a>, groups: &'a [Group<'a>], control: &'a Control) -> Self {
        Self { run, groups, control, shown: (0, 0) }
    }

    /// Deliveries that do not come in time are no error here: the checks report them as lost.
    pub fn follow(mut self, have_threads_ended: impl Fn() -> bool) -> Result<Interval> {
        let (groups, control) = (self.groups, self.control);
        let (interval, is_complete) = match control.stop_ns.load(SeqCst) {
            NEVER => self.measure_count()?,
            stop_ns => (self.measure_time(stop_ns)?, true),
        };
        control.stop_ns.fetch_min(control.now_ns().max(1), SeqCst);
        let is_settled = is_complete
            && self.wait("settling", groups, || groups.iter().all(Group::is_settled))?;
        if !is_settled {
            self.ensure_published(if is_complete { groups } else { &groups[..1] })?;
            return Ok(interval);
        }
        control.closing.store(true, SeqCst);
        let is_closed = self.wait("closing", &[], have_threads_ended)?;
        ensure!(is_closed, "the broker did not close its connections within --timeout");
        Ok(interval)
    }

    fn measure_time(&mut self, stop_ns: u64) -> Result<Interval> {
        self.sleep_until("warming up", self.control.measure_from_ns)?;
        let before = self.totals()?;
        self.sleep_until("measuring", stop_ns)?;
        Ok(self.totals()?.since(before))
    }

    /// Also returns whether the whole count came through.
    fn measure_count(&mut self) -> Result<(Interval, bool)> {
        let from_ns = self.control.measure_from_ns;
        if from_ns > 0 {
            self.sleep_until("filling", from_ns)?;
        }
        let (before, measured) = (self.totals()?, &self.groups[..1]);
        let is_complete = self.wait("measuring", measured, || measured[0].is_settled())?;
        let after = self.totals()?;
        let interval = Interval {
            length_ns: measured[0].last_counted_ns().saturating_sub(from_ns),
            counted: after.counted.clone(),
            ..after.since(before)
        };
        Ok((interval, is_complete))
    }

    fn totals(&self) -> Result<Interval> {
        Ok(Interval {
            length_ns: self.control.now_ns(),
            counted: self.groups.iter().map(Group::counted).collect(),
            harness_cpu: Cpu::of(std::process::id())?,
            broker_cpu: self.run.broker.pid.map(Cpu::of).transpose()?,
        })
    }

    fn ensure_published(&self, groups: &[Group]) -> Result<()> {
        let Some(group) = groups.iter().find(|group| !group.has_published_all()) else {
            return Ok(());
        };
        bail!(
            "no progress within --timeout, with {} messages published, {} confirmed and {} delivered",
            group.sum(|flow| &flow.published),
            group.sum(|flow| &flow.confirmed),
            group.sum(|flow| &flow.delivered),
        )
    }

    fn sleep_until(&mut self, phase: &str, time_ns: u64) -> Result<()> {
        let end = self.control.start + Duration::from_nanos(time_ns);
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.pause(phase, left.min(LOOK_EVERY))?;
        }
        Ok(())
    }

    /// Returns false if `watched` stands still for the time limit before `is_done`.
    fn wait(&mut self, phase: &str, watched: &[Group], is_done: impl Fn() -> bool) -> Result<bool> {
        let steps = |group: &Group| {
            group.sum(|flow| &flow.published)
                + group.sum(|flow| &flow.confirmed)
                + group.sum(|flow| &flow.delivered)
                + group.sum(|flow| &flow.rejecting_reads)
        };
        let (mut position, mut moved_at) = (0, Instant::now());
        while !is_done() {
            let new_position = watched.iter().map(steps).sum();
            if new_position != position {
                (position, moved_at) = (new_position, Instant::now());
            } else if moved_at.elapsed() > self.run.broker.timeout {
                return Ok(false);
            }
            self.pause(phase, LOOK_EVERY)?;
        }
        Ok(true)
    }

    fn pause(&mut self, phase: &str, length: Duration) -> Result<()> {
        thread::sleep(length);
        interrupt::check()?;
        ensure!(!self.control.aborted.load(SeqCst), "a connection failed");
        let (now_ns, counted) = (self.control.now_ns(), self.groups[0].counted());
        if now_ns - self.shown.0 >= SHOW_EVERY_NS {
            let rate = (counted - self.shown.1) as f64 * 1e9 / (now_ns - self.shown.0) as f64;
            let (count, rate) = (HumanCount(counted), HumanCount(rate as u64));
            self.run.progress.set_message(format!("{phase}: {count} messages, {rate}/s"));
            self.shown = (now_ns, counted);
        }
        Ok(())
    }
}
