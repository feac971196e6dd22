//! Exchanges, bindings and the route tester.

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use ureq::http::Method;

use super::queues::declaration;
use super::{Action, Session, Thing};
use crate::client::failure::{Kind, Result};
use crate::client::print::{self, escape};
use crate::client::values::{self, Field, items, text};

#[derive(Args)]
#[group(skip)]
pub struct Exchange {
    /// The exchange's name
    #[arg(value_parser = values::exchange)]
    exchange: String,
}

impl Exchange {
    fn find<'a>(&self, session: &'a Session) -> Thing<'a> {
        session.thing_in_vhost("exchange", &self.exchange)
    }
}

#[derive(Subcommand)]
pub enum Exchanges {
    /// Show all about one exchange
    Show(Exchange),
    /// Create a durable exchange, unless the same one exists
    Declare {
        #[command(flatten)]
        exchange: Exchange,
        /// direct, fanout, topic, headers, x-consistent-hash or x-delayed-message
        #[arg(long = "type", value_name = "TYPE", default_value = "direct")]
        kind: String,
        /// Let it vanish when the broker stops
        #[arg(long)]
        transient: bool,
        /// Delete it when its last binding goes
        #[arg(long)]
        auto_delete: bool,
        /// Let only other exchanges send to it
        #[arg(long)]
        internal: bool,
        /// An argument, such as alternate-exchange=lost. A value is JSON, or else text
        #[arg(long = "arg", value_name = "KEY=VALUE", value_parser = values::field)]
        arguments: Vec<Field>,
    },
    /// Delete an exchange and its bindings
    Delete {
        #[command(flatten)]
        exchange: Exchange,
        /// Refuse if anything is bound to it
        #[arg(long)]
        if_unused: bool,
    },
}

impl Action for Exchanges {
    fn run(self, session: &Session) -> Result {
        match self {
            Self::Show(exchange) => exchange.find(session).show(),
            Self::Declare { exchange, kind, transient, auto_delete, internal, arguments } => {
                let mut body = declaration(transient, auto_delete, arguments);
                (body["type"], body["internal"]) = (kind.into(), internal.into());
                exchange.find(session).put(body, "Declared")
            }
            Self::Delete { exchange, if_unused } => {
                let exchange = exchange.find(session);
                let path = exchange.path(&[]).with("if-unused", if_unused.then_some(true));
                exchange.change(Method::DELETE, &path, &Value::Null, "Deleted")
            }
        }
    }
}

#[derive(Subcommand)]
pub enum Bindings {
    /// Bind a queue, or another exchange, to an exchange
    Add(Binding),
    /// Delete the binding that has this key and these arguments
    Delete(Binding),
}

#[derive(Args)]
pub struct Binding {
    /// The exchange that messages come from
    #[arg(value_parser = values::exchange)]
    source: String,
    /// The queue that they go to
    #[arg(value_parser = values::name)]
    destination: String,
    /// The destination is an exchange
    #[arg(long)]
    to_exchange: bool,
    /// The routing key or topic pattern
    #[arg(long, short, default_value = "", hide_default_value = true)]
    key: String,
    /// An argument, such as x-match=all. A value is JSON, or else text
    #[arg(long = "arg", value_name = "KEY=VALUE", value_parser = values::field)]
    arguments: Vec<Field>,
}

impl Action for Bindings {
    fn run(self, session: &Session) -> Result {
        let is_new = matches!(self, Self::Add(_));
        let (Self::Add(binding) | Self::Delete(binding)) = self;
        let Binding { source, destination, to_exchange, key, arguments } = binding;
        let (letter, noun) = if to_exchange { ("e", "exchange") } else { ("q", "queue") };
        let (vhost, arguments) = (session.context.vhost(), values::object(arguments));
        let between = session.thing_at(
            &[vhost, "e", &source, letter, &destination],
            format!("binding of {noun} '{destination}' to exchange '{source}' with key '{key}' in vhost '{vhost}'"),
        );
        if is_new {
            let body = json!({"routing_key": key, "arguments": arguments});
            return between.change(Method::POST, &between.path(&[]), &body, "Added a");
        }
        // Only the broker knows the name that it has made from the key and the arguments.
        let all = between.get()?;
        let is_meant = |it: &&Value| it["routing_key"] == key && it["arguments"] == arguments;
        let found = items(&all).iter().find(is_meant).ok_or_else(|| {
            Kind::NotFound.because(format_args!("no {}, and with these arguments", between.title))
        })?;
        let path = between.path(&[text(&found["properties_key"])]);
        between.change(Method::DELETE, &path, &Value::Null, "Deleted the")
    }
}

#[derive(Args)]
#[command(after_help = "Nothing is sent. Exit status: 0 if it would reach a queue, 6 if not.")]
pub struct Route {
    #[command(flatten)]
    exchange: Exchange,
    /// The message's routing key
    #[arg(default_value = "", hide_default_value = true)]
    key: String,
    /// One of its headers. A value is JSON, or else text
    #[arg(long = "header", short = 'H', value_name = "KEY=VALUE", value_parser = values::field)]
    headers: Vec<Field>,
}

impl Route {
    pub fn run(self, session: &Session) -> Result {
        let exchange = self.exchange.find(session);
        let request = json!({"routing_key": self.key, "headers": values::object(self.headers)});
        let answer = exchange.send(Method::POST, &exchange.path(&["route"]), &request)?;
        let printed = match session.context.printer {
            printer if printer.is_json => printer.result(&answer, ""),
            _ => print::write(explanation(&answer)),
        };
        if items(&answer["queues"]).is_empty() {
            return Err(Kind::Refused.because("the message would reach no queue"));
        }
        printed
    }
}

fn explanation(answer: &Value) -> String {
    let section = |title: String, steps: &Value| {
        let step = |step: &Value| {
            let [from, to, why] = ["source", "destination", "reason"].map(|it| text(&step[it]));
            escape(format!("  '{from}' -> '{to}': {why}")) + "\n"
        };
        escape(title) + "\n" + &items(steps).iter().map(step).collect::<String>()
    };
    let reached =
        |queue: &Value| section(format!("Reaches '{}'", text(&queue["name"])), &queue["path"]);
    let missed = Some(&answer["missed"]).filter(|steps| !items(steps).is_empty());
    let missed = missed.map(|steps| section("Does not match".to_owned(), steps));
    items(&answer["queues"]).iter().map(reached).chain(missed).collect()
}
