//! The value of the property that differs from message to message. It follows from the stamp, so runs are alike.

use crate::load::{Backlog, Load, Vary};
use crate::stamp::Stamp;

pub const EXPIRATION_DIGITS: usize = 8;
pub const MESSAGE_ID_DIGITS: usize = 24;
pub const MAX_PRIORITY: u64 = 9;

/// A number from `least` to `greatest`. Multiples of the golden ratio spread evenly, and no neighbours are close.
fn scattered(stamp: Stamp, (least, greatest): (u64, u64)) -> u64 {
    let fraction = stamp.sequence.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
    least + ((fraction * (greatest - least + 1)) >> 32)
}

fn due_in_ms(load: &Load, stamp: Stamp) -> u64 {
    let wait_ms = match load.backlog {
        Backlog::DueAtMs(time_ms) => time_ms.saturating_sub(stamp.due_ns / 1_000_000),
        _ => 0,
    };
    wait_ms + scattered(stamp, load.due_ms)
}

fn write_digits(mut number: u64, field: &mut [u8]) {
    for digit in field.iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
}

/// A priority is one byte, a delay four in network order, and the others are digits.
pub fn write(property: Vary, load: &Load, stamp: Stamp, field: &mut [u8]) {
    match property {
        Vary::Priority => field[0] = scattered(stamp, (0, MAX_PRIORITY)) as u8,
        Vary::Expiration => write_digits(due_in_ms(load, stamp), field),
        Vary::Delay => field.copy_from_slice(&(due_in_ms(load, stamp) as u32).to_be_bytes()),
        Vary::MessageId => {
            let (source, sequence) = field.split_at_mut(5);
            write_digits(stamp.source.into(), source);
            write_digits(stamp.sequence, sequence);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn expirations_cover_their_range_from_the_time_that_the_backlog_is_due() {
        let load = Load { backlog: Backlog::DueAtMs(500), due_ms: (1, 3), ..Load::default() };
        let expiration = |sequence| {
            let mut field = [0; 4];
            let stamp = Stamp { address: 0, source: 0, sequence, due_ns: 200_000_000 };
            write(Vary::Expiration, &load, stamp, &mut field);
            field
        };
        assert_eq!(
            (0..20).map(expiration).collect::<BTreeSet<_>>(),
            [*b"0301", *b"0302", *b"0303"].into()
        );
    }
}
