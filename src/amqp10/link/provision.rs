//! Makes a queue ready for a link: declares it, binds it and subscribes to it, as far as needed.

use std::sync::Arc;

use leveret_shards::command::{Command, Reply, Subscription};
use leveret_shards::refusal::RefusalKind;
use leveret_shards::topology::{Answer, QueueDeclaration, QueueEntry, Request, unguessable_name};
use leveret_shards::value::{Table, Value};

use super::{Context, SLOT};
use crate::access::Action;
use crate::amqp10::address::{self, Creation, Hints, Kind, Pattern, QueueName, Source};
use crate::amqp10::fault::{Condition, Result};

/// A named subscription's queue keeps these arguments, to know it again.
const ADDRESS_ARGUMENT: &str = "x-subscription-address";
const NO_LOCAL_ARGUMENT: &str = "x-subscription-no-local";
/// How often others may delete the queue under our hands.
const MAX_DECLARATIONS: u8 = 8;

/// What the engine has been asked to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Step {
    #[default]
    Nothing,
    Declare,
    /// Delete a subscription to something else.
    Replace,
    Bind,
    Subscribe,
}

#[derive(Debug, Default)]
pub(super) struct Provision {
    pub queue: Option<Arc<QueueEntry>>,
    pub subscription: Option<Subscription>,
    /// `None` if the queue must exist.
    declaration: Option<QueueDeclaration>,
    pub pattern: Option<Pattern>,
    no_local: bool,
    is_guess: bool,
    step: Step,
    declarations: u8,
}

impl Provision {
    pub fn named(name: &QueueName, cx: &Context) -> Result<Self> {
        let found = cx.scope.shard.topology().queue(cx.scope.peer.vhost, name.name.as_bytes());
        let pattern = match &name.creation {
            Creation::Never => return Ok(Self { queue: Some(found?.clone()), ..Self::default() }),
            Creation::Bound(pattern) => Some(pattern.clone()),
            Creation::Asked | Creation::Guessed { .. } => None,
        };
        let declaration =
            QueueDeclaration { name: name.name.clone(), durable: true, ..Default::default() };
        Ok(Self {
            queue: found.ok().cloned(),
            declaration: Some(declaration),
            pattern,
            is_guess: matches!(name.creation, Creation::Guessed { .. }),
            ..Self::default()
        })
    }

    /// A new queue that only this connection can consume.
    pub fn private(pattern: Option<Pattern>, no_local: bool) -> Self {
        let declaration = Some(QueueDeclaration { exclusive: true, ..Default::default() });
        Self { declaration, pattern, no_local, ..Self::default() }
    }

    /// A subscription that can be found again by the name of its queue.
    pub fn subscription(
        name: String,
        durable: bool,
        address: &str,
        pattern: Pattern,
        no_local: bool,
    ) -> Self {
        let arguments = Table::from([
            (ADDRESS_ARGUMENT, Value::string(address)),
            (NO_LOCAL_ARGUMENT, Value::Bool(no_local)),
        ]);
        let declaration = QueueDeclaration {
            name,
            durable,
            exclusive: false,
            auto_delete: !durable,
            arguments: arguments.into_owned(),
        };
        Self { declaration: Some(declaration), pattern: Some(pattern), no_local, ..Self::default() }
    }

    pub fn changes_topology(&self) -> bool {
        self.queue.is_none() || self.pattern.is_some()
    }

    /// Takes the next step, given the answer to the last. Returns whether all is done.
    pub fn advance(&mut self, reply: Option<Reply>, cx: &mut Context) -> Result<bool> {
        if self.step == Step::Nothing {
            self.check(cx)?;
        }
        let next = match (self.step, reply) {
            (Step::Nothing, _) if self.queue.is_none() => Step::Declare,
            (Step::Nothing, _) => Step::Bind,
            (Step::Declare, Some(Reply::Changed(Answer::Queue { entry, created }))) => {
                if created && self.is_guess {
                    log_guess(&entry.name);
                }
                let is_stale =
                    !created && self.is_named_subscription() && !self.is_the_same_as(&entry);
                self.queue = Some(entry);
                if is_stale { Step::Replace } else { Step::Bind }
            }
            (Step::Replace | Step::Subscribe, Some(Reply::Refused(refusal))) => {
                return Err(Condition::ResourceLocked.because(refusal));
            }
            (Step::Bind, Some(Reply::Refused(refusal)))
                if refusal.kind == RefusalKind::NotFound && self.is_named_subscription() =>
            {
                Step::Declare
            }
            (_, Some(Reply::Refused(refusal))) => return Err(refusal.into()),
            (Step::Replace | Step::Declare, _) | (_, Some(Reply::Gone)) => Step::Declare,
            (Step::Bind, _) => Step::Subscribe,
            (Step::Subscribe, _) => return Ok(true),
        };
        self.ask(next, cx)
    }

