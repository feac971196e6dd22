//! Scripts in AMQP 0-9-1. All but the connection's own methods are on channel 1.

use leveret::amqp091::codec::frame::PROTOCOL_HEADER;
use leveret::amqp091::codec::ids::*;
use leveret::amqp091::codec::properties::*;

use super::{act, raw, with, with_options};
use crate::connections::action::*;
use crate::script::{Script, long, repeat, script, short, step};

pub const LEAST_FRAME_MAX: u32 = 4096;
const TICKET: u16 = 0;

fn method(id: MethodId, fields: impl Into<Script>) -> Script {
    step(script![FRAME, u8::from(id.class() != 10), id.0, fields])
}

fn text(name: &str, value: impl Into<Script>) -> Script {
    script![short(name), "S", long(value)]
}

fn number(name: &str, value: u32) -> Script {
    script![short(name), "I", value]
}

fn yes(name: &str) -> Script {
    script![short(name), "t", 1_u8]
}

fn start_ok(mechanism: &str, response: impl Into<Script>) -> Script {
    let names = ["consumer_cancel_notify", "connection.blocked", "authentication_failure_close"];
    let properties = script![short("capabilities"), "F", long(Script::from_iter(names.map(yes)))];
    method(
        CONNECTION_START_OK,
        script![long(properties), short(mechanism), long(response), short("")],
    )
}

pub fn anonymous() -> Script {
    start_ok("ANONYMOUS", "")
}

pub fn logins() -> [Script; 3] {
    let fields = script![text("LOGIN", "guest"), text("PASSWORD", "guest")];
    [anonymous(), start_ok("PLAIN", "\0guest\0guest"), start_ok("AMQPLAIN", fields)]
}

pub fn greeting(login: Script, frame_max: u32, heartbeat_seconds: u16) -> Script {
    script![
        raw(PROTOCOL_HEADER),
        login,
        method(CONNECTION_TUNE_OK, script![0_u16, frame_max, heartbeat_seconds]),
        method(CONNECTION_OPEN, script![short("/"), short(""), 0_u8]),
        method(CHANNEL_OPEN, short("")),
    ]
}

pub fn close() -> Script {
    method(CONNECTION_CLOSE, script![200_u16, short(""), 0_u32])
}

pub fn witness() -> Script {
    script![consume("w", "", 2, ""), publish("", "q", rich(), "one"), publish("", "q", PLAIN, "")]
}

const PLAIN: u16 = 0;

fn durable() -> Script {
    script![DELIVERY_MODE | PRIORITY | MESSAGE_ID, 2_u8, 1_u8, short("id")]
}

pub fn headers(fields: Script) -> Script {
    script![HEADERS, long(fields)]
}

fn every_type() -> Script {
    let values = script![
        b"Vt\x01b\x01B\x01s\0\x01u\0\x01i\0\0\0\x01f\0\0\0\0D\x02\0\0\0\x01",
        "l",
        1_u64,
        "d",
        0_u64,
        "T",
        1_u64
    ];
    let inner = script![number("n", 1), short("b"), "x", long(b"\xff")];
    script![text("k", "v"), short("x-all"), "A", long(values), short("x-table"), "F", long(inner)]
}

fn rich() -> Script {
    script![
        0xfffc_u16,
        short("text/plain"),
        short("gzip"),
        long(every_type()),
        b"\x02\x05",
        short("urn:uuid:00000000-0000-0000-0000-000000000001"),
        short("q"),
        short("60000"),
        short("id"),
        1_u64,
        short("kind"),
        short("guest"),
        short("app"),
        short(""),
    ]
}

pub fn large_header(root: u8) -> Script {
    headers(script![text("large", repeat(root, "a")), number("n", 1)])
}

fn odd_properties() -> [Script; 6] {
    let keys = |name| script![short(name), "A", long(script!["S", long("w"), "S", long("q")])];
    let death = script![
        text("queue", "q"),
        text("reason", "expired"),
        text("original-expiration", "5"),
        number("count", 1),
        keys("routing-keys"),
        script![short("time"), "T", 1_u64],
    ];
    [
        rich(),
        headers(script![keys("CC"), keys("BCC")]),
        headers(script![short("x-death"), "A", long(script!["F", long(death)])]),
        headers(script![number("x-delay", 50), text("x-deduplication-header", "d")]),
        script![EXPIRATION, short("0")],
        large_header(62),
    ]
}

