//! The `return`s and `rewrite`s that send a request elsewhere with its path and query unchanged.

use evenkeel_config::{HostName, HostPattern};

use crate::directive::{Directive, Loss};
use crate::values::without_braces;
use crate::yaml::{Map, Yaml};

/// What a redirect may ask about its server.
pub struct Site {
    /// `$server_name`.
    pub name: String,
    pub has_tls: bool,
    pub has_plain: bool,
}

#[derive(Clone, PartialEq)]
pub struct Redirect {
    is_https: bool,
    /// `None` for the request's own, which is only for HTTPS.
    host: Option<String>,
    port: Option<u16>,
    status: u16,
}

/// The conditions of an `if` around a redirect that routes can express.
pub enum Condition {
    IsPlain,
    HostIs(String),
}

impl Redirect {
    const TO_HTTPS: Self = Self { is_https: true, host: None, port: None, status: 308 };

    pub fn to_https_on(port: u16) -> Self {
        Self { port: Some(port).filter(|&port| port != 443), ..Self::TO_HTTPS }
    }

    /// Does not mark `directive` as read.
    pub fn parse(directive: &Directive, site: &Site) -> Option<Self> {
        let (status, url, endings): (u16, _, &[&str]) =
            match (&*directive.name, &directive.words()[..]) {
                ("return", &[url]) => (302, url, &["$request_uri", "$uri$is_args$args"]),
                ("return", &[status, url]) => {
                    (status.parse().ok()?, url, &["$request_uri", "$uri$is_args$args"])
                }
                ("rewrite", &[pattern, url, ref flags @ ..]) => {
                    let status = if flags == ["permanent"] { 301 } else { 302 };
                    match pattern.trim_start_matches('^') {
                        "" | "/" | ".*" | ".*$" => (status, url, &["$request_uri?"]),
                        "(.*)" | "(.*)$" => (status, url, &["$request_uri?", "$1"]),
                        "/(.*)" | "/(.*)$" => (status, url, &["$request_uri?", "/$1"]),
                        _ => return None,
                    }
                }
                _ => return None,
            };
        let url = without_braces(url);
        let origin = endings.iter().find_map(|ending| url.strip_suffix(ending))?;
        let (scheme, authority) = origin.split_once("://")?;
        let (host, port) = match authority.split_once(':') {
            Some((host, port)) => (host, Some(port.parse().ok().filter(|&port: &u16| port > 0)?)),
            None => (authority, None),
        };
        let is_https = match scheme {
            "https" => true,
            "http" => false,
            "$scheme" => site.has_tls,
            _ => return None,
        };
        let host = match host {
            "$host" | "$http_host" if scheme == "https" => None,
            "$server_name" if site.name != "_" => Some(fixed_host(&site.name)?),
            _ => Some(fixed_host(host)?),
        };
        if !matches!(status, 301..=303 | 307 | 308) {
            return None;
        }
        if scheme == "$scheme" && site.has_tls && site.has_plain {
            directive.remark(Loss::Changed, "leads to HTTPS whatever the request's scheme");
        }
        let port = port.filter(|&port| port != if is_https { 443 } else { 80 });
        Some(Self { is_https, host, port, status })
    }

    /// An `if` that holds nothing but a redirect.
    pub fn parse_if(block: &Directive, site: &Site) -> Option<(Condition, Self)> {
        let ("if", [only]) = (&*block.name, block.children()) else { return None };
        let text = without_braces(&block.args.join(" "));
        let words: Vec<_> = text.strip_prefix('(')?.strip_suffix(')')?.split_whitespace().collect();
        let condition = match words[..] {
            ["$scheme", "=", "http"]
            | ["$scheme", "!=", "https"]
            | ["$https", "!=", "on"]
            | ["$https" | "$ssl_protocol", "="] => Condition::IsPlain,
            ["$host", "=", host] => Condition::HostIs(host.to_owned()),
            _ => return None,
        };
        Some((condition, Self::parse(only, site)?))
    }

    pub fn is_https(&self) -> bool {
        self.is_https
    }

    /// Whether, for requests to `host`, it changes only the scheme and perhaps the port.
    pub fn is_upgrade(&self, host: &HostPattern) -> bool {
        self.is_https && self.host.as_ref().is_none_or(|own| is_named(host, own))
    }

    /// Whether plain requests to `host` would come back to it for ever.
    pub fn is_downgrade(&self, host: &HostPattern) -> bool {
        !self.is_https && self.port.is_none() && self.host.iter().any(|own| is_named(host, own))
    }

    /// The same host over TLS, with this one's port and status.
    pub fn keeping_host(&self) -> Self {
        Self { is_https: true, host: None, ..*self }
    }

    pub fn to_yaml(&self, host: &HostPattern) -> Yaml {
        let (to, port) = match self.host.as_ref().filter(|_| !self.is_upgrade(host)) {
            None => ("https".to_owned(), self.port),
            Some(name) => {
                let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
                (format!("{}://{name}{port}", if self.is_https { "https" } else { "http" }), None)
            }
        };
        if port.is_none() && self.status == Self::TO_HTTPS.status {
            return to.into();
        }
        let map = Map::default().with("to", to).with("port", port.map(u64::from));
        map.with("status", u64::from(self.status)).into()
    }
}

fn fixed_host(text: &str) -> Option<String> {
    let address = text.parse::<std::net::Ipv4Addr>().ok().map(|address| address.to_string());
    address.or_else(|| Some(HostName::parse(text).ok()?.to_string()))
}

fn is_named(host: &HostPattern, name: &str) -> bool {
    matches!(host, HostPattern::Exact(exact) if exact == name)
}
