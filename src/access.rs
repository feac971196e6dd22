//! Who may log in. There is one user, `guest`, whom only this host can reach.

use std::net::IpAddr;

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error("wrong user name or password")]
    Credentials,
    #[error("guest may log in only from loopback")]
    NotLoopback,
}

/// The user name and password in a response to SASL PLAIN. What it lacks is empty.
pub fn plain_credentials(response: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = response.splitn(3, |byte| *byte == 0).skip(1);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

/// Returns the user's name.
pub fn log_in(user: &[u8], password: &[u8], from: IpAddr) -> Result<&'static str, LoginError> {
    const GUEST: &str = "guest";
    if user != GUEST.as_bytes() || password != GUEST.as_bytes() {
        return Err(LoginError::Credentials);
    }
    if !from.to_canonical().is_loopback() {
        return Err(LoginError::NotLoopback);
    }
    Ok(GUEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guest_is_let_in_from_loopback_alone() {
        for (address, allowed) in
            [("127.0.0.1", true), ("::1", true), ("::ffff:127.0.0.1", true), ("192.0.2.1", false)]
        {
            assert_eq!(log_in(b"guest", b"guest", address.parse().unwrap()).is_ok(), allowed);
        }
    }
}
