//! The routes in force, and where each leads.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use evenkeel_config::{Config, HostPattern, Redirect, RouteConfig};
use evenkeel_pool::{Handle, Pool, Shared, Snapshot};
use tokio::time::Instant;

use crate::client::Client;
use crate::message::{Fields, RequestHead, decimal};
use crate::path;
use crate::rate_limit::RateLimiter;
use crate::refusal::Refusal;
use crate::reply::Reply;
use crate::routes::{Routes, without_port};

pub struct Router {
    pub config: Arc<Config>,
    plain: Routes<Arc<Shared<Route>>>,
    /// Without the routes that only redirect to HTTPS, which would loop.
    secure: Routes<Arc<Shared<Route>>>,
    limiters: HashMap<(HostPattern, String, Option<String>), Arc<RateLimiter>>,
}

pub struct Route {
    pub config: RouteConfig,
    pub upstream: Option<Shared<Upstream>>,
    pub limiter: Option<Arc<RateLimiter>>,
}

impl Route {
    /// Counts the request against the rate limit, and gives the answer that it gets in place of a
    /// backend's, if any.
    pub(crate) fn admit(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        resolved_target: Option<&[u8]>,
        client: &Client,
        now: Instant,
    ) -> Result<(), Reply> {
        if let Some(Err(wait)) = self.limiter.as_ref().map(|limiter| limiter.admit(client.ip, now))
        {
            let (reply, seconds) = (Reply::from(Refusal::RateLimit), wait.as_secs_f64().ceil());
            return Err(reply.with("Retry-After", seconds.to_string().into()));
        }
        if let Some(redirect) =
            self.config.redirect.as_ref().filter(|r| r.to.is_some() || !client.is_secure)
        {
            let (authority, target) = path::destination(request).unwrap_or_default();
            let target = resolved_target.unwrap_or(&target);
            let origin = origin(redirect, authority).ok_or(Refusal::Host)?;
            // A request sent to HTTPS must find this route again.
            let stripped = redirect.to.as_ref().and_then(|_| self.rewritten(target));
            let location = [origin.as_bytes(), stripped.as_deref().unwrap_or(target)].concat();
            return Err(Reply::status(redirect.status).with("Location", location));
        }
        let length = request.fields.items("content-length").next().and_then(decimal);
        if length.is_some_and(|length| self.is_too_large(length)) {
            return Err(Refusal::BodyTooLarge.into());
        }
        Ok(())
    }

    pub fn is_too_large(&self, body_bytes: u64) -> bool {
        self.config.max_body_size != 0 && body_bytes > self.config.max_body_size
    }

    /// `None` if the target stays as it is.
    pub(crate) fn rewritten(&self, target: &[u8]) -> Option<Vec<u8>> {
        self.config
            .strip_prefix
            .then(|| path::strip_segments(target, self.config.path.matches('/').count()))
    }
}

fn origin(redirect: &Redirect, authority: &str) -> Option<String> {
    redirect.to.clone().or_else(|| {
        authority.parse::<http::uri::Authority>().ok()?;
        let port = redirect.port.filter(|&port| port != 443).map(|port| format!(":{port}"));
        Some(format!("https://{}{}", without_port(authority), port.unwrap_or_default()))
    })
}

pub struct Upstream {
    pub pool: Arc<Pool>,
    pinned: OnceLock<Arc<Snapshot>>,
}

impl Upstream {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self { pool, pinned: OnceLock::new() }
    }

    /// Keeps every request that has been or will be routed here to the pool's present backends.
    pub fn pin(&self) {
        self.pinned.get_or_init(|| self.pool.snapshot.load_full());
    }

    pub(crate) fn with_snapshot<T>(&self, read: impl FnOnce(&Snapshot) -> T) -> T {
        // In this order: a snapshot with the new sources is published only after the pin is set.
        let live = self.pool.snapshot.load();
        read(self.pinned.get().unwrap_or(&live))
    }
}

impl Router {
    /// An unchanged rate limit carries on from `previous`.
    pub fn new(
        config: Arc<Config>,
        upstreams: &HashMap<&str, Arc<Upstream>>,
        previous: Option<&Self>,
    ) -> Self {
        let (mut plain, mut secure, mut limiters) =
            (Routes::default(), Routes::default(), HashMap::new());
        // Redirects come last, to replace a pool's route for the same place among the plain ones.
        let (redirects, others): (Vec<_>, Vec<_>) =
            config.routes.iter().partition(|route| route.is_only_for_plain());
        for route in others.into_iter().chain(redirects) {
            let limiter = route.rate_limit.map(|settings| {
                let key = (route.host.clone(), route.path.clone(), route.pool.clone());
                let kept = previous
                    .and_then(|p| p.limiters.get(&key))
                    .filter(|kept| kept.settings == settings);
                let limiter = kept.cloned().unwrap_or_else(|| Arc::new(RateLimiter::new(settings)));
                limiters.insert(key, limiter.clone());
                limiter
            });
            let upstream = route.pool.as_deref().and_then(|pool| upstreams.get(pool)).cloned();
            let built =
                Route { config: route.clone(), upstream: upstream.map(Shared::from), limiter };
            let built = Arc::new(Shared::from(Arc::new(built)));
            let prefix = path::canonical(route.path.as_bytes());
            if !route.is_only_for_plain() {
                secure.insert(&route.host, &prefix, built.clone());
            }
            plain.insert(&route.host, &prefix, built);
        }
        Self { config, plain, secure, limiters }
    }

    /// `target` is the path and query as the client sent them. It is served only in a form that no
    /// backend could read as leaving the route: as it is, or else resolved, and then that is returned.
    pub fn find(
        &self,
        is_secure: bool,
        authority: &str,
        target: &[u8],
    ) -> Result<(Handle<Route>, Option<Vec<u8>>), Refusal> {
        let routes = if is_secure { &self.secure } else { &self.plain };
        let path = path::canonical(path::without_query(target));
        if path::has_one_reading(&path) {
            return Ok((routes.find(authority, &path).ok_or(Refusal::NoRoute)?.handle(), None));
        }
        if path.contains("%00") {
            return Err(Refusal::Target);
        }
        let find = |path: &str| routes.find(authority, path);
        let as_sent = sole_route(target, find);
        if let Ok(route) = as_sent {
            return Ok((route.handle(), None));
        }
        let resolved = path::resolved(target).ok_or(Refusal::AmbiguousPath)?;
        let route = if resolved == target { as_sent } else { sole_route(&resolved, find) };
        Ok((route?.handle(), Some(resolved)))
    }
}

/// The route of `target`, if every reading has that one and none climbs out of a stripped prefix.
fn sole_route<'a>(
    target: &[u8],
    find: impl Fn(&str) -> Option<&'a Arc<Shared<Route>>>,
) -> Result<&'a Shared<Route>, Refusal> {
    let path = path::canonical(path::without_query(target));
    let route = find(&path).ok_or(Refusal::NoRoute)?;
    // A route's own path may hold `%2F`, `;` or `//`. Without them it leads nowhere, which is safe.
    let stays = |reading: String| {
        find(&reading).map_or(!path.contains(".."), |other| Arc::ptr_eq(route, other))
    };
    let stays_inside = |stripped: Vec<u8>| {
        let stripped = path::canonical(path::without_query(&stripped));
        path::readings(&stripped).all(|reading| reading.is_some())
    };
    let is_sole = path::readings(&path).all(|reading| reading.is_some_and(stays))
        && route.rewritten(target).is_none_or(stays_inside);
    is_sole.then_some(&**route).ok_or(Refusal::AmbiguousPath)
}
