//! An `upstream` block.

use std::collections::btree_map::{BTreeMap, Entry};

use anyhow::Result;
use evenkeel_config::Endpoint;

use crate::model::target::endpoint;
use crate::parse::directive::{Directive, Loss, printable};
use crate::parse::scope::Scope;
use crate::parse::values::{self, clamped, number, parameter, time_to_yaml};
use crate::pools::{balancing, health_check, sticky};
use crate::yaml::{Map, Yaml};

/// What nginx sets for a group of backends, as opposed to a location.
#[derive(Clone)]
pub struct Upstream {
    pub settings: Map,
    /// Empty for an address that `proxy_pass` gives itself.
    pub passive_health: Map,
    pub size: u64,
    pub keeps_alive: bool,
    pub idle_ms: Option<u64>,
    pub health_check: Option<Map>,
}

struct Member {
    weight: u64,
    max_conns: u64,
    is_backup: bool,
    is_down: bool,
    params: PoolParams,
}

/// What nginx sets for each server, and the gateway for the pool.
#[derive(Clone, Copy, PartialEq)]
struct PoolParams {
    max_fails: u64,
    fail_timeout_ms: u64,
    slow_start_ms: u64,
}

const NGINX_DEFAULTS: PoolParams =
    PoolParams { max_fails: 1, fail_timeout_ms: 10_000, slow_start_ms: 0 };

impl PoolParams {
    /// `later`'s values wherever these are the defaults.
    fn or(self, later: Self) -> Self {
        let pick = |field: fn(Self) -> u64| {
            field(if field(self) == field(NGINX_DEFAULTS) { later } else { self })
        };
        Self {
            max_fails: pick(|params| params.max_fails),
            fail_timeout_ms: pick(|params| params.fail_timeout_ms),
            slow_start_ms: pick(|params| params.slow_start_ms),
        }
    }
}

impl Upstream {
    /// For an address that `proxy_pass` gives itself.
    pub fn single(endpoint: &Endpoint) -> Self {
        let ipv6 = ipv6_twin(endpoint)
            .map(|twin| Map::default().with("address", twin.to_string()).with("backup", true));
        let backends = [endpoint.to_string().into()].into_iter().chain(ipv6.map(Yaml::from));
        let settings = Map::default().with("backends", backends.collect::<Vec<_>>());
        Self {
            settings,
            passive_health: Map::default(),
            size: 1,
            keeps_alive: false,
            idle_ms: None,
            health_check: None,
        }
    }

    /// `None` if it has no server that carries over.
    pub fn read(block: &Directive) -> Result<Option<Self>> {
        let scope = Scope::new(block.children());
        let mut listed = Vec::new();
        for server in scope.all("server") {
            listed.extend(Member::read(server)?.map(|(address, member)| (server, address, member)));
        }
        let all_params = listed.iter().map(|(_, _, member)| member.params);
        let Some(params) = all_params.reduce(PoolParams::or) else {
            block.remark(Loss::Dropped, "has no server that carries over");
            return Ok(None);
        };
        let servers: Vec<_> =
            listed.iter().map(|(server, address, _)| (*server, address.clone())).collect();
        let (method, is_ketama) = balancing::method(block, &servers)?;
        let mut members = BTreeMap::<Endpoint, Member>::new();
        for (server, address, member) in listed {
            if member.params != params {
                let text = "takes another server's max_fails, fail_timeout or slow_start";
                server.remark(Loss::Changed, format!("{text}, which are set for a whole pool"));
            }
            match members.entry(address) {
                Entry::Occupied(first) => first.into_mut().absorb(member, server, is_ketama),
                Entry::Vacant(place) => _ = place.insert(member),
            }
        }
        let twins = members.iter().filter_map(|(at, member)| {
            Some((ipv6_twin(at)?, Member { is_backup: true, ..*member }))
        });
        for (twin, member) in twins.collect::<Vec<_>>() {
            members.entry(twin).or_insert(member);
        }
        block.read();
        let passive = Map::default().with("max_fails", params.max_fails).with(
            "fail_timeout",
            (params.fail_timeout_ms != NGINX_DEFAULTS.fail_timeout_ms)
                .then(|| time_to_yaml(params.fail_timeout_ms)),
        );
        let backends: Vec<_> = members.iter().map(|(at, member)| member.to_yaml(at)).collect();
        let settings = method
            .with("backends", backends)
            .with("sticky", sticky::read(&scope)?)
            .with("slow_start", Some(params.slow_start_ms).filter(|&ms| ms > 0).map(time_to_yaml));
        let keepalive = scope.one("keepalive");
        if let Some(keepalive) = keepalive {
            let text = "has no count here; `server.max_idle_upstream_connections` is for all pools";
            keepalive.remark(Loss::Changed, text);
        }
        let idle = scope.one("keepalive_timeout").map(|idle| values::timeout(idle, idle.only()?));
        Ok(Some(Self {
            settings,
            passive_health: passive,
            size: members.len() as u64,
            keeps_alive: keepalive.is_some_and(|keepalive| keepalive.first() != "0"),
            idle_ms: idle.transpose()?,
            health_check: health_check::read(&scope)?,
        }))
    }
}

