//! One connection's TLS, as plain state that can move between threads. It does no I/O.
//!
//! It works in a buffer that its driver lends it, and keeps only a part of a record that has
//! come in, and what the socket did not take. So an idle session holds no buffer.
//!
//! Every whole record is decrypted at once: rustls encrypts only while it has none to read.

use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;
use std::task::{Poll, ready};
use std::{fmt, mem};

use bytes::{Buf, BytesMut};
use rustls::ServerConfig;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, UnbufferedStatus, WriteTraffic,
};

use super::TlsFacts;
use crate::settings::ClientName;

/// The most plaintext in a record.
const RECORD_BYTES: usize = 16 << 10;
/// More than a record's header, nonce and tag, and than an alert or a key update.
const OVERHEAD_BYTES: usize = 128;
/// A handshake message may span records, which are kept until it is whole.
const MAX_PARTIAL_BYTES: usize = 64 << 10;

pub struct Session {
    tls: UnbufferedServerConnection,
    partial: Vec<u8>,
    /// Records that must be sent before any others.
    backlog: BytesMut,
    may_decrypt: bool,
    may_encrypt: bool,
}

impl Session {
    /// The least buffer that may be lent.
    pub const ROOM_BYTES: usize = MAX_PARTIAL_BYTES + 2 * RECORD_BYTES;

    pub fn new(config: Arc<ServerConfig>) -> Box<Self> {
        let tls = UnbufferedServerConnection::new(config).expect("the record size is the default");
        let (partial, backlog) = Default::default();
        Box::new(Self { tls, partial, backlog, may_decrypt: true, may_encrypt: true })
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.is_handshaking()
    }

    /// Call it after the handshake.
    pub fn facts(&self, part: ClientName) -> TlsFacts {
        TlsFacts::of(&self.tls, part)
    }

    #[inline]
    pub fn backlog(&self) -> &[u8] {
        &self.backlog
    }

    /// Drops the start of the backlog.
    pub fn sent(&mut self, count: usize) {
        self.backlog.advance(count);
        if self.backlog.is_empty() {
            self.backlog = BytesMut::new();
        }
    }

    /// Keeps records that the socket did not take.
    pub fn keep(&mut self, records: &[u8]) {
        self.backlog.extend_from_slice(records);
    }

    /// Calls `read` once, and leaves plaintext at the start of `room`. Returns how much, which
    /// may be none. The end of the client's data is `UnexpectedEof`, and its fault `InvalidData`.
    pub fn receive(
        &mut self,
        room: &mut [u8],
        read: impl FnOnce(&mut [u8]) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if !self.may_decrypt {
            return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
        }
        // Records start a record's length in, so that plaintext never catches up with them.
        let start = RECORD_BYTES + self.partial.len();
        let count = ready!(read(&mut room[start..]))?;
        if count == 0 {
            return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
        }
        room[RECORD_BYTES..start].copy_from_slice(&mem::take(&mut self.partial));
        let plaintext = self.decrypt(&mut room[..start + count]).map_err(|fault| {
            self.take_alert();
            io::Error::new(ErrorKind::InvalidData, fault)
        });
        Poll::Ready(plaintext)
    }

    fn decrypt(&mut self, room: &mut [u8]) -> Result<usize, rustls::Error> {
        let (mut filled, mut next) = (0, RECORD_BYTES);
        loop {
            let (plaintext, records) = room.split_at_mut(next);
            let UnbufferedStatus { discard, state } = self.tls.process_tls_records(records);
            next += discard;
            match state? {
                ConnectionState::ReadTraffic(mut traffic) => {
                    while let Some(record) = traffic.next_record().transpose()? {
                        plaintext[filled..][..record.payload.len()].copy_from_slice(record.payload);
                        (filled, next) = (filled + record.payload.len(), next + record.discard);
                    }
                }
                ConnectionState::EncodeTlsData(data) => encode(data, &mut self.backlog),
                ConnectionState::TransmitTlsData(data) => data.done(),
                ConnectionState::PeerClosed => self.may_decrypt = false,
                _ => break,
            }
        }
        match &room[next..] {
            _ if !self.may_decrypt => {}
            rest if rest.len() <= MAX_PARTIAL_BYTES => self.partial = rest.to_vec(),
            _ => return Err(rustls::InvalidMessage::HandshakePayloadTooLarge.into()),
        }
        Ok(filled)
    }

