//! Scripts in AMQP 1.0, on the session of channel 1.

use leveret::amqp10::codec::code::*;
use leveret::amqp10::codec::descriptor::*;
use leveret::amqp10::codec::frame::{AMQP_HEADER, MIN_MAX_BYTES, SASL_HEADER};

use super::{ADDRESSES, act, raw, with, with_options};
use crate::connections::action::*;
use crate::script::{COUNTED, Script, bracket, long, repeat, script, short, step};

pub const LEAST_FRAME_MAX: u32 = MIN_MAX_BYTES;
const PLENTY: u32 = 1000;

pub fn string(text: impl Into<Script>) -> Script {
    script![STRING_32, long(text)]
}

pub fn symbol(text: &str) -> Script {
    script![SYMBOL_8, short(text)]
}

pub fn binary(bytes: impl Into<Script>) -> Script {
    script![BINARY_32, long(bytes)]
}

fn uint(number: u32) -> Script {
    u8::try_from(number).map_or(script![UINT, number], |number| script![UINT_8, number])
}

pub fn list(items: impl Into<Script>) -> Script {
    script![LIST_32, bracket(COUNTED, items)]
}

pub fn map(entries: impl Into<Script>) -> Script {
    script![MAP_32, bracket(COUNTED, entries)]
}

pub fn described(descriptor: u64, value: impl Into<Script>) -> Script {
    script![DESCRIBED, ULONG_8, descriptor as u8, value]
}

fn composite(descriptor: u64, fields: impl Into<Script>) -> Script {
    described(descriptor, list(fields))
}

fn frame(descriptor: u64, fields: impl Into<Script>) -> Script {
    let channel = u8::from(descriptor != OPEN && descriptor != CLOSE);
    step(script![FRAME, channel, composite(descriptor, fields)])
}

fn sasl(descriptor: u64, fields: Script) -> Script {
    step(script![CONTENT, 0_u8, composite(descriptor, fields)])
}

pub fn anonymous() -> Script {
    sasl(SASL_INIT, symbol("ANONYMOUS"))
}

pub fn logins() -> [Script; 3] {
    let response = || binary("\0guest\0guest");
    [
        anonymous(),
        sasl(SASL_INIT, script![symbol("PLAIN"), response()]),
        script![sasl(SASL_INIT, symbol("PLAIN")), sasl(SASL_RESPONSE, response())],
    ]
}

pub fn greeting(login: Script, frame_max: u32, idle_timeout_ms: u32) -> Script {
    let limits = script![uint(frame_max), USHORT, 9_u16, uint(idle_timeout_ms)];
    let properties = map(script![symbol("product"), string("fuzz")]);
    let open = script![string("c"), string("vhost:/"), limits, &[NULL; 4], properties];
    script![raw(SASL_HEADER), login, raw(AMQP_HEADER), frame(OPEN, open), begin(PLENTY)]
}

fn begin(window: u32) -> Script {
    frame(BEGIN, script![NULL, UINT_0, uint(window), uint(PLENTY)])
}

pub fn close() -> Script {
    frame(CLOSE, "")
}

pub fn witness() -> Script {
    let source = composite(SOURCE, string("/queues/w"));
    script![
        frame(ATTACH, script![string("w"), uint(0), TRUE, UBYTE, 1_u8, NULL, source]),
        flow(0, PLENTY, FALSE),
        sender(1, "/queues/q"),
        transfer(1, 0, "", rich()),
        transfer(1, 1, "", described(VALUE, TRUE)),
    ]
}

fn attach(handle: u32, role: u8, source: impl Into<Script>, target: impl Into<Script>) -> Script {
    let properties = map(script![symbol("paired"), TRUE, symbol("priority"), INT_8, 1_u8]);
    let rest = script![NULL, FALSE, UINT_0, ULONG_0, NULL, NULL, properties];
    let modes = script![UBYTE, 2_u8, UBYTE, 0_u8];
    frame(ATTACH, script![string("link"), uint(handle), role, modes, source, target, rest])
}

/// For a receiver, in the fewest bytes.
pub fn bare_attach(name: &str, handle: u32, source: impl Into<Script>) -> Script {
    frame(ATTACH, script![STRING_8, short(name), uint(handle), TRUE, NULL, NULL, source])
}

pub fn sender(handle: u32, address: &str) -> Script {
    attach(handle, FALSE, NULL, composite(TARGET, string(address)))
}

pub fn receiver(handle: u32, address: &str) -> Script {
    let source = composite(SOURCE, string(address));
    script![attach(handle, TRUE, source, NULL), flow(handle, PLENTY, FALSE)]
}

pub fn symbols(names: &[&str]) -> Script {
    let count = names.len() as u8;
    script![
        ARRAY_8,
        short(script![count, SYMBOL_8, names.iter().map(|name| short(*name)).collect::<Script>()])
    ]
}

