"""Operations that are left out because one broker may answer them in more ways than one."""

from collections.abc import Iterator

from operation import Operation
from vocabulary import BUILT_IN_EXCHANGES, HOUR_MS
from world import Channel, World, argument


def is_racy(op: Operation, world: World) -> bool:
    return any(_races(op, world))


def _races(op: Operation, world: World) -> Iterator[bool]:
    channel = world.channel(op)
    # A run is long enough for a short time to end.
    for name in ("x-message-ttl", "x-expires", "x-consumer-timeout"):
        yield type(time := argument(op, name)) is int and 0 < time < HOUR_MS
    # Dead letters from two queues may reach a third in either order.
    if any(world.argument(queue, "x-dead-letter-exchange") == "" for queue in world.queues):
        yield op.method == "Basic.Nack" and len(_settled_queues(op, channel)) > 1
        yield op.method == "Tx.Commit" and len(channel.uncommitted) > 1
    match op.method:
        case "Exchange.Bind":
            # No deletion would remove it, so it would spill into the next run.
            yield {op["source"], op["destination"]} <= set(BUILT_IN_EXCHANGES)
        case "Basic.Ack" | "Basic.Nack" if op["multiple"]:
            # Which tags are lower depends on which queue was first.
            last = channel.unacked.get(op["delivery_tag"])
            yield bool(last and last.raced)
        case "Tx.Commit":
            # It frees consumers in no particular order, and the first gets the next message.
            is_shared = any(counts.consumers > 1 for counts in world.counts.values())
            yield is_shared and len({it.consumer for it in channel.settling.values()}) > 1
            # A consumer may get a new message before or after one that the commit requeues.
            requeues = any(it["requeue"] for it in channel.uncommitted)
            publishes = any(it.method == "Basic.Publish" for it in channel.uncommitted)
            yield requeues and publishes and any(it.consumers for it in world.counts.values())
        case "Basic.Consume":
            # Queues compete for a channel-wide prefetch.
            yield bool(channel.shared_prefetch and channel.consumers)
        case "Basic.Qos":
            yield bool(op["global_"] and op["prefetch_count"] and len(channel.consumers) > 1)


def _settled_queues(op: Operation, channel: Channel) -> set[str]:
    return {channel.unacked[tag].queue for tag in channel.covered(op)}
