//! The AMQP 1.0 wire format. Decoding borrows from its input and looks into a value only when
//! asked to, so no declared length, count or depth decides an allocation.

pub mod code;
pub mod descriptor;
mod encode;
mod fields;
pub mod frame;
mod item;
pub mod performative;
pub mod sections;
#[cfg(test)]
mod tests;

pub use encode::{Array, Binary, Composite, Described, Encode, List, Map, Null, Symbol, Timestamp};
pub use encode::{compound, sized_head};
pub use fields::Fields;
pub use item::{Item, Malformed, Reader, Scalar};
