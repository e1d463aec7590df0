//! `basic_auth` (RFC 7617).

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use evenkeel_config::Variable;

use crate::message::Fields;
use crate::refusal::Refusal;
use crate::reply::Reply;
use crate::route_match::RouteMatch;
use crate::services::Services;

pub async fn check(
    guard: &mut RouteMatch,
    fields: &(impl Fields + ?Sized),
    services: &impl Services,
) -> Result<(), Reply> {
    let Some(basic) = &guard.config.basic_auth else { return Ok(()) };
    let challenge = || {
        let value = format!("Basic realm=\"{}\"", basic.realm);
        Reply::from(Refusal::BasicAuth).with("WWW-Authenticate", value)
    };
    let credentials = credentials(fields).ok_or_else(challenge)?;
    let (name, password) = credentials.split_once(':').ok_or_else(challenge)?;
    if !basic.users.remembers(name, password) {
        let is_busy = || Reply::status(503).because(Refusal::AuthFailed).with("Retry-After", "1");
        let verdict = services.verify(basic.users.clone(), name, password).await;
        verdict.ok_or_else(is_busy)?.then_some(()).ok_or_else(challenge)?;
    }
    guard.learn(|variable| (*variable == Variable::User).then(|| name.into()));
    Ok(())
}

/// With a second `Authorization` line, a backend might believe the one that was not checked.
fn credentials(fields: &(impl Fields + ?Sized)) -> Option<String> {
    let mut lines = fields.values_of("authorization");
    let (scheme, encoded) = lines.next().filter(|_| lines.next().is_none())?.split_at_checked(6)?;
    let decoded = BASE64_STANDARD.decode(encoded.trim_ascii()).ok()?;
    String::from_utf8(decoded).ok().filter(|_| scheme.eq_ignore_ascii_case(b"basic "))
}
