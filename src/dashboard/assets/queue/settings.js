// The names that forms suggest for a queue's arguments and a policy's definition. The broker judges them.

export const POLICY_KEYS = [
  "message-ttl",
  "expires",
  "max-length",
  "max-length-bytes",
  "overflow",
  "dead-letter-exchange",
  "dead-letter-routing-key",
  "delivery-limit",
  "consumer-timeout",
  "retry-delay",
  "retry-multiplier",
  "retry-max-delay",
  "deduplication-window",
];

export const ARGUMENTS = [...POLICY_KEYS, "max-priority", "single-active-consumer"].map((key) => `x-${key}`);
