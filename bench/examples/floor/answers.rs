//! The least that a server must say for the harness to run against it over AMQP 0-9-1.

pub const PUBLISH: (u8, u8) = (60, 40);
pub const CONSUME: (u8, u8) = (60, 20);

pub fn method(class: u8, method: u8, fields: &[u8]) -> Vec<u8> {
    let size = (fields.len() as u32 + 4).to_be_bytes();
    [&[1, 0, u8::from(class != 10)], &size[..], &[0, class, 0, method], fields, &[0xCE]].concat()
}

pub fn start() -> Vec<u8> {
    method(10, 10, b"\0\x09\0\0\0\0\0\0\0\x05PLAIN\0\0\0\x05en_US")
}

/// The class and method of a method frame.
pub fn ids(frame: &[u8]) -> (u8, u8) {
    (frame[8], frame[10])
}

/// Empty for a method that needs no answer, and `None` for one that a relay does not support.
pub fn answer(ids: (u8, u8)) -> Option<Vec<u8>> {
    Some(match ids {
        (10, 11) => method(10, 30, &[0; 8]),
        (10, 40) => method(10, 41, &[0]),
        (10, 50) => method(10, 51, &[]),
        (20, 10) => method(20, 11, &[0; 4]),
        (50, 10) => method(50, 11, &[0; 9]),
        (50, 40) => method(50, 41, &[0; 4]),
        (60, 10) => method(60, 11, &[]),
        CONSUME => method(60, 21, b"\x010"),
        // tune-ok and basic.ack
        (10, 31) | (60, 80) => Vec::new(),
        _ => return None,
    })
}

/// Adds the basic.deliver that takes the place of a basic.publish.
pub fn deliver(tag: u64, output: &mut Vec<u8>) {
    output.extend_from_slice(&[1, 0, 1, 0, 0, 0, 17, 0, 60, 0, 60, 1, b'0']);
    output.extend_from_slice(&tag.to_be_bytes());
    output.extend_from_slice(&[0, 0, 0, 0xCE]);
}
