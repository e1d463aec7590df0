//! From a routed request to its attempts, or to the gateway's own answer.
//!
//! The order is: rate limit, redirect to HTTPS, `allow` and `deny`, `basic_auth`, `auth`, `rewrite`,
//! `files`, and then the action.

use evenkeel_config::{Action, Redirect, To};
use tokio::time::Instant;

use crate::attempts::Attempts;
use crate::client::DownstreamPeer;
use crate::message::{Fields, RequestHead, decimal};
use crate::refusal::Refusal;
use crate::render::Place;
use crate::reply::Reply;
use crate::request::RequestState;
use crate::route::Route;
use crate::route_table::without_port;
use crate::routing::Destination;
use crate::services::Services;
use crate::{auth, basic_auth, files, path, sticky};

#[allow(
    clippy::large_enum_variant,
    reason = "a box would cost each forwarded request an allocation"
)]
pub enum Admitted<Body> {
    Forward(Attempts),
    Reply(Reply),
    /// The head of a file's response, and its body.
    File(Reply, Body),
}

impl RequestState {
    /// For a request that the fast path may take. A route that needs [`Services`] refuses it.
    #[inline]
    pub fn admit(
        &mut self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        destination: Destination,
        now: Instant,
    ) -> Result<Attempts, Reply> {
        let admit = || {
            let config = &self.check_client(request, now)?.config;
            if config.auth.is_some() || config.basic_auth.is_some() || config.files.is_some() {
                return Err(Refusal::AuthFailed.into());
            }
            self.rewrite(request)?;
            self.act(request, destination, now)
        };
        admit().map_err(|reply| self.answer(reply))
    }

    /// For any request.
    pub async fn admit_with<S: Services>(
        &mut self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        destination: Destination,
        services: &S,
    ) -> Admitted<S::Body> {
        let admit = async {
            let route = self.check_client(request, self.started)?;
            let (has_auth, has_files) = (route.config.auth.is_some(), route.config.files.is_some());
            // Boxed, so that other requests do not carry their state.
            if let Some(guard) =
                self.routed.route.as_mut().filter(|r| r.config.basic_auth.is_some())
            {
                Box::pin(basic_auth::check(guard, request.fields, services)).await?;
            }
            if has_auth {
                Box::pin(auth::check(self, request, peer, services)).await?;
            }
            let routed_by = has_files.then(|| self.target(request));
            self.rewrite(request)?;
            if let Some(routed_by) = routed_by {
                let pool = self.pool.take();
                let target = self.target(request);
                if let Some((reply, body)) =
                    Box::pin(files::serve(&self.routed, request, &routed_by, &target, services))
                        .await?
                {
                    return Ok(Admitted::File(reply, body));
                }
                self.pool = pool;
            }
            let now = if has_auth || has_files { Instant::now() } else { self.started };
            self.act(request, destination, now).map(Admitted::Forward)
        };
        admit.await.unwrap_or_else(|reply| Admitted::Reply(self.answer(reply)))
    }

    #[cold]
    pub(crate) fn answer(&mut self, reply: Reply) -> Reply {
        self.refusal = reply.refusal;
        self.cause = self.cause.take().or(reply.refusal.map(|refusal| refusal.text().into()));
        reply.finish(&self.routed)
    }

    /// Counts the request against the rate limit.
    #[inline]
    pub(crate) fn check_client(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        now: Instant,
    ) -> Result<&Route, Reply> {
        let route = self.routed.route.as_deref().filter(|_| self.refusal.is_none());
        let (route, client) =
            (route.ok_or(self.refusal.unwrap_or(Refusal::NoRoute))?, &self.routed.client);
        if let Some(Err(wait)) =
            route.state.limiter.as_ref().map(|limiter| limiter.check(client.ip, now))
        {
            let seconds = wait.as_secs_f64().ceil().to_string();
            return Err(Reply::from(Refusal::RateLimit).with("Retry-After", seconds));
        }
        if let Some(redirect) = route.config.https_redirect.as_ref().filter(|_| !client.is_secure) {
            return Err(self.redirect(route, redirect, request));
        }
        let is_allowed = route.config.allow.as_ref().is_none_or(|allow| allow.contains(client.ip));
        if !is_allowed || route.config.deny.contains(client.ip) {
            return Err(Refusal::AddressDenied.into());
        }
        Ok(route)
    }

