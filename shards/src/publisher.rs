//! The publishing side of a channel: numbers its messages, and learns which are safe.
//!
//! Messages leave in batches, one to each shard that has a target, and every batch is
//! answered by one receipt. So confirms and flow control cost nothing per message.

use std::collections::VecDeque;
use std::ops::Range;

use crate::command::ChannelAddress;
use crate::ids::QueueAddress;
use crate::message::Message;

/// One message for one queue.
#[derive(Debug)]
pub struct Parcel {
    pub queue: QueueAddress,
    pub number: u64,
    pub message: Message,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sender {
    Channel(ChannelAddress),
    /// A queue that passes on its dead letters or its delayed messages.
    Queue(QueueAddress),
}

#[derive(Debug)]
pub(crate) struct Batch {
    pub sender: Sender,
    pub serial: u64,
    /// Whether the receipt must wait for the disk.
    pub confirm: bool,
    pub needs_room: bool,
    pub parcels: Vec<Parcel>,
}

#[derive(Debug)]
pub struct Receipt {
    pub(crate) serial: u64,
    /// What full queues turned away.
    pub(crate) refused: Vec<Parcel>,
}

/// Messages whose fate is known: all were taken, but for those in `refused`.
#[derive(Debug)]
pub struct Confirmed {
    pub numbers: Range<u64>,
    /// In order of number. A message is here once for each queue that refused it.
    pub refused: Vec<Parcel>,
}

impl Confirmed {
    /// How many of them no queue refused.
    #[inline]
    pub fn taken_count(&self) -> u64 {
        let refused = self.refused.chunk_by(|one, other| one.number == other.number).count();
        self.numbers.end - self.numbers.start - refused as u64
    }
}

/// The batches that left together.
#[derive(Debug)]
struct Flight {
    confirmed: Confirmed,
    missing_receipts: usize,
    bytes: usize,
}

#[derive(Debug, Default)]
pub struct Publisher {
    /// Whether a message counts as taken only once it is on disk, if it goes there.
    pub confirm: bool,
    /// Whether a full queue only refuses its messages, whatever that queue's overflow is.
    pub needs_room: bool,
    /// The numbers of the messages that wait for the next flush.
    staged: Range<u64>,
    flights: VecDeque<Flight>,
    first_serial: u64,
    flying_bytes: usize,
}

impl Publisher {
    /// Messages are numbered from zero.
    pub fn next_number(&self) -> u64 {
        self.staged.end
    }

    /// How many messages wait for the next flush.
    #[inline]
    pub fn staged_count(&self) -> u64 {
        self.staged.end - self.staged.start
    }

    /// How many messages have a fate that is not known yet.
    pub fn pending_count(&self) -> u64 {
        let oldest = self.flights.front().map(|flight| flight.confirmed.numbers.start);
        self.staged.end - oldest.unwrap_or(self.staged.start)
    }

    /// What has been flushed and is not confirmed yet.
    pub fn flying_bytes(&self) -> usize {
        self.flying_bytes
    }

    pub fn is_idle(&self) -> bool {
        self.flights.is_empty() && self.staged.is_empty()
    }

    pub fn receive(&mut self, mut receipt: Receipt) {
        let flight = &mut self.flights[(receipt.serial - self.first_serial) as usize];
        flight.missing_receipts -= 1;
        flight.confirmed.refused.append(&mut receipt.refused);
    }

    /// The oldest messages not reported yet, if every shard has answered for them.
    pub fn poll_confirmed(&mut self) -> Option<Confirmed> {
        let mut flight = self.flights.pop_front_if(|flight| flight.missing_receipts == 0)?;
        self.first_serial += 1;
        self.flying_bytes -= flight.bytes;
        flight.confirmed.refused.sort_by_key(|parcel| parcel.number);
        Some(flight.confirmed)
    }

    #[inline]
    pub(crate) fn take_number(&mut self) -> u64 {
        self.staged.end += 1;
        self.staged.end - 1
    }

    #[inline]
    pub fn has_staged(&self) -> bool {
        !self.staged.is_empty()
    }

    /// Notes that the staged messages leave in this many batches, and returns their serial.
    pub(crate) fn take_off(&mut self, batches: usize, bytes: usize) -> u64 {
        let numbers = self.staged.clone();
        self.staged.start = self.staged.end;
        self.flying_bytes += bytes;
        let confirmed = Confirmed { numbers, refused: Vec::new() };
        self.flights.push_back(Flight { confirmed, missing_receipts: batches, bytes });
        self.first_serial + self.flights.len() as u64 - 1
    }
}
