//! `rate_limit` and `concurrency_limit`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::error::{ConfigError, shorten};
use crate::route::RouteConfig;
use crate::values::Name;
use crate::values::forms::Within;
use crate::values::shapes::{TextOrMap, Verbatim};
use crate::values::template::{Marked, Part, Template, Variable};

/// The most limits of one kind in a route. Each costs every request a lock.
pub const MAX_LIMITS: usize = 16;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct RateLimit {
    /// Requests a second; 0.5 is one in two seconds.
    #[serde(deserialize_with = "rate")]
    #[schemars(range(min = 0.001, max = 1_000_000))]
    pub per_second: f64,
    /// How many may come at once. Default: a second's worth.
    #[serde(default, with = "Within::<1, 1_000_000>")]
    burst: Option<u32>,
    /// A template, each of whose values has a count of its own. Default: the client's address.
    #[serde(default)]
    pub key: LimitKey,
    /// Rate limits with the same group share their counts, and need the same `per_second`.
    pub group: Option<Name>,
    /// Count together with the other gateways, in `server.store`.
    #[serde(default)]
    pub shared: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct ConcurrencyLimit {
    /// How many requests may be under way at once.
    #[serde(with = "Within::<1, 1_000_000>")]
    pub max: u32,
    /// A template, each of whose values has a count of its own. Default: the client's address.
    #[serde(default)]
    pub key: LimitKey,
    /// Concurrency limits with the same group share their counts.
    pub group: Option<Name>,
}

/// What a limit counts requests by. It is always a template, and so needs no `template:`.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "TextOrMap<String, Marked>", example = &"{header:x-api-key}")]
pub struct LimitKey(pub Template);

impl RateLimit {
    pub fn burst(&self) -> u32 {
        self.burst.unwrap_or(self.per_second.ceil() as u32)
    }
}

impl LimitKey {
    /// Whether the key is known only after the guards, so that its limit must run after them.
    pub fn needs_guards(&self) -> bool {
        self.0.variables().any(Variable::is_learnt_by_guard)
    }

    /// A variable without its braces would put all clients under one count, so it is an error.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.starts_with('$') {
            return Err(format!(
                "`{}` is no variable here; write one in braces, as in \"{{client_ip}}\" or \"{{header:NAME}}\"",
                shorten(text)
            ));
        }
        if Variable::parse(text).is_ok_and(|variable| !matches!(variable, Variable::Group(_)))
            && !text.contains('{')
        {
            return Err(format!(
                "needs braces around its variable; write \"{{{}}}\"",
                shorten(text)
            ));
        }
        Template::parse(text).map(Self)
    }
}

impl Default for LimitKey {
    fn default() -> Self {
        Self(Template(vec![Part::Variable { variable: Variable::ClientIp, is_raw: false }]))
    }
}

impl<'de> Deserialize<'de> for LimitKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Without quotes, `{client_ip}` is a mapping too.
        let text =
            match TextOrMap::<_, BTreeMap<String, Option<Verbatim>>>::deserialize(deserializer)? {
                TextOrMap::Text(text) => Some(text),
                TextOrMap::Map(map) => map
                    .into_iter()
                    .try_fold(None, |_, (key, text)| {
                        key.eq_ignore_ascii_case("template").then_some(text)
                    })
                    .flatten(),
            };
        let text = text.ok_or_else(|| {
            D::Error::custom("needs quotes around its braces, as in \"{header:x-api-key}\"")
        })?;
        Self::parse(text.0.trim()).map_err(D::Error::custom)
    }
}

fn rate<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    match f64::deserialize(deserializer)? {
        rate @ 0.001..=1e6 => Ok(rate),
        other => Err(D::Error::custom(format!(
            "expected a number from 0.001 to 1000000, found {other:?}"
        ))),
    }
}

impl RouteConfig {
    pub fn rate_limits(&self) -> &[RateLimit] {
        self.rate_limit.as_deref().unwrap_or_default()
    }

    pub fn concurrency_limits(&self) -> &[ConcurrencyLimit] {
        self.concurrency_limit.as_deref().unwrap_or_default()
    }

    #[inline]
    pub fn has_limits(&self) -> bool {
        !self.rate_limits().is_empty() || !self.concurrency_limits().is_empty()
    }

    pub(crate) fn check_store(&self, has_store: bool) -> Result<(), ConfigError> {
        if !has_store && self.rate_limits().iter().any(|limit| limit.shared) {
            let message = "is `shared`, so add `server.store`, as in `{url: \"redis://HOST\"}`";
            return Err(ConfigError::new(message).under("rate_limit"));
        }
        Ok(())
    }

