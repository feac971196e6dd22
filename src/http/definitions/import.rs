//! Turns a definitions file into one batch of edits, or into a list of all that is wrong with it.
//!
//! Items stay text until their turn, so a large file takes little more memory than its edits.

use std::collections::BTreeMap;

use leveret_shards::topology::{Binding, Destination, Edit, PolicyKind, Request, Topology};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::access::Access;
use crate::http::declaring::DeclarationFields;
use crate::http::editing::Flag;
use crate::http::error::{ApiError, Result};
use crate::http::json::{self, JsonTable};
use crate::http::parameters::{self, Parameter, Place};
use crate::http::policies::PolicyFields;
use crate::http::vet::vet;
use crate::http::vhosts::VhostFields;

const MAX_PROBLEMS: usize = 1000;
const USER_SECTIONS: [&str; 3] = ["users", "permissions", "topic_permissions"];

/// Reads one item.
type Reader = fn(&Import, &RawValue) -> Result<Vec<Edit>>;

/// Each section after those that it refers to, with the word for one of its items.
const SECTIONS: [(&str, &str, Reader); 7] = [
    ("vhosts", "vhost", |import, item| import.vhost(item)),
    ("global_parameters", "global parameter", |import, item| import.global_parameter(item)),
    ("parameters", "parameter", |import, item| import.parameter(item)),
    ("policies", "policy", |import, item| import.policy(item)),
    ("queues", "queue", |import, item| import.queue(item)),
    ("exchanges", "exchange", |import, item| import.exchange(item)),
    ("bindings", "binding", |import, item| import.binding(item)),
];

pub(super) struct Import<'a> {
    pub topology: &'a Topology,
    pub access: &'a Access,
    /// Where everything goes, whatever virtual host it names.
    pub vhost: Option<&'a str>,
    pub is_dry_run: bool,
}

/// What a problem is about.
#[derive(Clone)]
enum Source<'a> {
    Item { kind: &'static str, text: &'a RawValue },
    Named(String),
    File,
}

