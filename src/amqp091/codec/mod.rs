//! The AMQP 0-9-1 wire format. Decoding borrows from its input, and no declared length or
//! depth decides an allocation.

pub mod basic;
pub mod content;
pub mod frame;
pub mod ids;
pub mod method;
pub mod properties;
mod reader;
pub mod table;
#[cfg(test)]
mod tests;
pub mod writer;

pub use reader::{Malformed, Reader};
