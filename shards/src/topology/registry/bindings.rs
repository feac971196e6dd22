//! Making, listing and removing bindings.

use super::{Origin, Registry};
use crate::refusal::{Refusal, RefusalKind};
use crate::topology::entry::{BindingEntry, End, Entry};
use crate::topology::names::{self, Resource, check_not_default, strip_line_breaks};
use crate::topology::{Answer, Binding, Destination};

impl Registry {
    pub(super) fn bind(&mut self, origin: Origin, binding: Binding) -> Result<(), Refusal> {
        let binding = self.new_binding(origin, binding)?;
        names::check_length("binding key", &binding.key)?;
        binding.source.matching.check_binding(&binding.key, &binding.arguments)?;
        if self.catalog.find_binding(&binding).is_none() {
            self.create(Entry::Binding(binding.into()));
        }
        Ok(())
    }

    pub(super) fn unbind(&mut self, origin: Origin, binding: Binding) -> Result<(), Refusal> {
        match self.new_binding(origin, binding) {
            Ok(binding) => self.delete(self.catalog.find_binding(&binding).into_iter().collect()),
            Err(refusal) if refusal.kind == RefusalKind::NotFound => {}
            Err(refusal) => return Err(refusal),
        }
        Ok(())
    }

    pub(super) fn list_bindings(&self, origin: Origin, like: Binding) -> Result<Answer, Refusal> {
        let like = match self.new_binding(origin, like) {
            Err(refusal) if refusal.kind == RefusalKind::NotFound => {
                return Ok(Answer::Bindings(Vec::new()));
            }
            like => like?,
        };
        let arguments = |id| match self.catalog.get(id)? {
            Entry::Binding(it) if it.source.id == like.source.id && it.key == like.key => {
                Some(it.arguments.clone())
            }
            _ => None,
        };
        Ok(Answer::Bindings(
            self.catalog.bindings_to(like.destination.id()).filter_map(arguments).collect(),
        ))
    }

    /// The entry that would take the next id.
    fn new_binding(&self, origin: Origin, binding: Binding) -> Result<BindingEntry, Refusal> {
        let vhost = self.catalog.vhost(origin.vhost)?;
        let exchange = |name: &str| {
            let missing = || Resource::exchange(name, &vhost.entry.name).not_found();
            vhost.exchanges.get(name).cloned().ok_or_else(missing)
        };
        let source = strip_line_breaks(&binding.source);
        check_not_default(&source)?;
        // Refusals of access come first, then a missing source, then a missing destination.
        let destination = match &binding.destination {
            Destination::Exchange(name) => {
                let name = strip_line_breaks(name);
                check_not_default(&name)?;
                exchange(&name).map(End::Exchange)
            }
            Destination::Queue(name) => {
                let name = strip_line_breaks(name);
                match vhost.queue(&name) {
                    Some(queue) => {
                        queue.check_owner(origin.connection)?;
                        Ok(End::Queue(queue.clone()))
                    }
                    None => Err(Resource::queue(&*name, &vhost.entry.name).not_found()),
                }
            }
        };
        Ok(BindingEntry::new(
            self.next_id,
            exchange(&source)?,
            destination?,
            binding.key,
            binding.arguments,
        ))
    }
}