#[derive(Default)]
struct Plan<'a> {
    edits: Vec<(Source<'a>, Edit)>,
    problems: Vec<(Source<'a>, String)>,
}

impl Import<'_> {
    /// Makes all of the changes or none. It blocks.
    pub fn run(&self, bytes: &[u8]) -> Result<(), Vec<String>> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let sections = serde_json::from_slice(bytes);
        let sections = sections.map_err(|error| vec![format!("not a JSON object: {error}")])?;
        let Plan { mut edits, mut problems } = self.plan(sections);
        // A virtual host may have more queues than its limit would now let it declare.
        edits.sort_by_key(|(_, edit)| matches!(edit, Edit::SetLimit { value: Some(_), .. }));
        let (sources, edits): (Vec<_>, Vec<_>) = edits.into_iter().unzip();
        let refused = if problems.is_empty() && !self.is_dry_run {
            self.access.apply(edits).err().unwrap_or_default()
        } else {
            self.topology.check(edits)
        };
        let source = |index: usize| sources.get(index).cloned().unwrap_or(Source::File);
        problems.extend(refused.into_iter().map(|it| (source(it.index), it.refusal.text)));
        if problems.is_empty() { Ok(()) } else { Err(describe(problems, bytes)) }
    }

    fn plan<'a>(&self, mut sections: BTreeMap<String, &'a RawValue>) -> Plan<'a> {
        let mut plan = Plan::default();
        let is_single = sections.get("rabbitmq_definition_format");
        if is_single.is_some_and(|it| it.get() == r#""single_virtual_host""#)
            && self.vhost.is_none()
        {
            plan.refuse("these are the definitions of one virtual host; import them into one");
            return plan;
        }
        for (name, kind, read) in SECTIONS {
            for text in plan.items(name, sections.remove(name)) {
                match vetted(text).and_then(|text| read(self, text)) {
                    Ok(edits) => {
                        plan.edits
                            .extend(edits.into_iter().map(|it| (Source::Item { kind, text }, it)));
                    }
                    Err(_) if plan.problems.len() > MAX_PROBLEMS => return plan,
                    Err(error) => plan.problems.push((Source::Item { kind, text }, error.reason)),
                }
            }
        }
        self.plan_users(&mut plan, &mut sections);
        // The rest describes the file, unless it is a list of things that would be lost.
        for (name, text) in sections {
            if serde_json::from_str::<Vec<&RawValue>>(text.get()).is_ok_and(|it| !it.is_empty()) {
                plan.refuse(format!("'{name}' is not a section that can be imported"));
            }
        }
        plan
    }

    fn plan_users<'a>(&self, plan: &mut Plan<'a>, sections: &mut BTreeMap<String, &'a RawValue>) {
        let mut file = Value::Null;
        for name in USER_SECTIONS {
            let items = plan.items(name, sections.remove(name));
            match items.iter().map(|text| json::parse::<Value>(text.get().as_bytes())).collect() {
                Ok(_) if self.vhost.is_some() && !items.is_empty() => {
                    plan.refuse(format!("'{name}' cannot be imported into one virtual host"));
                }
                Ok(items) => file[name] = items,
                Err(error) => plan.refuse(format!("'{name}': {}", without_place(error).reason)),
            }
        }
        let (edits, problems) = self.access.import(&file);
        plan.edits.extend(edits.into_iter().map(|(label, edit)| (Source::Named(label), edit)));
        problems.into_iter().for_each(|problem| plan.refuse(problem));
    }

    fn vhost(&self, item: &RawValue) -> Result<Vec<Edit>> {
        #[derive(Deserialize)]
        struct Item {
            name: String,
            limits: Option<Value>,
        }
        self.check_whole()?;
        let Item { name, limits } = parse(item)?;
        let old = self.topology.vhost(&name);
        let mut edits = vec![parse::<VhostFields>(item)?.into_edit(name.clone(), old.as_deref())?];
        if let Some(limits) = limits.filter(|it| it.as_array().is_none_or(|it| !it.is_empty())) {
            let component = parameters::LIMITS.into();
            edits.extend(
                Place { component, vhost: name, name: "limits".into() }.into_edits(&limits)?,
            );
        }
        Ok(edits)
    }

    fn global_parameter(&self, item: &RawValue) -> Result<Vec<Edit>> {
        self.check_whole()?;
        match parse::<Name>(item)?.name {
            // It identifies the broker that the file came from.
            name if name == "internal_cluster_id" => Ok(Vec::new()),
            name => Ok(vec![parameters::global_edit(name, &parse::<Parameter>(item)?.value)?]),
        }
    }

    fn parameter(&self, item: &RawValue) -> Result<Vec<Edit>> {
        let (vhost, _) = self.place(item)?;
        Place { vhost, ..parse(item)? }.into_edits(&parse::<Parameter>(item)?.value)
    }

    fn policy(&self, item: &RawValue) -> Result<Vec<Edit>> {
        let (vhost, name) = self.place(item)?;
        Ok(vec![parse::<PolicyFields>(item)?.into_edit(vhost, PolicyKind::Regular, name)?])
    }

    fn queue(&self, item: &RawValue) -> Result<Vec<Edit>> {
        let (vhost, name) = self.place(item)?;
        let request = Request::DeclareQueue(declaration(item)?.into_queue(name)?);
        Ok(vec![Edit::Request { vhost, request }])
    }

    fn exchange(&self, item: &RawValue) -> Result<Vec<Edit>> {
        let (vhost, name) = self.place(item)?;
        let request = Request::DeclareExchange(declaration(item)?.into_exchange(name)?);
        Ok(vec![Edit::Request { vhost, request }])
    }

    fn binding(&self, item: &RawValue) -> Result<Vec<Edit>> {
        let fields: BindingFields = parse(item)?;
        let destination = match fields.destination_type {
            DestinationType::Queue => Destination::Queue(fields.destination),
            DestinationType::Exchange => Destination::Exchange(fields.destination),
        };
        let (key, arguments) = (fields.routing_key, fields.arguments.0);
        let request = Request::Bind(Binding { source: fields.source, destination, key, arguments });
        Ok(vec![Edit::Request { vhost: self.target(fields.vhost)?, request }])
    }

    /// An item's virtual host and name.
    fn place(&self, item: &RawValue) -> Result<(String, String)> {
        let Name { vhost, name } = parse(item)?;
        Ok((self.target(vhost)?, name))
    }

    fn target(&self, named: Option<String>) -> Result<String> {
        let vhost = self.vhost.map(String::from).or(named);
        vhost.ok_or_else(|| ApiError::bad_request("missing field `vhost`"))
    }

    fn check_whole(&self) -> Result<()> {
        let refusal = || ApiError::bad_request("it cannot be imported into one virtual host");
        self.vhost.map_or(Ok(()), |_| Err(refusal()))
    }
}