    /// The path and query as they stand now, but for `strip_prefix`.
    pub(crate) fn target(&self, request: &RequestHead<'_, impl Fields + ?Sized>) -> Vec<u8> {
        self.routed
            .target
            .clone()
            .unwrap_or_else(|| path::destination(request).unwrap_or_default().1.into())
    }

    #[inline]
    pub(crate) fn rewrite(
        &mut self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
    ) -> Result<(), Refusal> {
        let Some(route) =
            self.routed.route.as_deref().filter(|route| route.config.rewrite.is_some())
        else {
            return Ok(());
        };
        // A request sent to HTTPS must find this route again.
        if !route.config.action.is_only_for_plain() {
            let rewritten = route.rewritten(&self.target(request), self.routed.variables());
            // A URL parser takes what follows `/\` for a host. So it does after `//`, but the path was
            // resolved, so that is the rewrite's own doing, and nginx sends it too.
            let is_safe = |new: &Vec<u8>| !path::may_climb(new) && !new.starts_with(b"/\\");
            self.routed.target = Some(rewritten.filter(is_safe).ok_or(Refusal::AmbiguousPath)?);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn act(
        &mut self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        mut destination: Destination,
        now: Instant,
    ) -> Result<Attempts, Reply> {
        let route = self.routed.route.as_deref().ok_or(Refusal::NoRoute)?;
        match &route.config.action {
            Action::Redirect(redirect) => return Err(self.redirect(route, redirect, request)),
            Action::Respond(page) => return Err(Reply::of_page(page, &self.routed)),
            Action::Proxy(_) => {}
        }
        let length = request.fields.items("content-length").next().and_then(decimal);
        if length.is_some_and(|length| route.is_too_large(length)) {
            return Err(Refusal::BodyTooLarge.into());
        }
        let index = if route.pools.len() > 1 {
            choose_pool(route, &destination, request.fields)
        } else {
            0
        };
        let pool_ref = route.pools.get(index).ok_or(Refusal::NoRoute)?.local_ref();
        let config = destination.pools.swap_remove(index);
        let mut attempts = Attempts::new(pool_ref, config, request, self.routed.client.ip, now);
        (attempts.affinity, attempts.history) =
            (destination.affinity, self.logged.as_ref().map(|_| Vec::new()));
        self.pool = Some(index);
        Ok(attempts)
    }

    fn redirect(
        &self,
        route: &Route,
        redirect: &Redirect,
        request: &RequestHead<'_, impl Fields + ?Sized>,
    ) -> Reply {
        let (authority, target) =
            (path::destination(request).unwrap_or_default().0, self.target(request));
        let location = match (&redirect.location, &redirect.to) {
            (Some(location), _) => self.routed.variables().render(location, Place::Url).into(),
            (_, Some(To::Origin(origin))) => {
                [origin.as_bytes(), &route.stripped(&target).unwrap_or(target)].concat()
            }
            _ if authority.parse::<http::uri::Authority>().is_err() => return Refusal::Host.into(),
            _ => {
                let port = redirect.port.filter(|&port| port != 443).map(|port| format!(":{port}"));
                let origin =
                    format!("https://{}{}", without_port(authority), port.unwrap_or_default());
                [origin.into(), target].concat()
            }
        };
        Reply::status(redirect.status).with("Location", location)
    }
}

/// A client that is bound to a backend stays in that one's pool, unless the pool's share is 0. It then uses
/// up no turn, so the shares are exact among the others.
fn choose_pool(route: &Route, destination: &Destination, fields: &(impl Fields + ?Sized)) -> usize {
    let pools = route.pools.iter().zip(&destination.pools).zip(route.config.action.pools());
    let mut is_bound = pools.map(|((pool_ref, config), (name, share))| {
        let by_connection = || destination.affinity.as_ref()?.backend_in(name);
        let by_cookie = || sticky::backend(config.sticky.as_ref()?, pool_ref, fields);
        *share > 0 && by_connection().or_else(by_cookie).is_some()
    });
    is_bound.position(|is_bound| is_bound).unwrap_or_else(|| route.next_pool())
}
