//! The addresses to listen on, and which server nginx chooses on each.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use evenkeel_config::{HostPattern, MAX_LISTENERS};

use crate::emit::listener_tls;
use crate::emit::real_ip::Trust;
use crate::model::certificates::Certificates;
use crate::model::listen::Listen;
use crate::parse::directive::Loss;
use crate::translate::servers::Server;
use crate::yaml::Map;

pub struct Listener<'s, 'a> {
    pub name: String,
    /// With the flags of every `listen` for the address, as nginx merges them.
    pub listen: Listen<'a>,
    /// In the order of the files.
    pub servers: Vec<&'s Server<'a>>,
    pub trust: Trust<'a>,
    default: usize,
    by_host: HashMap<&'s HostPattern, &'s Server<'a>>,
}

pub fn choose<'s, 'a>(servers: &'s [Server<'a>]) -> Result<Vec<Listener<'s, 'a>>> {
    let mut by_address = BTreeMap::<SocketAddr, Listener<'s, 'a>>::new();
    for server in servers {
        for listen in &server.listens {
            by_address
                .entry(listen.address)
                .or_insert_with(|| Listener::new(listen))
                .add(listen, server);
        }
    }
    let count = by_address.len();
    ensure!(count <= MAX_LISTENERS, "{count} addresses exceed the limit of {MAX_LISTENERS}");
    let mut chosen: Vec<Listener<'s, 'a>> = Vec::new();
    // An address for every interface sorts before the others.
    for mut listener in by_address.into_values() {
        if let Some(wider) = chosen.iter().find(|wider| wider.covers(&listener)) {
            listener.give_way_to(wider);
            continue;
        }
        let stem = format!(
            "{}-{}",
            if listener.listen.is_tls { "https" } else { "http" },
            listener.listen.address.port()
        );
        let twins = chosen
            .iter()
            .filter(|other| other.listen.address.port() == listener.listen.address.port())
            .count();
        listener.name = if twins == 0 { stem } else { format!("{stem}-{}", twins + 1) };
        listener.trust = Trust::of(&listener.listen, &listener.servers);
        chosen.push(listener);
    }
    Ok(chosen)
}

impl<'s, 'a> Listener<'s, 'a> {
    fn new(listen: &Listen<'a>) -> Self {
        let (name, servers, trust, by_host) = Default::default();
        Self { name, listen: listen.clone(), servers, trust, default: 0, by_host }
    }

    /// The server that has this very name, or for any host, the default.
    pub fn owner(&self, host: &HostPattern) -> Option<&'s Server<'a>> {
        match host {
            HostPattern::Any => self.servers.get(self.default).copied(),
            _ => self.by_host.get(host).copied(),
        }
    }

    fn add(&mut self, listen: &Listen<'a>, server: &'s Server<'a>) {
        self.listen.is_tls |= listen.is_tls;
        self.listen.is_http2 |= listen.is_http2;
        self.listen.has_proxy_protocol |= listen.has_proxy_protocol;
        if listen.is_default {
            self.default = self.servers.len();
        }
        self.servers.push(server);
        for host in &server.hosts {
            let first = self.by_host.entry(host).or_insert(server).block;
            if !first.is(server.block) {
                let text = format!(
                    "repeats a name of the server at {}, which nginx prefers",
                    first.position()
                );
                server.block.remark(Loss::Unneeded, text);
            }
        }
    }

    /// Whether the gateway's listener on this address would take `other`'s connections too.
    fn covers(&self, other: &Self) -> bool {
        let (own, other) = (self.listen.address, other.listen.address);
        own.ip().is_unspecified() && (own.port(), own.is_ipv4()) == (other.port(), other.is_ipv4())
    }

    fn give_way_to(&self, wider: &Self) {
        let blocks = |listener: &Self| {
            listener.servers.iter().map(|s| std::ptr::from_ref(s.block)).collect::<Vec<_>>()
        };
        let (address, is_alike) =
            (wider.listen.address, blocks(self) == blocks(wider) && self.default == wider.default);
        let listens = self.servers.iter().flat_map(|server| &server.listens);
        for listen in listens.filter(|listen| listen.address == self.listen.address) {
            match is_alike {
                true => listen.source.remark(Loss::Unneeded, format!("is part of the listener on {address}")),
                false => listen.source.remark(Loss::Access, format!("is left out: its clients get the servers of {address}, which shares its port")),
            }
        }
    }

    pub fn to_yaml(&self, is_named: bool, certificates: &Certificates<'_>) -> Result<Map> {
        let Listen { source, address, is_tls, is_http2, has_proxy_protocol, .. } = self.listen;
        let (mut pairs, mut seen) = (Vec::new(), HashSet::new());
        for server in self.owner(&HostPattern::Any).iter().chain(&self.servers).filter(|_| is_tls) {
            let pair = certificates.pair(&server.scope, "ssl_certificate")?;
            pairs.extend(pair.filter(|pair| seen.insert(pair.clone())));
        }
        if is_tls && pairs.is_empty() {
            pairs.push(certificates.placeholder(source));
        }
        let default = self.owner(&HostPattern::Any);
        let pairs = Map::default().with("certificates", pairs);
        let more = is_tls.then(|| listener_tls::read(&self.servers, default, &pairs, certificates));
        let more = more.transpose()?;
        Ok(Map::default()
            .with("address", address.to_string())
            .with("name", is_named.then_some(&*self.name))
            .with("h2c", (is_http2 && !is_tls).then_some(true))
            .with("proxy_protocol", has_proxy_protocol.then_some(true))
            .and(self.trust.to_yaml())
            .with("tls", pairs.and(more.unwrap_or_default())))
    }
}
