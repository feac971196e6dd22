"""The differences that docs/compatibility.md lists. Each rule bears the subject of its row there.

Most are avoided. The rest are allowed, or excused where the brokers' states part.
"""

from collections.abc import Callable
from typing import TypeVar

from answer import Answer
from operation import Operation
from vocabulary import NOT_UTF8, ODD_PROPERTIES, REPLY_TO
from wire import Value
from world import World, argument

T = TypeVar("T")
INTEGERS = "bBsuIil"
LIMITS = ("x-max-length", "x-max-length-bytes")

AVOIDED: dict[str, Callable[[Operation, World], object]] = {}
"""Each tells whether to leave an operation out."""
ALLOWED: dict[str, Callable[[Operation, World, Answer, Answer], None]] = {}
"""Each rewrites RabbitMQ's answer, the first of the two, as Leveret would give it."""
EXCUSED: dict[str, Callable[[Operation, World, Answer, Answer], object]] = {}
"""Each tells whether it explains two unequal answers. The run then ends."""


def rule(rules: dict[str, T], subject: str) -> Callable[[T], T]:
    return lambda function: rules.setdefault(subject, function)


def declared(op: Operation, name: str) -> object:
    """The value of an argument, if `op` declares a queue."""
    return argument(op, name) if op.method == "Queue.Declare" else None


def declares(op: Operation, *names: str) -> bool:
    return op.method == "Queue.Declare" and any(name in (op["arguments"] or {}) for name in names)


def declares_quorum(op: Operation) -> bool:
    return declared(op, "x-queue-type") == "quorum"


def on_quorum(op: Operation, world: World, method: str) -> bool:
    return op.method == method and world.is_quorum(world.queue_name(op))


def any_queue_has(world: World, *names: str) -> bool:
    return any(declares(declaration, *names) for declaration in world.queues.values())


def is_positive_integer(typed: Value) -> bool:
    return typed.kind in INTEGERS and typed.value > 0


def has_header(op: Operation, name: str) -> bool:
    return name in op.properties.get("headers", {})


@rule(AVOIDED, "Streams")
def _(op: Operation, world: World) -> object:
    return declared(op, "x-queue-type") == "stream" or declares(op, "x-stream-filter-size-bytes")


@rule(AVOIDED, "Group size")
def _(op: Operation, world: World) -> object:
    return declares_quorum(op) and declared(op, "x-quorum-initial-group-size") == 3


@rule(AVOIDED, "`x-quorum-target-group-size`")
def _(op: Operation, world: World) -> object:
    return declares(op, "x-quorum-target-group-size")


@rule(AVOIDED, "An `x-delivery-limit` that is not an integer")
def _(op: Operation, world: World) -> object:
    return (
        declares(op, "x-delivery-limit")
        and op["arguments"]["x-delivery-limit"].kind not in INTEGERS
    )


@rule(AVOIDED, "An `x-queue-type` of `undefined`, in a redeclaration")
def _(op: Operation, world: World) -> object:
    name = world.queue_name(op)
    types = declared(op, "x-queue-type"), world.argument(name, "x-queue-type")
    return op.method == "Queue.Declare" and name in world.queues and "undefined" in types


@rule(AVOIDED, "A channel that used a deleted queue of the same name and another type")
def _(op: Operation, world: World) -> object:
    was_quorum = world.deleted_queues.get(world.queue_name(op))
    return op.method == "Queue.Declare" and was_quorum == (not declares_quorum(op))


@rule(AVOIDED, "Priorities from 5 up")
def _(op: Operation, world: World) -> object:
    return op.properties.get("priority", 0) >= 5 and any(map(world.is_quorum, world.queues))


@rule(AVOIDED, "Single active consumer")
def _(op: Operation, world: World) -> object:
    is_single = world.argument(world.queue_name(op), "x-single-active-consumer")
    others = world.consumers(world.queue_name(op))
    differs = any(argument(it.op, "x-priority") != argument(op, "x-priority") for it in others)
    return on_quorum(op, world, "Basic.Consume") and is_single and differs


