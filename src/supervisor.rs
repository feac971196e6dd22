//! Tells systemd how the broker is. Without `NOTIFY_SOCKET` it does nothing.

use sd_notify::NotifyState;

pub fn ready() {
    tell(NotifyState::Ready);
}

pub fn stopping() {
    tell(NotifyState::Stopping);
}

fn tell(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify the service manager at NOTIFY_SOCKET: {error}");
    }
}
