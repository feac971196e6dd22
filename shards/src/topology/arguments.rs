//! Reading a declaration's arguments, and comparing them with those of an earlier one.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::names::{MAX_NAME_BYTES, Resource};
use crate::refusal::Refusal;
use crate::routing::canonical_value;
use crate::value::{Table, Value};

/// Each getter gives `None` for an absent argument, and a refusal that names a bad one.
#[derive(Clone, Copy)]
pub(super) struct Arguments<'a> {
    pub table: &'a Table<'static>,
    pub of: Resource<'a>,
}

impl<'a> Arguments<'a> {
    pub fn invalid(self, name: &str, reason: impl Display) -> Refusal {
        let (name, of) = (self.spell(name), self.of);
        let what = if of.is_policy() { "key" } else { "arg" };
        Refusal::precondition_failed(format!("invalid {what} '{name}' for {of}: {reason}"))
    }

    /// A policy's key is the argument's name without `x-`.
    pub fn spell(self, name: &str) -> &str {
        name.strip_prefix("x-").filter(|_| self.of.is_policy()).unwrap_or(name)
    }

    pub fn get(self, name: &str) -> Option<&'a Value<'static>> {
        self.table.get(self.spell(name))
    }

    pub fn read<T>(
        self,
        name: &str,
        expected: impl Display,
        convert: impl FnOnce(&'a Value<'static>) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        let Some(value) = self.get(name) else { return Ok(None) };
        let refuse =
            || self.invalid(name, format_args!("expected {expected}, got {}", typed(value)));
        convert(value).map(Some).ok_or_else(refuse)
    }

    pub fn integer<T>(self, name: &str, range: RangeInclusive<T>) -> Result<Option<T>, Refusal>
    where
        T: TryFrom<i64> + PartialOrd + Display,
    {
        let expected = format_args!("an integer from {} to {}", range.start(), range.end());
        self.read(name, expected, |value| {
            T::try_from(value.as_integer()?).ok().filter(|number| range.contains(number))
        })
    }

    pub fn flag(self, name: &str) -> Result<bool, Refusal> {
        let flag = self.read(name, "a boolean", |value| match value {
            Value::Bool(flag) => Some(*flag),
            _ => None,
        })?;
        Ok(flag.unwrap_or(false))
    }

    /// An exchange's name or a routing key.
    pub fn short_text(self, name: &str) -> Result<Option<Arc<str>>, Refusal> {
        self.read(name, format_args!("a UTF-8 string of at most {MAX_NAME_BYTES} bytes"), |value| {
            let text = value.as_string().filter(|text| text.len() <= MAX_NAME_BYTES)?;
            str::from_utf8(text).ok().map(Arc::from)
        })
    }

    pub fn one_of(
        self,
        name: &str,
        choices: &[&'static str],
    ) -> Result<Option<&'static str>, Refusal> {
        self.read(name, format_args!("one of {choices:?}"), |value| {
            choices.iter().copied().find(|choice| value.as_string() == Some(choice.as_bytes()))
        })
    }

    /// Refuses `received` unless it has the same `name` as these arguments, or both lack it.
    pub fn check_same(self, name: &str, received: &Table) -> Result<(), Refusal> {
        let (received, current) = match (received.get(name), self.table.get(name)) {
            (None, None) => return Ok(()),
            (Some(received), Some(current)) if is_same(received, current) => return Ok(()),
            (Some(received), Some(current)) => (quoted(received), quoted(current)),
            (Some(received), None) => (typed(received), "none".into()),
            (None, Some(current)) => ("none".into(), typed(current)),
        };
        Err(inequivalent(self.of, name, &received, &current))
    }
}

/// Refuses a redeclaration that differs in the property `name`.
pub(super) fn check_property<T: PartialEq + Display>(
    of: Resource,
    name: &str,
    received: T,
    current: T,
) -> Result<(), Refusal> {
    if received != current {
        return Err(inequivalent(of, name, &format!("'{received}'"), &format!("'{current}'")));
    }
    Ok(())
}

fn inequivalent(of: Resource, name: &str, received: &str, current: &str) -> Refusal {
    Refusal::precondition_failed(format!(
        "inequivalent arg '{name}' for {of}: received {received} but current is {current}"
    ))
}

fn is_same(one: &Value, other: &Value) -> bool {
    let [one, other] = [one, other].map(|value| {
        let mut bytes = Vec::new();
        canonical_value(value, &mut bytes);
        bytes
    });
    one == other
}

pub(super) fn plain(value: &Value) -> String {
    match value {
        Value::Bool(flag) => flag.to_string(),
        Value::F32(number) => number.to_string(),
        Value::F64(number) => number.to_string(),
        Value::Decimal { scale, digits } => format!("{digits}e-{scale}"),
        Value::Timestamp(seconds) => seconds.to_string(),
        Value::String(text) | Value::Bytes(text) => String::from_utf8_lossy(text).into(),
        Value::Array(_) | Value::Table(_) => "...".into(),
        other => other.as_integer().map(|number| number.to_string()).unwrap_or_default(),
    }
}

fn quoted(value: &Value) -> String {
    format!("'{}'", plain(value))
}

/// With RabbitMQ's names for the types.
fn typed(value: &Value) -> String {
    let kind = match value {
        Value::Void => "void",
        Value::Bool(_) => "bool",
        Value::I8(_) => "byte",
        Value::U8(_) => "unsignedbyte",
        Value::I16(_) => "short",
        Value::U16(_) => "unsignedshort",
        Value::I32(_) => "signedint",
        Value::U32(_) => "unsignedint",
        Value::I64(_) => "long",
        Value::F32(_) => "float",
        Value::F64(_) => "double",
        Value::Decimal { .. } => "decimal",
        Value::Timestamp(_) => "timestamp",
        Value::String(_) => "longstr",
        Value::Bytes(_) => "binary",
        Value::Array(_) => "array",
        Value::Table(_) => "table",
    };
    format!("the value {} of type '{kind}'", quoted(value))
}
