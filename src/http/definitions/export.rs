//! Writes definitions with one item on each line, so that a line number or a diff tells much.

use std::sync::Arc;

use leveret_shards::topology::{
    BindingEntry, End, ExchangeEntry, PolicyKind, QueueEntry, VhostEntry, View,
};
use serde_json::{Value, json};

use crate::http::bindings::Link;
use crate::http::json::table_to_json;
use crate::http::{Api, exchanges, parameters, policies, vhosts};

/// What outlives its connection, and is not built in.
#[derive(Default)]
struct Contents {
    vhosts: Vec<Arc<VhostEntry>>,
    queues: Vec<Arc<QueueEntry>>,
    exchanges: Vec<Arc<ExchangeEntry>>,
    bindings: Vec<Arc<BindingEntry>>,
}

impl Contents {
    fn of(view: View, only: Option<&VhostEntry>) -> Self {
        let is_shared = |queue: &QueueEntry| queue.owner.is_none();
        let is_custom = |name: &str| !name.is_empty() && !name.starts_with("amq.");
        let lasts = |end: &End| !matches!(end, End::Queue(queue) if !is_shared(queue));
        let mut all = Self::default();
        for vhost in view.vhosts().filter(|it| only.is_none_or(|only| only.vhost == it.vhost)) {
            let id = vhost.vhost;
            all.vhosts.push(vhost.clone());
            all.queues.extend(view.queues(id).filter(|it| is_shared(it)).cloned());
            all.exchanges.extend(view.exchanges(id).filter(|it| is_custom(&it.name)).cloned());
            all.bindings.extend(view.bindings(id).filter(|it| lasts(&it.destination)).cloned());
        }
        all
    }
}

struct Writer {
    text: String,
    names_vhosts: bool,
}

impl Writer {
    fn field(&mut self, name: &str, value: &Value) {
        let lead = if self.text.is_empty() { '{' } else { ',' };
        self.text += &format!("{lead}\n\"{name}\": {value}");
    }

    fn list(&mut self, name: &str, items: impl IntoIterator<Item = Value>) {
        self.text += &format!(",\n\"{name}\": [");
        for (at, mut item) in items.into_iter().enumerate() {
            if let Some(fields) = item.as_object_mut().filter(|_| !self.names_vhosts) {
                fields.remove("vhost");
            }
            self.text += if at == 0 { "\n  " } else { ",\n  " };
            self.text += &item.to_string();
        }
        self.text += "\n]";
    }
}

/// Of one virtual host, or of the whole broker with its users.
pub(super) fn write(api: &Api, only: Option<Arc<VhostEntry>>) -> String {
    let all = api.topology.read(|view| Contents::of(view, only.as_deref()));
    let mut out = Writer { text: String::new(), names_vhosts: only.is_none() };
    let product = api.settings.product;
    out.field("product_name", &product.name().into());
    for name in ["product_version", "rabbit_version", "rabbitmq_version"] {
        out.field(name, &product.version().into());
    }
    if let Some(vhost) = &only {
        let own = vhosts::definition(vhost);
        out.field("rabbitmq_definition_format", &json!("single_virtual_host"));
        out.field("original_vhost_name", &own["name"]);
        out.field("description", &own["description"]);
        out.field("metadata", &own["metadata"]);
        out.field("limits", &vhosts::limits(vhost).unwrap_or(json!({})));
    } else {
        out.field("rabbitmq_definition_format", &json!("cluster"));
        out.field("original_cluster_name", &parameters::cluster_name(api));
        out.list("vhosts", all.vhosts.iter().map(|vhost| vhosts::definition(vhost)));
        for (name, items) in api.access.export() {
            out.list(&name, items.as_array().into_iter().flatten().cloned());
        }
        let globals = api.topology.documents(parameters::GLOBAL);
        out.list("global_parameters", globals.iter().map(|it| parameters::global_definition(it)));
    }
    out.list("parameters", all.vhosts.iter().flat_map(|vhost| parameters::definitions(vhost)));
    let policies = all.vhosts.iter().flat_map(|vhost| {
        vhost.policies(PolicyKind::Regular).map(|policy| policies::definition(vhost, policy))
    });
    out.list("policies", policies);
    out.list("queues", all.queues.iter().map(|it| queue(it)));
    out.list("exchanges", all.exchanges.iter().map(|it| exchanges::definition(it)));
    out.list("bindings", all.bindings.into_iter().map(|it| Link::Declared(it).definition()));
    out.text + "\n}\n"
}

fn queue(queue: &QueueEntry) -> Value {
    let mut arguments = table_to_json(&queue.arguments);
    // Or it would take the default type of wherever it is imported.
    arguments["x-queue-type"] = if queue.settings().quorum { "quorum" } else { "classic" }.into();
    json!({
        "name": queue.name,
        "vhost": queue.vhost_name(),
        "durable": queue.durable,
        "auto_delete": queue.auto_delete,
        "arguments": arguments,
    })
}
