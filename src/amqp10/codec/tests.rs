//! The codec against `serde_amqp` and `fe2o3-amqp`'s types, and against damaged input.

use fe2o3_amqp::types::definitions::{Handle, Role};
use fe2o3_amqp::types::messaging::{DeliveryState, Modified};
use fe2o3_amqp::types::performatives as theirs;
use leveret_shards::command::Delivery;
use leveret_shards::message::{Envelope, Format, Message, PropertiesCodec};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_amqp::Value;

use super::performative::{Attach, Performative, State};
use super::sections::{Sections, check_body};
use super::*;
use crate::amqp10::convert::{AnyProperties, Lead, to_amqp091};

fn scalars() -> impl Strategy<Value = Value> {
    prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<u8>().prop_map(Value::from),
        any::<u16>().prop_map(Value::from),
        prop_oneof![0..300_u32, any::<u32>()].prop_map(Value::from),
        prop_oneof![0..300_u64, any::<u64>()].prop_map(Value::from),
        any::<i8>().prop_map(Value::from),
        any::<i16>().prop_map(Value::from),
        prop_oneof![-200..200, any::<i32>()].prop_map(Value::from),
        prop_oneof![-200..200_i64, any::<i64>()].prop_map(Value::from),
        any::<f32>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        any::<char>().prop_map(Value::from),
        any::<i64>().prop_map(|ms| Value::Timestamp(ms.into())),
        any::<[u8; 16]>().prop_map(|bytes| Value::Uuid(bytes.into())),
        vec(any::<u8>(), 0..300).prop_map(|bytes| Value::Binary(bytes.into())),
        ".{0,150}".prop_map(Value::from),
        "[a-z-]{0,20}".prop_map(|name| Value::Symbol(name.into())),
    ]
}

fn values() -> impl Strategy<Value = Value> {
    scalars().prop_recursive(3, 20, 5, |inner| {
        prop_oneof![vec(inner.clone(), 0..5).prop_map(Value::List), maps(inner)]
    })
}

fn maps(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    let names =
        "x-[a-c]|x-cc|x-opt-deaths|x-death|queue".prop_map(|name| Value::Symbol(name.into()));
    vec((names, values), 0..5).prop_map(|entries| Value::Map(entries.into_iter().collect()))
}

/// Reads a value with our decoder, and writes it with our encoder.
struct Again<'a>(Item<'a>);

impl Encode for Again<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        let Ok(scalar) = self.0.scalar() else {
            let (code, items) = match self.0.is_map() {
                true => (code::MAP_8, self.0.map()),
                false => (code::LIST_8, self.0.elements()),
            };
            return compound(out, code, |out| {
                items.unwrap().map(|item| Again(item.unwrap()).encode(out)).count()
            });
        };
        match scalar {
            Scalar::Null => Null.encode(out),
            Scalar::Bool(value) => value.encode(out),
            Scalar::U8(value) => value.encode(out),
            Scalar::U16(value) => value.encode(out),
            Scalar::U32(value) => value.encode(out),
            Scalar::U64(value) => value.encode(out),
            Scalar::I8(value) => value.encode(out),
            Scalar::I16(value) => value.encode(out),
            Scalar::I32(value) => value.encode(out),
            Scalar::I64(value) => value.encode(out),
            Scalar::F32(value) => value.encode(out),
            Scalar::F64(value) => value.encode(out),
            Scalar::Timestamp(ms) => Timestamp(ms).encode(out),
            Scalar::Binary(bytes) => Binary(bytes).encode(out),
            Scalar::String(text) => str::from_utf8(text).unwrap().encode(out),
            Scalar::Symbol(name) => Symbol(name).encode(out),
            Scalar::Uuid(_) | Scalar::Opaque => self.0.encode(out),
        }
    }
}

fn ours(value: &dyn Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.encode(&mut bytes);
    bytes
}

