//! From a routed request to its attempts, or to the gateway's own answer.
//!
//! The order is: a CORS preflight, limits, redirect to HTTPS, `allow` and `deny`, `basic_auth`, `jwt`, `auth`, the limits
//! whose keys those have given, `rewrite`, `files`, and then the action.

use evenkeel_config::{Action, Redirect, To, Variable};
use smallvec::smallvec;
use tokio::time::Instant;

use crate::admission::auth;
use crate::admission::basic_auth;
use crate::admission::files;
use crate::admission::jwt;
use crate::admission::services::Services;
use crate::edits::reply::Reply;
use crate::forward::attempts::Attempts;
use crate::forward::failover::Failover;
use crate::forward::sticky;
use crate::protocol::message::{Fields, RequestHead};
use crate::protocol::path;
use crate::protocol::refusal::Refusal;
use crate::request::RequestState;
use crate::routing::client::DownstreamPeer;
use crate::routing::decision::PoolChoices;
use crate::routing::identity;
use crate::routing::loose_path::LoosePath;
use crate::routing::render::{Place, render};
use crate::routing::route::Route;
use crate::routing::route_table::without_port;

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
    /// Runs the request's guards, and decides what answers it. Every request is admitted here, and so is the
    /// one that `explain` describes.
    ///
    /// The future is ready at its first poll unless the request [may wait for a guard](Self::may_wait_for_guard)
    /// or [for the store](Self::may_wait_for_store), or [open a file](Self::may_open_file).
    #[inline]
    pub async fn admit<S: Services>(
        &mut self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        destination: PoolChoices,
        services: &S,
    ) -> Admitted<S::Body> {
        let admit = async {
            if let Some(verdict) = self.routed.preflight() {
                return Err(self.answer_preflight(verdict));
            }
            let has_limits = self.has_limits();
            let has_shared_limits = has_limits && self.may_wait_for_store();
            let mut payers = None;
            if has_shared_limits {
                payers = Some(Box::pin(self.charge_shared_limits_before_guards(services)).await?);
            } else if has_limits {
                self.charge_limits_before_guards(self.started)?;
            }
            let has_files = self.check_client(request)?.config.files.is_some();
            let has_auth = self.may_wait_for_guard();
            if has_auth {
                // Boxed, so that other requests do not carry its state.
                Box::pin(self.check_credentials(request, peer, services)).await?;
            }
            if has_limits {
                let now = if has_auth { Instant::now() } else { self.started };
                match payers {
                    Some(payers) => {
                        Box::pin(self.charge_shared_limits_after_guards(payers, now, services))
                            .await?
                    }
                    None => self.charge_limits_after_guards(now)?,
                }
            }
            let routed_by = has_files.then(|| self.resolved_target(request));
            self.rewrite(request)?;
            if let Some(routed_by) = routed_by {
                let pool = self.pool.take();
                let is_rewritten =
                    self.routed.route.as_ref().is_some_and(|own| own.config.rewrite.is_some());
                let target = if is_rewritten { self.target(request) } else { routed_by.clone() };
                if let Some((reply, body)) = Box::pin(files::serve(
                    &self.routed,
                    request,
                    &routed_by,
                    &target,
                    self.started,
                    services,
                ))
                .await?
                {
                    return Ok(Admitted::File(reply, body));
                }
                self.pool = pool;
            }
            let has_waited = has_auth || has_files || has_shared_limits;
            let now = if has_waited { Instant::now() } else { self.started };
            let mut attempts = self.act(request, peer, destination, now)?;
            if has_waited {
                attempts.refresh_settings();
            }
            if attempts.failover.is_some() {
                self.keep_head_for_failover(request, peer, &mut attempts);
            }
            Ok(Admitted::Forward(attempts))
        };
        admit.await.unwrap_or_else(|reply| Admitted::Reply(self.answer(reply)))
    }

    /// Runs the `basic_auth` of every route that guards the request, then each one's `jwt`, and then each
    /// one's `auth`.
    async fn check_credentials(
        &mut self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        services: &impl Services,
    ) -> Result<(), Reply> {
        for guard in self.routed.guards_mut() {
            basic_auth::check(guard, request.fields, services).await?;
        }
        jwt::check(self, request, services).await?;
        for index in 0..self.routed.guards().count() {
            auth::check(self, index, request, peer, services).await?;
        }
        self.pass_identity_on();
        Ok(())
    }

    /// Gives the backend the identity headers of the other routes whose guards the request has passed.
    fn pass_identity_on(&mut self) {
        for guard in &self.routed.guarding {
            for (name, template) in
                identity::fields_in(&guard.config, &guard.config.request_headers)
            {
                let value = guard.variables().render(template, Place::Header).trim_ascii().to_vec();
                if !value.is_empty()
                    && self.routed.route.iter().any(|own| own.has_identity_header(name))
                {
                    self.auth.get_or_insert_default().fields.push((name.into(), value));
                }
            }
        }
    }

    #[cold]
    fn answer(&mut self, reply: Reply) -> Reply {
        self.refusal = reply.refusal;
        self.cause = self.cause.take().or(reply.refusal.map(|refusal| refusal.text().into()));
        let grpc_status = reply.grpc_status().filter(|_| self.is_grpc_call);
        self.finish_reply(reply, grpc_status)
    }

    /// The reply's CORS fields are added as they are to any other.
    fn answer_preflight(&mut self, verdict: Result<(), &'static str>) -> Reply {
        self.cause = verdict.err().map(Into::into);
        verdict.map_or(Refusal::Cors.into(), |()| Reply::empty())
    }

    /// Runs the guards that need not wait.
    #[inline]
    pub(crate) fn check_client(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
    ) -> Result<&Route, Reply> {
        let route = self.routed.route.as_deref().filter(|_| self.refusal.is_none());
        let (route, client) =
            (route.ok_or(self.refusal.unwrap_or(Refusal::NoRoute))?, &self.routed.client);
        if let Some(redirect) = route.config.https_redirect.as_ref().filter(|_| !client.is_secure) {
            return Err(self.redirect(route, redirect, request));
        }
        if !self.routed.guards().all(|guard| guard.config.admits(client.ip)) {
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

    /// The path and query that the request was routed by, for those who judge it in the backend's place.
    pub(crate) fn resolved_target(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
    ) -> Vec<u8> {
        let target = self.target(request);
        path::resolved(&target).unwrap_or(target)
    }

    #[inline]
    fn rewrite(&mut self, request: &RequestHead<'_, impl Fields + ?Sized>) -> Result<(), Refusal> {
        let Some(route) =
            self.routed.route.as_deref().filter(|route| route.config.rewrite.is_some())
        else {
            return Ok(());
        };
        let rewritten = route.rewritten(&self.target(request), self.routed.variables());
        // A URL parser takes what follows `/\` for a host. So it does after `//`, but the path was
        // resolved, so that is the rewrite's own doing, and nginx sends it too.
        let is_safe = |new: &Vec<u8>| !LoosePath::of(new).climbs && !new.starts_with(b"/\\");
        self.routed.target = Some(rewritten.filter(is_safe).ok_or(Refusal::AmbiguousPath)?);
        Ok(())
    }

    #[inline]
    fn act(
        &mut self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        mut destination: PoolChoices,
        now: Instant,
    ) -> Result<Attempts, Reply> {
        let route = self.routed.route.as_deref().ok_or(Refusal::NoRoute)?;
        match &route.config.action {
            Action::Redirect(redirect) => return Err(self.redirect(route, redirect, request)),
            Action::Respond(page) => return Err(Reply::of_page(page, &self.routed)),
            Action::Proxy(_) => {}
        }
        let length = request.fields.content_length();
        if length.is_some_and(|length| self.routed.is_too_large(length)) {
            return Err(Refusal::BodyTooLarge.into());
        }
        let (index, observation) = if route.pools.len() > 1 {
            route.choose_pool(self.routed.client.ip, |pool| {
                is_bound(route, pool, &destination, request.fields)
            })
        } else {
            (0, None)
        };
        let pool_ref = route.pools.get(index).ok_or(Refusal::NoRoute)?.local_ref();
        let config = destination.pools.swap_remove(index);
        let split = self.routed.route.as_ref().filter(|route| route.fails_over());
        let failover = split.map(|route| {
            Box::new(Failover { route: route.route(), tried: smallvec![index], head: None })
        });
        let mut attempts =
            Attempts::new(pool_ref, config, request, self.routed.client.ends(peer), now);
        (attempts.affinity, attempts.history) =
            (destination.affinity, self.logged.as_ref().map(|_| Vec::new()));
        attempts.failover = failover;
        if let Some(own) = &self.routed.route
            && (own.config.timeouts.is_some() || own.config.retries.is_some())
        {
            attempts.use_limits_of(own.route(), now);
        }
        attempts.is_grpc_call = self.is_grpc_call;
        attempts.observation = observation;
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
            (Some(location), _) => {
                let changed =
                    route.stripped(&target).or(route.config.rewrite.as_ref().map(|_| target));
                let value_of = |variable: &Variable| match (variable, &changed) {
                    (Variable::Target, Some(changed)) => changed[..].into(),
                    _ => self.routed.variables().get(variable).into(),
                };
                render(location, Place::Url, value_of).into()
            }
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

/// Whether the client has a backend in the route's pool with this index, by its connection or its cookie.
fn is_bound(
    route: &Route,
    pool: usize,
    destination: &PoolChoices,
    fields: &(impl Fields + ?Sized),
) -> bool {
    let (pool_ref, config) = (&route.pools[pool], &destination.pools[pool]);
    let by_connection = || destination.affinity.as_ref()?.backend_in(&pool_ref.pool.name);
    let by_cookie = || sticky::backend(config.sticky.as_ref()?, pool_ref, fields);
    by_connection().or_else(by_cookie).is_some()
}
