//! From a client's `attach` to our answer.

use leveret_shards::command::{Reply, Subscription};
use leveret_shards::topology::unguessable_name;

use super::inbound::{Inbound, Recipient};
use super::outbound::Outbound;
use super::provision::{Provision, subscription_of};
use super::publishing::{Destination, hints};
use super::{Context, Disposal, Link, Role, Task};
use crate::amqp10::address::{self, Kind, MANAGEMENT, Source, Target};
use crate::amqp10::codec::performative::{Attach, SETTLED, Terminus};
use crate::amqp10::codec::{Array, Composite, Encode, Item, Map, Null, Symbol, code, descriptor};
use crate::amqp10::fault::{Condition, Result};
use crate::connection::{Peer, Window};

/// What an answer adds to the bytes that it repeats.
const ANSWER_BYTES: usize = 200;
const HONOURED_CAPABILITIES: [&str; 6] =
    ["queue", "topic", "temporary-queue", "temporary-topic", "shared", "global"];
const OUTCOMES: [&str; 4] =
    ["amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];

/// An attach under way.
#[derive(Debug, Default)]
pub(super) struct Attaching {
    body: Vec<u8>,
    provision: Option<Provision>,
    /// Where the client sends, unless that is a new queue, the relay or the management node.
    target: Option<Target>,
    /// What to answer with, if the client named no address.
    address: Option<String>,
    is_durable: bool,
    is_private: bool,
    applies_no_local: bool,
}

impl Link {
    /// `body` must be one that [`Attach::parse`] reads.
    pub fn attach(&mut self, body: &[u8], cx: &mut Context) -> Result {
        let mut attaching = Box::new(Attaching { body: body.to_vec(), ..Attaching::default() });
        let attach = Attach::parse(body)?;
        attaching.plan(&attach, cx).inspect_err(|_| refuse(&attach, cx))?;
        self.go_on_attaching(attaching, None, cx)
    }

    pub(super) fn go_on_attaching(
        &mut self,
        mut attaching: Box<Attaching>,
        reply: Option<Reply>,
        cx: &mut Context,
    ) -> Result {
        let is_done = attaching.provision.as_mut().map_or(Ok(true), |it| it.advance(reply, cx));
        let queue = attaching.provision.as_ref().and_then(|provision| provision.queue.clone());
        if attaching.is_private {
            self.disposal = queue.as_ref().map(|queue| Disposal::Always(queue.address));
        }
        if matches!(is_done, Ok(false)) {
            self.task = Some(Task::Attach(attaching));
            return Ok(());
        }
        let attach = Attach::parse(&attaching.body)?;
        is_done.inspect_err(|_| refuse(&attach, cx))?;
        let terminus = terminus(&attach)?;
        if terminus.is_some_and(|terminus| terminus.dynamic) && attaching.address.is_none() {
            attaching.address = queue.as_ref().map(|queue| address::of_queue(&queue.name));
        }
        attaching.answer(&attach, terminus, cx);
        let address = attaching.address.as_deref().or(terminus.and_then(|it| it.address));
        (self.address, self.queue) = (address.map(Into::into), queue.clone());
        if attach.is_receiver {
            let provision = attaching.provision.unwrap_or_default();
            let subscription = provision.subscription;
            self.pattern = provision.pattern.map(Box::new);
            let consumer = queue.map(|queue| queue.address).zip(subscription);
            if attaching.is_durable {
                self.disposal = consumer.map(|(queue, _)| Disposal::IfClosed(queue));
            }
            self.role = Role::Outbound(Box::new(Outbound::new(&attach, consumer, cx)));
            return Ok(());
        }
        let recipient = match Destination::new(attaching.target, queue) {
            Some(destination) => Recipient::Fixed(destination),
            None if terminus.and_then(|it| it.address).is_some() => {
                Recipient::Management(self.name.clone())
            }
            None => Recipient::Relay(None),
        };
        self.role = Role::Inbound(Box::new(Inbound::new(&attach, recipient, cx)));
        Ok(())
    }
}

impl Attaching {
    fn plan(&mut self, attach: &Attach, cx: &Context) -> Result {
        let unsupported = if matches!(attach.target.described(), Ok((descriptor::COORDINATOR, _))) {
            Some("transactions are")
        } else if attach.settles_second {
            Some("the receiver settle mode 'second' is")
        } else {
            attach.unsettled.entries().next().map(|_| "link recovery is")
        };
        if let Some(what) = unsupported {
            return Err(Condition::NotImplemented.because(format_args!("{what} not supported")));
        }
        let terminus = terminus(attach)?;
        if terminus.is_some_and(|it| it.dynamic && it.capabilities.has_symbol("temporary-topic")) {
            self.address = Some(unguessable_name("topic://temporary-"));
        }
        match terminus {
            Some(Terminus { address: Some(MANAGEMENT), dynamic: false, .. }) => return Ok(()),
            _ if !attach.is_receiver => return self.plan_target(terminus.unwrap_or_default(), cx),
            Some(source) => self.plan_source(attach, source, cx)?,
            None => self.plan_resumption(attach, cx)?,
        }
        let capabilities =
            terminus.map_or(attach.desired_capabilities, |source| source.capabilities);
        let priority = ["rabbitmq:priority", "priority"]
            .into_iter()
            .find_map(|name| attach.properties.get(name)?.integer());
        self.provision.as_mut().expect("every source has a queue").subscription =
            Some(Subscription {
                no_ack: attach.send_settle_mode == SETTLED,
                exclusive: self.is_durable && !capabilities.has_symbol("shared"),
                priority: priority
                    .map_or(0, |it| it.clamp(i32::MIN.into(), i32::MAX.into()) as i32),
                window_bytes: Window::size_for(cx.scope.peer.consumers + 1, &cx.scope.peer.limits),
                needs_credit: true,
                ..Subscription::default()
            });
        Ok(())
    }

    fn plan_target(&mut self, target: Terminus, cx: &Context) -> Result {
        let address = if target.dynamic { self.address.as_deref() } else { target.address };
        let Some(address) = address else {
            self.is_private = target.dynamic;
            self.provision = target.dynamic.then(|| Provision::private(None, false));
            return Ok(());
        };
        let target = address::target(address, hints(kind(target.capabilities), cx))?;
        self.provision = Destination::prepare(&target, cx)?;
        self.target = Some(target);
        Ok(())
    }

    fn plan_source(&mut self, attach: &Attach, source: Terminus, cx: &Context) -> Result {
        let selector = filter(source.filters, descriptor::SELECTOR_FILTER);
        if selector.is_some_and(|(_, _, text)| !text.bytes.trim_ascii().is_empty()) {
            return Err(Condition::NotImplemented.because("selectors are not supported"));
        }
        let address = match (source.dynamic, self.address.as_deref(), source.address) {
            (true, Some(address), _) | (false, _, Some(address)) => address,
            (true, None, _) => {
                (self.is_private, self.provision) = (true, Some(Provision::private(None, false)));
                return Ok(());
            }
            (false, _, None) => {
                return Err(Condition::InvalidField.because("the source has no address"));
            }
        };
        let pattern = match address::source(address, hints(kind(source.capabilities), cx))? {
            Source::Queue(_) if source.distribution_mode == Some("copy") => {
                return Err(Condition::NotImplemented.because("browsing a queue is not supported"));
            }
            Source::Queue(name) => {
                return Provision::named(&name, cx).map(|it| self.provision = Some(it));
            }
            Source::Topic(pattern) => pattern,
        };
        let no_local = filter(source.filters, descriptor::NO_LOCAL_FILTER).is_some();
        let is_durable = source.durable > 0 && !source.dynamic;
        let is_private = !is_durable && !source.capabilities.has_symbol("shared");
        self.provision = Some(if is_private {
            Provision::private(Some(pattern), no_local)
        } else {
            let name = queue_name(attach.name, source.capabilities, is_durable, cx);
            Provision::subscription(name, is_durable, address, pattern, no_local)
        });
        (self.is_durable, self.is_private, self.applies_no_local) =
            (is_durable, is_private, no_local);
        Ok(())
    }

    /// A null source asks for the durable subscription that has the link's name.
    fn plan_resumption(&mut self, attach: &Attach, cx: &Context) -> Result {
        let name = queue_name(attach.name, attach.desired_capabilities, true, cx);
        let queue = cx.scope.shard.topology().queue(cx.scope.peer.vhost, name.as_bytes());
        let (address, pattern, no_local) =
            queue.ok().and_then(|queue| subscription_of(queue)).ok_or_else(|| {
                Condition::NotFound
                    .because(format_args!("no durable subscription '{}'", attach.name))
            })?;
        // The subscription may have been made over a connection with larger frames.
        check_answer_fits(self.body.len() + address.len(), cx.scope.peer)?;
        self.provision = Some(Provision::subscription(name, true, address, pattern, no_local));
        (self.address, self.is_durable) = (Some(address.into()), true);
        Ok(())
    }

    /// Repeats what the client asked for, as far as it is honoured.
    fn answer(&self, attach: &Attach, asked: Option<Terminus>, cx: &mut Context) {
        let terminus = asked.unwrap_or_default();
        let address = self.address.as_deref().or(terminus.address);
        let is_resumed = asked.is_none() && attach.is_receiver;
        let has = |name: &&str| match is_resumed {
            true => *name == "topic" || attach.desired_capabilities.has_symbol(name),
            false => terminus.capabilities.has_symbol(name),
        };
        let capabilities: Vec<_> = HONOURED_CAPABILITIES.into_iter().filter(has).collect();
        let capabilities =
            (!capabilities.is_empty()).then_some(Array(code::SYMBOL_8, &capabilities));
        let durable = if self.is_durable { terminus.durable.max(1) } else { 0 };
        let expiry: &dyn Encode =
            if self.is_durable { &Symbol("never") } else { &terminus.expiry_policy };
        let common: [&dyn Encode; 6] =
            [&address, &durable, expiry, &Null, &terminus.dynamic, &Null];
        if !attach.is_receiver {
            let fields = [&common[..], &[&capabilities]].concat();
            return send_attach(attach, &Composite(descriptor::TARGET, &fields), cx);
        }
        let no_local =
            filter(terminus.filters, descriptor::NO_LOCAL_FILTER).filter(|_| self.applies_no_local);
        let applied: Vec<(&dyn Encode, &dyn Encode)> =
            no_local.iter().map(|(key, filter, _)| (key as _, filter as _)).collect();
        let own: [&dyn Encode; 5] = [
            &terminus.distribution_mode.map(Symbol),
            &no_local.map(|_| Map(&applied)),
            &Composite(descriptor::RELEASED, &[]),
            &Array(code::SYMBOL_8, &OUTCOMES),
            &capabilities,
        ];
        send_attach(attach, &Composite(descriptor::SOURCE, &[&common[..], &own].concat()), cx);
    }
}

pub fn check_answer_fits(repeated_bytes: usize, peer: &Peer) -> Result {
    if repeated_bytes + ANSWER_BYTES > peer.frame_max as usize {
        let cause = "the answer to an attach would not fit a frame";
        return Err(Condition::FrameSizeTooSmall.because(cause));
    }
    Ok(())
}

/// The end of the link that is ours.
fn terminus<'a>(attach: &Attach<'a>) -> Result<Option<Terminus<'a>>> {
    Ok(match attach.is_receiver {
        true => Terminus::parse(attach.source, descriptor::SOURCE)?,
        false => Terminus::parse(attach.target, descriptor::TARGET)?,
    })
}