pub fn source(
    address: impl Into<Script>,
    durable: u32,
    dynamic: u8,
    capabilities: &[&str],
) -> Script {
    let no_local = script![DESCRIBED, ULONG, NO_LOCAL_FILTER, LIST_0];
    let selector = script![DESCRIBED, symbol("apache.org:selector-filter:string"), string("")];
    let filters = map(script![symbol("l"), no_local, symbol("s"), selector]);
    let start = script![address, uint(durable), symbol("never"), UINT_0, dynamic, NULL];
    composite(SOURCE, script![start, symbol("move"), filters, NULL, NULL, symbols(capabilities)])
}

fn flow(handle: u32, credit: u32, drain: u8) -> Script {
    let session = script![NULL, uint(PLENTY), UINT_0, uint(PLENTY)];
    frame(FLOW, script![session, uint(handle), UINT_0, uint(credit), NULL, drain, drain])
}

/// `flags` are the fields from `settled` on.
pub fn transfer(
    handle: u32,
    id: u32,
    flags: impl Into<Script>,
    payload: impl Into<Script>,
) -> Script {
    let fields = script![uint(handle), uint(id), BINARY_8, short("t"), UINT_0, flags];
    step(script![FRAME, 1_u8, composite(TRANSFER, fields), payload])
}

pub fn settle(first: u32, last: u32, state: u64, fields: impl Into<Script>) -> Script {
    frame(DISPOSITION, script![TRUE, uint(first), uint(last), TRUE, composite(state, fields)])
}

fn detach(handle: u32, closed: u8) -> Script {
    frame(DETACH, script![uint(handle), closed])
}

fn data(bytes: impl Into<Script>) -> Script {
    described(DATA, binary(bytes))
}

fn every_type() -> Script {
    let fixed =
        [UBYTE, BYTE, ULONG_8, LONG_8, BOOLEAN, SHORT, INT, FLOAT, CHAR, DOUBLE, TIMESTAMP, UUID];
    let fixed = fixed.map(|code| script![code, &[1; 16][..1 << ((code >> 4) - 5)]]);
    let arrays = script![
        symbols(&["a"]),
        ARRAY_8,
        short(&[3, TRUE]),
        ARRAY_32,
        long(script![1_u32, DESCRIBED, ULONG_0, LIST_0])
    ];
    list(script![
        Script::from_iter(fixed),
        arrays,
        LIST_8,
        short(&[1, NULL]),
        map(script![string("k"), binary("b")])
    ])
}

fn rich() -> Script {
    let ids = script![
        UUID,
        &[7; 16],
        binary("guest"),
        string("/queues/q"),
        string("a.b"),
        string("/queues/q")
    ];
    let rest = script![
        binary("c"),
        symbol("text/plain"),
        symbol("gzip"),
        NULL,
        TIMESTAMP,
        1000_u64,
        string("g")
    ];
    script![
        composite(HEADER, script![TRUE, UBYTE, 5_u8, uint(60_000)]),
        described(DELIVERY_ANNOTATIONS, map("")),
        described(MESSAGE_ANNOTATIONS, map(script![symbol("x-all"), every_type()])),
        composite(PROPERTIES, script![ids, rest]),
        described(APPLICATION_PROPERTIES, map(script![string("k"), string("v")])),
        data("one"),
        data("two"),
        described(FOOTER, map("")),
    ]
}

fn messages() -> [Script; 6] {
    let annotated = |entries| script![described(MESSAGE_ANNOTATIONS, map(entries)), data("a")];
    let death = map(script![
        symbol("queue"),
        string("q"),
        symbol("first-time"),
        TIMESTAMP,
        1_u64,
        symbol("ttl"),
        uint(5)
    ]);
    [
        rich(),
        annotated(script![symbol("x-cc"), list(string("w")), symbol("x-basic-type"), string("t")]),
        annotated(script![
            symbol("x-opt-delivery-delay"),
            uint(50),
            symbol("x-opt-jms-dest"),
            BYTE,
            1_u8
        ]),
        annotated(script![
            symbol("x-opt-deaths"),
            list(death),
            symbol("x-opt-delivery-time"),
            uint(5)
        ]),
        annotated(script![symbol("x-large"), binary(repeat(70, "a"))]),
        script![composite(HEADER, script![FALSE, NULL, UINT_0]), described(SEQUENCE, list(TRUE))],
    ]
}

