//! The codec against `amq-protocol`, against itself, and against damaged input.

use amq_protocol::frame::{AMQPFrame, WriteContext, gen_frame, parse_frame};
use amq_protocol::protocol::{AMQPClass, basic};
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable};
use bytes::BytesMut;
use leveret_shards::message::{Envelope, Message};
use leveret_shards::value::{Table, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::content::ContentWriter;
use super::frame::Frame;
use super::method::{Method, Publish, Settle};
use super::properties::{self, Edit, Summary};
use super::{Malformed, Reader, table};
use crate::output::Output;

fn values() -> impl Strategy<Value = Value<'static>> {
    let bytes = || prop::collection::vec(any::<u8>(), 0..20);
    let leaf = prop_oneof![
        Just(Value::Void),
        any::<bool>().prop_map(Value::Bool),
        any::<i8>().prop_map(Value::I8),
        any::<u8>().prop_map(Value::U8),
        any::<i16>().prop_map(Value::I16),
        any::<u16>().prop_map(Value::U16),
        any::<i32>().prop_map(Value::I32),
        any::<u32>().prop_map(Value::U32),
        any::<i64>().prop_map(Value::I64),
        (-1e9..1e9f32).prop_map(Value::F32),
        (-1e99..1e99f64).prop_map(Value::F64),
        any::<(u8, u32)>().prop_map(|(scale, digits)| Value::Decimal { scale, digits }),
        any::<u64>().prop_map(Value::Timestamp),
        bytes().prop_map(|text| Value::String(text.into())),
        bytes().prop_map(|bytes| Value::Bytes(bytes.into())),
    ];
    leaf.prop_recursive(3, 20, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::Array),
            tables_of(inner).prop_map(Value::Table),
        ]
    })
}

/// In order of name, which is how the other codec keeps them.
fn tables_of(
    values: impl Strategy<Value = Value<'static>>,
) -> impl Strategy<Value = Table<'static>> {
    let field = |(name, value): (String, _)| (name.into_bytes().into(), value);
    prop::collection::btree_map("[a-z]{0,6}", values, 0..5)
        .prop_map(move |fields| Table(fields.into_iter().map(field).collect()))
}

fn their_table(table: &Table) -> FieldTable {
    let mut theirs = FieldTable::default();
    for (name, value) in &table.0 {
        theirs.insert(str::from_utf8(name).unwrap().into(), their_value(value));
    }
    theirs
}

fn their_value(value: &Value) -> AMQPValue {
    match value.clone() {
        Value::Void => AMQPValue::Void,
        Value::Bool(flag) => AMQPValue::Boolean(flag),
        Value::I8(n) => AMQPValue::ShortShortInt(n),
        Value::U8(n) => AMQPValue::ShortShortUInt(n),
        Value::I16(n) => AMQPValue::ShortInt(n),
        Value::U16(n) => AMQPValue::ShortUInt(n),
        Value::I32(n) => AMQPValue::LongInt(n),
        Value::U32(n) => AMQPValue::LongUInt(n),
        Value::I64(n) => AMQPValue::LongLongInt(n),
        Value::F32(n) => AMQPValue::Float(n),
        Value::F64(n) => AMQPValue::Double(n),
        Value::Decimal { scale, digits } => {
            AMQPValue::DecimalValue(DecimalValue { scale, value: digits })
        }
        Value::Timestamp(seconds) => AMQPValue::Timestamp(seconds),
        Value::String(text) => AMQPValue::LongString(text.into_owned().into()),
        Value::Bytes(bytes) => AMQPValue::ByteArray(bytes.into_owned().into()),
        Value::Array(items) => {
            AMQPValue::FieldArray(items.iter().map(their_value).collect::<Vec<_>>().into())
        }
        Value::Table(table) => AMQPValue::FieldTable(their_table(&table)),
    }
}

fn their_method(method: basic::AMQPMethod) -> Vec<u8> {
    let frame = AMQPFrame::Method(1, AMQPClass::Basic(method));
    gen_frame(&frame)(WriteContext::from(Vec::new())).unwrap().write
}

fn payload(bytes: &[u8]) -> &[u8] {
    Frame::parse(bytes, u32::MAX).unwrap().unwrap().0.payload
}

