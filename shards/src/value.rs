//! Typed values for arguments and headers, borrowed from the wire where they can be.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// Text that a client sent. It need not be UTF-8.
pub type Text<'a> = Cow<'a, [u8]>;

/// The order of the variants is part of the definitions' stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value<'a> {
    Void,
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    Decimal {
        scale: u8,
        digits: u32,
    },
    /// Seconds since 1970.
    Timestamp(u64),
    String(Text<'a>),
    Bytes(Text<'a>),
    Array(Vec<Value<'a>>),
    Table(Table<'a>),
}

impl<'a> Value<'a> {
    pub fn string(text: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self::String(Cow::Borrowed(text.as_ref()))
    }

    /// The number, whichever width the client chose for it.
    pub fn as_integer(&self) -> Option<i64> {
        match *self {
            Self::I8(n) => Some(n.into()),
            Self::U8(n) => Some(n.into()),
            Self::I16(n) => Some(n.into()),
            Self::U16(n) => Some(n.into()),
            Self::I32(n) => Some(n.into()),
            Self::U32(n) => Some(n.into()),
            Self::I64(n) => Some(n),
            _ => None,
        }
    }

    pub fn as_string(&self) -> Option<&[u8]> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_table(&self) -> Option<&Table<'a>> {
        match self {
            Self::Table(table) => Some(table),
            _ => None,
        }
    }

    fn memory_bytes(&self) -> usize {
        // A list has room for four at the least.
        let inner_bytes = match self {
            Self::String(bytes) | Self::Bytes(bytes) => bytes.len(),
            Self::Array(items) => 128 + items.iter().map(Self::memory_bytes).sum::<usize>(),
            Self::Table(table) => 256 + table.memory_bytes(),
            _ => 0,
        };
        size_of::<Self>() + inner_bytes
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Void => Value::Void,
            Self::Bool(b) => Value::Bool(b),
            Self::I8(n) => Value::I8(n),
            Self::U8(n) => Value::U8(n),
            Self::I16(n) => Value::I16(n),
            Self::U16(n) => Value::U16(n),
            Self::I32(n) => Value::I32(n),
            Self::U32(n) => Value::U32(n),
            Self::I64(n) => Value::I64(n),
            Self::F32(n) => Value::F32(n),
            Self::F64(n) => Value::F64(n),
            Self::Decimal { scale, digits } => Value::Decimal { scale, digits },
            Self::Timestamp(seconds) => Value::Timestamp(seconds),
            Self::String(text) => Value::String(text.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
            Self::Array(items) => Value::Array(items.into_iter().map(Self::into_owned).collect()),
            Self::Table(table) => Value::Table(table.into_owned()),
        }
    }
}

/// Named values, in the order that they arrived.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table<'a>(pub Vec<(Text<'a>, Value<'a>)>);

impl<'a> Table<'a> {
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&Value<'a>> {
        self.position(name.as_ref()).map(|at| &self.0[at].1)
    }

    /// Replaces the value of `name`, or adds it at the end.
    pub fn set(&mut self, name: &'a str, value: Value<'a>) {
        match self.position(name.as_bytes()) {
            Some(at) => self.0[at].1 = value,
            None => self.0.push((name.as_bytes().into(), value)),
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Value<'a>> {
        self.position(name.as_bytes()).map(|at| self.0.remove(at).1)
    }

    pub fn into_owned(self) -> Table<'static> {
        let own = |(name, value): (Text, Value)| (name.into_owned().into(), value.into_owned());
        Table(self.0.into_iter().map(own).collect())
    }

    /// About what it takes once it is owned, which can be forty times its size on the wire.
    pub fn memory_bytes(&self) -> usize {
        self.0.iter().map(|(name, value)| 32 + name.len() + value.memory_bytes()).sum()
    }

    fn position(&self, name: &[u8]) -> Option<usize> {
        self.0.iter().position(|(key, _)| **key == *name)
    }
}

impl<'a, const N: usize> From<[(&'a str, Value<'a>); N]> for Table<'a> {
    fn from(fields: [(&'a str, Value<'a>); N]) -> Self {
        Self(fields.into_iter().map(|(name, value)| (name.as_bytes().into(), value)).collect())
    }
}
