//! What comes before AMQP and HTTP: TLS, the PROXY protocol, and the limits on HTTP's sockets.

mod certificates;
mod http;
mod proxy;
pub mod secured;
mod tls;
