//! The latency of a quiet load beside a disturbance.
//!
//! A disturbance is made ready before the clock starts, and runs on threads that give way to those that measure.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::{array, mem, slice};

use anyhow::{Result, ensure};

use super::{FILL_CONFIRMS, Trial};
use crate::amqp091::{Amqp091, ChannelClosed};
use crate::broker::Broker;
use crate::client::Client;
use crate::load::{Load, share};
use crate::report::{Sample, Void};
use crate::run::{Beside, Control, Outcome};
use crate::scenario::{Disturbance, PURGES};
use crate::topology::Topology;
use crate::{interrupt, parallel};

/// How many clients are in their handshake at once.
const RECONNECT_THREADS: u64 = 64;

impl Trial<'_> {
    pub(super) fn disturbed<C: Client>(
        &self,
        load: Load,
        disturbance: Disturbance,
    ) -> Result<Sample> {
        let outcome = match disturbance {
            Disturbance::HugeMessages { size_bytes } if !self.takes(size_bytes)? => {
                return Ok(Sample::void(Void::Refused));
            }
            Disturbance::HugeMessages { .. } | Disturbance::Compaction { .. } => {
                let loads = [load].into_iter().chain(disturbance.background());
                self.flow_beside::<C>(loads, Beside::DisturbingLoads)?
            }
            Disturbance::Purges { messages_each } => {
                self.beside_purges::<C>(load, messages_each.into())?
            }
            Disturbance::Reconnects { clients } => {
                self.beside_reconnects::<C>(load, clients.into())?
            }
        };
        Ok(outcome.into())
    }

    /// Whether the broker confirms a message of this size.
    fn takes(&self, size_bytes: u32) -> Result<bool> {
        let one = Load { size_bytes, count: Some(1), consumers: 0, confirms: 1, ..Load::default() };
        match self.flow_beside::<Amqp091>([one], Beside::Traffic) {
            Err(error) if error.downcast_ref().is_some_and(ChannelClosed::may_refuse_size) => {
                Ok(false)
            }
            outcome => outcome.map(|_| true),
        }
    }

    fn beside_purges<C: Client>(&self, load: Load, messages_each: u64) -> Result<Outcome> {
        let fill = Load {
            persistent: true,
            confirms: FILL_CONFIRMS,
            count: Some(messages_each),
            consumers: 0,
            ..Load::default()
        };
        let backlogs: [_; PURGES] = array::from_fn(|_| Topology::new(fill.clone(), None));
        let purge = |control: &Control| {
            self.with_client(|client| purge_in_turn(client, &backlogs, messages_each, control))
        };
        let fill_and_flow = || {
            // One after another, so that each has files of its own for its purge to free.
            for backlog in &backlogs {
                let faults = self.publish::<Amqp091>(slice::from_ref(backlog))?.faults;
                ensure!(!faults.any(), "the backlog to purge is not whole: {faults}");
            }
            self.flow_beside::<C>([load], Beside::Disturber(&purge))
        };
        self.clean_up::<C, _>(&backlogs, fill_and_flow())
    }

    /// All clients drop as the measured time begins, and each comes back once, so that no broker gets more to do for
    /// being faster.
    fn beside_reconnects<C: Client>(&self, load: Load, clients: u64) -> Result<Outcome> {
        let connect = |thread| {
            let turns = 0..share(clients, thread, RECONNECT_THREADS);
            let clients =
                turns.map(|_| interrupt::check().and_then(|()| Amqp091::connect(self.broker)));
            clients.collect::<Result<_>>().map(Mutex::new)
        };
        // They stay until the run is over.
        let crowds = parallel::map(0..RECONNECT_THREADS, connect)?;
        let reconnect = |control: &Control| {
            let counts = parallel::map(&crowds, |crowd| {
                drop_and_reconnect(
                    &mut crowd.lock().expect("only one thread takes it"),
                    self.broker,
                    control,
                )
            });
            Ok(counts?.into_iter().sum())
        };
        self.flow_beside::<C>([load], Beside::Disturber(&reconnect))
    }
}

/// Spreads the purges evenly over the measured time, and returns how many began within it.
fn purge_in_turn(
    client: &mut Amqp091,
    backlogs: &[Topology],
    messages_each: u64,
    control: &Control,
) -> Result<u64> {
    let step_ns = (control.stop_ns.load(SeqCst).saturating_sub(control.measure_from_ns))
        / backlogs.len() as u64;
    let mut purges = 0;
    for backlog in backlogs {
        if !control.sleep_until(control.measure_from_ns + purges * step_ns) || !control.goes_on() {
            break;
        }
        let purged = client.purge(&backlog.queue(0))?;
        ensure!(
            purged == messages_each,
            "a purge removed {purged} messages, where {messages_each} were waiting"
        );
        purges += 1;
    }
    Ok(purges)
}

/// Returns how many were back within the measured time.
fn drop_and_reconnect(
    clients: &mut Vec<Amqp091>,
    broker: &Broker,
    control: &Control,
) -> Result<u64> {
    let mut in_time = 0;
    if control.sleep_until(control.measure_from_ns) {
        let count = mem::take(clients).len();
        while clients.len() < count && control.goes_on() {
            clients.push(Amqp091::connect(broker)?);
            in_time += u64::from(control.goes_on());
        }
    }
    Ok(in_time)
}