fn kind(capabilities: Item) -> Option<Kind> {
    let kinds =
        [(["queue", "temporary-queue"], Kind::Queue), (["topic", "temporary-topic"], Kind::Topic)];
    let mut kinds = kinds.into_iter();
    kinds.find(|(names, _)| names.iter().any(|name| capabilities.has_symbol(name))).map(|it| it.1)
}

/// The filter with this descriptor, whatever its key: the key, the filter, and its value.
fn filter(filters: Item<'_>, wanted: u64) -> Option<(Item<'_>, Item<'_>, Item<'_>)> {
    filters.entries().find_map(|(key, filter)| {
        let (descriptor, value) = filter.described().ok()?;
        (descriptor == wanted).then_some((key, filter, value))
    })
}

fn queue_name(link: &str, capabilities: Item, is_durable: bool, cx: &Context) -> String {
    let is_shared = capabilities.has_symbol("shared");
    let name = link.split_once('|').filter(|_| is_shared).map_or(link, |(name, _)| name);
    let container =
        if is_shared && capabilities.has_symbol("global") { "" } else { &cx.session.container };
    let suffix = if is_durable { "" } else { ":volatile" };
    format!("sub:{}:{}{suffix}", address::encode(container), address::encode(name))
}

/// The detach that says why must follow.
fn refuse(attach: &Attach, cx: &mut Context) {
    send_attach(attach, &Null, cx);
}

fn send_attach(attach: &Attach, ours: &dyn Encode, cx: &mut Context) {
    let (source, target): (&dyn Encode, &dyn Encode) =
        if attach.is_receiver { (ours, &attach.target) } else { (&attach.source, ours) };
    let is_paired = attach.properties.get("paired").is_some();
    let fields: [&dyn Encode; 14] = [
        &attach.name,
        &attach.handle,
        &!attach.is_receiver,
        &attach.send_settle_mode,
        &0_u8,
        source,
        target,
        &Null,
        &Null,
        &attach.is_receiver.then_some(0_u32),
        &(!attach.is_receiver).then_some(cx.scope.peer.limits.max_message_bytes),
        &Null,
        &Null,
        &is_paired.then_some(Map(&[(&Symbol("paired"), &true)])),
    ];
    cx.session.send(descriptor::ATTACH, &fields, cx.scope.peer);
}
