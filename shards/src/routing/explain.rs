//! Which of an exchange's bindings take a message, and why, in words.
//!
//! Every verdict comes from a real [`Index`], built for the question.

use super::guard::Guard;
use super::{Found, Index, Matching, Rule, Scratch, Subject, Target, headers};
use crate::ids::{QueueAddress, QueueId, ShardId};
use crate::value::{Table, Value};

/// A binding to be tried.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    pub key: &'a str,
    pub arguments: &'a Table<'static>,
    pub target_name: &'a str,
    pub leads_to_exchange: bool,
}

impl Matching {
    /// For each candidate, whether it takes the message. `subject` has its headers.
    pub(crate) fn try_all(&self, candidates: &[Candidate], subject: Subject) -> Vec<bool> {
        let mut index = Index::new(self);
        // Each gets a target of its own, which tells its place.
        for (at, candidate) in candidates.iter().enumerate() {
            let Candidate { key, arguments, target_name, leads_to_exchange } = *candidate;
            let queue = QueueAddress { shard: ShardId(0), id: QueueId(at as u64) };
            let target =
                if leads_to_exchange { Target::Exchange(at) } else { Target::Queue(queue) };
            index.bind(&Rule { id: at as u64, key, arguments, target, target_name });
        }
        let (mut queues, mut exchanges) = (Vec::new(), Vec::new());
        let mut found = Found::new(&mut queues, &mut exchanges, 1);
        index.route(subject, &mut Scratch::default(), &mut found);
        let mut takes = vec![false; candidates.len()];
        let places = queues.iter().map(|queue| queue.id.0 as usize).chain(exchanges);
        places.for_each(|at| takes[at] = true);
        takes
    }

    /// A sentence on why the candidate `takes` the message, or does not.
    pub(crate) fn explain(&self, candidate: Candidate, subject: Subject, takes: bool) -> String {
        let key = candidate.key;
        let is_guarded = Guard::of(candidate.arguments, Target::Exchange(0)).is_some();
        let alone = Subject { headers: Some(&Table::default()), ..subject };
        match (self, takes) {
            (Self::Fanout, _) => "A fanout exchange sends to every binding.".into(),
            (Self::Direct | Self::Topic, true) if !self.try_all(&[candidate], alone)[0] => {
                format!("A key in the CC or BCC header matches '{key}'.")
            }
            (Self::Direct, true) => format!("The routing key equals '{key}'."),
            (Self::Direct, false) => format!("The routing key is not exactly '{key}'."),
            (Self::Topic, true) => format!("The routing key matches the pattern '{key}'."),
            (Self::Topic, false) if is_guarded => {
                format!("The routing key does not match both '{key}' and the binding's arguments.")
            }
            (Self::Topic, false) => format!(
                "The routing key does not match the pattern '{key}', \
                 in which * is one word between dots and # is any number."
            ),
            (Self::Headers, _) => explain_headers(candidate, subject, takes),
            (Self::ConsistentHash(_), true) => {
                format!("The message's hash chooses this binding, whose weight is {key}.")
            }
            (Self::ConsistentHash(_), false) => {
                "The message's hash chooses another binding.".into()
            }
        }
    }
}

/// Names the conditions that the message meets if it is taken, and otherwise those that it fails.
fn explain_headers(candidate: Candidate, subject: Subject, takes: bool) -> String {
    let paths = headers::paths(candidate.arguments).expect("the binding was checked");
    let names: foldhash::HashSet<_> = paths.iter().flatten().map(|it| it.name).collect();
    let fields = candidate.arguments.0.iter().filter(|(name, _)| names.contains(&**name));
    let mode = ("x-match".as_bytes().into(), Value::string("all-with-x"));
    let singles: Vec<_> = fields.map(|field| Table(vec![mode.clone(), field.clone()])).collect();
    let trials: Vec<_> =
        singles.iter().map(|it| Candidate { arguments: it, ..candidate }).collect();
    let deciding = singles.iter().zip(Matching::Headers.try_all(&trials, subject));
    let deciding = deciding.filter(|(_, is_met)| *is_met == takes);
    let names: Vec<_> = deciding.map(|(it, _)| String::from_utf8_lossy(&it.0[1].0)).collect();
    match (names.join("', '"), takes) {
        (_, true) if names.is_empty() => "The binding asks for no header.".into(),
        (_, false) if names.is_empty() => "The binding asks for any one of no headers.".into(),
        (names, true) => format!("These headers match: '{names}'."),
        (names, false) => format!("These headers are missing or differ: '{names}'."),
    }
}
