//! A broker with its default settings and a temporary data folder, on the fuzz targets' driver.

use std::hint::black_box;
use std::ops::{Deref, DerefMut};

use anyhow::{Result, bail};
use leveret::access::Access;
use leveret::cli::{self, Invocation};
use leveret::server;
use leveret_shards::mesh::Doorbell;
use leveret_shards::store::DataDir;
use tempfile::TempDir;

use crate::driver::{Driver, START_MS};

pub const COUNTED_SYMBOL: &str = "leveret_counted";

/// Callgrind counts only what runs inside this.
// SAFETY: nothing else has this name.
#[unsafe(no_mangle)]
#[inline(never)]
fn leveret_counted(work: &mut dyn FnMut()) {
    work();
    // Keeps the call from becoming a jump.
    black_box(());
}

pub struct Broker {
    driver: Driver,
    bells: Vec<flume::Receiver<()>>,
    _data: (DataDir, TempDir),
}

impl Broker {
    pub fn open(shards: usize) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let arguments =
            vec!["leveret".into(), "--data-dir".into(), folder.path().join("data").into()];
        let Invocation::Serve(settings) = cli::parse(arguments)? else { bail!("no settings") };
        let data_dir = DataDir::open(&settings.data_dir)?;
        let (doorbells, bells): (Vec<_>, Vec<_>) = (0..shards).map(|_| Doorbell::new()).unzip();
        let (topology, shards) = server::open_engine(&settings, &data_dir, &doorbells, START_MS)?;
        let access = Access::open(&topology, &settings.access, shards.len())?;
        access.seed(&settings)?;
        let driver = Driver::new(shards, server::limits(&settings, access));
        Ok(Self { driver, bells, _data: (data_dir, folder) })
    }

    pub fn begin_counting(&mut self) {
        self.driver.around_work = leveret_counted;
    }

    pub fn turn(&mut self) {
        // A bell that has been heard costs its next ringer more, as in the real broker.
        self.bells.iter().for_each(|bell| _ = bell.try_recv());
        self.driver.turn();
    }
}

impl Deref for Broker {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        &self.driver
    }
}

impl DerefMut for Broker {
    fn deref_mut(&mut self) -> &mut Driver {
        &mut self.driver
    }
}
