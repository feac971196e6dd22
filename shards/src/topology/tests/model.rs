//! Random requests against a model made of plain maps and scans.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::refusal::RefusalKind::{NotFound, PreconditionFailed, ResourceLocked};
use crate::routing::tests::{seeded, topic_matches};

const QUEUES: &[&str] = &["q", "r", "s"];
const EXCHANGES: &[&str] = &["x", "y", "z", "q"];
const KEYS: &[&str] = &["a", "a.b", "#"];

#[derive(Clone, Debug)]
enum Step {
    Ask(Request),
    DeleteQueue(&'static str),
}

#[derive(Default)]
struct Model {
    /// Whether each is durable, and its owner.
    queues: BTreeMap<String, (bool, Option<u64>)>,
    exchanges: BTreeMap<String, ExchangeDeclaration>,
    bindings: BTreeSet<(String, Destination, String)>,
}

impl Model {
    fn ask(&mut self, connection: u64, request: Request) -> Result<(), RefusalKind> {
        let check = |holds: bool, kind| if holds { Ok(()) } else { Err(kind) };
        match request {
            Request::DeclareQueue(new) => {
                let owner = new.exclusive.then_some(connection);
                let old = self.queues.entry(new.name).or_insert((new.durable, owner));
                check(old.1 == owner, ResourceLocked)?;
                check(old.0 == new.durable || new.exclusive, PreconditionFailed)?;
            }
            Request::DeleteOwnedQueues => {
                self.queues.retain(|_, queue| queue.1 != Some(connection))
            }
            Request::DeclareExchange(new) => {
                let old = self.exchanges.entry(new.name.clone()).or_insert(new.clone());
                check(*old == new, PreconditionFailed)?;
            }
            Request::DeleteExchange { name, if_unused } => {
                check(!(if_unused && self.is_source(&name)), PreconditionFailed)?;
                self.exchanges.remove(&name);
            }
            Request::Bind(Binding { source, destination, key, .. }) => {
                check(!self.is_locked(&destination, connection), ResourceLocked)?;
                check(self.joins(&source, &destination), NotFound)?;
                self.bindings.insert((source, destination, key));
            }
            Request::Unbind(Binding { source, destination, key, .. }) => {
                check(!self.is_locked(&destination, connection), ResourceLocked)?;
                self.unbind(&(source, destination, key));
            }
            Request::DeclareReplyQueue
            | Request::DeleteQueue(_)
            | Request::DeleteOwingQueue(_)
            | Request::DeleteRemnant(_)
            | Request::RelocateQueue(..)
            | Request::Sequence(_)
            | Request::ListBindings(_) => {
                unreachable!()
            }
        }
        Ok(())
    }

    fn is_source(&self, exchange: &str) -> bool {
        self.bindings.iter().any(|binding| binding.0 == exchange)
    }

    fn is_locked(&self, destination: &Destination, connection: u64) -> bool {
        let Destination::Queue(name) = destination else { return false };
        self.queues.get(name).and_then(|queue| queue.1).is_some_and(|owner| owner != connection)
    }

    fn joins(&self, source: &str, destination: &Destination) -> bool {
        self.exchanges.contains_key(source)
            && match destination {
                Destination::Queue(name) => self.queues.contains_key(name),
                Destination::Exchange(name) => self.exchanges.contains_key(name),
            }
    }

    fn unbind(&mut self, binding: &(String, Destination, String)) {
        if self.bindings.remove(binding) && !self.is_source(&binding.0) {
            self.exchanges.retain(|name, exchange| *name != binding.0 || !exchange.auto_delete);
        }
    }

    fn loose_binding(&self) -> Option<(String, Destination, String)> {
        self.bindings.iter().find(|binding| !self.joins(&binding.0, &binding.1)).cloned()
    }

    fn restart(&mut self) {
        self.queues.retain(|_, queue| *queue == (true, None));
        self.exchanges.retain(|_, exchange| exchange.durable);
        while let Some(binding) = self.loose_binding() {
            self.bindings.remove(&binding);
        }
    }

    fn route(&self, name: &str, key: &str, reached: &mut BTreeSet<Destination>) {
        let Some(exchange) = self.exchanges.get(name) else { return };
        if !reached.insert(Destination::Exchange(name.into())) {
            return;
        }
        let matches = |pattern: &str| match exchange.kind {
            ExchangeKind::Direct => pattern == key,
            ExchangeKind::Topic => topic_matches(pattern, key),
            _ => true,
        };
        let matched =
            self.bindings.iter().filter(|binding| binding.0 == name && matches(&binding.2));
        let mut next: Vec<_> = matched.map(|binding| binding.1.clone()).collect();
        if let ([], Some(alternate)) = (&*next, exchange.arguments.get("alternate-exchange")) {
            next.push(Destination::Exchange(arguments::plain(alternate)));
        }
        for destination in next {
            match destination {
                Destination::Exchange(name) => self.route(&name, key, reached),
                queue => _ = reached.insert(queue),
            }
        }
    }

