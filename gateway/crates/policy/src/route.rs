//! One route, and what its action does with a request.

use std::sync::Arc;

use evenkeel_config::{Action, Redirect, RouteConfig};
use evenkeel_pool::ShardedArc;
use tokio::time::Instant;

use crate::client::Client;
use crate::message::{Fields, RequestHead, decimal};
use crate::path;
use crate::pool_ref::PoolRef;
use crate::rate_limit::RateLimiter;
use crate::refusal::Refusal;
use crate::reply::Reply;
use crate::route_table::without_port;

pub struct Route {
    pub config: RouteConfig,
    pub pool_ref: Option<ShardedArc<PoolRef>>,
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
        if let Some(Err(wait)) = self.limiter.as_ref().map(|limiter| limiter.check(client.ip, now))
        {
            let (reply, seconds) = (Reply::from(Refusal::RateLimit), wait.as_secs_f64().ceil());
            return Err(reply.with("Retry-After", seconds.to_string().into()));
        }
        match &self.config.action {
            Action::Redirect(redirect) => Err(self.redirect(redirect, request, resolved_target)),
            Action::Proxy { https_redirect: Some(redirect), .. } if !client.is_secure => {
                Err(self.redirect(redirect, request, resolved_target))
            }
            Action::Proxy { .. } => {
                let length = request.fields.items("content-length").next().and_then(decimal);
                if length.is_some_and(|length| self.is_too_large(length)) {
                    return Err(Refusal::BodyTooLarge.into());
                }
                Ok(())
            }
        }
    }

    fn redirect(
        &self,
        redirect: &Redirect,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        resolved_target: Option<&[u8]>,
    ) -> Reply {
        let (authority, target) = path::destination(request).unwrap_or_default();
        let target = resolved_target.unwrap_or(&target);
        let Some(origin) = origin(redirect, authority) else { return Refusal::Host.into() };
        // A request sent to HTTPS must find this route again.
        let stripped = redirect.to.as_ref().and_then(|_| self.rewritten(target));
        let location = [origin.as_bytes(), stripped.as_deref().unwrap_or(target)].concat();
        Reply::status(redirect.status).with("Location", location)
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
