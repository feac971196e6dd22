use std::io::{Read, Write};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use super::*;
use crate::tls::provider;

/// A session and rustls's own client, with no socket between them.
struct Pair {
    session: Box<Session>,
    client: ClientConnection,
    room: Vec<u8>,
    read_bytes: usize,
}

impl Pair {
    fn new(is_latest: bool, record_bytes: usize, read_bytes: usize) -> Self {
        let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let certificate = identity.cert.der().clone();
        let server = ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.clone()], identity.signing_key.into());
        let mut roots = RootCertStore::empty();
        roots.add(certificate).unwrap();
        let mut config = ClientConfig::builder_with_provider(provider().into())
            .with_protocol_versions(&[if is_latest { &TLS13 } else { &TLS12 }])
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.max_fragment_size = Some(record_bytes);
        let mut client =
            ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
        client.set_buffer_limit(None);
        let session = Session::new(server.unwrap().into());
        let mut pair = Self { session, client, room: vec![0; Session::ROOM_BYTES], read_bytes };
        while pair.session.is_handshaking() {
            let records = pair.records_of_client();
            pair.feed(&records).unwrap();
            pair.deliver(&[]);
        }
        pair
    }

    fn records_of_client(&mut self) -> Vec<u8> {
        let mut records = Vec::new();
        while self.client.wants_write() {
            self.client.write_tls(&mut records).unwrap();
        }
        records
    }

    /// Returns the plaintext that the session finds.
    fn feed(&mut self, mut records: &[u8]) -> io::Result<Vec<u8>> {
        let mut plaintext = Vec::new();
        while !records.is_empty() {
            let read = |room: &mut [u8]| {
                Read::take(&mut records, self.read_bytes as u64).read(room).into()
            };
            let Poll::Ready(count) = self.session.receive(&mut self.room, read) else { panic!() };
            plaintext.extend(&self.room[..count?]);
        }
        Ok(plaintext)
    }

    /// Sends `slices`. Returns the plaintext that the client finds, and the size of the records.
    fn deliver(&mut self, slices: &[&[u8]]) -> (Vec<u8>, usize) {
        let mut records = self.session.backlog().to_vec();
        self.session.sent(records.len());
        let mut slices: Vec<_> = slices.iter().map(|slice| IoSlice::new(slice)).collect();
        let mut left = &mut slices[..];
        while !left.is_empty() {
            let (taken, more) = self.session.encrypt(left.iter().copied(), &mut self.room).unwrap();
            records.extend(more);
            IoSlice::advance_slices(&mut left, taken);
        }
        let (mut plaintext, mut rest) = (Vec::new(), &records[..]);
        while !rest.is_empty() {
            self.client.read_tls(&mut rest).unwrap();
            self.client.process_new_packets().unwrap();
            let _ = self.client.reader().read_to_end(&mut plaintext);
        }
        (plaintext, records.len())
    }
}

fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(size as u64).fill(&mut bytes);
    bytes
}

proptest! {
    #![proptest_config(Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn bytes_pass_both_ways_however_they_are_cut(
        is_latest: bool,
        record_bytes in prop_oneof![32..200_usize, Just(RECORD_BYTES + 5)],
        read_bytes in prop_oneof![7..300_usize, 300..200_000_usize],
        sizes in vec(prop_oneof![1..99_usize, Just(RECORD_BYTES), 1..120_000_usize], 1..6),
    ) {
        let mut pair = Pair::new(is_latest, record_bytes, read_bytes);
        let parts: Vec<_> = sizes.into_iter().map(noise).collect();
        let (slices, whole) = (parts.iter().map(Vec::as_slice).collect::<Vec<_>>(), parts.concat());
        let (plaintext, sent_bytes) = pair.deliver(&slices);
        assert!(plaintext == whole);
        let most_overhead = whole.len().div_ceil(RECORD_BYTES) * 29;
        assert!(sent_bytes <= whole.len() + most_overhead, "a record is not full");

        if is_latest {
            pair.client.refresh_traffic_keys().unwrap();
        }
        pair.client.writer().write_all(&whole).unwrap();
        let records = pair.records_of_client();
        // The session can write while it holds a part of a record.
        let (first, last) = records.split_at(records.len() - 3);
        let mut plaintext = pair.feed(first).unwrap();
        assert_eq!(pair.deliver(&[b"between"]).0, b"between");
        plaintext.extend(pair.feed(last).unwrap());
        assert!(plaintext == whole);
        assert_eq!((pair.session.partial.capacity(), pair.session.backlog.capacity()), (0, 0));
    }

    #[test]
    fn a_changed_byte_is_never_taken_for_data(is_latest: bool, at in 5..100_usize) {
        let mut pair = Pair::new(is_latest, RECORD_BYTES, 1000);
        pair.client.writer().write_all(&noise(100)).unwrap();
        let mut records = pair.records_of_client();
        records[at] ^= 1;
        assert_eq!(pair.feed(&records).unwrap_err().kind(), ErrorKind::InvalidData);
        pair.session.close();
        pair.client.read_tls(&mut pair.session.backlog()).unwrap();
        let alert = rustls::AlertDescription::BadRecordMac;
        assert_eq!(pair.client.process_new_packets().unwrap_err(), rustls::Error::AlertReceived(alert));
    }
}

#[test]
fn what_comes_before_a_clients_close_is_read_and_can_be_answered() {
    let mut pair = Pair::new(true, RECORD_BYTES, 1000);
    pair.client.writer().write_all(b"last words").unwrap();
    pair.client.send_close_notify();
    let records = pair.records_of_client();
    assert_eq!(pair.feed(&records).unwrap(), b"last words");
    assert_eq!(pair.feed(b"more").unwrap_err().kind(), ErrorKind::UnexpectedEof);
    assert_eq!(pair.deliver(&[b"answer"]).0, b"answer");
}
