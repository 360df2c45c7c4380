//! A server's address, as users write it.

use std::net::{IpAddr, Ipv6Addr};

use tonic::transport::Uri;

/// `HOST`, `HOST:PORT`, or either after `http://` or `https://`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    /// What the scheme says, if there is one.
    pub tls: Option<bool>,
    /// An IPv6 address is in brackets.
    pub host: String,
    /// As written, or else the default.
    pub port: u16,
}

impl Address {
    /// `None` if `text` is not an address.
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        if let Ok(ip) = text.parse::<Ipv6Addr>() {
            return Some(Self { tls: None, host: format!("[{ip}]"), port: default_port });
        }
        let uri: Uri = text.parse().ok()?;
        let host = uri.host().filter(|host| !host.is_empty())?;
        let port = match uri.port_u16() {
            None if uri.authority()? != host => return None,
            port => port.unwrap_or(default_port),
        };
        let tls = match uri.scheme_str() {
            None => None,
            Some(scheme @ ("http" | "https")) => Some(scheme == "https"),
            Some(_) => return None,
        };
        Some(Self { tls, host: host.to_owned(), port })
    }

    /// The host without brackets, as resolvers and certificates have it.
    pub fn name(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    /// Whether traffic to it stays on this machine.
    pub fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost")
            || self.name().parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }

    /// In full.
    pub fn url(&self, tls: bool) -> String {
        format!("{}://{}:{}", if tls { "https" } else { "http" }, self.host, self.port)
    }
}
