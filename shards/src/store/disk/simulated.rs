//! A disk in memory that does the worst that a real one may, as a seed decides.
//!
//! A power cut keeps, loses or tears each unsynced write on its own, a sector at a time, and
//! keeps or loses each unsynced change to a folder. A failed sync does the same to its file.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use rustix::io::Errno;

use super::{Access, BLOCK_BYTES, Disk, DiskFile, Space};

const SECTOR_BYTES: usize = 512;

/// Clones share one disk.
#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

/// What can be planned for a later call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// That call fails with an I/O error.
    Error,
    /// That call, if it opens a file, finds no free descriptor.
    NoDescriptor,
    /// The process dies in that call, and every call fails until a restart.
    Crash,
}

struct State {
    rng: Rng,
    names: Names,
    durable_names: Names,
    /// Unsynced changes to folders. The entries of one change stand or fall together.
    name_changes: Vec<Vec<(PathBuf, Option<Node>)>>,
    capacity_bytes: u64,
    /// After how many more calls.
    planned: Option<(u64, Mishap)>,
    is_down: bool,
    unsynced_extension: Option<&'static str>,
    /// Files that were opened before the last restart no longer work.
    restarts: u64,
}

type Names = BTreeMap<PathBuf, Node>;

#[derive(Clone)]
enum Node {
    Dir,
    File(Arc<Mutex<Content>>),
}

#[derive(Default)]
struct Content {
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Edit>,
}

enum Edit {
    Write(usize, Vec<u8>),
    Resize(usize),
}

struct SimulatedFile {
    disk: SimulatedDisk,
    content: Arc<Mutex<Content>>,
    access: Access,
    ignores_syncs: bool,
    restarts: u64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

impl SimulatedDisk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: Rng::with_seed(seed),
            names: Names::new(),
            durable_names: Names::new(),
            name_changes: Vec::new(),
            capacity_bytes: 1 << 40,
            planned: None,
            is_down: false,
            unsynced_extension: None,
            restarts: 0,
        })))
    }

    /// Lets `calls` more calls succeed first. It replaces any earlier plan.
    pub fn plan(&self, mishap: Mishap, calls: u64) {
        lock(&self.0).planned = Some((calls, mishap));
    }

    pub fn cancel_plan(&self) {
        lock(&self.0).planned = None;
    }

    /// Whether a planned crash has happened.
    pub fn is_down(&self) -> bool {
        lock(&self.0).is_down
    }

    /// Restarts after `kill -9`: what was unsynced is still there, and still unsynced.
    pub fn restart(&self) {
        let mut state = lock(&self.0);
        (state.planned, state.is_down) = (None, false);
        state.restarts += 1;
    }

    /// Restarts after a power cut.
    pub fn cut_power(&self) {
        self.restart();
        let state = &mut *lock(&self.0);
        for change in std::mem::take(&mut state.name_changes) {
            if state.rng.bool() {
                rename(&mut state.durable_names, change);
            }
        }
        let all = state.durable_names.clone();
        let has_folders = |path: &Path| path.ancestors().all(|up| all.contains_key(up));
        state.durable_names.retain(|path, _| has_folders(path));
        state.names = state.durable_names.clone();
        for (_, content) in files(&state.names) {
            lock(content).lose_some(&mut state.rng);
        }
    }

    pub fn set_capacity(&self, bytes: u64) {
        lock(&self.0).capacity_bytes = bytes;
    }

    /// Makes syncs of such files succeed and do nothing, to show that a test would notice.
    pub fn ignore_syncs_of(&self, extension: &'static str) {
        lock(&self.0).unsynced_extension = Some(extension);
    }

    pub fn used_bytes(&self) -> u64 {
        lock(&self.0).used_bytes()
    }

    /// Every file's bytes.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let state = lock(&self.0);
        files(&state.names).map(|(path, file)| (path.clone(), lock(file).visible.clone())).collect()
    }

    /// A disk that holds these files, all synced.
    pub fn with_files(seed: u64, files: BTreeMap<PathBuf, Vec<u8>>) -> Self {
        let disk = Self::new(seed);
        let mut state = lock(&disk.0);
        for (path, visible) in files {
            state.names.extend(path.ancestors().map(|dir| (dir.into(), Node::Dir)));
            let content = Content { durable: visible.clone(), visible, unsynced: Vec::new() };
            state.names.insert(path, Node::File(Arc::new(Mutex::new(content))));
        }
        state.durable_names = state.names.clone();
        drop(state);
        disk
    }

    /// Counts a call, and fails it if that is planned.
    fn call(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = lock(&self.0);
        state.call(false).map(|()| state)
    }
}

