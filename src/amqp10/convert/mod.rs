//! Messages for a consumer of the other protocol, and both formats as the engine reads them.
//!
//! A message is stored as it was published. Of one from a 1.0 client, the envelope's properties
//! are the sections before the body, and the body is the rest, footer included.

mod headers;
mod to_amqp091;
mod to_amqp10;
pub(super) mod values;

use leveret_shards::message::{Envelope, Format, PropertiesCodec, Property};
use leveret_shards::value::{Table, Value};

pub(super) use self::headers::{COPIES, annotations_as_headers};
pub use self::to_amqp10::Lead;
pub use self::to_amqp091::to_amqp091;
use super::codec::sections::{Field, Sections};
use crate::amqp091::BasicProperties;

/// The `type` of a 0-9-1 message whose body is 1.0 sections.
const ENCODED_BODY: &[u8] = b"amqp-1.0";
const TYPE_ANNOTATION: &str = "x-basic-type";

/// Lets the engine work with the properties of either protocol.
pub struct AnyProperties;

impl PropertiesCodec for AnyProperties {
    fn headers<'a>(&self, envelope: &Envelope<'a>) -> Table<'a> {
        match envelope.format {
            Format::Amqp091 => BasicProperties.headers(envelope),
            Format::Amqp10 => headers::of(&Sections::stored(envelope.properties)),
        }
    }

    fn property<'a>(&self, envelope: &Envelope<'a>, property: Property) -> Option<Value<'a>> {
        if envelope.format == Format::Amqp091 {
            return BasicProperties.property(envelope, property);
        }
        let field = |field| Sections::stored(envelope.properties).property(field);
        match property {
            Property::MessageId => values::id(field(Field::MessageId)).map(Value::String),
            Property::CorrelationId => values::id(field(Field::CorrelationId)).map(Value::String),
            Property::Timestamp => {
                values::seconds(field(Field::CreationTime)).map(Value::Timestamp)
            }
            Property::Expiration => envelope.ttl_ms.map(|ms| Value::String(values::digits(ms))),
        }
    }

    /// A 1.0 message is delivered with the time to live of its envelope, whatever its header says.
    fn rewrite(&self, envelope: &Envelope, headers: &Table, keep_expiration: bool) -> Vec<u8> {
        match envelope.format {
            Format::Amqp091 => BasicProperties.rewrite(envelope, headers, keep_expiration),
            Format::Amqp10 => headers::rewrite(envelope.properties, headers),
        }
    }
}