fn nested(depth: usize) -> BytesMut {
    let value = (0..depth).fold(Value::Void, |inner, _| Value::Array(vec![inner]));
    let mut out = BytesMut::new();
    table::encode(&Table::from([("deep", value)]), &mut out);
    out
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_consume_from_the_other_codec_is_read_whole(
        arguments in tables_of(values()), queue in "\\PC{0,20}", flags in any::<[bool; 4]>(),
    ) {
        let [no_local, no_ack, exclusive, nowait] = flags;
        let bytes = their_method(basic::AMQPMethod::Consume(basic::Consume {
            queue: queue.as_str().into(),
            consumer_tag: "tag".into(),
            no_local, no_ack, exclusive, nowait,
            arguments: their_table(&arguments),
        }));
        let Ok(Method::Consume(read)) = Method::parse(payload(&bytes)) else { panic!("not a consume") };
        prop_assert_eq!((read.queue, read.tag, read.arguments), (&*queue, "tag", arguments));
        prop_assert_eq!([read.no_ack, read.exclusive, read.no_wait], [no_ack, exclusive, nowait]);
    }

    #[test]
    fn the_other_codec_reads_a_delivery_of_any_size(
        headers in tables_of(values()), size in 0..70_000usize, frame_max in 4096..40_000u32, tag: u64,
    ) {
        let properties = properties::edit(&[0, 0], &[Edit::Headers(&headers), Edit::ReplyTo("me")]);
        let envelope = Envelope { exchange: b"x", routing_key: b"key", ..Default::default() };
        let body: Vec<u8> = (0..size).map(|at| at as u8).collect();
        let mut output = Output::default();
        let mut writer = ContentWriter { output: &mut output, channel: 7, frame_max };
        writer.deliver(b"consumer", tag, true, &envelope);
        writer.content(&Message::new(&envelope, &body), &properties);

        let bytes: Vec<u8> = output.slices().flat_map(|slice| slice.to_vec()).collect();
        let (mut rest, mut read_body, mut others) = (&bytes[..], Vec::new(), Vec::new());
        while !rest.is_empty() {
            let (after, frame) = parse_frame(rest).unwrap();
            prop_assert!(rest.len() - after.len() <= frame_max as usize);
            rest = after;
            match frame {
                AMQPFrame::Body(7, piece) => read_body.extend(piece),
                other => others.push(other),
            }
        }
        prop_assert_eq!(read_body, body);
        let [AMQPFrame::Method(7, AMQPClass::Basic(basic::AMQPMethod::Deliver(deliver))), AMQPFrame::Header(7, header)] =
            &others[..] else { panic!("{others:?}") };
        prop_assert_eq!((deliver.delivery_tag, deliver.routing_key.as_str()), (tag, "key"));
        let expected = basic::AMQPProperties::default().with_headers(their_table(&headers));
        prop_assert_eq!(&header.properties, &expected.with_reply_to("me".into()));
        prop_assert_eq!(header.body_size, size as u64);
    }

    #[test]
    fn properties_that_pass_the_check_can_always_be_edited(
        headers in tables_of(values()), damage in prop::collection::vec(any::<(usize, u8)>(), 0..3),
    ) {
        let mut bytes = properties::edit(&[0x11, 0, 2, 1, b'5'], &[Edit::Headers(&headers)]);
        for (at, byte) in damage {
            let at = at % bytes.len();
            bytes[at] = byte;
        }
        if let Ok(before) = Summary::of(&bytes) {
            prop_assert_eq!(&properties::edit(&bytes, &[]), &bytes);
            let edited = properties::edit(&bytes, &[Edit::NoExpiration]);
            let after = Summary::of(&edited).unwrap();
            prop_assert_eq!((after.expiration, after.persistent), (None, before.persistent));
        }
    }

    #[test]
    fn a_method_that_is_cut_short_or_runs_on_is_refused(cut in 1..12usize, delivery_tag: u64) {
        let nack = basic::Nack { delivery_tag, multiple: true, requeue: false };
        let nack = their_method(basic::AMQPMethod::Nack(nack));
        let publish = basic::Publish { exchange: "abc".into(), routing_key: "def".into(), ..Default::default() };
        let publish = their_method(basic::AMQPMethod::Publish(publish));
        let (nack, publish) = (payload(&nack), payload(&publish));
        prop_assert_eq!(Settle::parse(nack).map(|read| (read.tag, read.multiple)), Ok((delivery_tag, true)));
        prop_assert_eq!(Settle::parse(&nack[..nack.len() - cut]), Err(Malformed::Truncated));
        prop_assert_eq!(Publish::parse(&publish[..publish.len() - cut]), Err(Malformed::Truncated));
        prop_assert_eq!(Publish::parse(&[publish, &vec![0; cut]].concat()).err(), Some(Malformed::TrailingBytes));
    }
}

#[test]
fn nesting_is_refused_just_past_its_limit() {
    assert!(Reader(&nested(table::MAX_DEPTH)).table().is_ok());
    assert_eq!(Reader(&nested(table::MAX_DEPTH + 1)).table(), Err(Malformed::TooDeep));
}
