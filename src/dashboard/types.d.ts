// The parts of the HTTP API's replies that the dashboard reads, and the shapes that its modules share.

type Arguments = Record<string, unknown>;
type Child = Node | string | number | false | null | undefined | Child[];
type Query = Record<string, string | number | boolean | undefined>;

/** What a page is opened with. The signal is aborted when the user leaves it. */
type Visit = { query: URLSearchParams; signal: AbortSignal };
type Paged<Item> = { items: Item[]; page: number; page_count: number; filtered_count: number };

type Details = { rate: number; samples?: { sample: number; timestamp: number }[] };
type Stats = { [name: `${string}_details`]: Details | undefined };
type Backlog = { messages?: number; messages_ready?: number; messages_unacknowledged?: number };
type Traffic = Backlog & { message_stats?: Stats };

type Overview = {
  leveret_version: string;
  cluster_name: string;
  message_stats?: Stats;
  queue_totals?: Backlog & Stats;
  object_totals: { connections: number; channels: number; queues: number; exchanges: number; consumers: number };
};
type BrokerNode = { mem_used: number; disk_free: number; disk_free_alarm: boolean; uptime: number };
type Shard = {
  id: number;
  core: number;
  load: number;
  queues: number;
  connections: number;
  consumers: number;
  messages: number;
  memory_bytes: number;
  message_stats?: Stats;
};

type Named = { name: string; vhost: string };
type Declared = Named & { type: string; durable: boolean; auto_delete: boolean; arguments: Arguments; policy?: string };
type Exchange = Declared & { internal: boolean };
type Queue = Declared &
  Traffic & {
    exclusive: boolean;
    shard?: number;
    consumers?: number;
    message_bytes?: number;
    messages_delayed?: number;
    messages_outgoing?: number;
    operator_policy?: string;
    effective_policy_definition?: Arguments;
    consumer_details?: Consumer[];
  };
type Consumer = {
  consumer_tag: string;
  prefetch_count: number;
  ack_required: boolean;
  active: boolean;
  channel_details: { connection_name: string; number: number };
};
type Link = {
  source: string;
  destination: string;
  destination_type: "queue" | "exchange";
  routing_key: string;
  arguments: Arguments;
};
type Binding = Link & { vhost: string; properties_key: string };
type Step = Link & { reason: string };
type Route = { queues: { name: string; path: Step[] }[]; queue_count: number; missed: Step[]; missed_count: number };
type Message = {
  id: string;
  state: "ready" | "delayed";
  exchange: string;
  routing_key: string;
  redelivered: boolean;
  properties: Arguments & { headers?: Arguments };
  payload: string;
  payload_encoding: "string" | "base64";
  payload_bytes: number;
};

type Connection = Named &
  Stats & {
    user: string;
    state: string;
    protocol: string;
    ssl: boolean;
    ssl_protocol?: string;
    auth_mechanism: string;
    channels: number;
    shard: number;
    timeout: number;
    connected_at: number;
    client_properties?: Arguments;
  };
type Channel = {
  name: string;
  number: number;
  confirm: boolean;
  transactional: boolean;
  consumer_count: number;
  prefetch_count: number;
  messages_unacknowledged: number;
  message_stats?: Stats;
};

type Vhost = Traffic & { name: string; description?: string; tags?: string[] };
type VhostLimits = { vhost: string; value: Record<string, number | undefined> };
type User = { name: string; tags: string[] };
type Policy = Named & { pattern: string; "apply-to": string; priority: number; definition: Arguments };

interface JSON {
  rawJSON(text: string): unknown;
}