fn section(descriptor: u8, value: &Value) -> Vec<u8> {
    [vec![0, code::ULONG_8, descriptor], serde_amqp::to_vec(value).unwrap()].concat()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn values_come_back_through_both_codecs(value in values()) {
        let bytes = serde_amqp::to_vec(&value).unwrap();
        let item = Reader(&bytes).item().unwrap();
        prop_assert_eq!(item.check(), Ok(()));
        prop_assert_eq!(&ours(&item), &bytes);
        prop_assert_eq!(serde_amqp::from_slice::<Value>(&ours(&Again(item))).unwrap(), value);
        prop_assert!(Reader(&bytes[..bytes.len() - 1]).item().is_err());
    }

    #[test]
    fn arrays_agree(names in vec("[a-z]{0,99}", 1..6)) {
        let array: serde_amqp::primitives::Array<serde_amqp::primitives::Symbol> =
            names.iter().map(|name| name.as_str().into()).collect::<Vec<_>>().into();
        let bytes = serde_amqp::to_vec(&array).unwrap();
        let read = Reader(&bytes).item().unwrap().elements().unwrap().map(|item| item.unwrap().bytes);
        prop_assert!(read.eq(names.iter().map(String::as_bytes)));
        prop_assert_eq!(array, serde_amqp::from_slice(&ours(&Array(code::SYMBOL_8, &names))).unwrap());
    }

    #[test]
    fn performatives_read_as_they_were_written(a: u32, b: Option<u32>, c: Option<u32>, p: bool, q: bool, r: Option<bool>) {
        let bytes = serde_amqp::to_vec(&theirs::Transfer {
            handle: Handle(a), delivery_id: b, delivery_tag: Some(vec![1].into()), message_format: c, settled: r,
            more: p, rcv_settle_mode: None, state: None, resume: false, aborted: q, batchable: p,
        }).unwrap();
        let bytes = [&bytes[..], b"payload"].concat();
        let Ok(Performative::Transfer(it)) = Performative::parse(&bytes) else { panic!() };
        prop_assert_eq!(
            (it.handle, it.delivery_id, it.message_format, it.settled, it.more, it.aborted, it.payload),
            (a, b, c.unwrap_or(0), r == Some(true), p, q, &b"payload"[..])
        );

        let bytes = serde_amqp::to_vec(&theirs::Flow {
            next_incoming_id: c, incoming_window: a, next_outgoing_id: 1, outgoing_window: 2, handle: b.map(Handle),
            delivery_count: c, link_credit: b, available: c, drain: p, echo: q, properties: None,
        }).unwrap();
        let Ok(Performative::Flow(it)) = Performative::parse(&bytes) else { panic!() };
        prop_assert_eq!(
            (it.next_incoming_id, it.incoming_window, it.handle, it.delivery_count, it.link_credit, it.drain, it.echo),
            (c, a, b, c, b, p, q)
        );

        let modified = Modified { delivery_failed: r, undeliverable_here: Some(q), message_annotations: None };
        let bytes = serde_amqp::to_vec(&theirs::Disposition {
            role: Role::Receiver, first: a, last: b, settled: p, state: Some(DeliveryState::Modified(modified)), batchable: q,
        }).unwrap();
        let Ok(Performative::Disposition(it)) = Performative::parse(&bytes) else { panic!() };
        let state = State::Modified { delivery_failed: r == Some(true), undeliverable_here: q, annotations: Item::default() };
        prop_assert_eq!((it.is_receiver, it.first, it.last, it.settled, it.state), (true, a, b.unwrap_or(a), p, state));
    }

    #[test]
    fn a_damaged_performative_never_panics(
        descriptor in 0x10..0x19_u8, fields in vec(values(), 0..14), damage in vec(any::<(prop::sample::Index, u8)>(), 0..3),
    ) {
        let mut bytes = section(descriptor, &Value::List(fields));
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
        if let Ok(Performative::Attach(body)) = Performative::parse(&bytes) {
            prop_assert_eq!(body, &bytes);
            let _ = Attach::parse(body);
        }
    }

    #[test]
    fn whatever_passes_the_checks_converts_to_something_that_passes_them(
        annotations in maps(values()), properties in vec(scalars(), 0..13), headers in maps(values()), body in values(),
        damage in vec(any::<(prop::sample::Index, u8)>(), 0..2),
    ) {
        let sections = [(0x72, annotations), (0x73, Value::List(properties)), (0x74, headers), (0x77, body)];
        let mut bytes = sections.map(|(descriptor, value)| section(descriptor, &value)).concat();
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
        let check = |bytes: &[u8]| {
            let sections = Sections::parse(bytes)?;
            sections.check().and(check_body(&bytes[sections.body_offset..])).map(|()| (sections.bare_offset, sections.body_offset))
        };
        let Ok((bare_offset, body_offset)) = check(&bytes) else { prop_assert!(!damage.is_empty()); return Ok(()) };
        let (properties, body) = bytes.split_at(body_offset);
        let envelope = Envelope { format: Format::Amqp10, properties, ..Envelope::default() };
        let mut headers = AnyProperties.headers(&envelope);
        headers.set("x-a", leveret_shards::value::Value::I8(1));
        let rewritten = AnyProperties.rewrite(&envelope, &headers, true);
        prop_assert!(rewritten.ends_with(&properties[bare_offset..]) && check(&rewritten).is_ok());

        let native = Message::new(&envelope, body);
        let foreign = to_amqp091(native.clone(), 4096);
        prop_assert!(crate::amqp091::codec::properties::Summary::of(foreign.envelope().properties).is_ok());
        for message in [native, foreign] {
            let delivery = Delivery { message, redelivered: false, returns: 0, is_stamped: false };
            let mut lead = Lead::after(&[]);
            let tail = lead.prepare(&delivery);
            prop_assert!(check(&[&lead.bytes, tail].concat()).is_ok());
        }
    }
}
