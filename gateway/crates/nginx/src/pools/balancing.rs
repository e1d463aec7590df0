//! The balancing method of an `upstream` block.

use std::net::SocketAddrV4;

use anyhow::Result;
use evenkeel_config::Endpoint;

use crate::parse::directive::{Directive, Loss};
use crate::parse::values::{self, clamped, number, parameter, variable_suffix};
use crate::yaml::Map;

/// The pool's keys, and whether they ask for ketama. As in nginx, the last method named is the one used.
pub fn method(block: &Directive, servers: &[(&Directive, Endpoint)]) -> Result<(Map, bool)> {
    let named = |name: &str| Map::default().with("algorithm", name);
    let hashed = |key: &str, ring: Option<&str>| {
        named("hash").with("hash", Map::default().with("key", key).with("ring", ring))
    };
    let (mut chosen, mut has_ring) = (named("swrr"), false);
    for method in block.children() {
        let nearest = |name| {
            method.remark(Loss::Changed, format!("becomes `{name}`, the nearest algorithm"));
            named(name)
        };
        let mut ring = None;
        chosen = match (&*method.name, parameter(method.first())) {
            ("vnswrr", ("", _) | ("max_init", "0")) => named("vnswrr"),
            ("vnswrr", ("max_init", text)) => {
                let max_init = clamped(method, number(method, text)?, 1..=65_536);
                named("vnswrr").with("vnswrr", Map::default().with("max_init", max_init))
            }
            ("least_conn", ("", _)) => named("least_conn"),
            ("random", ("", _)) => named("random"),
            ("ip_hash", ("", _)) => hashed("client_ip", None),
            ("vnswrr" | "least_conn" | "ip_hash", _) => {
                return Err(method.invalid("has an unknown argument; is a `;` missing?"));
            }
            ("random", _) => nearest("least_conn"),
            ("least_time" | "fair", _) => nearest("latency"),
            ("hash" | "consistent_hash", _) => {
                let is_ketama = method.name == "hash" && method.args.len() > 1;
                hash_key(method, is_ketama).map_or(named("swrr"), |key| {
                    ring = (is_ketama && fit_ring(method, servers)).then_some("ketama");
                    hashed(&key, ring)
                })
            }
            _ => continue,
        };
        has_ring = ring.is_some();
        method.read();
    }
    Ok((chosen, has_ring))
}

/// Whether the ketama ring takes all the servers. Remarks on each whose keys will move.
fn fit_ring(method: &Directive, servers: &[(&Directive, Endpoint)]) -> bool {
    if servers.iter().any(|(_, address)| matches!(address, Endpoint::Unix(_))) {
        let text = "puts keys on other servers than nginx did, since ketama takes no Unix socket";
        method.remark(Loss::Changed, text);
        return false;
    }
    for (server, _) in servers {
        let is_as_hashed = |address: SocketAddrV4| address.to_string() == server.first();
        if !server.first().parse().is_ok_and(is_as_hashed) {
            let text =
                "gets other keys than in nginx, which only a server written as IPV4:PORT keeps";
            server.remark(Loss::Changed, text);
        }
    }
    true
}

fn hash_key(method: &Directive, is_ketama: bool) -> Option<String> {
    let key = values::without_braces(method.first());
    let header = variable_suffix(&key, "$http_").map(|n| format!("header:{}", n.replace('_', "-")));
    let cookie = variable_suffix(&key, "$cookie_").map(|name| format!("cookie:{name}"));
    let found = match &*key {
        "$binary_remote_addr" if is_ketama => Some("binary_client_ip".into()),
        "$remote_addr" | "$binary_remote_addr" => Some("client_ip".into()),
        "$uri" | "$document_uri" => Some("path".into()),
        "$host" => Some("host".into()),
        "$request_uri" => Some("uri".into()),
        _ => header.or(cookie),
    };
    if found.is_none() {
        let text = "has a key other than the client, the URI, the host, a header or a cookie; swrr is used";
        method.remark(Loss::Dropped, text);
    }
    found
}
