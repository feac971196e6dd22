//! What a connection holds once it has logged in.
//!
//! It keeps its user as of the last [`Pass::refresh`], so a publish reads nothing that is shared.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use leveret_shards::ids::VhostId;
use leveret_shards::refusal::Refusal;
use leveret_shards::topology::{Limit, Replica, VhostEntry};

use super::action::Rights;
use super::{Access, Action, User, is_topic, lock};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mechanism {
    #[default]
    Plain,
    AmqpPlain,
    External,
    Anonymous,
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqpPlain => "AMQPLAIN",
            Self::External => "EXTERNAL",
            Self::Anonymous => "ANONYMOUS",
        }
    }
}

#[derive(Debug)]
pub struct Pass {
    pub access: &'static Access,
    pub mechanism: Mechanism,
    user: Option<Arc<User>>,
    /// Once it is open.
    vhost: Option<VhostId>,
    /// Whether it counts towards the limits of its user and its virtual host.
    is_counted: bool,
    channels: u32,
    may_publish_anything: bool,
    /// Whether it may publish to the default exchange.
    may_publish_to_queues: bool,
    last_publish: Option<Box<LastPublish>>,
}

#[derive(Debug, Default)]
struct LastPublish {
    exchange: Vec<u8>,
    /// Empty unless the answer depends on it.
    routing_key: Vec<u8>,
    depends_on_key: bool,
    is_permitted: bool,
}

impl Pass {
    pub fn new(access: &'static Access) -> Self {
        Self {
            access,
            mechanism: Mechanism::default(),
            user: None,
            vhost: None,
            is_counted: false,
            channels: 0,
            may_publish_anything: false,
            may_publish_to_queues: false,
            last_publish: None,
        }
    }

    pub fn admit(&mut self, user: Arc<User>) {
        self.user = Some(user);
    }

    /// Empty before the login.
    pub fn name(&self) -> &str {
        self.user.as_ref().map_or("", |user| &user.name)
    }

    pub fn open(&mut self, vhost: &VhostEntry, max_connections: usize) -> Result<(), Refusal> {
        let name = self.name();
        let refusal = || format!("access to vhost '{}' refused for user '{name}'", vhost.name);
        let user = self.user.as_ref().and_then(|user| self.access.current(user));
        let user = user.filter(|user| user.rights(vhost.vhost).is_some());
        let user = user.ok_or_else(|| Refusal::access_refused(refusal()))?;
        let mut counts = lock(&self.access.connections);
        if self.access.connection_count() >= max_connections {
            return Err(Refusal::precondition_failed(format!(
                "connection refused: node connection limit ({max_connections}) is reached, which \
                 follows from the broker's memory and its limit on open files"
            )));
        }
        let count = counts.get(&vhost.vhost).copied().unwrap_or(0);
        if let Some(limit) = vhost.limit(Limit::MaxConnections).filter(|limit| count >= *limit) {
            return Err(Refusal::precondition_failed(format!(
                "{}: connection limit ({limit}) is reached",
                refusal()
            )));
        }
        take(&user.account.connections, user.limits.max_connections).map_err(|limit| {
            Refusal::precondition_failed(format!(
                "connection refused for user '{name}': user connection limit ({limit}) is reached"
            ))
        })?;
        counts.insert(vhost.vhost, count + 1);
        self.access.connection_count.fetch_add(1, Ordering::Relaxed);
        drop(counts);
        (self.vhost, self.is_counted) = (Some(vhost.vhost), true);
        self.adopt(user);
        Ok(())
    }

    /// Makes room for another connection. Call it before the client can know that it has closed.
    pub fn leave(&mut self) {
        if let (true, Some(user), Some(vhost)) =
            (std::mem::take(&mut self.is_counted), &self.user, self.vhost)
        {
            user.account.connections.fetch_sub(1, Ordering::Relaxed);
            user.account.channels.fetch_sub(self.channels.into(), Ordering::Relaxed);
            let mut counts = lock(&self.access.connections);
            self.access.connection_count.fetch_sub(1, Ordering::Relaxed);
            match counts[&vhost] {
                1 => counts.remove(&vhost),
                count => counts.insert(vhost, count - 1),
            };
        }
    }

    /// An AMQP 1.0 session counts as a channel.
    pub fn open_channel(&mut self) -> Result<(), Refusal> {
        let Some(user) = self.user.as_ref().filter(|_| self.is_counted) else { return Ok(()) };
        take(&user.account.channels, user.limits.max_channels).map_err(|limit| {
            Refusal::precondition_failed(format!(
                "number of channels opened for user '{}' has reached the maximum allowed user limit of ({limit})",
                user.name
            ))
        })?;
        self.channels += 1;
        Ok(())
    }

