//! What a check or repair found, in the user's terms: files by path and queues by name.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};
use std::path::PathBuf;

use leveret_shards::ids::{LogId, QueueId};
use leveret_shards::lanes;
use leveret_shards::store::{Damage, Fault, LaneId, Lost, Report};

use super::StoreCommand;
use super::definitions::{Definitions, DefinitionsDamage};

pub struct Findings {
    pub command: StoreCommand,
    pub definitions: Definitions,
    pub logs: Report,
    pub missing_logs: Vec<(LogId, PathBuf)>,
}

impl Findings {
    pub fn has_damage(&self) -> bool {
        self.definitions.damage.is_some()
            || !self.logs.damage.is_empty()
            || !self.missing_logs.is_empty()
    }

    pub fn has_losses(&self) -> bool {
        let loses = |file: &Damage| file.has_unnamed_losses || self.losses(file).next().is_some();
        self.definitions.damage.is_some()
            || self.logs.damage.iter().any(loses)
            || !self.missing_logs.is_empty()
    }

    /// A log may still hold messages of a deleted queue, which nobody misses.
    fn losses<'a>(&'a self, file: &'a Damage) -> impl Iterator<Item = &'a Lost> {
        let Definitions { queues, damage, .. } = &self.definitions;
        file.lost.iter().filter(|lost| damage.is_some() || queues.contains_key(&lost.lane.queue))
    }

    fn queue_name(&self, id: QueueId) -> String {
        match self.definitions.queues.get(&id) {
            Some(queue) => printable(&queue.to_string()),
            None => format!("the queue with id {}", id.0),
        }
    }

    fn write_definitions(&self, damage: &DefinitionsDamage, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "{:?} {}", damage.file, printable(&damage.fault))?;
        let lost = match damage.unexplained {
            Some(_) => "all that was declared, bound or deleted since it was written",
            None => {
                "all exchanges, bindings, virtual hosts, users and policies, and the queues' names and arguments"
            }
        };
        writeln!(out, "  lost: {lost}")?;
        let Some(rebuilt) = &damage.rebuilt else {
            return writeln!(out, "  a repair saves the messages in queues with new names");
        };
        for (&queue, &count) in &rebuilt.counts {
            writeln!(out, "  saved: {} in {}", messages(count), self.queue_name(queue))?;
        }
        rebuilt.original.iter().try_for_each(|path| writeln!(out, "  the original is now {path:?}"))
    }

    fn write_file(&self, damage: &Damage, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "{:?} is damaged", damage.file)?;
        for (bytes, fault) in &damage.spans {
            match fault {
                Fault::Missing => writeln!(out, "  {fault}")?,
                _ if bytes.is_empty() => writeln!(out, "  at byte {}: {fault}", bytes.start)?,
                _ => writeln!(out, "  bytes {} to {}: {fault}", bytes.start, bytes.end - 1)?,
            }
        }
        let mut by_lane = BTreeMap::<_, Vec<_>>::new();
        for lost in self.losses(damage) {
            by_lane.entry((lost.lane, lost.is_exact)).or_default().push(&lost.keys);
        }
        for (&(lane, is_exact), ranges) in &by_lane {
            let count = ranges.iter().map(|keys| keys.end - keys.start).sum();
            let name = self.queue_name(lane.queue);
            // Only in a lane of ready messages is a key a count. Elsewhere it may be a time.
            let (part, is_counted) = describe(lane);
            match (is_exact, is_counted) {
                (true, _) => write!(out, "  lost: {} of {name}{part}", messages(count))?,
                (false, true) => write!(out, "  lost: up to {} of {name}{part}", messages(count))?,
                (false, false) => write!(out, "  may be lost: messages of {name}{part}")?,
            }
            for (index, keys) in ranges.iter().enumerate().filter(|_| is_counted) {
                write!(out, "{} {}", if index == 0 { ": number" } else { "," }, keys.start + 1)?;
                if keys.end > keys.start + 1 {
                    write!(out, " to {}", keys.end)?;
                }
            }
            writeln!(out)?;
        }
        if damage.has_unnamed_losses {
            writeln!(out, "  may be lost: messages of which no record is left, of any queue")?;
        } else if by_lane.is_empty() {
            writeln!(out, "  no message is lost")?;
        }
        if damage.may_revive {
            writeln!(out, "  acknowledged messages may come back, flagged as redelivered")?;
        }
        damage.copy.iter().try_for_each(|path| writeln!(out, "  the original is now {path:?}"))
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        self.definitions.damage.iter().try_for_each(|file| self.write_definitions(file, out))?;
        for (log, dir) in &self.missing_logs {
            writeln!(out, "{dir:?} is missing or empty")?;
            for (&id, _) in self.definitions.queues.iter().filter(|(_, queue)| queue.log == *log) {
                writeln!(out, "  lost: any messages of {}", self.queue_name(id))?;
            }
        }
        self.logs.damage.iter().try_for_each(|file| self.write_file(file, out))?;
        let verdict = match self.command {
            _ if !self.has_damage() => "No damage was found.",
            StoreCommand::Check => "Run `leveret store repair` to save all that is intact.",
            StoreCommand::Repair => "The folder is repaired, and the broker can start.",
        };
        writeln!(out, "Intact: {}. {verdict}", messages(self.logs.intact_messages))
    }
}

/// Which part of its queue a lane is, and whether its keys count its messages.
fn describe(LaneId { lane, .. }: LaneId) -> (String, bool) {
    match lane {
        0 => (String::new(), true),
        1..=255 => (format!(", at priority {lane}"), true),
        lanes::OUTGOING => (", on the way to other queues".into(), false),
        lanes::SEEN_IDS => (" (only ids kept for deduplication)".into(), false),
        _ if lanes::DEADLINES.contains(&lane) => (" (only notes of when to expire)".into(), false),
        _ => (", waiting for a delay or a retry".into(), false),
    }
}

fn messages(count: u64) -> String {
    format!("{count} message{}", if count == 1 { "" } else { "s" })
}

/// Clients choose names, and must not get to write to the operator's terminal.
fn printable(text: &str) -> String {
    text.split('\'').map(|part| part.escape_debug().to_string()).collect::<Vec<_>>().join("'")
}
