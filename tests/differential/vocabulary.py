"""The names, arguments and properties that operations are made of, both usual and odd."""

from typing import Any

from wire import Table, Value


def text(value: str) -> Value:
    return Value("S", value)


def texts(*values: str) -> list[Value]:
    return [text(value) for value in values]


def integers(*values: int) -> list[Value]:
    """Each in every type that can hold it."""
    ranges = {"b": (-7, 7), "B": (0, 8), "s": (-15, 15), "u": (0, 16), "I": (-31, 31)}
    ranges |= {"i": (0, 32), "l": (-63, 63)}
    return [
        Value(kind, value)
        for value in values
        for kind, (low, high) in ranges.items()
        if (-(2**-low) if low else 0) <= value < 2**high
    ]


def stored_name(name: str) -> str:
    return name.replace("\r", "").replace("\n", "")


PREFIX = "diff-"
"""Every queue and exchange that a run makes has it in its name, unless the broker names it."""
REPLY_TO = "amq.rabbitmq.reply-to"
NOT_UTF8 = "\udcff"
HOUR_MS = 3_600_000
"""Nothing may expire during a run, except at once."""
TEN_YEARS_MS = 315_360_000_000


def odd_names(usual: str) -> list[str]:
    odd = [usual.upper() + PREFIX, f"{usual}\n", f"{PREFIX}é /#*", usual.ljust(255, "n")]
    return [*odd, "", f"amq.{usual}", f"amq{usual}", f"{PREFIX}missing", PREFIX + NOT_UTF8]


QUEUES = [f"{PREFIX}q{n}" for n in range(4)]
ODD_QUEUES = [*odd_names(QUEUES[0]), "", "", REPLY_TO, f"{REPLY_TO}.x", f"amq.gen-{PREFIX}"]
EXCHANGES = [f"{PREFIX}x{n}" for n in range(3)]
BUILT_IN_EXCHANGES = {f"amq.{kind}": kind for kind in ("direct", "fanout", "topic", "headers")}
BUILT_IN_EXCHANGES["amq.match"] = "headers"
ODD_EXCHANGES = [*odd_names(EXCHANGES[0]), *BUILT_IN_EXCHANGES]
EXCHANGE_TYPES = ["direct", "fanout", "topic", "topic", "headers", "x-consistent-hash"]
ODD_EXCHANGE_TYPES = ["", "Direct", "x-unknown", "system"]

KEYS = ["a", "a", "b", "a.b", "a.b.c", "", QUEUES[0]]
ODD_KEYS = [".", "a.", ".a", "a..b", "*", "#", "A", "a\n", "é", "k" * 255, NOT_UTF8]
PATTERNS = [*KEYS, "#", "*", "a.*", "a.#", "#.b", "*.*", "#.b.#", "#.#", "*.#.*", "a*", "a.#.c"]
WEIGHTS = ["1", "2", "10", "0", "-1", "+1", "1.5", "01", " 1"]
CONSUMER_TAGS = ["c1", "c2", "c3", "c4", ""]
ODD_CONSUMER_TAGS = ["amq.ctag-c", "t" * 255, "c1\n", "é", NOT_UTF8]

FLAGS = [Value("t", True), Value("t", False)]
ANY_VALUES = [
    *FLAGS,
    *integers(1)[::2],
    *texts("", "1", "a", "true", NOT_UTF8),
    Value("I", -1),
    Value("I", 0),
    Value("f", 1.0),
    Value("d", 1.0),
    Value("d", 1.5),
    Value("D", (0, 1)),
    Value("T", 1),
    Value("x", "a"),
    Value("V", None),
    Value("A", []),
    Value("A", [text("a"), Value("I", 1)]),
    Value("F", {}),
    Value("F", {"a": text("a")}),
]

