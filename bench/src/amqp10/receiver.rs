//! Consuming. Deliveries are read where they lie: only the handle, the id, the body's size and the stamp are looked at.
//!
//! A prefetch becomes link credit, which is renewed after each read.

use anyhow::{Context, Result, ensure};

use super::frame::{self, Fields, Frame, PLENTY, TRUE, composite, uint};
use super::is_goodbye;
use crate::client::{self, Link};
use crate::outbox::Outbox;
use crate::stamp::Stamp;
use crate::topology::Topology;

/// Where a disposition has its first and its last id.
const ID_OFFSETS: [usize; 2] = [16, 21];

pub struct Receiver {
    outbox: Outbox,
    /// By the broker's handle.
    links: Vec<Option<Subscription>>,
    /// The handles of the links whose credit is to be renewed.
    due: Vec<usize>,
    subscriptions: usize,
    next_transfer_id: u32,
    size_bytes: usize,
    credit: u32,
    /// How many deliveries make a renewal due.
    renew_after: u32,
    ack_every: u16,
    unacked: u16,
    last_id: u32,
    disposition: Vec<u8>,
    /// The stamp of a delivery that needs more frames.
    partial: Option<Stamp>,
    is_closed: bool,
}

#[derive(Clone, Copy)]
struct Subscription {
    number: usize,
    delivery_count: u32,
    since_renewal: u32,
}

impl Receiver {
    pub fn new(topology: &Topology, consumer: u16, first_transfer_id: u32) -> Self {
        let (load, queues) = (&topology.load, topology.load.subscriptions(consumer));
        let attach = |(&queue, handle)| {
            let address = format!("/queues/{}", topology.consumed_queue(queue));
            frame::attach(handle, true, load.ack_every == 0, Some(&address))
        };
        let accepted = composite(frame::ACCEPTED, &[]);
        Self {
            outbox: Outbox::new(queues.iter().zip(0..).flat_map(attach).collect()),
            links: vec![None; queues.len()],
            due: Vec::new(),
            subscriptions: queues.len(),
            next_transfer_id: first_transfer_id,
            size_bytes: load.size_bytes as usize,
            credit: if load.prefetch == 0 { PLENTY } else { load.prefetch.into() },
            renew_after: if load.prefetch == 0 { 1 << 16 } else { 1 },
            ack_every: load.ack_every,
            unacked: 0,
            last_id: 0,
            disposition: frame::encode(
                frame::DISPOSITION,
                &[TRUE, &uint(0), &uint(0), TRUE, &accepted],
                &[],
            ),
            partial: None,
            is_closed: false,
        }
    }

    /// A link's name is the number of its subscription.
    #[cold]
    fn note_attach(&mut self, mut fields: Fields) -> Option<()> {
        let number = str::from_utf8(fields.value().1)
            .ok()?
            .parse()
            .ok()
            .filter(|number| *number < self.subscriptions)?;
        let handle = fields.number()? as usize;
        let delivery_count = fields.pass(7).number().unwrap_or(0);
        *self.links.get_mut(handle)? =
            Some(Subscription { number, delivery_count, since_renewal: 0 });
        self.due.push(handle);
        Some(())
    }

    /// Returns the subscription and the stamp of a delivery that is now whole.
    #[inline(always)]
    fn accept(
        &mut self,
        Frame { mut fields, payload, .. }: Frame,
    ) -> Result<Option<(usize, Stamp)>> {
        self.next_transfer_id = self.next_transfer_id.wrapping_add(1);
        let (handle, id) = (fields.number().unwrap_or(u32::MAX) as usize, fields.number());
        let stamp = match self.partial.take() {
            Some(stamp) => stamp,
            None => {
                let (size, body) = frame::data(payload).context("a message has no data section")?;
                ensure!(
                    size == self.size_bytes,
                    "a message of {size} bytes arrived, where {} were sent",
                    self.size_bytes
                );
                self.last_id = id.context("a delivery has no id")?;
                Stamp::from_bytes(*body.first_chunk().context("a first frame is too short")?)
            }
        };
        if fields.pass(3).number() == Some(1) {
            self.partial = Some(stamp);
            return Ok(None);
        }
        let link = self
            .links
            .get_mut(handle)
            .and_then(Option::as_mut)
            .context("a transfer is for no link")?;
        link.since_renewal += 1;
        if link.since_renewal == self.renew_after {
            self.due.push(handle);
        }
        Ok(Some((link.number, stamp)))
    }

    /// A session's delivery ids follow one another.
    #[inline(always)]
    fn acknowledge(&mut self, last: u32) {
        let first = last.wrapping_sub(u32::from(self.unacked) - 1);
        let disposition = self.outbox.push(&self.disposition);
        for (offset, id) in ID_OFFSETS.into_iter().zip([first, last]) {
            disposition[offset..][..4].copy_from_slice(&id.to_be_bytes());
        }
        self.unacked = 0;
    }

    fn renew_credit(&mut self) {
        for handle in self.due.drain(..) {
            let link = self.links[handle].as_mut().expect("only a link that is attached falls due");
            link.delivery_count =
                link.delivery_count.wrapping_add(std::mem::take(&mut link.since_renewal));
            let credit = self.credit - u32::from(self.unacked);
            let fields = [
                self.next_transfer_id,
                PLENTY,
                0,
                PLENTY,
                link.number as u32,
                link.delivery_count,
                credit,
            ]
            .map(uint);
            self.outbox.push(&frame::encode(
                frame::FLOW,
                &fields.each_ref().map(|field| &field[..]),
                &[],
            ));
        }
    }
}

impl Link for Receiver {
    fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    fn close(&mut self) {
        if self.unacked > 0 {
            self.acknowledge(self.last_id.wrapping_sub(self.partial.is_some().into()));
        }
        // Nothing may follow a close.
        (self.ack_every, self.renew_after) = (0, 0);
        self.outbox.push(&frame::encode(frame::CLOSE, &[], &[]));
    }

    fn is_closed(&self) -> bool {
        self.is_closed
    }
}

impl client::Receiver for Receiver {
    #[inline]
    fn decode(&mut self, input: &[u8], mut deliver: impl FnMut(usize, Stamp)) -> Result<usize> {
        let mut rest = input;
        while let Some(frame) = frame::take(&mut rest)? {
            match frame.descriptor {
                Some(frame::TRANSFER) => {
                    let Some((subscription, stamp)) = self.accept(frame)? else { continue };
                    deliver(subscription, stamp);
                    self.unacked += u16::from(self.ack_every > 0);
                    if self.ack_every > 0 && self.unacked == self.ack_every {
                        self.acknowledge(self.last_id);
                    }
                }
                Some(frame::ATTACH) if self.renew_after > 0 => self
                    .note_attach(frame.fields)
                    .context("the broker sent an attach that fits no link")?,
                other => self.is_closed |= is_goodbye(other, frame.fields)?,
            }
        }
        self.renew_credit();
        Ok(input.len() - rest.len())
    }
}