impl<'a> Plan<'a> {
    fn refuse(&mut self, problem: impl Into<String>) {
        self.problems.push((Source::File, problem.into()));
    }

    fn items(&mut self, name: &str, section: Option<&'a RawValue>) -> Vec<&'a RawValue> {
        let items = serde_json::from_str::<Option<_>>(section.map_or("null", RawValue::get));
        items
            .map_err(|_| self.refuse(format!("'{name}' must be a list")))
            .ok()
            .flatten()
            .unwrap_or_default()
    }
}

#[derive(Deserialize)]
struct Name {
    vhost: Option<String>,
    name: String,
}

#[derive(Deserialize)]
struct BindingFields {
    vhost: Option<String>,
    source: String,
    destination: String,
    destination_type: DestinationType,
    #[serde(default)]
    routing_key: String,
    #[serde(default)]
    arguments: JsonTable,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum DestinationType {
    Queue,
    Exchange,
}

/// What a file defines is meant to last, unless it says otherwise.
fn declaration(item: &RawValue) -> Result<DeclarationFields> {
    let mut fields: DeclarationFields = parse(item)?;
    fields.durable.get_or_insert(Flag(true));
    Ok(fields)
}

fn vetted(item: &RawValue) -> Result<&RawValue> {
    if !item.get().starts_with('{') {
        return Err(ApiError::bad_request("it must be an object"));
    }
    vet(item.get().as_bytes()).map_err(|error| without_place(ApiError::bad_request(error)))?;
    Ok(item)
}

/// For an item that has been [`vetted`].
fn parse<T: DeserializeOwned>(item: &RawValue) -> Result<T> {
    json::parse_vetted(item.get().as_bytes()).map_err(without_place)
}

/// The line and column would count from the start of the item.
fn without_place(error: ApiError) -> ApiError {
    ApiError::bad_request(error.reason.rsplit_once(" at line ").map_or(&*error.reason, |it| it.0))
}

/// In the order of the file, each with what it is about, and its line if the file has several.
fn describe(mut problems: Vec<(Source, String)>, file: &[u8]) -> Vec<String> {
    let offset = |source: &Source| match source {
        Source::Item { text, .. } => text.get().as_ptr().addr() - file.as_ptr().addr(),
        _ => 0,
    };
    let has_more = problems.len() > MAX_PROBLEMS;
    problems.truncate(MAX_PROBLEMS);
    problems.sort_by_key(|(source, _)| offset(source));
    let (mut line, mut counted, has_lines) = (1, 0, file.trim_ascii().contains(&b'\n'));
    let sentence = |(source, problem): (Source, String)| match &source {
        Source::Item { kind, text } if !has_lines => format!("{kind}{}: {problem}", label(text)),
        Source::Item { kind, text } => {
            line += file[counted..offset(&source)].iter().filter(|byte| **byte == b'\n').count();
            counted = offset(&source);
            format!("line {line}, {kind}{}: {problem}", label(text))
        }
        Source::Named(label) => format!("{label}: {problem}"),
        Source::File => problem,
    };
    let more = has_more.then(|| format!("there are more problems than these {MAX_PROBLEMS}"));
    problems.into_iter().map(sentence).chain(more).collect()
}

fn label(item: &RawValue) -> String {
    let item: Value = json::parse(item.get().as_bytes()).unwrap_or_default();
    let parts = [("name", ""), ("source", " from"), ("destination", " to"), ("vhost", " in vhost")];
    let part = |(field, lead): (&str, &str)| Some(format!("{lead} '{}'", item[field].as_str()?));
    parts.into_iter().filter_map(part).collect()
}