    /// After a failure, all that is left to do is to tell the client why.
    fn take_alert(&mut self) {
        (self.may_decrypt, self.may_encrypt) = (false, false);
        while self.tls.wants_write()
            && let Ok(ConnectionState::EncodeTlsData(alert)) =
                self.tls.process_tls_records(&mut []).state
        {
            encode(alert, &mut self.backlog);
        }
    }

    /// Encrypts as much of `slices` as fits in `room`, in full records. Returns how much it
    /// took, and the records. Call it only while there is no backlog.
    pub fn encrypt<'a, 'b>(
        &mut self,
        slices: impl Iterator<Item = IoSlice<'a>>,
        room: &'b mut [u8],
    ) -> io::Result<(usize, &'b [u8])> {
        let mut traffic = self.traffic().ok_or(ErrorKind::BrokenPipe)?;
        let (stage, records) = room.split_at_mut(RECORD_BYTES);
        let most = records.len() / (RECORD_BYTES + OVERHEAD_BYTES) * RECORD_BYTES;
        let (mut taken, mut staged, mut filled) = (0, 0, 0);
        let mut seal = |plaintext: &[u8]| {
            if !plaintext.is_empty() {
                let sealed = traffic.encrypt(plaintext, &mut records[filled..]);
                filled += sealed.map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
            }
            io::Result::Ok(())
        };
        // Only a record that spans slices is gathered first.
        for slice in slices {
            let mut rest = &slice[..slice.len().min(most - taken)];
            taken += rest.len();
            while !rest.is_empty() {
                if staged == 0 {
                    let whole;
                    (whole, rest) = rest.split_at(rest.len() - rest.len() % RECORD_BYTES);
                    seal(whole)?;
                }
                let part;
                (part, rest) = rest.split_at(rest.len().min(RECORD_BYTES - staged));
                stage[staged..][..part.len()].copy_from_slice(part);
                staged += part.len();
                if staged == RECORD_BYTES {
                    seal(&stage[..mem::take(&mut staged)])?;
                }
            }
            if taken == most {
                break;
            }
        }
        seal(&stage[..staged])?;
        Ok((taken, &records[..filled]))
    }

    /// Adds `close_notify` to the backlog, once.
    pub fn close(&mut self) {
        let mut alert = [0; 2 * OVERHEAD_BYTES];
        if let Some(Ok(size)) = self.traffic().map(|mut it| it.queue_close_notify(&mut alert)) {
            self.keep(&alert[..size]);
        }
        self.may_encrypt = false;
    }

    /// The socket takes no more.
    pub fn mute(&mut self) {
        (self.backlog, self.may_encrypt) = (BytesMut::new(), false);
    }

    fn traffic(&mut self) -> Option<WriteTraffic<'_, ServerConnectionData>> {
        if !self.may_encrypt {
            return None;
        }
        // rustls points into the records of a handshake message that is not whole yet.
        match self.tls.process_tls_records(&mut self.partial).state {
            Ok(ConnectionState::WriteTraffic(traffic)) => Some(traffic),
            _ => None,
        }
    }
}

fn encode(mut data: EncodeTlsData<'_, ServerConnectionData>, backlog: &mut BytesMut) {
    if let Err(EncodeError::InsufficientSize(size)) = data.encode(&mut []) {
        let start = backlog.len();
        backlog.resize(start + size.required_size, 0);
        data.encode(&mut backlog[start..]).expect("it has the room that it asked for");
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
