//! What a broker owes its clients, judged only by what they have sent and read.
//!
//! Clients read at their own pace, so no rule rests on the order in which two of them see things.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash};

use fastrand::Rng;

use crate::fact::{Fact, Look};

pub const LOST: &str = "messages were lost";
pub const REPEATED: &str = "came again";
pub const REORDERED: &str = "came out of order";
pub const HANGING: &str = "left hanging";

/// A place in [`QUEUES`].
pub type Queue = usize;
/// A message's number, the queue that it was routed to, and whether it has died there since.
pub type Copy = (usize, Queue, bool);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Nobody deletes or purges it, or takes from it without acknowledging.
    Lasting,
    /// Lasting too. It gets the others' dead letters, with their names for keys.
    Dead,
    Changing,
    AutoDelete,
    Exclusive,
}

pub const QUEUES: [(&str, Kind); 9] = [
    ("durable", Kind::Lasting),
    ("transient", Kind::Lasting),
    ("single", Kind::Lasting),
    ("dead", Kind::Dead),
    ("changing-0", Kind::Changing),
    ("changing-1", Kind::Changing),
    ("auto-delete", Kind::AutoDelete),
    ("exclusive-0", Kind::Exclusive),
    ("exclusive-1", Kind::Exclusive),
];
pub const DEAD: Queue = 3;

/// How a message is addressed.
#[derive(Clone, Copy, Debug)]
pub enum Way {
    Direct(Queue),
    /// Through `amq.fanout`.
    Fanout,
}

/// The facts that there are about each queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum About {
    Exists,
    /// To `amq.fanout`.
    IsBound,
}

/// A request whose effect is in doubt until [`Model::conclude`].
#[derive(Debug)]
pub enum Effect {
    Change(Queue, About, Look),
    /// Messages may leave the queue unseen.
    Leak(Queue),
    Publish(usize),
    Take(Copy),
    Reject(Copy),
}

#[derive(Debug, Default)]
struct Leaks {
    begun: u64,
    ended: u64,
}

#[derive(Debug)]
struct Message {
    publisher: usize,
    body_bytes: usize,
    way: Way,
    /// For each queue, when the message was sent: whether it led there, and the leaks that had ended.
    outlook: Vec<([Option<Look>; 2], u64)>,
}

#[derive(Debug, Default)]
struct Fate {
    /// It must be taken, unless its queue has had more leaks than this.
    owed_below: Option<u64>,
    is_forbidden: bool,
    is_seen: bool,
    came_unflagged: bool,
    may_be_taken: bool,
    is_taken: bool,
    may_have_died: bool,
}

pub struct Model {
    facts: Vec<[Fact; 2]>,
    leaks: Vec<Leaks>,
    messages: Vec<Message>,
    fates: BTreeMap<Copy, Fate>,
    /// The last number that a receiver had from a queue and a publisher.
    newest: BTreeMap<(usize, Queue, usize), usize>,
    parties: usize,
    pub deliveries: u64,
    /// Of everything that clients have read.
    pub digest: DefaultHasher,
    pub has_large_bodies: bool,
    /// Whether requeued messages are held to the order too, as for a lone consumer.
    pub is_draining: bool,
    pub is_stopping: bool,
}

impl Model {
    pub fn new(has_large_bodies: bool) -> Self {
        Self {
            facts: QUEUES.iter().map(|_| [false; 2].map(Fact::known)).collect(),
            leaks: QUEUES.iter().map(|_| Leaks::default()).collect(),
            messages: Vec::new(),
            fates: BTreeMap::new(),
            newest: BTreeMap::new(),
            parties: 0,
            deliveries: 0,
            digest: DefaultHasher::new(),
            has_large_bodies,
            is_draining: false,
            is_stopping: false,
        }
    }

    /// A number for a new channel, consumer or link.
    pub fn new_party(&mut self) -> usize {
        self.parties += 1;
        self.parties
    }

    pub fn look(&self, queue: Queue) -> Option<Look> {
        self.facts[queue][About::Exists as usize].look()
    }

    pub fn has_existed_since(&self, queue: Queue, look: Option<Look>) -> bool {
        self.facts[queue][About::Exists as usize].stayed(look, true)
    }

    pub fn change(&mut self, queue: Queue, about: About, value: bool) -> Effect {
        Effect::Change(queue, about, self.facts[queue][about as usize].begin(value))
    }

    pub fn leak(&mut self, queue: Queue) -> Effect {
        self.leaks[queue].begun += 1;
        Effect::Leak(queue)
    }

    /// Returns its number and body. It must reach no queue before [`Self::publish`].
    pub fn compose(&mut self, publisher: usize, way: Way, rng: &mut Rng) -> (usize, Vec<u8>) {
        let is_large = self.has_large_bodies && rng.u8(..4) == 0;
        let (number, body_bytes) =
            (self.messages.len(), rng.usize(8..if is_large { 60_000 } else { 100 }));
        self.messages.push(Message { publisher, body_bytes, way, outlook: Vec::new() });
        (number, body(number, body_bytes))
    }

    pub fn publish(&mut self, number: usize) -> Effect {
        let outlook =
            |(facts, leaks): (&[Fact; 2], &Leaks)| (facts.each_ref().map(Fact::look), leaks.ended);
        self.messages[number].outlook = self.facts.iter().zip(&self.leaks).map(outlook).collect();
        Effect::Publish(number)
    }

