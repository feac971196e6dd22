//! TLS, through rustls: the certificates in use, and each AMQP connection's session.

mod facts;
mod files;
mod session;

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use arc_swap::ArcSwap;
use flume::RecvTimeoutError;

pub use self::facts::{ClientCertificate, TlsFacts};
use self::files::Files;
pub use self::files::{Credentials, TlsError, provider};
pub use self::session::Session;
use crate::settings::TlsSettings;

/// How often the files are read. Polling sees a renewal however it is made, be it by a swap of
/// symbolic links or on a network file system.
const POLL: Duration = Duration::from_secs(1);

/// What new connections are greeted with. Open ones keep what they had.
pub struct Tls {
    pub settings: TlsSettings,
    current: ArcSwap<Credentials>,
}

/// Makes the broker read its certificates again.
pub struct Reloader(flume::Sender<()>);

impl Reloader {
    pub fn reload(&self) {
        // If the channel is full, a reload is due already.
        let _ = self.0.try_send(());
    }
}

impl Tls {
    pub fn load(settings: &TlsSettings) -> Result<Arc<Self>, TlsError> {
        let credentials = Files::read(settings)?.parse(settings)?;
        Ok(Arc::new(Self { settings: settings.clone(), current: Arc::new(credentials).into() }))
    }

    pub fn credentials(&self) -> Arc<Credentials> {
        self.current.load_full()
    }

    /// Follows the files for as long as the [`Reloader`] lives.
    pub fn watch(self: Arc<Self>) -> io::Result<Reloader> {
        let credentials = self.credentials();
        // A broker that refused to start would take its plain listeners down too.
        match credentials.check_dates(&self.settings) {
            Ok(()) => credentials.announce(),
            Err(error) => tracing::warn!("clients will refuse the TLS certificate: {error}"),
        }
        let (sender, orders) = flume::bounded(1);
        thread::Builder::new().name("certificates".into()).spawn(move || self.follow(&orders))?;
        Ok(Reloader(sender))
    }

    fn follow(&self, orders: &flume::Receiver<()>) {
        let mut complaint = None;
        loop {
            let is_ordered = match orders.recv_timeout(POLL) {
                Err(RecvTimeoutError::Disconnected) => return,
                outcome => outcome.is_ok(),
            };
            let problem = self.reload(is_ordered).err().map(|error| error.to_string());
            if let Some(problem) = &problem
                && (is_ordered || complaint.as_ref() != Some(problem))
            {
                tracing::warn!("keeping the TLS certificate that is in use: {problem}");
            }
            complaint = problem;
        }
    }

    fn reload(&self, is_ordered: bool) -> Result<(), TlsError> {
        let (files, old) = (Files::read(&self.settings)?, self.credentials());
        if files == old.files && !is_ordered {
            return Ok(());
        }
        let credentials = files.parse(&self.settings)?;
        if old.check_dates(&self.settings).is_ok() {
            credentials.check_dates(&self.settings)?;
        }
        let credentials = Arc::new(credentials);
        self.current.store(credentials.clone());
        credentials.announce();
        Ok(())
    }
}
