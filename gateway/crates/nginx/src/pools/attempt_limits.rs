//! A location's timeouts and retry rules. A pool gets those that most of its locations have, and the route of
//! any other location gets the keys in which it differs.

use anyhow::Result;
use evenkeel_config::MAX_ATTEMPTS;

use super::upstream::Upstream;
use crate::model::target::Target;
use crate::parse::directive::Loss;
use crate::parse::scope::Scope;
use crate::parse::values::{self, time_to_yaml};
use crate::yaml::Map;

/// nginx's default for each timeout, which is also the gateway's for `read` and `write`.
const NGINX_TIMEOUT_MS: u64 = 60_000;
/// The gateway's defaults for `timeouts.tunnel` and `retries.attempts`.
const TUNNEL_MS: u64 = 3_600_000;
const ATTEMPTS: u64 = 3;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttemptLimits {
    read_ms: u64,
    write_ms: u64,
    connect_ms: u64,
    /// The statuses that are retried.
    statuses: Vec<u64>,
    /// `None` for the gateway's default.
    attempts: Option<u64>,
}

impl AttemptLimits {
    pub fn read(target: &Target<'_>, scope: &Scope<'_>, upstream: &Upstream) -> Result<Self> {
        let timeout = |suffix| match scope.one(&target.setting(suffix)) {
            Some(directive) => values::timeout(directive, directive.only()?),
            None => Ok(NGINX_TIMEOUT_MS),
        };
        let (attempts, statuses) = retries(target, scope, upstream)?;
        Ok(Self {
            read_ms: timeout("read_timeout")?,
            connect_ms: timeout("connect_timeout")?,
            write_ms: timeout("send_timeout")?,
            statuses,
            attempts,
        })
    }

    /// The statuses that count against a backend.
    pub fn failing_statuses(&self) -> Vec<u64> {
        self.statuses.iter().copied().filter(|status| !matches!(status, 403 | 404)).collect()
    }

    /// A pool's `timeouts` and `retries`, without the gateway's defaults.
    pub fn for_pool(&self, idle_ms: Option<u64>) -> Map {
        let unless_usual = |ms| (ms != NGINX_TIMEOUT_MS).then(|| time_to_yaml(ms));
        let timeouts = Map::default()
            .with("connect", time_to_yaml(self.connect_ms))
            .with("read", unless_usual(self.read_ms))
            .with("write", unless_usual(self.write_ms))
            .with("upstream_idle", idle_ms.map(time_to_yaml))
            .with("tunnel", (self.read_ms > TUNNEL_MS).then(|| time_to_yaml(self.read_ms)));
        let retries =
            Map::default().with("attempts", self.attempts).with("statuses", self.statuses.clone());
        Map::default().with("timeouts", timeouts).with("retries", retries)
    }

    /// A route's `timeouts` and `retries` with every key, so that they hold whatever its pool gets.
    pub fn for_route(&self) -> Map {
        let timeouts = Map::default()
            .with("connect", time_to_yaml(self.connect_ms))
            .with("read", time_to_yaml(self.read_ms))
            .with("write", time_to_yaml(self.write_ms))
            .with("tunnel", time_to_yaml(self.read_ms.max(TUNNEL_MS)));
        let retries = Map::default()
            .with("attempts", self.attempts.unwrap_or(ATTEMPTS))
            .always("statuses", self.statuses.clone());
        Map::default().with("timeouts", timeouts).with("retries", retries)
    }
}

/// The attempts, and the statuses to retry. Unless it is limited, nginx tries every server.
fn retries(
    target: &Target<'_>,
    scope: &Scope<'_>,
    upstream: &Upstream,
) -> Result<(Option<u64>, Vec<u64>)> {
    let mut statuses = Vec::new();
    let mut attempts = (upstream.size > 3).then_some(upstream.size);
    if let Some(tries) = scope.one(&target.setting("next_upstream_tries")) {
        let count = values::number(tries, tries.only()?)?;
        let count = values::clamped(tries, count, 0..=MAX_ATTEMPTS.into());
        attempts = Some(count).filter(|&count| count > 0).or(attempts);
    }
    if let Some(cases) = scope.one(&target.setting("next_upstream")) {
        let has = |word| cases.args.iter().any(|own| own == word);
        statuses.extend(
            cases.args.iter().filter_map(|word| word.strip_prefix("http_")?.parse::<u64>().ok()),
        );
        statuses.retain(|status| (400..600).contains(status) && !has("off"));
        if has("off") {
            attempts = Some(1);
        } else if !has("error") || !has("timeout") || has("non_idempotent") {
            cases.remark(
                Loss::Changed,
                "retries after errors and timeouts, and only where that is safe",
            );
        }
        if !statuses.is_empty() {
            cases.remark(Loss::Changed, "retries a status only within `retries.budget_percent`");
        }
    }
    Ok((attempts.map(|count| count.min(MAX_ATTEMPTS.into())), statuses))
}
