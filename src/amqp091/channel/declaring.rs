//! The `exchange` and `queue` classes.

use std::sync::Arc;

use leveret_shards::command::{Command, Reply};
use leveret_shards::topology::{
    Answer, Binding, Destination, ExchangeDeclaration, ExchangeKind, QueueDeclaration, QueueEntry,
    Request, check_not_default, strip_line_breaks,
};

use super::Channel;
use super::consuming::REPLY_TO;
use super::waiting::{Then, gone};
use crate::access::Action;
use crate::amqp091::codec::ids::{self, MethodId};
use crate::amqp091::codec::method::ExchangeDeclare;
use crate::amqp091::exception::{Code, Result};
use crate::connection::Scope;

/// A `queue.declare` under way.
#[derive(Debug)]
pub(super) struct Declaring {
    /// `None` if it is passive.
    declaration: Option<QueueDeclaration>,
    /// The queue that has been asked for its counts.
    queue: Option<Arc<QueueEntry>>,
    no_wait: bool,
}

pub(super) fn exchange_declaration(declare: ExchangeDeclare) -> Result<ExchangeDeclaration> {
    let ExchangeDeclare { name, kind, durable, auto_delete, internal, .. } = declare;
    let unknown =
        || Code::PreconditionFailed.because(format_args!("unknown exchange type '{kind}'"));
    let kind = ExchangeKind::from_name(kind).ok_or_else(unknown)?;
    check_not_default(name)?;
    let (name, arguments) = (name.to_owned(), declare.arguments.into_owned());
    Ok(ExchangeDeclaration { name, kind, durable, auto_delete, internal, arguments })
}

impl Channel {
    pub(super) fn declare_exchange(
        &mut self,
        declare: ExchangeDeclare,
        scope: &mut Scope,
    ) -> Result {
        let then = Then::send_unless(declare.no_wait, ids::EXCHANGE_DECLARE_OK);
        if declare.passive {
            let name = strip_line_breaks(declare.name);
            check_not_default(&name)?;
            scope.shard.topology().exchange(scope.peer.vhost, name.as_bytes())?;
            self.wait(ids::EXCHANGE_DECLARE, 0, then);
            return Ok(());
        }
        let declaration = exchange_declaration(declare)?;
        self.change(ids::EXCHANGE_DECLARE, Request::DeclareExchange(declaration), then, scope)
    }

    pub(super) fn delete_exchange(
        &mut self,
        name: &str,
        if_unused: bool,
        no_wait: bool,
        scope: &mut Scope,
    ) -> Result {
        let request = Request::DeleteExchange { name: name.to_owned(), if_unused };
        let then = Then::send_unless(no_wait, ids::EXCHANGE_DELETE_OK);
        self.change(ids::EXCHANGE_DELETE, request, then, scope)
    }

    pub(super) fn change_binding(
        &mut self,
        method: MethodId,
        mut binding: Binding,
        no_wait: bool,
        scope: &mut Scope,
    ) -> Result {
        if let Destination::Queue(name) = &mut binding.destination
            && name.is_empty()
        {
            *name = self.queue_name("")?.to_owned();
            if binding.key.is_empty() {
                binding.key.clone_from(name);
            }
        }
        let (request, ok) = match method {
            ids::QUEUE_BIND => (Request::Bind(binding), ids::QUEUE_BIND_OK),
            ids::EXCHANGE_BIND => (Request::Bind(binding), ids::EXCHANGE_BIND_OK),
            ids::QUEUE_UNBIND => (Request::Unbind(binding), ids::QUEUE_UNBIND_OK),
            _ => (Request::Unbind(binding), ids::EXCHANGE_UNBIND_OK),
        };
        self.change(method, request, Then::send_unless(no_wait, ok), scope)
    }

    pub(super) fn declare_queue(
        &mut self,
        mut declaration: QueueDeclaration,
        passive: bool,
        no_wait: bool,
        scope: &mut Scope,
    ) -> Result {
        if let Some(vhost) = scope.shard.topology().vhost_entry(scope.peer.vhost) {
            vhost.complete(&mut declaration);
        }
        let name = strip_line_breaks(&declaration.name);
        let found = scope.shard.topology().queue(scope.peer.vhost, name.as_bytes()).cloned();
        if name.strip_prefix(REPLY_TO).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        {
            // Clients declare these to learn whether the feature, or a requester, is there.
            if name != REPLY_TO {
                found?;
            }
            self.declare_ok(name.into(), (0, 1), no_wait, scope);
            return Ok(());
        }
        let declaration = (!passive).then_some(declaration);
        declaration.iter().try_for_each(|it| scope.check(Action::DeclareQueue(it)))?;
        let queue = match (found, &declaration) {
            (Ok(queue), declaration) => {
                queue.check_access(scope.peer.id)?;
                declaration
                    .iter()
                    .try_for_each(|declaration| queue.check_equivalent(declaration))?;
                Some(queue)
            }
            (Err(missing), None) => return Err(missing.into()),
            (Err(_), Some(_)) => None,
        };
        self.ask(Box::new(Declaring { declaration, queue, no_wait }), scope)
    }

