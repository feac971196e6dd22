//! lapin, a real client library, behind blocking calls that each have a time limit.

use std::assert_matches;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::Deref;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use futures_lite::StreamExt;
use lapin::message::Delivery;
use lapin::options::*;
use lapin::types::FieldTable;
use lapin::{BasicProperties, Confirmation, Connection, ErrorKind, ExchangeKind, Queue};
use tokio::runtime::{Builder, Runtime};

use super::{Broker, PATIENCE, QUIET, Wire, encode};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

pub fn within<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    RUNTIME.block_on(async { tokio::time::timeout(limit, future).await.ok() })
}

#[track_caller]
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    within(PATIENCE, future).expect("an answer from the broker")
}

/// The reply code of a refused call, or 200.
#[track_caller]
pub fn code<T>(outcome: lapin::Result<T>) -> u16 {
    match outcome.as_ref().map_err(lapin::Error::kind) {
        Ok(_) => 200,
        Err(ErrorKind::ProtocolError(error)) => error.get_id(),
        Err(other) => panic!("not a refusal: {other:?}"),
    }
}

pub fn text(delivery: &Delivery) -> String {
    String::from_utf8(delivery.data.clone()).unwrap()
}

pub struct Client(pub Connection);

impl Client {
    #[track_caller]
    pub fn connect(broker: &Broker) -> Self {
        Self::with(broker.amqp, "%2f")
    }

    /// `tail` is the virtual host and the query of the URI.
    #[track_caller]
    pub fn with(address: SocketAddr, tail: &str) -> Self {
        let uri = format!("amqp://guest:guest@{address}/{tail}");
        Self(wait(Connection::connect(&uri, Default::default())).unwrap())
    }

    /// lapin does not show which shard greeted it. So a [`Wire`] finds the shard, and then its
    /// socket is relayed to lapin.
    pub fn on_shard(broker: &Broker, shard: i32) -> Self {
        let (wire, start) = Wire::greet_shard(broker, shard);
        let to_broker = wire.socket().try_clone().unwrap();
        let relay = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = relay.local_addr().unwrap();
        thread::spawn(move || {
            let (mut to_client, _) = relay.accept().unwrap();
            to_client.set_nodelay(true).unwrap();
            to_client.read_exact(&mut [0; encode::PROTOCOL_HEADER.len()]).unwrap();
            to_client.write_all(&encode::method(0, start)).unwrap();
            let pour = |mut from: &TcpStream, mut to: &TcpStream| {
                let _ = io::copy(&mut from, &mut to);
                let _ = to.shutdown(Shutdown::Write);
            };
            thread::scope(|scope| {
                scope.spawn(|| pour(&to_client, &to_broker));
                pour(&to_broker, &to_client);
            });
        });
        Self::with(address, "%2f")
    }

    #[track_caller]
    pub fn channel(&self) -> Channel {
        Channel(wait(self.0.create_channel()).unwrap())
    }

    /// A channel on which each publish waits for its confirm.
    #[track_caller]
    pub fn confirming(&self) -> Channel {
        let channel = self.channel();
        wait(channel.confirm_select(Default::default())).unwrap();
        channel
    }

    #[track_caller]
    pub fn close(self) {
        wait(self.0.close(200, "done".into())).unwrap();
    }

    /// The reply code of a passive declare.
    pub fn find_queue(&self, name: &str) -> u16 {
        code(self.channel().declare_with(name, QueueDeclareOptions::default().passive()))
    }

    /// The reply code of a passive declare.
    pub fn find_exchange(&self, name: &str) -> u16 {
        let passive = ExchangeDeclareOptions { passive: true, ..Default::default() };
        code(self.channel().exchange_with(name, "direct", passive))
    }
}

/// Short forms of the usual calls. For the others it is a lapin channel.
pub struct Channel(lapin::Channel);

impl Deref for Channel {
    type Target = lapin::Channel;

    fn deref(&self) -> &lapin::Channel {
        &self.0
    }
}

impl Channel {
    #[track_caller]
    pub fn declare_with(&self, name: &str, options: QueueDeclareOptions) -> lapin::Result<Queue> {
        wait(self.queue_declare(name.into(), options, FieldTable::default()))
    }

    /// Declares a durable queue, and publishes `bodies` to it.
    #[track_caller]
    pub fn queue(&self, name: &str, bodies: &[&str]) {
        self.declare_with(name, QueueDeclareOptions::durable()).unwrap();
        for body in bodies {
            self.publish("", name, body);
        }
    }

    #[track_caller]
    pub fn bound_queue(&self, name: &str, exchange: &str, key: &str) {
        self.queue(name, &[]);
        self.bind(name, exchange, key, FieldTable::default());
    }

    #[track_caller]
    pub fn bind(&self, queue: &str, exchange: &str, key: &str, arguments: FieldTable) {
        let options = Default::default();
        wait(self.queue_bind(queue.into(), exchange.into(), key.into(), options, arguments))
            .unwrap();
    }

