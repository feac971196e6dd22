//! How clients reach the broker: its listeners, TLS and the PROXY protocol.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::{ArgAction, ValueEnum};
use ipnet::IpNet;

use super::{SettingsError, values};

#[derive(Clone, Debug)]
pub struct Transport {
    /// Those that are not off. At least one serves AMQP.
    pub listeners: Vec<Listen>,
    /// Present if and only if a listener has TLS.
    pub tls: Option<TlsSettings>,
    /// Who may connect to a listener that is proxied.
    pub proxies: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug)]
pub struct Listen {
    pub service: Service,
    pub address: SocketAddr,
    /// Whether each connection must begin with a PROXY header.
    pub is_proxied: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Service {
    Amqp,
    Amqps,
    Http,
    Https,
}

#[derive(Clone, Debug)]
pub struct TlsSettings {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
    pub client_demand: ClientDemand,
    pub client_name: ClientName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ClientDemand {
    Required,
    Optional,
}

/// Which part of a client's certificate is its user name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ClientName {
    Subject,
    CommonName,
    Dns,
    Email,
    Uri,
}

impl Transport {
    pub fn address(&self, service: Service) -> Option<SocketAddr> {
        self.listeners.iter().find(|it| it.service == service).map(|it| it.address)
    }

    /// Whether clients on other hosts can connect, if only through a proxy.
    pub fn reaches_beyond_loopback(&self) -> bool {
        let is_local = |it: &Listen| it.address.ip().to_canonical().is_loopback() && !it.is_proxied;
        !self.listeners.iter().all(is_local)
    }
}

impl Service {
    pub fn is_amqp(self) -> bool {
        matches!(self, Self::Amqp | Self::Amqps)
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Amqps | Self::Https)
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no service is hidden").get_name())
    }
}

/// An address, or `off`.
#[derive(Clone, Copy)]
struct Switch(Option<SocketAddr>);

#[derive(clap::Args)]
#[group(skip)]
pub struct TransportOptions {
    /// Where AMQP clients connect, or off; port 0 picks a free one
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:5672", value_parser = switch)]
    amqp_listen: Switch,

    /// Where AMQP clients connect with TLS, such as 0.0.0.0:5671
    #[arg(long, value_name = "ADDR:PORT", default_value = "off", value_parser = switch)]
    amqps_listen: Switch,

    /// Where HTTP is served, or off; port 0 picks a free one
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:15672", value_parser = switch)]
    http_listen: Switch,

    /// Where HTTP is served with TLS, such as 0.0.0.0:15671
    #[arg(long, value_name = "ADDR:PORT", default_value = "off", value_parser = switch)]
    https_listen: Switch,

    /// A PEM file of the broker's certificate, followed by any intermediate ones
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// A PEM file of that certificate's private key
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// A PEM file of the authorities that sign AMQP clients' certificates
    #[arg(long, value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,

    /// Whether, with --tls-client-ca, a client must show a certificate [default: required]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    tls_client_cert: Option<ClientDemand>,

    /// The part of a client's certificate that names its user [default: subject]
    #[arg(long, value_name = "PART", ignore_case = true)]
    tls_client_name: Option<ClientName>,

    /// The listeners whose connections begin with a PROXY header
    #[arg(long, value_name = "LIST", value_delimiter = ',', action = ArgAction::Set)]
    #[arg(ignore_case = true)]
    proxy_protocol: Vec<Service>,

    /// The addresses or networks of the proxies, such as 10.0.0.0/24
    #[arg(long, value_name = "LIST", value_delimiter = ',', action = ArgAction::Set)]
    #[arg(value_parser = network)]
    proxy_from: Vec<IpNet>,
}

impl TransportOptions {
    /// Refuses a setting that lacks another, or that would have no effect.
    pub fn resolve(self) -> Result<Transport, SettingsError> {
        let switches = [
            (Service::Amqp, self.amqp_listen),
            (Service::Amqps, self.amqps_listen),
            (Service::Http, self.http_listen),
            (Service::Https, self.https_listen),
        ];
        let listen = |(service, Switch(address))| {
            let is_proxied = self.proxy_protocol.contains(&service);
            Some(Listen { service, address: address?, is_proxied })
        };
        let listeners: Vec<_> = switches.into_iter().filter_map(listen).collect();
        let is_on = |service| listeners.iter().any(|it| it.service == service);
        let needs = |flag: &str, is_given: bool, other: &str, is_met: bool| {
            let error = || SettingsError::Flag(format!("{flag} needs {other}"));
            if is_given && !is_met { Err(error()) } else { Ok(()) }
        };

        needs("--amqp-listen off", !is_on(Service::Amqp), "--amqps-listen", is_on(Service::Amqps))?;
        let has_files = self.tls_cert.is_some() && self.tls_key.is_some();
        for service in [Service::Amqps, Service::Https] {
            let flag = format!("--{service}-listen");
            needs(&flag, is_on(service), "--tls-cert and --tls-key", has_files)?;
        }
        let has_tls = is_on(Service::Amqps) || is_on(Service::Https);
        for (flag, file) in [("--tls-cert", &self.tls_cert), ("--tls-key", &self.tls_key)] {
            needs(flag, file.is_some(), "--amqps-listen or --https-listen", has_tls)?;
        }
        let (ca, has_ca) = ("--tls-client-ca", self.tls_client_ca.is_some());
        needs(ca, has_ca, "--amqps-listen", is_on(Service::Amqps))?;
        needs("--tls-client-cert", self.tls_client_cert.is_some(), ca, has_ca)?;
        needs("--tls-client-name", self.tls_client_name.is_some(), ca, has_ca)?;
        for &service in &self.proxy_protocol {
            let flag = format!("--proxy-protocol {service}");
            needs(&flag, true, &format!("--{service}-listen"), is_on(service))?;
            let from = "--proxy-from, the addresses of the proxies";
            needs(&flag, true, from, !self.proxy_from.is_empty())?;
        }
        let is_proxied = !self.proxy_protocol.is_empty();
        needs("--proxy-from", !self.proxy_from.is_empty(), "--proxy-protocol", is_proxied)?;

        let tls = self.tls_cert.zip(self.tls_key).map(|(certificate, key)| TlsSettings {
            certificate,
            key,
            client_ca: self.tls_client_ca,
            client_demand: self.tls_client_cert.unwrap_or(ClientDemand::Required),
            client_name: self.tls_client_name.unwrap_or(ClientName::Subject),
        });
        Ok(Transport { listeners, tls, proxies: self.proxy_from })
    }
}

fn switch(text: &str) -> Result<Switch, &'static str> {
    Ok(Switch(if text == "off" { None } else { Some(values::address(text)?) }))
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let single = |_| text.trim().parse::<IpAddr>().map(|address| address.to_canonical().into());
    let network = text.trim().parse().or_else(single);
    network.map_err(|_| "give IP addresses or networks, such as 10.0.0.7 or 10.0.0.0/24")
}