# For each argument, values that are right, or near to it. Any also gets ANY_VALUES.
QUEUE_ARGUMENTS = {
    "x-queue-type": texts("classic", "classic", "quorum", "undefined", "Quorum", "stream"),
    "x-message-ttl": integers(0, HOUR_MS, TEN_YEARS_MS, TEN_YEARS_MS + 1),
    "x-expires": integers(HOUR_MS, TEN_YEARS_MS, TEN_YEARS_MS + 1),
    "x-max-length": integers(0, 1, 2, 3, 2**62),
    "x-max-length-bytes": integers(0, 10, 100, 2**62),
    "x-overflow": texts("drop-head", "reject-publish", "reject-publish-dlx"),
    "x-max-priority": integers(0, 1, 5, 255, 256),
    "x-single-active-consumer": FLAGS,
    "x-consumer-timeout": integers(HOUR_MS, 2**62),
    "x-dead-letter-exchange": texts(f"{PREFIX}nowhere", "n" * 256),
    "x-dead-letter-routing-key": texts("a", "k" * 256),
    "x-dead-letter-strategy": texts("at-most-once", "at-least-once"),
    "x-delivery-limit": integers(-1, 0, 1, 2),
    "x-queue-mode": texts("default", "lazy"),
    "x-queue-version": integers(1, 2, 3),
    "x-queue-leader-locator": texts("client-local", "balanced", "random", "least-leaders"),
    "x-queue-master-locator": texts("client-local", "min-masters", "random"),
    "x-max-in-memory-length": integers(0, 5),
    "x-max-in-memory-bytes": integers(0, 5),
    "x-quorum-initial-group-size": integers(1, 3),
    "x-quorum-target-group-size": integers(1, 3),
    "x-max-age": texts("1D"),
    "x-stream-max-segment-size-bytes": integers(1_000_000),
    "x-stream-filter-size-bytes": integers(32),
    "x-initial-cluster-size": integers(1),
    "x-ha-policy": texts("all"),
    "x-unknown": texts("a", "b"),
    "unknown": texts("a", "b"),
}
EXCHANGE_ARGUMENTS = {
    "alternate-exchange": texts(*EXCHANGES, *EXCHANGES, "amq.fanout", "", f"{PREFIX}missing"),
    "hash-header": texts("h1"),
    "hash-property": texts("message_id", "correlation_id", "timestamp"),
    "x-unknown": texts("a", "b"),
}
CONSUMER_ARGUMENTS = {
    "x-priority": integers(-1, 0, 1, 2, 2**40),
    "x-cancel-on-ha-failover": FLAGS,
    "x-consumer-timeout": integers(HOUR_MS),
    "x-stream-offset": texts("first"),
    "x-credit": [Value("F", {"credit": Value("l", 1), "drain": Value("t", False)})],
    "x-unknown": texts("a"),
}
HEADERS = {name: [*texts("a", "a", "b"), *integers(1)[:2]] for name in ("h1", "h2", "x-h")}
BINDING_ARGUMENTS = HEADERS | {"x-match": texts("all", "any", "all-with-x", "any-with-x")}

_COPIES = [Value("A", texts(*keys)) for keys in (["a"], ["b", "a.b"], [], QUEUES[:2], ["a", "a"])]
_DEATH: Table = {"queue": text(QUEUES[0]), "reason": text("rejected"), "count": Value("l", 5)}
SPECIAL_HEADERS = {
    "CC": _COPIES,
    "BCC": _COPIES,
    "x-death": [Value("A", [Value("F", _DEATH)])],
    "x-first-death-queue": texts("a"),
    "x-delivery-count": integers(7),
}
PROPERTIES: dict[str, list[Any]] = {
    "content_type": ["text/plain", ""],
    "content_encoding": ["gzip", NOT_UTF8],
    "delivery_mode": [2, 2, 2, 1, 0, 3],
    "priority": [0, 1, 2, 4, 5, 9, 255],
    "correlation_id": ["c", "", "c" * 255],
    "reply_to": ["r", ""],
    "expiration": [str(HOUR_MS), str(HOUR_MS), "0", str(TEN_YEARS_MS)],
    "message_id": ["m", ""],
    "timestamp": [0, 1_700_000_000, 2**64 - 1],
    "message_type": ["t"],
    "app_id": ["app"],
    "cluster_id": ["cluster"],
}
ODD_PROPERTIES: dict[str, list[Any]] = {
    "expiration": ["", "-1", "+3600000", "03600000", "1.5", " 1", "1 ", "a", "9" * 30],
    "user_id": ["guest", "nobody", ""],
    "reply_to": [REPLY_TO, f"{REPLY_TO}.x"],
}
