//! The listeners and their certificate.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use super::{Finding, kernel_value};
use crate::settings::{Listen, Settings, TlsSettings};
use crate::tls::Tls;

/// The kernel's default since Linux 5.4.
const AMPLE_BACKLOG: u32 = 4096;
const RENEWAL_TIME: Duration = Duration::from_hours(14 * 24);

pub fn check(settings: &Settings) -> Vec<(&'static str, Finding)> {
    let transport = &settings.transport;
    let mut findings = vec![("listeners", listeners(&transport.listeners))];
    findings.extend(backlog().map(|finding| ("listen backlog", finding)));
    findings.extend(transport.tls.as_ref().map(|tls| ("certificate", certificate(tls))));
    findings
}

fn listeners(listeners: &[Listen]) -> Finding {
    let names: Vec<_> =
        listeners.iter().map(|it| format!("{} {}", it.service, it.address)).collect();
    let is_exposed =
        |it: &Listen| !it.service.has_tls() && !it.address.ip().to_canonical().is_loopback();
    Finding::ok(names.join(", ")).warn_if(
        listeners.iter().any(is_exposed),
        "Passwords cross the network unencrypted. Use --amqps-listen and --https-listen.",
    )
}

fn backlog() -> Option<Finding> {
    let most: u32 = kernel_value("/proc/sys/net/core/somaxconn")?.parse().ok()?;
    Some(Finding::ok(format!("{most} connections")).warn_if(
        most < AMPLE_BACKLOG,
        "Clients that reconnect together will have to retry. Raise the sysctl net.core.somaxconn.",
    ))
}

fn certificate(settings: &TlsSettings) -> Finding {
    let expires = Tls::load(settings).and_then(|tls| {
        let credentials = tls.credentials();
        credentials.check_dates(settings).map(|()| credentials.expires)
    });
    let is_public =
        fs::metadata(&settings.key).is_ok_and(|it| it.permissions().mode() & 0o004 != 0);
    expires.map_or_else(Finding::failure, |expires| {
        Finding::ok(format!("valid until {}", humantime::format_rfc3339_seconds(expires)))
            .warn_if(expires < SystemTime::now() + RENEWAL_TIME, "Renew it soon.")
            .warn_if(is_public, "The file of --tls-key is readable by all. Use `chmod o-r`.")
    })
}
