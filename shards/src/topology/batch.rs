//! Judges an operator's edits as one: if any is refused, the changes of the others are undone.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::edit::{Document, Edit, Refused, Verdict};
use super::entry::Entry;
use super::names::{check_given_name, no_vhost};
use super::policy::Subject;
use super::registry::{Origin, Registry};
use super::{Policy, Request, VhostDetails, VhostEntry};
use crate::ids::VhostId;
use crate::refusal::Refusal;

/// In one virtual host, of both kinds. Each declare tries them all.
const MAX_POLICIES: usize = 10_000;
const MAX_DESCRIPTION_BYTES: usize = 64 << 10;

/// A virtual host that edits have changed. A run of them replaces its entry only once.
struct Draft {
    entry: VhostEntry,
    /// Old and new versions alike: only what one of them matches can be affected.
    changed_policies: Vec<Arc<Policy>>,
}

struct Batch<'a> {
    registry: &'a mut Registry,
    drafts: BTreeMap<VhostId, Draft>,
    /// From when a new time to live holds.
    from_ms: u64,
}

pub(super) fn judge(registry: &mut Registry, edits: Vec<Edit>, from_ms: u64) -> Verdict {
    let savepoint = registry.savepoint();
    let mut batch = Batch { registry, drafts: BTreeMap::new(), from_ms };
    let (mut existed, mut refused) = (Vec::with_capacity(edits.len()), Vec::new());
    for (index, edit) in edits.into_iter().enumerate() {
        match batch.edit(edit) {
            Ok(did_exist) => existed.push(did_exist),
            Err(refusal) => refused.push(Refused { index, refusal }),
        }
    }
    if !refused.is_empty() {
        registry.roll_back(savepoint);
        return Err(refused);
    }
    while let Some((&vhost, _)) = batch.drafts.first_key_value() {
        batch.settle(vhost);
    }
    Ok(existed)
}

