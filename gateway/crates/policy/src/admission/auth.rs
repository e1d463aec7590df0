//! `auth`: another service says whether a request may pass.

use evenkeel_config::{Auth, Variable, is_same_to_cgi};
use http::Method;

use crate::admission::services::Services;
use crate::admission::subrequest::Subrequest;
use crate::edits::reply::Reply;
use crate::edits::request_edits::AuthResult;
use crate::protocol::message::{Fields, OwnedFields, RequestHead, is_among};
use crate::protocol::path;
use crate::protocol::refusal::Refusal;
use crate::request::RequestState;
use crate::routing::client::DownstreamPeer;
use crate::routing::loose_path::LoosePath;
use crate::routing::render::Place;

/// Runs the `auth` of the route at `index` among the request's guards, if that has one.
///
/// Only a 2xx passes. A 401, 403 or redirect goes to the client, and anything else is a failure.
pub async fn check(
    state: &mut RequestState,
    index: usize,
    request: &RequestHead<'_, impl Fields + ?Sized>,
    peer: &DownstreamPeer,
    services: &impl Services,
) -> Result<(), Reply> {
    let route = state.routed.guards().nth(index).ok_or(Refusal::AuthFailed)?.route();
    let Some(auth) = route.config.auth.as_deref() else { return Ok(()) };
    // From here on, a client's own `copy_headers` are dropped.
    state.auth.get_or_insert_default();
    let guard = state.routed.guards().nth(index).ok_or(Refusal::AuthFailed)?;
    let pool_ref = route.auth_pool.as_ref().ok_or(Refusal::AuthFailed)?;
    let edits = (&auth.request_headers, guard.variables());
    let (mut question, attempts) = state.subrequest(request, peer, pool_ref, Some(edits));
    describe_original(&mut question, state, request, auth);
    question.method = Method::GET;
    question.target = guard.variables().render(&auth.path.0, Place::Url).into();
    if LoosePath::of(&question.target).climbs {
        return Err(Refusal::AmbiguousPath.into());
    }
    let (status, answer) = question.send(attempts, services).await.map_err(|failure| {
        state.cause = Some(format!("auth: {}", failure.text).into());
        failure.kind.refusal_by_guard()
    })?;
    state.auth.get_or_insert_default().add(auth, &answer);
    let guard = state.routed.guards_mut().nth(index).ok_or(Refusal::AuthFailed)?;
    guard.learn(|variable| match variable {
        Variable::Auth(name) => answer.joined(name.as_str(), ", ").map(Vec::from),
        _ => None,
    });
    let relayed = |name: &'static str| {
        answer.values_of(name).fold(Reply::status(status), |reply, value| reply.with(name, value))
    };
    let refusal = match (status, &auth.sign_in) {
        (200..=299, _) => return Ok(()),
        (401, Some(url)) => match guard.variables().render(url, Place::Url) {
            url if url.is_empty() => relayed("WWW-Authenticate"),
            url => Reply::status(302).with("Location", url),
        },
        (401, None) => relayed("WWW-Authenticate"),
        (403, _) => Reply::status(403),
        (301..=303 | 307 | 308, _) if answer.value("location").is_some() => relayed("Location"),
        _ => {
            state.cause = Some(format!("auth: the service answered {status}").into());
            return Err(Refusal::AuthFailed.into());
        }
    };
    Err(refusal.because(Refusal::AuthDenied))
}

/// Services differ over where they look for the client's request, so it is given in all the usual fields.
/// Not even a trusted proxy may supply them: the verdict must be on what this gateway will pass on.
fn describe_original(
    question: &mut Subrequest,
    state: &RequestState,
    request: &RequestHead<'_, impl Fields + ?Sized>,
    auth: &Auth,
) {
    let (authority, uri) = (
        path::destination(request).unwrap_or_default().0.as_bytes(),
        state.resolved_target(request),
    );
    let (method, scheme) =
        (request.method.as_str().as_bytes(), state.routed.client.scheme().as_bytes());
    // Services believe the first address of a chain, which is the one that a client can choose.
    let client = state.routed.client.ip.to_string();
    let original: [(&str, &[u8]); 9] = [
        ("X-Forwarded-For", client.as_bytes()),
        ("X-Real-IP", client.as_bytes()),
        ("X-Forwarded-Method", method),
        ("X-Forwarded-Proto", scheme),
        ("X-Forwarded-Host", authority),
        ("X-Forwarded-Uri", &uri),
        ("X-Original-Method", method),
        ("X-Original-URI", &uri),
        ("X-Original-URL", &[scheme, b"://", authority, &uri].concat()),
    ];
    // They are about the client's resource, and could turn a 200 into a 304 or 416.
    let conditional = [
        "if-match",
        "if-modified-since",
        "if-none-match",
        "if-range",
        "if-unmodified-since",
        "range",
    ];
    question.fields.retain(|(name, _)| !is_among(name, &conditional));
    if !auth.request_headers.names("forwarded") {
        question.fields.retain(|(name, _)| !is_among(name, &["forwarded"]));
    }
    for (name, value) in original.into_iter().filter(|(name, _)| !auth.request_headers.names(name))
    {
        question.fields.retain(|(own, _)| !is_same_to_cgi(own, name));
        question.fields.push((name.into(), value.into()));
    }
}

impl AuthResult {
    /// Keeps what `auth` copies from its service's answer, in place of what an earlier service gave.
    fn add(&mut self, auth: &Auth, answer: &OwnedFields) {
        for name in auth.copy_headers.iter().map(|name| &name.0) {
            self.fields.retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(name));
            self.fields.extend(answer.values_of(name).map(|value| (name.clone(), value.to_vec())));
        }
        if auth.copy_cookies {
            self.cookies.extend(answer.values_of("set-cookie").map(Vec::from));
        }
    }
}
