//! Definitions import whole or not at all, and export as they were imported.

use std::fs;

use amq_protocol::protocol::queue;
use serde_json::{Value, json};

use super::{NO_BODY, column, expect_refusal};
use crate::support::encode::*;
use crate::support::*;

const PATH: &str = "/api/definitions";

/// In the form that RabbitMQ 4.2 exports. It has more queues than its limit allows.
fn file() -> Value {
    let queue = |name, kind| {
        json!({"name": name, "vhost": "shop", "durable": true, "auto_delete": false,
               "arguments": {"x-queue-type": kind}})
    };
    json!({
        "rabbit_version": "4.2.5",
        "rabbitmq_definition_format": "cluster",
        "users": [{"name": "ops", "password": "secret", "tags": ["administrator"], "limits": {}}],
        "vhosts": [{"name": "shop", "description": "d", "tags": ["t"],
                    "metadata": {"description": "d", "tags": ["t"], "default_queue_type": "quorum"}}],
        "permissions": [{"user": "ops", "vhost": "shop", "configure": ".*", "write": ".*", "read": ".*"}],
        "topic_permissions": [],
        "parameters": [
            {"component": "vhost-limits", "vhost": "shop", "name": "limits", "value": {"max-queues": 1}},
            {"component": "operator_policy", "vhost": "shop", "name": "cap", "value":
                {"pattern": "", "apply-to": "queues", "priority": 0, "definition": {"max-length": 9}}},
        ],
        "global_parameters": [{"name": "cluster_tags", "value": []}, {"name": "internal_cluster_id", "value": "x"}],
        "policies": [{"vhost": "shop", "name": "p", "pattern": "^orders$", "apply-to": "all",
                      "priority": 1, "definition": {"queue-mode": "lazy", "max-length": 2}}],
        "queues": [queue("amq.gen-shared", "classic"), queue("audit", "quorum"), queue("orders", "classic")],
        "exchanges": [{"name": "events", "vhost": "shop", "type": "topic", "durable": true,
                       "auto_delete": false, "internal": false, "arguments": {}}],
        "bindings": [{"source": "events", "vhost": "shop", "destination": "orders",
                      "destination_type": "queue", "routing_key": "order.*", "arguments": {"n": 1}}],
    })
}

#[test]
fn an_import_is_durable_and_repeatable_and_exports_the_same() {
    let mut broker = Broker::start();
    Http::guest(&broker).ok("POST", PATH, file());
    broker.kill();
    broker.restart(&[]);
    let http = Http::user(&broker, "ops", "secret");
    let exported = http.get(PATH);
    for section in ["policies", "queues", "exchanges", "bindings"] {
        assert_eq!(exported[section], file()[section]);
    }
    assert_eq!(exported["vhosts"][1]["metadata"], file()["vhosts"][0]["metadata"]);
    assert_eq!(exported["parameters"], json!([file()["parameters"][1], file()["parameters"][0]]));
    http.ok("POST", PATH, exported.clone());
    assert_eq!(http.get(PATH), exported);

    let other = Broker::start();
    Http::guest(&other).ok("POST", PATH, exported.clone());
    assert_eq!(Http::user(&other, "ops", "secret").get(PATH), exported);
}

#[test]
fn one_vhosts_definitions_go_into_another() {
    let broker = Broker::start();
    let http = Http::guest(&broker);
    http.ok("POST", PATH, file());
    let shop = http.get("/api/definitions/shop");
    expect_refusal(&http, ("POST", PATH), shop.clone(), 400, "one virtual host");
    expect_refusal(&http, ("POST", "/api/definitions/%2F"), file(), 400, "one virtual host");
    let mut wire = Wire::open(&broker);
    wire.call::<queue::DeclareOk>(1, queue::Declare { exclusive: true, ..durable_queue("mine") });
    wire.bind("mine", "amq.topic");
    http.ok("POST", "/api/definitions/%2F", shop.clone());
    wire.fill(to_exchange("events", "order.new"), 0..5);
    assert_eq!(wire.drain("orders"), [3, 4]);
    let copy = http.get("/api/definitions/%2F");
    assert_eq!([&copy["queues"], &copy["bindings"]], [&shop["queues"], &shop["bindings"]]);
}

#[test]
fn a_file_with_problems_changes_nothing_and_each_is_named() {
    let broker = Broker::start();
    let http = Http::guest(&broker);
    let before = http.get(PATH);
    assert_eq!(http.call("POST", "/api/definitions?dry_run=true", file()).0, 204);
    let faults = [
        ("/bindings/0/destination", json!("lost"), "no queue 'lost'"),
        ("/parameters/1/component", json!("shovel"), "parameter 'cap' in vhost 'shop': shovels"),
        ("/permissions/0/read", json!("("), "permission of user 'ops'"),
        ("/policies/0/definition", json!({"ha-mode": "all"}), "'ha-mode'"),
        ("/queues/0/durable", json!("yes"), "queue 'amq.gen-shared' in vhost 'shop': durable"),
        ("/queues/1/arguments/x-queue-type", json!("stream"), "'stream'"),
        ("/rabbit_version", json!([{}]), "'rabbit_version' is not a section"),
    ];
    for count in [1, faults.len()] {
        let mut file = file();
        faults[..count]
            .iter()
            .for_each(|(at, value, _)| *file.pointer_mut(at).unwrap() = value.clone());
        let (status, answer) = http.call("POST", PATH, file);
        assert_eq!(
            (status, answer["problems"].as_array().unwrap().len()),
            (400, count),
            "{answer}"
        );
        let problems = answer["problems"].to_string();
        assert!(faults[..count].iter().all(|(.., words)| problems.contains(words)), "{answer}");
        assert_eq!(http.get(PATH), before);
    }
}

#[test]
fn a_file_loads_at_start_up_and_its_users_take_the_place_of_guest() {
    let flags = ["--definitions", "definitions.json"];
    let mut broker = Broker::custom(|command, home| {
        fs::write(home.join(flags[1]), format!("\u{feff}{:#}", file())).unwrap();
        command.current_dir(home).args(flags)
    });
    let http = Http::user(&broker, "ops", "secret");
    assert_eq!(column(&http.get(PATH)["users"], "name"), json!(["ops"]));
    assert_eq!(http.call("PUT", "/api/queues/shop/audit", NO_BODY).0, 400);
    broker.stop();

    let changed =
        "{\"queues\": [\n\n{\"name\": \"audit\", \"vhost\": \"shop\", \"type\": \"classic\"}]}";
    fs::write(broker.home().join(flags[1]), changed).unwrap();
    let words = ["definitions.json", "line 3, queue 'audit' in vhost 'shop': inequivalent"];
    failure(leveret(broker.home()).current_dir(broker.home()).args(flags), 1, &words);
}
