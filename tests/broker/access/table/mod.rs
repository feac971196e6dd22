//! Every operation of all three interfaces: with just what it needs, without each part of that,
//! and from another virtual host. What is refused must change nothing.
//!
//! Needs are words such as `read:q`, `topic-write:k` (on the exchange `t`) or `tag:monitoring`.

mod amqp091;
mod amqp10;
mod http;

use serde_json::Value;

use super::site::*;
use crate::support::encode::*;
use crate::support::*;

/// Of [`PASSWORD`], with SHA-256.
const QUICK_HASH: &str = "c2FsdIyyWMB+uHGUO0rQ51SlArX8Ojiddf78kbTgEHeOzKAY";
const RIGHTS: [&str; 5] = ["configure", "write", "read", "topic-write", "topic-read"];

type Need<'a> = (&'a str, &'a str);

fn parse(needs: &str) -> Vec<Need<'_>> {
    needs.split_whitespace().map(|need| need.split_once(':').unwrap()).collect()
}

/// `v` holds the queues `q`, with a message, and `p`, which `bob` consumes, and the exchanges `x`,
/// `y` and `t`. The user under test is `ann`.
struct Bench {
    bob: Wire,
    site: Site,
}

impl Bench {
    fn start() -> Self {
        let site = Site::start();
        Self { bob: Self::furnish(&site), site }
    }

    fn reset(&mut self) {
        for vhost in ["v", "other"] {
            self.site.admin.call(
                "DELETE",
                &format!("/api/vhosts/{vhost}/deletion/protection"),
                Null,
            );
            self.site.admin.call("DELETE", &format!("/api/vhosts/{vhost}"), Null);
        }
        self.bob = Self::furnish(&self.site);
    }

    fn furnish(site: &Site) -> Wire {
        let all = |user, vhost| json!({"user": user, "vhost": vhost, "configure": ".*", "write": ".*", "read": ".*"});
        let queue = |name| json!({"vhost": "v", "name": name, "durable": true});
        let exchange =
            |name, kind| json!({"vhost": "v", "name": name, "type": kind, "durable": true});
        let binding = |source, kind, name| json!({"vhost": "v", "source": source, "destination_type": kind, "destination": name, "routing_key": "k"});
        let policy = json!({"vhost": "v", "name": "rule", "pattern": "^none$", "definition": {"max-length": 1}});
        let definitions = json!({
            "vhosts": [{"name": "v"}, {"name": "other"}],
            "users": [{"name": "bob", "password_hash": QUICK_HASH, "tags": "", "limits": {"max-channels": 99}}],
            "permissions": [all("guest", "v"), all("bob", "v"), all("ann", "v"), all("ann", "other")],
            "topic_permissions": [{"user": "bob", "vhost": "v", "exchange": "t", "write": "", "read": ""}],
            "queues": [queue("q"), queue("p")],
            "exchanges": [exchange("x", "direct"), exchange("y", "direct"), exchange("t", "topic")],
            "bindings": [binding("x", "queue", "q"), binding("x", "exchange", "y"), binding("t", "queue", "q")],
            "policies": [policy],
            "parameters": [
                {"vhost": "v", "component": "operator_policy", "name": "rule", "value": policy},
                {"vhost": "v", "component": "vhost-limits", "name": "limits", "value": {"max-queues": 99}},
            ],
            "global_parameters": [{"name": "note", "value": 1}],
        });
        site.admin.ok("POST", "/api/definitions", definitions);
        let mut bob = site.wire("bob");
        bob.fill(to_queue("q"), 0..1);
        bob.consume("p");
        bob
    }

    /// All but what is in `other`. It fails if a message has reached `p`.
    fn state(&mut self) -> (Value, Value, u64) {
        let mut definitions = self.site.admin.get("/api/definitions");
        for part in
            definitions.as_object_mut().unwrap().values_mut().filter_map(Value::as_array_mut)
        {
            part.retain(|item| item["vhost"] != "other");
        }
        self.bob.call::<amq_protocol::protocol::queue::DeclareOk>(1, passive_queue("p"));
        (definitions, self.site.admin.get("/api/bindings/v"), self.bob.depth("q"))
    }

    #[track_caller]
    fn unchanged_by<T>(&mut self, what: &str, attempt: impl FnOnce(&Site) -> T) -> T {
        let before = self.state();
        let outcome = attempt(&self.site);
        assert_eq!(self.state(), before, "{what}");
        outcome
    }

    fn grant(&self, pattern: impl Fn(&str) -> String) {
        let [configure, write, read, topic_write, topic_read] = RIGHTS.map(pattern);
        self.site.grant("ann", "v", [&configure, &write, &read]);
        self.site.grant_topic("ann", "t", [&topic_write, &topic_read]);
    }

    fn grant_only(&self, needs: &[Need]) {
        self.grant(|right| {
            let names = needs.iter().filter(|need| need.0 == right);
            names.map(|need| format!("^{}$", need.1)).collect::<Vec<_>>().join("|")
        });
    }

    /// Returns the words that the refusal must have.
    fn grant_all_but(&self, (lacking, name): Need) -> String {
        self.grant(|right| if right == lacking { format!("^(?!{name}$)") } else { ".*".into() });
        match lacking.strip_prefix("topic-") {
            Some(right) => format!("{right} access to topic '{name}'"),
            None => format!("{lacking} access to"),
        }
    }

    /// `attempt` connects as `ann` to the virtual host that it is given.
    fn try_over_amqp(
        &mut self,
        what: &str,
        needs: &str,
        attempt: impl Fn(&Site, &str) -> Result<(), String>,
    ) {
        println!("trying {what}");
        let needs = parse(needs);
        self.site.delete("permissions/v/ann");
        let outcome = self.unchanged_by(what, |site| attempt(site, "v"));
        assert_refused(outcome, "access to vhost 'v' refused for user 'ann'");
        // There it may work or not, but on other things.
        let _ = self.unchanged_by(what, |site| attempt(site, "other"));
        for &need in &needs {
            let words = self.grant_all_but(need);
            assert_refused(self.unchanged_by(what, |site| attempt(site, "v")), &words);
        }
        self.grant_only(&needs);
        assert_eq!(attempt(&self.site, "v"), Ok(()), "{what}");
        self.reset();
    }
}
