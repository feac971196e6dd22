//! Declaring and deleting exchanges.

use super::{Origin, Registry};
use crate::ids::QueueId;
use crate::refusal::Refusal;
use crate::topology::entry::Entry;
use crate::topology::names::{
    self, RESERVED_PREFIX, Resource, check_not_default, strip_line_breaks,
};
use crate::topology::{
    ExchangeDeclaration, ExchangeEntry, ExchangeKind, QueueDeclaration, QueueRole,
};

impl Registry {
    pub(super) fn declare_exchange(
        &mut self,
        origin: Origin,
        mut declaration: ExchangeDeclaration,
    ) -> Result<(), Refusal> {
        declaration.name = strip_line_breaks(&declaration.name).into();
        check_not_default(&declaration.name)?;
        let vhost = self.catalog.vhost(origin.vhost)?;
        if let Some(exchange) = vhost.exchanges.get(&*declaration.name) {
            return exchange.check_equivalent(&declaration);
        }
        names::check_new_name("exchange", &declaration.name)?;
        let holder = (declaration.kind == ExchangeKind::Delayed).then_some(QueueId(self.next_id));
        let id = self.next_id + u64::from(holder.is_some());
        let exchange = ExchangeEntry::new(&vhost.entry, id, holder, declaration)?;
        if holder.is_some() {
            let name = exchange.name.to_string();
            let declaration =
                QueueDeclaration { name, durable: exchange.durable, ..Default::default() };
            let role = QueueRole::Delay { exchange: exchange.name.clone() };
            self.create_queue(self.new_queue(origin, role, declaration)?);
        }
        self.create(Entry::Exchange(exchange.into()));
        Ok(())
    }

    pub(super) fn delete_exchange(
        &mut self,
        origin: Origin,
        name: &str,
        if_unused: bool,
    ) -> Result<(), Refusal> {
        check_not_default(name)?;
        let vhost = self.catalog.vhost(origin.vhost)?;
        let resource = Resource::exchange(name, &vhost.entry.name);
        if name.starts_with(RESERVED_PREFIX) {
            return Err(Refusal::access_refused(format!(
                "deletion of system {resource} not allowed"
            )));
        }
        let Some(exchange) = vhost.exchanges.get(name) else { return Ok(()) };
        if if_unused && self.is_in_use(exchange) {
            return Err(Refusal::precondition_failed(format!("{resource} in use")));
        }
        self.delete(vec![exchange.id]);
        Ok(())
    }
}
