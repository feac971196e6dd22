//! What the runner needs from a protocol. A [`Client`] sets things up with blocking calls, and then turns into a
//! [`Sender`] or a [`Receiver`], which only translate: the runner owns the socket, the clock and the checks.

use std::ops::Range;

use anyhow::Result;

use crate::broker::Broker;
use crate::load::{Arguments, Exchange};
use crate::outbox::Outbox;
use crate::scenario::Operation;
use crate::stamp::Stamp;
use crate::stream::Stream;
use crate::topology::Topology;

/// The runner's read buffer holds at least one frame of this size.
pub const MAX_FRAME_BYTES: usize = 128 << 10;

/// A logged-in connection with one channel or session. Queues are durable.
pub trait Client: Sized {
    type Sender: Sender;
    type Receiver: Receiver;

    fn connect(broker: &Broker) -> Result<Self>;
    /// The name and version that the broker gives itself.
    fn product(&self) -> &str;
    fn declare_exchange(
        &mut self,
        name: &str,
        kind: Exchange,
        durable: bool,
        arguments: &Arguments,
    ) -> Result<()>;
    /// Returns the number of messages in the queue.
    fn declare_queue(&mut self, name: &str, arguments: &Arguments) -> Result<u64>;
    /// With `nowait`, a failure shows in a later call.
    fn bind(
        &mut self,
        queue: &str,
        exchange: &str,
        kind: Exchange,
        key: &str,
        nowait: bool,
    ) -> Result<()>;
    fn delete_queue(&mut self, name: &str) -> Result<()>;
    fn delete_exchange(&mut self, name: &str) -> Result<()>;
    fn close(self) -> Result<()>;
    /// Does `operation` and waits for its end, for as long as `goes_on` says so. The topology is declared.
    fn repeat(
        &mut self,
        broker: &Broker,
        topology: &Topology,
        operation: Operation,
        goes_on: impl FnMut() -> bool,
    ) -> Result<()>;
    fn into_sender(self, topology: &Topology, publisher: u16) -> Result<(Stream, Self::Sender)>;
    /// The subscriptions are the receiver's first output, so that no delivery comes before the clock starts.
    fn into_receiver(self, topology: &Topology, consumer: u16) -> Result<(Stream, Self::Receiver)>;
}

pub trait Link: Send {
    fn outbox(&mut self) -> &mut Outbox;
    /// Adds a goodbye to the output.
    fn close(&mut self);
    /// Whether the broker has answered the goodbye.
    fn is_closed(&self) -> bool;
}

pub trait Sender: Link {
    /// The most messages that the next batch can hold.
    fn room(&self) -> u64;
    /// Makes the output a batch of `count` messages. The output must be empty.
    fn encode(&mut self, count: u64, stamp: impl FnMut() -> Stamp);
    /// Reports confirmed messages by number, from 0, and returns how many bytes it used. Ranges may overlap.
    fn decode(
        &mut self,
        input: &[u8],
        confirm: impl FnMut(Range<u64>) -> Result<()>,
    ) -> Result<usize>;
}

pub trait Receiver: Link {
    /// Reports each whole delivery with the number of its subscription, adds the acks to the output, and returns how
    /// many bytes it used.
    fn decode(&mut self, input: &[u8], deliver: impl FnMut(usize, Stamp)) -> Result<usize>;
}
