//! Slows down the guessing of passwords.
//!
//! Each new guess at a user's password puts its address in debt for that user, and time pays the
//! debt off. While it is high, a right password must wait as long as a wrong one, or else the
//! lack of an answer would tell. Other users, and other addresses, never wait for it.

use std::hash::Hash;
use std::mem;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

const GUESS: Duration = Duration::from_millis(250);
/// The debt that costs no wait.
const GRACE: Duration = GUESS.saturating_mul(10);
const MAX_WAIT: Duration = Duration::from_secs(3);
const RECENT_ITEMS: usize = 32 << 10;

/// An address, or for IPv6 the /64 that one host usually has to itself.
pub fn source(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// A keyed hash of a source and a user's name.
pub type Suspect = u64;

#[derive(Default)]
pub struct Throttle {
    /// When each debt will be paid.
    debts: HashMap<Suspect, Instant>,
    prune_at: usize,
    /// Those that have given the right password.
    trusted: Recent<Suspect>,
}

impl Throttle {
    /// How long the answer must wait, or `None` to refuse without a look at the password. That
    /// never happens where the user has logged in before, since a guesser may share its address.
    pub fn wait(&self, suspect: Suspect, now: Instant) -> Option<Duration> {
        let debt = self.debts.get(&suspect).map_or(Duration::ZERO, |paid| *paid - now);
        let wait = debt.saturating_sub(GRACE);
        (wait + GUESS <= MAX_WAIT || self.trusted.contains(&suspect)).then_some(wait)
    }

    pub fn charge(&mut self, suspect: Suspect, now: Instant) {
        if self.debts.len() >= self.prune_at {
            self.debts.retain(|_, paid| *paid > now);
            self.prune_at = (2 * self.debts.len()).max(64);
        }
        let paid = self.debts.entry(suspect).or_insert(now);
        *paid = (now.max(*paid) + GUESS).min(now + GRACE + MAX_WAIT);
    }

    pub fn trust(&mut self, suspect: Suspect) {
        self.trusted.insert(suspect);
    }
}

/// A set that forgets what has not been inserted for long.
pub struct Recent<T> {
    newer: HashSet<T>,
    older: HashSet<T>,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self { newer: HashSet::default(), older: HashSet::default() }
    }
}

impl<T: Hash + Eq> Recent<T> {
    pub fn contains(&self, item: &T) -> bool {
        self.newer.contains(item) || self.older.contains(item)
    }

    pub fn insert(&mut self, item: T) {
        if self.newer.insert(item) && self.newer.len() >= RECENT_ITEMS {
            self.older = mem::take(&mut self.newer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_four_guesses_a_second_and_holds_up_nobody_else() {
        let (mut throttle, start, mut guesses) = (Throttle::default(), Instant::now(), 0);
        for ms in 0..100_000 {
            let now = start + Duration::from_millis(ms);
            if throttle.wait(1, now).is_some() {
                throttle.charge(1, now);
                guesses += 1;
            }
            assert_eq!(throttle.wait(2, now), Some(Duration::ZERO));
        }
        assert!((400..=425).contains(&guesses), "{guesses}");
        assert_eq!(throttle.wait(1, start + Duration::from_secs(104)), Some(Duration::ZERO));
    }

    #[test]
    fn a_user_is_never_locked_out_of_an_address_that_it_has_used() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        (0..1000).for_each(|_| throttle.charge(1, now));
        assert_eq!(throttle.wait(1, now), None);
        throttle.trust(1);
        assert_eq!(throttle.wait(1, now), Some(MAX_WAIT));
    }

    #[test]
    fn a_host_cannot_multiply_itself_with_ipv6() {
        let of = |address: &str| source(address.parse().unwrap());
        assert_eq!(of("2001:db8::1"), of("2001:db8::2"));
        assert_ne!(of("2001:db8::1"), of("2001:db8:0:1::1"));
        assert_ne!(of("::ffff:192.0.2.1"), of("::ffff:192.0.2.2"));
    }
}