/// It is mandatory.
pub fn publish(
    exchange: &str,
    key: &str,
    properties: impl Into<Script>,
    body: impl Into<Script>,
) -> Script {
    script![
        with(HASTY, method(BASIC_PUBLISH, script![TICKET, short(exchange), short(key), 1_u8])),
        step(script![CONTENT, 1_u8, long(properties), body]),
    ]
}

pub fn consume(queue: &str, tag: &str, flags: u8, arguments: impl Into<Script>) -> Script {
    method(BASIC_CONSUME, script![TICKET, short(queue), short(tag), flags, long(arguments)])
}

pub fn get(queue: &str) -> Script {
    method(BASIC_GET, script![TICKET, short(queue), 0_u8])
}

fn settle(id: MethodId, tag: u64, flags: u8) -> Script {
    method(id, script![tag, flags])
}

fn declare(queue: &str, flags: u8, arguments: impl Into<Script>) -> Script {
    method(QUEUE_DECLARE, script![TICKET, short(queue), flags, long(arguments)])
}

fn exchange(name: &str, kind: &str, arguments: impl Into<Script>) -> Script {
    method(EXCHANGE_DECLARE, script![TICKET, short(name), short(kind), 2_u8, long(arguments)])
}

fn bind(id: MethodId, to: &str, from: &str, key: &str, arguments: impl Into<Script>) -> Script {
    let flags: &[u8] = if id == QUEUE_UNBIND { &[] } else { &[0] };
    method(id, script![TICKET, short(to), short(from), short(key), flags, long(arguments)])
}

fn qos(count: u16, is_global: bool) -> Script {
    method(BASIC_QOS, script![0_u32, count, u8::from(is_global)])
}

fn queue_lives() -> impl Iterator<Item = Script> {
    let dies =
        || script![text("x-dead-letter-exchange", ""), text("x-dead-letter-routing-key", "q")];
    let arguments = [
        script![number("x-message-ttl", 10), number("x-expires", 5000), dies()],
        script![number("x-max-length", 2), text("x-overflow", "reject-publish-dlx"), dies()],
        script![number("x-max-length-bytes", 9), number("x-max-priority", 5), dies()],
        script![text("x-queue-type", "quorum"), number("x-delivery-limit", 1), dies()],
        script![
            number("x-retry-delay", 20),
            number("x-retry-max-delay", 90),
            number("x-retry-multiplier", 2)
        ],
        script![yes("x-message-deduplication"), number("x-deduplication-max-ids", 2)],
        script![
            yes("x-single-active-consumer"),
            number("x-consumer-timeout", 100),
            yes("x-track-delivery-count")
        ],
    ];
    arguments.into_iter().map(|arguments| {
        script![
            declare("n", 2, arguments),
            method(CONFIRM_SELECT, 0_u8),
            publish("", "n", durable(), "one"),
            publish("", "n", rich(), "two"),
            publish("", "n", durable(), "three"),
            consume("n", "a", 0, number("x-priority", 1)),
            with(SECOND, consume("n", "b", 0, "")),
            settle(BASIC_NACK, 2, 3),
            act(WAIT, 4),
            settle(BASIC_REJECT, 3, 0),
            method(BASIC_CANCEL, script![short("a"), 0_u8]),
            method(QUEUE_PURGE, script![TICKET, short("n"), 0_u8]),
            method(QUEUE_DELETE, script![TICKET, short("n"), 0_u8]),
        ]
    })
}

