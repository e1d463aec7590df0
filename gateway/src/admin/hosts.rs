//! Which hosts a request to the admin or metrics listener may be addressed to.
//!
//! A web page can point its own DNS name at 127.0.0.1, and then read a listener on loopback through its
//! visitor's browser. Such a request still carries the page's name.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use evenkeel_config::{AdminHost, Config};
use http::StatusCode;
use http::header::HOST;
use http::uri::Authority;

use super::api::ApiError;
use super::state::Admin;

#[derive(Clone, Copy)]
pub(super) enum Listener {
    Admin,
    Metrics,
}

impl Listener {
    /// The key that lists its hosts, and the list.
    fn hosts(self, config: &Config) -> (&'static str, &[AdminHost]) {
        match self {
            Self::Admin => ("admin.hosts", config.admin.as_ref().map_or(&[], |admin| &admin.hosts)),
            Self::Metrics => ("metrics.hosts", &config.metrics.hosts),
        }
    }
}

pub(super) async fn guard(
    State((admin, listener, is_on_loopback)): State<(Arc<Admin>, Listener, bool)>,
    request: Request,
    next: Next,
) -> Response {
    let config = admin.shared.generation().config.clone();
    let (key, listed) = listener.hosts(&config);
    let is_restricted = is_on_loopback || !listed.is_empty();
    if is_restricted && !is_addressed_to(&request, listed) {
        let why =
            format!("address the request to localhost or a loopback IP, or add its host to {key}");
        return ApiError(StatusCode::FORBIDDEN, why).into_response();
    }
    next.run(request).await
}

/// A request with no host at all passes. Simple probes send those, and no browser does.
fn is_addressed_to(request: &Request, listed: &[AdminHost]) -> bool {
    let fields =
        request.headers().get_all(HOST).iter().map(|value| value.to_str().unwrap_or_default());
    let mut named = fields.chain(request.uri().authority().map(Authority::as_str));
    named.all(|text| host_of(text).is_some_and(|host| host.is_loopback() || listed.contains(&host)))
}

/// The host in the value of a `Host` field.
pub(super) fn host_of(authority: &str) -> Option<AdminHost> {
    AdminHost::parse(authority.parse::<Authority>().ok()?.host()).ok()
}
