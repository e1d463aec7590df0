//! One `listen`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Result;

use crate::parse::directive::{Directive, Loss, printable};
use crate::parse::scope::Scope;
use crate::parse::values::parameter;

#[derive(Clone)]
pub struct Listen<'a> {
    /// The `server`, if it has no `listen`.
    pub source: &'a Directive,
    pub address: SocketAddr,
    pub is_tls: bool,
    pub is_http2: bool,
    pub is_default: bool,
    pub has_proxy_protocol: bool,
}

impl<'a> Listen<'a> {
    pub fn all_of(server: &'a Directive, scope: &Scope<'a>) -> Result<Vec<Self>> {
        let usual = Self {
            source: server,
            address: (Ipv4Addr::UNSPECIFIED, 80).into(),
            is_tls: scope.is_on("ssl")?,
            is_http2: scope.is_on("http2")?,
            is_default: false,
            has_proxy_protocol: false,
        };
        let directives = scope.all("listen");
        if directives.is_empty() {
            return Ok(vec![usual]);
        }
        let mut all = Vec::new();
        for source in directives {
            let is_quic = source.args.iter().any(|word| word == "quic" || word == "xquic");
            let is_udp = is_quic || source.args.iter().any(|word| word == "udp");
            let Some(address) = address(source.first()).filter(|_| !is_udp) else {
                let loss = if is_quic { Loss::Dropped } else { Loss::Routing };
                let why = if is_udp {
                    "is for UDP, which the gateway does not serve"
                } else {
                    "is not one IP address and one port"
                };
                source.remark(loss, why);
                continue;
            };
            let mut listen = Self { source, address, ..usual };
            let mut takes_ipv4_too = false;
            for word in source.args.iter().skip(1) {
                match parameter(word) {
                    ("ssl", _) => listen.is_tls = true,
                    ("http2", _) => listen.is_http2 = true,
                    ("default_server" | "default", _) => listen.is_default = true,
                    ("proxy_protocol", _) => listen.has_proxy_protocol = true,
                    ("ipv6only", value) => takes_ipv4_too = value == "off",
                    ("listen" | "server_name", _) => return Err(source.invalid("has no `;`")),
                    (name, _) => {
                        source.remark(Loss::Changed, format!("loses `{}`", printable(name)))
                    }
                }
            }
            if takes_ipv4_too && address.is_ipv6() && address.ip().is_unspecified() {
                all.push(Self {
                    address: (Ipv4Addr::UNSPECIFIED, address.port()).into(),
                    ..listen
                });
            }
            all.push(listen);
        }
        Ok(all)
    }
}

fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = match text.rsplit_once(':') {
        _ if text.bytes().all(|byte| byte.is_ascii_digit()) => ("*", text),
        Some((host, port)) if !port.ends_with(']') => (host, port),
        _ => (text, "80"),
    };
    let ip: IpAddr = match host {
        "*" => Ipv4Addr::UNSPECIFIED.into(),
        "localhost" => Ipv4Addr::LOCALHOST.into(),
        _ => host.trim_matches(['[', ']']).parse().ok()?,
    };
    Some(SocketAddr::new(ip, port.parse().ok()?))
}
