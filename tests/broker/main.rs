//! End-to-end tests: real clients against the real binary. One test binary, to link once.
//!
//! Each test starts a broker of its own. No test depends on speed: what must happen is awaited
//! with a generous limit, and a slow machine can only hide what must not happen.

mod acknowledgements;
mod channel_prefetch;
mod confirms;
mod connections;
mod consumers;
mod crashes;
mod damage;
mod disk_space;
mod durability;
mod errors;
mod exchanges;
mod frames;
mod messages;
mod paging;
mod queues;
mod running;
mod settings;
mod shards;
mod slow_clients;
mod stopping;
mod stress;
mod support;
mod transactions;
