//! A first look at JSON from outside, before any of it becomes a tree in memory.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// In a tree, a value of a few bytes can take hundreds.
const MAX_VALUES: usize = 250_000;
/// serde_json takes the value of this key for more JSON, with a fresh limit on its depth. What it
/// then writes, it may not be able to read.
pub const RESERVED_KEY: &str = "$serde_json::private::RawValue";

pub fn vet(bytes: &[u8]) -> serde_json::Result<()> {
    Walk(&Cell::new(0)).deserialize(&mut serde_json::Deserializer::from_slice(bytes)).map(drop)
}

/// Counts values, keys too. Gives whether one is the reserved key's text.
#[derive(Clone, Copy)]
struct Walk<'a>(&'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<bool, D::Error> {
        if self.0.replace(self.0.get() + 1) == MAX_VALUES {
            return Err(Error::custom(format_args!("it has more than {MAX_VALUES} values")));
        }
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<bool, A::Error> {
        while let Some(is_reserved) = fields.next_key_seed(self)? {
            if is_reserved {
                return Err(Error::custom(format_args!("the key '{RESERVED_KEY}' is reserved")));
            }
            fields.next_value_seed(self)?;
        }
        Ok(false)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<bool, A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(false)
    }

    fn visit_str<E>(self, text: &str) -> Result<bool, E> {
        Ok(text == RESERVED_KEY)
    }

    fn visit_unit<E>(self) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_bool<E>(self, _: bool) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_i64<E>(self, _: i64) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_u64<E>(self, _: u64) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_f64<E>(self, _: f64) -> Result<bool, E> {
        Ok(false)
    }
}