@rule(AVOIDED, "`reject-publish`")
def _(op: Operation, world: World) -> object:
    return declares_quorum(op) and declared(op, "x-overflow") == "reject-publish"


@rule(AVOIDED, "`reject-publish-dlx`")
def _(op: Operation, world: World) -> object:
    return declares_quorum(op) and declared(op, "x-overflow") == "reject-publish-dlx"


@rule(AVOIDED, "Exclusive consumers")
def _(op: Operation, world: World) -> object:
    return on_quorum(op, world, "Basic.Consume") and op["exclusive"]


@rule(
    AVOIDED,
    "Channel-wide prefetch, `if_empty` and `if_unused` deletion, "
    "a get with a single active consumer",
)
def _(op: Operation, world: World) -> object:
    channel = world.channel(op)
    is_single = world.argument(world.queue_name(op), "x-single-active-consumer")
    consumes_quorum = any(world.is_quorum(it.queue) for it in channel.consumers.values())
    return (
        (on_quorum(op, world, "Basic.Consume") and channel.shared_prefetch)
        or (op["global_"] and consumes_quorum)
        or (on_quorum(op, world, "Queue.Delete") and (op["if_empty"] or op["if_unused"]))
        or (on_quorum(op, world, "Basic.Get") and is_single)
    )


@rule(ALLOWED, "The count of consumers")
def _(op: Operation, world: World, expected: Answer, got: Answer) -> None:
    held = [it for ch in world.channels.values() for it in (ch.unacked | ch.settling).values()]
    names = {it.queue for it in held} | (
        {world.queue_name(op)} if op.method == "Basic.Get" else set()
    )
    names |= {it for it in world.queues if world.argument(it, "x-single-active-consumer")}
    for name in filter(world.is_quorum, names & set(expected.queues) & set(got.queues)):
        consumers = got.queues[name].consumers
        expected.queues[name] = expected.queues[name]._replace(consumers=consumers)
        for reply in expected.replies:
            if reply.method == "Queue.DeclareOk" and reply.fields["queue"] == name:
                reply.fields["consumer_count"] = consumers


@rule(AVOIDED, "`expiration` with a sign or leading zeros")
def _(op: Operation, world: World) -> object:
    return op.properties.get("expiration", "").startswith(("+", "03"))


@rule(AVOIDED, "`x-delivery-limit`")
def _(op: Operation, world: World) -> object:
    return declares(op, "x-delivery-limit") and not declares_quorum(op)


@rule(AVOIDED, "`drop-head` with priorities")
def _(op: Operation, world: World) -> object:
    drops = declared(op, "x-overflow") in (None, "drop-head")
    return declared(op, "x-max-priority") and declares(op, *LIMITS) and drops


@rule(AVOIDED, "A message behind one with a longer TTL")
def _(op: Operation, world: World) -> object:
    is_waiting = any(counts.messages for counts in world.counts.values())
    is_waiting |= any(it.unacked or it.settling for it in world.channels.values())
    # A quorum queue may put it behind a later one when both are requeued.
    is_waiting |= any(map(world.is_quorum, world.queues))
    is_later = world.channel(op).mode == "Tx.Select"
    return op.properties.get("expiration") == "0" and (is_waiting or is_later)


@rule(AVOIDED, "A full target that refuses publishes")
def _(op: Operation, world: World) -> object:
    queues = [op, *world.queues.values()]
    sources = (it for it in queues if declared(it, "x-dead-letter-exchange") == "")
    targets = {str(declared(it, "x-dead-letter-routing-key") or it["queue"]) for it in sources}
    refusing = {
        it["queue"] for it in queues if declared(it, "x-overflow") not in (None, "drop-head")
    }
    return targets & refusing


