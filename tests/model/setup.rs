//! How the model's queues are declared, and the policy that comes and goes.

use amq_protocol::protocol::queue;
use leveret_shards::topology::{ApplyTo, Edit, Policy, PolicyDeclaration, PolicyKind};
use leveret_shards::value::Value;

use crate::encode::{string, table};
use crate::model::{Kind, QUEUES, Queue};

pub fn declaration(queue: Queue) -> queue::Declare {
    let (name, kind) = QUEUES[queue];
    let arguments = match kind {
        Kind::Dead => table([("x-max-length", 6.into()), ("x-overflow", string("reject-publish"))]),
        _ => table([
            ("x-dead-letter-exchange", string("amq.topic")),
            ("x-dead-letter-routing-key", string(name)),
            ("x-single-active-consumer", (name == "single").into()),
        ]),
    };
    queue::Declare {
        queue: name.into(),
        durable: !matches!(name, "transient" | "changing-1"),
        auto_delete: kind == Kind::AutoDelete,
        exclusive: kind == Kind::Exclusive,
        arguments,
        ..Default::default()
    }
}

/// It replaces every queue's entry and settings, with limits that no run reaches.
pub fn policy(is_wanted: bool) -> Edit {
    let (vhost, name, kind) = ("/".to_owned(), "limits".to_owned(), PolicyKind::Regular);
    if !is_wanted {
        return Edit::DeletePolicy { vhost, kind, name };
    }
    let definition =
        ["max-length", "consumer-timeout"].map(|key| (key, Value::I64(1 << 30))).into();
    let (pattern, apply_to) = (String::new(), ApplyTo::Queues);
    let declaration = PolicyDeclaration { kind, name, pattern, apply_to, priority: 0, definition };
    Edit::PutPolicy { policy: Policy::new(&vhost, declaration).unwrap().into(), vhost }
}
