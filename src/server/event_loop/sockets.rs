//! The loop's work on its sockets: admitting them, whose turn it is, and letting them go.

use std::mem;
use std::sync::atomic::Ordering;

use glommio::net::TcpStream;
use leveret_shards::ids::{ConnectionId, ShardId};

use super::{
    ACCEPTOR, CROWD, Control, EventLoop, READ_BYTES, SHARE_BYTES, SYNC_POLL, TURN_ACCEPTS,
    TURN_BYTES, TURN_LIVELY_READS, TURN_READS, protocol_for,
};
use crate::connection::weight::Weight;
use crate::connection::{Connection, Disposition, Limits};
use crate::listen::forgo_pacing;
use crate::proxy::Ends;
use crate::server::acceptor::Acceptor;
use crate::server::greeter::Greeted;
use crate::server::socket::{self, Client, LIGHT_BYTES, MOMENT, Socket};
use crate::server::trickle::REST;

impl EventLoop {
    pub(super) fn accept(&mut self) {
        for _ in 0..TURN_ACCEPTS {
            if !self.acceptor.as_ref().is_some_and(|it| it.is_ready && self.shared.has_seat()) {
                return;
            }
            let Some(stream) = self.acceptor.as_mut().and_then(Acceptor::accept) else { return };
            self.welcome(stream);
        }
    }

    fn welcome(&mut self, stream: TcpStream) {
        // These calls fail only if the client has gone already.
        let (Ok(client), Ok(local)) = (stream.peer_addr(), stream.local_addr()) else { return };
        let ends = Ends { client, local };
        let time_left = self.shared.limits.handshake_timeout;
        self.shared.take_seat();
        self.admit(stream, Greeted { ends, time_left, tls: None, plaintext: Vec::new() });
    }

    /// For a client that has taken a seat.
    pub(super) fn admit(
        &mut self,
        stream: TcpStream,
        Greeted { ends, time_left, tls, plaintext }: Greeted,
    ) {
        forgo_pacing(&socket::borrow_fd(&stream), ends.client.ip());
        self.has_worked = true;
        self.last_id += 1;
        let limits = Limits { handshake_timeout: time_left, ..self.shared.limits };
        let mut connection =
            Connection::new(ConnectionId(self.last_id), ends.client, limits, protocol_for);
        let (session, facts) = tls.unzip();
        connection.set_transport(ends.local, facts);
        self.add(stream, Client::new(connection, session, plaintext));
    }

    pub(super) fn add(&mut self, stream: TcpStream, client: Box<Client>) {
        let slot = self.sockets.vacant_key();
        let socket = Socket::new(stream, client, self.readiness.waker(slot), self.shared.busy_poll);
        self.slots.insert(socket.client.connection.id(), slot);
        self.sockets.insert(socket);
        self.attend_later(slot);
        self.read_later(slot);
    }

    pub(super) fn note_woken(&mut self) {
        let mut woken = mem::take(&mut self.woken);
        self.readiness.take(&mut woken);
        while let Some((_, slot)) = self.resting.pop_front_if(|(end, _)| *end <= self.now) {
            woken.push(slot);
        }
        let mut jumps_left = TURN_LIVELY_READS;
        for slot in woken.drain(..) {
            if let Some(socket) = self.sockets.get_mut(slot) {
                socket.wake();
                let jumps = jumps_left > 0 && socket.is_lively(self.now);
                if self.read_later(slot) && jumps {
                    self.to_read.rotate_right(1);
                    jumps_left -= 1;
                }
                self.attend_later(slot);
            } else if let (ACCEPTOR, Some(acceptor)) = (slot, &mut self.acceptor) {
                acceptor.is_ready = true;
            }
        }
        self.woken = woken;
    }

    pub(super) fn read_sockets(&mut self) {
        let (mut turn_bytes, mut unwritten_bytes) = (0, 0);
        for _ in 0..self.to_read.len().min(TURN_READS) {
            let Some(slot) = self.to_read.pop_front_if(|_| turn_bytes < TURN_BYTES) else { break };
            let Some(socket) = self.sockets.get_mut(slot) else { continue };
            socket.is_listed_to_read = false;
            if self.hold_up(slot) {
                continue;
            }
            let socket = &mut self.sockets[slot];
            let may_begin_upload = !socket.is_flooding && !socket.burden.is_uploading();
            let most_bytes = match self.lively {
                _ if self.scales.is_congested() => LIGHT_BYTES,
                _ if may_begin_upload && !self.held_up.is_empty() => LIGHT_BYTES,
                Some((other, at)) if other != slot && self.now - at < MOMENT => SHARE_BYTES,
                _ => READ_BYTES,
            };
            let bytes = socket.read(&mut self.buffer, most_bytes, self.now, &mut self.shard);
            let is_lively = bytes > 0 && socket.is_lively(self.now);
            if socket.client.connection.published() > 0 {
                self.shared.huge_pages.note_traffic();
            }
            if is_lively {
                self.lively = Some((slot, self.now));
            }
            socket.weigh(&mut self.scales, false);
            if bytes > 0 {
                self.has_worked = true;
                if socket.is_resting {
                    self.resting.push_back((self.now + REST, slot));
                } else if socket.is_prompt() && !socket.is_flooding {
                    self.poll_for_sync_until = self.now + SYNC_POLL;
                }
                self.note_input(slot);
            }
            (turn_bytes, unwritten_bytes) = (turn_bytes + bytes, unwritten_bytes + bytes);
            self.attend_later(slot);
            self.pass_events();
            // What was just read goes out again while it is still in the cache, and ahead of a flood.
            if unwritten_bytes >= READ_BYTES / 2 || is_lively && self.is_flood_next() {
                unwritten_bytes = 0;
                self.hand_over();
                self.attend_sockets();
            }
        }
    }

