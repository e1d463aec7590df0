//! The `server` section: what nginx sets for each server, and the gateway for the whole process.

use anyhow::Result;

use crate::directive::Loss;
use crate::scope::Scope;
use crate::servers::Server;
use crate::values::{self, time_to_yaml};
use crate::yaml::Map;

const CLIENT_TIMEOUTS: [(&str, &str); 4] = [
    ("client_header_timeout", "head"),
    ("keepalive_timeout", "idle"),
    ("client_body_timeout", "read"),
    ("send_timeout", "write"),
];

pub fn settings<'a>(http: &Scope<'a>, servers: &[Server<'a>]) -> Result<Map> {
    let scopes: Vec<_> = servers.iter().map(|server| &server.scope).chain([http]).collect();
    let mut timeouts = Map::default();
    for (name, key) in CLIENT_TIMEOUTS {
        timeouts = timeouts.with(key, longest(&scopes, name)?.map(time_to_yaml));
    }
    Ok(Map::default().with("client_timeouts", timeouts))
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
