//! Spreads the stored queues evenly at start-up, after the number of shards has changed.
//!
//! A queue's backlog must be copied to its new shard's log, so the shortest queues move
//! first, and one start copies only so much. The others move at a later start, unless an
//! operator has moved a queue by then.

use foldhash::HashMap;

use crate::engine::{OpenError, OpenLog};
use crate::ids::{LogId, QueueId};
use crate::store::{self, Tally};
use crate::topology::Topology;

const MAX_COPIED_BYTES: u64 = 256 << 20;
/// Each costs a sync.
const MAX_COPIED_QUEUES: usize = 1024;

struct Move {
    queue: QueueId,
    from: LogId,
    to: LogId,
    has_backlog: bool,
}

pub(crate) fn rebalance(
    topology: &Topology,
    logs: &mut [OpenLog],
    shards: u16,
    free_bytes: u64,
) -> Result<(), OpenError> {
    if topology.is_balanced() {
        return Ok(());
    }
    // Consumers are what empties a full disk, so it must not stop the start.
    let has_room = !logs.iter().any(|open| open.log.is_nearly_full());
    let room_bytes = if has_room { MAX_COPIED_BYTES.min(free_bytes / 4) } else { 0 };
    let (moves, is_complete) = plan(topology, logs, shards, room_bytes);
    if !moves.is_empty() {
        tracing::info!(queues = moves.len(), "moving queues to even out the shards");
    }
    let targets: HashMap<_, _> = moves.iter().map(|step| (step.queue, step.to)).collect();
    for log in logs.iter_mut() {
        log.lanes.retain(|found| !targets.contains_key(&found.lane.queue));
    }
    // A crash before the definitions change leaves a copy that the next start drops, and
    // one after it leaves an original that the next start drops.
    for step in moves.iter().filter(|step| step.has_backlog) {
        let pair = logs.get_disjoint_mut([step.from.0, step.to.0].map(usize::from));
        let [from, to] = pair.expect("a queue moves between two logs");
        to.lanes.extend(store::move_queue(&mut from.log, &mut to.log, step.queue)?);
    }
    let homes: Vec<_> = moves.iter().map(|step| (step.queue, step.to)).collect();
    topology.relocate(&homes, is_complete)?;
    moves.iter().for_each(|step| logs[usize::from(step.from.0)].log.drop_queue(step.queue));
    // Once clients can change the copy, an original would look like a move that the definitions miss.
    for step in moves.iter().filter(|step| step.has_backlog) {
        logs[usize::from(step.from.0)].log.sync_now()?;
    }
    Ok(())
}

/// Also says whether those moves are all that is needed.
fn plan(topology: &Topology, logs: &[OpenLog], shards: u16, room_bytes: u64) -> (Vec<Move>, bool) {
    let mut backlogs = HashMap::<QueueId, Tally>::default();
    for found in logs.iter().flat_map(|log| &log.lanes) {
        *backlogs.entry(found.lane.queue).or_default() += found.tally;
    }
    let bytes_of = |queue| {
        const RECORD_BYTES: u64 = 128;
        backlogs.get(&queue).map_or(0, |tally| tally.body_bytes + tally.count * RECORD_BYTES)
    };
    let mut queues = topology.queues();
    queues.sort_by_cached_key(|queue| bytes_of(queue.address.id));
    let mut loads = vec![0usize; shards.into()];
    queues.iter().for_each(|queue| loads[queue.address.shard.index()] += 1);
    let fair_load = queues.len() / loads.len();

    let (mut moves, mut copied_bytes, mut copied_queues) = (Vec::new(), 0, 0);
    for queue in queues {
        let from = queue.address.shard.index();
        let to = (0..loads.len()).min_by_key(|&shard| loads[shard]).expect("there is a shard");
        if loads[from] <= fair_load || loads[from] - loads[to] < 2 {
            continue;
        }
        let bytes = bytes_of(queue.address.id);
        copied_bytes += bytes;
        copied_queues += usize::from(bytes > 0);
        if copied_bytes > room_bytes || copied_queues > MAX_COPIED_QUEUES {
            return (moves, false);
        }
        loads[from] -= 1;
        loads[to] += 1;
        let (queue, from, to) = (queue.address.id, queue.log, LogId(to as u16));
        moves.push(Move { queue, from, to, has_backlog: bytes > 0 });
    }
    (moves, true)
}
