//! `publish` and `consume`, which speak AMQP as an application would.

use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};

use clap::{ArgGroup, Args};
use leveret_shards::message::{Envelope, Message};
use serde_json::json;

use super::amqp::{self, Connection, Delivery, Interrupt, Taker};
use super::api::{Api, Path};
use super::endpoint::{Endpoint, Protocol};
use super::failure::{Kind, Result};
use super::print::{self, counted, escape};
use super::values::{self, Field};
use super::{Context, DEFAULT_AMQP_URL};
use crate::http::messages::form::{Encoding, Form, Properties};

const PREFETCH: u16 = 100;

#[derive(Args)]
#[group(skip)]
struct Listener {
    /// The broker's AMQP address [default: what --url names in its overview, or amqp://127.0.0.1:5672]
    #[arg(long, value_name = "URL", env = "LEVERET_AMQP_URL", hide_env_values = true)]
    amqp_url: Option<String>,
}

impl Listener {
    fn connect(&self, context: &Context) -> Result<Connection> {
        let default = context.options.url.is_none().then_some(DEFAULT_AMQP_URL);
        let url = self.amqp_url.as_deref().or(default);
        let given =
            url.map(|url| Endpoint::parse(url, Protocol::Amqp, "--amqp-url")).transpose()?;
        let broker = context.broker_at(given.as_ref())?;
        let endpoint = match given {
            Some(endpoint) => endpoint,
            None => (Api::new(broker.clone())?.get(&Path::new(&["overview"])))
                .and_then(|overview| amqp::find_listener(&broker.http, &overview))
                .map_err(|failure| failure.with_advice("--amqp-url does without the HTTP API"))?,
        };
        Connection::open(&broker, &endpoint, context.vhost())
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("to").required(true))]
#[command(after_help = "\
Examples:
  leveret publish --queue jobs 'a body'
  leveret publish --exchange amq.topic --key orders.new --content-type application/json < order.json

Exit status: 6 if a message reaches no queue, or a full queue refuses it.")]
pub struct Publish {
    /// The body [default: all of standard input]
    body: Option<OsString>,
    /// Send it straight to this queue
    #[arg(long, short, group = "to", value_parser = values::name)]
    queue: Option<String>,
    /// Send it through this exchange
    #[arg(long, short, group = "to", value_parser = values::short_text)]
    exchange: Option<String>,
    /// Its routing key
    #[arg(long, short, conflicts_with = "queue", value_parser = values::short_text)]
    key: Option<String>,
    /// Send each line of standard input as a message
    #[arg(long, conflicts_with = "body")]
    lines: bool,
    /// A header. A value is JSON, or else text
    #[arg(long = "header", short = 'H', value_name = "KEY=VALUE", value_parser = values::field)]
    headers: Vec<Field>,
    /// Let it vanish when the broker stops
    #[arg(long)]
    transient: bool,
    /// Its priority, for a queue that has them
    #[arg(long, value_name = "N")]
    priority: Option<u8>,
    /// How long it may wait in a queue, such as 30s
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    expiration: Option<Duration>,
    /// The body's MIME type
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// Its id, by which a queue may drop duplicates
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,
    /// The id of the request that it answers
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// Where to send an answer
    #[arg(long, value_name = "QUEUE")]
    reply_to: Option<String>,
    #[command(flatten)]
    listener: Listener,
}

impl Publish {
    pub fn run(self, context: &Context) -> Result {
        let properties = &self.properties()?;
        let exchange = self.exchange.as_deref().unwrap_or_default().as_bytes();
        let routing_key = self.queue.as_deref().or(self.key.as_deref()).unwrap_or("").as_bytes();
        let envelope = Envelope { exchange, routing_key, properties, ..Envelope::default() };
        let mut connection = self.listener.connect(context)?;
        connection.select_confirms()?;
        let mut published = 0;
        let outcome = self.bodies().try_for_each(|body| {
            let body = body.map_err(|cause| Kind::Other.because(cause).during("cannot read"))?;
            connection.publish(&Message::new(&envelope, &body)).map(|()| published += 1)
        });
        connection.close();
        let messages = counted(published, "message");
        outcome
            .map_err(|it| if self.lines { it.during(format!("after {messages}")) } else { it })?;
        context.printer.result(&json!({"published": published}), format!("Published {messages}."))
    }

