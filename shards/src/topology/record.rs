//! An entry's stored form. The order of variants and fields is the format.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::error::Error;

use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::entry::{BindingEntry, End, Entry, Placement};
use super::ttl::TtlPeriod;
use super::{
    Document, ExchangeDeclaration, ExchangeEntry, ExchangeKind, Limit, Policy, PolicyDeclaration,
    QueueDeclaration, QueueEntry, QueueRole, VhostDetails, VhostEntry,
};
use crate::ids::{LogId, QueueId, VhostId};
use crate::value::Table;

type Arguments<'a> = Cow<'a, Table<'static>>;

#[derive(Serialize, Deserialize)]
pub(super) enum Record<'a> {
    Vhost {
        vhost: VhostId,
        name: &'a str,
        details: Cow<'a, VhostDetails>,
        limits: Cow<'a, BTreeMap<Limit, i64>>,
        policies: Vec<Cow<'a, PolicyDeclaration>>,
    },
    Queue {
        vhost: VhostId,
        name: &'a str,
        log: LogId,
        auto_delete: bool,
        role: QueueRole,
        arguments: Arguments<'a>,
        earlier_ttls: Cow<'a, [TtlPeriod]>,
    },
    Exchange {
        vhost: VhostId,
        name: &'a str,
        kind: ExchangeKind,
        auto_delete: bool,
        internal: bool,
        holder: Option<QueueId>,
        arguments: Arguments<'a>,
    },
    Binding {
        source: u64,
        destination: u64,
        key: &'a str,
        arguments: Arguments<'a>,
    },
    Document {
        kind: &'a str,
        name: &'a str,
        vhost: Option<VhostId>,
        bytes: &'a [u8],
    },
}

impl<'a> Record<'a> {
    pub fn of(entry: &'a Entry) -> Self {
        match entry {
            Entry::Vhost(host) => Self::Vhost {
                vhost: host.vhost,
                name: &host.name,
                details: Cow::Borrowed(&host.details),
                limits: Cow::Borrowed(&host.limits),
                policies: host.policies.values().map(|policy| Cow::Borrowed(&***policy)).collect(),
            },
            Entry::Document(document) => Self::Document {
                kind: &document.kind,
                name: &document.name,
                vhost: document.vhost,
                bytes: &document.bytes,
            },
            Entry::Queue(queue) => Self::Queue {
                vhost: queue.vhost,
                name: &queue.name,
                log: queue.log,
                auto_delete: queue.auto_delete,
                role: queue.role.clone(),
                arguments: Cow::Borrowed(&queue.arguments),
                earlier_ttls: Cow::Borrowed(&queue.settings().earlier_ttls),
            },
            Entry::Exchange(exchange) => Self::Exchange {
                vhost: exchange.vhost,
                name: &exchange.name,
                kind: exchange.kind,
                auto_delete: exchange.auto_delete,
                internal: exchange.internal,
                holder: exchange.holder,
                arguments: Cow::Borrowed(&exchange.arguments),
            },
            Entry::Binding(binding) => Self::Binding {
                source: binding.source.id,
                destination: binding.destination.id(),
                key: &binding.key,
                arguments: Cow::Borrowed(&binding.arguments),
            },
        }
    }

    /// `catalog` holds the entries with lower ids.
    pub fn into_entry(self, id: u64, catalog: &Catalog) -> Result<Entry, Box<dyn Error>> {
        let host = |vhost: VhostId| {
            catalog.vhost(vhost).map(|vhost| &vhost.entry).or(Err("its virtual host is missing"))
        };
        Ok(match self {
            Self::Vhost { vhost, name, details, limits, policies } => {
                let mut entry = VhostEntry::new(id, vhost, name.into(), details.into_owned());
                entry.limits = limits.into_owned();
                for policy in policies {
                    let policy = Policy::new(name, policy.into_owned())?;
                    entry.policies.insert((policy.kind, policy.name.clone()), policy.into());
                }
                Entry::Vhost(entry.into())
            }
            Self::Document { kind, name, vhost, bytes } => {
                vhost.map(host).transpose()?;
                let (kind, name, bytes) = (kind.into(), name.into(), bytes.into());
                Entry::Document(Document { kind, name, vhost, bytes, id }.into())
            }
            Self::Queue { vhost, name, log, auto_delete, role, arguments, earlier_ttls } => {
                let placement =
                    Placement { id: QueueId(id), log, shards: catalog.shards(), owner: None };
                let (name, arguments) = (name.into(), arguments.into_owned());
                let declaration = QueueDeclaration {
                    name,
                    durable: true,
                    exclusive: false,
                    auto_delete,
                    arguments,
                };
                let mut queue = QueueEntry::new(host(vhost)?, placement, role, declaration)?;
                queue.restore_ttls(&earlier_ttls);
                Entry::Queue(queue.into())
            }
            Self::Exchange { vhost, name, kind, auto_delete, internal, holder, arguments } => {
                if holder.is_some_and(|holder| catalog.queue(holder).is_none()) {
                    return Err("its queue of delayed messages is missing".into());
                }
                let (name, arguments) = (name.into(), arguments.into_owned());
                let declaration = ExchangeDeclaration {
                    name,
                    kind,
                    durable: true,
                    auto_delete,
                    internal,
                    arguments,
                };
                Entry::Exchange(ExchangeEntry::new(host(vhost)?, id, holder, declaration)?.into())
            }
            Self::Binding { source, destination, key, arguments } => {
                let Some(Entry::Exchange(source)) = catalog.get(source) else {
                    return Err("its source is missing".into());
                };
                let destination = match catalog.get(destination) {
                    Some(Entry::Queue(queue)) => End::Queue(queue.clone()),
                    Some(Entry::Exchange(exchange)) => End::Exchange(exchange.clone()),
                    _ => return Err("its destination is missing".into()),
                };
                source.matching.check_binding(key, &arguments)?;
                let (key, arguments) = (key.into(), arguments.into_owned());
                Entry::Binding(
                    BindingEntry::new(id, source.clone(), destination, key, arguments).into(),
                )
            }
        })
    }
}