    fn check(&self, broker: &mut Broker) {
        let mut hosted: Vec<_> =
            broker.hosted.values().map(|queue| queue.name.to_string()).collect();
        hosted.sort();
        assert!(hosted.iter().eq(self.queues.keys()), "{hosted:?}");
        for name in QUEUES {
            assert_eq!(
                broker.publish("", name, []).len(),
                usize::from(self.queues.contains_key(*name))
            );
        }
        for (name, key) in EXCHANGES.iter().flat_map(|name| KEYS.iter().map(move |key| (name, key)))
        {
            let mut reached = BTreeSet::new();
            self.route(name, key, &mut reached);
            let queues = reached.into_iter().filter_map(|destination| match destination {
                Destination::Queue(name) => Some(name),
                Destination::Exchange(_) => None,
            });
            let expected = self.exchanges.contains_key(*name).then(|| queues.collect());
            let routed = broker.route(name, key, &Table::default(), RouteMode::Publish);
            assert_eq!(routed.ok(), expected, "{key} to {name}");
        }
    }
}

fn steps() -> impl Strategy<Value = Vec<(u64, Step)>> {
    let flag = proptest::bool::weighted;
    let name = |names: &'static [&str]| select(names).prop_map(String::from);
    let queues = (name(QUEUES), flag(0.7), flag(0.2)).prop_map(|(name, durable, exclusive)| {
        Request::DeclareQueue(QueueDeclaration { name, durable, exclusive, ..Default::default() })
    });
    let kinds = select(&[ExchangeKind::Direct, ExchangeKind::Fanout, ExchangeKind::Topic][..]);
    let alternates = proptest::option::of(select(EXCHANGES));
    let exchanges = (name(EXCHANGES), kinds, flag(0.7), flag(0.4), alternates).prop_map(
        |(name, kind, durable, auto_delete, alternate)| {
            let arguments = alternate.map(|name| [("alternate-exchange", text(name))].into());
            let arguments = arguments.unwrap_or_default();
            Request::DeclareExchange(ExchangeDeclaration {
                name,
                kind,
                durable,
                auto_delete,
                internal: false,
                arguments,
            })
        },
    );
    let destinations = prop_oneof![
        name(QUEUES).prop_map(Destination::Queue),
        name(EXCHANGES).prop_map(Destination::Exchange),
    ];
    let bindings = (select(EXCHANGES), destinations, select(KEYS))
        .prop_map(|(source, to, key)| binding(source, to, key));
    let requests = prop_oneof![
        4 => queues,
        5 => exchanges,
        12 => bindings.clone().prop_map(Request::Bind),
        8 => bindings.prop_map(Request::Unbind),
        1 => (name(EXCHANGES), flag(0.5)).prop_map(|(name, if_unused)| Request::DeleteExchange { name, if_unused }),
        1 => Just(Request::DeleteOwnedQueues),
    ];
    let step = prop_oneof![15 => requests.prop_map(Step::Ask), 1 => select(QUEUES).prop_map(Step::DeleteQueue)];
    vec((0..2u64, step), 0..100)
}

fn run(broker: &mut Broker, model: &mut Model, steps: Vec<(u64, Step)>) {
    for (connection, step) in steps {
        match step {
            Step::Ask(request) => {
                let result = broker.ask_as(connection, request.clone());
                let result = result.map(drop).map_err(|refusal| refusal.kind);
                assert_eq!(result, model.ask(connection, request));
            }
            Step::DeleteQueue(name) => {
                let queue = broker.replicas[0].queue(VHOST, name.as_bytes());
                broker
                    .ask(Request::DeleteQueue(queue.map_or(QueueId(0), |queue| queue.address.id)));
                model.queues.remove(name);
            }
        }
        while let Some(binding) = model.loose_binding() {
            model.unbind(&binding);
        }
        model.check(broker);
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn replicas_agree_with_the_model(steps in steps()) {
        run(&mut Broker::in_memory(), &mut Model::default(), steps);
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn a_reopened_file_holds_the_durable_part(runs in vec((2..5u16, steps()), 3)) {
        let folder = tempfile::tempdir().unwrap();
        let mut model = Model::default();
        for (shards, steps) in runs {
            let mut broker = Broker::open(Some(&folder.path().join("definitions")), shards, &[]);
            model.check(&mut broker);
            run(&mut broker, &mut model, steps);
            model.restart();
        }
    }
}