    fn properties(&self) -> Result<Vec<u8>> {
        let properties = json!({
            "headers": values::object(self.headers.clone()),
            "delivery_mode": if self.transient { 1 } else { 2 },
            "priority": self.priority,
            "expiration": self.expiration.map(|time| time.as_millis().to_string()),
            "content_type": self.content_type,
            "message_id": self.message_id,
            "correlation_id": self.correlation_id,
            "reply_to": self.reply_to,
        });
        let properties = serde_json::from_value::<Properties>(properties);
        let properties = properties.map_err(|cause| Kind::Usage.because(cause))?;
        Ok(properties.basic().map_err(|error| Kind::Usage.because(error.reason))?.encode().into())
    }

    fn bodies(&self) -> Box<dyn Iterator<Item = io::Result<Vec<u8>>>> {
        if let Some(body) = &self.body {
            return Box::new([Ok(body.clone().into_vec())].into_iter());
        }
        let mut input = io::stdin().lock();
        if input.is_terminal() {
            print::note("Reading from the terminal; end with Ctrl-D.");
        }
        if self.lines {
            return Box::new(input.split(b'\n'));
        }
        let mut body = Vec::new();
        Box::new([input.read_to_end(&mut body).map(|_| body)].into_iter())
    }
}

#[derive(Args)]
#[command(after_help = "\
Each body is printed with a line break after it, and is acknowledged only then. A terminal gets
it escaped, and a pipe or file gets its bytes. With --json, each message is one line of JSON.
To look without taking, use `leveret queues browse`.")]
pub struct Consume {
    /// The queue's name
    #[arg(value_parser = values::name)]
    queue: String,
    /// Stop after this many [default: at Ctrl-C]
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    /// Stop once nothing has come for this long, such as 2s
    #[arg(long, value_name = "TIME", value_parser = values::timeout)]
    idle: Option<Duration>,
    #[command(flatten)]
    listener: Listener,
}

impl Consume {
    pub fn run(self, context: &Context) -> Result {
        let mut connection = self.listener.connect(context)?;
        let interrupt = Interrupt::catch()?;
        let limit = self.count.unwrap_or(u64::MAX);
        let mut taker = Taker::start(&mut connection, &self.queue, limit, PREFETCH)?;
        let printed = self.print_all(&mut taker, &interrupt, context.printer.is_json);
        let finished = taker.finish();
        connection.close();
        printed.and(finished)
    }

    fn print_all(&self, taker: &mut Taker, interrupt: &Interrupt, is_json: bool) -> Result {
        let (is_terminal, mut last) = (io::stdout().is_terminal(), Instant::now());
        while !taker.is_done() && !interrupt.has_come() {
            let Some(delivery) = taker.next(Interrupt::POLL)? else {
                match self.idle {
                    Some(idle) if last.elapsed() >= idle => break,
                    _ => continue,
                }
            };
            let mut line = match (is_json, is_terminal) {
                (true, _) => as_json(&delivery).into_bytes(),
                (false, true) => escape(&delivery.body).into_bytes(),
                (false, false) => delivery.body,
            };
            line.push(b'\n');
            print::write(line)?;
            taker.mark_safe(1);
            last = Instant::now();
        }
        Ok(())
    }
}

/// In the form that the HTTP API gives a message.
fn as_json(Delivery { redelivered, exchange, routing_key, properties, body }: &Delivery) -> String {
    let envelope = Envelope { exchange, routing_key, properties, ..Envelope::default() };
    let form = Form { encoding: Encoding::Auto, truncate: None };
    print::json(&form.show(Message::new(&envelope, body), *redelivered))
}
