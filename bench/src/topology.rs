//! The names, bindings and routing keys of a load, and how they are declared and removed.
//!
//! All keys of a load have one length, so that a publisher can patch them into a template. Each matches one binding.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, ensure};

use crate::broker::Broker;
use crate::client::Client;
use crate::load::{Argument, Arguments, Exchange, Load};
use crate::{interrupt, parallel};

/// A broker may sync before it answers, which would make many bindings take minutes.
const BINDS_PER_ANSWER: usize = 100;
/// RabbitMQ commits one binding of a channel at a time, but those of several channels together.
const BINDS_PER_CONNECTION: u32 = 2_000;
const MAX_BINDERS: u32 = 32;

pub struct Topology {
    pub load: Load,
    /// The exchange's name, and the start of each queue's.
    pub name: String,
}

fn padded(number: u32, count: u32) -> String {
    format!("{number:0width$}", width = (count - 1).to_string().len())
}

fn text(name: &str, value: &str) -> (String, Argument) {
    (name.to_owned(), Argument::Text(value.to_owned()))
}

impl Topology {
    /// Without a label, takes a random one, so that runs never meet each other's messages.
    pub fn new(load: Load, label: Option<&str>) -> Self {
        let random = || format!("{:08x}", RandomState::new().hash_one(()) as u32);
        Self { load, name: format!("bench.{}", label.map_or_else(random, str::to_owned)) }
    }

    pub fn queue(&self, queue: u16) -> String {
        format!("{}.{}", self.name, padded(queue.into(), self.load.queues.into()))
    }

    /// The queue whose deliveries count.
    pub fn consumed_queue(&self, queue: u16) -> String {
        self.queue(queue) + if self.load.dead_letters { ".dead" } else { "" }
    }

    /// The exchange that has the bindings.
    fn bound_exchange(&self) -> String {
        self.name.clone()
            + if self.load.exchange == Exchange::Alternate { ".alternate" } else { "" }
    }

    /// Returns the number of messages in the queue.
    pub fn declare_queue(&self, client: &mut impl Client, queue: u16) -> Result<u64> {
        let mut arguments = self.load.queue_arguments.clone();
        if self.load.dead_letters {
            let target = self.consumed_queue(queue);
            client.declare_queue(&target, &Arguments::new())?;
            arguments.extend([
                text("x-dead-letter-exchange", ""),
                text("x-dead-letter-routing-key", &target),
            ]);
        }
        client.declare_queue(&self.queue(queue), &arguments)
    }

    fn declare_exchanges(&self, client: &mut impl Client) -> Result<()> {
        let durable = self.load.durable_exchange;
        let argument = match self.load.exchange {
            Exchange::Delayed => Some(text("x-delayed-type", "direct")),
            Exchange::Alternate => {
                client.declare_exchange(
                    &self.bound_exchange(),
                    Exchange::Direct,
                    durable,
                    &Arguments::new(),
                )?;
                Some(text("alternate-exchange", &self.bound_exchange()))
            }
            _ => None,
        };
        client.declare_exchange(
            &self.name,
            self.load.exchange,
            durable,
            &argument.into_iter().collect(),
        )
    }

    fn route(&self, queue: u16, binding: u32) -> String {
        format!(
            "q{}.b{}",
            padded(queue.into(), self.load.queues.into()),
            padded(binding, self.load.bindings)
        )
    }

    fn binding_key(&self, queue: u16, binding: u32) -> String {
        let route = self.route(queue, binding);
        match self.load.exchange {
            Exchange::Topic if binding.is_multiple_of(2) => format!("{route}.*.event"),
            Exchange::Topic => format!("{route}.#"),
            Exchange::ConsistentHash => "1".to_owned(),
            _ => route,
        }
    }

    /// The keys that `publisher` uses in turn. They visit its lanes in order.
    pub fn routing_keys(&self, publisher: u16) -> Vec<String> {
        let load = &self.load;
        let count = load.keys.max(load.bindings);
        let key = |queue, index| match load.exchange {
            Exchange::Default => self.queue(queue),
            Exchange::Fanout => String::new(),
            Exchange::Topic | Exchange::ConsistentHash => format!(
                "{}.k{}.event",
                self.route(queue, index % load.bindings),
                padded(index, count)
            ),
            _ => self.route(queue, index),
        };
        let lanes = load.lanes(publisher);
        (0..count)
            .flat_map(|index| lanes.iter().map(move |lane| key(lane.address, index)))
            .collect()
    }

    pub fn declare<C: Client>(&self, client: &mut C, broker: &Broker) -> Result<()> {
        let load = &self.load;
        for queue in 0..load.queues {
            interrupt::check()?;
            self.declare_queue(client, queue)?;
        }
        if load.exchange == Exchange::Default {
            return Ok(());
        }
        self.declare_exchanges(client)?;
        let bindings = u32::from(load.queues) * load.bindings;
        let binders = (bindings / BINDS_PER_CONNECTION).min(MAX_BINDERS);
        if binders <= 1 {
            return self.bind(client, 0..bindings);
        }
        let bind_share = |binder| {
            let mut client = C::connect(broker)?;
            self.bind(&mut client, (binder..bindings).step_by(binders as usize))?;
            client.close()
        };
        parallel::map(0..binders, bind_share).map(drop)
    }

    /// The bindings of all queues are numbered together.
    fn bind(
        &self,
        client: &mut impl Client,
        numbers: impl ExactSizeIterator<Item = u32>,
    ) -> Result<()> {
        let (load, exchange) = (&self.load, self.bound_exchange());
        for (left, number) in (0..numbers.len()).rev().zip(numbers) {
            interrupt::check()?;
            let queue = (number / load.bindings) as u16;
            let key = self.binding_key(queue, number % load.bindings);
            let nowait = !left.is_multiple_of(BINDS_PER_ANSWER);
            client.bind(&self.queue(queue), &exchange, load.exchange, &key, nowait)?;
        }
        Ok(())
    }

    /// Refuses to go on if an earlier run left messages under this name.
    pub fn ensure_unused(&self, client: &mut impl Client) -> Result<()> {
        let name = self.queue(0);
        let depth = self.declare_queue(client, 0)?;
        ensure!(
            depth == 0,
            "queue {name} already holds {depth} messages: drain it, or choose another --backlog"
        );
        Ok(())
    }

    pub fn delete(&self, client: &mut impl Client) -> Result<()> {
        (0..self.load.queues).try_for_each(|queue| client.delete_queue(&self.queue(queue)))?;
        if self.load.dead_letters {
            (0..self.load.queues)
                .try_for_each(|queue| client.delete_queue(&self.consumed_queue(queue)))?;
        }
        if self.load.exchange == Exchange::Alternate {
            client.delete_exchange(&self.bound_exchange())?;
        }
        if self.load.exchange != Exchange::Default {
            client.delete_exchange(&self.name)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn topic_keys_differ_have_one_length_and_follow_the_lanes() {
        let load = Load {
            exchange: Exchange::Topic,
            queues: 11,
            bindings: 20,
            keys: 150,
            ..Load::default()
        };
        let topology = Topology::new(load, None);
        let keys = topology.routing_keys(0);
        assert_eq!(keys.iter().collect::<BTreeSet<_>>().len(), 11 * 150);
        assert!(keys.iter().all(|key| key.len() == keys[0].len()));
        assert_eq!(keys[21 * 11 + 3], "q03.b01.k021.event");
        assert_eq!(
            [0, 1].map(|binding| topology.binding_key(3, binding)),
            ["q03.b00.*.event", "q03.b01.#"]
        );
    }
}
