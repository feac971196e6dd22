//! What a message with 0-9-1 properties must be like to be taken, over AMQP or over HTTP.

use std::borrow::Cow;

use leveret_shards::message::Envelope;
use leveret_shards::refusal::Refusal;

use super::codec::properties::{self, Edit, Summary};

const MAX_TTL_MS: u64 = 315_360_000_000;

#[inline(always)]
pub fn check(summary: &Summary, size: u64, max_size: u64) -> Result<(), Refusal> {
    Err(Refusal::precondition_failed(if size > max_size {
        format!("message size {size} is larger than configured max size {max_size}")
    } else if summary.copies.is_malformed {
        "invalid message: the headers \"CC\" and \"BCC\" must be arrays".into()
    } else {
        return Ok(());
    }))
}

/// Adds the time to an envelope, and what its properties say.
#[inline(always)]
pub fn complete<'a>(
    envelope: Envelope<'a>,
    summary: &Summary,
    now_ms: u64,
) -> Result<Envelope<'a>, Refusal> {
    Ok(Envelope {
        persistent: summary.persistent,
        priority: summary.priority,
        published_ms: now_ms,
        ttl_ms: summary.expiration.map(parse_expiration).transpose()?,
        ..envelope
    })
}

/// No consumer may learn who else got a blind copy.
pub fn without_bcc<'a>(published: &'a [u8], summary: &Summary) -> Cow<'a, [u8]> {
    if !summary.copies.has_bcc {
        return published.into();
    }
    let mut headers = properties::headers(published);
    headers.0.retain(|(name, _)| **name != *b"BCC");
    properties::edit(published, &[Edit::Headers(&headers)]).into()
}

fn parse_expiration(text: &[u8]) -> Result<u64, Refusal> {
    let text = String::from_utf8_lossy(text);
    text.parse().ok().filter(|ttl_ms| *ttl_ms <= MAX_TTL_MS).ok_or_else(|| {
        Refusal::precondition_failed(format!(
            "invalid expiration '{text}': it must be milliseconds, from 0 to {MAX_TTL_MS}"
        ))
    })
}
