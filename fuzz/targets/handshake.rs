#![no_main]

leveret_fuzz::link!(HANDSHAKE);