fn files(names: &Names) -> impl Iterator<Item = (&PathBuf, &Arc<Mutex<Content>>)> {
    names.iter().filter_map(|(path, node)| match node {
        Node::File(content) => Some((path, content)),
        Node::Dir => None,
    })
}

fn rename(names: &mut Names, change: Vec<(PathBuf, Option<Node>)>) {
    for (path, node) in change {
        match node {
            Some(node) => names.insert(path, node),
            None => names.remove(&path),
        };
    }
}

impl State {
    fn call(&mut self, opens: bool) -> io::Result<()> {
        let mishap = self.planned.take_if(|(calls, _)| *calls == 0).map(|(_, mishap)| mishap);
        if let Some((calls, _)) = &mut self.planned {
            *calls -= 1;
        }
        self.is_down |= mishap == Some(Mishap::Crash);
        match mishap {
            _ if self.is_down => Err(io::Error::other("the process is dead")),
            Some(Mishap::Error) => Err(Errno::IO.into()),
            Some(Mishap::NoDescriptor) if opens => Err(Errno::MFILE.into()),
            _ => Ok(()),
        }
    }

    fn change_names(&mut self, change: Vec<(PathBuf, Option<Node>)>) {
        rename(&mut self.names, change.clone());
        self.name_changes.push(change);
    }

    fn node(&self, path: &Path) -> io::Result<Node> {
        self.names.get(path).cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn used_bytes(&self) -> u64 {
        files(&self.names).map(|(_, content)| lock(content).visible.len() as u64).sum()
    }
}

impl Edit {
    fn apply(&self, bytes: &mut Vec<u8>) {
        let size = match self {
            Self::Write(offset, data) => bytes.len().max(offset + data.len()),
            Self::Resize(size) => *size,
        };
        // Unlike `resize`, this is quick without optimisation.
        bytes.extend_from_slice(&vec![0; size.saturating_sub(bytes.len())]);
        bytes.truncate(size);
        if let Self::Write(offset, data) = self {
            bytes[*offset..][..data.len()].copy_from_slice(data);
        }
    }
}

impl Content {
    fn edit(&mut self, edit: Edit) {
        edit.apply(&mut self.visible);
        self.unsynced.push(edit);
    }