fn management() -> impl Iterator<Item = Script> {
    let entry = |name: &str, value: Script| script![string(name), value];
    let arguments = |entries| entry("arguments", map(entries));
    let binding = script![
        entry("source", string("x")),
        entry("destination_queue", string("n")),
        entry("binding_key", string("k"))
    ];
    let queue =
        script![entry("exclusive", FALSE.into()), arguments(entry("x-max-length", uint(1)))];
    let declarations = [
        ("PUT", "/queues/n", queue),
        ("PUT", "/exchanges/x", entry("type", string("headers"))),
        ("POST", "/bindings", script![binding, arguments(entry("k", string("v")))]),
    ];
    let queries = [
        vec![
            ("GET", "/queues/n"),
            ("GET", "/bindings?src=x&dstq=n&key=k"),
            ("DELETE", "/exchanges/x"),
        ],
        vec![
            ("DELETE", "/bindings/src=x;dstq=n;key=k;args=%C1%01%00"),
            ("DELETE", "/queues/q/messages"),
            ("DELETE", "/queues/w"),
        ],
    ];
    queries.into_iter().map(move |queries| {
        let queries = queries.into_iter().map(|(method, path)| (method, path, Script::default()));
        let requests = (0..).zip(declarations.clone().into_iter().chain(queries));
        let requests = requests.map(|(id, (method, path, body))| {
            let properties = script![ULONG_0, NULL, string(path), string(method), string("$me")];
            transfer(
                0,
                id,
                TRUE,
                script![composite(PROPERTIES, properties), described(VALUE, map(body))],
            )
        });
        script![sender(0, "/management"), receiver(1, "/management"), requests.collect::<Script>()]
    })
}

fn subscriptions() -> impl Iterator<Item = Script> {
    let sources = [
        source(string("a.*"), 1, FALSE, &["topic"]),
        source(string("a/>"), 0, FALSE, &["topic", "shared", "global"]),
        source(NULL, 0, TRUE, &["temporary-queue"]),
        source(NULL, 0, TRUE, &["temporary-topic"]),
    ];
    sources.into_iter().map(|source| {
        script![
            attach(0, TRUE, source.clone(), NULL),
            with(SECOND, attach(0, TRUE, source, NULL)),
            flow(0, 5, FALSE),
            sender(1, "topic://a.b"),
            transfer(1, 0, "", rich()),
            detach(0, FALSE),
            bare_attach("link", 0, NULL),
            detach(0, TRUE),
        ]
    })
}

pub fn conversations() -> Vec<Script> {
    let messages = messages();
    let by_address =
        ADDRESSES.into_iter().zip(messages.iter().cycle()).map(|(address, message)| {
            script![
                receiver(0, address),
                sender(1, address),
                transfer(1, 0, "", message.clone()),
                act(WAIT, 4),
                settle(0, 2, REJECTED, ""),
            ]
        });
    let to =
        |address| script![composite(PROPERTIES, script![NULL, NULL, string(address)]), data("a")];
    let others = [
        script![
            receiver(0, "q"),
            settle(0, 0, MODIFIED, script![TRUE, FALSE, map(script![symbol("x-a"), every_type()])]),
            settle(1, 1, MODIFIED, script![FALSE, TRUE, map(script![symbol("x-cc"), list("")])]),
            with(HASTY, act(MOVE, 0)),
            settle(2, 2, RELEASED, ""),
            settle(3, 3, ACCEPTED, ""),
            flow(0, 9, TRUE),
            close(),
        ],
        script![
            attach(0, FALSE, NULL, composite(TARGET, "")),
            with(HASTY, transfer(0, 0, "", to("/queues/w"))),
            with(HASTY, transfer(0, 1, TRUE, to("/exchanges/amq.topic/a"))),
            with(HASTY, transfer(0, 2, "", to("/exchanges/amq.topic/b"))),
            transfer(0, 3, "", to("queue://n")),
            attach(1, FALSE, NULL, composite(TARGET, script![&[NULL; 4], TRUE])),
            act(RECONNECT, 0),
        ],
        script![
            frame(END, ""),
            begin(1),
            attach(0, TRUE, composite(SOURCE, string("q")), NULL),
            frame(FLOW, script![UINT_0, uint(2), UINT_0, uint(9), UINT_0, UINT_0, uint(9)]),
            sender(1, "q"),
            act(TRICKLE, 33),
            transfer(
                1,
                0,
                &[FALSE, TRUE],
                script![DESCRIBED, ULONG_8, DATA as u8, BINARY_32, 19_600_u32]
            ),
            transfer(1, 0, "", repeat(140, "b")),
            transfer(1, 1, &[FALSE, TRUE], DESCRIBED),
            transfer(1, 1, &[FALSE, FALSE, NULL, NULL, FALSE, TRUE], ""),
            act(STALL, 0),
            flow(0, 9, TRUE),
            act(STALL, 0),
            raw(b"\0\0\0\x08\x02\0\0\0"),
            act(FORCE_CLOSE, 0),
            close(),
        ],
    ];
    with_options(by_address.chain(management()).chain(subscriptions()).chain(others).collect())
}

/// Performatives, values and messages.
pub fn payloads() -> Vec<Script> {
    let frames = [
        anonymous(),
        begin(1),
        attach(0, TRUE, source(string("a"), 1, FALSE, &["topic"]), composite(TARGET, "")),
        flow(0, 1, TRUE),
        transfer(0, 0, TRUE, ""),
        settle(0, 1, MODIFIED, script![TRUE, FALSE, map("")]),
        detach(0, TRUE),
        frame(OPEN, script![string("c"), NULL, uint(512)]),
    ];
    let frames = frames.into_iter().map(|step| Script(step.0[2..].into()));
    frames.chain(messages().into_iter().chain([every_type()]).map(step)).collect()
}
