//! Finds out which user a client is.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};

use super::password::{MAX_PASSWORD_BYTES, Password};
use super::pattern::MAX_NAME_BYTES;
use super::verifier::Answer;
use super::{Access, GUEST, User};

/// Only the log tells these apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("wrong user name or password")]
    Credentials,
    #[error("guest may log in only from loopback")]
    NotLoopback,
    #[error("too many wrong passwords for this user have come from this address")]
    Throttled,
    #[error("too many passwords wait to be checked")]
    Busy,
}

pub enum Credentials<'a> {
    Password {
        name: &'a [u8],
        password: &'a [u8],
    },
    /// A name that a client certificate or a setting vouches for.
    Vouched(&'a str),
}

impl<'a> Credentials<'a> {
    /// From a response to SASL PLAIN. What it lacks is empty, which matches no user.
    pub fn plain(response: &'a [u8]) -> Self {
        let mut parts = response.splitn(3, |byte| *byte == 0).skip(1);
        let (name, password) = (parts.next(), parts.next());
        Self::Password { name: name.unwrap_or_default(), password: password.unwrap_or_default() }
    }
}

/// A login under way. It gives the user, or logs why not. Most are ready at once.
pub struct Login(Pin<Box<dyn Future<Output = Option<Arc<User>>> + Send>>);

impl Future for Login {
    type Output = Option<Arc<User>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Login")
    }
}

impl Access {
    pub fn log_in(&'static self, credentials: Credentials, client: SocketAddr) -> Login {
        let name = match credentials {
            Credentials::Password { name, .. } => name,
            Credentials::Vouched(name) => name.as_bytes(),
        };
        let user = str::from_utf8(name).ok().and_then(|name| self.user(name));
        let answer = self.verify(&credentials, name, user.as_deref(), client.ip());
        let name = name[..name.len().min(MAX_NAME_BYTES)].to_vec();
        Login(Box::pin(async move {
            let verdict = match answer {
                Answer::Now(verdict) => verdict,
                Answer::Later(verdict) => verdict.await.expect("every waiter is answered"),
            };
            let user = user.and_then(|user| self.with_same_password(&user));
            let user = verdict.and(user.ok_or(LoginError::Credentials)).inspect_err(|error| {
                let user = String::from_utf8_lossy(&name);
                tracing::warn!(%client, ?user, "refusing a login: {error}");
            });
            user.ok()
        }))
    }

    /// The user as it is now, unless it has been deleted or given another password.
    pub fn with_same_password(&self, user: &Arc<User>) -> Option<Arc<User>> {
        self.current(user).filter(|current| Arc::ptr_eq(&current.password, &user.password))
    }

    fn verify(
        &self,
        credentials: &Credentials,
        name: &[u8],
        user: Option<&User>,
        from: IpAddr,
    ) -> Answer {
        /// Stands in for an unknown user's, so that such a login takes the same way and time.
        static DECOY: LazyLock<Arc<Password>> = LazyLock::new(|| Arc::new(Password::none()));
        match *credentials {
            _ if name == GUEST.as_bytes() && !from.to_canonical().is_loopback() => {
                Answer::Now(Err(LoginError::NotLoopback))
            }
            Credentials::Vouched(_) => Answer::Now(Ok(())),
            Credentials::Password { password: guess, .. } => {
                if name.len() > MAX_NAME_BYTES || !(1..=MAX_PASSWORD_BYTES).contains(&guess.len()) {
                    return Answer::Now(Err(LoginError::Credentials));
                }
                self.verifier.verify(name, user.map_or(&DECOY, |user| &user.password), guess, from)
            }
        }
    }
}