fn exchange_lives() -> impl Iterator<Item = Script> {
    let kinds = [
        ("direct", "a.b", text("alternate-exchange", "amq.fanout")),
        ("fanout", "", Script::default()),
        ("topic", "#.*.b", Script::default()),
        ("headers", "", Script::default()),
        ("x-consistent-hash", "2", text("hash-header", "k")),
        ("x-delayed-message", "a.b", text("x-delayed-type", "direct")),
    ];
    kinds.into_iter().zip(odd_properties().into_iter().rev()).map(
        |((kind, key, arguments), odd)| {
            let conditions = || script![text("x-match", "any"), text("k", "v")];
            script![
                exchange("x", kind, arguments),
                bind(QUEUE_BIND, "q", "x", key, conditions()),
                bind(EXCHANGE_BIND, "amq.topic", "x", key, ""),
                publish("x", "a.b", odd, "one"),
                publish("x", "c", headers(script![number("x-delay", 50), text("k", "v")]), "two"),
                act(WAIT, 4),
                bind(QUEUE_UNBIND, "q", "x", key, conditions()),
                bind(EXCHANGE_UNBIND, "amq.topic", "x", key, ""),
                method(EXCHANGE_DELETE, script![TICKET, short("x"), 0_u8]),
            ]
        },
    )
}

pub fn conversations() -> Vec<Script> {
    let close_channel = || method(CHANNEL_CLOSE, script![200_u16, short(""), 0_u32]);
    let reply_to = "amq.rabbitmq.reply-to";
    let others = [
        script![
            method(TX_SELECT, ""),
            get("q"),
            settle(BASIC_ACK, 1, 0),
            publish("", "q", durable(), "one"),
            method(TX_ROLLBACK, ""),
            settle(BASIC_NACK, 0, 1),
            publish("amq.direct", "nowhere", rich(), "two"),
            with(HASTY, method(TX_COMMIT, "")),
            close_channel(),
        ],
        script![
            qos(1, true),
            consume("q", "a", 0, ""),
            with(HASTY, act(MOVE, 0)),
            settle(BASIC_ACK, 1, 1),
            qos(3, false),
            method(BASIC_RECOVER, 1_u8),
            method(BASIC_RECOVER_ASYNC, 1_u8),
            with(HASTY, close_channel()),
            method(CHANNEL_OPEN, short("")),
            close(),
        ],
        script![
            consume(reply_to, "r", 2, ""),
            publish("", "q", script![REPLY_TO, short(reply_to)], "question"),
            declare("", 4, ""),
            with(HASTY, declare("n", 8 | 16, "")),
            consume("n", "n", 4 | 8, ""),
            act(RECONNECT, 0),
            declare("n", 1, ""),
            method(CHANNEL_CLOSE_OK, ""),
        ],
        script![
            act(STALL, 0),
            consume("q", "a", 2, ""),
            act(TRICKLE, 33),
            publish("", "q", durable(), repeat(140, "b")),
            publish("amq.fanout", "", script![TYPE, short("amqp-1.0")], b"\0\x53\x77\x41"),
            act(STALL, 0),
            act(FORCE_CLOSE, 0),
            method(CONNECTION_CLOSE_OK, ""),
        ],
        script![
            raw(b"\x08\0\0\0\0\0\0\xce"),
            method(CHANNEL_FLOW, 1_u8),
            method(ACCESS_REQUEST, script![short(""), 0_u8]),
            method(CONNECTION_UPDATE_SECRET, script![long(""), short("")]),
            step(script![FRAME, 2_u8, CHANNEL_OPEN.0, short("")]),
            method(BASIC_PUBLISH, script![TICKET, short(""), short("q"), 0_u8]),
            raw(script![b"\x02\0\x01", long(script![0x3c_0000_u32, 3_u64, PLAIN]), b"\xce"]),
            raw(script![b"\x03\0\x01", long("one"), b"\xce"]),
        ],
    ];
    with_options(queue_lives().chain(exchange_lives()).chain(others).collect())
}

/// Methods, tables, and messages as [`CONTENT`] has them.
pub fn payloads() -> Vec<Script> {
    let methods = [
        anonymous(),
        declare("n", 2, every_type()),
        exchange("x", "topic", ""),
        bind(QUEUE_BIND, "q", "x", "k", ""),
        consume("q", "a", 0, ""),
        settle(BASIC_NACK, 1, 3),
        qos(1, true),
        close(),
    ];
    let methods = methods.into_iter().map(|step| Script(step.0[2..].into()));
    let messages = odd_properties().map(|properties| step(script![long(properties), "body"]));
    let encoded = script![long(script![TYPE, short("amqp-1.0")]), b"\0\x53\x77\x41"];
    methods.chain(messages).chain([every_type(), encoded].map(step)).collect()
}
