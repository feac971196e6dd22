//! The immutable facts about virtual hosts, queues, exchanges and bindings that all shards share.
//!
//! All four take their ids from one counter, so an entry's id is above those of all it refers to.

use std::fmt;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::arguments::{Arguments, check_property};
use super::names::Resource;
use super::settings::{self, QueueSettings};
use super::{ExchangeDeclaration, ExchangeKind, QueueDeclaration};
use crate::ids::{ConnectionId, LogId, QueueAddress, QueueId, VhostId};
use crate::refusal::{Refusal, RefusalKind};
use crate::routing::{HashInput, Matching, canonical_fields};
use crate::value::Table;

#[derive(Debug)]
pub(super) struct VhostEntry {
    pub id: u64,
    /// Its place in the tables of virtual hosts.
    pub vhost: VhostId,
    pub name: String,
}

/// The order of the variants is part of the definitions' stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueRole {
    Plain,
    /// Stands behind a consumer of direct reply-to.
    Reply,
    /// The hidden holder of a delayed exchange's waiting messages.
    Delay {
        exchange: Arc<str>,
    },
}

/// Where a new queue goes, and whose it is.
pub(super) struct Placement {
    pub id: QueueId,
    pub log: LogId,
    pub shards: u16,
    pub owner: Option<ConnectionId>,
}

#[derive(Clone, Debug)]
pub struct QueueEntry {
    pub address: QueueAddress,
    pub log: LogId,
    pub vhost: VhostId,
    pub name: Arc<str>,
    /// As declared; see [`Self::is_stored`].
    pub durable: bool,
    pub auto_delete: bool,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<ConnectionId>,
    pub role: QueueRole,
    pub arguments: Table<'static>,
    host: Arc<VhostEntry>,
    /// `None` for the defaults.
    settings: Option<Box<QueueSettings>>,
}

static DEFAULT_SETTINGS: LazyLock<QueueSettings> = LazyLock::new(QueueSettings::default);

impl QueueEntry {
    pub(super) fn new(
        host: &Arc<VhostEntry>,
        placement: Placement,
        role: QueueRole,
        declaration: QueueDeclaration,
    ) -> Result<Self, Refusal> {
        let of = Resource::queue(&declaration.name, &host.name);
        let settings = QueueSettings::parse(Arguments { table: &declaration.arguments, of })?;
        let unfit_for_quorum = [
            (declaration.auto_delete, "auto-delete"),
            (declaration.exclusive, "exclusive-owner"),
            (!declaration.durable, "non-durable"),
        ];
        if settings.quorum
            && let Some((_, property)) = unfit_for_quorum.iter().find(|(given, _)| *given)
        {
            return Err(Refusal::precondition_failed(format!(
                "invalid property '{property}' for {of}"
            )));
        }
        Ok(Self {
            address: QueueAddress { shard: placement.log.host(placement.shards), id: placement.id },
            log: placement.log,
            vhost: host.vhost,
            name: declaration.name.into(),
            durable: declaration.durable,
            auto_delete: declaration.auto_delete,
            owner: placement.owner,
            role,
            arguments: declaration.arguments,
            host: host.clone(),
            settings: (settings != *DEFAULT_SETTINGS).then(|| Box::new(settings)),
        })
    }

    /// Whether it outlives a restart. An exclusive queue ends with its connection.
    #[inline]
    pub fn is_stored(&self) -> bool {
        self.durable && self.owner.is_none()
    }

    #[inline]
    pub fn settings(&self) -> &QueueSettings {
        self.settings.as_deref().unwrap_or_else(|| &DEFAULT_SETTINGS)
    }

    pub fn check_access(&self, connection: ConnectionId) -> Result<(), Refusal> {
        self.check_owner(Some(connection))
    }

    /// Whether `declaration` describes this queue. Who declares it is for [`Self::check_access`].
    pub fn check_equivalent(&self, declaration: &QueueDeclaration) -> Result<(), Refusal> {
        if declaration.exclusive != self.owner.is_some() {
            return Err(self.locked());
        }
        let of = self.resource();
        if !declaration.exclusive {
            check_property(of, "durable", declaration.durable, self.durable)?;
        }
        check_property(of, "auto_delete", declaration.auto_delete, self.auto_delete)?;
        settings::check_equivalent(Arguments { table: &self.arguments, of }, &declaration.arguments)
    }

    pub(super) fn check_owner(&self, connection: Option<ConnectionId>) -> Result<(), Refusal> {
        if self.owner.is_some() && self.owner != connection { Err(self.locked()) } else { Ok(()) }
    }

    /// Whether operators see it as a queue.
    pub fn is_plain(&self) -> bool {
        self.role == QueueRole::Plain
    }

    pub(super) fn is_holder(&self) -> bool {
        matches!(self.role, QueueRole::Delay { .. })
    }

    fn resource(&self) -> Resource<'_> {
        Resource::queue(&*self.name, &self.host.name)
    }

    fn locked(&self) -> Refusal {
        let text = format!(
            "cannot obtain exclusive access to locked {self}. It could be originally declared on \
             another connection or the exclusive property value does not match that of the \
             original declaration."
        );
        Refusal::new(RefusalKind::ResourceLocked, text)
    }
}

impl fmt::Display for QueueEntry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.role {
            QueueRole::Delay { exchange } => {
                write!(
                    f,
                    "delayed messages of {}",
                    Resource::exchange(&**exchange, &self.host.name)
                )
            }
            _ => self.resource().fmt(f),
        }
    }
}

#[derive(Debug)]
pub struct ExchangeEntry {
    pub vhost: VhostId,
    pub name: Arc<str>,
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Table<'static>,
    pub(super) id: u64,
    pub(super) matching: Matching,
    pub(super) alternate: Option<Arc<str>>,
    /// Where a delayed exchange keeps its waiting messages.
    pub(super) holder: Option<QueueId>,
    host: Arc<VhostEntry>,
}

