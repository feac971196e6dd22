//! A broker that puts its messages through an ordeal halfway through a test, so that one test
//! covers memory, paging, a restart and a crash.

use std::collections::HashSet;
use std::net::Shutdown;
use std::ops::{Deref, DerefMut, Range};

use amq_protocol::frame::WriteContext;
use amq_protocol::protocol::basic::{gen_properties, parse_properties};
use amq_protocol::protocol::{basic, channel, connection, exchange, queue};
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};

use super::encode::*;
use super::wire::Incoming;
use super::{Broker, Spread, Wire, eventually, string, table};

/// So many messages outgrow the least memory budget.
pub const MANY: u64 = 1200;
const BODY_BYTES: usize = 1000;
/// A time that no test outlasts.
pub const HOUR_MS: i32 = 3_600_000;
const SPARE_CHANNEL: u16 = 98;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordeal {
    None,
    /// The messages are transient, and the memory budget is the least there is.
    Paging,
    Restart,
    Crash,
}

/// Makes a test for each ordeal from each of these functions, which take a `&mut Trial`.
macro_rules! under_each_ordeal {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::support::{Ordeal, Trial};
            #[test] fn in_memory() { super::$test(&mut Trial::under(Ordeal::None)) }
            #[test] fn paged_out() { super::$test(&mut Trial::under(Ordeal::Paging)) }
            #[test] fn across_a_restart() { super::$test(&mut Trial::under(Ordeal::Restart)) }
            #[test] fn across_a_crash() { super::$test(&mut Trial::under(Ordeal::Crash)) }
        }
    )*};
}
pub(crate) use under_each_ordeal;

/// It is also a connection. Queues that are declared one after another are on different shards.
pub struct Trial {
    wire: Wire,
    pub broker: Broker,
    pub ordeal: Ordeal,
}

impl Deref for Trial {
    type Target = Wire;

    fn deref(&self) -> &Wire {
        &self.wire
    }
}

impl DerefMut for Trial {
    fn deref_mut(&mut self) -> &mut Wire {
        &mut self.wire
    }
}

impl Trial {
    pub fn start() -> Self {
        Self::under(Ordeal::None)
    }

    pub fn under(ordeal: Ordeal) -> Self {
        let flags = if ordeal == Ordeal::Paging { &["--memory-budget", "1MiB"][..] } else { &[] };
        let broker = Broker::with(flags);
        let mut wire = Wire::open(&broker);
        if ordeal == Ordeal::Crash {
            for queue in Spread::QUEUES {
                wire.declare(queue);
                wire.bind(queue, "amq.fanout");
            }
        }
        Self { wire, broker, ordeal }
    }

    /// Under every ordeal this ends the connection, and makes a new one.
    pub fn interrupt(&mut self) {
        self.sync();
        match self.ordeal {
            Ordeal::None | Ordeal::Paging => {
                return std::mem::replace(&mut self.wire, Wire::open(&self.broker)).close();
            }
            Ordeal::Restart => {
                self.broker.process.signal(libc::SIGTERM);
                self.expect::<connection::Close>(0);
                self.send(0, connection::CloseOk {});
                self.socket().shutdown(Shutdown::Write).unwrap();
                self.broker.expect_clean_exit();
            }
            Ordeal::Crash => {
                // A confirm from every shard's log, so that earlier settlements are on disk too.
                self.fill(to_exchange("amq.fanout", ""), 0..1);
                self.broker.kill();
            }
        }
        self.broker.restart(&[]);
        self.wire = Wire::open(&self.broker);
    }

    #[track_caller]
    pub fn queue<const N: usize>(&mut self, name: &str, arguments: [(&str, AMQPValue); N]) {
        let declare = queue::Declare { arguments: table(arguments), ..durable_queue(name) };
        self.call::<queue::DeclareOk>(1, declare);
    }

    /// Declares `q`, whose dead letters go to `dead`, and `dead` too.
    #[track_caller]
    pub fn mortal_queue<const N: usize>(&mut self, arguments: [(&str, AMQPValue); N]) {
        self.declare("dead");
        self.call::<queue::DeclareOk>(1, dying_into("dead", "q", table(arguments)));
    }

    #[track_caller]
    pub fn exchange(&mut self, name: &str, kind: &str, arguments: FieldTable) {
        let declare = exchange::Declare { durable: true, arguments, ..new_exchange(name, kind) };
        self.call::<exchange::DeclareOk>(1, declare);
    }

