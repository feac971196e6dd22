//! What a link shows to an operator.

use leveret_shards::topology::QueueEntry;

use super::{Link, Role, SLOT};
use crate::amqp10::session::LinkKey;
use crate::connection::view::{ConsumerView, Direction, LinkView, PackedTable};

impl Link {
    /// `None` unless it is attached.
    pub fn view(&self) -> Option<LinkView> {
        let (is_presettled, delivery_count, direction) = match &self.role {
            Role::None => return None,
            Role::Inbound(inbound) => {
                let (delivery_count, credit) = inbound.credit.state();
                let unconfirmed = inbound.publisher.pending_count();
                (inbound.is_presettled, delivery_count, Direction::Incoming { credit, unconfirmed })
            }
            Role::Outbound(outbound) => {
                let direction = Direction::Outgoing { queue: self.queue.clone() };
                (outbound.no_ack, outbound.next_number as u32, direction)
            }
        };
        let (handle, name, address) = (self.handle, self.name.clone(), self.address.clone());
        Some(LinkView { handle, name, address, is_presettled, delivery_count, direction })
    }

    pub fn view_consumer(
        &self,
        key: LinkKey,
        wanted: &dyn Fn(&QueueEntry) -> bool,
    ) -> Option<ConsumerView> {
        let Role::Outbound(outbound) = &self.role else { return None };
        Some(ConsumerView {
            queue: self.queue.as_ref().filter(|queue| wanted(queue))?.clone(),
            key: (key, SLOT),
            channel: self.channel,
            tag: self.name.clone(),
            no_ack: outbound.no_ack,
            exclusive: outbound.exclusive,
            prefetch: 0,
            unacked: outbound.unacked,
            arguments: PackedTable::default(),
        })
    }
}
