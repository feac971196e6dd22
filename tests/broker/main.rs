//! End-to-end tests: real clients against the real binary. One test binary, to link once.
//!
//! Each test starts a broker of its own. No test depends on speed: what must happen is awaited
//! with a generous limit, and a slow machine can only hide what must not happen.

mod access;
mod acknowledgements;
mod amqp10;
mod browsing;
mod channel_prefetch;
mod cli;
mod confirms;
mod connections;
mod consumer_choice;
mod consumers;
mod crashes;
mod damage;
mod dead_letters;
mod deduplication;
mod delays;
mod deploy;
mod disk_space;
mod doctor;
mod durability;
mod errors;
mod exchanges;
mod expiry;
mod extensions;
mod format;
mod frames;
mod http_input;
mod http_messages;
mod limits;
mod messages;
mod monitoring;
mod paging;
mod queues;
mod races;
mod redelivery;
mod relocation;
mod running;
mod settings;
mod shards;
mod slow_clients;
mod soak;
mod stopping;
mod stress;
mod support;
mod topology;
mod transactions;
mod transport;
mod trials;
