//! One pool, and what it takes from the locations that share it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::attempt_limits::AttemptLimits;
use super::upstream::Upstream;
use crate::parse::directive::{Directive, Loss};
use crate::yaml::Map;

/// How a location reaches its backends. Only locations that agree on this can share a pool.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Transport {
    pub is_grpc: bool,
    /// The pool's `tls`.
    pub tls: Option<Map>,
}

pub struct SharedPool {
    upstream: Upstream,
    transport: Transport,
    /// How often each set of timeouts and retries has been asked for.
    uses: BTreeMap<AttemptLimits, usize>,
    /// The timeouts and retries that a subrequest needs the pool to have.
    required: Option<AttemptLimits>,
    /// The statuses that every location counts against a backend; `None` before the first location.
    failing_statuses: Option<Vec<u64>>,
}

impl SharedPool {
    pub fn new(upstream: &Upstream, transport: Transport) -> Self {
        let upstream = upstream.clone();
        Self { upstream, transport, uses: BTreeMap::new(), required: None, failing_statuses: None }
    }

    /// Whether the pool itself can still be given these timeouts and retries.
    pub fn can_have(&self, limits: &AttemptLimits) -> bool {
        self.required.as_ref().is_none_or(|required| required == limits)
    }

    /// Notes that the `proxy_pass` or `grpc_pass` in `pass` leads here.
    pub fn add_location(&mut self, pass: &Directive, limits: AttemptLimits, is_subrequest: bool) {
        let own = limits.failing_statuses();
        let shared = self.failing_statuses.get_or_insert_with(|| own.clone());
        if *shared != own && !self.upstream.passive_health.is_empty() {
            let text = "shares its pool with a location that retries other statuses, so only those that \
                        both retry count against a backend";
            pass.remark(Loss::Changed, text);
        }
        shared.retain(|status| own.contains(status));
        if is_subrequest {
            self.required = Some(limits.clone());
        }
        *self.uses.entry(limits).or_default() += 1;
    }

    /// The pool's own timeouts and retries: a subrequest's, or else the commonest. Among equally common
    /// ones, the shortest timeouts win, so that a slow endpoint is the exception.
    pub fn limits(&self) -> Option<&AttemptLimits> {
        let commonest = self.uses.iter().min_by_key(|(_, count)| Reverse(**count));
        self.required.as_ref().or(commonest.map(|(limits, _)| limits))
    }

    pub fn into_yaml(self) -> Map {
        let limits = self.limits().map(|limits| limits.for_pool(self.upstream.idle_ms));
        let Self { upstream, transport: Transport { is_grpc, tls }, failing_statuses, .. } = self;
        let needs_plain_check = (is_grpc || tls.is_some()).then_some(true);
        let passive = Some(upstream.passive_health).filter(|passive| !passive.is_empty());
        let pool = (upstream.settings)
            .with("passive_health", passive.map(|own| own.with("statuses", failing_statuses)))
            .with("health_check", upstream.health_check.map(|c| c.with("plain", needs_plain_check)))
            .and(limits.unwrap_or_default())
            .with("keepalive", (!upstream.keeps_alive && !is_grpc).then_some(false))
            .with("protocol", is_grpc.then_some("http2"));
        match tls {
            Some(tls) => pool.always("tls", tls),
            None => pool,
        }
    }
}
