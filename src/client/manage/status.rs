//! How the broker is doing, and who is connected.

use clap::{Args, Subcommand, ValueEnum};
use serde_json::Value;
use ureq::http::Method;

use super::{Action, Session, missing};
use crate::client::Context;
use crate::client::api::{Api, Path};
use crate::client::endpoint::Broker;
use crate::client::failure::{Kind, Result};
use crate::client::print::{Column, cell, field};
use crate::client::values::{self, items, text};

const OVERVIEW: &[Column] = &[
    ("Product", "product_name"),
    ("Version", "product_version"),
    ("Node", "node"),
    ("Connections", "object_totals.connections"),
    ("Channels", "object_totals.channels"),
    ("Consumers", "object_totals.consumers"),
    ("Exchanges", "object_totals.exchanges"),
    ("Queues", "object_totals.queues"),
    ("Ready", "queue_totals.messages_ready"),
    ("Unacknowledged", "queue_totals.messages_unacknowledged"),
    ("Published/s", "message_stats.publish_details.rate"),
    ("Delivered/s", "message_stats.deliver_get_details.rate"),
];

pub fn status(session: &Session) -> Result {
    let overview = session.api.get(&Path::new(&[session.root]))?;
    let fact = |(title, name): &Column| ((*title).to_owned(), cell(name, field(&overview, name)));
    let listener = |listener: &Value| {
        let [protocol, address, port] =
            ["protocol", "ip_address", "port"].map(|it| cell(it, &listener[it]));
        ("Listener".to_owned(), format!("{protocol} on {address}, port {port}"))
    };
    let facts = OVERVIEW.iter().map(fact).chain(items(&overview["listeners"]).iter().map(listener));
    session.context.printer.facts(&overview, facts.collect())
}

pub fn node(session: &Session) -> Result {
    session.context.printer.details(&session.api.get(&Path::new(&[session.root]))?[0])
}

pub fn whoami(session: &Session) -> Result {
    let user = session.api.get(&Path::new(&[session.root]))?;
    let tags = cell("tags", &user["tags"]);
    session.context.printer.result(&user, format_args!("{} ({tags})", text(&user["name"])))
}

#[derive(Args)]
#[command(after_help = "Exit status: 0 if the check passes, 7 if it fails, 5 if nothing answers.")]
pub struct Health {
    #[arg(default_value = "serving")]
    check: Check,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Check {
    /// The broker has started and is not stopping. This needs no login
    Serving,
    /// No alarm blocks publishers
    Alarms,
    /// The virtual host exists, and every shard answers
    Aliveness,
}

impl Health {
    pub fn run(self, context: &Context) -> Result {
        let (ca_file, timeout) = (context.options.ca_file.clone(), context.options.timeout);
        let anonymous = Broker { http: context.endpoint()?, login: None, ca_file, timeout };
        let (broker, path) = match self.check {
            Check::Serving => (anonymous, Path::health()),
            Check::Alarms => (context.broker()?, Path::new(&["health", "checks", "alarms"])),
            Check::Aliveness => {
                (context.broker()?, Path::new(&["aliveness-test", context.vhost()]))
            }
        };
        let checked = Api::new(broker)?.check(&path);
        let (passes, answer) = checked.map_err(|failure| match self.check {
            Check::Aliveness => missing(failure, format_args!("vhost '{}'", context.vhost())),
            _ => failure,
        })?;
        if passes {
            return context.printer.result(&answer, "ok");
        }
        if context.printer.is_json {
            // The verdict matters more than whether anything still reads the output.
            let _ = context.printer.result(&answer, "");
        }
        let cause = answer["reason"].as_str().or(answer["status"].as_str());
        Err(Kind::Unhealthy.because(cause.unwrap_or("unavailable")).during("the check failed"))
    }
}

#[derive(Subcommand)]
pub enum Connections {
    /// Show all about one connection
    Show {
        /// As in the list, such as '127.0.0.1:41234 -> 127.0.0.1:5672'
        #[arg(value_parser = values::name)]
        name: String,
    },
    /// Close a connection; its unacknowledged messages return to their queues
    Close {
        /// As in the list, such as '127.0.0.1:41234 -> 127.0.0.1:5672'
        #[arg(value_parser = values::name)]
        name: String,
    },
    /// Close all of a user's connections
    CloseUser {
        #[arg(value_parser = values::name)]
        user: String,
    },
}

impl Action for Connections {
    fn run(self, session: &Session) -> Result {
        let connection = |name: &str| session.thing("connection", name);
        let closing = match self {
            Self::Show { name } => return connection(&name).show(),
            Self::Close { name } => connection(&name),
            Self::CloseUser { user } => {
                session.thing_at(&["username", &user], format!("the connections of '{user}'"))
            }
        };
        closing.change(Method::DELETE, &closing.path(&[]), &Value::Null, "Closed")
    }
}
