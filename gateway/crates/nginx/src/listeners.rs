//! The addresses to listen on, and which server nginx chooses on each.
//!
//! The gateway serves every route on every listener. So a server that fewer people could reach than
//! another is left out, rather than be published with it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use evenkeel_config::{HostPattern, MAX_LISTENERS};

use crate::certificates::Certificates;
use crate::directive::Loss;
use crate::listen::{Listen, Reach};
use crate::servers::Server;
use crate::yaml::Map;

pub struct Listeners<'a> {
    pub all: Vec<Listener<'a>>,
    widest: Reach,
}

pub struct Listener<'a> {
    /// With the flags of every `listen` for the address, as nginx merges them.
    pub listen: Listen<'a>,
    /// The default first.
    pub servers: Vec<&'a Server<'a>>,
    by_host: HashMap<&'a HostPattern, &'a Server<'a>>,
}

impl<'a> Listener<'a> {
    /// The server that has this very name, or for any host, the default.
    pub fn owner(&self, host: &HostPattern) -> Option<&'a Server<'a>> {
        match host {
            HostPattern::Any => self.servers.first().copied(),
            _ => self.by_host.get(host).copied(),
        }
    }

    /// The server that nginx would choose.
    pub fn server_for(&self, host: &HostPattern) -> Option<&'a Server<'a>> {
        self.owner(host).or_else(|| wider_than(host).iter().find_map(|wider| self.owner(wider)))
    }

    fn add(&mut self, listen: &Listen<'a>, server: &'a Server<'a>) {
        self.listen.is_tls |= listen.is_tls;
        self.listen.is_http2 |= listen.is_http2;
        self.listen.has_proxy_protocol |= listen.has_proxy_protocol;
        self.servers.insert(if listen.is_default { 0 } else { self.servers.len() }, server);
        for host in &server.hosts {
            let first = *self.by_host.entry(host).or_insert(server);
            if !std::ptr::eq(first, server) {
                let first = first.block.position();
                let text = format!("repeats a name of the server at {first}, which nginx prefers");
                server.block.remark(Loss::Changed, text);
            }
        }
    }

    /// Whether the gateway's listener on this address would take `other`'s connections too.
    fn covers(&self, other: &Self) -> bool {
        let (own, other) = (self.listen.address, other.listen.address);
        own != other
            && own.ip().is_unspecified()
            && (own.port(), own.is_ipv4()) == (other.port(), other.is_ipv4())
    }

    fn to_yaml(&self, certificates: &Certificates<'_>) -> Result<Map> {
        let Listen { source, address, is_tls, is_http2, has_proxy_protocol, .. } = self.listen;
        let (mut pairs, mut seen) = (Vec::new(), HashSet::new());
        for server in self.servers.iter().filter(|_| is_tls) {
            let pair = certificates.pair(&server.scope, "ssl_certificate")?;
            pairs.extend(pair.filter(|pair| seen.insert(pair.clone())));
        }
        if is_tls && pairs.is_empty() {
            pairs.push(certificates.placeholder(source));
        }
        Ok(Map::default()
            .with("address", address.to_string())
            .with("h2c", (is_http2 && !is_tls).then_some(true))
            .with("proxy_protocol", has_proxy_protocol.then_some(true))
            .with("tls", Map::default().with("certificates", pairs)))
    }
}

impl<'a> Listeners<'a> {
    pub fn choose(servers: &'a [Server<'a>]) -> Result<Self> {
        let reaches = servers.iter().filter(|server| server.has_backend()).map(Server::reach);
        let mut chosen = Self { all: Vec::new(), widest: reaches.min().unwrap_or(Reach::Loopback) };
        let mut by_address = BTreeMap::<SocketAddr, Listener<'a>>::new();
        for server in servers {
            if server.has_backend() && !chosen.admits(server) {
                let text = "is left out: its routes would be served on more public addresses too; \
                    give it a gateway of its own";
                server.block.remark(Loss::Access, text);
            }
            for listen in &server.listens {
                let empty = || Listener {
                    listen: listen.clone(),
                    servers: Vec::new(),
                    by_host: HashMap::new(),
                };
                by_address.entry(listen.address).or_insert_with(empty).add(listen, server);
            }
        }
        by_address.retain(|_, listener| {
            listener.servers.iter().any(|server| server.has_routes() && chosen.admits(server))
        });
        for listen in servers.iter().flat_map(|server| &server.listens) {
            if !by_address.contains_key(&listen.address) {
                listen.source.remark(Loss::Dropped, "serves nothing that is imported");
            }
        }
        chosen.all = by_address.into_values().collect();
        let count = chosen.all.len();
        ensure!(count <= MAX_LISTENERS, "{count} addresses exceed the limit of {MAX_LISTENERS}");
        for server in servers.iter().filter(|server| server.has_backend() && chosen.admits(server))
        {
            if server.listens.is_empty() || server.hosts.is_empty() && !chosen.is_default(server) {
                server.block.remark(Loss::Dropped, "is left out: no name and address lead to it");
            }
        }
        Ok(chosen)
    }

    fn is_default(&self, server: &Server<'a>) -> bool {
        let mut defaults = self.all.iter().filter_map(|listener| listener.servers.first());
        defaults.any(|&default| std::ptr::eq(default, server))
    }

    pub fn admits(&self, server: &Server<'_>) -> bool {
        server.reach() <= self.widest
    }

    pub fn to_yaml(&self, certificates: &Certificates<'_>) -> Result<Vec<Map>> {
        let mut items = Vec::new();
        for listener in &self.all {
            match self.all.iter().find(|wider| wider.covers(listener)) {
                None => items.push(listener.to_yaml(certificates)?),
                Some(wider) => {
                    let text = format!("is served by the listener on {}", wider.listen.address);
                    listener.listen.source.remark(Loss::Changed, text);
                }
            }
        }
        Ok(items)
    }
}

/// The patterns that take `host`'s requests when it does not, the nearest first.
pub fn wider_than(host: &HostPattern) -> Vec<HostPattern> {
    let (HostPattern::Exact(name) | HostPattern::Under(name)) = host else { return Vec::new() };
    let domains =
        name.match_indices('.').map(|(dot, _)| HostPattern::Under(name[dot + 1..].into()));
    domains.chain([HostPattern::Any]).collect()
}
