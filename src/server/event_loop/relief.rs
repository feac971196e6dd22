//! What the loop does when memory is short.

use std::collections::BinaryHeap;

use super::EventLoop;

impl EventLoop {
    /// Closes the connections that hold the most, if it must. Returns whether sockets may be read.
    #[inline]
    pub(super) fn relieve_memory(&mut self) -> bool {
        if !self.held_up.is_empty() && !self.scales.is_congested() {
            self.to_read.extend(self.held_up.drain(..));
        }
        if self.scales.has_drifted() {
            self.scales.tell(&self.shared.pressure);
        }
        !self.shared.pressure.is_high() || self.shed_connections()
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
