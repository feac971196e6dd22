//! Password hashes: ours, which is slow, and RabbitMQ's, which come with imported users.

use std::fmt;
use std::io::{self, BufRead};
use std::sync::{Mutex, OnceLock};

use argon2::{Algorithm, Argon2, Params, Version};
use base64::prelude::{BASE64_STANDARD, Engine};
use md5::Md5;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use super::{lock, random};

pub const MAX_PASSWORD_BYTES: usize = 4096;

/// A keyed hash of a user's name, its stored hash and a password. It means nothing to another run.
pub(super) type Mac = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hashing {
    Argon2,
    Sha256,
    Sha512,
    Md5,
}

impl Hashing {
    pub fn from_name(name: &str) -> Result<Self, String> {
        let all = [Self::Argon2, Self::Sha256, Self::Sha512, Self::Md5];
        all.into_iter().find(|hashing| hashing.name() == name).ok_or_else(|| {
            format!("unknown hashing_algorithm '{name}'; use {}", all.map(Self::name).join(", "))
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Argon2 => "leveret_password_hashing_argon2id",
            Self::Sha256 => "rabbit_password_hashing_sha256",
            Self::Sha512 => "rabbit_password_hashing_sha512",
            Self::Md5 => "rabbit_password_hashing_md5",
        }
    }

    /// Of the salt, and of the digest that follows it.
    fn sizes_bytes(self) -> (usize, usize) {
        match self {
            Self::Argon2 => (16, 32),
            Self::Sha256 => (4, 32),
            Self::Sha512 => (4, 64),
            Self::Md5 => (4, 16),
        }
    }

    fn digest(self, salt: &[u8], password: &[u8]) -> Vec<u8> {
        match self {
            Self::Argon2 => argon2(salt, password).into(),
            Self::Sha256 => Sha256::digest([salt, password].concat()).to_vec(),
            Self::Sha512 => Sha512::digest([salt, password].concat()).to_vec(),
            Self::Md5 => Md5::digest([salt, password].concat()).to_vec(),
        }
    }
}

/// The password in a file: its first line, without the byte order mark of a Windows editor.
pub fn read_password(file: impl BufRead) -> io::Result<String> {
    let line = file.lines().next().unwrap_or_else(|| Err(io::Error::other("it is empty")))?;
    let password = line.trim_start_matches('\u{feff}');
    // Nobody sees it there, and so nobody could type the password that it would set.
    if password.trim() != password {
        return Err(io::Error::other("its first line begins or ends with white space"));
    }
    Ok(password.to_owned())
}

/// Stored hashes do not carry these costs, so other costs would need a new name in [`Hashing`].
fn argon2(salt: &[u8], password: &[u8]) -> [u8; 32] {
    let (memory_kib, passes, lanes) = (19 << 10, 2, 1);
    let costs = Params::new(memory_kib, passes, lanes, None).expect("the costs are in range");
    let mut digest = [0; _];
    Argon2::new(Algorithm::Argon2id, Version::V0x13, costs)
        .hash_password_into(password, salt, &mut digest)
        .expect("the salt and the password have allowed lengths");
    digest
}

pub struct Password {
    pub hashing: Hashing,
    /// The salt and the digest. Empty for a user who cannot log in by password.
    pub(super) hash: Box<[u8]>,
    /// Of the password that has passed the slow check.
    pub(super) remembered: OnceLock<Mac>,
}

impl Password {
    /// One that nothing matches.
    pub fn none() -> Self {
        Self { hashing: Hashing::Sha256, hash: Box::default(), remembered: OnceLock::new() }
    }

    /// Blocks for as long as the hash takes. An empty password is none.
    pub fn new(hashing: Hashing, password: &[u8]) -> Result<Self, String> {
        /// Bounds the memory that hashing new passwords takes.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        if password.is_empty() {
            return Ok(Self::none());
        } else if password.len() > MAX_PASSWORD_BYTES {
            return Err(format!("a password may have at most {MAX_PASSWORD_BYTES} bytes"));
        }
        let _turn = lock(&ONE_AT_A_TIME);
        let salt = &random::<16>()[..hashing.sizes_bytes().0];
        let hash = [salt, &hashing.digest(salt, password)].concat().into();
        Ok(Self { hashing, hash, ..Self::none() })
    }

    pub fn decode(hashing: Hashing, base64: &str) -> Result<Self, String> {
        let hash = BASE64_STANDARD.decode(base64).map_err(|_| "password_hash is not base64")?;
        let (salt_bytes, digest_bytes) = hashing.sizes_bytes();
        if !hash.is_empty() && hash.len() != salt_bytes + digest_bytes {
            return Err(format!("password_hash has the wrong length for {}", hashing.name()));
        }
        Ok(Self { hashing, hash: hash.into(), ..Self::none() })
    }

    pub fn encode(&self) -> String {
        BASE64_STANDARD.encode(&self.hash)
    }

    /// Whether it is right, as far as that can be told without the slow hash.
    pub(super) fn is_known_to_match(&self, guess: &[u8], mac: &Mac) -> bool {
        match self.remembered.get() {
            Some(remembered) => remembered.ct_eq(mac).into(),
            None => self.hashing != Hashing::Argon2 && self.matches(guess),
        }
    }

    /// Takes one slow hash whatever the password's kind, so that the time tells nothing.
    pub(super) fn matches_slowly(&self, guess: &[u8]) -> bool {
        if self.hashing != Hashing::Argon2 || self.hash.is_empty() {
            std::hint::black_box(argon2(&[0; 16], guess));
        }
        self.matches(guess)
    }

    pub(super) fn matches(&self, guess: &[u8]) -> bool {
        let parts = self.hash.split_at_checked(self.hashing.sizes_bytes().0);
        parts.is_some_and(|(salt, digest)| self.hashing.digest(salt, guess).ct_eq(digest).into())
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.hashing.name())
    }
}
