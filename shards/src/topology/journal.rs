//! A short file beside the definitions, to which a small commit costs one sector and one sync.
//!
//! It is written in rounds, each from its start. The definitions name the round that they have
//! yet to take in, and a sector's checksum is seeded with its round and place, so nothing needs
//! erasing. A round's sectors come first in the file: one that follows a gap means damage.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::definitions::{DefinitionsProblem, sync_folder_of};

const SECTOR_BYTES: usize = 512;
const SECTORS: usize = 512;
const CHECKSUM_BYTES: usize = 8;

/// A change in its stored form. The order of variants and fields is the format.
#[derive(Serialize, Deserialize)]
pub(super) enum Operation {
    Put { id: u64, record: Vec<u8> },
    Remove { id: u64, is_queue: bool },
    ReserveIds { below: u64 },
}

pub(super) struct Journal {
    file: File,
    /// Never zero.
    pub round: u64,
    used_sectors: usize,
    /// What this round holds.
    operations: Vec<Operation>,
}

impl Journal {
    /// Writes every byte now, so that no later sync has to allocate.
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        let mut file = options.write(true).create(true).truncate(true).mode(0o600).open(path)?;
        // A page at a time: the kernel would keep one large write as one unit, and sync it whole.
        (0..SECTORS / 8).try_for_each(|_| file.write_all(&[0; 8 * SECTOR_BYTES]))?;
        file.sync_all()?;
        sync_folder_of(path)?;
        Ok(Self { file, round: new_round(), used_sectors: 0, operations: Vec::new() })
    }

    /// Takes `operations` and syncs them, or returns false if they do not fit.
    pub fn append(&mut self, operations: &mut Vec<Operation>) -> io::Result<bool> {
        let mut sector = [0; SECTOR_BYTES];
        let (head, body) = sector.split_at_mut(CHECKSUM_BYTES);
        if self.used_sectors == SECTORS || postcard::to_slice(operations, body).is_err() {
            return Ok(false);
        }
        head.copy_from_slice(&checksum(self.round, self.used_sectors, body));
        self.file.write_all_at(&sector, (self.used_sectors * SECTOR_BYTES) as u64)?;
        self.file.sync_data()?;
        self.used_sectors += 1;
        self.operations.append(operations);
        Ok(true)
    }

    /// Begins a round, and returns what the last one holds. Before anything is appended, the
    /// definitions must have taken that in along with the new round's number.
    pub fn turn(&mut self) -> Vec<Operation> {
        (self.round, self.used_sectors) = (new_round(), 0);
        std::mem::take(&mut self.operations)
    }

    /// All of `round`, but for a last sector that a crash has torn.
    pub fn read(path: &Path, round: u64) -> Result<Vec<Operation>, DefinitionsProblem> {
        let damaged = |fault| DefinitionsProblem::Damaged(format!("its journal {path:?} {fault}"));
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(damaged("is missing"));
            }
            bytes => bytes?,
        };
        if bytes.len() != SECTORS * SECTOR_BYTES {
            return Err(damaged("has the wrong length"));
        }
        let sectors = bytes.chunks(SECTOR_BYTES).map(|sector| sector.split_at(CHECKSUM_BYTES));
        let ours =
            sectors.enumerate().filter(|(at, (head, body))| **head == checksum(round, *at, body));
        let mut operations = Vec::new();
        for (expected, (at, (_, body))) in ours.enumerate() {
            let commit = postcard::from_bytes::<Vec<_>>(body).ok().filter(|_| at == expected);
            operations.extend(commit.ok_or_else(|| damaged("has lost a change"))?);
        }
        Ok(operations)
    }
}

fn new_round() -> u64 {
    getrandom::u64().expect("the kernel gives random bytes") | 1
}

fn checksum(round: u64, sector: usize, body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    XxHash3_64::oneshot_with_seed(round.wrapping_add(sector as u64), body).to_le_bytes()
}