    pub fn close_channel(&mut self) {
        if let Some(user) = self.user.as_ref().filter(|_| self.is_counted) {
            user.account.channels.fetch_sub(1, Ordering::Relaxed);
            self.channels -= 1;
        }
    }

    #[inline]
    pub fn is_stale(&self) -> bool {
        self.vhost.is_some() && self.user.as_ref().is_some_and(|user| user.is_replaced())
    }

    /// Catches up with its user. After an error, which says why it must close, it permits nothing.
    pub fn refresh(&mut self) -> Result<(), String> {
        let (Some(old), Some(vhost)) = (&self.user, self.vhost) else { return Ok(()) };
        let (name, vhost_name) = (&old.name, &old.permissions[&vhost].vhost_name);
        let reason = match self.access.current(old) {
            Some(user) if user.rights(vhost).is_some() => {
                self.adopt(user);
                return Ok(());
            }
            None => format!("user '{name}' is deleted"),
            _ if self.access.topology.vhost_by_id(vhost).is_none() => {
                format!("vhost '{vhost_name}' is deleted")
            }
            _ => format!("access to vhost '{vhost_name}' is revoked for user '{name}'"),
        };
        self.leave();
        (self.vhost, self.last_publish) = (None, None);
        (self.may_publish_anything, self.may_publish_to_queues) = (false, false);
        Err(reason)
    }

    pub fn check(&self, action: Action, topology: &Replica) -> Result<(), Refusal> {
        let rights = self.rights().ok_or_else(revoked)?;
        let vhost = rights.permission.vhost;
        rights.check(action, &|name| is_topic(topology.exchange(vhost, name).ok().map(|it| &**it)))
    }

    /// For publishing with routing keys that are not known yet.
    pub fn check_exchange(&self, exchange: &str) -> Result<(), Refusal> {
        let action =
            Action::Publish { exchange: exchange.as_bytes(), routing_key: b"", headers: None };
        self.rights().ok_or_else(revoked)?.check(action, &|_| false)
    }

    #[inline(always)]
    pub fn may_publish_anything(&self) -> bool {
        self.may_publish_anything
    }

    /// For a message without `CC` and `BCC`. It remembers its last answer.
    #[inline(always)]
    pub fn may_publish(&mut self, exchange: &[u8], routing_key: &[u8], topology: &Replica) -> bool {
        self.may_publish_anything || self.may_publish_there(exchange, routing_key, topology)
    }

    #[inline(never)]
    fn may_publish_there(
        &mut self,
        exchange: &[u8],
        routing_key: &[u8],
        topology: &Replica,
    ) -> bool {
        match &self.last_publish {
            _ if exchange.is_empty() => return self.may_publish_to_queues,
            Some(last)
                if last.exchange == exchange
                    && (!last.depends_on_key || last.routing_key == routing_key) =>
            {
                return last.is_permitted;
            }
            _ => {}
        }
        let Some(rights) = self.rights() else { return false };
        let action = Action::Publish { exchange, routing_key, headers: None };
        let depends_on_key = rights.topic(exchange).is_some();
        let is_permitted = rights.check(action, &|_| true).is_ok();
        if !is_permitted && depends_on_key {
            // That depends on the exchange's type, which can change, so it is not remembered.
            return self.check(action, topology).is_ok();
        }
        let last = self.last_publish.get_or_insert_default();
        exchange.clone_into(&mut last.exchange);
        if depends_on_key { routing_key } else { &routing_key[..0] }
            .clone_into(&mut last.routing_key);
        (last.depends_on_key, last.is_permitted) = (depends_on_key, is_permitted);
        is_permitted
    }

    fn rights(&self) -> Option<Rights<'_>> {
        self.user.as_ref()?.rights(self.vhost?)
    }

    fn adopt(&mut self, user: Arc<User>) {
        (self.user, self.last_publish) = (Some(user), None);
        let rights = self.rights().expect("the caller found them");
        let has_topics = rights.user.topics.contains_key(&rights.permission.vhost);
        (self.may_publish_anything, self.may_publish_to_queues) = (
            rights.permission.write.matches_everything() && !has_topics,
            self.check_exchange("").is_ok(),
        );
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.leave();
    }
}

fn revoked() -> Refusal {
    Refusal::access_refused("access is revoked")
}

/// Counts one more, or else returns the limit that forbids it.
fn take(count: &AtomicU64, limit: Option<i64>) -> Result<(), u64> {
    let limit = limit.and_then(|limit| u64::try_from(limit).ok()).unwrap_or(u64::MAX);
    let add = |count: u64| (count < limit).then_some(count + 1);
    count.try_update(Ordering::Relaxed, Ordering::Relaxed, add).map(drop).map_err(|_| limit)
}