    /// Checks every step before the first, so that a refusal leaves no queue behind.
    fn check(&self, cx: &Context) -> Result {
        let name = match (&self.queue, &self.declaration) {
            (Some(queue), _) => queue.name.to_string(),
            (None, Some(declaration)) => {
                cx.scope.check(Action::DeclareQueue(declaration))?;
                let is_server_named = declaration.name.is_empty();
                if is_server_named {
                    unguessable_name("amq.gen-")
                } else {
                    declaration.name.clone()
                }
            }
            (None, None) => unreachable!("a queue that is never made has been found"),
        };
        check_use(&name, self.pattern.as_ref(), self.subscription.is_some(), cx)
    }

    fn ask(&mut self, step: Step, cx: &mut Context) -> Result<bool> {
        self.step = step;
        let Some(queue) = self.queue.as_ref().filter(|_| step != Step::Declare) else {
            self.declarations += 1;
            let declaration =
                self.declaration.clone().filter(|_| self.declarations <= MAX_DECLARATIONS);
            let deleted = || Condition::NotFound.because("the queue has been deleted");
            cx.scope.change(Request::DeclareQueue(declaration.ok_or_else(deleted)?))?;
            return Ok(false);
        };
        match (step, &self.pattern, self.subscription) {
            (Step::Replace, ..) => {
                cx.scope.tell(queue.address, Command::Delete { if_unused: true, if_empty: false });
            }
            (Step::Bind, Some(pattern), _) => {
                cx.scope
                    .shard
                    .topology()
                    .exchange(cx.scope.peer.vhost, pattern.exchange.as_bytes())?;
                let not_from = self.no_local.then_some(&*cx.session.container);
                cx.scope.change(Request::Bind(pattern.binding(&queue.name, not_from)))?;
            }
            (_, _, Some(subscription)) => {
                self.step = Step::Subscribe;
                queue.check_access(cx.scope.peer.id)?;
                cx.scope.tell(queue.address, Command::Subscribe { slot: SLOT, subscription });
            }
            _ => return Ok(true),
        }
        Ok(false)
    }

    fn is_named_subscription(&self) -> bool {
        self.declaration
            .as_ref()
            .is_some_and(|asked| asked.arguments.get(ADDRESS_ARGUMENT).is_some())
    }

    fn is_the_same_as(&self, queue: &QueueEntry) -> bool {
        subscription_of(queue).is_some_and(|(_, pattern, no_local)| {
            Some(pattern) == self.pattern && no_local == self.no_local
        })
    }
}

/// Whether the user may bind the queue by `pattern`, and consume it if it `consumes`.
pub(super) fn check_use(
    queue: &str,
    pattern: Option<&Pattern>,
    consumes: bool,
    cx: &Context,
) -> Result {
    if let Some(pattern) = pattern {
        cx.scope.check(Action::Bind(&pattern.binding(queue, None)))?;
    }
    if consumes {
        cx.scope.check(Action::Consume(queue))?;
    }
    Ok(())
}

/// What a named subscription's queue was made for: the address, its pattern, and no-local.
pub(super) fn subscription_of(queue: &QueueEntry) -> Option<(&str, Pattern, bool)> {
    let text = str::from_utf8(queue.arguments.get(ADDRESS_ARGUMENT)?.as_string()?).ok()?;
    let hints = Hints { kind: Some(Kind::Topic), bare_is_topic: true };
    let Ok(Source::Topic(pattern)) = address::source(text, hints) else { return None };
    Some((text, pattern, queue.arguments.get(NO_LOCAL_ARGUMENT) == Some(&Value::Bool(true))))
}

fn log_guess(queue: &str) {
    tracing::info!(
        ?queue,
        "made a queue for an address that could be a topic's, and it grows until someone reads it; \
         for a topic, begin the address with topic:// or set --bare-address topic"
    );
}
