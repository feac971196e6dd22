//! What the loop does when memory is short.

use std::collections::BinaryHeap;
use std::mem;
use std::time::{Duration, Instant};

use super::EventLoop;
use crate::server::socket::MOMENT;

/// A client that sends slowly keeps the others waiting for no longer.
const UPLOAD_TIME: Duration = Duration::from_secs(1);

/// The one large message or transaction that may go on arriving while the shard has too many.
/// Read side by side, none of them would finish before all were in memory.
pub(super) struct Upload {
    slot: usize,
    /// The connection's count of messages when it began.
    published: u64,
    deadline: Instant,
    /// How long more of it is waited for, once its socket is dry.
    patience: Instant,
}

impl EventLoop {
    /// Closes the connections that hold the most, if it must. Returns whether sockets may be read.
    #[inline]
    pub(super) fn relieve_memory(&mut self) -> bool {
        if self.can_release_publishers() {
            self.release_publishers();
        }
        if self.scales.has_drifted() {
            self.scales.tell(&self.shared.pressure);
        }
        !self.shared.pressure.is_high() || self.shed_connections()
    }

    /// Returns whether the socket must wait. It is asked again whenever something happens to it.
    #[inline]
    pub(super) fn hold_up(&mut self, slot: usize) -> bool {
        let socket = &mut self.sockets[slot];
        let is_uploading = socket.burden.is_uploading();
        let must_wait = if self.scales.is_congested() {
            self.must_drain |= is_uploading;
            is_uploading || socket.burden.is_flying() || self.must_drain && socket.is_held_up
        } else {
            is_uploading
                && self.scales.has_too_many_uploads()
                && self.upload.as_ref().is_none_or(|upload| upload.slot != slot)
        };
        if must_wait && !mem::replace(&mut socket.is_held_up, true) {
            self.held_up.push_back(slot);
        }
        must_wait
    }

    #[inline]
    pub(super) fn note_input(&mut self, slot: usize) {
        if let Some(upload) = self.upload.as_mut().filter(|upload| upload.slot == slot) {
            upload.patience = self.now + MOMENT;
        }
    }

    #[inline]
    pub(super) fn can_release_publishers(&self) -> bool {
        !self.held_up.is_empty()
            && !self.scales.is_congested()
            && (self.must_drain
                || !self.scales.has_too_many_uploads()
                || !self.is_upload_going_on())
    }

    fn is_upload_going_on(&self) -> bool {
        let Some(upload) = &self.upload else { return false };
        self.sockets.get(upload.slot).is_some_and(|socket| {
            self.now < upload.deadline
                && (self.now < upload.patience || socket.can_read())
                && socket.burden.is_uploading()
                && socket.client.connection.published() == upload.published
        })
    }

    #[cold]
    fn release_publishers(&mut self) {
        self.must_drain = false;
        if !self.is_upload_going_on() {
            self.upload = None;
        }
        for _ in 0..self.held_up.len() {
            let Some(slot) = self.held_up.pop_front() else { break };
            let Some(socket) = self.sockets.get_mut(slot) else { continue };
            socket.is_held_up = false;
            if self.upload.is_none() && socket.burden.is_uploading() {
                let published = socket.client.connection.published();
                let deadline = self.now + UPLOAD_TIME;
                self.upload = Some(Upload { slot, published, deadline, patience: self.now });
            }
            if !self.hold_up(slot) {
                self.read_later(slot);
            }
        }
    }

    /// Returns whether that was enough. If not, another shard has worse ones.
    #[cold]
    fn shed_connections(&mut self) -> bool {
        let blames = self.sockets.iter().map(|(slot, socket)| (socket.burden.blame(), slot));
        let mut suspects: BinaryHeap<_> = blames.collect();
        loop {
            let (blame, slot) = suspects.pop().unwrap_or_default();
            self.scales.worst = blame;
            self.scales.tell(&self.shared.pressure);
            if !self.shared.pressure.calls_for(blame, self.shard.id()) {
                return !self.shared.pressure.is_high();
            }
            let socket = &mut self.sockets[slot];
            socket.shed(&mut self.shard);
            socket.weigh(&mut self.scales, true);
            suspects.push((socket.burden.blame(), slot));
            self.attend_later(slot);
        }
    }
}
