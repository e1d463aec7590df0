//! The `server` section: what nginx sets for each server, and the gateway for the whole process.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;

use crate::directive::Loss;
use crate::listeners::Listeners;
use crate::scope::Scope;
use crate::values::{self, time_to_yaml};
use crate::yaml::Map;

const CLIENT_TIMEOUTS: [(&str, &str); 4] = [
    ("client_header_timeout", "head"),
    ("keepalive_timeout", "idle"),
    ("client_body_timeout", "read"),
    ("send_timeout", "write"),
];

pub fn settings<'a>(http: &Scope<'a>, listeners: &Listeners<'a>) -> Result<Map> {
    let servers = listeners.all.iter().flat_map(|listener| &listener.servers);
    let admitted = servers.filter(|server| listeners.admits(server)).map(|server| &server.scope);
    let scopes: Vec<_> = admitted.chain([http]).collect();
    let mut timeouts = Map::default();
    for (name, key) in CLIENT_TIMEOUTS {
        timeouts = timeouts.with(key, longest(&scopes, name)?.map(time_to_yaml));
    }
    Ok(Map::default()
        .with("client_timeouts", timeouts)
        .with("trusted_proxies", trusted_proxies(&scopes, listeners)))
}

fn longest(scopes: &[&Scope<'_>], name: &str) -> Result<Option<u64>> {
    let mut found = Vec::new();
    for directive in scopes.iter().filter_map(|scope| scope.one(name)) {
        match values::milliseconds(directive, directive.first())? {
            0 => directive.remark(Loss::Dropped, "cannot be 0"),
            time => found.push((values::clamped(directive, time, values::TIMES_MS), directive)),
        }
    }
    let longest = found.iter().map(|&(time, _)| time).max();
    for (_, shorter) in found.iter().filter(|&&(time, _)| Some(time) != longest) {
        shorter.remark(Loss::Changed, "is one for all servers, so the longest is used");
    }
    Ok(longest)
}

fn trusted_proxies<'a>(scopes: &[&Scope<'a>], listeners: &Listeners<'a>) -> Vec<&'a str> {
    let mut trusted = BTreeSet::new();
    for scope in scopes {
        for source in scope.all("set_real_ip_from") {
            let network = source.first();
            if network.parse::<IpNet>().is_err() && network.parse::<IpAddr>().is_err() {
                source.remark(Loss::Dropped, "is not an IP address or block");
            } else {
                trusted.insert(network);
            }
            let header = scope.one("real_ip_header");
            let name = header.map(|header| header.first().to_ascii_lowercase());
            if !matches!(name.as_deref(), Some("x-forwarded-for" | "proxy_protocol")) {
                let text = "takes the client's address from X-Forwarded-For instead";
                header.unwrap_or(source).remark(Loss::Changed, text);
            }
        }
        scope.accept("real_ip_recursive", "on");
    }
    let proxied = listeners.all.iter().find(|listener| listener.listen.has_proxy_protocol);
    if let Some(listener) = proxied.filter(|_| trusted.is_empty()) {
        let text = "takes PROXY headers only from `server.trusted_proxies`; add the senders there";
        listener.listen.source.remark(Loss::Changed, text);
        trusted.insert("127.0.0.1");
    }
    trusted.into_iter().collect()
}