    pub(super) fn declared(
        &mut self,
        mut declaring: Box<Declaring>,
        reply: Reply,
        scope: &mut Scope,
    ) -> Result {
        let (queue, counts) = match (reply, declaring.queue.take()) {
            (Reply::Status { messages, consumers, .. }, Some(queue)) => {
                (queue, (messages, consumers))
            }
            (Reply::Changed(Answer::Queue { entry, created: true }), _) => (entry, (0, 0)),
            (Reply::Changed(Answer::Queue { entry, created: false }), _) => {
                declaring.queue = Some(entry);
                return self.ask(declaring, scope);
            }
            (_, Some(queue)) if declaring.declaration.is_none() => return Err(gone(&queue)),
            // It was deleted meanwhile, so this declaration makes a new one.
            _ => return self.ask(declaring, scope),
        };
        self.declare_ok(queue.name.clone(), counts, declaring.no_wait, scope);
        Ok(())
    }

    pub(super) fn purge_queue(&mut self, name: &str, no_wait: bool, scope: &mut Scope) -> Result {
        let queue = self.find_queue(name, |name| Action::Purge(name), scope)?;
        scope.tell(queue.address, Command::Purge);
        self.wait(ids::QUEUE_PURGE, 1, Then::Purge { queue, no_wait });
        Ok(())
    }

    /// Deleting a queue that does not exist succeeds.
    pub(super) fn delete_queue(
        &mut self,
        name: &str,
        delete: Command,
        no_wait: bool,
        scope: &mut Scope,
    ) -> Result {
        let name = strip_line_breaks(self.queue_name(name)?);
        scope.check(Action::DeleteQueue(&name))?;
        let queue = scope.shard.topology().queue(scope.peer.vhost, name.as_bytes()).ok().cloned();
        if let Some(queue) = &queue {
            queue.check_access(scope.peer.id)?;
            scope.tell(queue.address, delete);
        }
        let then = Then::Delete { cancelled: Vec::new(), no_wait };
        self.wait(ids::QUEUE_DELETE, queue.iter().count(), then);
        Ok(())
    }

    /// A queue that this connection may use for `action`.
    pub(super) fn find_queue(
        &self,
        name: &str,
        action: fn(&str) -> Action,
        scope: &Scope,
    ) -> Result<Arc<QueueEntry>> {
        let name = self.queue_name(name)?;
        scope.check(action(name))?;
        let queue = scope.shard.topology().queue(scope.peer.vhost, name.as_bytes())?;
        queue.check_access(scope.peer.id)?;
        Ok(queue.clone())
    }

    pub(super) fn change(
        &mut self,
        method: MethodId,
        request: Request,
        then: Then,
        scope: &mut Scope,
    ) -> Result {
        scope.change(request)?;
        self.wait(method, 1, then);
        Ok(())
    }

    /// Asks the queue for its counts, or else the topology for the queue.
    fn ask(&mut self, declaring: Box<Declaring>, scope: &mut Scope) -> Result {
        if let Some(queue) = &declaring.queue {
            scope.tell(queue.address, Command::Status);
            self.wait(ids::QUEUE_DECLARE, 1, Then::Declare(declaring));
            return Ok(());
        }
        let declaration = declaring.declaration.clone().expect("a passive declare has its queue");
        let request = Request::DeclareQueue(declaration);
        self.change(ids::QUEUE_DECLARE, request, Then::Declare(declaring), scope)
    }

    fn declare_ok(&mut self, name: Arc<str>, counts: (u64, u32), no_wait: bool, scope: &mut Scope) {
        if !no_wait {
            scope.send(ids::QUEUE_DECLARE_OK).short_string(&*name).long(counts.0).long(counts.1);
        }
        self.last_queue = Some(name);
    }

    fn queue_name<'a>(&'a self, name: &'a str) -> Result<&'a str> {
        let name = if name.is_empty() { self.last_queue.as_deref() } else { Some(name) };
        name.ok_or_else(|| Code::NotFound.because("no previously declared queue"))
    }
}
