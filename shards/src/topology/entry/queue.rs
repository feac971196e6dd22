//! A queue as all shards know it: where it is, how it was declared, and the rules that follow.

use std::fmt;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use crate::ids::{ConnectionId, LogId, QueueAddress, QueueId, VhostId};
use crate::refusal::{Refusal, RefusalKind};
use crate::topology::arguments::{Arguments, check_property};
use crate::topology::names::Resource;
use crate::topology::policy::{self, Policy, PolicyKind, Subject};
use crate::topology::settings::{self, QueueSettings};
use crate::topology::ttl::TtlPeriod;
use crate::topology::{QueueDeclaration, VhostEntry};
use crate::value::Table;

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
    /// What stays of a deleted queue until it has passed on its dead letters. It has no name
    /// that clients can use, and tells the next start where those are.
    Remnant,
}

/// Where a new queue goes, and whose it is.
pub(in crate::topology) struct Placement {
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
    host: Arc<str>,
    /// `None` for the defaults.
    rules: Option<Box<Rules>>,
}

/// What a queue's arguments and policies come to.
#[derive(Clone, Debug)]
struct Rules {
    settings: QueueSettings,
    /// By [`PolicyKind`].
    policies: [Option<Arc<Policy>>; 2],
}

impl Rules {
    /// `settings` are those of the `arguments` alone.
    fn new(host: &VhostEntry, name: &str, mut settings: QueueSettings, arguments: &Table) -> Self {
        let subject = Subject::Queue { name, quorum: settings.quorum };
        let policies =
            [PolicyKind::Regular, PolicyKind::Operator].map(|it| host.choose(it, subject));
        policies.iter().flatten().for_each(|policy| policy.impose(&mut settings, arguments));
        Self { settings, policies }
    }

    fn unless_default(self) -> Option<Box<Self>> {
        let has_policy = self.policies.iter().any(Option::is_some);
        (has_policy || self.settings != *DEFAULT_SETTINGS).then(|| Box::new(self))
    }
}

static DEFAULT_SETTINGS: LazyLock<QueueSettings> = LazyLock::new(QueueSettings::default);

impl QueueEntry {
    pub(in crate::topology) fn new(
        host: &VhostEntry,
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
        let rules = (role == QueueRole::Plain)
            .then(|| Rules::new(host, &declaration.name, settings, &declaration.arguments));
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
            host: host.shared_name.clone(),
            rules: rules.and_then(Rules::unless_default),
        })
    }

    /// The queue under `host`'s policies, if those that apply are others. A new time to live
    /// holds for what is published from `from_ms` on.
    pub(in crate::topology) fn under(&self, host: &VhostEntry, from_ms: u64) -> Option<Self> {
        let own = QueueSettings::parse(Arguments { table: &self.arguments, of: self.resource() });
        let mut rules =
            Rules::new(host, &self.name, own.expect("it was declared"), &self.arguments);
        let old = [self.policy(), self.operator_policy()].map(|it| it.map(Arc::as_ptr));
        if rules.policies.each_ref().map(|it| it.as_ref().map(Arc::as_ptr)) == old {
            return None;
        }
        let old = self.settings();
        rules.settings.earlier_ttls = if rules.settings.message_ttl_ms == old.message_ttl_ms {
            old.earlier_ttls.clone()
        } else {
            old.ttl().ended_at(from_ms)
        };
        Some(Self { rules: rules.unless_default(), ..self.clone() })
    }

    pub(in crate::topology) fn remnant(&self) -> Self {
        Self { role: QueueRole::Remnant, arguments: Table::default(), rules: None, ..self.clone() }
    }

    pub(in crate::topology) fn restore_ttls(&mut self, earlier: &[TtlPeriod]) {
        if !earlier.is_empty() {
            let plain = || Rules { settings: QueueSettings::default(), policies: [None, None] };
            self.rules.get_or_insert_with(|| plain().into()).settings.earlier_ttls = earlier.into();
        }
    }

    pub(in crate::topology) fn subject(&self) -> Subject<'_> {
        Subject::Queue { name: &self.name, quorum: self.settings().quorum }
    }

    pub fn vhost_name(&self) -> &str {
        &self.host
    }

    pub fn policy(&self) -> Option<&Arc<Policy>> {
        self.rules.as_ref()?.policies[PolicyKind::Regular as usize].as_ref()
    }

    pub fn operator_policy(&self) -> Option<&Arc<Policy>> {
        self.rules.as_ref()?.policies[PolicyKind::Operator as usize].as_ref()
    }

    /// The keys of both of its policies.
    pub fn effective_policy(&self) -> Table<'static> {
        policy::merged(self.policy().map(|it| &**it), self.operator_policy().map(|it| &**it))
    }

    /// Whether it outlives a restart. An exclusive queue ends with its connection.
    #[inline]
    pub fn is_stored(&self) -> bool {
        self.durable && self.owner.is_none()
    }

    /// Whether such a message outlives a restart here. A quorum queue keeps transient ones too.
    #[inline]
    pub fn keeps(&self, is_persistent: bool) -> bool {
        (is_persistent || self.settings().quorum) && self.is_stored()
    }

    /// From its arguments and its policies.
    #[inline]
    pub fn settings(&self) -> &QueueSettings {
        self.rules.as_deref().map_or_else(|| &*DEFAULT_SETTINGS, |rules| &rules.settings)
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

    pub(in crate::topology) fn check_owner(
        &self,
        connection: Option<ConnectionId>,
    ) -> Result<(), Refusal> {
        if self.owner.is_some() && self.owner != connection { Err(self.locked()) } else { Ok(()) }
    }

    /// Whether operators see it as a queue.
    pub fn is_plain(&self) -> bool {
        self.role == QueueRole::Plain
    }

    pub(crate) fn is_remnant(&self) -> bool {
        self.role == QueueRole::Remnant
    }

    pub(in crate::topology) fn is_holder(&self) -> bool {
        matches!(self.role, QueueRole::Delay { .. })
    }

    fn resource(&self) -> Resource<'_> {
        Resource::queue(&*self.name, &self.host)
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
                write!(f, "delayed messages of {}", Resource::exchange(&**exchange, &self.host))
            }
            QueueRole::Remnant => write!(f, "dead letters of the deleted {}", self.resource()),
            _ => self.resource().fmt(f),
        }
    }
}