impl Batch<'_> {
    /// Returns whether its subject existed.
    fn edit(&mut self, edit: Edit) -> Result<bool, Refusal> {
        match edit {
            Edit::Request { vhost, request } => self.request(&vhost, request),
            Edit::PutVhost { name, details } => self.put_vhost(name, details),
            Edit::DeleteVhost(name) => self.delete_vhost(&name),
            Edit::SetLimit { vhost, limit, value } => {
                let limits = &mut self.draft(&vhost)?.entry.limits;
                Ok(match value {
                    Some(value) => limits.insert(limit, value).is_some(),
                    None => limits.remove(&limit).is_some(),
                })
            }
            Edit::PutPolicy { vhost, policy } => self.draft(&vhost)?.put_policy(policy),
            Edit::DeletePolicy { vhost, kind, name } => {
                let draft = self.draft(&vhost)?;
                let old = draft.entry.policies.remove(&(kind, name));
                draft.changed_policies.extend(old.clone());
                Ok(old.is_some())
            }
            Edit::PutDocument { kind, name, vhost, bytes } => {
                let vhost = vhost.map(|name| self.find(&name)).transpose()?;
                let old = self.registry.catalog().document(kind, &name);
                if old.is_some_and(|old| old.vhost == vhost && old.bytes == bytes) {
                    return Ok(true);
                }
                // A new id keeps it behind its virtual host in the file.
                let existed = self.delete_document(kind, &name);
                let (id, kind) = (self.registry.next_id(), kind.to_owned());
                let document = Document { id, kind, name, vhost, bytes };
                self.registry.create(Entry::Document(document.into()));
                Ok(existed)
            }
            Edit::DeleteDocument { kind, name } => Ok(self.delete_document(kind, &name)),
        }
    }

    fn request(&mut self, vhost: &str, request: Request) -> Result<bool, Refusal> {
        let vhost = self.find(vhost)?;
        self.settle(vhost);
        let removes = matches!(
            request,
            Request::DeleteQueue(_) | Request::DeleteExchange { .. } | Request::Unbind(_)
        );
        let changes = self.registry.change_count();
        self.registry.handle(Origin { shard: None, vhost, connection: None }, request)?;
        Ok((self.registry.change_count() > changes) == removes)
    }

    fn put_vhost(&mut self, name: String, details: VhostDetails) -> Result<bool, Refusal> {
        check_given_name("virtual host", &name)?;
        let tag_bytes: usize = details.tags.iter().map(|tag| tag.len() + 1).sum();
        if details.description.len() + tag_bytes > MAX_DESCRIPTION_BYTES {
            return Err(Refusal::precondition_failed(format!(
                "a description and tags may have at most {MAX_DESCRIPTION_BYTES} bytes"
            )));
        }
        let Ok(draft) = self.draft(&name) else {
            self.registry.create_vhost(name, details);
            return Ok(false);
        };
        draft.entry.details = details;
        Ok(true)
    }

    fn delete_vhost(&mut self, name: &str) -> Result<bool, Refusal> {
        let Ok(Draft { entry, .. }) = self.draft(name) else { return Ok(false) };
        if entry.details.is_protected_from_deletion {
            return Err(Refusal::precondition_failed(format!(
                "Refusing to delete virtual host '{name}' because it is protected from deletion"
            )));
        }
        let (id, vhost) = (entry.id, entry.vhost);
        self.drafts.remove(&vhost);
        self.registry.delete(self.registry.catalog().contents(vhost).collect());
        self.registry.delete(vec![id]);
        Ok(true)
    }

    fn delete_document(&mut self, kind: &str, name: &str) -> bool {
        let id = self.registry.catalog().document(kind, name).map(|document| document.id);
        self.registry.delete(id.into_iter().collect());
        id.is_some()
    }

    fn find(&self, name: &str) -> Result<VhostId, Refusal> {
        self.registry.catalog().vhost_id(name).ok_or_else(|| no_vhost(name))
    }

    fn draft(&mut self, name: &str) -> Result<&mut Draft, Refusal> {
        let vhost = self.find(name)?;
        let entry = &self.registry.catalog().vhost(vhost)?.entry;
        let new = || Draft { entry: VhostEntry::clone(entry), changed_policies: Vec::new() };
        Ok(self.drafts.entry(vhost).or_insert_with(new))
    }

    /// Puts the virtual host's draft in force.
    fn settle(&mut self, vhost: VhostId) {
        let Some(Draft { entry, changed_policies }) = self.drafts.remove(&vhost) else { return };
        let old = self.registry.catalog().vhost(vhost).expect("a draft ends with its vhost");
        if changed_policies.is_empty() {
            if (&old.entry.details, &old.entry.limits) != (&entry.details, &entry.limits) {
                self.registry.replace(Entry::Vhost(entry.into()));
            }
            return;
        }
        let host = Arc::new(entry);
        let is_affected = |subject: Subject| changed_policies.iter().any(|it| it.matches(subject));
        let queues = old.queues().filter(|queue| is_affected(queue.subject()));
        let queues = queues.filter_map(|queue| queue.under(&host, self.from_ms));
        let exchanges = old.exchanges.values().filter(|exchange| is_affected(exchange.subject()));
        let exchanges = exchanges.map(|exchange| Entry::Exchange(exchange.under(&host).into()));
        let entries: Vec<_> = queues.map(|it| Entry::Queue(it.into())).chain(exchanges).collect();
        self.registry.replace(Entry::Vhost(host));
        entries.into_iter().for_each(|entry| self.registry.replace(entry));
    }
}

impl Draft {
    fn put_policy(&mut self, policy: Arc<Policy>) -> Result<bool, Refusal> {
        let (policies, key) = (&mut self.entry.policies, (policy.kind, policy.name.clone()));
        match policies.get(&key) {
            Some(old) if ***old == **policy => return Ok(true),
            None if policies.len() >= MAX_POLICIES => {
                let text = format!("a virtual host may have at most {MAX_POLICIES} policies");
                return Err(Refusal::precondition_failed(text));
            }
            _ => {}
        }
        let old = policies.insert(key, policy.clone());
        self.changed_policies.extend(old.iter().cloned().chain([policy]));
        Ok(old.is_some())
    }
}