@rule(AVOIDED, "What an auto-delete queue's last consumer leaves unsettled")
def _(op: Operation, world: World) -> object:
    return op["auto_delete"] and declared(op, "x-dead-letter-exchange") == ""


@rule(ALLOWED, "A dead letter from a quorum queue, in a quorum queue")
def _(op: Operation, world: World, expected: Answer, got: Answer) -> None:
    for theirs, ours in zip(expected.replies, got.replies, strict=False):
        headers = theirs.fields.get("headers", {})
        if {"x-last-death-queue", "x-delivery-count"} <= set(headers) and "headers" in ours.fields:
            theirs.fields["redelivered"] = ours.fields.get("redelivered")
            theirs.fields["headers"] = dict(headers)
            del theirs.fields["headers"]["x-delivery-count"]
            if count := ours.fields["headers"].get("x-delivery-count"):
                theirs.fields["headers"]["x-delivery-count"] = count


@rule(EXCUSED, "Requeues beyond a `drop-head` limit")
def _(op: Operation, world: World, expected: Answer, got: Answer) -> object:
    def redelivered(answer: Answer) -> int:
        return sum(it.fields.get("redelivered", 0) for it in answer.replies)

    return any_queue_has(world, *LIMITS) and redelivered(got) > redelivered(expected)


@rule(AVOIDED, "Unsettled gets, when a channel-wide prefetch is set")
def _(op: Operation, world: World) -> object:
    channel = world.channel(op)
    holds_get = any(it.consumer is None for it in channel.unacked.values())
    return op["global_"] and (holds_get or channel.settling)


@rule(AVOIDED, "A direct reply-to address in place of a queue's name")
def _(op: Operation, world: World) -> object:
    return op.method != "Queue.Declare" and world.queue_name(op) in world.reply_addresses


@rule(ALLOWED, "A `mandatory` direct reply to a requester that has gone")
def _(op: Operation, world: World, expected: Answer, got: Answer) -> None:
    for at, reply in enumerate(got.replies):
        is_reply = reply.fields.get("routing_key", "").startswith(f"{REPLY_TO}.")
        if reply.method == "Basic.Return" and is_reply and reply not in expected.replies:
            expected.replies.insert(at, reply)


@rule(EXCUSED, "Some bad arguments in a declaration, such as a `hash-header` that is not a string")
def _(op: Operation, world: World, expected: Answer, got: Answer) -> object:
    return op.method.endswith(".Declare") and (expected.code, got.code) == (541, 406)


@rule(AVOIDED, "`BCC` keys")
def _(op: Operation, world: World) -> object:
    return has_header(op, "BCC") and any_queue_has(world, "x-dead-letter-exchange")


@rule(AVOIDED, "The `CC` header, with `x-dead-letter-routing-key`")
def _(op: Operation, world: World) -> object:
    return has_header(op, "CC") and any_queue_has(world, "x-dead-letter-routing-key")


@rule(AVOIDED, "`x-consumer-timeout` of a queue or a consumer")
def _(op: Operation, world: World) -> object:
    timeout = (op["arguments"] or {}).get("x-consumer-timeout")
    return timeout and not is_positive_integer(timeout)


@rule(AVOIDED, "A name or key in an argument that is not UTF-8, or has over 255 bytes")
def _(op: Operation, world: World) -> object:
    names = ("x-dead-letter-exchange", "x-dead-letter-routing-key", "alternate-exchange")
    values = (str(argument(op, name)) for name in names)
    return any(len(value) > 255 or NOT_UTF8 in value for value in values)


@rule(AVOIDED, "When a transaction's messages are routed")
def _(op: Operation, world: World) -> object:
    held = (it for channel in world.channels.values() for it in channel.uncommitted)
    changes_routes = op.method.startswith(("Queue.", "Exchange.")) and op.method != "Queue.Purge"
    return changes_routes and any(it.method == "Basic.Publish" for it in held)