    pub(super) fn check_limits(&self) -> Result<(), ConfigError> {
        check_list(self.rate_limits().iter().map(|limit| &limit.group))
            .map_err(|error| error.under("rate_limit"))?;
        check_list(self.concurrency_limits().iter().map(|limit| &limit.group))
            .map_err(|error| error.under("concurrency_limit"))
    }
}

/// Checks one list of limits, given the group of each.
fn check_list<'a>(
    groups: impl ExactSizeIterator<Item = &'a Option<Name>>,
) -> Result<(), ConfigError> {
    if groups.len() > MAX_LIMITS {
        return Err(ConfigError::new(format!("exceeds the limit of {MAX_LIMITS} items")));
    }
    let mut seen = HashSet::new();
    match groups.flatten().find(|&group| !seen.insert(group)) {
        Some(group) => Err(ConfigError::new(format!(
            "has the group `{}` twice; give each limit a group of its own",
            group.0
        ))),
        None => Ok(()),
    }
}

/// Checks that each group has one rate and one place for its counts.
pub(crate) fn check_groups(routes: &[Arc<RouteConfig>]) -> Result<(), (&RouteConfig, ConfigError)> {
    let mut first_uses = HashMap::new();
    for route in routes.iter().map(Arc::as_ref) {
        for RateLimit { per_second, group, shared, .. } in route.rate_limits() {
            let Some(group) = group else { continue };
            let (first, rate, is_shared) =
                *first_uses.entry(group).or_insert((route, per_second, shared));
            if rate != per_second {
                let message = format!(
                    "the group `{}` has `per_second: {rate}` in {}; use the same rate, or another group",
                    group.0,
                    first.position()
                );
                return Err((route, ConfigError::new(message).under("rate_limit")));
            }
            if is_shared != shared {
                let message = format!(
                    "the group `{}` has `shared: {is_shared}` in {}; use the same, or another group",
                    group.0,
                    first.position()
                );
                return Err((route, ConfigError::new(message).under("rate_limit")));
            }
        }
    }
    Ok(())
}

/// As `evenkeel explain` shows it.
impl fmt::Display for RateLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} a second, in bursts of {},", self.per_second, self.burst())?;
        write_counting(f, &self.key, self.group.as_ref())?;
        f.write_str(if self.shared { ", over all gateways" } else { "" })
    }
}

/// As `evenkeel explain` shows it.
impl fmt::Display for ConcurrencyLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at once", self.max)?;
        write_counting(f, &self.key, self.group.as_ref())
    }
}

fn write_counting(f: &mut fmt::Formatter<'_>, key: &LimitKey, group: Option<&Name>) -> fmt::Result {
    write!(f, " by {}", key.0)?;
    group.map_or(Ok(()), |group| write!(f, ", shared by the group {}", group.0))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::Config;

    #[test]
    fn a_mistake_in_a_limit_is_named() {
        let many = format!("rate_limit: [{}]", "{per_second: 1},".repeat(17));
        for (keys, expected) in [
            ("rate_limit: {per_second: 2, group: api}", "`per_second: 1` in routes[0]"),
            ("concurrency_limit: [{max: 1, group: a}, {max: 2, group: a}]", "group `a` twice"),
            ("concurrency_limit: {max: 0}", "max: expected a number from 1"),
            ("concurrency_limit: {max: 1, key: 'header:x-a'}", r#"write "{header:x-a}""#),
            ("concurrency_limit: {max: 1, key: $remote_addr}", "write one in braces"),
            ("concurrency_limit: {max: 1, key: '{tenant}'}", "unknown variable `tenant`"),
            ("rate_limit: {per_second: 1, key: '{auth:x-a}'}", "needs the route's `auth`"),
            ("concurrency_limit: {max: 1, key: {client_ip}}", "needs quotes"),
            ("concurrency_limit: {max: 1, key: {template: '{tenant}'}}", "unknown variable"),
            ("rate_limit: {per_second: 1, shared: true}", "add `server.store`"),
            ("rate_limit: ", "has no value"),
            (&many, "limit of 16"),
        ] {
            let file = format!(
                "listeners: [{{address: '127.0.0.1:0'}}]\nroutes:
  - {{path: /a, respond: {{}}, rate_limit: {{per_second: 1, group: api}}}}
  - {{respond: {{}}, {keys}}}"
            );
            let error = Config::parse(file.as_bytes(), Path::new("")).unwrap_err().to_string();
            assert!(error.starts_with("line 4: routes[1].") && error.contains(expected), "{error}");
        }
    }
}
