//! Queues, and the messages in them.

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{ArgGroup, Args, Subcommand};
use serde_json::{Value, json};
use ureq::http::Method;

use super::{Action, Session, Thing};
use crate::client::failure::{Kind, Result};
use crate::client::print::{Column, counted, escape};
use crate::client::values::{self, Field, items, text};

const BROWSE_PAGE_MESSAGES: usize = 100;
/// How much of a body a table shows while browsing.
const PREVIEW_BYTES: usize = 100;
const MESSAGE_COLUMNS: &[Column] = &[
    ("id", "id"),
    ("state", "state"),
    ("exchange", "exchange"),
    ("key", "routing_key"),
    ("redelivered", "redelivered"),
    ("size", "payload_bytes"),
    ("body", "payload"),
];

#[derive(Args)]
#[group(skip)]
pub struct Queue {
    /// The queue's name
    #[arg(value_parser = values::name)]
    queue: String,
}

#[derive(Subcommand)]
pub enum Queues {
    /// Show all about one queue
    Show(Queue),
    /// Create a durable queue, unless the same one exists
    Declare {
        #[command(flatten)]
        queue: Queue,
        /// Let it vanish when the broker stops
        #[arg(long)]
        transient: bool,
        /// Delete it when its last consumer goes
        #[arg(long)]
        auto_delete: bool,
        /// An argument, such as x-max-length=1000. A value is JSON, or else text
        #[arg(long = "arg", value_name = "KEY=VALUE", value_parser = values::field)]
        arguments: Vec<Field>,
    },
    /// Delete a queue and its messages
    Delete {
        #[command(flatten)]
        queue: Queue,
        /// Refuse if it has messages
        #[arg(long)]
        if_empty: bool,
        /// Refuse if it has consumers
        #[arg(long)]
        if_unused: bool,
    },
    /// Delete the messages that wait in a queue
    Purge(Queue),
    /// Look at a queue's messages, or search them, and change nothing
    Browse {
        #[command(flatten)]
        queue: Queue,
        /// Show only messages that hold this text
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        /// Show at most this many
        #[arg(long, value_name = "N", default_value = "20")]
        count: usize,
        /// Start after the message with this id
        #[arg(long, value_name = "ID")]
        after: Option<String>,
    },
    /// Take messages from the front, and put them back marked as redelivered
    Get {
        #[command(flatten)]
        queue: Queue,
        /// Take at most this many
        #[arg(long, value_name = "N", default_value = "1")]
        count: u32,
        /// Do not put them back. They are gone before they are printed, unlike with `consume`
        #[arg(long)]
        remove: bool,
    },
    /// Move messages to another queue, or through an exchange
    #[command(group = ArgGroup::new("to").required(true))]
    Move {
        #[command(flatten)]
        queue: Queue,
        /// The queue to move them to
        #[arg(long, group = "to", value_name = "QUEUE", value_parser = values::name)]
        to_queue: Option<String>,
        /// The exchange to publish them to
        #[arg(long, group = "to", value_name = "EXCHANGE")]
        to_exchange: Option<String>,
        /// The routing key to publish them with [default: their own]
        #[arg(long, short, conflicts_with = "to_queue")]
        key: Option<String>,
        #[command(flatten)]
        choice: Choice,
    },
    /// Move dead letters back to the queues that they died in
    Replay {
        #[command(flatten)]
        queue: Queue,
        #[command(flatten)]
        choice: Choice,
    },
    /// Move a queue to another shard, while it is in use
    SetShard {
        #[command(flatten)]
        queue: Queue,
        /// As `leveret shards` numbers them
        shard: u16,
    },
}

#[derive(Args)]
#[group(skip)]
pub struct Choice {
    /// Move at most this many [default: all]
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Move only messages that hold this text
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Move only the messages with these ids, which `browse` shows
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    ids: Option<Vec<String>>,
}

