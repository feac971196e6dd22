//! The source's definitions, and their import.

use std::collections::HashSet;

use serde_json::{Value, json};
use ureq::http::Method;

use super::at_source;
use super::report::Report;
use crate::client::api::{Api, Path};
use crate::client::failure::{Kind, Result};
use crate::client::manage::definitions::SECTIONS;
use crate::client::values::{items, text};

pub struct Definitions(Value);

/// The source's version of the user who runs the migration at the target. It goes in last,
/// since it may end that login.
pub struct OwnUser(Value);

impl Definitions {
    /// With a `vhost`, only what belongs to that.
    pub fn fetch(source: &Api, vhost: Option<&str>, report: &mut Report) -> Result<Self> {
        let mut definitions = Self(source.get(&Path::new(&["definitions"])).map_err(at_source)?);
        if !definitions.0["queues"].is_array() {
            return Err(at_source(Kind::Other.because("the answer holds no definitions")));
        }
        if let Some(vhost) = vhost {
            definitions.narrow(vhost)?;
        }
        definitions.leave_out_streams(report);
        Ok(definitions)
    }

    pub fn queues(&self) -> &[Value] {
        items(&self.0["queues"])
    }

    /// No request takes the messages out of a delayed exchange.
    pub fn note_delays(&self, report: &mut Report) {
        for delayed in
            items(&self.0["exchanges"]).iter().filter(|it| it["type"] == "x-delayed-message")
        {
            let (vhost, name) = (text(&delayed["vhost"]), text(&delayed["name"]));
            report.notes.push(format!(
                "Any messages that wait in exchange '{name}' in vhost '{vhost}' stay at the source; \
                 run this again once they are due."
            ));
        }
    }

    /// Imports all but the user whom `target` is logged in as.
    pub fn import(mut self, target: &Api, report: &mut Report) -> Result<Option<OwnUser>> {
        report.definitions = Some(self.0.clone());
        let login = target.broker.login.as_ref().map(|login| login.user.as_str());
        let own_user = self.remove("users", |user| user["name"].as_str() == login).pop();
        send(target, &self.0, report.is_dry_run).map_err(|failure| match failure.kind {
            Kind::Refused => failure.with_advice(
                "remove those at the source; or export its definitions, edit and import them, \
                 and then run this with --skip-definitions",
            ),
            _ => failure,
        })?;
        Ok(own_user.map(OwnUser))
    }

    fn narrow(&mut self, vhost: &str) -> Result {
        self.remove("vhosts", |it| it["name"] != vhost);
        if items(&self.0["vhosts"]).is_empty() {
            return Err(at_source(Kind::NotFound.because(format_args!("no vhost '{vhost}'"))));
        }
        for (section, _) in SECTIONS {
            self.remove(section, |it| it["vhost"].as_str().is_some_and(|other| other != vhost));
        }
        let admitted = items(&self.0["permissions"]).iter().map(|it| it["user"].clone());
        let admitted: HashSet<_> = admitted.collect();
        self.remove("users", |user| !admitted.contains(&user["name"]));
        self.remove("topic_permissions", |it| !admitted.contains(&it["user"]));
        self.remove("global_parameters", |_| true);
        Ok(())
    }

    /// A stream is read and never emptied, so no queue here can stand in for one.
    fn leave_out_streams(&mut self, report: &mut Report) {
        let is_stream =
            |it: &Value| it["type"] == "stream" || it["arguments"]["x-queue-type"] == "stream";
        let mut streams = HashSet::new();
        for stream in self.remove("queues", is_stream) {
            let (vhost, name) = (text(&stream["vhost"]), text(&stream["name"]));
            report.left_behind.push(format!(
                "stream '{name}' in vhost '{vhost}', with its bindings: Leveret has no streams"
            ));
            streams.insert([stream["vhost"].clone(), stream["name"].clone()]);
        }
        self.remove("bindings", |it| {
            it["destination_type"] == "queue"
                && streams.contains(&[it["vhost"].clone(), it["destination"].clone()])
        });
        for policy in self.remove("policies", |it| it["apply-to"] == "streams") {
            let (vhost, name) = (text(&policy["vhost"]), text(&policy["name"]));
            report
                .left_behind
                .push(format!("policy '{name}' in vhost '{vhost}': it is for streams"));
        }
    }

    fn remove(&mut self, section: &str, is_unwanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        let list = self.0.get_mut(section).and_then(Value::as_array_mut);
        list.map_or_else(Vec::new, |list| list.extract_if(.., |item| is_unwanted(item)).collect())
    }
}

impl OwnUser {
    pub fn import(self, target: &Api, report: &mut Report) -> Result {
        let name = text(&self.0["name"]);
        send(target, &json!({"users": [self.0]}), report.is_dry_run)
            .map_err(|failure| failure.during(format_args!("cannot copy user '{name}'")))?;
        let has = if report.is_dry_run { "would get" } else { "now has" };
        report
            .notes
            .push(format!("Your login here, '{name}', {has} the source's password and tags."));
        Ok(())
    }
}

fn send(target: &Api, definitions: &Value, is_dry_run: bool) -> Result {
    let path = Path::new(&["definitions"]).with("dry_run", is_dry_run.then_some(true));
    target.send(Method::POST, &path, definitions).map(drop)
}
