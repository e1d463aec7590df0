//! Who may change something through the admin listener.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use evenkeel_config::Token;
use http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode};

use super::api::ApiError;
use super::hosts::host_of;
use super::state::Admin;

/// What would become of a change from the same caller, so that the status page can say so beforehand.
#[derive(Clone, serde::Serialize)]
#[serde(tag = "kind", content = "why", rename_all = "snake_case")]
pub(super) enum Permission {
    Granted,
    NeedsToken,
    Refused(String),
}

/// Stands before every route, so that a new one cannot be left open by mistake.
pub(super) async fn guard(
    State((admin, is_on_loopback)): State<(Arc<Admin>, bool)>,
    mut request: Request,
    next: Next,
) -> Response {
    let verdict = may_change(
        request.headers(),
        admin.shared.generation().admin_token.as_ref(),
        is_on_loopback,
    );
    let permission = match verdict {
        Ok(()) => Permission::Granted,
        Err(refusal) if !request.method().is_safe() => {
            let challenge =
                (refusal.0 == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
            return (challenge, refusal).into_response();
        }
        Err(ApiError(StatusCode::UNAUTHORIZED, _)) => Permission::NeedsToken,
        Err(ApiError(_, why)) => Permission::Refused(why),
    };
    request.extensions_mut().insert(permission);
    next.run(request).await
}

fn may_change(
    headers: &HeaderMap,
    token: Option<&Token>,
    is_on_loopback: bool,
) -> Result<(), ApiError> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let forbid = |why: &str| Err(ApiError(StatusCode::FORBIDDEN, why.to_owned()));
    let host = text(HOST.as_str()).unwrap_or_default();

    // Browsers send these with every request that changes something, and pages cannot forge them.
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, from)| from == host);
    if !text(ORIGIN.as_str()).is_none_or(is_own)
        || !matches!(text("sec-fetch-site"), None | Some("same-origin" | "none"))
    {
        return forbid("changes are not taken from other sites' pages");
    }
    match token {
        Some(token) => {
            let offered = text(AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
            let is_right = |(scheme, offered): (&str, &str)| {
                scheme.eq_ignore_ascii_case("bearer") && token.matches(offered.trim())
            };
            let why =
                "changes need the token of admin.token_file, as `Authorization: Bearer TOKEN`";
            let refusal = || ApiError(StatusCode::UNAUTHORIZED, why.to_owned());
            offered.is_some_and(is_right).then_some(()).ok_or_else(refusal)
        }
        None if !is_on_loopback => {
            forbid("admin.address is not on loopback, so changes need admin.token_file")
        }
        // A name in `admin.hosts` may lead here from other machines, through a proxy.
        None if !host_of(host).is_some_and(|host| host.is_loopback()) => {
            forbid("without admin.token_file, changes must be addressed to localhost or its IP")
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn off_loopback_nothing_changes_without_a_token() {
        let headers = HeaderMap::from_iter([(HOST, "127.0.0.1:9901".parse().unwrap())]);
        assert!(may_change(&headers, None, true).is_ok());
        let ApiError(status, why) = may_change(&headers, None, false).unwrap_err();
        assert_eq!(status, StatusCode::FORBIDDEN);
        assert!(why.contains("admin.token_file"));
    }
}