    #[track_caller]
    pub fn bind_key(&mut self, queue: &str, exchange: &str, key: &str) {
        let bind = queue::Bind { routing_key: key.into(), ..bind(queue, exchange) };
        self.call::<queue::BindOk>(1, bind);
    }

    /// Publishes numbered messages, all of which must be confirmed.
    #[track_caller]
    pub fn put(&mut self, queue: &str, numbers: Range<u64>) {
        self.put_with(to_queue(queue), numbers, |_| plain());
    }

    #[track_caller]
    pub fn put_with(
        &mut self,
        to: basic::Publish,
        numbers: Range<u64>,
        properties: impl Fn(u64) -> BasicProperties,
    ) {
        assert_eq!(self.offer(to, numbers, properties), [0; 0], "these were refused");
    }

    /// Publishes numbered messages, and returns the numbers of those that get a nack.
    #[track_caller]
    pub fn offer(
        &mut self,
        to: basic::Publish,
        numbers: Range<u64>,
        properties: impl Fn(u64) -> BasicProperties,
    ) -> Vec<u64> {
        let mode = if self.ordeal == Ordeal::Paging { 1 } else { 2 };
        let one = |number| {
            let properties = encoded(&properties(number).with_delivery_mode(mode));
            message(SPARE_CHANNEL, to.clone(), &properties, &body(number))
        };
        self.open_channel(SPARE_CHANNEL);
        self.select_confirms(SPARE_CHANNEL);
        self.write(&numbers.clone().map(one).collect::<Vec<_>>().concat());
        let (mut answered, mut refused) = (0, Vec::new());
        while answered < numbers.end - numbers.start {
            let answer = self.next();
            answered = match answer.find::<basic::Nack>() {
                Some(nack) => {
                    refused.push(numbers.start + nack.delivery_tag - 1);
                    nack.delivery_tag
                }
                None => answer.method::<basic::Ack>().delivery_tag,
            };
        }
        self.close_channel(SPARE_CHANNEL);
        refused
    }

    /// Awaits the next `count` messages of a queue, and acknowledges them.
    #[track_caller]
    pub fn take(&mut self, queue: &str, count: u64) -> Vec<Incoming> {
        self.settle(queue, count, Some(ack_up_to(0)))
    }

    /// Awaits the next `count` messages of a queue, and sends a nack for them.
    #[track_caller]
    pub fn refuse(&mut self, queue: &str, count: u64, requeue: bool) -> Vec<Incoming> {
        self.settle(queue, count, Some(nack_all(requeue)))
    }

    /// Awaits the next `count` messages of a queue, and closes their channel.
    #[track_caller]
    pub fn abandon(&mut self, queue: &str, count: u64) -> Vec<Incoming> {
        self.settle(queue, count, None::<basic::Ack>)
    }

    /// Awaits these messages, in order and with none behind them.
    #[track_caller]
    pub fn expect_exactly(
        &mut self,
        queue: &str,
        expected: impl IntoIterator<Item = u64>,
    ) -> Vec<Incoming> {
        let expected = Vec::from_iter(expected);
        let taken = self.take(queue, expected.len() as u64);
        assert_eq!(numbers(&taken), expected);
        assert_eq!(self.depth(queue), 0);
        taken
    }

    /// Awaits `count` messages that were on their way during the ordeal. Only a crash may
    /// repeat any, and the repeats are left out.
    #[track_caller]
    pub fn take_passed_on(&mut self, queue: &str, count: u64) -> Vec<Incoming> {
        let (mut seen, mut firsts) = (HashSet::new(), Vec::new());
        while (firsts.len() as u64) < count {
            for incoming in self.take(queue, count - firsts.len() as u64) {
                if seen.insert(incoming.number()) {
                    firsts.push(incoming);
                } else {
                    assert_eq!(self.ordeal, Ordeal::Crash, "{} came twice", incoming.number());
                }
            }
        }
        firsts
    }

    #[track_caller]
    pub fn await_depth(&mut self, queue: &str, depth: u64) {
        eventually(|| self.depth(queue), depth);
    }

    /// Unlike a declaration, this does not count as a use of the queue.
    pub fn has_queue(&mut self, queue: &str) -> bool {
        self.attempt(&method(SPARE_CHANNEL, bind(queue, "amq.match"))).is_none()
    }

