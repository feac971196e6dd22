//! Writes 0-9-1 frames to a connection's client.

use std::mem;

use super::codec::content::ContentWriter;
use super::codec::ids::{self, MethodId};
use super::codec::writer::MethodWriter;
use super::exception::Exception;
use crate::connection::{Peer, Scope};

impl Peer {
    /// Starts a method frame of the connection's own.
    pub(super) fn send(&mut self, id: MethodId) -> MethodWriter<'_> {
        MethodWriter::new(&mut self.output.buffer, 0, id)
    }

    /// Tells the client whether its publishes wait for disk space, if that is news to it.
    pub(super) fn announce_blocked(&mut self, blocked: bool) {
        if !self.traits.hears_blocked || mem::replace(&mut self.heard_blocked, blocked) == blocked {
            return;
        }
        if blocked {
            self.send(ids::CONNECTION_BLOCKED).short_string("low on disk");
        } else {
            self.send(ids::CONNECTION_UNBLOCKED);
        }
    }

    /// Writes a `channel.close` or a `connection.close`.
    pub(super) fn send_close(&mut self, channel: u16, id: MethodId, exception: &Exception) {
        let text = exception.to_string();
        MethodWriter::new(&mut self.output.buffer, channel, id)
            .short(exception.code as u16)
            .short_string(&text[..text.floor_char_boundary(255)])
            .long(exception.method.0);
    }
}

impl Scope<'_> {
    /// Starts a method frame to the client.
    pub(super) fn send(&mut self, id: MethodId) -> MethodWriter<'_> {
        MethodWriter::new(&mut self.peer.output.buffer, self.channel, id)
    }

    #[inline]
    pub(super) fn content_writer(&mut self) -> ContentWriter<'_> {
        let (channel, frame_max) = (self.channel, self.peer.frame_max);
        ContentWriter { output: &mut self.peer.output, channel, frame_max }
    }
}
