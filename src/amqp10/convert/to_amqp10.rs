//! A message of either protocol, for a 1.0 consumer: some sections that are written anew, and
//! then stored bytes as they are.

use foldhash::HashSet;
use leveret_shards::command::Delivery;
use leveret_shards::message::{Envelope, Format};
use leveret_shards::value::{Table, Value};

use super::headers::{self, EXCHANGE, ROUTING_KEY, is_annotation, is_ours, put_annotations};
use super::values::{Id, Loose, timestamp};
use super::{ENCODED_BODY, TYPE_ANNOTATION};
use crate::amqp10::address;
use crate::amqp10::codec::sections::{Header, Sections, check_body};
use crate::amqp10::codec::{Binary, Composite, Described, Encode, Null, Symbol};
use crate::amqp10::codec::{code, compound, descriptor, sized_head};
use crate::amqp091::codec::basic::Basic;

/// What the sections before the bare message are made from. Neighbours mostly agree in it.
struct Origin<'a> {
    facts: Facts,
    /// The exchange, the routing key and the published sections, which lie end to end.
    texts: &'a [u8],
}

/// Redelivery, returns, time to live, and the lengths of the exchange and the routing key.
type Facts = (bool, u32, Option<u64>, usize, usize);

/// Writes the start of each message in a run of deliveries.
pub struct Lead<'a> {
    /// The first `kept` are the caller's.
    pub bytes: Vec<u8>,
    kept: usize,
    origin: Option<Origin<'a>>,
}

impl<'a> Lead<'a> {
    pub fn after(start: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(256);
        bytes.extend_from_slice(start);
        Self { bytes, kept: start.len(), origin: None }
    }

    /// Makes the bytes right for this delivery, and returns the rest of its message.
    #[inline(always)]
    pub fn prepare(&mut self, delivery: &'a Delivery) -> &'a [u8] {
        let (message, envelope) = (&delivery.message, delivery.message.envelope());
        if envelope.format == Format::Amqp091 {
            self.convert(delivery);
            return message.body();
        }
        let Envelope { exchange, routing_key, ttl_ms, properties, .. } = envelope;
        let facts =
            (delivery.redelivered, delivery.returns, ttl_ms, exchange.len(), routing_key.len());
        let stored = message.after_head();
        if let Some(origin) = self.origin.as_ref().filter(|origin| origin.facts == facts)
            && let Some(bare) = stored.strip_prefix(origin.texts)
            && let [code::DESCRIBED, code::ULONG_8, next, ..] = *bare
            && u64::from(next) >= descriptor::PROPERTIES
        {
            return bare;
        }
        let bare_offset = self.annotate(delivery, properties);
        let (texts, bare) = stored.split_at(exchange.len() + routing_key.len() + bare_offset);
        self.origin = Some(Origin { facts, texts });
        bare
    }

    /// Returns where in `published` the bare message begins.
    #[inline(never)]
    fn annotate(&mut self, delivery: &Delivery, published: &[u8]) -> usize {
        let sections = Sections::stored(published);
        let priority = Header::parse(sections.header).unwrap_or_default().priority;
        self.begin(delivery, priority, |out| {
            let theirs =
                sections.annotations.entries().filter(|(key, _)| !key.text().is_some_and(is_ours));
            theirs.flat_map(|(key, value)| [key, value]).inspect(|item| item.encode(out)).count()
                / 2
        });
        sections.bare_offset
    }

    /// Writes the header and the annotations. `more` counts the annotations that it adds.
    fn begin(
        &mut self,
        delivery: &Delivery,
        priority: Option<u8>,
        more: impl FnOnce(&mut Vec<u8>) -> usize,
    ) {
        let (out, envelope) = (&mut self.bytes, delivery.message.envelope());
        out.truncate(self.kept);
        let ttl_ms = envelope.ttl_ms.map(|ttl_ms| u32::try_from(ttl_ms).unwrap_or(u32::MAX));
        let count = Some(delivery.returns).filter(|count| *count > 0);
        out.extend_from_slice(&[code::DESCRIBED, code::ULONG_8, descriptor::HEADER as u8]);
        compound(out, code::LIST_8, |out| {
            envelope.persistent.encode(out);
            priority.encode(out);
            ttl_ms.encode(out);
            (!delivery.redelivered).encode(out);
            4 + count.inspect(|count| count.encode(out)).iter().count()
        });
        put_annotations(out, |out| {
            for (name, text) in [(EXCHANGE, envelope.exchange), (ROUTING_KEY, envelope.routing_key)]
            {
                Symbol(name).encode(out);
                Loose(text).encode(out);
            }
            2 + more(out)
        });
    }

    #[inline(never)]
    fn convert(&mut self, delivery: &Delivery) {
        self.origin = None;
        let envelope = delivery.message.envelope();
        let (mut basic, body) = (Basic::parse(envelope.properties), delivery.message.body());
        let is_encoded = basic.kind == Some(ENCODED_BODY) && check_body(body).is_ok();
        if let Some(kind) = basic.kind.filter(|_| !is_encoded) {
            basic.headers.set(TYPE_ANNOTATION, Value::string(kind));
        }
        let (annotations, application_properties) =
            sort_headers(std::mem::take(&mut basic.headers));
        self.begin(delivery, basic.priority, |out| {
            annotations
                .0
                .iter()
                .for_each(|(name, value)| headers::put_annotation(name, value, out));
            annotations.0.len()
        });
        let out = &mut self.bytes;
        put_properties(&basic, out);
        if !application_properties.0.is_empty() {
            Described(descriptor::APPLICATION_PROPERTIES, application_properties).encode(out);
        }
        if !is_encoded {
            out.extend_from_slice(&[code::DESCRIBED, code::ULONG_8, descriptor::DATA as u8]);
            sized_head(out, code::BINARY_8, body.len());
        }
    }
}

/// Into annotations and application properties, without what neither can hold.
fn sort_headers(headers: Table<'_>) -> (Table<'_>, Table<'_>) {
    let mut seen = HashSet::default();
    let (annotations, others) = headers
        .0
        .into_iter()
        .filter(|(name, value)| match is_annotation(name) {
            true => name.is_ascii() && !is_ours(name),
            false => {
                str::from_utf8(name).is_ok() && !matches!(value, Value::Array(_) | Value::Table(_))
            }
        })
        .filter(|(name, _)| seen.insert(name.clone()))
        .partition(|(name, _)| is_annotation(name));
    (Table(annotations), Table(others))
}

fn put_properties(basic: &Basic, out: &mut Vec<u8>) {
    let symbol = |text: Option<_>| text.filter(|text: &&[u8]| text.is_ascii()).map(Symbol);
    let reply_to = basic.reply_to.and_then(|queue| str::from_utf8(queue).ok());
    let fields: [&dyn Encode; 11] = [
        &basic.message_id.map(Id),
        &basic.user_id.map(Binary),
        &Null,
        &Null,
        &reply_to.map(address::of_queue),
        &basic.correlation_id.map(Id),
        &symbol(basic.content_type),
        &symbol(basic.content_encoding),
        &Null,
        &basic.timestamp.map(timestamp),
        &basic.app_id.and_then(|text| str::from_utf8(text).ok()),
    ];
    if fields.iter().any(|field| !field.is_null()) {
        Composite(descriptor::PROPERTIES, &fields).encode(out);
    }
}
