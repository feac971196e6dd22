//! Checks passwords, on threads of its own if that takes the slow hash.
//!
//! - Memory is bounded by the number of threads, and by the number of checks that may wait.
//! - Identical logins share one check, and its result is remembered either way.
//! - Addresses take turns, so a flood from one does not hold up the others.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use foldhash::HashMap;
use ring::hmac;
use tokio::sync::oneshot;

use super::password::{Mac, Password};
use super::throttle::{self, Recent, Suspect, Throttle};
use super::{LoginError, lock, random};

const MAX_CHECKS: usize = 1024;
/// Paces a client that repeats a password which is known to be wrong.
const REPEAT_WAIT: Duration = Duration::from_millis(100);
/// The threads share their cores with shards, which come first.
const NICENESS: i32 = 5;

type Verdict = Result<(), LoginError>;

pub enum Answer {
    Now(Verdict),
    Later(oneshot::Receiver<Verdict>),
}

pub struct Verifier {
    key: hmac::Key,
    suspects: RandomState,
    state: Mutex<State>,
    work: Condvar,
}

#[derive(Default)]
struct State {
    throttle: Throttle,
    wrong: Recent<Mac>,
    /// Who waits for each check that is in a line or under way.
    waiters: HashMap<Mac, Vec<Waiter>>,
    lines: HashMap<IpAddr, VecDeque<Check>>,
    /// The keys of `lines`, in the order of their turns.
    turns: VecDeque<IpAddr>,
    /// Verdicts that wait for their time.
    held: BTreeMap<Instant, Vec<(Waiter, Verdict)>>,
}

struct Check {
    mac: Mac,
    password: Arc<Password>,
    guess: Box<[u8]>,
}

struct Waiter {
    suspect: Suspect,
    not_before: Instant,
    sender: oneshot::Sender<Verdict>,
}

impl Verifier {
    /// Its threads take the caller's affinity, so call it from one that is not pinned.
    pub fn start(threads: usize) -> io::Result<Arc<Self>> {
        let verifier = Arc::new(Self {
            key: hmac::Key::new(hmac::HMAC_SHA256, &random::<32>()),
            suspects: RandomState::new(),
            state: Mutex::default(),
            work: Condvar::new(),
        });
        for _ in 0..threads {
            let verifier = verifier.clone();
            thread::Builder::new().name("passwords".into()).spawn(move || verifier.serve())?;
        }
        Ok(verifier)
    }

    pub fn verify(
        &self,
        name: &[u8],
        password: &Arc<Password>,
        guess: &[u8],
        from: IpAddr,
    ) -> Answer {
        let (mac, source) = (self.mac([name, &password.hash, guess]), throttle::source(from));
        let (suspect, now) = (self.suspects.hash_one((source, name)), Instant::now());
        let is_right = password.is_known_to_match(guess, &mac);
        let mut state = lock(&self.state);
        let Some(wait) = state.throttle.wait(suspect, now) else {
            return Answer::Now(Err(LoginError::Throttled));
        };
        if is_right && wait.is_zero() {
            state.throttle.trust(suspect);
            return Answer::Now(Ok(()));
        }
        let (sender, receiver) = oneshot::channel();
        let waiter = Waiter { suspect, not_before: now + wait, sender };
        if is_right {
            state.hold(waiter, Ok(()));
        } else if state.wrong.contains(&mac) {
            let not_before = now + wait.max(REPEAT_WAIT);
            state.hold(Waiter { not_before, ..waiter }, Err(LoginError::Credentials));
        } else if let Some(waiters) = state.waiters.get_mut(&mac) {
            waiters.push(waiter);
        } else {
            state.throttle.charge(suspect, now);
            state.enqueue(
                source,
                Check { mac, password: password.clone(), guess: guess.into() },
                waiter,
            );
        }
        self.work.notify_one();
        Answer::Later(receiver)
    }

    fn mac(&self, parts: [&[u8]; 3]) -> Mac {
        let mut context = hmac::Context::with_key(&self.key);
        for part in parts {
            context.update(&part.len().to_le_bytes());
            context.update(part);
        }
        context.sign().as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }

    fn serve(&self) {
        // SAFETY: it takes no pointer. On Linux it changes the calling thread alone.
        unsafe { libc::nice(NICENESS) };
        let mut state = lock(&self.state);
        loop {
            let idle = state.release_held(Instant::now());
            let Some(Check { mac, password, guess }) = state.next_check() else {
                state = self.work.wait_timeout(state, idle).expect("a panic ends the process").0;
                continue;
            };
            drop(state);
            let is_right =
                password.is_known_to_match(&guess, &mac) || password.matches_slowly(&guess);
            state = lock(&self.state);
            if is_right {
                password.remembered.get_or_init(|| mac);
                state.conclude(&mac, Ok(()));
            } else {
                state.wrong.insert(mac);
                state.conclude(&mac, Err(LoginError::Credentials));
            }
        }
    }
}

