//! An operator who moves queues between shards, and removes messages from their middle.

use std::sync::Arc;

use fastrand::Rng;

use super::client::PUBLISHER;
use super::model::Model;
use crate::command::{ChannelAddress, Command, Mark, Reply};
use crate::ids::ShardId;
use crate::shard::Shard;
use crate::topology::QueueEntry;

pub const OPERATOR: ChannelAddress = ChannelAddress { channel: u16::MAX - 1, ..PUBLISHER };

pub struct Operator {
    /// With the addresses that they had at first. The one at work is the first.
    queues: Vec<Arc<QueueEntry>>,
    shards: u16,
    pub is_busy: bool,
}

impl Operator {
    pub fn new(queues: Vec<Arc<QueueEntry>>, shards: u16) -> Self {
        Self { queues, shards, is_busy: false }
    }

    pub fn act(&mut self, shard: &mut Shard, rng: &mut Rng) {
        if !std::mem::replace(&mut self.is_busy, true) {
            rng.shuffle(&mut self.queues);
            let command = match rng.bool() {
                true => Command::Relocate(ShardId(rng.u16(..self.shards))),
                false => Command::Browse { from: Mark::START, hold: true },
            };
            shard.send(self.queues[0].address, OPERATOR, command);
        }
    }

    pub fn handle(&mut self, reply: Reply, shard: &mut Shard, model: &mut Model, rng: &mut Rng) {
        let queue = &self.queues[0];
        let Reply::Page(mut page) = reply else { return self.is_busy = false };
        let command = match page.next.filter(|_| rng.bool()) {
            Some(from) => Command::Browse { from, hold: true },
            None => {
                page.sightings.retain(|sighting| !sighting.mark.is_delayed() && rng.bool());
                for sighting in &page.sightings {
                    model.ack(model.identify(&queue.name, &sighting.message));
                }
                Command::Remove(page.sightings)
            }
        };
        shard.send(queue.address, OPERATOR, command);
    }
}
