//! The consistent-hash exchange, by weighted rendezvous hashing.
//!
//! Each binding draws a number from the message's hash and its destination's name, and the best
//! draw wins. So the choice depends on no id, shard or order, and a new destination only takes
//! keys for itself. Changing any hash here moves users' keys between queues.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use twox_hash::XxHash3_64;

use super::targets::{Found, Target};
use super::{Routed, Rule, Scratch, Subject, canonical_value};
use crate::refusal::Refusal;
use crate::value::{Table, Value};

const MESSAGE_ID: &str = "\0message_id";
const CORRELATION_ID: &str = "\0correlation_id";
const TIMESTAMP: &str = "\0timestamp";

/// The properties that an exchange's `hash-property` can name.
#[derive(Clone, Copy, Debug, Default)]
pub struct HashedProperties<'a> {
    pub message_id: Option<&'a [u8]>,
    pub correlation_id: Option<&'a [u8]>,
    pub timestamp: Option<u64>,
}

impl<'a> HashedProperties<'a> {
    /// Adds them, under reserved names, to headers that are passed to routing and nowhere else.
    pub fn add_to(self, headers: &mut Table<'a>) {
        let fields = [
            (MESSAGE_ID, self.message_id.map(Value::string)),
            (CORRELATION_ID, self.correlation_id.map(Value::string)),
            (TIMESTAMP, self.timestamp.map(Value::Timestamp)),
        ];
        for (name, value) in fields {
            if let Some(value) = value {
                headers.set(name, value);
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HashInput {
    RoutingKey,
    Header(Box<[u8]>),
}

impl HashInput {
    pub fn from_arguments(arguments: &Table) -> Result<Self, Refusal> {
        let header = arguments.get("hash-header").map(Value::as_string);
        let property = arguments.get("hash-property").map(Value::as_string);
        let refuse = |text: &str| Err(Refusal::precondition_failed(text));
        let name = match (header, property) {
            (None, None) => return Ok(Self::RoutingKey),
            (Some(Some(name)), None) => name,
            (None, Some(Some(b"message_id"))) => MESSAGE_ID.as_bytes(),
            (None, Some(Some(b"correlation_id"))) => CORRELATION_ID.as_bytes(),
            (None, Some(Some(b"timestamp"))) => TIMESTAMP.as_bytes(),
            (Some(_), Some(_)) => {
                return refuse("hash-header and hash-property are mutually exclusive");
            }
            (Some(None), None) => return refuse("hash-header must be a string"),
            (None, Some(other)) => {
                return refuse(&format!(
                    "Unsupported property: {}; hash-property must be message_id, correlation_id or timestamp",
                    other.unwrap_or(b"not a string").escape_ascii()
                ));
            }
        };
        Ok(Self::Header(name.into()))
    }
}

struct Member {
    seed: u64,
    inverse_weight: f64,
    target: Target,
}

pub(crate) struct ConsistentHash {
    input: HashInput,
    /// By binding id. Bindings to one destination draw alike, so the heaviest of them counts.
    members: IndexMap<u64, Member, RandomState>,
}

impl ConsistentHash {
    pub fn new(input: HashInput) -> Self {
        Self { input, members: IndexMap::default() }
    }

    pub fn bind(&mut self, rule: &Rule) {
        let is_exchange = matches!(rule.target, Target::Exchange(_));
        let seed = XxHash3_64::oneshot_with_seed(is_exchange.into(), rule.target_name.as_bytes());
        let inverse_weight = 1.0 / weight(rule.key).expect("the binding was checked") as f64;
        self.members.insert(rule.id, Member { seed, inverse_weight, target: rule.target });
    }

    pub fn unbind(&mut self, rule: &Rule) {
        self.members.swap_remove(&rule.id);
    }

    pub fn route(&self, subject: Subject, scratch: &mut Scratch, found: &mut Found) -> Routed {
        let hash = match (&self.input, subject.headers) {
            (HashInput::RoutingKey, _) => XxHash3_64::oneshot(subject.routing_key),
            (HashInput::Header(_), None) => return Routed::NeedsHeaders,
            (HashInput::Header(name), Some(headers)) => {
                scratch.bytes.clear();
                canonical_value(headers.get(name).unwrap_or(&Value::Void), &mut scratch.bytes);
                XxHash3_64::oneshot(&scratch.bytes)
            }
        };
        if let Some(target) = self.choose(hash) {
            found.add(target);
        }
        Routed::Done
    }

    /// The lowest of exponential draws falls to each member in proportion to its weight.
    fn choose(&self, hash: u64) -> Option<Target> {
        let (mut lowest, mut winner) = (f64::INFINITY, None);
        for member in self.members.values() {
            let uniform = uniform(hash ^ member.seed);
            // -ln(1 - u) is at least u, so most members lose without a logarithm.
            if uniform * member.inverse_weight < lowest {
                let draw = -(-uniform).ln_1p() * member.inverse_weight;
                if draw < lowest {
                    (lowest, winner) = (draw, Some(member.target));
                }
            }
        }
        winner
    }
}

/// Scatters `bits` over `0.0..1.0`, with SplitMix64's mixing steps.
#[inline]
fn uniform(mut bits: u64) -> f64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (bits >> 11) as f64 / (1u64 << 53) as f64
}

pub(super) fn weight(binding_key: &str) -> Result<i64, Refusal> {
    match binding_key.parse() {
        Ok(weight @ 1..) => Ok(weight),
        Ok(_) => Err(Refusal::precondition_failed("The binding key must be greater than 0")),
        Err(_) => Err(Refusal::precondition_failed(format!(
            "The binding key must be an integer: {binding_key:?}"
        ))),
    }
}