    pub fn take(&mut self, copy: Copy) -> Effect {
        self.fate(copy).may_be_taken = true;
        Effect::Take(copy)
    }

    pub fn reject(&mut self, copy: Copy) -> Effect {
        self.take(copy);
        self.fate(copy).may_have_died = true;
        Effect::Reject(copy)
    }

    /// The broker will do nothing more for the request. Unless it `is_done`, it may have done it.
    pub fn conclude(&mut self, effect: Effect, is_done: bool) {
        match effect {
            Effect::Change(queue, about, change) => {
                // These kinds go by themselves.
                let is_sure = !matches!(QUEUES[queue].1, Kind::AutoDelete | Kind::Exclusive);
                self.facts[queue][about as usize].end(change, is_done && is_sure);
            }
            Effect::Leak(queue) => self.leaks[queue].ended += 1,
            _ if !is_done => {}
            Effect::Publish(number) => (0..QUEUES.len()).for_each(|to| self.route(number, to)),
            Effect::Take(copy) => {
                let was_taken = std::mem::replace(&mut self.fate(copy).is_taken, true);
                assert!(!was_taken, "{copy:?} {REPEATED} after it was settled");
            }
            Effect::Reject(copy @ (number, queue, is_dead)) => {
                self.conclude(Effect::Take(copy), true);
                if QUEUES[queue].1 == Kind::Lasting && !is_dead {
                    self.fate((number, queue, true)).owed_below = Some(0);
                }
            }
        }
    }

    /// For a message in `queue`, which has this routing key.
    pub fn identify(&self, queue: Queue, key: &[u8], found: &[u8]) -> Copy {
        let number = usize::from_le_bytes(*found.first_chunk().unwrap());
        let message = &self.messages[number];
        assert!(found == body(number, message.body_bytes), "the body of {number} has changed");
        assert!(!message.outlook.is_empty(), "{number} was never committed");
        if queue != DEAD {
            return (number, queue, false);
        }
        let source = QUEUES.iter().position(|(name, _)| name.as_bytes() == key).unwrap();
        let has_died = self.fates.get(&(number, source, false)).is_some_and(|it| it.may_have_died);
        assert!(has_died, "nobody rejected {number} from {source}");
        (number, source, true)
    }

    pub fn deliver(&mut self, receiver: usize, copy: Copy, is_flagged: bool) {
        let (number, queue, is_dead) = copy;
        self.deliveries += 1;
        (receiver, copy, is_flagged).hash(&mut self.digest);
        if !is_dead && (!is_flagged || self.is_draining) {
            let key = (receiver, queue, self.messages[number].publisher);
            let newest = self.newest.insert(key, number);
            assert!(newest <= Some(number), "{copy:?} {REORDERED}, after {newest:?}");
        }
        let is_draining = self.is_draining;
        let fate = self.fate(copy);
        assert!(!fate.is_forbidden, "{copy:?} reached a queue that it was not sent to");
        let is_first = !(fate.came_unflagged || (is_draining && fate.is_seen));
        assert!(is_flagged || is_first, "{copy:?} {REPEATED} without its flag");
        (fate.is_seen, fate.came_unflagged) = (true, fate.came_unflagged || !is_flagged);
    }

    /// Call it once every queue is empty.
    pub fn check_nothing_is_lost(&self) {
        let is_lost = |((_, queue, is_dead), fate): &(&Copy, &Fate)| {
            let leaks = &self.leaks[if *is_dead { DEAD } else { *queue }];
            fate.owed_below == Some(leaks.begun) && !fate.may_be_taken
        };
        let lost: Vec<_> = self.fates.iter().filter(is_lost).map(|(copy, _)| copy).collect();
        assert!(lost.is_empty(), "{LOST}: {lost:?}");
    }

    /// For a message that the broker has routed by now.
    fn route(&mut self, number: usize, queue: Queue) {
        let Message { way, outlook, .. } = &self.messages[number];
        let (looks, leaks_ended) = outlook[queue];
        let stayed = |about: About, value| {
            self.facts[queue][about as usize].stayed(looks[about as usize], value)
        };
        let (is_owed, is_forbidden) = match *way {
            Way::Direct(to) if to != queue => (false, true),
            Way::Direct(_) => (stayed(About::Exists, true), stayed(About::Exists, false)),
            Way::Fanout => (stayed(About::IsBound, true), stayed(About::IsBound, false)),
        };
        let fate = self.fate((number, queue, false));
        assert!(
            !(is_forbidden && fate.is_seen),
            "{number} reached {queue}, and was not sent to it"
        );
        (fate.owed_below, fate.is_forbidden) = (is_owed.then_some(leaks_ended), is_forbidden);
    }

    fn fate(&mut self, copy: Copy) -> &mut Fate {
        self.fates.entry(copy).or_default()
    }
}

pub fn some_queue(rng: &mut Rng, is_fit: impl Fn(Kind) -> bool) -> Queue {
    let fit: Vec<_> = (0..QUEUES.len()).filter(|&queue| is_fit(QUEUES[queue].1)).collect();
    rng.choice(fit).unwrap()
}

fn body(number: usize, body_bytes: usize) -> Vec<u8> {
    let mut body = vec![number as u8; body_bytes];
    body[..8].copy_from_slice(&number.to_le_bytes());
    body
}
