//! `jwt`: a request must carry a valid bearer token (RFC 6750).

use evenkeel_config::Variable;

use crate::admission::services::Services;
use crate::edits::reply::Reply;
use crate::protocol::cookies::name_and_value;
use crate::protocol::message::{Fields, RequestHead};
use crate::protocol::path;
use crate::protocol::refusal::Refusal;
use crate::request::RequestState;
use crate::tokens::fault::TokenFault;

/// RFC 6750 asks for at least one parameter after the scheme.
const CHALLENGE: &str = "Bearer realm=\"Restricted\"";

/// Runs the `jwt` of every route that guards the request, and gives each route the token's claims.
pub async fn check(
    state: &mut RequestState,
    request: &RequestHead<'_, impl Fields + ?Sized>,
    services: &impl Services,
) -> Result<(), Reply> {
    for guard in state.routed.guards_mut() {
        let Some(jwt) = guard.config.jwt.as_deref() else { continue };
        let source = guard.key_source.as_deref().ok_or(Refusal::AuthFailed)?;
        let verdict = services.verify_token(source, jwt, bearer_token(request)).await;
        let claims = verdict.map_err(|fault| {
            state.cause = Some(format!("jwt: {}", fault.text()).into());
            refusal(fault)
        })?;
        guard.learn(|variable| match variable {
            Variable::Claim(name) => claims.get(name).map(Vec::from),
            _ => None,
        });
    }
    Ok(())
}

/// With a second `Authorization` line, or an `access_token` in the query as well, a backend might believe
/// the token that was not checked.
fn bearer_token<'a>(
    request: &'a RequestHead<'_, impl Fields + ?Sized>,
) -> Result<&'a str, TokenFault> {
    let mut lines = request.fields.values_of("authorization");
    let line = lines.next().ok_or(TokenFault::Missing)?;
    if lines.next().is_some() {
        return Err(TokenFault::Repeated);
    }
    let (scheme, token) = line.split_at(memchr::memchr(b' ', line).unwrap_or(line.len()));
    if !scheme.eq_ignore_ascii_case(b"bearer") {
        return Err(TokenFault::Missing);
    }
    let mut parameters =
        path::query(request.target).split(|&byte| byte == b'&').map(name_and_value);
    if parameters.any(|(name, _)| percent_encoding::percent_decode(name).eq(*b"access_token")) {
        return Err(TokenFault::Repeated);
    }
    str::from_utf8(token.trim_ascii()).or(Err(TokenFault::Malformed))
}

/// The answers of RFC 6750, section 3.1. A client that gets 401 discards its token, so a token that could not
/// be judged gets 503.
fn refusal(fault: TokenFault) -> Reply {
    let with_error =
        |code| format!("{CHALLENGE}, error=\"{code}\", error_description=\"{}\"", fault.text());
    let (status, challenge) = match fault {
        TokenFault::KeysUnavailable => {
            return Reply::from(Refusal::JwksUnavailable).with("Retry-After", "1");
        }
        TokenFault::Missing => (401, CHALLENGE.into()),
        TokenFault::Repeated => (400, with_error("invalid_request")),
        _ => (401, with_error("invalid_token")),
    };
    Reply::status(status).because(Refusal::Jwt).with("WWW-Authenticate", challenge)
}
