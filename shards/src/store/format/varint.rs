//! Numbers in LEB128: seven bits a byte, the lowest first.

use super::MAX_AMOUNT;
use crate::ids::QueueId;
use crate::store::LaneId;

#[inline]
pub fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub fn put_all<const N: usize>(out: &mut Vec<u8>, numbers: [u64; N]) {
    for number in numbers {
        put(out, number);
    }
}

#[inline]
pub fn put_lane(out: &mut Vec<u8>, lane: LaneId) {
    put_all(out, [lane.queue.0, lane.lane.into()]);
}

/// Each call gives `None` if the bytes end too soon, or hold a number that does not fit.
pub struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn number(&mut self) -> Option<u64> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = *self.0.split_off_first()?;
            number |= u64::from(byte & 0x7f).checked_shl(shift)?;
            if byte < 0x80 {
                return Some(number);
            }
            shift += 7;
        }
    }

    pub fn amount(&mut self) -> Option<u64> {
        self.number().filter(|amount| *amount <= MAX_AMOUNT)
    }

    #[inline]
    pub fn narrow<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.number()?.try_into().ok()
    }

    #[inline]
    pub fn lane(&mut self) -> Option<LaneId> {
        Some(LaneId { queue: QueueId(self.number()?), lane: self.narrow()? })
    }
}
