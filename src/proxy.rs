//! The PROXY protocol, versions 1 and 2: a load balancer's word on who its client is.
//!
//! Loopback has rights that other addresses lack, so a client counts as being there only if
//! the proxy is on this host too, and says so.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};

use ipnet::IpNet;
use ppp::{v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// Shorter than any header, and no longer than what a client sends before it waits.
const OPENING_BYTES: usize = 8;
const MAX_LINE_BYTES: usize = 107;
const V2_HEAD_BYTES: usize = 16;
/// The addresses, and whatever fields the proxy adds.
const MAX_V2_BODY_BYTES: usize = 16 << 10;

/// The two ends of a client's connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ends {
    pub client: SocketAddr,
    pub local: SocketAddr,
}

enum Claim {
    Client(Ends),
    /// The connection is the proxy's own, such as a health check.
    Own,
    Unknown,
}

/// Reads the header of a connection between `ends`, and nothing after it.
pub async fn read(stream: &mut TcpStream, ends: Ends, proxies: &[IpNet]) -> io::Result<Ends> {
    let sender = ends.client.ip().to_canonical();
    if !proxies.iter().any(|network| network.contains(&sender)) {
        return Err(refusal("its address is not in --proxy-from"));
    }
    let mut header = vec![0; OPENING_BYTES];
    stream.read_exact(&mut header).await?;
    let claim = if header.starts_with(b"PROXY ") {
        read_line(stream, &mut header).await?;
        parse_v1(&header)?
    } else if v2::PROTOCOL_PREFIX.starts_with(&header) {
        read_block(stream, &mut header).await?;
        parse_v2(&header)?
    } else {
        return Err(refusal("it does not begin with a PROXY header"));
    };
    Ok(believe(claim, ends))
}

fn believe(claim: Claim, proxy: Ends) -> Ends {
    let is_loopback = |address: SocketAddr| address.ip().to_canonical().is_loopback();
    match claim {
        // That is the proxy's loopback, so the client is on the proxy's host.
        Claim::Client(ends) if is_loopback(ends.client) && !is_loopback(proxy.client) => {
            Ends { client: (proxy.client.ip(), ends.client.port()).into(), ..ends }
        }
        Claim::Client(ends) => ends,
        Claim::Own => proxy,
        Claim::Unknown => {
            Ends { client: (Ipv4Addr::UNSPECIFIED, proxy.client.port()).into(), ..proxy }
        }
    }
}

async fn read_line(stream: &mut TcpStream, line: &mut Vec<u8>) -> io::Result<()> {
    let mut ahead = [0; MAX_LINE_BYTES];
    while !line.ends_with(b"\n") {
        if line.len() == MAX_LINE_BYTES {
            return Err(refusal("its PROXY header is longer than 107 bytes"));
        }
        let seen = stream.peek(&mut ahead[..MAX_LINE_BYTES - line.len()]).await?;
        let end = ahead[..seen].iter().position(|&byte| byte == b'\n');
        read_more(stream, line, end.map_or(seen.max(1), |at| at + 1)).await?;
    }
    Ok(())
}

async fn read_block(stream: &mut TcpStream, block: &mut Vec<u8>) -> io::Result<()> {
    read_more(stream, block, V2_HEAD_BYTES - OPENING_BYTES).await?;
    let body_bytes = u16::from_be_bytes(*block.last_chunk().expect("the head is in")).into();
    if body_bytes > MAX_V2_BODY_BYTES {
        return Err(refusal("its PROXY header is longer than 16 KiB"));
    }
    read_more(stream, block, body_bytes).await
}

async fn read_more(stream: &mut TcpStream, bytes: &mut Vec<u8>, count: usize) -> io::Result<()> {
    let start = bytes.len();
    bytes.resize(start + count, 0);
    stream.read_exact(&mut bytes[start..]).await.map(drop)
}

/// Both versions' addresses have the same fields, for IPv4 and IPv6.
macro_rules! client {
    ($addresses:expr) => {
        Claim::Client(Ends {
            client: ($addresses.source_address, $addresses.source_port).into(),
            local: ($addresses.destination_address, $addresses.destination_port).into(),
        })
    };
}

fn parse_v1(line: &[u8]) -> io::Result<Claim> {
    Ok(match v1::Header::try_from(line).map_err(malformed)?.addresses {
        v1::Addresses::Tcp4(addresses) => client!(addresses),
        v1::Addresses::Tcp6(addresses) => client!(addresses),
        v1::Addresses::Unknown => Claim::Unknown,
    })
}

fn parse_v2(block: &[u8]) -> io::Result<Claim> {
    let header = v2::Header::try_from(block).map_err(malformed)?;
    Ok(match (header.command, header.addresses) {
        (v2::Command::Local, _) => Claim::Own,
        (_, v2::Addresses::IPv4(addresses)) => client!(addresses),
        (_, v2::Addresses::IPv6(addresses)) => client!(addresses),
        (_, v2::Addresses::Unix(_) | v2::Addresses::Unspecified) => Claim::Unknown,
    })
}

fn malformed(error: impl std::error::Error) -> io::Error {
    refusal(&format!("its PROXY header is malformed: {error}"))
}

fn refusal(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(line: &str, proxy: &str) -> String {
        let proxy = Ends { client: proxy.parse().unwrap(), local: "[::]:1".parse().unwrap() };
        believe(parse_v1(line.as_bytes()).unwrap(), proxy).client.to_string()
    }

    #[test]
    fn only_a_proxy_on_this_host_can_vouch_for_loopback() {
        for line in [
            "PROXY TCP4 127.0.0.2 127.0.0.1 7 8\r\n",
            "PROXY TCP6 ::1 ::1 7 8\r\n",
            "PROXY TCP6 ::ffff:127.0.0.1 ::1 7 8\r\n",
        ] {
            assert_eq!(client(line, "192.0.2.1:9"), "192.0.2.1:7");
        }
        assert_eq!(client("PROXY TCP4 127.0.0.2 127.0.0.1 7 8\r\n", "[::1]:9"), "127.0.0.2:7");
        assert_eq!(client("PROXY UNKNOWN\r\n", "127.0.0.1:9"), "0.0.0.0:9");
    }
}