impl Action for Queues {
    fn run(self, session: &Session) -> Result {
        let find = |Queue { queue }| session.thing_in_vhost("queue", &queue);
        match self {
            Self::Show(queue) => find(queue).show(),
            Self::Declare { queue, transient, auto_delete, arguments } => {
                find(queue).put(declaration(transient, auto_delete, arguments), "Declared")
            }
            Self::Delete { queue, if_empty, if_unused } => {
                let queue = find(queue);
                let path = queue.path(&[]).with("if-empty", if_empty.then_some(true));
                let path = path.with("if-unused", if_unused.then_some(true));
                queue.change(Method::DELETE, &path, &Value::Null, "Deleted")
            }
            Self::Purge(queue) => {
                let queue = find(queue);
                queue.change(Method::DELETE, &queue.path(&["contents"]), &Value::Null, "Purged")
            }
            Self::Browse { queue, search, count, after } => {
                browse(&find(queue), search, count, after)
            }
            Self::Get { queue, count, remove } => get(&find(queue), count, remove),
            Self::Move { queue, to_queue, to_exchange, key, choice } => {
                let to = json!({"queue": to_queue, "exchange": to_exchange, "routing_key": key});
                move_messages(&find(queue), to, choice)
            }
            Self::Replay { queue, choice } => {
                move_messages(&find(queue), json!({"replay": true}), choice)
            }
            Self::SetShard { queue, shard } => {
                let (queue, done) = (find(queue), format!("Shard {shard} now has"));
                queue.change(Method::PUT, &queue.path(&["shard"]), &json!({"shard": shard}), &done)
            }
        }
    }
}

/// What queues and exchanges are both declared with.
pub fn declaration(transient: bool, auto_delete: bool, arguments: Vec<Field>) -> Value {
    json!({"durable": !transient, "auto_delete": auto_delete, "arguments": values::object(arguments)})
}

fn browse(
    queue: &Thing,
    search: Option<String>,
    count: usize,
    mut after: Option<String>,
) -> Result {
    let printer = queue.session.context.printer;
    let path = queue.path(&["messages"]).with("search", search);
    let path = path.with("truncate", (!printer.is_json).then_some(PREVIEW_BYTES));
    let mut table = printer.table("messages", MESSAGE_COLUMNS);
    while table.rows < count {
        let wanted = BROWSE_PAGE_MESSAGES.min(count - table.rows);
        let path = path.clone().with("count", Some(wanted)).with("after", after);
        let page = queue.send(Method::GET, &path, &Value::Null)?;
        table.add(&readable(&page["items"], printer.is_json))?;
        after = page["next"].as_str().map(str::to_owned);
        if after.is_none() {
            break;
        }
    }
    table.finish()
}

fn get(queue: &Thing, count: u32, remove: bool) -> Result {
    let mode = if remove { "ack_requeue_false" } else { "ack_requeue_true" };
    let request = json!({"count": count, "ackmode": mode, "encoding": "auto"});
    let messages = queue.send(Method::POST, &queue.path(&["get"]), &request)?;
    let printer = queue.session.context.printer;
    printer
        .table("messages", &MESSAGE_COLUMNS[2..])
        .finish_with(&readable(&messages, printer.is_json))
}

/// For a person, a body that is not text shows its bytes, and not their base64.
fn readable(messages: &Value, is_json: bool) -> Vec<Value> {
    let mut messages = items(messages).to_vec();
    for message in messages.iter_mut().filter(|it| !is_json && it["payload_encoding"] == "base64") {
        if let Ok(body) = BASE64_STANDARD.decode(text(&message["payload"])) {
            message["payload"] = escape(body).into();
        }
    }
    messages
}

fn move_messages(queue: &Thing, mut request: Value, choice: Choice) -> Result {
    let fields = request.as_object_mut().expect("a destination is an object");
    let chosen = [
        ("count", json!(choice.count)),
        ("search", json!(choice.search)),
        ("ids", json!(choice.ids)),
    ];
    fields.extend(chosen.map(|(name, value)| (name.to_owned(), value)));
    fields.retain(|_, value| !value.is_null());
    let answer = queue.send(Method::POST, &queue.path(&["move"]), &request)?;
    let messages = |field: &str| counted(answer[field].as_u64().unwrap_or(0), "message");
    let sentence = format!("Moved {} from {}.", messages("moved"), queue.title);
    let printed = queue.session.context.printer.result(&answer, sentence);
    if answer["left"].as_u64() > Some(0) {
        let cause = format!("{} had nowhere to go, and stayed", messages("left"));
        return Err(Kind::Partial.because(cause));
    }
    printed
}
