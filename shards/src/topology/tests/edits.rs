//! An operator's batches: whole or not at all, durable, and the same on every shard.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::routing::tests::seeded;

const VHOSTS: &[&str] = &["/", "tenant"];
const NAMES: &[&str] = &["a", "b", "ab"];

fn request(vhost: &str, request: Request) -> Edit {
    Edit::Request { vhost: vhost.into(), request }
}

fn put_vhost(name: &str) -> Edit {
    Edit::PutVhost { name: name.into(), details: VhostDetails::default() }
}

fn edit() -> impl Strategy<Value = Edit> {
    let kinds = select(&[PolicyKind::Regular, PolicyKind::Operator][..]);
    let parts = (0..14, select(VHOSTS), select(NAMES), select(NAMES), kinds, 0..3i64);
    parts.prop_map(|(choice, vhost, one, other, kind, number)| {
        let (name, to) = (one.to_owned(), Destination::Queue(one.into()));
        match choice {
            0 | 1 => put_vhost(vhost),
            2 => Edit::DeleteVhost("tenant".into()),
            3 | 4 => request(vhost, Request::DeclareQueue(queue(one, []))),
            5 => {
                let arguments = [("x-delayed-type", text("direct"))];
                request(vhost, exchange(one, ExchangeKind::Delayed, arguments))
            }
            6 => request(vhost, delete_exchange(one)),
            7 => request(vhost, Request::Bind(binding("amq.direct", to, other))),
            8 | 9 => {
                let key = if one == "a" { "message-ttl" } else { "max-length" };
                let terms = policies::terms(kind, one, other, [(key, Value::I64(number))]);
                policies::put(vhost, PolicyDeclaration { priority: number, ..terms })
            }
            10 => Edit::DeletePolicy { vhost: vhost.into(), kind, name },
            11 => Edit::SetLimit {
                vhost: vhost.into(),
                limit: Limit::MaxQueues,
                value: Some(number + 1),
            },
            12 => {
                let vhost = (number > 0).then(|| vhost.into());
                Edit::PutDocument { kind: "note", name, vhost, bytes: other.into() }
            }
            _ => Edit::DeleteDocument { kind: "note", name },
        }
    })
}

/// All that an operator can see. It also checks that the directory and each shard agree.
fn state(broker: &mut Broker) -> Vec<String> {
    assert!(broker.poll().is_empty());
    let mut lines = Vec::new();
    let listed = broker.topology.vhosts();
    broker.topology.read(|view| {
        assert!(view.vhosts().map(Arc::as_ptr).eq(listed.iter().map(Arc::as_ptr)));
        lines.extend(view.documents("note").map(|it| format!("{:?}", (&it.name, &it.bytes))));
        for host in view.vhosts() {
            let terms: Vec<&PolicyDeclaration> = host.policies.values().map(|it| &***it).collect();
            lines.push(format!("{:?}", (&host.name, &host.limits, terms)));
            for queue in view.queues(host.vhost) {
                let names = [queue.policy(), queue.operator_policy()].map(|it| Some(&it?.name));
                let QueueSettings { message_ttl_ms, max_length, .. } = queue.settings();
                lines.push(format!("{:?}", (&queue.name, names, message_ttl_ms, max_length)));
                assert!(Arc::ptr_eq(queue, &broker.hosted[&queue.address]));
                for replica in &broker.replicas {
                    let known = replica.queue(host.vhost, queue.name.as_bytes()).unwrap();
                    assert!(Arc::ptr_eq(queue, known));
                }
            }
            let exchanges = view.exchanges(host.vhost);
            lines.extend(
                exchanges.map(|it| format!("{it} {:?}", it.policy.as_ref().map(|it| &it.name))),
            );
            let bindings = view.bindings(host.vhost);
            lines.extend(bindings.map(|it| format!("{:?}", (it.destination.name(), &it.key))));
        }
    });
    assert_eq!(broker.hosted.len(), broker.topology.queues().len());
    lines
}

proptest! {
    #![proptest_config(seeded(60))]

    /// The twin takes only the batches that succeed, and those one edit at a time.
    #[test]
    fn a_batch_does_all_that_its_edits_would_or_nothing(batches in vec(vec(edit(), 1..6), 1..25)) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("definitions");
        let (mut broker, mut twin) = (Broker::open(Some(&path), 2, &[]), Broker::in_memory());
        for batch in batches {
            let foreseen = broker.topology.check(batch.clone());
            match broker.topology.apply(batch.clone()).wait() {
                Ok(existed) => {
                    let alone = |edit| twin.topology.apply(vec![edit]).wait().unwrap()[0];
                    assert_eq!(existed, batch.into_iter().map(alone).collect::<Vec<_>>());
                    assert!(foreseen.is_empty());
                }
                Err(refused) => assert_eq!(format!("{refused:?}"), format!("{foreseen:?}")),
            }
            assert_eq!(state(&mut broker), state(&mut twin));
        }
        // Loading chooses each policy afresh, where a change looks only at what it may affect.
        broker.topology.close();
        assert_eq!(state(&mut Broker::open(Some(&path), 3, &[])), state(&mut twin));
    }
}

#[test]
fn every_refused_edit_is_named() {
    let broker = Broker::in_memory();
    let declare = |vhost| request(vhost, Request::DeclareQueue(queue("q", [])));
    let refused = broker.topology.apply(vec![declare("no"), declare("/"), put_vhost("")]).wait();
    assert!(refused.unwrap_err().iter().map(|it| it.index).eq([0, 2]));
    assert!(broker.topology.queues().is_empty());
}

#[test]
fn a_deleted_vhosts_id_gets_refusals_even_when_its_name_is_back() {
    let mut broker = Broker::in_memory();
    broker.bind("amq.direct", "q", "k");
    broker.ask(Request::DeclareReplyQueue);
    let again = request("/", Request::DeclareQueue(queue("q", [])));
    let edits = vec![Edit::DeleteVhost("/".into()), put_vhost("/"), again];
    assert_eq!(broker.topology.apply(edits).wait().unwrap(), [true, false, false]);

    let bind = Request::Bind(binding("amq.direct", Destination::Queue("q".into()), "k"));
    let declare = Request::DeclareQueue(queue("q", []));
    for request in [declare, bind, delete_exchange("e"), Request::DeclareReplyQueue] {
        assert_eq!(broker.refusal(request).kind, RefusalKind::NotFound);
    }
    let new = broker.topology.queues()[0].address;
    broker.ask(Request::DeleteQueue(new.id));
    broker.ask(Request::DeleteOwnedQueues);
    assert!(broker.hosted.keys().eq([&new]));
    assert!(broker.replicas[0].queue(VHOST, b"q").is_err());
    assert!(broker.route("", "q", &Table::default(), RouteMode::DeadLetter).is_err());
}

#[test]
fn a_shard_does_not_wait_for_an_operator_and_is_woken_for_its_answers() {
    let mut broker = Broker::in_memory();
    broker.topology.clone().read(|view| {
        for ticket in 0..3 {
            let request = Request::DeclareQueue(queue(&ticket.to_string(), []));
            broker.replicas[1].submit(VHOST, None, request, ticket);
        }
        assert!(broker.poll().is_empty() && view.queues(VHOST).len() == 0);
    });
    assert_eq!(broker.woken.try_recv(), Ok(ShardId(1)));
    assert!(broker.poll().iter().map(|(ticket, _)| *ticket).eq(0..3));
}