    /// The `channel.close` that a request earns.
    #[track_caller]
    pub fn refusal(&mut self, request: impl Method) -> channel::Close {
        self.attempt(&method(SPARE_CHANNEL, request)).expect("a refusal")
    }

    #[track_caller]
    pub fn publish_refusal(&mut self, queue: &str, with: BasicProperties) -> channel::Close {
        let publish = message(SPARE_CHANNEL, to_queue(queue), &encoded(&with), b"0");
        let request = [publish, method(SPARE_CHANNEL, passive_queue(queue))].concat();
        self.attempt(&request).expect("a refusal")
    }

    #[track_caller]
    fn attempt(&mut self, request: &[u8]) -> Option<channel::Close> {
        self.open_channel(SPARE_CHANNEL);
        self.write(request);
        let close = self.next().find();
        match close {
            Some(_) => self.send(SPARE_CHANNEL, channel::CloseOk {}),
            None => self.close_channel(SPARE_CHANNEL),
        }
        close
    }

    #[track_caller]
    fn settle(&mut self, queue: &str, count: u64, with: Option<impl Method>) -> Vec<Incoming> {
        self.open_channel(SPARE_CHANNEL);
        let prefetch_count = count.try_into().unwrap();
        self.call::<basic::QosOk>(SPARE_CHANNEL, basic::Qos { prefetch_count, global: false });
        self.call::<basic::ConsumeOk>(SPARE_CHANNEL, consume(queue));
        let taken = (0..count).map(|_| self.next()).collect();
        self.call::<basic::CancelOk>(SPARE_CHANNEL, cancel(queue));
        with.into_iter().for_each(|settlement| self.send(SPARE_CHANNEL, settlement));
        self.close_channel(SPARE_CHANNEL);
        taken
    }
}

impl Incoming {
    pub fn parsed(&self) -> BasicProperties {
        parse_properties(&self.properties[..]).unwrap().1
    }

    pub fn header(&self, name: &str) -> Option<AMQPValue> {
        self.parsed().headers().as_ref()?.inner().get(name).cloned()
    }

    /// The entries of `x-death`.
    pub fn death_records(&self) -> Vec<FieldTable> {
        let deaths = self.header("x-death").expect("a dead letter");
        let deaths = deaths.as_array().unwrap().as_slice();
        deaths.iter().map(|death| death.as_field_table().unwrap().clone()).collect()
    }

    /// Each entry of `x-death`, as "QUEUE REASON COUNT".
    pub fn deaths(&self) -> Vec<String> {
        let summary = |death: &FieldTable| {
            let text = |name: &str| death.inner()[name].as_long_string().unwrap().to_string();
            let count = death.inner()["count"].as_long_long_int().unwrap();
            format!("{} {} {count}", text("queue"), text("reason"))
        };
        self.death_records().iter().map(summary).collect()
    }
}

pub fn cause(close: &channel::Close) -> (u16, u16, u16) {
    (close.reply_code, close.class_id, close.method_id)
}

pub fn numbers(messages: &[Incoming]) -> Vec<u64> {
    messages.iter().map(Incoming::number).collect()
}

pub fn body(number: u64) -> Vec<u8> {
    [&[b'0'; BODY_BYTES - 20][..], format!("{number:020}").as_bytes()].concat()
}

pub fn encoded(properties: &BasicProperties) -> Vec<u8> {
    gen_properties(properties)(WriteContext::from(Vec::new())).unwrap().write
}

pub fn plain() -> BasicProperties {
    BasicProperties::default()
}

pub fn expiring(ttl_ms: i32) -> BasicProperties {
    plain().with_expiration(ttl_ms.to_string().into())
}

pub fn with_header(name: &str, value: AMQPValue) -> BasicProperties {
    plain().with_headers(table([(name, value)]))
}

pub fn strings(texts: &[&str]) -> AMQPValue {
    AMQPValue::FieldArray(texts.iter().map(|text| string(text)).collect::<Vec<_>>().into())
}

pub fn nack_all(requeue: bool) -> basic::Nack {
    basic::Nack { delivery_tag: 0, multiple: true, requeue }
}

/// Declares a queue whose dead letters go straight to `target`.
pub fn dying_into(target: &str, queue: &str, mut arguments: FieldTable) -> queue::Declare {
    arguments.insert("x-dead-letter-exchange".into(), string(""));
    arguments.insert("x-dead-letter-routing-key".into(), string(target));
    queue::Declare { arguments, ..durable_queue(queue) }
}
