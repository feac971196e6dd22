//! The subcommands that manage a broker through its HTTP API.

mod access;
pub mod definitions;
mod queues;
pub mod resources;
mod routing;
mod status;
mod vhosts;

use std::fmt::Display;

use clap::{Args, Subcommand};
use serde_json::Value;
use ureq::http::Method;

use self::resources::*;
use super::Context;
use super::api::{Api, Path};
use super::failure::{Failure, Kind, Result};
use super::listing::{ListOptions, Resource, without_hash};

#[derive(Subcommand)]
pub enum Command {
    /// Show a running broker's version, listeners, totals and rates
    Status,
    /// Show a running broker's use of memory, disk and open files, and its alarms
    #[command(alias = "nodes")]
    Node,
    /// Check a running broker, for probes and scripts
    Health(status::Health),
    /// Show who you are logged in as
    Whoami,
    /// List, declare, browse, purge and delete queues, and move their messages
    #[command(alias = "queue")]
    Queues(Group<queues::Queues>),
    /// List, declare and delete exchanges
    #[command(alias = "exchange")]
    Exchanges(Group<routing::Exchanges>),
    /// List, add and delete bindings
    #[command(alias = "binding")]
    Bindings(Group<routing::Bindings>),
    /// Show which queues a message would reach, and why
    Route(routing::Route),
    /// List and close connections
    #[command(alias = "connection")]
    Connections(Group<status::Connections>),
    /// List channels
    Channels(Group<OnlyList>),
    /// List consumers
    Consumers(Group<OnlyList>),
    /// List the shards and their load
    Shards(Group<OnlyList>),
    /// List, add and delete virtual hosts
    #[command(alias = "vhost")]
    Vhosts(Group<vhosts::Vhosts>),
    /// List, set and clear the limits of virtual hosts
    Limits(Group<vhosts::Limits>),
    /// List, set and delete policies
    #[command(alias = "policy")]
    Policies(Group<vhosts::Policies>),
    /// List, set and delete the policies that cap what tenants may ask for
    OperatorPolicies(Group<vhosts::Policies>),
    /// List, add, change and delete users
    #[command(alias = "user")]
    Users(Group<access::Users>),
    /// List, set and clear the limits of users
    UserLimits(Group<access::UserLimits>),
    /// List, set and clear what users may do in a virtual host
    Permissions(Group<access::Permissions>),
    /// List, set and clear which routing keys users may use on topic exchanges
    TopicPermissions(Group<access::TopicPermissions>),
    /// Export or import users, virtual hosts, queues and all else but messages
    #[command(subcommand, arg_required_else_help = false)]
    Definitions(definitions::Definitions),
}

impl Command {
    pub fn run(self, context: &Context) -> Result {
        let session = |plural| Session::open(plural, context);
        match self {
            Self::Status => status::status(&session("overview")?),
            Self::Node => status::node(&session("nodes")?),
            Self::Health(health) => health.run(context),
            Self::Whoami => status::whoami(&session("whoami")?),
            Self::Queues(group) => group.run(&QUEUES, context),
            Self::Exchanges(group) => group.run(&EXCHANGES, context),
            Self::Bindings(group) => group.run(&BINDINGS, context),
            Self::Route(route) => route.run(&session(EXCHANGES.plural)?),
            Self::Connections(group) => group.run(&CONNECTIONS, context),
            Self::Channels(group) => group.run(&CHANNELS, context),
            Self::Consumers(group) => group.run(&CONSUMERS, context),
            Self::Shards(group) => group.run(&SHARDS, context),
            Self::Vhosts(group) => group.run(&VHOSTS, context),
            Self::Limits(group) => group.run(&LIMITS, context),
            Self::Policies(group) => group.run(&POLICIES, context),
            Self::OperatorPolicies(group) => group.run(&OPERATOR_POLICIES, context),
            Self::UserLimits(group) => group.run(&USER_LIMITS, context),
            Self::Users(group) => group.run(&USERS, context),
            Self::Permissions(group) => group.run(&PERMISSIONS, context),
            Self::TopicPermissions(group) => group.run(&TOPIC_PERMISSIONS, context),
            Self::Definitions(definitions) => definitions.run(&session("definitions")?),
        }
    }
}

/// What can be done with one kind of thing, beyond listing it.
pub trait Action: Subcommand {
    fn run(self, session: &Session) -> Result;
}

// The subcommands for one kind of thing. With none, it is listed.
#[derive(Args)]
pub struct Group<A: Action> {
    #[command(subcommand)]
    verb: Option<Verb<A>>,

    #[command(flatten)]
    list: ListOptions,
}

