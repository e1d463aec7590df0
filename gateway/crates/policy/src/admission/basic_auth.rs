//! `basic_auth` (RFC 7617).

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use evenkeel_config::Variable;

use crate::admission::services::{Services, SignIn};
use crate::edits::reply::Reply;
use crate::protocol::message::Fields;
use crate::protocol::refusal::Refusal;
use crate::routing::route_match::RouteMatch;

/// Runs the `basic_auth` of one of the request's guards, if that has one.
pub async fn check(
    guard: &mut RouteMatch,
    fields: &(impl Fields + ?Sized),
    services: &impl Services,
) -> Result<(), Reply> {
    let Some(basic) = &guard.config.basic_auth else { return Ok(()) };
    let credentials = credentials(fields);
    let credentials = credentials.as_deref().and_then(|text| text.split_once(':'));
    match services.sign_in(&basic.users, credentials).await {
        SignIn::Passed(name) => {
            guard.learn(|variable| (*variable == Variable::User).then(|| name.as_str().into()));
            Ok(())
        }
        SignIn::Refused => {
            let challenge = format!("Basic realm=\"{}\"", basic.realm);
            Err(Reply::from(Refusal::BasicAuth).with("WWW-Authenticate", challenge))
        }
        SignIn::Busy => {
            Err(Reply::status(503).because(Refusal::AuthFailed).with("Retry-After", "1"))
        }
    }
}

/// With a second `Authorization` line, a backend might believe the one that was not checked.
fn credentials(fields: &(impl Fields + ?Sized)) -> Option<String> {
    let mut lines = fields.values_of("authorization");
    let (scheme, encoded) = lines.next().filter(|_| lines.next().is_none())?.split_at_checked(6)?;
    let decoded = BASE64_STANDARD.decode(encoded.trim_ascii()).ok()?;
    String::from_utf8(decoded).ok().filter(|_| scheme.eq_ignore_ascii_case(b"basic "))
}
