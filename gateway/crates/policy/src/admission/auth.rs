//! `auth`: another service says whether a request may pass.

use evenkeel_config::{Auth, ErrorStatus, Variable, is_same_to_cgi};
use http::Method;

use crate::admission::services::Services;
use crate::admission::subrequest::{Subrequest, SubrequestResponse};
use crate::edits::reply::Reply;
use crate::edits::request_edits::AuthResult;
use crate::protocol::message::{Fields, OwnedFields, RequestHead, is_among};
use crate::protocol::path;
use crate::protocol::refusal::Refusal;
use crate::request::RequestState;
use crate::routing::client::DownstreamPeer;
use crate::routing::loose_path::LoosePath;
use crate::routing::render::Place;

/// The fields that describe the client's request. Services differ over where they look, so all the usual
/// ones are given.
const DESCRIPTION: [&str; 9] = [
    "X-Forwarded-For",
    "X-Real-IP",
    "X-Forwarded-Method",
    "X-Forwarded-Proto",
    "X-Forwarded-Host",
    "X-Forwarded-Uri",
    "X-Original-Method",
    "X-Original-URI",
    "X-Original-URL",
];
/// These fields are about the client's resource, and could turn a 200 into a 304 or 416.
const CONDITIONAL: [&str; 6] =
    ["if-match", "if-modified-since", "if-none-match", "if-range", "if-unmodified-since", "range"];
/// The fields of a refusal that tell the client what to do next.
const ADVICE: [&str; 2] = ["WWW-Authenticate", "Retry-After"];
/// The fields that a client needs to read a body safely. The service sees the client's `Accept-Encoding`, so
/// its body may be compressed.
const OF_BODY: [&str; 5] = [
    "Content-Type",
    "Content-Encoding",
    "Content-Language",
    "Content-Security-Policy",
    "X-Content-Type-Options",
];

/// Runs the `auth` of the route at `index` among the request's guards, if that has one.
///
/// Only a 2xx passes. A 401, 403, 429 or redirect goes to the client, and anything else is a failure.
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
    let (mut question, attempts) =
        state.subrequest(request, peer, pool_ref, Some(edits), |name| is_passed_on(name, auth));
    describe_original(&mut question, state, request, peer, auth);
    question.method = Method::GET;
    question.target = guard.variables().render(&auth.path.0, Place::Url).into();
    if LoosePath::could_climb(&question.target) {
        return Err(Refusal::AmbiguousPath.into());
    }
    let SubrequestResponse { status, fields: answer, body } =
        question.send(attempts, services).await.map_err(|failure| {
            state.cause = Some(format!("auth: {}", failure.text).into());
            failure.kind.refusal_by_guard()
        })?;
    state.auth.get_or_insert_default().add(auth, &answer);
    let guard = state.routed.guards_mut().nth(index).ok_or(Refusal::AuthFailed)?;
    guard.learn(|variable| match variable {
        Variable::Auth(name) => answer.joined(name.as_str(), ", ").map(Vec::from),
        _ => None,
    });
    let sign_in = auth.sign_in.as_ref().filter(|_| status == 401);
    let sign_in = sign_in.map(|url| guard.variables().render(url, Place::Url));
    let refusal = match (status, sign_in) {
        (200..=299, _) => return Ok(()),
        (401, Some(url)) if !url.is_empty() => Reply::status(302).with("Location", url),
        (401 | 403 | 429, _) => {
            let reply = with_fields(Reply::status(status), &answer, &ADVICE);
            let mut own = state.routed.route.iter();
            if body.is_empty()
                || !auth.copy_body
                || own.any(|own| own.config.error_pages.contains_key(&ErrorStatus(status)))
            {
                reply
            } else {
                with_fields(reply, &answer, &OF_BODY).with_body(body)
            }
        }
        (301..=303 | 307 | 308, _) if answer.value("location").is_some() => {
            with_fields(Reply::status(status), &answer, &["Location"])
        }
        _ => {
            state.cause = Some(format!("auth: the service answered {status}").into());
            return Err(Refusal::AuthFailed.into());
        }
    };
    Err(refusal.because(Refusal::AuthDenied))
}

/// Adds the lines of `answer` that have one of these names.
fn with_fields(mut reply: Reply, answer: &OwnedFields, names: &[&'static str]) -> Reply {
    for &name in names {
        reply = answer.values_of(name).fold(reply, |reply, value| reply.with(name, value));
    }
    reply
}

/// Whether the service gets a field that a backend would get. Not even a trusted proxy may describe the
/// request: the verdict must be on what this gateway will pass on.
fn is_passed_on(name: &str, auth: &Auth) -> bool {
    let described = match name.as_bytes() {
        // Most names are already spelled as here, and that comparison is the quicker.
        [b'x' | b'X', ..] if DESCRIPTION.contains(&name) => Some(name),
        [b'x' | b'X', ..] => DESCRIPTION.into_iter().find(|own| is_same_to_cgi(name, own)),
        _ => is_among(name, &["forwarded"]).then_some("forwarded"),
    };
    described.map_or_else(|| !is_among(name, &CONDITIONAL), |name| auth.request_headers.names(name))
}

/// Adds the fields of the [`DESCRIPTION`], but for those that `auth` edits itself.
fn describe_original(
    question: &mut Subrequest,
    state: &RequestState,
    request: &RequestHead<'_, impl Fields + ?Sized>,
    peer: &DownstreamPeer,
    auth: &Auth,
) {
    let authority = path::destination_bytes(request).unwrap_or_default().0;
    let uri = &state.resolved_target(request)[..];
    let method = request.method.as_str().as_bytes();
    let scheme = state.routed.client.scheme().as_bytes();
    // Services believe the first address of a chain, which is the one that a client can choose.
    let client = &*state.routed.client.ip_text(peer);
    let url = &[scheme, b"://", authority, uri].concat()[..];
    let values = [client, client, method, scheme, authority, uri, method, uri, url];
    for (name, value) in DESCRIPTION.into_iter().zip(values) {
        if !auth.request_headers.names(name) {
            question.fields.add(name, value);
        }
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