/// nginx tries both addresses of `localhost`, and the gateway only a name's IPv4 ones.
fn ipv6_twin(endpoint: &Endpoint) -> Option<Endpoint> {
    match endpoint {
        Endpoint::Name(name, port) if name.as_str() == "localhost" => {
            Endpoint::new("::1", *port).ok()
        }
        _ => None,
    }
}

impl Member {
    fn read(server: &Directive) -> Result<Option<(Endpoint, Self)>> {
        let mut member = Self {
            weight: 1,
            max_conns: 0,
            is_backup: false,
            is_down: false,
            params: NGINX_DEFAULTS,
        };
        let count = |text, min, max| number(server, text).map(|n| clamped(server, n, min..=max));
        for word in server.args.iter().skip(1) {
            match parameter(word) {
                ("weight", text) => member.weight = count(text, 0, u16::MAX.into())?,
                ("max_conns", text) => member.max_conns = count(text, 0, u32::MAX.into())?,
                ("max_fails", text) => member.params.max_fails = count(text, 0, u32::MAX.into())?,
                ("fail_timeout", text) => {
                    member.params.fail_timeout_ms = values::milliseconds(server, text)?;
                }
                ("slow_start", text) => {
                    let time = values::milliseconds(server, text)?;
                    member.params.slow_start_ms =
                        clamped(server, time, 0..=*values::TIMES_MS.end());
                }
                ("backup", _) => member.is_backup = true,
                ("down" | "drain", _) => member.is_down = true,
                ("resolve", _) => {}
                ("server", _) => return Err(server.invalid("has no `;`")),
                ("service", _) => {
                    server.remark(Loss::Dropped, "uses SRV records; add a `dns` discovery source");
                    return Ok(None);
                }
                (name, _) => server.remark(Loss::Changed, format!("loses `{}`", printable(name))),
            }
        }
        member.params = match member.params {
            // A server that is out for no time is never out.
            params @ PoolParams { fail_timeout_ms: 0, .. } => {
                PoolParams { max_fails: 0, slow_start_ms: params.slow_start_ms, ..NGINX_DEFAULTS }
            }
            params => PoolParams {
                fail_timeout_ms: clamped(server, params.fail_timeout_ms, values::TIMES_MS),
                ..params
            },
        };
        let address = endpoint(server.first(), 80);
        if address.is_none() {
            server.remark(Loss::Dropped, "is not an address that the gateway can use");
        }
        Ok(address.map(|address| (address, member)))
    }

    /// nginx lets an address be listed twice.
    fn absorb(&mut self, again: Self, server: &Directive, is_ketama: bool) {
        server.remark(Loss::Changed, "repeats an address, which a pool lists once");
        match (again.is_down, again.is_backup).cmp(&(self.is_down, self.is_backup)) {
            std::cmp::Ordering::Less => *self = again,
            // On the ring, the repeat has the very same points.
            std::cmp::Ordering::Equal if is_ketama => self.weight = self.weight.max(again.weight),
            std::cmp::Ordering::Equal => {
                self.weight = clamped(server, self.weight + again.weight, 0..=u16::MAX.into());
            }
            std::cmp::Ordering::Greater => {}
        }
    }

    fn to_yaml(&self, address: &Endpoint) -> Yaml {
        let params = Map::default()
            .with("weight", (self.weight != 1).then_some(self.weight))
            .with("max_conns", (self.max_conns != 0).then_some(self.max_conns))
            .with("backup", self.is_backup.then_some(true))
            .with("down", self.is_down.then_some(true));
        match params.is_empty() {
            true => address.to_string().into(),
            false => Map::default().with("address", address.to_string()).and(params).into(),
        }
    }
}