impl State {
    /// If too many wait, the address with the most of them loses its newest.
    fn enqueue(&mut self, source: IpAddr, check: Check, waiter: Waiter) {
        self.waiters.insert(check.mac, vec![waiter]);
        let line = self.lines.entry(source).or_insert_with(|| {
            self.turns.push_back(source);
            VecDeque::new()
        });
        line.push_back(check);
        if self.waiters.len() > MAX_CHECKS {
            let longest = self.lines.iter_mut().max_by_key(|(_, line)| line.len());
            let (&source, line) = longest.expect("a check was just added");
            let dropped = line.pop_back().expect("no line is empty");
            if line.is_empty() {
                self.lines.remove(&source);
                self.turns.retain(|other| *other != source);
            }
            self.conclude(&dropped.mac, Err(LoginError::Busy));
        }
    }

    /// Skips those whose clients have all gone.
    fn next_check(&mut self) -> Option<Check> {
        loop {
            let source = self.turns.pop_front()?;
            let mut line = self.lines.remove(&source).expect("each turn has its line");
            let check = line.pop_front().expect("no line is empty");
            if !line.is_empty() {
                self.lines.insert(source, line);
                self.turns.push_back(source);
            }
            if self.waiters[&check.mac].iter().any(|waiter| !waiter.sender.is_closed()) {
                return Some(check);
            }
            self.waiters.remove(&check.mac);
        }
    }

    fn conclude(&mut self, mac: &Mac, verdict: Verdict) {
        for waiter in self.waiters.remove(mac).expect("each check has its waiters") {
            self.hold(waiter, verdict);
        }
    }

    fn hold(&mut self, waiter: Waiter, verdict: Verdict) {
        self.held.entry(waiter.not_before).or_default().push((waiter, verdict));
    }

    /// Returns how long it is until the next is due.
    fn release_held(&mut self, now: Instant) -> Duration {
        while let Some(first) = self.held.first_entry() {
            if *first.key() > now {
                return *first.key() - now;
            }
            for (waiter, verdict) in first.remove() {
                if verdict.is_ok() {
                    self.throttle.trust(waiter.suspect);
                }
                // The client may have gone.
                let _ = waiter.sender.send(verdict);
            }
        }
        Duration::from_secs(3600)
    }
}

#[cfg(test)]
mod tests {
    use super::super::password::Hashing;
    use super::*;

    fn later(answer: Answer) -> oneshot::Receiver<Verdict> {
        let Answer::Later(receiver) = answer else { panic!("it was answered at once") };
        receiver
    }

    #[test]
    fn identical_logins_share_one_check_and_a_flood_displaces_only_itself() {
        let verifier = Verifier::start(0).unwrap();
        let (password, [flooder, other]) =
            (Arc::new(Password::none()), [1, 2].map(|n| [n; 4].into()));
        let flood =
            (0..5000_u32).map(|n| verifier.verify(&n.to_le_bytes(), &password, b"x", flooder));
        let same = (0..5000).map(|_| verifier.verify(b"ann", &password, b"x", other));
        let _receivers: Vec<_> = flood.chain(same).map(later).collect();
        let mut state = lock(&verifier.state);
        assert_eq!(state.waiters.len(), MAX_CHECKS);
        let sharing =
            [(); 2].map(|()| state.next_check().unwrap()).map(|it| state.waiters[&it.mac].len());
        assert_eq!(sharing, [1, 5000]);
    }

    #[test]
    fn a_right_password_is_remembered_and_a_repeated_wrong_one_holds_nobody_up() {
        let verifier = Verifier::start(1).unwrap();
        let password = Arc::new(Password::new(Hashing::Argon2, b"right").unwrap());
        let verify = |guess: &[u8]| verifier.verify(b"ann", &password, guess, [1; 4].into());
        assert_eq!(later(verify(b"right")).blocking_recv(), Ok(Ok(())));
        assert_eq!(later(verify(b"old")).blocking_recv(), Ok(Err(LoginError::Credentials)));
        let _repeats: Vec<_> = (0..1000).map(|_| later(verify(b"old"))).collect();
        assert!(matches!(verify(b"right"), Answer::Now(Ok(()))));
        let _guesses: Vec<_> = (0..1000_u32).map(|n| later(verify(&n.to_le_bytes()))).collect();
        assert_eq!(later(verify(b"right")).blocking_recv(), Ok(Ok(())));
    }
}
