//! Tests through the public interface, with a replica for each of several shards.

mod declarations;
mod durability;
mod edits;
mod model;
mod policies;
mod routes;
mod traces;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::*;
use crate::ids::{ConnectionId, QueueAddress, VhostId};
use crate::routing::{HashedProperties, RouteMode, Routed};
use crate::value::{Table, Value};

const VHOST: VhostId = VhostId(0);

struct Broker {
    topology: Topology,
    replicas: Vec<Replica>,
    /// The queues that the shards were told to host.
    hosted: BTreeMap<QueueAddress, Arc<QueueEntry>>,
    woken: flume::Receiver<ShardId>,
}

impl Broker {
    fn in_memory() -> Self {
        Self::open(None, 3, &[])
    }

    fn open(path: Option<&Path>, shards: u16, moves: &[(QueueId, LogId)]) -> Self {
        let (wake, woken) = flume::unbounded();
        let wake = move |shard| _ = wake.send(shard);
        let topology = Topology::open(path, shards, &["/".into(), "other".into()], wake).unwrap();
        topology.relocate(moves, false).unwrap();
        let hosted = topology.queues().into_iter().map(|queue| (queue.address, queue)).collect();
        let replicas = (0..shards).map(|shard| topology.replica(ShardId(shard))).collect();
        Self { topology, replicas, hosted, woken }
    }

    /// Polls every shard, and returns the answers that they got.
    fn poll(&mut self) -> Vec<(u64, Result<Answer, Refusal>)> {
        let mut answers = Vec::new();
        for (shard, replica) in self.replicas.iter_mut().enumerate() {
            while let Some(update) = replica.poll() {
                match update {
                    Update::QueueAdded(queue) => {
                        assert_eq!(queue.address.shard.index(), shard);
                        assert!(self.hosted.insert(queue.address, queue).is_none());
                    }
                    Update::QueueRemoved(queue) => {
                        assert!(self.hosted.remove(&queue.address).is_some())
                    }
                    Update::QueueReplaced { old, new } => {
                        assert!(self.hosted.remove(&old.address).is_some());
                        self.hosted.insert(new.address, new);
                    }
                    Update::QueueRemovedElsewhere(_) => {}
                    Update::Answered { ticket, result } => answers.push((ticket, result)),
                }
            }
        }
        answers
    }

    /// Waits for `count` answers, after which every shard has seen their changes.
    fn answers(&mut self, count: usize) -> Vec<(u64, Result<Answer, Refusal>)> {
        let mut answers = self.poll();
        while answers.len() < count {
            self.woken.recv_timeout(Duration::from_secs(60)).expect("a wake-up");
            answers.extend(self.poll());
        }
        assert!(self.poll().is_empty());
        answers
    }

    /// Connection `n` is on shard `n`.
    fn ask_as(&mut self, connection: u64, request: Request) -> Result<Answer, Refusal> {
        self.replicas[connection as usize].submit(
            VHOST,
            Some(ConnectionId(connection)),
            request,
            0,
        );
        self.answers(1).remove(0).1
    }

    fn ask(&mut self, request: Request) -> Answer {
        self.ask_as(0, request).unwrap()
    }

    fn refusal(&mut self, request: Request) -> Refusal {
        self.ask_as(0, request).unwrap_err()
    }

    fn declare(&mut self, declaration: QueueDeclaration) -> Arc<QueueEntry> {
        entry(self.ask(Request::DeclareQueue(declaration)))
    }

    /// Declares the queue too.
    fn bind(&mut self, source: &str, name: &str, key: &str) {
        self.declare(queue(name, []));
        self.ask(Request::Bind(binding(source, Destination::Queue(name.into()), key)));
    }

    /// The sorted names of the queues reached, on which every shard must agree.
    fn route(
        &mut self,
        exchange: &str,
        key: &str,
        headers: &Table,
        mode: RouteMode,
    ) -> Result<Vec<String>, Refusal> {
        let mut routes = BTreeSet::new();
        for replica in &mut self.replicas {
            let mut targets = Vec::new();
            let mut route = |headers| {
                replica.route(
                    VHOST,
                    exchange.as_bytes(),
                    key.as_bytes(),
                    headers,
                    mode,
                    &mut targets,
                )
            };
            let has_copies = headers.get("CC").or(headers.get("BCC")).is_some();
            if has_copies || route(None)? == Routed::NeedsHeaders {
                assert_eq!(route(Some(headers))?, Routed::Done);
            }
            let mut names: Vec<_> =
                targets.iter().map(|address| self.hosted[address].name.to_string()).collect();
            names.sort();
            routes.insert(names);
        }
        assert_eq!(routes.len(), 1, "shards disagree: {routes:?}");
        Ok(routes.pop_first().unwrap())
    }

    fn publish<const N: usize>(
        &mut self,
        exchange: &str,
        key: &str,
        headers: Fields<N>,
    ) -> Vec<String> {
        self.route(exchange, key, &headers.into(), RouteMode::Publish).unwrap()
    }
}

type Fields<const N: usize> = [(&'static str, Value<'static>); N];

fn entry(answer: Answer) -> Arc<QueueEntry> {
    let Answer::Queue { entry, .. } = answer else { panic!("no queue in {answer:?}") };
    entry
}

fn queue<const N: usize>(name: &str, arguments: Fields<N>) -> QueueDeclaration {
    QueueDeclaration {
        name: name.into(),
        durable: true,
        arguments: arguments.into(),
        ..Default::default()
    }
}

fn exchange<const N: usize>(name: &str, kind: ExchangeKind, arguments: Fields<N>) -> Request {
    let (name, arguments) = (name.into(), arguments.into());
    Request::DeclareExchange(ExchangeDeclaration {
        name,
        kind,
        durable: true,
        arguments,
        ..Default::default()
    })
}

fn binding(source: &str, destination: Destination, key: &str) -> Binding {
    Binding { source: source.into(), destination, key: key.into(), arguments: Table::default() }
}

fn delete_exchange(name: &str) -> Request {
    Request::DeleteExchange { name: name.into(), if_unused: false }
}

fn text(text: &'static str) -> Value<'static> {
    Value::string(text)
}
