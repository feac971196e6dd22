//! The records in a batch's control section: one for each change to a log.

use std::ops::Range;

use smallvec::SmallVec;

use super::varint::{Reader, put, put_all, put_lane};
use super::{CHECKSUM_BYTES, Header, MAX_AMOUNT};
use crate::ids::QueueId;
use crate::message::Message;
use crate::store::{LaneId, Place, Tally};

const APPEND: u64 = 1;
const SETTLE: u64 = 2;
const DELIVERY_COUNT: u64 = 3;
const DROP_QUEUE: u64 = 4;
const NEXT_KEY: u64 = 5;
const DROP_LANE: u64 = 6;

/// Where a message lies in its segment, with the checksum in front of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub offset: u64,
    pub bytes: u32,
}

impl Location {
    #[inline]
    pub fn of(message: &Message, offset: u64) -> Self {
        let bytes = message.as_bytes().len() as u64 + CHECKSUM_BYTES;
        Self { offset, bytes: bytes.try_into().expect("a message is smaller than 4 GiB") }
    }

    /// `None` if no message can lie there.
    #[inline]
    pub fn checked(offset: u64, bytes: u64) -> Option<Self> {
        let is_possible = offset <= MAX_AMOUNT && bytes > CHECKSUM_BYTES;
        is_possible.then_some(Self { offset, bytes: bytes.try_into().ok()? })
    }

    #[inline]
    pub fn span(self) -> Range<u64> {
        self.offset..self.offset + u64::from(self.bytes)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Append { location: Location, body_bytes: u64, places: SmallVec<Place, 1> },
    Change(Change),
}

/// A record that has no message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Settle {
        lane: LaneId,
        keys: Range<u64>,
        removed: Tally,
    },
    DeliveryCount {
        lane: LaneId,
        key: u64,
        count: u32,
    },
    DropQueue(QueueId),
    DropLane(LaneId),
    /// A lane that came from another log has used the keys below this.
    NextKey {
        lane: LaneId,
        key: u64,
    },
}

#[inline]
pub fn put_append(out: &mut Vec<u8>, bytes: u32, body_bytes: u64, places: &[Place]) {
    put_all(out, [APPEND, body_bytes, u64::from(bytes) - body_bytes, places.len() as u64]);
    for place in places {
        put_lane(out, place.lane);
        put_all(out, [place.key, place.durable.into()]);
    }
}

pub fn put_change(out: &mut Vec<u8>, change: &Change) {
    let mut start = |tag, lane| {
        put(out, tag);
        put_lane(out, lane);
    };
    match *change {
        Change::Settle { lane, ref keys, removed } => {
            start(SETTLE, lane);
            put_all(out, [keys.start, keys.end - keys.start, removed.count, removed.body_bytes]);
        }
        Change::DeliveryCount { lane, key, count } => {
            start(DELIVERY_COUNT, lane);
            put_all(out, [key, count.into()]);
        }
        Change::NextKey { lane, key } => {
            start(NEXT_KEY, lane);
            put(out, key);
        }
        Change::DropLane(lane) => start(DROP_LANE, lane),
        Change::DropQueue(queue) => put_all(out, [DROP_QUEUE, queue.0]),
    }
}

/// The records of a batch, or `None` if `control` is not made of them.
pub fn decode(header: &Header, control: &[u8]) -> Option<Vec<Record>> {
    let mut reader = Reader(control);
    let mut records = Vec::new();
    let mut offset = header.data_offset();
    while !reader.is_empty() {
        records.push(match reader.number()? {
            APPEND => decode_append(&mut reader, &mut offset)?,
            tag => Record::Change(decode_change(tag, &mut reader)?),
        });
    }
    (offset == header.control_offset()).then_some(records)
}

fn decode_append(reader: &mut Reader, offset: &mut u64) -> Option<Record> {
    let body_bytes = reader.number()?;
    let location = Location::checked(*offset, body_bytes.checked_add(reader.number()?)?)?;
    *offset = location.span().end;
    let mut places = SmallVec::new();
    for _ in 0..reader.number()? {
        let (lane, key) = (reader.lane()?, reader.number().filter(|key| *key < u64::MAX)?);
        places.push(Place { lane, key, durable: reader.number()? != 0 });
    }
    Some(Record::Append { location, body_bytes, places })
}

fn decode_change(tag: u64, reader: &mut Reader) -> Option<Change> {
    match tag {
        DROP_QUEUE => return Some(Change::DropQueue(QueueId(reader.number()?))),
        DROP_LANE => return Some(Change::DropLane(reader.lane()?)),
        _ => {}
    }
    let (lane, key) = (reader.lane()?, reader.number()?);
    match tag {
        SETTLE => Some(Change::Settle {
            lane,
            keys: key..key.checked_add(reader.number()?)?,
            removed: Tally { count: reader.number()?, body_bytes: reader.number()? },
        }),
        DELIVERY_COUNT => Some(Change::DeliveryCount { lane, key, count: reader.narrow()? }),
        NEXT_KEY => Some(Change::NextKey { lane, key }),
        _ => None,
    }
}
