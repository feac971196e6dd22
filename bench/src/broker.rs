//! A broker under test: its label and where to reach it. No error or report repeats the URI, which holds a password.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use amq_protocol::uri::{AMQPScheme, AMQPUri};
use anyhow::{Context, Result, anyhow, ensure};
use rustls::ClientConfig;

use crate::stream::{self, Stream};

#[derive(Clone)]
pub struct Broker {
    pub name: String,
    pub uri: AMQPUri,
    /// Whether messages travel over AMQP 1.0.
    pub is_amqp10: bool,
    pub tls: Option<Arc<ClientConfig>>,
    pub pid: Option<u32>,
    /// The limit on each wait for this broker.
    pub timeout: Duration,
    /// Connections end with a reset, which leaves no local port waiting in TIME_WAIT.
    pub resets: bool,
    /// Connections are made again until they land on this shard of Leveret.
    pub shard: Option<u16>,
}

impl Broker {
    /// Reads `URI` or `NAME=URI`. `ca` holds the authorities that TLS trusts.
    pub fn parse(text: &str, timeout: Duration, ca: Option<&Path>) -> Result<Self> {
        let named = text
            .split_once('=')
            .filter(|(name, _)| !name.is_empty() && !name.contains([':', '/', '@']));
        let uri_text = named.map_or(text, |(_, uri)| uri);
        let amqp10 = uri_text.strip_prefix("amqp10").map(|rest| format!("amqp{rest}"));
        let uri: AMQPUri = amqp10
            .as_deref()
            .unwrap_or(uri_text)
            .parse()
            .map_err(|reason| anyhow!("--broker takes [NAME=]amqp://…: {reason}"))?;
        ensure!(!uri_text.contains('?'), "query parameters in a broker's URI are not supported");
        let address = || format!("{}:{}", uri.authority.host, uri.authority.port);
        Ok(Self {
            name: named.map_or_else(address, |(name, _)| name.to_owned()),
            tls: (uri.scheme == AMQPScheme::AMQPS).then(|| stream::tls_config(ca)).transpose()?,
            uri,
            is_amqp10: amqp10.is_some(),
            pid: None,
            resets: false,
            shard: None,
            timeout,
        })
    }

    /// A blocking socket on which every read and write has the time limit.
    pub fn connect(&self) -> Result<Stream> {
        let (host, port) = (self.uri.authority.host.as_str(), self.uri.authority.port);
        let connect = || {
            let mut attempt = Err(io::Error::other("the host has no address"));
            for address in (host, port).to_socket_addrs()? {
                attempt = attempt.or_else(|_| TcpStream::connect_timeout(&address, self.timeout));
            }
            let stream = attempt?;
            stream.set_nodelay(true)?;
            if self.resets {
                rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
            }
            stream.set_read_timeout(Some(self.timeout))?;
            stream.set_write_timeout(Some(self.timeout))?;
            io::Result::Ok(stream)
        };
        let socket = connect().with_context(|| format!("cannot connect to {host}:{port}"))?;
        match &self.tls {
            Some(config) => Stream::secure(socket, config.clone(), host).context("TLS failed"),
            None => Ok(Stream::Plain(socket)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Broker> {
        Broker::parse(text, Duration::ZERO, None)
    }

    #[test]
    fn an_equals_sign_in_a_password_makes_no_name() {
        assert_eq!(parse("amqp://me:se=cret@host:1").unwrap().name, "host:1");
        let named = parse("mine=amqp://me:se=cret@host").unwrap();
        assert_eq!(
            (named.name.as_str(), named.uri.authority.userinfo.password.as_str()),
            ("mine", "se=cret")
        );
    }

    #[test]
    fn errors_keep_the_password_out() {
        for text in [
            "me:secret@host",
            "amqp://me:secret@host:port",
            "amqp11://me:secret@h",
            "amqp://me:secret@h?a=1",
        ] {
            let error = format!("{:#}", parse(text).err().unwrap());
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
