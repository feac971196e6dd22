//! The parsers alone, which run far more often a second than whole connections do.

use bytes::BytesMut;
use leveret::amqp10::address::{self, Hints, Kind, Source, Target};
use leveret::amqp10::codec::performative::{Attach, Performative, Terminus};
use leveret::amqp10::codec::sections::{Sections, check_body};
use leveret::amqp10::codec::{Encode, Reader, descriptor, frame as frame10};
use leveret::amqp10::convert::{AnyProperties, Lead, to_amqp091};
use leveret::amqp091::codec::basic::Basic;
use leveret::amqp091::codec::content::{Header, max_properties_bytes};
use leveret::amqp091::codec::frame::Frame;
use leveret::amqp091::codec::method::{Method, Publish, Settle};
use leveret::amqp091::codec::properties::Summary;
use leveret::amqp091::codec::table;
use leveret::connection::FRAME_MAX;
use leveret_shards::command::Delivery;
use leveret_shards::message::{Envelope, Format, Message, PropertiesCodec, Property};
use leveret_shards::value::{Table, Value};

use crate::memory::{self, VALUE_GROWTH};
use crate::output::check_sections;
use crate::script::expand;

const BASE_BYTES: usize = 32 << 10;
const MAX_NAME_BYTES: usize = 255;

pub fn amqp091(input: &[u8]) {
    for bytes in &expand(input) {
        in_proportion(bytes, || {
            _ = (Frame::parse(bytes, FRAME_MAX), Header::parse(bytes));
            _ = (Method::parse(bytes), Publish::parse(bytes), Settle::parse(bytes));
        });
        if let Ok(fields) = table::decode(bytes) {
            let once = encoded(&fields);
            assert_eq!(once.len(), 4 + bytes.len());
            assert_eq!(encoded(&table::decode(&once[4..]).unwrap()), once);
        }
        let mut body = leveret::amqp091::codec::Reader(bytes);
        if let Some(properties) = body.long_string().ok().filter(|it| Summary::of(it).is_ok()) {
            let room = max_properties_bytes(4096);
            check_properties(&Basic::parse(properties).encode_within(room), room);
            handle(&Message::new(&Envelope { properties, ..Envelope::default() }, body.0));
        }
    }
}

pub fn amqp10(input: &[u8]) {
    for bytes in &expand(input) {
        in_proportion(bytes, || {
            _ = frame10::Frame::parse(bytes, frame10::Kind::Amqp, FRAME_MAX);
            if let Ok(Performative::Attach(body)) = Performative::parse(bytes)
                && let Ok(attach) = Attach::parse(body)
            {
                _ = Terminus::parse(attach.source, descriptor::SOURCE);
                _ = Terminus::parse(attach.target, descriptor::TARGET);
            }
        });
        let mut reader = Reader(bytes);
        if let Ok(item) = reader.item() {
            let mut again = Vec::new();
            item.encode(&mut again);
            assert_eq!(again, bytes[..bytes.len() - reader.0.len()]);
            _ = item.check();
        }
        let Ok(sections) = Sections::parse(bytes) else { continue };
        let (properties, body) = bytes.split_at(sections.body_offset);
        if sections.check().and(check_body(body)).is_ok() {
            let envelope = Envelope { format: Format::Amqp10, properties, ..Envelope::default() };
            handle(&Message::new(&envelope, body));
        }
    }
}

/// Does to a message that was admitted all that routing, dead-lettering and consumers can.
fn handle(message: &Message) {
    let envelope = message.envelope();
    in_proportion(message.as_bytes(), || drop(AnyProperties.headers(&envelope)));
    for property in [Property::MessageId, Property::CorrelationId, Property::Timestamp] {
        AnyProperties.property(&envelope, property);
    }
    let mut headers = AnyProperties.headers(&envelope);
    headers.set("x-added", Value::I32(7));
    let properties = &AnyProperties.rewrite(&envelope, &headers, false);
    let rewritten = Envelope { properties, ..envelope };
    assert_eq!(AnyProperties.headers(&rewritten).get("x-added"), Some(&Value::I32(7)));
    for message in [message.clone(), Message::new(&rewritten, message.body())] {
        if message.format() == Format::Amqp10 {
            let room = max_properties_bytes(4096);
            check_properties(to_amqp091(message.clone(), room).envelope().properties, room);
        }
        let delivery = Delivery { message, redelivered: false, returns: 0, is_stamped: false };
        let mut lead = Lead::after(&[]);
        let tail = lead.prepare(&delivery);
        check_sections(&[&lead.bytes, tail].concat());
    }
}

pub fn address(input: &[u8]) {
    for text in expand(input).iter().filter_map(|bytes| str::from_utf8(bytes).ok()) {
        assert_eq!(address::queue_in(&address::of_queue(text)).as_deref(), Some(text));
        let kinds = [None, Some(Kind::Queue), Some(Kind::Topic)];
        for (kind, bare_is_topic) in
            kinds.into_iter().map(|kind| (kind, false)).chain([(None, true)])
        {
            in_proportion(text.as_bytes(), || {
                let names = names_in(text, Hints { kind, bare_is_topic });
                assert!(names.iter().all(|name| name.len() <= MAX_NAME_BYTES), "{names:?}");
            });
        }
    }
}

/// The names and keys that the engine would be given.
fn names_in(text: &str, hints: Hints) -> Vec<String> {
    let mut names = match address::target(text, hints) {
        Ok(Target::Queue(queue)) => vec![queue.name],
        Ok(Target::Exchange { name, key }) => vec![name, key.unwrap_or_default()],
        Ok(Target::Topic { key }) => vec![key],
        Err(_) => Vec::new(),
    };
    match address::source(text, hints) {
        Ok(Source::Queue(queue)) => names.push(queue.name),
        Ok(Source::Topic(pattern)) => names.extend([pattern.exchange, pattern.key]),
        Err(_) => {}
    }
    names
}

/// With a half to spare, for arrays whose elements take no bytes.
fn in_proportion(input: &[u8], work: impl FnOnce()) {
    memory::bounded(|| {
        work();
        BASE_BYTES + input.len() * VALUE_GROWTH * 3 / 2
    });
}

fn check_properties(properties: &[u8], max_bytes: usize) {
    assert!(properties.len() <= max_bytes, "{} bytes of properties", properties.len());
    Summary::of(properties).unwrap();
}

fn encoded(fields: &Table) -> BytesMut {
    let mut out = BytesMut::new();
    table::encode(fields, &mut out);
    out
}