#[derive(Subcommand)]
enum Verb<A: Action> {
    /// List them, which is the default
    #[command(alias = "ls")]
    List(ListOptions),
    #[command(flatten)]
    Other(A),
}

impl<A: Action> Group<A> {
    fn run(self, resource: &Resource, context: &Context) -> Result {
        if self.verb.is_some() && self.list != ListOptions::default() {
            return Err(Kind::Usage.because("the flags of a list go after `list`, and only there"));
        }
        let session = Session::open(resource.plural, context)?;
        match self.verb.unwrap_or(Verb::List(self.list)) {
            Verb::List(options) => resource
                .list(&options, &session.api, context)
                .map_err(|failure| missing(failure, format_args!("vhost '{}'", context.vhost()))),
            Verb::Other(action) => action.run(&session),
        }
    }
}

#[derive(Subcommand)]
pub enum OnlyList {}

impl Action for OnlyList {
    fn run(self, _: &Session) -> Result {
        match self {}
    }
}

pub struct Session<'a> {
    /// The first part of its paths.
    root: &'static str,
    api: Api,
    context: &'a Context,
}

impl<'a> Session<'a> {
    fn open(root: &'static str, context: &'a Context) -> Result<Self> {
        Ok(Self { root, api: Api::new(context.broker()?)?, context })
    }

    /// Something that belongs to the whole broker.
    fn thing(&self, noun: &str, name: &str) -> Thing<'_> {
        self.thing_at(&[name], format!("{noun} '{name}'"))
    }

    /// Something in the chosen virtual host.
    fn thing_in_vhost(&self, noun: &str, name: &str) -> Thing<'_> {
        let vhost = self.context.vhost();
        self.thing_at(&[vhost, name], format!("{noun} '{name}' in vhost '{vhost}'"))
    }

    fn thing_at(&self, parts: &[&str], title: String) -> Thing<'_> {
        let parts = [&self.root].into_iter().chain(parts).map(|&part| part.to_owned()).collect();
        Thing { session: self, parts, title }
    }
}

/// One thing that the API has a path for.
struct Thing<'a> {
    session: &'a Session<'a>,
    parts: Vec<String>,
    /// What a sentence calls it.
    title: String,
}

impl Thing<'_> {
    fn path(&self, below: &[&str]) -> Path {
        let parts = self.parts.iter().map(String::as_str).chain(below.iter().copied());
        Path::new(&parts.collect::<Vec<_>>())
    }

    fn send(&self, method: Method, path: &Path, body: &Value) -> Result<Value> {
        self.session.api.send(method, path, body).map_err(|failure| missing(failure, &self.title))
    }

    fn get(&self) -> Result<Value> {
        self.send(Method::GET, &self.path(&[]), &Value::Null)
    }

    fn show(&self) -> Result {
        self.session.context.printer.details(&without_hash(self.get()?))
    }

    /// Sends a change, and says that it is `done`.
    fn change(&self, method: Method, path: &Path, body: &Value, done: &str) -> Result {
        let answer = self.send(method, path, body)?;
        self.session.context.printer.result(&answer, format_args!("{done} {}.", self.title))
    }

    fn put(&self, body: Value, done: &str) -> Result {
        let Session { api, context, .. } = self.session;
        // What is missing then is not the thing itself, but what it belongs to.
        let answer = api.send(Method::PUT, &self.path(&[]), &body);
        let answer =
            answer.map_err(|it| missing(it, format_args!("vhost '{}'", context.vhost())))?;
        context.printer.result(&answer, format_args!("{done} {}.", self.title))
    }

    /// Like [`Self::put`], but leaves alone one that exists.
    fn add(&self, body: impl FnOnce() -> Result<Value>) -> Result {
        match self.session.api.find(&self.path(&[]))? {
            Some(_) => Err(Kind::Refused.because(format_args!("{} already exists", self.title))),
            None => self.put(body()?, "Added"),
        }
    }

    fn delete(&self) -> Result {
        self.change(Method::DELETE, &self.path(&[]), &Value::Null, "Deleted")
    }
}

/// Names what was not found, where the broker says only `Not Found` or the like of
/// `queue_not_found`.
fn missing(failure: Failure, title: impl Display) -> Failure {
    let (reason, title) = (failure.to_string(), title.to_string());
    let noun = reason.strip_suffix("_not_found").or((reason == "Not Found").then_some(""));
    match noun.filter(|_| failure.kind == Kind::NotFound) {
        Some(noun) if title.starts_with(noun) => failure.kind.because(format_args!("no {title}")),
        Some(noun) => failure.kind.because(format_args!("no such {}", noun.replace('_', " "))),
        None => failure,
    }
}