impl ExchangeEntry {
    pub(super) fn new(
        host: &Arc<VhostEntry>,
        id: u64,
        holder: Option<QueueId>,
        declaration: ExchangeDeclaration,
    ) -> Result<Self, Refusal> {
        let of = Resource::exchange(&declaration.name, &host.name);
        let arguments = Arguments { table: &declaration.arguments, of };
        Ok(Self {
            matching: matching(declaration.kind, arguments)?,
            alternate: arguments.short_text("alternate-exchange")?,
            vhost: host.vhost,
            name: declaration.name.into(),
            kind: declaration.kind,
            durable: declaration.durable,
            auto_delete: declaration.auto_delete,
            internal: declaration.internal,
            arguments: declaration.arguments,
            id,
            holder,
            host: host.clone(),
        })
    }

    /// Whether clients may publish to it.
    #[inline]
    pub fn check_public(&self) -> Result<(), Refusal> {
        if self.internal {
            return Err(Refusal::access_refused(format!("cannot publish to internal {self}")));
        }
        Ok(())
    }

    pub fn check_equivalent(&self, declaration: &ExchangeDeclaration) -> Result<(), Refusal> {
        let of = self.resource();
        check_property(of, "type", declaration.kind.name(), self.kind.name())?;
        check_property(of, "durable", declaration.durable, self.durable)?;
        check_property(of, "auto_delete", declaration.auto_delete, self.auto_delete)?;
        check_property(of, "internal", declaration.internal, self.internal)?;
        let current = Arguments { table: &self.arguments, of };
        current.check_same("alternate-exchange", &declaration.arguments)
    }

    fn resource(&self) -> Resource<'_> {
        Resource::exchange(&*self.name, &self.host.name)
    }
}

impl fmt::Display for ExchangeEntry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.resource().fmt(f)
    }
}

fn matching(kind: ExchangeKind, arguments: Arguments) -> Result<Matching, Refusal> {
    Ok(match kind {
        ExchangeKind::Direct => Matching::Direct,
        ExchangeKind::Fanout => Matching::Fanout,
        ExchangeKind::Topic => Matching::Topic,
        ExchangeKind::Headers => Matching::Headers,
        ExchangeKind::ConsistentHash => {
            Matching::ConsistentHash(HashInput::from_arguments(arguments.table)?)
        }
        ExchangeKind::Delayed => {
            let name = arguments.short_text("x-delayed-type")?;
            let inner = name.and_then(|name| ExchangeKind::from_name(&name));
            let inner = inner.filter(|&inner| inner != kind).ok_or_else(|| {
                let reason = "expected direct, fanout, topic, headers or x-consistent-hash";
                arguments.invalid("x-delayed-type", reason)
            })?;
            matching(inner, arguments)?
        }
    })
}

/// What a binding leads to.
#[derive(Clone, Debug)]
pub(super) enum End {
    Queue(Arc<QueueEntry>),
    Exchange(Arc<ExchangeEntry>),
}

impl End {
    pub fn id(&self) -> u64 {
        match self {
            Self::Queue(queue) => queue.address.id.0,
            Self::Exchange(exchange) => exchange.id,
        }
    }

    fn is_stored(&self) -> bool {
        match self {
            Self::Queue(queue) => queue.is_stored(),
            Self::Exchange(exchange) => exchange.durable,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct BindingEntry {
    pub id: u64,
    pub source: Arc<ExchangeEntry>,
    pub destination: End,
    pub key: Box<str>,
    /// Sorted by name.
    pub arguments: Table<'static>,
    canonical_arguments: Box<[u8]>,
}

impl BindingEntry {
    pub fn new(
        id: u64,
        source: Arc<ExchangeEntry>,
        destination: End,
        key: String,
        mut arguments: Table<'static>,
    ) -> Self {
        arguments.0.sort_by(|(one, _), (other, _)| one.cmp(other));
        let mut canonical = Vec::new();
        canonical_fields(&arguments, &mut canonical);
        let canonical_arguments = canonical.into();
        Self { id, source, destination, key: key.into(), arguments, canonical_arguments }
    }

    /// Two requests mean the same binding if this is equal.
    pub fn identity(&self) -> (u64, u64, &str, &[u8]) {
        (self.source.id, self.destination.id(), &self.key, &self.canonical_arguments)
    }
}

/// One step from a consistent topology to the next: an entry is added after all that it
/// refers to, and removed before them.
#[derive(Clone, Debug)]
pub(super) enum Change {
    Added(Entry),
    Removed(Entry),
    /// Ids below this may be in use.
    IdsReserved(u64),
}

impl Change {
    pub fn is_stored(&self) -> bool {
        match self {
            Self::Added(entry) | Self::Removed(entry) => entry.is_stored(),
            Self::IdsReserved(_) => true,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Entry {
    Vhost(Arc<VhostEntry>),
    Queue(Arc<QueueEntry>),
    Exchange(Arc<ExchangeEntry>),
    Binding(Arc<BindingEntry>),
}

impl Entry {
    pub fn id(&self) -> u64 {
        match self {
            Self::Vhost(vhost) => vhost.id,
            Self::Queue(queue) => queue.address.id.0,
            Self::Exchange(exchange) => exchange.id,
            Self::Binding(binding) => binding.id,
        }
    }

    fn is_stored(&self) -> bool {
        match self {
            Self::Vhost(_) => true,
            Self::Queue(queue) => queue.is_stored(),
            Self::Exchange(exchange) => exchange.durable,
            Self::Binding(binding) => binding.source.durable && binding.destination.is_stored(),
        }
    }
}
