//! Parses single values. Each error says what would have been right.

use std::net::SocketAddr;
use std::time::Duration;

use bytesize::ByteSize;

use super::{MAX_MESSAGE_BYTES, MAX_SHARDS};

const MIN_MEMORY_LIMIT_BYTES: u64 = 128 << 20;
const MIN_MEMORY_BUDGET_BYTES: u64 = 1 << 20;
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "give an IP address and a port, such as 127.0.0.1:5672 or [::]:5672")
}

pub fn shard_count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=MAX_SHARDS).contains(count));
    count.ok_or_else(|| format!("give a number from 1 to {MAX_SHARDS}"))
}

pub fn vhost(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    if name.is_empty() || name.len() > usize::from(u8::MAX) {
        return Err("give names of 1 to 255 bytes");
    }
    Ok(name.to_owned())
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    text.parse().map(|ByteSize(bytes)| bytes).map_err(|_| "give a size, such as 512MiB or 2GB")
}

pub fn memory_limit(text: &str) -> Result<u64, &'static str> {
    Some(size(text)?).filter(|&bytes| bytes >= MIN_MEMORY_LIMIT_BYTES).ok_or("give 128MiB or more")
}

pub fn memory_budget(text: &str) -> Result<u64, &'static str> {
    Some(size(text)?).filter(|&bytes| bytes >= MIN_MEMORY_BUDGET_BYTES).ok_or("give 1MiB or more")
}

pub fn message_size(text: &str) -> Result<u64, &'static str> {
    Some(size(text)?)
        .filter(|bytes| (1..=MAX_MESSAGE_BYTES).contains(bytes))
        .ok_or("give a size from 1B to 128MiB")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "give a time with its unit, such as 30s or 2m")
}

pub fn heartbeat(text: &str) -> Result<u16, &'static str> {
    Some(duration(text)?)
        .filter(|time| time.subsec_nanos() == 0)
        .and_then(|time| time.as_secs().try_into().ok())
        .ok_or("give whole seconds, up to 65535s")
}

pub fn timeout(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?)
        .filter(|time| !time.is_zero() && *time <= MAX_TIMEOUT)
        .ok_or("give a time above 0, up to 24h")
}