@rule(EXCUSED, "The order of requeued messages")
def _(op: Operation, world: World, expected: Answer, got: Answer) -> object:
    def returned(answer: Answer) -> list[str]:
        counted = (it.fields for it in answer.replies if it.fields.get("redelivered"))
        return [it["body"] for it in counted if "x-delivery-count" in it.get("headers", {})]

    return returned(expected) != returned(got) and len(returned(expected)) == len(returned(got))


@rule(ALLOWED, "The class and method of a 501")
def _(op: Operation, world: World, expected: Answer, got: Answer) -> None:
    if expected.error and got.error and expected.code == 501:
        ids = ("class_id", "method_id")
        expected.error.fields.update({name: got.error.fields[name] for name in ids})


@rule(ALLOWED, "A publish or a bind with two faults")
def _(op: Operation, world: World, expected: Answer, got: Answer) -> None:
    is_odd = any(op.properties.get(name) in odd for name, odd in ODD_PROPERTIES.items())
    is_odd |= has_header(op, "CC") or has_header(op, "BCC")
    codes = expected.code, got.code
    is_publish = is_odd and codes in ((403, 406), (404, 406))
    if (
        expected.error
        and got.error
        and (is_publish or op.method == "Queue.Bind" and codes == (406, 405))
    ):
        expected.error.fields.update(
            {it: got.error.fields[it] for it in ("reply_code", "reply_text")}
        )


@rule(AVOIDED, "Unbinding another connection's exclusive queue that is not bound")
def _(op: Operation, world: World) -> object:
    queue = world.queues.get(world.queue_name(op))
    is_locked = queue and queue["exclusive"] and queue.connection != op.connection
    return op.method == "Queue.Unbind" and is_locked


@rule(AVOIDED, "The reason, if a TTL of 0 and a length limit both apply")
def _(op: Operation, world: World) -> object:
    if op.properties.get("expiration") == "0":
        return any_queue_has(world, "x-dead-letter-exchange") and any_queue_has(world, *LIMITS)
    has_both = declared(op, "x-message-ttl") == 0 and declares(op, *LIMITS)
    return has_both and declares(op, "x-dead-letter-exchange")


@rule(AVOIDED, "`basic.cancel-ok` or `channel.flow-ok` from a client")
def _(op: Operation, world: World) -> object:
    return op.method in ("Basic.CancelOk", "Channel.FlowOk")


@rule(AVOIDED, "Per-consumer prefetch, set after a channel-wide one")
def _(op: Operation, world: World) -> object:
    return op.method == "Basic.Qos" and not op["global_"] and world.channel(op).shared_prefetch


def rival_weights(op: Operation, world: World, *fields: str) -> bool:
    """Whether `op` binds to a consistent-hash exchange that has a binding with other `fields`."""
    source = op["exchange"] or op["source"]
    others = (it for it in world.bindings if (it["exchange"] or it["source"]) == source)
    is_hashed = op.method.endswith(".Bind") and world.exchange_type(source) == "x-consistent-hash"
    return is_hashed and any(it[name] != op[name] for it in others for name in fields)


@rule(AVOIDED, "`x-consistent-hash`")
def _(op: Operation, world: World) -> object:
    return rival_weights(op, world, "queue", "destination")


@rule(AVOIDED, "Removing one of a destination's consistent-hash bindings")
def _(op: Operation, world: World) -> object:
    return rival_weights(op, world, "routing_key", "arguments")


@rule(AVOIDED, "An unknown class or method")
def _(op: Operation, world: World) -> object:
    return op.framing == "unknown method"


@rule(AVOIDED, "A body longer than its header announced")
def _(op: Operation, world: World) -> object:
    return op.framing == "body too long"


@rule(AVOIDED, "Declaring a malformed `amq.rabbitmq.reply-to.` address")
def _(op: Operation, world: World) -> object:
    return op.method == "Queue.Declare" and op["queue"] == f"{REPLY_TO}.x"