    fn is_flood_next(&self) -> bool {
        let next = self.to_read.front().and_then(|&slot| self.sockets.get(slot));
        next.is_some_and(|socket| socket.is_flooding)
    }

    pub(super) fn pass_events(&mut self) {
        let mut is_dealing = false;
        loop {
            let event = self.shard.poll_mail().or_else(|| {
                let is_crowded = self.to_attend.len() >= CROWD && self.deals_left == 0;
                is_dealing = !is_crowded || self.shard.is_moving_a_queue();
                is_dealing.then(|| self.shard.poll_event())?
            });
            let Some(event) = event else { return };
            self.deals_left = self.deals_left.saturating_sub(is_dealing.into());
            let Some(&slot) = self.slots.get(&event.to.connection) else {
                self.sessions.pass(event);
                continue;
            };
            self.sockets[slot].client.connection.handle(event, &mut self.shard);
            self.attend_later(slot);
        }
    }

    pub(super) fn attend_sockets(&mut self) {
        for _ in 0..self.to_attend.len() {
            let Some(slot) = self.to_attend.pop_front_if(|_| self.writes_left > 0) else { break };
            self.attend(slot);
        }
        self.pass_events();
    }

    /// Writes what a connection has for its client, and does what else it asks for.
    fn attend(&mut self, slot: usize) {
        let Some(socket) = self.sockets.get_mut(slot) else { return };
        socket.is_listed_to_attend = false;
        socket.poll_login(&mut self.shard);
        if socket.can_write() {
            socket.write(&mut self.buffer, &mut self.shard);
            (self.has_worked, self.writes_left) = (true, self.writes_left - 1);
        }
        socket.weigh(&mut self.scales, false);
        let Client { connection, residence, .. } = &mut *socket.client;
        let (here, now_ms) = (self.shard.id(), self.shard.now_ms());
        if self.shared.move_connections
            && !self.shard.is_holding_mail()
            && let Some(to) =
                residence.review(connection.affinity(), here, now_ms, &self.shared.loads)
        {
            connection.begin_move(to, &mut self.shard);
        }
        match connection.disposition() {
            Disposition::Serve => {}
            Disposition::Finish => socket.finish(),
            Disposition::HangUp => return self.to_close.extend(socket.close()),
            Disposition::Remove => {
                self.to_close.extend(socket.close());
                self.shared.connections.fetch_sub(1, Ordering::AcqRel);
                return drop(self.remove(slot));
            }
            Disposition::Move(to) => return self.send_away(slot, to),
        }
        if socket.can_write() {
            self.attend_later(slot);
        }
        self.read_later(slot);
    }

    fn send_away(&mut self, slot: usize, to: ShardId) {
        let socket = &mut self.sockets[slot];
        match socket.duplicate() {
            Ok(fd) => {
                let client = self.remove(slot);
                self.shard.counters(client.connection.vhost()).connections_left += 1;
                self.shared.send(to, Control::Adopt(fd, client));
            }
            // With no descriptor to spare, it stays where it is.
            Err(_) => {
                socket.client.connection.arrive(&mut self.shard);
                self.attend_later(slot);
            }
        }
    }

    fn remove(&mut self, slot: usize) -> Box<Client> {
        let Socket { client, mut burden, .. } = self.sockets.remove(slot);
        self.scales.record(&mut burden, Weight::default());
        self.slots.remove(&client.connection.id());
        client
    }

    pub(super) fn sweep(&mut self) {
        let is_crowded =
            self.shared.connections.load(Ordering::Relaxed) > self.shared.seats.connections;
        for &slot in &self.held_up {
            if let Some(socket) = self.sockets.get_mut(slot) {
                socket.client.connection.excuse_silence();
                socket.burden.excuse_upload();
            }
        }
        self.shard.set_frugal(self.shared.pressure.is_critical());
        self.scales.worst = 0;
        for (slot, socket) in &mut self.sockets {
            if is_crowded {
                socket.client.connection.hurry();
            }
            socket.burden.grow_older();
            socket.weigh(&mut self.scales, true);
            if socket.client.connection.tick(&mut self.shard)
                && !mem::replace(&mut socket.is_listed_to_attend, true)
            {
                self.to_attend.push_back(slot);
            }
        }
        self.scales.tell(&self.shared.pressure);
        self.pass_events();
    }

    /// Returns whether the socket has joined the line.
    pub(super) fn read_later(&mut self, slot: usize) -> bool {
        let socket = &mut self.sockets[slot];
        let joins = socket.can_read() && !mem::replace(&mut socket.is_listed_to_read, true);
        self.to_read.extend(joins.then_some(slot));
        joins
    }

    #[inline]
    pub(super) fn attend_later(&mut self, slot: usize) {
        if !mem::replace(&mut self.sockets[slot].is_listed_to_attend, true) {
            self.to_attend.push_back(slot);
        }
    }
}