    fn lose_some(&mut self, rng: &mut Rng) {
        for edit in self.unsynced.drain(..) {
            match (rng.u8(..3), &edit) {
                (0, _) => {}
                (1, Edit::Write(offset, data)) => {
                    for (number, sector) in data.chunks(SECTOR_BYTES).enumerate() {
                        let sector = match rng.u8(..8) {
                            0 | 1 => continue,
                            2 => vec![rng.u8(..); sector.len()],
                            _ => sector.to_vec(),
                        };
                        Edit::Write(offset + number * SECTOR_BYTES, sector)
                            .apply(&mut self.durable);
                    }
                }
                _ => edit.apply(&mut self.durable),
            }
        }
        self.visible.clone_from(&self.durable);
    }
}

impl Disk for SimulatedDisk {
    /// The folders above `dir` come into being with it, already synced.
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let state = &mut *self.call()?;
        for above in dir.ancestors().skip(1) {
            if state.names.insert(above.into(), Node::Dir).is_none() {
                state.durable_names.insert(above.into(), Node::Dir);
            }
        }
        if !state.names.contains_key(dir) {
            state.change_names(vec![(dir.into(), Some(Node::Dir))]);
        }
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let state = self.call()?;
        state.node(dir)?;
        let inside = state.names.keys().filter(|path| path.parent() == Some(dir));
        Ok(inside.filter_map(|path| Some(path.file_name()?.to_str()?.into())).collect())
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let mut state = lock(&self.0);
        state.call(true)?;
        if access == Access::Create && !state.names.contains_key(path) {
            state.node(path.parent().unwrap_or(path))?;
            state.change_names(vec![(path.into(), Some(Node::File(Arc::default())))]);
        }
        let Node::File(content) = state.node(path)? else {
            return Err(ErrorKind::IsADirectory.into());
        };
        if access == Access::Create {
            lock(&content).edit(Edit::Resize(0));
        }
        Ok(Box::new(SimulatedFile {
            disk: self.clone(),
            content,
            access,
            ignores_syncs: state
                .unsynced_extension
                .is_some_and(|end| path.extension() == Some(end.as_ref())),
            restarts: state.restarts,
        }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.call()?;
        let node = state.node(from)?;
        state.change_names(vec![(from.into(), None), (to.into(), Some(node))]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.call()?;
        state.node(path)?;
        state.change_names(vec![(path.into(), None)]);
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let state = &mut *lock(&self.0);
        state.call(true)?;
        for change in state.name_changes.extract_if(.., |all| all[0].0.parent() == Some(dir)) {
            rename(&mut state.durable_names, change);
        }
        Ok(())
    }

    fn space(&self, _dir: &Path) -> io::Result<Space> {
        let state = self.call()?;
        let free_bytes = state.capacity_bytes.saturating_sub(state.used_bytes());
        Ok(Space { free_bytes, total_bytes: state.capacity_bytes })
    }
}

impl SimulatedFile {
    /// The disk, and whether this call goes well. Only a live process gets this far.
    fn call(&self) -> io::Result<(MutexGuard<'_, State>, io::Result<()>)> {
        let mut state = lock(&self.disk.0);
        if state.is_down || state.restarts != self.restarts {
            return Err(io::Error::other("the process is dead"));
        }
        let result = state.call(false);
        Ok((state, result))
    }

    fn assert_aligned(&self, bytes: &[u8], offset: u64) {
        let numbers = [bytes.as_ptr().addr() as u64, bytes.len() as u64, offset];
        let is_aligned = numbers.iter().all(|number| number % BLOCK_BYTES == 0);
        assert!(is_aligned || self.access == Access::Read, "direct I/O must be aligned");
    }

    /// How long the file can get before the disk is full.
    fn size_limit(&self, state: &State) -> u64 {
        let free_bytes = state.capacity_bytes.saturating_sub(state.used_bytes());
        lock(&self.content).visible.len() as u64 + free_bytes
    }
}

impl DiskFile for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        self.call()?.1.map(|()| lock(&self.content).visible.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.assert_aligned(buffer, offset);
        self.call()?.1?;
        let (content, start) = (lock(&self.content), offset as usize);
        let bytes = content.visible.get(start..start + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.assert_aligned(bytes, offset);
        let (mut state, result) = self.call()?;
        let room = self.size_limit(&state).saturating_sub(offset) as usize;
        let wanted = if result.is_ok() { bytes.len() } else { state.rng.usize(..=bytes.len()) };
        let count = wanted.min(room) / SECTOR_BYTES * SECTOR_BYTES;
        if count > 0 {
            lock(&self.content).edit(Edit::Write(offset as usize, bytes[..count].to_vec()));
        }
        result.and(if count < bytes.len() { Err(Errno::NOSPC.into()) } else { Ok(()) })
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        let (state, result) = self.call()?;
        result?;
        if size > self.size_limit(&state) {
            return Err(Errno::NOSPC.into());
        }
        let mut content = lock(&self.content);
        if size as usize > content.visible.len() {
            content.edit(Edit::Resize(size as usize));
        }
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.call()?.1.map(|()| lock(&self.content).edit(Edit::Resize(size as usize)))
    }

    fn sync(&self) -> io::Result<()> {
        let (mut state, result) = self.call()?;
        let content = &mut *lock(&self.content);
        if result.is_ok() && !self.ignores_syncs {
            content.unsynced.drain(..).for_each(|edit| edit.apply(&mut content.durable));
        } else if result.is_err() && !state.is_down {
            content.lose_some(&mut state.rng);
        }
        result
    }
}
