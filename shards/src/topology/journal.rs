//! A short file beside the definitions, to which a small commit costs one sync.
//!
//! It is written in rounds, each from its start. The definitions name the round that they have
//! yet to take in, and a sector's checksum is seeded with its round and place, so nothing needs
//! erasing. A round's commits come first in the file: one that follows a gap means damage.
//!
//! Nothing follows the last commit to show that it was synced, so damage to it would pass for a
//! crash. Each commit is therefore written twice, in neighbouring pages that go to disk together.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::definitions::{DefinitionsProblem, sync_folder_of};
use super::room::Room;

const SECTOR_BYTES: usize = 512;
const PAGE_BYTES: usize = 4096;
const FILE_BYTES: usize = 256 << 10;
const COMMITS: usize = FILE_BYTES / SECTOR_BYTES / 2;
const CHECKSUM_BYTES: usize = 8;

/// A change in its stored form. The order of variants and fields is the format.
#[derive(Serialize, Deserialize)]
pub(super) enum Operation {
    Put { id: u64, record: Vec<u8> },
    Remove { id: u64, is_queue: bool },
    ReserveIds { below: u64 },
    Balance { shards: u16 },
}

pub(super) struct Journal {
    file: File,
    /// Never zero.
    pub round: u64,
    commits: usize,
    /// What this round holds.
    operations: Vec<Operation>,
}

impl Journal {
    /// Writes every byte now, so that no later sync has to allocate.
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        let mut file = options.write(true).create(true).truncate(true).mode(0o600).open(path)?;
        // A page at a time: the kernel would keep one large write as one unit, and sync it whole.
        (0..FILE_BYTES / PAGE_BYTES).try_for_each(|_| file.write_all(&[0; PAGE_BYTES]))?;
        file.sync_all()?;
        sync_folder_of(path)?;
        Ok(Self { file, round: new_round(), commits: 0, operations: Vec::new() })
    }

    /// Takes `operations` and syncs them, or returns false if they do not fit.
    pub fn append(&mut self, operations: &mut Vec<Operation>, room: &Room) -> io::Result<bool> {
        let mut sector = [0; SECTOR_BYTES];
        let (head, body) = sector.split_at_mut(CHECKSUM_BYTES);
        if self.commits == COMMITS || postcard::to_slice(operations, body).is_err() {
            return Ok(false);
        }
        head.copy_from_slice(&checksum(self.round, self.commits, body));
        for offset in offsets(self.commits) {
            // A file system that copies on write needs room even for this.
            room.insist(|| self.file.write_all_at(&sector, offset as u64))?;
        }
        self.file.sync_data()?;
        self.commits += 1;
        self.operations.append(operations);
        Ok(true)
    }

    /// Begins a round, and returns what the last one holds. Before anything is appended, the
    /// definitions must have taken that in along with the new round's number.
    pub fn turn(&mut self) -> Vec<Operation> {
        (self.round, self.commits) = (new_round(), 0);
        std::mem::take(&mut self.operations)
    }

    /// All of `round`, but for a last commit that a crash has torn.
    pub fn read(path: &Path, round: u64) -> Result<Vec<Operation>, DefinitionsProblem> {
        let damaged = |fault| DefinitionsProblem::Damaged(format!("its journal {path:?} {fault}"));
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(damaged("is missing"));
            }
            bytes => bytes?,
        };
        if bytes.len() != FILE_BYTES {
            return Err(damaged("has the wrong length"));
        }
        let intact_copy = |at| {
            let copies = offsets(at).map(|it| bytes[it..][..SECTOR_BYTES].split_at(CHECKSUM_BYTES));
            let copy = copies.into_iter().find(|(head, body)| **head == checksum(round, at, body));
            copy.map(|(_, body)| (at, body))
        };
        let mut operations = Vec::new();
        for (expected, (at, body)) in (0..COMMITS).filter_map(intact_copy).enumerate() {
            let commit = postcard::from_bytes::<Vec<_>>(body).ok().filter(|_| at == expected);
            operations.extend(commit.ok_or_else(|| damaged("has lost a change"))?);
        }
        Ok(operations)
    }
}

/// Where the copies of a round's `commit`th commit go.
fn offsets(commit: usize) -> [usize; 2] {
    let (page, within) = (commit * SECTOR_BYTES / PAGE_BYTES, commit * SECTOR_BYTES % PAGE_BYTES);
    [2 * page, 2 * page + 1].map(|page| page * PAGE_BYTES + within)
}

fn new_round() -> u64 {
    getrandom::u64().expect("the kernel gives random bytes") | 1
}

fn checksum(round: u64, commit: usize, body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    XxHash3_64::oneshot_with_seed(round.wrapping_add(commit as u64), body).to_le_bytes()
}
