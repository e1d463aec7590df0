//! The `server` section: what nginx sets for each server or location, and the gateway for the whole
//! process.

use anyhow::Result;

use crate::parse::directive::Loss;
use crate::parse::scope::Scope;
use crate::parse::values::{self, time_to_yaml};
use crate::translate::servers::Server;
use crate::yaml::Map;

/// nginx's name, the gateway's, and nginx's default in milliseconds.
const CLIENT_TIMEOUTS: [(&str, &str, u64); 4] = [
    ("client_header_timeout", "head", 60_000),
    ("keepalive_timeout", "idle", 75_000),
    ("client_body_timeout", "read", 60_000),
    ("send_timeout", "write", 60_000),
];

pub fn settings(servers: &[Server<'_>]) -> Result<Map> {
    let scopes: Vec<_> = servers.iter().flat_map(|server| server.locations.scopes()).collect();
    let mut timeouts = Map::default();
    for (name, key, default) in CLIENT_TIMEOUTS {
        timeouts = timeouts.with(key, longest(&scopes, name, default)?.map(time_to_yaml));
    }
    Ok(Map::default().with("client_timeouts", timeouts))
}

/// The longest in force anywhere, so that no client is cut off sooner than nginx would have.
/// `None` if the file sets it nowhere.
fn longest(scopes: &[&Scope<'_>], name: &str, default: u64) -> Result<Option<u64>> {
    let (mut found, mut longest) = (Vec::new(), 0);
    for scope in scopes {
        let Some(directive) = scope.one(name) else {
            longest = longest.max(default);
            continue;
        };
        match values::milliseconds(directive, directive.first())? {
            0 => directive.remark(Loss::Dropped, "cannot be 0"),
            time => {
                let time = values::clamped(directive, time, values::TIMES_MS);
                longest = longest.max(time);
                found.push((time, directive));
            }
        }
    }
    for (_, shorter) in found.iter().filter(|&&(time, _)| time < longest) {
        shorter.remark(Loss::Changed, "is one for the whole gateway, so the longest is used");
    }
    Ok((!found.is_empty()).then_some(longest))
}
