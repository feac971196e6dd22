//! One session: its windows, and the deliveries that its client has yet to settle.
//!
//! Our side uses the client's own numbers for channels and handles.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use leveret_shards::ledger::Ledger;
use leveret_shards::message::Message;

use super::codec::frame::{self, Kind};
use super::codec::performative::{Begin, Flow};
use super::codec::{Composite, Encode, Null, descriptor};
use super::fault::Fault;
use crate::connection::Peer;

/// Link credit is what holds publishers back. Every flow renews this long before it runs out.
const WINDOW_FRAMES: u32 = 1 << 30;

/// A link's number within its connection, from one. The engine knows it as a channel.
pub type LinkKey = u16;

#[derive(Debug)]
pub enum State {
    Open,
    /// Its links are being released. With a fault, the end is our idea.
    Ending(Option<Box<Fault>>),
    /// We have sent `end`, and wait for the answer.
    Ended,
}

/// A delivery, as its queue knows it.
#[derive(Clone, Copy, Debug)]
pub struct Unacked {
    pub number: u64,
    pub link: LinkKey,
}

/// One link's part of a flow.
#[derive(Clone, Copy, Debug)]
pub struct LinkFlow {
    pub delivery_count: u32,
    pub credit: u32,
    pub available: Option<u32>,
    pub drain: bool,
}

#[derive(Debug)]
pub struct Session {
    pub channel: u16,
    /// The client's container-id.
    pub container: Arc<str>,
    pub state: State,
    pub links: HashMap<u32, LinkKey>,
    pub next_incoming_id: u32,
    next_outgoing_id: u32,
    /// How many more transfer frames the client takes.
    pub window_frames: u32,
    /// Its low half goes on the wire.
    pub next_delivery_id: u64,
    pub unacked: Ledger<Unacked>,
    /// The links that wait for the window, in turn.
    pub stalled: VecDeque<LinkKey>,
    /// A management response, and the name of the link that is to carry it.
    pub response: Option<(Box<str>, Message)>,
    /// Whether some link gets no credit for want of disk space.
    pub has_starved_links: bool,
}

impl Session {
    pub fn begin(channel: u16, container: Arc<str>, begin: Begin, peer: &mut Peer) -> Self {
        let session = Self {
            channel,
            container,
            state: State::Open,
            links: HashMap::default(),
            next_incoming_id: begin.next_outgoing_id,
            next_outgoing_id: 0,
            window_frames: begin.incoming_window,
            next_delivery_id: 0,
            unacked: Ledger::default(),
            stalled: VecDeque::new(),
            response: None,
            has_starved_links: false,
        };
        session.send(descriptor::BEGIN, &[&channel, &0_u32, &WINDOW_FRAMES, &WINDOW_FRAMES], peer);
        session
    }

    pub fn note_window(&mut self, flow: &Flow) {
        let unseen = self.next_outgoing_id.wrapping_sub(flow.next_incoming_id.unwrap_or(0));
        self.window_frames = flow.incoming_window.saturating_sub(unseen);
    }

    /// Counts a transfer frame, for which the window must have room.
    #[inline]
    pub fn count_frame(&mut self) {
        self.window_frames -= 1;
        self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
    }

    /// Our full numbers for the deliveries from `first` to `last`.
    #[inline]
    pub fn delivery_ids(&self, first: u32, last: u32) -> Range<u64> {
        let age = (self.next_delivery_id as u32).wrapping_sub(first);
        match self.next_delivery_id.checked_sub(age.into()) {
            Some(start) => start..start + u64::from(last.wrapping_sub(first)) + 1,
            None => 0..0,
        }
    }

    pub fn send(&self, descriptor: u64, fields: &[&dyn Encode], peer: &mut Peer) {
        let frame = frame::encode(Kind::Amqp, self.channel, &Composite(descriptor, fields));
        peer.output.buffer.extend_from_slice(&frame);
    }

    pub fn send_flow(&self, link: Option<(u32, LinkFlow)>, peer: &mut Peer) {
        let (handle, flow) = link.unzip();
        let fields: [&dyn Encode; 9] = [
            &self.next_incoming_id,
            &WINDOW_FRAMES,
            &self.next_outgoing_id,
            &WINDOW_FRAMES,
            &handle,
            &flow.map(|flow| flow.delivery_count),
            &flow.map(|flow| flow.credit),
            &flow.and_then(|flow| flow.available),
            &flow.map(|flow| flow.drain),
        ];
        self.send(descriptor::FLOW, &fields, peer);
    }

    /// Settles deliveries that the client sent.
    pub fn send_outcome(&self, first: u32, last: u32, outcome: Composite, peer: &mut Peer) {
        let (is_receiver, settled) = (true, true);
        let last: &dyn Encode = if last == first { &Null } else { &last };
        self.send(descriptor::DISPOSITION, &[&is_receiver, &first, last, &settled, &outcome], peer);
    }
}
