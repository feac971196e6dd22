//! Builds frames as bytes, valid or not, and the methods that the tests send most.

use amq_protocol::frame::WriteContext;
use amq_protocol::protocol::{
    AMQPClass, basic, channel, confirm, connection, exchange, gen_class, queue, tx,
};
use amq_protocol::types::{AMQPValue, FieldTable};

pub const PROTOCOL_HEADER: &[u8] = b"AMQP\x00\x00\x09\x01";
pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;
pub const FRAME_END: u8 = 0xCE;
pub const FRAME_OVERHEAD_BYTES: usize = 8;
pub const NO_PROPERTIES: &[u8] = &[0, 0];
/// Properties with a delivery mode of 2, and nothing else.
pub const PERSISTENT: &[u8] = &[0x10, 0, 2];

/// One method's arguments.
pub trait Method: Sized {
    fn wrap(self) -> AMQPClass;
    fn find(class: &AMQPClass) -> Option<Self>;
}

macro_rules! methods {
    ($($class:ident $module:ident: $($name:ident)*;)*) => {$($(
        impl Method for $module::$name {
            fn wrap(self) -> AMQPClass {
                AMQPClass::$class($module::AMQPMethod::$name(self))
            }

            fn find(class: &AMQPClass) -> Option<Self> {
                match class {
                    AMQPClass::$class($module::AMQPMethod::$name(method)) => Some(method.clone()),
                    _ => None,
                }
            }
        }
    )*)*};
}

methods! {
    Connection connection: Start StartOk Tune TuneOk Open OpenOk Close CloseOk Blocked Unblocked;
    Channel channel: Open OpenOk Flow FlowOk Close CloseOk;
    Exchange exchange: Declare DeclareOk Delete DeleteOk Bind Unbind;
    Queue queue: Declare DeclareOk Bind BindOk Unbind UnbindOk Purge PurgeOk Delete DeleteOk;
    Basic basic: Qos QosOk Consume ConsumeOk Cancel CancelOk Publish Return Deliver Get GetOk
        GetEmpty Ack Reject Recover RecoverOk Nack;
    Tx tx: Select SelectOk Commit CommitOk Rollback RollbackOk;
    Confirm confirm: Select SelectOk;
}

/// `bytes` behind their 32-bit length.
pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &sized(payload), &[FRAME_END]].concat()
}

pub fn method_payload(method: impl Method) -> Vec<u8> {
    gen_class(&method.wrap())(WriteContext::from(Vec::new())).unwrap().write
}

pub fn method(channel: u16, method: impl Method) -> Vec<u8> {
    frame(METHOD, channel, &method_payload(method))
}

pub fn header(channel: u16, body_bytes: u64, properties: &[u8]) -> Vec<u8> {
    frame(HEADER, channel, &[&[0, 60, 0, 0][..], &body_bytes.to_be_bytes(), properties].concat())
}

/// A whole message, in frames that fit the least frame_max.
pub fn message(channel: u16, publish: basic::Publish, properties: &[u8], body: &[u8]) -> Vec<u8> {
    let mut bytes = method(channel, publish);
    bytes.extend(header(channel, body.len() as u64, properties));
    for part in body.chunks(4096 - FRAME_OVERHEAD_BYTES) {
        bytes.extend(frame(BODY, channel, part));
    }
    bytes
}

/// A message for each of `numbers`, whose body is that number as text.
pub fn numbered(channel: u16, to: &basic::Publish, numbers: std::ops::Range<u64>) -> Vec<u8> {
    let one = |number: u64| message(channel, to.clone(), PERSISTENT, number.to_string().as_bytes());
    numbers.flat_map(one).collect()
}

/// `number` as text, and then spaces up to `body_bytes`.
pub fn padded(number: u64, body_bytes: usize) -> Vec<u8> {
    let digits = number.to_string();
    (digits.clone() + &" ".repeat(body_bytes.saturating_sub(digits.len()))).into_bytes()
}

pub fn to_exchange(exchange: &str, key: &str) -> basic::Publish {
    basic::Publish { exchange: exchange.into(), routing_key: key.into(), ..Default::default() }
}

pub fn to_queue(queue: &str) -> basic::Publish {
    to_exchange("", queue)
}

pub fn durable_queue(queue: &str) -> queue::Declare {
    queue::Declare { queue: queue.into(), durable: true, ..Default::default() }
}

pub fn passive_queue(queue: &str) -> queue::Declare {
    queue::Declare { passive: true, ..durable_queue(queue) }
}

pub fn delete_queue(queue: &str) -> queue::Delete {
    queue::Delete { queue: queue.into(), ..Default::default() }
}

pub fn purge(queue: &str) -> queue::Purge {
    queue::Purge { queue: queue.into(), nowait: false }
}

pub fn bind(queue: &str, exchange: &str) -> queue::Bind {
    queue::Bind { queue: queue.into(), exchange: exchange.into(), ..Default::default() }
}

pub fn new_exchange(exchange: &str, kind: &str) -> exchange::Declare {
    exchange::Declare { exchange: exchange.into(), kind: kind.into(), ..Default::default() }
}

pub fn passive_exchange(exchange: &str) -> exchange::Declare {
    exchange::Declare { passive: true, ..new_exchange(exchange, "direct") }
}

pub fn delete_exchange(exchange: &str) -> exchange::Delete {
    exchange::Delete { exchange: exchange.into(), ..Default::default() }
}

/// The consumer's tag is its queue's name.
pub fn consume(queue: &str) -> basic::Consume {
    basic::Consume { queue: queue.into(), consumer_tag: queue.into(), ..Default::default() }
}

pub fn cancel(tag: &str) -> basic::Cancel {
    basic::Cancel { consumer_tag: tag.into(), nowait: false }
}

pub fn get(queue: &str) -> basic::Get {
    basic::Get { queue: queue.into(), no_ack: true }
}

pub fn ack(delivery_tag: u64) -> basic::Ack {
    basic::Ack { delivery_tag, multiple: false }
}

pub fn ack_up_to(delivery_tag: u64) -> basic::Ack {
    basic::Ack { delivery_tag, multiple: true }
}

pub fn requeue(delivery_tag: u64) -> basic::Reject {
    basic::Reject { delivery_tag, requeue: true }
}

pub fn start_ok(mechanism: &str, response: &[u8]) -> connection::StartOk {
    let capabilities = table([
        ("consumer_cancel_notify", true.into()),
        ("connection.blocked", true.into()),
        ("authentication_failure_close", true.into()),
    ]);
    connection::StartOk {
        client_properties: table([("capabilities", capabilities.into())]),
        mechanism: mechanism.into(),
        response: response.into(),
        locale: "en_US".into(),
    }
}

pub fn guest() -> connection::StartOk {
    start_ok("PLAIN", b"\0guest\0guest")
}

pub fn open(vhost: &str) -> connection::Open {
    connection::Open { virtual_host: vhost.into() }
}

pub fn table<const N: usize>(fields: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in fields {
        table.insert(name.into(), value);
    }
    table
}

pub fn string(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

/// A queue.declare whose arguments are these bytes.
pub fn declare_with(queue: &str, arguments: &[u8]) -> Vec<u8> {
    let payload = method_payload(durable_queue(queue));
    frame(METHOD, 1, &[&payload[..payload.len() - 4], arguments].concat())
}

pub fn nested_tables(depth: usize) -> Vec<u8> {
    let head = |level: usize| [&(7 * (depth - level) as u32).to_be_bytes()[..], b"\x01kF"].concat();
    (0..depth).flat_map(head).chain([0; 4]).collect()
}