    #[track_caller]
    pub fn unbind(&self, queue: &str, exchange: &str, key: &str, arguments: FieldTable) {
        wait(self.queue_unbind(queue.into(), exchange.into(), key.into(), arguments)).unwrap();
    }

    #[track_caller]
    pub fn exchange_with(
        &self,
        name: &str,
        kind: &str,
        options: ExchangeDeclareOptions,
    ) -> lapin::Result<()> {
        let kind = ExchangeKind::Custom(kind.into());
        wait(self.exchange_declare(name.into(), kind, options, FieldTable::default()))
    }

    #[track_caller]
    pub fn exchange(&self, name: &str, kind: &str) {
        self.exchange_with(name, kind, Default::default()).unwrap();
    }

    #[track_caller]
    pub fn publish(&self, exchange: &str, key: &str, body: &str) {
        self.publish_with(exchange, key, body.as_bytes(), BasicProperties::default());
    }

    #[track_caller]
    pub fn publish_with(&self, exchange: &str, key: &str, body: &[u8], with: BasicProperties) {
        let sent = self.basic_publish(exchange.into(), key.into(), Default::default(), body, with);
        let confirmation = wait(wait(sent).unwrap()).unwrap();
        assert_matches!(confirmation, Confirmation::Ack(None) | Confirmation::NotRequested);
    }

    /// The number of ready messages.
    #[track_caller]
    pub fn depth(&self, queue: &str) -> u32 {
        self.declare_with(queue, QueueDeclareOptions::default().passive()).unwrap().message_count()
    }

    /// Takes a message, which then waits for its ack.
    #[track_caller]
    pub fn get(&self, queue: &str) -> Delivery {
        let got = wait(self.basic_get(queue.into(), Default::default())).unwrap();
        got.expect("a message in the queue").delivery
    }

    /// Removes all ready messages, and returns their bodies. That of a redelivered one ends in `*`.
    #[track_caller]
    pub fn drain(&self, queue: &str) -> Vec<String> {
        let mut bodies = Vec::new();
        let options = BasicGetOptions { no_ack: true };
        while let Some(got) = wait(self.basic_get(queue.into(), options)).unwrap() {
            bodies.push(marked_text(&got));
        }
        bodies
    }

    #[track_caller]
    pub fn prefetch(&self, count: u16) {
        wait(self.basic_qos(count, Default::default())).unwrap();
    }

    #[track_caller]
    pub fn consume_with(&self, queue: &str, options: BasicConsumeOptions) -> lapin::Result<Inbox> {
        wait(self.basic_consume(queue.into(), "".into(), options, FieldTable::default())).map(Inbox)
    }

    #[track_caller]
    pub fn consume(&self, queue: &str) -> Inbox {
        self.consume_with(queue, Default::default()).unwrap()
    }

    #[track_caller]
    pub fn cancel(&self, inbox: &Inbox) {
        wait(self.basic_cancel(inbox.0.tag(), Default::default())).unwrap();
    }

    #[track_caller]
    pub fn ack(&self, tag: u64, multiple: bool) {
        wait(self.basic_ack(tag, BasicAckOptions { multiple })).unwrap();
    }

    #[track_caller]
    pub fn reject(&self, tag: u64, requeue: bool) {
        wait(self.basic_reject(tag, BasicRejectOptions { requeue })).unwrap();
    }

    #[track_caller]
    pub fn close(self) {
        wait(self.0.close(200, "done".into())).unwrap();
    }
}

fn marked_text(delivery: &Delivery) -> String {
    text(delivery) + if delivery.redelivered { "*" } else { "" }
}

/// A consumer, which is cancelled when dropped.
pub struct Inbox(pub lapin::Consumer);

impl Inbox {
    #[track_caller]
    pub fn next(&mut self) -> Delivery {
        wait(self.0.next()).expect("the consumer is not cancelled").unwrap()
    }

    /// Awaits these bodies and no more. That of a redelivered message ends in `*`.
    #[track_caller]
    pub fn expect(&mut self, bodies: &[&str]) {
        for body in bodies {
            assert_eq!(marked_text(&self.next()), *body);
        }
        let extra = within(QUIET, self.0.next()).flatten();
        assert_eq!(extra.map(|delivery| text(&delivery.unwrap())), None, "after {bodies:?}");
    }

    #[track_caller]
    pub fn expect_cancelled(&mut self) {
        assert!(wait(self.0.next()).is_none());
    }
}

/// A broker with one client.
pub struct Session {
    /// Each publish on it waits for its confirm.
    pub channel: Channel,
    pub client: Client,
    pub broker: Broker,
}

impl Session {
    pub fn start() -> Self {
        let broker = Broker::start();
        let client = Client::connect(&broker);
        Self { channel: client.confirming(), client, broker }
    }
}
