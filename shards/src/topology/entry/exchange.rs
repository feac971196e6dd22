//! An exchange as all shards know it: how it was declared, and how it matches.

use std::fmt;
use std::sync::Arc;

use crate::ids::{QueueId, VhostId};
use crate::refusal::Refusal;
use crate::routing::{HashInput, Matching};
use crate::topology::arguments::{Arguments, check_property};
use crate::topology::names::Resource;
use crate::topology::policy::{Policy, PolicyKind, Subject};
use crate::topology::{ExchangeDeclaration, ExchangeKind, VhostEntry};
use crate::value::Table;

#[derive(Debug)]
pub struct ExchangeEntry {
    pub vhost: VhostId,
    pub name: Arc<str>,
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Table<'static>,
    pub(in crate::topology) id: u64,
    pub(in crate::topology) matching: Matching,
    /// From its argument, or else its policy.
    pub alternate: Option<Arc<str>>,
    pub policy: Option<Arc<Policy>>,
    /// Where a delayed exchange keeps its waiting messages.
    pub(in crate::topology) holder: Option<QueueId>,
    host: Arc<str>,
}

impl ExchangeEntry {
    pub(in crate::topology) fn new(
        host: &VhostEntry,
        id: u64,
        holder: Option<QueueId>,
        declaration: ExchangeDeclaration,
    ) -> Result<Self, Refusal> {
        let of = Resource::exchange(&declaration.name, &host.name);
        let arguments = Arguments { table: &declaration.arguments, of };
        let policy =
            host.choose(PolicyKind::Regular, Subject::Exchange { name: &declaration.name });
        let alternate = arguments.short_text("alternate-exchange")?;
        Ok(Self {
            matching: matching(declaration.kind, arguments)?,
            alternate: alternate.or_else(|| policy.as_ref()?.alternate.clone()),
            policy,
            vhost: host.vhost,
            name: declaration.name.into(),
            kind: declaration.kind,
            durable: declaration.durable,
            auto_delete: declaration.auto_delete,
            internal: declaration.internal,
            arguments: declaration.arguments,
            id,
            holder,
            host: host.shared_name.clone(),
        })
    }

    /// The exchange under `host`'s policies.
    pub(in crate::topology) fn under(&self, host: &VhostEntry) -> Self {
        let Self { kind, durable, auto_delete, internal, .. } = *self;
        let (name, arguments) = (self.name.to_string(), self.arguments.clone());
        let declaration =
            ExchangeDeclaration { name, kind, durable, auto_delete, internal, arguments };
        Self::new(host, self.id, self.holder, declaration).expect("it was declared")
    }

    pub(in crate::topology) fn subject(&self) -> Subject<'_> {
        Subject::Exchange { name: &self.name }
    }

    pub fn vhost_name(&self) -> &str {
        &self.host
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
        Resource::exchange(&*self.name, &self.host)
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
